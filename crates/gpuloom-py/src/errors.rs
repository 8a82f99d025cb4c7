//! The library's errors as Python's exceptions.

use gpuloom::ErrorKind;
use pyo3::exceptions::{PyAssertionError, PyException, PyKeyboardInterrupt};
use pyo3::prelude::*;
use std::cell::Cell;

thread_local! {
    /// What a signal handler raised during the call that it interrupted.
    pub static RAISED_BY_SIGNAL: Cell<Option<PyErr>> = const { Cell::new(None) };
}

pub fn from_library(error: gpuloom::Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Interrupted => {
            return RAISED_BY_SIGNAL.take().unwrap_or_else(|| PyKeyboardInterrupt::new_err(()));
        }
        ErrorKind::Mismatch => return PyAssertionError::new_err(error.to_string()),
        ErrorKind::Build => "BuildError",
        ErrorKind::Argument => "ArgumentError",
        ErrorKind::Device => "DeviceError",
        ErrorKind::Pipeline => "PipelineError",
        ErrorKind::File => "FileError",
    };
    let made = Python::attach(|py| {
        let exception = crate::python_type(py, class)?.call1((error.to_string(),))?;
        if error.kind() == ErrorKind::Build {
            exception.setattr("log", error.log())?;
            exception.setattr("expanded", error.expanded())?;
        }
        Ok(PyErr::from_value(exception))
    });
    made.unwrap_or_else(|other| other)
}

pub fn argument(message: impl Into<String>) -> PyErr {
    from_library(gpuloom::Error::new(ErrorKind::Argument, message))
}

/// "expected WHAT, but got a `str`".
pub fn expected(what: &str, got: &Bound<'_, PyAny>) -> PyErr {
    let name = got.get_type().name().map_or("object".into(), |name| name.to_string());
    argument(format!("expected {what}, but got a `{name}`"))
}

/// Makes an exception that arose while converting `what` into an `ArgumentError` that names it.
pub fn about(py: Python<'_>, what: &str, cause: PyErr) -> PyErr {
    let is_ours =
        |class| crate::python_type(py, class).is_ok_and(|class| cause.is_instance(py, &class));
    if !cause.is_instance_of::<PyException>(py) || is_ours("Error") && !is_ours("ArgumentError") {
        return cause;
    }
    let error = argument(format!("{what}: {}", cause.value(py)));
    error.set_cause(py, (!is_ours("Error")).then(|| cause.clone_ref(py)));
    error
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for gpuloom::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(from_library)
    }
}
