//! A stream that gathers quick successions of launches, so that they can go as graphs.
//!
//! The driver takes about 3 µs for a launch. A caller who makes them faster than that would wait
//! for it, so such launches are held back until a fence, a transfer or a pause, and then treated
//! like a loop's batch.

use super::device::Device;
use super::graph::Graphs;
use super::in_use::InUse;
use super::operation::{self, Operation};
use super::program::{Function, loads};
use super::status::{Handle, Status, made};
use crate::backend::Memories;
use crate::error::{Error, Result};
use crate::plan::Command;
use cudarc::driver::sys;
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// Launches that are held back go out after a pause this long.
const PAUSE: Duration = Duration::from_micros(60);

pub(super) struct Stream {
    pub device: &'static Device,
    handle: Handle<sys::CUstream>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: Vec<Operation>,
    burst: Burst,
    /// Another library may count on every launch being on the stream already.
    is_exposed: bool,
    graphs: Graphs,
    in_use: InUse<Function>,
    /// Sends held launches once the caller pauses. Started by the first burst.
    timer: Option<Thread>,
    /// What went wrong on the timer's thread, for the next call to report.
    fault: Option<Error>,
}

/// Tells launches in quick succession from occasional ones.
#[derive(Default)]
struct Burst {
    score: u8,
    last: Option<Instant>,
}

impl Burst {
    const GAP: Duration = Duration::from_micros(4);

    /// One slow gap doesn't end a long burst, as it may be a wait for the device.
    fn continues_at(&mut self, now: Instant) -> bool {
        let is_quick = self.last.is_some_and(|last| now - last < Self::GAP);
        self.score = if is_quick { (self.score + 1).min(16) } else { self.score.saturating_sub(8) };
        self.score >= 4
    }
}

impl Stream {
    /// The stream keeps order with the legacy default stream, on which CuPy and PyTorch work.
    pub fn new(device: &'static Device) -> Result<Arc<Stream>> {
        let (_entered, flags) = (device.enter()?, sys::CUstream_flags::CU_STREAM_DEFAULT as u32);
        // SAFETY: the out-pointer is valid.
        let handle = unsafe { made("create a stream", |out| sys::cuStreamCreate(out, flags))? };
        Ok(Arc::new(Stream { device, handle: Handle(handle), state: Mutex::default() }))
    }

    pub fn submit(
        self: &Arc<Self>,
        commands: &[Command],
        memories: &dyn Memories,
        recurs: bool,
    ) -> Result<()> {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        let may_wait = !recurs && !state.is_exposed && state.burst.continues_at(now);
        if !may_wait {
            self.send_held(state, true)?;
        }
        let earlier = state.held.len();
        commands
            .iter()
            .try_for_each(|command| operation::lower(command, memories, &mut state.held))?;
        if may_wait
            && !state.held[earlier..].iter().any(Operation::prints)
            && self.wake_timer(state, earlier == 0)
        {
            state.burst.last = Some(now);
            return Ok(());
        }
        let result = self.send_held(state, recurs);
        state.burst.last = Some(Instant::now());
        result
    }

    pub fn expose(&self) {
        self.state.lock().is_exposed = true;
    }

    /// Runs `queue` on the stream, after all that has been submitted.
    pub fn then<T>(&self, queue: impl FnOnce(sys::CUstream) -> Result<T>) -> Result<T> {
        self.send_held(&mut self.state.lock(), true)?;
        let _entered = self.device.enter()?;
        queue(self.handle.0)
    }

    /// [`Self::then`] for a fence, whose faults may go unheard, and so are kept for the next call.
    pub fn then_mark<T>(&self, queue: impl FnOnce(sys::CUstream) -> Result<T>) -> Result<T> {
        self.then(queue).inspect_err(|fault| self.state.lock().fault = Some(fault.clone()))
    }

    /// Waits even after a fault, since callers then free what queued work may be using.
    pub fn finish(&self) -> Result<()> {
        let (sent, finished): (_, SmallVec<_, 8>) = {
            let state = &mut *self.state.lock();
            state.burst = Burst::default();
            (self.send_held(state, true), state.in_use.release(loads()).collect())
        };
        let waited = self.device.enter().and_then(|_entered| synchronize(self.handle.0));
        drop(finished);
        sent.and(waited)
    }

