//! Contexts with no window, on macOS.

use super::device::{create_context, windowless_config};
use glutin::context::{NotCurrentContext, NotCurrentGlContext, PossiblyCurrentContext};
use glutin::display::{Display, DisplayApiPreference};
use raw_window_handle::AppKitDisplayHandle;

pub const REMEDIES: &[&str] = &[];

/// What a context needs for as long as it is current.
pub struct Support;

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

pub fn make_current(
    context: NotCurrentContext,
) -> Result<(PossiblyCurrentContext, Support), String> {
    let context = context.treat_as_possibly_current();
    let PossiblyCurrentContext::Cgl(cgl) = &context;
    cgl.make_current_surfaceless().map(|()| (context, Support)).map_err(|e| e.to_string())
}

/// OpenCL shares only with EGL's contexts.
pub fn handles(_context: &NotCurrentContext) -> Option<[usize; 2]> {
    None
}
