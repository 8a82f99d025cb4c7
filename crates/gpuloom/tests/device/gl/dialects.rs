use super::{Folder, read};
use crate::refused;
use gpuloom::ErrorKind::Build;

/// The one texel that `shader` gives, with `iChannel0` and `texture` holding (1, 2, 3, 4).
fn texel(shader: &[u8]) -> Vec<f32> {
    let folder = Folder::with(&[]);
    folder.write("a.frag", shader);
    let json = r#"{size: [1, 1], textures: {iChannel0: {init: [1, 2, 3, 4]}}, pipeline: [["a.frag", "out", {texture: "iChannel0"}]]}"#;
    read(&mut folder.run(1, json), "out")
}

#[test]
fn every_dialect_runs() {
    let shaders: [&[u8]; 20] = [
        b"out vec4 gl_FragColor; float iTime = 4.0; void mainImage(out vec4 c, vec2 p) { c = vec4(1, 2, 3, iTime); }",
        b"float f(float iGlobalTime) { return iGlobalTime; } void mainImage(out vec4 c, vec2 p) { c = vec4(1, 2, 3, f(4.0 + iGlobalTime)); }",
        b"#version 330 core\nout vec4 gl_FragColor; void main() { gl_FragColor = vec4(1, 2, 3, 4); }",
        b"float t = iGlobalTime; void mainImage(out vec4 c, vec2 p) { c = vec4(1, 2, 3, 4) + t; }",
        b"uniform sampler2D iChannel0; vec4 texture3D(float x) { return vec4(x, 2, 3, 4); } void main() { gl_FragColor = texture3D(1.0) + texture(iChannel0, vec2(0)) * 0.0; }",
        b"#version 120\nvoid main() { float smooth = 2.0; vec2 flat = vec2(3, 4); gl_FragColor = vec4(1, smooth, flat); }",
        b"void mainImage(out vec4 c, vec2 p) { float buffer = 2.0; c = vec4(1, buffer, 3, 4 + packHalf2x16(vec2(0))); }",
        b"void mainImage(out vec4 c, vec2 p) { c = vec4(iChannelResolution[0].x, 2, 3, 4); }",
        b"void mainImage(out vec4 c, vec2 p) { c = vec4(iDate.z, 2.0 + iChannelTime[1], 3, iSampleRate / 11025.0); }",
        b"varying vec2 v_texcoord; uniform sampler2D iChannel0; void main() { gl_FragColor = texture2D(iChannel0, v_texcoord); }",
        b"#version 120\nuniform sampler2D texture; void main() { gl_FragData[0] = texture2D(texture, vec2(0)); }",
        b"#version 100\n#extension GL_OES_standard_derivatives : enable\nprecision mediump float;\nvoid main() { gl_FragColor = vec4(1, 2, 3, 4); }",
        b"#version 300 es\nprecision highp float; in vec2 v_texcoord; out vec4 c; void main() { c = vec4(2.0 * v_texcoord.x, 2, 3, 4); }",
        b"#version 330 compatibility\nvoid main() { float sample = 2.0; gl_FragColor = vec4(1, sample, 3, 4); }",
        b"out vec4 c; void main() { c = vec4(bitCount(8), fma(1.0, 1.0, 1.0), 3, 4); }",
        b"void mainImage(out vec4 c, in vec2 p) { c = texture(iChannel0, p / iResolution.xy) * iChannelResolution[0].x + iTime + iMouse + float(iFrame); }",
        b"uniform vec2 iResolution;\nvoid mainImage(out vec4 c, vec2 p) { c += vec4(iResolution.x, 4.0 * p.y, 3, 4); }",
        b"#ifdef GL_ES\nnonsense\n#endif\n#if __VERSION__ >= 330\n#define OUT(name) out vec4 name\n#endif\nOUT(c); void main() { c = vec4(1, 2, 3, 4); }",
        b"\xef\xbb\xbf// caf\xe9\r\n\r\n#version 450\r\n#line 70\r\nout vec4 c;\r\nvoid main() { c = vec4(1, 2, 3, 4); } // no newline",
        b"float inverse(float x) { return 1.0 / x; } void main() { gl_FragColor = vec4(1, inverse(0.5), 3, 4); }",
    ];
    for shader in shaders {
        assert_eq!(texel(shader), [1.0, 2.0, 3.0, 4.0], "{}", shader.escape_ascii());
    }
}

#[test]
fn source_options_serve_both_stages() {
    let folder = Folder::with(&[
        (
            "a.vert",
            "attribute vec2 at; varying float v;\nvoid main() { gl_Position = vec4(at, 0, 1);\n//<<<SET\n}",
        ),
        (
            "a.frag",
            "#version 330\n#include \"lib.glsl\"\nin float v; out vec4 c;\nvoid main() { c = vec4(v, SCALE, //<<<function F (1.5), 0); }",
        ),
        (
            "lib.glsl",
            "#pragma once\n#include \"lib.glsl\"\nfloat twice(float x) { return 2.0 * x; }",
        ),
    ]);
    let json = r#"{size: [1, 1], pipeline: [{DRAW "a.frag", vertex: "a.vert", output: "t", macros: {SET: "v = 1.0;"}, functions: {F: "twice"}, defines: {SCALE: 2.5}}]}"#;
    assert_eq!(read::<f32>(&mut folder.run(1, json), "t"), [1.0, 2.5, 3.0, 0.0]);
    refused(
        folder.build(&json.replace("SET:", "SET: \"\", SEET:")),
        Build,
        &["no marker `//<<<SEET`"],
    );
    refused(
        folder.build(&json.replace("SET: \"v = 1.0;\"", "")),
        Build,
        &["marker that nothing fills", "a.vert:3"],
    );
}

#[test]
fn a_define_gives_the_coordinates_another_name() {
    let folder = Folder::with(&[("a.frag", "in vec2 uv; out vec2 c; void main() { c = uv; }")]);
    let json =
        r#"{size: [2, 1], pipeline: [{DRAW "a.frag", output: "t", defines: {uv: "v_texcoord"}}]}"#;
    assert_eq!(super::channel(&mut folder.run(1, json), "t", 0), [0.25, 0.75]);
}

#[test]
fn errors_point_into_the_file_that_has_them() {
    let folder = Folder::with(&[
        (
            "a.frag",
            "// one\n#include \"lib.glsl\"\nvoid mainImage(out vec4 c, vec2 p) {\n    c = f() + absent;\n}",
        ),
        ("lib.glsl", "\n\nvec4 f() { return missing; }"),
        ("link.frag", "in vec3 normal; out vec3 c; void main() { c = normal; }"),
        (
            "cube.frag",
            "uniform sampler2DMS sky; out vec4 c; void main() { c = texelFetch(sky, ivec2(0), 0); }",
        ),
        ("empty.frag", ""),
    ]);
    let build = |name: &str| folder.build(&format!(r#"{{pipeline: [["{name}", "t"]]}}"#));
    let error = refused(build("a.frag"), Build, &["lib.glsl:3:19", "a.frag:4:15"]);
    assert!(error.log().contains("missing") && error.expanded().starts_with("#version"));
    refused(build("link.frag"), Build, &["nothing gives `normal`", "link.frag:1", "v_texcoord"]);
    refused(build("cube.frag"), Build, &["nothing can be given to `sky`", "cube.frag:1"]);
    refused(build("empty.frag"), Build, &["no `main`"]);
}
