//! A source, and what to substitute into it.

use crate::error::{Error, Result};
use crate::text::{Span, TextFile, is_identifier};
use indexmap::IndexMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// OpenCL C or GLSL with its options. A string converts to source text, and a path to a file's contents.
#[derive(Debug, Clone)]
pub struct Source {
    origin: Origin,
    pub(crate) options: SourceOptions,
    /// gpuloom's own text, which is read first.
    pub(super) preamble: Option<Arc<TextFile>>,
}

#[derive(Debug, Clone)]
enum Origin {
    Text(Arc<TextFile>),
    File(PathBuf),
}

/// How a source is specialised and compiled.
#[derive(Debug, Clone, Default)]
pub struct SourceOptions {
    /// Each replaces the lines that hold only `//<<<NAME`.
    pub macros: IndexMap<String, Snippet>,
    /// Each replaces `//<<<function NAME` wherever it stands in a line.
    pub functions: IndexMap<String, Snippet>,
    /// Each file replaces the line `//<<<file NAME`.
    pub files: IndexMap<String, PathBuf>,
    /// Each becomes a `#define` before the source.
    pub defines: IndexMap<String, Snippet>,
    /// Where `#include` looks, after the including file's own folder.
    pub include: Vec<PathBuf>,
    /// Compiler flags, such as `-cl-fast-relaxed-math`.
    pub options: String,
}

impl Source {
    /// Replaces all the options.
    pub fn with(mut self, options: SourceOptions) -> Self {
        self.options = options;
        self
    }

    /// Replaces the lines that hold only `//<<<NAME`.
    pub fn r#macro(mut self, name: &str, text: impl Into<Snippet>) -> Self {
        self.options.macros.insert(name.into(), text.into());
        self
    }

    /// Replaces `//<<<function NAME`.
    pub fn function(mut self, name: &str, text: impl Into<Snippet>) -> Self {
        self.options.functions.insert(name.into(), text.into());
        self
    }

    /// Replaces the line `//<<<file NAME`.
    pub fn file(mut self, name: &str, path: impl Into<PathBuf>) -> Self {
        self.options.files.insert(name.into(), path.into());
        self
    }

    /// Adds a `#define`.
    pub fn define(mut self, name: &str, value: impl Into<Snippet>) -> Self {
        self.options.defines.insert(name.into(), value.into());
        self
    }

    /// Adds a folder to the `#include` path.
    pub fn include(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.include.push(folder.into());
        self
    }

    /// Sets the compiler flags.
    pub fn options(mut self, flags: &str) -> Self {
        self.options.options = flags.into();
        self
    }

    fn of(origin: Origin) -> Self {
        Source { origin, options: SourceOptions::default(), preamble: None }
    }

    pub(crate) fn after(self, preamble: &str) -> Self {
        Source { preamble: Some(TextFile::inline("<preamble>", preamble)), ..self }
    }

    /// Differs if its own text, its options or `more` do.
    pub(crate) fn fingerprint(&self, more: &[&str]) -> Result<blake3::Hash> {
        let SourceOptions { macros, functions, files, defines, include, options } = &self.options;
        let (file, mut hasher) = (self.read()?, blake3::Hasher::new());
        let snippets = [macros, functions, defines].into_iter().flat_map(|all| {
            all.iter().flat_map(|(name, text)| [&**name, text.text()]).chain(["\n"])
        });
        let paths =
            (!files.is_empty() || !include.is_empty()).then(|| format!("{files:?}{include:?}"));
        for text in snippets
            .chain([&*file.name, &file.text, options])
            .chain(paths.as_deref())
            .chain(more.iter().copied())
        {
            hasher.update(text.as_bytes()).update(&[0]);
        }
        Ok(hasher.finalize())
    }

    pub(super) fn read(&self) -> Result<Arc<TextFile>> {
        match &self.origin {
            Origin::Text(text) => Ok(text.clone()),
            Origin::File(path) => TextFile::read(path),
        }
    }
}

impl From<&str> for Source {
    fn from(text: &str) -> Self {
        Source::of(Origin::Text(TextFile::inline("<source>", text)))
    }
}

