//! Finds the devices of every platform.

use super::oclgrind;
use super::status::{Owned, Status};
use crate::error::{Error, Result};
use cl3::device as cl;
use cl3::platform::{CL_PLATFORM_NAME, get_platform_data};
use cl3::types::{cl_device_id, cl_platform_id};
use libloading::Library;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::ffi::{c_char, c_void};
use std::sync::{Arc, LazyLock, OnceLock};

/// NVIDIA's OpenCL driver, which containers often hold without telling the loader.
// SAFETY: loading a vendor's driver is what the loader does too.
static NVIDIA: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libnvidia-opencl.so.1") }.ok());
const NVIDIA_VENDOR_ID: u32 = 0x10de;
const CL_DEVICE_UUID_KHR: u32 = 0x106a;

pub struct Device {
    /// A root device needs no reference counting, and never goes away.
    id: usize,
    pub name: String,
    pub platform: String,
    pub driver_version: String,
    pub is_gpu: bool,
    pub is_cpu: bool,
    pub is_nvidia: bool,
    pub shares_host_memory: bool,
    pub has_fp64: bool,
    pub memory: usize,
    pub uuid: Option<[u8; 16]>,
    context: Mutex<Option<Arc<Owned>>>,
    /// How making the context for OpenGL's went, if that was tried.
    gl_sharing: OnceLock<([usize; 2], Result<()>)>,
}

pub fn is_loader_present() -> bool {
    cl3::is_opencl_runtime_available()
}

/// Whether [`devices`] will find NVIDIA's GPUs, without starting any platform.
pub fn has_nvidia_compiler() -> bool {
    is_loader_present() && NVIDIA.is_some()
}

/// Those that can run kernels, in the loader's order, each once.
pub fn devices() -> Vec<Device> {
    let mut platforms = cl3::platform::get_platform_ids().unwrap_or_default();
    let name = |id| text(get_platform_data(id, CL_PLATFORM_NAME));
    if is_loader_present() && !platforms.iter().any(|&id| name(id).contains("NVIDIA")) {
        platforms.extend(NVIDIA.as_ref().and_then(unregistered_platform));
    }
    let list = |platform| {
        let ids = cl::get_device_ids(platform, cl::CL_DEVICE_TYPE_ALL).unwrap_or_default();
        let usable = ids.into_iter().filter(|&id| is_usable(&|key| cl::get_device_data(id, key)));
        usable.map(|id| Device::new(id, &name(platform))).collect()
    };
    without_repeats(platforms.into_iter().map(list))
}

/// A driver may be registered twice. Its name doesn't tell, since Intel's has a platform of the same
/// name for each family of GPUs.
fn without_repeats(platforms: impl Iterator<Item = Vec<Device>>) -> Vec<Device> {
    let identity =
        |d: &Device| (d.platform.clone(), d.name.clone(), d.driver_version.clone(), d.uuid);
    let mut seen = HashSet::new();
    platforms
        .filter(|devices| seen.insert(Vec::from_iter(devices.iter().map(identity))))
        .flatten()
        .collect()
}

/// The loader would call into nothing for a function that an older driver lacks.
fn is_usable(ask: &dyn Fn(u32) -> Result<Vec<u8>, i32>) -> bool {
    let version = text(ask(cl::CL_DEVICE_VERSION));
    let needs =
        [cl::CL_DEVICE_AVAILABLE, cl::CL_DEVICE_COMPILER_AVAILABLE, cl::CL_DEVICE_ENDIAN_LITTLE];
    // Mesa's Clover says 1.1, and has the functions of 1.2.
    let is_old = ["OpenCL 1.0", "OpenCL 1.1"].iter().any(|old| version.starts_with(old))
        && !version.contains("Mesa");
    !is_old && needs.into_iter().all(|key| number::<u32>(ask(key)) != 0)
}

