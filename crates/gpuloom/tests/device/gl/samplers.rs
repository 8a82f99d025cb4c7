//! Samplers other than plain 2-D ones.

use super::{Folder, channel, read};
use crate::refused;
use gpuloom::ErrorKind::Pipeline as Faulty;
use gpuloom::{Pipeline, Result};

/// Draws `value` to 6 x 1 texels, with `x` from 0 to 5, and `s` sampling a buffer that counts from 0.
fn sampling(sampler: &str, buffer: &str, count: usize, value: &str) -> Result<Pipeline> {
    let shader = format!(
        "uniform {sampler} s; void main() {{ int x = int(gl_FragCoord.x); gl_FragColor = vec4({value}); }}"
    );
    let init: Vec<_> = (0..count).collect();
    Folder::with(&[("a.frag", &shader)]).build(&format!(
        r#"{{size: [6, 1], buffers: {{s: {{{buffer}, init: {init:?}}}}}, pipeline: [["a.frag", "out"]]}}"#
    ))
}

#[test]
fn each_kind_indexes_its_array_with_x_last() {
    let axis = "vec3(x / 2 == 0, x / 2 == 1, x / 2 == 2) * (x % 2 == 0 ? 1 : -1)";
    let face = &*format!("textureCube(s, {axis}).g");
    let cases = [
        (
            "sampler1D",
            r#""float", shape: 7"#,
            7,
            "texture1D(s, (x + 1.5) / 7).r",
            [1, 2, 3, 4, 5, 6],
        ),
        ("usampler1D", r#""uchar2", shape: 6"#, 12, "texelFetch(s, x, 0).g", [1, 3, 5, 7, 9, 11]),
        (
            "sampler2DRect",
            r#""float", shape: [2, 3], wrap: "repeat""#,
            6,
            "texture2DRect(s, vec2(x + 0.5, 1.5)).r",
            [3, 4, 5, 5, 5, 5],
        ),
        (
            "sampler3D",
            r#""float", shape: [2, 3, 5]"#,
            30,
            "texelFetch(s, ivec3(4, x % 3, x / 3), 0).r",
            [4, 9, 14, 19, 24, 29],
        ),
        (
            "sampler3D",
            r#""float", shape: [4, 1, 1, 1], wrap: "repeat""#,
            4,
            "texture3D(s, vec3(0, 0, (x + 0.5) / 4)).r",
            [0, 1, 2, 3, 0, 1],
        ),
        (
            "isampler2DArray",
            r#""int3", shape: [3, 1, 2]"#,
            18,
            "texelFetch(s, ivec3(x % 2, 0, x / 2), 0).b",
            [2, 5, 8, 11, 14, 17],
        ),
        (
            "samplerCube",
            r#""float2", shape: [6, 1, 1], filter: "nearest""#,
            12,
            face,
            [1, 3, 5, 7, 9, 11],
        ),
        (
            "samplerCube",
            r#""float3", shape: [6, 1], filter: "nearest""#,
            18,
            face,
            [1, 4, 7, 10, 13, 16],
        ),
    ];
    for (sampler, buffer, count, value, expected) in cases {
        let mut p = sampling(sampler, &format!("type: {buffer}"), count, value).unwrap();
        p.run(1).unwrap();
        let found: Vec<_> = channel(&mut p, "out", 0).iter().map(|v| v.round() as i32).collect();
        assert_eq!(found, expected, "{sampler}, {buffer}");
    }
}

#[test]
fn a_shape_that_does_not_fit_is_refused() {
    let cases = [
        ("samplerCube", r#"type: "float", shape: [6, 1, 2, 1]"#, "(6, side, side"),
        ("sampler3D", r#"type: "float4", shape: [3, 1]"#, "(depth, height, width"),
        ("sampler2DShadow", r#"type: "uchar", shape: [3, 4]"#, "depths are `float`"),
    ];
    for (sampler, buffer, why) in cases {
        refused(sampling(sampler, buffer, 12, "texture(s, vec3(1))"), Faulty, &["`s`", why]);
    }
}

#[test]
fn a_volume_follows_whatever_writes_its_buffer() {
    let folder = Folder::with(&[
        ("k.cl", "kernel void add(global float *v) { v[get_global_id(0)] += get_global_id(0); }"),
        (
            "twice.comp",
            "layout(local_size_x = 2) in; buffer B { float v[]; }; void main() { v[gl_LocalInvocationIndex] *= 2.0; }",
        ),
        (
            "a.frag",
            "uniform sampler3D s; out float c; void main() { c = texelFetch(s, ivec3(0, 0, 1), 0).r; }",
        ),
    ]);
    let mut p = folder.run(2, r#"{size: [1, 1],
        buffers: {v: {type: "float", shape: [2, 1, 1, 1]}, w: {type: "float", shape: [2, 1, 1, 1]}},
        pipeline: [["a.frag", "before", {s: "v"}], {CL "k.cl", global: 2}, ["a.frag", "added", {s: "v"}],
            {GL "twice.comp", dispatch: 1}, ["a.frag", "doubled", {s: "v"}],
            {type: "copy", from: "v", to: "w"}, ["a.frag", "copied", {s: "w"}]]}"#);
    let seen = ["before", "added", "doubled", "copied"].map(|name| channel(&mut p, name, 0)[0]);
    assert_eq!(seen, [2.0, 3.0, 6.0, 6.0]);
    assert_eq!(read::<f32>(&mut p, "w"), [0.0, 6.0]);
    p.set("v", gpuloom::ArrayView::new(&[0.0, 9.0], [2, 1, 1, 1]).unwrap()).unwrap();
    p.run(1).unwrap();
    assert_eq!(channel(&mut p, "before", 0), [9.0]);
}

#[test]
fn a_shader_with_no_output_draws_a_shadow_map() {
    let folder = Folder::with(&[
        ("half.vert", "in vec2 at; void main() { gl_Position = vec4(at.x - 1.0, at.y, -0.5, 1); }"),
        ("nothing.frag", "void main() {}"),
        (
            "webgl.frag",
            "#version 100\n#extension GL_EXT_frag_depth : require\nvoid main() { gl_FragDepthEXT = 0.125; }",
        ),
        ("own.frag", "void main() { gl_FragDepth = 0.375; }"),
        (
            "lit.frag",
            "uniform sampler2DShadow map; in vec2 v_texcoord; out float c; void main() { c = texture(map, vec3(v_texcoord, 0.5)); }",
        ),
    ]);
    let json = r#"{size: [2, 1], textures: {map: {format: "r32f"}}, pipeline: [
        {DRAW "nothing.frag", vertex: "half.vert", output: "map", clear: 1, depth: true}, ["lit.frag", "lit"]]}"#;
    for (shader, depth) in [("nothing", 0.25), ("own", 0.375), ("webgl", 0.125)] {
        let mut p = folder.run(1, &json.replace("nothing", shader));
        assert_eq!(read::<f32>(&mut p, "map"), [depth, 1.0]);
        assert_eq!(channel(&mut p, "lit", 0), [0.0, 1.0]);
        p.resize(4, 1).and_then(|()| p.reload()).and_then(|()| p.run(1)).unwrap();
        assert_eq!(channel(&mut p, "lit", 0), [0.0, 0.0, 1.0, 1.0]);
    }
    refused(folder.build(&json.replace("true", "false")), Faulty, &["no output at location 0"]);
}
