//! A linked program, as the planner knows it.

use super::{Mode, SamplerKind};
use crate::data::Scalar;
use crate::source::Texel;
use crate::source::glsl::Output;
use crate::text::Span;
use std::any::Any;
use std::fmt::{self, Display};

pub(crate) struct Shader {
    /// The fragment or compute shader's file.
    pub name: String,
    pub interface: Interface,
    /// A fragment shader that was built as a compute shader.
    pub stores_targets: bool,
    /// Its passes write every texel of their targets, whatever was there.
    pub covers_targets: bool,
    /// Why it is not, on a device where that would be faster.
    pub why_not_compute: Option<String>,
    pub sets_point_size: bool,
    /// Whether it calls an array's `length()`.
    pub asks_lengths: bool,
    /// The names in its source, including those that the compiler dropped.
    pub mentions: Vec<String>,
    pub limits: GlLimits,
    /// The backend's own object.
    pub handle: Box<dyn Any + Send + Sync>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct GlLimits {
    pub texture_side: usize,
    pub volume_side: usize,
    pub cube_side: usize,
    pub rectangle_side: usize,
    pub layers: usize,
    pub targets: usize,
    pub groups: [usize; 3],
    pub storage_bytes: usize,
}

/// What a program uses. A texture's or a block's position in its list is its binding point.
#[derive(Debug, Default)]
pub(crate) struct Interface {
    pub uniforms: Vec<Uniform>,
    pub samplers: Vec<TextureUse>,
    pub images: Vec<TextureUse>,
    pub uniform_blocks: Vec<Block>,
    pub storage_blocks: Vec<Block>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// What a geometry shader takes, if the vertex shader feeds it.
    pub primitive: Option<Mode>,
    pub tessellates: bool,
}

/// A scalar, a vector of `rows`, or a matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct GlType {
    pub scalar: Scalar,
    pub rows: usize,
    pub columns: usize,
}

#[derive(Debug)]
pub(crate) struct Uniform {
    /// A member of a struct has a path, such as `lights[1].color`.
    pub name: String,
    pub gl_type: GlType,
    /// The elements in use, if it is an array.
    pub len: Option<usize>,
    /// Those in its declaration, if that is a plain number.
    pub declared_len: Option<usize>,
    pub location: i32,
    /// The bytes of its initialiser.
    pub initial: Option<Vec<u8>>,
    pub span: Option<Span>,
}

#[derive(Debug)]
pub(crate) struct TextureUse {
    pub name: String,
    pub texel: Texel,
    /// `None` for a plain 2-D one.
    pub kind: Option<SamplerKind>,
    /// As the source states them.
    pub binding: Option<u32>,
    pub format: Option<String>,
    pub may_write: bool,
    pub span: Option<Span>,
}

#[derive(Debug)]
pub(crate) struct Block {
    /// Its own name, then the others that it answers to.
    pub names: Vec<String>,
    /// As the source states it.
    pub binding: Option<u32>,
    /// By offset. An array of structs at its top lists only its first element.
    pub members: Vec<Member>,
    pub is_storage: bool,
    pub may_write: bool,
    pub span: Option<Span>,
}

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub name: String,
    pub gl_type: GlType,
    pub offset: usize,
    /// Length and stride. A length of zero is as long as the buffer.
    pub array: Option<(usize, usize)>,
    /// The same, for the array of structs that it is in.
    pub outer_array: Option<(usize, usize)>,
    pub matrix_stride: usize,
    pub is_row_major: bool,
}

#[derive(Debug)]
pub(crate) struct Input {
    pub name: String,
    /// An array counts as that many columns.
    pub gl_type: GlType,
    pub location: u32,
    pub span: Option<Span>,
}

impl GlType {
    pub fn numbers(self) -> usize {
        self.rows * self.columns
    }

    /// OpenGL keeps a `bool` in 32 bits.
    pub fn stored(self) -> Scalar {
        if self.scalar == Scalar::Bool { Scalar::I32 } else { self.scalar }
    }
}

impl Display for GlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.scalar.opencl_name();
        let prefix = if self.scalar == Scalar::F32 { "" } else { &name[..1] };
        match (self.columns, self.rows) {
            (1, 1) => f.write_str(name),
            (1, rows) => write!(f, "{prefix}vec{rows}"),
            (columns, rows) if columns == rows => write!(f, "{prefix}mat{rows}"),
            (columns, rows) => write!(f, "{prefix}mat{columns}x{rows}"),
        }
    }
}
