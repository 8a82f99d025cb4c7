//! Framebuffers and samplers. They hold only state, and are kept so that the driver checks each once.

use super::context::{Context, named};
use crate::error::Result;
use crate::plan::{Filter, Sampler, Wrap};
use glow::HasContext;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(super) type Colors = SmallVec<glow::Texture, 4>;

#[derive(Default)]
pub(super) struct Caches {
    framebuffers: FxHashMap<(Colors, Option<glow::Texture>), glow::Framebuffer>,
    /// With whether each compares depths.
    samplers: FxHashMap<(Sampler, bool), glow::Sampler>,
}

impl Caches {
    pub fn framebuffer(
        &mut self,
        context: &Context,
        colors: &[glow::Texture],
        depth: Option<glow::Texture>,
    ) -> Result<glow::Framebuffer> {
        let (gl, key) = (&context.gl, (Colors::from(colors), depth));
        if let Some(&known) = self.framebuffers.get(&key) {
            return Ok(known);
        }
        let points: Vec<u32> = (glow::COLOR_ATTACHMENT0..).take(colors.len()).collect();
        let attachments = points
            .iter()
            .zip(colors)
            .chain(depth.iter().map(|depth| (&glow::DEPTH_ATTACHMENT, depth)));
        // SAFETY: the context is current.
        unsafe {
            let name = named(gl.create_framebuffer())?;
            gl.bind_framebuffer(glow::FRAMEBUFFER, Some(name));
            attachments.for_each(|(&point, &texture)| {
                gl.framebuffer_texture(glow::FRAMEBUFFER, point, Some(texture), 0)
            });
            gl.draw_buffers(&points);
            Ok(*self.framebuffers.entry(key).or_insert(name))
        }
    }

    /// Deletes the framebuffers that would keep `texture` alive.
    pub fn forget(&mut self, context: &Context, texture: glow::Texture) {
        for (_, name) in self
            .framebuffers
            .extract_if(|(colors, depth), _| colors.contains(&texture) || *depth == Some(texture))
        {
            // SAFETY: the context is current.
            unsafe { context.gl.delete_framebuffer(name) };
        }
    }

    pub fn sampler(
        &mut self,
        context: &Context,
        sampler: Sampler,
        compares: bool,
    ) -> Result<glow::Sampler> {
        if let Some(&known) = self.samplers.get(&(sampler, compares)) {
            return Ok(known);
        }
        let filter = if sampler.filter == Filter::Linear { glow::LINEAR } else { glow::NEAREST };
        let wrap = match sampler.wrap {
            Wrap::Clamp => glow::CLAMP_TO_EDGE,
            Wrap::Repeat => glow::REPEAT,
            Wrap::Mirror => glow::MIRRORED_REPEAT,
        };
        let keys = [
            glow::TEXTURE_MIN_FILTER,
            glow::TEXTURE_MAG_FILTER,
            glow::TEXTURE_WRAP_S,
            glow::TEXTURE_WRAP_T,
            glow::TEXTURE_WRAP_R,
            glow::TEXTURE_COMPARE_MODE,
        ];
        let comparison = if compares { glow::COMPARE_REF_TO_TEXTURE } else { glow::NONE };
        // SAFETY: the context is current.
        unsafe {
            let name = named(context.gl.create_sampler())?;
            for (key, value) in keys.into_iter().zip([filter, filter, wrap, wrap, wrap, comparison])
            {
                context.gl.sampler_parameter_i32(name, key, value as i32);
            }
            Ok(*self.samplers.entry((sampler, compares)).or_insert(name))
        }
    }
}
