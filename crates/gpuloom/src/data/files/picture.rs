//! PNG pictures as arrays of shape (height, width[, channels]), with row 0 at the top.

use crate::data::{Array, ArrayView, DType, Scalar, Shape};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ExtendedColorType as Color, ImageEncoder, ImageReader};
use std::fs::File;
use std::io::{self, BufReader, Write};

/// Width, height and channels of the picture that such an array is.
pub fn dimensions(shape: &Shape, dtype: &DType) -> io::Result<(u32, u32, usize)> {
    let side = |len: usize| u32::try_from(len).ok().filter(|&len| len > 0);
    let found = match (&shape[..], dtype.as_leaf()) {
        (&[height, width], Some(_)) => side(width).zip(side(height)).zip(Some(1)),
        (&[height, width, channels @ 1..=4], Some(_)) => {
            side(width).zip(side(height)).zip(Some(channels))
        }
        _ => None,
    };
    found.map(|((width, height), channels)| (width, height, channels)).ok_or_else(|| {
        io::Error::other(format!(
            "a picture has shape (height, width) or (height, width, 1 to 4 channels), \
             but this is {dtype} with shape {shape}"
        ))
    })
}

/// Floats get 0..1, `uint16` gets 16 bits, and other integers get 8.
pub fn read(file: File, shape: &Shape, dtype: &DType) -> io::Result<Array> {
    let (_, _, channels) = dimensions(shape, dtype)?;
    let mut reader = ImageReader::with_format(BufReader::new(file), image::ImageFormat::Png);
    let mut limits = image::Limits::default();
    limits.max_alloc = limits.max_alloc.map(|most| most.max(16 * shape.count() as u64));
    reader.limits(limits);
    let picture = reader.decode().map_err(io::Error::other)?;
    let mut shape = shape.clone();
    shape.0[..2].copy_from_slice(&[picture.height() as usize, picture.width() as usize]);

    let wide = samples(picture, channels);
    let copy = |view: ArrayView| Array::copy_of(ArrayView::new(view, shape)?);
    let array = match dtype {
        DType::Scalar(Scalar::U16) => copy((&wide).into()),
        DType::Scalar(scalar) if scalar.is_float() => {
            copy((&wide.iter().map(|&v| f64::from(v) / 65535.0).collect::<Vec<_>>()).into())
        }
        _ => copy(
            (&wide.iter().map(|&v| ((u32::from(v) + 128) / 257) as u8).collect::<Vec<_>>()).into(),
        ),
    };
    array.map_err(io::Error::other)
}

fn samples(picture: DynamicImage, channels: usize) -> Vec<u16> {
    match channels {
        1 => picture.into_luma16().into_raw(),
        2 => picture.into_luma_alpha16().into_raw(),
        3 => picture.into_rgb16().into_raw(),
        _ => picture.into_rgba16().into_raw(),
    }
}

/// Floats are clamped to 0..1, and integers other than `uint16` to 0..255. `view` is dense.
pub fn write(out: &mut dyn Write, view: &ArrayView) -> io::Result<()> {
    let (width, height, channels) = dimensions(view.shape(), view.dtype())?;
    let narrow = [Color::L8, Color::La8, Color::Rgb8, Color::Rgba8][channels - 1];
    let wide = [Color::L16, Color::La16, Color::Rgb16, Color::Rgba16][channels - 1];
    let bytes = &view.bytes[view.strided.origin..][..view.strided.nbytes()];
    let encoder = PngEncoder::new(out);
    let written = match view.dtype() {
        DType::Scalar(Scalar::U8) => encoder.write_image(bytes, width, height, narrow),
        DType::Scalar(Scalar::U16) => encoder.write_image(bytes, width, height, wide),
        dtype => {
            let is_fraction =
                matches!(dtype, DType::Scalar(s) if s.is_float() || *s == Scalar::Bool);
            let scale = if is_fraction { 255.0 } else { 1.0 };
            let values = Array::copy_of(view.clone()).and_then(|array| array.to_vec::<f64>());
            // The cast saturates, and makes NaN black.
            let pixels =
                values.map_err(io::Error::other)?.into_iter().map(|v| (v * scale + 0.5) as u8);
            encoder.write_image(&pixels.collect::<Vec<_>>(), width, height, narrow)
        }
    };
    written.map_err(io::Error::other)
}
