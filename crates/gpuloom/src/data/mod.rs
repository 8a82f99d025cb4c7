//! Types, arrays, and how a host array maps onto device memory. No driver is used here.

mod array;
mod cast;
mod convert;
mod dtype;
mod element;
pub mod files;
mod layout;
mod resample;
pub(crate) mod threads;
mod value;
mod view;

pub use array::Array;
pub(crate) use array::{HostBytes, Storage};
pub(crate) use convert::Conversion;
pub use dtype::{DType, Field, Scalar, StructType};
pub(crate) use dtype::{Leaf, is_padding};
pub use element::Element;
#[doc(hidden)]
pub use element::field_type;
pub(crate) use layout::Layout;
pub(crate) use resample::resample;
pub(crate) use value::Bytes;
pub use value::Value;
pub(crate) use view::Strided;
pub use view::{ArrayView, ArrayViewMut, Shape};

/// Why a value doesn't fit a type, as a clause for the caller to put in an error.
pub(crate) type Mismatch = String;

#[cfg(test)]
mod tests;
