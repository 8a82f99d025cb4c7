//! `gpuloom run`.

use crate::job::{self, Job};
use crate::options::Run;
use crate::outputs::Outputs;
use crate::progress::Progress;
use crate::{interrupt, refuse};
use gpuloom::Result;

pub fn run(options: &Run) -> Result<()> {
    interrupt::watch();
    let mut job = job::open(options)?;
    let mut outputs = Outputs::open(&mut *job, &options.saves)?;
    advance(&mut *job, &mut outputs, options.frames)?;
    outputs.close(&mut *job)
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
    }
    for frame in 0..if outputs.recorders.is_empty() { 0 } else { frames } {
        job.run(1, &mut |done| progress.show((frame as f64 + done) / frames as f64))?;
        outputs.record(job)?;
    }
    job.finish().map(drop)
}
