use super::*;
use crate::testing::seeded;
use proptest::prelude::*;

/// For a compiler that defines `GL_ARB_known` and nothing else.
fn read(text: &str, stage: Stage) -> Result<Glsl> {
    Glsl::read(&text.into(), stage, &|probe| !probe.contains("#if defined GL_ARB_known"))
}

fn fragment(text: &str) -> Glsl {
    read(text, Stage::Fragment).unwrap()
}

#[test]
fn declarations_are_read_through_macros_and_conditions() {
    let shader = fragment(
        "#define AT(n) layout(std430, binding = n + 1)
         struct Light { vec3 color; };
         AT(2) readonly buffer Bodies { vec4 pos[]; } bodies;
         uniform float a = 1.0, b[2 * 3], c;
         #ifdef GL_ARB_known
         layout(rgba8) uniform image2D kept;
         #else
         uniform image2D skipped;
         #endif
         float f(in float x) { return x; }
         flat in highp int id;",
    );
    let names: Vec<_> = shader.globals.iter().map(|global| &*global.name).collect();
    assert_eq!(names, ["Bodies", "a", "b", "c", "kept", "id"]);
    let [bodies, a, b, c, kept, id] = &shader.globals[..] else { panic!() };
    assert_eq!(
        (bodies.layout_number("binding"), &bodies.aliases[..]),
        (Some(3), &["bodies".to_string(), "pos".into()][..])
    );
    assert_eq!(
        [a, b, c].map(|g| (g.has_initialiser, g.array_len)),
        [(true, None), (false, Some(6)), (false, None)]
    );
    assert_eq!(
        (&kept.layout[..], id.storage, id.span.line()),
        (&[("rgba8".to_string(), None)][..], Storage::In, 11)
    );
}

#[test]
fn a_block_counts_as_written_unless_every_mention_is_a_read() {
    let may_write = |code: &str| {
        let functions =
            "void set(float a, inout float b) { b = a; } float get(float a) { return a; }";
        fragment(&format!("buffer B {{ vec4 v[]; }}; {functions} void main() {{ {code}; }}"))
            .globals[0]
            .may_write
    };
    let writes = [
        "v[0] = x",
        "v[i[0]].xy += x",
        "(v[0]).x = x",
        "++v[0].x",
        "--(v[0].x)",
        "v[0].x++",
        "v[0].x <<= 1",
        "set(1.0, v[0].x)",
        "set(1.0, (v[0].x))",
        "atomicAdd(v[0].x, 1)",
        "modf(x, v[0].y)",
        "y[v[0].x++] = 1",
    ];
    let reads = [
        "x = v[0]",
        "x[int(v[0].x)] = 1",
        "get(v[0].x)",
        "x = v[0].x <= 1",
        "x.v = 1",
        "set(get(v[0].x), y)",
        "v.length()",
    ];
    writes.iter().for_each(|code| assert!(may_write(code), "{code}"));
    reads.iter().for_each(|code| assert!(!may_write(code), "{code}"));
    for outside in [
        "uint ticket = atomicAdd(v[0].x, 1u); void main() {}",
        "subroutine(T) void set(out uint a) { a = 1u; } void main() { set(v[0].x); }",
    ] {
        assert!(fragment(&format!("buffer B {{ uvec4 v[]; }}; {outside}")).globals[0].may_write);
    }

    let image = |code: &str| {
        fragment(&format!("uniform image2D t; void main() {{ {code}; }}")).globals[0].may_write
    };
    assert_eq!(
        ["imageLoad(t, imageSize(t))", "imageStore(t, p, c)", "helper(t)"].map(image),
        [false, true, true]
    );
}

#[test]
fn only_shaders_that_mean_the_same_become_compute_shaders() {
    let why = |code: &str| {
        fragment(&format!("out vec4 c; in vec2 v_texcoord; void main() {{ {code} }}"))
            .why_not_compute()
    };
    assert_eq!(why("c = gl_FragCoord + texture(t, v_texcoord); // no discard here"), None);
    for word in [
        "discard",
        "dFdxFine",
        "fwidth",
        "gl_FragDepth",
        "gl_FrontFacing",
        "gl_SampleID",
        "interpolateAtOffset",
    ] {
        assert_eq!(why(word), Some(format!("it uses `{word}`")));
    }
    assert!(why("\n#if __VERSION__ > 400\n#endif\n").is_some());
}

#[test]
fn every_vendors_log_points_at_the_users_line() {
    let text = fragment("#version 120\n// note\nvoid main() {\n    gl_FragColor = missing;\n}")
        .adapt(330, Form::Plain);
    let line = text.text().lines().position(|line| line.contains("missing")).unwrap() + 1;
    let logs = [
        format!("0:{line}(17): error: `missing' undeclared\n0:{line}(2): error: and so on"),
        format!("0({line}) : error C1503: undefined variable \"missing\""),
        format!("ERROR: 0:{line}: 'missing' : undeclared identifier"),
    ];
    for log in logs {
        let shown = text.diagnose(&log).to_string();
        assert!(shown.contains("<source>:4:20") && !shown.contains("and so on"), "{shown}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_text_is_read_or_refused_and_its_code_is_kept(
        words in prop::collection::vec(prop::sample::select(&[
            "layout", "(", ")", "[", "]", "{", "}", ";", ",", "=", ".", "in", "out", "uniform", "buffer", "vec4", "float",
            "location", "x", "7", "main", "mainImage", "gl_FragData", "texture", "++", "é", "\n", "\n#version 100\n",
            "\n#define x out vec2\n", "\n#define main(a) a\n", "\n#line 9\n", "//", "\\\n",
        ][..]), 0..40),
        targets in 0..3usize,
    ) {
        let text = words.join(" ");
        if let Ok(shader) = read(&text, Stage::Fragment) {
            let form = if targets == 0 { Form::Plain } else { Form::Compute { targets } };
            let adapted = shader.adapt(330, form).text();
            prop_assert!(adapted.is_ascii() && adapted.starts_with("#version"));
            prop_assert!(adapted.matches("++").count() >= text.matches("++").count() || text.contains("layout"));
        }
    }
}
