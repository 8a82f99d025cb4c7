//! NumPy's `.npz` format: a zip archive of `.npy` files.

use super::draft::Draft;
use super::npy;
use crate::data::Array;
use crate::error::{Error, Result};
use indexmap::IndexMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// Reads each array of an `.npz` file, compressed or not, and checks its checksum.
pub fn read_npz(path: impl AsRef<Path>) -> Result<IndexMap<String, Array>> {
    let read = |file: File| {
        let not_whole = |_| io::Error::other("it is not an .npz file, or it is cut short");
        let mut archive = ZipArchive::new(BufReader::new(file)).map_err(not_whole)?;
        let members = 0..archive.len();
        let member = |index| {
            let mut member = archive.by_index(index)?;
            let (name, len) =
                (String::from_utf8_lossy(member.name_raw()).into_owned(), member.size());
            let name = name.trim_suffix(".npy");
            // The checksum is tested when the end is read.
            let array = npy::read(&mut member, len)
                .and_then(|array| io::copy(&mut member, &mut io::sink()).map(|_| array));
            Ok((
                name.into(),
                array.map_err(|cause| io::Error::other(format!("in `{name}`: {cause}")))?,
            ))
        };
        members.map(member).collect::<io::Result<_>>()
    };
    File::open(&path).and_then(read).map_err(|cause| Error::unreadable(path.as_ref(), cause))
}

/// Writes arrays, uncompressed, to an `.npz` file that appears whole or not at all.
pub fn write_npz<'a>(
    path: &Path,
    arrays: impl IntoIterator<Item = (&'a str, &'a Array)>,
) -> Result<()> {
    let write = |draft: Draft| {
        let mut archive = ZipWriter::new(draft.writer());
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        for (name, array) in arrays {
            archive.start_file(
                format!("{name}.npy"),
                options.large_file(array.as_bytes().len() > 1 << 30),
            )?;
            npy::write(&mut archive, array)?;
        }
        archive.finish()?.flush()?;
        draft.publish()
    };
    Draft::beside(path).and_then(write).map_err(|cause| Error::unwritable(path, cause))
}
