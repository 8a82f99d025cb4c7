use crate::{contents, refused, workspace};
use gpuloom::ErrorKind::Build;
use gpuloom::{Library, OutputBuffer, ParallelTask, Scalar, Source, Workspace, args};
use std::fs;

fn first_int(source: impl Into<Source>) -> i32 {
    let out: Vec<i32> =
        ParallelTask::new(source).unwrap().execute(1, args![OutputBuffer::new(1)]).unwrap();
    out[0]
}

#[test]
fn a_kernel_may_be_named_like_a_built_in() {
    for name in ["step", "mix"] {
        assert_eq!(first_int(&format!("kernel void {name}(global int *x) {{ x[0] = 7; }}")), 7);
    }
}

#[test]
fn a_file_as_windows_saves_it_builds() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mon noyau é.cl");
    fs::write(&path, b"\xef\xbb\xbf// r\xe9sum\xe9\r\n#define V \\\r\n 41\r\nkernel void k(global int *x)\r\n{ x[0] = V + 1; }").unwrap();
    assert_eq!(first_int(path), 42);
}

#[test]
fn the_compilers_own_macros_choose_the_signature() {
    let mut ws = Workspace::new().unwrap();
    let program = ws.load(
        "#ifndef __OPENCL_VERSION__\n#include <stdint.h>\n#endif
        #if defined(cl_khr_fp64) && __OPENCL_C_VERSION__ >= 110\n typedef double real;
        #  ifdef cl_made_up\n#  define N 2\n#  else\n#  define N 4\n#  endif
        #else\n typedef float real;\n#endif
        #define CAT(a, b) a##b\n#define VECTOR(t, n) CAT(t, n)
        kernel void k(global const real *x, VECTOR(int, N) v, local real *tile) {}",
    );
    let program = program.unwrap();
    let params = program.kernel("k").unwrap().params.iter();
    let described: Vec<_> =
        params.map(|p| format!("{} {} {} {}", p.space, p.is_const, p.type_name, p.name)).collect();
    assert_eq!(
        described,
        ["global true double* x", "private false int4 v", "local false double* tile"]
    );
}

#[test]
fn an_edited_include_is_rebuilt() {
    let folder = tempfile::tempdir().unwrap();
    let main = folder.path().join("main.cl");
    fs::write(
        &main,
        "#include \"value.h\"\nkernel void k(global int *x) { x[0] = VALUE + 100 * __LINE__; }",
    )
    .unwrap();
    for value in [1, 2, 1] {
        fs::write(folder.path().join("value.h"), format!("\n\n\n#define VALUE {value}")).unwrap();
        assert_eq!(first_int(&*main), 200 + value);
    }
}

#[test]
fn a_compiler_error_points_into_the_file_that_its_text_came_from() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let main = write(
        "main.cl",
        "#include \"helpers.h\"\n//<<<file MORE\nkernel void k(global int *x) {\n  //<<<BODY\n  x[0] = //<<<function F (1) + TAIL + __LINE__;\n}\n",
    );
    let library =
        write("library.cl", "//>>>GOOD\nx[0] = 0;\n//>>>BAD\nx[0] = 0;\nx[0] = in_library;\n");
    let library = Library::new(library).unwrap();
    let (good, bad) = ("// one\n// two\n", |name: &str| {
        format!("// one\n// two\nint f() {{ return {name}; }}\n")
    });
    let build = |header: &str, more: &str, body: &str, function: &str, tail: &str| {
        write("helpers.h", header);
        let source = Source::from(&*main).file("MORE", write("more.cl", more)).define("TAIL", tail);
        ParallelTask::new(source.r#macro("BODY", &library.macros[body]).function("F", function))
    };
    build(good, good, "GOOD", "abs", "1").unwrap();
    let error = refused(
        build(&bad("in_header"), good, "GOOD", "abs", "1"),
        Build,
        &["helpers.h:3:18", "in_header"],
    );
    assert!(error.log().contains("in_header") && error.expanded().contains("x[0] = abs (1)"));
    refused(
        build(good, &bad("in_file"), "GOOD", "abs", "1"),
        Build,
        &["more.cl:3:18", "return in_file;"],
    );
    refused(build(good, good, "BAD", "abs", "1"), Build, &["library.cl:5:8"]);
    refused(build(good, good, "GOOD", "\nnothing + abs", "1"), Build, &["<function F>:2:1"]);
    refused(build(good, good, "GOOD", "abs", "absent"), Build, &["main.cl:5:32"]);
}

