//! `Workspace`.

use crate::arrays::{self, Borrowed, Memory};
use crate::buffer::{Buffer, Home};
use crate::closable::Closable;
use crate::errors::{OrRaise, about, argument, expected};
use crate::guard::{Guarded, Owner, Unforkable};
use crate::loops::{Event, Loop, Queue, Recorder};
use crate::sources::{self, Program};
use crate::timing::Trace;
use crate::{arguments, dtypes, python_type, values};
use gpuloom::{Arg, Args, Placement, QueueOptions};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyList, PyString};

impl Owner for gpuloom::Workspace {
    const NOUN: &'static str = "workspace";
}

/// Named buffers and values on one device or several, with the programs that use them.
///
/// `ws[name] = array` creates or replaces a buffer; the first kernel that uses it settles its type
/// on the device. `ws[name]` is a `Buffer`.
#[pyclass(extends = Closable, frozen, module = "gpuloom")]
pub struct Workspace(pub Guarded<gpuloom::Workspace>);

pub fn contents<'py>(name: &str, array: &Bound<'py, PyAny>) -> PyResult<Borrowed<'py>> {
    let py = array.py();
    let held = Borrowed::new(array)
        .map_err(|cause| about(py, &format!("the array for buffer `{name}`"), cause))?;
    // A buffer that lives as another type is copied as the type that it shows.
    match (array.cast_exact::<Buffer>(), &held.memory) {
        (Ok(buffer), Memory::Device(shared))
            if buffer.get().describe(py)?.dtype() != shared.dtype() =>
        {
            Borrowed::new(&array.call_method0("__array__")?)
        }
        _ => Ok(held),
    }
}

fn offset_of(offset: Option<&Bound<'_, PyAny>>) -> PyResult<usize> {
    offset.map_or(Ok(0), |offset| values::count(offset, "the offset"))
}

#[pymethods]
impl Workspace {
    #[new]
    #[pyo3(signature = (device=None, devices=None, *, checked=false))]
    fn new(
        py: Python<'_>,
        device: Option<&Bound<'_, PyAny>>,
        devices: Option<&Bound<'_, PyAny>>,
        checked: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (device, devices) = (values::device(device)?, values::devices(devices)?);
        Guarded::new(py, || {
            gpuloom::Workspace::with(gpuloom::WorkspaceOptions { device, devices, checked })
        })
        .map(|workspace| workspace.base().add_subclass(Self(workspace)))
    }

    /// A queue on one of its devices, for `launch(queue=...)`, so that independent work can overlap.
    ///
    /// Results are still those of running all launches in the order in which they are made.
    #[pyo3(signature = (device=None, out_of_order=false, timed=false))]
    fn queue(
        &self,
        py: Python<'_>,
        device: Option<&Bound<'_, PyAny>>,
        out_of_order: bool,
        timed: bool,
    ) -> PyResult<Queue> {
        let device = values::device(device)?;
        let queue = self.0.with(py, |ws| {
            ws.queue(QueueOptions { device: device.as_deref(), out_of_order, timed })
        })?;
        Ok(Queue(Unforkable::new(queue)))
    }

