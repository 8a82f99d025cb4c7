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
