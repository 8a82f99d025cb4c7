//! `gpuloom verify`.

use crate::job;
use crate::options::Verify;
use crate::outputs::Outputs;
use crate::progress::Progress;
use crate::run::{advance, frames_left};
use crate::single_kernel::SingleKernel;
use crate::{interrupt, print, refuse};
use gpuloom::{Result, Tolerance, Verification, files};
use std::path::Path;

pub fn verify(Verify { against, rtol, atol, report, mut run }: Verify) -> Result<()> {
    interrupt::watch();
    let tolerance = Tolerance { rtol, atol };
    tolerance.check()?;
    report.iter().try_for_each(files::check_creatable)?;
    // A fault in it is found before the run.
    let path = Path::new(&against);
    let arrays = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("npz"))
        .then(|| files::read_npz(path))
        .transpose()?;
    let mut job = job::open(&run)?;
    let mut outputs = Outputs::open(&mut *job, &run.saves)?;
    let (frames, mut progress) = (frames_left(&*job, run.frames.unwrap_or(1))?, Progress::new());

    let verification = if let Some(arrays) = arrays {
        arrays
            .keys()
            .filter(|name| !name.starts_with('<'))
            .try_for_each(|name| job.buffer(name).map(drop))?;
        advance(&mut *job, &mut outputs, run.frames)?;
        Verification::against_arrays(
            &job.device_name()?,
            &against,
            job.frame(),
            arrays,
            tolerance,
            &mut |name| job.download(name),
        )?
    } else if !outputs.recorders.is_empty() || outputs.checkpoint.is_some() {
        return Err(refuse("a run in lock step writes no films and no checkpoints".into()));
    } else if let Some(pipeline) = job.pipeline() {
        pipeline.verify_on(&against, frames, tolerance, &mut |done| progress.show(done))?
    } else {
        run.input.device = Some(against);
        SingleKernel::new(&run.input, &run.launch)?.check(
            &mut *job,
            frames,
            tolerance,
            &mut |done| progress.show(done),
        )?
    };
    drop(progress);
    print(&format!("{verification}\n"));
    report.iter().try_for_each(|path| verification.report(path))?;
    if verification.subject == verification.reference {
        eprintln!(
            "gpuloom: both runs were on the same device, so this shows only that they repeat"
        );
    }
    outputs.close(&mut *job).and(verification.require())?;
    eprintln!("{}", verification.verdict());
    Ok(())
}
