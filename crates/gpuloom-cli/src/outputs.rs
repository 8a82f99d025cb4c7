//! The files that a run writes, and the checkpoint that it starts from.

use crate::job::Job;
use crate::options::Saves;
use crate::{interrupt, refuse};
use gpuloom::files::{self, Recorder};
use gpuloom::{Error, ErrorKind, Result};
use std::collections::HashSet;
use std::path::{PathBuf, absolute};

pub struct Outputs {
    /// Those that get every frame.
    pub recorders: Vec<(String, Recorder)>,
    pub checkpoint: Option<PathBuf>,
    at_end: Vec<(String, PathBuf)>,
    stats: Option<PathBuf>,
    trace: Option<PathBuf>,
}

impl Outputs {
    /// A path that can't be written is refused before any time is spent.
    pub fn open(job: &mut dyn Job, saves: &Saves) -> Result<Outputs> {
        let Saves { save, stats, trace, checkpoint, .. } = saves;
        let others = || [stats, trace, checkpoint].into_iter().flatten();
        let (mut paths, mut seen) =
            (save.iter().map(|save| &save.1).chain(others()), HashSet::new());
        let is_repeat = |path: &&PathBuf| !seen.insert(absolute(path).unwrap_or(path.into()));
        if let Some(twice) = paths.find(is_repeat) {
            return Err(refuse(format!("`{}` would be written twice", twice.display())));
        }
        others().try_for_each(files::check_creatable)?;
        use_checkpoints(job, saves)?;
        let (mut recorders, mut at_end) = (Vec::new(), Vec::new());
        for (name, path) in save {
            let buffer = job.buffer(name)?;
            if Recorder::suits(path) {
                let recorder =
                    Recorder::new(path, buffer.shape(), buffer.dtype(), job.row_zero(name))?;
                recorders.push((name.clone(), recorder.starting_at(job.frame())));
            } else {
                files::check_writable(path, buffer.shape(), buffer.dtype())?;
                at_end.push((name.clone(), path.clone()));
            }
        }
        trace.iter().for_each(|_| job.start_trace());
        Ok(Outputs {
            recorders,
            checkpoint: checkpoint.clone(),
            at_end,
            stats: stats.clone(),
            trace: trace.clone(),
        })
    }

    /// To be called after each frame.
    pub fn record(&mut self, job: &mut dyn Job) -> Result<()> {
        self.recorders
            .iter_mut()
            .try_for_each(|(name, recorder)| recorder.push(job.download(name)?))
    }

    /// Keeps what is of use after a run has ended with `error`: the trace, and the films up to a
    /// checkpoint, whose frames no later run would make again.
    pub fn salvage(self, job: &dyn Job, error: Error) -> Error {
        let has_checkpoint = self.checkpoint.is_some() && error.kind() == ErrorKind::Interrupted;
        let films = self
            .recorders
            .into_iter()
            .filter(|_| has_checkpoint)
            .map(|(_, recorder)| recorder.finish());
        let traces = self.trace.iter().map(|path| job.stop_trace()?.save(path));
        films.chain(traces).filter_map(Result::err).for_each(|failure| crate::report(&failure));
        error
    }

    pub fn close(self, job: &mut dyn Job) -> Result<()> {
        if let Some((path, pipeline)) = self.checkpoint.zip(job.pipeline()) {
            pipeline.checkpoint(path)?;
        }
        for (name, path) in &self.at_end {
            let array = job.download(name)?;
            if interrupt::is_requested() {
                return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
            }
            files::write_array(path, array, job.row_zero(name))?;
        }
        self.recorders.into_iter().try_for_each(|(_, recorder)| recorder.finish())?;
        self.trace.iter().try_for_each(|path| job.stop_trace()?.save(path))?;
        let Some(path) = &self.stats else { return Ok(()) };
        let stats = job.finish()?;
        files::write_whole(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &stats).map(|()| writeln!(out))?
        })
    }
}

fn use_checkpoints(
    job: &mut dyn Job,
    Saves { checkpoint, every, resume, .. }: &Saves,
) -> Result<()> {
    let pipeline = match job.pipeline() {
        _ if checkpoint.is_none() && resume.is_none() => return Ok(()),
        Some(pipeline) => pipeline,
        None => return Err(refuse("--checkpoint and --resume are for a pipeline".into())),
    };
    if let Some(path) = resume {
        pipeline.resume(path)?.iter().for_each(|notice| eprintln!("gpuloom: {notice}"));
    }
    if let Some(path) = checkpoint {
        pipeline.keep_checkpoints(path, *every)?;
        interrupt::wait_for_checkpoint();
    }
    Ok(())
}
