//! The wrappers that say what an argument is for.

use crate::errors::OrRaise;
use crate::{dtypes, values};
use pyo3::prelude::*;

/// An array that the kernel fills, and that `execute` returns. It starts as zeros.
///
/// `dtype` defaults to the parameter's own. For `float4*`, the last axis counts floats.
#[pyclass(frozen, module = "gpuloom")]
pub struct OutputBuffer {
    shape: gpuloom::Shape,
    dtype: Option<gpuloom::DType>,
}

impl OutputBuffer {
    pub fn inner(&self) -> gpuloom::OutputBuffer {
        self.dtype
            .iter()
            .cloned()
            .fold(gpuloom::OutputBuffer::new(self.shape.clone()), |out, dtype| out.dtype(dtype))
    }
}

#[pymethods]
impl OutputBuffer {
    #[new]
    #[pyo3(signature = (shape, dtype=None))]
    fn new(shape: &Bound<'_, PyAny>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        Ok(Self {
            shape: values::shape(shape, "the shape")?,
            dtype: dtype.map(dtypes::from_object).transpose()?,
        })
    }

    fn __repr__(&self) -> String {
        let dtype = self.dtype.as_ref().map(|dtype| format!(", dtype={dtype}"));
        format!("OutputBuffer({}{})", self.shape, dtype.unwrap_or_default())
    }
}

/// An array that the kernel reads, and that is updated in place.
#[pyclass(frozen, module = "gpuloom")]
pub struct InOutBuffer {
    /// The array.
    #[pyo3(get)]
    pub array: Py<PyAny>,
}

#[pymethods]
impl InOutBuffer {
    #[new]
    fn new(array: Py<PyAny>) -> Self {
        Self { array }
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("InOutBuffer({})", self.array.bind(py).repr()?))
    }
}

/// The argument for a `__local` pointer: `count` elements for each work-group.
#[pyclass(frozen, module = "gpuloom")]
pub struct Local(pub gpuloom::Local);

#[pymethods]
impl Local {
    #[new]
    fn new(count: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(gpuloom::Local(values::count(count, "the count")?)))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// The argument for a `sampler_t`.
///
/// `filter` is "linear" or "nearest". `wrap` is "clamp", "repeat" or "mirror"; the last two need
/// `normalized` coordinates, which run from 0 to 1.
#[pyclass(frozen, module = "gpuloom")]
pub struct Sampler(pub gpuloom::Sampler);

#[pymethods]
impl Sampler {
    #[new]
    #[pyo3(signature = (filter="linear", wrap="clamp", normalized=false))]
    fn new(filter: &str, wrap: &str, normalized: bool) -> PyResult<Self> {
        gpuloom::Sampler::from_words(filter, wrap, normalized).map(Self).or_raise()
    }

    fn __repr__(&self) -> String {
        let gpuloom::Sampler { filter, wrap, normalized } = self.0;
        let words = format!("filter='{filter:?}', wrap='{wrap:?}'").to_lowercase();
        format!("Sampler({words}, normalized={})", if normalized { "True" } else { "False" })
    }
}

/// Anything that is passed as it is: local memory, a sampler, or a value.
pub fn direct(object: &Bound<'_, PyAny>) -> PyResult<gpuloom::Arg<'static>> {
    Ok(if let Ok(local) = object.cast_exact::<Local>() {
        local.get().0.into()
    } else if let Ok(sampler) = object.cast_exact::<Sampler>() {
        sampler.get().0.into()
    } else {
        values::value(object)?.into()
    })
}
