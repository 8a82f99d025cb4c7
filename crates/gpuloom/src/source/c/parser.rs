//! Reads as much of C as it takes to move statements about. The compiler checks the rest.

use super::syntax::{
    Expression, Function, Loop, Mark, Piece, Statement, Variable, after_bracket, outside, separated,
};
use crate::data::{DType, Scalar};
use crate::error::{Error, Result};
use crate::source::Space;
use crate::source::lexer::{Kind, Token};
use crate::source::mapped::MappedText;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

const MAX_NESTING: usize = 200;
/// Clang allows 256 of each kind. The time to read an expression grows with its depth squared.
const MAX_BRACKETS: usize = 512;
const ATTRIBUTES: [&str; 4] = ["kernel", "outer", "inner", "restrict"];
const QUALIFIERS: [&str; 8] =
    ["const", "__const", "volatile", "static", "inline", "extern", "register", "restrict"];
const TAGS: [&str; 3] = ["struct", "union", "enum"];
const OTHER_TYPES: [(&str, Option<Scalar>); 8] = [
    ("void", None),
    ("signed", Some(Scalar::I32)),
    // Its sign is settled once all the words are read.
    ("unsigned", Some(Scalar::I32)),
    ("size_t", Some(Scalar::U64)),
    ("ptrdiff_t", Some(Scalar::I64)),
    ("uintptr_t", Some(Scalar::U64)),
    ("intptr_t", Some(Scalar::I64)),
    ("typedef", None),
];

/// A source's top level.
pub(in crate::source) struct Unit<'a> {
    pub text: &'a MappedText,
    /// Its types and constants, in order.
    pub declarations: Vec<Statement>,
    pub constants: Vec<Variable>,
    /// The name and the tokens of each function, overloads included.
    pub definitions: Vec<(Rc<str>, Range<usize>)>,
    constants_by_name: FxHashMap<Rc<str>, usize>,
    typedefs: FxHashMap<Rc<str>, Option<Scalar>>,
    /// Each with its head and its body.
    functions: FxHashMap<Rc<str>, (Vec<Token>, &'a [Token])>,
}

