//! A resumed run against an unbroken one.

use super::{Folder, read};
use crate::refused;
use gpuloom::{ErrorKind, Pipeline};
use std::ops::ControlFlow;

const FILES: [(&str, &str); 3] = [
    (
        "k.cl",
        "typedef struct { char tag; float3 at; } Body;
         kernel void step(global float *small, global Body *bodies, float dt, long big, int iStep, int iFrame) {
             small[0] += dt * iStep + iFrame + big % 7;
             bodies[0].tag++; bodies[0].at += small[0];
         }",
    ),
    (
        // Only frame 0 is near enough to be drawn.
        "far.vert",
        "in vec2 corner; uniform int iFrame; void main() { gl_Position = vec4(corner, iFrame * 0.1, 1); }",
    ),
    ("frame.frag", "uniform int iFrame; out vec4 c; void main() { c = vec4(iFrame + 1); }"),
];

const JSON: &str = r#"{size: [3, 2], parameters: {n: 2, dt: 0.1, big: {type: "long", value: 9007199254740993}},
    buffers: {small: {type: "float", shape: "n", init: 1}, large: {type: "float", shape: 5}, bodies: {type: "Body", shape: 2}},
    setup: [{CL "k.cl", global: 1}],
    pipeline: [{type: "repeat", times: 3, passes: [{CL "k.cl", global: 1}]}, {type: "swap", between: ["small", "large"]},
               {DRAW "frame.frag", vertex: "far.vert", output: "screen", depth: true}]}"#;

#[track_caller]
fn assert_same(a: &mut Pipeline, b: &mut Pipeline) {
    assert_eq!((a.frame(), a.size()), (b.frame(), b.size()));
    for name in ["small", "large", "bodies", "screen"] {
        assert_eq!(
            a.download(name).unwrap().as_bytes(),
            b.download(name).unwrap().as_bytes(),
            "{name}"
        );
    }
}

#[test]
fn a_resumed_run_has_the_bits_of_an_unbroken_one() {
    let folder = Folder::with(&FILES);
    let mut unbroken = folder.build(JSON).unwrap();
    unbroken
        .set_param("n", 4)
        .and(unbroken.set_param("dt", 1.0 / 3.0))
        .and(unbroken.resize(4, 4))
        .unwrap();
    unbroken.keep_checkpoints(folder.path("at3.npz"), 3.try_into().ok()).unwrap();
    unbroken.run(5).and(unbroken.finish()).unwrap();
    assert_eq!(read::<f32>(&mut unbroken, "screen")[0], 1.0);
    for mut resumed in [folder.build(JSON).unwrap(), folder.run(2, JSON)] {
        assert!(resumed.resume(folder.path("at3.npz")).unwrap().is_empty());
        assert_eq!(resumed.frame(), 3);
        resumed.run(2).unwrap();
        assert_same(&mut resumed, &mut unbroken);
    }
}

#[test]
fn a_stopped_run_ends_its_frame_and_is_kept() {
    let folder = Folder::with(&FILES);
    let json = JSON.replace("times: 3", "times: 3000");
    let (mut stopped, mut asked) = (folder.run(0, &json), 0);
    stopped.keep_checkpoints(folder.path("c.npz"), None).unwrap();
    let watcher = &mut |_| {
        asked += 1;
        if asked > 3 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    refused(stopped.run_watched(1000, watcher), ErrorKind::Interrupted, &[]);
    let mut resumed = folder.build(&json).unwrap();
    resumed.resume(folder.path("c.npz")).unwrap();
    assert_same(&mut resumed, &mut folder.run(1, &json));
}

#[test]
fn what_does_not_fit_is_refused_and_changes_nothing() {
    let folder = Folder::with(&FILES);
    let path = folder.path("c.npz");
    folder.run(2, JSON).checkpoint(&path).unwrap();
    for (from, to, words) in [
        ("shape: 5", "shape: 6", "`large` has shape (5,) there, and (6,)"),
        ("size: [3, 2]", "size: [2, 3]", "`screen` has shape"),
        ("\"screen\"", "\"other\"", "it holds `screen`"),
        ("buffers: {", "buffers: {more: {type: \"int\", shape: 1}, ", "it has no `more`"),
    ] {
        let json = JSON.replace(from, to);
        let mut edited = folder.run(1, &json);
        refused(edited.resume(&path), ErrorKind::Pipeline, &["c.npz", words]);
        assert_eq!((edited.frame(), read::<f32>(&mut edited, "small")[0]), (1, 0.0));
    }
    let notices = folder.build(&JSON.replace("dt: 0.1", "dt: 0.5")).unwrap().resume(&path).unwrap();
    assert!(notices[0].contains("edited") && notices[1].contains("`dt` is 0.1"), "{notices:?}");

    let (whole, mut pipeline) = (std::fs::read(&path).unwrap(), folder.build(JSON).unwrap());
    for cut in (0..whole.len()).step_by(97) {
        folder.write("cut.npz", &whole[..cut]);
        refused(pipeline.resume(folder.path("cut.npz")), ErrorKind::File, &["cut.npz"]);
    }
    let digit = whole.windows(9).position(|bytes| bytes == b"\"frame\":2").unwrap() + 8;
    folder.write("flipped.npz", [&whole[..digit], b"3", &whole[digit + 1..]].concat());
    refused(pipeline.resume(folder.path("flipped.npz")), ErrorKind::File, &["checksum"]);
}
