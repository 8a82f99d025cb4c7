use crate::{Folder, expect};

/// Each dialect, a size that no work-group divides, two targets, and a pass that samples its own.
const FRAGMENTS: [(&str, &str); 6] = [
    ("toy.frag", "float x = gl_FragCoord.x; void mainImage(out vec4 c, vec2 p) { c = vec4(x, p.y, iResolution.x, iFrame); }"),
    (
        "old.frag",
        "varying vec2 v_texcoord; uniform sampler2D texture; uniform float sample;
         vec2 early = v_texcoord; void main() { gl_FragColor = texture2D(texture, early) + sample; }",
    ),
    (
        "two.frag",
        "uniform sampler2D a; out ivec2 whole; out float rest;
         void main() { vec4 v = texelFetch(a, ivec2(gl_FragCoord), 0); whole = ivec2(v); if (v.x < 9.0) return; rest = v.y; }",
    ),
    ("slope.frag", "uniform sampler2D a; out vec4 c; void main() { c = abs(dFdx(texelFetch(a, ivec2(gl_FragCoord), 0))); }"),
    ("bias.frag", "uniform sampler2D a; out vec4 c; void main() { c = texture(a, vec2(0), 1.0); }"),
    (
        "p.json",
        r#"{size: [37, 18], parameters: {sample: 2}, textures: {a: {filter: "nearest"}, whole: {format: "rg32i"}}, pipeline: [
            ["toy.frag", "a"], ["old.frag", "a", {texture: "a"}], ["two.frag", ["whole", "rest"]],
            {type: "copy", from: "rest", to: "slope"}, ["slope.frag", "slope"], ["bias.frag", "bias"]]}"#,
    ),
];

fn run_with(folder: &Folder, line: &str, variables: &[(&str, &str)]) -> std::process::Output {
    folder.command(line).envs(variables.iter().copied()).output().unwrap()
}

/// Checks all that `FRAGMENTS` computes, under these variables.
fn check_fragments(variables: &[(&str, &str)]) {
    let folder = Folder::with(&FRAGMENTS);
    let line = "run p.json --frames 3 --save a=a.npy --save whole=whole.npy --save rest=rest.npy";
    expect(run_with(&folder, line, variables), 0, &[]);
    let floats =
        |name| gpuloom::files::read_npy(folder.path(name)).unwrap().to_vec::<f32>().unwrap();
    let texels = || (0..37 * 18).map(|i| [(i % 37) as f32 + 2.5, (i / 37) as f32 + 2.5]);
    assert!(floats("a.npy").into_iter().eq(texels().flat_map(|[x, y]| [x, y, 39.0, 4.0])));
    assert!(folder.ints("whole.npy").into_iter().eq(texels().flatten().map(|v| v as i32)));
    assert!(floats("rest.npy").into_iter().eq(texels().flat_map(|[x, y]| [
        if x < 9.0 { 0.0 } else { y },
        0.0,
        0.0,
        1.0
    ])));
}

#[test]
fn fragment_shaders_mean_the_same_as_compute_shaders() {
    check_fragments(&[("GPULOOM_FRAGMENTS", "raster")]);
    check_fragments(&[("GPULOOM_FRAGMENTS", "compute")]);
    let plan = expect(
        run_with(&Folder::with(&FRAGMENTS), "explain p.json", &[("GPULOOM_FRAGMENTS", "compute")]),
        0,
        &[],
    );
    // Only some drivers take a bias in a compute shader.
    for name in ["toy", "old", "two"] {
        assert!(
            plan.contains(&format!("{name}.frag on OpenGL, 37 x 18, as a compute shader")),
            "{plan}"
        );
    }
    assert!(
        plan.contains("because it uses `dFdx`") && plan.contains("barrier for sampling"),
        "{plan}"
    );
}

