//! What the commands run: a pipeline, or one kernel.

use crate::options::{Run, only_for_sources};
use crate::single_kernel::SingleKernel;
use gpuloom::files::RowZero;
use gpuloom::{Array, Buffer, Driver, Pipeline, Result, Stats, Trace, Watcher};

/// What can be run for some frames.
pub trait Job {
    fn buffer(&self, name: &str) -> Result<Buffer>;
    fn run(&mut self, frames: u64, watcher: Watcher) -> Result<()>;
    fn frame(&self) -> u64;
    fn download(&mut self, name: &str) -> Result<Array>;
    fn finish(&self) -> Result<Stats>;
    fn start_trace(&self);
    fn stop_trace(&self) -> Result<Trace>;
    fn bandwidth(&self, driver: Driver) -> Result<f64>;
    fn device_name(&self) -> Result<String>;

    fn pipeline(&mut self) -> Option<&mut Pipeline> {
        None
    }

    fn row_zero(&self, _name: &str) -> RowZero {
        RowZero::Top
    }
}

pub fn open(Run { input, launch, .. }: &Run) -> Result<Box<dyn Job>> {
    if input.is_source() {
        Ok(Box::new(SingleKernel::new(input, launch)?))
    } else if launch.kernel.is_some() || !launch.global.is_empty() || !launch.local.is_empty() {
        Err(only_for_sources("--kernel, --global and --local"))
    } else {
        Ok(Box::new(input.pipeline()?))
    }
}

impl Job for Pipeline {
    fn buffer(&self, name: &str) -> Result<Buffer> {
        self.buffer(name)
    }

    fn run(&mut self, frames: u64, watcher: Watcher) -> Result<()> {
        self.run_watched(frames, watcher)
    }

    fn frame(&self) -> u64 {
        self.frame()
    }

    fn download(&mut self, name: &str) -> Result<Array> {
        self.download(name)
    }

    fn finish(&self) -> Result<Stats> {
        self.finish().map(|()| self.stats())
    }

    fn start_trace(&self) {
        self.start_trace();
    }

    fn stop_trace(&self) -> Result<Trace> {
        self.stop_trace()
    }

    fn bandwidth(&self, driver: Driver) -> Result<f64> {
        self.bandwidth(driver)
    }

    fn device_name(&self) -> Result<String> {
        self.device_name()
    }

    fn pipeline(&mut self) -> Option<&mut Pipeline> {
        Some(self)
    }

    fn row_zero(&self, name: &str) -> RowZero {
        self.row_zero(name)
    }
}
