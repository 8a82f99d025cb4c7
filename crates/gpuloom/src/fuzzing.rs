//! Each parser as a function of one text, for `./dev fuzz`. Any text may be refused, but none may
//! make a parser panic, hang or use up memory.

use crate::backend::cuda::ptx;
use crate::data::Scalar;
use crate::error::{Error, Result};
use crate::source::glsl::{Form, Glsl, Stage};
use crate::source::occa::{self, Operator, Style};
use crate::source::variants::{Promises, Recipe, Rewriter, Rounding, Tile, Variant};
use crate::source::{Compiler, Expanded, Library, Probe, Source, expression};
use crate::text::TextFile;

/// Says whether it took the text.
pub type Target = fn(&str) -> bool;

/// The targets, by name.
pub const TARGETS: [(&str, Target); 8] = [
    ("signatures", |text| accepted(signatures(text.into()))),
    ("markers", |text| accepted(markers(text))),
    ("loops", |text| accepted(loops(text))),
    ("variants", |text| variants(text).is_some()),
    ("sizes", sizes),
    ("ptx", |text| accepted(adapt_ptx(text)) | vary_ptx(text).is_ok()),
    ("glsl", |text| accepted(glsl(text))),
    ("obj", |text| accepted(crate::pipeline::read_obj(&TextFile::inline("a.obj", text)))),
];

/// Messages are laid out only when they are shown.
fn accepted<T>(outcome: Result<T>) -> bool {
    outcome.inspect_err(|error| assert!(!error.to_string().is_empty())).is_ok()
}

/// Its answers vary with the question, so that both branches of a condition are reached.
struct Fickle;

impl Compiler for Fickle {
    fn run(&self, probe: &Probe) -> Result<Vec<u64>> {
        Ok(vec![probe.text.len() as u64 % 2 * 4; probe.answers])
    }
}

/// A compiler's complaints about the first, a middle and the last line of `text`.
fn complaints(text: &str) -> String {
    let last = text.lines().count();
    format!("k:1:1: error: a\n0:{}(1): error: `x'\nk:{last}:9: error: b", last / 2)
}

fn signatures(source: Source) -> Result<()> {
    let mut source = Expanded::new(&source, &Fickle)?;
    let _ = (source.numbered(), source.without_unfilled_bodies());
    source.lay_out_structs(&Fickle, "")?;
    for param in source.kernels.iter().flat_map(|kernel| &kernel.params).take(4) {
        accepted::<()>(Err(Error::argument(&param.name).at(&param.span, "")));
    }
    accepted::<()>(Err(source.diagnose(&complaints(source.text()))));
    Ok(())
}

/// The text is a template, then the library that fills it.
fn markers(text: &str) -> Result<()> {
    let Library { functions, macros } = Library::new(text)?;
    let mut source = Source::from(text.split("//>>>").next().unwrap_or_default());
    (source.options.functions, source.options.macros) = (functions, macros);
    signatures(source)
}

fn loops(text: &str) -> Result<()> {
    let operators = &["A", "B", "Dr", "Ds", "LIFT"].map(|name| Operator {
        name: name.into(),
        scalar: Scalar::F64,
        rows: 9,
        columns: 9,
        literal: None,
    });
    let named = text.split("@kernel void ").nth(1).and_then(|rest| rest.split('(').next());
    let style = [Style::Gpu, Style::TensorCores, Style::Cpu { vector_bytes: 32 }][text.len() % 3];
    let kernel = named.unwrap_or("f").trim();
    let target = occa::Target { kernel, operators, tables: &["K".into()], style };
    let read = occa::Read::new(&text.into(), &Fickle)?;
    read.signature(&target)?;
    let in_order = read.in_order(&target)?;
    accepted::<()>(Err(in_order.diagnose(&complaints(in_order.text()))));
    read.translate(&target, &Fickle).map(drop)
}

