use crate::{contents, refused, workspace};
use gpuloom::ErrorKind::{Argument, Interrupted};
use gpuloom::{Scalar, Workspace, args};
use std::ops::ControlFlow;

const KERNELS: &str = "
    #define I get_global_id(0)
    kernel void shift(global const uint *x, global uint *next, uint add) {
        next[I] = 3 * x[(I + 4097) % get_global_size(0)] + add;
    }
    kernel void shift_restrict(global const uint *restrict x, global uint *restrict next, uint add) {
        next[I] = 3 * x[(I + 4097) % get_global_size(0)] + add;
    }
    kernel void stamp(global ulong *log, ulong iStep) { log[0] = log[0] * 31 + iStep; }
    kernel void tally(global uint *sum, constant uint *x) { sum[0] += x[1]; }";

fn shifted(mut x: Vec<u32>, rounds: u64, add: u32) -> Vec<u32> {
    for _ in 0..rounds {
        let turn = 4097 % x.len();
        x.rotate_left(turn);
        x.iter_mut().for_each(|value| *value = value.wrapping_mul(3).wrapping_add(add));
    }
    x
}

fn start(ws: &mut Workspace, n: usize) -> Vec<u32> {
    let x: Vec<u32> = (0..n as u32).collect();
    ws.set("x", &x).unwrap();
    ws.create_buffer("next", n, Scalar::U32).unwrap();
    x
}

/// Each item reads what a distant one wrote a launch ago, so any overlap of launches shows.
#[test]
fn a_replayed_loop_equals_its_launches_in_order() {
    let mut ws = workspace(KERNELS);
    for (n, kernel) in [(5003, "shift"), (5003, "shift_restrict"), (300_007, "shift")] {
        let mut expected = start(&mut ws, n);
        let step = ws
            .record(|ws| ws.launch(kernel, n, args![]).and_then(|_| ws.swap("x", "next")))
            .unwrap();
        for (rounds, add) in [(0, 1), (1, 2), (2501, 3), (2501, 4), (7, 5)] {
            ws.params.set("add", add);
            step.run(&mut ws, rounds).unwrap();
            expected = shifted(expected, rounds, add);
        }
        for _ in 0..300 {
            ws.launch(kernel, n, args![add = 6]).and_then(|_| ws.swap("x", "next")).unwrap();
        }
        assert!(contents::<u32>(&mut ws, "x") == shifted(expected, 300, 6), "{kernel} on {n}");
    }
}

#[test]
fn copies_and_fills_replay_too() {
    let mut ws = workspace(KERNELS);
    start(&mut ws, 16);
    ws.create_buffer("sum", 1, Scalar::U32).unwrap();
    ws.make_buffers([("odd", 7)]).unwrap();
    let step = ws.record(|ws| {
        ws.launch("shift", 16, args![add = 1])?;
        ws.copy("next", "x")?;
        ws.fill("next", 5)?;
        ws.fill("odd", 9)?;
        ws.launch("tally", 1, args![])?;
        ws.launch("tally", 1, args![x = "next"])
    });
    step.unwrap().run(&mut ws, 1000).unwrap();
    let second = |rounds| shifted((0..16).collect(), rounds, 1)[1];
    let expected = (1..=1000).fold(5000u32, |sum, rounds| sum.wrapping_add(second(rounds)));
    assert_eq!(contents::<u32>(&mut ws, "sum"), [expected]);
    assert_eq!(contents::<u8>(&mut ws, "odd"), [9; 7]);
}

#[test]
fn i_step_counts_the_innermost_loop_across_runs() {
    let mut ws = workspace(KERNELS);
    ws.create_buffer("log", 1, Scalar::U64).unwrap();
    let inner = ws.record(|ws| ws.launch("stamp", 1, args![])).unwrap();
    let outer =
        ws.record(|ws| inner.run(ws, 3).and_then(|_| ws.launch("stamp", 1, args![]))).unwrap();
    assert_eq!(ws.stats().launches, 0);
    outer.run(&mut ws, 2000).unwrap();
    outer.run(&mut ws, 500).unwrap();
    let stamps = (0..2500).flat_map(|round| [3 * round, 3 * round + 1, 3 * round + 2, round]);
    let expected = stamps.fold(0u64, |log, step| log.wrapping_mul(31).wrapping_add(step));
    assert_eq!(contents::<u64>(&mut ws, "log"), [expected]);
    assert_eq!((ws.stats().launches, inner.rounds(), outer.rounds()), (10_000, 7500, 2500));
    refused(ws.launch("stamp", 1, args![]), Argument, &["no argument for `iStep`"]);
}

#[test]
fn a_loop_follows_buffers_that_are_replaced_or_resized() {
    let mut ws = workspace(KERNELS);
    ws.params.set("add", 1);
    let step =
        ws.record(|ws| ws.launch("shift", 64, args![]).and_then(|_| ws.swap("x", "next"))).unwrap();
    refused(step.run(&mut ws, 1), Argument, &["`x` and `next`"]);
    let x = start(&mut ws, 64);
    step.run(&mut ws, 2000).unwrap();
    // Wider numbers, which must be settled although the first round only writes to them.
    ws.set("next", &[0u64; 64]).unwrap();
    ws.ensure("x", 4000).unwrap();
    step.run(&mut ws, 2001).unwrap();
    assert_eq!(ws.download("x").unwrap().dtype(), &Scalar::U64.into());
    assert_eq!(contents::<u32>(&mut ws, "x"), shifted(x, 4001, 1));
}

#[test]
fn a_steady_loop_allocates_builds_and_transfers_nothing() {
    let mut ws = workspace(KERNELS);
    let x = start(&mut ws, 1000);
    let step = ws
        .record(|ws| ws.launch("shift", 1000, args![]).and_then(|_| ws.swap("x", "next")))
        .unwrap();
    let mut run = |add: u32, replaces: bool| {
        ws.params.set("add", add);
        if replaces {
            ws.set("x", &x).unwrap();
        }
        step.run(&mut ws, 100).unwrap();
        let stats = ws.stats();
        [stats.allocations, stats.builds, stats.bytes_to_device, stats.bytes_to_host]
    };
    let first = run(0, false);
    assert!((1..20).all(|add| run(add, false) == first));
    assert!((1..20).all(|add| run(add, true)[..2] == first[..2]));
}

#[test]
fn a_recording_holds_no_transfers() {
    let mut ws = workspace(KERNELS);
    start(&mut ws, 4);
    refused(ws.record(|ws| ws.download("x")), Argument, &["can't download while recording"]);
    refused(ws.record(|ws| ws.upload("x", &[1], 0)), Argument, &["can't upload while recording"]);
    assert_eq!(contents::<u32>(&mut ws, "x"), [0, 1, 2, 3]);
    let step = ws.record(|ws| ws.swap("x", "next")).unwrap();
    refused(step.run(&mut workspace(KERNELS), 1), Argument, &["another workspace"]);
}

#[test]
fn a_watcher_stops_a_loop_between_rounds() {
    let mut ws = workspace(KERNELS);
    let x = start(&mut ws, 64);
    let step = ws
        .record(|ws| ws.launch("shift", 64, args![add = 1]).and_then(|_| ws.swap("x", "next")))
        .unwrap();
    let mut stop_early =
        |done| if done > 1e-6 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    refused(step.run_watched(&mut ws, 1_000_000_000, &mut stop_early), Interrupted, &[]);
    assert!((1000..100_000).contains(&step.rounds()));
    assert_eq!(contents::<u32>(&mut ws, "x"), shifted(x, step.rounds(), 1));
}
