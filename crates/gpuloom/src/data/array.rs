//! Owned host arrays, and the memory under them.

use super::{ArrayView, ArrayViewMut, Conversion, DType, Element, Layout, Shape, Strided};
use crate::error::{Error, Result};
use std::ops::{Deref, DerefMut};

/// Zeroed host memory, aligned for every OpenCL type.
pub(crate) enum HostBytes {
    /// Allocated with room to spare, since allocators are slow to align.
    Heap { bytes: Vec<u8>, start: usize },
    /// Whole pages, which can be pinned.
    Mapped(memmap2::MmapMut),
}

impl HostBytes {
    const ALIGNMENT: usize = 128;
    const HUGE_PAGE: usize = 2 << 20;

    /// At least `len` bytes.
    pub fn zeroed(len: usize) -> Result<Self> {
        if len >= Self::HUGE_PAGE {
            return Self::pages(len);
        }
        let bytes = vec![0; len + Self::ALIGNMENT];
        Ok(Self::Heap { start: bytes.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT, bytes })
    }

    pub fn pages(len: usize) -> Result<Self> {
        let pages = memmap2::MmapMut::map_anon(len).map_err(|cause| {
            Error::device(format!("can't allocate {len} bytes of host memory: {cause}"))
        })?;
        // First touching small pages costs more than the bus does. This is only advice.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        Ok(Self::Mapped(pages))
    }
}

impl Deref for HostBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap { bytes, start } => &bytes[*start..],
            Self::Mapped(pages) => pages,
        }
    }
}

impl DerefMut for HostBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap { bytes, start } => &mut bytes[*start..],
            Self::Mapped(pages) => pages,
        }
    }
}

/// What an [`Array`] keeps its elements in: plain memory, or a block that returns to a pool.
pub(crate) type Storage = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

/// An owned array in C order: a kernel's result, or a file's contents.
pub struct Array {
    /// May be longer than the array.
    pub(crate) storage: Storage,
    pub(crate) strided: Strided,
}

impl Array {
    /// An array of zeros.
    pub fn zeros(shape: impl Into<Shape>, dtype: impl Into<DType>) -> Result<Array> {
        let strided = Strided::dense(dtype.into(), shape.into());
        Ok(Array { storage: Box::new(HostBytes::zeroed(strided.nbytes())?), strided })
    }

    /// A copy of `view`, in C order and this machine's byte order.
    pub fn copy_of<'a>(view: impl Into<ArrayView<'a>>) -> Result<Array> {
        let view = view.into();
        let mut copy = Array::zeros(view.shape().clone(), view.dtype().native())?;
        Conversion::new(&Layout::own(view.dtype()), &view.strided)
            .to_device_threaded(view.bytes, 0, copy.as_bytes_mut())
            .map_err(Error::argument)?;
        Ok(copy)
    }

    /// Stores its elements in `target`, which has its shape and, byte order aside, its type.
    pub(crate) fn copy_into(&self, target: &mut ArrayViewMut) -> Result<()> {
        if !self.dtype().is_native() {
            return Array::copy_of(self)?.copy_into(target);
        }
        Conversion::new(&Layout::own(target.dtype()), &target.strided)
            .to_host_threaded(self.as_bytes(), target.bytes)
            .map_err(Error::argument)
    }

    /// The lengths of its axes.
    pub fn shape(&self) -> &Shape {
        &self.strided.shape
    }

    /// The type of its elements.
    pub fn dtype(&self) -> &DType {
        &self.strided.dtype
    }

    /// Its elements' bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.storage[..self.strided.nbytes()]
    }

    /// Its elements' bytes, to change.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[..self.strided.nbytes()]
    }

    /// Its elements, without a copy. `T` is the array's own type, or an array of it such as
    /// `[f32; 4]`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let same_type = Shape::default().absorb(T::dtype()).1 == *self.dtype();
        match bytemuck::try_cast_slice(self.as_bytes()) {
            Ok(elements) if same_type => Ok(elements),
            _ => Err(Error::argument(format!("{} isn't a slice of {}", self.strided, T::dtype()))
                .help("`to_vec` converts")),
        }
    }

    /// A copy of its elements, converted to `T`. A value that doesn't fit is an error. If `T` is a
    /// number or an array of numbers, it gets the parts of complex numbers and structs in turn.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if !self.dtype().is_native() {
            return Array::copy_of(self)?.to_vec();
        }
        let refuse =
            |why| Error::argument(format!("can't read {} as {}: {why}", self.strided, T::dtype()));
        let (inner, dtype) = Shape::default().absorb(T::dtype());
        let parts = dtype.as_leaf().map_or(1, |_| self.dtype().leaves().len());
        let count = self.shape().count() * parts;
        if !count.is_multiple_of(inner.count()) {
            return Err(refuse(format!("{count} doesn't divide by {}", inner.count())));
        }
        let mut elements = bytemuck::zeroed_vec(count / inner.count().max(1));
        let target = ArrayViewMut::new(&mut elements, count)?;
        let stored = Layout::own(self.dtype());
        let layout =
            Layout::for_reading(&dtype, target.shape(), &stored.element).map_err(refuse)?;
        Conversion::new(&layout, &target.strided)
            .to_host_threaded(self.as_bytes(), target.bytes)
            .map_err(refuse)?;
        Ok(elements)
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.strided, f)
    }
}
