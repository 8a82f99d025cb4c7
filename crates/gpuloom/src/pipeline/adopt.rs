//! Takes on new parameters, a new size or a new blueprint, whole or not at all.

use super::blueprint::Blueprint;
use super::buffers::{self, Contents};
use super::lowering::Lowering;
use super::{Pipeline, Steps, textures};
use crate::data::{Array, DType, Shape, resample};
use crate::error::{Error, ErrorKind, Faults, Result};
use crate::plan::{Action, Driver, Filter, Homes, Params, Resource, Resources, Step, Typing};
use indexmap::IndexMap;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Parameters,
    Resize,
    Reload,
    /// Every resource starts afresh.
    Start,
}

/// What a name was made from. Swaps move shapes about, so this is what is compared.
#[derive(PartialEq)]
pub(super) struct Made {
    declaration: String,
    dtype: DType,
    pub shape: Shape,
}

/// A resource to make, and whether it takes its contents from the one that it replaces.
struct Remake<'a> {
    name: &'a str,
    resource: Resource,
    is_resampled: bool,
}

impl Pipeline {
    /// `size` stands in for the file's. Returns the names that start afresh.
    pub(super) fn adopt(
        &mut self,
        blueprint: Arc<Blueprint>,
        params: Params,
        size: Option<[usize; 2]>,
        cause: Cause,
        faults: Faults,
    ) -> Result<Vec<String>> {
        let before = self.engine.view.size;
        let adopted = self.try_adopting(&blueprint, &params, size, cause, faults);
        match adopted {
            Ok(_) => (self.blueprint, self.params, self.options.size) = (blueprint, params, size),
            Err(_) => self.engine.view.size = before,
        }
        adopted
    }

    fn try_adopting(
        &mut self,
        blueprint: &Blueprint,
        params: &Params,
        size: Option<[usize; 2]>,
        cause: Cause,
        mut faults: Faults,
    ) -> Result<Vec<String>> {
        let size = size.map_or_else(|| blueprint.description.size(params), textures::check_size);
        self.engine.view.size = faults.keep(size).unwrap_or(self.engine.view.size);
        let values = with_size(params, self.engine.view.size);

        let (mut broken, mut made, mut remakes) =
            (blueprint.broken.clone(), IndexMap::new(), Vec::new());
        for (name, spec) in &blueprint.resources {
            let Some(resource) = faults.keep(spec.resource(&values, self.engine.view.size)) else {
                broken.push(name.clone());
                continue;
            };
            let new = Made {
                declaration: spec.declaration.clone(),
                dtype: resource.dtype.clone(),
                shape: resource.shape.clone(),
            };
            let old = self.made.get(name).filter(|_| cause != Cause::Start);
            if old != Some(&new) {
                let is_resized = old.is_some_and(|old| old.declaration == new.declaration);
                let is_resampled = is_resized && spec.is_texture() && cause != Cause::Parameters;
                if self.has_started
                    && !is_resampled
                    && matches!(cause, Cause::Parameters | Cause::Resize)
                {
                    return Err(Error::pipeline(format!(
                        "can't resize {} `{name}` once the pipeline has run",
                        spec.noun()
                    )));
                }
                remakes.push(Remake { name, resource, is_resampled });
            }
            made.insert(name.clone(), new);
        }
        let lowering = Lowering { blueprint, params: &values, broken: &broken };
        let passes = [&blueprint.description.setup, &blueprint.description.frame];
        let [setup, frame] = passes.map(|passes| lowering.steps(passes, &mut faults).into());
        let steps = Steps { setup, frame, values };

        let runs_setup = !self.has_started || matches!(cause, Cause::Reload | Cause::Start);
        let whole_run: Vec<Step> = runs_setup
            .then(|| steps.setup_once())
            .into_iter()
            .chain([steps.frames(u64::MAX, &self.frames)])
            .collect();
        if !remakes.is_empty() {
            let homes = Homes::of(&whole_run, self.engine.driver());
            for remake in &mut remakes {
                let first_use = homes.get(remake.name).used_at.and_then(|place| place.driver());
                remake.resource.home = first_use.filter(|&driver| driver == Driver::OpenGl);
            }
        }
        faults.keep(super::splitting::check(&whole_run));
        let trial = self.trial(blueprint, &remakes, &broken);
        faults.keep(self.engine.check(&whole_run, &steps.values, trial.as_ref()).map_err(
            |error| match error.kind() {
                ErrorKind::Argument if !remakes.is_empty() || cause == Cause::Reload => {
                    error.with_kind(ErrorKind::Pipeline)
                }
                _ => error,
            },
        ));
        let contents: Vec<_> = remakes
            .iter()
            .filter_map(|remake| faults.keep(self.first_contents(blueprint, remake)))
            .collect();
        faults.finish()?;

        self.engine.create_all(
            remakes.iter().map(|remake| (remake.name, remake.resource.clone())).collect(),
        )?;
        self.made
            .keys()
            .filter(|name| !made.contains_key(*name))
            .try_for_each(|name| self.engine.remove(name))?;
        (self.made, self.steps) = (made, steps);
        for (Remake { name, .. }, first) in remakes.iter().zip(contents) {
            match first {
                Contents::Zeros => {}
                Contents::Whole(array) => self.engine.upload(name, &(&*array).into(), 0)?,
                Contents::Repeated(value) => drop(self.engine.run(
                    &[Action::Fill((*name).into(), value).into()],
                    params,
                    None,
                )?),
            }
        }
        Ok(remakes
            .iter()
            .filter(|remake| !remake.is_resampled)
            .map(|remake| remake.name.into())
            .collect())
    }