impl From<&String> for Source {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<PathBuf> for Source {
    fn from(path: PathBuf) -> Self {
        Source::of(Origin::File(path))
    }
}

impl From<&Path> for Source {
    fn from(path: &Path) -> Self {
        path.to_path_buf().into()
    }
}

/// The options as the preprocessor needs them: `-D`, `-U` and `-I` are taken out of the flags.
pub(super) struct Setup {
    /// One directive each, to be read before the source.
    pub prelude: Vec<Arc<TextFile>>,
    pub folders: Vec<PathBuf>,
    pub flags: String,
    /// Whether to ask if the compiler has a macro that the source defines under `#ifndef`.
    pub asks_about_guards: bool,
}

impl SourceOptions {
    pub(super) fn setup(&self) -> Result<Setup> {
        let mut prelude = Vec::new();
        let mut directive = |verb: &str, head: &str, value: &str| {
            let (name, params) = head.split_once('(').unwrap_or((head, ")"));
            let is_list =
                |list: &str| list.chars().all(|c| c.is_alphanumeric() || "_,. ".contains(c));
            if !is_identifier(name) || !params.strip_suffix(')').is_some_and(is_list) {
                return Err(Error::build(format!("`{head}` can't be the name of a define")));
            }
            // Continuation lines keep a value of several lines within its directive.
            let lines: Vec<_> =
                value.lines().map(|l| l.trim_end().trim_end_matches('\\')).collect();
            let text = format!("#{verb} {head} {}\n", lines.join(" \\\n"));
            prelude.push(TextFile::inline(format!("<define {name}>"), &text));
            Ok(())
        };
        for (name, value) in &self.defines {
            directive("define", name, value.text())?;
        }

        let unclosed = || Error::build(format!("a quote is left open in `{}`", self.options));
        let mut words = shlex::split(&self.options).ok_or_else(unclosed)?.into_iter();
        let (mut folders, mut flags) = (self.include.clone(), Vec::new());
        while let Some(word) = words.next() {
            let Some((flag @ ("-D" | "-U" | "-I"), attached)) = word.split_at_checked(2) else {
                flags.push(word);
                continue;
            };
            let operand = match attached {
                "" => {
                    words.next().ok_or_else(|| Error::build(format!("`{flag}` needs a value")))?
                }
                _ => attached.to_string(),
            };
            let (name, value) = operand.split_once('=').unwrap_or((&operand, "1"));
            match flag {
                "-D" => directive("define", name, value)?,
                "-U" => directive("undef", name, "")?,
                _ => folders.push(operand.into()),
            }
        }
        Ok(Setup { prelude, folders, flags: flags.join(" "), asks_about_guards: false })
    }
}

/// Text to substitute into a source. One that comes from a [`Library`](super::Library) knows its
/// file, so that compiler errors point there.
#[derive(Debug, Clone)]
pub struct Snippet(pub(crate) Span);

impl Snippet {
    const UNNAMED: &str = "<snippet>";

    /// The text.
    pub fn text(&self) -> &str {
        self.0.text()
    }

    /// Its span, in a file called `name` unless it came from a real one.
    pub(super) fn span_named(&self, name: impl FnOnce() -> String) -> Span {
        match &*self.0.file.name {
            Self::UNNAMED => TextFile::inline(name(), self.text()).whole(),
            _ => self.0.clone(),
        }
    }
}

impl From<&str> for Snippet {
    fn from(text: &str) -> Self {
        Snippet(TextFile::inline(Self::UNNAMED, text).whole())
    }
}

impl From<&Snippet> for Snippet {
    fn from(snippet: &Snippet) -> Self {
        snippet.clone()
    }
}

macro_rules! literals {
    ($($($rust:ty),+ => $text:expr;)*) => {$($(
        impl From<$rust> for Snippet {
            fn from(value: $rust) -> Self {
                let text: fn($rust) -> String = $text;
                text(value).as_str().into()
            }
        }
    )+)*};
}

literals! {
    String => |text| text;
    bool => |flag| u8::from(flag).to_string();
    i32, u32, i64, u64, i128, usize => |number| number.to_string();
    f32 => |number| float_literal(number.into(), format!("{number:?}f"));
    f64 => |number| float_literal(number, format!("{number:?}"));
}

fn float_literal(number: f64, digits: String) -> String {
    match number {
        f64::INFINITY => "INFINITY".into(),
        f64::NEG_INFINITY => "(-INFINITY)".into(),
        _ if number.is_nan() => "NAN".into(),
        _ => digits,
    }
}
