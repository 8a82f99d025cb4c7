//! `gpuloom run`.

use crate::interrupt;
use crate::options::{Run, only_for_sources};
use crate::single_kernel::SingleKernel;
use gpuloom::{Array, Buffer, Error, ErrorKind, Pipeline, Result, Stats, Watcher, files};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// What can be run for some frames.
pub trait Job {
    fn buffer(&self, name: &str) -> Result<Buffer>;
    fn run(&mut self, frames: u64, watcher: Watcher) -> Result<()>;
    fn download(&mut self, name: &str) -> Result<Array>;
    fn finish(&self) -> Result<Stats>;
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
}

pub fn run(options: Run) -> Result<()> {
    interrupt::watch();
    let Run { input, launch, .. } = &options;
    let mut job: Box<dyn Job> = if input.is_source() {
        Box::new(SingleKernel::new(input, launch)?)
    } else if launch.kernel.is_some() || !launch.global.is_empty() || !launch.local.is_empty() {
        return Err(only_for_sources("--kernel, --global and --local"));
    } else {
        Box::new(Pipeline::with(&input.file, input.pipeline_options()?)?)
    };
    check_outputs(&*job, &options)?;

    let (each_frame, at_end): (Vec<_>, Vec<_>) =
        options.save.iter().partition(|save| numbered(&save.1, 0).is_some());
    let mut progress = Progress::new();
    if each_frame.is_empty() || options.frames == 0 {
        job.run(options.frames, &mut |done| progress.show(done))?;
    }
    for frame in (0..options.frames).take_while(|_| !each_frame.is_empty()) {
        job.run(1, &mut |done| progress.show((frame as f64 + done) / options.frames as f64))?;
        for (name, pattern) in &each_frame {
            save(&mut *job, name, &numbered(pattern, frame).unwrap_or_default())?;
        }
    }
    job.finish()?;
    drop(progress);
    at_end.iter().try_for_each(|(name, path)| save(&mut *job, name, path))?;
    let Some(path) = &options.stats else { return Ok(()) };
    let stats = job.finish()?;
    interrupt::shield(|| {
        files::write_whole(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &stats).map(|()| writeln!(out))?
        })
    })
}

/// A path that can't be written is refused before any time is spent.
fn check_outputs(job: &dyn Job, options: &Run) -> Result<()> {
    for (index, (name, path)) in options.save.iter().enumerate() {
        let buffer = job.buffer(name)?;
        files::check_writable(
            numbered(path, 0).as_ref().unwrap_or(path),
            buffer.shape(),
            buffer.dtype(),
        )?;
        let earlier = options.save[..index].iter().map(|save| &save.1);
        if earlier.chain(&options.stats).any(|other| other == path) {
            return Err(Error::new(
                ErrorKind::Argument,
                format!("`{}` would be written twice", path.display()),
            ));
        }
    }
    options.stats.iter().try_for_each(files::check_creatable)
}

fn save(job: &mut dyn Job, name: &str, path: &Path) -> Result<()> {
    let array = job.download(name)?;
    match interrupt::is_requested() {
        true => Err(Error::new(ErrorKind::Interrupted, "interrupted")),
        false => interrupt::shield(|| files::write(path, &array)),
    }
}

/// `pattern` with the frame's number in place of a `%d` or `%04d`, if its file name has one.
fn numbered(pattern: &Path, frame: u64) -> Option<PathBuf> {
    let name = pattern.file_name()?.to_str()?;
    name.match_indices('%').find_map(|(at, _)| {
        let (digits, after) = name[at + 1..].split_once('d')?;
        let width: u8 =
            if digits.is_empty() { 0 } else { digits.strip_prefix('0')?.parse().ok()? };
        Some(pattern.with_file_name(format!(
            "{}{frame:0width$}{after}",
            &name[..at],
            width = width.into()
        )))
    })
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
