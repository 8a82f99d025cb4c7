use crate::refused;
use gpuloom::ErrorKind::{Argument, Build, File, Pipeline as Faulty};
use gpuloom::{ArrayView, Element, Params, Pipeline, PipelineSource, Result, files};
use std::fs;
use tempfile::TempDir;

const KERNELS: &str = "
    #define I get_global_id(0)
    typedef struct { int id; float3 at; } Body;
    kernel void add(global float *x, float by) { x[I] += by; }
    kernel void clock(global float4 *log, int iFrame, int iStep, float iTime, float iTimeDelta) {
        log[iStep] = (float4)(iFrame, iStep, iTime, iTimeDelta);
    }
    kernel void move(global Body *bodies, float3 by, int extra) { bodies[I].at += by * (float)(bodies[I].id + extra); }
    kernel void total(global float *x, local float *tile) {
        tile[get_local_id(0)] = x[I];
        barrier(CLK_LOCAL_MEM_FENCE);
        x[I] = tile[0] + tile[1];
    }";

fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.cl"), KERNELS).unwrap();
    folder
}

/// `CL` in `json` stands for the start of a pass that runs a kernel of `k.cl`.
fn build(folder: &TempDir, json: &str) -> Result<Pipeline> {
    let json = json.replace("CL", r#"type: "compute_cl", program: "k.cl", kernel:"#);
    Pipeline::new(PipelineSource::Text { json, base_dir: folder.path().into() })
}

fn read<T: Element>(pipeline: &mut Pipeline, name: &str) -> Vec<T> {
    pipeline.download(name).unwrap().to_vec().unwrap()
}

#[test]
fn passes_run_once_in_every_frame_or_in_some() {
    let mut pipeline = build(
        &folder(),
        r#"{ /* comments, bare keys, any letter case */
        Parameters: {n: 3, by: 1, period: ["int", 3, 1]},
        BUFFERS: {x: {type: "float", shape: "n"}, y: {type: "float", shape: ["(n + 5) / 2 - 1"]}, z: {type: "float", shape: 3}},
        setup: [{CL "add", global: "n", args: {by: 1000}}],
        pipeline: [
            {type: "repeat", times: "2 * n", passes: [{CL "add", global: ["n"]},]},
            {CL "add", global: 1, every: "period", args: {by: 100}},
            {type: "copy", from: "x", to: "y", every: 2},
            {type: "swap", between: ["y", "z"], name: "last"},
        ]}"#,
    )
    .unwrap();
    pipeline.set("x", &[1, 2, 3]).unwrap();
    pipeline.run(3).unwrap();
    pipeline.set_param("by", 0.5).unwrap();
    pipeline.run(1).unwrap();
    assert_eq!((pipeline.frame(), pipeline.stats().launches), (4, 27));
    assert_eq!(read::<f32>(&mut pipeline, "x"), [1222.0, 1023.0, 1024.0]);
    assert_eq!(read::<f32>(&mut pipeline, "y"), [1119.0, 1020.0, 1021.0]);
}

#[test]
fn kernels_get_the_clock_by_name() {
    let json = r#"{buffers: {log: {type: "float4", shape: 6}},
        pipeline: [{type: "repeat", times: 2, passes: [{CL "clock", global: 1}]}]}"#;
    let mut pipeline = build(&folder(), json).unwrap();
    (0..3).try_for_each(|_| pipeline.run(1)).unwrap();
    let row = |step: usize| [(step / 2) as f32, step as f32, (step / 2) as f32 / 60.0, 1.0 / 60.0];
    assert_eq!(read::<[f32; 4]>(&mut pipeline, "log"), (0..6).map(row).collect::<Vec<_>>());
}

#[test]
fn structs_vectors_and_local_memory() {
    #[repr(C)]
    #[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
    struct Body {
        id: i32,
        at: [f32; 3],
    }
    gpuloom::element!(Body { id, at });
    let folder = folder();
    let json = r#"{parameters: {wind: [[1, 2, 3], "vec3", 0.1], n: 2},
        buffers: {bodies: {type: "Body", shape: 2, init: [{id: 1, at: [0, 0, 0]}, {id: 2, at: [1, 1, 1]}]},
                  x: {type: "float", shape: 4, init: [1, 2, 3, 4]}},
        pipeline: [{CL "move", global: 2, args: {by: "wind", extra: "n - 1"}},
                   {CL "total", global: 4, local: "n", args: {tile: {local: "n"}}}]}"#;
    let mut pipeline = build(&folder, json).unwrap();
    pipeline.run(1).unwrap();
    assert_eq!(read::<f32>(&mut pipeline, "x"), [3.0, 3.0, 7.0, 7.0]);
    let path = folder.path().join("bodies.npy");
    pipeline
        .save("bodies", &path)
        .and_then(|()| pipeline.run(1))
        .and_then(|()| pipeline.load("bodies", &path))
        .unwrap();
    assert_eq!(
        read::<Body>(&mut pipeline, "bodies"),
        [Body { id: 1, at: [2.0, 4.0, 6.0] }, Body { id: 2, at: [4.0, 7.0, 10.0] }]
    );
    refused(pipeline.set_param("wind", 1), Argument, &["`wind` is `float3`"]);
}

