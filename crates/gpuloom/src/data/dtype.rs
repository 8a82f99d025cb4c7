//! Element types, of host arrays and of kernel parameters alike.

use std::fmt::{self, Display};
use std::sync::Arc;

/// A number type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// A truth value, in one byte.
    Bool,
    /// `char`.
    I8,
    /// `uchar`.
    U8,
    /// `short`.
    I16,
    /// `ushort`.
    U16,
    /// `int`.
    I32,
    /// `uint`.
    U32,
    /// `long`.
    I64,
    /// `ulong`.
    U64,
    /// `half`.
    F16,
    /// `float`.
    F32,
    /// `double`.
    F64,
}

/// Each scalar, in declaration order, with its size and its names in OpenCL C and in NumPy.
const SCALARS: [(Scalar, usize, &str, &str); 12] = [
    (Scalar::Bool, 1, "bool", "bool"),
    (Scalar::I8, 1, "char", "int8"),
    (Scalar::U8, 1, "uchar", "uint8"),
    (Scalar::I16, 2, "short", "int16"),
    (Scalar::U16, 2, "ushort", "uint16"),
    (Scalar::I32, 4, "int", "int32"),
    (Scalar::U32, 4, "uint", "uint32"),
    (Scalar::I64, 8, "long", "int64"),
    (Scalar::U64, 8, "ulong", "uint64"),
    (Scalar::F16, 2, "half", "float16"),
    (Scalar::F32, 4, "float", "float32"),
    (Scalar::F64, 8, "double", "float64"),
];

impl Scalar {
    /// Every scalar type.
    pub fn all() -> impl Iterator<Item = Scalar> {
        SCALARS.iter().map(|row| row.0)
    }

    /// Its size in bytes.
    pub fn size(self) -> usize {
        SCALARS[self as usize].1
    }

    /// Its name in OpenCL C, such as `uchar`.
    pub fn opencl_name(self) -> &'static str {
        SCALARS[self as usize].2
    }

    /// Its name in NumPy, such as `uint8`.
    pub fn numpy_name(self) -> &'static str {
        SCALARS[self as usize].3
    }

    /// NumPy's letter for its kind: `b`, `i`, `u` or `f`.
    pub fn kind(self) -> char {
        char::from(self.numpy_name().as_bytes()[0])
    }

    pub(crate) fn is_float(self) -> bool {
        self.kind() == 'f'
    }

    /// Whether every value of this type converts to `target` without being refused.
    pub(crate) fn always_fits(self, target: Scalar) -> bool {
        match (self.kind(), target.kind()) {
            ('b', _) => true,
            (from, to) if from == to => self.size() <= target.size(),
            ('u', 'i') => self.size() < target.size(),
            ('i' | 'u', 'f') => target != Scalar::F16 || self.size() == 1,
            _ => false,
        }
    }
}

/// The type of one element of an array or buffer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DType {
    /// One number.
    Scalar(Scalar),
    /// An OpenCL vector. One of three lanes takes the room of four.
    Vector(Scalar, usize),
    /// A real and an imaginary part.
    Complex(Scalar),
    /// A fixed number of elements, as a field of a struct.
    Array(Arc<DType>, usize),
    /// Named fields.
    Struct(Arc<StructType>),
    /// A type whose numbers are stored in the opposite byte order.
    Swapped(Arc<DType>),
}

/// The fields of a struct, and where they lie.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StructType {
    /// The type's name; empty if it has none.
    pub name: String,
    /// Its size in bytes, padding included.
    pub size: usize,
    /// Its fields, in declaration order. The members of a union overlap.
    pub fields: Vec<Field>,
}

/// A field of a [`StructType`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// The field's name.
    pub name: String,
    /// Bytes from the start of the struct.
    pub offset: usize,
    /// The field's type.
    pub dtype: DType,
}

/// One number within an element.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Leaf {
    pub offset: usize,
    pub scalar: Scalar,
    pub swapped: bool,
}

/// Whether a field has a name such as `pad`, `_pad1` or `padding`.
pub(crate) fn is_padding(name: &str) -> bool {
    matches!(name.trim_matches(|c: char| c.is_ascii_digit() || c == '_'), "pad" | "padding")
}

impl StructType {
    /// Whether a struct with this field may be paired with one that lacks it: padding that was
    /// spelt out, or one member of a union.
    pub(crate) fn is_optional(&self, field: &Field) -> bool {
        let shares_room = |other: &Field| other.name != field.name && other.offset == field.offset;
        is_padding(&field.name) || self.fields.iter().any(shares_room)
    }

