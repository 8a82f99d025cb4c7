//! A pipeline's pictures, for a window or a notebook.

use super::Pipeline;
use crate::backend::Memory;
use crate::backend::gl::{Graphics, Texture};
use crate::data::Scalar;
use crate::data::files::{self, RowZero};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::plan::gl::{TextureFormat, Work};
use crate::plan::{Action, Step};
use std::num::NonZeroU32;

/// Makes [`Snapshot`]s in a context that a window shares.
pub struct Screen {
    graphics: Graphics,
    /// For pictures that have to come through the host.
    stage: Engine,
}

/// A copy of a texture or a 2-D buffer, as a texture of a [`Screen`]'s context.
pub struct Snapshot {
    /// OpenGL's name for it.
    pub texture: NonZeroU32,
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

impl Screen {
    /// A screen in a context from [`Graphics::sharing`].
    pub fn new(graphics: Graphics) -> Result<Screen> {
        Ok(Screen { stage: Engine::open_lazily(Some("auto"), Some(graphics.clone()))?, graphics })
    }

    /// Moves a pipeline's shaders into the screen's context, so that its pictures stay on the
    /// device. It stays where it is if that is another device, or if it would lose its depth.
    pub fn attach(&self, pipeline: &mut Pipeline) -> Result<()> {
        let Some(old) = pipeline.engine.graphics().cloned() else {
            return pipeline.engine.replace_graphics(self.graphics.clone());
        };
        let has_depth = pipeline.has_started && pipeline.keeps_depth();
        if old.key() == self.graphics.key() || old.info() != self.graphics.info() || has_depth {
            return Ok(());
        }
        pipeline.engine.replace_graphics(self.graphics.clone())?;
        let built = pipeline.blueprint.clone();
        match pipeline.reload() {
            // Its files have faults by now, and its shaders are still the old context's.
            Err(_) if std::sync::Arc::ptr_eq(&built, &pipeline.blueprint) => {
                pipeline.engine.replace_graphics(old)
            }
            reloaded => reloaded,
        }
    }

    /// Copies one of a pipeline's [`pictures`](Pipeline::pictures), into `old`'s texture if that
    /// suits. When this returns, the copy has been made.
    pub fn snapshot(
        &mut self,
        pipeline: &mut Pipeline,
        name: &str,
        old: Option<Snapshot>,
    ) -> Result<Snapshot> {
        let (mut old, is_here) = (
            old.map(|old| old.memory),
            pipeline.engine.graphics().map(Graphics::key) == Some(self.graphics.key()),
        );
        let mut copy = if is_here { pipeline.engine.snapshot(name, &mut old)? } else { None };
        if copy.is_none() {
            copy = self.stage.snapshot_of(&pipeline.download(name)?, &mut old)?;
        }
        let memory = copy.ok_or_else(|| pipeline.not_a_picture(name))?;
        let texture = Texture::of(&memory)?;
        let TextureFormat { size, channels, scalar, .. } = texture.format;
        Ok(Snapshot {
            texture: texture.front().0,
            size,
            channels,
            scalar,
            row_zero: pipeline.row_zero(name),
            memory,
        })
    }
}

impl Pipeline {
    /// The textures, and the buffers that have a texture's shape.
    pub fn pictures(&self) -> impl Iterator<Item = &str> {
        let resources = &self.engine.resources;
        self.names().filter(|name| {
            resources
                .id(name)
                .is_ok_and(|buffer| TextureFormat::extent(&resources[buffer]).is_some())
        })
    }

    /// `name` if it is a picture. Given `None`, the last render target, or else the last picture
    /// that is not just a list of vectors.
    pub fn choose_picture<'a>(&'a self, name: Option<&'a str>) -> Result<Option<&'a str>> {
        let target = self.blueprint.description.targets.last().map(|name| &**name);
        let rank = |name: &&str| {
            self.buffer(name).map(|buffer| (buffer.shape()[1] > 4, buffer.shape().len())).ok()
        };
        match name {
            Some(name) if !self.pictures().any(|known| known == name) => {
                Err(self.not_a_picture(name))
            }
            _ => Ok(name.or(target).or_else(|| self.pictures().max_by_key(rank))),
        }
    }

    fn not_a_picture(&self, name: &str) -> Error {
        Error::argument(format!("the pipeline has no texture or 2-D buffer `{name}`"))
            .suggest(name, self.pictures())
    }

    /// The bytes of the `.png` file that [`save`](Self::save) would write.
    pub fn png(&mut self, name: &str) -> Result<Vec<u8>> {
        files::encode_png(self.download(name)?, self.row_zero(name))
    }

    /// Whether a frame tests depth in a target that no frame clears.
    fn keeps_depth(&self) -> bool {
        let (mut cleared, mut keeps) = (Vec::new(), false);
        Step::for_each(&self.steps.frame, &mut |step| {
            if let Action::Shade(shading) = &step.action
                && let Work::Draw(drawing) = &shading.work
            {
                cleared.extend(drawing.raster.clear.map(|_| &drawing.targets[0]));
                keeps |= drawing.raster.tests_depth && !cleared.contains(&&drawing.targets[0]);
            }
            // What runs in some frames only may not clear in time.
            keeps |= matches!(step.action, Action::Every { .. });
        });
        keeps
    }
}
