//! The files that `--save` and `--stats` ask for.

use crate::interrupt;
use crate::options::Saves;
use crate::run::Job;
use gpuloom::files::{self, Recorder};
use gpuloom::{Error, ErrorKind, Result};
use std::path::PathBuf;

pub struct Outputs {
    /// Those that get every frame.
    pub recorders: Vec<(String, Recorder)>,
    at_end: Vec<(String, PathBuf)>,
    stats: Option<PathBuf>,
}

impl Outputs {
    /// A path that can't be written is refused before any time is spent.
    pub fn open(job: &dyn Job, saves: &Saves) -> Result<Outputs> {
        let mut outputs =
            Outputs { recorders: Vec::new(), at_end: Vec::new(), stats: saves.stats.clone() };
        for (index, (name, path)) in saves.save.iter().enumerate() {
            let earlier = saves.save[..index].iter().map(|save| &save.1);
            if earlier.chain(&saves.stats).any(|other| other == path) {
                return Err(Error::new(
                    ErrorKind::Argument,
                    format!("`{}` would be written twice", path.display()),
                ));
            }
            let buffer = job.buffer(name)?;
            if Recorder::suits(path) {
                let recorder =
                    Recorder::new(path, buffer.shape(), buffer.dtype(), job.row_zero(name))?;
                outputs.recorders.push((name.clone(), recorder));
            } else {
                files::check_writable(path, buffer.shape(), buffer.dtype())?;
                outputs.at_end.push((name.clone(), path.clone()));
            }
        }
        saves.stats.iter().try_for_each(files::check_creatable).map(|()| outputs)
    }

    /// To be called after each frame.
    pub fn record(&mut self, job: &mut dyn Job) -> Result<()> {
        self.recorders
            .iter_mut()
            .try_for_each(|(name, recorder)| recorder.push(job.download(name)?))
    }

    pub fn close(self, job: &mut dyn Job) -> Result<()> {
        for (name, path) in &self.at_end {
            let array = job.download(name)?;
            if interrupt::is_requested() {
                return Err(Error::new(ErrorKind::Interrupted, "interrupted"));
            }
            files::write_array(path, array, job.row_zero(name))?;
        }
        self.recorders.into_iter().try_for_each(|(_, recorder)| recorder.finish())?;
        let Some(path) = &self.stats else { return Ok(()) };
        let stats = job.finish()?;
        files::write_whole(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &stats).map(|()| writeln!(out))?
        })
    }
}
