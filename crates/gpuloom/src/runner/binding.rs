//! A binding as the user describes it.

use super::host::{Held, HostArray};
use crate::data::{Element, Scalar, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Input,
    Output,
    InOut,
    Temp,
    Scalar,
}

/// A name for host data on the device: an array with a stretch for each partition, an operator that
/// they share, or a scalar.
#[must_use]
pub struct Binding<'a> {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) arrays: Vec<Held<'a>>,
    /// There is an array for each partition, not one for all.
    pub(super) is_list: bool,
    pub(super) value: Option<Value>,
    pub(super) device_type: Option<Scalar>,
    pub(super) size: Option<usize>,
    pub(super) alignment: Option<usize>,
    pub(super) is_matrix: bool,
    pub(super) is_static: bool,
}

impl<'a> Binding<'a> {
    fn new(name: &str, role: Role) -> Self {
        let (name, arrays) = (name.into(), Vec::new());
        Binding {
            name,
            role,
            arrays,
            is_list: false,
            value: None,
            device_type: None,
            size: None,
            alignment: None,
            is_matrix: false,
            is_static: false,
        }
    }

    /// An array that is uploaded when the device is allocated, and is `const` in signatures.
    pub fn input(name: &str) -> Self {
        Self::new(name, Role::Input)
    }

    /// An array that starts as zeros on the device.
    pub fn output(name: &str) -> Self {
        Self::new(name, Role::Output)
    }

    /// An array that is uploaded when the device is allocated, for kernels to update.
    pub fn in_out(name: &str) -> Self {
        Self::new(name, Role::InOut)
    }

    /// An array of zeros that exists only on the device. It needs a [`type`](Self::type) and a
    /// [`size`](Self::size).
    pub fn temp(name: &str) -> Self {
        Self::new(name, Role::Temp)
    }

    /// A number. It needs a [`value`](Self::value).
    pub fn scalar(name: &str) -> Self {
        Self::new(name, Role::Scalar)
    }

    /// One array for all partitions: flat, with as many values for each element, or a matrix with a
    /// column for each element.
    pub fn bind(self, array: impl HostArray + 'a) -> Self {
        Binding { arrays: vec![Box::new(array)], is_list: false, ..self }
    }

    /// An array for each partition, each as for [`bind`](Self::bind).
    pub fn bind_parts(self, parts: impl IntoIterator<Item: HostArray + 'a>) -> Self {
        Binding {
            arrays: parts.into_iter().map(|part| Box::new(part) as Held).collect(),
            is_list: true,
            ..self
        }
    }

    /// A scalar's first value, whose type it takes unless it is given another.
    pub fn value<T: Element>(self, value: T) -> Self {
        let device_type = self.device_type.or(T::dtype().as_leaf().map(|leaf| leaf.scalar));
        Binding { value: Some(Value::of(&value)), device_type, ..self }
    }

    /// The type on the device, if it is not the host's.
    pub fn convert(self, scalar: Scalar) -> Self {
        Binding { device_type: Some(scalar), ..self }
    }

    /// The same as [`convert`](Self::convert).
    pub fn r#type(self, scalar: Scalar) -> Self {
        self.convert(scalar)
    }

    /// A temporary array's number of values in all partitions together.
    pub fn size(self, values: usize) -> Self {
        Binding { size: Some(values), ..self }
    }

    /// Starts each partition at a multiple of `bytes`.
    pub fn align(self, bytes: usize) -> Self {
        Binding { alignment: Some(bytes), ..self }
    }

    /// Makes it an operator, which all partitions share, and which has `MATMUL_` macros.
    pub fn to_matrix(self) -> Self {
        Binding { is_matrix: true, ..self }
    }

    /// Makes it an operator that is embedded in the source, as `NAME[columns][rows]`.
    pub fn r#static(self) -> Self {
        Binding { is_matrix: true, is_static: true, ..self }
    }
}
