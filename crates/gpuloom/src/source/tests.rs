use super::expression::{Fault, evaluate};
use super::{GroupUse, Library, Signature, Source, lexer, macros::Macros};
use crate::testing::{expand, seeded};
use proptest::prelude::*;
use std::fs;

fn kernel(source: &str) -> Signature {
    expand(source).unwrap().kernels.pop().unwrap()
}

/// Each kernel as `name(space const type name, ...)`.
fn signatures(source: impl Into<Source>) -> Vec<String> {
    let spell = |kernel: &Signature| {
        let params = kernel.params.iter().map(|p| {
            format!(
                "{} {}{} {}",
                p.space,
                if p.is_const { "const " } else { "" },
                p.type_name,
                p.name
            )
        });
        format!("{}({})", kernel.name, params.collect::<Vec<_>>().join(", "))
    };
    expand(source).unwrap().kernels.iter().map(spell).collect()
}

fn refusal(source: impl Into<Source>) -> String {
    expand(source).err().unwrap().to_string()
}

#[test]
fn signatures_are_read_as_the_compiler_reads_them() {
    let source = "\u{feff}#define IN(type, name) __global const type *restrict name\r\n\
        #define KERNEL(name) __kernel void run_##name\r\n\
        typedef float real; typedef real *__private own; typedef __global real *reals;\r\n\
        typedef enum { LEFT, RIGHT } side;\r\n\
        #if 0\r\n kernel void hidden(int it's) {}\r\n#endif\r\n\
        /* kernel void commented(int x) {} */\r\n\
        kernel void declared_only(int x);\r\n\
        constant int table[2] = {1, 2};\r\n\
        __attribute__((vec_type_hint(float))) KERNEL(one)(IN(real, x), // a comma, (\r\n\
            const reals y, unsigned n, unsigned char c, long int /* ) */ big, short unsigned s,\r\n\
            side which, local float4 tile[], __constant uint *k, global volatile int * const z) {}\r\n\
        void kernel __attribute__((reqd_work_group_size(1, 1, 1))) tw\\\r\no(void) {}";
    assert_eq!(
        signatures(source),
        [
            "run_one(global const float* x, global float* y, private uint n, private uchar c, \
             private long big, private ushort s, private int which, local float4* tile, \
             constant const uint* k, global int* z)",
            "two()"
        ]
    );
}

#[test]
fn typeof_takes_a_type_or_an_expression() {
    let type_of = |operand: &str| {
        let source = format!(
            "typedef struct {{ short id; float4 at[2]; }} Body; typedef uint count;
             constant uchar a = 1, table[2 * (1 + 1)] = {{a}}; long f(long wide);
             kernel void earlier(char wide) {{}}
             kernel void k(global Body *a, half *h, __typeof__({operand}) x) {{}}"
        );
        kernel(&source).params.pop().unwrap().type_name
    };
    let cases = [
        ("unsigned long", "ulong"),
        ("global count *", "uint*"),
        ("__typeof(count)", "uint"),
        ("a", "Body*"),
        ("*h", "half"),
        ("a->id", "short"),
        ("(a[1]).at[0]", "float4"),
        ("((Body *)0)->id", "short"),
        ("table[0]", "uchar"),
        ("(char)(1 + 2)", "char"),
        ("1.5e3F", "float"),
        ("7ul", "ulong"),
    ];
    for (operand, expected) in cases {
        assert_eq!(type_of(operand), expected, "{operand}");
    }
    let deep = format!("{}h{}", "(".repeat(9999), ")".repeat(9999));
    for operand in ["(char)1 + 2", "*h * 2.0f", "0x1f", "3000000000", "1.0", "wide", "", &deep] {
        assert_eq!(type_of(operand), "__typeof__(...)", "{operand}");
    }
}

