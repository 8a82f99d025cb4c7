//! Arrays of NumPy and of other libraries as the library's views, and its results as NumPy arrays.
//! Nothing is copied in either direction.
#![allow(unsafe_code)]

use crate::buffer::Buffer;
use crate::errors::{OrRaise, argument};
use crate::guard::Unforkable;
use crate::{dlpack, dtypes};
use gpuloom::{AnyArray, Array, ArrayView, ArrayViewMut, DType, DeviceArray, Shape, Sharing};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use smallvec::SmallVec;
use std::ops::Range;

/// An array of Python's, kept alive.
pub struct Borrowed<'py> {
    pub memory: Memory,
    pub is_writable: bool,
    /// The array, or a capsule with what its library lent.
    pub owner: Bound<'py, PyAny>,
}

pub enum Memory {
    Host(HostMemory),
    Device(Unforkable<DeviceArray>),
}

pub struct HostMemory {
    /// The addresses from its lowest element to the end of its highest.
    pub extent: Range<usize>,
    origin: usize,
    dtype: DType,
    shape: Shape,
    strides: SmallVec<isize, 4>,
}

impl HostMemory {
    /// # Safety
    /// The elements lie in one allocation, which outlives the result.
    pub unsafe fn new(first: usize, dtype: DType, shape: Shape, strides: &[isize]) -> Self {
        let (origin, bytes) = ArrayView::extent(&dtype, &shape, strides);
        // An empty array may have no address at all.
        let start = if bytes == 0 { 1 } else { first.wrapping_sub(origin) };
        Self {
            extent: start..start.saturating_add(bytes),
            origin,
            dtype,
            shape,
            strides: strides.into(),
        }
    }

    pub fn view(&self) -> gpuloom::Result<ArrayView<'_>> {
        // SAFETY: the promise of `new`. As with NumPy's own functions, other threads must leave the
        // array alone during the call.
        let bytes = unsafe {
            std::slice::from_raw_parts(self.extent.start as *const u8, self.extent.len())
        };
        ArrayView::strided(
            bytes,
            self.origin,
            self.dtype.clone(),
            self.shape.clone(),
            &self.strides,
        )
    }

    /// # Safety
    /// The array is writable, and no other view of its extent is in use.
    pub unsafe fn view_mut(&self) -> gpuloom::Result<ArrayViewMut<'_>> {
        // SAFETY: the promises of `new` and of the caller.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(self.extent.start as *mut u8, self.extent.len())
        };
        ArrayViewMut::strided(
            bytes,
            self.origin,
            self.dtype.clone(),
            self.shape.clone(),
            &self.strides,
        )
    }
}

impl<'py> Borrowed<'py> {
    /// `None` for an object that is no array of any library.
    pub fn if_array(object: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        if let Ok(array) = object.cast::<PyUntypedArray>() {
            Self::of_numpy(array).map(Some)
        } else if let Ok(buffer) = object.cast::<Buffer>() {
            let memory =
                Memory::Device(Unforkable::new(buffer.get().share(object.py(), Sharing::Brief)?));
            Ok(Some(Self { memory, is_writable: true, owner: object.clone() }))
        } else if object.hasattr(pyo3::intern!(object.py(), "__dlpack_device__"))? {
            dlpack::import(object).map(Some)
        } else {
            Ok(None)
        }
    }

    /// Also takes whatever `numpy.asarray` does, such as a list.
    pub fn new(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        match Self::if_array(object)? {
            Some(array) => Ok(array),
            None => Self::of_numpy(
                &object.py().import("numpy")?.call_method1("asarray", (object,))?.cast_into()?,
            ),
        }
    }

    /// For a `void*`, which also takes the bytes of text, dates and the like.
    pub fn bytes(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        match object.cast::<PyUntypedArray>().map(|array| array.dtype()) {
            Ok(dtype) if !dtype.has_object() && dtypes::from_numpy(&dtype).is_err() => {
                let opaque = vec![("bytes", "u1", (dtype.itemsize(),))];
                Self::new(&object.call_method1("view", (opaque,))?)
            }
            _ => Self::new(object),
        }
    }

    /// An array that a result is written into.
    pub fn writable(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        match Self::if_array(object)? {
            Some(array) if array.is_writable => Ok(array),
            Some(_) => Err(argument("the array is read-only")),
            None => Err(crate::errors::expected("an array", object)),
        }
    }

