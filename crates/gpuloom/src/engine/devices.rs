//! Lists the machine's devices, and chooses one.

use crate::backend::{cuda, gl, opencl};
use crate::error::{Error, Result};
use crate::plan::Driver;
use std::cmp::Reverse;
use std::sync::{LazyLock, Once};

static OPENCL: LazyLock<Vec<opencl::Device>> = LazyLock::new(opencl::devices);
static CUDA: LazyLock<Result<Vec<cuda::Device>, String>> = LazyLock::new(cuda::devices);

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

fn no_devices() -> Error {
    let missing = if opencl::is_loader_present() { "driver" } else { "loader" };
    Error::device(format!("no OpenCL {missing} is installed"))
        .help("on Debian or Ubuntu: sudo apt-get install ocl-icd-libopencl1 pocl-opencl-icd")
        .help("PoCL runs kernels on the CPU; a GPU needs its vendor's OpenCL driver")
}

fn unusable_gpu() -> Option<Error> {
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

/// In lower case; `None` means `GPULOOM_DEVICE`.
fn spelt_out(request: Option<&str>) -> String {
    let from_environment = || std::env::var("GPULOOM_DEVICE").unwrap_or_default();
    request.map_or_else(from_environment, String::from).trim().to_lowercase()
}

/// Whether `request` is for something in particular.
pub(crate) fn is_particular(request: Option<&str>) -> bool {
    !matches!(&*spelt_out(request), "" | "auto")
}

/// What would run shaders beside kernels on `device`, or why nothing can.
pub fn graphics_info(device: Option<&str>) -> Result<gl::GraphicsInfo> {
    let is_particular = is_particular(device);
    let chosen = if is_particular { choose(device)? } else { Device::Absent };
    Ok(chosen.graphics(is_particular)?.info().clone())
}

pub(crate) fn choose(request: Option<&str>) -> Result<Device> {
    let request = spelt_out(request);
    let (driver, wish) = match request.split_once(':').unwrap_or((&request, "")) {
        ("opencl", wish) => (Some(Driver::OpenCl), wish),
        ("cuda", wish) => (Some(Driver::Cuda), wish),
        _ => (None, &*request),
    };
    let wish = if wish.is_empty() { "auto" } else { wish };
    // Starting every OpenCL platform takes longer than a short job. An NVIDIA card wins anyway.
    if matches!(wish, "auto" | "gpu")
        && driver != Some(Driver::OpenCl)
        && let Ok([gpu, ..]) = CUDA.as_deref()
        && !gpu.is_integrated
        && opencl::has_nvidia_compiler()
    {
        return Ok(Device::Cuda(gpu));
    }
    if wish == "oclgrind" && !OPENCL.iter().any(opencl::Device::is_oclgrind) {
        return opencl::oclgrind::device().map(Device::OpenCl);
    }
    if OPENCL.is_empty() {
        return Err(unusable_gpu().into_iter().fold(no_devices(), Error::and));
    }

    let infos = devices();
    let twins: Vec<_> = OPENCL.iter().map(cuda_twin).collect();
    let candidates: Vec<_> = (infos.iter().zip(OPENCL.iter()).zip(&twins))
        .map(|((info, device), twin)| Candidate {
            info,
            is_integrated: device.shares_host_memory,
            cuda_ordinal: twin.map(|gpu| gpu.ordinal),
        })
        .collect();
    let index = pick(wish, driver, &candidates).ok_or_else(|| {
        let listed: Vec<_> =
            infos.iter().map(|d| format!("{}: {} ({})", d.index, d.name, d.kind)).collect();
        let error = Error::device(format!("no device matches `{request}`"))
            .help(format!("the devices are\n{}", listed.join("\n")));
        let error = match (driver, CUDA.as_ref()) {
            (Some(Driver::Cuda), Err(why)) => error.help(why),
            (Some(Driver::Cuda), _) => error.help("`cuda:` needs an NVIDIA GPU"),
            _ => error,
        };
        unusable_gpu().into_iter().fold(error, Error::and)
    })?;

    if wish == "auto"
        && infos[index].kind != DeviceKind::Gpu
        && let Some(problem) = unusable_gpu()
    {
        static SAID: Once = Once::new();
        SAID.call_once(|| {
            eprintln!("gpuloom: running on `{}`, because {problem}", infos[index].name)
        });
    }
    Ok(match twins[index].filter(|_| driver != Some(Driver::OpenCl)) {
        Some(gpu) => Device::Cuda(gpu),
        None => Device::OpenCl(&OPENCL[index]),
    })
}

/// The devices of a list, in which `all` stands for every one, the fastest first. With no list, the
/// one for `single`. `neighbours` is this process's number among a node's ranks, and their count.
pub(crate) fn choose_several(
    list: &[String],
    single: Option<&str>,
    [own, neighbours]: [usize; 2],
) -> Result<Vec<Device>> {
    if single.is_some() && !list.is_empty() {
        return Err(Error::argument("give `device` or `devices`, not both"));
    }
    let every = |driver: &str| {
        let usable = OPENCL.iter().filter(|device| !device.is_oclgrind());
        let with_driver = |device: &'static opencl::Device| match cuda_twin(device)
            .filter(|_| driver != "opencl:")
        {
            Some(gpu) => (Device::Cuda(gpu), device),
            None => (Device::OpenCl(device), device),
        };
        let mut all: Vec<_> = usable
            .map(with_driver)
            .filter(|(device, _)| driver != "cuda:" || device.driver() == Driver::Cuda)
            .collect();
        all.sort_by(|a, b| b.1.power().total_cmp(&a.1.power()));
        let gpus = all.iter().filter(|device| device.1.is_gpu).count();
        if neighbours > 1 && gpus > 0 {
            let dealt =
                all.iter().filter(|device| device.1.is_gpu).skip(own % gpus).step_by(neighbours);
            return dealt.map(|device| device.0).collect();
        }
        Vec::from_iter(all.into_iter().map(|device| device.0))
    };
    let mut chosen = Vec::new();
    for request in list {
        match spelt_out(Some(request)).strip_suffix("all") {
            Some(driver @ ("" | "opencl:" | "cuda:")) if !every(driver).is_empty() => {
                chosen.extend(every(driver))
            }
            Some(driver @ ("" | "opencl:" | "cuda:")) => chosen.push(choose(Some(driver))?),
            _ => chosen.push(choose(Some(request))?),
        }
    }
    if list.is_empty() {
        let own_gpu =
            (neighbours > 1 && !is_particular(single)).then(|| every("").first().copied());
        chosen.push(own_gpu.flatten().map_or_else(|| choose(single), Ok)?);
    }
    Ok(chosen)
}

pub(super) fn cuda_device(ordinal: i32) -> Result<&'static cuda::Device> {
    let gpus = CUDA.as_ref().map_err(Error::device)?;
    let found = gpus.iter().find(|gpu| gpu.ordinal == ordinal);
    found.ok_or_else(|| Error::device(format!("there is no CUDA device {ordinal}")))
}

