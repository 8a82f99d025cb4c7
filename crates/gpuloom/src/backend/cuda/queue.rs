//! A stream.

use super::device::Device;
use super::graph::Graphs;
use super::memory::{self, Pinned};
use super::operation::{self, Operation};
use super::program::Function;
use super::status::{Handle, Status, made};
use crate::backend::{Backend, Fence, Memories, Memory, Visitor};
use crate::data::Storage;
use crate::error::{Error, Result};
use crate::plan::{Command, ImageFormat};
use cudarc::driver::sys::{self, CUresult};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

pub struct Queue {
    device: &'static Device,
    stream: Handle<sys::CUstream>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Kept between batches for its memory.
    operations: Vec<Operation>,
    graphs: Graphs,
    /// What may still be running, by address; a module must outlive its launches.
    in_use: FxHashMap<usize, Arc<Function>>,
}

impl Queue {
    pub fn new(device: &'static Device) -> Result<Queue> {
        let (_entered, flags) =
            (device.enter()?, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the out-pointer is valid.
        let stream = unsafe { made("create a stream", |out| sys::cuStreamCreate(out, flags))? };
        Ok(Queue { device, stream: Handle(stream), state: Mutex::default() })
    }

    fn synchronize(&self) -> Result<()> {
        let _entered = self.device.enter()?;
        // SAFETY: the stream is ours.
        unsafe { sys::cuStreamSynchronize(self.stream.0) }.during("finish queued work")
    }

    /// The driver prints when the host waits, from a buffer that later launches would overwrite.
    fn print(&self) -> Result<()> {
        self.synchronize()?;
        // SAFETY: null means every stream of the C library.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        Ok(())
    }
}

impl Backend for Queue {
    fn largest_buffer(&self) -> usize {
        self.device.memory
    }

    fn shares_host_memory(&self) -> bool {
        false
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Memory>> {
        memory::allocate(self.device, bytes)
    }

    fn allocate_image(&self, _format: &ImageFormat) -> Result<Memory> {
        Err(Error::device("images need OpenCL"))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Storage> {
        Ok(Box::new(Pinned::new(self.device, bytes)?))
    }

    unsafe fn lend(&self, start: *mut u8, bytes: usize, _may_write: bool) -> Result<Memory> {
        let _entered = self.device.enter()?;
        // SAFETY: the caller promises that the memory is pinned.
        let address = unsafe {
            made("share host memory", |out| {
                sys::cuMemHostGetDevicePointer_v2(out, start.cast(), 0)
            })?
        };
        Ok(Memory::new(address as usize, bytes, ()))
    }

    unsafe fn recall(&self, _memory: &Memory, _start: *mut u8) -> Result<()> {
        Ok(())
    }

    unsafe fn write(&self, target: &Memory, offset: usize, source: &[u8]) -> Result<()> {
        let (_entered, to) = (self.device.enter()?, (target.handle + offset) as u64);
        // SAFETY: the caller keeps `source` valid, and the engine has checked the range.
        unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, source.as_ptr().cast(), source.len(), self.stream.0)
        }
        .during("copy to the device")
    }

    unsafe fn read(&self, source: &Memory, offset: usize, target: &mut [u8]) -> Result<()> {
        let (_entered, from) = (self.device.enter()?, (source.handle + offset) as u64);
        // SAFETY: the caller keeps `target` valid, and the engine has checked the range.
        unsafe {
            sys::cuMemcpyDtoHAsync_v2(target.as_mut_ptr().cast(), from, target.len(), self.stream.0)
        }
        .during("copy from the device")
    }

    fn map(
        &self,
        _memory: &Memory,
        _range: Range<usize>,
        _overwrite: bool,
        _visit: Visitor,
    ) -> Result<()> {
        Err(Error::device("the host can't map this GPU's memory"))
    }

    fn submit(&self, commands: &[Command], memories: &dyn Memories, recurs: bool) -> Result<()> {
        let (_entered, stream) = (self.device.enter()?, self.stream.0);
        let State { operations, graphs, in_use } = &mut *self.state.lock();
        operations.clear();
        commands.iter().try_for_each(|command| operation::lower(command, memories, operations))?;
        let mut prints = false;
        for operation in &*operations {
            if let Operation::Launch(launch) = operation {
                in_use
                    .entry(Arc::as_ptr(&launch.function) as usize)
                    .or_insert_with(|| launch.function.clone());
                prints |= launch.function.entry.prints;
            }
        }
        let context = self.device.context()?;
        // SAFETY: the context is current.
        if recurs && !prints && unsafe { graphs.launch(operations, context, stream)? } {
            return Ok(());
        }
        for operation in &*operations {
            // SAFETY: the context is current.
            unsafe { operation.enqueue(stream)? };
            if matches!(operation, Operation::Launch(launch) if launch.function.entry.prints) {
                self.print()?;
            }
        }
        Ok(())
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        let (_entered, flags) =
            (self.device.enter()?, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the event and the stream are ours.
        unsafe {
            let event = Event(
                self.device,
                Handle(made("create an event", |out| sys::cuEventCreate(out, flags))?),
            );
            sys::cuEventRecord(event.1.0, self.stream.0).during("queue an event")?;
            Ok(Box::new(event))
        }
    }

    fn finish(&self) -> Result<()> {
        self.synchronize()?;
        // Another thread may have launched something since, so only unowned code is let go, and
        // only after a second wait.
        let mut state = self.state.lock();
        let is_orphan = |function: &Arc<Function>| Arc::strong_count(function) == 1;
        if state.in_use.values().any(is_orphan) {
            self.synchronize()?;
            state.in_use.retain(|_, function| !is_orphan(function));
        }
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let _ = self.synchronize();
        if let Ok(_entered) = self.device.enter() {
            *self.state.get_mut() = State::default();
            // SAFETY: the stream is ours, and idle.
            unsafe { sys::cuStreamDestroy_v2(self.stream.0) };
        }
    }
}

struct Event(&'static Device, Handle<sys::CUevent>);

impl Fence for Event {
    fn is_passed(&self) -> Result<bool> {
        let _entered = self.0.enter()?;
        // SAFETY: the event is ours.
        match unsafe { sys::cuEventQuery(self.1.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => status.during("finish queued work").map(|()| true),
        }
    }

    fn wait(&self) -> Result<()> {
        let _entered = self.0.enter()?;
        // SAFETY: the event is ours.
        unsafe { sys::cuEventSynchronize(self.1.0) }.during("finish queued work")
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours; the driver frees it once it has been passed.
        unsafe { sys::cuEventDestroy_v2(self.1.0) };
    }
}
