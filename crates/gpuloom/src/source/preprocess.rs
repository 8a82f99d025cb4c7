//! Follows `#if` and `#include` as the compiler will. It yields the text for the compiler, with
//! the includes in place, and the tokens that the compiler's parser will see.

use super::expression::evaluate_tokens;
use super::lexer::{self, Kind, Lexer, Line, Token};
use super::macros::{Macros, Runaway};
use super::mapped::MappedText;
use super::markers::{self, Filler};
use super::options::{Setup, SourceOptions};
use crate::error::{Error, Result};
use crate::text::TextFile;
use indexmap::IndexMap;
use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// Each round settles the conditions that the earlier answers uncovered.
const MAX_CONDITION_ROUNDS: usize = 100;

/// Conditions that depend on the compiler's own macros, and whether each holds.
type Conditions = IndexMap<String, bool>;

/// All offsets are into `text`.
#[derive(Default)]
pub(super) struct Preprocessed {
    pub text: MappedText,
    pub tokens: Vec<Token>,
    pub markers: markers::Seen,
    /// Markers that nothing filled, outside skipped code.
    pub unfilled: Vec<Range<usize>>,
    /// Where each line of code starts.
    pub code_lines: Vec<usize>,
    pub has_line_directives: bool,
    /// Those outside skipped code. `tokens` has none.
    pub pragmas: Vec<Line>,
    /// The macros as they stand at its end.
    pub macros: Macros,
}

/// Asks the compiler whether each of some `#if` conditions holds. It may give no answers.
pub(super) type Oracle<'a> = &'a dyn Fn(&[&String]) -> Result<Vec<bool>>;

pub(super) fn preprocess(
    file: &Arc<TextFile>,
    options: &SourceOptions,
    setup: &Setup,
    ask: Oracle,
) -> Result<Preprocessed> {
    let mut known = Conditions::new();
    for _ in 0..MAX_CONDITION_ROUNDS {
        let (result, assumed) = attempt(file, options, setup, &known);
        let questions: Vec<_> = assumed.keys().collect();
        let answers = if questions.is_empty() { Vec::new() } else { ask(&questions)? };
        if assumed.values().zip(&answers).all(|(assumed, answer)| assumed == answer) {
            return result;
        }
        known.extend(assumed.into_keys().zip(answers));
    }
    Err(Error::build(format!("the conditions in `{}` nest too deeply", file.name)))
}

/// Also returns the conditions that were not in `known`, with the values that were assumed for
/// them. Until those are confirmed the result may be wrong, even if it is an error.
fn attempt(
    file: &Arc<TextFile>,
    options: &SourceOptions,
    setup: &Setup,
    known: &Conditions,
) -> (Result<Preprocessed>, Conditions) {
    let mut reader = Reader {
        filler: Filler::new(options, &setup.folders),
        macros: Macros::default(),
        known,
        asks_about_guards: setup.asks_about_guards,
        assumed: Conditions::new(),
        included_once: HashSet::new(),
        unexpanded: Vec::new(),
        out: Preprocessed::default(),
    };
    let result = (setup.prelude.iter().chain([file]))
        .try_for_each(|file| reader.read(file, 0))
        .and_then(|()| reader.flush());
    let read = Preprocessed { markers: reader.filler.seen, macros: reader.macros, ..reader.out };
    (result.map(|()| read), reader.assumed)
}

struct Reader<'a> {
    filler: Filler<'a>,
    macros: Macros,
    known: &'a Conditions,
    asks_about_guards: bool,
    assumed: Conditions,
    included_once: HashSet<PathBuf>,
    /// Code since the last change to the macros.
    unexpanded: Vec<Token>,
    out: Preprocessed,
}

/// The state of one `#if`.
#[derive(Clone, Copy, PartialEq)]
enum Branch {
    Taken,
    Sought,
    /// An earlier branch was taken, or the whole `#if` is in skipped code.
    Passed,
}

