//! Measures what a device's memory can do.

use super::Engine;
use crate::error::{Error, Result};
use crate::plan::{BufferId, Call, Command, Driver, Grid};

const COPY: &str = "kernel void gpuloom_copy(global const uint4 *from, global uint4 *to) {
    to[get_global_id(0)] = from[get_global_id(0)];
}";
/// Several times any cache.
const COPIED_BYTES: usize = 256 << 20;

impl Engine {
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
            let (kernel, grid) = (link.own_kernels(COPY)?.remove(0), Grid::new(bytes / 16));
            copies.push(Command::Launch(Call::on_numbered_buffers(
                &kernel,
                driver,
                &grid,
                2,
                &[],
            )?));
        }
        link.zero(&from, 0, bytes).and(link.timeline.finish())?;
        let passes: Vec<_> = copies.chunks(1).cycle().take(3 * copies.len()).collect();
        let ends = link.backend().submit_timed(&passes, &[&from, &to])?;
        let best =
            ends.array_windows().map(|[start, end]| end - start).fold(f64::INFINITY, f64::min);
        Ok(2.0 * bytes as f64 / best)
    }
}
