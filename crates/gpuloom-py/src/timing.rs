//! `bench`, `Timings` and `Trace`.

use crate::errors::{OrRaise, about, expected, from_library};
use crate::{guard, values};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use std::path::PathBuf;

/// What the function that is timed raised, or a fault of the work that it queued.
enum Stop {
    Raised(PyErr),
    Fault(gpuloom::Error),
}

impl From<gpuloom::Error> for Stop {
    fn from(error: gpuloom::Error) -> Stop {
        Stop::Fault(error)
    }
}

/// Times `run(size)` at each size, with all the device work that it queues.
///
/// A time is the median of at least three calls, after one to warm up.
#[pyfunction]
pub fn bench(run: Bound<'_, PyAny>, sizes: &Bound<'_, PyAny>) -> PyResult<Timings> {
    const MOST_SIZES: usize = 10_000;
    let py = run.py();
    if !run.is_callable() {
        return Err(expected("a function of a size", &run));
    }
    let sizes = sizes.try_iter().map_err(|cause| about(py, "the sizes", cause))?;
    let sizes = sizes
        .take(MOST_SIZES + 1)
        .map(|size| values::count(&size?, "a size"))
        .collect::<PyResult<Vec<_>>>()?;
    if sizes.len() > MOST_SIZES {
        return Err(crate::errors::argument(format!("there are more than {MOST_SIZES} sizes")));
    }
    let run = run.unbind();
    let call = |size| {
        Python::attach(|py| py.check_signals().and_then(|()| run.call1(py, (size,)).map(drop)))
            .map_err(Stop::Raised)
    };
    guard::with_drivers(py, || Ok(gpuloom::bench(call, &sizes)))?.map(Timings).map_err(|stop| {
        match stop {
            Stop::Raised(raised) => raised,
            Stop::Fault(error) => from_library(error),
        }
    })
}

/// Time against size. A notebook shows its plot.
#[pyclass(frozen, module = "gpuloom")]
pub struct Timings(gpuloom::Timings);

#[pymethods]
impl Timings {
    /// In the order in which they were run.
    #[getter]
    fn sizes(&self) -> Vec<usize> {
        self.0.sizes.iter().map(|&size| size as usize).collect()
    }

    /// For each size.
    #[getter]
    fn seconds(&self) -> Vec<f64> {
        self.0.seconds.clone()
    }

    /// Draws time and throughput against size into an `.svg` or a `.png` file.
    fn plot(&self, path: PathBuf) -> PyResult<()> {
        self.0.plot(path).or_raise()
    }

    fn _repr_svg_(&self) -> PyResult<String> {
        self.0.svg().or_raise()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// The passes and transfers between a `start_trace` and a `stop_trace`.
#[pyclass(frozen, module = "gpuloom")]
pub struct Trace(pub gpuloom::Trace);

#[pymethods]
impl Trace {
    /// For each pass and kind of transfer: its `name`, and its `runs`, `seconds` and `bytes` in all.
    #[getter]
    fn passes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let entries = |pass: &gpuloom::PassProfile| {
            let entries = [("name", &pass.name)].into_py_dict(py)?;
            entries.set_item("runs", pass.runs)?;
            entries.set_item("seconds", pass.seconds)?;
            entries.set_item("bytes", pass.bytes).map(|()| entries)
        };
        self.0.passes().map(entries).collect()
    }

    /// Writes it as Chrome's trace events, which Perfetto opens.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).or_raise()
    }

    fn __repr__(&self) -> String {
        let passes = self.0.passes().map(|pass| {
            format!(
                "{} {} x {}",
                pass.name,
                pass.runs,
                gpuloom::duration(pass.seconds / pass.runs as f64)
            )
        });
        format!("<Trace: {}>", passes.collect::<Vec<_>>().join(", "))
    }
}
