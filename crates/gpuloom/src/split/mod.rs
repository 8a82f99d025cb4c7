//! One launch, shared among several devices, and among the ranks of a cluster.

mod canvas;
mod converge;
mod hub;
mod job;
mod ledger;
mod remote;
mod worker;

pub use converge::Convergence;
pub(crate) use job::check_kernel;
pub use ledger::Share;

use crate::args::{Args, Arranged};
use crate::cluster::{Cluster, patiently};
use crate::engine::{Carried, Engine, HostBlock, KernelInfo, Program, Stats};
use crate::error::{Error, Result};
use crate::plan::Grid;
use crate::seats::{Seat, seat_devices};
use crate::source::Source;
use crate::task::{Outputs, ParallelTask};
use canvas::Canvas;
use converge::Budgets;
use hub::Hub;
use job::Job;
use remote::RemoteDesk;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;
use worker::Worker;

/// A weaker device that does less than this part of a call costs the others more than it gives.
const LEAST_PART: f64 = 0.02;
/// It then sits out so many calls of that size.
const CALLS_AT_REST: u32 = 30;

/// The choices that [`Split::new`] leaves at their defaults.
#[derive(Debug, Clone, Default)]
pub struct SplitOptions<'a> {
    /// Needed only if the source has several kernels.
    pub kernel: Option<&'a str>,
    /// Each as for [`Workspace::on`](crate::Workspace::on), or `all`, which is the default.
    pub devices: Vec<String>,
    /// The ranks to share with, each of which makes the same calls.
    pub cluster: Option<Cluster>,
    /// As in [`WorkspaceOptions`](crate::WorkspaceOptions).
    pub checked: bool,
}

/// A kernel whose launches are cut along their last axis, into chunks that devices take as they become
/// free. The result is that of one launch, if work-items write distinct elements and don't read what
/// others write.
///
/// ```
/// use gpuloom::{OutputBuffer, Split, args};
///
/// let mut split = Split::new("kernel void square(global int *y) { int i = get_global_id(0); y[i] = i * i; }")?;
/// let y: Option<Vec<i32>> = split.execute(4, args![OutputBuffer::new(4)])?;
/// assert_eq!(y.unwrap(), [0, 1, 4, 9]);
/// # Ok::<(), gpuloom::Error>(())
/// ```
pub struct Split {
    /// This rank's.
    workers: Vec<Worker>,
    /// All ranks', in the order of those.
    seats: Vec<Seat>,
    cluster: Option<Cluster>,
    /// By worker: the calls that it still sits out, and the work-items of the one that it was too slow for.
    resting: Vec<(u32, usize)>,
    report: Vec<Share>,
    unfinished: usize,
}

impl Split {
    /// Compiles the one kernel of `source` for every device.
    pub fn new(source: impl Into<Source>) -> Result<Split> {
        Split::with(source, SplitOptions::default())
    }

    /// Compiles a chosen kernel, for chosen devices, or on every rank of a cluster.
    pub fn with(source: impl Into<Source>, options: SplitOptions) -> Result<Split> {
        let (SplitOptions { kernel, devices, cluster, checked }, source) = (options, source.into());
        let list = if devices.is_empty() { vec!["all".into()] } else { devices };
        let (devices, seats) = seat_devices(&list, None, cluster.as_ref())?;
        let build = |device| {
            let task = ParallelTask::on(Engine::on(device).checked(checked), &source, kernel)?;
            job::check_kernel(&task.kernel.signature).map(|()| Worker::new(task))
        };
        let workers = devices.into_iter().map(build).collect::<Result<Vec<_>>>();
        let workers = if let Some(cluster) = &cluster { cluster.agree(workers) } else { workers }?;
        Ok(Split {
            resting: vec![(0, 0); workers.len()],
            workers,
            seats,
            cluster,
            report: Vec::new(),
            unfinished: 0,
        })
    }

