//! Feeds the planner's batches to the drivers, at a pace that keeps them busy and stoppable.

use super::Watcher;
use super::checked::Checked;
use super::compile::Toolchain;
use super::interrupt::{Poll, check_for_interrupt, interrupted};
use super::link::Links;
use super::store::Store;
use super::timed::execute_timed;
use super::tuning::{Fused, Setting, Tuner};
use crate::backend::Memories;
use crate::data::{DType, Layout};
use crate::error::{Error, Result};
use crate::plan::{BufferId, Command, Driver, Place, Resources, Rounds, Sink};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Batches in flight: enough that the device never waits for the host.
const BATCHES_AHEAD: usize = 3;
/// Launches outside a loop are fenced in groups of this many. It has many divisors, so that a
/// caller's own loop makes the same group again and again.
const EAGER_BATCH: usize = 120;
/// Few sizes, so that batches recur.
const BATCH_SIZES: [usize; 4] = [512, 64, 8, 1];
/// A batch should end within this time, so that progress shows and Ctrl-C works.
const BATCH_TIME: Duration = Duration::from_millis(20);

/// Hands each run of commands to its driver, and carries buffers between drivers itself.
pub(super) fn execute(
    commands: &[Command],
    links: &Links,
    store: &Store,
    recurs: bool,
) -> Result<()> {
    for run in commands.chunk_by(|a, b| a.driver().is_some() && a.driver() == b.driver()) {
        match (run[0].driver(), &run[0]) {
            (Some(driver), _) => drop(links.get(driver)?.submit(run, store, recurs)?),
            (
                None,
                &Command::Move {
                    buffer,
                    from: from @ Place::Device(source),
                    to: to @ Place::Device(target),
                    bytes,
                },
            ) => {
                links.hand_over(
                    (source, store.get(buffer, from)?),
                    (target, store.get(buffer, to)?),
                    bytes,
                )?;
            }
            (None, command) => return Err(Error::device(format!("no driver can do {command:?}"))),
        }
    }
    Ok(())
}

pub(super) struct Executor<'a> {
    pub links: &'a Links,
    pub store: &'a Store,
    pub tuner: &'a mut Tuner,
    pub toolchain: &'a Toolchain,
    pub fused: Fused,
    pub launches: &'a mut u64,
    /// `None` outside a loop.
    pub pace: Option<Pace<'a>>,
    /// With the plan's number of commands.
    pub watcher: Option<(Watcher<'a>, u64)>,
}

/// Sizes a loop's batches by how fast the device gets through them. Results don't depend on it.
pub(super) struct Pace<'a> {
    rounds: &'a Rounds,
    /// When the queue was last seen to move, and where it was then.
    since: Instant,
    position: Option<u64>,
    /// Commands of this run that have ended.
    passed: u64,
    poll: Option<Poll>,
    /// When it was asked to stop.
    stop: Option<Instant>,
    /// How long a frame then gets to end.
    patience: Duration,
}

impl<'a> Pace<'a> {
    pub fn new(rounds: &'a Rounds, patience: Duration) -> Self {
        Pace {
            rounds,
            since: Instant::now(),
            position: None,
            passed: 0,
            poll: Poll::start(),
            stop: None,
            patience,
        }
    }

    fn observe(&mut self, reached: u64) {
        let commands = reached.saturating_sub(self.position.unwrap_or(reached));
        if commands == 0 {
            return;
        }
        let took = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        (self.position, self.passed) = (Some(reached), self.passed + commands);
        let fits = |&size: &usize| took.mul_f64(size as f64 / commands as f64) <= BATCH_TIME;
        let size = BATCH_SIZES.into_iter().find(fits).unwrap_or(1);
        // Shrinking takes strong evidence, since a new size means new graphs.
        let now = self.rounds.batch.load(Relaxed).max(1);
        if size < now && took > 10 * BATCH_TIME {
            self.rounds.batch.store(size, Relaxed);
        } else if size > now && 2 * commands >= now as u64 {
            // A step at a time, since a few quick commands say little of those that follow.
            self.rounds.batch.store(8 * now, Relaxed);
        }
    }
}

impl Sink for Executor<'_> {
    fn batch_size(&self) -> usize {
        if self.links.is_watched() {
            // So that a loop's count stands at the round with the fault.
            return 1;
        }
        self.pace.as_ref().map_or(EAGER_BATCH, |pace| pace.rounds.batch.load(Relaxed).max(1))
    }

    fn is_set(&mut self, buffer: BufferId, place: Place) -> Result<bool> {
        check_for_interrupt()?;
        let (link, mut flag) =
            (self.links.get(place.driver().unwrap_or(Driver::OpenCl))?, [0u8; 4]);
        link.download(
            self.store.get(buffer, place)?,
            0,
            &Layout::own(&DType::BYTE),
            &mut (&mut flag).into(),
        )?;
        Ok(flag != [0; 4])
    }

    fn submit(&mut self, batch: &[Command], resources: &Resources) -> Result<()> {
        let timelines = || self.links.open().map(|link| &link.timeline);
        if let Some(pace) = &mut self.pace {
            pace.position
                .get_or_insert_with(|| timelines().map(|timeline| timeline.advance(0)).sum());
        }
        let (links, store, toolchain) = (self.links, self.store, self.toolchain);
        let run = |commands: &[Command], recurs| match links.tracer.is_on() {
            true => execute_timed(commands, links, store, resources),
            false => execute(commands, links, store, recurs),
        };
        match links.is_watched() {
            true => Checked { links, store, resources }.execute(batch, &|one| run(one, false))?,
            false => {
                let fused = self.pace.is_some().then_some(&mut self.fused);
                self.tuner.execute(batch, Setting { links, store, toolchain, fused, run: &run })?
            }
        }
        *self.launches +=
            batch.iter().filter(|c| matches!(c, Command::Launch(_) | Command::Shade(_))).count()
                as u64;
        if timelines().map(|timeline| timeline.unfenced()).sum::<u64>()
            >= self.batch_size().min(EAGER_BATCH) as u64
        {
            // A loop's batches are sized to be short.
            let mut busy = timelines().filter(|timeline| timeline.unfenced() > 0);
            busy.try_for_each(|timeline| timeline.throttle(BATCHES_AHEAD, self.pace.is_none()))?;
        }
        let Some(pace) = &mut self.pace else { return Ok(()) };
        pace.observe(timelines().map(|timeline| timeline.reached()).sum());
        if pace.poll.iter_mut().try_for_each(Poll::check).is_err()
            && pace.stop.replace(Instant::now()).is_some()
        {
            // Whoever asks twice doesn't want to wait.
            return Err(interrupted());
        }
        if let Some((watch, total)) = &mut self.watcher
            && watch((pace.passed as f64 / (*total).max(1) as f64).min(1.0)).is_break()
        {
            pace.stop.get_or_insert_with(Instant::now);
        }
        match pace.stop {
            Some(asked) if !pace.rounds.are_frames || asked.elapsed() >= pace.patience => {
                Err(interrupted())
            }
            _ => Ok(()),
        }
    }

    fn after_frame(&mut self) -> Result<()> {
        self.pace.as_ref().and_then(|pace| pace.stop).map_or(Ok(()), |_| Err(interrupted()))
    }
}