/// Asks a vendor's library for its platform as the loader would (`cl_khr_icd`). The loader's
/// functions then work on it, since they dispatch through the objects that they are given.
pub(super) fn unregistered_platform(library: &'static Library) -> Option<cl_platform_id> {
    type Lookup = unsafe extern "C" fn(*const c_char) -> *mut c_void;
    type List = unsafe extern "C" fn(u32, *mut cl_platform_id, *mut u32) -> i32;
    // SAFETY: the signatures are those of the extension, and the library is never unloaded.
    unsafe {
        let lookup = library.get::<Lookup>(b"clGetExtensionFunctionAddress").ok()?;
        let list: Option<List> = std::mem::transmute(lookup(c"clIcdGetPlatformIDsKHR".as_ptr()));
        let (mut platform, mut count) = (std::ptr::null_mut(), 0);
        (list?(1, &mut platform, &mut count) == 0 && count > 0).then_some(platform)
    }
}

pub(super) fn text(answer: Result<Vec<u8>, i32>) -> String {
    String::from_utf8_lossy(&answer.unwrap_or_default()).trim_end_matches('\0').trim().into()
}

/// The start of a query's answer, or zero if there was none.
pub(super) fn number<T: bytemuck::Pod>(answer: Result<Vec<u8>, i32>) -> T {
    let bytes = answer.unwrap_or_default();
    bytes.get(..size_of::<T>()).map_or(T::zeroed(), bytemuck::pod_read_unaligned)
}

impl Device {
    pub(super) fn new(id: cl_device_id, platform: &str) -> Device {
        let ask = |key| cl::get_device_data(id, key);
        let kind: u64 = number(ask(cl::CL_DEVICE_TYPE));
        // A simulator claims to be every kind of device at once, and counts as none.
        let (gpu, cpu) = (kind & cl::CL_DEVICE_TYPE_GPU != 0, kind & cl::CL_DEVICE_TYPE_CPU != 0);
        let has_uuid = text(ask(cl::CL_DEVICE_EXTENSIONS)).contains("cl_khr_device_uuid");
        Device {
            id: id as usize,
            name: text(ask(cl::CL_DEVICE_NAME)),
            platform: platform.into(),
            driver_version: text(ask(cl::CL_DRIVER_VERSION)),
            is_gpu: gpu && !cpu,
            is_cpu: cpu && !gpu,
            is_nvidia: number::<u32>(ask(cl::CL_DEVICE_VENDOR_ID)) == NVIDIA_VENDOR_ID
                && platform.contains("NVIDIA"),
            shares_host_memory: cpu && !gpu
                || number::<u32>(ask(cl::CL_DEVICE_HOST_UNIFIED_MEMORY)) != 0,
            has_fp64: number::<u64>(ask(cl::CL_DEVICE_DOUBLE_FP_CONFIG)) != 0,
            memory: number::<u64>(ask(cl::CL_DEVICE_GLOBAL_MEM_SIZE)) as usize,
            uuid: has_uuid.then(|| number(ask(CL_DEVICE_UUID_KHR))),
            context: Mutex::new(None),
            gl_sharing: OnceLock::new(),
        }
    }

    /// A guess at its speed, from its units and their clock.
    pub fn power(&self) -> f64 {
        let [units, megahertz] =
            [cl::CL_DEVICE_MAX_COMPUTE_UNITS, cl::CL_DEVICE_MAX_CLOCK_FREQUENCY]
                .map(|key| f64::from(self.ask::<u32>(key).max(1)));
        // A CPU's clock is that of the moment, which would make the guess differ between runs.
        if self.is_gpu { units * 64.0 * megahertz } else { units * 8.0 * 3000.0 }
    }

    /// Of one register; a power of two.
    pub fn vector_bytes(&self) -> usize {
        4 * self.ask::<u32>(cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT).next_power_of_two() as usize
    }

    pub fn is_oclgrind(&self) -> bool {
        self.platform == "Oclgrind"
    }

    pub(super) fn turn(&self) -> oclgrind::Turn {
        oclgrind::turn_if(self.is_oclgrind())
    }

    pub(super) fn id(&self) -> cl_device_id {
        self.id as cl_device_id
    }

    pub(super) fn ask<T: bytemuck::Pod>(&self, key: u32) -> T {
        number(cl::get_device_data(self.id(), key))
    }

