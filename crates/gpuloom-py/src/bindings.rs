//! `Input`, `Output` and the like as the library's bindings, and what is said of them afterwards.

use crate::arrays::{Borrowed, HostMemory, Memory};
use crate::errors::{about, argument, expected};
use crate::{dtypes, values};
use gpuloom::{ArrayView, ArrayViewMut, Binding, DType, HostArray, Scalar, Value};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

/// A host array that a runner keeps alive.
struct Kept {
    memory: HostMemory,
    is_writable: bool,
    _owner: Py<PyAny>,
}

impl Kept {
    fn new(object: &Bound<'_, PyAny>) -> PyResult<Kept> {
        // Results in an array that was made from a list would reach nobody.
        let (array, is_own) = match Borrowed::if_array(object)? {
            Some(array) => (array, true),
            None => (Borrowed::new(object)?, false),
        };
        let Memory::Host(memory) = array.memory else {
            return Err(argument("it is on a device; a runner binds host arrays"));
        };
        Ok(Kept { memory, is_writable: array.is_writable && is_own, _owner: array.owner.unbind() })
    }
}

impl HostArray for Kept {
    fn view(&self) -> gpuloom::Result<ArrayView<'_>> {
        self.memory.view()
    }

    #[allow(unsafe_code)]
    fn view_mut(&mut self) -> Option<gpuloom::Result<ArrayViewMut<'_>>> {
        // SAFETY: it is writable, and a runner fills one array at a time, while it reads none.
        self.is_writable.then(|| unsafe { self.memory.view_mut() })
    }
}

pub fn scalar_type(dtype: &Bound<'_, PyAny>) -> PyResult<Scalar> {
    match dtypes::from_object(dtype)? {
        DType::Scalar(scalar) => Ok(scalar),
        other => Err(argument(format!("{other} is not a plain number"))),
    }
}

pub fn binding(object: &Bound<'_, PyAny>) -> PyResult<Binding<'static>> {
    if !object.is_instance(&object.py().import("gpuloom._bindings")?.getattr("Binding")?)? {
        return Err(expected("an `Input`, `Output`, `InOut`, `Temp` or `Scalar`", object));
    }
    let name: String = object
        .getattr("name")?
        .extract()
        .map_err(|cause| about(object.py(), "a binding's name", cause))?;
    settings(&name, object)
        .map_err(|cause| about(object.py(), &format!("can't bind `{name}`"), cause))
}

fn settings(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Binding<'static>> {
    let (role, settings) =
        (object.getattr("_role")?.extract::<String>()?, object.getattr("_settings")?);
    let setting = |key: &str| settings.get_item(key).ok();
    let mut binding = match &*role {
        "input" => Binding::input(name),
        "output" => Binding::output(name),
        "in_out" => Binding::in_out(name),
        "temp" => Binding::temp(name),
        _ => Binding::scalar(name),
    };
    let is_operator = setting("to_matrix").or(setting("static")).is_some();
    for (key, value) in values::items(&settings, "the settings")? {
        binding = match &*key {
            "type" => binding.convert(scalar_type(&value)?),
            "size" => binding.size(values::count(&value, "the size")?),
            "align" => binding.align(values::count(&value, "the alignment")?),
            "to_matrix" => binding.to_matrix(),
            "static" => binding.r#static(),
            _ if role == "scalar" => number(binding, &value, setting("type").is_some())?,
            _ if !is_operator && is_list_of_arrays(&value)? => binding.bind_parts(
                value.try_iter()?.map(|part| Kept::new(&part?)).collect::<PyResult<Vec<_>>>()?,
            ),
            _ => binding.bind(Kept::new(&value)?),
        };
    }
    Ok(binding)
}

fn is_list_of_arrays(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let is_list = object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>();
    Ok(is_list && (object.is_empty()? || object.get_item(0)?.len().is_ok()))
}

fn number(
    binding: Binding<'static>,
    object: &Bound<'_, PyAny>,
    has_type: bool,
) -> PyResult<Binding<'static>> {
    let binding = match values::value(object)? {
        Value::Float(number) => binding.value(number),
        Value::Int(number) if i64::try_from(number).is_ok() => binding.value(number as i64),
        Value::Int(number) if u64::try_from(number).is_ok() => binding.value(number as u64),
        _ => return Err(expected("one number of up to 64 bits", object)),
    };
    match object.getattr("dtype").ok().filter(|_| !has_type) {
        Some(dtype) => Ok(binding.convert(scalar_type(&dtype)?)),
        None => Ok(binding),
    }
}

/// A binding's part in a kernel or a copy, from `Runner.param`. By default nothing is copied.
#[pyclass(module = "gpuloom")]
pub struct Usage(pub gpuloom::Usage);

fn changed(
    mut this: PyRefMut<'_, Usage>,
    change: fn(gpuloom::Usage) -> gpuloom::Usage,
) -> PyRefMut<'_, Usage> {
    this.0 = change(this.0.clone());
    this
}

#[pymethods]
impl Usage {
    /// Copies it to the device, before the kernel.
    fn copy_to(this: PyRefMut<'_, Self>) -> PyRefMut<'_, Self> {
        changed(this, gpuloom::Usage::copy_to)
    }

    /// Copies it back, after the kernel.
    fn copy_back(this: PyRefMut<'_, Self>) -> PyRefMut<'_, Self> {
        changed(this, gpuloom::Usage::copy_back)
    }

    /// Does both.
    fn copy(this: PyRefMut<'_, Self>) -> PyRefMut<'_, Self> {
        changed(this, gpuloom::Usage::copy)
    }

    /// Does neither.
    fn no_copy(this: PyRefMut<'_, Self>) -> PyRefMut<'_, Self> {
        changed(this, gpuloom::Usage::no_copy)
    }

    fn __repr__(&self) -> String {
        format!("<{:?}>", self.0)
    }
}

pub fn usages(all: &Bound<'_, PyTuple>) -> PyResult<Vec<gpuloom::Usage>> {
    let usage = |item: Bound<'_, PyAny>| match item.cast::<Usage>() {
        Ok(usage) => Ok(usage.borrow().0.clone()),
        Err(_) => Err(expected("a `runner.param(name)`", &item)),
    };
    all.iter().map(usage).collect()
}

/// A kernel's bindings and copies, and the parameters that those give it.
#[pyclass(frozen, module = "gpuloom")]
pub struct KernelConfig(pub gpuloom::KernelConfig);

#[pymethods]
impl KernelConfig {
    /// The kernel's name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The parameters of a kernel in OCCA's notation.
    #[getter]
    fn signature(&self) -> &str {
        self.0.signature()
    }

    /// The same for a kernel in plain OpenCL C.
    #[getter]
    fn opencl_signature(&self) -> String {
        self.0.opencl_signature()
    }

    fn __repr__(&self) -> String {
        format!("<KernelConfig {}({})>", self.0.name(), self.0.signature())
    }
}

/// Copies with no kernel, for `Runner.execute_copy`.
#[pyclass(frozen, module = "gpuloom")]
pub struct CopyConfig(pub gpuloom::CopyConfig);

#[pymethods]
impl CopyConfig {
    fn __repr__(&self) -> String {
        format!("<{:?}>", self.0)
    }
}
