//! Rust types that can be the elements of an array.

use super::{DType, Scalar};

/// A Rust type that kernels can read: a number, an array of them, or a struct described with
/// [`element!`](crate::element).
pub trait Element: bytemuck::Pod + Send + Sync {
    /// How the type lies in host memory.
    fn dtype() -> DType;
}

macro_rules! numbers {
    ($($rust:ty => $scalar:ident),*) => {$(
        impl Element for $rust {
            fn dtype() -> DType {
                DType::Scalar(Scalar::$scalar)
            }
        }
    )*};
}

numbers!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64);
numbers!(u64 => U64, half::f16 => F16, f32 => F32, f64 => F64);

impl<T: Element, const N: usize> Element for [T; N] {
    fn dtype() -> DType {
        DType::Array(T::dtype().into(), N)
    }
}

/// Makes a `#[repr(C)]` struct usable in arrays and as a value, by listing its fields.
///
/// Fields are matched with the kernel's struct by name, checked, and moved to wherever the device
/// compiler puts them, so the Rust struct needs no padding to suit the device.
///
/// ```
/// #[repr(C)]
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// struct Particle {
///     mass: f32,
///     position: [f32; 3],
/// }
/// gpuloom::element!(Particle { mass, position });
/// ```
#[macro_export]
macro_rules! element {
    ($name:ident { $($field:ident),+ $(,)? }) => {
        impl $crate::Element for $name {
            fn dtype() -> $crate::DType {
                // Fails to compile if a field was left out.
                let _ = |$name { $($field: _),+ }: $name| ();
                $crate::DType::Struct(::std::sync::Arc::new($crate::StructType {
                    name: stringify!($name).into(),
                    size: ::std::mem::size_of::<$name>(),
                    fields: vec![$($crate::Field {
                        name: stringify!($field).trim_start_matches("r#").into(),
                        offset: ::std::mem::offset_of!($name, $field),
                        dtype: $crate::field_type(|whole: $name| whole.$field),
                    }),+],
                }))
            }
        }

        impl From<$name> for $crate::Value {
            fn from(value: $name) -> Self {
                $crate::Value::of(&value)
            }
        }
    };
}

/// Lets [`element!`] infer a field's type.
pub fn field_type<Whole, T: Element>(_getter: fn(Whole) -> T) -> DType {
    T::dtype()
}
