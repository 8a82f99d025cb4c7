//! How far apart the numbers of two runs are. No loop here has a branch, so that all vectorise.

use super::Tolerance;
use crate::data::Scalar;
use half::f16;
use multiversion::multiversion;

/// Infinite where one is NaN.
#[inline(always)]
pub(super) fn apart(a: f64, e: f64) -> f64 {
    if a == e { 0.0 } else { (a - e).abs().min(f64::INFINITY) }
}

/// Fills in each pair's difference, and the size of the expected number.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn measure(actual: &[f64], expected: &[f64], [differences, sizes]: [&mut [f64]; 2]) {
    for (((a, e), difference), size) in actual.iter().zip(expected).zip(differences).zip(sizes) {
        (*difference, *size) = (apart(*a, *e), e.abs());
    }
}

/// The most numbers of a type that lie from one of a pair to the other.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn most_ulps(scalar: Scalar, actual: &[f64], expected: &[f64]) -> u64 {
    #[inline(always)]
    fn most(actual: &[f64], expected: &[f64], bits: impl Fn(f64) -> i64) -> u64 {
        let mut most = 0;
        for (&a, &e) in actual.iter().zip(expected) {
            let rank = |x: f64| if x < 0.0 { -bits(x.abs()) } else { bits(x.abs()) };
            let steps = if a.is_nan() | e.is_nan() { u64::MAX } else { rank(a).abs_diff(rank(e)) };
            most = most.max(steps);
        }
        most
    }
    match scalar {
        Scalar::F16 => most(actual, expected, |x| f16::from_f64(x).to_bits().into()),
        Scalar::F32 => most(actual, expected, |x| (x as f32).to_bits().into()),
        _ => most(actual, expected, |x| x.to_bits() as i64),
    }
}

/// The largest of a run's differences, in three measures.
pub(super) struct Peaks {
    pub difference: f64,
    /// As a fraction of the expected number, where that is not zero.
    pub relative: f64,
    /// As a multiple of the one that is allowed.
    pub excess: f64,
}

/// Fills in each difference's excess, and marks those that are too large.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn judge(
    [differences, sizes]: [&[f64]; 2],
    tolerance: Tolerance,
    excesses: &mut [f64],
    is_off: &mut [bool],
) -> Peaks {
    // Floats that are not negative are ordered like their bits, whose maximum vectorises.
    let mut peaks = [0i64; 3];
    let outputs = excesses.iter_mut().zip(is_off);
    for ((&difference, &size), (excess, is_off)) in differences.iter().zip(sizes).zip(outputs) {
        let is_infinite = difference == f64::INFINITY;
        let allowed = if size.is_finite() { tolerance.atol + tolerance.rtol * size } else { 0.0 };
        let over = |unit: f64| (difference / unit).min(f64::INFINITY).abs();
        let relative = if (size > 0.0) | is_infinite { over(size) } else { 0.0 };
        *excess = if difference > 0.0 { over(allowed) } else { 0.0 };
        *is_off |= (difference > allowed) | is_infinite;
        for (peak, new) in peaks.iter_mut().zip([difference, relative, *excess]) {
            *peak = (*peak).max(new.to_bits() as i64);
        }
    }
    let [difference, relative, excess] = peaks.map(|bits| f64::from_bits(bits as u64));
    Peaks { difference, relative, excess }
}
