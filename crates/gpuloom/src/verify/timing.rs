//! Times work at several sizes.

use super::brief;
use super::figure::{Curve, Figure, Panel, Scale};
use crate::engine::finish_everything;
use crate::error::{Error, Result};
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

const LEAST_RUNS: usize = 3;
const LEAST_TIME: Duration = Duration::from_millis(200);
const MOST_RUNS: usize = 1000;

/// Time against size.
#[derive(Debug, Clone, Default)]
pub struct Timings {
    /// What the sizes are sizes of.
    pub name: String,
    /// In the order in which they were run.
    pub sizes: Vec<f64>,
    /// For each size.
    pub seconds: Vec<f64>,
    /// Shares of that time by name, such as a pipeline's passes.
    pub parts: Vec<(String, Vec<f64>)>,
}

/// Times `run` at each size, with all the device work that it queues. A time is the median of at least
/// three runs and, up to a thousand runs, a fifth of a second, after one to warm up.
pub fn bench<E: From<Error>>(
    mut run: impl FnMut(usize) -> Result<(), E>,
    sizes: &[usize],
) -> Result<Timings, E> {
    let mut timings = Timings { name: "size".into(), ..Timings::default() };
    for &size in sizes {
        let mut time = || {
            let start = Instant::now();
            run(size)?;
            finish_everything()?;
            Ok::<_, E>(start.elapsed().as_secs_f64())
        };
        time()?;
        let (started, mut times) = (Instant::now(), Vec::new());
        while times.len() < LEAST_RUNS || times.len() < MOST_RUNS && started.elapsed() < LEAST_TIME
        {
            times.push(time()?);
        }
        times.sort_by(f64::total_cmp);
        timings.sizes.push(size as f64);
        timings.seconds.push(times[times.len() / 2]);
    }
    Ok(timings)
}

/// A time with three digits and its unit, such as `12.5 µs`.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (scale, unit) = units.into_iter().find(|unit| seconds >= unit.0).unwrap_or((1e-9, "ns"));
    format!("{} {unit}", brief(seconds / scale))
}

impl Timings {
    /// Draws time and throughput against size into an `.svg` or a `.png` file.
    pub fn plot(&self, path: impl AsRef<Path>) -> Result<()> {
        self.figure().save(path.as_ref())
    }

    /// Finds, before any work is done, what would keep [`plot`](Self::plot) from writing to `path`.
    pub fn check_path(path: impl AsRef<Path>) -> Result<()> {
        super::figure::is_svg(path.as_ref()).and_then(|_| crate::files::check_creatable(path))
    }

    /// The same as text.
    pub fn svg(&self) -> Result<String> {
        self.figure().svg()
    }

    fn figure(&self) -> Figure<'_> {
        let curve = |name: &str, heights: &[f64]| {
            let mut points: Vec<_> =
                self.sizes.iter().copied().zip(heights.iter().copied()).collect();
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Curve { name: name.into(), points }
        };
        let x = (
            &*self.name,
            if self.sizes.iter().all(|&size| size > 0.0) { Scale::Log } else { Scale::Linear },
        );
        let parts = self.parts.iter().map(|(name, seconds)| curve(name, seconds));
        let rates: Vec<_> =
            self.sizes.iter().zip(&self.seconds).map(|(size, seconds)| size / seconds).collect();
        let panels = vec![
            Panel::Curves {
                axes: [x, ("seconds", Scale::Log)],
                curves: [curve("in all", &self.seconds)].into_iter().chain(parts).collect(),
            },
            Panel::Curves {
                axes: [x, (&*self.name, x.1)],
                curves: vec![curve("per second", &rates)],
            },
        ];
        Figure { title: format!("time and throughput against {}", self.name), panels }
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>12} {:>10} {:>12}", self.name, "time", "per second")?;
        (self.sizes.iter().zip(&self.seconds)).try_for_each(|(size, &seconds)| {
            write!(f, "\n{size:>12} {:>10} {:>12}", duration(seconds), brief(size / seconds))
        })
    }
}
