//! The window, with its OpenGL context and a second one that shares its textures.
#![allow(unsafe_code)]

use crate::no_window;
use egui_glow::glow;
use glutin::config::{Api, Config, ConfigTemplateBuilder};
use glutin::context::{ContextApi, ContextAttributesBuilder, PossiblyCurrentContext, Version};
use glutin::display::GetGlDisplay;
use glutin::prelude::*;
use glutin::surface::{Surface, SwapInterval, WindowSurface};
use glutin_winit::{DisplayBuilder, GlWindow};
use gpuloom::{Graphics, Result};
use std::num::NonZeroU32;
use std::sync::Arc;
use winit::event_loop::ActiveEventLoop;
use winit::raw_window_handle::HasWindowHandle;
use winit::window::WindowAttributes;

/// Its context is current on the thread that made it, for as long as it lives.
pub struct Window {
    pub gl: Arc<glow::Context>,
    pub graphics: Graphics,
    // In this order, each goes before what it needs.
    context: PossiblyCurrentContext,
    surface: Surface<WindowSurface>,
    pub handle: winit::window::Window,
}

impl Window {
    pub fn open(events: &ActiveEventLoop, attributes: WindowAttributes) -> Result<Window> {
        let template = ConfigTemplateBuilder::new()
            .with_api(Api::OPENGL)
            .with_alpha_size(0)
            .with_depth_size(0)
            .with_stencil_size(0);
        let is_plain = |config: &Config| {
            config.color_buffer_type()
                == Some(glutin::config::ColorBufferType::Rgb { r_size: 8, g_size: 8, b_size: 8 })
        };
        let plainest = |configs: Box<dyn Iterator<Item = Config> + '_>| {
            let cost = |config: &Config| {
                (!is_plain(config), config.num_samples(), config.depth_size(), config.alpha_size())
            };
            configs.min_by_key(cost).expect("glutin fails when it finds no configuration")
        };
        let built = DisplayBuilder::new()
            .with_window_attributes(Some(attributes))
            .build(events, template, plainest);
        let (handle, config) = built.map_err(|cause| {
            no_window(format!("OpenGL doesn't start on this display ({cause})"))
        })?;
        let (handle, display) =
            (handle.ok_or_else(|| no_window("the system gave none"))?, config.display());

        let raw = handle.window_handle().map_err(no_window)?.as_raw();
        // Contexts that share must agree on robustness.
        let with_sharer = |robustness| {
            let api = ContextApi::OpenGl(Some(Version::new(3, 3)));
            let attributes =
                ContextAttributesBuilder::new().with_context_api(api).with_robustness(robustness);
            // SAFETY: the window outlives the context.
            let context = unsafe { display.create_context(&config, &attributes.build(Some(raw))) }
                .map_err(no_window)?;
            Graphics::sharing(&config, &context).map(|graphics| (context, graphics))
        };
        let [best, others @ ..] = Graphics::ROBUSTNESS;
        let (context, graphics) = others
            .into_iter()
            .fold(with_sharer(best), |made, next| made.or_else(|_| with_sharer(next)))?;
        let attributes = handle.build_surface_attributes(<_>::default()).map_err(no_window)?;
        // SAFETY: the window outlives the surface.
        let surface =
            unsafe { display.create_window_surface(&config, &attributes) }.map_err(no_window)?;
        let context = context.make_current(&surface).map_err(no_window)?;
        let _ = surface.set_swap_interval(&context, SwapInterval::Wait(NonZeroU32::MIN));
        // SAFETY: the context is current, and the loader is its display's.
        let gl = unsafe {
            glow::Context::from_loader_function_cstr(|name| display.get_proc_address(name))
        }
        .into();
        Ok(Window { gl, graphics, context, surface, handle })
    }

    pub fn fit_surface(&self) {
        self.handle.resize_surface(&self.surface, &self.context);
    }

    /// When this returns, the textures that were drawn are free to be written again.
    pub fn present(&self) {
        // SAFETY: the context is current.
        unsafe { glow::HasContext::finish(&*self.gl) };
        let _ = self.surface.swap_buffers(&self.context);
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // One that is current would outlive the window.
        let _ = self.context.make_not_current_in_place();
    }
}
