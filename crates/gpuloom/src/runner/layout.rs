//! Checks a binding against the partitions, and finds where its values go on the device.

use super::binding::{Binding, Role};
use super::host::Held;
use crate::data::{Array, ArrayView, DType, Layout, Mismatch, Scalar, Value};
use crate::error::{Error, Result};
use crate::source::Snippet;
use crate::source::occa::Operator;
use crate::text::is_identifier;
use indexmap::IndexMap;

/// What kernels have besides their bindings.
const TAKEN_NAMES: [&str; 4] = ["K", "NPART", "KpartMax", "int_t"];

pub(super) struct Bound<'a> {
    pub name: String,
    pub role: Role,
    pub arrays: Vec<Held<'a>>,
    pub is_list: bool,
    /// On the device.
    pub scalar: Scalar,
    pub form: Form,
    pub is_writable: bool,
}

pub(super) enum Form {
    Scalar,
    Operator(Operator),
    /// With each partition's start and then the end, and the values for each element.
    Array {
        offsets: Vec<usize>,
        values: usize,
    },
}

pub(super) fn find<'b, 'a>(
    all: &'b IndexMap<String, Bound<'a>>,
    name: &str,
) -> Result<&'b Bound<'a>> {
    all.get(name).ok_or_else(|| {
        Error::argument(format!("there is no binding `{name}`")).suggest(name, all.keys())
    })
}

pub(super) fn check_value(name: &str, value: &Value, scalar: Scalar) -> Result<()> {
    let refuse =
        |why| Error::argument(format!("scalar `{name}` is `{}`, {why}", scalar.opencl_name()));
    value.encode(&scalar.into()).map(drop).map_err(refuse)
}

impl<'a> Bound<'a> {
    pub fn new(mut binding: Binding<'a>, sizes: &[usize], int_type: Scalar) -> Result<Self> {
        let is_writable = binding.arrays.iter_mut().all(|array| array.view_mut().is_some());
        let views: Vec<_> =
            binding.arrays.iter().map(|array| array.view()).collect::<Result<_>>()?;
        let found = device_type(&binding, &views).and_then(|scalar| {
            check_settings(&binding, is_writable)?;
            let form = match binding.role {
                Role::Scalar => Form::Scalar,
                _ if binding.is_matrix => Form::Operator(operator(&binding, &views, scalar)?),
                _ => partitioned(&binding, &views, scalar, sizes, int_type)?,
            };
            Ok((scalar, form))
        });
        let Binding { name, role, is_list, value, .. } = &binding;
        let (scalar, form) =
            found.map_err(|why| Error::argument(format!("can't bind `{name}`: {why}")))?;
        value.iter().try_for_each(|value| check_value(name, value, scalar))?;
        drop(views);
        Ok(Bound {
            name: name.clone(),
            role: *role,
            is_list: *is_list,
            arrays: binding.arrays,
            scalar,
            form,
            is_writable,
        })
    }

    pub fn offsets(&self) -> Result<&[usize]> {
        match &self.form {
            Form::Array { offsets, .. } => Ok(offsets),
            _ => Err(Error::argument(format!("`{}` is not an array with partitions", self.name))),
        }
    }

    pub fn operator(&self) -> Option<&Operator> {
        if let Form::Operator(operator) = &self.form { Some(operator) } else { None }
    }

    /// The buffer that holds its values, which is also the kernels' parameter for them.
    pub fn buffer(&self) -> String {
        self.operator().map_or_else(|| format!("{}_global", self.name), Operator::param)
    }

    /// The names that it gives to kernels.
    pub fn names(&self) -> Vec<String> {
        match self.form {
            Form::Array { .. } => {
                ["_global", "_offsets", "_PART"].map(|end| self.name.clone() + end).into()
            }
            Form::Operator(_) => {
                ["", "MATMUL_", "MATMUL_ADD_"].map(|start| start.to_owned() + &self.name).into()
            }
            Form::Scalar => vec![self.name.clone()],
        }
    }
}

