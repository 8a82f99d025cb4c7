//! Python's numbers, sequences and mappings as values and sizes.

use crate::arrays::Borrowed;
use crate::errors::{about, argument, expected};
use crate::guard::with_drivers;
use gpuloom::{AnyArray, Grid, Params, Shape, Value};
use pyo3::prelude::*;
use pyo3::types::{
    PyComplex, PyDict, PyFloat, PyInt, PyList, PyMapping, PyRange, PyRangeMethods, PyString,
    PyTuple,
};
use smallvec::SmallVec;

const MAX_NESTING: usize = 32;
const MAX_NUMBERS: usize = 1 << 20;

/// A number, a sequence, a mapping, a dataclass or a small array.
pub fn value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    convert(object, &mut { MAX_NUMBERS }, 0)
}

fn convert(object: &Bound<'_, PyAny>, budget: &mut usize, depth: usize) -> PyResult<Value> {
    let py = object.py();
    let mut spend = |numbers: usize| {
        *budget =
            budget.checked_sub(numbers).filter(|_| depth <= MAX_NESTING).ok_or_else(|| {
                argument(format!(
                    "a value holds at most {MAX_NUMBERS} numbers, nested at most {MAX_NESTING} deep"
                ))
            })?;
        PyResult::Ok(())
    };
    spend(1)?;
    if let Ok(number) = object.cast::<PyFloat>() {
        Ok(Value::Float(number.value()))
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Value::Int).or_else(|_| object.extract().map(Value::Float))
    } else if let Ok(number) = object.cast::<PyComplex>() {
        Ok([number.real(), number.imag()].into())
    } else if object.is_instance_of::<PyList>()
        || object.is_instance_of::<PyTuple>()
        || object.is_instance_of::<PyRange>()
    {
        object
            .try_iter()?
            .map(|item| convert(&item?, budget, depth + 1))
            .collect::<PyResult<_>>()
            .map(Value::List)
    } else if object.is_instance_of::<PyString>() || object.is_none() {
        Err(expected("a number", object))
    } else if object.hasattr("__array__")? || object.hasattr("__dlpack_device__")? {
        let array = Borrowed::new(object)?;
        match array.any()? {
            AnyArray::Host(view) => {
                let entries = view
                    .shape()
                    .iter()
                    .fold(1, |count: usize, &len| count.saturating_mul(len.max(1)));
                spend(entries).map(|()| Value::of_array(&view))
            }
            AnyArray::Device(array) => {
                spend(array.shape().count())?;
                with_drivers(py, || Ok(Value::of_array(&(&array.to_host()?).into())))
            }
        }
    } else if object.hasattr("__dataclass_fields__")? {
        convert(&py.import("dataclasses")?.call_method1("asdict", (object,))?, budget, depth + 1)
    } else if object.cast::<PyMapping>().is_ok() {
        let field =
            |(name, item): (String, Bound<PyAny>)| Ok((name, convert(&item, budget, depth + 1)?));
        items(object, "a struct")?
            .into_iter()
            .map(field)
            .collect::<PyResult<_>>()
            .map(Value::Record)
    } else {
        // A `Decimal` or a `Fraction` may be whole, and too long for a float.
        let whole =
            object.call_method0("__int__").ok().filter(|whole| whole.eq(object).unwrap_or(false));
        let number = whole.as_ref().unwrap_or(object).extract().map(Value::Int);
        number
            .or_else(|_| object.extract().map(Value::Float))
            .map_err(|_| expected("a number", object))
    }
}

pub fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    Ok(match value {
        Value::Int(number) => number.into_pyobject(py)?.into_any(),
        Value::Float(number) => number.into_pyobject(py)?.into_any(),
        Value::List(items) => PyTuple::new(
            py,
            items.iter().map(|item| to_python(py, item)).collect::<PyResult<Vec<_>>>()?,
        )?
        .into_any(),
        Value::Record(fields) => {
            to_dict(py, fields.iter().map(|(name, value)| (name.as_str(), value)))?.into_any()
        }
    })
}

pub fn to_dict<'a, 'py>(
    py: Python<'py>,
    entries: impl Iterator<Item = (&'a str, &'a Value)>,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, value) in entries {
        dict.set_item(name, to_python(py, value)?)?;
    }
    Ok(dict)
}

