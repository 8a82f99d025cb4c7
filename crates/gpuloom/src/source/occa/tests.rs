use super::*;
use crate::data::Scalar;
use crate::source::Probe;
use crate::testing::seeded;
use crate::{Grid, Workspace, args};
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// Says 1 to every question.
struct Agreeable;

impl Compiler for Agreeable {
    fn run(&self, probe: &Probe) -> Result<Vec<u64>> {
        Ok(vec![1; probe.answers])
    }
}

fn translate(source: &str, [rows, columns]: [usize; 2], style: Style) -> Result<Translation> {
    let operator = |name: &str| Operator {
        name: name.into(),
        scalar: Scalar::F64,
        rows,
        columns,
        literal: None,
    };
    let operators = &[operator("A"), operator("B")];
    let target = Target { kernel: "f", operators, tables: &["K".into()], style };
    Read::new(&source.into(), &Agreeable)?.translate(&target, &Agreeable)
}

const PRODUCTS: &str = "
@kernel void f(const long* K, const double* A, const double* B, const double* u, double* v, double* w) {
    for (int p = 0; p < 1; ++p; @outer) { MATMUL_A(u, v, K[p]); MATMUL_ADD_B(u, w, K[p]); }
}";

const BUSY: &str = "
typedef struct { double x ; } Pair ; double twice ( const double * a ) { return 2 * a [ 0 ] ; }
@kernel void f ( const long * K , const double * A , double * @restrict u , double * v , int n ) {
    for ( int p = 0 ; p < 4 ; ++ p ; @outer ) {
        double * a = u + p , sum = 0 ; Pair pair = { 1 } ;
        while ( sum < n ) { for ( int e = 0 ; e < K [ p ] ; e ++ ; @inner ) a [ e ] += twice ( v + e ) ; sum += a [ 0 ] ; }
        if ( p ) MATMUL_A ( a , v , K [ p ] ) ; else switch ( n ) { case 1 : break ; default : do v [ 0 ] = pair . x ; while ( 0 ) ; }
    }
}";

fn launches(turns: &[Turn], names: &mut Vec<String>) {
    for turn in turns {
        match turn {
            Turn::Launch { kernel, .. } => names.push(kernel.clone()),
            Turn::Loop { body, .. } => launches(body, names),
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_damaged_source_is_refused_or_gives_the_kernels_that_it_launches(
        edits in prop::collection::vec((any::<Index>(), select(vec![
            "", "", "{", "}", "(", ")", ";", ",", "*", "[", "@inner", "@outer", "@", "for", "else",
            "return ;", "continue ;", "break ;", "goto", "p", "e", "a", "=", "double", "MATMUL_A",
        ]), any::<bool>()), 0..3),
    ) {
        let mut words: Vec<_> = BUSY.split_whitespace().collect();
        for &(place, word, replaces) in &edits {
            let place = place.index(words.len());
            words.splice(place..place + usize::from(replaces), [word]);
        }
        match translate(&words.join(" "), [3, 3], Style::Gpu) {
            Ok(Translation { text, turns, .. }) => {
                let mut names = Vec::new();
                launches(&turns, &mut names);
                prop_assert!(names.iter().all(|name| text.contains(&format!("__kernel void {name}("))), "{:?}", names);
            }
            Err(error) => prop_assert!(!edits.is_empty() && !error.to_string().is_empty()),
        }
    }
}

#[test]
fn deep_brackets_are_refused_and_many_constants_are_not() {
    let nested = |depth| {
        let index = format!("{}p{}", "K[".repeat(depth), "]".repeat(depth));
        translate(&PRODUCTS.replace("K[p]", &index), [3, 3], Style::Gpu)
    };
    assert!(nested(200).is_ok());
    assert!(nested(10_000).err().unwrap().to_string().contains("brackets nest more than 512"));
    let constants: String = (0..20_000).map(|i| format!("const int c{i} = {i};")).collect();
    let source = constants + &PRODUCTS.replace("K[p]", "c19999");
    assert!(translate(&source, [3, 3], Style::Gpu).unwrap().text.matches("c19999").count() > 1);
}

#[test]
fn products_of_one_input_are_one_launch() {
    assert_eq!(translate(PRODUCTS, [9, 9], Style::Gpu).unwrap().turns.len(), 1);
}

/// `mma.m16n8k4` for all warps of a group at once, with the fragments that the PTX manual gives it.
const MMA: &str = "
#define MMA(c0, c1, c2, c3, a0, a1, b0) { \\
    const int warp = get_local_id(0) / 32, group = get_local_id(0) % 32 / 4, thread = get_local_id(0) % 4; \\
    mma_a[warp][group][thread] = a0, mma_a[warp][group + 8][thread] = a1, mma_b[warp][thread][group] = b0; \\
    barrier(CLK_LOCAL_MEM_FENCE); \\
    for (int k = 0; k < 4; k++) { \\
        c0 += mma_a[warp][group][k] * mma_b[warp][k][thread * 2], c1 += mma_a[warp][group][k] * mma_b[warp][k][thread * 2 + 1]; \\
        c2 += mma_a[warp][group + 8][k] * mma_b[warp][k][thread * 2], c3 += mma_a[warp][group + 8][k] * mma_b[warp][k][thread * 2 + 1]; \\
    } \\
    barrier(CLK_LOCAL_MEM_FENCE); }
";

#[test]
fn tensor_core_products_are_right_when_the_instruction_is_emulated() -> Result<()> {
    let instruction = regex_lite::Regex::new(r#"__asm__ volatile\("[^"]*" :"#).unwrap();
    for (rows, columns, elements) in [(10, 10, 300), (35, 21, 133), (9, 84, 70), (150, 90, 20)] {
        let text = translate(PRODUCTS, [rows, columns], Style::TensorCores)?.text;
        assert!(instruction.is_match(&text));
        let emulated = (instruction.replace_all(&text, "MMA(").replace(" : \"d\"", ", "))
            .replace("\"+d\"", "")
            .replace("\"d\"", "")
            .replace("if (gpuloom_is_needed)", "")
            .replace("#pragma unroll", "#pragma nounroll //")
            .replacen("__local double", "__local double mma_a[8][16][4], mma_b[8][4][8],", 1);
        let numbers =
            |count, step| Vec::from_iter((0..count).map(|i| (i * step % 23) as f64 - 11.0));
        let [a, b] = [3, 5].map(|step| numbers(rows * columns, step));
        let (u, before) = (numbers(elements * columns, 7), numbers((elements + 1) * rows, 11));
        let mut ws = Workspace::new()?;
        ws.load(&(MMA.to_string() + &emulated))?;
        for (name, values) in [("A", &a), ("B", &b), ("u", &u), ("v", &before), ("w", &before)] {
            ws.set(name, values)?;
        }
        ws.set("K", &[elements as i64])?;
        ws.set("gpuloom_groups", &[0u32, 0, 2, 0, 1, 2])?;
        ws.launch("f_region2", Grid::new(2 * GROUP_ITEMS).local(GROUP_ITEMS), args![])?;

        let (mut v, mut w) = (before.clone(), before);
        for (e, i) in (0..elements).flat_map(|e| (0..rows).map(move |i| (e, i))) {
            let dot =
                |m: &[f64]| (0..columns).map(|j| m[j * rows + i] * u[e * columns + j]).sum::<f64>();
            v[e * rows + i] = dot(&a);
            w[e * rows + i] += dot(&b);
        }
        assert_eq!([ws.download("v")?.to_vec::<f64>()?, ws.download("w")?.to_vec()?], [v, w]);
    }
    Ok(())
}
