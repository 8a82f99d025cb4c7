//! The inner loops that convert runs of numbers, and refuse those that don't fit.

use super::Scalar;
use bytemuck::{Pod, Zeroable};
use half::f16;

/// Numbers between requests to the cache, whose own guessing stops at the end of each page.
const BLOCK: usize = 128;

/// Where a run of numbers lies in a byte slice.
#[derive(Debug, Clone, Copy)]
pub(super) struct Run {
    pub start: usize,
    pub stride: isize,
    pub swapped: bool,
}

impl Run {
    pub fn dense(start: usize, scalar: Scalar) -> Run {
        Run { start, stride: scalar.size() as isize, swapped: false }
    }

    pub fn offset(self, index: usize) -> usize {
        self.start.wrapping_add_signed(self.stride * index as isize)
    }

    /// Asks the cache for `count` adjacent numbers, if they lie within `bytes`.
    #[inline]
    pub fn prefetch(self, bytes: &[u8], count: usize) {
        let adjacent = bytes.get(self.start..self.offset(count)).filter(|_| self.stride <= 8);
        for _line in adjacent.unwrap_or_default().iter().step_by(64) {
            #[cfg(target_arch = "x86_64")]
            safe_arch::prefetch_t1(_line);
        }
    }

    pub fn skip(self, count: usize) -> Run {
        Run { start: self.offset(count), ..self }
    }
}

/// Converts `count` numbers. Returns whether all of them fit.
pub(super) type Caster = fn(&[u8], Run, &mut [u8], Run, count: usize) -> bool;

/// Evaluates `$body` with `$T` as the Rust type of a [`Scalar`].
macro_rules! with_type {
    ($scalar:expr, $T:ident => $body:expr) => {
        with_type!(@arms $scalar, $T, $body, Bool Flag, I8 i8, U8 u8, I16 i16, U16 u16, I32 i32,
            U32 u32, I64 i64, U64 u64, F16 f16, F32 f32, F64 f64)
    };
    (@arms $scalar:expr, $T:ident, $body:expr, $($name:ident $rust:ty),*) => {
        match $scalar {
            $(Scalar::$name => { type $T = $rust; $body })*
        }
    };
}

pub(super) fn caster(from: Scalar, to: Scalar) -> Caster {
    if from == to {
        // Not through `Number`, which would disturb the payloads of NaNs.
        return with_type!(from, T => |s, a, d, b, n| map(s, a, d, b, n, |x: T| (x, true)));
    }
    with_type!(from, S => with_type!(to, D => |s, a, d, b, n| map(s, a, d, b, n, S::to::<D>)))
}

#[inline(always)]
fn map<S: Pod, D: Pod>(
    source: &[u8],
    from: Run,
    target: &mut [u8],
    to: Run,
    count: usize,
    convert: impl Fn(S) -> (D, bool),
) -> bool {
    let (source_size, target_size) = (size_of::<S>(), size_of::<D>());
    let dense = from.stride == source_size as isize && to.stride == target_size as isize;
    let mut all_fit = true;
    if dense && !from.swapped && !to.swapped {
        for first in (0..count).step_by(BLOCK) {
            let (from, to, len) = (from.skip(first), to.skip(first), BLOCK.min(count - first));
            if first + 2 * BLOCK < count {
                from.skip(2 * BLOCK).prefetch(source, BLOCK);
            }
            // No early exit, no indexing and no flag, so that this loop vectorises.
            let source = source[from.start..][..len * source_size].chunks_exact(source_size);
            let target = target[to.start..][..len * target_size].chunks_exact_mut(target_size);
            let mut misfits = 0u32;
            for (source, target) in source.zip(target) {
                let (value, fits) = convert(bytemuck::pod_read_unaligned(source));
                target.copy_from_slice(bytemuck::bytes_of(&value));
                misfits += u32::from(!fits);
            }
            all_fit &= misfits == 0;
        }
        return all_fit;
    }
    for i in 0..count {
        let stored = bytemuck::pod_read_unaligned(&source[from.offset(i)..][..source_size]);
        let (value, fits) = convert(swap_if(from.swapped, stored));
        let stored = swap_if(to.swapped, value);
        target[to.offset(i)..][..target_size].copy_from_slice(bytemuck::bytes_of(&stored));
        all_fit &= fits;
    }
    all_fit
}

