//! One launch, shared among several devices, and among the ranks of a cluster.

mod canvas;
mod converge;
mod hub;
mod job;
mod ledger;
mod remote;
mod worker;

pub use converge::Convergence;
pub(crate) use hub::Seat;
pub(crate) use job::check_kernel;
pub use ledger::Share;

use crate::args::{Args, Arranged};
use crate::cluster::{Cluster, patiently};
use crate::data::Array;
use crate::engine::{Device, Engine, HostBlock, KernelInfo, Program, Stats, choose_several};
use crate::error::{Error, Result};
use crate::plan::Grid;
use crate::source::Source;
use crate::task::{Outputs, ParallelTask};
use canvas::Canvas;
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

/// This rank's devices, and the seats of all ranks. Every rank makes this call.
pub(crate) fn seat_devices(
    list: &[String],
    single: Option<&str>,
    cluster: Option<&Cluster>,
) -> Result<(Vec<Device>, Vec<Seat>)> {
    let (rank, neighbours) =
        cluster.map_or((0, [0, 1]), |cluster| (cluster.rank(), cluster.neighbours));
    let devices = choose_several(list, single, neighbours);
    let seats = devices.clone().map(|devices| {
        // One device needs no guess, and so no OpenCL.
        let power = |device: &Device| {
            if devices.len() > 1 || cluster.is_some() { device.power() } else { 1.0 }
        };
        Vec::from_iter(devices.iter().map(|device| Seat {
            rank,
            name: device.name().into(),
            power: power(device),
        }))
    });
    let seats = cluster.map_or(seats.clone(), |cluster| Ok(cluster.gather(seats)?.concat()))?;
    Ok((devices?, seats))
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
        if let (Some(only), None, None) = (active.next(), active.next(), &self.cluster) {
            let (started, rows) = (Instant::now(), grid.sides().last().copied().unwrap_or(0));
            let outputs = self.workers[only].task.call(grid, given)?;
            self.report = seats
                .into_iter()
                .map(|seat| Share { device: seat.name, ..Share::default() })
                .collect();
            let (seconds, chunks) =
                (started.elapsed().as_secs_f64(), std::iter::once(0..rows).collect());
            self.report[only] = Share { rows, chunks, seconds, ..self.report[only].clone() };
            self.resting.iter_mut().for_each(|rest| rest.0 = rest.0.saturating_sub(1));
            return R::take(&mut outputs.into_iter()).map(Some);
        }
        let mirrors = job::mirrors(&given).map_err(|error| self.refuse(error))?;
        let Some(blocks) = self.in_chunks(&grid, &given, &mirrors)? else { return Ok(None) };
        let task = &self.workers[0].task;
        let results =
            Job::new(task, &grid, &given, &mirrors)?.results(&task.kernel.signature, blocks)?;
        R::take(&mut job::hand_back(given, results)?.into_iter()).map(Some)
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

    /// The outputs in their device form, on the rank that gets them.
    fn in_chunks(
        &mut self,
        grid: &Grid,
        given: &Arranged,
        mirrors: &[Option<Array>],
    ) -> Result<Option<Vec<HostBlock>>> {
        let task = &self.workers[0].task;
        let job = Job::new(task, grid, given, mirrors).map_err(|error| self.refuse(error))?;
        let Some(cluster) = &self.cluster else {
            let (blocks, report) = self.lead(&job, self.canvases(&job)?)?;
            let strongest = self.seats.iter().map(|seat| seat.power).fold(0.0, f64::max);
            for ((rest, seat), share) in self.resting.iter_mut().zip(&self.seats).zip(&report) {
                let is_useless = 2.0 * seat.power < strongest
                    && (share.rows as f64) < LEAST_PART * job.rows as f64;
                *rest = if is_useless && rest.0 == 0 {
                    (CALLS_AT_REST, grid.items())
                } else {
                    (rest.0.saturating_sub(1) * u32::from(is_useless), rest.1)
                };
            }
            self.report = report;
            return Ok(Some(blocks));
        };
        let canvases = if cluster.rank() == 0 { self.canvases(&job) } else { Ok(Vec::new()) };
        let fingerprint =
            canvases.as_ref().map_err(Error::clone).and_then(|_| job.fingerprint(&task.kernel));
        cluster.agree_on("kernels or arguments", fingerprint)?;
        let (blocks, report) = match cluster.rank() {
            0 => match self.lead(&job, canvases?) {
                Ok((blocks, report)) => (Some(blocks), Ok(report)),
                Err(error) => (None, Err(error)),
            },
            _ => self
                .follow(&job, cluster)
                .inspect_err(|_| cluster.leave())
                .map(|()| (None, Ok(Vec::new())))?,
        };
        self.report = cluster.gather(report)?.swap_remove(0);
        Ok(blocks)
    }

    fn canvases(&self, job: &Job) -> Result<Vec<Canvas>> {
        let task = &self.workers[0].task;
        let canvas = |array: &crate::engine::Carried| {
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
        let (is_over, (requests, asked)) = (&AtomicBool::new(false), mpsc::channel());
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
            let relayed = remote::relay(cluster, &asked, &senders, first);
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
