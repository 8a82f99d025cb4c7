//! One device's part in a call. It never waits within the driver, so it can stop when it is told to,
//! and leave a chunk that nobody wants any more to end by itself.

use super::job::{Job, about};
use super::ledger::Order;
use crate::cluster::nap;
use crate::engine::{Engine, Event};
use crate::error::Result;
use crate::plan::{Kernel, Params};
use crate::source::{GroupUse, Source};
use crate::task::ParallelTask;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// One runs while the next waits.
const CHUNKS_AHEAD: usize = 2;

/// The bytes that have changed, each run with its output's number.
pub(super) type Changes = Vec<(usize, Range<usize>)>;
/// As a canvas's `Reader`, given the output's number first.
pub(super) type Readers<'a> = &'a mut dyn FnMut(usize, usize, &mut [u8], bool) -> Result<()>;

/// The ledger and the outputs as a worker sees them, on whichever rank they are.
pub(super) trait Desk {
    fn take(&self) -> Order;

    /// Its oldest running chunk has ended.
    fn finish(&self, seconds: f64);

    /// Hands in the results of its oldest `chunks`.
    fn deliver(&self, chunks: usize, changes: Changes, read: Readers) -> Result<()>;

    fn is_over(&self) -> bool;
}

pub(super) struct Worker {
    pub task: ParallelTask,
    finder: OnceLock<Arc<Kernel>>,
    /// The kernel behind the latest preamble.
    in_chunks: Mutex<Option<(String, Arc<Kernel>)>>,
}

impl Worker {
    pub fn new(task: ParallelTask) -> Worker {
        Worker { task, finder: OnceLock::new(), in_chunks: Mutex::default() }
    }

    /// Runs `work` with the job's arrays on the device, and the kernel for its chunks.
    pub fn with_arrays<T>(
        &self,
        job: &Job,
        is_tracked: bool,
        work: impl FnOnce(&mut Engine, &Arc<Kernel>) -> Result<T>,
    ) -> Result<T> {
        let (engine, signature) = (&mut *self.task.engine.lock(), &self.task.kernel.signature);
        let kernel = self.kernel_for(engine, job)?;
        let carry = |array| {
            engine
                .carry(array, is_tracked && array.is_output)
                .map_err(|error| about(signature, array, error))
        };
        let result = job.arrays.iter().try_for_each(carry).and_then(|()| work(engine, &kernel));
        engine.drop_carried();
        result
    }

    fn kernel_for(&self, engine: &mut Engine, job: &Job) -> Result<Arc<Kernel>> {
        let (whole, preamble) = (&self.task.kernel, job.preamble());
        if whole.signature.group_use == GroupUse::Blind && !whole.signature.reads_extent {
            return Ok(whole.clone());
        }
        let mut known = self.in_chunks.lock();
        if let Some((_, kernel)) = known.as_ref().filter(|known| known.0 == preamble) {
            return Ok(kernel.clone());
        }
        let built = self.task.program().source();
        let source = Source::from(built.text()).options(&built.flags).after(&preamble);
        let kernel = engine.load(&source)?.find(Some(&whole.signature.name))?.clone();
        Ok(known.insert((preamble, kernel)).1.clone())
    }

    pub fn work(&self, job: &Job, desk: &dyn Desk) -> Result<()> {
        let (mut order, started) = (Order::Restart, Instant::now());
        while !desk.is_over() {
            order = match order {
                Order::Restart => self.work_until_stopped(job, desk)?,
                _ => {
                    nap(started.elapsed());
                    desk.take()
                }
            };
        }
        Ok(())
    }

    /// Returns the order that stopped it.
    fn work_until_stopped(&self, job: &Job, desk: &dyn Desk) -> Result<Order> {
        let (started, abandoned) = (Instant::now(), self.task.engine.lock().now()?);
        while !abandoned.done()? {
            if desk.is_over() {
                return Ok(Order::Stop);
            }
            nap(started.elapsed());
        }
        let finder = self
            .finder
            .get()
            .cloned()
            .map_or_else(|| self.task.engine.lock().load_change_finder(), Ok)?;
        let finder = self.finder.get_or_init(|| finder);
        self.with_arrays(job, true, |engine, kernel| {
            run_chunks(engine, [kernel, finder], job, desk)
        })
    }
}

fn run_chunks(
    engine: &mut Engine,
    [kernel, finder]: [&Arc<Kernel>; 2],
    job: &Job,
    desk: &dyn Desk,
) -> Result<Order> {
    let outputs = job.outputs();
    // A search for changes reads every output whole, so it waits until it is a small part of the work:
    // on a GPU only until then, since the bus carries the changes while later chunks run.
    let bytes: usize = outputs.iter().map(|array| array.bytes()).sum();
    let between_searches = Duration::from_secs_f64(if engine.is_cpu() {
        0.2 + bytes as f64 / 5e7
    } else {
        1e-3 + bytes as f64 / 6e10
    });
    let (mut running, mut search, mut unsearched) =
        (VecDeque::<(Event, f64)>::new(), None::<(Event, usize)>, 0);
    let (mut moved_at, mut searched_at) = (Instant::now(), Instant::now());
    while !desk.is_over() {
        // Asked first, so that the chunks before it are known to have ended.
        let has_searched = search.as_ref().map_or(Ok(false), |(event, _)| event.done())?;
        let mut ended = Vec::new();
        while running.front().map_or(Ok(false), |chunk| chunk.0.done())? {
            ended.extend(running.pop_front().map(|chunk| chunk.1));
        }
        if !ended.is_empty() {
            // Chunks that are seen to end together share the time.
            let seconds = std::mem::replace(&mut moved_at, Instant::now()).elapsed().as_secs_f64();
            ended.iter().for_each(|rows| desk.finish(seconds * rows / ended.iter().sum::<f64>()));
        }
        let mut is_dry = false;
        while running.len() < CHUNKS_AHEAD && !is_dry {
            match desk.take() {
                order @ (Order::Stop | Order::Restart) => return Ok(order),
                Order::Hold => is_dry = true,
                Order::Run(rows) => {
                    if running.is_empty() {
                        moved_at = Instant::now();
                    }
                    engine.run(&[job.chunk(kernel, rows.clone())], &Params::default(), None)?;
                    running.push_back((engine.now()?, rows.len() as f64));
                    unsearched += 1;
                    // A driver that runs a launch before it returns has no use for a second.
                    if running[0].0.done()? {
                        break;
                    }
                }
            }
        }
        if let Some((_, chunks)) = search.take_if(|_| has_searched) {
            let mut changes = Changes::new();
            for (output, array) in outputs.iter().enumerate() {
                changes.extend(engine.changes(array)?.into_iter().map(|run| (output, run)));
            }
            desk.deliver(chunks, changes, &mut |output, offset, out, is_pinned| {
                engine.read_seen(outputs[output], offset, out, is_pinned)
            })?;
        } else if search.is_none()
            && unsearched > 0
            && (is_dry || searched_at.elapsed() > between_searches)
        {
            search =
                Some((engine.find_changes(finder, &outputs)?, std::mem::take(&mut unsearched)));
            searched_at = Instant::now();
        } else {
            nap(moved_at.elapsed());
        }
    }
    Ok(Order::Stop)
}