    fn map_fields(&self, change: fn(&DType) -> DType) -> DType {
        let mut changed = self.clone();
        changed.fields.iter_mut().for_each(|field| field.dtype = change(&field.dtype));
        DType::Struct(changed.into())
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

impl DType {
    pub(crate) const BYTE: DType = DType::Scalar(Scalar::U8);

    /// The scalar or vector that OpenCL C calls `name`, such as `float` or `uchar4`.
    pub fn from_opencl_name(name: &str) -> Option<DType> {
        if let Some(signed @ ("char" | "short" | "int" | "long")) = name.strip_prefix("unsigned ") {
            return DType::from_opencl_name(&format!("u{signed}"));
        }
        let base = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let scalar = Scalar::all().find(|scalar| scalar.opencl_name() == base)?;
        match &name[base.len()..] {
            "" => Some(DType::Scalar(scalar)),
            lanes @ ("2" | "3" | "4" | "8" | "16") if scalar != Scalar::Bool => {
                Some(DType::Vector(scalar, lanes.parse().ok()?))
            }
            _ => None,
        }
    }

    /// The type that NumPy describes by a kind letter and a size in bytes, such as `f` and 4.
    pub fn from_numpy_kind(kind: char, size: usize, swapped: bool) -> Option<DType> {
        let find = |kind, size| Scalar::all().find(|s| s.kind() == kind && s.size() == size);
        let native = match kind {
            'c' => DType::Complex(find('f', size / 2)?),
            _ => DType::Scalar(find(kind, size)?),
        };
        Some(if swapped && size > 1 { DType::Swapped(native.into()) } else { native })
    }

    /// The size of one element in bytes.
    pub fn size(&self) -> usize {
        match self {
            DType::Scalar(scalar) => scalar.size(),
            DType::Vector(scalar, lanes) => scalar.size() * lanes.next_power_of_two(),
            DType::Complex(scalar) => scalar.size() * 2,
            DType::Array(inner, count) => inner.size() * count,
            DType::Struct(fields) => fields.size,
            DType::Swapped(inner) => inner.size(),
        }
    }

    /// The same layout as NumPy can describe it: vectors become arrays. A 3-vector's padding lies
    /// between a struct's fields, or is a fourth lane where 3-vectors stand in an array.
    pub fn for_host(&self) -> DType {
        let array = |inner: DType, count| DType::Array(inner.into(), count);
        match self {
            DType::Vector(scalar, lanes) => array((*scalar).into(), *lanes),
            DType::Array(inner, count) => match **inner {
                DType::Vector(scalar, 3) => array(array(scalar.into(), 4), *count),
                _ => array(inner.for_host(), *count),
            },
            DType::Struct(outer) => outer.map_fields(DType::for_host),
            other => other.clone(),
        }
    }

    /// The same type in this machine's byte order.
    pub(crate) fn native(&self) -> DType {
        match self {
            DType::Swapped(inner) => inner.native(),
            DType::Array(inner, count) => DType::Array(inner.native().into(), *count),
            DType::Struct(outer) => outer.map_fields(DType::native),
            plain => plain.clone(),
        }
    }

    pub(crate) fn is_native(&self) -> bool {
        *self == self.native()
    }

    /// The number type, if an element is one number.
    pub(crate) fn as_leaf(&self) -> Option<Leaf> {
        match self {
            DType::Scalar(scalar) => Some(Leaf { offset: 0, scalar: *scalar, swapped: false }),
            DType::Swapped(inner) => Some(Leaf { swapped: true, ..inner.as_leaf()? }),
            _ => None,
        }
    }

    /// Every number in an element, in declaration order.
    pub(crate) fn leaves(&self) -> Vec<Leaf> {
        let mut leaves = Vec::new();
        self.collect_leaves(0, false, &mut leaves);
        leaves
    }

    fn collect_leaves(&self, offset: usize, swapped: bool, leaves: &mut Vec<Leaf>) {
        let mut run = |scalar: Scalar, count: usize| {
            let leaf = |i| Leaf { offset: offset + i * scalar.size(), scalar, swapped };
            leaves.extend((0..count).map(leaf));
        };
        match self {
            DType::Scalar(scalar) => run(*scalar, 1),
            DType::Vector(scalar, lanes) => run(*scalar, *lanes),
            DType::Complex(scalar) => run(*scalar, 2),
            DType::Swapped(inner) => inner.collect_leaves(offset, !swapped, leaves),
            DType::Array(inner, count) => (0..*count)
                .for_each(|i| inner.collect_leaves(offset + i * inner.size(), swapped, leaves)),
            DType::Struct(outer) => (outer.fields.iter())
                .for_each(|f| f.dtype.collect_leaves(offset + f.offset, swapped, leaves)),
        }
    }

    /// Its name in OpenCL C.
    pub fn opencl_name(&self) -> String {
        match self {
            DType::Scalar(scalar) => scalar.opencl_name().into(),
            DType::Vector(scalar, lanes) => format!("{}{lanes}", scalar.opencl_name()),
            DType::Complex(scalar) => format!("{}2", scalar.opencl_name()),
            DType::Array(inner, count) => format!("{}[{count}]", inner.opencl_name()),
            DType::Swapped(inner) => inner.opencl_name(),
            DType::Struct(_) => self.to_string(),
        }
    }
}

impl From<Scalar> for DType {
    fn from(scalar: Scalar) -> Self {
        DType::Scalar(scalar)
    }
}

/// Its name as NumPy users know it.
impl Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            DType::Scalar(scalar) => f.write_str(scalar.numpy_name()),
            DType::Vector(..) => f.write_str(&self.opencl_name()),
            DType::Complex(scalar) => write!(f, "complex{}", scalar.size() * 16),
            DType::Array(inner, count) => write!(f, "{inner}[{count}]"),
            DType::Swapped(inner) => inner.fmt(f),
            DType::Struct(outer) if !outer.name.is_empty() => f.write_str(&outer.name),
            DType::Struct(outer) => {
                let names: Vec<_> = outer.fields.iter().map(|field| field.name.as_str()).collect();
                write!(f, "struct {{{}}}", names.join(", "))
            }
        }
    }
}
