//! Driver objects that release themselves, and status codes in words.

use super::oclgrind::{self, Turn};
use crate::error::{Error, Result};
use cl3::error_codes as code;
use std::ffi::c_void;

pub type Release = unsafe fn(*mut c_void) -> Result<(), i32>;

/// One reference to an OpenCL object.
pub struct Owned {
    pub raw: *mut c_void,
    release: Release,
    /// It was made in a turn of Oclgrind's.
    is_simulated: bool,
}

// SAFETY: every OpenCL call is thread-safe, except setting a kernel's arguments, for which the
// kernel is locked, and Oclgrind's, which take turns.
unsafe impl Send for Owned {}
// SAFETY: as for `Send`.
unsafe impl Sync for Owned {}

impl Owned {
    /// # Safety
    /// The caller hands over a reference to `raw`, and `release` is the function for its type.
    pub unsafe fn new(raw: *mut c_void, release: Release) -> Owned {
        Owned { raw, release, is_simulated: oclgrind::is_in_turn() }
    }

    pub(super) fn turn(&self) -> Turn {
        oclgrind::turn_if(self.is_simulated)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _turn = self.turn();
        // SAFETY: this is the reference that `new` was given. The driver keeps the object for as
        // long as queued commands use it.
        let _ = unsafe { (self.release)(self.raw) };
    }
}

pub trait Status<T> {
    /// `action` completes "OpenCL failed to".
    fn during(self, action: &str) -> Result<T>;
}

impl<T> Status<T> for Result<T, i32> {
    fn during(self, action: &str) -> Result<T> {
        self.map_err(|status| failure(action, status))
    }
}

#[cold]
pub fn failure(action: &str, status: i32) -> Error {
    let why = match status {
        code::CL_MEM_OBJECT_ALLOCATION_FAILURE => "the device is out of memory",
        code::CL_OUT_OF_HOST_MEMORY => "the host is out of memory",
        code::CL_OUT_OF_RESOURCES => {
            "a kernel needs more registers or memory than there are, or reached outside its buffers"
        }
        // NVIDIA reports a kernel's fault in these two ways.
        code::CL_INVALID_COMMAND_QUEUE
        | -9999
        | code::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => {
            "a kernel faulted, probably by reaching outside its buffers"
        }
        code::CL_INVALID_WORK_GROUP_SIZE => "the work-group is too large for this kernel",
        code::CL_DEVICE_NOT_AVAILABLE => "the device is not available",
        code::CL_COMPILER_NOT_AVAILABLE => "the driver has no compiler",
        _ => "the driver refused",
    };
    Error::device(format!("OpenCL failed to {action}: {why} ({})", code::error_text(status)))
}
