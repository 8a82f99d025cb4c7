//! `ParallelTask`.

use crate::arguments::{self, InOutBuffer, OutputBuffer};
use crate::arrays::{self, Borrowed, Memory};
use crate::errors::{OrRaise, about, expected};
use crate::guard::{Guarded, Owner, Unforkable};
use crate::sources::{self, Program};
use crate::{ExitArguments, values};
use gpuloom::{AnyArray, Arg, Args, Array, TaskOptions};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyTuple};
use smallvec::SmallVec;

impl Owner for gpuloom::ParallelTask {
    const NOUN: &'static str = "task";
}

/// One kernel, compiled now and called like a function. Threads may share it.
///
/// `source` is text or a `pathlib.Path`. `kernel` is needed only if it holds several. The source
/// options are `macros`, `functions`, `files`, `defines`, `include` and `options`.
#[pyclass(frozen, weakref, module = "gpuloom")]
pub struct ParallelTask {
    task: Guarded<gpuloom::ParallelTask>,
    name: String,
    params: Vec<gpuloom::Param>,
}

/// An argument, with whatever keeps its memory alive.
enum Held<'py> {
    Direct(Option<Arg<'static>>),
    In(Borrowed<'py>),
    InOut(Borrowed<'py>),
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
    ) -> PyResult<Self> {
        let (py, source, device) =
            (source.py(), sources::source(source, source_options)?, values::device(device)?);
        let task = Guarded::new(py, || {
            gpuloom::ParallelTask::with(
                source,
                TaskOptions { kernel, device: device.as_deref(), checked },
            )
        })?;
        let (name, params) =
            task.with(py, |task| Ok((task.kernel().name.into(), task.kernel().params.into())))?;
        Ok(Self { task, name, params })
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
        let (py, grid) = (kernel_args.py(), values::grid(global_size, local_size)?);
        let (mut names, mut held) = (Vec::new(), SmallVec::<[Held; 6]>::new());
        if kernel_args.is_instance_of::<PyList>() || kernel_args.is_instance_of::<PyTuple>() {
            for (position, object) in
                kernel_args.try_iter()?.take(self.params.len() + 1000).enumerate()
            {
                held.push(self.hold(self.params.get(position), &object?)?);
            }
        } else if kernel_args.cast::<pyo3::types::PyMapping>().is_ok() {
            for (name, object) in values::items(kernel_args, "kernel_args")? {
                held.push(self.hold(self.params.iter().find(|param| param.name == name), &object)?);
                names.push(name);
            }
        } else {
            return Err(expected("a list or a dict for kernel_args", kernel_args));
        }
        let stand_ins = separate(&mut held)?;

        let (mut args, mut names) = (Args::default(), names.into_iter());
        for argument in &mut held {
            let arg = argument.arg()?;
            args = match names.next() {
                Some(name) => args.named(name, arg),
                None => args.next(arg),
            };
        }
        let outputs: Vec<Array> = self.task.with(py, |task| task.execute(grid, args))?;
        for (original, stand_in) in stand_ins {
            original.set_item(py.Ellipsis(), stand_in)?;
        }
        let mut outputs = outputs.into_iter().map(|array| arrays::to_numpy(py, array));
        match outputs.len() {
            0 | 1 => outputs.next().unwrap_or_else(|| Ok(py.None().into_bound(py))),
            _ => Ok(PyTuple::new(py, outputs.collect::<PyResult<Vec<_>>>()?)?.into_any()),
        }
    }

    /// The kernel's name and parameters.
    #[getter]
    fn kernel<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        sources::kernel_to_python(py, self.program(py)?.0.kernel(&*self.name).or_raise()?)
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

    /// Frees its device memory. It can't be used afterwards.
    fn close(&self, py: Python<'_>) {
        self.task.close(py);
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: ExitArguments) {
        self.close(_exception.py());
    }

    fn __repr__(&self) -> String {
        let params: Vec<_> =
            self.params.iter().map(|param| format!("{} {}", param.type_name, param.name)).collect();
        format!("<ParallelTask {}({})>", self.name, params.join(", "))
    }
}

impl ParallelTask {
    /// An argument that has no parameter is left for the library to refuse.
    fn hold<'py>(
        &self,
        param: Option<&gpuloom::Param>,
        object: &Bound<'py, PyAny>,
    ) -> PyResult<Held<'py>> {
        let Some(param) = param else { return Ok(Held::Direct(None)) };
        let is_plain = || {
            object.is_instance_of::<PyFloat>()
                || object.is_instance_of::<PyInt>()
                || object.is_none()
                || object.is_exact_instance_of::<arguments::Local>()
                || object.is_exact_instance_of::<arguments::Sampler>()
        };
        let held = if let Ok(output) = object.cast_exact::<OutputBuffer>() {
            Ok(Held::Direct(Some(output.get().inner().into())))
        } else if let Ok(in_out) = object.cast_exact::<InOutBuffer>() {
            Borrowed::writable(in_out.get().array.bind(object.py())).map(Held::InOut)
        } else if !param.takes_buffer() || is_plain() {
            arguments::direct(object).map(|arg| Held::Direct(Some(arg)))
        } else if param.type_name == "void*" {
            Borrowed::bytes(object).map(Held::In)
        } else {
            Borrowed::new(object).map(Held::In)
        };
        let what = || {
            format!(
                "kernel `{}` can't take `{}`, declared `{}`",
                self.name, param.name, param.type_name
            )
        };
        held.map_err(|cause| about(object.py(), &what(), cause))
    }
}

