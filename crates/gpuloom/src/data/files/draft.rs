//! Files that appear whole or not at all.

use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

const PIECE_BYTES: usize = 32 << 20;

static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A temporary file that will be renamed over its target.
pub(super) struct Draft {
    pub file: tempfile::NamedTempFile,
    target: PathBuf,
    _listed: Listed,
}

struct Listed(PathBuf);

impl Draft {
    pub fn beside(path: &Path) -> io::Result<Draft> {
        // Through a link, the file that it points to is replaced.
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let existing = target.metadata().ok();
        if existing.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
            return Err(io::Error::other("it is read-only, or not a plain file"));
        }
        let (folder, mut unfinished) = (target.parent().unwrap_or(&target), UNFINISHED.lock());
        let file = (tempfile::Builder::new().prefix(".gpuloom-"))
            .make_in(folder, |path| File::create_new(path))
            .map_err(|cause| match cause.kind() {
                io::ErrorKind::NotFound => io::Error::other("its folder doesn't exist"),
                kind => kind.into(),
            })?;
        if let Some(old) = existing {
            file.as_file().set_permissions(old.permissions())?;
        }
        unfinished.push(file.path().into());
        Ok(Draft { _listed: Listed(file.path().into()), file, target })
    }

    pub fn writer(&self) -> BufWriter<Piecewise<'_>> {
        BufWriter::new(Piecewise { file: self.file.as_file(), cached: 0 })
    }

    pub fn publish(self) -> io::Result<()> {
        self.file.as_file().sync_data()?;
        self.file.persist(self.target)?;
        Ok(())
    }
}

/// Sends a large file to the disk a piece at a time. Filling the system's cache with all of it takes
/// four times the CPU time, from a run that goes on meanwhile.
pub(super) struct Piecewise<'a> {
    file: &'a File,
    cached: usize,
}

impl Write for Piecewise<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.cached == PIECE_BYTES {
            self.file.sync_data()?;
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(self.file, 0, None, rustix::fs::Advice::DontNeed);
            self.cached = 0;
        }
        let written = self.file.write(&bytes[..bytes.len().min(PIECE_BYTES - self.cached)])?;
        self.cached += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Piecewise<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        UNFINISHED.lock().retain(|path| *path != self.0);
    }
}

/// For a process that is about to end abruptly: removes every file that is half written, and holds
/// up any thread that would start another.
pub fn abandon_writing() {
    let unfinished = UNFINISHED.lock();
    unfinished.iter().for_each(|path| _ = std::fs::remove_file(path));
    std::mem::forget(unfinished);
}
