//! `ParallelTask`.

use crate::calls::Header;
use crate::closable::Closable;
use crate::errors::OrRaise;
use crate::guard::{Guarded, Owner, Unforkable};
use crate::sources::{self, Program};
use crate::values;
use gpuloom::TaskOptions;
use pyo3::prelude::*;
use pyo3::types::PyDict;

impl Owner for gpuloom::ParallelTask {
    const NOUN: &'static str = "task";
}

/// One kernel, compiled now and called like a function. Threads may share it.
///
/// `source` is text or a `pathlib.Path`. `kernel` is needed only if it holds several. The source
/// options are `macros`, `functions`, `files`, `defines`, `include` and `options`.
#[pyclass(extends = Closable, frozen, module = "gpuloom")]
pub struct ParallelTask {
    task: Guarded<gpuloom::ParallelTask>,
    header: Header,
}

#[pymethods]
impl ParallelTask {
    #[new]
    #[pyo3(signature = (source, kernel=None, device=None, *, checked=false, **source_options))]
    fn new(
        source: &Bound<'_, PyAny>,
        kernel: Option<&str>,
        device: Option<&Bound<'_, PyAny>>,
        checked: bool,
        source_options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (py, source, device) =
            (source.py(), sources::source(source, source_options)?, values::device(device)?);
        let task = Guarded::new(py, || {
            gpuloom::ParallelTask::with(
                source,
                TaskOptions { kernel, device: device.as_deref(), checked },
            )
        })?;
        let header = task.with(py, |task| Ok(Header::of(task.kernel())))?;
        Ok(task.base().add_subclass(Self { header, task }))
    }

    /// Runs exactly `global_size` work-items (an int, or up to three, x first), and waits for them.
    ///
    /// `kernel_args` is a list in the kernel's order, or a dict by name. A plain array is an input
    /// and never changes. Returns `None`, the one `OutputBuffer`'s array, or a tuple of them.
    #[pyo3(signature = (global_size, kernel_args, local_size=None))]
    fn execute<'py>(
        &self,
        global_size: &Bound<'py, PyAny>,
        kernel_args: &Bound<'py, PyAny>,
        local_size: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let grid = values::grid(global_size, local_size)?;
        self.header.call(kernel_args, |args| {
            self.task.with(kernel_args.py(), |task| task.execute(grid, args))
        })
    }

    /// The kernel's name and parameters.
    #[getter]
    fn kernel<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        sources::kernel_to_python(py, self.program(py)?.0.kernel(&*self.header.name).or_raise()?)
    }

    /// The program that the kernel is in.
    #[getter]
    fn program(&self, py: Python<'_>) -> PyResult<Program> {
        self.task.with(py, |task| Ok(Program(Unforkable::new(task.program().clone()))))
    }

    /// The device that it runs on.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::device_to_python(py, self.task.with(py, |task| task.device())?)
    }

    /// Totals over every call so far.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::stats_to_python(py, self.task.with(py, |task| Ok(task.stats()))?)
    }

    fn __repr__(&self) -> String {
        format!("<ParallelTask {}>", self.header)
    }
}
