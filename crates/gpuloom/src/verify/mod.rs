//! Whether results are right, and how long they take: comparisons, timing curves and their plots.

mod compare;
mod derivative;
mod distances;
mod figure;
mod tally;
#[cfg(test)]
mod tests;
mod timing;
mod verification;

pub use compare::{Comparison, Tolerance, compare};
pub use derivative::check_derivative;
pub use timing::{Timings, bench, duration};
pub use verification::{Divergence, Verification};

/// With three significant digits.
fn brief(number: f64) -> String {
    let rounded: f64 = format!("{number:.2e}").parse().unwrap_or(number);
    match rounded.abs() {
        0.0 | 0.001..100_000.0 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}
