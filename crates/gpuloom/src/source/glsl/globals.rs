//! A shader's inputs, outputs, uniforms and blocks, as its source declares them. The driver says
//! which are in use and where they lie; this adds what it doesn't tell.

use super::Stage;
use super::writes::written_names;
use crate::source::expression::evaluate_tokens;
use crate::source::lexer::{Kind, Token};
use crate::source::mapped::MappedText;
use crate::text::Span;
use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    In,
    Out,
    Uniform,
    Buffer,
}

#[derive(Debug, Clone)]
pub(crate) struct Global {
    /// Of a block, the block's own name.
    pub name: String,
    /// Empty for a block.
    pub type_name: String,
    pub storage: Storage,
    pub span: Span,
    /// A block's instance name, and its member's if it has only one.
    pub aliases: Vec<String>,
    /// `Some(0)` for an array whose length is not a plain number.
    pub array_len: Option<usize>,
    /// What `layout(...)` holds, each with its number if it has one.
    pub layout: Vec<(String, Option<u32>)>,
    pub has_initialiser: bool,
    /// False only if the source shows that nothing is stored in this block or image.
    pub may_write: bool,
    /// True only if a function surely mentions it.
    pub(super) is_read: bool,
    /// The text before the type; `None` if macros have it entangled with other text.
    pub(super) qualifiers: Option<Range<usize>>,
    /// Where its declaration ends, before the `;`.
    pub(super) end: usize,
}

impl Global {
    pub fn layout_number(&self, key: &str) -> Option<u32> {
        self.layout.iter().find(|entry| entry.0 == key)?.1
    }
}

const QUALIFIERS: [&str; 16] = [
    "flat",
    "smooth",
    "noperspective",
    "centroid",
    "sample",
    "patch",
    "invariant",
    "precise",
    "highp",
    "mediump",
    "lowp",
    "coherent",
    "volatile",
    "restrict",
    "readonly",
    "writeonly",
];

pub(super) fn read(tokens: &[Token], text: &MappedText, stage: Stage) -> Vec<Global> {
    let (mut globals, mut bodies) = (Vec::new(), Vec::new());
    let (mut start, mut depth, mut body) = (0, 0usize, None);
    for (at, token) in tokens.iter().enumerate() {
        match &*token.text {
            "{" => {
                if depth == 0 && at > 0 && tokens[at - 1].is(")") {
                    body = Some(at);
                }
                depth += 1;
            }
            "}" => {
                depth = depth.saturating_sub(1);
                if let Some(open) = body.take_if(|_| depth == 0) {
                    bodies.push((&tokens[start..open], &tokens[open..at]));
                    start = at + 1;
                }
            }
            ";" if depth == 0 => {
                let statement = &tokens[start..at];
                globals.extend(declaration(statement, text, stage).unwrap_or_default());
                let sign = depths(statement).position(|(token, depth)| depth == 0 && token.is("="));
                bodies.extend(sign.map(|sign| (&[][..], &statement[sign..])));
                start = at + 1;
            }
            _ => {}
        }
    }
    let written = written_names(&bodies);
    let settle = |(mut global, names): (Global, Vec<String>)| {
        let is_image = global.type_name.contains("image");
        let set = if is_image { &written.images } else { &written.variables };
        global.may_write &= (is_image || global.storage == Storage::Buffer)
            && names.iter().any(|name| set.contains(&**name));
        global.is_read =
            written.mentioned.contains(&*global.name) && !written.local.contains(&*global.name);
        global
    };
    globals.into_iter().map(settle).collect()
}

