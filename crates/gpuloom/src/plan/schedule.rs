//! Unrolls a plan into batches of commands, with the moves that keep buffers current.
//!
//! Batches end only where a round of some loop ends, and at regular distances, so that a long
//! loop sends the same few batches again and again. That is what lets a backend replay them.

use super::bind::{FRAMES_PER_SECOND, Pass, fill_pattern};
use super::command::{Binding, Counter, Launch};
use super::{BufferId, Call, Command, Driver, Pattern, Place, Plan, Resources, Rounds, refusal};
use crate::data::Value;
use crate::error::{Error, Result};
use std::sync::Arc;

/// Whoever carries out the commands.
pub(crate) trait Sink {
    /// About how many commands a batch should hold.
    fn batch_size(&self) -> usize;

    /// An error ends the plan; the buffers are then as this batch leaves them.
    fn submit(&mut self, batch: &[Command]) -> Result<()>;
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

#[derive(Default, Clone, Copy)]
struct Clock {
    frame: u64,
    step: u64,
}

impl Scheduler<'_> {
    fn cut(&mut self) -> Result<()> {
        let result = if self.batch.is_empty() { Ok(()) } else { self.sink.submit(&self.batch) };
        self.batch.clear();
        result
    }

    fn passes(&mut self, passes: &[Pass], clock: Clock) -> Result<()> {
        for pass in passes {
            match *pass {
                Pass::Launch(ref launch) => self.launch(launch, clock)?,
                Pass::Swap(a, b) => self.resources.swap(a, b),
                Pass::Copy { driver, from, to } => {
                    let (from, to) = (self.resources.buffer(from), self.resources.buffer(to));
                    let bytes = self.resources[from].device_bytes();
                    if from != to && bytes > 0 {
                        self.resources[from].make_current(
                            from,
                            Place::Device(driver),
                            &mut self.batch,
                        );
                        self.resources[to].written_at(Place::Device(driver));
                        self.batch.push(Command::Copy {
                            driver,
                            from: (from, 0),
                            to: (to, 0),
                            bytes,
                        });
                    }
                }
                Pass::Fill { driver, slot, ref value } => {
                    let buffer = self.resources.buffer(slot);
                    let resource = &mut self.resources[buffer];
                    let pattern = fill_pattern(resource, value).map_err(Error::argument)?;
                    fill_commands(
                        driver,
                        buffer,
                        resource.device_bytes(),
                        &pattern,
                        &mut self.batch,
                    );
                    resource.written_at(Place::Device(driver));
                }
                Pass::Repeat { times, ref rounds, ref body } => {
                    self.repeat(times, rounds, body, clock)?
                }
                Pass::Every { frames, ref body } if clock.frame.is_multiple_of(frames) => {
                    self.passes(body, clock)?;
                }
                Pass::Every { .. } => {}
            }
        }
        Ok(())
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
            let step = rounds.done();
            let frame = if rounds.are_frames { step } else { outer.frame };
            if is_long && left_in_batch == 0 {
                let wanted = (self.sink.batch_size() as f64 / round_cost) as u64;
                left_in_batch = rounds_in_batch(wanted, frame, period);
            }
            self.passes(body, Clock { frame, step })?;
            rounds.count_one();
            left_in_batch = left_in_batch.saturating_sub(1);
            if is_long && left_in_batch == 0 {
                self.cut()?;
            } else if self.batch.is_empty() && (step + 1).is_multiple_of(1 << 16) {
                // Even a loop of nothing but swaps can be stopped.
                self.sink.submit(&[])?;
            }
        }
        if is_long { self.cut() } else { Ok(()) }
    }

    fn launch(&mut self, launch: &Arc<Launch>, clock: Clock) -> Result<()> {
        let signature = &launch.kernel.signature;
        let mut call =
            Call { launch: launch.clone(), buffers: <_>::default(), counts: <_>::default() };
        for (binding, param) in launch.bindings.iter().zip(&signature.params) {
            match *binding {
                Binding::Buffer { slot, place, .. } => {
                    let buffer = self.resources.buffer(slot);
                    self.resources[buffer].make_current(buffer, place, &mut self.batch);
                    call.buffers.push(buffer);
                }
                Binding::Counter(counter, scalar) => {
                    let value = match counter {
                        Counter::Step => Value::from(clock.step),
                        Counter::Frame => Value::from(clock.frame),
                        Counter::Time => Value::from(clock.frame as f64 / FRAMES_PER_SECOND),
                    };
                    let count = value.encode(&scalar.into());
                    call.counts.push(count.map_err(|why| refusal(signature, param, &why))?);
                }
                _ => {}
            }
        }
        for binding in &launch.bindings {
            if let Binding::Buffer { slot, place, may_write: true } = *binding {
                let buffer = self.resources.buffer(slot);
                self.resources[buffer].written_at(place);
            }
        }
        self.batch.push(Command::Launch(call));
        Ok(())
    }
}

/// How many commands one round of `passes` has, on average over the frames.
fn cost(passes: &[Pass]) -> f64 {
    let of = |pass: &Pass| match pass {
        Pass::Swap(..) => 0.0,
        Pass::Launch(_) | Pass::Copy { .. } | Pass::Fill { .. } => 1.0,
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

/// Drivers repeat only short patterns; a longer one is written once and then doubled.
fn fill_commands(
    driver: Driver,
    buffer: BufferId,
    bytes: usize,
    pattern: &[u8],
    commands: &mut Vec<Command>,
) {
    if bytes == 0 {
        return;
    }
    let fill = |offset, bytes, word| Command::Fill {
        driver,
        buffer,
        offset,
        bytes,
        pattern: Pattern::new(word),
    };
    let mut widths = [4, 2, 1].into_iter().filter(|&width| pattern.len().is_multiple_of(width));
    let widest = widths.next().unwrap_or(1);
    if pattern.chunks(widest).all(|word| *word == pattern[..widest]) {
        return commands.push(fill(0, bytes, &pattern[..widest]));
    }
    commands
        .extend(pattern.chunks(widest).enumerate().map(|(i, word)| fill(i * widest, widest, word)));
    let mut done = pattern.len();
    while done < bytes {
        let more = done.min(bytes - done);
        commands.push(Command::Copy { driver, from: (buffer, 0), to: (buffer, done), bytes: more });
        done += more;
    }
}