impl<'a> Unit<'a> {
    /// `constants` are declared elsewhere.
    pub fn parse(
        tokens: &'a [Token],
        text: &'a MappedText,
        constants: Vec<Variable>,
    ) -> Result<Unit<'a>> {
        let mut unit = Unit {
            text,
            declarations: Vec::new(),
            definitions: Vec::new(),
            constants_by_name: constants.iter().map(|c| c.name.text.clone()).zip(0..).collect(),
            constants,
            typedefs: <_>::default(),
            functions: <_>::default(),
        };
        if let Some(pair) =
            tokens.windows(2).find(|pair| pair[0].is("@") && !ATTRIBUTES.contains(&&*pair[1].text))
        {
            let error = unit.fault(&pair[1], format!("there is no attribute `@{}`", pair[1].text));
            return Err(
                error.help("the attributes are `@kernel`, `@outer`, `@inner` and `@restrict`")
            );
        }
        unit.check_brackets(tokens)?;
        let (mut start, mut others) = (0, Vec::new());
        // A brace may also follow a struct's attribute, or the type of a literal.
        let (mut has_params, mut has_value) = (false, false);
        for at in outside(tokens, Token::is) {
            let end = after_bracket(tokens, at, Token::is);
            has_params |= opens_params(tokens, at);
            has_value |= tokens[at].is("=");
            if tokens[at].is("{") && has_params && !has_value && tokens[at - 1].is(")") {
                let head = without_attributes(&tokens[start..at]);
                let name = name_of(&head)
                    .ok_or_else(|| unit.fault(&tokens[start], "expected a function"))?;
                unit.definitions.push((head[name].text.clone(), start..end));
                unit.functions.insert(head[name].text.clone(), (head, &tokens[at..end]));
            } else if tokens[at].is(";") {
                others.push(&tokens[start..end]);
            } else {
                continue;
            }
            (start, has_params, has_value) = (end, false, false);
        }
        if let Some(last) = tokens[start..].last() {
            return Err(unit.fault(last, "the source ends in the middle of a declaration"));
        }
        for declaration in others {
            let is_prototype = name_of(declaration)
                .is_some_and(|name| unit.functions.contains_key(&declaration[name].text));
            if !is_prototype {
                unit.declare(declaration)?;
            }
        }
        Ok(unit)
    }

    fn check_brackets(&self, tokens: &[Token]) -> Result<()> {
        let mut depth = 0usize;
        let too_deep = tokens.iter().find(|token| {
            depth += usize::from(token.is("(") || token.is("["));
            depth = depth.saturating_sub((token.is(")") || token.is("]")).into());
            depth > MAX_BRACKETS
        });
        let refuse =
            |at| Err(self.fault(at, format!("brackets nest more than {MAX_BRACKETS} deep")));
        too_deep.map_or(Ok(()), refuse)
    }

    fn declare(&mut self, tokens: &[Token]) -> Result<()> {
        let (known, constants) = (self.constants.len(), std::mem::take(&mut self.constants));
        let mut parser = Parser::new(self, tokens, constants, Space::Constant);
        let statement = parser.statement(0)?;
        let (named, variables) = (parser.typedef(tokens), parser.variables);
        self.typedefs.extend(named);
        let names = variables[known..].iter().map(|variable| variable.name.text.clone());
        self.constants_by_name.extend(names.zip(known..));
        self.constants = variables;
        self.declarations.push(statement);
        Ok(())
    }

    pub fn fault(&self, at: &Token, message: impl Into<String>) -> Error {
        Error::build(message).within(self.text, at.range.clone())
    }

    pub fn kernel(&self, name: &str) -> Result<Function> {
        match self.functions.contains_key(name) {
            true if self.functions[name]
                .0
                .iter()
                .any(|word| word.is("kernel") || word.is("__kernel")) =>
            {
                let message =
                    "a kernel in plain OpenCL C can't share a source with OCCA's notation";
                Err(self.fault(&self.functions[name].0[0], message))
            }
            true => self.function(name, &|_| Space::Global),
            false => Err(Error::argument(format!("the source has no kernel `{name}`"))
                .suggest(name, self.functions.keys())),
        }
    }

    pub fn defines(&self, function: &str) -> bool {
        self.functions.contains_key(function)
    }

    /// `None` if there is none of that name, or it can't be read.
    pub fn opencl_kernel(&self, name: &str) -> Option<Function> {
        self.defines(name).then(|| self.function(name, &|_| Space::Global).ok())?
    }

    /// Whether a function has a marked loop or a product.
    pub fn has_marks(&self, name: &str) -> bool {
        let is_mark = |pair: &[Token]| {
            pair[0].is("@") && pair[1].is("inner") || pair[0].text.starts_with("MATMUL_")
        };
        self.functions.get(name).is_some_and(|(_, body)| body.windows(2).any(is_mark))
    }

    /// `space_of` gives the address space for each parameter, by position, that states none.
    pub fn function(&self, name: &str, space_of: &dyn Fn(usize) -> Space) -> Result<Function> {
        let (head, body) = &self.functions[name];
        let name_at = name_of(head).unwrap_or(0);
        let params =
            &head[name_at + 2..after_bracket(head, name_at + 1, Token::is).max(name_at + 3) - 1];
        let mut parser = Parser::new(self, body, self.constants.clone(), Space::Private);
        for (position, param) in separated(params, Token::is).into_iter().enumerate() {
            for index in parser.declaration(&param[hints_at_start(param)..]).unwrap_or_default() {
                let variable = &mut parser.variables[index];
                // An array parameter is a pointer.
                if variable.dimensions.len() == 1 && variable.stars == 0 {
                    (variable.stars, variable.dimensions) = (1, Vec::new());
                } else if !variable.dimensions.is_empty() {
                    variable.home = space_of(position);
                }
                (variable.is_param, variable.target) =
                    (true, variable.target.or(Some(space_of(position))));
            }
        }
        let body = parser.statement(0)?;
        Ok(Function {
            name: head[name_at].clone(),
            result: head[..name_at].into(),
            variables: parser.variables,
            body,
        })
    }

    /// The number type that a word stands for, if it names a type at all.
    fn type_named(&self, word: &str) -> Option<Option<Scalar>> {
        let built_in =
            DType::from_opencl_name(word).map(|dtype| dtype.as_leaf().map(|leaf| leaf.scalar));
        let other = OTHER_TYPES.iter().find(|known| known.0 == word).map(|known| known.1);
        built_in.or(other).or_else(|| self.typedefs.get(word).copied())
    }
}

