//! Gives a picture another size.

use super::threads::spread;
use super::{Array, DType, Scalar, Shape};
use crate::error::Result;
use half::f16;
use std::convert::Infallible;

/// The two source positions around the centre of each of `new` texels, and the second's weight.
fn taps(old: usize, new: usize, blends: bool) -> Vec<(usize, usize, f32)> {
    let tap = |index: usize| {
        let centre = (index as f64 + 0.5) * old as f64 / new as f64;
        let at = if blends { (centre - 0.5).clamp(0.0, (old - 1) as f64) } else { centre.floor() };
        (at as usize, (at as usize + 1).min(old - 1), at.fract() as f32)
    };
    (0..new).map(tap).collect()
}

/// `picture` and `shape` are (height, width[, channels]), and not empty. With `blends`, floats and
/// bytes are interpolated as a sampler does; anything else takes the nearest texel.
pub(crate) fn resample(picture: &Array, shape: &Shape, blends: bool) -> Result<Array> {
    let mut resized = Array::zeros(shape.clone(), picture.dtype().clone())?;
    match picture.dtype() {
        DType::Scalar(Scalar::F32) => fill::<f32>(picture, &mut resized, blends, |v| v, |v| v),
        DType::Scalar(Scalar::F16) => {
            fill(picture, &mut resized, blends, f16::to_f32, f16::from_f32)
        }
        DType::Scalar(Scalar::U8) => {
            fill::<u8>(picture, &mut resized, blends, f32::from, |v| (v + 0.5) as u8)
        }
        _ => fill::<u8>(picture, &mut resized, false, |_| 0.0, |_| 0),
    }
    Ok(resized)
}

fn fill<T: bytemuck::Pod + Send + Sync>(
    from: &Array,
    to: &mut Array,
    blends: bool,
    widen: impl Fn(T) -> f32 + Sync,
    narrow: impl Fn(f32) -> T + Sync,
) {
    let [rows, columns] = [0, 1].map(|axis| taps(from.shape()[axis], to.shape()[axis], blends));
    let source: &[T] = bytemuck::cast_slice(from.as_bytes());
    let channels = source.len() / (from.shape()[0] * from.shape()[1]);
    let row_len = from.shape()[1] * channels;
    let lerp = |a: f32, b: f32, weight: f32| if weight == 0.0 { a } else { a + (b - a) * weight };
    let target_rows =
        bytemuck::cast_slice_mut::<_, T>(to.as_bytes_mut()).chunks_mut(columns.len() * channels);
    let Ok(()) = spread::<_, Infallible>(target_rows.zip(rows), |(row, (y0, y1, down))| {
        let [first, second] = [y0, y1].map(|y| &source[y * row_len..][..row_len]);
        for (texel, &(x0, x1, across)) in row.chunks_mut(channels).zip(&columns) {
            for (channel, value) in texel.iter_mut().enumerate() {
                let (left, right) = (x0 * channels + channel, x1 * channels + channel);
                let along = |row: &[T]| lerp(widen(row[left]), widen(row[right]), across);
                *value = if blends {
                    narrow(lerp(along(first), along(second), down))
                } else {
                    first[left]
                };
            }
        }
        Ok(())
    });
}
