//! What a viewer needs of a pipeline: reloading, restarting, the mouse, timings and pictures.

use super::Pipeline;
use super::adopt::Cause;
use super::blueprint::Blueprint;
use crate::backend::Memory;
use crate::backend::gl::Texture;
use crate::data::Scalar;
use crate::data::files::RowZero;
use crate::engine::PassTimes;
use crate::error::{Faults, Result};
use crate::plan::gl::{Camera, TextureFormat, View};
use crate::plan::{Action, Homes, Operand, Params, Step};
use std::path::PathBuf;
use std::sync::Arc;

/// A copy of a texture or a 2-D buffer, as a texture in the pipeline's [`Graphics`](crate::Graphics).
#[non_exhaustive]
pub struct Snapshot {
    /// OpenGL's name for it.
    pub texture: std::num::NonZeroU32,
    /// Width and height.
    pub size: [usize; 2],
    /// From 1 to 4.
    pub channels: usize,
    /// Integers of 32 bits need an integer sampler; smaller ones read as fractions.
    pub scalar: Scalar,
    /// Where its row 0 is to be shown.
    pub row_zero: RowZero,
    memory: Memory,
}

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
        let fresh = self.adopt(new.clone(), params, self.options.size, Cause::Reload, faults)?;
        new.description
            .loops
            .iter()
            .zip(&old.description.loops)
            .for_each(|(new, old)| new.set_done(old.done()));
        self.set_up(&fresh)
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
        kept.iter().zip(&contents).try_for_each(|(name, array)| self.set(name, array))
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

    /// Whether a shader looks through the camera.
    pub fn uses_camera(&self) -> bool {
        let mut found = false;
        Step::for_each(&self.steps.frame, &mut |step| {
            let Action::Shade(shading) = &step.action else { return };
            found |= shading.shader.interface.uniforms.iter().any(|uniform| {
                let name = match shading
                    .uniforms
                    .get(&uniform.name)
                    .or(shading.defaults.get(&uniform.name))
                {
                    Some(Operand::Named(name)) => name,
                    _ => &*uniform.name,
                };
                View::CAMERA_NAMES.contains(&name) && self.params.get(name).is_none()
            });
        });
        found
    }

    /// Runs again the passes at the end of a frame that only draw a picture, so that a paused
    /// pipeline shows a new camera, size or colour. They replace their targets, which nothing
    /// before them uses.
    pub fn redraw(&mut self) -> Result<()> {
        let frame = &self.steps.frame;
        let draws =
            frame.iter().rev().take_while(|step| matches!(step.action, Action::Shade(_))).count();
        let driver = self.engine.driver();
        let is_picture = |&first: &usize| {
            let (earlier, mut made) = (Homes::of(&frame[..first], driver), Vec::new());
            let later = Homes::of(&frame[first..], driver);
            frame[first..].iter().all(|step| {
                let Action::Shade(shading) = &step.action else { return false };
                let reads_are_ready = shading.accesses().iter().all(|&(name, _, writes)| {
                    writes || made.contains(&name) || !later.get(name).may_change
                });
                made.extend(shading.replaced());
                reads_are_ready
                    && shading.accesses().iter().all(|&(name, _, writes)| {
                        !writes
                            || made.contains(&name)
                                && earlier.get(name).used_at.is_none()
                                && !earlier.get(name).may_change
                    })
            })
        };
        let first = (frame.len() - draws..frame.len()).find(is_picture);
        let Some((first, last_frame)) = first.zip(self.frame().checked_sub(1)) else {
            return Ok(());
        };
        let rounds = crate::plan::Rounds::frames();
        rounds.set_done(last_frame);
        let again = Action::Repeat { times: 1, rounds: rounds.into(), body: frame[first..].into() };
        self.engine.run(&[again.into()], &self.steps.values, None).map(drop)
    }

    /// Runs one frame with a wait after each pass, and returns the seconds that each took.
    pub fn run_timed(&mut self) -> Result<PassTimes> {
        self.run(0)?;
        self.engine.times = Some(PassTimes::new());
        let ran = self.run(1);
        let times = self.engine.times.take();
        ran.map(|()| times.unwrap_or_default())
    }

    /// The textures and the 2-D buffers of numbers.
    pub fn pictures(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| {
            let resources = &self.engine.resources;
            resources
                .id(name)
                .is_ok_and(|buffer| TextureFormat::extent(&resources[buffer]).is_some())
        })
    }

    /// The last render target; without one, the last picture that is not a list of vectors.
    pub fn main_picture(&self) -> Option<&str> {
        let target = self.blueprint.description.targets.last().map(|name| &**name);
        let rank = |name: &&str| {
            self.buffer(name).map(|buffer| (buffer.shape()[1] > 4, buffer.shape().len())).ok()
        };
        target.or_else(|| self.pictures().max_by_key(rank))
    }

    /// Copies one of its [`pictures`](Self::pictures), on the device, into `old`'s texture if that
    /// suits. When this returns, the copy has been made.
    pub fn snapshot(&mut self, name: &str, old: Option<Snapshot>) -> Result<Snapshot> {
        let memory = self.engine.snapshot(name, old.map(|old| old.memory))?;
        let texture = Texture::of(&memory)?;
        let TextureFormat { size, channels, scalar, .. } = texture.format;
        Ok(Snapshot {
            texture: texture.front().0,
            size,
            channels,
            scalar,
            row_zero: self.row_zero(name),
            memory,
        })
    }
}
