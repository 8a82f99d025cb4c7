//! Checked mode, Oclgrind and traces, for kernels.

use crate::{contents, refused};
use gpuloom::ErrorKind::Device;
use gpuloom::{
    InOutBuffer, OutputBuffer, ParallelTask, Scalar, Source, TaskOptions, Workspace,
    WorkspaceOptions, args,
};

const KERNELS: &str = "
#define I get_global_id(0)
typedef struct { int id; float3 at; double mass; } Body;
kernel void poke(global float *x, int at) { x[at] += 1; }
kernel void bytes(global const uchar *from, global uchar *to) { to[I] = from[I]; }
kernel void root(global double *x) { x[I] = sqrt(x[I] - 1); }
kernel void halves(global half *x) { vstore_half(I == 2 ? NAN : INFINITY, I, x); }
kernel void bodies(global Body *x, int bad) { x[I].id = -1; x[I].at = 1; x[I].mass = I == bad ? NAN : 1; }
kernel void mask(global const float *x, global float *y) { y[I] = isnan(*(global float *)(x + I)); }
kernel void paint(write_only image2d_t x) { write_imagef(x, (int2)(1, 0), (float4)NAN); }";

fn checked() -> Workspace {
    let mut ws = Workspace::with(WorkspaceOptions { checked: true, ..<_>::default() }).unwrap();
    ws.load(KERNELS).unwrap();
    ws
}

#[test]
fn a_write_just_outside_a_buffer_is_named_once() {
    let mut ws = checked();
    ws.create_buffer("field", 1001, Scalar::F32).unwrap();
    for (at, side) in [(1001, "past the end"), (3000, "past the end"), (-1, "before the start")] {
        let words = ["kernel `poke`", side, "`field`", &format!("at index {at},")];
        refused(ws.launch("poke", 1, args!["field", at]), Device, &words);
        ws.launch("poke", 1, args!["field", 1000]).unwrap();
    }
    assert_eq!(contents::<f32>(&mut ws, "field")[999..], [0.0, 3.0]);
}

#[test]
fn a_task_that_copies_one_byte_too_many_changes_nothing() {
    let options = TaskOptions { kernel: Some("bytes"), checked: true, ..<_>::default() };
    let (task, mut to) = (ParallelTask::with(KERNELS, options).unwrap(), [0u8; 3]);
    let result = task.execute::<()>(4, args![&[1u8, 2, 3], InOutBuffer::new(&mut to)]);
    refused(result, Device, &["past the end of `to`", "at index 3"]);
    assert_eq!(to, [0; 3]);
    let copy: Vec<u8> = task.execute(3, args![&[1u8, 2, 3], OutputBuffer::new(3)]).unwrap();
    assert_eq!(copy, [1, 2, 3]);
}

#[test]
fn a_loop_stops_in_the_round_of_the_first_nan() {
    let mut ws = checked();
    let mut x = vec![1e9; 300_000];
    (x[123_456], x[299_999]) = (5.0, 5.0);
    ws.set("x", &x).unwrap();
    let step = ws.record(|ws| ws.launch("root", 300_000, args![])).unwrap();
    // 5, 2, 1, 0, NaN
    refused(step.run(&mut ws, 100), Device, &["kernel `root` left a NaN in `x`", "index 123456"]);
    assert_eq!(step.rounds(), 4);
}

#[test]
fn nan_is_found_in_any_type_and_only_in_floats_that_were_written() {
    let mut ws = checked();
    let body = ws.load(KERNELS).unwrap().dtype("Body").unwrap();
    ws.create_buffer("x", 5, body.for_host()).unwrap();
    ws.launch("bodies", 5, args!["x", 9]).unwrap();
    refused(ws.launch("bodies", 5, args!["x", 3]), Device, &["NaN", "index 3"]);
    ws.create_buffer("x", 5, Scalar::F16).unwrap();
    refused(ws.launch("halves", 5, args![]), Device, &["NaN", "index 2"]);
    ws.create_buffer("x", (2, 2, 4), Scalar::F32).unwrap();
    refused(ws.launch("paint", 1, args![]), Device, &["NaN", "(0, 1, 0)"]);
    ws.set("x", &[f32::NAN, 1.0]).unwrap();
    ws.create_buffer("y", 2, Scalar::F32).unwrap();
    ws.launch("mask", 2, args![]).unwrap();
    assert_eq!(contents::<f32>(&mut ws, "y"), [1.0, 0.0]);
}

