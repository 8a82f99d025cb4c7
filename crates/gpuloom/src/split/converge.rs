//! Kernels that advance each work-item a bounded number of steps at a time, until it is done.

use super::job::Job;
use super::{Outputs, Share, Split};
use crate::args::{Args, Arranged, Given, InOutBuffer, Updated};
use crate::data::Scalar;
use crate::engine::{Carried, HostBlock, check_for_interrupt};
use crate::error::{Error, Result};
use crate::plan::{Grid, Operand, Params};
use std::ops::Range;
use std::time::Instant;

const FIRST_ROUND: u64 = 256;
/// Longer rounds save nothing more, and can't be interrupted.
const LONGEST_ROUND: u64 = 1 << 16;
/// Rows are grouped so that a round is at most about this many launches.
const MOST_CHUNKS: usize = 256;

/// The names and the limit for [`Split::converge`].
#[derive(Debug, Clone, Copy)]
pub struct Convergence<'a> {
    /// The output with an entry for each work-item, x fastest, that is not zero once it is done. By
    /// default `finished`.
    pub done: &'a str,
    /// The parameter that gpuloom gives the most steps of a round. By default `steps`.
    pub budget: &'a str,
    /// The most steps in all. By default 100,000.
    pub limit: u64,
}

impl Default for Convergence<'_> {
    fn default() -> Self {
        Convergence { done: "finished", budget: "steps", limit: 100_000 }
    }
}

pub(super) struct Budgets<'a> {
    how: Convergence<'a>,
    /// The most steps that the budget's type holds, within [`LONGEST_ROUND`].
    longest: u64,
}

impl Budgets<'_> {
    fn first(&self) -> u64 {
        self.how.limit.min(FIRST_ROUND).min(self.longest)
    }
}

impl Split {
    /// For a kernel that keeps its state in its outputs, advances each work-item by at most a budget of
    /// steps, leaves finished ones alone, and marks them. Every chunk gets a short round, as in
    /// [`execute`](Self::execute); those that are unfinished then get longer ones on the fastest device.
    /// `args` are by name, without the budget.
    pub fn converge<R: Outputs>(
        &mut self,
        grid: impl Into<Grid>,
        args: Args,
        how: Convergence,
    ) -> Result<Option<R>> {
        let (grid, task) = (grid.into(), &self.workers[0].task);
        let budget = task.kernel().param(how.budget).map_err(|error| self.refuse(error))?;
        let longest = match budget.element().and_then(|dtype| dtype.as_leaf()) {
            Some(leaf) if leaf.scalar.size() < 4 => (1 << (8 * leaf.scalar.size() - 1)) - 1,
            _ => LONGEST_ROUND,
        };
        let budgets = Budgets { how, longest };
        let given = task
            .arrange(args.named(how.budget.to_owned(), budgets.first()), R::COUNT)
            .and_then(|given| self.check_done(&given, &grid, how.done).map(|()| given));
        self.in_chunks(&grid, self.suit(given)?, Some(budgets))
    }

    fn check_done(&self, given: &Arranged, grid: &Grid, done: &str) -> Result<()> {
        let kernel = self.workers[0].task.kernel();
        let position = kernel
            .param(done)
            .map(|_| kernel.params.iter().take_while(|param| param.name != done).count())?;
        let count = match &given[position] {
            Some(Given::Output(output)) => Some(output.shape.count()),
            Some(Given::InOut(InOutBuffer(Updated::Host(view)))) => Some(view.shape().count()),
            Some(Given::InOut(InOutBuffer(Updated::Device(array)))) => Some(array.shape().count()),
            _ => None,
        };
        let is_number = kernel.params[position]
            .element()
            .and_then(|dtype| dtype.as_leaf())
            .is_some_and(|leaf| leaf.scalar != Scalar::Bool);
        match count == Some(grid.items()) && is_number {
            true => Ok(()),
            false => Err(Error::argument(format!(
                "`{done}` must be an output with one number for each of the {} work-items",
                grid.items()
            ))),
        }
    }

    /// The later rounds, from the outputs in their device form to the same, with the number of
    /// work-items that are left.
    pub(super) fn go_on(
        &self,
        job: &Job,
        state: Vec<HostBlock>,
        budgets: Budgets,
        report: &mut [Share],
    ) -> Result<(Vec<HostBlock>, usize)> {
        let (Convergence { done, budget, limit }, outputs) = (budgets.how, job.outputs());
        let budget = self.kernel().params.iter().take_while(|param| param.name != budget).count();
        let done = outputs.iter().take_while(|array| array.name != done).count();
        let (mut chunks, mut left) = unfinished(job, outputs[done], &state[done].storage);
        let (started, mut steps, mut round) = (Instant::now(), budgets.first(), budgets.first());
        if left == 0 || steps == limit {
            return Ok((state, left));
        }
        // Of this rank's, which are the first.
        let speed = |&worker: &usize| (report[worker].rows, self.seats[worker].power as u64);
        let fastest = (0..self.workers.len()).max_by_key(speed).unwrap_or(0);
        let mut blank = job.clone();
        blank
            .arrays
            .iter_mut()
            .filter(|array| array.is_output)
            .for_each(|array| array.contents = None);
        let state = self.workers[fastest].with_arrays(&blank, false, |engine, kernel| {
            outputs
                .iter()
                .zip(&state)
                .try_for_each(|(array, block)| engine.write_carried(array, block))?;
            let mut job = job.clone();
            while left > 0 && steps < limit {
                check_for_interrupt()?;
                round = (4 * round).min(budgets.longest).min(limit - steps);
                job.operands[budget] = Operand::Value(round.into());
                let launches: Vec<_> =
                    chunks.iter().map(|rows| job.chunk(kernel, rows.clone())).collect();
                engine.run(&launches, &Params::default(), None)?;
                let flags = engine.read_carried(outputs[done])?;
                (chunks, left) = unfinished(&job, outputs[done], &flags.storage);
                steps += round;
            }
            outputs.iter().map(|array| engine.read_carried(array)).collect()
        })?;
        report[fastest].seconds += started.elapsed().as_secs_f64();
        Ok((state, left))
    }
}

/// The chunks that have unfinished work-items, and the number of those. `flags` are `done`'s device bytes.
fn unfinished(job: &Job, done: &Carried, flags: &[u8]) -> (Vec<Range<usize>>, usize) {
    let (size, mut chunks, mut left) = (done.layout.record_bytes(), Vec::<Range<usize>>::new(), 0);
    let step = job.rows.div_ceil(MOST_CHUNKS).next_multiple_of(job.granule).max(1);
    let row_bytes = done.bytes() / job.rows.max(1);
    for rows in (0..job.rows).step_by(step).map(|start| start..job.rows.min(start + step)) {
        let own = &flags[rows.start * row_bytes..rows.end * row_bytes];
        let count =
            own.chunks_exact(size).filter(|flag| flag.iter().all(|&byte| byte == 0)).count();
        left += count;
        match chunks.last_mut() {
            _ if count == 0 => {}
            Some(last) if last.end == rows.start => last.end = rows.end,
            _ => chunks.push(rows),
        }
    }
    (chunks, left)
}
