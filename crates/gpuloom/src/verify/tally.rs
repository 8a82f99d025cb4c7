//! One pass over two arrays, a block at a time, that gathers all that is said of their differences.

use super::Tolerance;
use super::distances::{apart, judge, measure, most_ulps};
use crate::data::{
    ArrayView, Conversion, DType, Layout, Leaf, Mismatch, Scalar, Shape, is_padding, threads,
};
use crate::error::{Error, Result};
use half::f16;
use parking_lot::Mutex;

/// Elements at a time; they stay in the cache.
const BLOCK: usize = 1024;
const SHARE: usize = 256 * BLOCK;
const CURVE_CELLS: usize = 640;
const MAP_SIDE: usize = 96;

/// A pair of numbers, and where they are.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sample {
    pub index: usize,
    pub actual: f64,
    pub expected: f64,
    /// Infinite where one is NaN.
    pub difference: f64,
}

/// Cuts an array into the cells of a plot: stretches of a curve, or tiles of its first two axes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cells {
    /// The array as rows, columns and what lies within those; a curve has one row.
    pub sides: [usize; 3],
    /// Rows and columns to a cell.
    pub steps: [usize; 2],
}

impl Cells {
    fn of(shape: &Shape) -> Cells {
        let (rows, columns, most) = match shape[..] {
            [rows @ 5..=usize::MAX, columns @ 5..=usize::MAX, ..] => (rows, columns, MAP_SIDE),
            [rows @ 5..=usize::MAX, ..] => (1, rows, CURVE_CELLS),
            _ => (1, shape.count().max(1), CURVE_CELLS),
        };
        let sides = [rows, columns, (shape.count() / (rows * columns)).max(1)];
        Cells { sides, steps: [rows.div_ceil(most), columns.div_ceil(most)] }
    }

    pub fn counts(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.sides[axis].div_ceil(self.steps[axis]))
    }

    /// The cell of an element, and the first element after it that is in another.
    fn at(&self, index: usize) -> (usize, usize) {
        let ([_, columns, inner], [tall, wide]) = (self.sides, self.steps);
        let (row, cell) = (index / inner / columns, index / inner % columns / wide);
        (
            row / tall * self.counts()[1] + cell,
            (row * columns + columns.min((cell + 1) * wide)) * inner,
        )
    }
}

#[derive(Debug, Clone)]
pub(super) struct Tally {
    pub cells: Cells,
    /// The largest difference in each cell.
    pub largest: Vec<Option<Sample>>,
    pub max_rel: f64,
    pub max_ulp: u64,
    pub mismatches: u64,
    /// With its difference as a multiple of the one that is allowed.
    pub worst: Option<(f64, Sample)>,
}

/// One number of each side's elements, or two for a complex one.
struct Field {
    parts: [[Option<Leaf>; 2]; 2],
}

/// Pairs the numbers of two types, which lie at `offsets` in each side's element. The mismatch
/// follows the types' names.
fn pair(types: [&DType; 2], offsets: [usize; 2], fields: &mut Vec<Field>) -> Result<(), Mismatch> {
    match types {
        [DType::Struct(own), DType::Struct(theirs)] => {
            for field in own.fields.iter().filter(|field| !is_padding(&field.name)) {
                let differ = || format!(": they differ in `{}`", field.name);
                match theirs.field(&field.name) {
                    Some(other) => {
                        let offsets = [offsets[0] + field.offset, offsets[1] + other.offset];
                        pair([&field.dtype, &other.dtype], offsets, fields).map_err(|_| differ())?
                    }
                    None if own.is_optional(field) => {}
                    None => return Err(differ()),
                }
            }
            let mut lacking = theirs.fields.iter().filter(|field| own.field(&field.name).is_none());
            let needed = lacking.find(|field| !theirs.is_optional(field));
            needed.map_or(Ok(()), |field| Err(format!(": it lacks `{}`", field.name)))
        }
        [DType::Array(own, count), DType::Array(theirs, same)] if count == same => (0..*count)
            .try_for_each(|i| {
                let offsets = [offsets[0] + i * own.size(), offsets[1] + i * theirs.size()];
                pair([own, theirs], offsets, fields)
            }),
        _ => {
            let [a, e] = [0, 1].map(|side| {
                let placed = |leaf: Leaf| Leaf { offset: offsets[side] + leaf.offset, ..leaf };
                Vec::from_iter(types[side].leaves().into_iter().map(placed))
            });
            if types.iter().all(|dtype| matches!(dtype, DType::Scalar(_) | DType::Complex(_))) {
                fields.push(Field { parts: [a, e].map(|all| [0, 1].map(|i| all.get(i).copied())) });
            } else if a.len() == e.len() {
                let real = |(a, e)| Field { parts: [[Some(a), None], [Some(e), None]] };
                fields.extend(a.into_iter().zip(e).map(real));
            } else {
                return Err(Mismatch::new());
            }
            Ok(())
        }
    }
}

