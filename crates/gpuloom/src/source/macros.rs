//! Macro definitions and their expansion. The result is only read for signatures: the compiler
//! gets the macros as written, so a malformed one is left for it to report.

use super::lexer::{self, Kind, Token};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::rc::Rc;

const MAX_STEPS: usize = 20_000_000;
const MAX_NESTING: usize = 200;

/// An expansion that passed a limit, and the place of the macro that started it.
pub(super) struct Runaway(pub String, pub Range<usize>);

struct Macro {
    /// `None` for an object-like macro.
    params: Option<Vec<Rc<str>>>,
    variadic: bool,
    body: Vec<Token>,
}

#[derive(Default)]
pub(super) struct Macros {
    defined: FxHashMap<Rc<str>, Rc<Macro>>,
    undefined: FxHashSet<Rc<str>>,
    expanding: FxHashSet<Rc<str>>,
    steps: usize,
}

/// What is still to be scanned, last first.
enum Pending {
    Token(Token),
    EndOf(Rc<str>),
}

impl Macros {
    /// `tokens` follow the word `define`.
    pub fn define(&mut self, tokens: &[Token]) {
        let Some((name, mut body)) = tokens.split_first() else { return };
        let (mut params, mut variadic) = (None, false);
        if body.first().is_some_and(|open| open.is("(") && !open.follows_space) {
            let Some(close) = body.iter().position(|token| token.is(")")) else { return };
            let list = &body[1..close];
            variadic = list.last().is_some_and(|last| last.is("..."));
            let named = list.split(|token| token.is(",")).filter_map(<[Token]>::first);
            let name = |t: &Token| if t.is("...") { "__VA_ARGS__".into() } else { t.text.clone() };
            params = Some(named.map(name).collect());
            body = &body[close + 1..];
        }
        let definition = Macro { params, variadic, body: body.to_vec() };
        self.defined.insert(name.text.clone(), Rc::new(definition));
    }

    pub fn undefine(&mut self, name: &Token) {
        self.defined.remove(&name.text);
        self.undefined.insert(name.text.clone());
    }

    /// `None` if the source never mentions the macro, so that the compiler may have defined it.
    pub fn is_defined(&self, name: &str) -> Option<bool> {
        let defined = self.defined.contains_key(name);
        (defined || self.undefined.contains(name)).then_some(defined)
    }

    /// Directives after which no macro of the source replaces a plain name.
    pub fn undefinitions(&self) -> String {
        let plain = self.defined.iter().filter(|(_, definition)| definition.params.is_none());
        let mut lines: Vec<_> = plain.map(|(name, _)| format!("\n#undef {name}")).collect();
        lines.sort_unstable();
        lines.concat()
    }

    /// With `in_condition`, the operand of `defined` is left as it is.
    pub fn expand(
        &mut self,
        tokens: Vec<Token>,
        in_condition: bool,
    ) -> Result<Vec<Token>, Runaway> {
        self.scan(tokens, in_condition, 0)
    }

    fn scan(
        &mut self,
        tokens: Vec<Token>,
        in_condition: bool,
        depth: usize,
    ) -> Result<Vec<Token>, Runaway> {
        let mut out: Vec<Token> = Vec::with_capacity(tokens.len());
        let mut pending: Vec<_> = tokens.into_iter().rev().map(Pending::Token).collect();
        while let Some(token) = self.pop(&mut pending) {
            let is_operand = in_condition && follows_defined(&out);
            let definition = self.defined.get(&token.text).filter(|_| !token.spent && !is_operand);
            let Some(definition) = definition.cloned() else {
                out.push(token);
                continue;
            };
            let args = match &definition.params {
                None => Vec::new(),
                Some(_) if opens_arguments(&pending) => self.arguments(&definition, &mut pending),
                Some(_) => {
                    out.push(token);
                    continue;
                }
            };
            self.steps += 1 + args.iter().map(Vec::len).sum::<usize>();
            if depth > MAX_NESTING {
                return Err(Runaway(
                    format!("macros nest more than {MAX_NESTING} deep"),
                    token.range,
                ));
            }
            let body = self.substitute(&token, &definition, &args, depth)?;
            pending.push(Pending::EndOf(token.text.clone()));
            pending.extend(body.into_iter().rev().map(Pending::Token));
            self.expanding.insert(token.text);
        }
        Ok(out)
    }

