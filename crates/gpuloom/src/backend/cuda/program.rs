//! Loads adapted PTX, and finds its kernels.

use super::device::Device;
use super::ptx::{self, Entry};
use super::status::{Handle, describe, made};
use crate::error::Result;
use crate::plan::{Code, Limits};
use crate::source::Signature;
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUfunction_attribute::*, CUjit_option::*};
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LOADS: AtomicUsize = AtomicUsize::new(0);

/// How many modules the process has loaded so far.
pub(super) fn loads() -> usize {
    LOADS.load(Relaxed)
}

pub(super) struct Function {
    pub handle: Handle<sys::CUfunction>,
    pub entry: Entry,
    pub name: String,
    _module: Arc<Module>,
}

struct Module(&'static Device, Handle<sys::CUmodule>);

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(_entered) = self.0.enter() {
            // SAFETY: queues keep the functions that they have launched until they have finished.
            unsafe { sys::cuModuleUnload(self.1.0) };
        }
    }
}

/// For each of `kernels`, its code, or why it must run on OpenCL. `text` is what NVIDIA's OpenCL
/// compiler made of their source.
pub fn load(
    device: &'static Device,
    text: &str,
    kernels: &[Signature],
) -> Result<Vec<Result<Code, String>>> {
    let _entered = device.enter()?;
    let adapted = ptx::adapt(text, kernels, device.overlaps_launches);
    let module = match adapted.entries.iter().any(Result::is_ok) {
        true => load_module(device, adapted.text),
        false => Err(String::new()),
    };
    let code = |(entry, kernel): (Result<Entry, String>, &Signature)| {
        function(entry?, kernel, module.clone()?).map_err(|error| error.to_string())
    };
    Ok(adapted.entries.into_iter().zip(kernels).map(code).collect())
}

fn load_module(device: &'static Device, text: String) -> Result<Arc<Module>, String> {
    let text = CString::new(text).map_err(|_| "the compiler's output is not PTX")?;
    let (mut module, mut log) = (std::ptr::null_mut(), [0u8; 1024]);
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    // SAFETY: the text ends in a null byte, and the log has the size that is stated.
    let status = unsafe {
        sys::cuModuleLoadDataEx(
            &mut module,
            text.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr(),
        )
    };
    if status != sys::CUresult::CUDA_SUCCESS {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let first = log.lines().next().unwrap_or_default();
        return Err(format!("CUDA doesn't load its PTX ({}: {first})", describe(status)));
    }
    LOADS.fetch_add(1, Relaxed);
    Ok(Arc::new(Module(device, Handle(module))))
}

fn function(entry: Entry, kernel: &Signature, module: Arc<Module>) -> Result<Code> {
    let (device, name) = (module.0, CString::new(&*kernel.name).unwrap_or_default());
    // SAFETY: the module is loaded, and the out-pointers are valid.
    let (handle, group_items, own_local_bytes) = unsafe {
        let handle = made("find the kernel", |out| {
            sys::cuModuleGetFunction(out, module.1.0, name.as_ptr())
        })?;
        let ask =
            |key| made("describe the kernel", |out| sys::cuFuncGetAttribute(out, key, handle));
        (
            handle,
            ask(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            ask(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        )
    };
    let limits = Limits {
        group_items: group_items as usize,
        group_sides: [
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
        ]
        .map(|side| device.ask(side)),
        global_sides: ptx::global_sides(kernel),
        largest_offset: ptx::LARGEST_OFFSET,
        required: entry.required_group,
        local_bytes: (device.ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK))
            .saturating_sub(own_local_bytes as usize),
        compute_units: device.ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).max(1),
        is_cpu: false,
        masks_items: true,
    };
    let function =
        Function { handle: Handle(handle), entry, name: kernel.name.clone(), _module: module };
    Ok(Code { limits, handle: Box::new(Arc::new(function)) })
}
