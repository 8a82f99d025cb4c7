//! Passes that are split among devices and ranks. Every rank keeps the whole state, and gets each
//! such pass's results.

use super::Pipeline;
use crate::args::{Arg, Args, Given, InOutBuffer};
use crate::cluster::Topic;
use crate::data::Array;
use crate::engine::{Watcher, check_for_interrupt, interrupted, is_particular};
use crate::error::{Error, Result};
use crate::plan::{Action, FRAMES_PER_SECOND, Moment, Operand, Rounds, Step, Venue, walk};
use crate::source::Source;
use crate::split::{Split, SplitOptions, check_kernel};
use parking_lot::Mutex;
use std::sync::Arc;

/// A pass's `Split`, which is built when it first runs.
pub(super) type Lazy = Mutex<Option<Split>>;

/// Refuses split passes that no `Split` would take, even where there is one device.
pub(super) fn check(steps: &[Step]) -> Result<()> {
    let mut result = Ok(());
    Step::for_each(steps, &mut |step| {
        if let (Venue::Host(_), Action::Launch { kernel, .. }, Ok(())) =
            (&step.venue, &step.action, &result)
        {
            result = check_kernel(&kernel.signature);
        }
    });
    result
}

impl Pipeline {
    /// Runs `times` rounds of `body`, which `rounds` counts as frames.
    pub(super) fn run_frames(
        &mut self,
        body: Arc<[Step]>,
        times: u64,
        rounds: Arc<Rounds>,
        watcher: Watcher,
    ) -> Result<()> {
        let is_spread = || {
            self.options.cluster.is_some()
                || !is_particular(self.options.device.as_deref()) && crate::devices().len() > 1
        };
        if Venue::of(&body).is_some() || !is_spread() {
            let frames = Action::Repeat { times, rounds, body };
            return self.engine.run(&[frames.into()], &self.steps.values, Some(watcher)).map(drop);
        }
        let frame = [Step::from(Action::Repeat { times: 1, rounds, body })];
        for done in 1..=times {
            let ran = walk(&frame, Moment::default(), &mut |steps, venue, moment| match venue {
                Venue::Host(lazy) => lazy
                    .downcast_ref()
                    .map_or(Ok(()), |lazy| self.run_split(lazy, &steps[0], moment)),
                _ => self.engine.run_at(steps, &self.steps.values, moment).map(drop),
            });
            ran.inspect_err(|_| self.options.cluster.iter().for_each(|cluster| cluster.leave()))?;
            check_for_interrupt()?;
            if watcher(done as f64 / times as f64).is_break() {
                return Err(interrupted());
            }
        }
        Ok(())
    }

    fn run_split(&mut self, lazy: &Lazy, step: &Step, moment: Moment) -> Result<()> {
        let Action::Launch { kernel, grid, operands } = &step.action else { return Ok(()) };
        let (options, params, mut lazy) = (&self.options, &kernel.signature.params, lazy.lock());
        let slot = &mut *lazy;
        let split = match slot {
            Some(split) => split,
            None => {
                let devices = options
                    .device
                    .iter()
                    .filter(|_| is_particular(options.device.as_deref()))
                    .cloned()
                    .collect();
                let options = SplitOptions {
                    kernel: Some(&kernel.signature.name),
                    devices,
                    cluster: options.cluster.clone(),
                    checked: options.checked,
                };
                slot.insert(Split::with(
                    Source::from(&kernel.unit.text).options(&kernel.unit.flags),
                    options,
                )?)
            }
        };
        let names: Vec<_> =
            operands.iter().zip(params).map(|(operand, param)| operand.name(param)).collect();
        let mut arrays: Vec<Option<Array>> = Vec::new();
        for (position, (name, param)) in names.iter().zip(params).enumerate() {
            let is_twice = |other: usize| {
                other != position && names[other] == *name && params[other].takes_buffer()
            };
            if param.takes_buffer() && param.may_write && (0..names.len()).any(is_twice) {
                return Err(step.blame(Error::pipeline(format!(
                    "a split pass that writes `{name}` can't take it twice"
                ))));
            }
            arrays.push(param.takes_buffer().then(|| self.engine.download(name, 0)).transpose()?);
        }
        let cluster = self.options.cluster.clone();
        let mut args = Args::default();
        for (((operand, param), name), array) in
            operands.iter().zip(params).zip(&names).zip(&mut arrays)
        {
            args = args.next(match (array, operand) {
                (Some(array), _) => match param.may_write && !param.is_const {
                    true => InOutBuffer::new(array).into(),
                    false => Arg::from(&*array),
                },
                (None, Operand::Implicit | Operand::Named(_)) => {
                    self.value_of(name, moment).map_err(|error| step.blame(error))?
                }
                (None, operand) => Arg(Given::Operand(operand.clone())),
            });
        }
        split.execute::<()>(grid.clone(), args).map_err(|error| step.blame(error))?;
        let written = names
            .iter()
            .zip(arrays)
            .zip(params)
            .filter(|(_, param)| param.may_write && !param.is_const);
        for (name, mut array) in written.filter_map(|((name, array), _)| Some((name, array?))) {
            match &cluster {
                Some(cluster) if cluster.rank() == 0 => {
                    cluster.broadcast(Topic::Split, array.as_bytes())?
                }
                Some(cluster) => {
                    array.as_bytes_mut().copy_from_slice(&cluster.receive(0, Topic::Split)?)
                }
                None => {}
            }
            self.engine.upload(name, &(&array).into(), 0)?;
        }
        Ok(())
    }

    fn value_of(&self, name: &str, Moment { frame, step }: Moment) -> Result<Arg<'static>> {
        let frame = frame.unwrap_or(0);
        Ok(match (self.steps.values.get(name), name) {
            (Some(value), _) => value.clone().into(),
            (None, "iStep") => step.unwrap_or(frame).into(),
            (None, "iFrame") => frame.into(),
            (None, "iTime") => (frame as f64 / FRAMES_PER_SECOND).into(),
            (None, "iTimeDelta") => (1.0 / FRAMES_PER_SECOND).into(),
            (None, _) => return Err(Error::pipeline(format!("a split pass can't take `{name}`"))),
        })
    }
}
