//! `Pipeline`.

use crate::buffer::{Buffer, Home};
use crate::closable::Closable;
use crate::errors::{about, argument, expected};
use crate::guard::{self, Guarded, Owner};
use crate::timing::Trace;
use crate::verify::{self, Verification};
use crate::{arrays, python_type, sources, values, workspace};
use gpuloom::{PipelineOptions, PipelineSource};
use gpuloom_view::ViewOptions;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList};
use std::path::PathBuf;

impl Owner for gpuloom::Pipeline {
    const NOUN: &'static str = "pipeline";
}

/// Passes over named buffers and textures, from a JSON file, a dict of the same form, or a GLCL2
/// script, which is executed.
///
/// `size` and `params` replace the description's. A dict's files are looked for in `base_dir`, and
/// any files then in the `include` folders. `p[name] = array` overwrites a buffer.
#[pyclass(extends = Closable, frozen, module = "gpuloom")]
pub struct Pipeline(pub Guarded<gpuloom::Pipeline>);

impl Pipeline {
    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.0.with(py, |pipeline| Ok(pipeline.names().map(String::from).collect()))
    }
}

fn width_and_height(size: &Bound<'_, PyAny>) -> PyResult<[usize; 2]> {
    values::shape(size, "a size")?[..]
        .try_into()
        .map_err(|_| expected("a width and a height", size))
}

#[pymethods]
impl Pipeline {
    #[new]
    #[pyo3(signature = (source, device=None, size=None, params=None, *, base_dir=None, include=None, checked=false, comm=None))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        source: &Bound<'_, PyAny>,
        device: Option<&Bound<'_, PyAny>>,
        size: Option<&Bound<'_, PyAny>>,
        params: Option<&Bound<'_, PyAny>>,
        base_dir: Option<PathBuf>,
        include: Option<&Bound<'_, PyAny>>,
        checked: bool,
        comm: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let py = source.py();
        let (mut source, mut base_dir, mut arrays) = (source.clone(), base_dir, PyDict::new(py));
        let script = source
            .extract::<PathBuf>()
            .ok()
            .filter(|path| base_dir.is_none() && path.extension().is_some_and(|end| end == "py"));
        if let Some(script) = script {
            let load = py.import("gpuloom._glcl2")?.getattr("load")?;
            (source, arrays) = load.call1((&script, params))?.extract()?;
            base_dir = script.parent().map(PathBuf::from);
        }
        let source = match (source.is_instance_of::<PyDict>(), base_dir) {
            (true, base_dir) => {
                let json = python_type(py, "to_json")?.call1((source,));
                let json = json.map_err(|cause| about(py, "the pipeline", cause))?.extract()?;
                PipelineSource::Text { json, base_dir: base_dir.unwrap_or_default() }
            }
            (false, None) => PipelineSource::File(
                source.extract().map_err(|_| expected("a path or a dict", &source))?,
            ),
            (false, Some(_)) => {
                return Err(argument("`base_dir` is for a dict; a file's own folder serves it"));
            }
        };
        let options = PipelineOptions {
            device: values::device(device)?,
            size: size.map(width_and_height).transpose()?,
            params: params.map(values::params).transpose()?.unwrap_or_default(),
            include: include.map(sources::folders).transpose()?.unwrap_or_default(),
            checked,
            cluster: crate::cluster::cluster(comm)?,
            ..PipelineOptions::default()
        };
        let pipeline = Self(Guarded::new(py, || gpuloom::Pipeline::with(source, options))?);
        arrays
            .iter()
            .try_for_each(|(name, array)| pipeline.__setitem__(name.extract()?, &array))?;
        Ok(pipeline.0.base().add_subclass(pipeline))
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