fn cuda_twin(device: &opencl::Device) -> Option<&'static cuda::Device> {
    let uuid = device.uuid.filter(|_| device.is_nvidia)?;
    CUDA.as_ref().ok()?.iter().find(|gpu| gpu.uuid == uuid)
}

struct Candidate<'a> {
    info: &'a DeviceInfo,
    is_integrated: bool,
    cuda_ordinal: Option<i32>,
}

/// The index of the best device that `wish`, in lower case, describes.
fn pick(wish: &str, driver: Option<Driver>, all: &[Candidate]) -> Option<usize> {
    let by_index = wish.parse::<usize>().ok();
    let matches = |candidate: &&Candidate| match wish {
        _ if driver == Some(Driver::Cuda) && candidate.cuda_ordinal.is_none() => false,
        "auto" => true,
        "gpu" | "cpu" | "accelerator" => candidate.info.kind.to_string() == wish,
        // A long number is a model, such as 4090.
        _ if by_index.is_some() && wish.len() < 3 => by_index == Some(candidate.info.index),
        _ => candidate.info.name.to_lowercase().contains(wish),
    };
    let rank = |candidate: &&Candidate| {
        let class = match candidate.info.kind {
            DeviceKind::Gpu => u8::from(candidate.is_integrated),
            DeviceKind::Cpu => 2,
            DeviceKind::Accelerator => 3,
        };
        // PoCL's `basic` device has one thread.
        let is_serial = candidate.info.name.starts_with("basic");
        (
            class,
            candidate.cuda_ordinal.unwrap_or(i32::MAX),
            is_serial,
            Reverse(candidate.info.memory),
        )
    };
    all.iter().filter(matches).min_by_key(rank).map(|candidate| candidate.info.index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_device_is_chosen_wherever_it_is_listed() {
        let machine = [
            ("Xeon", DeviceKind::Cpu, true, None),
            ("FPGA emulator", DeviceKind::Accelerator, true, None),
            ("Iris Xe", DeviceKind::Gpu, true, None),
            ("GeForce RTX 4090", DeviceKind::Gpu, false, Some(0)),
        ];
        let infos: Vec<_> = (machine.iter().enumerate())
            .map(|(index, &(name, kind, ..))| DeviceInfo {
                index,
                name: name.into(),
                platform: String::new(),
                kind,
                memory: 1000 - index,
                fp64: true,
            })
            .collect();
        let all: Vec<_> = (infos.iter().zip(machine))
            .map(|(info, (.., is_integrated, cuda_ordinal))| Candidate {
                info,
                is_integrated,
                cuda_ordinal,
            })
            .collect();
        let best_of_first = |count: usize| pick("auto", None, &all[..count]);
        assert_eq!([4, 3, 2].map(best_of_first), [Some(3), Some(2), Some(0)]);
        let wishes = ["gpu", "cpu", "1", "4", "iris", "4090", "radeon"];
        let picks = [Some(3), Some(0), Some(1), None, Some(2), Some(3), None];
        assert_eq!(wishes.map(|wish| pick(wish, None, &all)), picks);
        assert_eq!(pick("gpu", None, &all[..2]), None);
        assert_eq!(pick("iris", Some(Driver::Cuda), &all), None);
    }
}
