//! Draws a snapshot straight from its texture, and reads numbers from it.
//!
//! Every function is called where the window's context is current.
#![allow(unsafe_code)]

use crate::look::{Channel, Look, NAN_COLOR, full_scale};
use egui::Rect;
use egui_glow::glow::{self, HasContext, PixelPackData, PixelUnpackData, TEXTURE_2D};
use gpuloom::files::RowZero;
use gpuloom::{Scalar, Snapshot};
use std::collections::HashMap;
use std::sync::Arc;

/// Its objects go with the window's context.
pub struct Painter {
    gl: Arc<glow::Context>,
    vertices: glow::VertexArray,
    reader: glow::Framebuffer,
    palette: (glow::Texture, Option<usize>),
    /// By the defines that they were built with, since a CPU pays for every branch.
    programs: HashMap<String, glow::Program>,
}

impl Painter {
    pub fn new(gl: Arc<glow::Context>) -> Result<Painter, String> {
        // SAFETY: the context is current.
        let (vertices, reader, palette) =
            unsafe { (gl.create_vertex_array()?, gl.create_framebuffer()?, gl.create_texture()?) };
        Ok(Painter { gl, vertices, reader, palette: (palette, None), programs: HashMap::new() })
    }

    pub fn clear(&self, color: egui::Color32) {
        let [red, green, blue, _] = color.to_normalized_gamma_f32();
        // SAFETY: the context is current.
        unsafe {
            self.gl.disable(glow::SCISSOR_TEST);
            self.gl.clear_color(red, green, blue, 1.0);
            self.gl.clear(glow::COLOR_BUFFER_BIT);
        }
    }

    fn program(
        &mut self,
        scalar: Scalar,
        channel: Channel,
        is_smooth: bool,
    ) -> Result<glow::Program, String> {
        let prefix = match scalar {
            Scalar::I32 => "i",
            Scalar::U32 => "u",
            _ => "",
        };
        let flags = [
            ("IS_SMOOTH", is_smooth),
            ("MAY_BE_NAN", scalar.kind() == 'f'),
            ("IS_COLOR", channel == Channel::Rgb),
            ("IS_LENGTH", channel == Channel::Length),
        ];
        let defines =
            flags.map(|(name, is_on)| format!("#define {name} {}\n", u8::from(is_on))).concat();
        let (gl, defines) = (&self.gl, format!("{defines}#define SAMPLER {prefix}sampler2D\n"));
        if let Some(&known) = self.programs.get(&defines) {
            return Ok(known);
        }
        // SAFETY: the context is current.
        unsafe {
            let program = gl.create_program()?;
            for (kind, stage) in
                [(glow::VERTEX_SHADER, "VERTEX"), (glow::FRAGMENT_SHADER, "FRAGMENT")]
            {
                let shader = gl.create_shader(kind)?;
                gl.shader_source(
                    shader,
                    &format!(
                        "#version 330 core\n#define {stage}\n{defines}{}",
                        include_str!("picture.glsl")
                    ),
                );
                gl.compile_shader(shader);
                gl.attach_shader(program, shader);
                gl.delete_shader(shader);
            }
            gl.link_program(program);
            match gl.get_program_link_status(program) {
                true => Ok(*self.programs.entry(defines).or_insert(program)),
                false => Err(gl.get_program_info_log(program)),
            }
        }
    }

    fn bind(&self, unit: u32, texture: glow::Texture, is_smooth: bool) {
        let (gl, filter) = (&self.gl, if is_smooth { glow::LINEAR } else { glow::NEAREST });
        // SAFETY: the context is current.
        unsafe {
            gl.active_texture(glow::TEXTURE0 + unit);
            gl.bind_texture(TEXTURE_2D, Some(texture));
            [glow::TEXTURE_MIN_FILTER, glow::TEXTURE_MAG_FILTER]
                .into_iter()
                .for_each(|key| gl.tex_parameter_i32(TEXTURE_2D, key, filter as i32));
            [glow::TEXTURE_WRAP_S, glow::TEXTURE_WRAP_T]
                .into_iter()
                .for_each(|key| gl.tex_parameter_i32(TEXTURE_2D, key, glow::CLAMP_TO_EDGE as i32));
        }
    }

