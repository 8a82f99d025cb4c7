use super::*;
use crate::testing::{Knows, expand, seeded};
use crate::{Scalar, Workspace, args};
use proptest::prelude::*;
use proptest::sample::select;

fn specialise(
    source: &str,
    rounding: Rounding,
    global: [usize; 3],
    tile: [usize; 3],
) -> Result<Variant, String> {
    let kernel = expand(source).unwrap().kernels.pop().unwrap();
    let integers = kernel.params.iter().map(|param| (param.name == "n").then_some(5)).collect();
    let recipe = Recipe { tile: Tile(tile), unrolled: 4 };
    Rewriter::new(source, "", rounding, &Knows(&["M_PI"]))?.specialise(
        &kernel,
        &Promises { global, integers },
        recipe,
    )
}

fn spelt(source: &str, rounding: Rounding) -> String {
    let variant = specialise(source, rounding, [64, 1, 1], [2, 1, 1]).unwrap();
    variant.text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Statements over `a` and `b`, which differ between items, and `k`, `n` and `u`, which may not.
fn statements() -> impl Strategy<Value = String> {
    let condition = || {
        select(vec![
            "a & 1",
            "b % 3",
            "x < n",
            "y != 2",
            "n > 4",
            "k == 1",
            "u > 6",
            "(a += 1) & 2",
        ])
    };
    let simple = select(vec![
        "a = a * 3 + b;",
        "b ^= in[a % 64] + k;",
        "out[i] += a;",
        "b += out[i];",
        "u += a & 1;",
        "n += b & 1;",
        "{ uint a = b + 1, pair[2] = {a, x}; b += pair[a & 1]; }",
        "bump(&a);",
        "return;",
        "BREAK;",
        "CONTINUE;",
        "a += get_global_id(1) + get_global_size(0);",
    ]);
    simple.prop_map(String::from).prop_recursive(3, 14, 3, move |inner| {
        let block =
            prop::collection::vec(inner, 1..4).prop_map(|all| format!("{{ {} }}", all.join(" ")));
        let head = select(vec![
            "for (int k = 0; k < 3; k++)",
            "for (int k = 0; k < n % 4; k++)",
            "for (int k = x % 3; k < 3; k++)",
            "for (int j = 0, k = 1; j < u % 4; j++, k += 2)",
            "for (int k = 0; k++ < y % 3;)",
        ]);
        let in_loop = |body: String| body.replace("BREAK", "break").replace("CONTINUE", "continue");
        prop_oneof![
            (condition(), block.clone()).prop_map(|(test, then)| format!("if ({test}) {then}")),
            (condition(), block.clone(), block.clone())
                .prop_map(|(test, a, b)| format!("if ({test}) {a} else {b}")),
            (head, block.clone()).prop_map(move |(head, body)| format!("{head} {}", in_loop(body))),
            block.prop_map(|body| format!(
                "switch (a & 1) {{ case 0: {} default: b++; }}",
                body.replace("BREAK", "break")
            )),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 20, ..seeded(16) })]

    #[test]
    fn a_variant_computes_what_its_original_does(
        body in prop::collection::vec(statements(), 3..6),
        tile in select(vec![[1, 1, 1], [2, 1, 1], [1, 3, 1], [2, 2, 1]]),
    ) {
        let [theirs, ours] = results(&body.join("\n"), tile).unwrap();
        prop_assert_eq!(ours, theirs, "{:?}", body);
    }
}

/// Branches that give `v` and `w` constants or data, and sums that take their products.
fn roundings() -> impl Strategy<Value = String> {
    let value = select(vec!["0.0f", "0.3f", "z", "w + 0.7f", "v * z", "(a & 1 ? 0.9f : z)", "k"]);
    let product = select(vec![
        "v * 0.7f",
        "w * v",
        "z * v",
        "(v + 0.1f) * 1.3f",
        "z * 0.3f",
        "mix(v, 0.9f, 0.3f)",
    ]);
    let statement = prop_oneof![
        (select(vec!["v", "w"]), value).prop_map(|(name, value)| format!("{name} = {value};")),
        product.prop_map(|product| format!("z = {product} - z * 0.125f; b += as_uint(z);")),
    ];
    let head =
        select(vec!["", "if (a & 1)", "if (a & 1)", "if (~a & 1)", "for (k = 0; k < y % 3; k++)"]);
    let guarded =
        (head, statement).prop_map(|(head, body)| format!("{head} {{ {body} b += in[b % 64]; }}"));
    prop::collection::vec(guarded, 2..5).prop_map(|all| {
        format!("float z = a * 1e-7f, v = z + 1, w = z - 1; {} b += as_uint(v + w);", all.join(" "))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 20, ..seeded(24) })]

    #[test]
    fn a_variant_rounds_as_its_original_does(body in roundings()) {
        // Elsewhere the compiled arithmetic is compared.
        if Workspace::new().unwrap().device().unwrap().platform.starts_with("Portable")
            && let Ok([theirs, ours]) = results(&body, [2, 1, 1])
        {
            prop_assert_eq!(ours, theirs, "{}", body);
        }
    }
}

