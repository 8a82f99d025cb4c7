//! Buffers, and copies between them and another driver's.

use super::context::{Context, Graphics, failure, named};
use crate::backend::{Backend, GlShare, Memory, Way};
use crate::error::{Error, Result};
use crate::plan::{Driver, Pattern};
use glow::{COPY_READ_BUFFER as READ, COPY_WRITE_BUFFER as WRITE, HasContext};
use parking_lot::Mutex;

/// `glow` counts bytes in an `i32`.
pub(super) const LARGEST_BUFFER: usize = (1 << 31) - (2 << 20);
const FILL_SEED_BYTES: usize = 64 << 10;

pub(super) struct Buffer {
    pub name: glow::Buffer,
    graphics: Graphics,
    /// What other drivers know it by.
    shares: Mutex<Vec<(Driver, GlShare)>>,
}

impl Buffer {
    pub fn allocate(graphics: &Graphics, bytes: usize) -> Result<Option<Memory>> {
        let (name, error) = graphics.call(|context| {
            let gl = &context.gl;
            // SAFETY: the context is current, and no data is given.
            unsafe {
                let name = named(gl.create_buffer())?;
                gl.bind_buffer(WRITE, Some(name));
                gl.buffer_data_size(WRITE, bytes as i32, glow::DYNAMIC_COPY);
                Ok((name, context.take_error()))
            }
        })?;
        let buffer = Buffer { name, graphics: graphics.clone(), shares: Mutex::default() };
        match error {
            glow::NO_ERROR => Ok(Some(Memory::new(name.0.get() as usize, bytes, buffer))),
            glow::OUT_OF_MEMORY => Ok(None),
            _ => Err(failure("allocate memory", error)),
        }
    }

    pub fn of(memory: &Memory) -> Result<&Buffer> {
        memory.owner().ok_or_else(|| Error::device("OpenGL was given another driver's memory"))
    }

    pub fn write(&self, context: &Context, offset: usize, bytes: &[u8]) {
        // SAFETY: the context is current, and the driver checks the range.
        unsafe {
            context.gl.bind_buffer(WRITE, Some(self.name));
            context.gl.buffer_sub_data_u8_slice(WRITE, offset as i32, bytes);
        }
    }

    /// Through a copy, since NVIDIA's driver moves a buffer that the host reads into host memory.
    pub fn read(&self, context: &Context, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let gl = &context.gl;
        // SAFETY: as in `write`.
        unsafe {
            let copy = named(gl.create_buffer())?;
            gl.bind_buffer(READ, Some(self.name));
            gl.bind_buffer(WRITE, Some(copy));
            gl.buffer_data_size(WRITE, bytes.len() as i32, glow::STREAM_READ);
            gl.copy_buffer_sub_data(READ, WRITE, offset as i32, 0, bytes.len() as i32);
            gl.get_buffer_sub_data(WRITE, 0, bytes);
            gl.delete_buffer(copy);
        }
        Ok(())
    }

    pub fn copy(context: &Context, from: (&Buffer, usize), to: (&Buffer, usize), bytes: usize) {
        // SAFETY: as in `write`.
        unsafe {
            context.gl.bind_buffer(READ, Some(from.0.name));
            context.gl.bind_buffer(WRITE, Some(to.0.name));
            context.gl.copy_buffer_sub_data(READ, WRITE, from.1 as i32, to.1 as i32, bytes as i32);
        }
    }

    /// OpenGL 3.3 has no fill, so a first stretch is written and then doubled.
    pub fn fill(&self, context: &Context, offset: usize, bytes: usize, pattern: Pattern) {
        let mut done = bytes.min(FILL_SEED_BYTES);
        self.write(context, offset, &pattern.word.repeat(done.div_ceil(4))[..done]);
        while done < bytes {
            let more = done.min(bytes - done);
            Buffer::copy(context, (self, offset), (self, offset + done), more);
            done += more;
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let (name, shares) = (self.name, std::mem::take(self.shares.get_mut()));
        self.graphics.call(|context| {
            drop(shares);
            // SAFETY: the context is current; the driver keeps the buffer while commands use it.
            unsafe { context.gl.delete_buffer(name) }
        });
    }
}

/// Has another driver copy between its own memory and an OpenGL buffer, on the device.
pub fn exchange(
    (driver, backend): (Driver, &dyn Backend),
    own: &Memory,
    gl_memory: &Memory,
    way: Way,
    bytes: usize,
) -> Result<()> {
    let buffer = Buffer::of(gl_memory)?;
    buffer.graphics.checked("share a buffer", |context| {
        let mut shares = buffer.shares.lock();
        // SAFETY: the context is current.
        let finish_gl = || unsafe { context.gl.finish() };
        let index = shares.iter().position(|share| share.0 == driver).unwrap_or(shares.len());
        if index == shares.len() {
            finish_gl();
            shares.push((driver, backend.share_gl_buffer(buffer.name.0.get())?));
        }
        backend.copy_gl_buffer(&shares[index].1, own, way, bytes, &finish_gl)
    })
}