#[inline(always)]
fn swap_if<T: Pod>(swapped: bool, mut value: T) -> T {
    if swapped {
        bytemuck::bytes_of_mut(&mut value).reverse();
    }
    value
}

/// Each conversion gives the nearest value, and whether it is acceptable.
trait Number: Pod {
    fn from_signed(value: i64) -> (Self, bool);
    fn from_unsigned(value: u64) -> (Self, bool);
    fn from_float(value: f64) -> (Self, bool);
    fn to<D: Number>(self) -> (D, bool);
}

macro_rules! integers {
    ($widen:ident: $($rust:ty),*) => {$(
        impl Number for $rust {
            fn from_signed(value: i64) -> (Self, bool) {
                (value as Self, Self::try_from(value).is_ok())
            }
            fn from_unsigned(value: u64) -> (Self, bool) {
                (value as Self, Self::try_from(value).is_ok())
            }
            fn from_float(value: f64) -> (Self, bool) {
                // The cast saturates, and the largest 64-bit integers round up to the limit.
                let past_the_end = Self::MAX as f64 + 1.0;
                (value as Self, (value as Self) as f64 == value && value < past_the_end)
            }
            fn to<D: Number>(self) -> (D, bool) {
                D::$widen(self.into())
            }
        }
    )*};
}

integers!(from_signed: i8, i16, i32, i64);
integers!(from_unsigned: u8, u16, u32, u64);

macro_rules! floats {
    ($($rust:ty),*) => {$(
        impl Number for $rust {
            fn from_signed(value: i64) -> (Self, bool) {
                (value as Self, true)
            }
            fn from_unsigned(value: u64) -> (Self, bool) {
                (value as Self, true)
            }
            fn from_float(value: f64) -> (Self, bool) {
                let rounded = value as Self;
                // Only an overflow is infinitely wrong, and this test for it vectorises.
                let error = (f64::from(rounded) - value).abs();
                (rounded, size_of::<Self>() == 8 || error != f64::INFINITY)
            }
            fn to<D: Number>(self) -> (D, bool) {
                D::from_float(self.into())
            }
        }
    )*};
}

floats!(f32, f64);

impl Number for f16 {
    fn from_signed(value: i64) -> (Self, bool) {
        Self::from_float(value as f64)
    }
    fn from_unsigned(value: u64) -> (Self, bool) {
        Self::from_float(value as f64)
    }
    fn from_float(value: f64) -> (Self, bool) {
        // `f16::from_f64` rounds twice. Rounding to an odd f32 first makes the second step exact.
        let mut single = value as f32;
        if single.is_finite() && f64::from(single) != value && single.to_bits() & 1 == 0 {
            single = if f64::from(single) < value { single.next_up() } else { single.next_down() };
        }
        let rounded = f16::from_f32(single);
        (rounded, rounded.is_infinite() == value.is_infinite())
    }
    fn to<D: Number>(self) -> (D, bool) {
        D::from_float(self.to_f32().into())
    }
}

/// A `bool` as NumPy stores it: any byte but zero is true.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Flag(u8);

impl Number for Flag {
    fn from_signed(value: i64) -> (Self, bool) {
        Self::from_unsigned(value as u64)
    }
    fn from_unsigned(value: u64) -> (Self, bool) {
        (Flag((value != 0).into()), value <= 1)
    }
    fn from_float(value: f64) -> (Self, bool) {
        (Flag((value != 0.0).into()), value == 0.0 || value == 1.0)
    }
    fn to<D: Number>(self) -> (D, bool) {
        D::from_unsigned((self.0 != 0).into())
    }
}