impl Reader<'_> {
    fn read(&mut self, file: &Arc<TextFile>, depth: usize) -> Result<()> {
        let text = self.filler.fill(file)?;
        let mut lines = Lexer::new(text.text());
        let mut branches: Vec<Branch> = Vec::new();
        while let Some(mut line) = lines.next() {
            if let Some(start) = line.open_comment {
                return Err(Error::build("this comment never ends").within(&text, start..start + 2));
            }
            let is_live = branches.last().is_none_or(|&branch| branch == Branch::Taken);
            let (directive, operands) = match &line.tokens[..] {
                [hash, word, operands @ ..] if hash.is("#") => (word.text.clone(), operands),
                [hash] if hash.is("#") => ("#".into(), &[][..]),
                _ => ("".into(), &[][..]),
            };
            match (&*directive, operands) {
                ("include", _) if is_live => {
                    self.include(&text, &line, depth)?;
                    continue;
                }
                ("pragma", [word]) if is_live && word.is("once") => {
                    self.included_once.extend(identity(file));
                    continue;
                }
                ("if" | "elif", _) if operands.iter().any(|word| word.is("__has_include")) => {
                    let answered = self.answer_searches(&text, &line)?;
                    line = Lexer::new(answered.text()).next().unwrap_or(line);
                    self.copy(&answered, &mut line, is_live);
                }
                _ => self.copy(&text, &mut line, is_live),
            }
            let operands = line.tokens.get(2..).unwrap_or_default();
            match (&*directive, branches.last().copied()) {
                ("if" | "ifdef" | "ifndef", _) if !is_live => branches.push(Branch::Passed),
                ("if" | "ifdef" | "ifndef", _) | ("elif" | "else", Some(Branch::Sought)) => {
                    branches.pop_if(|_| directive.starts_with("el"));
                    let holds = self.holds(&directive, operands, &lines)?;
                    branches.push(if holds { Branch::Taken } else { Branch::Sought });
                }
                ("elif" | "else", Some(_)) => {
                    branches.pop();
                    branches.push(Branch::Passed);
                }
                ("endif", _) => drop(branches.pop()),
                _ if !is_live => {}
                ("define", _) => self.flush().map(|()| self.macros.define(operands))?,
                ("undef", _) => {
                    self.flush()?;
                    operands.iter().take(1).for_each(|name| self.macros.undefine(name));
                }
                ("line", _) => self.out.has_line_directives = true,
                ("pragma", _) => self.out.pragmas.push(line),
                ("", _) => {
                    self.out.code_lines.push(line.range.start);
                    self.unexpanded.append(&mut line.tokens);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Appends `line` to the output, and makes its offsets refer to it there.
    fn copy(&mut self, text: &MappedText, line: &mut Line, is_live: bool) {
        let (old_start, new_start) = (line.range.start, self.out.text.text().len());
        let moved = |range: &Range<usize>| {
            range.start - old_start + new_start..range.end - old_start + new_start
        };
        self.out.text.extend_from(text, line.range.clone());
        if let Some(comment) = line.comment.filter(|_| is_live) {
            let marker = markers::find(&text.text()[line.range.clone()], comment - old_start);
            let range = marker.map(|m| m.range.start + new_start..m.range.end + new_start);
            self.out.unfilled.extend(range);
        }
        line.tokens.iter_mut().for_each(|token| token.range = moved(&token.range));
        line.range = moved(&line.range);
    }

    fn flush(&mut self) -> Result<()> {
        let code = std::mem::take(&mut self.unexpanded);
        let expanded = self.macros.expand(code, false).map_err(|r| runaway(r, &self.out.text))?;
        self.out.tokens.extend(expanded);
        Ok(())
    }

    fn include(&mut self, text: &MappedText, line: &Line, depth: usize) -> Result<()> {
        let range = line.tokens[0].range.start..line.tokens[line.tokens.len() - 1].range.end;
        let name = self.file_name(text, &line.tokens[2..])?;
        let (Some(name), Some(at)) = (name, text.locate(range.clone())) else {
            return Err(Error::build("`#include` needs a file name in quotes").within(text, range));
        };
        let file = self.filler.find_file(&name, &at)?;
        self.filler.count_insertion(&at, depth, self.out.text.text().len())?;
        if identity(&file).is_some_and(|path| self.included_once.contains(&path)) {
            return Ok(());
        }
        self.read(&file, depth + 1)
    }

    /// The name in quotes or angle brackets that `operands` are, or expand to.
    fn file_name(&mut self, text: &MappedText, operands: &[Token]) -> Result<Option<String>> {
        let mut operands = operands.to_vec();
        if operands.first().is_some_and(|first| first.kind == Kind::Name) {
            operands = self.macros.expand(operands, false).map_err(|r| runaway(r, text))?;
        }
        let spelt = lexer::spell_as_spaced(&operands);
        let between = |open, close| spelt.strip_prefix(open)?.split(close).next();
        Ok(between('"', '"').or(between('<', '>')).map(String::from))
    }

    /// `line` with 1 or 0 for each `__has_include(...)`, since the compiler has no include path.
    fn answer_searches(&mut self, text: &MappedText, line: &Line) -> Result<MappedText> {
        let (mut answered, mut copied) = (MappedText::default(), line.range.start);
        for call in line.tokens.split_inclusive(|token| token.is(")")) {
            let start = call
                .array_windows()
                .position(|[name, open]| name.is("__has_include") && open.is("("));
            let Some([word, _, operands @ .., close]) = start.map(|start| &call[start..]) else {
                continue;
            };
            let name = self.file_name(text, operands)?;
            if let Some((name, at)) = name.zip(text.locate(word.range.clone())) {
                answered.extend_from(text, copied..word.range.start);
                answered.push_own(if self.filler.has_file(&name, &at) { " 1 " } else { " 0 " });
                copied = close.range.end;
            }
        }
        answered.extend_from(text, copied..line.range.end);
        Ok(answered)
    }

    fn holds(&mut self, directive: &str, operands: &[Token], rest: &Lexer) -> Result<bool> {
        let condition = match (directive, operands.first()) {
            ("else", _) => return Ok(true),
            ("ifndef", Some(name)) if self.opens_guard(name, rest) => return Ok(true),
            ("ifdef", Some(name)) => lexer::tokens(&format!("defined {}", name.text)),
            ("ifndef", Some(name)) => lexer::tokens(&format!("!defined {}", name.text)),
            _ => (self.macros.expand(operands.to_vec(), true))
                .map_err(|r| runaway(r, &self.out.text))?,
        };

        // Settle what the source itself defines; what remains is a question for the compiler.
        let (mut question, mut guess) = (Vec::new(), Vec::new());
        let mut tokens = &condition[..];
        while let Some(first) = tokens.first() {
            let (name, length) = match tokens {
                [_, open, name, close, ..] if open.is("(") && close.is(")") => (Some(name), 4),
                [_, name, ..] => (Some(name), 2),
                _ => (None, 1),
            };
            let name = name.filter(|_| first.is("defined"));
            let (taken, rest) = tokens.split_at(if name.is_some() { length } else { 1 });
            let defined = name.and_then(|name| self.macros.is_defined(&name.text));
            let number =
                first.replaced(Kind::Number, if defined == Some(true) { "1" } else { "0" });
            question.extend_from_slice(if defined.is_some() {
                std::slice::from_ref(&number)
            } else {
                taken
            });
            guess.push(if first.kind == Kind::Name { number } else { first.clone() });
            tokens = rest;
        }
        let value = evaluate_tokens(&guess, &|_| None).map(|value| value != 0);
        // The evaluator has no unsigned type, so negative numbers among unsigned ones are not its job.
        let is_unsigned = |t: &Token| t.kind == Kind::Number && t.text.contains(['u', 'U']);
        let wraps = guess.iter().any(is_unsigned) && guess.iter().any(|t| t.is("-") || t.is("~"));
        match value {
            Ok(value) if !wraps && question.iter().all(|t| t.kind != Kind::Name) => Ok(value),
            _ => {
                let question = lexer::spell(&question);
                Ok(match self.known.get(&question) {
                    Some(&answer) => answer,
                    None => *self.assumed.entry(question).or_insert(value.unwrap_or(false)),
                })
            }
        }
    }

    /// `#ifndef X` straight before `#define X` is an include guard or a default, and not worth a
    /// question, unless the name is of the kind that compilers keep for themselves.
    fn opens_guard(&self, name: &Token, rest: &Lexer) -> bool {
        let defines_it = |line: Line| {
            matches!(&line.tokens[..], [hash, word, defined, ..]
                if hash.is("#") && word.is("define") && defined.text == name.text)
        };
        !self.asks_about_guards
            && self.macros.is_defined(&name.text).is_none()
            && !name.text.starts_with('_')
            && rest.clone().find(|line| !line.tokens.is_empty()).is_some_and(defines_it)
    }
}

fn identity(file: &TextFile) -> Option<PathBuf> {
    file.path.as_ref()?.canonicalize().ok()
}

fn runaway(Runaway(why, range): Runaway, text: &MappedText) -> Error {
    Error::build(why).within(text, range)
}