#[test]
fn render_passes_need_only_opengl_3_3_and_compute_passes_say_what_they_need() {
    let old = [
        ("MESA_GL_VERSION_OVERRIDE", "3.3"),
        ("MESA_GLSL_VERSION_OVERRIDE", "330"),
        ("GPULOOM_DEVICE", "cpu"),
    ];
    let json =
        r#"{pipeline: [{type: "compute_gl", program: "a.comp", dispatch: 1, name: "move"}]}"#;
    let folder = Folder::with(&[
        ("a.comp", "layout(local_size_x = 1) in; void main() {}"),
        ("c.json", json),
        (
            "block.frag",
            "#version 330\n#extension GL_ARB_shader_storage_buffer_object : enable
             buffer B { vec4 v; }; out vec4 c; void main() { c = v; }",
        ),
    ]);
    // Only Mesa can be made to look old.
    if expect(run_with(&folder, "explain c.json", &old[2..]), 0, &[]).contains("llvmpipe") {
        check_fragments(&old);
        expect(
            run_with(&folder, "run c.json", &old),
            1,
            &["`a.comp` needs OpenGL 4.3", "OpenGL 3.3", "in pass `move`"],
        );
        expect(run_with(&folder, "check block.frag", &old), 1, &["needs OpenGL 4.3"]);
    }
}

#[test]
fn a_missing_driver_is_named_and_an_unneeded_one_is_not_missed() {
    let folder = Folder::with(&[&FRAGMENTS[..], &crate::COUNT].concat());
    let no_gl = [("__EGL_VENDOR_LIBRARY_FILENAMES", "/absent")];
    expect(
        run_with(&folder, "run p.json", &no_gl),
        1,
        &["OpenGL 3.3 is not available", "apt-get install libegl1"],
    );
    expect(run_with(&folder, "run count.json", &no_gl), 0, &[]);
    check_fragments(&[("OCL_ICD_VENDORS", "/absent"), ("GPULOOM_DEVICE", "")]);
}

#[test]
fn a_fragment_shader_runs_alone() {
    let shader = "uniform float gain;\nvoid mainImage(out vec4 c, vec2 p) { c = vec4(gain * texture(iChannel0, p / iResolution.xy).rgb, 1); }";
    let folder = Folder::with(&[("a.frag", shader), ("bad.vert", "void main() {\n oops;\n}")]);
    image::RgbImage::from_fn(5, 3, |x, y| image::Rgb([x as u8, y as u8, 9]))
        .save(folder.path("in.png"))
        .unwrap();
    folder.run("run a.frag --size 5x3 --set gain=2 --load iChannel0=in.png --save screen=out.png");
    assert_eq!(
        image::open(folder.path("out.png")).unwrap().to_rgb8().get_pixel(4, 1).0,
        [8, 2, 18]
    );
    folder.run("check a.frag");
    assert!(folder.run("expand a.frag").contains("uniform vec3 iResolution;"));
    folder.fail("check bad.vert", 1, &["bad.vert:2"]);
    folder.fail("run bad.vert", 1, &["can't run alone"]);
    folder.write("b.frag", "out vec4 c; void main() { c = vec4(A, B, 0, 0);\n//<<<MORE\n}");
    folder.write("blocks.glsl", "//>>>BLUE\nc.b = 3.0;");
    folder.run("run b.frag --size 1x1 -DA -DB=2 --library blocks.glsl --macro MORE=BLUE --save screen=b.npy");
    assert_eq!(folder.ints("b.npy"), [1, 2, 3, 0]);
    folder.fail("run a.frag --size 5", 2, &["1280x720"]);
}

#[test]
fn a_film_without_ffmpeg_is_refused_before_the_run() {
    let folder = Folder::with(&FRAGMENTS);
    let (before, line) = (folder.names(), "run p.json --frames 1000000000 --save a=a.mp4");
    expect(run_with(&folder, line, &[("PATH", "/absent")]), 1, &["apt-get install ffmpeg"]);
    assert_eq!(folder.names(), before);
}
