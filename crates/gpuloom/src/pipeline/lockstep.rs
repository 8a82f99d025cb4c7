//! Holds a pipeline against saved arrays, or against itself on another device, pass by pass.

use super::{Pipeline, PipelineOptions};
use crate::data::files;
use crate::engine::{Watcher, check_for_interrupt, interrupted};
use crate::error::{Error, Result};
use crate::plan::{Action, Driver, Homes, Moment, Params, Step};
use crate::verify::{Comparison, Divergence, Tolerance, Verification, compare};
use std::path::Path;

/// The same pipeline on two devices; the second is the reference.
struct Pair<'a> {
    both: [&'a mut Pipeline; 2],
    tolerance: Tolerance,
    frame: u64,
    is_setup: bool,
}

impl Pipeline {
    /// Runs `frames` more frames, and compares its resources with the arrays of the same names in an
    /// `.npz` file.
    pub fn verify(
        &mut self,
        arrays: impl AsRef<Path>,
        frames: u64,
        tolerance: Tolerance,
    ) -> Result<Verification> {
        tolerance.check()?;
        let (file, arrays) = (arrays.as_ref().display().to_string(), files::read_npz(arrays)?);
        // Those in angle brackets are a checkpoint's own.
        let mut names = arrays.keys().filter(|name| !name.starts_with('<'));
        names.try_for_each(|name| self.buffer(name).map(drop))?;
        self.run(frames)?;
        let (subject, frames) = (self.device_name()?, self.frame());
        Verification::against_arrays(&subject, &file, frames, arrays, tolerance, &mut |name| {
            self.download(name)
        })
    }

    /// Runs up to `frames` more frames here and, from the same state, on `device`. It compares what
    /// each pass writes, and stops after the first that differs.
    pub fn verify_on(
        &mut self,
        device: &str,
        frames: u64,
        tolerance: Tolerance,
        watcher: Watcher,
    ) -> Result<Verification> {
        tolerance.check()?;
        let (device, params) = (Some(device.into()), self.params.clone());
        let mut twin = Pipeline::with(
            self.source.clone(),
            PipelineOptions { device, params, cluster: None, ..self.options.clone() },
        )?;
        if twin.blueprint.fingerprint() != self.blueprint.fingerprint() {
            return Err(Error::pipeline("the pipeline's files have changed since it was opened"));
        }
        twin.options.params = Params::default();
        twin.restore(&self.capture()?, &Error::pipeline)?;
        twin.engine.view = self.engine.view;
        let (subject, reference) = (self.device_name()?, twin.device_name()?);

        let (is_setup, first) = (!self.has_started, self.frame());
        let mut pair = Pair { both: [self, &mut twin], tolerance, frame: first, is_setup };
        let mut divergence = if is_setup { pair.frame()? } else { None };
        pair.is_setup = false;
        while divergence.is_none() && pair.frame - first < frames {
            if watcher((pair.frame - first) as f64 / frames as f64).is_break() {
                return Err(interrupted());
            }
            divergence = pair.frame()?;
            pair.frame += u64::from(divergence.is_none());
        }
        let names: Vec<_> = pair.both[0].names().map(String::from).collect();
        let resources = names.into_iter().map(|name| Ok((name.clone(), pair.compare(&name)?)));
        let resources = resources.collect::<Result<_>>()?;
        Ok(Verification {
            subject,
            reference,
            frames: pair.frame,
            tolerance,
            divergence,
            resources,
        })
    }

    /// What runs its kernels, and its shaders.
    pub fn device_name(&self) -> Result<String> {
        let has_kernels = !self.blueprint.programs.is_empty();
        let kernels = has_kernels.then(|| self.device()).transpose()?;
        let kernels = kernels.map(|device| format!("{} ({})", device.name, self.driver()));
        let names: Vec<_> =
            kernels.into_iter().chain(self.graphics().map(|info| info.renderer.clone())).collect();
        Ok(names.join(" and "))
    }
}

impl Pair<'_> {
    fn compare(&mut self, name: &str) -> Result<Comparison> {
        let [own, reference] = self.both.each_mut().map(|pipeline| pipeline.download(name));
        compare(&own?, &reference?, self.tolerance)
    }

    /// Runs the setup or a frame.
    fn frame(&mut self) -> Result<Option<Divergence>> {
        let steps = self.both.each_ref().map(|Pipeline { steps, .. }| {
            if self.is_setup { steps.setup.clone() } else { steps.frame.clone() }
        });
        for pipeline in &mut self.both {
            pipeline.has_started = true;
            pipeline.frames.begin_one();
        }
        let found = self.steps([&steps[0], &steps[1]], None)?;
        let done = self.frame + u64::from(!self.is_setup);
        self.both
            .iter()
            .filter(|_| found.is_none())
            .for_each(|pipeline| pipeline.frames.set_done(done));
        Ok(found)
    }

    /// `round` is the count of the innermost loop.
    fn steps(
        &mut self,
        [own, reference]: [&[Step]; 2],
        round: Option<u64>,
    ) -> Result<Option<Divergence>> {
        for (a, b) in own.iter().zip(reference) {
            let found = match (&a.action, &b.action) {
                (Action::Every { frames, .. }, _) if !self.frame.is_multiple_of(*frames) => None,
                (Action::Every { body: a, .. }, Action::Every { body: b, .. }) => {
                    self.steps([a, b], round)?
                }
                (Action::Repeat { times, rounds, body: a }, Action::Repeat { body: b, .. }) => {
                    let mut each = (0..*times).map(|_| {
                        let found = self.steps([a, b], Some(rounds.done()));
                        rounds.set_done(rounds.done() + 1);
                        found
                    });
                    each.find_map(Result::transpose).transpose()?
                }
                _ => self.pass([a, b], round)?,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn pass(&mut self, steps: [&Step; 2], round: Option<u64>) -> Result<Option<Divergence>> {
        check_for_interrupt()?;
        let moment = Moment { frame: Some(self.frame), step: round };
        for (pipeline, step) in self.both.iter_mut().zip(steps) {
            pipeline.engine.run_at(std::slice::from_ref(step), &pipeline.steps.values, moment)?;
        }
        // Swaps and copies only move about what has been compared.
        let name = match &steps[0].action {
            Action::Launch { kernel, .. } => &kernel.signature.name,
            Action::Shade(shading) => &shading.shader.name,
            _ => return Ok(None),
        };
        let (homes, blueprint) = (
            Homes::of(std::slice::from_ref(steps[0]), Driver::OpenCl),
            self.both[0].blueprint.clone(),
        );
        for resource in blueprint.names().filter(|name| homes.get(name).may_change) {
            if !self.compare(resource)?.ok {
                let (frame, pass) = (
                    (!self.is_setup).then_some(self.frame),
                    steps[0].label.as_deref().unwrap_or(name),
                );
                return Ok(Some(Divergence {
                    frame,
                    step: round,
                    pass: pass.into(),
                    resource: resource.into(),
                }));
            }
        }
        Ok(None)
    }
}
