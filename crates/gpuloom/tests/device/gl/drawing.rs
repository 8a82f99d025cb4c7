use super::{FLAT, Folder, channel, read};
use crate::refused;
use gpuloom::ErrorKind::Pipeline as Faulty;
use gpuloom::{Camera, Pipeline};

/// Places are in texels of a target of 4 x 4.
const PLACE: (&str, &str) = (
    "place.vert",
    "in vec3 at; in vec4 tint; out vec4 shade; uniform float side = 1.0;
     void main() { gl_Position = vec4(at.xy / 2.0 - 1.0, at.z, 1); gl_PointSize = side; shade = tint; }",
);
const SHADE: (&str, &str) = ("shade.frag", "in vec4 shade; out vec4 c; void main() { c = shade; }");
const MESH: (&str, &str) = (
    "mesh.vert",
    "in vec3 in_position, in_normal; in vec4 centre; out vec4 shade;
     void main() { gl_Position = vec4(centre.xyz + centre.w * in_position * vec3(1, 1, -0.5), 1); shade = vec4(in_normal, 1); }",
);

/// The red channel in digits, with row 0 first.
fn sketch(pipeline: &mut Pipeline) -> String {
    let digits: Vec<_> = channel(pipeline, "t", 0).iter().map(|red| format!("{red:.0}")).collect();
    digits.chunks(4).map(<[_]>::concat).collect::<Vec<_>>().join(" ")
}

fn json(buffers: &str, pass: &str) -> String {
    format!(
        r#"{{size: [4, 4], buffers: {{{buffers}}}, pipeline: [{{DRAW "shade.frag", vertex: "place.vert", output: "t", {pass}}}]}}"#
    )
}

