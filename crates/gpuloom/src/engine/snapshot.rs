//! Copies a resource into a texture that another context may draw.

use super::Engine;
use crate::backend::gl::Texture;
use crate::backend::{Memories, Memory};
use crate::data::{ArrayView, Scalar};
use crate::error::{Error, Result};
use crate::plan::gl::TextureFormat;
use crate::plan::{BufferId, Command, Driver, Place, Resource, Typing};

/// Holds numbers that no texture can, as floats.
const NARROWED: &str = "<narrowed>";

impl Engine {
    /// `old` is used again if it has the format. When this returns, the copy has been made.
    pub fn snapshot(&mut self, name: &str, old: Option<Memory>) -> Result<Memory> {
        let graphics = self.start_graphics()?;
        let mut buffer = self.resources.id(name)?;
        if TextureFormat::of(&self.resources[buffer], None).is_err() {
            buffer = self.narrow(name)?;
        }
        let format = TextureFormat::of(&self.resources[buffer], None)
            .map_err(|why| Error::argument(format!("can't show `{name}`: it {why}")))?;
        let ([width, height], longest) = (format.size, graphics.limits().texture_side);
        if width.max(height) > longest {
            return Err(Error::argument(format!(
                "can't show `{name}`: it is {width} x {height}, and the longest side of a texture is {longest}"
            )));
        }
        let place = Place::Texture(format.texel);
        self.bring_to(buffer, place)?;
        let fits = |old: &Memory| Texture::of(old).is_ok_and(|old| old.format == format);
        let copy = old.filter(fits).map_or_else(|| Texture::allocate(&graphics, format), Ok)?;
        let (link, command) = (
            self.links.get(Driver::OpenGl)?,
            Command::CopyTexture { from: BufferId(0), to: BufferId(1), place },
        );
        link.submit(&[command], &[self.store.get(buffer, place)?, &copy], false)?;
        link.timeline.finish().map(|()| copy)
    }

    fn narrow(&mut self, name: &str) -> Result<BufferId> {
        let wide = self.download(name, 0)?;
        let floats: Vec<f32> =
            wide.to_vec::<f64>()?.into_iter().map(|value| value as f32).collect();
        if !self.resources.id(NARROWED).is_ok_and(|old| self.resources[old].shape == *wide.shape())
        {
            let resource =
                Resource::new(&Scalar::F32.into(), wide.shape().clone(), Typing::Settled);
            self.create(NARROWED, Resource { home: Some(Driver::OpenGl), ..resource })?;
        }
        self.upload(NARROWED, &ArrayView::new(&floats, wide.shape().clone())?, 0)?;
        self.resources.id(NARROWED)
    }
}
