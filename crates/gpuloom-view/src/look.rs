//! How numbers become colours.

use colorous::Gradient;
use gpuloom::{Array, ArrayView, DType, Result, Scalar};

pub const NAN_COLOR: [u8; 3] = [255, 0, 255];
/// None of them comes near [`NAN_COLOR`].
pub const MAPS: [(&str, Gradient, bool); 5] = [
    ("viridis", colorous::VIRIDIS, false),
    ("inferno", colorous::INFERNO, false),
    ("turbo", colorous::TURBO, false),
    ("blue-red", colorous::RED_BLUE, true),
    ("grey", colorous::GREYS, true),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Channel {
    Rgb,
    One(usize),
    /// Of the first three channels, as a vector.
    Length,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Look {
    pub channel: Channel,
    /// In the array's own numbers.
    pub range: [f64; 2],
    /// An index into [`MAPS`].
    pub map: usize,
}

/// The number that a texture of `scalar` reads as 1.
pub fn full_scale(scalar: Scalar) -> f64 {
    match scalar {
        Scalar::U8 => u8::MAX.into(),
        Scalar::I8 => i8::MAX.into(),
        Scalar::U16 => u16::MAX.into(),
        Scalar::I16 => i16::MAX.into(),
        _ => 1.0,
    }
}

impl Channel {
    pub fn all(channels: usize) -> Vec<Channel> {
        let together = [Channel::Rgb, Channel::Length].into_iter().filter(|_| channels > 1);
        together.chain((0..channels).map(Channel::One)).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Channel::Rgb => "colour",
            Channel::Length => "length",
            Channel::One(index) => ["red (x)", "green (y)", "blue (z)", "alpha (w)"][index],
        }
    }

    /// What it shows of a texel: three numbers, or one number three times.
    fn of(self, texel: &[f64]) -> [f64; 3] {
        let at = |index: usize| texel.get(index).copied().unwrap_or(0.0);
        match self {
            Channel::Rgb => [0, 1, 2].map(at),
            Channel::One(index) => [at(index); 3],
            Channel::Length => [(0..3).map(|index| at(index).powi(2)).sum::<f64>().sqrt(); 3],
        }
    }
}

impl Look {
    /// Colours as they would be saved, and one channel through a map.
    pub fn natural(channels: usize, scalar: Scalar) -> Look {
        let channel = [Channel::One(0), Channel::Length, Channel::Rgb][channels.min(3) - 1];
        Look { channel, range: [0.0, full_scale(scalar)], map: 0 }
    }

    pub fn palette(&self) -> [[u8; 3]; 256] {
        let (_, gradient, is_reversed) = MAPS[self.map];
        std::array::from_fn(|i| {
            gradient.eval_rational(if is_reversed { 255 - i } else { i }, 256).into_array()
        })
    }

    /// Makes its range that of the finite numbers that it shows.
    pub fn fit<'a>(&mut self, texels: impl Iterator<Item = &'a [f64]>) {
        let numbers =
            texels.flat_map(|texel| self.channel.of(texel)).filter(|number| number.is_finite());
        let [low, high] =
            numbers.fold([f64::MAX, f64::MIN], |[low, high], x| [low.min(x), high.max(x)]);
        if low <= high {
            self.range = [low, if low < high { high } else { low + 1.0 }];
        }
    }

    /// What the window's shader does, for a file.
    pub fn apply(&self, array: Array) -> Result<Array> {
        let (shape, palette) = (array.shape().clone(), self.palette());
        let channels = shape.get(2).copied().unwrap_or(1);
        let is_as_saved = matches!(*array.dtype(), DType::Scalar(Scalar::U8) if self.channel == Channel::Rgb && self.range == [0.0, 255.0]);
        let pixels: Vec<[u8; 3]> = match is_as_saved && channels > 2 {
            true => array
                .as_bytes()
                .chunks(channels)
                .map(|texel| [texel[0], texel[1], texel[2]])
                .collect(),
            false => array
                .to_vec::<f64>()?
                .chunks(channels)
                .map(|texel| self.color(texel, &palette))
                .collect(),
        };
        Array::copy_of(ArrayView::new(&pixels, (shape[0], shape[1], 3))?)
    }

    fn color(&self, texel: &[f64], palette: &[[u8; 3]; 256]) -> [u8; 3] {
        let (shown, [low, high]) = (self.channel.of(texel), self.range);
        let levels = shown.map(|number| ((number - low) / (high - low) * 255.0 + 0.5) as u8);
        match self.channel {
            _ if shown.iter().any(|number| number.is_nan()) => NAN_COLOR,
            Channel::Rgb => levels,
            _ => palette[usize::from(levels[0])],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fitted_range_spans_the_finite_numbers_and_nan_has_its_own_colour() {
        let numbers = [-2.0, f64::NAN, 6.0, f64::INFINITY];
        let mut look = Look::natural(1, Scalar::F64);
        look.fit(numbers.chunks(1));
        assert_eq!(look.range, [-2.0, 6.0]);
        let array = Array::copy_of(ArrayView::new(&numbers, (1, 4)).unwrap()).unwrap();
        // Viridis runs from #440154 to #fde725.
        let expected = [[0x44, 0x01, 0x54], NAN_COLOR, [0xfd, 0xe7, 0x25], [0xfd, 0xe7, 0x25]];
        assert_eq!(look.apply(array).unwrap().as_bytes(), expected.as_flattened());
    }
}
