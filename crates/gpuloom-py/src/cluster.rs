//! An mpi4py communicator as the library's cluster.

use crate::errors::about;
use crate::guard;
use gpuloom::{Cluster, Communicator, Error, ErrorKind, Result};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// A `gpuloom._mpi.Post`.
struct Post(Py<PyAny>, (usize, usize));

impl Post {
    fn ask<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        let answer = Python::try_attach(|py| {
            call(self.0.bind(py)).map_err(|raised| {
                if raised.is_instance_of::<pyo3::exceptions::PyException>(py) {
                    return Error::new(ErrorKind::Device, format!("MPI failed: {raised}"));
                }
                crate::errors::RAISED_BY_SIGNAL.set(Some(raised));
                Error::new(ErrorKind::Interrupted, "the run was interrupted")
            })
        });
        answer.unwrap_or_else(|| Err(Error::new(ErrorKind::Device, "Python has ended")))
    }
}

impl Communicator for Post {
    fn rank_and_size(&self) -> (usize, usize) {
        self.1
    }

    fn send(&mut self, to: usize, bytes: Vec<u8>) -> Result<()> {
        self.ask(|post| post.call_method1("send", (to, PyBytes::new(post.py(), &bytes))).map(drop))
    }

    fn is_sending(&mut self) -> Result<bool> {
        self.ask(|post| post.call_method0("is_sending")?.extract())
    }

    fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        self.ask(|post| post.call_method0("receive")?.extract())
    }
}

/// Every rank makes this call.
pub fn cluster(comm: Option<&Bound<'_, PyAny>>) -> PyResult<Option<Cluster>> {
    let Some((comm, py)) = comm.map(|comm| (comm, comm.py())) else { return Ok(None) };
    let post = py
        .import("gpuloom._mpi")?
        .call_method1("Post", (comm,))
        .map_err(|cause| about(py, "`comm`", cause))?;
    let post = Post(post.clone().unbind(), post.getattr("rank_and_size")?.extract()?);
    guard::with_drivers(py, || Cluster::new(post)).map(Some)
}
