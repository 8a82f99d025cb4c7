//! `gpuloom devices` and `doctor`.

use crate::{FAULT, print, report};
use gpuloom::{Error, ErrorKind, Result, Scalar, Workspace, args};

pub fn devices(as_json: bool) -> Result<()> {
    let devices = gpuloom::devices();
    if as_json {
        print(&format!("{:#}\n", serde_json::json!(devices)));
    }
    let width = devices.iter().map(|device| device.name.len()).max().unwrap_or(0);
    for device in devices.iter().filter(|_| !as_json) {
        let gib = device.memory as f64 / f64::from(1 << 30);
        let fp64 = if device.fp64 { "fp64" } else { "" };
        let gpuloom::DeviceInfo { index, name, kind, platform, .. } = device;
        print(&format!("{index}  {name:width$}  {kind}  {gib:5.1} GiB  {fp64:4}  {platform}\n"));
    }
    gpuloom::setup_problems().iter().for_each(report);
    Ok(())
}

/// Returns the exit status.
pub fn doctor() -> u8 {
    let mut problems = gpuloom::setup_problems();
    let devices = gpuloom::devices();
    for device in &devices {
        let mut drivers = Vec::new();
        for request in [format!("{}", device.index), format!("opencl:{}", device.index)] {
            match try_kernel(&request) {
                Ok(driver) => drivers.push(driver),
                Err(error) => problems.push(error.help(format!("this was on `{}`", device.name))),
            }
        }
        drivers.dedup();
        if !drivers.is_empty() {
            print(&format!(
                "ok  {}: {} runs kernels through {}\n",
                device.index,
                device.name,
                drivers.join(" and ")
            ));
        }
    }
    if !devices.is_empty() {
        match Workspace::new().and_then(|workspace| workspace.device()) {
            Ok(default) => print(&format!("ok  the default device is {}\n", default.index)),
            Err(error) => problems.push(error.help("GPULOOM_DEVICE asks for it")),
        }
    }
    match gpuloom::graphics_info(Some("auto")) {
        Ok(graphics) if graphics.version < 430 => {
            print(&format!("--  shaders run on {graphics}; compute passes need 4.3\n"))
        }
        Ok(graphics) => print(&format!("ok  shaders run on {graphics}\n")),
        Err(error) => problems.push(error),
    }
    match std::process::Command::new("ffmpeg").arg("-version").output() {
        Ok(_) => print("ok  ffmpeg is there, for .mp4 files\n"),
        Err(_) => {
            print("--  .mp4 files need ffmpeg; on Debian or Ubuntu: sudo apt-get install ffmpeg\n")
        }
    }
    let folder = gpuloom::cache_folder();
    match folder.filter(|folder| std::fs::create_dir_all(folder).is_ok()) {
        Some(folder) if gpuloom::files::check_creatable(folder.join("test")).is_ok() => {
            print(&format!("ok  compiled programs are kept in {}\n", folder.display()));
        }
        _ => print(
            "--  the cache can't be written, so every start compiles; set GPULOOM_CACHE_DIR\n",
        ),
    }
    problems.iter().for_each(report);
    if problems.is_empty() { 0 } else { FAULT }
}

/// Builds and runs a kernel. Returns the name of the driver that did.
fn try_kernel(device: &str) -> Result<String> {
    let mut workspace = Workspace::on(device)?;
    workspace
        .load("kernel void count(global int *n) { n[get_global_id(0)] = get_global_id(0); }")?;
    workspace.create_buffer("n", 100, Scalar::I32)?;
    workspace.launch("count", 100, args![])?;
    match workspace.download("n")?.as_slice::<i32>()?.iter().copied().eq(0..100) {
        true => Ok(workspace.driver().to_string()),
        false => Err(Error::new(ErrorKind::Device, "a test kernel gives wrong results")),
    }
}