#[test]
fn conditions_on_the_compilers_macros_are_put_to_it() {
    let source = "#ifdef cl_khr_fp64\n typedef double real;\n\
        #  if defined(cl_khr_fp16)\n#  include <missing.h>\n#  endif\n\
        #else\n#include <absent.h>\n#endif\n\
        #define N 3\n#if N * 2 > 5 && defined N\n kernel void k(real x) {}\n#elif 1\n kernel void other() {}\n#endif";
    assert_eq!(signatures(source), ["k(private double x)"]);
}

/// The examples of the C standard's section on macro replacement that bear on signatures.
#[test]
fn macros_expand_by_the_rules_of_c() {
    let cases = [
        ("x 3|f(a) f(x * (a))|g f", "g(y + 1)", "f ( 3 * ( y + 1 ) )"),
        ("f(a) a*g|g(a) f(a)", "f(2)(9)", "2 * 9 * g"),
        ("z z[0]|id(a) a", "id(id(z))", "z [ 0 ]"),
        ("t(x,y,z) x ## y ## z", "t(1,2,3) t(,4,5) t(6,,7) t(8,9,) t(,,)", "123 45 67 89"),
        ("s(x) # x|xs(x) s(x)|N 4", "s(N  + 1) xs(N)", "\"N + 1\" \"4\""),
        ("call(f, ...) f(0, ## __VA_ARGS__)", "call(g) call(g, 1, 2)", "g ( 0 ) g ( 0 , 1 , 2 )"),
        ("cat(a, b) a ## b|vec(t, n) cat(t, n)|T float|W 4", "vec(T, W) cat(T, W)", "float4 TW"),
    ];
    for (definitions, input, expected) in cases {
        let mut macros = Macros::default();
        definitions.split('|').for_each(|definition| macros.define(&lexer::tokens(definition)));
        let expanded = macros.expand(lexer::tokens(input), false).ok().unwrap();
        assert_eq!(lexer::spell(&expanded), expected);
    }
}

#[test]
fn a_pointer_is_read_only_only_if_every_mention_reads() {
    let may_write = |body: &str| {
        let helpers = "float get(global float *p) { return p[0]; } int fract(int a, int b) {} void put(global float *p) { p[0] = 1; }";
        kernel(&format!(
            "{helpers} kernel void k(global const float4 *x, global float *y) {{ {body}; }}"
        ))
        .params[0]
            .may_write
    };
    for read in [
        "y[0] = x[1].y",
        "y[0] = x[0].x == 1",
        "y[0] = get(x)",
        "vload4(0, x + 1)",
        "vload4(0, ((x)) + 1)",
        "y[0] = get((x))",
        "y[0] = (*x).y",
        "s.x = 1",
    ] {
        assert!(!may_write(read), "{read}");
    }
    let writes = [
        "x[0] = 1",
        "(x[0]).s0 += 1",
        "x[0].x++",
        "--(x[0].x)",
        "x->y <<= 1",
        "put(x)",
        "put((x))",
        "get((x)[0] = 1)",
        "*((x)) = 0",
        "fract(1.5f, (x))",
        "*x = 0",
        "(*x).y++",
        "fract(1.5f, x)",
        "((global float *)x)[0] = 1",
        "global float4 *p = x",
        "atomic_inc(&(x[0].x))",
        "vstore4(v, 0, x)",
        "asm(\"st\")",
    ];
    for write in writes {
        assert!(may_write(write), "{write}");
    }
}

#[test]
fn group_use_is_followed_through_calls_and_macros() {
    let group_use = |body: &str| {
        kernel(&format!(
            "#define LID get_local_id(0)\n int id() {{ return LID; }} int outer() {{ return id(); }}\n\
             void unused() {{ barrier(0); }} kernel void k() {{ {body}; }}"
        ))
        .group_use
    };
    assert_eq!(group_use("get_global_id(0); // barrier\n"), GroupUse::Blind);
    assert_eq!(group_use("outer()"), GroupUse::Ids);
    assert_eq!(group_use("__local int shared"), GroupUse::Cooperates);
    assert_eq!(group_use("unused()"), GroupUse::Cooperates);
}

