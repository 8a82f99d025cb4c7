//! The backend's interface, on one stream.

use super::device::Device;
use super::memory::{self, Pinned};
use super::sharing::Registration;
use super::status::{Handle, Status, made};
use super::stream::Stream;
use crate::backend::{Backend, Fence, GlShare, Memories, Memory, Visitor, Way, own_fence};
use crate::data::Storage;
use crate::error::{Error, Result};
use crate::plan::Command;
use cudarc::driver::sys::CUevent_flags::{CU_EVENT_DEFAULT, CU_EVENT_DISABLE_TIMING};
use cudarc::driver::sys::{self, CUresult};
use std::ops::Range;
use std::sync::Arc;

pub struct Queue {
    device: &'static Device,
    stream: Arc<Stream>,
}

impl Queue {
    pub fn new(device: &'static Device) -> Result<Queue> {
        Ok(Queue { device, stream: Stream::new(device)? })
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

    fn allocate_pinned(&self, bytes: usize) -> Result<Storage> {
        Ok(Box::new(Pinned::new(self.device, bytes)?))
    }

    fn window(&self, whole: &Memory, offset: usize) -> Result<Memory> {
        Ok(Memory::new(whole.handle + offset, whole.bytes - offset, ()))
    }

    unsafe fn lend(&self, start: *mut u8, bytes: usize, _may_write: bool) -> Result<Memory> {
        if self.device.takes_host_addresses {
            return Ok(Memory::new(start as usize, bytes, ()));
        }
        let _entered = self.device.enter()?;
        // SAFETY: the caller promises that the memory is pinned.
        let address = unsafe {
            made("share host memory", |out| {
                sys::cuMemHostGetDevicePointer_v2(out, start.cast(), 0)
            })?
        };
        Ok(Memory::new(address as usize, bytes, ()))
    }

    unsafe fn write(&self, target: &Memory, offset: usize, source: &[u8]) -> Result<()> {
        let (to, from) = ((target.handle + offset) as u64, source.as_ptr().cast());
        self.stream.then(|stream| {
            // SAFETY: the caller keeps `source` valid, and the engine has checked the range.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, from, source.len(), stream) }
                .during("copy to the device")
        })
    }

    unsafe fn read(&self, source: &Memory, offset: usize, target: &mut [u8]) -> Result<()> {
        let (to, from) = (target.as_mut_ptr().cast(), (source.handle + offset) as u64);
        self.stream.then(|stream| {
            // SAFETY: the caller keeps `target` valid, and the engine has checked the range.
            unsafe { sys::cuMemcpyDtoHAsync_v2(to, from, target.len(), stream) }
                .during("copy from the device")
        })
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
        self.stream.submit(commands, memories, recurs)
    }

    fn submit_timed(&self, passes: &[&[Command]], memories: &dyn Memories) -> Result<Vec<f64>> {
        let start = self.stamp()?;
        let ends = passes.iter().map(|pass| self.submit(pass, memories, false).and(self.stamp()));
        let ends = ends.collect::<Result<Vec<_>>>()?;
        self.finish()?;
        ends.iter().map(|end| end.seconds_since(&*start)).collect()
    }

    fn stamp(&self) -> Result<Box<dyn Fence>> {
        self.stream.then_mark(|stream| {
            Ok(Box::new(Event::record(self.device, stream, CU_EVENT_DEFAULT)?) as _)
        })
    }

    fn wait_for(&self, fence: &dyn Fence) -> Result<bool> {
        let Some(event) = own_fence::<Event>(fence) else { return Ok(false) };
        let wait = |stream| {
            // SAFETY: the stream and the event are ours, and may be of different devices.
            unsafe { sys::cuStreamWaitEvent(stream, event.1.0, 0) }.during("order two queues")
        };
        self.stream.then(wait).map(|()| true)
    }

    fn share_gl_buffer(&self, name: u32) -> Result<GlShare> {
        Ok(Box::new(Registration::new(self.device, name)?))
    }

    fn copy_gl_buffer(
        &self,
        share: &GlShare,
        own: &Memory,
        way: Way,
        bytes: usize,
        _finish_gl: &dyn Fn(),
    ) -> Result<()> {
        let share: &Registration =
            share.downcast_ref().ok_or_else(|| Error::device("the buffer is not CUDA's"))?;
        self.stream.then(|stream| share.copy(stream, own, way, bytes))
    }

    fn expose(&self) {
        self.stream.expose();
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        self.stream.then_mark(|stream| {
            Ok(Box::new(Event::record(self.device, stream, CU_EVENT_DISABLE_TIMING)?) as _)
        })
    }

    fn finish(&self) -> Result<()> {
        self.stream.finish()
    }
}

struct Event(&'static Device, Handle<sys::CUevent>);

impl Event {
    /// The device is current.
    fn record(
        device: &'static Device,
        stream: sys::CUstream,
        flags: sys::CUevent_flags,
    ) -> Result<Event> {
        // SAFETY: the event is new, and the driver checks the stream.
        unsafe {
            let event = Event(
                device,
                Handle(made("create an event", |out| sys::cuEventCreate(out, flags as u32))?),
            );
            sys::cuEventRecord(event.1.0, stream).during("queue an event").map(|()| event)
        }
    }
}

impl Fence for Event {
    fn seconds_since(&self, earlier: &dyn Fence) -> Result<f64> {
        let (_entered, start) = (self.0.enter()?, own_fence(earlier).unwrap_or(self));
        // SAFETY: both events are ours, and the out-pointer is valid.
        let milliseconds =
            unsafe { made("time a pass", |out| sys::cuEventElapsedTime(out, start.1.0, self.1.0)) };
        Ok(f64::from(milliseconds?) / 1e3)
    }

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
        let _entered = self.0.enter();
        // SAFETY: the event is ours; the driver frees it once it has been passed.
        unsafe { sys::cuEventDestroy_v2(self.1.0) };
    }
}
