//! Memory for checked mode, with zones on both sides that show a stray write.

use super::link::Link;
use crate::backend::{Guard, Memory};
use crate::error::Result;
use crate::plan::{BufferId, Command, Driver, Pattern};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

impl Link {
    /// `allocate` gives memory of a size.
    pub(super) fn allocate_guarded(
        &self,
        contents: usize,
        allocate: impl FnOnce(usize) -> Result<Memory>,
    ) -> Result<Memory> {
        // Each has its own value, so that a copy from one zone to another shows. As floats these are
        // small, so that adding to them shows too.
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let byte = 0x81 + (COUNT.fetch_add(1, Relaxed) % 48) as u8;
        let with_tail = contents.next_multiple_of(4) + Guard::BYTES;
        let (mut memory, whole) = if self.driver == Driver::OpenGl {
            (allocate(with_tail)?, None)
        } else {
            let whole = allocate(Guard::BYTES + with_tail)?;
            (self.backend().window(&whole, Guard::BYTES)?, Some(whole))
        };
        memory.guard = Some(Guard { whole, contents, byte }.into());
        self.arm(&memory).map(|()| memory)
    }

    /// Fills the zones of guarded memory.
    pub(super) fn arm(&self, memory: &Memory) -> Result<()> {
        let (Some(guard), (whole, start)) = (&memory.guard, memory.whole()) else { return Ok(()) };
        let (driver, buffer, pattern) = (self.driver, BufferId(0), Pattern::new(&[guard.byte]));
        let fill = |offset| Command::Fill { driver, buffer, offset, bytes: Guard::BYTES, pattern };
        let fills = [fill(start + guard.contents), fill(0)];
        self.submit(&fills[..1 + usize::from(start > 0)], &[whole], false).map(drop)
    }
}