    /// As [`ParallelTask::execute`]. In a cluster, rank 0 gets the outputs and the others `None`, and a
    /// failure on one rank is an error on all.
    pub fn execute<R: Outputs>(&mut self, grid: impl Into<Grid>, args: Args) -> Result<Option<R>> {
        let (grid, given) = (grid.into(), self.suit(self.workers[0].task.arrange(args, R::COUNT))?);
        let seats = self.seats_for(&grid);
        let mut active = (0..seats.len()).filter(|&seat| seats[seat].power > 0.0);
        let (Some(only), None, None) = (active.next(), active.next(), &self.cluster) else {
            return self.in_chunks(&grid, given, None);
        };
        let (started, items) = (Instant::now(), grid.items());
        let rows = grid.sides().last().map_or(0, |rows| rows * items.min(1));
        let outputs = self.workers[only].task.call(grid, given)?;
        let idle = |seat: Seat| Share { device: seat.name, ..Share::default() };
        self.report = seats.into_iter().map(idle).collect();
        let share = &mut self.report[only];
        (share.rows, share.seconds) = (rows, started.elapsed().as_secs_f64());
        share.chunks.extend((rows > 0).then_some(0..rows));
        self.rest_the_useless(items);
        R::take(&mut outputs.into_iter()).map(Some)
    }

    /// For a rank that can't make the call that the others are making: it fails on all of them.
    pub fn refuse(&self, error: Error) -> Error {
        self.cluster.iter().fold(error, |error, cluster| cluster.refuse(error))
    }

