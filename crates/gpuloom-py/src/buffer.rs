//! `Buffer`: a name in a workspace or a pipeline.

use crate::errors::argument;
use crate::pipeline::Pipeline;
use crate::workspace::Workspace;
use crate::{arrays, dlpack, dtypes};
use gpuloom::{DType, DeviceArray, Sharing};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

pub enum Home {
    Workspace(Py<Workspace>),
    Pipeline(Py<Pipeline>),
}

/// A named buffer on the device. It follows its name, through swaps and replacements.
///
/// `numpy.asarray` downloads it. On CUDA, `cupy.from_dlpack` and `torch.from_dlpack` share its
/// memory, in its device type; elsewhere DLPack gives a copy on the host.
#[pyclass(frozen, module = "gpuloom")]
pub struct Buffer {
    pub home: Home,
    /// Its name.
    #[pyo3(get)]
    name: String,
    view: Option<DType>,
}

impl Buffer {
    /// Fails if there is no such buffer.
    pub fn new(py: Python<'_>, home: Home, name: &str, view: Option<DType>) -> PyResult<Self> {
        let buffer = Buffer { home, name: name.into(), view };
        buffer.describe(py).map(|_| buffer)
    }

    pub fn describe(&self, py: Python<'_>) -> PyResult<gpuloom::Buffer> {
        match (&self.home, &self.view) {
            (Home::Workspace(home), None) => home.get().0.with(py, |ws| ws.buffer(&self.name)),
            (Home::Workspace(home), Some(view)) => {
                home.get().0.with(py, |ws| ws.view(&self.name, view.clone()))
            }
            (Home::Pipeline(home), None) => {
                home.get().0.with(py, |pipeline| pipeline.buffer(&self.name))
            }
            (Home::Pipeline(_), Some(_)) => {
                Err(argument("a pipeline's buffers have the types that it declares"))
            }
        }
    }

    pub fn share(&self, py: Python<'_>, sharing: Sharing) -> PyResult<DeviceArray> {
        let buffer = self.describe(py)?;
        match &self.home {
            Home::Workspace(home) => home.get().0.with(py, |ws| ws.share(&buffer, sharing)),
            Home::Pipeline(home) => {
                home.get().0.with(py, |pipeline| pipeline.share(&self.name, sharing))
            }
        }
    }

    fn download<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let buffer = self.describe(py)?;
        let array = match &self.home {
            Home::Workspace(home) => home.get().0.with(py, |ws| ws.read(&buffer)),
            Home::Pipeline(home) => home.get().0.with(py, |pipeline| pipeline.download(&self.name)),
        };
        arrays::to_numpy(py, array?)
    }
}

#[pymethods]
impl Buffer {
    /// The lengths of its axes.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.describe(py)?.shape().iter())
    }

    /// The dtype that it downloads as; uint8 if it is untyped.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, numpy::PyArrayDescr>> {
        dtypes::to_numpy(py, self.describe(py)?.dtype())
    }

    /// Its size as a host array.
    #[getter]
    fn nbytes(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.describe(py)?.nbytes())
    }

    /// The same bytes on the device, taken as another dtype. The last axis adapts.
    fn view(&self, py: Python<'_>, dtype: &Bound<'_, PyAny>) -> PyResult<Buffer> {
        let home = match &self.home {
            Home::Workspace(home) => Home::Workspace(home.clone_ref(py)),
            Home::Pipeline(home) => Home::Pipeline(home.clone_ref(py)),
        };
        Buffer::new(py, home, &self.name, Some(dtypes::from_object(dtype)?))
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        self.describe(py)?
            .shape()
            .first()
            .copied()
            .ok_or_else(|| PyTypeError::new_err("the buffer has no axes"))
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err("a buffer reaches the host only as a copy"));
        }
        py.import("numpy")?.call_method1("asarray", (self.download(py)?, dtype))
    }

    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(i32, i32)> {
        let ordinal = match &self.home {
            Home::Workspace(home) => home.get().0.with(py, |ws| Ok(ws.cuda_ordinal())),
            Home::Pipeline(home) => home.get().0.with(py, |pipeline| Ok(pipeline.cuda_ordinal())),
        };
        Ok(ordinal?.map_or((dlpack::CPU, 0), |ordinal| (dlpack::CUDA, ordinal)))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // Sharing waits for all queued work, which orders it before any stream.
        let _ = stream;
        let (own, is_versioned) =
            (self.__dlpack_device__(py)?, max_version.is_some_and(|version| version.0 >= 1));
        match (dl_device.unwrap_or(own), copy) {
            ((dlpack::CPU, _), None | Some(true)) => {
                let (array, keywords) = (self.download(py)?, PyDict::new(py));
                // NumPy has had versioned capsules since 2.1, which also brought `unstack`.
                if is_versioned && py.import("numpy")?.hasattr("unstack")? {
                    // Writes to a copy that nobody asked for would be lost.
                    array.getattr("flags")?.setattr("writeable", copy.is_some())?;
                    keywords.set_item("max_version", max_version)?;
                }
                array.call_method("__dlpack__", (), Some(&keywords)).inspect(dlpack::mark_as_copied)
            }
            (wanted @ (dlpack::CUDA, _), None | Some(false)) if wanted == own => {
                dlpack::export(py, self.share(py, Sharing::Lasting)?, is_versioned)
            }
            _ => Err(PyBufferError::new_err(
                "a buffer is shared on its own CUDA device, or copied to the host",
            )),
        }
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let form = self.describe(py).map(|buffer| format!("{} {}", buffer.dtype(), buffer.shape()));
        format!("<Buffer '{}': {}>", self.name, form.unwrap_or("gone".into()))
    }
}
