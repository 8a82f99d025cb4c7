//! Recorded work.

use super::Workspace;
use crate::engine::{Event, Watcher};
use crate::error::{Error, Result};
use crate::plan::{Action, Rounds, Step};
use std::sync::Arc;

/// How deep loops may nest.
pub(crate) const MAX_LOOP_DEPTH: usize = 16;

#[derive(Default)]
pub(super) struct Recording {
    pub steps: Vec<Step>,
    /// Of the loops within it.
    depth: usize,
}

/// Recorded work, to be run many times.
///
/// Each run sees the workspace's current buffers and `params`; values that were passed to a
/// launch directly stay as they were.
#[derive(Clone)]
pub struct Loop {
    body: Arc<[Step]>,
    depth: usize,
    rounds: Arc<Rounds>,
    workspace: Arc<()>,
}

impl Workspace {
    /// Records the launches, swaps, copies, fills and loops of `body`; none of them runs yet.
    pub fn record<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<Loop> {
        self.start_recording();
        let result = body(self);
        let recorded = self.stop_recording();
        result.and(recorded)
    }

    /// Starts what [`record`](Self::record) does, for callers that can't pass a closure.
    pub fn start_recording(&mut self) {
        self.recordings.push(Recording::default());
    }

    /// Ends the latest recording.
    pub fn stop_recording(&mut self) -> Result<Loop> {
        let Recording { steps, depth } =
            self.recordings.pop().ok_or_else(|| Error::argument("nothing is being recorded"))?;
        if depth >= MAX_LOOP_DEPTH {
            return Err(Error::argument(format!("loops nest more than {MAX_LOOP_DEPTH} deep")));
        }
        Ok(Loop {
            body: steps.into(),
            depth: depth + 1,
            rounds: Arc::default(),
            workspace: self.identity.clone(),
        })
    }
}

impl Loop {
    /// Queues `times` rounds. While another loop is being recorded, this one becomes part of it.
    pub fn run(&self, owner: &mut impl AsMut<Workspace>, times: u64) -> Result<Event> {
        self.start(owner.as_mut(), times, None)
    }

    /// [`run`](Self::run), reporting progress to `watcher`, which may stop it.
    pub fn run_watched(
        &self,
        owner: &mut impl AsMut<Workspace>,
        times: u64,
        watcher: Watcher,
    ) -> Result<Event> {
        self.start(owner.as_mut(), times, Some(watcher))
    }

    /// How many rounds it has run: the value of `iStep` in the next one.
    pub fn rounds(&self) -> u64 {
        self.rounds.done()
    }

    fn start(
        &self,
        workspace: &mut Workspace,
        times: u64,
        watcher: Option<Watcher>,
    ) -> Result<Event> {
        if !Arc::ptr_eq(&self.workspace, &workspace.identity) {
            return Err(Error::argument("this loop was recorded in another workspace or runner"));
        }
        if let Some(outer) = workspace.recordings.last_mut() {
            outer.depth = outer.depth.max(self.depth);
        }
        workspace.perform(
            Action::Repeat { times, rounds: self.rounds.clone(), body: self.body.clone() },
            watcher,
        )
    }
}

impl std::fmt::Debug for Loop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Loop({} steps, {} rounds run)", self.body.len(), self.rounds())
    }
}
