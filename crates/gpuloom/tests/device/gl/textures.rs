use super::{ADD_ONE, FLAT, Folder, channel, read};
use crate::{assert_close, refused};
use gpuloom::ErrorKind::{Argument, Pipeline as Faulty};
use gpuloom::{ArrayView, Scalar};

#[test]
fn arrays_index_a_texture_as_shaders_do() {
    let shader = "uniform vec2 iResolution; in vec2 v_texcoord; out vec4 c;
        void main() { c = vec4(gl_FragCoord.xy, v_texcoord * iResolution); }";
    let mut p = Folder::with(&[("a.frag", shader)])
        .run(1, r#"{size: [3, 2], pipeline: [["a.frag", "t"]]}"#);
    assert_eq!(p.buffer("t").unwrap().shape()[..], [2, 3, 4]);
    let expected: Vec<f64> =
        (0..6).flat_map(|i| [(i % 3) as f64 + 0.5, (i / 3) as f64 + 0.5].repeat(2)).collect();
    assert_close(&read(&mut p, "t"), &expected, 1e-6);
}

#[test]
fn every_format_is_written_and_read_back() {
    let kinds = [
        ("8", "", Scalar::U8, 51.0),
        ("16f", "", Scalar::F16, 0.2),
        ("32f", "", Scalar::F32, 0.2),
        ("32i", "i", Scalar::I32, 1.0),
        ("32ui", "u", Scalar::U32, 1.0),
    ];
    for ((kind, prefix, scalar, unit), order) in
        kinds.into_iter().flat_map(|kind| ["r", "rg", "rgba"].map(|order| (kind, order)))
    {
        let step = if prefix.is_empty() { "0.2" } else { "1" };
        let shader = format!(
            "uniform {prefix}sampler2D t; out {prefix}vec4 c;
             void main() {{ c = texture(t, vec2(0.5)) + {prefix}vec4({step}) * {prefix}vec4(1, 2, 0, 1); }}"
        );
        let json = format!(
            r#"{{textures: {{t: {{format: "{order}{kind}", size: [5, 3]}}}}, pipeline: [["a.frag", "t"]]}}"#
        );
        let mut p = Folder::with(&[("a.frag", &shader)]).run(2, &json);
        assert_eq!(*p.buffer("t").unwrap().dtype(), scalar.into());
        let texel = [2.0, 4.0, 0.0, 2.0].map(|steps| steps * unit);
        assert_close(&read(&mut p, "t"), &texel[..order.len()].repeat(15), 1e-3);
    }
}

#[test]
fn filters_and_wraps_stay_with_their_names() {
    let shader = "uniform sampler2D a; out vec4 c; float at(float x) { return texture(a, vec2(x / 4.0, 0.5)).r; }
        void main() { c = vec4(at(1.75), at(5.5), at(-0.5), 0); }";
    let folder = Folder::with(&[("a.frag", shader)]);
    let cases = [
        ("", [15.0, 40.0, 0.0]),
        (r#"filter: "nearest", wrap: "repeat""#, [10.0, 10.0, 40.0]),
        (r#"wrap: "mirror""#, [15.0, 30.0, 0.0]),
    ];
    for (sampling, expected) in cases {
        let json = r#"{size: [4, 1], textures: {a: {format: "r32f", SAMPLING}, b: {format: "r32f", init: [0, 10, 30, 40]}},
            pipeline: [{type: "swap", between: ["a", "b"]}, ["a.frag", "out"]]}"#;
        assert_eq!(
            read::<f32>(&mut folder.run(1, &json.replace("SAMPLING", sampling)), "out")[..3],
            expected
        );
    }
}

#[test]
fn a_pass_that_samples_its_target_reads_the_previous_contents() {
    let shift = "uniform sampler2D t; out vec4 c; void main() { c = texelFetch(t, ivec2(mod(gl_FragCoord.x - 1.0, 300.0), 0), 0); }";
    let store = "layout(local_size_x = 1) in; uniform sampler2D t; writeonly uniform image2D to;
        void main() { int x = int(gl_GlobalInvocationID.x); imageStore(to, ivec2((x + 1) % 300, 0), texelFetch(t, ivec2(x, 0), 0)); }";
    let own = "in vec2 corner; void main() { gl_Position = vec4(corner, 0, 1); }";
    let folder = Folder::with(&[("a.frag", shift), ("a.comp", store), ("a.vert", own)]);
    let passes = [
        r#"["a.frag", "t"]"#,
        r#"{DRAW "a.frag", output: "t", clear: 9}"#,
        r#"{DRAW "a.frag", vertex: "a.vert", output: "t"}"#,
        r#"{GL "a.comp", dispatch: 300, images: {to: "t"}}"#,
    ];
    for pass in passes {
        let mut p = folder
            .build(&format!(
                r#"{{textures: {{t: {{format: "r32f", size: [300, 1]}}}}, pipeline: [{pass}]}}"#
            ))
            .unwrap();
        p.set("t", ArrayView::new(&(0..300).collect::<Vec<i32>>(), (1, 300)).unwrap()).unwrap();
        p.run(7).unwrap();
        assert!(
            read::<f32>(&mut p, "t").into_iter().eq((0..300).map(|x| ((x + 293) % 300) as f32)),
            "{pass}"
        );
    }
}

#[test]
fn ping_pong_copies_and_occasional_passes_keep_their_order() {
    let mut p = Folder::with(&[ADD_ONE]).run(5, r#"{size: [2, 2], textures: {a: {init: 100}, kept: {}}, pipeline: [
        {type: "repeat", times: 3, passes: [{DRAW "add.frag", output: "b", inputs: {from: "a"}}, {type: "swap", between: ["a", "b"]}]},
        {type: "copy", from: "a", to: "kept", every: 3}]}"#);
    assert_eq!(
        ["a", "b", "kept"].map(|name| channel(&mut p, name, 2)),
        [115.0, 114.0, 112.0].map(|value| vec![value; 4])
    );
    assert_eq!(p.stats().launches, 15);
}

#[test]
fn several_targets_get_their_outputs_with_missing_channels_defined() {
    let shader = "out float first; layout(location = 0) out vec3 zeroth; out ivec2 second;
        void main() { zeroth = vec3(1, 2, 3); first = 4.0; second = ivec2(-5, 6); }";
    let folder = Folder::with(&[("a.frag", shader), FLAT]);
    let mut p = folder.run(1, r#"{size: [1, 1], textures: {c: {format: "rgba32i"}}, pipeline: [["a.frag", ["a", "b", "c"]]]}"#);
    assert_eq!(
        ["a", "b", "c"].map(|name| read::<f64>(&mut p, name)),
        [[1.0, 2.0, 3.0, 1.0], [4.0, 0.0, 0.0, 1.0], [-5.0, 6.0, 0.0, 1.0]]
    );

    refused(
        folder.build(r#"{pipeline: [["a.frag", ["a", "b", "c"]]]}"#),
        Faulty,
        &["`c`", "holds `float`", "signed integers"],
    );
    refused(
        folder.build(r#"{pipeline: [["flat.frag", ["a", "b"]]]}"#),
        Faulty,
        &["no output at location 1"],
    );
    refused(
        folder.build(r#"{pipeline: [["a.frag", ["a", "a"]]]}"#),
        Faulty,
        &["both as output 0 and as output 1"],
    );
    refused(
        folder.build(r#"{textures: {b: {size: [2, 2]}}, pipeline: [["a.frag", ["a", "b"]]]}"#),
        Faulty,
        &["differ in size"],
    );
}

#[test]
fn resizing_resamples_what_follows_the_size() {
    let mut p = Folder::with(&[FLAT]).run(1, r#"{size: [2, 1], textures: {
        smooth: {format: "r32f", init: [0, 8]}, steps: {format: "r32i", init: [0, 8]}, fixed: {size: [3, 3]},
        half: {size: ["iWidth / 2", "iHeight"]}}, pipeline: [["flat.frag", "out"]]}"#);
    p.resize(4, 2).unwrap();
    assert_eq!(read::<f32>(&mut p, "smooth"), [0.0, 2.0, 6.0, 8.0].repeat(2));
    assert_eq!(read::<i32>(&mut p, "steps"), [0, 0, 8, 8].repeat(2));
    assert_eq!(
        ["fixed", "half"].map(|name| p.buffer(name).unwrap().shape().to_vec()),
        [[3, 3, 4], [2, 2, 4]]
    );
    refused(p.resize(0, 5), Argument, &["can't be 0 x 5"]);
    refused(p.resize(70_000, 1), Faulty, &["70000 x 1", "longest side"]);
    p.run(1).unwrap();
    assert_eq!((p.size(), channel(&mut p, "out", 0)), ([4, 2], vec![1.0; 8]));
}

#[test]
fn uniforms_come_from_the_pass_the_parameters_or_their_initialisers() {
    let shader = "#version 330
        struct Lamp { float power; vec2 at; };
        uniform Lamp lamps[2]; uniform mat3x2 m; uniform float w[4], dropped; uniform bool on; uniform uint seed;
        uniform ivec2 start = ivec2(7, 8); uniform int iFrame, iStep; uniform float iTime; uniform vec4 iMouse;
        layout(location = 0) out vec4 a; layout(location = 1) out vec4 b; layout(location = 2) out vec4 c;
        void main() { a = vec4(lamps[1].at.y, m[2].x, w[1], on); b = vec4(start, seed, iMouse.x); c = vec4(iFrame, iStep, 60.0 * iTime, 0); }";
    let folder = Folder::with(&[("a.frag", shader)]);
    let json = r#"{size: [1, 1], parameters: {w: [1, 2, 3, 4], on: true, count: 5, dropped: 1, m: ["mat2", [0, 0, 0, 0]],
        lamps: [{power: 1, at: [2, 3]}, {power: 4, at: [5, 6]}]}, pipeline: [{type: "repeat", times: 2, passes: [
        {DRAW "a.frag", output: ["a", "b", "c"], uniforms: {m: [1, 2, 3, 4, 5, 6], seed: "count", start: [1, 2], dropped: 0}}]},
        {DRAW "a.frag", output: ["a", "d", "e"], uniforms: {m: [[1, 2], [3, 4], [5, 6]], seed: "2 * count"}}]}"#;
    let mut p = folder.run(3, json);
    let expected =
        [[6.0, 5.0, 2.0, 1.0], [1.0, 2.0, 5.0, 0.0], [2.0, 5.0, 2.0, 0.0], [7.0, 8.0, 10.0, 0.0]];
    assert_eq!(["a", "b", "c", "d"].map(|name| read::<f32>(&mut p, name)), expected);
    refused(p.set_param("count", -1), Argument, &["`seed`", "`uint`", "-1"]);
    refused(
        folder.build(&json.replace("on: true", "no: true")),
        Faulty,
        &["no value for uniform `on`", "a.frag:3"],
    );
    refused(
        folder.build(&json.replace("start:", "strat:")),
        Faulty,
        &["has no `strat`", "did you mean `start`"],
    );
    refused(
        folder.build(&json.replace("[1, 2, 3, 4, 5, 6]", "[1, 2]")),
        Faulty,
        &["`mat3x2`", "2 values where 6"],
    );
}

#[test]
fn faults_in_textures_are_all_reported() {
    let json = r#"{buffers: {twice: {type: "float", shape: 1}, flat: {type: "float", shape: 9}},
        textures: {a: {format: "rgb32f"}, b: {size: [4]}, c: {format: "r32i", filter: "linear"}, twice: {}, field: {}},
        pipeline: [{DRAW "add.frag", output: "x", inputs: {from: "feild"}}, ["add.frag", "x", {from: "flat"}], ["add.frag", "x", {from: "a"}]]}"#;
    let parts = [
        "did you mean `rg32f`",
        "[width, height]",
        "can't be filtered",
        "both a buffer and a texture",
        "did you mean `field`",
        "shape (9,)",
    ];
    refused(Folder::with(&[ADD_ONE]).build(json), Faulty, &parts);
}

#[test]
fn pipelines_run_side_by_side_on_any_thread() {
    let folder = Folder::with(&[ADD_ONE]);
    let pipelines =
        [(); 4].map(|()| folder.run(0, r#"{size: [8, 8], pipeline: [["add.frag", "from"]]}"#));
    let threads = (1..).zip(pipelines).map(|(count, mut p)| {
        std::thread::spawn(move || {
            (0..20 * count).for_each(|_| p.run(1).unwrap());
            channel(&mut p, "from", 0)[63]
        })
    });
    let results: Vec<_> =
        threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect();
    assert_eq!(results, [20.0, 40.0, 60.0, 80.0]);
}
