//! What gpuloom knows of a kernel from its source.

use crate::data::DType;
use crate::text::Span;
use std::fmt::{self, Display};

#[derive(Debug, Clone)]
pub(crate) struct Signature {
    pub name: String,
    pub span: Span,
    pub params: Vec<Param>,
    pub group_use: GroupUse,
    /// It asks for the size or the offset of the launch, so it can't run in parts.
    pub reads_extent: bool,
    pub prints: bool,
    /// It has no loop and no atomic, so each work-item touches memory only a few times.
    pub is_straight: bool,
    pub has_atomics: bool,
    /// It uses a variable that outlasts a launch, of which each build has its own.
    pub keeps_state: bool,
    /// A marker in its code that nothing filled.
    pub unfilled: Option<Span>,
    /// The name of a function that it reaches and that calls itself.
    pub recursion: Option<Span>,
}

/// How much a kernel can tell about its work-group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(crate) enum GroupUse {
    #[default]
    Blind,
    /// It asks for local or group ids.
    Ids,
    /// It uses local memory or barriers.
    Cooperates,
}

/// A kernel's parameter.
#[derive(Debug, Clone)]
pub struct Param {
    /// Its name.
    pub name: String,
    /// Its type with typedefs resolved, such as `float4*`.
    pub type_name: String,
    /// The address space that it points into.
    pub space: Space,
    /// Whether it, or what it points to, is declared `const`, `__constant` or `read_only`.
    pub is_const: bool,
    pub(crate) kind: ParamKind,
    /// False only if the source shows that nothing is stored through it.
    pub(crate) may_write: bool,
    /// False only if the source shows that it is used as nothing but its declared type.
    pub(crate) may_escape: bool,
    /// True only if the source shows that work-item `i` of the first axis uses just element `i`.
    pub(crate) is_elementwise: bool,
    pub(crate) span: Span,
}

/// An OpenCL address space.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Space {
    /// A value, of which each work-item has a copy.
    #[default]
    Private,
    /// `__global`, and images.
    Global,
    /// `__constant`.
    Constant,
    /// `__local`, which a work-group shares.
    Local,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ParamKind {
    Value(DType),
    /// `None` for `void*`.
    Pointer(Option<DType>),
    /// With the size of an element.
    Local(usize),
    Image(ImageKind),
    Sampler,
    Unsupported,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ImageKind {
    /// 2 or 3.
    pub axes: usize,
    /// `None` if the kernel only asks for the image's size or format.
    pub texel: Option<Texel>,
}

/// Which of `read_imagef`, `read_imagei` and `read_imageui`, or their writing twins, is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Texel {
    Float,
    Signed,
    Unsigned,
}

impl Param {
    /// The type of its value, or of what it points to in global or constant memory.
    pub fn element(&self) -> Option<&DType> {
        match &self.kind {
            ParamKind::Value(dtype) | ParamKind::Pointer(Some(dtype)) => Some(dtype),
            _ => None,
        }
    }

    /// Whether it takes an array or a buffer rather than a value.
    pub fn takes_buffer(&self) -> bool {
        matches!(self.kind, ParamKind::Pointer(_) | ParamKind::Image(_))
    }
}

impl Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Space::Private => "private",
            Space::Global => "global",
            Space::Constant => "constant",
            Space::Local => "local",
        })
    }
}