#[test]
fn only_products_that_may_be_constants_keep_a_kernel_as_it_is() {
    let is_taken = |body: &str| {
        let source = format!(
            "float f(float a) {{ return a * 0.1f + 1; }}
            kernel void k(global float *x, int n) {{ int i = get_global_id(0); float z = x[i], v = z; {body} }}"
        );
        assert!(specialise(&source, Rounding::Compared, [8, 1, 1], [2, 1, 1]).is_ok());
        specialise(&source, Rounding::AsWritten, [8, 1, 1], [2, 1, 1]).is_ok()
    };
    for body in [
        "if (i & 1) v = 0.3f; if (i & 1) x[i] = v * 0.7f + z;",
        "v = i & 1 ? 0 : z; float w = v + 0.3f; x[i] = z - -0.7f * (w);",
        "int k = n; if (i) k = 3; x[i] += k * 0.1f;",
        "float w[2] = {0.1f, z}; if (i) w[1] = 0.3f; x[i] += w[0] * w[1];",
        "if (i) v = 0.3f; x[i] = f(v);",
        "if (i) v = 0.3f; x[i] = mix(v, 0.9f, 0.3f);",
    ] {
        assert!(!is_taken(body), "{body}");
    }
    for body in [
        "v = 0; for (int k = 0; k < n; k++) v += x[2 * k] * 0.1f; x[i] = v * 0.3f + z;",
        "v = 0; while (v * v < 4) v = v * v + z; x[i] = v;",
        "v = i ? 0.3f : z; x[i] = v * z + 0.1f * 0.7f;",
        "const float c = 0.3f; x[i] = c * 0.7f + f(z);",
    ] {
        assert!(is_taken(body), "{body}");
    }
}

/// What a kernel with this `body` leaves in `out`, and what its variant does.
fn results(body: &str, tile: [usize; 3]) -> Result<[Vec<u32>; 2], String> {
    let source = format!(
        "#define BREAK\n#define CONTINUE\nvoid bump(uint *value) {{ *value += 7; }}
        typedef struct __attribute__((packed)) {{ uint at[2]; }} Pair;
        constant Pair first = (Pair){{{{1, 2}}}};
        kernel void f(global __const uint *in, global uint *out, __attribute__((unused)) int n) {{
            int x = get_global_id(0), y = get_global_id(1), i = 9 * y + x, k = 0;
            uint a = in[i], b = i, u = n + 2;
            {body} out[i] += a + 31 * b + n + u;
        }}"
    );
    let variant = specialise(&source, Rounding::AsWritten, [9, 7, 1], tile)?;
    let mut ws = Workspace::new().unwrap();
    ws.load(&source).unwrap();
    ws.set("in", &Vec::from_iter((0..64u32).map(|i| i.wrapping_mul(2_654_435_761) >> 8))).unwrap();
    ["out", "ours"].iter().for_each(|name| ws.create_buffer(name, 99, Scalar::U32).unwrap());
    ws.params.set("n", 5);
    ws.launch("f", (9, 7), args![]).unwrap();
    ws.load(crate::Source::from(&variant.text).options("-w")).unwrap();
    let [width, height, _] = Tile(tile).threads([9, 7, 1]);
    // Without floats it must be built in, so the argument is a wrong one.
    let n = if body.contains("float") { 5 } else { 0 };
    let given =
        args![gpuloom_given0 = "in", gpuloom_given1 = "ours", gpuloom_given2 = n, gpuloom_zero = 0];
    ws.launch(&variant.kernel, (width, height), given).unwrap();
    Ok(["out", "ours"].map(|name| ws.download(name).unwrap().to_vec().unwrap()))
}

