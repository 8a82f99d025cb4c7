//! Saves every frame of a run, on other threads, while the run goes on.

use super::movie::Film;
use super::{Format, RowZero, check_writable, picture, write_array};
use crate::data::{Array, DType, Shape, resample, threads};
use crate::error::{Error, Result};
use parking_lot::Mutex;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

/// Frames that may wait for an encoder; after that the run does.
const FRAMES_AHEAD: usize = 2;
const MOST_THREADS: usize = 8;

/// Writes frames to a `.gif` or an `.mp4`, or each to a file whose name has its number for `%04d`.
///
/// A film appears when [`Recorder::finish`] is called, and not at all if it is dropped before.
pub struct Recorder {
    path: PathBuf,
    shape: Shape,
    rows: RowZero,
    is_empty: bool,
    count: u64,
    /// A frame with its number, or `None` after the last one.
    frames: Option<SyncSender<Option<(u64, Array)>>>,
    workers: Vec<JoinHandle<Result<()>>>,
}

impl Recorder {
    /// Whether the name is one for every frame of a run.
    pub fn suits(path: &Path) -> bool {
        numbered(path, 0).is_some() || matches!(Format::of(path), Ok(Format::Gif | Format::Mp4))
    }

    /// Refuses at once what could not be written.
    pub fn new(
        path: impl AsRef<Path>,
        shape: &Shape,
        dtype: &DType,
        rows: RowZero,
    ) -> Result<Recorder> {
        let (path, (sender, receiver)) = (path.as_ref().to_path_buf(), sync_channel(FRAMES_AHEAD));
        let workers = match numbered(&path, 0) {
            Some(first) => {
                check_writable(first, shape, dtype)?;
                let receiver = Arc::new(Mutex::new(receiver));
                let start = |_| {
                    let (pattern, receiver) = (path.clone(), receiver.clone());
                    thread::spawn(move || write_numbered(&pattern, rows, &receiver))
                };
                (0..threads::workers().min(MOST_THREADS)).map(start).collect()
            }
            None => {
                let film = Film::open(&path, shape, dtype)
                    .map_err(|cause| Error::unwritable(&path, cause))?;
                let path = path.clone();
                vec![thread::spawn(move || {
                    let mut frames = std::iter::from_fn(|| match receiver.recv() {
                        Ok(frame) => {
                            frame.map(|(_, array)| rows.upright(array).map_err(io::Error::other))
                        }
                        Err(_) => Some(Err(io::ErrorKind::Interrupted.into())),
                    });
                    film.write(&mut frames).map_err(|cause| Error::unwritable(&path, cause))
                })]
            }
        };
        Ok(Recorder {
            path,
            shape: shape.clone(),
            rows,
            is_empty: true,
            count: 0,
            frames: Some(sender),
            workers,
        })
    }

    /// Numbers the next frame `number`.
    pub fn starting_at(mut self, number: u64) -> Self {
        self.count = number;
        self
    }

    /// Adds a frame. It waits only if the encoder is behind. A film has the size of its first frame,
    /// and others are stretched to that.
    pub fn push(&mut self, mut frame: Array) -> Result<()> {
        if *frame.shape() != self.shape && numbered(&self.path, 0).is_none() {
            picture::dimensions(frame.shape(), frame.dtype())
                .map_err(|cause| Error::unwritable(&self.path, cause))?;
            if self.is_empty {
                *self = Recorder::new(&self.path, frame.shape(), frame.dtype(), self.rows)?;
            } else {
                let mut shape = frame.shape().clone();
                shape.0[..2].copy_from_slice(&self.shape[..2]);
                frame = resample(&frame, &shape, true)?;
            }
        }
        self.is_empty = false;
        let is_sound = !self.workers.iter().any(JoinHandle::is_finished);
        let sender = self.frames.as_ref().filter(|_| is_sound);
        if sender.is_none_or(|sender| sender.send(Some((self.count, frame))).is_err()) {
            return self.join().and(Err(Error::unwritable(&self.path, "an earlier frame failed")));
        }
        self.count += 1;
        Ok(())
    }

    /// Waits until every frame is written.
    pub fn finish(mut self) -> Result<()> {
        let sender = self
            .frames
            .take()
            .ok_or_else(|| Error::unwritable(&self.path, "an earlier frame failed"))?;
        let _ = sender.send(None);
        drop(sender);
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        self.frames = None;
        let crashed = |_| Err(Error::unwritable(&self.path, "the encoder failed"));
        self.workers
            .drain(..)
            .map(|worker| worker.join().unwrap_or_else(crashed))
            .fold(Ok(()), Result::and)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

fn write_numbered(
    pattern: &Path,
    rows: RowZero,
    frames: &Mutex<Receiver<Option<(u64, Array)>>>,
) -> Result<()> {
    let next = || frames.lock().recv();
    while let Ok(Some((number, array))) = next() {
        write_array(&numbered(pattern, number).unwrap_or_default(), array, rows)?;
    }
    Ok(())
}

/// `pattern` with the frame's number in place of a `%d` or `%04d`, if its file name has one.
pub(super) fn numbered(pattern: &Path, frame: u64) -> Option<PathBuf> {
    let name = pattern.file_name()?.to_str()?;
    name.match_indices('%').find_map(|(at, _)| {
        let (digits, after) = name[at + 1..].split_once('d')?;
        let width: u8 =
            if digits.is_empty() { 0 } else { digits.strip_prefix('0')?.parse().ok()? };
        Some(pattern.with_file_name(format!(
            "{}{frame:0width$}{after}",
            &name[..at],
            width = width.into()
        )))
    })
}
