//! Status codes in words.

use crate::error::{Error, Result};
use cudarc::driver::sys::{self, CUresult};
use std::ffi::CStr;

pub trait Status {
    /// `action` completes "CUDA failed to".
    fn during(self, action: &str) -> Result<()>;
}

impl Status for CUresult {
    #[inline]
    fn during(self, action: &str) -> Result<()> {
        if self == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(action, self)) }
    }
}

#[cold]
pub fn failure(action: &str, status: CUresult) -> Error {
    let error = Error::device(format!("CUDA failed to {action}: {}", describe(status)));
    match status {
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
        | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
        | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUresult::CUDA_ERROR_LAUNCH_FAILED => error.help(
            "a kernel probably reached outside its buffers; this process can't use the GPU again",
        ),
        CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUresult::CUDA_ERROR_INVALID_PC
        | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
        | CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED
        | CUresult::CUDA_ERROR_EXTERNAL_DEVICE
        | CUresult::CUDA_ERROR_ASSERT => error.help("this process can't use the GPU again"),
        _ => error,
    }
}

pub fn describe(status: CUresult) -> String {
    let mut text = std::ptr::null();
    // SAFETY: on success the driver points `text` at a static string.
    unsafe {
        match sys::cuGetErrorString(status, &mut text) {
            CUresult::CUDA_SUCCESS => CStr::from_ptr(text).to_string_lossy().into(),
            _ => format!("error {}", status as u32),
        }
    }
}

/// The value that a driver call writes through a pointer.
///
/// # Safety
/// Zero is a valid `T`.
pub unsafe fn made<T>(action: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    // SAFETY: the caller's promise.
    let mut value = unsafe { std::mem::zeroed() };
    call(&mut value).during(action).map(|()| value)
}

/// A driver object that any thread may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle<T>(pub T);

// SAFETY: the driver API is thread-safe, except for graphs, which are behind a lock.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<*mut T> {}