    /// Made on first use and kept, because making one takes a third of a second on a GPU.
    pub fn context(&self) -> Result<Arc<Owned>> {
        let mut context = self.context.lock();
        if let Some(context) = &*context {
            return Ok(context.clone());
        }
        let create = || self.create_context(&[]);
        let made = if self.is_oclgrind() { oclgrind::with_settings(create) } else { create() };
        Ok(context.insert(made?).clone())
    }

    /// `properties` are none, or end with a zero.
    fn create_context(&self, properties: &[isize]) -> Result<Arc<Owned>> {
        let properties = if properties.is_empty() { std::ptr::null() } else { properties.as_ptr() };
        let raw =
            cl3::context::create_context(&[self.id()], properties, None, std::ptr::null_mut());
        let raw = raw.during(&format!("open `{}`", self.name))?;
        // SAFETY: the context is new.
        Ok(Arc::new(unsafe { Owned::new(raw, cl3::context::release_context) }))
    }

    fn advertises_gl_sharing(&self) -> bool {
        text(cl::get_device_data(self.id(), cl::CL_DEVICE_EXTENSIONS)).contains("cl_khr_gl_sharing")
    }

    /// Makes the context for sharing with an EGL display and context that last, if the driver
    /// grants that and there is no context yet.
    pub fn prepare_gl_sharing(&self, [display, gl_context]: [usize; 2]) {
        const PLATFORM: usize = 0x1084;
        const GL_CONTEXT: usize = 0x2008;
        const EGL_DISPLAY: usize = 0x2009;
        let mut context = self.context.lock();
        if context.is_none() && self.advertises_gl_sharing() {
            let properties = [
                PLATFORM,
                self.ask(cl::CL_DEVICE_PLATFORM),
                GL_CONTEXT,
                gl_context,
                EGL_DISPLAY,
                display,
                0,
            ];
            let made = self.create_context(&properties.map(|word| word as isize));
            self.gl_sharing
                .get_or_init(|| ([display, gl_context], made.map(|made| *context = Some(made))));
        }
    }

    /// A buffer's name would mean another buffer in any other OpenGL context.
    pub fn check_gl_sharing(&self, handles: Option<[usize; 2]>) -> Result<()> {
        Err(Error::device(
            match self.gl_sharing.get().filter(|made| Some(made.0) == handles).map(|made| &made.1) {
                Some(Ok(())) => return Ok(()),
                Some(Err(why)) => {
                    format!("the driver advertises `cl_khr_gl_sharing`, but refused it: {why}")
                }
                None if self.advertises_gl_sharing() => {
                    "OpenCL was not started for this OpenGL context".into()
                }
                None => "the driver has no `cl_khr_gl_sharing`".into(),
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn platforms_of_one_name_are_repeats_only_if_their_devices_are() {
        let real = devices().remove(0);
        let platform = |names: &[&str]| {
            let named =
                |name: &&str| Device { name: name.to_string(), ..Device::new(real.id(), "Intel") };
            names.iter().map(named).collect()
        };
        let listed = [&["Arc", "Arc"][..], &["Iris"], &["Arc", "Arc"], &["Iris"]].map(platform);
        let kept = without_repeats(listed.into_iter());
        assert_eq!(Vec::from_iter(kept.iter().map(|d| &d.name)), ["Arc", "Arc", "Iris"]);
    }

    #[test]
    fn a_device_needs_a_compiler_and_the_functions_of_version_1_2() {
        let usable = |version: &str, lacks| {
            is_usable(&|key| match key {
                cl::CL_DEVICE_VERSION => Ok(version.into()),
                _ => Ok(u32::from(key != lacks).to_ne_bytes().into()),
            })
        };
        let versions = ["OpenCL 3.0 NEO", "OpenCL 1.2 ", "OpenCL 1.1 Mesa 22.3", "OpenCL 1.1 CUDA"];
        assert_eq!(versions.map(|version| usable(version, 0)), [true, true, true, false]);
        assert!(!usable(versions[0], cl::CL_DEVICE_COMPILER_AVAILABLE));
        assert!(!usable(versions[0], cl::CL_DEVICE_AVAILABLE));
    }
}
