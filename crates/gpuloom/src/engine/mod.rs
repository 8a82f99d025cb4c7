//! Owns the buffers, compiles sources, and carries out plans on the backends.

mod bandwidth;
mod buffers;
mod cache;
mod call;
mod changes;
mod checked;
mod choice;
mod compile;
mod devices;
mod executor;
#[cfg(test)]
mod faulty;
mod foreign;
mod guards;
mod handover;
mod interrupt;
mod lanes;
mod link;
mod parts;
mod pool;
mod program;
mod residency;
mod run;
mod scans;
mod shaders;
mod snapshot;
mod store;
mod suspects;
mod timed;
mod timeline;
mod trace;
mod transfer;
mod transpose;
mod tuning;
mod variants;

pub use cache::cache_folder;
pub(crate) use call::{Passed, natural_dtype, unpack};
pub(crate) use changes::{BLOCK_BYTES, Carried};
pub use choice::graphics_info;
pub(crate) use choice::{choose, choose_several, is_particular};
pub(crate) use compile::Toolchain;
pub(crate) use devices::Device;
pub use devices::{DeviceInfo, DeviceKind, devices, setup_problems};
pub use foreign::{AnyArray, DeviceArray, Sharing};
pub use interrupt::set_interrupt_check;
pub(crate) use interrupt::{Poll, check_for_interrupt, interrupted};
pub(crate) use lanes::{Errand, Lanes};
pub(crate) use link::HostBlock;
pub(crate) use parts::Part;
pub use program::{KernelInfo, Program};
pub use run::Watcher;
pub(crate) use shaders::{BuiltShader, ShaderSource};
pub use shaders::{check_shader, expand_shader};
pub use timeline::Event;
pub(crate) use timeline::finish_everything;
pub use trace::{PassProfile, Trace};
pub(crate) use transfer::blame;

use crate::backend::gl::Graphics;
use crate::error::Result;
use crate::plan::gl::View;
use crate::plan::{Driver, Resources};
use crate::source::Source;
use link::{Link, Links};
use shaders::Stages;
use std::sync::OnceLock;
use std::time::Duration;
use store::Store;
use tuning::Tuner;

/// Running totals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Kernel launches and OpenGL passes, as written.
    pub launches: u64,
    /// Programs built, whether by the compiler or from the disk cache.
    pub builds: u64,
    /// Device allocations that the pool could not serve.
    pub allocations: u64,
    /// Bytes of the device's form that were sent to it.
    pub bytes_to_device: u64,
    /// Bytes of the device's form that were read from it.
    pub bytes_to_host: u64,
}

impl std::iter::Sum for Stats {
    fn sum<I: Iterator<Item = Stats>>(all: I) -> Stats {
        all.fold(Stats::default(), |a, b| Stats {
            launches: a.launches + b.launches,
            builds: a.builds + b.builds,
            allocations: a.allocations + b.allocations,
            bytes_to_device: a.bytes_to_device + b.bytes_to_device,
            bytes_to_host: a.bytes_to_host + b.bytes_to_host,
        })
    }
}

pub(crate) struct Engine {
    pub resources: Resources,
    pub toolchain: Toolchain,
    pub view: View,
    /// How long a frame that is interrupted gets to end.
    pub patience: Duration,
    /// Whether the user named the device.
    is_particular: bool,
    /// Before `links`, so that fences and memory are freed while their queue exists.
    tuner: Tuner,
    store: Store,
    links: Links,
    side: OnceLock<Links>,
    /// Steps without a kernel run here, where their buffers most likely are.
    last_driver: Driver,
    launches: u64,
    builds: u64,
}

impl Engine {
    /// `None` means `GPULOOM_DEVICE`, or else `auto`.
    pub fn open(device: Option<&str>) -> Result<Engine> {
        let mut engine = Engine::open_lazily(device, None)?;
        engine.choose_device().map(|()| engine)
    }

    /// An engine that starts no driver for kernels until it meets one, unless a device is named.
    pub fn open_lazily(request: Option<&str>, graphics: Option<Graphics>) -> Result<Engine> {
        let is_particular = choice::is_particular(request);
        let device = if is_particular { choice::choose(request)? } else { Device::Absent };
        let mut engine = Engine::on(device);
        (engine.links.graphics, engine.is_particular) = (graphics, is_particular);
        Ok(engine)
    }

    pub fn on(device: Device) -> Engine {
        let links = Links::new(device);
        Engine {
            resources: Resources::default(),
            toolchain: Toolchain::new(device).keeping_lines(links.is_checked),
            view: View::default(),
            patience: Duration::from_millis(500),
            is_particular: true,
            tuner: Tuner::new(),
            store: Store::default(),
            links,
            side: OnceLock::new(),
            last_driver: device.driver(),
            launches: 0,
            builds: 0,
        }
    }

    /// Turns checked mode on if `is_wanted`, in an engine that has done nothing yet.
    pub fn checked(mut self, is_wanted: bool) -> Engine {
        self.links.is_checked |= is_wanted;
        self.toolchain = self.toolchain.clone().keeping_lines(is_wanted);
        self
    }

