//! Checks steps against the buffers and values that they name, and resolves them into a plan.

use super::command::{Binding, Launch};
use super::gl::{Shade, TextureFormat};
use super::reach::{Candidates, Reach};
use super::scope::{Found, Nesting, Scope};
use super::typing::{Typist, image_place, refusal};
use super::{
    Action, BufferId, Driver, Geometry, Grid, Homes, Kernel, Name, Operand, Place, Resource,
    Rounds, Slot, Step, Wrap,
};
use crate::data::{Bytes, DType, Mismatch, Value};
use crate::error::{Error, Faults, Result, nearest, quoted_list};
use crate::source::{Param, ParamKind};
use smallvec::SmallVec;
use std::sync::Arc;

/// Steps that are ready to run, once the engine has done what the other fields ask.
pub(crate) struct Plan {
    pub(super) passes: Vec<Pass>,
    /// Buffers whose device type this plan settles, as they will be.
    pub settled: Vec<(BufferId, Resource)>,
    /// Where memory must exist.
    pub needs: SmallVec<(BufferId, Place), 8>,
}

pub(super) enum Pass {
    Launch(Arc<Launch>),
    Shade(Arc<Shade>),
    Swap(Slot, Slot),
    Copy { place: Place, from: Slot, to: Slot },
    Fill { driver: Driver, slot: Slot, value: Value },
    Repeat { times: u64, rounds: Arc<Rounds>, body: Vec<Pass> },
    Every { frames: u64, body: Vec<Pass> },
}

/// The driver for `steps`, and the kernel that keeps them off `preferred`, if one does. A loop
/// stays on one driver: moving its buffers every round would cost more than graphs save.
pub(crate) fn driver_for(steps: &[Step], preferred: Driver) -> (Driver, Option<&Arc<Kernel>>) {
    let mut obstacle = None;
    Step::for_each_kernel(steps, &mut |kernel| {
        obstacle = obstacle.or(kernel.why_not_cuda().map(|_| kernel));
    });
    (if obstacle.is_some() { Driver::OpenCl } else { preferred }, obstacle)
}

/// Reports every fault that it finds.
pub(crate) fn bind(steps: &[Step], scope: Scope) -> Result<Plan> {
    let mut binder = Binder {
        scope,
        all_steps: steps,
        homes: None,
        reach: Reach::new(scope.resources),
        typist: Typist::new(scope.resources),
        needs: SmallVec::new(),
        untyped_steps: Vec::new(),
        faults: Faults::default(),
    };
    let passes = binder.steps(steps, Nesting::default());
    binder.check_copies_and_fills();
    binder.faults.finish()?;
    binder.needs.sort_unstable_by_key(|need| need.0);
    binder.needs.dedup();
    Ok(Plan { passes, settled: binder.typist.settled.into_iter().collect(), needs: binder.needs })
}

pub(super) struct Binder<'a> {
    pub scope: Scope<'a>,
    all_steps: &'a [Step],
    /// Found when a copy asks.
    homes: Option<Homes<'a>>,
    pub reach: Reach<'a>,
    typist: Typist<'a>,
    needs: SmallVec<(BufferId, Place), 8>,
    /// Copies and fills, with the buffers that they may meet. They take their types from the
    /// launches, including later ones.
    untyped_steps: Vec<(&'a Step, Candidates, Candidates)>,
    faults: Faults,
}

impl<'a> Binder<'a> {
    fn steps(&mut self, steps: &'a [Step], nesting: Nesting) -> Vec<Pass> {
        let mut passes = Vec::with_capacity(steps.len());
        for step in steps {
            let pass = self.step(step, nesting).map_err(|error| step.blame(error));
            passes.extend(self.faults.keep(pass).flatten());
        }
        passes
    }

