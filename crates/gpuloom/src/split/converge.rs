//! Kernels that advance each work-item a bounded number of steps at a time, until it is done.

use super::job::{self, Job};
use super::{Outputs, Split};
use crate::args::{Args, Arranged, Given, InOutBuffer, Updated};
use crate::data::{Array, Scalar};
use crate::engine::{Carried, check_for_interrupt};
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
        let most = task.kernel().param(how.budget).map(|param| {
            match param.element().and_then(|dtype| dtype.as_leaf()) {
                Some(leaf) if leaf.scalar.size() < 4 => (1 << (8 * leaf.scalar.size() - 1)) - 1,
                _ => LONGEST_ROUND,
            }
        });
        let first = how.limit.min(FIRST_ROUND).min(*most.as_ref().unwrap_or(&0));
        let given = most
            .clone()
            .and_then(|_| task.arrange(args.named(how.budget.to_owned(), first), R::COUNT));
        let given =
            given.and_then(|given| self.check_done(&given, &grid, how.done).map(|()| given));
        let given = self.suit(given)?;
        let mirrors = job::mirrors(&given).map_err(|error| self.refuse(error))?;
        let Some(state) = self.in_chunks(&grid, &given, &mirrors)? else {
            self.unfinished =
                self.cluster.as_ref().map_or(Ok(vec![0]), |cluster| cluster.gather(Ok(0)))?[0];
            return Ok(None);
        };
        let rest = self.go_on(&grid, (&given, &mirrors), state, how, [first, most?]);
        if let Some(cluster) = &self.cluster {
            cluster.gather(rest.as_ref().map(|_| self.unfinished).map_err(Error::clone))?;
        }
        R::take(&mut job::hand_back(given, rest?)?.into_iter()).map(Some)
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

    /// The later rounds, from the outputs in their device form.
    fn go_on(
        &mut self,
        grid: &Grid,
        (given, mirrors): (&Arranged, &[Option<Array>]),
        state: Vec<crate::engine::HostBlock>,
        how: Convergence,
        [first, most]: [u64; 2],
    ) -> Result<Vec<Array>> {
        // Of this rank's, which are the first.
        let speed =
            |worker: &usize| (self.report[*worker].rows, (self.seats[*worker].power as u64));
        let fastest = (0..self.workers.len()).max_by_key(speed).unwrap_or(0);
        let (worker, signature) = (&self.workers[fastest], &self.workers[0].task.kernel.signature);
        let mut job = Job::new(&self.workers[0].task, grid, given, mirrors)?;
        let budget = signature.params.iter().take_while(|param| param.name != how.budget).count();
        let (started, mut steps, mut round) = (Instant::now(), first, first);
        let outputs: Vec<_> = job.outputs().into_iter().cloned().collect();
        let done = outputs.iter().take_while(|array| array.name != how.done).count();
        let (mut chunks, mut left) = unfinished(&job, &outputs[done], &state[done].storage);
        job.arrays
            .iter_mut()
            .filter(|array| array.is_output)
            .for_each(|array| array.contents = None);

        let (template, mut state) = (job.clone(), state);
        if left > 0 && steps < how.limit {
            state = worker.with_arrays(&template, false, |engine, kernel| {
                outputs
                    .iter()
                    .zip(&state)
                    .try_for_each(|(array, block)| engine.write_carried(array, block))?;
                while left > 0 && steps < how.limit {
                    check_for_interrupt()?;
                    round = (4 * round).min(most).min(how.limit - steps);
                    job.operands[budget] = Operand::Value(round.into());
                    let launches: Vec<_> =
                        chunks.iter().map(|rows| job.chunk(kernel, rows.clone())).collect();
                    engine.run(&launches, &Params::default(), None)?;
                    (chunks, left) = unfinished(
                        &job,
                        &outputs[done],
                        &engine.read_carried(&outputs[done])?.storage,
                    );
                    steps += round;
                }
                outputs.iter().map(|array| engine.read_carried(array)).collect()
            })?;
        }
        let results = job.results(signature, state);
        (self.unfinished, self.report[fastest].seconds) =
            (left, self.report[fastest].seconds + started.elapsed().as_secs_f64());
        results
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