/// Whether it is `__attribute__` or `_Pragma`.
fn is_hint(token: &Token) -> bool {
    token.text.starts_with("__attribute") || token.is("_Pragma")
}

/// How many tokens they take.
fn hints_at_start(tokens: &[Token]) -> usize {
    let mut len = 0;
    while len + 1 < tokens.len() && is_hint(&tokens[len]) {
        len = after_bracket(tokens, len + 1, Token::is);
    }
    len
}

fn opens_params(head: &[Token], at: usize) -> bool {
    head[at].is("(") && at > 0 && !is_hint(&head[at - 1])
}

/// Where a function's name is in its head.
fn name_of(head: &[Token]) -> Option<usize> {
    let open = outside(head, Token::is).find(|&at| opens_params(head, at))?;
    (head[open - 1].kind == Kind::Name).then_some(open - 1)
}

/// Leaving `@restrict` out can't change a result.
fn without_attributes(tokens: &[Token]) -> Vec<Token> {
    let is_attribute = |at: usize| {
        tokens[at].is("@")
            || at > 0 && tokens[at - 1].is("@")
            || tokens[at].text.starts_with("__restrict")
    };
    (0..tokens.len()).filter(|&at| !is_attribute(at)).map(|at| tokens[at].clone()).collect()
}

fn space_named(word: &str) -> Option<Space> {
    let all = [Space::Global, Space::Constant, Space::Local, Space::Private];
    all.into_iter().find(|space| space.to_string() == word.trim_start_matches("__"))
}

struct Parser<'a> {
    unit: &'a Unit<'a>,
    tokens: &'a [Token],
    next: usize,
    variables: Vec<Variable>,
    /// Innermost last.
    scopes: Vec<FxHashMap<Rc<str>, usize>>,
    /// Where new variables are.
    home: Space,
}

/// The words at the start of a declaration or a cast.
#[derive(Default)]
struct Type {
    words: Vec<Token>,
    scalar: Option<Scalar>,
    space: Option<Space>,
    /// How many tokens it takes.
    len: usize,
}

impl<'a> Parser<'a> {
    /// `variables` are the unit's constants.
    fn new(unit: &'a Unit, tokens: &'a [Token], variables: Vec<Variable>, home: Space) -> Self {
        Parser { unit, tokens, next: 0, variables, scopes: vec![<_>::default()], home }
    }

    fn look_up(&self, token: &Token) -> Option<usize> {
        let mut scopes = self.scopes.iter().rev().chain([&self.unit.constants_by_name]);
        scopes.find_map(|scope| scope.get(&token.text).copied())
    }