#[test]
fn rarer_forms_of_c_keep_their_meaning() {
    for body in [
        "int2 v = 1; v[0] = x; for (k = 0; k < v.x; k++) b += a;",
        "uint m = 1; bump((uint *const)&m + 0); for (k = 0; k < m; k++) b += a;",
        "uint m = 1; *(__typeof__(m) *)&m = x; for (k = 0; k < m; k++) b += a;",
        "uint m = 1; *(uint *)(uintptr_t)&m = x; for (k = 0; k < m; k++) b += a;",
        "switch (x) case 1: b++; switch (y) { case 0: if (a & 1) case 2: b *= 3; }",
        "__attribute__((opencl_unroll_hint(2))) for (k = 0; k < n; k++) b += in[k];
         _Pragma(\"unroll\") for (k = 0; k < 3; k++) b += mad24(k, x, y);",
    ] {
        let [theirs, ours] = results(body, [2, 1, 1]).unwrap();
        assert_eq!(ours, theirs, "{body}");
    }
}

#[test]
fn what_could_change_a_result_is_refused() {
    for (body, why) in [
        ("atomic_inc(x);", "`atomic_inc`"),
        ("*(volatile global int *)x = 1;", "`volatile`"),
        ("printf(\"%d\", *x);", "`printf`"),
        ("*x = sin((float)*x);", "`sin`"),
        ("*x = __LINE__;", "`__LINE__`"),
        ("*x = 1; mem_fence(CLK_GLOBAL_MEM_FENCE);", "fences"),
        ("x[id()] = 1;", "ids outside"),
        ("x[get_global_offset(0)] = 1;", "ids outside"),
        ("*x = get_global_size(*x);", "computed axis"),
        ("again: if (--*x) goto again;", "`goto`"),
        ("*x = ({ if (x[1]) return; 1; });", "`goto`"),
        ("static global int calls; *x = calls++;", "outlasts"),
        ("} global int calls; kernel void g(global int *x) { *x = calls++;", "outlasts"),
        ("} kernel void g(image2d_t picture) {", "image"),
        ("\n#pragma unroll\nfor (int k = 0; k < 8; k++) *x += k * 0.1f;", "unrolled"),
        ("_Pragma(\"unroll\") for (int k = 0; k < 8; k++) *x += k * 0.1f;", "unrolled"),
        ("\n#pragma OPENCL FP_CONTRACT OFF\n", "FP_CONTRACT"),
        ("_Pragma(\"OPENCL FP_CONTRACT OFF\")", "`_Pragma`"),
    ] {
        let source = format!(
            "int id() {{ return get_global_id(0); }} kernel void f(global int *x) {{ {body} }}"
        );
        let refusal = specialise(&source, Rounding::AsWritten, [64, 1, 1], [2, 1, 1]).err();
        assert!(
            refusal.as_ref().is_some_and(|refusal| refusal.contains(why)),
            "{body}: {refusal:?}"
        );
    }
    let relaxed =
        Rewriter::new("", "-cl-std=CL1.2 -cl-fast-relaxed-math", Rounding::Compared, &Knows(&[]));
    assert_eq!(relaxed.err().unwrap(), "it is built with `-cl-fast-relaxed-math`");
}

#[test]
fn what_the_kernel_never_runs_is_no_obstacle() {
    let source = "#if 0\n#pragma OPENCL FP_CONTRACT OFF\n#endif\n\
        float other(float x) {\n#pragma unroll\nfor (int k = 0; k < 8; k++) x += sin(x); return x; }
        float cost(float x) { return x * x; }
        kernel void f(global float *x) { *x = cost(*x); }";
    let text = spelt(source, Rounding::AsWritten);
    assert!(text.contains("f_tuned") && !text.contains("other"), "{text}");
}

#[test]
fn floats_meet_new_constants_only_where_the_arithmetic_is_compared() {
    let source = "kernel void f(global float *x, int n) { for (int k = 0; k < n; k++) x[get_global_id(0)] += k + 0.1f; }";
    let [compared, as_written] =
        [Rounding::Compared, Rounding::AsWritten].map(|rounding| spelt(source, rounding));
    assert!(compared.contains("n = 5UL;") && compared.contains("#pragma unroll for"), "{compared}");
    assert!(!as_written.contains("5UL") && !as_written.contains("unroll"), "{as_written}");
    assert!(
        spelt(&source.replace("float", "int").replace("0.1f", "3"), Rounding::AsWritten)
            .contains("n = 5UL;")
    );
}

#[test]
fn a_default_that_the_compiler_overrules_stays_overruled() {
    let source = "#ifndef M_PI\n#define M_PI 3\n#endif\n#ifndef OWN\n#define OWN 4\n#endif\n\
        kernel void f(global float *x) { *x = M_PI * OWN; }";
    assert_eq!(spelt(source, Rounding::Compared).matches("= M_PI * 4 ;").count(), 3);
}

#[test]
fn only_arrays_that_are_indexed_by_the_plain_id_are_elementwise() {
    let is_elementwise = |body: &str| {
        let source =
            format!("void g(int *i) {{}} kernel void f(global int *x, int n) {{ {body} }}");
        expand(&source).unwrap().kernels[0].params[0].is_elementwise
    };
    assert!(is_elementwise("x[get_global_id(0)] += 1;"));
    assert!(is_elementwise("const size_t i = get_global_id(0); if (i < n) x[i] = x[i] + (i & 3);"));
    for body in [
        "x[get_global_id(1)] = 1;",
        "x[get_global_id(0) + 1] = 1;",
        "*x = 1;",
        "int i = get_global_id(0) / 2; x[i] = 1;",
        "unsigned short int i = get_global_id(0); x[i] = 1;",
        "short unsigned int i = get_global_id(0); x[i] = 1;",
        "int i = get_global_id(0); (i)++; x[i] = 1;",
        "int i = get_global_id(0); g(&i); x[i] = 1;",
        "int i = get_global_id(0); { int i = 0; x[i] = 1; }",
        "int i = get_global_id(0); (&x[i])[1] = 1;",
        "{ int n = get_global_id(0); } x[n] = 1;",
    ] {
        assert!(!is_elementwise(body), "{body}");
    }
}