/// The entries of a mapping whose keys are text.
pub fn items<'py>(
    mapping: &Bound<'py, PyAny>,
    what: &str,
) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
    let entries = mapping
        .cast::<PyMapping>()
        .map_err(|_| expected(&format!("a dict for {what}"), mapping))?;
    entries
        .items()?
        .extract()
        .map_err(|cause| about(mapping.py(), &format!("the names in {what}"), cause))
}

pub fn params(mapping: &Bound<'_, PyAny>) -> PyResult<Params> {
    let mut params = Params::default();
    for (name, object) in items(mapping, "the parameters")? {
        params.set(
            &name,
            value(&object)
                .map_err(|cause| about(mapping.py(), &format!("parameter `{name}`"), cause))?,
        );
    }
    Ok(params)
}

pub fn count(object: &Bound<'_, PyAny>, what: &str) -> PyResult<usize> {
    object.extract::<isize>().ok().and_then(|count| count.try_into().ok()).ok_or_else(|| {
        match object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>() {
            true => argument(format!("{what} must be an int from 0 to 2**63 - 1, but is {object}")),
            false => expected(&format!("an int for {what}"), object),
        }
    })
}

/// An int, or a sequence of them.
pub fn shape(object: &Bound<'_, PyAny>, what: &str) -> PyResult<Shape> {
    const MAX_AXES: usize = 32;
    let is_one = object.is_instance_of::<PyInt>()
        || object.is_instance_of::<PyString>()
        || object.len().is_err();
    if is_one {
        return count(object, what).map(Shape::from);
    }
    let lens =
        object.try_iter().map_err(|cause| about(object.py(), what, cause))?.take(MAX_AXES + 1);
    let lens = lens.map(|len| count(&len?, what)).collect::<PyResult<SmallVec<usize, 4>>>()?;
    match lens.len() {
        0..=MAX_AXES => Ok(lens[..].into()),
        _ => Err(argument(format!("{what} has more than {MAX_AXES} axes"))),
    }
}

/// The launch for a `range` of ids, or a tuple with some.
fn ranged_grid(global: &Bound<'_, PyAny>) -> PyResult<Option<Grid>> {
    let axes: SmallVec<_, 3> = match global.cast::<PyTuple>() {
        Ok(all) => all.iter().collect(),
        Err(_) => [global.clone()].into(),
    };
    if !axes.iter().any(|axis| axis.is_instance_of::<PyRange>()) {
        return Ok(None);
    }
    let read = |axis: &Bound<'_, PyAny>| match axis.cast::<PyRange>() {
        Ok(ids) if ids.step()? != 1 => {
            Err(argument("a range of work-items has a step of 1".to_string()))
        }
        Ok(ids) => Ok((count(&ids.getattr("start")?, "the first id")?, ids.len()?)),
        Err(_) => Ok((0, count(axis, "the global size")?)),
    };
    let (offset, sides): (Vec<_>, Vec<_>) = axes.iter().map(read).collect::<PyResult<_>>()?;
    Ok(Some(Grid::new(&sides[..]).offset(&offset[..])))
}

pub fn grid(global: &Bound<'_, PyAny>, local: Option<&Bound<'_, PyAny>>) -> PyResult<Grid> {
    let grid = match ranged_grid(global)? {
        Some(grid) => grid,
        None => Grid::new(shape(global, "the global size")?),
    };
    Ok(match local {
        Some(local) => grid.local(shape(local, "the local size")?),
        None => grid,
    })
}

/// `device=` as text: it may also be an index, or an entry of `devices()`.
pub fn device(object: Option<&Bound<'_, PyAny>>) -> PyResult<Option<String>> {
    let Some(object) = object else { return Ok(None) };
    if let Ok(text) = object.extract() {
        return Ok(Some(text));
    }
    let index =
        if object.is_instance_of::<PyDict>() { object.get_item("index")? } else { object.clone() };
    Ok(Some(count(&index, "the device")?.to_string()))
}

/// `devices=`: a list of what `device=` takes, or one of those, or `"all"`.
pub fn devices(object: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<String>> {
    match object {
        Some(list)
            if list.is_instance_of::<pyo3::types::PyList>()
                || list.is_instance_of::<pyo3::types::PyTuple>() =>
        {
            if list.is_empty()? {
                return Err(crate::errors::argument("`devices` is empty"));
            }
            list.try_iter()?
                .filter_map(|item| item.and_then(|item| device(Some(&item))).transpose())
                .collect()
        }
        one => Ok(Vec::from_iter(device(one)?)),
    }
}
