//! Contexts with no window, on macOS.

use crate::backend::gl::device::{create_context, windowless_config};
use glutin::context::{AsRawContext, NotCurrentContext, RawContext};
use glutin::display::{Display, DisplayApiPreference};
use objc2::runtime::AnyObject;
use objc2::{class, msg_send};
use raw_window_handle::AppKitDisplayHandle;

pub const REMEDIES: &[&str] = &[];

/// The system chooses the device.
pub fn contexts(
    _prefers_software: bool,
) -> Result<impl Iterator<Item = Result<NotCurrentContext, String>>, String> {
    // SAFETY: the handle holds nothing.
    let display =
        unsafe { Display::new(AppKitDisplayHandle::new().into(), DisplayApiPreference::Cgl) };
    let config = windowless_config(&display.map_err(|e| e.to_string())?)?;
    Ok(std::iter::once(create_context(&config, None)))
}

/// A context that is current on this thread, until it is dropped.
///
/// glutin's own calls for that wait for the main thread, which may be waiting for this one.
pub struct Current {
    _context: NotCurrentContext,
}

impl Current {
    pub fn new(context: NotCurrentContext) -> Result<Current, String> {
        let RawContext::Cgl(raw) = context.raw_context();
        // SAFETY: it is an `NSOpenGLContext` with no view, which any thread may use.
        let () = unsafe { msg_send![raw.cast::<AnyObject>(), makeCurrentContext] };
        Ok(Current { _context: context })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: the class has this method, which concerns only the calling thread.
        let () = unsafe { msg_send![class!(NSOpenGLContext), clearCurrentContext] };
    }
}

/// OpenCL shares only with EGL's contexts.
pub fn handles(_context: &NotCurrentContext) -> Option<[usize; 2]> {
    None
}
