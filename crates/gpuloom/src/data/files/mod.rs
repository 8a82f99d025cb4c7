//! Arrays in `.npy`, `.bin` and `.png` files.

mod npy;
mod picture;

use super::{Array, ArrayView, DType, Shape};
use crate::error::{Error, Result};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

#[derive(Clone, Copy)]
enum Format {
    Npy,
    Raw,
    Png,
}

impl Format {
    fn of(path: &Path) -> Result<Format, &'static str> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("npy") => Ok(Format::Npy),
            Some("bin") => Ok(Format::Raw),
            Some("png") => Ok(Format::Png),
            _ => Err("its name must end in .npy, .bin or .png"),
        }
    }
}

/// Reads a `.npy` file of any version, order and byte order.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Array> {
    let path = path.as_ref();
    File::open(path).and_then(npy::read).map_err(|cause| Error::unreadable(path, cause))
}

/// Reads the contents of a buffer with this shape. A `.npy` file keeps its own type; a `.bin`
/// file and a picture are read as `dtype`.
pub(crate) fn read_like(path: &Path, shape: &Shape, dtype: &DType) -> Result<Array> {
    let refuse = |cause: &dyn std::fmt::Display| Error::unreadable(path, cause);
    let format = Format::of(path).map_err(|cause| refuse(&cause))?;
    let array = File::open(path).and_then(|file| match format {
        Format::Npy => npy::read(file),
        Format::Raw => read_rest(file, 0, shape.clone(), dtype.clone()),
        Format::Png => picture::read(file, shape, dtype),
    });
    array.map_err(|cause| refuse(&cause))
}

/// Reads an array that fills `file` from byte `start`, where the file stands, to its end.
fn read_rest(mut file: File, start: u64, shape: Shape, dtype: DType) -> io::Result<Array> {
    let needed = shape.count().saturating_mul(dtype.size()) as u64;
    let present = file.metadata()?.len().saturating_sub(start);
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
    let (path, view) = (path.as_ref(), array.into());
    let format = check_format(path, view.shape(), view.dtype())?;
    let copy;
    let view = if view.strided.is_dense() && *view.dtype() == view.dtype().native() {
        view
    } else {
        copy = Array::copy_of(view)?;
        ArrayView::from(&copy)
    };
    let bytes = &view.bytes[view.strided.origin..][..view.strided.nbytes()];
    write_whole(path, |out| match format {
        Format::Npy => npy::write(out, &view.strided, bytes),
        Format::Raw => out.write_all(bytes),
        Format::Png => picture::write(out, &view),
    })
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
    if let Format::Png = format {
        picture::dimensions(shape, dtype).map_err(|cause| Error::unwritable(path, cause))?;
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
        let mut out = BufWriter::new(draft.file.as_file());
        contents(&mut out)?;
        out.into_inner()?.sync_data()?;
        draft.file.persist(draft.target)?;
        Ok(())
    });
    written.map_err(|cause| Error::unwritable(path, cause))
}

/// A temporary file that will be renamed over `target`.
struct Draft {
    file: tempfile::NamedTempFile,
    target: std::path::PathBuf,
}

impl Draft {
    fn beside(path: &Path) -> io::Result<Draft> {
        // Through a link, the file that it points to is replaced.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let existing = target.metadata().ok();
        if existing.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
            return Err(io::Error::other("it is read-only, or not a plain file"));
        }
        let folder = target.parent().unwrap_or(&target);
        let file = (tempfile::Builder::new().prefix(".gpuloom-"))
            .make_in(folder, |path| File::create_new(path))
            .map_err(|cause| match cause.kind() {
                io::ErrorKind::NotFound => io::Error::other("its folder doesn't exist"),
                kind => kind.into(),
            })?;
        if let Some(old) = existing {
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Draft { file, target })
    }
}