#[test]
fn each_mode_covers_its_texels() {
    let folder = Folder::with(&[PLACE, SHADE]);
    let draw = |places: &str, pass: &str| {
        let rows = places.matches('[').count();
        let buffers = format!(
            r#"at: {{type: "float2", shape: {rows}, init: [{places}]}}, tint: {{type: "float", shape: [{rows}, 1], init: 1}},
               order: {{type: "ushort", shape: [2, 3], init: [3, 1, 2, 0, 0, 0]}}"#
        );
        sketch(&mut folder.run(1, &json(&buffers, pass)))
    };
    let square = "[0, 0], [3, 0], [0, 2], [3, 2]";
    assert_eq!(draw("[0.5, 0.5], [3.5, 2.5]", r#"draw: {}"#), "1000 0000 0001 0000");
    assert_eq!(draw("[0.5, 0.5], [3.5, 2.5]", r#"draw: {count: 1}"#), "1000 0000 0000 0000");
    assert_eq!(
        draw("[2, 1]", r#"uniforms: {side: 2}, draw: {mode: "points"}"#),
        "0110 0110 0000 0000"
    );
    assert_eq!(
        draw("[0, 0.5], [4, 0.5], [1.5, 2.2], [1.5, 4.2]", r#"draw: {mode: "lines"}"#),
        "1111 0000 0100 0100"
    );
    assert_eq!(
        draw("[-1, 1.5], [2.5, 1.5], [2.5, 5]", r#"draw: {mode: "line_strip"}"#),
        "0000 1110 0010 0010"
    );
    assert_eq!(draw(square, r#"draw: {mode: "triangle_strip"}"#), "1110 1110 0000 0000");
    assert_eq!(draw(square, r#"draw: {mode: "triangles", count: 3}"#), "1100 1000 0000 0000");
    assert_eq!(draw(square, r#"draw: {indices: "order"}"#), "0010 0110 0000 0000");
    assert_eq!(draw(square, r#"clear: [7], draw: {count: 0}"#), "7777 7777 7777 7777");
}

#[test]
fn attributes_may_be_interleaved_converted_or_per_instance() {
    let folder = Folder::with(&[PLACE, SHADE]);
    let rows = r#"v: {type: "double", shape: [2, 7], init: [9, 0.5, 0.5, 0, 2, 0, 0, 9, 1.5, 3.5, 0, 3, 0, 0]}"#;
    let pass =
        r#"draw: {attributes: {at: {buffer: "v", offset: 1}, tint: {buffer: "v", offset: 4}}}"#;
    assert_eq!(sketch(&mut folder.run(1, &json(rows, pass))), "2000 0000 0000 0300");

    let buffers = r#"at: {type: "float3", shape: 4, init: [[0.5, 0.5, 0], [1.5, 0.5, 0], [2.5, 0.5, 0], [3.5, 0.5, 0]]},
        colors: {type: "uchar4", shape: 2, init: [[255, 0, 0, 0], [0, 0, 0, 0]]}"#;
    let pass = r#"draw: {count: 1, per_instance: {at: "at", tint: {buffer: "colors", divisor: 2}}}, clear: 5"#;
    assert_eq!(sketch(&mut folder.run(1, &json(buffers, pass))), "1100 5555 5555 5555");
    let build = |pass: &str| folder.build(&json(buffers, pass));
    refused(
        build(&pass.replace("count: 1", "count: 1, instances: 5")),
        Faulty,
        &["can't draw 5 instances", "has 4"],
    );
    refused(
        build(r#"draw: {count: 3, attributes: {tint: "colors"}}"#),
        Faulty,
        &["can't draw 3 vertices: `colors` has 2"],
    );
    refused(
        build(r#"draw: {attributes: {tint: {buffer: "at", offset: 3}}}"#),
        Faulty,
        &["rows of 3 numbers"],
    );
    refused(
        build(r#"draw: {indices: "at", attributes: {tint: "at"}}"#),
        Faulty,
        &["indices are integers"],
    );
    refused(build("draw: {}"), Faulty, &["nothing for input `tint`"]);
    refused(build(""), Faulty, &["without `draw`, a vertex shader has one input"]);
}

#[test]
fn blending_and_depth_last_until_a_clear() {
    let folder = Folder::with(&[PLACE, SHADE]);
    let buffers = r#"at: {type: "float3", shape: 3, init: [[0.5, 0.5, 0.2], [0.5, 0.5, -0.4], [0.5, 0.5, 0.3]]},
        tint: {type: "float4", shape: 3, init: [[8, 0, 0, 0.5], [4, 0, 0, 0.5], [2, 0, 0, 0.25]]}"#;
    let first = |frames, pass: &str| {
        read::<[f32; 4]>(
            &mut folder.run(frames, &json(buffers, &format!("draw: {{}}, {pass}"))),
            "t",
        )[0]
    };
    assert_eq!(first(1, ""), [2.0, 0.0, 0.0, 0.25]);
    assert_eq!(first(1, "depth: true"), [4.0, 0.0, 0.0, 0.5]);
    assert_eq!(first(2, r#"blend: "add""#), [28.0, 0.0, 0.0, 2.5]);
    assert_eq!(first(2, r#"blend: "alpha", clear: [0, 0, 0, 1]"#), [3.5, 0.0, 0.0, 1.0]);
    // The second frame's points are no nearer than the first's.
    assert_eq!(first(2, r#"blend: "add", depth: true"#)[0], 12.0);
    assert_eq!(first(2, r#"blend: "add", depth: true, clear: 1"#)[0], 13.0);
}

#[test]
fn meshes_span_the_unit_cube_and_face_outward() {
    let obj = "\u{feff}mtllib absent.mtl\r\nv -1 -1 0\r\nv 1 -1 0\r\nv 1 0 0\r\nv -1 0 0\r\nusemtl x\r\nf 1 2 3 -1\r\n";
    let folder =
        Folder::with(&[MESH, SHADE, FLAT, ("half.obj", obj), ("bad.obj", "v 0 0 0\nf 1 2 3\n")]);
    let json = r#"{size: [200, 100], buffers: {centre: {type: "float4", shape: 2, init: [[-0.5, 0, 0, 0.5], [0.5, 0.5, 0, 0.25]]}},
        pipeline: [{DRAW "shade.frag", vertex: "mesh.vert", output: "t", depth: true, draw: {mesh: "MESH"}}]}"#;
    for (mesh, area) in
        [("sphere", std::f32::consts::PI), ("cube", 4.0), ("quad", 4.0), ("half.obj", 2.0)]
    {
        let mut p = folder.run(1, &json.replace("MESH", mesh));
        let texels = read::<[f32; 4]>(&mut p, "t");
        let covered = texels.iter().filter(|texel| texel[3] > 0.0).count() as f32
            / (5000.0 * (0.25 + 0.0625));
        assert!((covered / area - 1.0).abs() < 0.015, "{mesh} covers {covered}");
        assert!(texels[48 * 200 + 50][2] > 0.99, "{mesh}");
        assert_eq!(p.names().collect::<Vec<_>>(), ["centre", "t"]);
    }
    refused(folder.build(&json.replace("MESH", "bad.obj")), Faulty, &["can't read", "bad.obj"]);
    refused(folder.build(&json.replace("MESH", "shpere")), Faulty, &["did you mean `sphere`"]);
}

#[test]
fn the_camera_orbits_its_target() {
    let vertex = "uniform mat4 iViewProjection; void main() { gl_Position = iViewProjection * vec4(1, 0.5, 0, 1); }";
    let mut p = Folder::with(&[("a.vert", vertex), FLAT])
        .run(0, r#"{size: [200, 100], pipeline: [{DRAW "flat.frag", vertex: "a.vert", output: "t", clear: 0, draw: {count: 1}}]}"#);
    assert!(p.uses_camera() && !p.uses_mouse());
    let mut lit = |camera| {
        p.set_camera(camera);
        p.run(1).unwrap();
        channel(&mut p, "t", 0)
            .iter()
            .position(|&red| red > 0.0)
            .map(|index| (index % 200, index / 200))
    };
    // At a distance d, a unit is 50 / (d tan 22.5°) texels.
    assert_eq!(lit(Camera::default()), Some((134, 67)));
    assert_eq!(
        lit(Camera { yaw: std::f32::consts::PI, distance: 7.0, ..Camera::default() }),
        Some((82, 58))
    );
}

#[test]
fn the_first_draw_with_depth_samples_its_own_texture() {
    let folder = Folder::with(&[super::ADD_ONE]);
    let json = r#"{size: [1, 1], textures: {from: {init: [1, 2, 3, 4]}}, pipeline: [{DRAW "add.frag", output: "t", depth: true}]}"#;
    assert_eq!(read::<f32>(&mut folder.run(1, json), "t"), [2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn a_matrix_of_doubles_takes_a_location_for_each_column() {
    let vertex = "#version 410\nin dmat3 m; flat out vec3 v; void main() { v = vec3(m[0].x, m[1].x, m[2].x); gl_Position = vec4(0, 0, 0, 1); }";
    let fragment = "#version 410\nflat in vec3 v; out vec3 c; void main() { c = v; }";
    let folder = Folder::with(&[("a.vert", vertex), ("a.frag", fragment)]);
    let json = r#"{size: [1, 1], buffers: {m: {type: "double", shape: [1, 9], init: [1, 2, 3, 4, 5, 6, 7, 8, 9]}},
        pipeline: [{DRAW "a.frag", vertex: "a.vert", output: "t", draw: {}}]}"#;
    assert_eq!(read::<f32>(&mut folder.run(1, json), "t"), [1.0, 4.0, 7.0, 1.0]);
}
