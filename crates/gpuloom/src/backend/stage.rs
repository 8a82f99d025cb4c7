//! A pinned buffer between the host's arrays and the bus.

use super::{Backend, Fence, Memory};
use crate::data::Storage;
use crate::error::Result;

/// Its bytes can be reached only when no copy is using them.
pub struct Stage {
    pinned: Storage,
    busy_until: Option<Box<dyn Fence>>,
}

impl Stage {
    pub fn new(backend: &dyn Backend, bytes: usize) -> Result<Stage> {
        Ok(Stage { pinned: backend.allocate_pinned(bytes)?, busy_until: None })
    }

    pub fn capacity(&self) -> usize {
        self.pinned.len()
    }

    pub fn is_free(&self) -> bool {
        self.busy_until.as_ref().is_none_or(|fence| fence.is_passed().unwrap_or(true))
    }

    /// Waits for the last copy.
    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        self.busy_until.take().map_or(Ok(()), |fence| fence.wait())?;
        Ok(&mut self.pinned)
    }

    /// Queues a copy of its first `len` bytes to the device.
    pub fn send(
        &mut self,
        backend: &dyn Backend,
        to: &Memory,
        offset: usize,
        len: usize,
    ) -> Result<()> {
        // SAFETY: `bytes` and `drop` wait for the fence that `guard` places.
        unsafe { backend.write(to, offset, &self.bytes()?[..len])? };
        self.guard(backend)
    }

    /// Queues a copy from the device into its first `len` bytes.
    pub fn fetch(
        &mut self,
        backend: &dyn Backend,
        from: &Memory,
        offset: usize,
        len: usize,
    ) -> Result<()> {
        // SAFETY: as in `send`.
        unsafe { backend.read(from, offset, &mut self.bytes()?[..len])? };
        self.guard(backend)
    }

    fn guard(&mut self, backend: &dyn Backend) -> Result<()> {
        self.busy_until = Some(backend.fence().inspect_err(|_| drop(backend.finish()))?);
        Ok(())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = self.bytes();
    }
}

/// Copies `source` to memory without leaving it in this core's cache, from where the bus would
/// read it at half the speed.
pub fn copy_for_the_bus(source: &[u8], target: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        let (head, lanes, tail) = bytemuck::pod_align_to_mut::<u8, __m128i>(target);
        let (before, rest) = source.split_at(head.len());
        let (middle, after) = rest.split_at(size_of_val(lanes));
        head.copy_from_slice(before);
        tail.copy_from_slice(after);
        // SAFETY: every x86-64 has SSE2, the lanes are aligned, and the fence comes before any
        // other access to them.
        unsafe {
            for (lane, bytes) in lanes.iter_mut().zip(middle.as_chunks::<16>().0) {
                _mm_stream_si128(lane, bytemuck::cast(*bytes));
            }
            _mm_sfence();
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    target.copy_from_slice(source);
}
