//! The type of a buffer that is declared by a block's name.

use super::{Block, Member};
use crate::data::{DType, Field, Mismatch, StructType};

/// Bounds the work of describing one element.
const MOST_BYTES: usize = 1 << 20;

impl Block {
    /// An entry of a storage block's array if it holds nothing else, and otherwise the whole block.
    /// The mismatch follows the block's name.
    pub fn record(&self) -> Result<DType, Mismatch> {
        let root = |member: &Member| member.name.split('[').next().map(String::from);
        let parts: Vec<_> =
            self.members.chunk_by(|a, b| a.outer_array.is_some() && root(a) == root(b)).collect();
        let mut fields = Vec::new();
        for part in &parts {
            let (first, mut dtype) = (&part[0], entry(part));
            if let Some((len, stride)) = first.top_array() {
                if self.is_storage && parts.len() == 1 {
                    let fields = match dtype {
                        DType::Struct(inner) => inner.fields.clone(),
                        dtype => vec![Field { name: first.name.clone(), offset: 0, dtype }],
                    };
                    return self.named(fields, stride);
                } else if len == 0 {
                    return Err("has an array of no fixed length after other members".into());
                }
                dtype = array(dtype, len, stride);
            }
            let name = root(first).filter(|_| first.outer_array.is_some());
            fields.push(Field {
                name: name.unwrap_or(first.name.clone()),
                offset: first.offset,
                dtype,
            });
        }
        let end = fields.iter().map(|field| field.offset + field.dtype.size()).max().unwrap_or(0);
        self.named(fields, end.next_multiple_of(16))
    }

    fn named(&self, fields: Vec<Field>, size: usize) -> Result<DType, Mismatch> {
        if !(1..=MOST_BYTES).contains(&size) {
            return Err(format!("has {size} bytes, and a type may have 1 to {MOST_BYTES}"));
        }
        Ok(DType::Struct(StructType { name: self.names[0].clone(), size, fields }.into()))
    }
}

/// The type of one of a block's own members, without its outermost array.
fn entry(part: &[Member]) -> DType {
    let Some((_, size)) = part[0].outer_array else { return value(&part[0]) };
    let field = |member: &Member| Field {
        name: member.name.split_once('.').map_or(&*member.name, |(_, own)| own).into(),
        offset: member.offset - part[0].offset,
        dtype: member
            .array
            .iter()
            .fold(value(member), |one, &(len, stride)| array(one, len, stride)),
    };
    let fields = part.iter().map(field).collect();
    DType::Struct(StructType { name: String::new(), size, fields }.into())
}

/// A number, a vector or a matrix.
fn value(member: &Member) -> DType {
    let (gl_type, scalar) = (member.gl_type, DType::from(member.gl_type.stored()));
    match (gl_type.columns, gl_type.rows) {
        (1, 1) => scalar,
        (1, rows) => DType::Array(scalar.into(), rows),
        (_, rows) if member.is_row_major => array(scalar, rows, member.matrix_stride),
        (columns, _) => array(scalar, columns, member.matrix_stride),
    }
}

/// The padding between numbers or vectors becomes further lanes.
fn array(one: DType, len: usize, stride: usize) -> DType {
    let padded = match one {
        _ if one.size() == stride => one,
        DType::Array(lane, _) => DType::Array(lane.clone(), stride / lane.size()),
        number => DType::Array(number.clone().into(), stride / number.size()),
    };
    DType::Array(padded.into(), len)
}
