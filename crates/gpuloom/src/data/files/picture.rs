//! Pictures as arrays of shape (height, width[, channels]), with row 0 at the top. One channel is
//! grey, and two are grey and alpha.

use crate::data::threads::{share_of, spread};
use crate::data::{Array, ArrayView, DType, Scalar, Shape};
use image::codecs::{jpeg::JpegEncoder, openexr::OpenExrEncoder, png::PngEncoder};
use image::{
    DynamicImage, ExtendedColorType as Color, ImageDecoder, ImageEncoder, ImageFormat, ImageReader,
};
use std::borrow::Cow;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Write};

const JPEG_QUALITY: u8 = 95;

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

/// Upright, as a camera's own orientation tag has it. `samples` is how many are expected.
fn decode(file: File, format: ImageFormat, samples: usize) -> image::ImageResult<DynamicImage> {
    let mut reader =
        ImageReader::with_format(BufReader::new(file), format).with_guessed_format()?;
    let mut limits = image::Limits::default();
    limits.max_alloc = limits.max_alloc.map(|most| most.max(16 * samples as u64));
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Height and width.
pub fn extent(file: File, format: ImageFormat) -> io::Result<[usize; 2]> {
    let picture = decode(file, format, 0).map_err(io::Error::other)?;
    Ok([picture.height() as usize, picture.width() as usize])
}

/// `uint8` and `uint16` get their whole range. Other types get an EXR's own values; from other
/// formats, floats get 0..1 and integers 0..255.
pub fn read(file: File, format: ImageFormat, shape: &Shape, dtype: &DType) -> io::Result<Array> {
    let (_, _, channels) = dimensions(shape, dtype)?;
    let picture = decode(file, format, shape.count()).map_err(io::Error::other)?;
    let mut shape = shape.clone();
    shape.0[..2].copy_from_slice(&[picture.height() as usize, picture.width() as usize]);

    let copy = |view: ArrayView| Array::copy_of(ArrayView::new(view, shape)?);
    let array = match dtype {
        DType::Scalar(scalar)
            if format == ImageFormat::OpenExr && !matches!(scalar, Scalar::U8 | Scalar::U16) =>
        {
            let kept = [&[0][..], &[0, 3], &[0, 1, 2], &[0, 1, 2, 3]][channels - 1];
            let values = pick(&picture.into_rgba32f(), 4, kept);
            match scalar.is_float() {
                true => copy((&values).into()),
                false => {
                    copy((&values.iter().map(|v| v.round() as i64).collect::<Vec<_>>()).into())
                }
            }
        }
        DType::Scalar(scalar) if scalar.is_float() => {
            let wide = samples(picture, channels).into_iter();
            copy((&wide.map(|v| f64::from(v) / 65535.0).collect::<Vec<_>>()).into())
        }
        DType::Scalar(Scalar::U16) => copy((&samples(picture, channels)).into()),
        _ => copy((&samples(picture, channels).into_iter().map(narrow).collect::<Vec<_>>()).into()),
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

fn narrow(sample: u16) -> u8 {
    ((u32::from(sample) + 128) / 257) as u8
}

/// The channels `kept` of each pixel.
fn pick<T: Copy>(samples: &[T], channels: usize, kept: &[usize]) -> Vec<T> {
    let mut picked = Vec::with_capacity(samples.len() / channels * kept.len());
    samples.chunks_exact(channels).for_each(|pixel| picked.extend(kept.iter().map(|&i| pixel[i])));
    picked
}

/// Floats are clamped to 0..1, and integers other than `uint16` to 0..255.
fn bytes(array: &Array) -> crate::Result<Cow<'_, [u8]>> {
    // The casts saturate, and make NaN black.
    Ok(match *array.dtype() {
        DType::Scalar(Scalar::U8) => array.as_bytes().into(),
        DType::Scalar(Scalar::U16) => array.as_slice()?.iter().copied().map(narrow).collect(),
        DType::Scalar(Scalar::F32) => {
            let values: &[f32] = array.as_slice()?;
            let (mut bytes, share) = (vec![0; values.len()], share_of(values.len()));
            let Ok(()) = spread::<_, Infallible>(
                bytes.chunks_mut(share).zip(values.chunks(share)),
                |(to, from)| {
                    to.iter_mut()
                        .zip(from)
                        .for_each(|(byte, &v)| *byte = (f64::from(v) * 255.0 + 0.5) as u8);
                    Ok(())
                },
            );
            bytes.into()
        }
        ref other => {
            let is_fraction =
                matches!(other, DType::Scalar(s) if s.is_float() || *s == Scalar::Bool);
            let scale = if is_fraction { 255.0 } else { 1.0 };
            array.to_vec::<f64>()?.into_iter().map(|v| (v * scale + 0.5) as u8).collect()
        }
    })
}

/// Red, green and blue bytes, for the formats that have no alpha.
pub fn opaque_bytes(array: &Array) -> io::Result<Vec<u8>> {
    let (_, _, channels) = dimensions(array.shape(), array.dtype())?;
    let kept = if channels < 3 { [0; 3] } else { [0, 1, 2] };
    Ok(pick(&bytes(array).map_err(io::Error::other)?, channels, &kept))
}

pub fn write(out: &mut dyn Write, format: ImageFormat, array: &Array) -> io::Result<()> {
    let (width, height, channels) = dimensions(array.shape(), array.dtype())?;
    let written = match (format, array.dtype()) {
        (ImageFormat::Jpeg, _) => JpegEncoder::new_with_quality(out, JPEG_QUALITY).write_image(
            &opaque_bytes(array)?,
            width,
            height,
            Color::Rgb8,
        ),
        (ImageFormat::OpenExr, dtype) => {
            let full = match dtype {
                DType::Scalar(Scalar::U8) => 255.0,
                DType::Scalar(Scalar::U16) => 65535.0,
                _ => 1.0,
            };
            let values = array.to_vec::<f64>().map_err(io::Error::other)?;
            let is_whole = dtype.as_leaf().is_some_and(|leaf| !leaf.scalar.is_float());
            if let Some(value) = values.iter().find(|&&v| is_whole && f64::from(v as f32) != v) {
                return Err(io::Error::other(format!(
                    "an EXR holds floats, and {value} has too many digits for one"
                )));
            }
            let values: Vec<f32> = values.into_iter().map(|v| (v / full) as f32).collect();
            let kept = [&[0, 0, 0][..], &[0, 0, 0, 1], &[0, 1, 2], &[0, 1, 2, 3]][channels - 1];
            let color = if kept.len() == 3 { Color::Rgb32F } else { Color::Rgba32F };
            // The encoder seeks.
            let (pixels, mut encoded) = (pick(&values, channels, kept), Cursor::new(Vec::new()));
            let result = OpenExrEncoder::new(&mut encoded).write_image(
                bytemuck::cast_slice(&pixels),
                width,
                height,
                color,
            );
            out.write_all(encoded.get_ref()).map(|()| result)?
        }
        (_, DType::Scalar(Scalar::U16)) => {
            let color = [Color::L16, Color::La16, Color::Rgb16, Color::Rgba16][channels - 1];
            PngEncoder::new(out).write_image(array.as_bytes(), width, height, color)
        }
        _ => {
            let color = [Color::L8, Color::La8, Color::Rgb8, Color::Rgba8][channels - 1];
            PngEncoder::new(out).write_image(
                &bytes(array).map_err(io::Error::other)?,
                width,
                height,
                color,
            )
        }
    };
    written.map_err(io::Error::other)
}