/// Reads one number of each record in `bytes`.
fn decode<N>(
    bytes: &[u8],
    stride: usize,
    leaf: Leaf,
    out: &mut [N],
    float: impl Fn(f64) -> N,
    whole: impl Fn(i128) -> N,
) {
    fn each<T: bytemuck::Pod, N>(
        bytes: &[u8],
        stride: usize,
        offset: usize,
        out: &mut [N],
        widen: impl Fn(T) -> N,
    ) {
        let size = size_of::<T>();
        let store = |(out, bytes): (&mut N, &[u8])| {
            *out = widen(bytemuck::pod_read_unaligned(&bytes[..size]))
        };
        match stride == size {
            true => out.iter_mut().zip(bytes.chunks_exact(size)).for_each(store),
            false => out.iter_mut().zip(bytes[offset..].chunks(stride)).for_each(store),
        }
    }
    macro_rules! by_type {
        ($($scalar:pat => $type:ty, $widen:ident;)*) => {
            match leaf.scalar {
                $($scalar => each(bytes, stride, leaf.offset, out, |x: $type| $widen(x.into())),)*
            }
        };
    }
    use Scalar::*;
    by_type! {
        Bool | U8 => u8, whole; I8 => i8, whole; U16 => u16, whole; I16 => i16, whole;
        U32 => u32, whole; I32 => i32, whole; U64 => u64, whole; I64 => i64, whole;
        F16 => f16, float; F32 => f32, float; F64 => f64, float;
    }
}

/// A block of one field, and how its numbers differ.
struct Block {
    /// Real and imaginary parts, of each side.
    parts: [[[f64; BLOCK]; 2]; 2],
    difference: [f64; BLOCK],
    /// Of the expected number.
    size: [f64; BLOCK],
    /// The difference as a multiple of the one that is allowed.
    excess: [f64; BLOCK],
}

impl Block {
    /// Returns the largest distance in units of the last place.
    fn fill(&mut self, field: &Field, sides: [(&[u8], usize); 2], len: usize) -> u64 {
        let leaves = || field.parts.iter().flatten().flatten();
        let is_complex = leaves().count() > 2;
        for (side, (bytes, stride)) in sides.into_iter().enumerate() {
            for (leaf, out) in field.parts[side]
                .iter()
                .zip(&mut self.parts[side])
                .take(1 + usize::from(is_complex))
            {
                match *leaf {
                    Some(leaf) => decode(bytes, stride, leaf, &mut out[..len], |x| x, |x| x as f64),
                    None => out.fill(0.0),
                }
            }
        }
        let [[a, a_imaginary], [e, e_imaginary]] = &self.parts;
        measure(&a[..len], e, [&mut self.difference, &mut self.size]);
        let floats = leaves().map(|leaf| leaf.scalar).filter(|scalar| scalar.is_float());
        let Some(coarser) = floats.min_by_key(|scalar| scalar.size()) else {
            // Not every whole number of 64 bits is a float.
            let mut wholes = [[0i128; BLOCK]; 2];
            for (side, (leaf, out)) in leaves().zip(&mut wholes).enumerate() {
                decode(sides[side].0, sides[side].1, *leaf, &mut out[..len], |_| 0, |x| x);
            }
            let distances =
                (0..len).map(|i| wholes[0][i].abs_diff(wholes[1][i]).min(u64::MAX.into()) as u64);
            let noted = distances.zip(&mut self.difference).map(|(distance, difference)| {
                *difference = distance as f64;
                distance
            });
            return noted.max().unwrap_or(0);
        };
        let most = |a: &[f64], e: &[f64]| most_ulps(coarser, &a[..len], e);
        if !is_complex {
            return most(a, e);
        }
        for i in 0..len {
            self.difference[i] = self.difference[i].hypot(apart(a_imaginary[i], e_imaginary[i]));
            self.size[i] = e[i].hypot(e_imaginary[i]);
        }
        most(a, e).max(most(a_imaginary, e_imaginary))
    }

    fn sample(&self, start: usize, i: usize) -> Sample {
        let [[actual, _], [expected, _]] = &self.parts;
        Sample {
            index: start + i,
            actual: actual[i],
            expected: expected[i],
            difference: self.difference[i],
        }
    }
}