fn check_settings(binding: &Binding, is_writable: bool) -> Result<(), Mismatch> {
    let Binding { name, role, .. } = binding;
    let (is_scalar, is_temp, has_arrays) =
        (*role == Role::Scalar, *role == Role::Temp, binding.is_list || !binding.arrays.is_empty());
    let is_bare = is_scalar || binding.is_matrix;
    let faults = [
        (!is_identifier(name) || !name.is_ascii(), "its name is not an identifier of C"),
        (
            is_bare && (TAKEN_NAMES.contains(&&**name) || DType::from_opencl_name(name).is_some())
                || name.starts_with("gpuloom_"),
            "kernels already have that name",
        ),
        (
            is_scalar && (binding.value.is_none() || has_arrays),
            "a scalar needs a number for its first value",
        ),
        (!is_scalar && binding.value.is_some(), "only a scalar is bound to a number"),
        (is_temp && has_arrays, "a temporary array has no host data"),
        (!is_temp && !is_scalar && !has_arrays, "it is bound to no array"),
        (is_temp != binding.size.is_some(), "a temporary array, and nothing else, has a `size`"),
        (binding.is_matrix && *role != Role::Input, "only an input can be an operator"),
        (is_bare && binding.alignment.is_some(), "only an array with partitions can be aligned"),
        (
            matches!(role, Role::Output | Role::InOut) && !is_writable,
            "results can't be written to it; it needs arrays that can change",
        ),
    ];
    faults.iter().find(|fault| fault.0).map_or(Ok(()), |fault| Err(fault.1.into()))
}

fn device_type(binding: &Binding, views: &[ArrayView]) -> Result<Scalar, Mismatch> {
    let number = |view: &ArrayView| {
        view.dtype()
            .as_leaf()
            .map(|leaf| leaf.scalar)
            .ok_or_else(|| format!("it holds {}, not plain numbers", view.dtype()))
    };
    // An empty partition's type, often a default, says nothing.
    let telling = views.iter().filter(|view| {
        view.shape().count() > 0 || views.iter().all(|view| view.shape().count() == 0)
    });
    let types: Vec<Scalar> = telling.map(number).collect::<Result<_, _>>()?;
    let scalar = match (binding.device_type, &types[..]) {
        (Some(scalar), _) => scalar,
        (None, [first, rest @ ..]) if rest.iter().all(|other| other == first) => *first,
        (None, [_, ..]) => {
            return Err("its partitions differ in type; say which to `convert` them to".into());
        }
        (None, []) if binding.role == Role::Temp => {
            return Err("a temporary array needs a `type`".into());
        }
        (None, []) => Scalar::F64,
    };
    let scalar = if scalar == Scalar::Bool { Scalar::U8 } else { scalar };
    if scalar == Scalar::F16 {
        return Err("kernels can't compute with `half`; `convert` it to float32".into());
    }
    for view in views.iter().filter(|view| view.shape().count() > 0) {
        let pair = if binding.role == Role::Output { Layout::for_reading } else { Layout::new };
        let layout = pair(view.dtype(), view.shape(), &scalar.into())
            .map_err(|why| format!("it is {why}"))?;
        if binding.role != Role::Input && layout.turns_integers_into_floats() {
            return Err(format!(
                "{} can't take results of `{}`",
                view.dtype(),
                scalar.opencl_name()
            ));
        }
    }
    Ok(scalar)
}

fn operator(binding: &Binding, views: &[ArrayView], scalar: Scalar) -> Result<Operator, Mismatch> {
    let ([view], false) = (views, binding.is_list) else {
        return Err("an operator is one matrix, which all partitions share".into());
    };
    let &[rows @ 1..=usize::MAX, columns @ 1..=usize::MAX] = &view.shape()[..] else {
        return Err(format!(
            "an operator has rows and columns, and this has shape {}",
            view.shape()
        ));
    };
    let literal = binding.is_static.then(|| literal(view, scalar)).transpose()?;
    Ok(Operator { name: binding.name.clone(), scalar, rows, columns, literal })
}

