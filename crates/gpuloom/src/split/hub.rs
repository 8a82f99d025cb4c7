//! The ledger and the outputs of a call, on the rank that gets its result.

use super::canvas::Canvas;
use super::job::Job;
use super::ledger::{Ledger, Order, Share};
use super::worker::{Changes, Desk, Readers};
use crate::engine::HostBlock;
use crate::error::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// A device of any rank.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub rank: usize,
    pub name: String,
    /// A guess at its speed.
    pub power: f64,
}

pub(super) struct Hub<'a> {
    job: &'a Job<'a>,
    seats: &'a [Seat],
    ledger: Mutex<Ledger>,
    canvases: Vec<Mutex<Canvas>>,
    fault: Mutex<Option<Error>>,
    started: Instant,
}

impl<'a> Hub<'a> {
    pub fn new(job: &'a Job, seats: &'a [Seat], canvases: Vec<Canvas>) -> Hub<'a> {
        let ledger = Ledger::new(job.rows, job.granule, seats.iter().map(|seat| seat.power)).into();
        let canvases = canvases.into_iter().map(Mutex::new).collect();
        Hub { job, seats, ledger, canvases, fault: Mutex::default(), started: Instant::now() }
    }

    fn now(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn is_over(&self) -> bool {
        self.fault.lock().is_some() || self.ledger.lock().is_complete()
    }

    /// Ends the call with an error, unless it has one.
    pub fn abort(&self, error: Error) {
        self.fault.lock().get_or_insert(error);
    }

    /// A device's own fault ends the call only if no other is left.
    pub fn fail(&self, worker: usize, error: Error) {
        let mut ledger = self.ledger.lock();
        ledger.dismiss(worker);
        let goes_on = error.kind() == ErrorKind::Device
            && !error.is_finding()
            && (ledger.has_workers() || ledger.is_complete());
        drop(ledger);
        let Seat { name, rank, .. } = &self.seats[worker];
        match goes_on {
            true => eprintln!(
                "gpuloom: the other devices take over from `{name}` of rank {rank}: {error}"
            ),
            false => self.abort(error),
        }
    }

    pub fn finish(self) -> Result<(Vec<HostBlock>, Vec<Share>)> {
        self.fault.into_inner().map_or(Ok(()), Err)?;
        let ledger = self.ledger.into_inner();
        let share = |(share, seat): (&Share, &Seat)| Share {
            device: seat.name.clone(),
            rank: seat.rank,
            ..share.clone()
        };
        let blocks = self.canvases.into_iter().map(|canvas| canvas.into_inner().finish());
        Ok((blocks.collect(), ledger.shares().zip(self.seats).map(share).collect()))
    }
}

/// With the worker's number among all ranks'.
impl Desk for (&Hub<'_>, usize) {
    fn take(&self) -> Order {
        self.0.ledger.lock().take(self.1, self.0.now())
    }

    fn finish(&self, seconds: f64) {
        self.0.ledger.lock().finish(self.1, seconds, self.0.now());
    }

    fn deliver(&self, chunks: usize, changes: Changes, read: Readers) -> Result<()> {
        let &(hub, worker) = self;
        if !hub.ledger.lock().claim(worker, chunks) {
            return Ok(());
        }
        for (output, (runs, array)) in changes.into_iter().zip(hub.job.outputs()).enumerate() {
            for run in runs {
                let merged = hub.canvases[output].lock().merge(
                    worker,
                    run,
                    &mut |offset, out, is_pinned| read(output, offset, out, is_pinned),
                );
                merged?.map_err(|byte| {
                    let (name, element) = (array.name, byte / array.layout.record_bytes());
                    Error::argument(format!(
                        "two devices left different values in element {element} of `{name}`"
                    ))
                    .help("the work-items of a kernel that is split must write distinct elements")
                })?;
            }
        }
        hub.ledger.lock().deliver(worker, hub.now());
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.0.is_over()
    }
}