impl Tally {
    /// The arrays have one shape.
    pub fn of(actual: &ArrayView, expected: &ArrayView, tolerance: Tolerance) -> Result<Tally> {
        let ([a, e], mut fields) =
            ([actual, expected].map(|array| array.dtype().native()), Vec::new());
        pair([&a, &e], [0; 2], &mut fields)
            .map_err(|why| Error::argument(format!("can't compare {a} with {e}{why}")))?;
        let (cells, count) = (Cells::of(actual.shape()), actual.shape().count());
        let layouts = [actual, expected].map(|array| Layout::own(array.dtype()));
        let sides = [(actual, &layouts[0]), (expected, &layouts[1])].map(|(array, layout)| {
            (array.bytes, Conversion::new(layout, &array.strided), array.dtype().size())
        });
        let largest = vec![None; cells.counts().iter().product()];
        let empty = Tally { cells, largest, max_rel: 0.0, max_ulp: 0, mismatches: 0, worst: None };
        let total = Mutex::new(empty.clone());
        threads::spread((0..count).step_by(SHARE), |first| {
            let (mut tally, mut gathered) = (empty.clone(), [Vec::new(), Vec::new()]);
            let mut block = Box::new(Block {
                parts: [[[0.0; BLOCK]; 2]; 2],
                difference: [0.0; BLOCK],
                size: [0.0; BLOCK],
                excess: [0.0; BLOCK],
            });
            for start in (first..count.min(first + SHARE)).step_by(BLOCK) {
                let (len, mut records) = (BLOCK.min(count - start), [(&[][..], 0); 2]);
                for (((bytes, conversion, size), gathered), records) in
                    sides.iter().zip(&mut gathered).zip(&mut records)
                {
                    *records = match conversion.verbatim() {
                        Some(whole) => (&bytes[whole][start * size..][..len * size], *size),
                        None => {
                            gathered.resize(len * size, 0);
                            conversion
                                .to_device(bytes, start * size, gathered)
                                .map_err(Error::argument)?;
                            (gathered, *size)
                        }
                    };
                }
                let mut is_off = [false; BLOCK];
                for field in &fields {
                    tally.max_ulp = tally.max_ulp.max(block.fill(field, records, len));
                    tally.add(&mut block, start, &mut is_off[..len], tolerance);
                }
                tally.mismatches += is_off.iter().filter(|&&is_off| is_off).count() as u64;
            }
            total.lock().merge(tally);
            Ok(())
        })?;
        Ok(total.into_inner())
    }

    fn add(&mut self, block: &mut Block, start: usize, is_off: &mut [bool], tolerance: Tolerance) {
        let mut first = 0;
        while first < is_off.len() {
            let (cell, end) = self.cells.at(start + first);
            let run = first..is_off.len().min(end - start);
            let measures = [&block.difference[run.clone()], &block.size[run.clone()]];
            let peaks =
                judge(measures, tolerance, &mut block.excess[first..], &mut is_off[first..]);
            self.max_rel = self.max_rel.max(peaks.relative);
            if self.largest[cell].is_none_or(|old| peaks.difference > old.difference) {
                let place = run.clone().find(|&i| block.difference[i] == peaks.difference);
                self.largest[cell] = place.map(|i| block.sample(start, i));
            }
            let may_be_worst = |(excess, old): (f64, Sample)| {
                (peaks.excess, peaks.difference, old.index)
                    > (excess, old.difference, start + first)
            };
            if peaks.difference > 0.0 && self.worst.is_none_or(may_be_worst) {
                for i in run.clone().filter(|&i| block.excess[i] == peaks.excess) {
                    self.offer((peaks.excess, block.sample(start, i)));
                }
            }
            first = run.end;
        }
    }

    /// Ties go to the larger difference and then to the first, whichever thread finds them.
    fn offer(&mut self, new: (f64, Sample)) {
        let rank = |(excess, sample): (f64, Sample)| (excess, sample.difference, !sample.index);
        if self.worst.is_none_or(|old| rank(new) > rank(old)) {
            self.worst = Some(new);
        }
    }

    fn merge(&mut self, other: Tally) {
        for (own, new) in self.largest.iter_mut().zip(other.largest) {
            let rank =
                |sample: Option<Sample>| sample.map(|sample| (sample.difference, !sample.index));
            *own = if rank(new) > rank(*own) { new } else { *own };
        }
        other.worst.into_iter().for_each(|worst| self.offer(worst));
        self.max_rel = self.max_rel.max(other.max_rel);
        self.max_ulp = self.max_ulp.max(other.max_ulp);
        self.mismatches += other.mismatches;
    }
}