    /// The contents of a buffer or texture.
    fn download<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        arrays::to_numpy(py, self.0.with(py, |pipeline| pipeline.download(name))?)
    }

    /// Overwrites a buffer or texture from a `.npy`, `.bin`, `.png`, `.jpg` or `.exr` file.
    fn load(&self, py: Python<'_>, name: &str, path: PathBuf) -> PyResult<()> {
        self.0.with(py, |pipeline| pipeline.load(name, path))
    }

    /// Writes a buffer or texture to such a file, which appears whole or not at all.
    fn save(&self, py: Python<'_>, name: &str, path: PathBuf) -> PyResult<()> {
        self.0.with(py, |pipeline| pipeline.save(name, path))
    }

    /// Runs `frames` frames, and saves `name` after each: to a `.gif` or an `.mp4`, or to files with
    /// the frame's number for `%04d`.
    fn record(&self, name: &str, path: PathBuf, frames: &Bound<'_, PyAny>) -> PyResult<()> {
        let count = values::count(frames, "the number of frames")?;
        self.0.with(frames.py(), |pipeline| pipeline.record(name, path, count as u64))
    }

    /// Width and height of the textures that state none.
    #[getter]
    fn size(&self, py: Python<'_>) -> PyResult<(usize, usize)> {
        self.0.with(py, |pipeline| Ok(pipeline.size().into()))
    }

    /// Changes `size`, and resamples the textures that follow it.
    fn resize(&self, width: &Bound<'_, PyAny>, height: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, width, height) =
            (width.py(), values::count(width, "a width")?, values::count(height, "a height")?);
        self.0.with(py, |pipeline| pipeline.resize(width, height))
    }

    /// Reads its files again, as the viewer does. After an error it goes on as it was.
    ///
    /// A resource whose declaration is the same keeps its contents.
    fn reload(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |pipeline| pipeline.reload())
    }

    /// Shows it in a window, until that is closed or `frames` frames have run.
    ///
    /// `show` names the picture, if not the last render target.
    #[pyo3(signature = (show=None, *, frames=None, paused=false, follow_window=false))]
    fn view(
        &self,
        py: Python<'_>,
        show: Option<String>,
        frames: Option<&Bound<'_, PyAny>>,
        paused: bool,
        follow_window: bool,
    ) -> PyResult<()> {
        let frames = frames
            .map(|frames| values::count(frames, "the number of frames"))
            .transpose()?
            .map(|count| count as u64);
        self.0.with(py, |pipeline| {
            let options = ViewOptions {
                show,
                frames,
                paused,
                follow_window,
                is_interrupted: Some(&guard::is_interrupted),
                ..<_>::default()
            };
            gpuloom_view::view(pipeline, options)
        })
    }

    /// Its current picture, for a notebook.
    fn _repr_png_(&self, py: Python<'_>) -> PyResult<Option<Vec<u8>>> {
        self.0.with(py, |pipeline| {
            let name = pipeline.choose_picture(None)?.map(String::from);
            name.map(|name| pipeline.png(&name)).transpose()
        })
    }

    /// The plan: memory, passes, transfers, and why a fast path is not taken.
    fn explain(&self, py: Python<'_>) -> PyResult<String> {
        self.0.with(py, |pipeline| pipeline.explain())
    }

    /// Waits for all queued work, and raises any fault in it.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |pipeline| pipeline.finish())
    }

    /// Writes its whole state to an `.npz` file, which appears whole or not at all.
    fn checkpoint(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.0.with(py, |pipeline| pipeline.checkpoint(path))
    }

    /// From now on, writes a checkpoint after `every` so many frames, while the run goes on, and on
    /// Ctrl-C.
    #[pyo3(signature = (path, every=None))]
    fn keep_checkpoints(
        &self,
        py: Python<'_>,
        path: PathBuf,
        every: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let frames = |every| {
            (values::count(every, "`every`")? as u64)
                .try_into()
                .map_err(|_| argument("`every` can't be 0"))
        };
        let every = every.map(frames).transpose()?;
        self.0.with(py, |pipeline| pipeline.keep_checkpoints(path, every))
    }

    /// Goes on from a checkpoint. It warns if the sources have been edited since.
    fn resume(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        for notice in self.0.with(py, |pipeline| pipeline.resume(&path))? {
            py.import("warnings")?.call_method1("warn", (notice,))?;
        }
        Ok(())
    }

    /// Runs `frames` more frames, and compares them with the arrays of an `.npz` file, or pass by
    /// pass with another device.
    #[pyo3(signature = (against, frames=None, rtol=None, atol=None), text_signature = "($self, against, frames=1, rtol=1e-05, atol=1e-08)")]
    fn verify(
        &self,
        against: &Bound<'_, PyAny>,
        frames: Option<&Bound<'_, PyAny>>,
        rtol: Option<&Bound<'_, PyAny>>,
        atol: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Verification> {
        let frames =
            frames.map_or(Ok(1), |frames| values::count(frames, "the number of frames"))? as u64;
        let (py, tolerance) = (against.py(), verify::tolerance(rtol, atol)?);
        let is_arrays =
            |path: &PathBuf| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("npz"));
        if let Some(path) = against.extract().ok().filter(is_arrays) {
            return self.0.with(py, |own| own.verify(path, frames, tolerance)).map(Verification);
        }
        let device = values::device(Some(against))?
            .ok_or_else(|| expected("a device or an .npz file", against))?;
        let go_on = |_| std::ops::ControlFlow::Continue(());
        self.0
            .with(py, |pipeline| pipeline.verify_on(&device, frames, tolerance, &mut { go_on }))
            .map(Verification)
    }

    /// Starts timing each pass and transfer on the device. Traces may nest.
    fn start_trace(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |pipeline| {
            pipeline.start_trace();
            Ok(())
        })
    }

    /// Ends the latest trace.
    fn stop_trace(&self, py: Python<'_>) -> PyResult<Trace> {
        self.0.with(py, |pipeline| pipeline.stop_trace()).map(Trace)
    }

    /// Running totals of launches, builds, allocations and bytes moved.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::stats_to_python(py, self.0.with(py, |pipeline| Ok(pipeline.stats()))?)
    }

    /// The device for its kernels.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::device_to_python(py, self.0.with(py, |pipeline| pipeline.device())?)
    }

    /// The name of what runs its shaders; `None` if it has none.
    #[getter]
    fn renderer(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.0.with(py, |pipeline| Ok(pipeline.graphics().map(|info| info.renderer.clone())))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        self.0
            .with(py, |pipeline| Ok(format!("<{pipeline:?}>")))
            .unwrap_or("<Pipeline (closed)>".into())
    }
}
