//! An engine's queue in one driver, with the memory that it shares with other engines there.

use super::Stats;
use super::checked::Checker;
use super::compile::Toolchain;
use super::devices::Device;
use super::pool::{DevicePool, HostPool, Retired, size_class};
use super::timeline::Timeline;
use super::trace::{Run, Tracer};
use super::transfer::Ring;
use crate::backend::{Backend, Fence, Memories, Memory, cuda, gl, opencl};
use crate::data::{HostBytes, Storage};
use crate::error::{Error, Result};
use crate::plan::{BufferId, Command, Driver, Kernel, Pattern, Place};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

/// Opened when they are first needed.
pub(super) struct Links {
    pub device: Device,
    /// Set before OpenGL's link is asked for.
    pub graphics: Option<gl::Graphics>,
    /// Set before any link is asked for.
    pub is_checked: bool,
    pub is_timed: bool,
    /// Among the queues that a workspace has on the device.
    pub number: usize,
    pub tracer: Arc<Tracer>,
    /// By driver.
    links: [OnceLock<Link>; 3],
}

impl Links {
    pub fn new(device: Device) -> Links {
        let is_checked = std::env::var_os("GPULOOM_CHECKED")
            .is_some_and(|value| value != "0" && !value.is_empty());
        Links {
            device,
            graphics: None,
            is_checked,
            is_timed: false,
            number: 0,
            tracer: <_>::default(),
            links: <_>::default(),
        }
    }

    pub fn get(&self, driver: Driver) -> Result<&Link> {
        let slot = &self.links[driver as usize];
        if let Some(link) = slot.get() {
            return Ok(link);
        }
        let (backend, key, memory): (Box<dyn Backend>, _, _) = match (driver, self.device) {
            (Driver::Cuda, Device::Cuda(gpu)) => {
                (Box::new(cuda::Queue::new(gpu)?), std::ptr::from_ref(gpu).addr(), gpu.memory)
            }
            (Driver::OpenGl, _) => {
                let graphics = self
                    .graphics
                    .as_ref()
                    .ok_or_else(|| Error::device("OpenGL is not in use here"))?;
                // OpenGL doesn't tell its memory; this only bounds the idle pool.
                (Box::new(gl::Queue::new(graphics)), graphics.key(), 1 << 30)
            }
            (Driver::Cuda, _) => {
                return Err(Error::device("CUDA is not in use here"));
            }
            (Driver::OpenCl, _) => {
                let device = self.device.opencl()?;
                (
                    Box::new(if self.is_timed {
                        opencl::Queue::timed(device)
                    } else {
                        opencl::Queue::new(device)
                    }?),
                    std::ptr::from_ref(device).addr(),
                    device.memory,
                )
            }
        };
        #[cfg(test)]
        let (backend, key) = super::faulty::wrap(backend, driver, key);
        let mut link = Link::new(self.device, driver, backend, key, memory);
        (link.is_checked, link.tracer) = (self.is_checked, self.tracer.clone());
        link.renderer = self
            .graphics
            .as_ref()
            .filter(|_| driver == Driver::OpenGl)
            .map(|graphics| graphics.info().renderer.clone());
        Ok(slot.get_or_init(|| link))
    }

    pub fn replace_graphics(&mut self, graphics: gl::Graphics) {
        self.links[Driver::OpenGl as usize].take();
        self.links
            .iter_mut()
            .filter_map(OnceLock::get_mut)
            .for_each(|link| drop(link.why_not_shared.take()));
        self.graphics = Some(graphics);
    }

    /// As [`Link::is_watched`].
    pub fn is_watched(&self) -> bool {
        self.is_checked || self.device.is_oclgrind()
    }

    pub fn open(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().filter_map(OnceLock::get)
    }
}

pub(super) struct Link {
    pub device: Device,
    pub driver: Driver,
    pub timeline: Arc<Timeline>,
    pub shared: Arc<Shared>,
    pub counts: Counts,
    /// The kernels that transpose; `None` if they don't build.
    pub turning: OnceLock<Option<Vec<Arc<Kernel>>>>,
    pub why_not_shared: OnceLock<Option<String>>,
    pub is_checked: bool,
    pub checker: Mutex<Checker>,
    tracer: Arc<Tracer>,
    renderer: Option<String>,
}

#[derive(Default)]
pub(super) struct Counts {
    allocations: AtomicU64,
    pub bytes_to_device: AtomicU64,
    pub bytes_to_host: AtomicU64,
}