fn variants(text: &str) -> Option<()> {
    let source = Expanded::new(&text.into(), &Fickle).ok()?;
    let rounding = [Rounding::Compared, Rounding::AsWritten][text.len() % 2];
    let rewriter = Rewriter::new(source.text(), "", rounding, &Fickle).ok()?;
    let (first, last) = (source.kernels.first()?, source.kernels.last()?);
    let _ = rewriter.fuse(&[first, last], true);
    let promises = Promises { global: [1000, 64, 1], integers: vec![Some(64); last.params.len()] };
    let tile = [Tile::ONE, Tile([2, 2, 1])][text.len() % 3 % 2];
    rewriter.specialise(last, &promises, Recipe { tile, unrolled: 4 }).ok().map(drop)
}

fn sizes(text: &str) -> bool {
    let values = [("n", 1000), ("m", i128::MAX), ("k", i128::MIN)];
    let lookup = |name: &str| Some(values.iter().find(|known| known.0 == name)?.1);
    expression::evaluate(text, &lookup).is_ok()
}

fn adapt_ptx(text: &str) -> Result<()> {
    thread_local! {
        static SOURCE: Expanded = {
            let text = "kernel void k() {}\nkernel void scale(global float *x, float a) {}\n\
                kernel void tile(local float *t, constant float *w) {}";
            Expanded::new(&text.into(), &Fickle).expect("the source is sound")
        };
    }
    SOURCE.with(|source| {
        let text = ptx::relocate(&format!(".address_size 64\n{text}"), &source.line_origins());
        let entries = ptx::adapt(&text, &source.kernels, text.len().is_multiple_of(2)).entries;
        assert_eq!(entries.len(), source.kernels.len());
        entries.into_iter().find(|entry| entry.is_ok()).map(drop).ok_or(Error::build("no entry"))
    })
}

/// The text is the body of a kernel, then after `//` that of its variant, which by default is the same.
fn vary_ptx(text: &str) -> Result<(), String> {
    let (original, ours) = text.split_once("//").unwrap_or((text, text));
    let plain = format!(".entry f()\n{{\n{original}\n}}\n");
    let both =
        format!("{plain}.entry scale(.param .u64 x, .param .u32 scale_param_1)\n{{\n{ours}\n}}");
    let origins = vec![None, Some(0), Some(1), Some(0)];
    let variant =
        Variant { text: String::new(), origins, kernel: "scale".into(), reads_extent: false };
    let kept = ptx::keep_arithmetic(&plain, &both, &variant, &["f"])?;
    adapt_ptx(&ptx::with_registers_for(&kept, "scale", 2)).map_err(|error| error.to_string())
}

fn glsl(text: &str) -> Result<()> {
    let stage = [Stage::Fragment, Stage::Vertex, Stage::Compute][text.len() % 3];
    let shader = Glsl::read(&text.into(), stage, &|probe| probe.len() % 2 == 0)?;
    let _ = (shader.input_locations(), shader.unfed_input(&shader));
    let computes = stage == Stage::Fragment && shader.why_not_compute().is_none();
    let form = if computes { Form::Compute { targets: 2 } } else { Form::Plain };
    for version in shader.versions(460) {
        let adapted = shader.adapt(version, form);
        accepted::<()>(Err(adapted.diagnose(&complaints(&adapted.text()))));
    }
    Ok(())
}

#[test]
fn each_target_tells_sound_text_from_faulty() {
    let cases = [
        ("kernel void k(global int *x) {}", "#include <absent.h>"),
        ("//<<<A\n//>>>A\nint a;", "//<<<A\n//>>>A\n//<<<A"),
        ("@kernel void f(int *x) { for (int p = 0; p < 2; ++p; @outer) x[p] = 1; }", "@kernel {"),
        ("kernel void k(global int *x) { x[get_global_id(0)] = 1; }", "#pragma pack"),
        ("(n + 63) / 64", "m + 1"),
        (".entry k() { ret; }", ".entry k(\nadd.f32 %a, %b, %c; //"),
        ("void main() {}", "//<<<A"),
        ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3", "f 1"),
    ];
    for ((name, target), (sound, faulty)) in TARGETS.into_iter().zip(cases) {
        assert_eq!([target(sound), target(faulty)], [true, false], "{name}");
    }
}
