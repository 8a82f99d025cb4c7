//! The outcome of holding a whole run against a reference, as text and as a page.

use super::{Comparison, Tolerance, brief, compare};
use crate::data::{Array, files};
use crate::error::{Error, ErrorKind, Result};
use html_escape::encode_safe as escape;
use indexmap::IndexMap;
use std::fmt::{self, Write};
use std::path::Path;

const COLUMNS: [&str; 6] = ["resource", "mismatches", "max_abs", "max_rel", "max_ulp", "worst at"];

/// Where two runs first differ.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Divergence {
    /// From 0; `None` for `setup`.
    pub frame: Option<u64>,
    /// The value of `iStep`, within a loop.
    pub step: Option<u64>,
    /// The pass's name, or else its kernel's or its shader's.
    pub pass: String,
    /// The first that it leaves different.
    pub resource: String,
}

/// A run's resources, each compared with a reference.
#[derive(Debug, Clone)]
pub struct Verification {
    /// What ran it.
    pub subject: String,
    /// A file, or what ran the reference.
    pub reference: String,
    /// How many whole frames had run.
    pub frames: u64,
    /// What was allowed.
    pub tolerance: Tolerance,
    /// For runs in lock step.
    pub divergence: Option<Divergence>,
    /// By name.
    pub resources: Vec<(String, Comparison)>,
}

impl Verification {
    /// Compares each of `arrays` with the one that `download` gives for its name.
    pub fn against_arrays(
        subject: &str,
        reference: &str,
        frames: u64,
        arrays: IndexMap<String, Array>,
        tolerance: Tolerance,
        download: &mut dyn FnMut(&str) -> Result<Array>,
    ) -> Result<Verification> {
        let mut resources = Vec::new();
        // Those in angle brackets are a checkpoint's own.
        for (name, expected) in arrays.into_iter().filter(|(name, _)| !name.starts_with('<')) {
            let about =
                |error: Error| error.help(format!("`{reference}` has `{name}`, as {expected:?}"));
            let comparison = download(&name)
                .and_then(|actual| compare(&actual, &expected, tolerance))
                .map_err(about)?;
            resources.push((name, comparison));
        }
        if resources.is_empty() {
            return Err(Error::argument(format!("`{reference}` holds no array to compare with")));
        }
        Ok(Verification {
            subject: subject.into(),
            reference: reference.into(),
            frames,
            tolerance,
            divergence: None,
            resources,
        })
    }

    /// Whether all of them match.
    pub fn ok(&self) -> bool {
        self.resources.iter().all(|(_, comparison)| comparison.ok)
    }

    /// An error of the kind [`ErrorKind::Mismatch`], unless it is `ok`.
    pub fn require(&self) -> Result<()> {
        let failed = self.resources.iter().filter(|(_, comparison)| !comparison.ok);
        let error = Error::new(ErrorKind::Mismatch, self.verdict());
        let error = failed
            .fold(error, |error, (name, comparison)| error.help(format!("`{name}`: {comparison}")));
        self.ok().then_some(()).ok_or(error)
    }

    /// One sentence.
    pub fn verdict(&self) -> String {
        let (count, differing) =
            (self.resources.len(), self.resources.iter().filter(|own| !own.1.ok).count());
        let after =
            format!("after {} frame{}", self.frames, if self.frames == 1 { "" } else { "s" });
        match &self.divergence {
            Some(Divergence { frame, step, pass, resource }) => {
                let frame = frame.map_or("setup".into(), |frame| format!("frame {frame}"));
                let step = step.map_or_default(|step| format!(", step {step}"));
                format!(
                    "the runs first differ in {frame}{step}, where pass `{pass}` writes `{resource}`"
                )
            }
            None if differing == 0 => format!("every resource matches {after}"),
            None => format!("a difference in {differing} of {count} resources {after}"),
        }
    }

    fn rows(&self) -> impl Iterator<Item = [String; 6]> {
        self.resources.iter().map(|(name, own)| {
            let worst = if own.max_abs > 0.0 { own.worst_index.to_string() } else { String::new() };
            let ulps =
                if own.max_ulp == u64::MAX { "inf".into() } else { brief(own.max_ulp as f64) };
            [
                name.clone(),
                own.mismatches.to_string(),
                brief(own.max_abs),
                brief(own.max_rel),
                ulps,
                worst,
            ]
        })
    }

    /// A page that needs no other file, with a plot for each resource that differs at all.
    pub fn html(&self) -> Result<String> {
        let class = |ok| if ok { "match" } else { "differ" };
        let Tolerance { rtol, atol } = self.tolerance;
        let mut page = format!(
            "{}<h1 class=\"{}\">{}</h1>\n<dl><dt>run on<dd>{}<dt>against<dd>{}<dt>tolerance<dd>rtol {}, atol {}</dl>\n<table>\n<tr><th>{}\n",
            include_str!("report.html"),
            class(self.ok()),
            escape(&self.verdict())
                .split('`')
                .enumerate()
                .map(|(n, part)| if n % 2 == 1 { format!("<i>{part}</i>") } else { part.into() })
                .collect::<String>(),
            escape(&self.subject),
            escape(&self.reference),
            brief(rtol),
            brief(atol),
            COLUMNS.join("<th>")
        );
        for (row, (_, comparison)) in self.rows().zip(&self.resources) {
            let cells = row.each_ref().map(escape).join("<td>");
            let _ = writeln!(page, "<tr class=\"{}\"><td>{cells}", class(comparison.ok));
        }
        page += "</table>\n";
        let mut plotted: Vec<_> = self.resources.iter().filter(|own| own.1.max_abs > 0.0).collect();
        plotted.sort_by_key(|own| own.1.ok);
        for (name, comparison) in plotted {
            let _ = writeln!(
                page,
                "<h2>{}</h2>\n<p>{}</p>\n{}",
                escape(name),
                escape(&comparison.to_string()),
                comparison.svg()?
            );
        }
        Ok(page + "</html>\n")
    }

    /// Writes that page.
    pub fn report(&self, path: impl AsRef<Path>) -> Result<()> {
        let page = self.html()?;
        files::write_whole(path, |out| out.write_all(page.as_bytes()))
    }
}

/// A table.
impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} against {}", self.subject, self.reference)?;
        let width = self.resources.iter().map(|own| own.0.chars().count()).fold(8, usize::max);
        for [name, numbers @ .., worst] in
            [COLUMNS.map(String::from)].into_iter().chain(self.rows())
        {
            write!(f, "\n{name:width$}")?;
            numbers.iter().try_for_each(|number| write!(f, " {number:>11}"))?;
            write!(f, "  {worst}")?;
        }
        Ok(())
    }
}
