//! The one error type, and how it is shown.

use crate::text::Span;
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use std::fmt::{self, Display};
use std::path::Path;

/// The result of a gpuloom call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The phase in which an [`Error`] arose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ErrorKind {
    /// A source could not be expanded or compiled.
    Build,
    /// An argument, a buffer's type or a launch size was refused.
    Argument,
    /// No device fits the request, or the device failed.
    Device,
    /// A pipeline's description is wrong.
    Pipeline,
    /// A file could not be read or written.
    File,
    /// Values differ from those that they were compared with.
    Mismatch,
    /// The caller's progress callback stopped a run.
    Interrupted,
}

/// One or more faults, each with the source lines that it is about.
#[derive(Clone)]
pub struct Error(Box<Report>);

#[derive(Clone)]
struct Report {
    kind: ErrorKind,
    /// Never empty.
    faults: Vec<Fault>,
    log: String,
    expanded: String,
    /// Checked mode found it in a kernel, and the device is sound.
    is_finding: bool,
}

#[derive(Clone)]
struct Fault {
    message: String,
    marks: Vec<(Span, String)>,
    help: Vec<String>,
}

impl Error {
    /// An error with no place in a file.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let faults = vec![Fault { message: message.into(), marks: Vec::new(), help: Vec::new() }];
        Self(Box::new(Report {
            kind,
            faults,
            log: String::new(),
            expanded: String::new(),
            is_finding: false,
        }))
    }

    pub(crate) fn build(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Build, message)
    }

    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    pub(crate) fn device(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Device, message)
    }

    pub(crate) fn finding(message: impl Into<String>) -> Self {
        let mut error = Self::device(message);
        error.0.is_finding = true;
        error
    }

    pub(crate) fn is_finding(&self) -> bool {
        self.0.is_finding
    }

    pub(crate) fn pipeline(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Pipeline, message)
    }

    pub(crate) fn unreadable(path: &Path, cause: impl Display) -> Self {
        Self::new(ErrorKind::File, format!("can't read `{}`: {cause}", path.display()))
    }

    pub(crate) fn unwritable(path: &Path, cause: impl Display) -> Self {
        Self::new(ErrorKind::File, format!("can't write `{}`: {cause}", path.display()))
    }

    /// The phase in which the first fault arose.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The compiler's log; empty unless a build failed.
    pub fn log(&self) -> &str {
        &self.0.log
    }

    /// The source as the compiler got it; empty unless a build failed.
    pub fn expanded(&self) -> &str {
        &self.0.expanded
    }

    /// The report as the command prints it: each fault after `error:`, with terminal colours.
    pub fn styled(&self) -> String {
        self.render(Renderer::styled(), true)
    }

    /// Adds advice to the latest fault.
    pub fn help(mut self, text: impl Into<String>) -> Self {
        self.latest().help.push(text.into());
        self
    }

    /// Shows a source line under the latest fault.
    pub(crate) fn at(mut self, span: &Span, label: impl Into<String>) -> Self {
        self.latest().marks.push((span.clone(), label.into()));
        self
    }

    pub(crate) fn at_any(self, span: Option<&Span>, label: impl Into<String>) -> Self {
        match span {
            Some(span) => self.at(span, label),
            None => self,
        }
    }

    /// The files that its faults are in.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let marks = self.0.faults.iter().flat_map(|fault| &fault.marks);
        marks.filter_map(|(span, _)| span.file.path.as_deref())
    }

    /// Names the nearest of `known`, or else lists them.
    pub(crate) fn suggest<S: AsRef<str>>(
        self,
        given: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Self {
        let mut known: Vec<S> = known.into_iter().collect();
        known.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
        match nearest(given, &known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if known.is_empty() || known.len() > 16 => self,
            None => self.help(format!("the choices are {}", quoted_list(&known))),
        }
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_compiler_output(mut self, log: &str, expanded: &str) -> Self {
        (self.0.log, self.0.expanded) = (log.into(), expanded.into());
        self
    }

    /// Appends the faults of `other`.
    pub(crate) fn and(mut self, other: Error) -> Self {
        self.0.faults.extend(other.0.faults);
        self
    }

    fn latest(&mut self) -> &mut Fault {
        let last = self.0.faults.len() - 1;
        &mut self.0.faults[last]
    }

    fn render(&self, renderer: Renderer, headed: bool) -> String {
        let texts = self.0.faults.iter().map(|fault| {
            let level = if headed { Level::ERROR } else { Level::ERROR.no_name() };
            let mut group = Group::with_title(level.primary_title(&fault.message));
            for (span, label) in &fault.marks {
                // Only the first line is marked: a span may be a whole JSON object.
                let first_line = span.slice(0..span.text().find('\n').unwrap_or(span.range.len()));
                let mark = AnnotationKind::Primary.span(first_line.range);
                let mark = if label.is_empty() { mark } else { mark.label(label) };
                let snippet = Snippet::source(&span.file.text).path(&span.file.name);
                group = group.element(snippet.annotation(mark));
            }
            renderer.render(&[group.elements(fault.help.iter().map(|h| Level::HELP.message(h)))])
        });
        texts.collect::<Vec<_>>().join("\n\n")
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(Renderer::plain(), false))
    }
}

// `main` and `unwrap` print through `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Collects faults, so that one report can hold them all.
#[derive(Default)]
pub(crate) struct Faults(Option<Error>);

impl Faults {
    const MOST_SHOWN: usize = 50;

    pub fn add(&mut self, error: Error) {
        self.0 = Some(match self.0.take() {
            Some(earlier) if earlier.0.faults.len() >= Self::MOST_SHOWN => earlier,
            Some(earlier) => earlier.and(error),
            None => error,
        });
    }

    pub fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add(error)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn finish(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}

pub(crate) fn nearest<'a, S: AsRef<str>>(given: &str, known: &'a [S]) -> Option<&'a str> {
    let given = given.to_lowercase();
    let most = (given.len() / 3).max(1);
    let distance = |name: &str| strsim::osa_distance(&given, &name.to_lowercase());
    let plausible = known.iter().map(S::as_ref).filter(|n| n.len().abs_diff(given.len()) <= most);
    plausible
        .map(|name| (distance(name), name))
        .min()
        .filter(|m| m.0 <= most && m.0 < given.len().max(m.1.len()))
        .map(|m| m.1)
}

/// "`a`, `b` and `c`".
pub(crate) fn quoted_list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    match names.as_slice() {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => names.concat(),
    }
}

/// What `word` stands for; the error starts with `refusal`.
pub(crate) fn choose<T: Copy>(refusal: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        Error::argument(format!("{refusal} `{word}`"))
            .suggest(word, choices.iter().map(|choice| choice.0))
    })
}
