//! What a viewer needs of a pipeline: reloading, restarting, the mouse and timings.

use super::Pipeline;
use super::adopt::Cause;
use super::blueprint::Blueprint;
use crate::error::{Faults, Result};
use crate::plan::gl::{Camera, View};
use crate::plan::{Action, Driver, Homes, Operand, Params, Rounds, Step};
use std::path::PathBuf;
use std::sync::Arc;

const MOST_REDRAWN: usize = 64;

/// Seconds by the name of a pass.
pub type PassTimes = indexmap::IndexMap<String, f64>;

impl Pipeline {
    /// Reads its files again. After an error it goes on as it was.
    ///
    /// A resource whose declaration is the same keeps its contents, and a parameter whose value in
    /// the file is the same keeps its current one. `setup` runs for the resources that are new.
    pub fn reload(&mut self) -> Result<()> {
        let (old, mut faults) = (self.blueprint.clone(), Faults::default());
        let new = Arc::new(Blueprint::load(
            &self.source,
            &self.options,
            &mut self.engine,
            Some(&old),
            &mut faults,
        )?);
        let mut params = new.description.params();
        for (name, value) in self.params.iter() {
            let [before, after] =
                [&old, &new].map(|blueprint| blueprint.description.parameters.get(name));
            if before.zip(after).is_some_and(|(a, b)| a.value == b.value && a.dtype == b.dtype) {
                params.set(name, value.clone());
            }
        }
        let counts: Vec<_> = self.frame_loops().into_iter().map(Rounds::done).collect();
        let fresh = self.adopt(new, params, self.options.size, Cause::Reload, faults)?;
        self.frame_loops().into_iter().zip(counts).for_each(|(own, done)| own.set_done(done));
        self.set_up(&fresh)
    }

    /// Those of `setup` are left out, since it starts from round 0 whenever it runs.
    fn frame_loops(&self) -> Vec<&Rounds> {
        let mut loops = Vec::new();
        Step::for_each(&self.steps.frame, &mut |step| {
            if let Action::Repeat { rounds, .. } = &step.action {
                loops.push(&**rounds);
            }
        });
        loops
    }

    /// Runs `setup` for the sake of `fresh`, and then puts back what else it wrote.
    fn set_up(&mut self, fresh: &[String]) -> Result<()> {
        let (blueprint, setup) = (self.blueprint.clone(), [self.steps.setup_once()]);
        let homes = Homes::of(&setup, self.engine.driver());
        let (new, kept): (Vec<_>, Vec<_>) = blueprint
            .names()
            .filter(|name| homes.get(name).may_change)
            .partition(|name| fresh.iter().any(|f| f == name));
        if !self.has_started || new.is_empty() {
            return Ok(());
        }
        let contents = kept.iter().map(|name| self.download(name)).collect::<Result<Vec<_>>>()?;
        self.engine.run(&setup, &self.steps.values, None)?;
        kept.iter()
            .zip(&contents)
            .try_for_each(|(name, array)| self.engine.upload(name, &array.into(), 0))
    }

    /// Makes the present contents of what [`set`](Self::set) and [`load`](Self::load) have written
    /// the ones that [`restart`](Self::restart) goes back to, in place of their `init`.
    pub fn keep_inputs(&mut self) -> Result<()> {
        for name in self.inputs.keys().cloned().collect::<Vec<_>>() {
            self.inputs[&name] = self
                .made
                .contains_key(&name)
                .then(|| self.download(&name))
                .transpose()?
                .map(Arc::new);
        }
        self.inputs_follow_setup = self.has_started;
        Ok(())
    }

    /// Goes back to before frame 0, with its current parameters and these `changes`, which may size
    /// its resources.
    pub fn restart(&mut self, changes: &Params) -> Result<()> {
        let (blueprint, size) = (self.blueprint.clone(), self.options.size);
        let params = blueprint.description.changed(&self.params, changes)?;
        self.adopt(blueprint.clone(), params, size, Cause::Start, Faults::default())?;
        blueprint
            .description
            .loops
            .iter()
            .chain([&self.frames])
            .for_each(|rounds| rounds.set_done(0));
        self.has_started = false;
        if self.inputs_follow_setup {
            self.run(0)?;
            for (name, kept) in self.inputs.clone() {
                let fits = |kept: &Arc<crate::Array>| {
                    self.buffer(&name).is_ok_and(|held| held.shape() == kept.shape())
                };
                kept.filter(fits).map_or(Ok(()), |kept| self.set(&name, &*kept))?;
            }
        }
        Ok(())
    }

