//! `MATMUL_*`: an operator applied to each of a partition's elements.

use super::effects;
use super::emit::Writer;
use super::kernels::{GROUP_ITEMS, each_share};
use super::syntax::{Expression, Piece, Variable, after_bracket, arguments};
use crate::data::Scalar;
use crate::source::Space;
use std::fmt::Write;

const MOST_FUSED: usize = 4;
/// Of a GPU's local memory, so that several groups fit on a unit.
const TILE_BYTES: usize = 24 << 10;
/// Sums that a GPU's work-item keeps in registers, and vectors of them that a CPU's does.
const GPU_SUMS: usize = 24;
const CPU_SUMS: usize = 24;
const CPU_VECTOR_BYTES: usize = 64;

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
    count: Expression,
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
pub(super) fn write(writer: &mut Writer, products: &[Product], is_cpu: bool) {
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
    let text = match is_cpu {
        true => shape.in_vectors(),
        false => shape.in_tiles().unwrap_or_else(|| shape.entry_by_entry()),
    };
    writer.own(&text.replace('$', "gpuloom_"));
}

/// In the texts below, `$` starts a name of gpuloom's own.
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

    /// For a GPU, if a column doesn't fit in local memory.
    fn entry_by_entry(&self) -> String {
        let (Shape { rows, columns, .. }, sum) = (self, self.sum.opencl_name());
        let products = self.each(|n, sign| {
            format!(
                "{{ {sum} $sum = 0;\nfor (int $j = 0; $j < {columns}; $j++) \
                 $sum += ({sum})$matrix{n}[$j * {rows}L + $n % {rows}] * $in[$n / {rows} * {columns} + $j];\n$out{n}[$n] {sign} $sum; }}"
            )
        });
        format!("{}{products}}}\n", each_share(&format!("($count * {rows})"), false))
    }

    /// For a GPU. A group loads a tile of elements into local memory; a work-item then keeps one row's
    /// sums for several of them. Neighbours read and write neighbouring numbers throughout.
    fn in_tiles(&self) -> Option<String> {
        let (Shape { rows, columns, .. }, sum) = (self, self.sum.opencl_name());
        let fitting = TILE_BYTES / (columns * self.sum.size());
        let teams = (GROUP_ITEMS / rows).clamp(1, fitting.max(1));
        let each = (GPU_SUMS / self.products.len()).min(8).min(fitting / teams);
        let (tile, workers) = (Some(teams * each).filter(|&tile| tile > 0)?, teams * rows);
        let declare = self.each(|n, _| format!("{sum} $sums{n}[{each}] = {{0}};"));
        let load =
            self.each(|n, _| format!("const {sum} $entry{n} = $matrix{n}[$j * {rows} + $row];"));
        let add = self.each(|n, _| format!("$sums{n}[$e] += $entry{n} * $value;"));
        let store = self.each(|n, sign| {
            format!("$out{n}[($start + $e * {teams}) * {rows} + $w] {sign} $sums{n}[$e];")
        });
        Some(format!(
            "__local {sum} $tile[{tile} * {columns}];
for (long $start = $part * {tile}; $start < $count; $start += $parts * {tile}) {{
const int $held = min($count - $start, {tile}L);
for (int $i = get_local_id(0); $i < {tile} * {columns}; $i += {GROUP_ITEMS})
    $tile[$i] = $i < $held * {columns} ? $in[$start * {columns} + $i] : 0;
barrier(CLK_LOCAL_MEM_FENCE);
for (int $w = get_local_id(0); $w < {workers}; $w += {GROUP_ITEMS}) {{
const int $team = $w / {rows}, $row = $w % {rows};
{declare}for (int $j = 0; $j < {columns}; $j++) {{
{load}#pragma unroll
for (int $e = 0; $e < {each}; $e++) {{
const {sum} $value = $tile[($e * {teams} + $team) * {columns} + $j];
{add}}} }}
#pragma unroll
for (int $e = 0; $e < {each}; $e++) if ($e * {teams} + $team < $held) {{
{store}}} }}
barrier(CLK_LOCAL_MEM_FENCE);
}}
"
        ))
    }

    /// For a CPU: vectors run along the rows, and a block of them serves several elements at once.
    fn in_vectors(&self) -> String {
        let lanes = (CPU_VECTOR_BYTES / self.sum.size()).min(1 << self.rows.ilog2());
        // The last vector overlaps the one before, so both are in one block, which loads before it stores.
        let starts: Vec<usize> = (0..self.rows.div_ceil(lanes))
            .map(|index| (index * lanes).min(self.rows - lanes))
            .collect();
        let mut blocks: Vec<&[usize]> =
            starts.rchunks(starts.len().div_ceil(starts.len().div_ceil(4))).collect();
        blocks.reverse();
        let at_once = (CPU_SUMS / blocks.iter().map(|block| block.len()).max().unwrap_or(1)).min(8);
        let elements = |count: usize| {
            let all =
                (0..self.products.len()).flat_map(|n| blocks.iter().map(move |block| (n, block)));
            all.map(|(n, block)| self.block(n, block, lanes, count)).collect::<String>()
        };
        format!(
            "long $e = $count * $part / $parts;\nconst long $last = $count * ($part + 1) / $parts;\n\
             for (; $e + {at_once} <= $last; $e += {at_once}) {{\n{}}}\nfor (; $e < $last; $e++) {{\n{}}}\n",
            elements(at_once),
            elements(1)
        )
    }

    /// Product `n`'s rows from each of `starts`, for `count` elements from `$e`.
    fn block(&self, n: usize, starts: &[usize], lanes: usize, count: usize) -> String {
        let (Shape { rows, columns, .. }, product) = (self, &self.products[n]);
        let width = if lanes == 1 { String::new() } else { lanes.to_string() };
        let [sum, out] =
            [self.sum, product.output.1].map(|scalar| format!("{}{width}", scalar.opencl_name()));
        let load = |pointer: &str| {
            if lanes == 1 { format!("*({pointer})") } else { format!("vload{lanes}(0, {pointer})") }
        };
        let all = || (0..count).flat_map(|e| starts.iter().map(move |&start| (e, start)));
        let target = |e, start| format!("$out{n} + ($e + {e}) * {rows} + {start}");
        let mut text = String::from("{\n");
        all().for_each(|(e, start)| _ = writeln!(text, "{sum} $s{e}_{start} = 0;"));
        let _ = writeln!(text, "for (int $j = 0; $j < {columns}; $j++) {{");
        for start in starts {
            let _ = writeln!(
                text,
                "const {sum} $m{start} = convert_{sum}({});",
                load(&format!("$matrix{n} + $j * {rows} + {start}"))
            );
        }
        let scalar = self.sum.opencl_name();
        all().for_each(|(e, start)| {
            _ = writeln!(
                text,
                "$s{e}_{start} += $m{start} * ({scalar})$in[($e + {e}) * {columns} + $j];"
            )
        });
        text += "}\n";
        for (e, start) in all() {
            let wider = format!("{}{width}", sum_type(self.sum, product.output.1).opencl_name());
            let added = format!(
                "convert_{wider}($s{e}_{start}) + convert_{wider}({})",
                load(&target(e, start))
            );
            let _ = writeln!(
                text,
                "const {out} $r{e}_{start} = convert_{out}({});",
                if product.adds { added } else { format!("$s{e}_{start}") }
            );
        }
        for (e, start) in all() {
            let _ = match lanes {
                1 => writeln!(text, "*({}) = $r{e}_{start};", target(e, start)),
                _ => writeln!(text, "vstore{lanes}($r{e}_{start}, 0, {});", target(e, start)),
            };
        }
        text + "}\n"
    }
}
