//! The DLPack protocol, versions 0.8 and 1.x.
#![allow(unsafe_code)]

use crate::arrays::{Borrowed, HostMemory, Memory};
use crate::errors::argument;
use crate::guard::{Unforkable, with_drivers};
use gpuloom::{Array, DType, DeviceArray, Shape};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;
const LEGACY_DEFAULT_STREAM: i32 = 1;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
/// DLPack's type codes, with NumPy's letters for them.
const KINDS: [(u8, char); 5] = [(0, 'i'), (1, 'u'), (2, 'f'), (5, 'c'), (6, 'b')];

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements; null for C order.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Legacy)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    flags: u64,
    tensor: Tensor,
}

/// The two forms in which a capsule holds a tensor.
trait Managed: Sized {
    const NAME: &'static CStr;
    const USED_NAME: &'static CStr;

    fn new(tensor: Tensor, flags: u64) -> Self;

    /// # Safety
    /// `this` points to a header of any version.
    unsafe fn deleter(this: *mut Self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for Legacy {
    const NAME: &'static CStr = c"dltensor";
    const USED_NAME: &'static CStr = c"used_dltensor";

    fn new(tensor: Tensor, _flags: u64) -> Self {
        Self { tensor, context: null_mut(), deleter: Some(delete::<Self>) }
    }

    unsafe fn deleter(this: *mut Self) -> Option<unsafe extern "C" fn(*mut Self)> {
        // SAFETY: the caller's promise.
        unsafe { (*this).deleter }
    }
}

impl Managed for Versioned {
    const NAME: &'static CStr = c"dltensor_versioned";
    const USED_NAME: &'static CStr = c"used_dltensor_versioned";

    fn new(tensor: Tensor, flags: u64) -> Self {
        Self { version: [1, 0], context: null_mut(), deleter: Some(delete::<Self>), flags, tensor }
    }

    unsafe fn deleter(this: *mut Self) -> Option<unsafe extern "C" fn(*mut Self)> {
        // SAFETY: the caller's promise; every version has the deleter in this place.
        unsafe { (*this).deleter }
    }
}

/// What `capsule` holds, if it is an unused one of this form.
fn contents<M: Managed>(capsule: *mut ffi::PyObject) -> Option<*mut M> {
    // SAFETY: the first call accepts any object, and the second then can't fail.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0)
            .then(|| ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast())
    }
}

/// A capsule that calls the deleter of `managed`, unless a consumer takes that over.
///
/// # Safety
/// `managed` is a header whose deleter nobody else will call.
unsafe fn capsule<M: Managed>(py: Python<'_>, managed: *mut M) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
        let Some(managed) = contents::<M>(capsule) else { return };
        // SAFETY: a consumer would have renamed the capsule.
        unsafe { M::deleter(managed).into_iter().for_each(|deleter| deleter(managed)) };
    }
    // SAFETY: the name is static, and the destructor matches the pointer.
    unsafe {
        let destructor: ffi::PyCapsule_Destructor = delete_if_unused::<M>;
        let made = ffi::PyCapsule_New(managed.cast(), M::NAME.as_ptr(), Some(destructor));
        Bound::from_owned_ptr_or_err(py, made)
    }
}

/// Moves what the producer's capsule holds into one of our own, and marks the first as used.
fn take<'py, M: Managed>(
    given: &Bound<'py, PyAny>,
) -> PyResult<Option<(*mut M, Bound<'py, PyAny>)>> {
    let Some(managed) = contents::<M>(given.as_ptr()) else { return Ok(None) };
    // SAFETY: the capsule is valid, so renaming it can't fail, and its destructor then does nothing.
    unsafe {
        let own = capsule(given.py(), managed)?;
        ffi::PyCapsule_SetName(given.as_ptr(), M::USED_NAME.as_ptr());
        Ok(Some((managed, own)))
    }
}

/// In bytes, for elements of `size` in C order.
fn dense_strides(lens: &[usize], size: usize) -> Vec<isize> {
    let stride = |axis| lens[axis..].iter().fold(size, |bytes, &len| bytes.saturating_mul(len));
    (1..=lens.len()).map(|axis| stride(axis) as isize).collect()
}

