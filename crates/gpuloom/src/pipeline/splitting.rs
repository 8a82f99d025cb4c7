//! Passes that are split among devices and ranks. Every rank keeps the whole state, and gets each
//! such pass's results.

use super::Pipeline;
use crate::args::{Arg, Args, Given, InOutBuffer};
use crate::cluster::Topic;
use crate::data::{Array, DType, Value};
use crate::engine::{Watcher, check_for_interrupt, interrupted, is_particular};
use crate::error::{Error, Faults, Result};
use crate::plan::{Action, Kernel, Moment, Operand, Rounds, Step, Typing, Venue, walk};
use crate::source::{Param, ParamKind, Source};
use crate::split::{Split, SplitOptions, check_kernel};
use parking_lot::Mutex;
use std::sync::Arc;

/// A pass's `Split`, which is built when it first runs.
pub(super) type Lazy = Mutex<Option<Split>>;

/// Refuses split passes that no `Split` would take, even where there is one device.
pub(super) fn check(steps: &[Step]) -> Result<()> {
    let mut faults = Faults::default();
    Step::for_each(steps, &mut |step| {
        if let (Venue::Host(_), Action::Launch { kernel, operands, .. }) =
            (&step.venue, &step.action)
        {
            let checked =
                check_kernel(&kernel.signature).and_then(|()| check_buffers(kernel, operands));
            faults.keep(checked.map_err(|error| step.blame(error)));
        }
    });
    faults.finish()
}

fn check_buffers(kernel: &Kernel, operands: &[Operand]) -> Result<()> {
    let params = operands.iter().zip(&kernel.signature.params);
    let buffers = params.filter(|(_, param)| param.takes_buffer());
    let uses: Vec<_> = buffers.map(|(given, param)| (given.name(param), param.may_write)).collect();
    let is_twice = |name| uses.iter().filter(|other| other.0 == name).count() > 1;
    match uses.iter().find(|&&(name, writes)| writes && is_twice(name)) {
        Some((name, _)) => Err(Error::pipeline(format!(
            "a split pass that may write `{name}` can't take it twice"
        ))),
        None => Ok(()),
    }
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
        let split = &mut *lazy.lock();
        let split = match split {
            Some(split) => split,
            None => split.insert(self.split_for(kernel)?),
        };
        let given = || operands.iter().zip(&kernel.signature.params);
        let contents = |(operand, param): (&Operand, &Param)| {
            param.takes_buffer().then(|| self.contents_for(operand.name(param), param)).transpose()
        };
        let mut arrays = given().map(contents).collect::<Result<Vec<_>>>()?;
        let mut args = Args::default();
        for ((operand, param), array) in given().zip(&mut arrays) {
            args = args.next(match (array, operand) {
                (Some(array), _) => match param.may_write {
                    true => InOutBuffer::new(array).into(),
                    false => Arg::from(&*array),
                },
                (None, Operand::Implicit | Operand::Named(_)) => {
                    self.value_for(operand.name(param), param, moment)?.into()
                }
                (None, operand) => Arg(Given::Operand(operand.clone())),
            });
        }
        split.execute::<()>(grid.clone(), args).map_err(|error| step.blame(error))?;
        for ((operand, param), array) in given().zip(arrays) {
            let Some(mut array) = array.filter(|_| param.may_write) else { continue };
            match &self.options.cluster {
                Some(cluster) if cluster.rank() == 0 => {
                    cluster.broadcast(Topic::Split, array.as_bytes())?
                }
                Some(cluster) => {
                    array.as_bytes_mut().copy_from_slice(&cluster.receive(0, Topic::Split)?)
                }
                None => {}
            }
            match param.kind {
                ParamKind::Pointer(None) => {
                    self.engine.upload_bytes(operand.name(param), array.as_bytes())
                }
                _ => self.engine.upload(operand.name(param), &(&array).into(), 0),
            }?;
        }
        Ok(())
    }

    fn split_for(&self, kernel: &Kernel) -> Result<Split> {
        let named = self.options.device.clone().filter(|device| is_particular(Some(device)));
        let options = SplitOptions {
            kernel: Some(&kernel.signature.name),
            devices: Vec::from_iter(named),
            cluster: self.options.cluster.clone(),
            checked: self.options.checked,
        };
        Split::with(Source::from(&kernel.unit.text).options(&kernel.unit.flags), options)
    }

    /// A `void` pointer sees the device's bytes, padding and all. A `Split` would convert a `void`
    /// buffer's bytes, so they come as the parameter's elements.
    fn contents_for(&mut self, name: &str, param: &Param) -> Result<Array> {
        if let ParamKind::Pointer(None) = param.kind {
            return self.engine.download_view(name, &DType::BYTE);
        }
        let resource = &self.engine.resources[self.engine.resources.id(name)?];
        let Some(element) = param.element().filter(|_| resource.typing == Typing::Untyped) else {
            return self.download(name);
        };
        let count = resource.device_bytes() / element.size().max(1);
        let mut array = match element {
            DType::Vector(lane, _) => Array::zeros([count, element.size() / lane.size()], *lane),
            _ => Array::zeros(count, element.for_host()),
        }?;
        self.engine.download_into(name, &mut (&mut array).into(), 0).map(|()| array)
    }

    fn value_for(&self, name: &str, param: &Param, moment: Moment) -> Result<Value> {
        let scope = self.engine.scope(&self.steps.values);
        let found = param.element().and_then(|dtype| scope.argument_at(name, moment, dtype));
        found.ok_or_else(|| Error::pipeline(format!("there is no value `{name}`")))
    }
}
