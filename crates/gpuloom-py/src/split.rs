//! `Split`.

use crate::calls::Header;
use crate::closable::Closable;
use crate::errors::OrRaise;
use crate::guard::{Guarded, Owner, Unforkable};
use crate::sources::{self, Program};
use crate::{cluster, values};
use gpuloom::{Args, Array, Convergence, Error, ErrorKind, Grid, SplitOptions};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

impl Owner for gpuloom::Split {
    const NOUN: &'static str = "split";
}

/// One kernel whose launches are shared among devices, and with `comm` among MPI's ranks.
///
/// The last axis is cut into chunks, which devices take as they become free. The result is that of
/// one launch, if work-items write distinct elements and don't read what others write.
#[pyclass(extends = Closable, frozen, module = "gpuloom")]
pub struct Split {
    split: Guarded<gpuloom::Split>,
    header: Header,
}

/// For the other ranks, which would otherwise wait for this one.
fn in_words(py: Python<'_>, raised: &PyErr) -> Error {
    Error::new(ErrorKind::Argument, raised.value(py).to_string())
}

impl Split {
    fn call<'py, T: Send>(
        &self,
        kernel_args: &Bound<'py, PyAny>,
        settings: PyResult<T>,
        execute: impl FnOnce(&mut gpuloom::Split, T, Args) -> gpuloom::Result<Option<Vec<Array>>> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut has_begun) = (kernel_args.py(), false);
        let result = settings.and_then(|settings| {
            self.header.call(kernel_args, |args| {
                has_begun = true;
                self.split
                    .with(py, |split| execute(split, settings, args))
                    .map(Option::unwrap_or_default)
            })
        });
        if let (Err(raised), false) = (&result, has_begun) {
            let error = in_words(py, raised);
            self.split.with(py, |split| Ok(split.refuse(error)))?;
        }
        result
    }
}

#[pymethods]
impl Split {
    #[new]
    #[pyo3(signature = (source, kernel=None, devices=None, comm=None, *, checked=false, **source_options), text_signature = "(source, kernel=None, devices='all', comm=None, *, checked=False, **source_options)")]
    fn new(
        source: &Bound<'_, PyAny>,
        kernel: Option<&str>,
        devices: Option<&Bound<'_, PyAny>>,
        comm: Option<&Bound<'_, PyAny>>,
        checked: bool,
        source_options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (py, cluster) = (source.py(), cluster::cluster(comm)?);
        let (source, devices) =
            (sources::source(source, source_options)?, values::devices(devices)?);
        let split = Guarded::new(py, || {
            gpuloom::Split::with(source, SplitOptions { kernel, devices, cluster, checked })
        })?;
        let header = split.with(py, |split| Ok(Header::of(split.kernel())))?;
        Ok(split.base().add_subclass(Self { header, split }))
    }

    /// As `ParallelTask.execute`. With `comm`, every rank makes the same call; rank 0 gets the
    /// result, and the others `None`.
    #[pyo3(signature = (global_size, kernel_args, local_size=None))]
    fn execute<'py>(
        &self,
        global_size: &Bound<'py, PyAny>,
        kernel_args: &Bound<'py, PyAny>,
        local_size: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.call(kernel_args, values::grid(global_size, local_size), |split, grid: Grid, args| {
            split.execute(grid, args)
        })
    }

    /// For a kernel that advances each work-item by at most `budget` steps, and marks it in `done`.
    ///
    /// Every chunk gets a short round, and unfinished ones then get longer ones on the fastest device,
    /// for at most `limit` steps in all. `kernel_args` is a dict without the budget.
    #[pyo3(signature = (global_size, kernel_args, done="finished", budget="steps", limit=None, local_size=None), text_signature = "($self, global_size, kernel_args, done='finished', budget='steps', limit=100000, local_size=None)")]
    fn converge<'py>(
        &self,
        global_size: &Bound<'py, PyAny>,
        kernel_args: &Bound<'py, PyAny>,
        done: &str,
        budget: &str,
        limit: Option<&Bound<'py, PyAny>>,
        local_size: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let limit = limit.map_or(Ok(Convergence::default().limit), |limit| {
            values::count(limit, "the limit").map(|limit| limit as u64)
        });
        let settings = limit.and_then(|limit| {
            Ok((values::grid(global_size, local_size)?, Convergence { done, budget, limit }))
        });
        self.call(kernel_args, settings, |split, (grid, how), args| split.converge(grid, args, how))
    }

    /// For each device of each rank, in the latest call: `device`, `rank`, `rows`, `chunks`, `seconds`,
    /// and the chunks' `ranges`.
    #[getter]
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let entries = |share: gpuloom::Share| {
            let entries = [("device", share.device)].into_py_dict(py)?;
            [("rank", share.rank), ("rows", share.rows), ("chunks", share.chunks.len())]
                .into_iter()
                .try_for_each(|(key, count)| entries.set_item(key, count))?;
            entries.set_item("seconds", share.seconds)?;
            entries
                .set_item(
                    "ranges",
                    Vec::from_iter(share.chunks.iter().map(|rows| (rows.start, rows.end))),
                )
                .map(|()| entries)
        };
        self.split.with(py, |split| Ok(split.report().to_vec()))?.into_iter().map(entries).collect()
    }

    /// How many work-items the latest `converge` left unfinished.
    #[getter]
    fn unfinished(&self, py: Python<'_>) -> PyResult<usize> {
        self.split.with(py, |split| Ok(split.unfinished()))
    }

    /// The kernel's name and parameters.
    #[getter]
    fn kernel<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        sources::kernel_to_python(py, self.program(py)?.0.kernel(&*self.header.name).or_raise()?)
    }

    /// The program that the kernel is in.
    #[getter]
    fn program(&self, py: Python<'_>) -> PyResult<Program> {
        self.split.with(py, |split| Ok(Program(Unforkable::new(split.program().clone()))))
    }

    /// This rank's totals over every call so far.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::stats_to_python(py, self.split.with(py, |split| Ok(split.stats()))?)
    }

    fn __repr__(&self) -> String {
        format!("<Split {}>", self.header)
    }
}