    /// The resources as they will be, if they differ from the engine's.
    fn trial(
        &self,
        blueprint: &Blueprint,
        remakes: &[Remake],
        broken: &[String],
    ) -> Option<Resources> {
        let gone: Vec<_> =
            self.made.keys().filter(|name| !blueprint.resources.contains_key(*name)).collect();
        (!remakes.is_empty() || !broken.is_empty() || !gone.is_empty()).then(|| {
            let mut trial = self.engine.resources.clone();
            gone.iter().for_each(|name| _ = trial.remove(name));
            remakes
                .iter()
                .for_each(|remake| _ = trial.define(remake.name, remake.resource.clone()));
            // Untyped bytes stand in for what has faults, so that the passes can still be checked.
            broken.iter().for_each(|name| {
                _ = trial.define(name, Resource::new(&DType::BYTE, 0.into(), Typing::Untyped))
            });
            trial
        })
    }

    fn first_contents(&mut self, blueprint: &Blueprint, remake: &Remake) -> Result<Contents> {
        let (Remake { name, resource, .. }, spec) = (remake, &blueprint.resources[remake.name]);
        self.engine.check_size(name, resource)?;
        if remake.is_resampled {
            let old = &self.engine.resources[self.engine.resources.id(name)?];
            // A swap may have left something else under the name.
            if old.current.is_empty()
                || old.dtype != resource.dtype
                || old.shape.get(2..) != resource.shape.get(2..)
            {
                return Ok(Contents::Zeros);
            }
            let blends = spec.sampler().filter == Filter::Linear;
            return resample(&self.engine.download(name, 0)?, &resource.shape, blends).map(whole);
        }
        if let Some(Some(kept)) = self.inputs.get(*name)
            && (kept.shape(), kept.dtype()) == (&resource.shape, &resource.dtype)
        {
            return Ok(Contents::Whole(kept.clone()));
        }
        match self.options.load.get(*name) {
            Some(path) => buffers::read_file(name, resource, spec.row_zero(), path).map(whole),
            None => spec.contents(name, resource, &blueprint.description.folders),
        }
    }
}

/// The parameters, and the built-in names that count as such.
pub(super) fn with_size(params: &Params, size: [usize; 2]) -> Params {
    let mut values = params.clone();
    for (name, side) in ["iWidth", "iHeight"].into_iter().zip(size) {
        values.set(name, params.get(name).cloned().unwrap_or(side.into()));
    }
    values
}

fn whole(array: Array) -> Contents {
    Contents::Whole(array.into())
}
