//! Products on a CPU.

use super::{Shape, sum_type};
use std::fmt::Write;

impl Shape<'_> {
    /// Vectors run along the rows, and a block of them serves several elements at once.
    pub fn in_vectors(&self, vector_bytes: usize) -> String {
        // The sums, and a block of the operator's vectors, stay in registers: AVX-512 has 32, others may have 16.
        let (most_sums, longest_block) = if vector_bytes >= 64 { (24, 4) } else { (12, 3) };
        let lanes = (vector_bytes.clamp(16, 64) / self.sum.size()).min(1 << self.rows.ilog2());
        // The last vector overlaps the one before, so both are in one block, which loads before it stores.
        let starts: Vec<usize> = (0..self.rows.div_ceil(lanes))
            .map(|index| (index * lanes).min(self.rows - lanes))
            .collect();
        let mut blocks: Vec<&[usize]> =
            starts.rchunks(starts.len().div_ceil(starts.len().div_ceil(longest_block))).collect();
        blocks.reverse();
        let at_once =
            (most_sums / blocks.iter().map(|block| block.len()).max().unwrap_or(1)).min(8);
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
