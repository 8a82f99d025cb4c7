//! One module for each driver. Everything that reaches them has been checked.
#![allow(unsafe_code)]

pub mod cuda;
pub mod gl;
pub mod opencl;
mod stage;

pub use stage::{Stage, copy_for_the_bus};

use crate::data::Storage;
use crate::error::{Error, Result};
use crate::plan::{BufferId, Command, ImageFormat, Place};
use std::any::Any;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One in-order queue of one driver.
pub trait Backend: Send + Sync {
    /// The most that one buffer may hold.
    fn largest_buffer(&self) -> usize;

    /// Whether the device works on the host's own memory, so that mapping costs nothing.
    fn shares_host_memory(&self) -> bool;

    /// Memory with unknown contents, or `None` if the device has run out. This may queue work.
    fn allocate(&self, bytes: usize) -> Result<Option<Memory>>;

    fn allocate_image(&self, _format: &ImageFormat) -> Result<Memory> {
        Err(Error::device("images need OpenCL"))
    }

    /// Host memory that the bus reaches at full speed.
    fn allocate_pinned(&self, bytes: usize) -> Result<Storage>;

    /// `whole` from byte `offset` on, which is aligned for any type. It doesn't keep `whole` alive.
    fn window(&self, _whole: &Memory, _offset: usize) -> Result<Memory> {
        Err(Error::device("the driver's buffers can't be cut"))
    }

    /// Lets kernels work on host memory in place.
    ///
    /// # Safety
    /// The memory comes from [`Backend::allocate_pinned`], unless the device shares the host's.
    /// Until the queue has finished with it, it stays valid and the host leaves it alone.
    unsafe fn lend(&self, start: *mut u8, bytes: usize, may_write: bool) -> Result<Memory>;

    /// Queues what it takes for kernels' writes to lent memory to show at `start`.
    ///
    /// # Safety
    /// `start` and `memory` are those of one [`Backend::lend`].
    unsafe fn recall(&self, _memory: &Memory, _start: *mut u8) -> Result<()> {
        Ok(())
    }

    /// Queues a copy from the host.
    ///
    /// # Safety
    /// `source` stays valid and unchanged until the queue has passed this point.
    unsafe fn write(&self, target: &Memory, offset: usize, source: &[u8]) -> Result<()>;

    /// [`Backend::write`], and a wait for it.
    fn write_now(&self, target: &Memory, offset: usize, source: &[u8]) -> Result<()> {
        // SAFETY: the queue finishes before `source` is given back.
        unsafe { self.write(target, offset, source) }.and(self.finish())
    }

    /// Queues a copy to the host.
    ///
    /// # Safety
    /// `target` stays valid and untouched until the queue has passed this point.
    unsafe fn read(&self, source: &Memory, offset: usize, target: &mut [u8]) -> Result<()>;

    /// [`Backend::read`], and a wait for it.
    fn read_now(&self, source: &Memory, offset: usize, target: &mut [u8]) -> Result<()> {
        // SAFETY: the queue finishes before `target` is given back.
        unsafe { self.read(source, offset, target) }.and(self.finish())
    }

    /// Waits for the queue, then shows `range` to `visit`. Only if the device shares host memory.
    fn map(
        &self,
        memory: &Memory,
        range: Range<usize>,
        overwrite: bool,
        visit: Visitor,
    ) -> Result<()>;

    /// Queues commands, all of which are for this driver. `recurs` says that a loop sent them.
    fn submit(&self, commands: &[Command], memories: &dyn Memories, recurs: bool) -> Result<()>;

    /// Runs each of `passes` on an idle queue, and waits. Returns when each ended, in seconds of the
    /// device's clock since the first began.
    fn submit_timed(&self, passes: &[&[Command]], memories: &dyn Memories) -> Result<Vec<f64>>;

