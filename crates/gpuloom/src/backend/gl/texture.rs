//! Textures, with the depth buffers that go with them.

use super::context::{Context, Graphics, named};
use super::memory::Buffer;
use crate::backend::Memory;
use crate::data::{HostBytes, Scalar};
use crate::error::{Error, Result};
use crate::plan::gl::TextureFormat;
use crate::source::Texel;
use glow::{HasContext, PixelPackData, PixelUnpackData, TEXTURE_2D};
use parking_lot::Mutex;

/// The format and the type of a depth buffer's contents on the host.
pub(super) const DEPTHS: (u32, u32) = (glow::DEPTH_COMPONENT, glow::FLOAT);

pub struct Texture {
    pub format: TextureFormat,
    names: Mutex<Names>,
    graphics: Graphics,
}

#[derive(Clone, Copy)]
struct Names {
    front: glow::Texture,
    /// For passes that read what they write.
    spare: Option<glow::Texture>,
    depth: Option<glow::Texture>,
}

/// The internal format, as images need it too.
pub(super) fn internal_format(format: &TextureFormat) -> u32 {
    use glow::*;
    let by_channels = match (format.texel, format.scalar) {
        (Texel::Float, Scalar::U8) => [R8, RG8, RGBA8],
        (Texel::Float, Scalar::I8) => [R8_SNORM, RG8_SNORM, RGBA8_SNORM],
        (Texel::Float, Scalar::U16) => [R16, RG16, RGBA16],
        (Texel::Float, Scalar::I16) => [R16_SNORM, RG16_SNORM, RGBA16_SNORM],
        (_, Scalar::U8) => [R8UI, RG8UI, RGBA8UI],
        (_, Scalar::I8) => [R8I, RG8I, RGBA8I],
        (_, Scalar::U16) => [R16UI, RG16UI, RGBA16UI],
        (_, Scalar::I16) => [R16I, RG16I, RGBA16I],
        (_, Scalar::U32) => [R32UI, RG32UI, RGBA32UI],
        (_, Scalar::I32) => [R32I, RG32I, RGBA32I],
        (_, Scalar::F16) => [R16F, RG16F, RGBA16F],
        _ => [R32F, RG32F, RGBA32F],
    };
    by_channels[format.channels.min(3) - 1]
}

pub(super) fn scalar_type(scalar: Scalar) -> u32 {
    match scalar {
        Scalar::Bool | Scalar::U8 => glow::UNSIGNED_BYTE,
        Scalar::I8 => glow::BYTE,
        Scalar::U16 => glow::UNSIGNED_SHORT,
        Scalar::I16 => glow::SHORT,
        Scalar::U32 => glow::UNSIGNED_INT,
        Scalar::I32 => glow::INT,
        Scalar::F16 => glow::HALF_FLOAT,
        Scalar::F32 => glow::FLOAT,
        Scalar::F64 | Scalar::I64 | Scalar::U64 => glow::DOUBLE,
    }
}

/// The format and the type of its texels in a buffer.
pub(super) fn transfer_format(format: &TextureFormat) -> (u32, u32) {
    use glow::*;
    let orders = match format.texel {
        Texel::Float => [RED, RG, RGB, RGBA],
        _ => [RED_INTEGER, RG_INTEGER, RGB_INTEGER, RGBA_INTEGER],
    };
    (orders[format.lanes - 1], scalar_type(format.scalar))
}

/// Leaves the new texture bound.
///
/// # Safety
/// `contents` has every texel.
unsafe fn create(
    context: &Context,
    [width, height]: [usize; 2],
    internal: u32,
    (order, scalar): (u32, u32),
    contents: Option<&[u8]>,
) -> Result<glow::Texture> {
    let gl = &context.gl;
    // SAFETY: the context is current, rows are not padded, and the rest is the caller's promise.
    unsafe {
        let name = named(gl.create_texture())?;
        gl.bind_texture(TEXTURE_2D, Some(name));
        gl.tex_parameter_i32(TEXTURE_2D, glow::TEXTURE_MAX_LEVEL, 0);
        for filter in [glow::TEXTURE_MIN_FILTER, glow::TEXTURE_MAG_FILTER] {
            gl.tex_parameter_i32(TEXTURE_2D, filter, glow::NEAREST as i32);
        }
        let (width, height, contents) =
            (width as i32, height as i32, PixelUnpackData::Slice(contents));
        gl.tex_image_2d(TEXTURE_2D, 0, internal as i32, width, height, 0, order, scalar, contents);
        Ok(name)
    }
}

