use super::{ADD_ONE, FLAT, Folder, channel, read};
use crate::refused;
use gpuloom::ErrorKind::{Build, Pipeline as Faulty};
use gpuloom::{ArrayView, Params, Scalar};

const COUNT: (&str, &str) = (
    "k.cl",
    "#include \"by.h\"\nkernel void count(global int *x, int by, int iStep) { x[0] += BY; x[1] = iStep; }",
);
const JSON: &str = r#"{size: [1, 1], parameters: {by: 1, n: 2}, buffers: {x: {type: "int", shape: "n"}},
    setup: [{CL "k.cl", global: 1, args: {by: 1000}}],
    pipeline: [{type: "repeat", times: 2, passes: [{CL "k.cl", global: 1}]}, ["add.frag", "from"]]}"#;

#[test]
fn a_reload_keeps_what_is_declared_the_same_and_a_failed_one_everything() {
    let folder = Folder::with(&[COUNT, ADD_ONE, ("by.h", "#define BY by")]);
    let mut p = folder.run(1, JSON);
    assert_eq!(p.files(), ["add.frag", "by.h", "k.cl", "p.json"].map(|name| folder.path(name)));
    p.set_param("by", 10).unwrap();
    let builds = p.stats().builds;

    folder.write("by.h", "#define BY (-by)");
    p.reload().unwrap();
    assert_eq!(p.stats().builds, builds + 1);
    folder.write("add.frag", &ADD_ONE.1[..50]);
    refused(p.reload(), Build, &["add.frag"]);
    folder.write("add.frag", ADD_ONE.1);
    folder.describe(&JSON.replace("x: {", "y: {"));
    refused(p.reload(), Faulty, &["no argument for `x`"]);
    p.run(1).unwrap();
    assert_eq!(
        (read::<i32>(&mut p, "x"), channel(&mut p, "from", 0), p.frame()),
        (vec![982, 3], vec![2.0], 2)
    );

    // A new buffer gets its setup, which doesn't disturb the old one.
    let more = JSON
        .replace("x: {", r#"y: {type: "int", shape: 2}, x: { /* same */ "#)
        .replace("by: 1,", "by: 2,");
    folder
        .describe(&more.replace("setup: [", r#"setup: [{CL "k.cl", global: 1, args: {x: "y"}}, "#));
    p.reload().unwrap();
    assert_eq!((read::<i32>(&mut p, "x"), read::<i32>(&mut p, "y")), (vec![982, 3], vec![-2, 0]));
}

#[test]
fn a_restart_gives_the_first_frames_again() {
    let folder = Folder::with(&[COUNT, ADD_ONE, ("by.h", "#define BY by")]);
    let mut p = folder.build(JSON).unwrap();
    p.set("from", ArrayView::new(&[5.0f32; 4], (1, 1, 4)).unwrap()).unwrap();
    p.keep_inputs().unwrap();
    p.run(3).unwrap();
    refused(p.set_param("n", 3), Faulty, &["once the pipeline has run"]);
    p.restart(Params::default().set("n", 3)).unwrap();
    let times = p.run_timed().unwrap();
    assert_eq!(
        (read::<i32>(&mut p, "x"), channel(&mut p, "from", 0), p.frame()),
        (vec![1002, 1, 0], vec![6.0], 1)
    );
    // A pass of one item may end within the tick of the device's clock in which it began.
    assert!(["count", "add.frag"].iter().all(|&pass| times.contains_key(pass)), "{times:?}");
}

#[test]
fn a_redraw_repeats_only_what_no_later_frame_can_see() {
    let folder = Folder::with(&[ADD_ONE, FLAT]);
    let mut p = folder.run(2, r#"{size: [1, 1], parameters: {color: [1, 1, 1, 1]},
        pipeline: [["add.frag", "from"], ["flat.frag", "lit"], ["add.frag", "screen", {from: "lit"}]]}"#);
    p.set_param("color", [7; 4]).unwrap();
    p.redraw().unwrap();
    assert_eq!(["from", "screen"].map(|name| channel(&mut p, name, 0)), [[2.0], [8.0]]);

    let mut p = folder.run(2, r#"{size: [1, 1], parameters: {color: [1, 1, 1, 1]}, pipeline: [
        {DRAW "add.frag", output: "sum", inputs: {from: "lit"}, blend: "add"}, ["flat.frag", "lit"]]}"#);
    p.set_param("color", [7; 4]).unwrap();
    p.redraw().unwrap();
    assert_eq!(
        (["sum", "lit"].map(|name| channel(&mut p, name, 0)), p.frame()),
        ([[3.0], [1.0]].map(Vec::from), 2)
    );
}

#[test]
fn saving_parameters_changes_only_their_digits() {
    let folder = Folder::with(&[FLAT]);
    let text = |a: &str, b: &str, c: &str, d: &str| {
        let json = format!(
            "\r\n Parameters: {{same: 1.50, a: {{value: {a}, min: 0 /* 1 */}},\r\n color: [\"vec4\", [0,  {b}, /* blue */ 0, 1], null], \
             on: {c}, model: {{value: {{k: {d}}}}}}}, pipeline: [[\"flat.frag\", \"t\"]],}}"
        );
        [&b"\xef\xbb\xbf{ // caf\xe9"[..], json.as_bytes()].concat()
    };
    folder.write("p.json", text("1", "0", "false", "2"));
    let mut p = gpuloom::Pipeline::new(folder.path("p.json")).unwrap();
    let mut changes = Params::default();
    changes
        .set("a", 0.25)
        .set("color", gpuloom::Value::List(vec![0.into(), 1e-7.into(), 0.into(), 1.into()]))
        .set("on", true);
    p.set_params(changes.set("model", gpuloom::Value::record([("k", -30)]))).unwrap();
    p.save_params().unwrap();
    assert_eq!(
        std::fs::read(folder.path("p.json")).unwrap().escape_ascii().to_string(),
        text("0.25", "1e-7", "true", "-30").escape_ascii().to_string()
    );
    let kinds: Vec<_> = p.controls().iter().map(|control| (control.scalar, control.min)).collect();
    assert_eq!(
        kinds[1..4],
        [(None, Some(0.0)), (Some(Scalar::F32), None), (Some(Scalar::Bool), None)]
    );
}

#[test]
fn a_restart_does_not_put_kept_inputs_through_setup_twice() {
    let folder = Folder::with(&[("a.cl", "kernel void add(global int *x, int k) { x[0] += k; }")]);
    let json = r#"{buffers: {x: {type: "int", shape: 1}}, setup: [{CL "a.cl", global: 1, args: {k: 100}}], pipeline: [{CL "a.cl", global: 1, args: {k: 1}}]}"#;
    let mut pipeline = folder.build(json).unwrap();
    pipeline.set("x", &[5]).unwrap();
    pipeline.run(3).and_then(|()| pipeline.keep_inputs()).and_then(|()| pipeline.run(9)).unwrap();
    pipeline.restart(&<_>::default()).and_then(|()| pipeline.run(1)).unwrap();
    assert_eq!(read::<i32>(&mut pipeline, "x"), [109]);
}
