//! The machine's devices, and the drivers that reach each.

use crate::backend::{cuda, gl, opencl};
use crate::error::{Error, Result};
use crate::plan::Driver;
use std::sync::{LazyLock, Once};

pub(super) static OPENCL: LazyLock<Vec<opencl::Device>> = LazyLock::new(opencl::devices);
pub(super) static CUDA: LazyLock<Result<Vec<cuda::Device>, String>> = LazyLock::new(cuda::devices);

/// A device that can run kernels.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The number that selects it.
    pub index: usize,
    /// Its name.
    pub name: String,
    /// The name of its OpenCL platform.
    pub platform: String,
    /// What it is.
    pub kind: DeviceKind,
    /// Its memory, in bytes.
    pub memory: usize,
    /// Whether it has `double`.
    pub fp64: bool,
}

/// What a device is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// A discrete or an integrated GPU.
    Gpu,
    /// The host's own cores.
    Cpu,
    /// Anything else, simulators included.
    Accelerator,
}

impl std::fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Every device, each once. Empty if no OpenCL driver is installed.
pub fn devices() -> Vec<DeviceInfo> {
    OPENCL.iter().enumerate().map(describe).collect()
}

fn describe((index, device): (usize, &opencl::Device)) -> DeviceInfo {
    DeviceInfo {
        index,
        name: device.name.clone(),
        platform: device.platform.clone(),
        kind: match (device.is_gpu, device.is_cpu) {
            (true, _) => DeviceKind::Gpu,
            (_, true) => DeviceKind::Cpu,
            _ => DeviceKind::Accelerator,
        },
        memory: device.memory,
        fp64: device.has_fp64,
    }
}

/// What keeps this machine's devices from being used, each with its remedy.
pub fn setup_problems() -> Vec<Error> {
    OPENCL.is_empty().then(no_devices).into_iter().chain(unusable_gpu()).collect()
}

pub(super) fn no_devices() -> Error {
    let missing = if opencl::is_loader_present() { "driver" } else { "loader" };
    Error::device(format!("no OpenCL {missing} is installed"))
        .help("on Debian or Ubuntu: sudo apt-get install ocl-icd-libopencl1 pocl-opencl-icd")
        .help("PoCL runs kernels on the CPU; a GPU needs its vendor's OpenCL driver")
}

pub(super) fn unusable_gpu() -> Option<Error> {
    if OPENCL.iter().any(|device| device.is_nvidia) {
        return None;
    }
    match CUDA.as_deref() {
        Ok([]) => None,
        Ok([gpu, ..]) => Some(
            Error::device(format!("`{}` can't be used without NVIDIA's OpenCL library", gpu.name))
                .help("install the OpenCL loader (ocl-icd-libopencl1) and the driver's own package (nvidia-opencl-icd on Debian, libnvidia-compute-* on Ubuntu)")
                .help("in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility"),
        ),
        Err(why) => Some(Error::device(why).help("`nvidia-smi` shows the state of the driver")),
    }
}

