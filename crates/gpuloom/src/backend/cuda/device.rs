//! Finds NVIDIA's GPUs.

use super::status::{Handle, Status, describe, made};
use crate::error::Result;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use std::ffi::CStr;
use std::sync::OnceLock;

/// The first version with every function that is used here, but for graph edges.
const OLDEST_DRIVER: i32 = 12000;
const DRIVER_WITH_GRAPH_EDGES: i32 = 12030;

pub struct Device {
    pub ordinal: i32,
    pub name: String,
    pub uuid: [u8; 16],
    pub memory: usize,
    pub is_integrated: bool,
    /// Whether a kernel can start while the one before it ends (Hopper and later).
    pub overlaps_launches: bool,
    /// Whether it multiplies 16 x 4 by 4 x 8 float64 numbers in one instruction, and quickly.
    pub has_f64_tensor_cores: bool,
    /// Whether kernels reach pinned memory at its host address.
    pub(super) takes_host_addresses: bool,
    context: OnceLock<Result<Handle<sys::CUcontext>>>,
}

/// Empty without a GPU; an error says why one that may be there can't be used.
pub fn devices() -> Result<Vec<Device>, String> {
    // SAFETY: the library's presence is checked before any call, and out-pointers are valid.
    unsafe {
        if !sys::is_culib_present() {
            return Ok(Vec::new());
        }
        match sys::cuInit(0) {
            CUresult::CUDA_SUCCESS => {}
            CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => {
                return Ok(Vec::new());
            }
            status => return Err(format!("NVIDIA's driver doesn't start: {}", describe(status))),
        }
        let version = made("report its version", |out| sys::cuDriverGetVersion(out)).unwrap_or(0);
        if version < OLDEST_DRIVER {
            return Err("NVIDIA's driver is older than CUDA 12".into());
        }
        let count = made("count devices", |out| sys::cuDeviceGetCount(out)).unwrap_or(0);
        (0..count).map(|ordinal| Device::new(ordinal, version).map_err(|e| e.to_string())).collect()
    }
}

impl Device {
    fn new(ordinal: i32, driver_version: i32) -> Result<Device> {
        let action = "describe a device";
        // SAFETY: a device's handle is its ordinal, and each out-pointer has the room it needs.
        let (name, uuid, memory) = unsafe {
            let name: [u8; 256] =
                made(action, |out: *mut [u8; 256]| sys::cuDeviceGetName(out.cast(), 255, ordinal))?;
            let uuid =
                made(action, |out: *mut [u8; 16]| sys::cuDeviceGetUuid_v2(out.cast(), ordinal))?;
            (name, uuid, made(action, |out| sys::cuDeviceTotalMem_v2(out, ordinal))?)
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        let ask = |attribute| attribute_of(ordinal, attribute);
        let generation = ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        Ok(Device {
            ordinal,
            name,
            uuid,
            memory,
            is_integrated: ask(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
            overlaps_launches: generation >= 9 && driver_version >= DRIVER_WITH_GRAPH_EDGES,
            has_f64_tensor_cores: generation >= 9
                && ask(Attribute::CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) <= 2,
            takes_host_addresses: ask(
                Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
            ) != 0,
            context: OnceLock::new(),
        })
    }

    pub(super) fn ask(&self, attribute: Attribute) -> usize {
        attribute_of(self.ordinal, attribute)
    }

    /// The primary context, which CuPy and PyTorch use too. It is kept until the process ends.
    pub(super) fn context(&self) -> Result<sys::CUcontext> {
        // SAFETY: the out-pointer is valid.
        let retain = || unsafe {
            made(&format!("open `{}`", self.name), |out| {
                sys::cuDevicePrimaryCtxRetain(out, self.ordinal)
            })
        };
        self.context.get_or_init(|| retain().map(Handle)).clone().map(|context| context.0)
    }

    pub fn finish_default_stream(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: null is the legacy default stream of the current context.
        unsafe { sys::cuStreamSynchronize(std::ptr::null_mut()) }
            .during("wait for another library's work")
    }

    /// Makes the device current on this thread until the guard is dropped.
    #[inline]
    pub(super) fn enter(&self) -> Result<Entered> {
        let context = self.context()?;
        // SAFETY: the context is never destroyed.
        unsafe {
            let before = made("find the current device", |out| sys::cuCtxGetCurrent(out))?;
            if before != context {
                sys::cuCtxSetCurrent(context).during("select the device")?;
            }
            Ok(Entered((before != context && !before.is_null()).then_some(before)))
        }
    }
}

/// Puts back the context that another library had made current.
pub(super) struct Entered(Option<sys::CUcontext>);

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            // SAFETY: it was current a moment ago.
            unsafe { sys::cuCtxSetCurrent(before) };
        }
    }
}

fn attribute_of(ordinal: i32, attribute: Attribute) -> usize {
    // SAFETY: the out-pointer is valid.
    let value = unsafe { made("", |out| sys::cuDeviceGetAttribute(out, attribute, ordinal)) };
    value.unwrap_or(0) as usize
}