    /// All of its devices.
    #[getter]
    fn devices<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0
            .with(py, |ws| ws.devices())?
            .into_iter()
            .map(|device| crate::device_to_python(py, device))
            .collect()
    }

    /// Builds a source: text or a `pathlib.Path`. Its kernels replace earlier ones of their names.
    ///
    /// The source options are `macros`, `functions`, `files`, `defines`, `include` and `options`.
    #[pyo3(signature = (source, **source_options))]
    fn load(
        &self,
        source: &Bound<'_, PyAny>,
        source_options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Program> {
        let (py, source) = (source.py(), sources::source(source, source_options)?);
        self.0.with(py, |ws| ws.load(source)).map(|program| Program(Unforkable::new(program)))
    }

    /// Values for the kernel parameters of the same names.
    #[getter]
    fn params<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        python_type(this.py(), "Params")?.call1((this,))
    }

    #[setter]
    fn set_params(&self, params: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, params) = (params.py(), values::params(params)?);
        self.0.with(py, |ws| Ok(std::mem::replace(&mut ws.params, params))).map(drop)
    }

    fn _read_params<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        values::to_dict(py, self.0.with(py, |ws| Ok(ws.params.clone()))?.iter())
    }

    fn _update_params(&self, changes: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, changes) = (changes.py(), values::params(changes)?);
        self.0.with(py, |ws| {
            Ok(changes.iter().for_each(|(name, value)| _ = ws.params.set(name, value.clone())))
        })
    }

    fn _remove_param(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        self.0.with(py, |ws| Ok(ws.params.remove(name).is_some()))
    }

    fn __setitem__(&self, name: &str, array: &Bound<'_, PyAny>) -> PyResult<()> {
        let held = contents(name, array)?;
        let any = held.any()?;
        self.0.with(array.py(), |ws| ws.set(name, any))
    }

    fn __getitem__(this: Bound<'_, Self>, name: &str) -> PyResult<Buffer> {
        Buffer::new(this.py(), Home::Workspace(this.unbind()), name, None)
    }

    fn __delitem__(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.0.with(py, |ws| ws.remove(name))
    }

    fn __contains__(&self, name: &Bound<'_, PyAny>) -> PyResult<bool> {
        let Ok(text) = name.extract::<&str>() else { return Ok(false) };
        self.0.with(name.py(), |ws| Ok(ws.contains(text)))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyList::new(py, self.names(py)?)?.try_iter()
    }

    /// Creates or replaces a buffer of zeros that has this dtype on the device too.
    ///
    /// `place` is one of its devices, or `"host"` for pinned host memory.
    #[pyo3(signature = (name, shape, dtype, place=None))]
    fn create_buffer(
        &self,
        name: &str,
        shape: &Bound<'_, PyAny>,
        dtype: &Bound<'_, PyAny>,
        place: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (py, shape, dtype) =
            (shape.py(), values::shape(shape, "the shape")?, dtypes::from_object(dtype)?);
        let place = values::device(place)?;
        self.0.with(py, |ws| match place.as_deref() {
            None => ws.create_buffer(name, shape, dtype),
            Some("host") => ws.create_buffer_at(name, shape, dtype, Placement::Host),
            Some(device) => ws.create_buffer_at(name, shape, dtype, Placement::Device(device)),
        })
    }

    /// Makes untyped buffers of zeros, which any pointer can take, from `{name: nbytes}`.
    ///
    /// One that exists at that size is left alone.
    fn make_buffers(&self, sizes: &Bound<'_, PyAny>) -> PyResult<()> {
        let entries = values::items(sizes, "the sizes")?;
        let entries =
            entries.iter().map(|(name, size)| Ok((name.as_str(), values::count(size, "a size")?)));
        let entries = entries.collect::<PyResult<Vec<_>>>()?;
        self.0.with(sizes.py(), |ws| ws.make_buffers(entries))
    }

    /// Creates, grows or shrinks a buffer, keeping the contents that fit.
    ///
    /// A size of 0 releases the memory and keeps the name.
    fn ensure(&self, name: &str, nbytes: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, nbytes) = (nbytes.py(), values::count(nbytes, "the size")?);
        self.0.with(py, |ws| ws.ensure(name, nbytes))
    }

    /// Overwrites a buffer from byte `offset` of its host form on, converting to its device type.
    ///
    /// The caller may change `array` as soon as this returns.
    #[pyo3(signature = (name, array, offset=None), text_signature = "($self, name, array, offset=0)")]
    fn upload(
        &self,
        name: &str,
        array: &Bound<'_, PyAny>,
        offset: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (held, offset) = (contents(name, array)?, offset_of(offset)?);
        let any = held.any()?;
        self.0.with(array.py(), |ws| ws.upload(name, any, offset))
    }

    /// A buffer's contents from byte `offset` of its host form on, in a new array or in `out`.
    #[pyo3(signature = (name, out=None, offset=None), text_signature = "($self, name, out=None, offset=0)")]
    fn download<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        out: Option<Bound<'py, PyAny>>,
        offset: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let offset = offset_of(offset)?;
        let Some(out) = out else {
            return arrays::to_numpy(py, self.0.with(py, |ws| ws.download_from(name, offset))?);
        };
        match &Borrowed::writable(&out).map_err(|cause| about(py, "`out`", cause))?.memory {
            Memory::Host(host) => {
                // SAFETY: it was checked to be writable, and this call views no other array.
                #[allow(unsafe_code)]
                let view = unsafe { host.view_mut().or_raise()? };
                self.0.with(py, |ws| ws.download_into(name, view, offset))?;
            }
            Memory::Device(array) => {
                self.0.with(py, |ws| ws.download_to_device(name, array, offset))?
            }
        }
        Ok(out)
    }

    /// Queues a kernel, and returns an `Event` without waiting.
    ///
    /// Each parameter comes from a keyword (a value, or a buffer's name), else from the buffer or
    /// the entry in `params` that has its name. `args={...}` serves names that clash with this
    /// method's own.
    #[pyo3(
        signature = (kernel, global_size, local_size=None, queue=None, after=None, args=None, **named),
        text_signature = "($self, kernel, global_size, local_size=None, queue=None, after=(), args=None, **named)"
    )]
    #[allow(clippy::too_many_arguments)]
    fn launch(
        &self,
        kernel: &str,
        global_size: &Bound<'_, PyAny>,
        local_size: Option<&Bound<'_, PyAny>>,
        queue: Option<&Bound<'_, PyAny>>,
        after: Option<Vec<Bound<'_, Event>>>,
        args: Option<&Bound<'_, PyAny>>,
        named: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Event> {
        let (py, grid) = (global_size.py(), values::grid(global_size, local_size)?);
        let queue = queue
            .map(|queue| {
                queue.cast::<Queue>().map_err(|_| expected("one of the workspace's queues", queue))
            })
            .transpose()?
            .map(|queue| &*queue.get().0);
        let mut given = Args::default();
        for mapping in args.into_iter().chain(named.map(Bound::as_any)) {
            for (name, object) in values::items(mapping, "`args`")? {
                let refuse =
                    |cause| about(py, &format!("kernel `{kernel}` can't take `{name}`"), cause);
                let arg = self.operand(&object).map_err(refuse)?;
                given = given.named(name, arg);
            }
        }
        let after: Vec<&gpuloom::Event> =
            after.iter().flatten().map(|event| &*event.get().0).collect();
        let launch = |ws: &mut gpuloom::Workspace| match queue {
            Some(queue) => ws.launch_on(queue, &after, kernel, grid, given),
            None => after
                .iter()
                .try_for_each(|event| ws.after(event))
                .and_then(|()| ws.launch(kernel, grid, given)),
        };
        self.0.with(py, launch).map(Event::new)
    }

    /// Exchanges two buffers, with their shapes and types. Nothing is copied.
    fn swap(&self, py: Python<'_>, a: &str, b: &str) -> PyResult<()> {
        self.0.with(py, |ws| ws.swap(a, b))
    }

    /// Copies a buffer over another of the same size and device type.
    fn copy(&self, py: Python<'_>, src: &str, dst: &str) -> PyResult<()> {
        self.0.with(py, |ws| ws.copy(src, dst))
    }

    /// Fills a buffer with a number, a struct, or a row as long as its last axis.
    fn fill(&self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        let value = values::value(value)
            .map_err(|cause| about(py, &format!("can't fill `{name}`"), cause))?;
        self.0.with(py, |ws| ws.fill(name, value))
    }

    /// `with ws.record() as loop:` records launches, swaps, copies, fills and other loops.
    ///
    /// Nothing runs until `loop.run(times)`.
    fn record(this: Py<Self>) -> Loop {
        Loop::new(Recorder::Workspace(this))
    }

    /// Waits for all queued work, and raises any fault in it.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |ws| ws.finish())
    }

    /// Starts timing each pass and transfer on the device. Traces may nest.
    fn start_trace(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |ws| {
            ws.start_trace();
            Ok(())
        })
    }

    /// Ends the latest trace.
    fn stop_trace(&self, py: Python<'_>) -> PyResult<Trace> {
        self.0.with(py, |ws| ws.stop_trace()).map(Trace)
    }

    /// Running totals of launches, builds, allocations and bytes moved.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::stats_to_python(py, self.0.with(py, |ws| Ok(ws.stats()))?)
    }

    /// The device that it is on.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::device_to_python(py, self.0.with(py, |ws| ws.device())?)
    }

    /// "cuda" or "opencl": what launches its kernels, unless one has to fall back to OpenCL.
    #[getter]
    fn driver(&self, py: Python<'_>) -> PyResult<String> {
        self.0.with(py, |ws| Ok(ws.driver().to_string().to_lowercase()))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let open = self.0.with(py, |ws| {
            Ok(format!("on {}: {:?}", ws.device()?.name, ws.names().collect::<Vec<_>>()))
        });
        format!("<Workspace {}>", open.unwrap_or("(closed)".into()))
    }
}

impl Workspace {
    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.0.with(py, |ws| Ok(ws.names().map(String::from).collect()))
    }

    fn operand(&self, object: &Bound<'_, PyAny>) -> PyResult<Arg<'static>> {
        if let Ok(name) = object.cast::<PyString>() {
            return Ok(name.to_str()?.into());
        }
        match object.cast_exact::<Buffer>().map(Bound::get) {
            Ok(buffer @ Buffer { home: Home::Workspace(home), .. })
                if std::ptr::eq(home.get(), self) =>
            {
                Ok((&buffer.describe(object.py())?).into())
            }
            Ok(_) => Err(argument(
                "the buffer is not in this workspace; copy it with `ws[name] = buffer`",
            )),
            Err(_) => arguments::direct(object),
        }
    }
}
