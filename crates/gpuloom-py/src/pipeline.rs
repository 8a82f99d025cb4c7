//! `Pipeline`.

use crate::buffer::{Buffer, Home};
use crate::errors::{about, argument, expected};
use crate::guard::{Guarded, Owner};
use crate::{ExitArguments, arrays, python_type, sources, values, workspace};
use gpuloom::{PipelineOptions, PipelineSource};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList};
use std::path::PathBuf;

impl Owner for gpuloom::Pipeline {
    const NOUN: &'static str = "pipeline";
}

/// Passes over named buffers, from a JSON file or a dict of the same form.
///
/// `params` replaces values of the description's. A dict's files are looked for in `base_dir`, and
/// any files then in the `include` folders. `p[name] = array` overwrites a buffer.
#[pyclass(frozen, weakref, module = "gpuloom")]
pub struct Pipeline(pub Guarded<gpuloom::Pipeline>);

impl Pipeline {
    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.0.with(py, |pipeline| Ok(pipeline.names().map(String::from).collect()))
    }
}

#[pymethods]
impl Pipeline {
    #[new]
    #[pyo3(signature = (source, device=None, *, params=None, base_dir=None, include=None))]
    fn new(
        source: &Bound<'_, PyAny>,
        device: Option<&Bound<'_, PyAny>>,
        params: Option<&Bound<'_, PyAny>>,
        base_dir: Option<PathBuf>,
        include: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let py = source.py();
        let source = match (source.is_instance_of::<PyDict>(), base_dir) {
            (true, base_dir) => {
                let json = python_type(py, "to_json")?.call1((source,));
                let json = json.map_err(|cause| about(py, "the pipeline", cause))?.extract()?;
                PipelineSource::Text { json, base_dir: base_dir.unwrap_or_default() }
            }
            (false, None) => PipelineSource::File(
                source.extract().map_err(|_| expected("a path or a dict", source))?,
            ),
            (false, Some(_)) => {
                return Err(argument("`base_dir` is for a dict; a file's own folder serves it"));
            }
        };
        let options = PipelineOptions {
            device: values::device(device)?,
            params: params.map(values::params).transpose()?.unwrap_or_default(),
            include: include.map(sources::folders).transpose()?.unwrap_or_default(),
            ..PipelineOptions::default()
        };
        Guarded::new(py, || gpuloom::Pipeline::with(source, options)).map(Self)
    }

    /// Its parameters. One that sizes a buffer can change only before the first run.
    #[getter]
    fn params<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        python_type(this.py(), "Params")?.call1((this,))
    }

    fn _read_params<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        values::to_dict(py, self.0.with(py, |pipeline| Ok(pipeline.params().clone()))?.iter())
    }

    fn _update_params(&self, changes: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, changes) = (changes.py(), values::params(changes)?);
        self.0.with(py, |pipeline| pipeline.set_params(&changes))
    }

    fn _remove_param(&self, name: &str) -> PyResult<bool> {
        Err(argument(format!(
            "can't remove `{name}`: a pipeline keeps the parameters that it declares"
        )))
    }

    fn __setitem__(&self, name: &str, array: &Bound<'_, PyAny>) -> PyResult<()> {
        let held = workspace::contents(name, array)?;
        let any = held.any()?;
        self.0.with(array.py(), |pipeline| pipeline.set(name, any))
    }

    fn __getitem__(this: Bound<'_, Self>, name: &str) -> PyResult<Buffer> {
        Buffer::new(this.py(), Home::Pipeline(this.unbind()), name, None)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyList::new(py, self.names(py)?)?.try_iter()
    }

    /// Queues `frames` more frames, after the `setup` passes if this is the first run.
    #[pyo3(signature = (frames=None), text_signature = "($self, frames=1)")]
    fn run(&self, py: Python<'_>, frames: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let frames =
            frames.map_or(Ok(1), |frames| values::count(frames, "the number of frames"))?;
        self.0.with(py, |pipeline| pipeline.run(frames as u64))
    }

    /// How many frames have been run.
    #[getter]
    fn frame(&self, py: Python<'_>) -> PyResult<u64> {
        self.0.with(py, |pipeline| Ok(pipeline.frame()))
    }

    /// A buffer's contents.
    fn download<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        arrays::to_numpy(py, self.0.with(py, |pipeline| pipeline.download(name))?)
    }

    /// Overwrites a buffer from a `.npy`, `.bin` or `.png` file.
    fn load(&self, py: Python<'_>, name: &str, path: PathBuf) -> PyResult<()> {
        self.0.with(py, |pipeline| pipeline.load(name, path))
    }

    /// Writes a buffer to a `.npy`, `.bin` or `.png` file, which appears whole or not at all.
    fn save(&self, py: Python<'_>, name: &str, path: PathBuf) -> PyResult<()> {
        self.0.with(py, |pipeline| pipeline.save(name, path))
    }

    /// The plan: memory, passes, transfers, and why a fast path is not taken.
    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        self.0.with(py, |pipeline| pipeline.explain())
    }

    /// Waits for all queued work, and raises any fault in it.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |pipeline| pipeline.finish())
    }

    /// Running totals of launches, builds, allocations and bytes moved.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::stats_to_python(py, self.0.with(py, |pipeline| Ok(pipeline.stats()))?)
    }

    /// The device that it is on.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::device_to_python(py, self.0.with(py, |pipeline| pipeline.device())?)
    }

    /// Waits for queued work, and frees its device memory. It can't be used afterwards.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: ExitArguments) {
        self.close(_exception.py());
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        self.0
            .with(py, |pipeline| Ok(format!("<{pipeline:?}>")))
            .unwrap_or("<Pipeline (closed)>".into())
    }
}
