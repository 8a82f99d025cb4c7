//! The backend's interface, on a context's one stream of commands.

use super::context::{Context, Graphics, named};
use super::memory::{Buffer, LARGEST_BUFFER};
use super::pass;
use super::sampled::Sampled;
use super::texture::Texture;
use crate::backend::{Backend, Fence, Memories, Memory, Visitor};
use crate::data::{HostBytes, Storage};
use crate::error::{Error, Result};
use crate::plan::gl::Barriers;
use crate::plan::{Command, Place};
use glow::{COPY_WRITE_BUFFER as WRITE, HasContext};
use std::ops::Range;
use std::time::Instant;

/// A wait lets go of the thread this often, for other pipelines' sake.
const WAIT_NANOSECONDS: i32 = 5_000_000;

pub struct Queue {
    graphics: Graphics,
    /// Tests clear it, to take a GPU's path on a CPU.
    pub shares_host_memory: bool,
}

impl Queue {
    pub fn new(graphics: &Graphics) -> Queue {
        Queue { graphics: graphics.clone(), shares_host_memory: graphics.info().is_software }
    }
}

fn run(context: &Context, command: &Command, memories: &dyn Memories) -> Result<()> {
    let buffer_of = |buffer| Buffer::of(memories.get(buffer, Place::GL)?);
    let texture_of = |buffer, place| Texture::of(memories.get(buffer, place)?);
    match *command {
        Command::Shade(ref invocation) => pass::run(context, invocation, memories)?,
        Command::Barrier(_) if context.version < 420 => {}
        Command::Barrier(Barriers(bits)) => {
            // NVIDIA's driver fills a texture from a stale buffer after the barrier that is meant for that.
            let bits = if bits & glow::PIXEL_BUFFER_BARRIER_BIT != 0 {
                glow::ALL_BARRIER_BITS
            } else {
                bits
            };
            // SAFETY: the context is current, and has barriers.
            unsafe { context.gl.memory_barrier(bits) }
        }
        Command::Fill { buffer, offset, bytes, pattern, .. } => {
            buffer_of(buffer)?.fill(context, offset, bytes, pattern)
        }
        Command::Copy { from, to, bytes, .. } => {
            Buffer::copy(context, (buffer_of(from.0)?, from.1), (buffer_of(to.0)?, to.1), bytes);
        }
        Command::CopyTexture { from, to, place } => {
            texture_of(from, place)?.copy_to(context, texture_of(to, place)?.front())?
        }
        Command::Move { buffer, to: to @ Place::Sampled(..), .. } => {
            Sampled::of(memories.get(buffer, to)?)?.load(context, Some(buffer_of(buffer)?))
        }
        Command::Move { buffer, from: Place::GL, to, .. } => {
            texture_of(buffer, to)?.load(context, buffer_of(buffer)?)
        }
        Command::Move { buffer, from, .. } => {
            texture_of(buffer, from)?.store(context, buffer_of(buffer)?)
        }
        Command::Launch(_) => return Err(Error::device("OpenGL runs no kernels")),
    }
    Ok(())
}

/// A driver may keep time in a counter of no bits.
fn has_clock(context: &Context) -> Result<bool> {
    type Ask = unsafe extern "system" fn(u32, u32, *mut i32);
    let mut bits = 0;
    // SAFETY: this is the function's type, and the answer is one integer.
    unsafe {
        context.function::<Ask>("glGetQueryiv")?(
            glow::TIMESTAMP,
            glow::QUERY_COUNTER_BITS,
            &mut bits,
        )
    };
    Ok(bits > 0)
}

impl Backend for Queue {
    fn largest_buffer(&self) -> usize {
        LARGEST_BUFFER
    }