#[test]
fn buffers_start_from_numbers_lists_and_distributions() {
    let json = r#"{buffers: {
        same: {type: "short", shape: [2, 2], init: -3},
        rows: {type: "float3", shape: 2, init: [1, 2, 3]},
        nested: {type: "uchar2", shape: 2, init: [[1, 2], [3, 4]]},
        flat: {type: "float", shape: 200000, init: {uniform: [2, 4], seed: 1}},
        twin: {type: "float", shape: 200000, init: {uniform: [2, 4], seed: 1}},
        dice: {type: "int", shape: 1000, init: {uniform: [1, 7]}},
        bell: {type: "double2", shape: 100000, init: {normal: [5, 2], seed: 2}}}}"#;
    let mut pipeline = build(&folder(), json).unwrap();
    assert_eq!(read::<i32>(&mut pipeline, "same"), [-3; 4]);
    assert_eq!(read::<i32>(&mut pipeline, "rows"), [1, 2, 3, 1, 2, 3]);
    assert_eq!(read::<i32>(&mut pipeline, "nested"), [1, 2, 3, 4]);
    let faces: std::collections::BTreeSet<i32> = read(&mut pipeline, "dice").into_iter().collect();
    assert!(faces.into_iter().eq(1..7));
    let flat = read::<f64>(&mut pipeline, "flat");
    assert!(
        flat == read::<f64>(&mut pipeline, "twin") && flat.iter().all(|v| (2.0..4.0).contains(v))
    );
    assert_ne!(flat[..100], flat[1 << 16..][..100]);
    for (values, mean, variance) in
        [(flat, 3.0, 1.0 / 3.0), (read(&mut pipeline, "bell"), 5.0, 4.0)]
    {
        let moment = |power| values.iter().map(|v: &f64| (v - mean).powi(power)).sum::<f64>() / 2e5;
        assert!(moment(1).abs() < 0.02 && (moment(2) / variance - 1.0).abs() < 0.02);
    }
}

#[test]
fn a_size_changes_only_before_the_first_frame() {
    let json = r#"{parameters: {n: 2, by: 1}, buffers: {x: {type: "float", shape: "n", init: 5}},
        pipeline: [{CL "add", global: "n"}]}"#;
    let mut pipeline = build(&folder(), json).unwrap();
    pipeline.set_param("n", 3).unwrap();
    refused(pipeline.set_param("n", -1), Faulty, &["-1 can't be a size"]);
    refused(pipeline.set_param("bye", 1), Faulty, &["did you mean `by`?"]);
    refused(pipeline.set_param("by", [1, 2]), Argument, &["can't take `by`"]);
    pipeline.run(1).unwrap();
    refused(
        pipeline.set_params(Params::default().set("by", 7).set("n", 4)),
        Faulty,
        &["can't resize buffer `x`"],
    );
    pipeline.run(1).unwrap();
    assert_eq!(read::<f32>(&mut pipeline, "x"), [7.0; 3]);
    refused(pipeline.set("x", &[[1, 2, 3]]), Argument, &["shape (3,)", "shape (1, 3)"]);
}

#[test]
fn an_argument_is_a_declared_name_or_any_arithmetic() {
    let json = r#"{parameters: {n: 12}, buffers: {"x-1": {type: "float", shape: 1}}, pipeline: [
        {CL "add", global: 1, args: ["x-1", "n >> 1"]}, {CL "add", global: 1, args: ["x-1", "100"]}]}"#;
    let mut pipeline = build(&folder(), json).unwrap();
    pipeline.run(1).unwrap();
    assert_eq!(read::<f32>(&mut pipeline, "x-1"), [106.0]);
}

