//! An in-order command queue.

use super::device::{Device, number};
use super::image::{self, Image};
use super::memory::{self, Mapping};
use super::program::{Kernel, Program};
use super::status::{Owned, Status, failure};
use crate::backend::{Backend, Fence, GlShare, Memories, Memory, Visitor, Way, own_fence};
use crate::data::Storage;
use crate::error::{Error, Result};
use crate::plan::{Argument, Call, Command, ImageFormat, Pattern, Place, Sampler};
use cl3::types::{cl_event, cl_mem};
use cl3::{command_queue as cl, error_codes as code, event, memory as mem};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null;
use std::sync::{Arc, OnceLock};

/// NVIDIA's fill counts patterns in 32 bits, from the start of the buffer.
const LARGEST_FILL: usize = 1 << 30;

pub struct Queue {
    device: &'static Device,
    context: Arc<Owned>,
    queue: Arc<Owned>,
    largest_buffer: usize,
    /// Tests clear it, to take the staged path on a CPU.
    pub shares_host_memory: bool,
    samplers: Mutex<HashMap<Sampler, Owned>>,
    /// For traces and trials.
    timed: OnceLock<Result<Box<Queue>>>,
}

/// Releases the event of a command that nobody will wait for.
pub(super) fn forget(queued: Result<cl_event, i32>) -> Result<(), i32> {
    // SAFETY: the event is new.
    unsafe { event::release_event(queued?) }
}

impl Queue {
    pub fn new(device: &'static Device) -> Result<Queue> {
        Queue::with(device, 0)
    }

    /// One whose fences keep their times, and which is slower for it.
    pub fn timed(device: &'static Device) -> Result<Queue> {
        Queue::with(device, cl::CL_QUEUE_PROFILING_ENABLE)
    }

    fn with(device: &'static Device, properties: u64) -> Result<Queue> {
        let (context, _turn) = (device.context()?, device.turn());
        // SAFETY: the device belongs to the context, and the queue is new.
        let queue = unsafe {
            let raw = cl::create_command_queue(context.raw, device.id(), properties);
            Owned::new(raw.during("create a queue")?, cl::release_command_queue)
        };
        let largest_buffer = device.ask::<u64>(cl3::device::CL_DEVICE_MAX_MEM_ALLOC_SIZE) as usize;
        Ok(Queue {
            device,
            context,
            queue: queue.into(),
            largest_buffer,
            shares_host_memory: device.shares_host_memory,
            samplers: <_>::default(),
            timed: OnceLock::new(),
        })
    }

    /// Runs one work-item of a kernel whose only parameter is `output`, which starts as zeros.
    pub fn run_once(&self, program: &Program, name: &str, output: &mut [u8]) -> Result<()> {
        let _turn = self.queue.turn();
        let kernel = program.create_kernel(name)?;
        let memory = memory::create_buffer(&self.context, mem::CL_MEM_READ_WRITE, output.len());
        let memory = memory.during("allocate memory")?;
        self.fill(&memory, 0..output.len(), Pattern::zero(output.len())).during(name)?;
        set_argument(&kernel, 0, size_of::<cl_mem>(), (&raw const memory.handle).cast())
            .during(name)?;
        self.enqueue(&kernel, 1, &[0; 3], &[1; 3], &[1; 3]).during(name)?;
        self.read_now(&memory, 0, output)
    }

