//! Values that are passed to a kernel directly, and their bytes on the device.

use super::cast::{Run, caster};
use super::dtype::is_padding;
use super::{ArrayView, DType, Element, Mismatch, Scalar, StructType};
use crate::error::nearest;
use smallvec::SmallVec;
use std::fmt::{self, Display};

/// The bytes of one value.
pub(crate) type Bytes = SmallVec<u8, 16>;

/// A number, vector or struct, before a kernel's signature has given it a type.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// A whole number.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// The lanes of a vector, the elements of an array, or the fields of a struct in order.
    List(Vec<Value>),
    /// The fields of a struct, by name.
    Record(Vec<(String, Value)>),
}

impl Value {
    /// The value of any [`Element`].
    pub fn of<T: Element>(element: &T) -> Value {
        Value::decode(bytemuck::bytes_of(element), &T::dtype(), false)
    }

    /// A record from names and values.
    pub fn record<'a, V: Into<Value>>(fields: impl IntoIterator<Item = (&'a str, V)>) -> Value {
        Value::Record(fields.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// An array's elements, as lists nested like its axes.
    pub fn of_array(array: &ArrayView) -> Value {
        fn nest(array: &ArrayView, axis: usize, offset: usize) -> Value {
            let Some(&len) = array.shape().get(axis) else {
                return Value::decode(&array.bytes[offset..], array.dtype(), false);
            };
            let at = |i| offset.wrapping_add_signed(array.strided.strides[axis] * i as isize);
            Value::List((0..len).map(|i| nest(array, axis + 1, at(i))).collect())
        }
        nest(array, 0, array.strided.origin)
    }

    /// Device bytes as text; a `float` shows only the digits that it has.
    pub(crate) fn show(bytes: &[u8], dtype: &DType) -> String {
        fn shorten(value: &mut Value) {
            match value {
                Value::Float(x) if f64::from(*x as f32) == *x => {
                    *x = (*x as f32).to_string().parse().unwrap_or(*x);
                }
                Value::List(items) => items.iter_mut().for_each(shorten),
                Value::Record(fields) => fields.iter_mut().for_each(|field| shorten(&mut field.1)),
                _ => {}
            }
        }
        let mut value = Value::decode(bytes, dtype, false);
        shorten(&mut value);
        value.to_string()
    }

    pub(crate) fn decode(bytes: &[u8], dtype: &DType, swapped: bool) -> Value {
        let list = |inner: &DType, count| {
            let item = |i| Value::decode(&bytes[i * inner.size()..], inner, swapped);
            Value::List((0..count).map(item).collect())
        };
        match dtype {
            DType::Scalar(scalar) => {
                let widen = |wide| {
                    let from = Run { swapped, ..Run::dense(0, *scalar) };
                    let mut out = [0; 8];
                    caster(*scalar, wide)(bytes, from, &mut out, Run::dense(0, wide), 1);
                    out
                };
                match scalar.kind() {
                    'f' => Value::Float(f64::from_ne_bytes(widen(Scalar::F64))),
                    'i' => i64::from_ne_bytes(widen(Scalar::I64)).into(),
                    _ => u64::from_ne_bytes(widen(Scalar::U64)).into(),
                }
            }
            DType::Vector(scalar, lanes) => list(&DType::Scalar(*scalar), *lanes),
            DType::Complex(scalar) => list(&DType::Scalar(*scalar), 2),
            DType::Array(inner, count) => list(inner, *count),
            DType::Swapped(inner) => Value::decode(bytes, inner, !swapped),
            DType::Struct(outer) => Value::record(outer.fields.iter().map(|field| {
                (&*field.name, Value::decode(&bytes[field.offset..], &field.dtype, swapped))
            })),
        }
    }

    /// The value as one element of type `dtype`, with zeros for padding.
    pub(crate) fn encode(&self, dtype: &DType) -> Result<Bytes, Mismatch> {
        let mut bytes = Bytes::from_iter(std::iter::repeat_n(0, dtype.size()));
        self.encode_into(dtype, &mut bytes)?;
        Ok(bytes)
    }

    fn encode_into(&self, dtype: &DType, out: &mut [u8]) -> Result<(), Mismatch> {
        let mut sequence = |items: &[Value], inner: &DType, count: usize| {
            if items.len() != count {
                return Err(format!("given {} values where {count} are needed", items.len()));
            }
            let places = out.chunks_mut(inner.size().max(1));
            items.iter().zip(places).try_for_each(|(item, out)| item.encode_into(inner, out))
        };
        match (self, dtype) {
            (Value::Int(_) | Value::Float(_), DType::Scalar(scalar)) => {
                self.encode_number(*scalar, out)
            }
            (Value::List(items), DType::Vector(scalar, 3)) if items.len() == 4 => {
                sequence(items, &DType::Scalar(*scalar), 4)
            }
            (Value::List(items), DType::Vector(scalar, lanes)) => {
                sequence(items, &DType::Scalar(*scalar), *lanes)
            }
            (Value::List(items), DType::Array(inner, count)) => sequence(items, inner, *count),
            (Value::Record(fields), DType::Vector(..)) => {
                Value::List(fields.iter().map(|f| f.1.clone()).collect()).encode_into(dtype, out)
            }
            (Value::Record(fields), DType::Struct(outer)) => encode_fields(fields, outer, out),
            (Value::List(items), DType::Struct(outer)) => match items.as_slice() {
                [only @ Value::Record(_)] => only.encode_into(dtype, out),
                _ if items.len() == outer.fields.len() => {
                    let names = outer.fields.iter().map(|field| field.name.clone());
                    encode_fields(&names.zip(items.iter().cloned()).collect::<Vec<_>>(), outer, out)
                }
                _ => encode_flat(items, dtype, out),
            },
            _ => Err(format!("given {self}")),
        }
    }

    fn encode_number(&self, scalar: Scalar, out: &mut [u8]) -> Result<(), Mismatch> {
        let (wide, bytes) = match *self {
            Value::Int(n) if i64::try_from(n).is_ok() => (Scalar::I64, (n as i64).to_ne_bytes()),
            Value::Int(n) if u64::try_from(n).is_ok() => (Scalar::U64, (n as u64).to_ne_bytes()),
            Value::Int(n) if scalar.is_float() => (Scalar::F64, (n as f64).to_ne_bytes()),
            Value::Float(x) => (Scalar::F64, x.to_ne_bytes()),
            _ => return Err(format!("given {self}, which is out of range")),
        };
        if caster(wide, scalar)(&bytes, Run::dense(0, wide), out, Run::dense(0, scalar), 1) {
            return Ok(());
        }
        Err(match self {
            Value::Float(x) if !scalar.is_float() && x.fract() != 0.0 => format!("given {self}"),
            _ => format!("given {self}, which is out of range"),
        })
    }

    /// Appends the items of lists nested up to `depth` deep.
    pub(crate) fn flatten(&self, depth: usize, flat: &mut Vec<Value>) {
        match self {
            Value::List(items) if depth > 0 => {
                items.iter().for_each(|item| item.flatten(depth - 1, flat))
            }
            _ => flat.push(self.clone()),
        }
    }

    /// This number in every place of an element of type `dtype`; any other value as it is.
    pub(crate) fn spread(&self, dtype: &DType) -> Value {
        let copies = |count, item: Value| Value::List(vec![item; count]);
        match (self, dtype) {
            (Value::List(_) | Value::Record(_), _) => self.clone(),
            (_, DType::Vector(_, lanes)) => copies(*lanes, self.clone()),
            (_, DType::Array(inner, count)) => copies(*count, self.spread(inner)),
            (_, DType::Struct(outer)) => {
                Value::record(outer.fields.iter().map(|f| (&*f.name, self.spread(&f.dtype))))
            }
            _ => self.clone(),
        }
    }
}

fn encode_fields(
    given: &[(String, Value)],
    outer: &StructType,
    out: &mut [u8],
) -> Result<(), Mismatch> {
    for (name, value) in given {
        let field = match outer.field(name) {
            Some(field) => field,
            None if is_padding(name) => continue,
            None => return Err(stray_field(name, outer)),
        };
        value.encode_into(&field.dtype, &mut out[field.offset..]).map_err(|why| {
            format!("whose field `{name}` is `{}`, {why}", field.dtype.opencl_name())
        })?;
    }
    let is_given = |name: &str| given.iter().any(|(given, _)| given == name);
    match outer.fields.iter().find(|f| !is_given(&f.name) && !outer.is_optional(f)) {
        Some(missing) => Err(format!("given no field `{}`", missing.name)),
        None => Ok(()),
    }
}

/// A struct from the flat list of its numbers.
fn encode_flat(items: &[Value], dtype: &DType, out: &mut [u8]) -> Result<(), Mismatch> {
    let leaves = dtype.leaves();
    if items.len() != leaves.len() {
        return Err(format!("given {} values where {} are needed", items.len(), leaves.len()));
    }
    (items.iter().zip(leaves))
        .try_for_each(|(item, leaf)| item.encode_into(&leaf.scalar.into(), &mut out[leaf.offset..]))
}

pub(super) fn stray_field(name: &str, outer: &StructType) -> Mismatch {
    let known: Vec<_> = outer.fields.iter().map(|field| &field.name).collect();
    let guess = nearest(name, &known).map(|near| format!(" (did you mean `{near}`?)"));
    format!("given a field `{name}` that the struct lacks{}", guess.unwrap_or_default())
}

/// Reads a number, or several with commas between them.
impl std::str::FromStr for Value {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Value> {
        if text.contains(',') {
            return text.split(',').map(str::parse).collect::<crate::Result<_>>().map(Value::List);
        }
        let text = text.trim();
        let hex = text.strip_prefix("0x").and_then(|digits| i128::from_str_radix(digits, 16).ok());
        let flag = text.parse::<bool>().ok().map(i128::from);
        let whole = text.parse().ok().or(hex).or(flag).map(Value::Int);
        // Digits that overflow to infinity were not meant as that.
        let is_meant =
            |number: &f64| number.is_finite() || !text.contains(|c: char| c.is_ascii_digit());
        whole
            .or(text.parse().ok().filter(is_meant).map(Value::Float))
            .ok_or_else(|| crate::Error::argument(format!("`{text}` is not a number")))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Int(number) => write!(f, "{number}"),
            Value::Float(number) => write!(f, "{number:?}"),
            Value::List(items) if items.len() > 16 => write!(f, "a list of {}", items.len()),
            Value::List(items) => {
                let items: Vec<_> = items.iter().map(Value::to_string).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Value::Record(fields) => {
                let fields: Vec<_> = fields.iter().map(|(k, v)| format!("{k}: {v}")).collect();
                write!(f, "{{{}}}", fields.join(", "))
            }
        }
    }
}

macro_rules! from_numbers {
    ($variant:ident($wide:ty): $($rust:ty),*) => {$(
        impl From<$rust> for Value {
            fn from(number: $rust) -> Self {
                Value::$variant(number as $wide)
            }
        }
    )*};
}

from_numbers!(Int(i128): bool, i8, u8, i16, u16, i32, u32, i64, u64, isize, usize);
from_numbers!(Float(f64): f32, f64);

impl From<half::f16> for Value {
    fn from(number: half::f16) -> Self {
        Value::Float(number.into())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Value::List(items.into_iter().map(T::into).collect())
    }
}
