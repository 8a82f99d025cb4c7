//! Unrolls a plan into batches of commands.
//!
//! Batches end only where a round of some loop ends, and at regular distances, so that a long
//! loop sends the same few batches again and again. That is what lets a backend replay them.

use super::bind::Pass;
use super::lower::lower;
use super::scope::Clock;
use super::{BufferId, Command, Place, Plan, Resources, Rounds};
use crate::error::Result;

/// Whoever carries out the commands.
pub(crate) trait Sink {
    /// About how many commands a batch should hold.
    fn batch_size(&self) -> usize;

    /// An error ends the plan; the buffers are then as this batch leaves them.
    fn submit(&mut self, batch: &[Command], resources: &Resources) -> Result<()>;

    /// Called where a pipeline's frame ends. An error ends the plan there.
    fn after_frame(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether the first four bytes of a buffer are other than zero, once all batches have run.
    fn is_set(&mut self, buffer: BufferId, place: Place) -> Result<bool>;
}

pub(crate) fn schedule(plan: &Plan, resources: &mut Resources, sink: &mut dyn Sink) -> Result<()> {
    let mut scheduler = Scheduler { resources, sink, batch: Vec::new() };
    let result = scheduler.passes(&plan.passes, Clock::default());
    // The table already counts on what is in the batch, so it is sent even after an error.
    result.and(scheduler.cut())
}

impl Plan {
    /// About how many commands it runs.
    pub fn commands(&self) -> u64 {
        cost(&self.passes).ceil() as u64
    }
}

struct Scheduler<'a> {
    resources: &'a mut Resources,
    sink: &'a mut dyn Sink,
    batch: Vec<Command>,
}

impl Scheduler<'_> {
    fn cut(&mut self) -> Result<()> {
        self.resources.hazards.guard(&mut self.batch);
        let result = if self.batch.is_empty() {
            Ok(())
        } else {
            self.sink.submit(&self.batch, self.resources)
        };
        self.batch.clear();
        result
    }

    fn passes(&mut self, passes: &[Pass], clock: Clock) -> Result<()> {
        for pass in passes {
            match *pass {
                Pass::Repeat { times, ref rounds, ref body } => {
                    self.repeat(times, rounds, body, clock)?
                }
                Pass::Every { frames, ref body } if clock.frame.is_multiple_of(frames) => {
                    self.passes(body, clock)?
                }
                _ => lower(pass, clock, self.resources, &mut self.batch)?,
            }
        }
        Ok(())
    }

    fn holds(&mut self, rounds: &Rounds) -> Result<bool> {
        let Some(name) = &rounds.condition else { return Ok(true) };
        self.cut()?;
        let buffer = self.resources.id(name)?;
        self.resources[buffer]
            .current
            .first()
            .map_or(Ok(false), |&place| self.sink.is_set(buffer, place))
    }

    fn repeat(&mut self, times: u64, rounds: &Rounds, body: &[Pass], outer: Clock) -> Result<()> {
        let round_cost = cost(body).max(f64::MIN_POSITIVE);
        // A loop that fits in a batch is left to be cut by the loop around it.
        let is_long = times as f64 * round_cost > self.sink.batch_size() as f64;
        let period = if rounds.are_frames { period(body) } else { 1 };
        if is_long {
            self.cut()?;
        }
        let mut left_in_batch = 0;
        for _ in 0..times {
            if !self.holds(rounds)? {
                break;
            }
            let step = rounds.done();
            let frame = if rounds.are_frames { step } else { outer.frame };
            if is_long && left_in_batch == 0 {
                let wanted = (self.sink.batch_size() as f64 / round_cost) as u64;
                left_in_batch = rounds_in_batch(wanted, frame, period);
            }
            rounds.begin_one();
            self.passes(
                body,
                Clock { frame, step: if rounds.is_unseen { outer.step } else { step } },
            )?;
            rounds.count_one();
            left_in_batch = left_in_batch.saturating_sub(1);
            if is_long && left_in_batch == 0 {
                self.cut()?;
            } else if self.batch.is_empty() && (step + 1).is_multiple_of(1 << 16) {
                // Even a loop of nothing but swaps can be stopped.
                self.sink.submit(&[], self.resources)?;
            }
            if rounds.are_frames {
                self.sink.after_frame()?;
            }
        }
        if is_long { self.cut() } else { Ok(()) }
    }
}

/// How many commands one round of `passes` has, on average over the frames.
fn cost(passes: &[Pass]) -> f64 {
    let of = |pass: &Pass| match pass {
        Pass::Swap(..) => 0.0,
        Pass::Launch(_) | Pass::Shade(_) | Pass::Copy { .. } | Pass::Fill { .. } => 1.0,
        Pass::Repeat { rounds, body, .. } if rounds.condition.is_some() => cost(body),
        Pass::Repeat { times, body, .. } => *times as f64 * cost(body),
        Pass::Every { frames, body } => cost(body) / *frames as f64,
    };
    passes.iter().map(of).sum()
}

/// After how many frames the same passes are due again.
fn period(passes: &[Pass]) -> u64 {
    let lcm = |a: u64, b: u64| {
        let (mut x, mut y) = (a, b);
        while y != 0 {
            (x, y) = (y, x % y);
        }
        (a / x).saturating_mul(b)
    };
    passes.iter().fold(1, |so_far, pass| match pass {
        Pass::Every { frames, body } => lcm(lcm(so_far, *frames), period(body)),
        Pass::Repeat { body, .. } => lcm(so_far, period(body)),
        _ => so_far,
    })
}

/// Close to `wanted`, but ending where a period does. An even count undoes a round's swaps.
fn rounds_in_batch(wanted: u64, frame: u64, period: u64) -> u64 {
    let wanted = if wanted > 2 { wanted & !1 } else { wanted.max(1) };
    let to_next_period = period - frame % period;
    match wanted.checked_sub(to_next_period) {
        Some(beyond) => to_next_period + beyond / period * period,
        None => wanted,
    }
}
