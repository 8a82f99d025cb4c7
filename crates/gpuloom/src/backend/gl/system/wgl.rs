//! Contexts on Windows, whose drivers are reached only through a window. It is never shown.

use crate::backend::gl::device::create_context;
use glutin::config::{Api, Config, ConfigTemplateBuilder, GetGlConfig};
use glutin::context::{
    NotCurrentContext, NotCurrentGlContext, PossiblyCurrentContext, PossiblyCurrentGlContext,
};
use glutin::display::{Display, DisplayApiPreference, GetGlDisplay, GlDisplay};
use glutin::surface::{Surface, SurfaceAttributesBuilder, WindowSurface};
use raw_window_handle::{RawWindowHandle, Win32WindowHandle, WindowsDisplayHandle};
use std::num::{NonZeroIsize, NonZeroU32};
use std::ptr::{null, null_mut};
use windows_sys::Win32::System::LibraryLoader::GetModuleHandleW;
use windows_sys::Win32::UI::WindowsAndMessaging as win;

pub const REMEDIES: &[&str] = &["install the GPU's driver from its vendor"];

/// The system chooses the device.
pub fn contexts(
    _prefers_software: bool,
) -> Result<impl Iterator<Item = Result<NotCurrentContext, String>>, String> {
    let window = Window::new()?;
    let (api, template) = (
        DisplayApiPreference::Wgl(Some(window.handle())),
        ConfigTemplateBuilder::new().with_api(Api::OPENGL),
    );
    let template = template.compatible_with_native_window(window.handle()).build();
    // SAFETY: the window outlives these calls. Later only the number of its pixel format is used.
    let config = unsafe {
        Display::new(WindowsDisplayHandle::new().into(), api)
            .and_then(|display| Ok(display.find_configs(template)?.next()))
    };
    let config = config.map_err(|e| e.to_string())?.ok_or("it has no configuration")?;
    let _formatted = window.surface(&config)?;
    Ok(std::iter::once(create_context(&config, None)))
}

/// A context that is current on this thread, until it is dropped.
pub struct Current {
    // In this order, each goes before what it needs.
    context: PossiblyCurrentContext,
    _surface: Surface<WindowSurface>,
    _window: Window,
}

impl Current {
    /// Not every driver takes a context with no surface.
    pub fn new(context: NotCurrentContext) -> Result<Current, String> {
        let window = Window::new()?;
        let surface = window.surface(&context.config())?;
        let context = context.make_current(&surface).map_err(|e| e.to_string())?;
        Ok(Current { context, _surface: surface, _window: window })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        let _ = self.context.make_not_current_in_place();
    }
}

/// OpenCL shares only with EGL's contexts.
pub fn handles(_context: &NotCurrentContext) -> Option<[usize; 2]> {
    None
}

/// It stays on the thread that made it.
struct Window(Win32WindowHandle);

impl Window {
    fn new() -> Result<Window, String> {
        let (name, style) = (windows_sys::w!("gpuloom"), win::WS_POPUP);
        // SAFETY: the name is static and ends in a zero. A class that is there already stays as it is.
        let (module, window) = unsafe {
            let module = GetModuleHandleW(null());
            win::RegisterClassW(&win::WNDCLASSW {
                style: win::CS_OWNDC,
                lpfnWndProc: Some(win::DefWindowProcW),
                hInstance: module,
                lpszClassName: name,
                ..<_>::default()
            });
            let none = null_mut();
            (
                module,
                win::CreateWindowExW(0, name, name, style, 0, 0, 1, 1, none, none, module, null()),
            )
        };
        let window = NonZeroIsize::new(window as isize);
        let mut handle = Win32WindowHandle::new(window.ok_or("the system gives no window")?);
        handle.hinstance = NonZeroIsize::new(module as isize);
        Ok(Window(handle))
    }

    fn handle(&self) -> RawWindowHandle {
        self.0.into()
    }

    /// This gives the window the pixel format of `config`.
    fn surface(&self, config: &Config) -> Result<Surface<WindowSurface>, String> {
        let (builder, one) = (SurfaceAttributesBuilder::<WindowSurface>::new(), NonZeroU32::MIN);
        // SAFETY: both callers drop the surface before the window.
        unsafe {
            config.display().create_window_surface(config, &builder.build(self.handle(), one, one))
        }
        .map_err(|e| e.to_string())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: it is ours, and this thread's.
        unsafe { win::DestroyWindow(self.0.hwnd.get() as _) };
    }
}
