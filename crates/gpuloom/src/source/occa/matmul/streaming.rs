//! Products on a GPU that keep the operators in registers, and stream the elements past them.
//!
//! These are bound by memory, so every access to it is contiguous, and the next tile of elements is
//! on its way while one is multiplied.

use super::super::kernels::GROUP_ITEMS;
use super::Shape;
use crate::data::Scalar;

/// NVIDIA's limit for local arrays of a fixed size.
const LOCAL_BYTES: usize = 48 << 10;
const TILE_BYTES: usize = 16 << 10;
/// Of operators in one work-item's registers: so that two groups fit on a unit, and so that one does.
const SHARED_UNIT_BYTES: usize = 448;
const OWN_UNIT_BYTES: usize = 704;
/// That work, so that no unit is idle for long at the end.
const FEWEST_GROUPS: usize = 512;
const WARPS: usize = GROUP_ITEMS / 32;
const VECTOR_BYTES: usize = 16;

impl Shape<'_> {
    /// A work-item has one row of each operator, and a team of them takes an element at a time.
    pub fn in_registers(&self) -> Option<String> {
        let (&Shape { rows, columns, .. }, sum) = (self, self.sum.opencl_name());
        let lanes = VECTOR_BYTES / self.sum.size();
        let (teams, stride) = (GROUP_ITEMS / rows, columns.next_multiple_of(lanes));
        let each = (TILE_BYTES / (stride * self.sum.size())).checked_div(teams)?.min(16);
        let held_bytes = self.products.len() * columns * self.sum.size();
        if each == 0 || held_bytes > SHARED_UNIT_BYTES {
            return None;
        }
        let load = self.each(|n, _| {
            format!(
                "{sum} $entries{n}[{columns}];\n#pragma unroll\n\
                 for (int $j = 0; $j < {columns}; $j++) $entries{n}[$j] = $matrix{n}[$j * {rows} + $item % {rows}];"
            )
        });
        let add = |j: usize| {
            let value = format!("$values[{}].s{}", j / lanes, j % lanes);
            self.each(|n, _| format!("$sum{n} += $entries{n}[{j}] * {value};"))
        };
        let (declare, add) = (
            self.each(|n, _| format!("{sum} $sum{n} = 0;")),
            (0..columns).map(add).collect::<String>(),
        );
        let store = self.each(|n, sign| {
            format!("$out{n}[($start + $e) * {rows} + $item % {rows}] {sign} $sum{n};")
        });
        let multiply = format!(
            "if ($item < {teams} * {rows})\n#pragma unroll 4\nfor (int $e = $item / {rows}; $e < $held; $e += {teams}) {{
__local const {sum}{lanes} *$values = (__local const {sum}{lanes} *)($tile + $e * {stride});
{declare}{add}{store}}}\n"
        );
        Some(self.stream(teams * each, stride, held_bytes, [&load, &multiply, ""]))
    }

    /// The operators are stacked, and each warp has some bands of 16 rows. Its `mma.m16n8k4`
    /// multiplies a band by 8 elements, over 4 columns. Lane `4 * g + t` gives it column `t` of the
    /// rows `g` and `g + 8` and of element `g`, and gets those rows of the elements `2 * t` and `2 * t + 1`.
    pub fn on_tensor_cores(&self) -> Option<String> {
        let Shape { rows, columns, .. } = *self;
        let (stacked, steps) = (self.products.len() * rows, columns.div_ceil(4));
        let bands = stacked.div_ceil(16).div_ceil(WARPS);
        let held_bytes = 2 * bands * steps * size_of::<f64>();
        let members = stacked.div_ceil(16 * bands);
        // With such a stride, the numbers that half a warp reads lie in different banks.
        let (teams, stride) = (WARPS / members, (4 * steps) | 4);
        let fitting = LOCAL_BYTES / ((stride + stacked) * size_of::<f64>());
        // More of a tile in flight would push the operators out of the registers.
        let most = if held_bytes > SHARED_UNIT_BYTES { 8 } else { GROUP_ITEMS };
        let tile = fitting.min(most) / (8 * teams) * (8 * teams);
        if self.sum != Scalar::F64 || tile == 0 || rows.min(columns) < 8 {
            return None;
        }
        let matrix = self.each(|n, _| format!("$m < {} ? $matrix{n} :", (n + 1) * rows));
        let entry = format!(
            "$m < {stacked} && 4 * $k + $t < {columns} ? ({matrix} $matrix0)[(4 * $k + $t) * {rows} + $m % {rows}] : 0"
        );
        let each_row = |statement: &str| {
            format!(
                "#pragma unroll\nfor (int $h = 0; $h < 2 * {bands}; $h++) {{ const int $m = $first + 8 * $h; {statement} }}\n"
            )
        };
        let each_step =
            |statement: &str| format!("for (int $k = 0; $k < {steps}; $k++) {{\n{statement}}}\n");
        let (slots, load, fetch) = match held_bytes <= OWN_UNIT_BYTES {
            true => (
                steps,
                format!(
                    "#pragma unroll\n{}",
                    each_step(&each_row(&format!("$entries[$k][$h] = {entry};")))
                ),
                String::new(),
            ),
            false => (1, String::new(), each_row(&format!("$entries[0][$h] = {entry};"))),
        };
        let start = format!(
            "__local double $results[{stacked} * {tile}];
const int $g = $item % 32 / 4, $t = $item % 4, $team = $item / 32 / {members};
const int $first = $item / 32 % {members} * 16 * {bands} + $g;
const bool $is_needed = $team < {teams};
double $entries[{slots}][2 * {bands}];\n{load}"
        );
        let mma = |band: usize| {
            let sums = (4 * band..4 * band + 4).map(|i| format!("\"+d\"($sums[{i}])"));
            let [low, high] =
                [0, 1].map(|half| format!("\"d\"($entries[$k % {slots}][{}])", 2 * band + half));
            format!(
                "__asm__ volatile(\"mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 \
                 {{%0, %1, %2, %3}}, {{%4, %5}}, {{%6}}, {{%0, %1, %2, %3}};\" : {} : {low}, {high}, \"d\"($value));\n",
                sums.collect::<Vec<_>>().join(", ")
            )
        };
        let step = format!(
            "const double $value = $tile[($e + $g) * {stride} + 4 * $k + $t];\n{fetch}{}",
            (0..bands).map(mma).collect::<String>()
        );
        let keep = format!(
            "if ($m < {stacked} && $is_needed) for (int $i = 0; $i < 2; $i++) \
             $results[($m / {rows} * {tile} + $e + 2 * $t + $i) * {rows} + $m % {rows}] = $sums[2 * $h + $i];"
        );
        let multiply = format!(
            "if ($is_needed) {{\n#pragma unroll 1\nfor (int $turn = 0; $turn < {tile}; $turn += 8 * {teams}) {{
const int $e = $turn + $team % {teams} * 8;
double $sums[4 * {bands}] = {{0}};
#pragma unroll {}\n{}{}}} }}\n",
            slots.max(4),
            each_step(&step),
            each_row(&keep)
        );
        let store = self.each(|n, sign| {
            format!("$out{n}[$start * {rows} + $i] {sign} $results[{n} * {tile} * {rows} + $i];")
        });
        let store = format!(
            "for (int $i = $item; $i < $held * {rows}; $i += {GROUP_ITEMS}) {{\n{store}}}\n"
        );
        Some(self.stream(tile, stride, held_bytes, [&start, &multiply, &store]))
    }

    /// After `start`, brings `tile` elements at a time into `$tile`, `stride` apart and padded with
    /// zeros. `multiply` reads them, and `store` sees all that it has done. A work-item holds
    /// `held_bytes` of the operators.
    fn stream(
        &self,
        tile: usize,
        stride: usize,
        held_bytes: usize,
        [start, multiply, store]: [&str; 3],
    ) -> String {
        let (columns, sum) = (self.columns, self.sum.opencl_name());
        let each = (tile * columns).div_ceil(GROUP_ITEMS);
        let thinning = if held_bytes > SHARED_UNIT_BYTES / 2 { 8 } else { 1 };
        let each_number = |statement: &str| {
            format!(
                "#pragma unroll\nfor (int $n = 0; $n < {each}; $n++) {{ const int $i = $item + $n * {GROUP_ITEMS}; \
                 if ($i < {tile} * {columns}) {statement}; }}\n"
            )
        };
        let fetch = |from: &str| {
            each_number(&format!(
                "$next[$n] = $i < ($count - {from}) * {columns} ? $in[{from} * {columns} + $i] : 0"
            ))
        };
        // Where there are plenty of groups, fewer work, since each must first load the operators.
        format!(
            "const long $working = max(1L, $parts / clamp((long)get_num_groups(0) / {FEWEST_GROUPS}, 1L, {thinning}L));
if ($part >= $working || $part * {tile} >= $count) return;
__local {sum} $tile[{tile} * {stride}] __attribute__((aligned({VECTOR_BYTES})));
const int $item = get_local_id(0);
{sum} $next[{each}];
{}{start}for (int $i = $item; $i < {tile} * {stride}; $i += {GROUP_ITEMS}) $tile[$i] = 0;
barrier(CLK_LOCAL_MEM_FENCE);
for (long $start = $part * {tile}; $start < $count; $start += $working * {tile}) {{
const int $held = min($count - $start, {tile}L);
{}barrier(CLK_LOCAL_MEM_FENCE);
{}{multiply}barrier(CLK_LOCAL_MEM_FENCE);
{store}}}\n",
            fetch(&format!("($part * {tile})")),
            each_number(&format!("$tile[$i / {columns} * {stride} + $i % {columns}] = $next[$n]")),
            fetch(&format!("($start + $working * {tile})")),
        )
    }
}