    fn suit<'a>(&self, given: Result<Arranged<'a>>) -> Result<Arranged<'a>> {
        let each = given.map_err(|error| self.refuse(error))?.into_iter().zip(self.kernel().params);
        Ok(each.map(|(given, param)| given.map(|given| given.suited_to(param))).collect())
    }

    /// With no power for those that sit this call out.
    fn seats_for(&self, grid: &Grid) -> Vec<Seat> {
        let mut seats = self.seats.clone();
        for (seat, &(calls, items)) in seats.iter_mut().zip(&self.resting) {
            seat.power = if calls > 0 && grid.items() / 4 < items { 0.0 } else { seat.power };
        }
        seats
    }

    /// After a call of so many `items`.
    fn rest_the_useless(&mut self, items: usize) {
        let strongest = self.seats.iter().map(|seat| seat.power).fold(0.0, f64::max);
        let least = LEAST_PART * self.report.iter().map(|share| share.rows).sum::<usize>() as f64;
        for ((rest, seat), share) in self.resting.iter_mut().zip(&self.seats).zip(&self.report) {
            match (2.0 * seat.power < strongest && (share.rows as f64) < least, rest.0) {
                (false, _) => rest.0 = 0,
                (true, 0) => *rest = (CALLS_AT_REST, items),
                (true, _) => rest.0 -= 1,
            }
        }
    }

    /// Shares a launch among all devices, and then runs the `later` rounds of a `converge`.
    fn in_chunks<R: Outputs>(
        &mut self,
        grid: &Grid,
        given: Arranged,
        later: Option<Budgets>,
    ) -> Result<Option<R>> {
        let (task, cluster) = (&self.workers[0].task, self.cluster.as_ref());
        let mirrors = job::mirrors(&given).map_err(|error| self.refuse(error))?;
        let job = Job::new(task, grid, &given, &mirrors).map_err(|error| self.refuse(error))?;
        let following = cluster.filter(|cluster| cluster.rank() > 0);
        let canvases = if following.is_some() { Ok(Vec::new()) } else { self.canvases(&job) };
        if let Some(cluster) = cluster {
            let ready = canvases.as_ref().map_err(Error::clone);
            cluster.agree_on(
                "kernels or arguments",
                ready.and_then(|_| job.fingerprint(&task.kernel)),
            )?;
        }
        if let Some(cluster) = following {
            self.follow(&job, cluster).inspect_err(|_| cluster.leave())?;
            return self.conclude(Ok(Default::default())).map(|()| None);
        }
        let led = self.lead(&job, canvases?).and_then(|(blocks, mut report)| {
            let (blocks, unfinished) = match later {
                Some(budgets) => self.go_on(&job, blocks, budgets, &mut report)?,
                None => (blocks, self.unfinished),
            };
            Ok((job.results(&task.kernel.signature, blocks)?, (report, unfinished)))
        });
        let handed = led.and_then(|(results, summary)| {
            Ok((R::take(&mut job::hand_back(given, results)?.into_iter())?, summary))
        });
        self.conclude(handed.as_ref().map(|(_, summary)| summary.clone()).map_err(Error::clone))?;
        if self.cluster.is_none() {
            self.rest_the_useless(grid.items());
        }
        handed.map(|(outputs, _)| Some(outputs))
    }

    /// Every rank ends a call with this, and gets rank 0's report and count of unfinished work-items.
    fn conclude(&mut self, own: Result<(Vec<Share>, usize)>) -> Result<()> {
        (self.report, self.unfinished) = match &self.cluster {
            Some(cluster) => cluster.gather(own)?.swap_remove(0),
            None => own?,
        };
        Ok(())
    }

    fn canvases(&self, job: &Job) -> Result<Vec<Canvas>> {
        let task = &self.workers[0].task;
        let canvas = |array: &Carried| {
            let block = task.engine.lock().result_block(array.bytes())?;
            Canvas::new(array, block)
                .map_err(|error| job::about(&task.kernel.signature, array, error))
        };
        job.outputs().into_iter().map(canvas).collect()
    }

    fn lead(&self, job: &Job, canvases: Vec<Canvas>) -> Result<(Vec<HostBlock>, Vec<Share>)> {
        let seats = self.seats_for(&job.grid);
        let hub = Hub::new(job, &seats, canvases);
        thread::scope(|scope| {
            for (number, worker) in
                self.workers.iter().enumerate().filter(|(number, _)| seats[*number].power > 0.0)
            {
                let hub = &hub;
                scope.spawn(move || {
                    worker.work(job, &(hub, number)).unwrap_or_else(|error| hub.fail(number, error))
                });
            }
            let waited = match &self.cluster {
                Some(cluster) => remote::serve(&hub, cluster),
                None => patiently(|| Ok(hub.is_over().then_some(()))),
            };
            waited.unwrap_or_else(|error| hub.abort(error));
        });
        hub.finish()
    }

    fn follow(&self, job: &Job, cluster: &Cluster) -> Result<()> {
        let first = self.seats.iter().take_while(|seat| seat.rank < cluster.rank()).count();
        let (is_over, (requests, asked)) = (&AtomicBool::new(false), mpsc::sync_channel(2));
        thread::scope(|scope| {
            let mut senders = Vec::new();
            for (number, worker) in self.workers.iter().enumerate() {
                let (sender, orders) = mpsc::channel();
                let desk = RemoteDesk {
                    worker: first + number,
                    requests: requests.clone(),
                    orders,
                    is_over,
                };
                scope.spawn(move || {
                    worker.work(job, &desk).unwrap_or_else(|error| desk.fail(&error))
                });
                senders.push(sender);
            }
            let relayed = remote::relay(cluster, asked, &senders, first);
            is_over.store(true, Relaxed);
            relayed
        })
    }

    /// What each device of each rank did in the latest call.
    pub fn report(&self) -> &[Share] {
        &self.report
    }

    /// How many work-items the latest [`converge`](Self::converge) left unfinished.
    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// The kernel's name and parameters.
    pub fn kernel(&self) -> KernelInfo<'_> {
        self.workers[0].task.kernel()
    }

    /// The program that the kernel is in.
    pub fn program(&self) -> &Program {
        self.workers[0].task.program()
    }

    /// This rank's totals over every call so far.
    pub fn stats(&self) -> Stats {
        self.workers.iter().map(|worker| worker.task.stats()).sum()
    }
}

impl std::fmt::Debug for Split {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Split({} on {} devices)", self.kernel().name, self.seats.len())
    }
}
