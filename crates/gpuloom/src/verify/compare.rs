//! Compares an array with the one that was expected.

use super::brief;
use super::figure::{Curve, Figure, Panel, Scale};
use super::tally::{Sample, Tally};
use crate::data::{ArrayView, Shape};
use crate::error::{Error, ErrorKind, Result};
use std::fmt;
use std::path::Path;

/// A number matches if `|actual - expected| <= atol + rtol * |expected|`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tolerance {
    /// By default 1e-5.
    pub rtol: f64,
    /// By default 1e-8.
    pub atol: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Tolerance { rtol: 1e-5, atol: 1e-8 }
    }
}

impl Tolerance {
    /// Refuses a part that is negative or not finite.
    pub fn check(self) -> Result<()> {
        match [("rtol", self.rtol), ("atol", self.atol)]
            .into_iter()
            .find(|part| !(0.0..f64::INFINITY).contains(&part.1))
        {
            Some((name, value)) => Err(Error::argument(format!(
                "`{name}` must be finite and not negative, but is {value}"
            ))),
            None => Ok(()),
        }
    }
}

/// How two arrays differ. A NaN is infinitely far from everything.
#[derive(Debug, Clone)]
pub struct Comparison {
    /// Whether every element matches.
    pub ok: bool,
    /// The largest difference.
    pub max_abs: f64,
    /// The largest as a fraction of the expected number, where that is not zero.
    pub max_rel: f64,
    /// The largest in steps of the coarser of the two types.
    pub max_ulp: u64,
    /// The element whose difference is the largest multiple of the one that is allowed.
    pub worst_index: Shape,
    /// How many elements don't match.
    pub mismatches: u64,
    shape: Shape,
    tolerance: Tolerance,
    tally: Tally,
    /// Where each element stands on a plot, if not at its index.
    pub(super) positions: Option<Vec<f64>>,
}

/// Compares arrays of one shape, of any types and strides, on several threads and with no copy.
///
/// ```
/// let report = gpuloom::compare(&[1.0f32, 2.5], &[1.0, 2.0], Default::default())?;
/// assert_eq!((report.ok, report.max_abs, &report.worst_index[..]), (false, 0.5, &[1][..]));
/// # Ok::<(), gpuloom::Error>(())
/// ```
pub fn compare<'a, 'b>(
    actual: impl Into<ArrayView<'a>>,
    expected: impl Into<ArrayView<'b>>,
    tolerance: Tolerance,
) -> Result<Comparison> {
    let (actual, expected) = (actual.into(), expected.into());
    let shape = actual.shape().clone();
    tolerance.check()?;
    if shape != *expected.shape() {
        return Err(Error::argument(format!(
            "can't compare shape {shape} with the expected {}",
            expected.shape()
        )));
    }
    let tally = Tally::of(&actual, &expected, tolerance)?;
    Ok(Comparison {
        ok: tally.mismatches == 0,
        max_abs: tally.largest.iter().flatten().map(|sample| sample.difference).fold(0.0, f64::max),
        max_rel: tally.max_rel,
        max_ulp: tally.max_ulp,
        worst_index: shape.unravel(tally.worst.map_or(0, |worst| worst.1.index)),
        mismatches: tally.mismatches,
        shape,
        tolerance,
        tally,
        positions: None,
    })
}

impl Comparison {
    /// An error of the kind [`ErrorKind::Mismatch`], unless it is `ok`.
    pub fn require(&self) -> Result<()> {
        self.ok.then_some(()).ok_or_else(|| Error::new(ErrorKind::Mismatch, self.to_string()))
    }

    /// Draws the differences into an `.svg` or a `.png` file: a heat map over the first two axes, or a
    /// curve if there is only one long one.
    pub fn plot(&self, path: impl AsRef<Path>) -> Result<()> {
        self.figure().save(path.as_ref())
    }

    /// The same as text.
    pub fn svg(&self) -> Result<String> {
        self.figure().svg()
    }

    fn verdict(&self) -> String {
        let (Tolerance { rtol, atol }, count) = (self.tolerance, self.shape.count());
        let within = format!("rtol {} and atol {}", brief(rtol), brief(atol));
        match self.mismatches {
            0 => format!("all {count} elements match, within {within}"),
            some => format!("{some} of {count} elements differ by more than {within}"),
        }
    }

    fn figure(&self) -> Figure<'_> {
        let Tally { cells, largest, .. } = &self.tally;
        let samples = || largest.iter().flatten();
        let curve = |name: &str, height: &dyn Fn(&Sample) -> f64| {
            let place = |index: usize| {
                self.positions.as_ref().map_or((index / cells.sides[2]) as f64, |all| all[index])
            };
            Curve {
                name: name.into(),
                points: samples().map(|sample| (place(sample.index), height(sample))).collect(),
            }
        };
        let allowed =
            |sample: &Sample| self.tolerance.atol + self.tolerance.rtol * sample.expected.abs();
        let x = if self.positions.is_some() { "x" } else { "index" };
        let panels = match cells.sides {
            [1, ..] => vec![
                Panel::Curves {
                    axes: [(x, Scale::Linear), ("value", Scale::Linear)],
                    curves: vec![
                        curve("expected", &|s| s.expected),
                        curve("actual", &|s| s.actual),
                    ],
                },
                Panel::Curves {
                    axes: [(x, Scale::Linear), ("difference", Scale::Log)],
                    curves: vec![curve("allowed", &allowed), curve("largest", &|s| s.difference)],
                },
            ],
            [rows, columns, _] => {
                let values = samples().map(|sample| sample.difference).collect();
                vec![Panel::Map { extent: [rows, columns], steps: cells.steps, values }]
            }
        };
        Figure { title: self.verdict(), panels }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.verdict())?;
        let Some((_, Sample { actual, expected, difference, .. })) = self.tally.worst else {
            return Ok(());
        };
        // With the digits of the narrowest type that holds it.
        let [actual, expected] = [actual, expected].map(|x| {
            if f64::from(x as f32) == x { format!("{:?}", x as f32) } else { format!("{x:?}") }
        });
        let (index, max_abs, max_rel) =
            (&self.worst_index, brief(self.max_abs), brief(self.max_rel));
        write!(
            f,
            "; the worst, at {index}, is {actual} for {expected}, off by {}; max_abs {max_abs}, max_rel {max_rel}",
            brief(difference)
        )
    }
}
