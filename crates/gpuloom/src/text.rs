//! Users' text files, and places in them.

use crate::error::{Error, ErrorKind, Result, nearest, quoted_list};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The most text that one source or pipeline may hold, includes counted in.
pub(crate) const MAX_TEXT_BYTES: usize = 64 << 20;

/// A text with `\n` line ends and no byte-order mark.
#[derive(Debug)]
pub(crate) struct TextFile {
    /// What messages call it.
    pub name: String,
    pub path: Option<PathBuf>,
    pub text: String,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Arc<Self>> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| Error::unreadable(path, cause))?;
        if bytes.len() > MAX_TEXT_BYTES {
            let limit = MAX_TEXT_BYTES >> 20;
            return Err(Error::unreadable(path, format!("it is larger than {limit} MiB")));
        }
        let text = normalize(&encoding_rs::UTF_8.decode(&bytes).0);
        Ok(Arc::new(Self { name: path.display().to_string(), path: Some(path.into()), text }))
    }

    pub fn inline(name: impl Into<String>, text: &str) -> Arc<Self> {
        Arc::new(Self { name: name.into(), path: None, text: normalize(text) })
    }

    pub fn span(self: &Arc<Self>, range: Range<usize>) -> Span {
        Span { file: self.clone(), range }
    }

    pub fn whole(self: &Arc<Self>) -> Span {
        self.span(0..self.text.len())
    }

    pub fn folder(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }
}

fn normalize(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // To a compiler a NUL is a blank, but a driver ends the source there.
    text.replace('\0', " ")
}

/// A range of bytes in a [`TextFile`].
#[derive(Clone)]
pub(crate) struct Span {
    pub file: Arc<TextFile>,
    pub range: Range<usize>,
}

impl Span {
    pub fn text(&self) -> &str {
        &self.file.text[self.range.clone()]
    }

    /// A part of this span, by offsets from its start.
    pub fn slice(&self, part: Range<usize>) -> Span {
        self.file.span(self.range.start + part.start..self.range.start + part.end)
    }

    /// The line on which the span starts, from 1.
    pub fn line(&self) -> usize {
        self.file.text[..self.range.start].matches('\n').count() + 1
    }
}

impl std::fmt::Debug for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file.name, self.line())
    }
}

/// Each line of `text` with its offset; a line keeps its `\n`.
pub(crate) fn lines_with_offsets(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |next, line| {
        let start = std::mem::replace(next, *next + line.len());
        Some((start, line))
    })
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// The error for a file that is in none of `folders`.
pub(crate) fn not_found<'a>(name: &str, folders: impl Iterator<Item = &'a Path>) -> Error {
    let folders: Vec<_> =
        folders.map(|f| if f.as_os_str().is_empty() { Path::new(".") } else { f }).collect();
    let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let searched = quoted_list(folders.iter().map(|folder| folder.display().to_string()));
    let error = Error::new(ErrorKind::File, format!("can't find `{name}` in {searched}"));
    match nearest(name, &names) {
        Some(near) => error.help(format!("did you mean `{near}`?")),
        None => error,
    }
}