    /// Queues one command between two stamps, on any queue.
    fn submit_stamped(
        &self,
        command: &Command,
        memories: &dyn Memories,
    ) -> Result<[Box<dyn Fence>; 2]> {
        let start = self.stamp()?;
        self.submit(std::slice::from_ref(command), memories, false)?;
        Ok([start, self.stamp()?])
    }

    /// Makes a buffer of the OpenGL context that is current known to this driver.
    fn share_gl_buffer(&self, _name: u32) -> Result<GlShare> {
        Err(Error::device("the driver shares nothing with OpenGL"))
    }

    /// Queues a copy between `own` and such a buffer, in order with OpenGL's work.
    fn copy_gl_buffer(
        &self,
        _share: &GlShare,
        _own: &Memory,
        _way: Way,
        _bytes: usize,
        _finish_gl: &dyn Fn(),
    ) -> Result<()> {
        Err(Error::device("the driver shares nothing with OpenGL"))
    }

    /// Says that other libraries now hold memory that this queue works on.
    fn expose(&self) {}

    /// A mark after all that has been queued.
    fn fence(&self) -> Result<Box<dyn Fence>>;

    /// A fence that keeps its time, on a queue that was made for that.
    fn stamp(&self) -> Result<Box<dyn Fence>> {
        self.fence()
    }

    /// Holds later work back until another queue's fence is passed. False if only the host can.
    fn wait_for(&self, _fence: &dyn Fence) -> Result<bool> {
        Ok(false)
    }

    fn finish(&self) -> Result<()>;
}

pub type Visitor<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

/// A driver's own object for an OpenGL buffer. It is dropped where that buffer's context is current.
pub type GlShare = Box<dyn Any + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    ToGl,
    FromGl,
}

pub trait Fence: Any + Send + Sync {
    fn is_passed(&self) -> Result<bool>;

    fn wait(&self) -> Result<()>;

    /// For two stamps of one queue, both passed.
    fn seconds_since(&self, _earlier: &dyn Fence) -> Result<f64> {
        Err(Error::device("this queue keeps no times"))
    }
}

/// A fence as its own driver's type.
fn own_fence<T: Fence>(fence: &dyn Fence) -> Option<&T> {
    (fence as &dyn Any).downcast_ref()
}

/// Where the buffers that commands name are.
pub trait Memories: Sync {
    fn get(&self, buffer: BufferId, place: Place) -> Result<&Memory>;
}

/// A buffer or an image in one driver.
pub struct Memory {
    /// A CUDA address or a `cl_mem`.
    pub handle: usize,
    pub bytes: usize,
    /// Unlike a handle, never used twice.
    id: u64,
    /// Frees the memory when dropped.
    owner: Box<dyn Any + Send + Sync>,
    /// Pinned memory of the host's, which no pool may take for the device's own.
    pub is_on_host: bool,
    /// In checked mode.
    pub guard: Option<Box<Guard>>,
}

/// Zones of one byte value around a buffer's contents, which no kernel should change.
pub struct Guard {
    /// The allocation with the zone before the contents; OpenGL's buffers have only the one after.
    pub whole: Option<Memory>,
    pub contents: usize,
    pub byte: u8,
}

impl Guard {
    /// Of each zone.
    pub const BYTES: usize = 16 << 10;
}

impl Memory {
    pub fn new(handle: usize, bytes: usize, owner: impl Any + Send + Sync) -> Memory {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Memory {
            handle,
            bytes,
            id: NEXT_ID.fetch_add(1, Relaxed),
            owner: Box::new(owner),
            is_on_host: false,
            guard: None,
        }
    }

    /// The driver's own allocation, and where this memory starts in it.
    pub fn whole(&self) -> (&Memory, usize) {
        let whole = self.guard.as_ref().and_then(|guard| guard.whole.as_ref());
        whole.map_or((self, 0), |whole| (whole, Guard::BYTES))
    }

    fn owner<T: Any>(&self) -> Option<&T> {
        self.owner.downcast_ref()
    }
}
