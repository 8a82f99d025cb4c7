//! Who does which rows. It knows no device and no clock: times are seconds since the call began.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;

/// A shorter chunk would be mostly the cost of launching it.
const SHORTEST_CHUNK: f64 = 300e-6;

/// What one device did in a call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Share {
    /// Its name.
    pub device: String,
    /// 0 without a cluster.
    pub rank: usize,
    /// How many steps of the last axis.
    pub rows: usize,
    /// The chunks of that axis whose results came from it, in the order in which it ran them.
    pub chunks: Vec<Range<usize>>,
    /// The time for which it was at work.
    pub seconds: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Order {
    Run(Range<usize>),
    /// There is nothing to do, for now.
    Hold,
    /// Its chunks are no longer wanted.
    Stop,
    /// It was stopped, and is needed after all: it starts again from fresh arrays.
    Restart,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Duty {
    #[default]
    Active,
    /// Others took its chunks, as it was too slow.
    Relieved,
    /// Those others have failed, and it has yet to hear of that.
    Recalled,
    Out,
}

pub(super) struct Ledger {
    free: VecDeque<Range<usize>>,
    total: usize,
    granule: usize,
    workers: Vec<Standing>,
}

#[derive(Default)]
struct Standing {
    /// A guess at its speed.
    power: f64,
    /// Chunks whose results are still on its device, of which the first `finished` have run.
    held: Vec<Range<usize>>,
    finished: usize,
    /// So many of them are on their way to the host, and can't be taken from it.
    claimed: usize,
    /// Rows a second, in its latest chunks.
    rate: Option<f64>,
    last_size: usize,
    /// When it last began or ended a chunk.
    moved_at: f64,
    /// From the end of its last chunk until the results were in.
    delivery: f64,
    idle_since: Option<f64>,
    duty: Duty,
    share: Share,
}

fn rows<'a>(chunks: impl IntoIterator<Item = &'a Range<usize>>) -> usize {
    chunks.into_iter().map(Range::len).sum()
}

