//! Work that no one engine can run: its loops are unrolled here, into stretches that one can.

use super::{Action, Rounds, Step};
use crate::error::Result;
use std::any::Any;
use std::sync::Arc;

/// Who carries out a step.
#[derive(Clone)]
pub(crate) enum Venue {
    /// Whoever has its buffers.
    Any,
    /// One of a workspace's queues.
    Lane(usize),
    /// The front door itself, which knows what this is.
    Host(Arc<dyn Any + Send + Sync>),
}

impl Venue {
    /// `None` if they need several, or the host.
    pub fn of(steps: &[Step]) -> Option<Venue> {
        let mut common = Some(Venue::Any);
        Step::for_each(steps, &mut |step| {
            common = match (common.take(), &step.venue) {
                (_, Venue::Host(_)) | (None, _) => None,
                (so_far, Venue::Any) => so_far,
                (Some(Venue::Lane(earlier)), Venue::Lane(lane)) if earlier != *lane => None,
                (_, lane) => Some(lane.clone()),
            }
        });
        common
    }
}

/// The counts of the loops that have been unrolled around some steps.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    pub frame: Option<u64>,
    pub step: Option<u64>,
}

impl Moment {
    /// `steps` within loops of one round that have these counts.
    pub fn around(self, steps: &[Step]) -> Arc<[Step]> {
        let once = |body, (done, rounds): (u64, Rounds)| {
            rounds.set_done(done);
            Arc::from([Step::from(Action::Repeat { times: 1, rounds: rounds.into(), body })])
        };
        let loops = [
            self.step.map(|step| (step, Rounds::default())),
            self.frame.map(|frame| (frame, Rounds::frames())),
        ];
        loops.into_iter().flatten().fold(steps.into(), once)
    }
}

/// Shows `visit` each stretch of `steps` that has one venue, in order.
pub(crate) fn walk(
    steps: &[Step],
    moment: Moment,
    visit: &mut impl FnMut(&[Step], Venue, Moment) -> Result<()>,
) -> Result<()> {
    let venue = |step| Venue::of(std::slice::from_ref(step));
    let are_together = |a, b| matches!((venue(a), venue(b)), (Some(Venue::Lane(a)), Some(Venue::Lane(b))) if a == b);
    let mut rest = steps;
    while let [first, ..] = rest {
        let count = 1 + rest[1..].iter().take_while(|next| are_together(first, next)).count();
        match (venue(first), &first.action) {
            (Some(venue), _) => visit(&rest[..count], venue, moment)?,
            _ if matches!(first.venue, Venue::Host(_)) => {
                visit(&rest[..1], first.venue.clone(), moment)?
            }
            (None, Action::Repeat { times, rounds, body }) => {
                for _ in 0..*times {
                    let (step, frame) =
                        (Some(rounds.done()), rounds.are_frames.then(|| rounds.done()));
                    rounds.begin_one();
                    walk(body, Moment { frame: frame.or(moment.frame), step }, visit)?;
                    rounds.count_one();
                }
            }
            (None, Action::Every { frames, body })
                if moment.frame.unwrap_or(0).is_multiple_of(*frames) =>
            {
                walk(body, moment, visit)?
            }
            (None, _) => {}
        }
        rest = &rest[count..];
    }
    Ok(())
}
