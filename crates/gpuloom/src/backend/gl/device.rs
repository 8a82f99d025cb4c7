//! Makes a context with no window, on the device that suits.

use super::Graphics;
use crate::error::{Error, Result};
use glutin::config::{Api, ConfigSurfaceTypes, ConfigTemplateBuilder};
use glutin::display::{Display, GlDisplay};
use parking_lot::Mutex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    Fastest,
    Software,
    /// The GPU with this UUID, or else the fastest.
    Gpu([u8; 16]),
}

/// Contexts are kept until the process ends, since drivers are slow to make and to destroy them.
pub fn open(wish: Wish) -> Result<Graphics> {
    static OPEN: Mutex<Vec<(Wish, Graphics)>> = Mutex::new(Vec::new());
    let mut open = OPEN.lock();
    if let Some((_, graphics)) = open.iter().find(|known| known.0 == wish) {
        return Ok(graphics.clone());
    }
    let (mut best, mut why) = (None, "it lists no device".to_string());
    for display in displays(wish == Wish::Software).map_err(unavailable)? {
        match display.and_then(|display| start(&display)) {
            Ok(graphics) if matches!(wish, Wish::Gpu(uuid) if graphics.info().uuid != Some(uuid)) =>
            {
                best.get_or_insert(graphics);
            }
            Ok(graphics) => {
                best = Some(graphics);
                break;
            }
            Err(cause) => why = cause,
        }
    }
    let graphics = best.ok_or_else(|| unavailable(why))?;
    open.push((wish, graphics.clone()));
    Ok(graphics)
}

fn unavailable(why: String) -> Error {
    Error::device(format!("OpenGL 3.3 is not available: {why}"))
        .help("on Debian or Ubuntu: sudo apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri")
        .help("Mesa runs shaders on the CPU, and on AMD's and Intel's GPUs; NVIDIA's driver brings its own")
}

fn start(display: &Display) -> Result<Graphics, String> {
    // Unasked, glutin looks for one that suits OpenGL ES.
    let template = ConfigTemplateBuilder::new()
        .with_api(Api::OPENGL)
        .with_surface_type(ConfigSurfaceTypes::empty());
    // SAFETY: the template names no window.
    let configs = unsafe { display.find_configs(template.build()) };
    let config = configs.map_err(|e| e.to_string())?.next().ok_or("it has no configuration")?;
    Graphics::start(Graphics::create_context(&config, None)?, true)
}

/// Best first, each made when it is asked for.
#[cfg(not(any(windows, target_os = "macos")))]
fn displays(
    prefers_software: bool,
) -> Result<impl Iterator<Item = Result<Display, String>>, String> {
    use glutin::api::egl::{device::Device, display::Display as Egl};
    let mut devices: Vec<_> = Device::query_devices().map_err(|e| format!("EGL: {e}"))?.collect();
    devices.sort_by_key(|device| {
        let has = |extension| device.extensions().contains(extension);
        (has("EGL_MESA_device_software") != prefers_software, !has("EGL_NV_device_cuda"))
    });
    // SAFETY: no native display is given.
    let display = |device| unsafe { Egl::with_device(&device, None) };
    Ok(devices
        .into_iter()
        .map(move |device| display(device).map(Display::Egl).map_err(|e| e.to_string())))
}

#[cfg(any(windows, target_os = "macos"))]
fn displays(
    _prefers_software: bool,
) -> Result<impl Iterator<Item = Result<Display, String>>, String> {
    use glutin::display::DisplayApiPreference::*;
    #[cfg(windows)]
    let (handle, api) = (raw_window_handle::WindowsDisplayHandle::new().into(), Wgl(None));
    #[cfg(target_os = "macos")]
    let (handle, api) = (raw_window_handle::AppKitDisplayHandle::new().into(), Cgl);
    // SAFETY: these systems' display handles hold nothing.
    Ok(std::iter::once(unsafe { Display::new(handle, api) }.map_err(|e| e.to_string())))
}
