//! Arrays in `.npy`, `.npz` and `.bin` files, in pictures and in films.

mod draft;
mod movie;
mod npy;
mod npz;
mod picture;
mod recorder;

pub use draft::abandon_writing;
pub use npz::{read_npz, write_npz};
pub use recorder::Recorder;

use super::{Array, ArrayView, DType, Shape};
use crate::error::{Error, Result};
use draft::Draft;
use image::ImageFormat;
use movie::Film;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

#[derive(Clone, Copy)]
enum Format {
    Npy,
    Raw,
    Picture(ImageFormat),
    Gif,
    Mp4,
}

impl Format {
    fn of(path: &Path) -> Result<Format, &'static str> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        Ok(match extension.to_str() {
            Some("npy") => Format::Npy,
            Some("bin") => Format::Raw,
            Some("png") => Format::Picture(ImageFormat::Png),
            Some("jpg" | "jpeg") => Format::Picture(ImageFormat::Jpeg),
            Some("exr") => Format::Picture(ImageFormat::OpenExr),
            Some("gif") => Format::Gif,
            Some("mp4") => Format::Mp4,
            _ => {
                return Err(
                    "its name must end in .npy, .bin, .png, .jpg or .exr, or for saving .gif or .mp4",
                );
            }
        })
    }

    /// The width and height of such an array as a picture of this format.
    fn picture_size(self, shape: &Shape, dtype: &DType) -> io::Result<(u32, u32)> {
        let (width, height, _) = picture::dimensions(shape, dtype)?;
        let has_short_sides = matches!(self, Format::Gif | Format::Picture(ImageFormat::Jpeg));
        if has_short_sides && width.max(height) > u16::MAX.into() {
            return Err(io::Error::other("the sides of a GIF or a JPEG are at most 65535"));
        }
        Ok((width, height))
    }
}

/// Where a picture shows an array's row 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowZero {
    /// As for a buffer.
    Top,
    /// As for a texture.
    Bottom,
}

impl RowZero {
    /// Turns an array into a picture's order, or back, and into this machine's byte order.
    fn upright(self, array: Array) -> Result<Array> {
        match self {
            RowZero::Top if array.dtype().is_native() => Ok(array),
            RowZero::Top => Array::copy_of(&array),
            RowZero::Bottom => Array::copy_of(ArrayView::from(&array).flipped()),
        }
    }
}

/// Reads a `.npy` file of any version, order and byte order.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Array> {
    let path = path.as_ref();
    File::open(path)
        .and_then(|file| npy::read(&file, file.metadata()?.len()))
        .map_err(|cause| Error::unreadable(path, cause))
}

/// Reads the contents of a buffer with this shape. A `.npy` file keeps its own type; a `.bin`
/// file and a picture are read as `dtype`.
pub(crate) fn read_like(path: &Path, shape: &Shape, dtype: &DType, rows: RowZero) -> Result<Array> {
    let refuse = |cause: &dyn std::fmt::Display| Error::unreadable(path, cause);
    let format = Format::of(path).map_err(|cause| refuse(&cause))?;
    let array = File::open(path).and_then(|file| match format {
        Format::Npy => npy::read(&file, file.metadata()?.len()),
        Format::Raw => read_rest(&file, file.metadata()?.len(), shape.clone(), dtype.clone()),
        Format::Picture(format) => {
            rows.upright(picture::read(file, format, shape, dtype)?).map_err(io::Error::other)
        }
        Format::Gif | Format::Mp4 => Err(io::Error::other("films can only be saved")),
    });
    array.map_err(|cause| refuse(&cause))
}

/// The first two axes of what a file holds, if it says.
pub(crate) fn extent(path: &Path) -> Option<[usize; 2]> {
    match Format::of(path).ok()? {
        Format::Picture(format) => picture::extent(File::open(path).ok()?, format).ok(),
        Format::Npy => read_npy(path).ok()?.shape().first_chunk().copied(),
        _ => None,
    }
}

/// Reads an array that fills the bytes that are still `present` in `file`.
fn read_rest(mut file: impl Read, present: u64, shape: Shape, dtype: DType) -> io::Result<Array> {
    let needed = shape.count().saturating_mul(dtype.size()) as u64;
    if present != needed {
        return Err(io::Error::other(format!(
            "it holds {present} bytes of data, but {dtype} with shape {shape} takes {needed}"
        )));
    }
    let mut array = Array::zeros(shape, dtype).map_err(io::Error::other)?;
    file.read_exact(array.as_bytes_mut())?;
    Ok(array)
}

/// Writes an array in the format that the file's name ends in. The file appears whole or not at
/// all.
pub fn write<'a>(path: impl AsRef<Path>, array: impl Into<ArrayView<'a>>) -> Result<()> {
    write_array(path.as_ref(), Array::copy_of(array)?, RowZero::Top)
}

/// [`write()`] with no copy, and with row 0 where pictures are to show it.
pub fn write_array(path: &Path, array: Array, rows: RowZero) -> Result<()> {
    match check_format(path, array.shape(), array.dtype())? {
        Format::Npy => write_whole(path, |out| npy::write(out, &array)),
        Format::Raw => {
            let native = RowZero::Top.upright(array)?;
            write_whole(path, |out| out.write_all(native.as_bytes()))
        }
        Format::Picture(format) => {
            let upright = rows.upright(array)?;
            write_whole(path, |out| picture::write(out, format, &upright))
        }
        Format::Gif | Format::Mp4 => {
            let upright = rows.upright(array)?;
            let film = Film::open(path, upright.shape(), upright.dtype());
            film.and_then(|film| film.write(&mut [Ok(upright)].into_iter()))
                .map_err(|cause| Error::unwritable(path, cause))
        }
    }
}

pub(crate) fn encode_png(array: Array, rows: RowZero) -> Result<Vec<u8>> {
    let mut png = Vec::new();
    let written = picture::write(&mut png, ImageFormat::Png, &rows.upright(array)?);
    written.map(|()| png).map_err(|cause| Error::argument(cause.to_string()))
}

/// Finds, before any work is done, what would keep such an array from being written to `path`.
pub fn check_writable(path: impl AsRef<Path>, shape: &Shape, dtype: &DType) -> Result<()> {
    check_format(path.as_ref(), shape, dtype)?;
    check_creatable(path)
}

/// Finds, before any work is done, what would keep [`write_whole`] from writing to `path`.
pub fn check_creatable(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    Draft::beside(path).map(drop).map_err(|cause| Error::unwritable(path, cause))
}

fn check_format(path: &Path, shape: &Shape, dtype: &DType) -> Result<Format> {
    let format = Format::of(path).map_err(|cause| Error::unwritable(path, cause))?;
    if !matches!(format, Format::Npy | Format::Raw) {
        format.picture_size(shape, dtype).map_err(|cause| Error::unwritable(path, cause))?;
    }
    Ok(format)
}

/// Writes a file that appears whole or not at all.
pub fn write_whole(
    path: impl AsRef<Path>,
    contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    let written = Draft::beside(path).and_then(|draft| {
        let mut out = draft.writer();
        contents(&mut out).and_then(|()| out.flush())?;
        drop(out);
        draft.publish()
    });
    written.map_err(|cause| Error::unwritable(path, cause))
}