#[test]
fn a_source_with_open_markers_builds_but_those_kernels_dont_launch() {
    let template = "int helper() {\n//<<<DECLARE\nreturn declared;\n}
        kernel void open(global int *x) { x[0] = helper(); }
        kernel void whole(global int *x) { x[0] = 1;\n#if 0\n//<<<SKIPPED\n#endif\n}";
    let mut ws = workspace(template);
    ws.create_buffer("x", 1, Scalar::I32).unwrap();
    refused(ws.launch("open", 1, args![]), Build, &["`open` holds a marker", "//<<<DECLARE"]);
    ws.launch("whole", 1, args![]).unwrap();
    assert_eq!(contents::<i32>(&mut ws, "x"), [1]);
    ws.load(Source::from(template).r#macro("DECLARE", "int declared = 5;")).unwrap();
    ws.launch("open", 1, args![]).unwrap();
    assert_eq!(contents::<i32>(&mut ws, "x"), [5]);
}

#[test]
fn rarer_declarations_are_read() {
    let source = "typedef int pair __attribute__((ext_vector_type(2)));
        kernel void (k)(global pair *x) { x[0] = (pair)(8, 9); }";
    let out: Vec<i32> =
        ParallelTask::new(source).unwrap().execute(1, args![OutputBuffer::new(2)]).unwrap();
    assert_eq!(out, [8, 9]);
}

#[test]
fn digraphs_and_typeof_serve_in_a_signature() {
    let source = "%:define NAME(n) n %:%: s
        typedef struct <% __typeof__(1.0f) weights<:2:>; %> Pair;
        kernel void k(global const short NAME(value)<::>, __typeof__(2.0f) by,
                      __typeof__(((global Pair *)0)->weights[1]) *out) <% out<:0:> = values<:1:> * by; %>";
    let task = ParallelTask::new(source).unwrap();
    let out: Vec<f32> = task.execute(1, args![&[2, 3], 1.5, OutputBuffer::new(1)]).unwrap();
    assert_eq!(out, [4.5]);
}

#[test]
fn a_later_macro_may_have_a_members_name() {
    let source = "typedef struct { int first, second; } Pair;
        kernel void k(Pair p, global int *x) { x[0] = p.first - p.second; }
        #define second 0\n#define Pair none";
    let task = ParallelTask::new(source).unwrap();
    let pair = gpuloom::Value::from([7, 2]);
    let out: Vec<i32> = task.execute(1, args![pair, OutputBuffer::new(1)]).unwrap();
    assert_eq!(out, [5]);
}

#[test]
fn has_include_looks_where_include_does() {
    let folder = tempfile::tempdir().unwrap();
    // The accent is a character of its own, as macOS spells it.
    fs::write(folder.path().join("re\u{301}glages a.h"), "#define VALUE 5").unwrap();
    let source = "#define QUOTE(name) #name
        #if __has_include(\"absent.h\")\n#include \"absent.h\"
        #elif defined(__has_include) && __has_include(<re\u{301}glages a.h>)
        #include QUOTE(re\u{301}glages a.h)
        #else\n#define VALUE 1\n#endif
        kernel void k(global int *x) { x[0] = VALUE; }";
    assert_eq!(first_int(Source::from(source).include(folder.path())), 5);
    assert_eq!(first_int(source), 1);
}

#[test]
fn recursion_is_refused_where_the_compiler_has_none() {
    let source = "int g(int n);\nint f(int n) { return n < 2 ? 1 : g(n - 1) + g(n - 2); }\nint g(int n) { return f(n); }
        kernel void k(global int *x) { x[0] = f(x[0] + 5); }";
    match Workspace::new().unwrap().device().unwrap().platform.contains("NVIDIA") {
        true => assert_eq!(first_int(source), 8),
        false => {
            drop(refused(ParallelTask::new(source), Build, &["`f` calls itself", "<source>:2:5"]))
        }
    }
}

#[test]
fn flags_reach_the_compiler() {
    let source = Source::from(
        "kernel void k(global int *x) {\n#ifdef __FAST_RELAXED_MATH__\nx[0] = N;\n#endif\n}",
    );
    assert_eq!(first_int(source.clone().options("-cl-fast-relaxed-math -DN=3")), 3);
    assert_eq!(first_int(source.clone().options("-cl-opt-disable")), 0);
    refused(ParallelTask::new(source.options("-cl-nonsense")), Build, &["-cl-nonsense"]);
    refused(
        ParallelTask::new(std::path::Path::new("absent.cl")),
        Build,
        &["can't read `absent.cl`"],
    );
}

#[test]
fn a_stray_nul_does_not_end_the_source() {
    let source = "// pasted\0\nkernel void k(global int *x) { x[0] =\0 7; }";
    assert_eq!(first_int(source), 7);
}