    fn send_held(&self, state: &mut State, may_recur: bool) -> Result<()> {
        let State { held, graphs, in_use, fault, .. } = state;
        let earlier = fault.take().map_or(Ok(()), Err);
        if held.is_empty() {
            return earlier;
        }
        let (_entered, context, stream) =
            (self.device.enter()?, self.device.context()?, self.handle.0);
        // A wait that fails has met a lasting fault, which the next call meets too.
        if in_use.is_crowded(loads()) && synchronize(stream).is_ok() {
            in_use.release(loads()).for_each(drop);
        }
        held.iter().filter_map(Operation::function).for_each(|function| in_use.keep(function));
        let tries_graph = may_recur && !held.iter().any(Operation::prints);
        let replayed = match tries_graph {
            // SAFETY: the stream's context is current.
            true => unsafe { graphs.launch(held, context, stream) },
            false => Ok(false),
        };
        let is_replayed = matches!(replayed, Ok(true));
        let mut result = replayed.map(drop);
        for operation in held.iter().filter(|_| !is_replayed) {
            // The planner counts on every fill and copy, even after a launch that was refused.
            if result.is_ok() || operation.function().is_none() {
                // SAFETY: as above.
                let queued = unsafe { operation.enqueue(stream) };
                result = result
                    .and(queued)
                    .and_then(|()| if operation.prints() { print(stream) } else { Ok(()) });
            }
        }
        held.clear();
        earlier.and(result)
    }

    /// Returns whether there is a timer.
    fn wake_timer(self: &Arc<Self>, state: &mut State, may_sleep: bool) -> bool {
        if state.timer.is_none() {
            let stream = Arc::downgrade(self);
            let started = thread::Builder::new()
                .name("gpuloom-timer".into())
                .spawn(|| send_after_pauses(stream));
            state.timer = started.ok().map(|timer| timer.thread().clone());
        }
        state.timer.iter().filter(|_| may_sleep).for_each(Thread::unpark);
        state.timer.is_some()
    }
}

fn send_after_pauses(stream: Weak<Stream>) {
    loop {
        thread::sleep(PAUSE);
        let Some(stream) = stream.upgrade() else { return };
        let mut state = stream.state.lock();
        if state.burst.last.is_some_and(|last| last.elapsed() < PAUSE) {
            continue;
        }
        state.fault = stream.send_held(&mut state, true).err();
        drop(state);
        drop(stream);
        thread::park();
    }
}

fn synchronize(stream: sys::CUstream) -> Result<()> {
    // SAFETY: callers pass their own stream, whose context is current.
    unsafe { sys::cuStreamSynchronize(stream) }.during("finish queued work")
}

/// The driver prints when the host waits, from a buffer that later launches would overwrite.
fn print(stream: sys::CUstream) -> Result<()> {
    synchronize(stream)?;
    // SAFETY: null means every stream of the C library.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    Ok(())
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.finish();
        if let Ok(_entered) = self.device.enter() {
            std::mem::take(self.state.get_mut()).timer.iter().for_each(Thread::unpark);
            // SAFETY: the stream is ours, and idle.
            unsafe { sys::cuStreamDestroy_v2(self.handle.0) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_launches_in_quick_succession_are_held_back() {
        let held = |gaps: &[u64]| {
            let (mut burst, mut now) = (Burst::default(), Instant::now());
            let launch = |&gap: &u64| {
                now += Duration::from_micros(gap);
                let is_held = burst.continues_at(now);
                burst.last = Some(now);
                if is_held { 'H' } else { '.' }
            };
            gaps.iter().map(launch).collect::<String>()
        };
        assert_eq!(held(&[1; 6]), "....HH");
        assert_eq!(held(&[[1, 1, 30]; 4].concat()), ".".repeat(12));
        assert!(held(&[&[1; 20][..], &[500, 1, 500, 500]].concat()).ends_with("HHHH.."));
    }
}