    fn type_at(&self, tokens: &[Token]) -> Option<Type> {
        let (mut found, mut has_base) = (Type::default(), false);
        while let Some(token) = tokens.get(found.len).filter(|token| self.look_up(token).is_none())
        {
            let is_tagged = found.words.last().is_some_and(|word| TAGS.contains(&&*word.text));
            match (space_named(&token.text), self.unit.type_named(&token.text)) {
                (Some(space), _) => found.space = Some(space),
                // C's `long long` is OpenCL's `long`.
                _ if token.is("long") && found.words.last().is_some_and(|word| word.is("long")) => {
                }
                (_, Some(scalar)) => {
                    let is_default = matches!(&*token.text, "int" | "signed" | "unsigned");
                    found.scalar = if is_default { found.scalar.or(scalar) } else { scalar };
                    found.words.push(token.clone());
                    has_base = true;
                }
                _ if is_tagged && token.kind == Kind::Name || TAGS.contains(&&*token.text) => {
                    found.words.push(token.clone());
                    has_base = true;
                }
                _ if QUALIFIERS.contains(&&*token.text) => found.words.push(token.clone()),
                _ => break,
            }
            found.len += 1;
        }
        if found.words.iter().any(|word| word.is("unsigned")) {
            let unsigned =
                |signed: Scalar| self.unit.type_named(&format!("u{}", signed.opencl_name()))?;
            found.scalar = found.scalar.and_then(unsigned);
        }
        has_base.then_some(found)
    }

    /// The names that `tokens` give to types, if they are a typedef.
    fn typedef(&self, tokens: &[Token]) -> Vec<(Rc<str>, Option<Scalar>)> {
        let (base, [first, rest @ .., _]) = (self.type_at(tokens), tokens) else {
            return Vec::new();
        };
        let is_plain = base.as_ref().is_some_and(|base| base.len + 2 == tokens.len());
        let name = |part: &[Token]| {
            outside(part, Token::is)
                .filter(|&at| part[at].kind == Kind::Name && !is_hint(&part[at]))
                .last()
                .map(|at| part[at].text.clone())
        };
        let names =
            separated(rest, Token::is).into_iter().filter(|_| first.is("typedef")).filter_map(name);
        names
            .map(|name| (name, base.as_ref().and_then(|base| base.scalar).filter(|_| is_plain)))
            .collect()
    }

    /// `None` unless `tokens` declare only variables, in the plain way.
    fn declaration(&mut self, tokens: &[Token]) -> Option<Vec<usize>> {
        let base = self
            .type_at(tokens)
            .filter(|base| !base.words.iter().any(|word| word.is("typedef")))?;
        let is_decoration = |token: &&Token| token.is("*") || QUALIFIERS.contains(&&*token.text);
        let declarators = separated(&tokens[base.len..], Token::is).into_iter().map(|declarator| {
            let before = declarator.iter().take_while(is_decoration).count();
            let (name, rest) =
                declarator[before..].split_first().filter(|(name, _)| name.kind == Kind::Name)?;
            let (dimensions, value) = rest.split_at(
                outside(rest, Token::is).find(|&at| !rest[at].is("[")).unwrap_or(rest.len()),
            );
            let stars = declarator[..before].iter().filter(|token| token.is("*")).count();
            value.first().is_none_or(|sign| sign.is("=")).then_some((
                name,
                stars,
                dimensions,
                value.get(1..),
            ))
        });
        let declarators: Vec<_> = declarators.collect::<Option<_>>()?;
        let declare =
            |(name, stars, dimensions, value): (&Token, usize, &[Token], Option<&[Token]>)| {
                let inside = |at| {
                    &dimensions[at + 1
                        ..after_bracket(dimensions, at, Token::is)
                            .max(at + 2)
                            .min(dimensions.len() + 1)
                            - 1]
                };
                let dimensions =
                    outside(dimensions, Token::is).map(|at| self.expression(inside(at))).collect();
                let (value, index) =
                    (value.map(|value| self.expression(value)), self.variables.len());
                let (target, home) = if stars > 0 {
                    (base.space, self.home)
                } else {
                    (None, base.space.unwrap_or(self.home))
                };
                let (name, words) = (name.clone(), base.words.clone());
                self.scopes.last_mut().map(|scope| scope.insert(name.text.clone(), index));
                self.variables.push(Variable {
                    name,
                    words,
                    scalar: base.scalar,
                    stars,
                    dimensions,
                    value,
                    target,
                    home,
                    is_param: false,
                });
                index
            };
        Some(declarators.into_iter().map(declare).collect::<Vec<_>>()).filter(|all| !all.is_empty())
    }