#[test]
fn contents_that_do_not_fit_change_nothing() {
    let folder = folder();
    let path = folder.path().join("p.json");
    fs::write(folder.path().join("k.cl"), "typedef struct { int a, b; } Pair;\nkernel void k() {}")
        .unwrap();
    files::write(folder.path().join("wide.npy"), &[1, 300]).unwrap();
    let json = r#"{buffers: {x: {type: "int", shape: 2}, pairs: {type: "Pair", shape: 2}},
        setup: [{type: "compute_cl", program: "k.cl", global: 1}]}"#;
    fs::write(&path, json).unwrap();
    let mut pipeline = Pipeline::new(&path).unwrap();
    pipeline.set("x", &[4, 5]).unwrap();
    refused(pipeline.set("pairs", &[4, 5]), Argument, &["holds `Pair`", "holds int32"]);
    fs::write(&path, json.replace(r#""int","#, r#""uchar", init: "wide.npy","#)).unwrap();
    refused(pipeline.reload(), Faulty, &["wide.npy", "300", "p.json:1"]);
    assert_eq!(read::<i32>(&mut pipeline, "x"), [4, 5]);
}

#[test]
fn after_a_reload_only_the_frames_loops_count_on() {
    let folder = folder();
    let path = folder.path().join("p.json");
    let describe = |logs: &[&str]| {
        let buffer = |log| format!(r#"{log}: {{type: "float4", shape: 8}},"#);
        let twice = |log| {
            format!(
                r#"{{type: "repeat", times: 2, passes: [{{type: "compute_cl", program: "k.cl",
                    kernel: "clock", global: 1, args: {{log: "{log}"}}}}]}},"#
            )
        };
        let buffers: String = logs.iter().map(buffer).collect();
        let (setup, frame) = (logs[1..].iter().map(twice).collect::<String>(), twice(&logs[0]));
        let json = format!("{{buffers: {{{buffers}}}, setup: [{setup}], pipeline: [{frame}]}}");
        fs::write(&path, json).unwrap();
    };
    describe(&["frames", "old"]);
    let mut pipeline = Pipeline::new(&path).unwrap();
    pipeline.run(1).unwrap();
    describe(&["frames", "new", "old"]);
    pipeline.reload().and_then(|()| pipeline.run(1)).unwrap();
    let mut steps = |log| Vec::from_iter(read::<[f32; 4]>(&mut pipeline, log).iter().map(|r| r[1]));
    assert_eq!(steps("new")[..4], [0.0, 1.0, 0.0, 0.0]);
    assert_eq!(steps("frames")[..4], [0.0, 1.0, 2.0, 3.0]);
}

#[test]
fn every_fault_is_reported_at_once() {
    let json = r#"{
        paramters: {},
        parameters: {by: 0.5, bad: {value: 1, mni: 0}},
        buffers: {x: {type: "flaot", shape: 1}, y: {type: "int", shape: "m"}, z: {type: "int", shape: 1, init: "z.npy"}},
        pipeline: [
            {CL "add", global: 3, local: 2},
            {CL "dad", global: 1},
            {CL "add", global: 1, args: {x: "z"}, name: "third"},
            {type: "swap", between: ["z", "zz"]},
            {type: "repeat", times: 2},
            {type: "cpoy"},
        ]}"#;
    let parts = [
        "did you mean `parameters`?",
        "did you mean `min`?",
        "did you mean `float`?",
        "no parameter `m`",
        "can't find `z.npy`",
        "did you mean `add`?",
        "holds `int`",
        "in pass `third`",
        "no buffer `zz`",
        "needs `passes`",
        "divide by local size 2",
        "did you mean `copy`?",
        "<pipeline>:9:13",
    ];
    let error = refused(build(&folder(), json), Faulty, &parts);
    assert!(!error.to_string().contains("no argument for `x`"), "{error}");
}

