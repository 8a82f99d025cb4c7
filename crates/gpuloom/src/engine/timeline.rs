//! How far a queue has come. Positions cost nothing; the driver is asked only when someone wants
//! to know.

use super::interrupt::Poll;
use super::suspects::Suspects;
use crate::backend::{Backend, Fence};
use crate::error::{Error, Result};
use crate::plan::Command;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const MANY_COMMANDS: u64 = 8;
const BRIEF: Duration = Duration::from_micros(150);
const LONGEST_NAP: Duration = Duration::from_millis(5);

static ALL: Mutex<Vec<Weak<Timeline>>> = Mutex::new(Vec::new());

/// Waits for every queue of the process.
pub(crate) fn finish_everything() -> Result<()> {
    let all: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
    all.iter()
        .filter(|timeline| timeline.now().pending().is_some())
        .try_for_each(|timeline| timeline.finish())
}

pub(super) struct Timeline {
    pub backend: Box<dyn Backend>,
    queued: AtomicU64,
    reached: AtomicU64,
    /// Oldest first.
    fences: Mutex<VecDeque<(u64, Arc<dyn Fence>)>>,
    suspects: Mutex<Suspects>,
}

impl Timeline {
    pub fn new(backend: Box<dyn Backend>) -> Arc<Timeline> {
        let timeline = Arc::new(Timeline {
            backend,
            queued: 0.into(),
            reached: 0.into(),
            fences: Mutex::default(),
            suspects: Mutex::default(),
        });
        let mut all = ALL.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&timeline));
        timeline
    }

    /// [`Self::advance`] for commands that may fault.
    pub fn advance_past(&self, commands: &[Command]) -> u64 {
        let position = self.advance(commands.iter().map(Command::weight).sum());
        self.suspects.lock().note(commands, position);
        position
    }

    /// Says which passes a fault of the device may have come from.
    pub fn blame(&self, error: Error) -> Error {
        self.suspects.lock().blame(error, self.reached())
    }

    /// To be called after queueing work. Returns the new position.
    pub fn advance(&self, commands: usize) -> u64 {
        self.queued.fetch_add(commands as u64, SeqCst) + commands as u64
    }

    pub fn now(self: &Arc<Self>) -> Event {
        Event { timeline: Some(self.clone()), position: self.queued.load(SeqCst), more: None }
    }

    /// Commands queued since the last fence, or since the queue was last seen to be idle.
    pub fn unfenced(&self) -> u64 {
        let fenced = self.fences.lock().back().map_or(0, |fence| fence.0);
        self.queued.load(SeqCst).saturating_sub(fenced.max(self.reached()))
    }

    pub fn reached(&self) -> u64 {
        self.reached.load(SeqCst)
    }

    /// The first fence at or after `position`, which is placed now if there is none.
    fn fence_for(&self, position: u64) -> Result<(u64, Arc<dyn Fence>)> {
        let mut fences = self.fences.lock();
        if let Some(fence) = fences.iter().find(|fence| fence.0 >= position) {
            return Ok(fence.clone());
        }
        let fence = (
            self.queued.load(SeqCst),
            Arc::from(self.backend.fence().map_err(|error| self.blame(error))?),
        );
        fences.push_back(fence.clone());
        Ok(fence)
    }

    /// Places a fence, and waits until at most `ahead` are outstanding. This bounds the driver's
    /// memory however long a loop runs.
    pub fn throttle(self: &Arc<Self>, ahead: usize, may_be_long: bool) -> Result<()> {
        self.fence_for(self.queued.load(SeqCst))?;
        let oldest = self.fences.lock().iter().rev().nth(ahead).map(|fence| fence.0);
        let event =
            Event { timeline: Some(self.clone()), position: oldest.unwrap_or(0), more: None };
        if may_be_long { event.wait() } else { event.wait_to_the_end() }
    }

    pub fn finish(&self) -> Result<()> {
        let position = self.queued.load(SeqCst);
        self.backend.finish().map(|()| self.passed(position)).map_err(|error| self.blame(error))
    }

    fn passed(&self, position: u64) {
        self.reached.fetch_max(position, SeqCst);
        self.fences.lock().retain(|fence| fence.0 > position);
    }
}

/// The end of a launch, and of all that was queued before it.
#[derive(Clone, Default)]
pub struct Event {
    /// `None` if nothing was queued.
    timeline: Option<Arc<Timeline>>,
    position: u64,
    more: Option<Arc<More>>,
}