/// Column by column, with the digits that give the very same numbers.
fn literal(matrix: &ArrayView, scalar: Scalar) -> Result<String, Mismatch> {
    let columns = Array::copy_of(matrix.clone().transposed()).map_err(|error| error.to_string())?;
    let (Value::List(columns), dtype) = (Value::of_array(&(&columns).into()), DType::from(scalar))
    else {
        return Ok(String::new());
    };
    let number = |value: &Value| {
        value
            .encode(&dtype)
            .map_err(|why| format!("it is to be `{}`, but was {why}", scalar.opencl_name()))?;
        Ok(match (value, scalar) {
            // Some drivers' `NAN` and `INFINITY` are no constants.
            (&Value::Float(x), _) if x.is_nan() => "(0.0f / 0.0f)".into(),
            (&Value::Float(x), _) if x.is_infinite() => format!("({:?}f / 0.0f)", x.signum()),
            (&Value::Float(x), Scalar::F32) => Snippet::from(x as f32).text().into(),
            (&Value::Float(x), _) => Snippet::from(x).text().into(),
            (_, Scalar::U64) => format!("{value}UL"),
            _ => value.to_string(),
        })
    };
    let column = |column: &Value| {
        let mut entries = Vec::new();
        column.flatten(1, &mut entries);
        Ok(format!(
            "{{{}}}",
            entries.iter().map(number).collect::<Result<Vec<String>, Mismatch>>()?.join(", ")
        ))
    };
    Ok(format!(
        "{{\n{}}}",
        columns.iter().map(column).collect::<Result<Vec<_>, Mismatch>>()?.join(",\n")
    ))
}

/// How many values an array of this shape has for each of its `elements`; `None` if it doesn't tell.
fn values_each(shape: &[usize], elements: usize) -> Result<Option<usize>, Mismatch> {
    match *shape {
        [0] if elements == 0 => Ok(None),
        [len] if elements > 0 && len.is_multiple_of(elements) => Ok(Some(len / elements)),
        [rows, columns] if columns == elements => Ok((elements > 0).then_some(rows)),
        [len] => Err(format!(
            "has {len} values, which is no whole number for each of {elements} elements"
        )),
        _ => Err(format!(
            "has shape {}, where a flat array or (values, {elements}) is needed",
            crate::Shape::from(shape)
        )),
    }
}

fn partitioned(
    binding: &Binding,
    views: &[ArrayView],
    scalar: Scalar,
    sizes: &[usize],
    int_type: Scalar,
) -> Result<Form, Mismatch> {
    let (total, mut values) = (sizes.iter().sum(), None);
    if !binding.is_list {
        let shape = views
            .first()
            .map_or_else(|| binding.size.unwrap_or(0).into(), |view| view.shape().clone());
        values = values_each(&shape, total).map_err(|why| format!("it {why}"))?;
    } else if views.len() != sizes.len() {
        return Err(format!(
            "it has {} arrays, but there are {} partitions",
            views.len(),
            sizes.len()
        ));
    }
    for (part, (view, &elements)) in views.iter().zip(sizes).enumerate().filter(|_| binding.is_list)
    {
        let own =
            values_each(view.shape(), elements).map_err(|why| format!("partition {part} {why}"))?;
        if let Some((own, earlier)) = own.zip(values).filter(|(own, earlier)| own != earlier) {
            return Err(format!(
                "partition {part} has {own} values for each element, and those before it have {earlier}"
            ));
        }
        values = values.or(own);
    }
    let unit = match binding.alignment {
        Some(bytes) if !bytes.is_power_of_two() => {
            return Err(format!("an alignment is a power of two, not {bytes}"));
        }
        bytes => (bytes.unwrap_or(1) / scalar.size()).max(1),
    };
    let (values, most) = (
        values.unwrap_or(0),
        if int_type == Scalar::I32 { i32::MAX as usize } else { isize::MAX as usize / 8 },
    );
    let mut offsets = vec![0];
    for &elements in sizes {
        let end = elements.checked_mul(values).and_then(|len| {
            len.checked_add(offsets[offsets.len() - 1])?.checked_next_multiple_of(unit)
        });
        let too_many = || {
            format!(
                "its offsets go past {most}, the most that `int_t` holds as {}",
                int_type.numpy_name()
            )
        };
        offsets.push(end.filter(|&end| end <= most).ok_or_else(too_many)?);
    }
    Ok(Form::Array { offsets, values })
}
