//! Owns the buffers, compiles sources, and carries out plans on the backends.

mod buffers;
mod cache;
mod call;
mod compile;
mod devices;
mod foreign;
mod interrupt;
mod link;
mod pool;
mod run;
mod store;
mod timeline;
mod transfer;
mod transpose;

pub use cache::cache_folder;
pub(crate) use call::Passed;
pub(crate) use compile::Toolchain;
pub use compile::{KernelInfo, Program};
pub use devices::{DeviceInfo, DeviceKind, devices, setup_problems};
pub use foreign::{AnyArray, DeviceArray, Sharing};
pub use interrupt::set_interrupt_check;
pub use run::Watcher;
pub use timeline::Event;

use crate::error::Result;
use crate::plan::{Driver, Resources};
use crate::source::Source;
use link::Links;
use store::Store;

/// Running totals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Kernel launches, as written.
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

pub(crate) struct Engine {
    pub resources: Resources,
    pub toolchain: Toolchain,
    /// Before `links`, so that memory is freed while its queue exists.
    store: Store,
    links: Links,
    /// Steps without a kernel run here, where their buffers most likely are.
    last_driver: Driver,
    launches: u64,
    builds: u64,
}

impl Engine {
    /// `None` means `GPULOOM_DEVICE`, or else `auto`.
    pub fn open(device: Option<&str>) -> Result<Engine> {
        let device = devices::choose(device)?;
        Ok(Engine {
            resources: Resources::default(),
            toolchain: Toolchain::new(device),
            store: Store::default(),
            links: Links::new(device),
            last_driver: device.driver(),
            launches: 0,
            builds: 0,
        })
    }

    pub fn load(&mut self, source: &Source) -> Result<Program> {
        let program = self.toolchain.load(source)?;
        self.builds += 1;
        Ok(program)
    }

    pub fn device(&self) -> Result<DeviceInfo> {
        self.links.device.info()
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
        match self.links.open().collect::<Vec<_>>()[..] {
            [only] if event.precedes_work_on(&only.timeline) => Ok(()),
            _ => event.wait(),
        }
    }

    fn finish(&self) -> Result<()> {
        self.links.open().try_for_each(|link| link.timeline.finish())
    }

    pub fn stats(&self) -> Stats {
        let mut stats = Stats { launches: self.launches, builds: self.builds, ..Stats::default() };
        self.links.open().for_each(|link| link.add_to(&mut stats));
        stats
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