/// One for each device and driver, for as long as an engine uses it.
pub(super) struct Shared {
    memory: DevicePool,
    results: Arc<HostPool>,
    pub ring: Ring,
}

static SHARED: Mutex<Vec<(usize, Weak<Shared>)>> = Mutex::new(Vec::new());

impl Shared {
    fn of(key: usize, device_bytes: usize) -> Arc<Shared> {
        let mut all = SHARED.lock();
        all.retain(|(_, shared)| shared.strong_count() > 0);
        all.iter()
            .find_map(|(known, shared)| shared.upgrade().filter(|_| *known == key))
            .unwrap_or_else(|| {
                let memory = DevicePool::new(device_bytes / 8);
                let shared =
                    Arc::new(Shared { memory, results: HostPool::new(), ring: Ring::default() });
                all.push((key, Arc::downgrade(&shared)));
                shared
            })
    }
}

/// Host memory for an array.
pub(crate) struct HostBlock {
    pub storage: Storage,
    pub is_pinned: bool,
    pub is_zero: bool,
}

impl Link {
    /// Links with the same `key` share their pools.
    pub fn new(
        device: Device,
        driver: Driver,
        backend: Box<dyn Backend>,
        key: usize,
        device_bytes: usize,
    ) -> Link {
        let (timeline, shared) = (Timeline::new(backend), Shared::of(key, device_bytes));
        Link {
            device,
            driver,
            timeline,
            shared,
            counts: Counts::default(),
            turning: OnceLock::new(),
            why_not_shared: OnceLock::new(),
            is_checked: false,
            checker: <_>::default(),
            tracer: <_>::default(),
            renderer: None,
        }
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.timeline.backend
    }

    /// Of its device.
    pub fn name(&self) -> &str {
        self.renderer.as_deref().unwrap_or(self.device.name())
    }

    /// Whether a kernel's stray accesses are looked for, so that it must work on memory of its own.
    pub fn is_watched(&self) -> bool {
        self.is_checked || self.device.is_oclgrind()
    }

    /// Runs a transfer of `bytes`, and gives it its place in any trace.
    #[inline]
    pub fn transfer<T>(
        &self,
        name: &str,
        bytes: usize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if !self.tracer.is_on() || bytes == 0 {
            return work().map_err(|error| self.timeline.blame(error));
        }
        let start = Instant::now();
        let result = work().and_then(|done| self.timeline.finish().map(|()| done));
        let seconds = start.elapsed().as_secs_f64();
        self.tracer.add(Run {
            name,
            driver: None,
            device: self.name(),
            queue: 0,
            start,
            seconds,
            bytes,
        });
        result
    }

    pub fn place(&self) -> Place {
        Place::Device(self.driver)
    }

    /// `what` names the memory's purpose in an error.
    pub fn check_size(&self, bytes: usize, what: &dyn Fn() -> String) -> Result<()> {
        match self.backend().largest_buffer() {
            limit if bytes > limit => Err(Error::device(format!(
                "{} needs {bytes} bytes, but the device's largest buffer holds {limit}",
                what()
            ))),
            _ => Ok(()),
        }
    }

    /// Memory with unknown contents.
    pub fn allocate(&self, bytes: usize, what: &dyn Fn() -> String) -> Result<Arc<Memory>> {
        self.check_size(bytes, what)?;
        let full =
            || Error::device(format!("the device has no room for the {bytes} bytes of {}", what()));
        let allocate = |bytes| self.allocate_anew(bytes)?.ok_or_else(full);
        // The simulator finds even the smallest overrun of an allocation.
        if self.device.is_oclgrind() && self.driver == Driver::OpenCl {
            return allocate(bytes.max(1)).map(Arc::new);
        } else if self.is_checked {
            return self.allocate_guarded(bytes, allocate).map(Arc::new);
        }
        let class = size_class(bytes).min(self.backend().largest_buffer());
        let pooled = self.shared.memory.take(class, &self.timeline);
        pooled.map_or_else(|| allocate(class).map(Arc::new), Ok)
    }

    fn allocate_anew(&self, bytes: usize) -> Result<Option<Memory>> {
        let attempt = || self.backend().allocate(bytes).map_err(|error| self.timeline.blame(error));
        let memory = match attempt()? {
            Some(memory) => Some(memory),
            None => {
                // The drivers draw on the same memory.
                let all: Vec<_> =
                    SHARED.lock().iter().filter_map(|shared| shared.1.upgrade()).collect();
                all.iter().for_each(|shared| shared.memory.trim(None));
                attempt()?
            }
        };
        self.timeline.advance(1);
        Ok(memory.inspect(|_| self.count_allocation()))
    }

