//! Runs commands for a trace.

use super::Engine;
use super::executor::execute;
use super::link::Links;
use super::store::Store;
use super::trace::{Run, Trace};
use crate::error::{Error, Result};
use crate::plan::{Command, Resources};
use std::time::{Duration, Instant};

/// Each driver stamps the time between its own passes, so only a change of driver costs a wait.
pub(super) fn execute_timed(
    commands: &[Command],
    links: &Links,
    store: &Store,
    resources: &Resources,
) -> Result<()> {
    for run in commands.chunk_by(|a, b| a.driver() == b.driver()) {
        let Some(driver) = run[0].driver() else {
            execute(run, links, store, false)?;
            continue;
        };
        links.open().try_for_each(|link| link.timeline.finish())?;
        let passes: Vec<_> = run.chunk_by(|a, _| matches!(a, Command::Barrier(_))).collect();
        let (link, started) = (links.get(driver)?, Instant::now());
        let ends = link.backend().submit_timed(&passes, store);
        link.timeline.advance_past(run);
        let ends = ends.map_err(|error| link.timeline.blame(error))?;
        link.timeline.finish()?;
        let mut start = 0.0;
        for (pass, end) in passes.iter().map(|pass| &pass[pass.len() - 1]).zip(ends) {
            let (name, bytes) = describe(pass, resources);
            let (device, seconds) = (link.name(), (end - start).max(0.0));
            links.tracer.add(Run {
                name,
                driver: Some(driver),
                device,
                queue: links.number,
                start: started + Duration::from_secs_f64(start),
                seconds,
                bytes,
            });
            start += seconds;
        }
    }
    Ok(())
}

/// A name, and the bytes that it reads and writes.
fn describe<'a>(command: &'a Command, resources: &Resources) -> (&'a str, usize) {
    match *command {
        Command::Fill { bytes, .. } => ("(fill)", bytes),
        Command::Copy { bytes, .. } | Command::Move { bytes, .. } => ("(copy)", 2 * bytes),
        Command::CopyTexture { from, .. } => ("(copy)", 2 * resources[from].device_bytes()),
        _ => {
            let bytes =
                command.accesses().into_iter().map(|used| resources[used.buffer].device_bytes());
            (command.pass_name().unwrap_or("(barrier)"), bytes.sum())
        }
    }
}

impl Engine {
    pub fn start_trace(&self) {
        self.links.tracer.start();
    }

    pub fn stop_trace(&self) -> Result<Trace> {
        self.links.tracer.stop().ok_or_else(|| Error::argument("no trace has been started"))
    }
}
