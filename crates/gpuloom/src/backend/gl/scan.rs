//! Runs checked mode's shaders, which are no passes of a plan.

use super::context::Graphics;
use super::memory::Buffer;
use super::program::Program;
use super::texture::Texture;
use crate::backend::Memory;
use crate::error::Result;
use glow::{HasContext, SHADER_STORAGE_BUFFER};

/// The shader has the block `Report`, `subject` as the block `Subject` or as its one sampler, and
/// `numbers` at location 0.
pub fn scan(
    graphics: &Graphics,
    program: &Program,
    [report, subject]: [&Memory; 2],
    numbers: [u32; 4],
    groups: u32,
) -> Result<()> {
    // SAFETY: the context is current, and has compute shaders since this one was built.
    graphics.checked("check a pass", |context| unsafe {
        let gl = &context.gl;
        gl.use_program(Some(program.name));
        gl.uniform_4_u32_slice(Some(&glow::NativeUniformLocation(0)), &numbers);
        // A program's blocks are bound by their indices.
        let bind = |block, memory| {
            let index = gl.get_shader_storage_block_index(program.name, block);
            Buffer::of(memory).map(|buffer| {
                index.map(|index| {
                    gl.bind_buffer_base(SHADER_STORAGE_BUFFER, index, Some(buffer.name))
                })
            })
        };
        bind("Report", report)?;
        if let Ok(texture) = Texture::of(subject) {
            gl.active_texture(glow::TEXTURE0);
            gl.bind_texture(glow::TEXTURE_2D, Some(texture.front()));
            gl.bind_sampler(0, None);
        } else {
            bind("Subject", subject)?;
        }
        gl.memory_barrier(glow::ALL_BARRIER_BITS);
        gl.dispatch_compute(groups, 1, 1);
        gl.memory_barrier(glow::ALL_BARRIER_BITS);
        Ok(())
    })
}
