//! Products on a GPU, with operators of any size.

use super::super::kernels::{GROUP_ITEMS, each_share};
use super::Shape;

/// Of local memory, so that several groups fit on a unit.
const TILE_BYTES: usize = 24 << 10;
/// Sums that a work-item keeps in registers.
const SUMS: usize = 24;

impl Shape<'_> {
    /// For when a column doesn't fit in local memory.
    pub fn entry_by_entry(&self) -> String {
        let (Shape { rows, columns, .. }, sum) = (self, self.sum.opencl_name());
        let products = self.each(|n, sign| {
            format!(
                "{{ {sum} $sum = 0;\nfor (int $j = 0; $j < {columns}; $j++) \
                 $sum += ({sum})$matrix{n}[$j * {rows}L + $n % {rows}] * $in[$n / {rows} * {columns} + $j];\n$out{n}[$n] {sign} $sum; }}"
            )
        });
        format!("{}{products}}}\n", each_share(&format!("($count * {rows})"), false))
    }

    /// A group loads a tile of elements into local memory; a work-item then keeps one row's
    /// sums for several of them. Neighbours read and write neighbouring numbers throughout.
    pub fn in_tiles(&self) -> Option<String> {
        let (Shape { rows, columns, .. }, sum) = (self, self.sum.opencl_name());
        let fitting = TILE_BYTES / (columns * self.sum.size());
        let teams = (GROUP_ITEMS / rows).clamp(1, fitting.max(1));
        let each = (SUMS / self.products.len()).min(8).min(fitting / teams);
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
}