    fn launch(&self, call: &Call, memories: &dyn Memories) -> Result<()> {
        let name = &call.launch.kernel.signature.name;
        let refuse = |status| failure(&format!("launch `{name}`"), status);
        let kernel = call.handle::<Kernel>().ok_or_else(|| refuse(code::CL_INVALID_KERNEL))?.lock();
        for (index, argument) in call.arguments().enumerate() {
            let handle: usize;
            let (size, value) = match argument {
                Argument::Buffer(buffer, place) => {
                    handle = memories.get(buffer, place)?.handle;
                    (size_of::<usize>(), (&raw const handle).cast())
                }
                Argument::Sampler(sampler) => {
                    handle = self.sampler(sampler)?;
                    (size_of::<usize>(), (&raw const handle).cast())
                }
                Argument::Bytes(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                Argument::Local { bytes } => (bytes, null()),
            };
            set_argument(&kernel, index, size, value).map_err(refuse)?;
        }
        let geometry = &call.launch.geometry;
        (geometry.even_parts().iter())
            .try_for_each(|part| {
                let offset = [0, 1, 2].map(|axis| part.offset[axis] + geometry.shift[axis]);
                self.enqueue(&kernel, geometry.axes, &offset, &part.global, &part.local)
            })
            .map_err(refuse)
    }

    fn enqueue(
        &self,
        kernel: &Owned,
        axes: usize,
        offset: &[usize; 3],
        global: &[usize; 3],
        local: &[usize; 3],
    ) -> Result<(), i32> {
        let driver = cl3::load_library().as_ref().map_err(|_| code::DLOPEN_RUNTIME_LOAD_FAILED)?;
        let (queue, offset, global, local) =
            (self.queue.raw, offset.as_ptr(), global.as_ptr(), local.as_ptr());
        // Called directly, because the wrapper makes an event, which slows each launch.
        let no_event = std::ptr::null_mut();
        match driver.clEnqueueNDRangeKernel(
            queue,
            kernel.raw,
            axes as u32,
            offset,
            global,
            local,
            0,
            null(),
            no_event,
        ) {
            Some(code::CL_SUCCESS) => Ok(()),
            status => Err(status.unwrap_or(code::DLOPEN_FUNCTION_NOT_AVAILABLE)),
        }
    }

    fn side_queue(&self) -> Result<&Queue> {
        let open = || Queue::timed(self.device).map(Box::new);
        self.timed.get_or_init(open).as_deref().map_err(Error::clone)
    }

    fn mark(&self) -> Result<Marker> {
        let _turn = self.queue.turn();
        // SAFETY: there is no wait list, and the event is new.
        let event = unsafe {
            let raw = cl::enqueue_marker_with_wait_list(self.queue.raw, 0, null());
            Owned::new(raw.during("queue a marker")?, event::release_event)
        };
        Ok(Marker { event, device: self.device, _queue: self.queue.clone() })
    }

    fn sampler(&self, sampler: Sampler) -> Result<usize> {
        Ok(match self.samplers.lock().entry(sampler) {
            Entry::Occupied(known) => known.get().raw,
            Entry::Vacant(place) => {
                place.insert(image::create_sampler(&self.context, sampler)?).raw
            }
        } as usize)
    }

    fn fill(&self, memory: &Memory, range: Range<usize>, pattern: Pattern) -> Result<(), i32> {
        let (memory, shift) = memory.whole();
        let range = range.start + shift..range.end + shift;
        // CPU drivers store one pattern at a time, so a wide one is much faster.
        let wide = [pattern.word; 32];
        let width = 1 << (range.start | range.len() | size_of_val(&wide)).trailing_zeros();
        let width = if self.device.is_cpu { width } else { pattern.width };
        for base in (range.start / LARGEST_FILL * LARGEST_FILL..range.end).step_by(LARGEST_FILL) {
            let (start, end) = (range.start.max(base) - base, LARGEST_FILL.min(range.end - base));
            let window =
                (base > 0).then(|| memory::create_window(memory, base, end)).transpose()?;
            let (buffer, pattern) =
                (window.as_ref().unwrap_or(memory).handle as cl_mem, wide.as_ptr().cast());
            // SAFETY: the driver copies the pattern at once, and checks the range.
            forget(unsafe {
                cl::enqueue_fill_buffer(
                    self.queue.raw,
                    buffer,
                    pattern,
                    width,
                    start,
                    end - start,
                    0,
                    null(),
                )
            })?;
        }
        Ok(())
    }

    fn run(&self, command: &Command, memories: &dyn Memories) -> Result<()> {
        let queue = self.queue.raw;
        let handle =
            |buffer, place| memories.get(buffer, place).map(|memory| memory.handle as cl_mem);
        match *command {
            Command::Launch(ref call) => self.launch(call, memories),
            Command::Fill { buffer, offset, bytes, pattern, .. } => self
                .fill(memories.get(buffer, Place::OPENCL)?, offset..offset + bytes, pattern)
                .during("fill a buffer"),
            Command::Copy { from, to, bytes, .. } => {
                let (source, target) =
                    (handle(from.0, Place::OPENCL)?, handle(to.0, Place::OPENCL)?);
                // SAFETY: the driver checks the ranges.
                forget(unsafe {
                    cl::enqueue_copy_buffer(queue, source, target, from.1, to.1, bytes, 0, null())
                })
                .during("copy a buffer")
            }
            Command::Move { buffer, from, to, .. } => {
                let (source, target) = (memories.get(buffer, from)?, memories.get(buffer, to)?);
                match (source.owner::<Image>(), target.owner::<Image>()) {
                    (Some(image), _) => image.store(&self.queue, target),
                    (_, Some(image)) => image.load(&self.queue, source),
                    _ => Err(code::CL_INVALID_MEM_OBJECT),
                }
                .during("copy an image")
            }
            _ => Err(Error::device("OpenCL runs no shaders")),
        }
    }
}

fn set_argument(
    kernel: &Owned,
    index: usize,
    size: usize,
    value: *const c_void,
) -> Result<(), i32> {
    // SAFETY: callers pass null, or `size` bytes that the driver copies at once.
    unsafe { cl3::kernel::set_kernel_arg(kernel.raw, index as u32, size, value) }
}

impl Backend for Queue {
    fn largest_buffer(&self) -> usize {
        self.largest_buffer
    }

