//! How a buffer's rows feed a vertex shader's input.

use super::{Feed, Input};
use crate::data::{DType, Mismatch, Scalar};
use crate::plan::Resource;

/// Offsets and strides are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Attribute {
    /// A matrix takes one for each column, from this one.
    pub location: u32,
    pub columns: usize,
    pub components: usize,
    /// The buffer's numbers, and the shader's.
    pub stored: Scalar,
    pub read_as: Scalar,
    pub offset: usize,
    pub stride: usize,
    pub divisor: u32,
}

/// The most that OpenGL promises.
const LONGEST_STRIDE: usize = 2048;

/// The attribute, and how many rows the buffer has. The mismatch follows the buffer's name.
pub(super) fn attribute(
    input: &Input,
    feed: &Feed,
    resource: &Resource,
) -> Result<(Attribute, usize), Mismatch> {
    let (wanted, layout, shape) = (input.gl_type, &resource.layout, &resource.shape);
    let is_struct = matches!(resource.dtype, DType::Struct(_));
    // Host elements in a row. An offset counts within all but the first axis.
    let row = match (&shape[..], feed.offset) {
        _ if is_struct => 1,
        ([] | [_], _) => {
            feed.offset.unwrap_or(0).saturating_add(feed.width.unwrap_or(wanted.numbers()))
        }
        ([_, rest @ ..], Some(_)) => rest.iter().product(),
        ([_, .., a, b], None)
            if wanted.columns > 1 && (*a, *b) == (wanted.columns, wanted.rows) =>
        {
            a * b
        }
        ([.., last], None) => *last,
    };
    let stride = (row / layout.group).saturating_mul(layout.record_bytes());
    if stride == 0 || stride > LONGEST_STRIDE || !resource.device_bytes().is_multiple_of(stride) {
        return Err(format!(
            "has shape {shape}, which is not rows of {row} numbers and up to {LONGEST_STRIDE} bytes"
        ));
    }

    let leaves = DType::Array(layout.element.clone().into(), row / layout.group).leaves();
    let offset = feed.offset.unwrap_or(0);
    let Some(first) = leaves.get(offset) else {
        return Err(format!("has rows of {} numbers, and the offset is {offset}", leaves.len()));
    };
    let follows = |(i, leaf): &(usize, &_)| {
        **leaf == crate::data::Leaf { offset: first.offset + i * first.scalar.size(), ..*first }
    };
    let adjacent = leaves[offset..].iter().enumerate().take_while(follows).count();
    let numbers = feed.width.unwrap_or(adjacent).min(wanted.numbers());
    if numbers == 0 || numbers > adjacent || wanted.columns > 1 && numbers < wanted.numbers() {
        return Err(format!("has {adjacent} numbers of one type in a row at offset {offset}"));
    }
    let (stored, read_as) = (first.scalar, wanted.scalar);
    let converts = match read_as {
        Scalar::F32 => stored.is_float() || stored.size() <= 4 && stored != Scalar::Bool,
        Scalar::F64 => stored == read_as,
        _ => !stored.is_float() && stored != Scalar::Bool && stored.always_fits(read_as),
    };
    if !converts {
        return Err(format!("holds `{}`", stored.opencl_name()));
    }
    let attribute = Attribute {
        location: input.location,
        columns: wanted.columns,
        components: numbers.min(wanted.rows),
        stored,
        read_as,
        offset: first.offset,
        stride,
        divisor: feed.divisor,
    };
    Ok((attribute, resource.device_bytes() / stride))
}

/// The type of a buffer of indices, and how many it holds.
pub(super) fn indices(resource: &Resource) -> Result<(Scalar, usize), Mismatch> {
    match resource.layout.element {
        DType::Scalar(scalar) if "iu".contains(scalar.kind()) && scalar.size() <= 4 => {
            Ok((scalar, resource.shape.count()))
        }
        ref other => Err(format!(
            "holds `{}`; indices are integers of up to 32 bits, with no gaps between them",
            other.opencl_name()
        )),
    }
}
