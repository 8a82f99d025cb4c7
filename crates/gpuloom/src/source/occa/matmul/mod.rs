//! `MATMUL_*`: an operator applied to each of a partition's elements.

mod cpu;
mod gpu;
mod streaming;

use super::Style;
use super::emit::Writer;
use crate::data::Scalar;
use crate::source::Space;
use crate::source::c::effects;
use crate::source::c::syntax::{Expression, Piece, Variable, after_bracket, arguments};
use std::fmt::Write;

const MOST_FUSED: usize = 4;

/// A matrix that all partitions share, column by column.
#[derive(Debug, Clone)]
pub(crate) struct Operator {
    pub name: String,
    pub scalar: Scalar,
    pub rows: usize,
    pub columns: usize,
    /// A static one's initialiser.
    pub literal: Option<String>,
}

/// The type in which products of the two are summed.
fn sum_type(a: Scalar, b: Scalar) -> Scalar {
    match (a, b) {
        (Scalar::F64, _) | (_, Scalar::F64) => Scalar::F64,
        _ if a.is_float() || b.is_float() => Scalar::F32,
        _ => Scalar::I64,
    }
}

impl Operator {
    /// Its definition and its macros, as far as the code `mentions` them. The macros work on one
    /// work-item, with pointers into any memory.
    pub fn preamble(&self, mentions: &dyn Fn(&str) -> bool) -> String {
        let (Operator { name, rows, columns, .. }, mut text) = (self, String::new());
        let entry = match self.literal {
            Some(_) => format!("{name}[gpuloom_j][gpuloom_i]"),
            None => format!("{name}[gpuloom_j * {rows} + gpuloom_i]"),
        };
        for (word, sign) in [("MATMUL", "="), ("MATMUL_ADD", "+=")]
            .into_iter()
            .filter(|(word, _)| mentions(&format!("{word}_{name}")))
        {
            let term = format!("{entry} * (gpuloom_in)[gpuloom_e * {columns} + gpuloom_j]");
            let _ = writeln!(
                text,
                "#define {word}_{name}(gpuloom_in, gpuloom_out, gpuloom_k) do {{ \
                 for (long gpuloom_e = 0, gpuloom_count = (gpuloom_k); gpuloom_e < gpuloom_count; gpuloom_e++) \
                 for (int gpuloom_i = 0, gpuloom_j = 0; gpuloom_i < {rows}; gpuloom_i++) {{ __typeof__({term}) gpuloom_sum = 0; \
                 for (gpuloom_j = 0; gpuloom_j < {columns}; gpuloom_j++) gpuloom_sum += {term}; \
                 (gpuloom_out)[gpuloom_e * {rows} + gpuloom_i] {sign} gpuloom_sum; }} }} while (0)"
            );
        }
        match &self.literal {
            Some(literal) if !text.is_empty() || mentions(name) => {
                format!(
                    "__constant {} {name}[{columns}][{rows}] = {literal};\n{text}",
                    self.scalar.opencl_name()
                )
            }
            _ => text,
        }
    }

    /// The parameter by which generated kernels reach it. Constant memory is small, and slow where
    /// neighbours read different entries, so a static one has a copy in global memory.
    pub fn param(&self) -> String {
        self.literal
            .as_ref()
            .map_or(self.name.clone(), |_| format!("gpuloom_operator_{}", self.name))
    }
}

/// A call of a `MATMUL_*` on pointers to numbers in global memory.
#[derive(Debug, Clone)]
pub(super) struct Product {
    operator: Operator,
    adds: bool,
    input: (Expression, Scalar),
    output: (Expression, Scalar),
    pub count: Expression,
    /// The parameter that the output surely points into.
    root: Option<usize>,
    /// Its arguments come out the same after any other product.
    is_steady: bool,
}

