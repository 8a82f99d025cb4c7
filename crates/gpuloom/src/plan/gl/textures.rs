//! Which buffers can be textures, and in what format.

use super::GlLimits;
use crate::data::{Mismatch, Scalar};
use crate::plan::Resource;
use crate::source::Texel;
use std::fmt::{self, Display};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TextureFormat {
    /// Width and height.
    pub size: [usize; 2],
    /// Three are kept in a texture of four, whose alpha reads as one.
    pub channels: usize,
    /// The channels' room in a buffer: four for a `float3`.
    pub lanes: usize,
    pub scalar: Scalar,
    pub texel: Texel,
}

/// How a buffer of `scalar` is read when nothing says otherwise.
fn natural_texel(scalar: Scalar) -> Texel {
    match scalar {
        Scalar::I32 => Texel::Signed,
        Scalar::U32 => Texel::Unsigned,
        _ => Texel::Float,
    }
}

impl TextureFormat {
    /// Of its texels in a buffer.
    pub fn bytes(&self) -> usize {
        self.size[0] * self.size[1] * self.lanes * self.scalar.size()
    }

    /// The numbers' type, height, width and channels, if the resource has a texture's shape.
    pub fn extent(resource: &Resource) -> Option<(Scalar, [usize; 3])> {
        let sides = match resource.shape[..] {
            [height, width] => [height, width, 1],
            [height, width, channels @ 1..=4] => [height, width, channels],
            _ => return None,
        };
        (!sides.contains(&0)).then_some((resource.dtype.as_leaf()?.scalar, sides))
    }

    pub fn check_size(&self, limits: GlLimits) -> Result<(), Mismatch> {
        match (self.size, limits.texture_side) {
            ([width, height], longest) if width.max(height) > longest => Err(format!(
                "is {width} x {height}, and the longest side of a texture is {longest}"
            )),
            _ => Ok(()),
        }
    }

    /// `None` for the natural texel. The mismatch follows the resource's name.
    pub fn of(resource: &Resource, texel: Option<Texel>) -> Result<TextureFormat, Mismatch> {
        let Some((scalar, sides)) = TextureFormat::extent(resource) else {
            let (dtype, shape) = (&resource.dtype, &resource.shape);
            return Err(format!(
                "is {dtype} with shape {shape}; a texture's is (height, width[, 1 to 4 channels])"
            ));
        };
        let texel = texel.unwrap_or(natural_texel(scalar));
        TextureFormat::new(scalar, sides, resource.device_bytes(), texel)
    }

    /// For texels that take `bytes` in a buffer.
    pub(super) fn new(
        scalar: Scalar,
        [height, width, channels]: [usize; 3],
        bytes: usize,
        texel: Texel,
    ) -> Result<TextureFormat, Mismatch> {
        let fits = match texel {
            // Small integers are read as fractions.
            Texel::Float => scalar.size() <= 2 && scalar != Scalar::Bool || scalar == Scalar::F32,
            Texel::Signed => scalar.kind() == 'i' && scalar.size() <= 4,
            Texel::Unsigned => scalar.kind() == 'u' && scalar.size() <= 4,
        };
        if !fits {
            let wanted = match texel {
                Texel::Float => "floats of up to 32 bits, or 8- or 16-bit integers as fractions",
                Texel::Signed => "signed integers of up to 32 bits",
                Texel::Unsigned => "unsigned integers of up to 32 bits",
            };
            return Err(format!("holds `{}`, where the shader has {wanted}", scalar.opencl_name()));
        }
        let lanes = bytes / (height * width * scalar.size());
        Ok(TextureFormat { size: [width, height], channels, lanes, scalar, texel })
    }
}

/// Its name in a `layout(...)`.
impl Display for TextureFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match (self.texel, self.scalar.kind()) {
            (Texel::Signed, _) => "i",
            (Texel::Unsigned, _) => "ui",
            (_, 'f') => "f",
            (_, 'i') => "_snorm",
            _ => "",
        };
        write!(
            f,
            "{}{}{kind}",
            &"rgba"[..self.channels.next_power_of_two()],
            8 * self.scalar.size()
        )
    }
}
