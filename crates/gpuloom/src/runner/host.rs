//! The host arrays that a runner holds on to.

use crate::data::{Array, ArrayView, ArrayViewMut, Element, Shape, Strided};
use crate::error::{Error, Result};

/// An array that can be bound: a slice, a vector, an [`Array`], a view, or a reference to one. With
/// the feature `ndarray`, also that crate's arrays.
pub trait HostArray: Send + Sync {
    /// Its elements.
    fn view(&self) -> Result<ArrayView<'_>>;

    /// Its elements, to change; `None` if it is read-only.
    fn view_mut(&mut self) -> Option<Result<ArrayViewMut<'_>>> {
        None
    }
}

pub(super) type Held<'a> = Box<dyn HostArray + 'a>;

macro_rules! owners {
    ($([$($generics:tt)*] $owner:ty),*) => {$(
        impl<$($generics)*> HostArray for $owner {
            fn view(&self) -> Result<ArrayView<'_>> {
                Ok(self.into())
            }

            fn view_mut(&mut self) -> Option<Result<ArrayViewMut<'_>>> {
                Some(Ok(self.into()))
            }
        }
    )*};
}

owners!([T: Element + Send + Sync] [T], [T: Element + Send + Sync] Vec<T>, [T: Element + Send + Sync, const N: usize] [T; N], [] Array);

impl HostArray for ArrayView<'_> {
    fn view(&self) -> Result<ArrayView<'_>> {
        Ok(self.clone())
    }
}

impl HostArray for ArrayViewMut<'_> {
    fn view(&self) -> Result<ArrayView<'_>> {
        Ok(self.as_view())
    }

    fn view_mut(&mut self) -> Option<Result<ArrayViewMut<'_>>> {
        Some(Ok(ArrayViewMut { bytes: self.bytes, strided: self.strided.clone() }))
    }
}

impl<A: HostArray + ?Sized> HostArray for &A {
    fn view(&self) -> Result<ArrayView<'_>> {
        A::view(self)
    }
}

impl<A: HostArray + ?Sized> HostArray for &mut A {
    fn view(&self) -> Result<ArrayView<'_>> {
        A::view(self)
    }

    fn view_mut(&mut self) -> Option<Result<ArrayViewMut<'_>>> {
        A::view_mut(self)
    }
}

#[cfg(feature = "ndarray")]
mod of_ndarray {
    use super::*;
    use ndarray::{ArrayBase, Data, Dimension};

    /// Only an array with no gaps can be reached as one slice.
    fn strided<T: Element, S: Data<Elem = T>, D: Dimension>(
        array: &ArrayBase<S, D>,
    ) -> Result<Strided> {
        let elements = array.as_slice_memory_order().ok_or_else(|| {
            Error::argument("an ndarray with gaps can't be bound; bind the whole array")
        })?;
        let strides: Vec<_> =
            array.strides().iter().map(|stride| stride * size_of::<T>() as isize).collect();
        let origin = array.as_ptr().addr().saturating_sub(elements.as_ptr().addr());
        Strided::checked(size_of_val(elements), origin, T::dtype(), array.shape().into(), &strides)
    }

    macro_rules! arrays {
        ($($array:ty: $($is_writable:ident)?),*) => {$(
            impl<T: Element + Send + Sync, D: Dimension> HostArray for $array {
                fn view(&self) -> Result<ArrayView<'_>> {
                    let bytes = bytemuck::cast_slice(self.as_slice_memory_order().unwrap_or_default());
                    strided(self).map(|strided| ArrayView { bytes, strided })
                }

                $(fn $is_writable(&mut self) -> Option<Result<ArrayViewMut<'_>>> {
                    let strided = strided(self);
                    let bytes = bytemuck::cast_slice_mut(self.as_slice_memory_order_mut().unwrap_or_default());
                    Some(strided.map(|strided| ArrayViewMut { bytes, strided }))
                })?
            }
        )*};
    }

    arrays!(ndarray::Array<T, D>: view_mut, ndarray::ArrayViewMut<'_, T, D>: view_mut, ndarray::ArrayView<'_, T, D>:);
}

/// Where the elements are in an array's bytes, if they are `T`s in order.
fn range_of<T: Element>(name: &str, strided: &Strided) -> Result<std::ops::Range<usize>> {
    match strided.is_dense() && Shape::default().absorb(T::dtype()).1 == strided.dtype {
        true => Ok(strided.origin..strided.origin + strided.nbytes()),
        false => Err(Error::argument(format!(
            "`{name}` is {strided}, which isn't a slice of {}",
            T::dtype()
        ))),
    }
}

fn missing(name: &str) -> Error {
    Error::argument(format!("`{name}` has no such array, or only a read-only one"))
}

pub(super) fn slice<'a, T: Element>(name: &str, array: Option<&'a Held>) -> Result<&'a [T]> {
    let ArrayView { bytes, strided } = array.ok_or_else(|| missing(name))?.view()?;
    bytemuck::try_cast_slice(&bytes[range_of::<T>(name, &strided)?]).map_err(|_| missing(name))
}

pub(super) fn slice_mut<'a, T: Element>(
    name: &str,
    array: Option<&'a mut Held>,
) -> Result<&'a mut [T]> {
    let ArrayViewMut { bytes, strided } =
        array.and_then(|array| array.view_mut()).ok_or_else(|| missing(name))??;
    bytemuck::try_cast_slice_mut(&mut bytes[range_of::<T>(name, &strided)?])
        .map_err(|_| missing(name))
}
