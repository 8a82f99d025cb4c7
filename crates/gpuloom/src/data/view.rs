//! Borrowed host arrays with any strides.

use super::{Array, DType, Element, Scalar};
use crate::error::{Error, Result};
use smallvec::SmallVec;
use std::fmt::{self, Display};
use std::ops::Deref;

/// The lengths of an array's axes, slowest first. Made from a number, a tuple or an array.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Shape(pub(crate) SmallVec<usize, 4>);

impl Shape {
    /// The number of elements, or `usize::MAX` if there are more than that.
    pub fn count(&self) -> usize {
        self.iter().fold(1, |count: usize, &len| count.saturating_mul(len))
    }

    /// Moves the axes of `dtype` (as in `[f32; 4]` or `float4`) to the end of the shape.
    pub(crate) fn absorb(mut self, mut dtype: DType) -> (Shape, DType) {
        loop {
            let (inner, len) = match dtype {
                DType::Array(inner, len) => (DType::clone(&inner), len),
                DType::Vector(scalar, lanes) => (scalar.into(), lanes),
                _ => return (self, dtype),
            };
            self.0.push(len);
            dtype = inner;
        }
    }

    /// The index along each axis of the element that is number `flat` in C order.
    pub(crate) fn unravel(&self, mut flat: usize) -> Shape {
        let mut index = self.clone();
        for side in index.0.iter_mut().rev() {
            (*side, flat) = (flat % (*side).max(1), flat / (*side).max(1));
        }
        index
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lens: Vec<_> = self.iter().map(usize::to_string).collect();
        write!(f, "({}{})", lens.join(", "), if lens.len() == 1 { "," } else { "" })
    }
}

impl From<&[usize]> for Shape {
    fn from(lens: &[usize]) -> Self {
        Shape(lens.into())
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(lens: [usize; N]) -> Self {
        lens[..].into()
    }
}

impl From<usize> for Shape {
    fn from(len: usize) -> Self {
        [len].into()
    }
}

impl From<(usize, usize)> for Shape {
    fn from(lens: (usize, usize)) -> Self {
        <[usize; 2]>::from(lens).into()
    }
}

impl From<(usize, usize, usize)> for Shape {
    fn from(lens: (usize, usize, usize)) -> Self {
        <[usize; 3]>::from(lens).into()
    }
}

/// Where an array's elements lie in a slice of bytes.
#[derive(Debug, Clone)]
pub(crate) struct Strided {
    pub dtype: DType,
    pub shape: Shape,
    /// In bytes.
    pub strides: SmallVec<isize, 4>,
    /// The offset of the element whose indices are all zero.
    pub origin: usize,
}

impl Strided {
    /// Elements in C order, with no gaps.
    pub fn dense(dtype: DType, shape: Shape) -> Self {
        let (shape, dtype) = shape.absorb(dtype);
        let mut strides = SmallVec::from_iter(std::iter::repeat_n(0, shape.len()));
        let mut next = dtype.size() as isize;
        for (stride, &len) in strides.iter_mut().zip(shape.iter()).rev() {
            *stride = next;
            next = next.saturating_mul(len as isize);
        }
        Self { dtype, shape, strides, origin: 0 }
    }

    pub fn is_dense(&self) -> bool {
        let mut expected = self.dtype.size() as isize;
        self.shape.iter().zip(&self.strides).rev().all(|(&len, &stride)| {
            let fits = len == 1 || stride == expected;
            expected = expected.saturating_mul(len as isize);
            fits
        })
    }

    /// A stretch of its first axis.
    pub fn rows(&self, rows: std::ops::Range<usize>) -> Strided {
        let mut part = self.clone();
        part.shape.0[0] = rows.len();
        part.origin = self.origin.wrapping_add_signed(self.strides[0] * rows.start as isize);
        part
    }

    /// The size of the same array without gaps.
    pub fn nbytes(&self) -> usize {
        self.shape.count().saturating_mul(self.dtype.size())
    }

    pub fn checked(
        room: usize,
        origin: usize,
        dtype: DType,
        shape: Shape,
        strides: &[isize],
    ) -> Result<Self> {
        let (before, bytes) = ArrayView::extent(&dtype, &shape, strides);
        let end = origin.checked_sub(before).and_then(|start| start.checked_add(bytes));
        let inside = end.is_some_and(|end| end <= room);
        if strides.len() != shape.len() || !inside {
            return Err(Error::argument(format!(
                "shape {shape} with strides {strides:?} doesn't lie within {room} bytes"
            )));
        }
        let element = Strided::dense(dtype, Shape::default());
        Ok(Self {
            shape: Shape(shape.iter().chain(element.shape.iter()).copied().collect()),
            strides: strides.iter().chain(&element.strides).copied().collect(),
            dtype: element.dtype,
            origin,
        })
    }

