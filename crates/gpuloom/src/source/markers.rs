//! Fills `//<<<` markers with snippets and files, and finds files on the include path.

use super::SourceOptions;
use super::mapped::MappedText;
use crate::error::{Error, ErrorKind, Faults, Result};
use crate::text::{MAX_TEXT_BYTES, Span, TextFile, is_identifier, lines_with_offsets};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How deep includes, and markers within snippets, may nest.
pub(super) const MAX_DEPTH: usize = 100;
/// How many files and snippets may be pulled into one source.
pub(super) const MAX_INSERTIONS: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Macro,
    Function,
    File,
}

pub(super) struct Marker<'a> {
    pub kind: Kind,
    pub name: &'a str,
    /// What a substitution replaces, within the line.
    pub range: Range<usize>,
}

/// The first marker in `line` at or after byte `from`.
pub(super) fn find(line: &str, from: usize) -> Option<Marker<'_>> {
    line[from..].match_indices("//<<<").find_map(|(offset, opening)| {
        let start = from + offset;
        let rest = &line[start + opening.len()..];
        let (kind, named) = match rest.split_at(leading_word(rest).len()) {
            ("function", after) if after.starts_with([' ', '\t']) => (Kind::Function, after),
            ("file", after) if after.starts_with([' ', '\t']) => (Kind::File, after),
            _ => (Kind::Macro, rest),
        };
        let named = named.trim_start_matches([' ', '\t']);
        let name = match kind {
            Kind::File => named.split(" //").next()?.trim_end(),
            _ => Some(leading_word(named)).filter(|name| is_identifier(name))?,
        };
        if kind == Kind::Function {
            return Some(Marker {
                kind,
                name,
                range: start..line.len() - named.len() + name.len(),
            });
        }
        let after = named[name.len()..].trim();
        let alone =
            line[..start].trim().is_empty() && (after.is_empty() || after.starts_with("//"));
        (alone && !name.is_empty()).then(|| Marker { kind, name, range: 0..line.trim_end().len() })
    })
}

pub(super) fn leading_word(text: &str) -> &str {
    &text[..text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())]
}

/// The markers that a source holds.
pub(super) type Seen = BTreeSet<(Kind, String)>;

pub(super) struct Filler<'a> {
    options: &'a SourceOptions,
    folders: &'a [PathBuf],
    pub seen: Seen,
    insertions: usize,
}

impl<'a> Filler<'a> {
    pub fn new(options: &'a SourceOptions, folders: &'a [PathBuf]) -> Self {
        Self { options, folders, seen: BTreeSet::new(), insertions: 0 }
    }

    pub fn fill(&mut self, file: &Arc<TextFile>) -> Result<MappedText> {
        let mut text = MappedText::default();
        self.append(&file.whole(), &mut text, 0)?;
        text.end_line();
        Ok(text)
    }

    fn append(&mut self, span: &Span, out: &mut MappedText, depth: usize) -> Result<()> {
        let mut copied = 0;
        for (line_start, line) in lines_with_offsets(span.text()) {
            let mut from = 0;
            while let Some(marker) = find(line, from) {
                from = marker.range.end;
                let range = line_start + marker.range.start..line_start + marker.range.end;
                let at = span.slice(range.clone());
                let Some(filling) = self.filling(&marker, &at)? else { break };
                self.count_insertion(&at, depth, out.text().len())?;
                out.push(span.slice(copied..range.start));
                let is_directive = |line: &str| line.trim_start().starts_with('#');
                if is_directive(filling.text()) {
                    out.end_line();
                }
                self.append(&filling, out, depth + 1)?;
                let last_line = filling.text().lines().next_back().unwrap_or_default();
                if last_line.contains("//") || is_directive(last_line) {
                    out.end_line();
                }
                copied = range.end;
            }
        }
        out.push(span.slice(copied..span.range.len()));
        Ok(())
    }

    fn filling(&mut self, marker: &Marker, at: &Span) -> Result<Option<Span>> {
        let name = marker.name;
        self.seen.insert((marker.kind, name.into()));
        let (snippets, noun) = match marker.kind {
            Kind::Macro => (&self.options.macros, "macro"),
            Kind::Function => (&self.options.functions, "function"),
            Kind::File => {
                let file = match self.options.files.get(name) {
                    Some(path) => read(path, at)?,
                    None => self.find_file(name, at)?,
                };
                return Ok(Some(file.whole()));
            }
        };
        Ok(snippets.get(name).map(|snippet| snippet.span_named(|| format!("<{noun} {name}>"))))
    }

    /// Refuses nesting that never ends, or that doubles the text again and again.
    pub fn count_insertion(&mut self, at: &Span, depth: usize, bytes_so_far: usize) -> Result<()> {
        self.insertions += 1;
        let why = if depth >= MAX_DEPTH {
            format!("files and snippets nest more than {MAX_DEPTH} deep; does one include itself?")
        } else if self.insertions > MAX_INSERTIONS {
            format!("the source pulls in more than {MAX_INSERTIONS} files and snippets")
        } else if bytes_so_far > MAX_TEXT_BYTES {
            format!("the source expands to more than {} MiB", MAX_TEXT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Error::build(why).at(at, ""))
    }

    /// That of the file that asks, then the include path.
    fn folders<'s>(&'s self, at: &'s Span) -> impl Iterator<Item = &'s Path> {
        let own = at.file.folder().unwrap_or(Path::new(""));
        std::iter::once(own).chain(self.folders.iter().map(PathBuf::as_path))
    }

    pub fn has_file(&self, name: &str, at: &Span) -> bool {
        self.folders(at).any(|folder| folder.join(name).is_file())
    }

    pub fn find_file(&self, name: &str, at: &Span) -> Result<Arc<TextFile>> {
        let folders = || self.folders(at);
        match folders().map(|folder| folder.join(name)).find(|path| path.is_file()) {
            Some(path) => read(&path, at),
            None => {
                Err(crate::text::not_found(name, folders()).with_kind(ErrorKind::Build).at(at, ""))
            }
        }
    }
}

/// A substitution that matched no marker is probably misspelt.
pub(super) fn check_all_used(options: &SourceOptions, seen: &Seen) -> Result<()> {
    let given = (options.macros.keys().map(|name| (Kind::Macro, "", name)))
        .chain(options.functions.keys().map(|name| (Kind::Function, "function ", name)))
        .chain(options.files.keys().map(|name| (Kind::File, "file ", name)));
    let mut faults = Faults::default();
    for (kind, word, name) in given {
        if !seen.contains(&(kind, name.clone())) {
            let others = seen.iter().filter(|seen| seen.0 == kind).map(|seen| &seen.1);
            let unused = Error::build(format!("the source has no marker `//<<<{word}{name}`"));
            faults.add(unused.suggest(name, others));
        }
    }
    faults.finish()
}

fn read(path: &Path, at: &Span) -> Result<Arc<TextFile>> {
    TextFile::read(path).map_err(|error| error.with_kind(ErrorKind::Build).at(at, ""))
}
