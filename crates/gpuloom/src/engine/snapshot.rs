//! Copies resources for a window or a checkpoint, and moves an engine into the window's context.

use super::Engine;
use crate::backend::gl::{Graphics, Texture};
use crate::backend::{Memories, Memory};
use crate::data::{Array, ArrayView};
use crate::error::{Error, Result};
use crate::plan::gl::{Hazards, TextureFormat};
use crate::plan::{BufferId, Command, Driver, Place, Resource, Typing};
use crate::source::Texel;

impl Engine {
    /// A copy of `name`, in `old` if that has the format; `None` if no texture can hold its numbers.
    /// When this returns, the copy has been made.
    pub fn snapshot(&mut self, name: &str, old: &mut Option<Memory>) -> Result<Option<Memory>> {
        let (graphics, buffer) = (self.start_graphics()?, self.resources.id(name)?);
        let Ok(format) = TextureFormat::of(&self.resources[buffer], None) else { return Ok(None) };
        format
            .check_size(graphics.limits())
            .map_err(|why| Error::argument(format!("can't show it: it {why}")))?;
        let place = Place::Texture(format.texel);
        self.bring_to(buffer, place)?;
        let fits = |old: &Memory| Texture::of(old).is_ok_and(|old| old.format == format);
        let copy =
            old.take().filter(fits).map_or_else(|| Texture::allocate(&graphics, format), Ok)?;
        let (link, command) = (
            self.links.get(Driver::OpenGl)?,
            Command::CopyTexture { from: BufferId(0), to: BufferId(1), place },
        );
        link.submit(&[command], &[self.store.get(buffer, place)?, &copy], false)?;
        link.timeline.finish().map(|()| Some(copy))
    }

    /// [`Self::snapshot`] of a host array, in an engine that has nothing else. Numbers that are too
    /// wide for a texture become floats.
    pub fn snapshot_of(
        &mut self,
        array: &Array,
        old: &mut Option<Memory>,
    ) -> Result<Option<Memory>> {
        let like =
            |view: &ArrayView| Resource::new(view.dtype(), view.shape().clone(), Typing::Settled);
        let (mut view, floats): (_, Vec<f32>);
        view = ArrayView::from(array);
        if TextureFormat::of(&like(&view), None).is_err() && array.dtype().as_leaf().is_some() {
            floats = array.to_vec::<f64>()?.into_iter().map(|value| value as f32).collect();
            view = ArrayView::new(&floats, array.shape().clone())?;
        }
        let is_alike = |held: &Resource| (&held.dtype, &held.shape) == (view.dtype(), view.shape());
        if !self.resources.id("").is_ok_and(|held| is_alike(&self.resources[held])) {
            self.create("", Resource { home: Some(Driver::OpenGl), ..like(&view) })?;
        }
        self.upload("", &view, 0)?;
        self.snapshot("", old)
    }

    /// The depth buffer of `name` as a target of this kind, if it has one.
    pub fn depth(&self, name: &str, texel: Texel) -> Result<Option<Vec<f32>>> {
        let memory = self.store.find(self.resources.id(name)?, Place::Texture(texel));
        memory.map_or(Ok(None), |memory| Texture::of(memory)?.read_depth())
    }

    pub fn set_depth(&mut self, name: &str, texel: Texel, depths: &[f32]) -> Result<()> {
        let (buffer, place) = (self.resources.id(name)?, Place::Texture(texel));
        self.provide(buffer, place)?;
        Texture::of(self.store.get(buffer, place)?)?.write_depth(depths)
    }

    /// Goes on in another context, to which its shaders must then be loaded. What only the old one
    /// holds goes through the host.
    pub fn replace_graphics(&mut self, graphics: Graphics) -> Result<()> {
        let is_gl = |place: &Place| place.driver() == Some(Driver::OpenGl);
        let buffers: Vec<_> =
            self.resources.slots().map(|slot| self.resources.buffer(slot)).collect();
        let mut moved = Vec::new();
        for &buffer in &buffers {
            let current = &self.resources[buffer].current;
            if !current.is_empty() && current.iter().all(is_gl) {
                let contents = self.read_buffer(buffer)?;
                self.store.clear(buffer, &self.links);
                self.store.held(buffer).host = Some(contents);
                self.resources[buffer].written_at(Place::Host);
                moved.push(buffer);
            }
        }
        self.finish()?;
        for &buffer in &buffers {
            self.resources[buffer].current.retain(|place| !is_gl(place));
            self.store.retain(buffer, |place| !is_gl(&place));
        }
        self.resources.hazards = Hazards::default();
        self.links.replace_graphics(graphics);
        moved.into_iter().try_for_each(|buffer| self.provide(buffer, Place::GL))
    }
}
