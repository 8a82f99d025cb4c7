//! Products on a GPU.

use super::super::kernels::{GROUP_ITEMS, each_share};
use super::Shape;
use crate::data::Scalar;

/// Of local memory, so that several groups fit on a unit.
const TILE_BYTES: usize = 24 << 10;
/// NVIDIA's limit for arrays of a fixed size.
const TENSOR_TILE_BYTES: usize = 48 << 10;
/// Sums that a work-item keeps in registers.
const SUMS: usize = 24;
/// Elements that a warp multiplies at a time: the rows of two `mma` instructions.
const WARP_ELEMENTS: usize = 32;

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

    /// A warp's `mma.m16n8k4` multiplies 16 elements by 8 rows of the operator, over 4 columns. Lane
    /// `4 * g + t` gives it column `t` of the elements `g` and `g + 8` and of row `g`, and holds those
    /// elements' sums for the rows `2 * t` and `2 * t + 1`.
    pub fn on_tensor_cores(&self) -> Option<String> {
        let Shape { rows, columns, .. } = *self;
        // With such a stride, the numbers that half a warp reads lie in different banks.
        let (depth, stride) = (columns.next_multiple_of(4), columns.next_multiple_of(4) | 4);
        let fitting = TENSOR_TILE_BYTES / (stride * size_of::<f64>()) / WARP_ELEMENTS;
        if self.sum != Scalar::F64 || fitting == 0 || rows.min(columns) < 8 {
            return None;
        }
        let (tile, bands) = (GROUP_ITEMS.min(WARP_ELEMENTS << fitting.ilog2()), rows.div_ceil(8));
        let declare = self.each(|n, _| format!("double $sums{n}[8] = {{0}};"));
        let multiply = self.each(|n, _| {
            let mma = |half: usize| {
                let sums = (4 * half..4 * half + 4).map(|i| format!("\"+d\"($sums{n}[{i}])"));
                format!(
                    "__asm__ volatile(\"mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 \
                     {{%0, %1, %2, %3}}, {{%4, %5}}, {{%6}}, {{%0, %1, %2, %3}};\" \
                     : {} : \"d\"($values[{}]), \"d\"($values[{}]), \"d\"($entry{n}));\n",
                    sums.collect::<Vec<_>>().join(", "),
                    2 * half,
                    2 * half + 1
                )
            };
            let entry = format!("$matrix{n}[min($j, {columns} - 1) * {rows} + $row]");
            format!("const double $entry{n} = $j < {columns} ? {entry} : 0;\n{}{}", mma(0), mma(1))
        });
        let store = self
            .each(|n, sign| format!("$out{n}[($start + $e) * {rows} + $r] {sign} $sums{n}[$i];"));
        // Rows are taken in the order 0 4 1 5 2 6 3 7, so that neighbours store neighbouring numbers.
        Some(format!(
            "__local double $tile[{tile} * {stride}];
const int $item = get_local_id(0), $items = get_local_size(0), $g = $item % 32 / 4, $t = $item % 4;
for (long $start = $part * {tile}; $start < $count; $start += $parts * {tile}) {{
const int $held = min($count - $start, {tile}L);
#pragma unroll 4
for (int $i = $item; $i < {tile} * {depth}; $i += $items) {{
const int $e = $i / {depth}, $j = $i % {depth};
$tile[$e * {stride} + $j] = $e < $held && $j < {columns} ? $in[($start + $e) * {columns} + $j] : 0;
}}
barrier(CLK_LOCAL_MEM_FENCE);
const int $blocks = ($held + {WARP_ELEMENTS} - 1) / {WARP_ELEMENTS} * {bands};
for (int $turn = 0; $turn < $blocks; $turn += $items / 32) {{
const int $block = $turn + $item / 32, $first = $block / {bands} * {WARP_ELEMENTS} + $g, $band = $block % {bands} * 8;
if ($block >= $blocks) break;
const int $row = min($band + $g / 2 + $g % 2 * 4, {rows} - 1);
{declare}#pragma unroll 3
for (int $column = 0; $column < {depth}; $column += 4) {{
const int $j = $column + $t;
double $values[4];
#pragma unroll
for (int $i = 0; $i < 4; $i++) $values[$i] = $tile[($first + 8 * $i) * {stride} + $j];
{multiply}}}
#pragma unroll
for (int $i = 0; $i < 8; $i++) {{
const int $e = $first + $i / 2 * 8, $r = $band + $t + $i % 2 * 4;
if ($e < $held && $r < {rows}) {{
{store}}} }} }}
barrier(CLK_LOCAL_MEM_FENCE);
}}
"
        ))
    }
}
