//! Screenshots and films of what the window shows, at the picture's own size.

use crate::look::Look;
use gpuloom::files::{self, Recorder};
use gpuloom::{Pipeline, Result, Scalar};
use std::path::PathBuf;

/// In the current folder, and not yet taken.
fn new_path(pipeline: &Pipeline, name: &str, extension: &str) -> PathBuf {
    let name = name.replace(|c: char| !c.is_alphanumeric(), "_");
    let again = |n| if n == 1 { String::new() } else { format!("-{n}") };
    let mut paths = (1..)
        .map(|n| PathBuf::from(format!("{name}-{:05}{}.{extension}", pipeline.frame(), again(n))));
    paths.find(|path| path.symlink_metadata().is_err()).unwrap_or_default()
}

pub fn screenshot(pipeline: &mut Pipeline, name: &str, look: Look) -> Result<PathBuf> {
    let path = new_path(pipeline, name, "png");
    files::write_array(&path, look.apply(pipeline.download(name)?)?, pipeline.row_zero(name))
        .map(|()| path)
}

pub struct Film {
    name: String,
    look: Look,
    path: PathBuf,
    recorder: Recorder,
}

impl Film {
    /// Its first frame is the present picture.
    pub fn start(pipeline: &mut Pipeline, name: &str, look: Look, extension: &str) -> Result<Film> {
        let (path, first) =
            (new_path(pipeline, name, extension), look.apply(pipeline.download(name)?)?);
        let mut recorder =
            Recorder::new(&path, first.shape(), &Scalar::U8.into(), pipeline.row_zero(name))?;
        recorder.push(first).map(|()| Film { name: name.into(), look, path, recorder })
    }

    pub fn add(&mut self, pipeline: &mut Pipeline) -> Result<()> {
        self.recorder.push(self.look.apply(pipeline.download(&self.name)?)?)
    }

    pub fn finish(self) -> Result<PathBuf> {
        self.recorder.finish().map(|()| self.path)
    }
}