#[test]
fn malformed_files_are_refused_clearly() {
    let folder = folder();
    let nested = format!("{{pipeline: {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let loops = format!(
        "{{pipeline: [{}{}]}}",
        r#"{type: "repeat", times: 1, passes: ["#.repeat(20),
        "]}".repeat(20)
    );
    let cases = [
        ("", "is empty"),
        ("[]", "expected an object"),
        ("{a: 1 b: 2}", "not valid JSON"),
        (&nested, "nesting"),
        (&loops, "nest more than 16"),
        ("{setup: [], Setup: []}", "given twice"),
        (r#"{parameters: {n: [0.5, "int", 1]}}"#, "given 0.5"),
        (r#"{buffers: {x: {type: "uchar", shape: 2, init: 256}}}"#, "out of range"),
        (r#"{buffers: {x: {type: "float", shape: 2, init: [1, 2, 3]}}}"#, "given 3 values"),
        (r#"{buffers: {x: {type: "int", shape: 2, init: {normal: [0, 1]}}}}"#, "holds integers"),
        (r#"{pipeline: [{CL "add", global: 1, every: 0}]}"#, "1 or more"),
    ];
    for (json, message) in cases {
        refused(build(&folder, json), Faulty, &[message]);
    }
    fs::write(folder.path().join("k.cl"), "\nkernel void add() { oops; }").unwrap();
    refused(build(&folder, r#"{pipeline: [{CL "add", global: 1}]}"#), Build, &["k.cl:2:21"]);
}

/// A `.npy` file, put together by the format's specification.
fn npy(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32 + 1).to_le_bytes();
    [
        b"\x93NUMPY",
        &[version, 0][..],
        &length[..if version == 1 { 2 } else { 4 }],
        header.as_bytes(),
        b"\n",
        data,
    ]
    .concat()
}

#[test]
fn npy_files_load_in_any_order_byte_order_and_version() {
    let folder = folder();
    let mut pipeline = build(&folder, r#"{buffers: {x: {type: "float", shape: [2, 3]}}}"#).unwrap();
    let path = folder.path().join("x.NPY");
    let mut load = |bytes: Vec<u8>| {
        fs::write(&path, bytes).unwrap();
        pipeline.load("x", &path).map(|()| read::<i32>(&mut pipeline, "x"))
    };
    let by_columns = [1f64, 4.0, 2.0, 5.0, 3.0, 6.0].map(f64::to_be_bytes).concat();
    let header = "{'descr': '>f8', 'fortran_order': True, 'shape': (2, 3), }";
    for version in [1, 2, 3] {
        assert_eq!(load(npy(version, header, &by_columns)).unwrap(), [1, 2, 3, 4, 5, 6]);
    }
    let bytes =
        |shape: &str| format!("{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}");
    assert_eq!(load(npy(1, &bytes("(2L, 3L)"), &[7; 6])).unwrap(), [7; 6]);
    assert_eq!(load(npy(1, &bytes("(2, 3)"), &[6, 5, 4, 3, 2, 1])).unwrap(), [6, 5, 4, 3, 2, 1]);
    refused(load(npy(1, &bytes("(3, 2)"), &[0; 6])), Argument, &["shape (2, 3)", "shape (3, 2)"]);
    refused(load(npy(1, header, &by_columns[..40])), File, &["40 bytes", "takes 48"]);
    refused(
        load(npy(1, &bytes("(9999999999, 9999999999, 9999999999)"), &[])),
        File,
        &["impossibly large"],
    );
    refused(load(npy(1, &bytes(&"(".repeat(5000)), &[])), File, &["nests"]);
    refused(
        load(npy(1, &header.replace(">f8", "<U2"), &by_columns)),
        File,
        &["no type like '<U2'"],
    );
    refused(load(b"1,2,3".into()), File, &["not a .npy file"]);
    assert_eq!(read::<i32>(&mut pipeline, "x"), [6, 5, 4, 3, 2, 1]);

    files::write(&path, ArrayView::new(&[1u16, 2, 3, 4, 5, 6], (3, 2)).unwrap().transposed())
        .unwrap();
    let header = format!("{:117}", "{'descr': '<u2', 'fortran_order': False, 'shape': (2, 3), }");
    assert_eq!(
        fs::read(&path).unwrap(),
        npy(1, &header, &[1u16, 3, 5, 2, 4, 6].map(u16::to_le_bytes).concat())
    );
}

#[test]
fn pictures_and_raw_files_load_as_they_were_saved() {
    let folder = folder();
    let json = r#"{buffers: {
        grey: {type: "float", shape: [2, 3], init: [-1, 0, 0.2, 0.5, 1, 7]},
        rgb: {type: "uchar3", shape: [2, 3], init: {uniform: [0, 256]}},
        deep: {type: "ushort4", shape: [2, 3], init: {uniform: [0, 65536]}},
        line: {type: "float", shape: 6}}}"#;
    let mut pipeline = build(&folder, json).unwrap();
    let (png, raw) = (folder.path().join("p.png"), folder.path().join("p.bin"));
    pipeline.save("grey", &png).unwrap();
    let grey = image::open(&png).unwrap().into_luma8();
    assert_eq!((grey.dimensions(), &grey.as_raw()[..]), ((3, 2), &[0, 0, 51, 128, 255, 255][..]));
    pipeline.load("grey", &png).unwrap();
    assert_eq!(read::<f32>(&mut pipeline, "grey"), [0.0, 0.0, 0.2, 128.0 / 255.0, 1.0, 1.0]);
    for (name, path) in [("rgb", &png), ("deep", &png), ("rgb", &raw)] {
        let before = pipeline.download(name).unwrap();
        pipeline.save(name, path).unwrap();
        pipeline
            .set(
                name,
                &gpuloom::Array::zeros(before.shape().clone(), before.dtype().clone()).unwrap(),
            )
            .unwrap();
        pipeline.load(name, path).unwrap();
        assert_eq!(pipeline.download(name).unwrap().as_bytes(), before.as_bytes());
    }
    refused(pipeline.load("line", &raw), File, &["18 bytes", "takes 24"]);
    refused(pipeline.save("line", &png), File, &["shape (6,)"]);
    assert_eq!(image::open(&png).unwrap().color(), image::ColorType::Rgba16);
}