    fn shares_host_memory(&self) -> bool {
        self.shares_host_memory
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Memory>> {
        Buffer::allocate(&self.graphics, bytes)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Storage> {
        Ok(Box::new(HostBytes::pages(bytes)?))
    }

    unsafe fn lend(&self, _start: *mut u8, _bytes: usize, _may_write: bool) -> Result<Memory> {
        Err(Error::device("OpenGL can't work on the host's arrays in place"))
    }

    unsafe fn write(&self, target: &Memory, offset: usize, source: &[u8]) -> Result<()> {
        self.graphics.checked("copy to the device", |context| {
            Buffer::of(target).map(|b| b.write(context, offset, source))
        })
    }

    unsafe fn read(&self, source: &Memory, offset: usize, target: &mut [u8]) -> Result<()> {
        self.graphics.checked("copy from the device", |context| {
            Buffer::of(source)?.read(context, offset, target)
        })
    }

    fn map(
        &self,
        memory: &Memory,
        range: Range<usize>,
        overwrite: bool,
        visit: Visitor,
    ) -> Result<()> {
        let (name, start, len) = (Buffer::of(memory)?.name, range.start as i32, range.len());
        let access = if overwrite { glow::MAP_WRITE_BIT } else { glow::MAP_READ_BIT };
        let address = self.graphics.checked("map a buffer", |context| {
            // SAFETY: the context is current, and the driver checks the range.
            unsafe {
                context.gl.bind_buffer(WRITE, Some(name));
                Ok(context.gl.map_buffer_range(WRITE, start, len as i32, access) as usize)
            }
        })?;
        // SAFETY: there was no error, so the bytes are mapped, until the call below.
        let result = visit(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) });
        // SAFETY: the context is current.
        self.graphics.call(|context| unsafe {
            context.gl.bind_buffer(WRITE, Some(name));
            context.gl.unmap_buffer(WRITE);
        });
        result
    }

    fn submit(&self, commands: &[Command], memories: &dyn Memories, _recurs: bool) -> Result<()> {
        self.graphics.checked("run a pass", |context| {
            commands.iter().try_for_each(|command| run(context, command, memories))
        })
    }

    fn submit_timed(&self, passes: &[&[Command]], memories: &dyn Memories) -> Result<Vec<f64>> {
        // A software renderer stamps the time when it takes a pass, not when it has drawn it.
        if self.shares_host_memory || !self.graphics.checked("time a pass", has_clock)? {
            let started = Instant::now();
            let run = |pass: &&[Command]| self.submit(pass, memories, false).and(self.finish());
            return passes
                .iter()
                .map(|pass| run(pass).map(|()| started.elapsed().as_secs_f64()))
                .collect();
        }
        // SAFETY: the context is current, and each query is read once it has been issued.
        self.graphics.checked("run a pass", |context| unsafe {
            let (gl, mut queries) = (&context.gl, Vec::new());
            let ran = [&[][..]].iter().chain(passes).try_for_each(|pass| {
                pass.iter().try_for_each(|command| run(context, command, memories))?;
                let query = named(gl.create_query())?;
                gl.query_counter(query, glow::TIMESTAMP);
                queries.push(query);
                Ok(())
            });
            let read = |query| {
                let nanoseconds = gl.get_query_parameter_u64(query, glow::QUERY_RESULT);
                gl.delete_query(query);
                nanoseconds
            };
            let stamps: Vec<u64> = queries.into_iter().map(read).collect();
            ran.map(|()| {
                stamps[1..].iter().map(|end| end.saturating_sub(stamps[0]) as f64 / 1e9).collect()
            })
        })
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        // SAFETY: the context is current.
        let sync = self.graphics.checked("queue a fence", |context| unsafe {
            let sync = named(context.gl.fence_sync(glow::SYNC_GPU_COMMANDS_COMPLETE, 0))?;
            context.gl.flush();
            Ok(sync.0 as usize)
        })?;
        Ok(Box::new(Sync { graphics: self.graphics.clone(), sync }))
    }

    fn finish(&self) -> Result<()> {
        self.graphics.checked("finish queued work", |context| {
            // SAFETY: the context is current.
            unsafe { context.gl.finish() };
            Ok(())
        })
    }
}

struct Sync {
    graphics: Graphics,
    sync: usize,
}

impl Sync {
    fn name(&self) -> glow::Fence {
        glow::NativeFence(self.sync as _)
    }

    fn is_passed_within(&self, nanoseconds: i32) -> Result<bool> {
        // SAFETY: the context is current, and the fence is ours.
        self.graphics.checked("finish queued work", |context| unsafe {
            Ok(context.gl.client_wait_sync(self.name(), 0, nanoseconds) != glow::TIMEOUT_EXPIRED)
        })
    }
}

impl Fence for Sync {
    fn is_passed(&self) -> Result<bool> {
        self.is_passed_within(0)
    }

    fn wait(&self) -> Result<()> {
        while !self.is_passed_within(WAIT_NANOSECONDS)? {}
        Ok(())
    }
}

impl Drop for Sync {
    fn drop(&mut self) {
        // SAFETY: the context is current, and the fence is ours.
        self.graphics.call(|context| unsafe { context.gl.delete_sync(self.name()) });
    }
}