    fn expression(&self, tokens: &[Token]) -> Expression {
        let (mut pieces, mut at) = (Vec::new(), 0);
        while let Some(token) = tokens.get(at) {
            let before = |words: &[&str]| at > 0 && words.contains(&&*tokens[at - 1].text);
            let cast = self
                .type_at(&tokens[at + 1..])
                .filter(|_| token.is("(") && !before(&["sizeof"]))
                .and_then(|base| {
                    let stars = tokens[at + 1 + base.len..]
                        .iter()
                        .take_while(|token| token.is("*"))
                        .count();
                    tokens.get(at + 1 + base.len + stars)?.is(")").then_some((base, stars))
                });
            pieces.push(match (cast, self.look_up(token)) {
                (Some((base, stars)), _) => {
                    let words = tokens[at + 1..][..base.len + stars].to_vec();
                    at += words.len() + 1;
                    Piece::Cast {
                        words,
                        scalar: base.scalar,
                        is_pointer: stars > 0,
                        needs_space: stars > 0 && base.space.is_none(),
                    }
                }
                _ if before(&[".", "->"]) => Piece::Token(token.clone()),
                (_, Some(index)) => Piece::Variable(index, token.clone()),
                _ if self.unit.functions.contains_key(&token.text)
                    && tokens.get(at + 1).is_some_and(|t| t.is("(")) =>
                {
                    Piece::Call(token.clone())
                }
                _ => Piece::Token(token.clone()),
            });
            at += 1;
        }
        pieces
    }

    fn expected(&self, what: &str) -> Error {
        let at = &self.tokens[self.next.min(self.tokens.len() - 1)];
        self.unit.fault(at, format!("expected {what}"))
    }

    fn take(&mut self, text: &str) -> bool {
        let found = self.tokens.get(self.next).is_some_and(|token| token.is(text));
        self.next += usize::from(found);
        found
    }

