//! A backend that fails on cue, and the tests that fail it at every turn.
#![allow(unsafe_code)]

use crate::backend::{Backend, Fence, Memories, Memory, Visitor};
use crate::data::Storage;
use crate::error::{Error, Result};
use crate::plan::{Command, Driver, ImageFormat};
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

mod tests;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Fault {
    /// From some allocation on, there is no room.
    Full,
    /// From some command or transfer on, nothing works.
    Lost,
    /// The same, but only a wait tells of it, as on a GPU.
    LostQuietly,
}

struct Cue {
    fault: Fault,
    /// The calls that it counts still work up to this one.
    at: usize,
    calls: AtomicUsize,
    /// Each allocation holds a copy.
    alive: Arc<()>,
}

thread_local!(static CUE: RefCell<Option<Arc<Cue>>> = const { RefCell::new(None) });

/// Puts this thread's cue before a backend, which then shares no pool with other tests.
pub(super) fn wrap(
    inner: Box<dyn Backend>,
    driver: Driver,
    key: usize,
) -> (Box<dyn Backend>, usize) {
    let Some(cue) = CUE.with_borrow(Clone::clone) else { return (inner, key) };
    let key = Arc::as_ptr(&cue).addr() + driver as usize;
    (Box::new(Faulty { inner, cue, driver }), key)
}

struct Faulty {
    inner: Box<dyn Backend>,
    cue: Arc<Cue>,
    driver: Driver,
}

impl Cue {
    fn has_come(&self) -> bool {
        self.calls.load(SeqCst) > self.at
    }

    fn report(&self, is_heard: bool) -> Result<()> {
        let is_lost = self.fault != Fault::Full && self.has_come();
        if is_lost && is_heard { Err(Error::device("the device was lost")) } else { Ok(()) }
    }

    /// Counts commands.
    fn queue(&self, count: usize) -> Result<()> {
        self.calls.fetch_add(if self.fault == Fault::Full { 0 } else { count }, SeqCst);
        self.report(self.fault == Fault::Lost)
    }
}

impl Backend for Faulty {
    fn largest_buffer(&self) -> usize {
        self.inner.largest_buffer()
    }

    fn shares_host_memory(&self) -> bool {
        self.inner.shares_host_memory()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Memory>> {
        if self.cue.fault == Fault::Full && self.cue.calls.fetch_add(1, SeqCst) >= self.cue.at {
            return Ok(None);
        }
        // OpenGL's backend looks into its own memory.
        let counted = |inner: Memory| match self.driver {
            Driver::OpenGl => inner,
            _ => Memory::new(inner.handle, inner.bytes, (inner, self.cue.alive.clone())),
        };
        self.cue.queue(1).and_then(|()| Ok(self.inner.allocate(bytes)?.map(counted)))
    }

    fn allocate_image(&self, format: &ImageFormat) -> Result<Memory> {
        self.inner.allocate_image(format)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Storage> {
        self.inner.allocate_pinned(bytes)
    }

    fn window(&self, whole: &Memory, offset: usize) -> Result<Memory> {
        self.inner.window(whole, offset)
    }

    unsafe fn lend(&self, start: *mut u8, bytes: usize, may_write: bool) -> Result<Memory> {
        // SAFETY: the caller's promise.
        self.cue.queue(1).and_then(|()| unsafe { self.inner.lend(start, bytes, may_write) })
    }

    unsafe fn recall(&self, memory: &Memory, start: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        self.cue.queue(1).and_then(|()| unsafe { self.inner.recall(memory, start) })
    }

    unsafe fn write(&self, target: &Memory, offset: usize, source: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.cue.queue(1).and_then(|()| unsafe { self.inner.write(target, offset, source) })
    }

    unsafe fn read(&self, source: &Memory, offset: usize, target: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        self.cue.queue(1).and_then(|()| unsafe { self.inner.read(source, offset, target) })
    }

    fn map(
        &self,
        memory: &Memory,
        range: Range<usize>,
        overwrite: bool,
        visit: Visitor,
    ) -> Result<()> {
        self.cue.queue(1).and(self.cue.report(true))?;
        self.inner.map(memory, range, overwrite, visit)
    }

    fn submit(&self, commands: &[Command], memories: &dyn Memories, recurs: bool) -> Result<()> {
        self.cue.queue(commands.len()).and_then(|()| self.inner.submit(commands, memories, recurs))
    }

    fn submit_timed(&self, passes: &[&[Command]], memories: &dyn Memories) -> Result<Vec<f64>> {
        self.cue.queue(passes.len()).and_then(|()| self.inner.submit_timed(passes, memories))
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        self.cue.report(true).and_then(|()| self.inner.fence())
    }

    fn finish(&self) -> Result<()> {
        self.inner.finish().and(self.cue.report(true))
    }
}
