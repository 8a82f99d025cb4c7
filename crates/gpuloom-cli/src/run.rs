//! `gpuloom run`.

use crate::job::{self, Job};
use crate::options::{Run, Saves};
use crate::outputs::Outputs;
use crate::progress::Progress;
use crate::{interrupt, refuse};
use gpuloom::{Cluster, ErrorKind, Result};

pub fn run(mut options: Run, cluster: Option<Cluster>) -> Result<()> {
    interrupt::watch();
    // Every rank has the whole state, and one writes it.
    if cluster.as_ref().is_some_and(|cluster| cluster.rank() > 0) {
        options.saves = Saves { resume: options.saves.resume, ..Saves::default() };
    }
    options.input.cluster = cluster;
    let mut job = job::open(&options)?;
    let mut outputs = Outputs::open(&mut *job, &options.saves)?;
    match advance(&mut *job, &mut outputs, options.frames) {
        Ok(()) => outputs.close(&mut *job),
        Err(error) => Err(outputs.salvage(&*job, error)),
    }
}

/// What is left of `--frames`, of which a checkpoint may have run some.
pub fn frames_left(job: &dyn Job, total: u64) -> Result<u64> {
    total.checked_sub(job.frame()).ok_or_else(|| {
        refuse(format!(
            "the checkpoint is at frame {}, but the run ends after {total}",
            job.frame()
        ))
        .help("--frames is the total, with the frames before the checkpoint")
    })
}

/// Runs up to frame `total`, and waits.
pub fn advance(job: &mut dyn Job, outputs: &mut Outputs, total: Option<u64>) -> Result<()> {
    let (frames, mut progress) = (frames_left(job, total.unwrap_or(1))?, Progress::new());
    if outputs.recorders.is_empty() || frames == 0 {
        job.run(frames, &mut |done| progress.show(done))?;
        return job.finish().map(drop);
    }
    for frame in 0..frames {
        let before = job.frame();
        let ran = job.run(1, &mut |done| progress.show((frame as f64 + done) / frames as f64));
        // An interrupted frame may have ended all the same.
        if job.frame() > before
            && ran.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Interrupted)
        {
            outputs.record(job)?;
        }
        ran?;
    }
    job.finish().map(drop)
}