    /// Makes sure that there is a device for kernels.
    pub fn choose_device(&mut self) -> Result<()> {
        if let Device::Absent = self.links.device {
            let device = choice::choose(Some("auto"))?;
            (self.links.device, self.toolchain, self.last_driver) = (
                device,
                Toolchain::new(device).keeping_lines(self.links.is_checked),
                device.driver(),
            );
        }
        Ok(())
    }

    /// Starts OpenGL, on the device of the kernels if there is one by now.
    pub fn start_graphics(&mut self) -> Result<Graphics> {
        let known = self.links.graphics.clone();
        let graphics = known.map_or_else(|| self.links.device.graphics(self.is_particular), Ok)?;
        self.links.device.compare_with(graphics.info());
        Ok(self.links.graphics.insert(graphics).clone())
    }

    pub fn graphics(&self) -> Option<&Graphics> {
        self.links.graphics.as_ref()
    }

    pub fn load(&mut self, source: &Source) -> Result<Program> {
        self.load_again(source, std::iter::empty())
    }

    /// Gives back the one of `earlier` that has the same text, if there is one.
    pub fn load_again<'a>(
        &mut self,
        source: &Source,
        mut earlier: impl Iterator<Item = &'a Program>,
    ) -> Result<Program> {
        let source = self.toolchain.expand(source)?;
        if let Some(same) = earlier.find(|program| program.source().is_same_as(&source)) {
            return Ok(same.clone());
        }
        self.toolchain.build(source).inspect(|_| self.builds += 1)
    }

    /// [`Self::load_again`] for shaders.
    pub fn load_shader<'a>(
        &mut self,
        source: &ShaderSource,
        earlier: impl Iterator<Item = &'a BuiltShader>,
    ) -> Result<BuiltShader> {
        let graphics = self.start_graphics()?;
        let stages = Stages::read(&graphics, source)?;
        stages
            .find(&graphics, source, earlier)
            .map_or_else(|| stages.build(&graphics, source).inspect(|_| self.builds += 1), Ok)
    }

    /// The name and the text for the compiler of each shader in `source`.
    pub fn expand_shader(&mut self, source: &ShaderSource) -> Result<Vec<(String, String)>> {
        Ok(Stages::read(&self.start_graphics()?, source)?.texts(source).collect())
    }

    /// Why buffers go through the host between `driver` and OpenGL, if they do.
    pub fn why_not_shared(&self, driver: Driver) -> Result<Option<&str>> {
        self.links.why_not_shared(driver)
    }

    /// The device for kernels; with only shaders, the one that kernels would get.
    pub fn device(&self) -> Result<DeviceInfo> {
        match self.links.device {
            Device::Absent => choice::choose(Some("auto"))?.info(),
            device => device.info(),
        }
    }

    pub fn is_cpu(&self) -> bool {
        self.links.device.is_cpu()
    }

    pub fn vector_bytes(&self) -> usize {
        self.links.device.vector_bytes()
    }

    pub fn has_f64_tensor_cores(&self) -> bool {
        matches!(self.links.device, Device::Cuda(gpu) if gpu.has_f64_tensor_cores)
    }

    pub fn driver(&self) -> Driver {
        self.links.device.driver()
    }

    /// Waits for all queued work, unless the process interrupts it.
    pub fn wait(&self) -> Result<()> {
        self.wait_if_long().and_then(|()| self.finish())
    }

    /// Spends a wait that may be long where it can be interrupted.
    fn wait_if_long(&self) -> Result<()> {
        self.links.open().try_for_each(|link| link.timeline.now().wait_if_long())
    }

    /// Orders later work after `event`.
    pub fn after(&self, event: &Event) -> Result<()> {
        self.links.get(self.driver())?;
        self.links.open().try_for_each(|link| event.precede(&link.timeline))
    }

    /// The end of all that has been queued, with a fence of its own.
    pub fn now(&self) -> Result<Event> {
        let mut events: Vec<_> = self.links.open().map(|link| link.timeline.now()).collect();
        events.iter().try_for_each(Event::mark)?;
        Ok(if events.len() == 1 { events.remove(0) } else { Event::all(events) })
    }

    pub fn processor(&self) -> Device {
        self.links.device
    }

    /// A second queue on the device, for transfers that needn't wait for its kernels.
    fn side_link(&self, driver: Driver) -> Result<&Link> {
        let links = self.side.get_or_init(|| {
            let mut links = Links::new(self.links.device);
            (links.is_checked, links.tracer) = (self.links.is_checked, self.links.tracer.clone());
            links
        });
        links.get(driver)
    }

    fn finish(&self) -> Result<()> {
        self.links.open().try_for_each(|link| link.timeline.finish())
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats { launches: self.launches, builds: self.builds, ..Stats::default() };
        let side = self.side.get().into_iter().flat_map(Links::open);
        self.links.open().chain(side).for_each(|link| link.add_to(&mut stats));
        stats
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
