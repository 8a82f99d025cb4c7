//! Planning for OpenGL passes: what a shader takes, the checks of what it is given, and barriers.

mod barriers;
mod bind;
mod blocks;
mod pass;
mod records;
mod sampled;
mod shader;
#[cfg(test)]
mod tests;
mod textures;
mod uniforms;
mod vertices;
mod view;

pub(crate) use barriers::{Barriers, Hazards};
pub(crate) use pass::{
    Blend, Drawing, Feed, Invocation, Job, Mode, Raster, Role, Shade, Shading, Work,
};
pub(crate) use sampled::{SampledFormat, SamplerKind};
pub(crate) use shader::{
    Block, GlLimits, GlType, Input, Interface, Member, Shader, TextureUse, Uniform,
};
pub(crate) use textures::TextureFormat;
pub(crate) use vertices::Attribute;
pub use view::Camera;
pub(crate) use view::View;
