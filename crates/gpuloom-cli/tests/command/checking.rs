//! `verify`, `bench`, `--trace` and `--checked`.

use crate::{COUNT, Folder, expect};
use gpuloom::{Array, files};
use serde_json::Value;
use std::fs;

#[test]
fn verify_holds_a_run_against_saved_arrays() {
    let folder = Folder::with(&COUNT);
    let save = |file, name, numbers: &[f64]| {
        files::write_npz(&folder.path(file), [(name, &Array::copy_of(numbers).unwrap())]).unwrap();
    };
    save("right.npz", "x", &[0.0, 2.0, 4.0]);
    save("misspelt.npz", "X", &[0.0, 2.0, 4.0]);
    save("short.npz", "x", &[0.0]);
    folder.run("verify count.json --frames 2 --against right.npz");
    folder.run("verify count.cl --global 3 --set by=2 --against right.npz");
    folder.run("verify count.json --against right.npz --rtol 0.5");
    folder.fail("verify count.json --against right.npz", 1, &["`x`: 2 of 3", "at (2,)"]);
    folder.fail("verify count.json --against misspelt.npz", 1, &["did you mean `x`"]);
    folder.fail("verify count.json --against short.npz", 1, &["(3,)", "(1,)", "short.npz"]);
    folder.fail("verify count.json --against right.npz --atol=-1", 1, &["`atol`"]);
}

#[test]
fn verify_names_the_first_pass_that_differs_even_if_the_next_hides_it() {
    if std::env::var_os("GPULOOM_PACK").is_some() {
        return;
    }
    let kernels = "kernel void drift(global float *x, int iStep) {
        #ifdef POCL_DEVICE_ADDRESS_BITS
            x[1] += iStep == 7;
        #endif
        }
        kernel void wipe(global float *x) { x[1] = 0; }";
    let json = r#"{buffers: {"x<b>": {type: "float", shape: 2}}, pipeline: [{type: "repeat", times: 3, passes: [
        {type: "compute_cl", program: "k.cl", kernel: "drift", name: "<script>alert(1)</script>", global: 1, args: {x: "x<b>"}},
        {type: "compute_cl", program: "k.cl", kernel: "wipe", global: 1, args: {x: "x<b>"}}]}]}"#;
    let folder = Folder::with(&[("k.cl", kernels), ("p.json", json)]);
    folder.run("verify p.json --device cpu --against oclgrind --frames 2");
    let line = "verify p.json --device cpu --against oclgrind --frames 9 --report r.html";
    folder.fail(line, 1, &["frame 2, step 7", "pass `<script>", "writes `x<b>`"]);
    let page = fs::read_to_string(folder.path("r.html")).unwrap();
    assert!(page.contains("&lt;script&gt;") && page.contains("<svg"));
    assert!(!["<script", "<b>", "src=", "href="].iter().any(|text| page.contains(text)));
    let line = "verify k.cl --kernel drift --global 2 --device cpu --against oclgrind --frames 9";
    folder.fail(line, 1, &["frame 7", "pass `drift`"]);
}

#[test]
fn bench_sweeps_a_parameter() {
    let folder = Folder::with(&COUNT);
    let printed = folder.run("bench count.json --frames 20 --sweep n=10,1000 --json --plot p.svg");
    let runs = &serde_json::from_str::<Value>(&printed).unwrap()["runs"];
    for (run, n) in runs.as_array().unwrap().iter().zip([10, 1000]) {
        let pass = &run["passes"][0];
        assert_eq!(
            (&pass["name"], &pass["runs"], &pass["bytes"]),
            (&"count".into(), &20.into(), &(80 * n).into())
        );
        assert!(pass["share_of_bandwidth"].as_f64().unwrap() > 0.0);
    }
    assert!(fs::read_to_string(folder.path("p.svg")).unwrap().contains("against n"));
    folder.fail("bench count.json --sweep m=1,2", 1, &["`m`"]);
}

#[test]
fn a_trace_has_a_track_for_each_queue_whose_runs_follow_one_another() {
    let json = r#"{size: [4, 4], buffers: {x: {type: "int", shape: [4, 4]}}, pipeline: [
        {type: "repeat", times: 5, passes: [{type: "compute_cl", program: "count.cl", name: "a \"b\"", global: 16, args: {by: 1}}]},
        ["show.frag", "out", {x: "x"}]]}"#;
    let shader =
        "uniform isampler2D x; out vec4 c; void main() { c = texelFetch(x, ivec2(0), 0); }";
    let folder = Folder::with(&[COUNT[0], ("p.json", json), ("show.frag", shader)]);
    folder.run("run p.json --frames 3 --trace t.json");
    let trace: Value = serde_json::from_slice(&fs::read(folder.path("t.json")).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let named = |name: &str| Vec::from_iter(events.iter().filter(|event| event["name"] == name));
    let (kernels, draws) = (named("a \"b\""), named("show.frag"));
    assert_eq!((kernels.len(), draws.len()), (15, 3));
    let track = |event: &Value| {
        named("thread_name").into_iter().find(|track| track["tid"] == event["tid"]).unwrap()["args"]
            ["name"]
            .clone()
    };
    assert!(track(draws[0]) == "OpenGL queue" && track(kernels[0]) != track(draws[0]));
    let time = |event: &Value, key| event[key].as_f64().unwrap();
    assert!(
        kernels
            .windows(2)
            .all(|pair| time(pair[0], "ts") + time(pair[0], "dur") <= time(pair[1], "ts") + 1e-6)
    );
}

#[test]
fn checked_mode_is_a_flag_or_a_variable() {
    let folder = Folder::with(&COUNT);
    folder.write("over.json", COUNT[1].1.replace(r#""global": "n""#, r#""global": "n + 1""#));
    let words = ["kernel `count` wrote past the end of `x`", "count.cl:1:"];
    folder.run("run count.json --checked");
    folder.fail("run over.json --checked --save x=x.npy", 1, &words);
    expect(
        folder.command("run over.json").env("GPULOOM_CHECKED", "1").output().unwrap(),
        1,
        &words,
    );
    assert!(!folder.path("x.npy").exists());
}