    /// `None` for a step that has nothing to do.
    fn step(&mut self, step: &'a Step, nesting: Nesting) -> Result<Option<Pass>> {
        let Scope { resources, driver, .. } = self.scope;
        Ok(Some(match &step.action {
            Action::Launch { kernel, grid, operands } => {
                // A launch of size zero is checked, but settles nothing.
                let before =
                    (grid.items() == 0).then(|| (self.typist.settled.clone(), self.needs.len()));
                let launch = self.launch(kernel, grid, operands, nesting)?;
                if let Some((settled, needs)) = before {
                    self.typist.settled = settled;
                    self.needs.truncate(needs);
                    return Ok(None);
                }
                let launch = Launch { label: step.label.clone(), ..launch };
                Pass::Launch(launch.into())
            }
            Action::Shade(shading) => Pass::Shade(
                Shade { label: step.label.clone(), ..self.shade(shading, nesting)? }.into(),
            ),
            Action::Swap(a, b) => {
                let (a, b) = (resources.slot(a)?, resources.slot(b)?);
                self.reach.swap(a, b);
                Pass::Swap(a, b)
            }
            Action::Copy { from, to } => {
                let (from, to) = (resources.slot(from)?, resources.slot(to)?);
                let place = self.place_for_copy(from, to);
                let ends = [from, to].map(|slot| self.need(slot, place));
                self.untyped_steps.push((step, ends[0].clone(), ends[1].clone()));
                Pass::Copy { place, from, to }
            }
            Action::Fill(name, value) => {
                let slot = resources.slot(name)?;
                let driver = resources[resources.buffer(slot)].home.unwrap_or(driver);
                let buffers = self.need(slot, Place::Device(driver));
                self.untyped_steps.push((step, buffers, Candidates::new()));
                Pass::Fill { driver, slot, value: value.clone() }
            }
            Action::Repeat { times, rounds, body } => {
                let before = (*times == 0).then(|| self.reach.clone());
                self.reach.enter_loop(*times, body);
                let in_frame = nesting.in_frame || rounds.are_frames;
                let body = self.steps(
                    body,
                    Nesting { in_loop: nesting.in_loop || !rounds.is_unseen, in_frame },
                );
                before.into_iter().for_each(|before| self.reach = before);
                Pass::Repeat { times: *times, rounds: rounds.clone(), body }
            }
            Action::Every { frames, body } => {
                let skipped = self.reach.clone();
                let body = self.steps(body, nesting);
                self.reach.merge(&skipped);
                Pass::Every { frames: *frames, body }
            }
        }))
    }

    /// Where the source is written, or else where the copy is wanted.
    fn place_for_copy(&mut self, from: Slot, to: Slot) -> Place {
        let Scope { resources, driver, .. } = self.scope;
        let homes = self.homes.get_or_insert_with(|| Homes::of(self.all_steps, driver));
        let [source, target] = [from, to].map(|slot| homes.get(resources.name(slot)));
        let place = source.written_at.or(target.used_at).unwrap_or(Place::Device(driver));
        let form = |buffer: BufferId| (&resources[buffer].shape, &resources[buffer].layout.element);
        let mut forms = self.reach.of(from).into_iter().chain(self.reach.of(to)).map(form);
        let first = forms.next();
        let fits =
            |texel| TextureFormat::of(&resources[resources.buffer(from)], Some(texel)).is_ok();
        match place {
            Place::Texture(texel) if !(forms.all(|form| Some(form) == first) && fits(texel)) => {
                Place::GL
            }
            _ => place,
        }
    }

    pub fn need(&mut self, slot: Slot, place: Place) -> Candidates {
        let buffers = self.reach.of(slot);
        self.needs.extend(buffers.iter().map(|&buffer| (buffer, place)));
        buffers
    }