impl Product {
    pub fn read(
        call: &[Piece],
        variables: &[Variable],
        changes: &[bool],
        operators: &[Operator],
    ) -> Option<Product> {
        let [Piece::Token(word), open, ..] = call else { return None };
        let named = |prefix| {
            operators.iter().find(|operator| word.text.strip_prefix(prefix) == Some(&operator.name))
        };
        let (operator, adds) = named("MATMUL_")
            .map(|found| (found, false))
            .or_else(|| Some((named("MATMUL_ADD_")?, true)))?;
        let &[input, output, count] = &arguments(call, 1)[..] else { return None };
        let pointer = |pieces: &[Piece]| {
            let is_global = effects::space_of(pieces, variables) == Some(Space::Global);
            Some((
                pieces.to_vec(),
                effects::scalar_of(pieces, variables).filter(|&s| is_global && s != Scalar::F16)?,
            ))
        };
        let all = [input, output, count];
        let is_whole = open.is("(") && after_bracket(call, 1, Piece::is) == call.len();
        let is_table = |index: usize| {
            variables[index].name.is("K") || variables[index].name.text.ends_with("_offsets")
        };
        (is_whole && !all.iter().any(|pieces| effects::has_effects(pieces, variables))).then_some(
            Product {
                operator: operator.clone(),
                adds,
                input: pointer(input)?,
                output: pointer(output)?,
                count: count.to_vec(),
                root: effects::root_of(output, variables, changes),
                is_steady: !all
                    .iter()
                    .any(|pieces| effects::reads_data(pieces, variables, &is_table)),
            },
        )
    }

    /// Whether one kernel can do both and read their input once. Each of its work-items writes the
    /// same entries of every output, in order, so outputs must be the same or apart.
    pub fn fuses_with(&self, next: &Product) -> bool {
        let same =
            |a: &[Piece], b: &[Piece]| a.iter().map(Piece::spelt).eq(b.iter().map(Piece::spelt));
        let form = |product: &Product| {
            (
                product.operator.rows,
                product.operator.columns,
                product.operator.scalar,
                product.is_steady,
            )
        };
        let are_apart = self.root.zip(next.root).is_some_and(|(a, b)| a != b);
        (self.is_steady && form(self) == form(next))
            && same(&self.input.0, &next.input.0)
            && same(&self.count, &next.count)
            && (are_apart || same(&self.output.0, &next.output.0))
    }
}

pub(super) fn has_room(products: &[Product]) -> bool {
    products.len() < MOST_FUSED
}

/// The parameters that a kernel of `products` needs besides the user's.
pub(super) fn params(products: &[Product]) -> String {
    let statics = products
        .iter()
        .map(|product| &product.operator)
        .filter(|operator| operator.literal.is_some());
    let all: indexmap::IndexSet<_> = statics
        .map(|o| format!("__global const {} *{}", o.scalar.opencl_name(), o.param()))
        .collect();
    Vec::from_iter(all).join(", ")
}

/// The rest of a region's kernel.
pub(super) fn write(writer: &mut Writer, products: &[Product], style: Style) {
    let first = &products[0];
    writer.enclosed("const long gpuloom_count =", &first.count, ";\n");
    writer.enclosed(
        &format!("__global const {} *gpuloom_in =", first.input.1.opencl_name()),
        &first.input.0,
        ";\n",
    );
    for (n, product) in products.iter().enumerate() {
        writer.enclosed(
            &format!("__global {} *gpuloom_out{n} =", product.output.1.opencl_name()),
            &product.output.0,
            ";\n",
        );
        writer.own(&format!(
            "__global const {} *gpuloom_matrix{n} = {};\n",
            product.operator.scalar.opencl_name(),
            product.operator.param()
        ));
    }
    let shape = Shape {
        products,
        rows: first.operator.rows,
        columns: first.operator.columns,
        sum: sum_type(first.operator.scalar, first.input.1),
    };
    let text = match style {
        Style::Cpu { vector_bytes } => Some(shape.in_vectors(vector_bytes)),
        Style::Gpu => shape.in_registers().or_else(|| shape.in_tiles()),
        Style::TensorCores => {
            shape.on_tensor_cores().or_else(|| shape.in_registers()).or_else(|| shape.in_tiles())
        }
    };
    let text = text.unwrap_or_else(|| shape.entry_by_entry());
    writer.own(&text.replace('$', "gpuloom_"));
}

/// In the texts that it writes, `$` starts a name of gpuloom's own.
struct Shape<'a> {
    products: &'a [Product],
    rows: usize,
    columns: usize,
    sum: Scalar,
}

impl Shape<'_> {
    /// `line` for each product, given its number and its `=` or `+=`.
    fn each(&self, line: impl Fn(usize, &str) -> String) -> String {
        self.products
            .iter()
            .enumerate()
            .map(|(n, product)| line(n, if product.adds { "+=" } else { "=" }) + "\n")
            .collect()
    }
}
