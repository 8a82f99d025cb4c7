//! `Buffer`: a name in a workspace or a pipeline.

use crate::dlpack::{self, Offer};
use crate::errors::argument;
use crate::guard::with_drivers;
use crate::pipeline::Pipeline;
use crate::workspace::Workspace;
use crate::{arrays, dtypes};
use gpuloom::{Array, DType, DeviceArray, Sharing};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub enum Home {
    Workspace(Py<Workspace>),
    Pipeline(Py<Pipeline>),
}

impl Home {
    fn with<R: Send>(
        &self,
        py: Python<'_>,
        in_workspace: impl FnOnce(&mut gpuloom::Workspace) -> gpuloom::Result<R> + Send,
        in_pipeline: impl FnOnce(&mut gpuloom::Pipeline) -> gpuloom::Result<R> + Send,
    ) -> PyResult<R> {
        match self {
            Home::Workspace(home) => home.get().0.with(py, in_workspace),
            Home::Pipeline(home) => home.get().0.with(py, in_pipeline),
        }
    }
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
        self.home.with(py, |ws| self.find(ws), |pipeline| pipeline.buffer(&self.name))
    }

    fn find(&self, workspace: &gpuloom::Workspace) -> gpuloom::Result<gpuloom::Buffer> {
        match &self.view {
            Some(view) => workspace.view(&self.name, view.clone()),
            None => workspace.buffer(&self.name),
        }
    }

    pub fn share(&self, py: Python<'_>, sharing: Sharing) -> PyResult<DeviceArray> {
        self.home.with(
            py,
            |ws| ws.share(&self.find(ws)?, sharing),
            |p| p.share(&self.name, sharing),
        )
    }

    fn download(&self, py: Python<'_>) -> PyResult<Array> {
        self.home.with(py, |ws| ws.read(&self.find(ws)?), |p| p.download(&self.name))
    }

    /// A copy on its CUDA device, which outlives the workspace that makes it.
    fn duplicate(&self, py: Python<'_>) -> PyResult<DeviceArray> {
        let device = self.home.with(py, |ws| ws.device(), |pipeline| pipeline.device())?;
        let original = self.share(py, Sharing::Brief)?;
        with_drivers(py, || {
            let mut maker = gpuloom::Workspace::on(&*format!("cuda:{}", device.index))?;
            maker.set(&self.name, &original)?;
            maker.share(&maker.buffer(&self.name)?, Sharing::Lasting)
        })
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
        let Home::Workspace(home) = &self.home else {
            return Err(argument("a pipeline's buffers have the types that it declares"));
        };
        let home = Home::Workspace(home.clone_ref(py));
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
        let array = arrays::to_numpy(py, self.download(py)?)?;
        py.import("numpy")?.call_method1("asarray", (array, dtype))
    }

    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(i32, i32)> {
        let ordinal = self.home.with(py, |ws| Ok(ws.cuda_ordinal()), |p| Ok(p.cuda_ordinal()));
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
        let own = self.__dlpack_device__(py)?;
        let offer = match (dl_device.unwrap_or(own), copy) {
            ((dlpack::CPU, _), Some(false)) => {
                return Err(PyBufferError::new_err("a buffer reaches the host only as a copy"));
            }
            ((dlpack::CPU, _), _) => Offer::of_host(self.download(py)?, copy.is_some()),
            (other, _) if other != own => {
                return Err(PyBufferError::new_err(
                    "a buffer goes to no other device but the host",
                ));
            }
            (_, Some(true)) => Offer::of_cuda(self.duplicate(py)?, true)?,
            _ => Offer::of_cuda(self.share(py, Sharing::Lasting)?, false)?,
        };
        offer.export(py, max_version.is_some_and(|version| version.0 >= 1))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let form = self.describe(py).map(|buffer| format!("{} {}", buffer.dtype(), buffer.shape()));
        format!("<Buffer '{}': {}>", self.name, form.unwrap_or("gone".into()))
    }
}
