//! The source map: text that remembers where each of its bytes came from.

use crate::text::{Span, TextFile};
use std::ops::Range;
use std::sync::Arc;

#[derive(Default, Clone)]
pub(super) struct MappedText {
    text: String,
    /// Each piece's offset in `text`, and its origin. Text between pieces is gpuloom's own.
    pieces: Vec<(usize, Span)>,
}

impl MappedText {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn push(&mut self, span: Span) {
        let end = self.text.len();
        self.text.push_str(span.text());
        match self.pieces.last_mut() {
            _ if span.range.is_empty() => {}
            Some((start, last))
                if *start + last.range.len() == end
                    && Arc::ptr_eq(&last.file, &span.file)
                    && last.range.end == span.range.start =>
            {
                last.range.end = span.range.end;
            }
            _ => self.pieces.push((end, span)),
        }
    }

    /// Appends `text`, which stands for `origin`. Such a text can be searched, but not copied from.
    pub fn push_for(&mut self, origin: Option<Span>, text: &str) {
        self.pieces.extend(origin.map(|origin| (self.text.len(), origin)));
        self.text.push_str(text);
    }

    pub fn append(&mut self, other: MappedText) {
        let shift = self.text.len();
        self.pieces.extend(other.pieces.into_iter().map(|(start, span)| (start + shift, span)));
        self.text.push_str(&other.text);
    }

    pub fn push_own(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// The files that it came from; one may come several times.
    pub fn files(&self) -> impl Iterator<Item = &Arc<TextFile>> {
        self.pieces.iter().map(|(_, span)| &span.file)
    }

    /// Ends the line, in such a way that neither a comment nor a backslash carries on to the next.
    pub fn end_line(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        if self
            .text
            .strip_suffix('\n')
            .is_some_and(|t| t.trim_end_matches([' ', '\t']).ends_with('\\'))
        {
            self.text.push('\n');
        }
    }

    pub fn extend_from(&mut self, other: &MappedText, range: Range<usize>) {
        let mut next = range.start;
        for (start, span) in &other.pieces[other.piece_at(range.start)..] {
            let (from, to) = (next.max(*start), range.end.min(start + span.range.len()));
            if *start >= range.end {
                break;
            } else if from < to {
                self.text.push_str(&other.text[next..from]);
                self.push(span.slice(from - start..to - start));
                next = to;
            }
        }
        self.text.push_str(&other.text[next..range.end]);
    }

    /// Where `range` came from, cut off at the end of the piece in which it starts.
    pub fn locate(&self, range: Range<usize>) -> Option<Span> {
        let (start, span) = self.pieces.get(self.piece_at(range.start))?;
        let within = |offset: usize| offset.saturating_sub(*start).min(span.range.len());
        Some(span.slice(within(range.start)..within(range.end)))
    }

    fn piece_at(&self, offset: usize) -> usize {
        self.pieces.partition_point(|(start, _)| *start <= offset).saturating_sub(1)
    }
}

impl crate::error::Error {
    /// Shows the user's line from which `range` of `text` came.
    pub(super) fn within(self, text: &MappedText, range: Range<usize>) -> Self {
        self.at_any(text.locate(range).as_ref(), "")
    }
}