impl Ledger {
    /// Chunks start at multiples of `granule`. A worker with no power takes no part.
    pub fn new(total: usize, granule: usize, powers: impl Iterator<Item = f64>) -> Ledger {
        let workers = powers
            .map(|power| Standing {
                power,
                duty: if power == 0.0 { Duty::Out } else { Duty::Active },
                ..Standing::default()
            })
            .collect();
        Ledger {
            free: std::iter::once(0..total).filter(|all| !all.is_empty()).collect(),
            total,
            granule,
            workers,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.free.is_empty() && self.workers.iter().all(|worker| worker.held.is_empty())
    }

    pub fn has_workers(&self) -> bool {
        self.workers.iter().any(|worker| matches!(worker.duty, Duty::Active | Duty::Recalled))
    }

    pub fn take(&mut self, worker: usize, now: f64) -> Order {
        let duty = self.workers[worker].duty;
        if matches!(duty, Duty::Relieved | Duty::Out) || self.is_complete() {
            return Order::Stop;
        } else if duty == Duty::Recalled {
            self.workers[worker].duty = Duty::Active;
            return Order::Restart;
        } else if self.free.is_empty() && self.workers[worker].held.is_empty() {
            self.relieve_laggard(worker, now);
        }
        let (size, own) = (self.size_for(worker, now), &mut self.workers[worker]);
        let Some(first) = self.free.front_mut() else { return Order::Hold };
        let chunk = first.start..first.end.min(first.start + size);
        first.start = chunk.end;
        self.free.retain(|rest| !rest.is_empty());
        if own.finished == own.held.len() {
            own.moved_at = now;
        }
        own.held.push(chunk.clone());
        (own.last_size, own.idle_since) = (size, None);
        Order::Run(chunk)
    }

    /// Small until the worker's speed is known, and shrinking towards the end, so that all end together.
    fn size_for(&self, worker: usize, now: f64) -> usize {
        let (own, total) = (&self.workers[worker], self.total as f64);
        let others = || {
            self.workers
                .iter()
                .filter(|other| other.duty == Duty::Active && !std::ptr::eq(*other, own))
        };
        let wanted = own.rate.map_or(total / (256 * (1 + others().count())) as f64, |rate| {
            // Until another has shown its speed, it is taken to be what its power says.
            let rates: f64 =
                others().map(|other| other.rate.unwrap_or(rate * other.power / own.power)).sum();
            let fair = rate / (rate + rates) * (rows(&self.free) as f64 / 4.0).min(total / 8.0);
            // The next rows may cost a thousand times the last, or next to nothing. So a chunk is a small
            // part both of the rows and of the time so far, unless this worker does most of the work anyway.
            let lead = own.power / others().map(|other| other.power).fold(0.0, f64::max);
            let part = own.power / (own.power + others().map(|other| other.power).sum::<f64>());
            let (most_rows, most_seconds) =
                (total * part * lead.max(1.0) / 16.0, now * lead / 64.0);
            let steady = fair.min(rate * most_seconds).max(rate * SHORTEST_CHUNK);
            steady.min(most_rows).min(4.0 * own.last_size as f64)
        });
        (wanted as usize / self.granule).max(1) * self.granule
    }

    /// Takes its chunks from a worker, if `idle` would have their results sooner.
    fn relieve_laggard(&mut self, idle: usize, now: f64) {
        let waited = now - *self.workers[idle].idle_since.get_or_insert(now);
        let own = &self.workers[idle];
        let lags = |other: &Standing| {
            if own.share.rows == 0 {
                return own.power > 2.0 * other.power;
            }
            // By its mean speed, as its latest rows may have been the cheapest of all.
            let redoing =
                rows(&other.held) as f64 * own.share.seconds / own.share.rows as f64 + own.delivery;
            let left = other.rate.map(|rate| {
                rows(&other.held[other.finished..]) as f64 / rate - (now - other.moved_at)
            });
            // Having waited as long as redoing takes, at worst doubles a wait that was nearly over.
            redoing < waited || left.is_some_and(|left| 2.0 * redoing < left)
        };
        let laggard = self
            .workers
            .iter()
            .position(|other| !other.held.is_empty() && other.claimed == 0 && lags(other));
        laggard.into_iter().for_each(|laggard| self.take_back(laggard, Duty::Relieved));
    }

    /// The worker's oldest running chunk has ended, after `seconds`.
    pub fn finish(&mut self, worker: usize, seconds: f64, now: f64) {
        let own = &mut self.workers[worker];
        let Some(chunk) = own.held.get(own.finished) else { return };
        let rate = chunk.len() as f64 / seconds.max(1e-7);
        own.rate = Some(own.rate.map_or(rate, |earlier| (earlier * rate).sqrt().min(rate)));
        (own.finished, own.moved_at, own.share.seconds) =
            (own.finished + 1, now, own.share.seconds + seconds);
    }

    /// Whether the results of the worker's oldest `count` chunks are still wanted from it.
    pub fn claim(&mut self, worker: usize, count: usize) -> bool {
        let own = &mut self.workers[worker];
        own.claimed = count.min(own.finished);
        own.duty == Duty::Active
    }

    /// The results that it claimed are in.
    pub fn deliver(&mut self, worker: usize, now: f64) {
        let own = &mut self.workers[worker];
        let count = std::mem::take(&mut own.claimed);
        own.share.chunks.extend(own.held.drain(..count));
        (own.share.rows, own.finished) = (rows(&own.share.chunks), own.finished - count);
        if count > 0 && own.held.is_empty() {
            own.delivery = now - own.moved_at;
        }
    }

    /// Others will do what it has not delivered, and it will do no more.
    pub fn dismiss(&mut self, worker: usize) {
        self.take_back(worker, Duty::Out);
        if !self.has_workers() {
            let relieved = self.workers.iter_mut().filter(|other| other.duty == Duty::Relieved);
            relieved.for_each(|other| other.duty = Duty::Recalled);
        }
    }

    fn take_back(&mut self, worker: usize, duty: Duty) {
        let own = &mut self.workers[worker];
        self.free.extend(own.held.drain(..));
        (own.finished, own.claimed, own.duty) = (0, 0, duty);
    }

    pub fn shares(&self) -> impl Iterator<Item = &Share> {
        self.workers.iter().map(|worker| &worker.share)
    }
}

#[cfg(test)]
mod tests;