    fn pop(&mut self, pending: &mut Vec<Pending>) -> Option<Token> {
        loop {
            match pending.pop()? {
                Pending::EndOf(name) => drop(self.expanding.remove(&name)),
                Pending::Token(mut token) => {
                    token.spent |= self.expanding.contains(&token.text);
                    return Some(token);
                }
            }
        }
    }

    fn arguments(&mut self, definition: &Macro, pending: &mut Vec<Pending>) -> Vec<Vec<Token>> {
        let params = definition.params.as_ref().map_or(0, Vec::len);
        let (mut args, mut current, mut depth) = (Vec::new(), Vec::new(), 0usize);
        self.pop(pending);
        while let Some(token) = self.pop(pending) {
            let in_last = definition.variadic && args.len() + 1 >= params;
            match &*token.text {
                ")" if depth == 0 => break,
                "," if depth == 0 && !in_last => args.push(std::mem::take(&mut current)),
                text => {
                    depth = depth + usize::from(text == "(") - usize::from(text == ")");
                    current.push(token);
                }
            }
        }
        args.push(current);
        args.resize(params, Vec::new());
        args
    }

    fn substitute(
        &mut self,
        name: &Token,
        definition: &Macro,
        args: &[Vec<Token>],
        depth: usize,
    ) -> Result<Vec<Token>, Runaway> {
        let params = definition.params.as_deref().unwrap_or_default();
        let param = |token: &Token| params.iter().position(|param| *param == token.text);
        let mut expanded: Vec<Option<Vec<Token>>> = vec![None; args.len()];
        let mut out: Vec<Token> = Vec::new();
        // Whether the next operand is pasted, and whether the last one was empty.
        let (mut pasting, mut left_is_empty) = (false, true);
        let mut body = definition.body.iter().peekable();
        while let Some(token) = body.next() {
            let stringified = body.next_if(|next| token.is("#") && param(next).is_some());
            let is_pasted = pasting || body.peek().is_some_and(|next| next.is("##"));
            let operand = match (stringified.and_then(param), param(token)) {
                _ if token.is("##") => {
                    pasting = true;
                    continue;
                }
                (Some(i), _) => vec![name.replaced(Kind::Quoted, &stringify(&args[i]))],
                (_, Some(i)) if is_pasted => args[i].clone(),
                (_, Some(i)) => match &mut expanded[i] {
                    Some(done) => done.clone(),
                    slot => slot.insert(self.scan(args[i].clone(), false, depth + 1)?).clone(),
                },
                _ => vec![Token { range: name.range.clone(), ..token.clone() }],
            };
            self.steps += operand.iter().map(|token| 1 + token.text.len() / 16).sum::<usize>();
            if self.steps > MAX_STEPS {
                let why = format!("macros expand to more than {MAX_STEPS} tokens");
                return Err(Runaway(why, name.range.clone()));
            }
            let is_empty = operand.is_empty();
            let mut operand = operand.into_iter();
            if let Some(left) = out.pop_if(|_| pasting && !left_is_empty) {
                // GNU C: in `, ## __VA_ARGS__` the comma goes if there is nothing after it.
                if left.is(",") && definition.variadic {
                    out.extend((!is_empty).then_some(left));
                } else {
                    out.extend(paste(left, operand.next()));
                }
            }
            out.extend(operand);
            left_is_empty = is_empty && (left_is_empty || !pasting);
            pasting = false;
        }
        Ok(out)
    }
}

fn follows_defined(before: &[Token]) -> bool {
    match before {
        [.., word, open] if open.is("(") => word.is("defined"),
        [.., word] => word.is("defined"),
        [] => false,
    }
}

fn opens_arguments(pending: &[Pending]) -> bool {
    let next = pending.iter().rev().find_map(|item| match item {
        Pending::Token(token) => Some(token),
        Pending::EndOf(_) => None,
    });
    next.is_some_and(|token| token.is("("))
}

fn paste(left: Token, right: Option<Token>) -> Vec<Token> {
    let Some(right) = right else { return vec![left] };
    let joined = lexer::tokens(&format!("{}{}", left.text, right.text));
    joined.iter().map(|token| left.replaced(token.kind, &token.text)).collect()
}

fn stringify(tokens: &[Token]) -> String {
    lexer::quote(&lexer::spell_as_spaced(tokens))
}