impl<'py> Held<'py> {
    fn arg(&mut self) -> PyResult<Arg<'_>> {
        Ok(match self {
            Held::Direct(arg) => arg.take().unwrap_or_else(|| 0.into()),
            Held::In(array) => match array.any()? {
                AnyArray::Host(view) => view.into(),
                AnyArray::Device(array) => array.into(),
            },
            Held::InOut(array) => match &array.memory {
                #[allow(unsafe_code)]
                Memory::Host(host) => {
                    // SAFETY: it was checked to be writable, and `separate` has left no other
                    // argument in its extent.
                    let view = unsafe { host.view_mut() };
                    gpuloom::InOutBuffer::new(view.or_raise()?).into()
                }
                Memory::Device(array) => gpuloom::InOutBuffer::on_device(array).into(),
            },
        })
    }

    fn host_array(&self) -> Option<(&Borrowed<'py>, &std::ops::Range<usize>)> {
        let (Held::In(array) | Held::InOut(array)) = self else { return None };
        Some((array, &array.host()?.extent))
    }
}

/// Copies each host array that lies within the extent of one that is updated, as Rust's borrows
/// and the meaning of an input both require. Returns the updated arrays that were copied, each
/// with its copy.
fn separate<'py>(held: &mut [Held<'py>]) -> PyResult<Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)>> {
    let (mut stand_ins, mut copies) = (Vec::new(), Vec::new());
    for (position, argument) in held.iter().enumerate() {
        let Some((array, extent)) = argument.host_array() else { continue };
        let is_updated = matches!(argument, Held::InOut(_));
        let updated = held[..if is_updated { position } else { held.len() }]
            .iter()
            .filter(|h| matches!(h, Held::InOut(_)));
        let overlaps = |other: &(_, &std::ops::Range<usize>)| {
            other.1.start < extent.end && extent.start < other.1.end
        };
        let neighbours: Vec<_> = updated.filter_map(Held::host_array).filter(overlaps).collect();
        if neighbours.is_empty() {
            continue;
        }
        let (numpy, original) = (array.owner.py().import("numpy")?, array.as_numpy()?);
        for (other, _) in neighbours.iter().filter(|_| is_updated) {
            if numpy.call_method1("shares_memory", (&original, other.as_numpy()?))?.is_truthy()? {
                return Err(crate::errors::argument(
                    "two InOutBuffers share elements, so it is unclear which to keep",
                ));
            }
        }
        let copy = original.call_method0("copy")?;
        let borrowed = Borrowed::new(&copy)?;
        copies
            .push((position, if is_updated { Held::InOut(borrowed) } else { Held::In(borrowed) }));
        stand_ins.extend(is_updated.then_some((original, copy)));
    }
    copies.into_iter().for_each(|(position, copy)| held[position] = copy);
    Ok(stand_ins)
}
