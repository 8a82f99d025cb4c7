//! Checked mode for shaders, and two devices in lock step.

use super::{Folder, read};
use crate::{example, refused};
use gpuloom::ErrorKind::Device;
use gpuloom::{Pipeline, PipelineOptions, Tolerance};
use std::ops::ControlFlow::Continue;
use std::path::PathBuf;

fn checked(path: PathBuf, size: usize) -> Pipeline {
    let options = PipelineOptions { checked: true, size: Some([size; 2]), ..<_>::default() };
    Pipeline::with(path, options).unwrap()
}

#[test]
fn a_shaders_stray_store_and_its_nan_are_named() {
    let folder = Folder::with(&[
        (
            "store.comp",
            "layout(local_size_x = 1) in; layout(std430) buffer X { float x[]; }; uniform int at; uniform float by;
             void main() { x[at] = by / by; }",
        ),
        (
            "count.comp",
            "layout(local_size_x = 1) in; layout(std430) buffer X { float x[]; }; void main() { x[0] = x.length(); }",
        ),
        (
            "root.frag",
            "uniform int iFrame; out vec4 c; void main() { c = vec4(0, sqrt(9.0 - iFrame - gl_FragCoord.x * gl_FragCoord.y), 0, 0); }",
        ),
    ]);
    folder.describe(
        r#"{parameters: {at: 4, by: 1.0}, buffers: {X: {type: "float", shape: 5}},
            pipeline: [{GL "store.comp", dispatch: [1]}, {GL "count.comp", dispatch: [1]}, {DRAW "root.frag", name: "roots", output: "out"}]}"#,
    );
    let mut p = checked(folder.path("p.json"), 3);
    p.run(3).unwrap();
    assert_eq!(read::<f32>(&mut p, "X"), [5.0, 0.0, 0.0, 0.0, 1.0]);
    refused(p.run(1), Device, &["pass `roots` left a NaN in `out`", "x = 2, y = 2"]);
    p.set_param("at", 5).unwrap();
    refused(p.run(1), Device, &["`store.comp` wrote past the end of `X`", "index 5"]);
    p.set_param("at", 1).and(p.set_param("by", 0)).unwrap();
    refused(p.run(1), Device, &["`store.comp` left a NaN in `X`", "index 1"]);
}

#[test]
fn the_examples_are_clean_and_give_the_same_bits_when_checked() {
    let files = ["fluid/pipeline.json", "molecules/pipeline.json", "nbody/gl.json"];
    for path in files.map(example) {
        let options = PipelineOptions { size: Some([48; 2]), ..<_>::default() };
        let mut both = [checked(path.clone(), 48), Pipeline::with(path, options).unwrap()];
        both.iter_mut().for_each(|pipeline| pipeline.run(1).unwrap());
        for name in both[0].names().map(String::from).collect::<Vec<_>>() {
            let [a, b] = both.each_mut().map(|pipeline| pipeline.download(&name).unwrap());
            assert!(a.as_bytes() == b.as_bytes(), "{name}");
        }
    }
}

#[test]
fn a_run_in_lock_step_is_the_same_run() {
    let folder = Folder::with(&[
        (
            "k.cl",
            "kernel void f(global const int *a, global int *b, int iStep, int iFrame) { *b = *a * 3 % 1009 + iStep + 7 * iFrame; }",
        ),
        super::ADD_ONE,
    ]);
    let json = r#"{size: [2, 2], buffers: {a: {type: "int", shape: 1, init: 1}, b: {type: "int", shape: 1}},
        setup: [{CL "k.cl", global: 1}, {type: "copy", from: "b", to: "a"}],
        pipeline: [{type: "repeat", times: 3, passes: [{CL "k.cl", global: 1}, {type: "swap", between: ["a", "b"]}]},
                   {CL "k.cl", global: 1}, {DRAW "add.frag", output: "t", inputs: {from: "t"}, every: 2}]}"#;
    let (mut plain, mut stepped) = (folder.run(6, json), folder.build(json).unwrap());
    for frames in [2, 3] {
        let found =
            stepped.verify_on("cpu", frames, Tolerance::default(), &mut |_| Continue(())).unwrap();
        assert!(found.ok() && found.resources.len() == 3, "{found}");
    }
    stepped.run(1).unwrap();
    for name in ["a", "b", "t"] {
        assert_eq!(read::<f64>(&mut stepped, name), read::<f64>(&mut plain, name), "{name}");
    }
}