#[test]
fn markers_are_filled_where_they_stand() {
    let template = "  //<<<BODY // why\nx = //<<<function F (1) + //<<<function F(2);\nint y; //<<<BODY\n//<<<OPEN\n";
    let source = Source::from(template).r#macro("BODY", "a;\nb; // note").function("F", "sin");
    assert_eq!(
        expand(source).unwrap().text(),
        "a;\nb; // note\n\nx = sin (1) + sin(2);\nint y; //<<<BODY\n//<<<OPEN\n"
    );
    let error = refusal(Source::from(template).r#macro("BODDY", ""));
    assert!(
        error.contains("no marker `//<<<BODDY`") && error.contains("did you mean `BODY`"),
        "{error}"
    );
}

#[test]
fn a_library_has_blocks_of_both_kinds() {
    let text = "ignored\r\n//>>>function sq (float x)\r\nx * x\r\n\r\n//>>>macro A\r\n1\r\n2\r\n  //>>>B\r\n3";
    let library = Library::new(text).unwrap();
    assert_eq!(library.functions["sq"].text(), "x * x");
    assert_eq!([library.macros["A"].text(), library.macros["B"].text()], ["1\n2", "3"]);
    assert!(Library::new("//>>>A\n//>>>macro A").unwrap_err().to_string().contains("two blocks"));
}

#[test]
fn a_define_stays_within_its_directive() {
    let source =
        Source::from("kernel void k(T x) {}").define("T", "unsigned\nint\\").define("HALF", 1.0f32);
    assert_eq!(signatures(source.clone()), ["k(private uint x)"]);
    assert!(expand(source).unwrap().text().contains("#define HALF 1.0f\n"));
    assert!(refusal(Source::from("").define("A\n#include <b>", 1)).contains("can't be the name"));
    let flagged =
        Source::from("kernel void k(T x) {}").options("-cl-mad-enable -D 'T=unsigned char'");
    assert_eq!(signatures(flagged.clone()), ["k(private uchar x)"]);
    assert_eq!(expand(flagged).unwrap().flags, "-cl-mad-enable");
}

#[test]
fn includes_are_found_beside_the_file_then_on_the_path() {
    let root = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &[u8]| {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    };
    write("src/type.h", b"#pragma once\n// caf\xe9\ntypedef short T; // no line end");
    write("my lib/type.h", b"typedef long T;");
    write(
        "my lib/more.h",
        b"#ifndef MORE\n#define MORE\n#include \"more.h\"\ntypedef char U;\n#endif",
    );
    write("my lib/tail.cl", b"kernel void tail() {}");
    let main = write(
        "src/main.cl",
        b"#include \"type.h\"\n#include \"type.h\"\n#define H <more.h>\n#include H\nkernel void k(T t, U u) {}\n//<<<file tail.cl",
    );
    let source = Source::from(main.clone()).include(root.path().join("my lib"));
    assert_eq!(signatures(source.clone()), ["k(private short t, private char u)", "tail()"]);
    assert_eq!(expand(source).unwrap().text().matches("typedef short").count(), 1);
    assert!(refusal(main).contains("can't find `tail.cl`"));
    assert!(refusal(write("loop.h", b"#include \"loop.h\"")).contains("nest more than 100 deep"));
}

#[test]
fn runaway_expansions_are_refused() {
    let nested = format!("#define F(x) x\n{}0{}", "F(".repeat(300), ")".repeat(300));
    assert!(refusal(&nested).contains("nest more than 200"));
    let doubling =
        (0..40).map(|i| format!("#define A{i}(x) A{}(x ## x)\n", i + 1)).collect::<String>();
    assert!(refusal(&(doubling + "A0(a)")).contains("macros expand to more than"));
    assert!(refusal(Source::from("//<<<A").r#macro("A", "//<<<A")).contains("nest more than 100"));
}

#[test]
fn each_vendors_log_points_at_the_users_line() {
    let source =
        Source::from("int a;\n//<<<M\nint c;").define("X", 1).r#macro("M", "int b;\n  oops here;");
    let source = expand(source).unwrap();
    for log in [
        "<kernel>:4:3: error: unknown type name 'oops'\n  oops here;\n  ^",
        "error: /tmp/pocl/tempfile_x.cl:4:3 <Spelling=/tmp/t.cl:1:1>: unknown type name 'oops'",
        "1:4:3: error: unknown type name 'oops'",
        "\"/tmp/OCL1.cl\", line 4: error: unknown type name 'oops'",
    ] {
        let error = source.diagnose(log);
        assert!(error.to_string().contains("--> <macro M>:2:3"), "{error}");
        assert_eq!((error.log(), error.expanded()), (log, source.text()));
    }
    assert!(source.diagnose("ptxas fatal: no `foo`").to_string().contains("ptxas fatal"));
}

#[test]
fn faulty_arithmetic_says_what_is_wrong() {
    let fault = |text: &str| evaluate(text, &|_| None).unwrap_err();
    assert_eq!(fault("2 * n"), Fault::UnknownName("n".into()));
    let deep = "(".repeat(1000);
    for (text, why) in [
        ("1 / 0", "zero"),
        ("1.5", "`1.5`"),
        ("(1", "ends"),
        ("1 << 63", "overflows"),
        (&deep, "nests"),
    ] {
        assert!(matches!(fault(text), Fault::Invalid(said) if said.contains(why)), "{text}");
    }
}

/// A sum of products with no parentheses, and its value.
fn sums() -> impl Strategy<Value = (String, i128)> {
    let product = prop::collection::vec((0..3, 1..50i128), 1..4).prop_map(|factors| {
        factors.iter().fold(("n".to_string(), 1000), |(text, value), &(operator, factor)| {
            match operator {
                0 => (format!("{text} * {factor}"), value * factor),
                1 => (format!("{text}/{factor:#x}"), value / factor),
                _ => (format!("{text} % {factor}u"), value % factor),
            }
        })
    });
    prop::collection::vec((any::<bool>(), product), 0..5).prop_map(|terms| {
        terms.iter().fold(("-7".to_string(), -7), |(text, value), (adds, (term, worth))| match adds
        {
            true => (format!("{text} + {term}"), value + worth),
            false => (format!("({text}) - {term}"), value - worth),
        })
    })
}

const FRAGMENTS: &[&str] = &[
    "kernel void k(",
    "global ",
    "local ",
    "float4 ",
    "struct ",
    "typedef ",
    "x",
    "y",
    "*",
    ",",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    ";",
    "=",
    "&",
    "\n",
    "\\\n",
    "#if ",
    "#else",
    "#endif",
    "#define ",
    "#undef ",
    "defined ",
    "##",
    "#",
    "...",
    "/*",
    "*/",
    "//<<<",
    "function ",
    "\"",
    "'",
    "é",
    "1",
    "__attribute__",
    "__LINE__",
    "->",
    ".",
    ") {",
];

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn arithmetic_has_the_precedence_of_c((text, value) in sums()) {
        prop_assert_eq!(evaluate(&text, &|name| (name == "n").then_some(1000)), Ok(value));
    }

    #[test]
    fn any_text_reaches_the_compiler_whole_or_is_refused(parts in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..40)) {
        let text = parts.concat();
        match expand(&text) {
            Ok(source) => {
                prop_assert_eq!(source.text().trim_end(), text.trim_end());
                let _ = (source.numbered(), source.without_unfilled_bodies());
                prop_assert!(!source.diagnose("k:2:3: error: e").to_string().is_empty());
            }
            Err(error) => prop_assert!(error.to_string().contains("never ends")),
        }
    }

    #[test]
    fn spacing_and_comments_leave_a_signature_alone(gaps in prop::collection::vec(prop::sample::select(&[" ", "\t", "\r\n", "/* , */", " // ) {\n", " \\\n"][..]), 16)) {
        let words = "__kernel void k ( global const float4 * x , unsigned int n ) { }".split(' ');
        let text: String = words.zip(gaps).flat_map(|(word, gap)| [word, gap]).collect();
        prop_assert_eq!(signatures(&text), ["k(global const float4* x, private uint n)"]);
    }
}