/// A device, and the driver that launches its kernels.
#[derive(Clone, Copy)]
pub(crate) enum Device {
    OpenCl(&'static opencl::Device),
    /// OpenCL is started only when a source has to be compiled, or a kernel falls back to it.
    Cuda(&'static cuda::Device),
    /// None has been chosen, since there are only shaders to run.
    Absent,
}

impl Device {
    pub fn driver(self) -> Driver {
        match self {
            Device::OpenCl(_) => Driver::OpenCl,
            Device::Cuda(_) => Driver::Cuda,
            Device::Absent => Driver::OpenGl,
        }
    }

    /// OpenGL on the same device, where there is one. A CPU that was not `asked_for` is only the
    /// best that OpenCL has, and OpenGL may have a GPU.
    pub fn graphics(self, asked_for: bool) -> Result<gl::Graphics> {
        let (is_gpu, uuid) = match self {
            Device::Cuda(gpu) => (true, Some(gpu.uuid)),
            Device::OpenCl(device) => (device.is_gpu, device.uuid),
            Device::Absent => (false, None),
        };
        let graphics = gl::open(match uuid.filter(|_| is_gpu) {
            Some(uuid) => gl::Wish::Gpu(uuid),
            None if asked_for && !is_gpu => gl::Wish::Software,
            None => gl::Wish::Fastest,
        })?;
        // A driver may crash on another one's context.
        let info = graphics.info();
        let is_same = uuid.zip(info.uuid).map_or(is_gpu != info.is_software, |(a, b)| a == b);
        if let (Device::OpenCl(device), Some(handles)) = (self, graphics.lasting_handles())
            && is_same
            && super::handover::is_sharing_allowed()
        {
            graphics.on_thread(|| device.prepare_gl_sharing(handles));
        }
        Ok(graphics)
    }

    /// Says once if shaders run on the CPU beside kernels on a GPU.
    pub fn compare_with(self, graphics: &gl::GraphicsInfo) {
        static SAID: Once = Once::new();
        if graphics.is_software
            && matches!(self, Device::Cuda(_) | Device::OpenCl(opencl::Device { is_gpu: true, .. }))
        {
            SAID.call_once(|| {
                eprintln!("gpuloom: shaders run on the CPU ({graphics}), because the GPU's EGL driver was not found")
            });
        }
    }

    /// Whether the two are one physical device.
    pub fn is(self, other: Device) -> bool {
        match (self, other) {
            (Device::Cuda(ours), Device::Cuda(theirs)) => std::ptr::eq(ours, theirs),
            (Device::OpenCl(ours), Device::OpenCl(theirs)) => std::ptr::eq(ours, theirs),
            _ => matches!((self.index(), other.index()), (Ok(ours), Ok(theirs)) if ours == theirs),
        }
    }

    fn index(self) -> Result<usize> {
        let is_this = |device: &opencl::Device| match self {
            Device::OpenCl(this) => std::ptr::eq(this, device),
            Device::Cuda(gpu) => device.uuid == Some(gpu.uuid),
            Device::Absent => false,
        };
        let missing = || unusable_gpu().unwrap_or(Error::device("OpenCL doesn't list this GPU"));
        OPENCL.iter().position(is_this).ok_or_else(missing)
    }

    pub fn opencl(self) -> Result<&'static opencl::Device> {
        match self {
            Device::OpenCl(device) => Ok(device),
            _ => Ok(&OPENCL[self.index()?]),
        }
    }

    pub fn info(self) -> Result<DeviceInfo> {
        let device = self.opencl()?;
        Ok(describe((self.index().unwrap_or(OPENCL.len()), device)))
    }

    pub fn power(self) -> f64 {
        self.opencl().map_or(1.0, opencl::Device::power)
    }

    pub fn is_oclgrind(self) -> bool {
        matches!(self, Device::OpenCl(device) if device.is_oclgrind())
    }

    pub fn vector_bytes(self) -> usize {
        self.opencl().map_or(4, opencl::Device::vector_bytes)
    }

    pub fn is_cpu(self) -> bool {
        matches!(self, Device::OpenCl(device) if device.is_cpu)
    }

    pub fn name(self) -> &'static str {
        match self {
            Device::OpenCl(device) => &device.name,
            Device::Cuda(gpu) => &gpu.name,
            Device::Absent => "",
        }
    }

    pub fn is_nvidia(self) -> bool {
        matches!(self, Device::Cuda(_) | Device::OpenCl(opencl::Device { is_nvidia: true, .. }))
    }

    /// Changes whenever compiled code might.
    pub fn fingerprint(self) -> Result<String> {
        if let Device::Cuda(gpu) = self
            && let Ok(version) = std::fs::read_to_string("/proc/driver/nvidia/version")
        {
            return Ok(format!("{}\n{version}", gpu.name));
        }
        let device = self.opencl()?;
        Ok(format!("{}\n{}\n{}", device.name, device.platform, device.driver_version))
    }
}

pub(super) fn cuda_device(ordinal: i32) -> Result<&'static cuda::Device> {
    let gpus = CUDA.as_ref().map_err(Error::device)?;
    let found = gpus.iter().find(|gpu| gpu.ordinal == ordinal);
    found.ok_or_else(|| Error::device(format!("there is no CUDA device {ordinal}")))
}

pub(super) fn cuda_twin(device: &opencl::Device) -> Option<&'static cuda::Device> {
    let uuid = device.uuid.filter(|_| device.is_nvidia)?;
    CUDA.as_ref().ok()?.iter().find(|gpu| gpu.uuid == uuid)
}
