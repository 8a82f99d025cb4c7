//! Which buffers can feed the samplers that are not plain 2-D ones. Each reads a copy of its own,
//! which nothing else writes.

use super::{GlLimits, TextureFormat};
use crate::data::{Mismatch, Scalar};
use crate::plan::Resource;
use crate::source::Texel;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SamplerKind {
    Line,
    Rectangle,
    Shadow,
    Volume,
    Array,
    Cube,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SampledFormat {
    pub kind: SamplerKind,
    /// Of one layer, or one face.
    pub layer: TextureFormat,
    pub layers: usize,
}

impl SamplerKind {
    /// Layers, height, width and channels, if it takes this shape.
    fn extent(self, shape: &[usize]) -> Option<[usize; 4]> {
        use SamplerKind::*;
        Some(match (self, shape) {
            (Line, &[w]) => [1, 1, w, 1],
            (Line, &[w, c] | &[1, w, c]) => [1, 1, w, c],
            (Rectangle | Shadow, &[h, w] | &[h, w, 1]) => [1, h, w, 1],
            (Rectangle, &[h, w, c]) => [1, h, w, c],
            // A short last axis is more likely a 2-D texture's channels.
            (Volume | Array, &[d, h, w @ 5..=usize::MAX]) => [d, h, w, 1],
            (Volume | Array, &[d, h, w, c]) => [d, h, w, c],
            (Cube, &[6, h, w]) if h == w => [6, w, w, 1],
            (Cube, &[6, h, w, c]) if h == w => [6, w, w, c],
            (Cube, &[h, w, c]) if w.checked_mul(6) == Some(h) => [6, w, w, c],
            _ => return None,
        })
        .filter(|extent| extent[3] <= 4 && !extent.contains(&0))
    }

    fn shapes(self) -> &'static str {
        match self {
            Self::Line => "a 1-D sampler's is (width[, channels]) or (1, width, channels)",
            Self::Rectangle => "a rectangle sampler's is (height, width[, channels])",
            Self::Shadow => "a shadow sampler's is (height, width[, 1])",
            Self::Volume => "a 3-D sampler's is (depth, height, width, channels)",
            Self::Array => "an array sampler's is (layers, height, width, channels)",
            Self::Cube => "a cube's is (6, side, side[, channels]) or (6 * side, side, channels)",
        }
    }
}

impl SampledFormat {
    /// The mismatch follows the resource's name.
    pub fn of(resource: &Resource, kind: SamplerKind, texel: Texel) -> Result<Self, Mismatch> {
        let (dtype, shape) = (&resource.dtype, &resource.shape);
        let Some((leaf, [layers, height, width, channels])) =
            dtype.as_leaf().zip(kind.extent(shape))
        else {
            return Err(format!("is {dtype} with shape {shape}; {}", kind.shapes()));
        };
        if kind == SamplerKind::Shadow && leaf.scalar != Scalar::F32 {
            return Err(format!("holds `{}`, and depths are `float`", leaf.scalar.opencl_name()));
        }
        let bytes = resource.device_bytes() / layers;
        let layer = TextureFormat::new(leaf.scalar, [height, width, channels], bytes, texel)?;
        Ok(SampledFormat { kind, layer, layers })
    }

    pub fn check_size(&self, limits: GlLimits) -> Result<(), Mismatch> {
        let ([width, height], layers) = (self.layer.size, self.layers);
        let (longest, most_layers) = match self.kind {
            SamplerKind::Volume => (limits.volume_side, limits.volume_side),
            SamplerKind::Cube => (limits.cube_side, 6),
            SamplerKind::Rectangle => (limits.rectangle_side, 1),
            _ => (limits.texture_side, limits.layers),
        };
        if width.max(height) > longest || layers > most_layers {
            return Err(format!(
                "is {width} x {height} x {layers}, and the limit is {longest} x {longest} x {most_layers}"
            ));
        }
        Ok(())
    }
}
