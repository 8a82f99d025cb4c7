//! Finds the devices that a request means.

use super::devices::{CUDA, Device, OPENCL, cuda_twin, no_devices, unusable_gpu};
use super::{DeviceInfo, DeviceKind, devices};
use crate::backend::{gl, opencl};
use crate::error::{Error, Result};
use crate::plan::Driver;
use std::cmp::Reverse;
use std::sync::Once;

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