    fn reshape(&self, shape: Shape) -> Result<Self> {
        if !self.is_dense() || shape.count() != self.shape.count() {
            let what = if self.is_dense() { "an array" } else { "an array with gaps" };
            return Err(Error::argument(format!(
                "can't reshape {what} of shape {} to {shape}",
                self.shape
            )));
        }
        Ok(Self { origin: self.origin, ..Self::dense(self.dtype.clone(), shape) })
    }
}

impl Display for Strided {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an array of {} with shape {}", self.dtype, self.shape)
    }
}

/// A host array that gpuloom reads. Slices, vectors and [`Array`]s convert to it.
#[derive(Clone)]
pub struct ArrayView<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) strided: Strided,
}

/// A host array that gpuloom fills. Mutable slices, vectors and [`Array`]s convert to it.
pub struct ArrayViewMut<'a> {
    pub(crate) bytes: &'a mut [u8],
    pub(crate) strided: Strided,
}

macro_rules! view_methods {
    ($view:ident, $bytes:ty $(, $mutable:ident)?) => {
        impl<'a> $view<'a> {
            /// `data` with a shape: the elements of `&[[f32; 4]]` count as four each.
            pub fn new(data: impl Into<Self>, shape: impl Into<Shape>) -> Result<Self> {
                let Self { bytes, strided } = data.into();
                Ok(Self { bytes, strided: strided.reshape(shape.into())? })
            }

            /// An array whose first element is at `origin` in `bytes`. Strides are in bytes, and
            /// may be negative or zero.
            pub fn strided(
                bytes: $bytes,
                origin: usize,
                dtype: DType,
                shape: impl Into<Shape>,
                strides: &[isize],
            ) -> Result<Self> {
                let strided = Strided::checked(bytes.len(), origin, dtype, shape.into(), strides)?;
                Ok(Self { bytes, strided })
            }

            /// The same elements with the axes reversed. Nothing is copied.
            pub fn transposed(mut self) -> Self {
                self.strided.shape.0.reverse();
                self.strided.strides.reverse();
                self
            }

            /// The lengths of its axes.
            pub fn shape(&self) -> &Shape {
                &self.strided.shape
            }

            /// The type of its elements.
            pub fn dtype(&self) -> &DType {
                &self.strided.dtype
            }
        }

        impl<'a, T: Element> From<&'a $($mutable)? Vec<T>> for $view<'a> {
            fn from(data: &'a $($mutable)? Vec<T>) -> Self {
                (&$($mutable)? data[..]).into()
            }
        }

        impl<'a, T: Element, const N: usize> From<&'a $($mutable)? [T; N]> for $view<'a> {
            fn from(data: &'a $($mutable)? [T; N]) -> Self {
                (&$($mutable)? data[..]).into()
            }
        }

        impl<'a> From<&'a $($mutable)? Array> for $view<'a> {
            fn from(array: &'a $($mutable)? Array) -> Self {
                let strided = array.strided.clone();
                Self { bytes: &$($mutable)? array.storage[..strided.nbytes()], strided }
            }
        }
    };
}

view_methods!(ArrayView, &'a [u8]);
view_methods!(ArrayViewMut, &'a mut [u8], mut);

impl<'a, T: Element> From<&'a [T]> for ArrayView<'a> {
    fn from(data: &'a [T]) -> Self {
        let strided = Strided::dense(T::dtype(), data.len().into());
        Self { bytes: bytemuck::cast_slice(data), strided }
    }
}

impl<'a> From<&'a [bool]> for ArrayView<'a> {
    fn from(data: &'a [bool]) -> Self {
        let strided = Strided::dense(Scalar::Bool.into(), data.len().into());
        Self { bytes: bytemuck::cast_slice(data), strided }
    }
}

impl<'a, T: Element> From<&'a mut [T]> for ArrayViewMut<'a> {
    fn from(data: &'a mut [T]) -> Self {
        let strided = Strided::dense(T::dtype(), data.len().into());
        Self { bytes: bytemuck::cast_slice_mut(data), strided }
    }
}

impl ArrayView<'_> {
    /// With its first axis reversed.
    pub(crate) fn flipped(mut self) -> Self {
        if let (Some(&len @ 1..), Some(stride)) =
            (self.strided.shape.first(), self.strided.strides.first_mut())
        {
            self.strided.origin =
                self.strided.origin.wrapping_add_signed(*stride * (len as isize - 1));
            *stride = -*stride;
        }
        self
    }

    /// For [`ArrayView::strided`]: the origin and the length of the fewest bytes that hold such an
    /// array.
    pub fn extent(dtype: &DType, shape: &Shape, strides: &[isize]) -> (usize, usize) {
        if shape.count() == 0 {
            return (0, 0);
        }
        shape.iter().zip(strides).fold(
            (0, dtype.size()),
            |(origin, bytes): (usize, usize), (len, stride)| {
                let reach = (len - 1).saturating_mul(stride.unsigned_abs());
                (
                    origin.saturating_add(if *stride < 0 { reach } else { 0 }),
                    bytes.saturating_add(reach),
                )
            },
        )
    }
}

impl ArrayViewMut<'_> {
    pub(crate) fn as_view(&self) -> ArrayView<'_> {
        ArrayView { bytes: self.bytes, strided: self.strided.clone() }
    }
}
