//! Which names a shader may store through. Few shaders trouble to say `readonly`, and a block that
//! counts as written makes every other copy of its buffer stale.

use crate::source::lexer::{Kind, Token, assigns};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub(super) struct Written<'a> {
    pub variables: FxHashSet<&'a str>,
    /// What would be written if it were an image.
    pub images: FxHashSet<&'a str>,
    pub mentioned: FxHashSet<&'a str>,
    /// Names that a function gives to a variable of its own.
    pub local: FxHashSet<&'a str>,
}

/// The built-in functions with `out` parameters, apart from the atomic ones.
const WRITERS: [&str; 6] =
    ["modf", "frexp", "uaddCarry", "usubBorrow", "umulExtended", "imulExtended"];
const IMAGE_READERS: [&str; 3] = ["imageLoad", "imageSize", "imageSamples"];

/// `functions` holds the head and the body of each. A global's initialiser is a body with no head.
pub(super) fn written_names<'a>(functions: &[(&'a [Token], &'a [Token])]) -> Written<'a> {
    let has_out = |head: &[Token]| head.iter().any(|token| token.is("out") || token.is("inout"));
    let names = |head: &'a [Token]| {
        head.array_windows().filter(|[_, open]| open.is("(")).map(|[name, _]| &*name.text)
    };
    let own = functions.iter().filter(|(head, _)| has_out(head)).flat_map(|(head, _)| names(head));
    let writers: FxHashSet<&str> = own.chain(WRITERS).collect();

    let mut written = Written::default();
    for (head, body) in functions {
        let is_type =
            |word: &Token| word.kind == Kind::Name && !word.is("return") && !word.is("else");
        let declared = head.windows(2).chain(body.windows(2)).filter(|pair| is_type(&pair[0]));
        written.local.extend(declared.map(|pair| &*pair[1].text));
        let next = after_selectors(body);
        // For each open bracket, the function whose argument its contents are.
        let mut callees: Vec<Option<&str>> = Vec::new();
        let mut is_stepped = false;
        for (at, token) in body.iter().enumerate() {
            let before = at.checked_sub(1).map(|before| &body[before]);
            let callee = callees.last().copied().flatten();
            match &*token.text {
                "(" => callees
                    .push(before.filter(|t| t.kind == Kind::Name).map(|t| &*t.text).or(callee)),
                "[" => callees.push(None),
                ")" | "]" => drop(callees.pop()),
                name if token.kind == Kind::Name && !before.is_some_and(|t| t.is(".")) => {
                    written.mentioned.insert(name);
                    let is_passed =
                        callee.is_some_and(|f| f.starts_with("atomic") || writers.contains(f));
                    let is_assigned = body.get(next[at + 1]).is_some_and(|t| assigns(&t.text));
                    if is_stepped || is_passed || is_assigned {
                        written.variables.insert(name);
                    }
                    if !callee.is_some_and(|callee| IMAGE_READERS.contains(&callee)) {
                        written.images.insert(name);
                    }
                }
                _ => {}
            }
            is_stepped = token.is("++") || token.is("--") || is_stepped && token.is("(");
        }
    }
    written
}

/// For each position, the first one from it that is not part of `[index]`, `.field` or `)`.
fn after_selectors(tokens: &[Token]) -> Vec<usize> {
    let (mut next, mut closers) = (vec![tokens.len(); tokens.len() + 2], Vec::new());
    for (at, token) in tokens.iter().enumerate().rev() {
        next[at] = match &*token.text {
            "[" => closers.pop().map_or(at, |close: usize| next[close + 1]),
            "." => next[at + 2],
            ")" => next[at + 1],
            "]" => {
                closers.push(at);
                at
            }
            _ => at,
        };
    }
    next
}