/// Of zeros.
fn create_color(context: &Context, format: &TextureFormat) -> Result<glow::Texture> {
    let (internal, zeros) = (internal_format(format), HostBytes::zeroed(format.bytes())?);
    // SAFETY: there is a zero for every texel, and the context is current.
    unsafe {
        let name = create(context, format.size, internal, transfer_format(format), Some(&zeros))?;
        if format.channels == 3 {
            context.gl.tex_parameter_i32(TEXTURE_2D, glow::TEXTURE_SWIZZLE_A, glow::ONE as i32);
        }
        Ok(name)
    }
}

/// Replaces every texel of the bound texture.
///
/// # Safety
/// `texels` has them all, or is an offset into the bound buffer.
unsafe fn replace(
    context: &Context,
    size: [usize; 2],
    (order, scalar): (u32, u32),
    texels: PixelUnpackData,
) {
    let [w, h] = size.map(|side| side as i32);
    // SAFETY: the context is current, the driver checks a buffer's size, and the rest is the caller's promise.
    unsafe { context.gl.tex_sub_image_2d(TEXTURE_2D, 0, 0, 0, w, h, order, scalar, texels) }
}

impl Texture {
    /// A texture of zeros.
    pub fn allocate(graphics: &Graphics, format: TextureFormat) -> Result<Memory> {
        let [width, height] = format.size;
        graphics.checked(&format!("create a texture of {width} x {height}"), |context| {
            let names = Names { front: create_color(context, &format)?, spare: None, depth: None };
            let texture = Texture { format, names: names.into(), graphics: graphics.clone() };
            Ok(Memory::new(0, format.bytes(), texture))
        })
    }

    pub fn of(memory: &Memory) -> Result<&Texture> {
        memory.owner().ok_or_else(|| Error::device("OpenGL was given a buffer for a texture"))
    }

    /// The one that holds its contents.
    pub fn front(&self) -> glow::Texture {
        self.names.lock().front
    }

    pub(super) fn spare(&self, context: &Context) -> Result<glow::Texture> {
        let spare = &mut self.names.lock().spare;
        let name = spare.map_or_else(|| create_color(context, &self.format), Ok)?;
        Ok(*spare.insert(name))
    }

    /// Makes the spare the front. The spare then holds the contents, for the pass to read.
    pub(super) fn flip(&self, context: &Context) -> Result<()> {
        let (spare, names) = (self.spare(context)?, &mut *self.names.lock());
        names.spare = Some(std::mem::replace(&mut names.front, spare));
        Ok(())
    }

    /// Its depth buffer, if it has one or `is_needed`, and whether that is new and holds nothing.
    pub(super) fn depth(
        &self,
        context: &Context,
        is_needed: bool,
    ) -> Result<(Option<glow::Texture>, bool)> {
        let depth = &mut self.names.lock().depth;
        let is_new = depth.is_none() && is_needed;
        if is_new {
            // SAFETY: the context is current, and no contents are given.
            unsafe {
                let sampled = context.gl.get_parameter_texture(glow::TEXTURE_BINDING_2D);
                *depth = Some(create(
                    context,
                    self.format.size,
                    glow::DEPTH_COMPONENT32F,
                    DEPTHS,
                    None,
                )?);
                context.gl.bind_texture(TEXTURE_2D, sampled);
            }
        }
        Ok((*depth, is_new))
    }

