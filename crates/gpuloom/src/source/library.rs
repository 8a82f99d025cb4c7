//! Files of named snippets.

use super::{Snippet, Source};
use crate::error::{Error, Result, nearest};
use crate::text::{Span, is_identifier, lines_with_offsets};
use indexmap::IndexMap;

/// Named blocks of source, to fill a template's markers with.
///
/// A block starts at a line `//>>>function NAME` (a signature may follow), `//>>>macro NAME` or
/// `//>>>NAME` (a macro), and runs to the next such line or the end.
#[derive(Debug, Clone, Default)]
pub struct Library {
    /// The `//>>>function` blocks.
    pub functions: IndexMap<String, Snippet>,
    /// The other blocks.
    pub macros: IndexMap<String, Snippet>,
}

impl Library {
    /// Reads the blocks of a text or a file.
    pub fn new(source: impl Into<Source>) -> Result<Library> {
        let file = source.into().read()?;
        let headers: Vec<Span> = lines_with_offsets(&file.text)
            .filter(|(_, line)| parse_header(line).is_some())
            .map(|(start, line)| file.span(start..start + line.len()))
            .collect();
        let mut library = Library::default();
        for (i, header) in headers.iter().enumerate() {
            let end = headers.get(i + 1).map_or(file.text.len(), |next| next.range.start);
            let block = file.span(header.range.end..end);
            let snippet = Snippet(block.slice(0..block.text().trim_end().len()));
            let (blocks, name) = match parse_header(header.text()) {
                Some(("function", name)) => (&mut library.functions, name),
                Some((_, name)) => (&mut library.macros, name),
                None => continue,
            };
            if blocks.insert(name.into(), snippet).is_some() {
                return Err(Error::build(format!("the library has two blocks named `{name}`"))
                    .at(header, "this is the second"));
            }
        }
        Ok(library)
    }

    /// The block called `text`, or else `text` itself. What looks like a misspelt block is an error.
    pub fn block_or_text(&self, text: &str) -> Result<Snippet> {
        if let Some(block) = self.macros.get(text).or(self.functions.get(text)) {
            return Ok(block.clone());
        }
        let names: Vec<_> = self.macros.keys().chain(self.functions.keys()).collect();
        let looks_like_a_block =
            nearest(text, &names).is_some() || !text.contains(char::is_lowercase);
        if !names.is_empty() && is_identifier(text) && looks_like_a_block {
            return Err(
                Error::build(format!("the library has no block `{text}`")).suggest(text, names)
            );
        }
        Ok(text.into())
    }
}

/// The kind and the name of the block that `line` starts.
fn parse_header(line: &str) -> Option<(&str, &str)> {
    let rest = line.trim_start().strip_prefix("//>>>")?.trim();
    let (kind, rest) = match rest.split_once(char::is_whitespace) {
        Some((kind @ ("function" | "macro"), rest)) => (kind, rest.trim_start()),
        _ => ("macro", rest),
    };
    let name = super::markers::leading_word(rest);
    is_identifier(name).then_some((kind, name))
}
