//! Runs commands for a trace, and measures what a device's memory can do.

use super::Engine;
use super::compile::Toolchain;
use super::executor::execute;
use super::link::Links;
use super::store::Store;
use super::trace::{Run, Trace};
use crate::error::{Error, Result};
use crate::plan::{BufferId, Call, Command, Driver, Grid, Resources};
use std::time::{Duration, Instant};

const COPY: &str = "kernel void gpuloom_copy(global const uint4 *from, global uint4 *to) {
    to[get_global_id(0)] = from[get_global_id(0)];
}";
/// Several times any cache.
const COPIED_BYTES: usize = 256 << 20;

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

    /// The bytes that a plain copy reads and writes in a second, at its best.
    pub fn bandwidth(&self, driver: Driver) -> Result<f64> {
        let link = self.links.get(driver)?;
        let bytes = COPIED_BYTES.min(link.backend().largest_buffer() / 4).next_multiple_of(1 << 16);
        let allocate = || {
            link.backend()
                .allocate(bytes)?
                .ok_or_else(|| Error::device("the device has no room to measure its bandwidth"))
        };
        let (from, to) = (allocate()?, allocate()?);
        let mut copies =
            vec![Command::Copy { driver, from: (BufferId(0), 0), to: (BufferId(1), 0), bytes }];
        // A CPU's driver copies on one thread.
        if driver != Driver::OpenGl {
            let toolchain = Toolchain::new(link.device);
            let kernel = toolchain.load(&COPY.into())?.find(None)?.clone();
            toolchain.fall_back(&kernel)?;
            copies.push(Command::Launch(Call::on_numbered_buffers(
                &kernel,
                driver,
                &Grid::new(bytes / 16),
                2,
                &[],
            )?));
        }
        link.zero(&from, 0, bytes).and(link.timeline.finish())?;
        let passes: Vec<_> = copies.chunks(1).cycle().take(3 * copies.len()).collect();
        let ends = link.backend().submit_timed(&passes, &[&from, &to])?;
        let best = ends.windows(2).map(|pair| pair[1] - pair[0]).fold(f64::INFINITY, f64::min);
        Ok(2.0 * bytes as f64 / best)
    }
}
