//! A function's statements, with each name resolved. Expressions stay rows of tokens.

use crate::data::Scalar;
use crate::source::Space;
use crate::source::lexer::Token;

#[derive(Debug, Clone)]
pub(in crate::source) enum Piece {
    Token(Token),
    Variable(usize, Token),
    /// The name of one of the source's own functions.
    Call(Token),
    /// A whole cast to a type, without its brackets. `needs_space` if that is a pointer with none.
    Cast {
        words: Vec<Token>,
        scalar: Option<Scalar>,
        is_pointer: bool,
        needs_space: bool,
    },
}

pub(in crate::source) type Expression = Vec<Piece>;

#[derive(Debug, Clone)]
pub(in crate::source) struct Variable {
    pub name: Token,
    /// The words of its type, without any address space.
    pub words: Vec<Token>,
    /// What those stand for, if it is a number.
    pub scalar: Option<Scalar>,
    pub stars: usize,
    pub dimensions: Vec<Expression>,
    pub value: Option<Expression>,
    /// Where it points, once that is known.
    pub target: Option<Space>,
    /// Where it is itself.
    pub home: Space,
    pub is_param: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::source) enum Mark {
    Outer,
    Inner,
}

#[derive(Debug, Clone)]
pub(in crate::source) enum Statement {
    Block(Vec<Statement>),
    Declare(Vec<usize>),
    /// A declaration that is not taken apart, such as of a type.
    Opaque(Expression),
    Evaluate(Expression),
    If(Expression, Box<Statement>, Option<Box<Statement>>),
    For(Box<Loop>),
    While(Expression, Box<Statement>),
    Do(Box<Statement>, Expression),
    Switch(Expression, Box<Statement>),
    /// A label or a case, with its colon.
    Label(Expression),
    /// `break`, `continue`, `goto` or `return`, and what follows it.
    Jump(Token, Expression),
    /// What has become a kernel of its own, by number.
    Region(usize),
}

#[derive(Debug, Clone)]
pub(in crate::source) struct Loop {
    pub keyword: Token,
    pub mark: Option<Mark>,
    pub start: Statement,
    pub condition: Expression,
    pub step: Expression,
    pub body: Statement,
}

#[derive(Debug)]
pub(in crate::source) struct Function {
    pub name: Token,
    /// What stands before its name.
    pub result: Vec<Token>,
    /// The file's own come first, and then the parameters.
    pub variables: Vec<Variable>,
    pub body: Statement,
}

impl Piece {
    pub fn is(&self, text: &str) -> bool {
        matches!(self, Piece::Token(token) if token.is(text))
    }

    pub fn variable(&self) -> Option<usize> {
        if let Piece::Variable(index, _) = self { Some(*index) } else { None }
    }

    /// The same for pieces that mean the same.
    pub fn spelt(&self) -> String {
        match self {
            Piece::Token(token) | Piece::Call(token) => token.text.to_string(),
            Piece::Variable(index, _) => format!("#{index}"),
            Piece::Cast { words, .. } => format!("({})", crate::source::lexer::spell(words)),
        }
    }
}

impl Variable {
    /// Whether it is an array of the kernel's that has been moved into global memory.
    pub fn is_stored(&self) -> bool {
        self.home == Space::Global && !self.is_param
    }

    pub fn is_integer(&self) -> bool {
        self.stars + self.dimensions.len() == 0
            && self.scalar.is_some_and(|scalar| !scalar.is_float())
    }
}

impl Statement {
    pub fn children(&self) -> Vec<&Statement> {
        match self {
            Statement::Block(all) => all.iter().collect(),
            Statement::If(_, then, otherwise) => {
                [&**then].into_iter().chain(otherwise.as_deref()).collect()
            }
            Statement::For(each) => vec![&each.start, &each.body],
            Statement::While(_, body) | Statement::Do(body, _) | Statement::Switch(_, body) => {
                vec![body]
            }
            _ => Vec::new(),
        }
    }

    /// Visits it and all within it, as far as `visit` says to go on.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Statement) -> bool) {
        if visit(self) {
            self.children().into_iter().for_each(|child| child.walk(visit));
        }
    }

    /// Every expression in it, initialisers included.
    pub fn expressions<'a>(&'a self, variables: &'a [Variable]) -> Vec<&'a Expression> {
        let mut all = Vec::new();
        self.walk(&mut |statement| {
            match statement {
                Statement::Declare(declared) => {
                    all.extend(declared.iter().filter_map(|&v| variables[v].value.as_ref()))
                }
                Statement::For(each) => all.extend([&each.condition, &each.step]),
                Statement::Opaque(own)
                | Statement::Evaluate(own)
                | Statement::If(own, ..)
                | Statement::While(own, _)
                | Statement::Do(_, own)
                | Statement::Switch(own, _)
                | Statement::Jump(_, own) => all.push(own),
                Statement::Block(_) | Statement::Label(_) | Statement::Region(_) => {}
            }
            true
        });
        all
    }

    /// Every variable that is declared in it.
    pub fn declared(&self) -> Vec<usize> {
        let mut all = Vec::new();
        self.walk(&mut |statement| {
            if let Statement::Declare(declared) = statement {
                all.extend(declared);
            }
            true
        });
        all
    }
}

/// The position after the bracket that closes the one at `open`.
pub(in crate::source) fn after_bracket<T>(
    items: &[T],
    open: usize,
    is: impl Fn(&T, &str) -> bool,
) -> usize {
    let mut depth = 0usize;
    let closes = |item: &T| {
        depth += usize::from(["(", "[", "{"].iter().any(|bracket| is(item, bracket)));
        depth =
            depth.saturating_sub([")", "]", "}"].iter().any(|bracket| is(item, bracket)).into());
        depth == 0
    };
    items[open..].iter().position(closes).map_or(items.len(), |close| open + close + 1)
}

/// The position of each item that stands outside all brackets; an opening bracket does.
pub(in crate::source) fn outside<T>(
    items: &[T],
    is: impl Fn(&T, &str) -> bool + Copy,
) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(0), move |&at| {
        (at < items.len()).then(|| after_bracket(items, at, is))
    })
    .take_while(|&at| at < items.len())
}

/// The parts between the commas that stand outside all brackets.
pub(in crate::source) fn separated<T>(
    items: &[T],
    is: impl Fn(&T, &str) -> bool + Copy,
) -> Vec<&[T]> {
    let ends = outside(items, is).filter(|&at| is(&items[at], ",")).chain([items.len()]);
    let parts = ends.scan(0, |start, end| Some(&items[std::mem::replace(start, end + 1)..end]));
    parts.filter(|part| !part.is_empty()).collect()
}

/// The arguments of the call whose bracket opens at `open`.
pub(in crate::source) fn arguments(pieces: &[Piece], open: usize) -> Vec<&[Piece]> {
    let end = after_bracket(pieces, open, Piece::is);
    separated(pieces.get(open + 1..end - 1).unwrap_or_default(), Piece::is)
}