enum More {
    /// Before and after the launch.
    Stamps([Box<dyn Fence>; 2]),
    /// It also stands for these, on other queues.
    Events(Vec<Event>),
}

impl Event {
    /// The end of them all.
    pub(crate) fn all(events: Vec<Event>) -> Event {
        Event { more: Some(More::Events(events).into()), ..Event::default() }
    }

    pub(super) fn between(self, stamps: [Box<dyn Fence>; 2]) -> Event {
        Event { more: Some(More::Stamps(stamps).into()), ..self }
    }

    fn others(&self) -> &[Event] {
        if let Some(More::Events(events)) = self.more.as_deref() { events } else { &[] }
    }

    /// Waits for it, and returns the device's time for its launch, on a queue that is `timed`.
    pub fn seconds(&self) -> Result<f64> {
        let Some(More::Stamps([start, end])) = self.more.as_deref() else {
            return Err(Error::argument(
                "only a launch on a queue that was made with `timed` has a time",
            ));
        };
        self.wait().and_then(|()| end.wait()).and_then(|()| end.seconds_since(&**start))
    }

    /// Gives it a fence of its own, so that waiting for it doesn't mean waiting for later work.
    pub(super) fn mark(&self) -> Result<()> {
        const MOST_OPEN: usize = 256;
        self.pending().map_or(Ok(()), |timeline| timeline.throttle(MOST_OPEN, true))
    }

    /// Holds back later work on `timeline`: on the device, if its driver can.
    pub(super) fn precede(&self, timeline: &Arc<Timeline>) -> Result<()> {
        self.others().iter().try_for_each(|other| other.precede(timeline))?;
        let Some(own) = self.pending().filter(|_| !self.is_on(timeline)) else { return Ok(()) };
        if timeline.backend.wait_for(&*own.fence_for(self.position)?.1)? {
            timeline.advance(1);
            return Ok(());
        }
        self.wait()
    }

    /// Waits for it. A fault in the work before it is reported here.
    pub fn wait(&self) -> Result<()> {
        self.others().iter().try_for_each(Event::wait)?;
        self.wait_if_long().and_then(|()| self.wait_to_the_end())
    }

    /// Spins for as long as falling asleep and being woken would take.
    pub(super) fn wait_briefly(&self) -> Result<()> {
        let started = Instant::now();
        while !self.done()? && started.elapsed() < BRIEF {
            std::thread::yield_now();
        }
        Ok(())
    }

    pub(super) fn wait_to_the_end(&self) -> Result<()> {
        self.check(|fence| fence.wait().map(|()| true)).map(drop)
    }

    /// If many commands are outstanding and the process can be interrupted, waits by polling.
    pub(super) fn wait_if_long(&self) -> Result<()> {
        let is_far = |timeline: &&Arc<Timeline>| {
            self.position.saturating_sub(timeline.reached()) >= MANY_COMMANDS
        };
        let Some((timeline, mut poll)) = self.pending().filter(is_far).zip(Poll::start()) else {
            return Ok(());
        };
        let started = Instant::now();
        while !self.done()? {
            poll.check()?;
            // A GPU's driver would spin too; a CPU device needs the core.
            let waited = started.elapsed();
            if timeline.backend.shares_host_memory() || waited > LONGEST_NAP {
                std::thread::sleep((waited / 32).min(LONGEST_NAP));
            }
        }
        Ok(())
    }

    /// Whether it has happened.
    pub fn done(&self) -> Result<bool> {
        let own = self.check(|fence| fence.is_passed());
        self.others().iter().try_fold(own?, |all, other| Ok(all && other.done()?))
    }

    fn check(&self, is_passed: impl FnOnce(&dyn Fence) -> Result<bool>) -> Result<bool> {
        let Some(timeline) = self.pending() else { return Ok(true) };
        let (position, fence) = timeline.fence_for(self.position)?;
        Ok(is_passed(&*fence)
            .map_err(|error| timeline.blame(error))?
            .then(|| timeline.passed(position))
            .is_some())
    }

    fn pending(&self) -> Option<&Arc<Timeline>> {
        self.timeline.as_ref().filter(|timeline| timeline.reached() < self.position)
    }

    /// Whether work queued on `timeline` from now on is known to come after it.
    pub(super) fn precedes_work_on(&self, timeline: &Arc<Timeline>) -> bool {
        self.pending().is_none() || self.is_on(timeline)
    }

    pub(super) fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        self.timeline.as_ref().is_some_and(|own| Arc::ptr_eq(own, timeline))
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Event({})", self.position)
    }
}
