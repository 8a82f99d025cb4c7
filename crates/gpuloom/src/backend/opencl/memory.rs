//! Buffers and mapped memory.

use super::status::{Owned, Status};
use crate::backend::Memory;
use crate::error::Result;
use cl3::types::cl_mem;
use cl3::{command_queue as queue, memory as cl};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// # Safety
/// `raw` is a new buffer.
pub unsafe fn adopt(raw: cl_mem, bytes: usize) -> Memory {
    // SAFETY: the caller's promise.
    Memory::new(raw as usize, bytes, unsafe { Owned::new(raw, cl::release_mem_object) })
}

pub fn create_buffer(context: &Owned, flags: u64, bytes: usize) -> Result<Memory, i32> {
    // SAFETY: no host pointer is given, and the buffer is new.
    unsafe { Ok(adopt(cl::create_buffer(context.raw, flags, bytes, null_mut())?, bytes)) }
}

/// Part of `whole` as a buffer of its own.
pub fn create_window(whole: &Memory, origin: usize, size: usize) -> Result<Memory, i32> {
    let (region, kind) =
        (cl3::types::cl_buffer_region { origin, size }, cl::CL_BUFFER_CREATE_TYPE_REGION);
    // SAFETY: the region outlives the call, the driver checks it, and the buffer is new.
    unsafe {
        Ok(adopt(
            cl::create_sub_buffer(whole.handle as cl_mem, 0, kind, (&raw const region).cast())?,
            size,
        ))
    }
}

/// A range of a buffer, visible to the host until this is dropped.
pub struct Mapping<M: Deref<Target = Memory>> {
    queue: Arc<Owned>,
    memory: M,
    address: usize,
    len: usize,
}

impl<M: Deref<Target = Memory>> Mapping<M> {
    /// Waits for the queue.
    pub fn new(on: &Arc<Owned>, memory: M, range: Range<usize>, flags: u64) -> Result<Self> {
        let _turn = on.turn();
        let (buffer, mut address, len) = (memory.handle as cl_mem, null_mut(), range.len());
        // SAFETY: the driver checks the range.
        super::queue::forget(unsafe {
            queue::enqueue_map_buffer(
                on.raw,
                buffer,
                1,
                flags,
                range.start,
                len,
                &mut address,
                0,
                null(),
            )
        })
        .during("map a buffer")?;
        Ok(Mapping { queue: on.clone(), memory, address: address as usize, len })
    }
}

impl<M: Deref<Target = Memory>> Deref for Mapping<M> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the driver keeps these bytes mapped until `drop`.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }
}

impl<M: Deref<Target = Memory>> DerefMut for Mapping<M> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`; no other mapping of the range exists.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.len) }
    }
}

impl<M: Deref<Target = Memory>> Drop for Mapping<M> {
    fn drop(&mut self) {
        let _turn = self.queue.turn();
        let (buffer, address) = (self.memory.handle as cl_mem, self.address as *mut _);
        // SAFETY: the address is the one that mapping this buffer gave.
        let _ = super::queue::forget(unsafe {
            queue::enqueue_unmap_mem_object(self.queue.raw, buffer, address, 0, null())
        });
        // This may be the last reference to the queue, which must not go with work in it.
        let _ = if Arc::strong_count(&self.queue) == 1 {
            queue::finish(self.queue.raw)
        } else {
            queue::flush(self.queue.raw)
        };
    }
}