pub fn import<'py>(object: &Bound<'py, PyAny>) -> PyResult<Borrowed<'py>> {
    let py = object.py();
    let (device_type, _): (i32, i32) = object.call_method0("__dlpack_device__")?.extract()?;
    let is_on_gpu = matches!(device_type, CUDA | CUDA_MANAGED);
    if !is_on_gpu && !matches!(device_type, CPU | CUDA_HOST) {
        return Err(argument(format!(
            "the array is on a device of DLPack type {device_type}; move it to the host"
        )));
    }
    let keywords = PyDict::new(py);
    if is_on_gpu {
        // The producer orders its work before this stream, which `from_cuda` then waits for.
        keywords.set_item("stream", LEGACY_DEFAULT_STREAM)?;
    }
    keywords.set_item("max_version", (1, 0))?;
    let given = match object.call_method("__dlpack__", (), Some(&keywords)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            keywords.del_item("max_version")?;
            object.call_method("__dlpack__", (), Some(&keywords))?
        }
        result => result?,
    };

    // SAFETY: by the protocol, a capsule with one of these names holds such a struct, whose
    // arrays have `ndim` entries, and describes memory that lives until `owner` is dropped.
    unsafe {
        let (tensor, flags, owner) = match (take::<Versioned>(&given)?, take::<Legacy>(&given)?) {
            (Some((managed, owner)), _) if (*managed).version[0] == 1 => {
                (&(*managed).tensor, (*managed).flags, owner)
            }
            (_, Some((managed, owner))) => (&(*managed).tensor, 0, owner),
            _ => return Err(argument("`__dlpack__` gave no DLPack capsule of version 0 or 1")),
        };
        let kind = KINDS
            .iter()
            .find(|kind| kind.0 == tensor.code && tensor.lanes == 1 && tensor.bits % 8 == 0);
        let dtype = kind
            .and_then(|kind| DType::from_numpy_kind(kind.1, usize::from(tensor.bits / 8), false));
        let dtype = dtype
            .ok_or_else(|| argument("kernels have no type like this array's; convert it first"))?;
        let axes =
            |list: *const i64| (0..tensor.ndim.max(0) as usize).map(move |axis| *list.add(axis));
        let lens: Vec<usize> = axes(tensor.shape).map(|len| len as usize).collect();
        let strides: Vec<isize> = match tensor.strides.is_null() {
            true => dense_strides(&lens, dtype.size()),
            false => {
                axes(tensor.strides).map(|stride| stride as isize * dtype.size() as isize).collect()
            }
        };
        let (first, shape) =
            (tensor.data as usize + tensor.byte_offset as usize, Shape::from(&lens[..]));
        let memory = match tensor.device_type {
            CPU | CUDA_HOST => Memory::Host(HostMemory::new(first, dtype, shape, &strides)),
            _ => {
                let ordinal = tensor.device_id;
                let array = with_drivers(py, || {
                    DeviceArray::from_cuda(ordinal, first, dtype, shape, &strides)
                })?;
                Memory::Device(Unforkable::new(array))
            }
        };
        Ok(Borrowed { memory, is_writable: flags & (READ_ONLY | IS_COPIED) == 0, owner })
    }
}

/// The header comes first, so that a pointer to it is a pointer to the whole.
#[repr(C)]
struct Export<M> {
    managed: M,
    _shape_and_strides: Vec<i64>,
    _memory: Box<dyn Send>,
}

/// An array for a consumer.
pub struct Offer {
    device: (i32, i32),
    address: usize,
    dtype: DType,
    shape: Shape,
    strides: Vec<isize>,
    flags: u64,
    /// Keeps the elements. The consumer may drop it on any thread.
    memory: Box<dyn Send>,
}

impl Offer {
    /// A copy on the host. Unless it `was_asked_for`, it is read-only, since writes would be lost.
    pub fn of_host(mut array: Array, was_asked_for: bool) -> Offer {
        Offer {
            device: (CPU, 0),
            address: array.as_bytes_mut().as_mut_ptr() as usize,
            dtype: array.dtype().clone(),
            shape: array.shape().clone(),
            strides: dense_strides(array.shape(), array.dtype().size()),
            flags: if was_asked_for { IS_COPIED } else { IS_COPIED | READ_ONLY },
            memory: Box::new(array),
        }
    }

    /// An array on a CUDA device, on which no work is pending.
    pub fn of_cuda(array: DeviceArray, is_copy: bool) -> PyResult<Offer> {
        let (ordinal, address) =
            array.cuda_address().ok_or_else(|| PyBufferError::new_err("it is not on CUDA"))?;
        Ok(Offer {
            device: (CUDA, ordinal),
            address,
            dtype: array.dtype().clone(),
            shape: array.shape().clone(),
            strides: array.strides().into(),
            flags: if is_copy { IS_COPIED } else { 0 },
            memory: Box::new(Unforkable::new(array)),
        })
    }

    pub fn export(self, py: Python<'_>, is_versioned: bool) -> PyResult<Bound<'_, PyAny>> {
        if is_versioned { self.export_as::<Versioned>(py) } else { self.export_as::<Legacy>(py) }
    }

    fn export_as<M: Managed>(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let Offer { device, address, dtype, shape, strides, flags, memory } = self;
        let letter = match &dtype {
            DType::Scalar(scalar) => scalar.kind(),
            DType::Complex(_) => 'c',
            _ => 'V',
        };
        let Some(&(code, _)) = KINDS.iter().find(|kind| kind.1 == letter) else {
            let refusal = format!("DLPack has no type like {dtype}; export a `view` of the buffer");
            return Err(PyBufferError::new_err(refusal));
        };
        let (size, ndim) = (dtype.size(), shape.len());
        let strides = strides.iter().map(|&stride| stride as i64 / size as i64);
        let lists: Vec<i64> = shape.iter().map(|&len| len as i64).chain(strides).collect();
        let tensor = Tensor {
            // The protocol gives an empty array no address.
            data: if shape.contains(&0) { 0 } else { address } as *mut c_void,
            device_type: device.0,
            device_id: device.1,
            ndim: ndim as i32,
            code,
            bits: (8 * size) as u8,
            lanes: 1,
            shape: lists.as_ptr(),
            strides: lists[ndim..].as_ptr(),
            byte_offset: 0,
        };
        let export =
            Export { managed: M::new(tensor, flags), _shape_and_strides: lists, _memory: memory };
        // SAFETY: the header is new.
        unsafe { capsule(py, Box::into_raw(Box::new(export)).cast::<M>()) }
    }
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: this is the deleter only of headers that `export_as` boxed, and is called once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}
