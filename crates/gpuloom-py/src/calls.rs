//! The arguments and the results of a kernel that is called like a function.

use crate::arguments::{self, InOutBuffer, OutputBuffer};
use crate::arrays::{self, Borrowed, Memory};
use crate::errors::{OrRaise, about, expected};
use crate::values;
use gpuloom::{AnyArray, Arg, Args, Array, KernelInfo};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList, PyTuple};
use smallvec::SmallVec;

/// A kernel's name and parameters.
pub struct Header {
    pub name: String,
    params: Vec<gpuloom::Param>,
}

impl std::fmt::Display for Header {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let params: Vec<_> =
            self.params.iter().map(|param| format!("{} {}", param.type_name, param.name)).collect();
        write!(f, "{}({})", self.name, params.join(", "))
    }
}

/// An argument, with whatever keeps its memory alive.
enum Held<'py> {
    Direct(Option<Arg<'static>>),
    In(Borrowed<'py>),
    InOut(Borrowed<'py>),
}

impl Header {
    pub fn of(kernel: KernelInfo) -> Header {
        Header { name: kernel.name.into(), params: kernel.params.into() }
    }

    /// Gives `execute` a list or a dict of arguments, and returns its outputs as Python has them.
    pub fn call<'py>(
        &self,
        kernel_args: &Bound<'py, PyAny>,
        execute: impl FnOnce(Args) -> PyResult<Vec<Array>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = kernel_args.py();
        let (mut names, mut held) = (Vec::new(), SmallVec::<Held, 6>::new());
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
        let outputs: Vec<Array> = execute(args)?;
        for (original, stand_in) in stand_ins {
            original.set_item(py.Ellipsis(), stand_in)?;
        }
        let mut outputs = outputs.into_iter().map(|array| arrays::to_numpy(py, array));
        match outputs.len() {
            0 | 1 => outputs.next().unwrap_or_else(|| Ok(py.None().into_bound(py))),
            _ => Ok(PyTuple::new(py, outputs.collect::<PyResult<Vec<_>>>()?)?.into_any()),
        }
    }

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
