//! Geometry and tessellation shaders, and files that hold several stages.

use super::{Folder, channel};
use crate::refused;
use gpuloom::ErrorKind::{Build, Pipeline};

const ALL: &str = "#version 330
#if defined VERTEX_SHADER
out float given;
void main() { given = 3.0 + gl_VertexID; }
#elif defined GEOMETRY_SHADER
layout(lines) in; layout(points, max_vertices = 2) out;
in float given[]; out float shade;
void main() {
    for (int i = 0; i < 2; ++i) { shade = given[i]; gl_Position = vec4(i - 0.25, 0, 0, 1); EmitVertex(); }
}
#elif defined FRAGMENT_SHADER
in float shade; out vec4 c;
void main() { c = vec4(shade); }
#endif";

#[test]
fn one_file_holds_a_vertex_a_geometry_and_a_fragment_shader() {
    let folder = Folder::with(&[("all.glsl", ALL)]);
    let json = r#"{size: [4, 1], pipeline: [{DRAW "all.glsl", vertex: "all.glsl", geometry: "all.glsl",
        output: "t", draw: {mode: "line_strip", count: 2}}]}"#;
    assert_eq!(channel(&mut folder.run(1, json), "t", 0), [0.0, 3.0, 0.0, 4.0]);
    let with = |old, new| folder.build(&json.replace(old, new));
    refused(with("line_strip", "points"), Pipeline, &["takes `lines`", "draws `points`"]);
    refused(with(r#"mode: "line_strip""#, "patch: 2"), Pipeline, &["`tess_evaluation`"]);
    refused(with(r#"geometry: "all.glsl","#, ""), Build, &["nothing gives `shade`"]);
    refused(with(r#"vertex: "all.glsl","#, ""), Pipeline, &["`geometry` needs a `vertex`"]);
}

#[test]
fn a_patch_is_tessellated() {
    let folder = Folder::with(&[
        ("a.vert", "out float given; void main() { given = gl_VertexID; }"),
        ("a.tesc", "layout(vertices = 1) out; in float given[]; patch out float last;
            void main() { last = given[gl_PatchVerticesIn - 1]; gl_TessLevelOuter[0] = 1.0; gl_TessLevelOuter[1] = 3.0; }"),
        ("a.tese", "layout(isolines, point_mode) in; patch in float last; out float shade;
            void main() { shade = last + round(3.0 * gl_TessCoord.x); gl_Position = vec4(1.5 * gl_TessCoord.x - 0.75, 0, 0, 1); }"),
        ("a.frag", "in float shade; out vec4 c; void main() { c = vec4(shade); }"),
    ]);
    let json = r#"{size: [4, 1], pipeline: [{DRAW "a.frag", vertex: "a.vert", tess_control: "a.tesc",
        tess_evaluation: "a.tese", output: "t", draw: {patch: 5, count: 5}}]}"#;
    assert_eq!(channel(&mut folder.run(1, json), "t", 0), [4.0, 5.0, 6.0, 7.0]);
    let with = |new| folder.build(&json.replace("patch: 5,", new));
    refused(with(""), Pipeline, &["needs `patch`"]);
    refused(with("patch: 33,"), Pipeline, &["1 to 32 vertices"]);
}