    fn launch(
        &mut self,
        kernel: &Arc<Kernel>,
        grid: &Grid,
        operands: &[Operand],
        nesting: Nesting,
    ) -> Result<Launch> {
        let (signature, driver) = (&kernel.signature, self.scope.driver);
        let name = &signature.name;
        if let Some(marker) = &signature.unfilled {
            return Err(Error::build(format!("kernel `{name}` holds a marker that nothing fills"))
                .at(marker, "")
                .help("an empty text fills it with nothing"));
        }
        let limits = kernel.limits(driver)?;

        let (mut faults, mut missing) = (Faults::default(), Vec::new());
        let mut bindings = Vec::with_capacity(operands.len());
        for (param, operand) in signature.params.iter().zip(operands) {
            match self.binding(param, operand, nesting) {
                Ok(Some(binding)) => bindings.push(binding),
                Ok(None) => missing.push((param, operand.name(param))),
                Err(why) => faults.add(refusal(signature, param, &why)),
            }
        }
        if !missing.is_empty() {
            faults.add(self.missing(name, &missing));
        }
        let local_bytes = bindings.iter().fold(0, |sum: usize, binding| match binding {
            Binding::Local { bytes } => sum.saturating_add(*bytes),
            _ => sum,
        });
        if local_bytes > limits.local_bytes {
            faults.add(Error::argument(format!(
                "kernel `{name}` is given {local_bytes} bytes of local memory; the limit is {}",
                limits.local_bytes
            )));
        }
        let geometry = Geometry::new(grid, signature, limits);
        match (faults.finish(), geometry) {
            (Ok(()), Ok(geometry)) => Ok(Launch {
                kernel: kernel.clone(),
                driver,
                geometry,
                bindings,
                label: None,
                weight: 1,
            }),
            (Err(first), Err(second)) => Err(first.and(second)),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    /// `None` if nothing has the name that the operand refers to.
    fn binding(
        &mut self,
        param: &Param,
        operand: &Operand,
        nesting: Nesting,
    ) -> Result<Option<Binding>, Mismatch> {
        use Operand::{Implicit, Named, Viewed};
        let name = operand.name(param);
        Ok(Some(match (&param.kind, operand) {
            (ParamKind::Unsupported, _) => return Err("a type that no argument fits".into()),
            (ParamKind::Pointer(_) | ParamKind::Image(_), Implicit | Named(_) | Viewed(..)) => {
                let slot = self.scope.resources.find(name);
                return slot.map(|slot| self.buffer(param, operand, slot)).transpose();
            }
            (ParamKind::Value(dtype), Operand::Value(value)) => {
                Binding::Bytes(value.encode(dtype)?)
            }
            (ParamKind::Value(dtype), Implicit | Named(_)) => {
                return self.value(name, dtype, nesting);
            }
            (ParamKind::Local(_), Operand::Local(0)) => return Err("given no elements".into()),
            (ParamKind::Local(size), Operand::Local(count)) => {
                Binding::Local { bytes: size.saturating_mul(*count) }
            }
            (ParamKind::Sampler, Operand::Sampler(sampler)) => match sampler.wrap {
                Wrap::Repeat | Wrap::Mirror if !sampler.normalized => {
                    return Err("given one that repeats, which needs normalized coordinates".into());
                }
                _ => Binding::Sampler(*sampler),
            },
            (_, Implicit) => return Ok(None),
            (ParamKind::Local(_), _) => {
                return Err("in local memory: give it a `Local` count".into());
            }
            (_, Named(_) | Viewed(..)) => return Err(format!("given the buffer `{name}`")),
            (_, Operand::Value(value)) => return Err(format!("given {value}")),
            (_, Operand::Local(_)) => return Err("given local memory".into()),
            (_, Operand::Sampler(_)) => return Err("given a sampler".into()),
        }))
    }

    fn buffer(
        &mut self,
        param: &Param,
        operand: &Operand,
        slot: Slot,
    ) -> Result<Binding, Mismatch> {
        let mut places = SmallVec::<Place, 2>::new();
        for buffer in self.reach.of(slot) {
            match operand {
                Operand::Viewed(_, view) => self.typist.pass_view(buffer, view, param)?,
                _ => self.typist.pass(operand.name(param), buffer, param)?,
            }
            places.push(match param.kind {
                ParamKind::Image(image) => image_place(image, self.typist.get(buffer)),
                _ => Place::Device(self.scope.driver),
            });
        }
        let place = places[0];
        if places.iter().any(|other| *other != place) {
            return Err("given buffers of different kinds by a swap".into());
        }
        self.need(slot, place);
        Ok(Binding::Buffer { slot, place, may_write: param.may_write })
    }

    fn value(
        &self,
        name: &str,
        dtype: &DType,
        nesting: Nesting,
    ) -> Result<Option<Binding>, Mismatch> {
        let found = self.scope.find_argument(name, nesting, dtype);
        let binding = found.map(|found| match found {
            Found::Counter(counter) => counter.binding(dtype),
            Found::Value(value) => value.encode(dtype).map(Binding::Bytes),
        });
        binding.transpose()
    }

    fn missing(&self, kernel: &str, missing: &[(&Param, &str)]) -> Error {
        let names = quoted_list(missing.iter().map(|(param, _)| &param.name));
        let error = Error::argument(format!("kernel `{kernel}` has no argument for {names}"));
        let buffers: Vec<&str> = self.scope.resources.names().map(|name| &**name).collect();
        let values: Vec<&str> = self.scope.params.names().collect();
        missing.iter().fold(error, |error, (param, name)| {
            let (what, known) = match param.kind {
                ParamKind::Value(_) => ("value", &values),
                ParamKind::Local(_) => return error.at(&param.span, "needs a `Local` count"),
                ParamKind::Sampler => return error.at(&param.span, "needs a sampler"),
                _ => ("buffer", &buffers),
            };
            let guess = nearest(name, known).map(|near| format!("; did you mean `{near}`?"));
            error.at(
                &param.span,
                format!("there is no {what} `{name}`{}", guess.unwrap_or_default()),
            )
        })
    }

    fn check_copies_and_fills(&mut self) {
        let mut pending: Vec<(&Step, [(&Name, BufferId); 2])> = Vec::new();
        for (step, sources, targets) in &self.untyped_steps {
            if let Action::Copy { from, to } = &step.action {
                let pairs = sources.iter().flat_map(|&a| targets.iter().map(move |&b| (a, b)));
                pending.extend(pairs.map(|(a, b)| (*step, [(from, a), (to, b)])));
            }
        }
        // Settling one end of a copy may give another copy its type, so faults count only once
        // nothing moves any more.
        let faults = loop {
            let results = pending.iter().map(|(step, ends)| {
                let ends = ends.map(|(name, buffer)| (&**name, buffer));
                let refuse = |why| {
                    Error::argument(format!("can't copy `{}` to `{}`: {why}", ends[0].0, ends[1].0))
                };
                self.typist.copy(ends).map_err(|why| step.blame(refuse(why)))
            });
            let results: Vec<Result<bool>> = results.collect();
            if !results.iter().any(|result| matches!(result, Ok(true))) {
                break results;
            }
        };
        faults.into_iter().filter_map(Result::err).take(1).for_each(|fault| self.faults.add(fault));

        for (step, buffers, _) in &self.untyped_steps {
            if let Action::Fill(name, value) = &step.action {
                let refuse = |why| Error::argument(format!("can't fill `{name}`: {why}"));
                let fits =
                    |&buffer: &BufferId| fill_pattern(self.typist.get(buffer), value).map(drop);
                self.faults.keep(buffers.iter().try_for_each(fits).map_err(refuse));
            }
        }
    }
}

/// The device bytes that repeat in a buffer filled with `value`: one number, one struct, or a
/// list as long as the last axis.
pub(crate) fn fill_pattern(resource: &Resource, value: &Value) -> Result<Bytes, Mismatch> {
    let element = &resource.layout.element;
    let unit = match (value, element, resource.shape.last()) {
        (Value::List(_), DType::Scalar(_), Some(&len)) => DType::Array(element.clone().into(), len),
        _ => element.clone(),
    };
    let value = match (value, &resource.dtype) {
        (Value::Int(_) | Value::Float(_), DType::Complex(_)) => {
            Value::List(vec![value.clone(), 0.into()])
        }
        (Value::List(items), _) if matches!(unit, DType::Array(_, len) if len != items.len()) => {
            return Err(format!("given {} values for shape {}", items.len(), resource.shape));
        }
        _ => value.spread(&unit),
    };
    value.encode(&unit).map_err(|why| format!("it holds `{}`, {why}", element.opencl_name()))
}
