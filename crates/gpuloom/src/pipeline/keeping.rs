//! Checkpoints that are written while a run goes on.

use super::Pipeline;
use crate::data::files;
use crate::engine::Watcher;
use crate::error::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub(super) struct Keeping {
    path: PathBuf,
    every: Option<NonZeroU64>,
    writer: Mutex<Option<JoinHandle<Result<()>>>>,
}

impl Keeping {
    /// Waits for the one that is being written, and reports its failure.
    pub fn wait(&self) -> Result<()> {
        let stopped = |_| Err(Error::unwritable(&self.path, "its writer stopped"));
        self.writer.lock().take().map_or(Ok(()), |writer| writer.join().unwrap_or_else(stopped))
    }
}

impl Drop for Keeping {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}

impl Pipeline {
    /// From now on, writes a [checkpoint](Self::checkpoint) after `every` so many frames, while the run
    /// goes on, and when a run is interrupted, which then always lets its frame end.
    pub fn keep_checkpoints(
        &mut self,
        path: impl AsRef<Path>,
        every: Option<NonZeroU64>,
    ) -> Result<()> {
        files::check_creatable(&path).and_then(|()| self.finish())?;
        let path =
            std::path::absolute(&path).map_err(|cause| Error::unwritable(path.as_ref(), cause))?;
        self.keeping = Some(Keeping { path, every, writer: Mutex::default() });
        self.engine.patience = Duration::MAX;
        Ok(())
    }

    pub(super) fn run_keeping(&mut self, frames: u64, watcher: Watcher) -> Result<()> {
        let Some((path, every)) = self.keeping.as_ref().map(|kept| (kept.path.clone(), kept.every))
        else {
            return Ok(());
        };
        let (mut done, every) = (0, every.map_or(u64::MAX, NonZeroU64::get));
        loop {
            let count = (frames - done).min(every - self.frame() % every);
            let share = |part: f64| (done as f64 + part * count as f64) / frames.max(1) as f64;
            let ran = self.advance(count, &mut |part| watcher(share(part))).and_then(|()| {
                crate::engine::check_for_interrupt()?;
                if count > 0 && self.frame().is_multiple_of(every) {
                    self.start_checkpoint()
                } else {
                    Ok(())
                }
            });
            done += count;
            match ran {
                Err(stop)
                    if stop.kind() == ErrorKind::Interrupted && !self.frames.is_within_one() =>
                {
                    return self.checkpoint(path).and(Err(stop));
                }
                Ok(()) if done < frames => {}
                ended => return ended,
            }
        }
    }

    /// Only the download holds up the run.
    fn start_checkpoint(&mut self) -> Result<()> {
        // One at a time, so that the host holds at most one copy of the state.
        self.keeping.iter().try_for_each(Keeping::wait)?;
        let checkpoint = self.capture()?;
        let Some(Keeping { path, writer, .. }) = &mut self.keeping else { return Ok(()) };
        let target = path.clone();
        let started = thread::Builder::new()
            .name("gpuloom-checkpoint".into())
            .spawn(move || checkpoint.save(&target));
        *writer.get_mut() = Some(started.map_err(|cause| Error::unwritable(path, cause))?);
        Ok(())
    }
}
