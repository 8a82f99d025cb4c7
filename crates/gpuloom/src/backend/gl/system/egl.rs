//! Contexts with no window, through EGL.

use crate::backend::gl::device::{create_context, windowless_config};
use glutin::api::egl::{device::Device, display::Display as Egl};
use glutin::context::{
    AsRawContext, NotCurrentContext, NotCurrentGlContext, PossiblyCurrentContext,
    PossiblyCurrentGlContext, RawContext,
};
use glutin::display::{AsRawDisplay, Display, GetGlDisplay, RawDisplay};

pub const REMEDIES: &[&str] = &[
    "on Debian or Ubuntu: sudo apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri",
    "Mesa runs shaders on the CPU, and on AMD's and Intel's GPUs; NVIDIA's driver brings its own",
];

/// One for each device, best first, each made when it is asked for.
pub fn contexts(
    prefers_software: bool,
) -> Result<impl Iterator<Item = Result<NotCurrentContext, String>>, String> {
    let mut devices: Vec<_> = Device::query_devices().map_err(|e| format!("EGL: {e}"))?.collect();
    devices.sort_by_key(|device| {
        let has = |extension| device.extensions().contains(extension);
        (has("EGL_MESA_device_software") != prefers_software, !has("EGL_NV_device_cuda"))
    });
    Ok(devices.into_iter().map(|device| {
        // SAFETY: no native display is given.
        let display = unsafe { Egl::with_device(&device, None) }.map_err(|e| e.to_string())?;
        create_context(&windowless_config(&Display::Egl(display))?, None)
    }))
}

/// A context that is current on this thread, until it is dropped.
pub struct Current(PossiblyCurrentContext);

impl Current {
    pub fn new(context: NotCurrentContext) -> Result<Current, String> {
        let context = context.treat_as_possibly_current();
        match &context {
            PossiblyCurrentContext::Egl(egl) => {
                egl.make_current_surfaceless().map_err(|e| e.to_string())
            }
            // Another crate may have turned GLX on.
            #[allow(unreachable_patterns)]
            _ => Err("a context with no window needs EGL".into()),
        }
        .map(|()| Current(context))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        let _ = self.0.make_not_current_in_place();
    }
}

/// The display and the context, as OpenCL takes them for sharing.
pub fn handles(context: &NotCurrentContext) -> Option<[usize; 2]> {
    match (context.display().raw_display(), context.raw_context()) {
        (RawDisplay::Egl(display), RawContext::Egl(context)) => {
            Some([display as usize, context as usize])
        }
        #[allow(unreachable_patterns)]
        _ => None,
    }
}
