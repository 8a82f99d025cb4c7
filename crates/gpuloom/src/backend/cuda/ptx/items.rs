//! Cuts PTX into its top-level items, and those into words.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// `.version`, `.target`, `.address_size` or `.file`.
    Directive,
    Variable,
    Prototype,
    Function,
    Entry,
    /// Attributes for the OpenCL runtime, and debugging data.
    Section,
    Unknown,
}

#[derive(Debug)]
pub(super) struct Item<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub text: &'a str,
    /// What stands before a function's braces or a variable's initial value, and the rest.
    pub head: &'a str,
    pub body: &'a str,
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || "_$%.".contains(c)
}

/// Names, numbers, registers, directives and opcodes with their suffixes.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty())
}

pub(super) fn rewrite_words(
    text: &str,
    mut replacement: impl FnMut(&str) -> Option<String>,
) -> String {
    let mut out = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c| !is_in_word(c)) {
        let (word, separator) = piece.split_at(piece.trim_end_matches(|c| !is_in_word(c)).len());
        out += replacement(word).as_deref().unwrap_or(word);
        out += separator;
    }
    out
}

pub(super) fn without_comments(ptx: &str) -> String {
    let (mut out, mut rest) = (String::with_capacity(ptx.len()), ptx);
    while let Some(start) = rest.find(['"', '/']) {
        let (before, from) = rest.split_at(start);
        let until = |end: &str, skip: usize| {
            from[skip..].find(end).map_or(from.len(), |at| skip + at + end.len())
        };
        let (length, replacement) = match from.get(..2) {
            Some("//") => (until("\n", 2), "\n"),
            Some("/*") => (until("*/", 2), " "),
            _ if from.starts_with('"') => (until("\"", 1), &from[..until("\"", 1)]),
            _ => (1, "/"),
        };
        out.extend([before, replacement]);
        rest = &from[length..];
    }
    out + rest
}

/// `ptx` has no comments.
pub(super) fn split(ptx: &str) -> Vec<Item<'_>> {
    let (mut items, mut rest) = (Vec::new(), ptx.trim_start());
    while !rest.is_empty() {
        let first = words(rest).next().unwrap_or(rest);
        let is_directive = matches!(first, ".version" | ".target" | ".address_size" | ".file");
        let (text, after) = match is_directive {
            true => rest.split_at(rest.find('\n').unwrap_or(rest.len())),
            false => rest.split_at(item_length(rest)),
        };
        let (head, body) = text.split_at(text.find(['{', '=']).unwrap_or(text.len()));
        let has = |wanted: &str| words(head).any(|word| word == wanted);
        let kind = match first {
            _ if is_directive => Kind::Directive,
            ".metadata_section" | ".section" => Kind::Section,
            _ if has(".entry") => Kind::Entry,
            _ if has(".func") && body.is_empty() => Kind::Prototype,
            _ if has(".func") => Kind::Function,
            _ if has(".global") || has(".const") || has(".shared") => Kind::Variable,
            _ => Kind::Unknown,
        };
        let name = match kind {
            Kind::Directive | Kind::Section => "",
            Kind::Unknown => first,
            _ => name_in(head),
        };
        items.push(Item { kind, name, text, head, body });
        rest = after.trim_start();
    }
    items
}

/// Up to a `;`, or to the `}` that ends a body rather than an initial value.
fn item_length(text: &str) -> usize {
    let (mut depth, mut in_string, mut has_value) = (0usize, false, false);
    for (at, c) in text.char_indices() {
        match c {
            '"' => in_string = !in_string,
            _ if in_string => {}
            '=' if depth == 0 => has_value = true,
            '{' => depth += 1,
            '}' if depth <= 1 && !has_value => return at + 1,
            '}' => depth = depth.saturating_sub(1),
            ';' if depth == 0 => return at + 1,
            _ => {}
        }
    }
    text.len()
}

/// The first plain name outside parentheses, which may hold a function's result.
fn name_in(head: &str) -> &str {
    let outside = head.split(['(', ')']).step_by(2).flat_map(words);
    { outside }
        .find(|word| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()))
        .unwrap_or("")
}
