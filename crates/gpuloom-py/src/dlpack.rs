//! The DLPack protocol, versions 0.8 and 1.x.
#![allow(unsafe_code)]

use crate::arrays::{Borrowed, HostMemory, Memory};
use crate::errors::argument;
use crate::guard::{Unforkable, with_drivers};
use gpuloom::{DType, DeviceArray, Shape};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::ffi::{CStr, c_void};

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

    fn new(tensor: Tensor) -> Self;
}

impl Managed for Legacy {
    const NAME: &'static CStr = c"dltensor";

    fn new(tensor: Tensor) -> Self {
        Self { tensor, context: std::ptr::null_mut(), deleter: Some(delete::<Self>) }
    }
}

impl Managed for Versioned {
    const NAME: &'static CStr = c"dltensor_versioned";

    fn new(tensor: Tensor) -> Self {
        Self {
            version: [1, 0],
            context: std::ptr::null_mut(),
            deleter: Some(delete::<Self>),
            flags: 0,
            tensor,
        }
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

/// The capsule is only borrowed from: it keeps its name, so dropping it calls the producer's deleter.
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
    let owner = match object.call_method("__dlpack__", (), Some(&keywords)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            keywords.del_item("max_version")?;
            object.call_method("__dlpack__", (), Some(&keywords))?
        }
        result => result?,
    };

    // SAFETY: by the protocol, a capsule with one of these names holds such a struct, whose
    // arrays have `ndim` entries, and describes memory that lives until the capsule is dropped.
    unsafe {
        let (tensor, flags) =
            match (contents::<Versioned>(owner.as_ptr()), contents::<Legacy>(owner.as_ptr())) {
                (Some(managed), _) if (*managed).version[0] == 1 => {
                    (&(*managed).tensor, (*managed).flags)
                }
                (_, Some(managed)) => (&(*managed).tensor, 0),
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
            true => (0..lens.len())
                .map(|axis| (lens[axis + 1..].iter().product::<usize>() * dtype.size()) as isize)
                .collect(),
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

/// Sets the flag that the protocol asks for on a copy. The older form has no flags.
pub fn mark_as_copied(capsule: &Bound<'_, PyAny>) {
    if let Some(managed) = contents::<Versioned>(capsule.as_ptr()) {
        // SAFETY: a capsule with this name holds such a struct, which no consumer has yet.
        unsafe { (*managed).flags |= IS_COPIED };
    }
}

/// The header comes first, so that a pointer to it is a pointer to the whole.
#[repr(C)]
struct Export<M> {
    managed: M,
    _shape_and_strides: Vec<i64>,
    _array: Unforkable<DeviceArray>,
}

/// A capsule for an array on a CUDA device, on which no work is pending.
pub fn export(
    py: Python<'_>,
    array: DeviceArray,
    is_versioned: bool,
) -> PyResult<Bound<'_, PyAny>> {
    let letter = match array.dtype() {
        DType::Scalar(scalar) => scalar.kind(),
        DType::Complex(_) => 'c',
        _ => 'V',
    };
    let (Some(&(code, _)), Some((device_id, address))) =
        (KINDS.iter().find(|kind| kind.1 == letter), array.cuda_address())
    else {
        return Err(PyBufferError::new_err("DLPack has no structs; export a `view` of the buffer"));
    };
    let (size, ndim) = (array.dtype().size(), array.shape().len());
    let strides = array.strides().iter().map(|&stride| stride as i64 / size as i64);
    let lists: Vec<i64> = array.shape().iter().map(|&len| len as i64).chain(strides).collect();
    let tensor = Tensor {
        // The protocol gives an empty array no address.
        data: if array.shape().contains(&0) { 0 } else { address } as *mut c_void,
        device_type: CUDA,
        device_id,
        ndim: ndim as i32,
        code,
        bits: (8 * size) as u8,
        lanes: 1,
        shape: lists.as_ptr(),
        strides: lists[ndim..].as_ptr(),
        byte_offset: 0,
    };
    if is_versioned {
        capsule::<Versioned>(py, tensor, lists, array)
    } else {
        capsule::<Legacy>(py, tensor, lists, array)
    }
}

fn capsule<M: Managed>(
    py: Python<'_>,
    tensor: Tensor,
    lists: Vec<i64>,
    array: DeviceArray,
) -> PyResult<Bound<'_, PyAny>> {
    let export = Box::new(Export {
        managed: M::new(tensor),
        _shape_and_strides: lists,
        _array: Unforkable::new(array),
    });
    // SAFETY: the name is static, and the destructor matches the pointer.
    unsafe {
        let made = ffi::PyCapsule_New(
            Box::into_raw(export).cast(),
            M::NAME.as_ptr(),
            Some(delete_if_unused::<M>),
        );
        Bound::from_owned_ptr_or_err(py, made)
    }
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: this is the deleter only of headers that `capsule` boxed, and is called once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// A consumer renames the capsule, and calls the deleter itself.
unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    if let Some(managed) = contents::<M>(capsule) {
        // SAFETY: nobody else has taken the header.
        unsafe { delete(managed) };
    }
}