    /// The tokens up to `end`, which is taken too.
    fn until(&mut self, end: &str) -> Result<&'a [Token]> {
        let rest = &self.tokens[self.next..];
        let stops = |&at: &usize| {
            rest[at].is(end)
                || ["}", ")", ";", "if", "for", "while", "return"].contains(&&*rest[at].text)
        };
        let len = outside(rest, Token::is).find(stops).unwrap_or(rest.len());
        self.next += len;
        if self.take(end) {
            Ok(&rest[..len])
        } else {
            Err(self.expected(&format!("`{end}` before this")))
        }
    }

    fn condition(&mut self) -> Result<Expression> {
        if !self.take("(") {
            return Err(self.expected("`(`"));
        }
        self.until(")").map(|tokens| self.expression(tokens))
    }

    fn simple(&mut self) -> Result<Statement> {
        let tokens = self.until(";")?;
        let stray = tokens.windows(2).find(|pair| pair[0].is("@") && !pair[1].is("restrict"));
        if let Some(pair) = stray {
            return Err(self.unit.fault(&pair[1], format!("`@{}` can't stand here", pair[1].text)));
        }
        let tokens = without_attributes(tokens);
        Ok(match self.declaration(&tokens) {
            Some(declared) => Statement::Declare(declared),
            None if self.type_at(&tokens).is_some() => Statement::Opaque(self.expression(&tokens)),
            None => Statement::Evaluate(self.expression(&tokens)),
        })
    }

    fn mark(&mut self) -> Result<Option<Mark>> {
        if !self.take("@") {
            return Ok(None);
        }
        let mark = [("outer", Mark::Outer), ("inner", Mark::Inner)]
            .into_iter()
            .find(|(word, _)| self.take(word));
        // The number of an axis says how OCCA would lay the loop out.
        if self.take("(") {
            self.until(")")?;
        }
        mark.map(|(_, mark)| Some(mark)).ok_or_else(|| self.expected("`@outer` or `@inner`"))
    }

    fn scoped<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(<_>::default());
        let result = read(self);
        self.scopes.pop();
        result
    }

    /// Of a branch or a loop: one statement, with its labels.
    fn body(&mut self, depth: usize) -> Result<Statement> {
        let mut labels = Vec::new();
        loop {
            match self.statement(depth + 1)? {
                label @ Statement::Label(_) => labels.push(label),
                plain if labels.is_empty() => return Ok(plain),
                last => return Ok(Statement::Block(labels.into_iter().chain([last]).collect())),
            }
        }
    }

    fn statement(&mut self, depth: usize) -> Result<Statement> {
        let rest = &self.tokens[self.next..];
        let hints = hints_at_start(rest);
        if rest.get(hints).is_some_and(|word| matches!(&*word.text, "for" | "while" | "do")) {
            self.next += hints;
        }
        let first = self.tokens.get(self.next).ok_or_else(|| self.expected("`}`"))?;
        if depth > MAX_NESTING {
            return Err(self
                .unit
                .fault(first, format!("statements nest more than {MAX_NESTING} deep")));
        }
        let inner = |parser: &mut Self| parser.body(depth).map(Box::new);
        let second = self.tokens.get(self.next + 1).map(|token| &*token.text);
        if first.is("for") || first.is("@") && second != Some("restrict") {
            return self.scoped(|parser| parser.each(depth));
        } else if first.is("case") || second == Some(":") {
            return self.until(":").map(|label| Statement::Label(self.expression(label)));
        } else if !["{", "if", "while", "do", "switch", "break", "continue", "goto", "return"]
            .iter()
            .any(|word| self.take(word))
        {
            return self.simple();
        }
        Ok(match &*first.text {
            "{" => Statement::Block(self.scoped(|parser| {
                std::iter::from_fn(|| (!parser.take("}")).then(|| parser.statement(depth + 1)))
                    .collect()
            })?),
            "if" => Statement::If(
                self.condition()?,
                inner(self)?,
                self.take("else").then(|| inner(self)).transpose()?,
            ),
            "while" => Statement::While(self.condition()?, inner(self)?),
            "switch" => Statement::Switch(self.condition()?, inner(self)?),
            "do" => {
                let body = inner(self)?;
                let condition = if self.take("while") {
                    self.condition()?
                } else {
                    return Err(self.expected("`while`"));
                };
                self.until(";").map(|_| Statement::Do(body, condition))?
            }
            _ => {
                self.until(";").map(|rest| Statement::Jump(first.clone(), self.expression(rest)))?
            }
        })
    }

    fn each(&mut self, depth: usize) -> Result<Statement> {
        let before = self.mark()?;
        let keyword = self.tokens.get(self.next).cloned();
        let Some(keyword) = keyword.filter(|_| self.take("for") && self.take("(")) else {
            return Err(self.expected("`for (`"));
        };
        let (start, condition) =
            (self.simple()?, self.until(";").map(|tokens| self.expression(tokens))?);
        let at = self.next;
        let (step, mark) = match self.until(")") {
            Ok(step) => (step, before),
            Err(_) => {
                self.next = at;
                let (step, mark) = (self.until(";")?, self.mark()?);
                if self.take(")") {
                    (step, mark.or(before))
                } else {
                    return Err(self.expected("`)`"));
                }
            }
        };
        let (step, body) = (self.expression(step), self.body(depth)?);
        Ok(Statement::For(Loop { keyword, mark, start, condition, step, body }.into()))
    }
}