    /// `place` and `clip` are in pixels of a window of `window`.
    pub fn draw(
        &mut self,
        snapshot: &Snapshot,
        look: &Look,
        place: Rect,
        clip: Rect,
        window: [u32; 2],
    ) -> Result<(), String> {
        let zoom = place.size() / egui::vec2(snapshot.size[0] as f32, snapshot.size[1] as f32);
        let is_smooth =
            !matches!(snapshot.scalar, Scalar::I32 | Scalar::U32) && zoom.x.fract() != 0.0;
        let program = self.program(snapshot.scalar, look.channel, is_smooth)?;
        self.bind(1, self.palette.0, false);
        let (gl, [width, height]) = (&self.gl, window.map(|side| side as f32));
        if self.palette.1.replace(look.map) != Some(look.map) {
            let colors = look.palette();
            let colors = PixelUnpackData::Slice(Some(colors.as_flattened()));
            // SAFETY: the context is current, and there are 256 colours.
            unsafe {
                gl.tex_image_2d(
                    TEXTURE_2D,
                    0,
                    glow::RGB8 as i32,
                    256,
                    1,
                    0,
                    glow::RGB,
                    glow::UNSIGNED_BYTE,
                    colors,
                )
            };
        }
        self.bind(0, glow::NativeTexture(snapshot.texture), is_smooth);

        let (x, y) = (|x: f32| 2.0 * x / width - 1.0, |y: f32| 1.0 - 2.0 * y / height);
        let (first, last) = if snapshot.row_zero == RowZero::Top {
            (place.top(), place.bottom())
        } else {
            (place.bottom(), place.top())
        };
        let [low, high] = look.range;
        let levels = [full_scale(snapshot.scalar) / (high - low), -low / (high - low)]
            .map(|number| number as f32);
        let counts = |index| {
            index < snapshot.channels
                && if let Channel::One(one) = look.channel { index == one } else { index < 3 }
        };
        // SAFETY: the context is current, and each uniform gets as many numbers as it has.
        unsafe {
            let at = |name| gl.get_uniform_location(program, name);
            gl.use_program(Some(program));
            gl.uniform_1_i32(at("palette").as_ref(), 1);
            gl.uniform_4_f32(
                at("corners").as_ref(),
                x(place.left()),
                y(first),
                x(place.right()),
                y(last),
            );
            gl.uniform_2_f32(at("zoom").as_ref(), zoom.x, zoom.y);
            gl.uniform_2_f32_slice(at("levels").as_ref(), &levels);
            gl.uniform_4_f32_slice(
                at("mask").as_ref(),
                &[0, 1, 2, 3].map(|index| f32::from(counts(index))),
            );
            gl.uniform_3_f32_slice(
                at("nan_color").as_ref(),
                &NAN_COLOR.map(|level| f32::from(level) / 255.0),
            );
            gl.viewport(0, 0, window[0] as i32, window[1] as i32);
            gl.enable(glow::SCISSOR_TEST);
            gl.scissor(
                clip.left() as i32,
                (height - clip.bottom()) as i32,
                clip.width() as i32,
                clip.height() as i32,
            );
            gl.disable(glow::BLEND);
            gl.bind_vertex_array(Some(self.vertices));
            gl.draw_arrays(glow::TRIANGLE_STRIP, 0, 4);
        }
        Ok(())
    }

    /// Four numbers for each texel of a rectangle, as the array has them.
    pub fn read(
        &self,
        snapshot: &Snapshot,
        [x, y]: [usize; 2],
        [width, height]: [usize; 2],
    ) -> Vec<f64> {
        let (format, kind) = match snapshot.scalar {
            Scalar::I32 => (glow::RGBA_INTEGER, glow::INT),
            Scalar::U32 => (glow::RGBA_INTEGER, glow::UNSIGNED_INT),
            _ => (glow::RGBA, glow::FLOAT),
        };
        let (gl, mut words) = (&self.gl, vec![0u32; 4 * width * height]);
        // SAFETY: the context is current, and `words` has room for the rectangle.
        unsafe {
            let attach = |texture| {
                gl.framebuffer_texture(glow::READ_FRAMEBUFFER, glow::COLOR_ATTACHMENT0, texture, 0)
            };
            gl.bind_framebuffer(glow::READ_FRAMEBUFFER, Some(self.reader));
            attach(Some(glow::NativeTexture(snapshot.texture)));
            let target = PixelPackData::Slice(Some(bytemuck::cast_slice_mut(&mut words)));
            gl.read_pixels(x as i32, y as i32, width as i32, height as i32, format, kind, target);
            attach(None);
            gl.bind_framebuffer(glow::READ_FRAMEBUFFER, None);
        }
        let scale = full_scale(snapshot.scalar);
        let number = |(index, word): (usize, u32)| match snapshot.scalar {
            _ if index % 4 >= snapshot.channels => 0.0,
            Scalar::I32 => f64::from(word as i32),
            Scalar::U32 => f64::from(word),
            Scalar::F16 | Scalar::F32 => f64::from(f32::from_bits(word)),
            _ => (f64::from(f32::from_bits(word)) * scale).round(),
        };
        words.into_iter().enumerate().map(number).collect()
    }
}
