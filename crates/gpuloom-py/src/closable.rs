//! The base of the classes that own device memory.

use crate::ExitArguments;
use crate::guard::{self, Close};
use pyo3::prelude::*;
use std::sync::Weak;

/// Owns device memory until it is closed or dropped, or its `with` block ends.
#[pyclass(frozen, subclass, weakref, module = "gpuloom._native", name = "_Closable")]
pub struct Closable(pub Weak<dyn Close>);

#[pymethods]
impl Closable {
    /// Waits for queued work, and frees its device memory. It can't be used afterwards.
    fn close(&self, py: Python<'_>) {
        self.0.upgrade().iter().for_each(|owner| guard::close(py, &**owner));
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: ExitArguments) {
        self.close(_exception.py());
    }
}