/// What one statement declares, each with the names by which code reaches it.
fn declaration(
    statement: &[Token],
    text: &MappedText,
    stage: Stage,
) -> Option<Vec<(Global, Vec<String>)>> {
    let (mut rest, mut storage, mut layout) = (statement, None, Vec::new());
    let mut is_readonly = false;
    loop {
        let (word, after) = rest.split_first()?;
        match &*word.text {
            "layout" => {
                let (inside, after) = bracketed(after)?;
                layout.extend(separated(inside, ",").filter_map(|entry| {
                    let number = evaluate_tokens(entry.get(2..)?, &|_| None).ok();
                    Some((entry[0].text.to_string(), number?.try_into().ok()))
                }));
                let flags = separated(inside, ",").filter(|entry| entry.len() == 1);
                layout.extend(flags.map(|flag| (flag[0].text.to_string(), None)));
                rest = after;
                continue;
            }
            "varying" if stage == Stage::Vertex => storage = Some(Storage::Out),
            "in" | "attribute" | "varying" => storage = Some(Storage::In),
            "out" => storage = Some(Storage::Out),
            "uniform" => storage = Some(Storage::Uniform),
            "buffer" => storage = Some(Storage::Buffer),
            word if QUALIFIERS.contains(&word) => is_readonly |= word == "readonly",
            _ => break,
        }
        rest = after;
    }
    let (type_token, mut rest) = rest.split_first()?;
    let before_type = statement[0].range.start..type_token.range.start;
    let is_plain = |qualifiers: &str| {
        qualifiers.matches('(').count() == qualifiers.matches(')').count() && !qualifiers.is_empty()
    };
    let template = Global {
        name: type_token.text.to_string(),
        type_name: String::new(),
        storage: storage?,
        span: text.locate(type_token.range.clone())?,
        aliases: Vec::new(),
        array_len: None,
        layout,
        has_initialiser: false,
        may_write: !is_readonly,
        is_read: false,
        end: statement.last()?.range.end,
        qualifiers: text
            .text()
            .get(before_type.clone())
            .is_some_and(is_plain)
            .then_some(before_type),
    };

    if rest.first()?.is("{") {
        let (members, after) = bracketed(rest)?;
        let members: Vec<_> = separated(members, ";").flat_map(member_names).collect();
        let instance: Vec<_> = after.iter().take(1).map(|name| name.text.to_string()).collect();
        let only_member = members.iter().filter(|_| members.len() == 1);
        let aliases = instance.iter().chain(only_member).cloned().collect();
        let names = if instance.is_empty() { members } else { instance };
        return Some(vec![(Global { aliases, ..template }, names)]);
    }
    let type_len = array_len(rest);
    if type_len.is_some() {
        rest = bracketed(rest)?.1;
    }
    let variable = |declarator: &[Token]| {
        let (name, after) = declarator.split_first()?;
        let global = Global {
            name: name.text.to_string(),
            type_name: type_token.text.to_string(),
            span: text.locate(name.range.clone())?,
            array_len: array_len(after).or(type_len),
            has_initialiser: after.iter().any(|token| token.is("=")),
            ..template.clone()
        };
        Some((global, vec![name.text.to_string()]))
    };
    Some(separated(rest, ",").filter_map(variable).collect())
}

fn array_len(tokens: &[Token]) -> Option<usize> {
    let (inside, _) = bracketed(tokens).filter(|_| tokens[0].is("["))?;
    Some(evaluate_tokens(inside, &|_| None).ok().and_then(|len| len.try_into().ok()).unwrap_or(0))
}

/// The names that a block's line such as `vec4 a[2], b` declares.
fn member_names(line: &[Token]) -> impl Iterator<Item = String> {
    separated(line, ",").filter_map(|declarator| {
        let outside = depths(declarator).filter(|(t, depth)| *depth == 0 && t.kind == Kind::Name);
        outside.last().map(|(name, _)| name.text.to_string())
    })
}

/// Each token with the number of brackets that are open after it.
pub(super) fn depths(tokens: &[Token]) -> impl Iterator<Item = (&Token, usize)> {
    tokens.iter().scan(0usize, |depth, token| {
        match &*token.text {
            "(" | "[" | "{" => *depth += 1,
            ")" | "]" | "}" => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some((token, *depth))
    })
}

/// What the bracket at the start of `tokens` holds, and what follows it.
fn bracketed(tokens: &[Token]) -> Option<(&[Token], &[Token])> {
    let close = depths(tokens).position(|(_, depth)| depth == 0)?;
    Some((tokens.get(1..close)?, &tokens[close + 1..]))
}

/// The parts between separators that stand outside all brackets.
fn separated<'a>(tokens: &'a [Token], separator: &str) -> impl Iterator<Item = &'a [Token]> {
    let mut is_cut = depths(tokens).map(move |(token, depth)| depth == 0 && token.is(separator));
    tokens.split(move |_| is_cut.next().unwrap_or(false)).filter(|part| !part.is_empty())
}