    /// Its depth buffer's contents, if it has one.
    pub fn read_depth(&self) -> Result<Option<Vec<f32>>> {
        let (Some(depth), [width, height]) = (self.names.lock().depth, self.format.size) else {
            return Ok(None);
        };
        let mut depths = vec![0f32; width * height];
        // SAFETY: the context is current, and there is room for every texel.
        self.graphics.checked("read a depth buffer", |context| unsafe {
            let out = PixelPackData::Slice(Some(bytemuck::cast_slice_mut(&mut depths)));
            context.gl.bind_texture(TEXTURE_2D, Some(depth));
            context.gl.get_tex_image(TEXTURE_2D, 0, DEPTHS.0, DEPTHS.1, out);
            Ok(())
        })?;
        Ok(Some(depths))
    }

    /// Gives it a depth buffer with these contents.
    pub fn write_depth(&self, depths: &[f32]) -> Result<()> {
        let [width, height] = self.format.size;
        let wrong_size = || Error::argument("a depth buffer is smaller than its texture");
        let bytes = bytemuck::cast_slice(depths.get(..width * height).ok_or_else(wrong_size)?);
        // SAFETY: the context is current, and there is a number for every texel.
        self.graphics.checked("write a depth buffer", |context| unsafe {
            context.gl.bind_texture(TEXTURE_2D, self.depth(context, true)?.0);
            replace(context, self.format.size, DEPTHS, PixelUnpackData::Slice(Some(bytes)));
            Ok(())
        })
    }

    pub(super) fn load(&self, context: &Context, buffer: &Buffer) {
        let (gl, format) = (&context.gl, &self.format);
        // SAFETY: the context is current, and the driver checks the buffer's size.
        unsafe {
            gl.bind_texture(TEXTURE_2D, Some(self.front()));
            gl.bind_buffer(glow::PIXEL_UNPACK_BUFFER, Some(buffer.name));
            replace(
                context,
                format.size,
                transfer_format(format),
                PixelUnpackData::BufferOffset(0),
            );
            gl.bind_buffer(glow::PIXEL_UNPACK_BUFFER, None);
        }
    }

    pub(super) fn store(&self, context: &Context, buffer: &Buffer) {
        let (gl, (order, scalar)) = (&context.gl, transfer_format(&self.format));
        // SAFETY: as in `load`.
        unsafe {
            gl.bind_texture(TEXTURE_2D, Some(self.front()));
            gl.bind_buffer(glow::PIXEL_PACK_BUFFER, Some(buffer.name));
            gl.get_tex_image(TEXTURE_2D, 0, order, scalar, PixelPackData::BufferOffset(0));
            gl.bind_buffer(glow::PIXEL_PACK_BUFFER, None);
        }
    }

    /// Copies its contents into a texture of its format.
    pub(super) fn copy_to(&self, context: &Context, target: glow::Texture) -> Result<()> {
        let (gl, source, [w, h]) =
            (&context.gl, self.front(), self.format.size.map(|side| side as i32));
        // SAFETY: the context is current, and the driver checks the regions.
        unsafe {
            if context.version >= 430 {
                gl.copy_image_sub_data(
                    source, TEXTURE_2D, 0, 0, 0, 0, target, TEXTURE_2D, 0, 0, 0, 0, w, h, 1,
                );
            } else {
                let caches = &mut *context.caches.borrow_mut();
                let from = caches.framebuffer(context, &[source], None)?;
                let to = caches.framebuffer(context, &[target], None)?;
                gl.bind_framebuffer(glow::READ_FRAMEBUFFER, Some(from));
                gl.bind_framebuffer(glow::DRAW_FRAMEBUFFER, Some(to));
                gl.blit_framebuffer(0, 0, w, h, 0, 0, w, h, glow::COLOR_BUFFER_BIT, glow::NEAREST);
            }
        }
        Ok(())
    }
}

impl Drop for Texture {
    fn drop(&mut self) {
        let Names { front, spare, depth } = *self.names.get_mut();
        self.graphics.call(|context| {
            for name in [Some(front), spare, depth].into_iter().flatten() {
                context.caches.borrow_mut().forget(context, name);
                // SAFETY: the context is current; the driver keeps the texture while commands use it.
                unsafe { context.gl.delete_texture(name) }
            }
        });
    }
}