    fn of_numpy(array: &Bound<'py, PyUntypedArray>) -> PyResult<Self> {
        let py = array.py();
        let is_masked = || py.import("numpy.ma")?.call_method1("is_masked", (array,))?.is_truthy();
        if !array.is_exact_instance_of::<PyUntypedArray>() && is_masked()? {
            return Err(argument(
                "the array has masked elements; choose their values with `filled`",
            ));
        }
        let dtype = dtypes::from_numpy(&array.dtype())?;
        // SAFETY: NumPy describes its own allocation, which `owner` keeps.
        let (memory, flags) = unsafe {
            let fields = &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr());
            (
                HostMemory::new(fields.data as usize, dtype, array.shape().into(), array.strides()),
                fields.flags,
            )
        };
        let is_writable = flags & NPY_ARRAY_WRITEABLE != 0;
        Ok(Self { memory: Memory::Host(memory), is_writable, owner: array.clone().into_any() })
    }

    pub fn any(&self) -> PyResult<AnyArray<'_>> {
        Ok(match &self.memory {
            Memory::Host(host) => host.view().or_raise()?.into(),
            Memory::Device(array) => AnyArray::Device(array),
        })
    }

    /// A host array of any library as NumPy's.
    pub fn as_numpy(&self) -> PyResult<Bound<'py, PyAny>> {
        let host = self.host().ok_or_else(|| argument("the array is not on the host"))?;
        let first = host.extent.start + host.origin;
        // SAFETY: `owner` keeps the elements.
        unsafe { wrap(self.owner.clone(), first, &host.dtype, &host.shape, Some(&host.strides)) }
    }

    pub fn host(&self) -> Option<&HostMemory> {
        match &self.memory {
            Memory::Host(host) => Some(host),
            Memory::Device(_) => None,
        }
    }
}

/// Keeps a result's memory for the NumPy array that shows it.
#[pyclass(frozen, module = "gpuloom._native")]
struct ResultMemory {
    array: Array,
    first: usize,
}

#[pymethods]
impl ResultMemory {
    /// NumPy asks for this before it makes a read-only array writable again.
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut pyo3::ffi::Py_buffer,
        flags: i32,
    ) -> PyResult<()> {
        let Self { array, first } = this.get();
        let bytes = array.shape().count() * array.dtype().size();
        // SAFETY: Python passes a view to fill, which then holds on to this object.
        match unsafe {
            pyo3::ffi::PyBuffer_FillInfo(view, this.as_ptr(), *first as _, bytes as _, 0, flags)
        } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

pub fn to_numpy(py: Python<'_>, mut array: Array) -> PyResult<Bound<'_, PyAny>> {
    let first = array.as_bytes_mut().as_mut_ptr() as usize;
    let (dtype, shape) = (array.dtype().clone(), array.shape().clone());
    let base = Bound::new(py, ResultMemory { array, first })?;
    // SAFETY: the elements don't move with `array`, and live as long as `base`.
    unsafe { wrap(base.into_any(), first, &dtype, &shape, None) }
}

/// A writable NumPy array over memory that is not NumPy's.
///
/// # Safety
/// The elements, in C order unless there are `strides`, live as long as `base`.
unsafe fn wrap<'py>(
    base: Bound<'py, PyAny>,
    first: usize,
    dtype: &DType,
    shape: &Shape,
    strides: Option<&[isize]>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, data) = (base.py(), first as *mut _);
    let descr = dtypes::to_numpy(py, dtype)?;
    let mut lens: SmallVec<npyffi::npy_intp, 4> = shape.iter().map(|&len| len as _).collect();
    let strides = strides.map_or(std::ptr::null(), <[isize]>::as_ptr).cast_mut();
    // SAFETY: the caller's promise. Both calls take over the references that they are given.
    unsafe {
        let class = npyffi::get_type_object(py, npyffi::NpyTypes::PyArray_Type);
        let (axes, null) = (lens.len() as _, std::ptr::null_mut());
        let made = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descr.into_dtype_ptr(),
            axes,
            lens.as_mut_ptr(),
            strides,
            data,
            NPY_ARRAY_WRITEABLE,
            null,
        );
        let made = Bound::from_owned_ptr_or_err(py, made)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, made.as_ptr().cast(), base.into_ptr()) {
            0 => Ok(made),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