    fn shares_host_memory(&self) -> bool {
        self.shares_host_memory
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Memory>> {
        let _turn = self.queue.turn();
        let created = memory::create_buffer(&self.context, mem::CL_MEM_READ_WRITE, bytes);
        // From the fill, this status would mean that a kernel has faulted.
        if matches!(created, Err(code::CL_OUT_OF_RESOURCES)) {
            return Ok(None);
        }
        let made = created.and_then(|memory| {
            // GPU drivers put off allocating until first use; this finds a shortage now. Migrating
            // would too, but NVIDIA's driver crashes if the buffer is released meanwhile.
            let first_byte = usize::from(!self.shares_host_memory);
            self.fill(&memory, 0..first_byte, Pattern::zero(1)).map(|()| memory)
        });
        match made {
            Err(code::CL_MEM_OBJECT_ALLOCATION_FAILURE | code::CL_OUT_OF_HOST_MEMORY) => Ok(None),
            made => made.map(Some).during("allocate memory"),
        }
    }

    fn allocate_image(&self, format: &ImageFormat) -> Result<Memory> {
        let _turn = self.queue.turn();
        Image::create(&self.context, format, !self.device.is_cpu)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Storage> {
        let _turn = self.queue.turn();
        let memory = memory::create_buffer(&self.context, mem::CL_MEM_ALLOC_HOST_PTR, bytes);
        let memory = Box::new(memory.during("allocate pinned memory")?);
        Ok(Box::new(Mapping::new(
            &self.queue,
            memory,
            0..bytes,
            mem::CL_MAP_READ | mem::CL_MAP_WRITE,
        )?))
    }

    fn window(&self, whole: &Memory, offset: usize) -> Result<Memory> {
        let _turn = self.queue.turn();
        memory::create_window(whole, offset, whole.bytes - offset).during("allocate memory")
    }

    unsafe fn lend(&self, start: *mut u8, bytes: usize, may_write: bool) -> Result<Memory> {
        let _turn = self.queue.turn();
        let access = if may_write { mem::CL_MEM_READ_WRITE } else { mem::CL_MEM_READ_ONLY };
        // SAFETY: the caller keeps the memory valid, and the buffer is new.
        unsafe {
            let raw = mem::create_buffer(
                self.context.raw,
                access | mem::CL_MEM_USE_HOST_PTR,
                bytes,
                start.cast(),
            );
            Ok(memory::adopt(raw.during("share host memory")?, bytes))
        }
    }

    unsafe fn recall(&self, memory: &Memory, start: *mut u8) -> Result<()> {
        // SAFETY: the specification allows reading a buffer into the memory that it was made from,
        // and drivers that work in place then copy nothing.
        unsafe { self.read(memory, 0, std::slice::from_raw_parts_mut(start, memory.bytes)) }
    }

    unsafe fn write(&self, target: &Memory, offset: usize, source: &[u8]) -> Result<()> {
        let _turn = self.queue.turn();
        let (buffer, start) = (target.handle as cl_mem, source.as_ptr().cast());
        // SAFETY: the caller keeps `source` valid.
        forget(unsafe {
            cl::enqueue_write_buffer(
                self.queue.raw,
                buffer,
                0,
                offset,
                source.len(),
                start,
                0,
                null(),
            )
        })
        .during("copy to the device")
    }

    unsafe fn read(&self, source: &Memory, offset: usize, target: &mut [u8]) -> Result<()> {
        let _turn = self.queue.turn();
        let (buffer, start) = (source.handle as cl_mem, target.as_mut_ptr().cast());
        // SAFETY: the caller keeps `target` valid.
        forget(unsafe {
            cl::enqueue_read_buffer(
                self.queue.raw,
                buffer,
                0,
                offset,
                target.len(),
                start,
                0,
                null(),
            )
        })
        .during("copy from the device")
    }

    fn map(
        &self,
        memory: &Memory,
        range: Range<usize>,
        overwrite: bool,
        visit: Visitor,
    ) -> Result<()> {
        let flags = if overwrite { mem::CL_MAP_WRITE_INVALIDATE_REGION } else { mem::CL_MAP_READ };
        visit(&mut Mapping::new(&self.queue, memory, range, flags)?)
    }

    fn submit(&self, commands: &[Command], memories: &dyn Memories, _recurs: bool) -> Result<()> {
        let _turn = self.queue.turn();
        // The planner counts on every fill and move, even after a launch that was refused.
        let mut result = Ok(());
        for command in commands {
            if result.is_ok() || !matches!(command, Command::Launch(_)) {
                result = result.and(self.run(command, memories));
            }
        }
        result?;
        cl::flush(self.queue.raw).during("start queued work")
    }

    fn submit_timed(&self, passes: &[&[Command]], memories: &dyn Memories) -> Result<Vec<f64>> {
        let timed = self.side_queue()?;
        let start = timed.mark()?;
        let ends = passes.iter().map(|pass| timed.submit(pass, memories, false).and(timed.mark()));
        let ends = ends.collect::<Result<Vec<_>>>();
        timed.finish().and(ends)?.iter().map(|end| end.seconds_since(&start)).collect()
    }

    /// A queue that keeps times is slower, so only this command takes a turn on one.
    fn submit_stamped(
        &self,
        command: &Command,
        memories: &dyn Memories,
    ) -> Result<[Box<dyn Fence>; 2]> {
        let _turn = self.queue.turn();
        let timed = self.side_queue()?;
        timed.wait_for(&*self.fence()?)?;
        let start = timed.mark()?;
        let (queued, end) = (timed.run(command, memories), timed.fence()?);
        self.wait_for(&*end)?;
        queued
            .and(cl::flush(self.queue.raw).during("start queued work"))
            .map(|()| [Box::new(start), end])
    }

    fn wait_for(&self, fence: &dyn Fence) -> Result<bool> {
        let _turn = self.queue.turn();
        let marker =
            own_fence::<Marker>(fence).filter(|marker| std::ptr::eq(marker.device, self.device));
        let Some(Marker { event, .. }) = marker else { return Ok(false) };
        // SAFETY: one event is given, of this context.
        forget(unsafe { cl::enqueue_barrier_with_wait_list(self.queue.raw, 1, &event.raw) })
            .during("order two queues")
            .map(|()| true)
    }

    fn share_gl_buffer(&self, name: u32) -> Result<GlShare> {
        // SAFETY: the context was made for the OpenGL context that is current, and the buffer is new.
        unsafe {
            let raw =
                cl3::gl::create_from_gl_buffer(self.context.raw, mem::CL_MEM_READ_WRITE, name);
            Ok(Box::new(Owned::new(raw.during("share an OpenGL buffer")?, mem::release_mem_object)))
        }
    }

    fn copy_gl_buffer(
        &self,
        share: &GlShare,
        own: &Memory,
        way: Way,
        bytes: usize,
        finish_gl: &dyn Fn(),
    ) -> Result<()> {
        let share: &Owned =
            share.downcast_ref().ok_or_else(|| Error::device("the buffer is not OpenCL's"))?;
        let (queue, shared, own) = (self.queue.raw, share.raw, own.handle as cl_mem);
        let (from, to) = if way == Way::ToGl { (own, shared) } else { (shared, own) };
        // Without `cl_khr_gl_event`, only finishing orders one driver after the other.
        finish_gl();
        // SAFETY: one object is given, and the driver checks the ranges.
        unsafe {
            forget(cl3::gl::enqueue_acquire_gl_objects(queue, 1, &shared, 0, null()))
                .during("acquire an OpenGL buffer")?;
            let copied = forget(cl::enqueue_copy_buffer(queue, from, to, 0, 0, bytes, 0, null()));
            copied
                .and(forget(cl3::gl::enqueue_release_gl_objects(queue, 1, &shared, 0, null())))
                .during("copy an OpenGL buffer")?;
        }
        self.finish()
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        let _turn = self.queue.turn();
        let marker = self.mark()?;
        cl::flush(self.queue.raw).during("start queued work")?;
        Ok(Box::new(marker))
    }

    fn finish(&self) -> Result<()> {
        let _turn = self.queue.turn();
        // Mesa 22 waits only for work that has not been flushed yet.
        let _last = (self.device.platform == "rusticl").then(|| self.mark()).transpose()?;
        cl::finish(self.queue.raw).during("finish queued work")
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

struct Marker {
    event: Owned,
    device: &'static Device,
    /// NVIDIA's driver crashes on an event whose queue has been released.
    _queue: Arc<Owned>,
}

impl Marker {
    /// When it was passed, on a queue that keeps times.
    fn nanoseconds(&self) -> u64 {
        number(event::get_event_profiling_data(self.event.raw, event::CL_PROFILING_COMMAND_END))
    }
}

impl Fence for Marker {
    fn seconds_since(&self, earlier: &dyn Fence) -> Result<f64> {
        Ok(self.nanoseconds().saturating_sub(own_fence(earlier).unwrap_or(self).nanoseconds())
            as f64
            / 1e9)
    }

    fn is_passed(&self) -> Result<bool, Error> {
        let _turn = self.event.turn();
        let status =
            event::get_event_data(self.event.raw, event::CL_EVENT_COMMAND_EXECUTION_STATUS);
        match number(Ok(status.during("finish queued work")?)) {
            status @ ..0 => Err(failure("finish queued work", status)),
            status => Ok(status == event::CL_COMPLETE),
        }
    }

    fn wait(&self) -> Result<()> {
        let _turn = self.event.turn();
        event::wait_for_events(&[self.event.raw]).during("finish queued work")
    }
}