    /// Its own file, if it came from one.
    pub fn path(&self) -> Option<&std::path::Path> {
        self.blueprint.description.file.path.as_deref()
    }

    /// Its own file, and every program, include and mesh.
    pub fn files(&self) -> Vec<PathBuf> {
        self.blueprint.files()
    }

    /// Sets `iMouse`.
    pub fn set_mouse(&mut self, mouse: [f32; 4]) {
        self.engine.view.mouse = mouse;
    }

    /// Sets the camera of `iViewProjection`, `iView` and `iProjection`.
    pub fn set_camera(&mut self, camera: Camera) {
        self.engine.view.camera = camera;
    }

    /// Whether a frame looks through the camera.
    pub fn uses_camera(&self) -> bool {
        View::CAMERA_NAMES.iter().any(|name| self.uses_built_in(name))
    }

    /// Whether a frame reads `iMouse`.
    pub fn uses_mouse(&self) -> bool {
        self.uses_built_in("iMouse")
    }

    fn uses_built_in(&self, name: &str) -> bool {
        let mut found = false;
        Step::for_each(&self.steps.frame, &mut |step| match &step.action {
            Action::Launch { kernel, operands, .. } => {
                found |= operands
                    .iter()
                    .zip(&kernel.signature.params)
                    .any(|(operand, param)| operand.name(param) == name);
            }
            Action::Shade(shading) => {
                found |= shading.shader.interface.uniforms.iter().any(|uniform| {
                    match shading
                        .uniforms
                        .get(&uniform.name)
                        .or(shading.defaults.get(&uniform.name))
                    {
                        Some(Operand::Named(source)) => **source == *name,
                        _ => uniform.name == name,
                    }
                });
            }
            _ => {}
        });
        found && self.params.get(name).is_none()
    }

    /// Runs again the passes at the end of a frame that only draw a picture, so that a paused
    /// pipeline shows a new camera, size or colour. Later frames are not affected.
    pub fn redraw(&mut self) -> Result<()> {
        let frame = &self.steps.frame;
        let draws =
            frame.iter().rev().take_while(|step| matches!(step.action, Action::Shade(_))).count();
        let candidates = frame.len() - draws.min(MOST_REDRAWN)..frame.len();
        let first =
            candidates.into_iter().find(|&first| only_draws(&frame[first..], &frame[..first]));
        let Some((first, last_frame)) = first.zip(self.frame().checked_sub(1)) else {
            return Ok(());
        };
        let rounds = Rounds::frames();
        rounds.set_done(last_frame);
        let again = Action::Repeat { times: 1, rounds: rounds.into(), body: frame[first..].into() };
        self.engine.run(&[again.into()], &self.steps.values, None).map(drop)
    }

    /// Runs one frame, and returns the seconds that each pass took.
    pub fn run_timed(&mut self) -> Result<PassTimes> {
        self.run(0)?;
        self.start_trace();
        let (ran, trace, mut times) = (self.run(1), self.stop_trace()?, PassTimes::new());
        for pass in trace.passes() {
            let name =
                if pass.name.starts_with('(') { "copies and hand-overs" } else { &pass.name };
            *times.entry(name.into()).or_default() += pass.seconds;
        }
        ran.map(|()| times)
    }
}

/// Whether `passes` make all that they write afresh, from what they don't write, and `earlier` ones
/// have no use for it.
fn only_draws(passes: &[Step], earlier: &[Step]) -> bool {
    let [own, earlier] = [passes, earlier].map(|steps| Homes::of(steps, Driver::OpenCl));
    let mut made = Vec::new();
    passes.iter().all(|step| {
        let Action::Shade(shading) = &step.action else { return false };
        let (writes, reads): (Vec<_>, Vec<_>) =
            shading.accesses().into_iter().partition(|access| access.2);
        let reads_are_ready =
            reads.iter().all(|(name, ..)| made.contains(name) || !own.get(name).may_change);
        made.extend(shading.replaced());
        let is_private =
            |name: &str| earlier.get(name).used_at.is_none() && !earlier.get(name).may_change;
        reads_are_ready && writes.iter().all(|(name, ..)| made.contains(name) && is_private(name))
    })
}
