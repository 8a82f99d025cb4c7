//! The ledger and the outputs of a call, on the rank that gets its result.

use super::canvas::Canvas;
use super::job::Job;
use super::ledger::{Ledger, Order, Share};
use super::worker::{Changes, Desk, Readers};
use crate::engine::HostBlock;
use crate::error::{Error, ErrorKind, Result};
use crate::seats::Seat;
use parking_lot::Mutex;
use std::time::Instant;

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

    /// Takes in some results of `worker`'s oldest `chunks`, which are done after the part that `is_last`.
    pub fn take_in(
        &self,
        worker: usize,
        chunks: usize,
        changes: Changes,
        read: Readers,
        is_last: bool,
    ) -> Result<()> {
        if !self.ledger.lock().claim(worker, chunks) {
            return Ok(());
        }
        for (output, run) in changes {
            let read =
                &mut |offset, out: &mut [u8], is_pinned| read(output, offset, out, is_pinned);
            self.canvases[output].lock().merge(worker, run, read)?.map_err(|byte| {
                let array = self.job.outputs()[output];
                let (name, element) = (array.name, byte / array.layout.record_bytes());
                Error::argument(format!(
                    "two devices left different values in element {element} of `{name}`"
                ))
                .help("the work-items of a kernel that is split must write distinct elements")
            })?;
        }
        if is_last {
            self.ledger.lock().deliver(worker, self.now());
        }
        Ok(())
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
        let &(hub, worker) = self;
        let order = hub.ledger.lock().take(worker, hub.now());
        if order == Order::Restart {
            hub.canvases.iter().for_each(|canvas| canvas.lock().disown(worker));
        }
        order
    }

    fn finish(&self, seconds: f64) {
        self.0.ledger.lock().finish(self.1, seconds, self.0.now());
    }

    fn deliver(&self, chunks: usize, changes: Changes, read: Readers) -> Result<()> {
        self.0.take_in(self.1, chunks, changes, read, true)
    }

    fn is_over(&self) -> bool {
        self.0.is_over()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{DType, Layout, Strided};
    use crate::engine::Carried;

    #[test]
    fn a_device_that_starts_again_keeps_what_it_had_delivered() {
        let (layout, strided) = (Layout::own(&DType::BYTE), Strided::dense(DType::BYTE, 2.into()));
        let array = Carried { name: "y", layout, strided, contents: None, is_output: true };
        let canvas = Canvas::new(&array, HostBlock::plain(2).unwrap()).unwrap();
        let job =
            Job { grid: 2.into(), rows: 2, granule: 1, operands: vec![], arrays: vec![array] };
        let seats = [1.0, 10.0].map(|power| Seat { rank: 0, name: "cpu".into(), power });
        let hub = Hub::new(&job, &seats, vec![canvas]);
        let (weak, strong) = ((&hub, 0), (&hub, 1));
        let deliver = |seen: [u8; 2]| {
            weak.finish(1.0);
            weak.deliver(1, vec![(0, 0..2)], &mut |_, _, out, _| {
                out.copy_from_slice(&seen);
                Ok(())
            })
        };

        assert_eq!(weak.take(), Order::Run(0..1));
        deliver([7, 0]).unwrap();
        assert_eq!([weak.take(), strong.take()], [Order::Run(1..2), Order::Run(1..2)]);
        hub.fail(1, Error::device("it broke"));
        assert_eq!([weak.take(), weak.take()], [Order::Restart, Order::Run(1..2)]);
        deliver([0, 8]).unwrap();
        assert_eq!(hub.finish().unwrap().0[0].storage[..2], [7, 8]);
    }
}
