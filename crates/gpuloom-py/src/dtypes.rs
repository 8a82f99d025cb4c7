//! NumPy's dtypes and the library's.

use crate::errors::argument;
use gpuloom::{DType, Field, StructType};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

const MAX_NESTING: usize = 32;
const MAX_ELEMENT_BYTES: usize = 16 << 20;

/// Takes whatever `numpy.dtype` does.
pub fn from_object(object: &Bound<'_, PyAny>) -> PyResult<DType> {
    let py = object.py();
    if object.is_none() {
        return Err(crate::errors::expected("a dtype", object));
    }
    from_numpy(
        &PyArrayDescr::new(py, object)
            .map_err(|cause| crate::errors::about(py, "the dtype", cause))?,
    )
}

pub fn from_numpy(descr: &Bound<'_, PyArrayDescr>) -> PyResult<DType> {
    convert(descr, &mut 100_000, 0)
}

/// `budget` counts fields down, since a dtype may use one part of itself many times over.
fn convert(descr: &Bound<'_, PyArrayDescr>, budget: &mut usize, depth: usize) -> PyResult<DType> {
    let size = descr.itemsize();
    *budget = budget.saturating_sub(1);
    if depth > MAX_NESTING || *budget == 0 || !(1..=MAX_ELEMENT_BYTES).contains(&size) {
        return Err(argument(
            "a dtype must have 1 byte to 16 MiB, at most 100,000 fields, and nest at most 32 deep",
        ));
    } else if descr.has_subarray() {
        let base = convert(&descr.base(), budget, depth + 1)?;
        return Ok(descr
            .shape()
            .iter()
            .rev()
            .fold(base, |inner, &len| DType::Array(inner.into(), len)));
    } else if let Some(names) = descr.names() {
        let field = |name: String| {
            let (descr, offset) = descr.get_field(&name)?;
            Ok(Field { name, offset, dtype: convert(&descr, budget, depth + 1)? })
        };
        let fields = names.into_iter().map(field).collect::<PyResult<_>>()?;
        return Ok(DType::Struct(StructType { name: String::new(), size, fields }.into()));
    }
    if depth > 0 && descr.kind() == b'S' {
        return Ok(DType::Array(DType::Scalar(gpuloom::Scalar::I8).into(), size));
    }
    DType::from_numpy_kind(descr.kind().into(), size, descr.is_native_byteorder() == Some(false))
        .ok_or_else(|| {
            argument(format!("kernels have no type like `{descr}`; convert it with `astype`"))
        })
}

pub fn to_numpy<'py>(py: Python<'py>, dtype: &DType) -> PyResult<Bound<'py, PyArrayDescr>> {
    static SCALARS: [PyOnceLock<Py<PyArrayDescr>>; 12] = [const { PyOnceLock::new() }; 12];
    match dtype {
        DType::Scalar(scalar) => SCALARS[*scalar as usize]
            .get_or_try_init(py, || PyArrayDescr::new(py, scalar.numpy_name()).map(Bound::unbind))
            .map(|descr| descr.bind(py).clone()),
        DType::Complex(_) => PyArrayDescr::new(py, dtype.to_string()),
        DType::Swapped(inner) => {
            Ok(to_numpy(py, inner)?.call_method0("newbyteorder")?.cast_into()?)
        }
        DType::Vector(..) | DType::Array(..) => {
            let (mut inner, mut shape) = (dtype.for_host(), Vec::new());
            while let DType::Array(item, len) = inner {
                shape.push(len);
                inner = DType::clone(&item);
            }
            PyArrayDescr::new(py, (to_numpy(py, &inner)?, pyo3::types::PyTuple::new(py, shape)?))
        }
        DType::Struct(outer) => {
            let (spec, fields) = (PyDict::new(py), || outer.fields.iter());
            spec.set_item("names", fields().map(|field| &field.name).collect::<Vec<_>>())?;
            spec.set_item(
                "formats",
                fields().map(|field| to_numpy(py, &field.dtype)).collect::<PyResult<Vec<_>>>()?,
            )?;
            spec.set_item("offsets", fields().map(|field| field.offset).collect::<Vec<_>>())?;
            spec.set_item("itemsize", outer.size)?;
            PyArrayDescr::new(py, spec)
        }
    }
}
