//! `compare`, `check_derivative`, and the reports that they and `Pipeline.verify` give.

use crate::arrays::{Borrowed, Memory};
use crate::errors::{OrRaise, about};
use crate::guard;
use gpuloom::{Array, ArrayView, Tolerance};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};
use std::path::PathBuf;

/// An array of any library, on the host.
enum OnHost<'py> {
    Itself(Borrowed<'py>),
    Copy(Array),
}

impl<'py> OnHost<'py> {
    fn new(object: &Bound<'py, PyAny>, name: &str) -> PyResult<Self> {
        let py = object.py();
        // A buffer is compared as it downloads, which may not be how it lies on the device.
        let is_buffer = object.is_instance_of::<crate::buffer::Buffer>();
        let shown = if is_buffer { object.call_method0("__array__")? } else { object.clone() };
        let held = Borrowed::new(&shown).map_err(|cause| about(py, &format!("`{name}`"), cause))?;
        match &held.memory {
            Memory::Device(array) => guard::with_drivers(py, || array.to_host()).map(OnHost::Copy),
            Memory::Host(_) => Ok(OnHost::Itself(held)),
        }
    }

    fn view(&self) -> PyResult<ArrayView<'_>> {
        match self {
            OnHost::Itself(held) => {
                held.host().map_or(Ok((&[0u8; 0]).into()), |host| host.view().or_raise())
            }
            OnHost::Copy(array) => Ok(array.into()),
        }
    }
}

fn number(object: Option<&Bound<'_, PyAny>>, name: &str) -> PyResult<Option<f64>> {
    object
        .map(|object| object.extract().map_err(|cause| about(object.py(), name, cause)))
        .transpose()
}

pub fn tolerance(
    rtol: Option<&Bound<'_, PyAny>>,
    atol: Option<&Bound<'_, PyAny>>,
) -> PyResult<Tolerance> {
    let usual = Tolerance::default();
    Ok(Tolerance {
        rtol: number(rtol, "`rtol`")?.unwrap_or(usual.rtol),
        atol: number(atol, "`atol`")?.unwrap_or(usual.atol),
    })
}

/// Compares arrays of one shape: a number matches if `|actual - expected| <= atol + rtol * |expected|`.
///
/// NaN matches nothing. Host arrays of any types and strides are read in place, on several threads.
#[pyfunction]
#[pyo3(signature = (actual, expected, rtol=None, atol=None), text_signature = "(actual, expected, rtol=1e-05, atol=1e-08)")]
pub fn compare(
    actual: &Bound<'_, PyAny>,
    expected: &Bound<'_, PyAny>,
    rtol: Option<&Bound<'_, PyAny>>,
    atol: Option<&Bound<'_, PyAny>>,
) -> PyResult<Comparison> {
    let (held, tolerance) = (
        [OnHost::new(actual, "actual")?, OnHost::new(expected, "expected")?],
        tolerance(rtol, atol)?,
    );
    let views = (held[0].view()?, held[1].view()?);
    guard::with_drivers(actual.py(), || gpuloom::compare(views.0, views.1, tolerance))
        .map(Comparison)
}

/// Compares `df` with finite differences of `f`, both sampled at `x`, in steps of any size.
///
/// `atol` is by default `rtol` times the median size of the slope.
#[pyfunction]
#[pyo3(signature = (x, f, df, rtol=None, atol=None), text_signature = "(x, f, df, rtol=0.001, atol=None)")]
pub fn check_derivative<'py>(
    x: &Bound<'py, PyAny>,
    f: &Bound<'py, PyAny>,
    df: &Bound<'py, PyAny>,
    rtol: Option<&Bound<'_, PyAny>>,
    atol: Option<&Bound<'_, PyAny>>,
) -> PyResult<Comparison> {
    let held = [OnHost::new(x, "x")?, OnHost::new(f, "f")?, OnHost::new(df, "df")?];
    let (views, rtol, atol) = (
        (held[0].view()?, held[1].view()?, held[2].view()?),
        number(rtol, "`rtol`")?,
        number(atol, "`atol`")?,
    );
    guard::with_drivers(x.py(), || gpuloom::check_derivative(views.0, views.1, views.2, rtol, atol))
        .map(Comparison)
}

/// How two arrays differ. It is true if they match, and a notebook shows its plot.
#[pyclass(frozen, module = "gpuloom")]
pub struct Comparison(gpuloom::Comparison);

#[pymethods]
impl Comparison {
    /// Whether every element matches.
    #[getter]
    fn ok(&self) -> bool {
        self.0.ok
    }

    /// The largest difference; infinite if there is a NaN.
    #[getter]
    fn max_abs(&self) -> f64 {
        self.0.max_abs
    }

    /// The largest as a fraction of the expected number, where that is not zero.
    #[getter]
    fn max_rel(&self) -> f64 {
        self.0.max_rel
    }

    /// The largest in steps of the coarser of the two types.
    #[getter]
    fn max_ulp(&self) -> u64 {
        self.0.max_ulp
    }

    /// The element whose difference is the largest multiple of the one that is allowed.
    #[getter]
    fn worst_index<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.worst_index[..])
    }

    /// How many elements don't match.
    #[getter]
    fn mismatches(&self) -> u64 {
        self.0.mismatches
    }

    /// Draws the differences, as a curve or a heat map, into an `.svg` or a `.png` file.
    fn plot(&self, path: PathBuf) -> PyResult<()> {
        self.0.plot(path).or_raise()
    }

    /// Raises `AssertionError` unless it is `ok`.
    fn require(&self) -> PyResult<()> {
        self.0.require().or_raise()
    }

    fn _repr_svg_(&self) -> PyResult<String> {
        self.0.svg().or_raise()
    }

    fn __bool__(&self) -> bool {
        self.0.ok
    }

    fn __repr__(&self) -> String {
        format!("<Comparison: {}>", self.0)
    }
}

/// A pipeline's resources, each compared with a reference. It is true if they match.
#[pyclass(frozen, module = "gpuloom")]
pub struct Verification(pub gpuloom::Verification);

#[pymethods]
impl Verification {
    /// Whether all of them match.
    #[getter]
    fn ok(&self) -> bool {
        self.0.ok()
    }

    /// A `Comparison` by name.
    #[getter]
    fn resources<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.resources.iter().map(|(name, own)| (name, Comparison(own.clone()))).into_py_dict(py)
    }

    /// Where two devices first differ: `frame` (`None` in setup), `step`, `pass` and `resource`.
    #[getter]
    fn divergence<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let Some(found) = &self.0.divergence else { return Ok(None) };
        let entries = [("frame", found.frame), ("step", found.step)].into_py_dict(py)?;
        entries.set_item("pass", &found.pass)?;
        entries.set_item("resource", &found.resource).map(|()| Some(entries))
    }

    /// Writes a page that needs no other file, with the differences plotted.
    fn report(&self, path: PathBuf) -> PyResult<()> {
        self.0.report(path).or_raise()
    }

    /// Raises `AssertionError` unless it is `ok`.
    fn require(&self) -> PyResult<()> {
        self.0.require().or_raise()
    }

    fn __bool__(&self) -> bool {
        self.0.ok()
    }

    fn __repr__(&self) -> String {
        format!("{}\n{}", self.0.verdict(), self.0)
    }
}
