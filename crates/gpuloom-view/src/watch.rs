//! Notices when a pipeline's files are saved.

use crate::messages::Command;
use notify::{EventKind, RecursiveMode, Watcher};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

/// Watches folders, not files, because editors save by renaming a new file over the old one.
pub struct Watch {
    watcher: notify::RecommendedWatcher,
    files: BTreeSet<PathBuf>,
    folders: BTreeSet<PathBuf>,
}

impl Watch {
    pub fn new(commands: Sender<Command>) -> notify::Result<Watch> {
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            let changes =
                event.into_iter().filter(|event| !matches!(event.kind, EventKind::Access(_)));
            changes
                .flat_map(|event| event.paths)
                .for_each(|path| _ = commands.send(Command::FileChanged(path)));
        })?;
        Ok(Watch { watcher, files: BTreeSet::new(), folders: BTreeSet::new() })
    }

    pub fn follow<'a>(&mut self, files: impl Iterator<Item = &'a Path>) {
        // A link may be replaced, and so may the file behind it.
        let both_ends = |file: &Path| {
            let file = std::path::absolute(file).ok()?;
            let folder = file.parent()?.canonicalize().unwrap_or(file.parent()?.into());
            Some([folder.join(file.file_name()?), file.canonicalize().unwrap_or(file)])
        };
        self.files = files.filter_map(both_ends).flatten().collect();
        // So may a folder, which the one above it then tells.
        let nearest = self
            .files
            .iter()
            .flat_map(|file| file.ancestors().filter(|path| path.is_dir()).take(2));
        let folders: BTreeSet<PathBuf> = nearest.map(PathBuf::from).collect();
        self.folders.difference(&folders).for_each(|old| _ = self.watcher.unwatch(old));
        folders.iter().for_each(|new| _ = self.watcher.watch(new, RecursiveMode::NonRecursive));
        self.folders = folders;
    }

    /// Whether it is one of the files or of their folders; with `or_beside`, any file in those.
    pub fn follows(&self, path: &Path, or_beside: bool) -> bool {
        self.files
            .iter()
            .any(|file| file.starts_with(path) || or_beside && file.parent() == path.parent())
    }
}

/// The pipelines beside `file`, itself included.
pub fn neighbours(file: &Path) -> Vec<PathBuf> {
    let folder = std::path::absolute(file).ok().and_then(|file| file.parent()?.read_dir().ok());
    let is_pipeline = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        (name.ends_with(".json") || name.ends_with(".jsonc")) && !name.ends_with(".schema.json")
    };
    let mut files: Vec<_> = folder
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(is_pipeline)
        .collect();
    files.sort();
    files
}

/// A file's name with its folder's, since so many are called `pipeline.json`.
pub fn title(file: &Path) -> String {
    let file = std::path::absolute(file).unwrap_or_default();
    let folder = file.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
    Path::new(folder.file_name().unwrap_or_default())
        .join(file.file_name().unwrap_or_default())
        .display()
        .to_string()
}