    pub fn count_allocation(&self) {
        self.counts.allocations.fetch_add(1, Relaxed);
    }

    /// Takes back memory from [`Link::allocate`]; queued work may still be using it.
    pub fn release(&self, memory: Arc<Memory>) {
        if self.driver == Driver::OpenGl {
            // Its next owner knows nothing of a shader's stores to it. A fault shows at the next wait.
            let _ =
                self.submit(&[Command::Barrier(crate::plan::gl::Barriers(u32::MAX))], &[], false);
        }
        let is_poolable =
            Arc::strong_count(&memory) == 1 && !memory.is_on_host && !self.is_watched();
        let retired = Retired::new(memory, self.timeline.now());
        if is_poolable { self.shared.memory.put(retired) } else { retired.free() }
    }

    /// Pooled, and on CUDA pinned, unless callers are holding on to too much of that.
    pub fn host_block(&self, bytes: usize) -> Result<HostBlock> {
        let (class, is_pinned) =
            (size_class(bytes).next_multiple_of(4096), self.driver == Driver::Cuda);
        let allocate = || match is_pinned {
            true => self.backend().allocate_pinned(class).ok(),
            false => Some(Box::new(HostBytes::pages(class).ok()?) as Storage),
        };
        match self.shared.results.take(class, allocate) {
            Some((storage, is_zero)) => Ok(HostBlock { storage, is_pinned, is_zero }),
            None => HostBlock::plain(bytes),
        }
    }

    pub fn submit(
        &self,
        commands: &[Command],
        memories: &dyn Memories,
        recurs: bool,
    ) -> Result<u64> {
        let result = self.backend().submit(commands, memories, recurs);
        let position = self.timeline.advance_past(commands);
        result.map(|()| position).map_err(|error| self.timeline.blame(error))
    }

    /// [`Self::submit`] for one launch, with stamps before and after it.
    pub fn submit_stamped(
        &self,
        launch: &Command,
        memories: &dyn Memories,
    ) -> Result<[Box<dyn Fence>; 2]> {
        let result = self.backend().submit_stamped(launch, memories);
        self.timeline.advance_past(std::slice::from_ref(launch));
        result.map_err(|error| self.timeline.blame(error))
    }

    /// Builds kernels of the engine's own, ready to run here.
    pub fn own_kernels(&self, text: &str) -> Result<Vec<Arc<Kernel>>> {
        let toolchain = Toolchain::new(self.device);
        let kernels = toolchain.load(&text.into())?.compiled().to_vec();
        if self.driver == Driver::OpenCl {
            kernels.iter().try_for_each(|kernel| toolchain.fall_back(kernel).map(drop))?;
        }
        Ok(kernels)
    }

    pub fn zero(&self, memory: &Memory, offset: usize, bytes: usize) -> Result<()> {
        let (driver, pattern) = (self.driver, Pattern::zero(offset | bytes));
        let fill = Command::Fill { driver, buffer: BufferId(0), offset, bytes, pattern };
        self.submit(&[fill][..usize::from(bytes > 0)], &[memory], false).map(drop)
    }

    pub fn copy(&self, from: &Memory, to: &Memory, to_offset: usize, bytes: usize) -> Result<()> {
        let (driver, source, target) = (self.driver, (BufferId(0), 0), (BufferId(1), to_offset));
        let copy = Command::Copy { driver, from: source, to: target, bytes };
        self.submit(&[copy][..usize::from(bytes > 0)], &[from, to], false).map(drop)
    }

    pub fn add_to(&self, stats: &mut Stats) {
        stats.allocations += self.counts.allocations.load(Relaxed);
        stats.bytes_to_device += self.counts.bytes_to_device.load(Relaxed);
        stats.bytes_to_host += self.counts.bytes_to_host.load(Relaxed);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.shared.memory.trim(Some(&self.timeline));
    }
}

impl HostBlock {
    pub fn plain(bytes: usize) -> Result<HostBlock> {
        Ok(HostBlock {
            storage: Box::new(HostBytes::zeroed(bytes)?),
            is_pinned: false,
            is_zero: true,
        })
    }
}

/// Memory that no named buffer holds, numbered by position.
impl<const N: usize> Memories for [&Memory; N] {
    fn get(&self, buffer: BufferId, _place: Place) -> Result<&Memory> {
        Ok(self[buffer.0 as usize])
    }
}