/// A GPU machine needs no simulator.
fn may_lack_oclgrind() -> bool {
    std::env::var_os("GPULOOM_PACK").is_some()
}

#[test]
fn oclgrind_finds_bad_reads_and_races_at_their_lines() {
    if may_lack_oclgrind() {
        return;
    }
    let source = "kernel void shift(global const float *x, global float *y, int by, int to) {
        //<<<READ
        y[to * get_global_id(0)] = value;
    }";
    let source = Source::from(source)
        .define("UNUSED", 1)
        .r#macro("READ", "\nfloat value = x[get_global_id(0) + by];");
    let task =
        ParallelTask::with(source, TaskOptions { device: Some("oclgrind"), ..<_>::default() })
            .unwrap();
    let call =
        |by, to| task.execute::<Vec<f32>>(2, args![&[1.0, 2.0], OutputBuffer::new(2), by, to]);
    refused(
        call(1, 1),
        Device,
        &["`shift`", "Invalid read", "2 | float value", "work-item (1,0,0)"],
    );
    refused(call(0, 0), Device, &["data race", "<source>:3:"]);
    assert_eq!(call(0, 1).unwrap(), [1.0, 2.0]);
}

#[test]
fn oclgrind_runs_what_an_optimiser_would_make_one_instruction_of() {
    if may_lack_oclgrind() {
        return;
    }
    let source = "inline uint turn(uint u) { return u << 7 | u >> 25; }
        kernel void idioms(int i, uint u, global uint *y) {
            y[0] = turn(u), y[1] = i < 0 ? -i : i, y[2] = u > 5 ? u - 5 : 0;
        }";
    let options = TaskOptions { device: Some("oclgrind"), ..<_>::default() };
    let (task, u) = (ParallelTask::with(source, options).unwrap(), 0xdead_beef_u32);
    let found: Vec<u32> = task.execute(1, args![-3, u, OutputBuffer::new(3)]).unwrap();
    assert_eq!(found, [u.rotate_left(7), 3, u - 5]);
}

#[test]
fn oclgrind_takes_large_arrays_and_several_threads() {
    if may_lack_oclgrind() {
        return;
    }
    let simulate = |count: usize, rounds: usize| {
        let options = WorkspaceOptions { device: Some("oclgrind".into()), ..<_>::default() };
        let mut ws = Workspace::with(options).unwrap();
        ws.load("kernel void mark(global uint *x) { x[0] = 7; }").unwrap();
        let mut expected: Vec<_> = (0..count as u32).collect();
        for round in 0..rounds {
            expected[0] = round as u32;
            ws.set("x", &expected).unwrap();
            assert!(contents::<u32>(&mut ws, "x") == expected);
        }
        ws.launch("mark", 1, args![]).unwrap();
        expected[0] = 7;
        assert!(contents::<u32>(&mut ws, "x") == expected);
    };
    std::thread::scope(|scope| {
        // An array of 12 MiB travels in pieces, which threads share out.
        for (count, rounds) in [(3 << 20, 4), (10, 500), (10, 500)] {
            scope.spawn(move || simulate(count, rounds));
        }
    });
}

#[test]
fn a_trace_counts_the_passes_of_a_replayed_loop() {
    let mut ws = crate::workspace(KERNELS);
    ws.set("x", &[0f32; 100]).unwrap();
    let step = ws.record(|ws| ws.launch("poke", 1, args!["x", 7])).unwrap();
    step.run(&mut ws, 50).unwrap();
    ws.start_trace();
    step.run(&mut ws, 700).unwrap();
    assert_eq!(contents::<f32>(&mut ws, "x")[7], 750.0);
    let trace = ws.stop_trace().unwrap();
    let found: Vec<_> = trace.passes().map(|pass| (&*pass.name, pass.runs, pass.bytes)).collect();
    assert_eq!(found, [("poke", 700, 700 * 400), ("(download)", 1, 400)]);
    assert!(trace.passes().all(|pass| pass.seconds > 0.0) && ws.stop_trace().is_err());
}
