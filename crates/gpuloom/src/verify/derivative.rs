//! Holds a sampled derivative against finite differences.

use super::{Comparison, Tolerance, compare};
use crate::data::{Array, ArrayView};
use crate::error::{Error, Result};

/// Samples in a difference, which is then of the fourth order.
const STENCIL: usize = 5;
const DEFAULT_RTOL: f64 = 1e-3;

/// Compares `df` with finite differences of `f`, both sampled at `x`, which rises or falls in steps of
/// any size. `rtol` is by default 1e-3, and `atol` is `rtol` times the median size of the slope, where it has one.
pub fn check_derivative<'a>(
    x: impl Into<ArrayView<'a>>,
    f: impl Into<ArrayView<'a>>,
    df: impl Into<ArrayView<'a>>,
    rtol: Option<f64>,
    atol: Option<f64>,
) -> Result<Comparison> {
    let [x, f, df] = [x.into(), f.into(), df.into()];
    if !matches!(x.shape()[..], [2..=usize::MAX])
        || f.shape() != x.shape()
        || df.shape() != x.shape()
    {
        let shapes = format!("{}, {} and {}", x.shape(), f.shape(), df.shape());
        return Err(Error::argument(format!(
            "`x`, `f` and `df` are rows of one length, at least 2, but have shapes {shapes}"
        )));
    }
    if x.dtype().as_leaf().and(f.dtype().as_leaf()).is_none() {
        let types = format!("{} and {}", x.dtype(), f.dtype());
        return Err(Error::argument(format!("`x` and `f` hold real numbers, but are {types}")));
    }
    let [x, f] = [x, f].map(|view| Array::copy_of(view)?.to_vec::<f64>());
    let (x, f) = (x?, f?);
    let is_ordered = x.is_sorted_by(|a, b| a < b) || x.is_sorted_by(|a, b| a > b);
    if !is_ordered || !x.iter().all(|x| x.is_finite()) {
        return Err(Error::argument("`x` must rise or fall throughout, and be finite"));
    }
    let slopes: Vec<f64> = (0..x.len()).map(|at| slope(&x, &f, at)).collect();
    // Beyond a cut-off, a potential is flat.
    let mut sizes: Vec<f64> =
        slopes.iter().map(|slope| slope.abs()).filter(|size| size.is_normal()).collect();
    sizes.sort_by(f64::total_cmp);
    let (rtol, median) =
        (rtol.unwrap_or(DEFAULT_RTOL), sizes.get(sizes.len() / 2).copied().unwrap_or(0.0));
    let mut comparison =
        compare(df, &slopes, Tolerance { rtol, atol: atol.unwrap_or(rtol * median) })?;
    comparison.positions = Some(x);
    Ok(comparison)
}

/// That of the polynomial through the samples around `at`.
fn slope(x: &[f64], f: &[f64], at: usize) -> f64 {
    let first = at.saturating_sub(STENCIL / 2).min(x.len().saturating_sub(STENCIL));
    let others = || (first..x.len().min(first + STENCIL)).filter(|&other| other != at);
    let term = |j: usize| {
        let weight: f64 =
            others().filter(|&k| k != j).map(|k| (x[at] - x[k]) / (x[j] - x[k])).product();
        weight * (f[j] - f[at]) / (x[j] - x[at])
    };
    others().map(term).sum()
}
