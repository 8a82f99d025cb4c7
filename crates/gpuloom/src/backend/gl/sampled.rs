//! Textures for the samplers that are not plain 2-D ones. They are filled from a buffer, and only read.

use super::context::{Context, Graphics, named};
use super::memory::Buffer;
use super::texture::{DEPTHS, internal_format, transfer_format};
use crate::backend::Memory;
use crate::error::{Error, Result};
use crate::plan::gl::{SampledFormat, SamplerKind};
use glow::{HasContext, PixelUnpackData};

pub struct Sampled {
    format: SampledFormat,
    name: glow::Texture,
    graphics: Graphics,
}

impl Sampled {
    /// It holds nothing until it is loaded.
    pub fn allocate(graphics: &Graphics, format: SampledFormat) -> Result<Memory> {
        // SAFETY: the context is current.
        let name = graphics.call(|context| named(unsafe { context.gl.create_texture() }))?;
        let sampled = Sampled { format, name, graphics: graphics.clone() };
        let ([width, height], layers) = (format.layer.size, format.layers);
        graphics.checked(
            &format!("create a texture of {width} x {height} x {layers}"),
            |context| {
                let (gl, target) = (&context.gl, sampled.bind(context));
                // SAFETY: the context is current.
                unsafe {
                    gl.enable(glow::TEXTURE_CUBE_MAP_SEAMLESS);
                    if format.kind != SamplerKind::Rectangle {
                        gl.tex_parameter_i32(target, glow::TEXTURE_MAX_LEVEL, 0);
                    }
                    if format.layer.channels == 3 {
                        gl.tex_parameter_i32(target, glow::TEXTURE_SWIZZLE_A, glow::ONE as i32);
                    }
                }
                sampled.load(context, None);
                Ok(())
            },
        )?;
        Ok(Memory::new(0, format.layer.bytes() * layers, sampled))
    }

    pub(super) fn of(memory: &Memory) -> Result<&Sampled> {
        memory.owner().ok_or_else(|| Error::device("OpenGL was given a buffer for a sampler"))
    }

    /// Binds it to the active unit, and returns its target.
    pub(super) fn bind(&self, context: &Context) -> u32 {
        let target = match self.format.kind {
            SamplerKind::Line => glow::TEXTURE_1D,
            SamplerKind::Rectangle => glow::TEXTURE_RECTANGLE,
            SamplerKind::Shadow => glow::TEXTURE_2D,
            SamplerKind::Volume => glow::TEXTURE_3D,
            SamplerKind::Array => glow::TEXTURE_2D_ARRAY,
            SamplerKind::Cube => glow::TEXTURE_CUBE_MAP,
        };
        // SAFETY: the context is current.
        unsafe { context.gl.bind_texture(target, Some(self.name)) };
        target
    }

    /// With no buffer, it only gets its memory.
    pub(super) fn load(&self, context: &Context, buffer: Option<&Buffer>) {
        let (gl, target) = (&context.gl, self.bind(context));
        let SampledFormat { kind, layer, layers } = self.format;
        let (internal, (order, scalar)) = match kind {
            SamplerKind::Shadow => (glow::DEPTH_COMPONENT32F, DEPTHS),
            _ => (internal_format(&layer), transfer_format(&layer)),
        };
        let (internal, [w, h], d) = (internal as i32, layer.size.map(|s| s as i32), layers as i32);
        let from = |index: usize| match buffer {
            Some(_) => PixelUnpackData::BufferOffset((index * layer.bytes()) as u32),
            None => PixelUnpackData::Slice(None),
        };
        // SAFETY: the context is current, an offset goes with a bound buffer, and the driver checks
        // that buffer's size.
        unsafe {
            gl.bind_buffer(glow::PIXEL_UNPACK_BUFFER, buffer.map(|buffer| buffer.name));
            match kind {
                SamplerKind::Line => {
                    gl.tex_image_1d(target, 0, internal, w, 0, order, scalar, from(0))
                }
                SamplerKind::Rectangle | SamplerKind::Shadow => {
                    gl.tex_image_2d(target, 0, internal, w, h, 0, order, scalar, from(0))
                }
                SamplerKind::Volume | SamplerKind::Array => {
                    gl.tex_image_3d(target, 0, internal, w, h, d, 0, order, scalar, from(0))
                }
                SamplerKind::Cube => {
                    for (index, face) in (0..6).zip(glow::TEXTURE_CUBE_MAP_POSITIVE_X..) {
                        gl.tex_image_2d(face, 0, internal, w, h, 0, order, scalar, from(index));
                    }
                }
            }
            gl.bind_buffer(glow::PIXEL_UNPACK_BUFFER, None);
        }
    }
}

impl Drop for Sampled {
    fn drop(&mut self) {
        // SAFETY: the context is current; the driver keeps the texture while commands use it.
        self.graphics.call(|context| unsafe { context.gl.delete_texture(self.name) });
    }
}
