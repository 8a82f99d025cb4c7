//! `gpuloom run`.

use crate::interrupt;
use crate::options::{Run, only_for_sources};
use crate::outputs::Outputs;
use crate::single_kernel::SingleKernel;
use gpuloom::files::RowZero;
use gpuloom::{Array, Buffer, Pipeline, Result, Stats, Watcher};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

/// What can be run for some frames.
pub trait Job {
    fn buffer(&self, name: &str) -> Result<Buffer>;
    fn run(&mut self, frames: u64, watcher: Watcher) -> Result<()>;
    fn download(&mut self, name: &str) -> Result<Array>;
    fn finish(&self) -> Result<Stats>;

    fn row_zero(&self, _name: &str) -> RowZero {
        RowZero::Top
    }
}

impl Job for Pipeline {
    fn buffer(&self, name: &str) -> Result<Buffer> {
        self.buffer(name)
    }

    fn run(&mut self, frames: u64, watcher: Watcher) -> Result<()> {
        self.run_watched(frames, watcher)
    }

    fn download(&mut self, name: &str) -> Result<Array> {
        self.download(name)
    }

    fn finish(&self) -> Result<Stats> {
        self.finish().map(|()| self.stats())
    }

    fn row_zero(&self, name: &str) -> RowZero {
        self.row_zero(name)
    }
}

pub fn run(options: Run) -> Result<()> {
    interrupt::watch();
    let Run { input, launch, .. } = &options;
    let mut job: Box<dyn Job> = if input.is_source() {
        Box::new(SingleKernel::new(input, launch)?)
    } else if launch.kernel.is_some() || !launch.global.is_empty() || !launch.local.is_empty() {
        return Err(only_for_sources("--kernel, --global and --local"));
    } else {
        Box::new(input.pipeline()?)
    };
    let mut outputs = Outputs::open(&*job, &options.saves)?;
    let mut progress = Progress::new();
    if outputs.recorders.is_empty() || options.frames == 0 {
        job.run(options.frames, &mut |done| progress.show(done))?;
    }
    for frame in 0..if outputs.recorders.is_empty() { 0 } else { options.frames } {
        job.run(1, &mut |done| progress.show((frame as f64 + done) / options.frames as f64))?;
        outputs.record(&mut *job)?;
    }
    job.finish()?;
    drop(progress);
    outputs.close(&mut *job)
}

/// A bar on a terminal, once the run has proved to be long.
struct Progress {
    started: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    const AFTER: Duration = Duration::from_millis(500);
    const STEPS: u64 = 10_000;

    fn new() -> Self {
        Self { started: Instant::now(), bar: None }
    }

    fn show(&mut self, done: f64) -> ControlFlow<()> {
        if self.started.elapsed() > Self::AFTER {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(
                    "{wide_bar} {percent:>3}%  {elapsed}, {eta} left ",
                );
                ProgressBar::with_draw_target(Some(Self::STEPS), ProgressDrawTarget::stderr())
                    .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                    .with_elapsed(self.started.elapsed())
            });
            bar.set_position((done * Self::STEPS as f64) as u64);
        }
        if interrupt::is_requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
