//! Finds the products that a compiler may work out beforehand on some ways through a kernel.
//!
//! It rounds a product of constants, and fuses any other into its sum. Which ways it tells apart
//! depends on the code around them, and a variant changes that.

use super::may_be_float;
use crate::source::c::effects::{is_assignment, is_step, is_unary, mentions};
use crate::source::c::syntax::{Function, Piece, Variable, after_bracket, outside};
use crate::source::lexer::Kind;

/// Values pass backwards only along a loop, so real kernels need two or three.
const MOST_ROUNDS: usize = 8;
/// OpenCL's functions that multiply and add.
const MULTIPLYING: [&str; 7] =
    ["cross", "distance", "dot", "length", "mix", "normalize", "smoothstep"];

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Constant {
    #[default]
    Never,
    /// Its products are exact.
    Zero,
    Any,
}

/// What a compiler may know of a value.
#[derive(Clone, Copy, Default, PartialEq)]
struct Known {
    constant: Constant,
    /// It depends on the way there.
    varies: bool,
}

impl Known {
    const LITERAL: Known = Known { constant: Constant::Any, varies: false };
    const UNTRACED: Known = Known { constant: Constant::Any, varies: true };

    /// Of one value or the other.
    fn or(self, other: Known) -> Known {
        Known { constant: self.constant.max(other.constant), varies: self.varies || other.varies }
    }

    /// Of what is computed from both.
    fn and(self, other: Known) -> Known {
        match self.constant.min(other.constant) {
            Constant::Never => Known::default(),
            _ => self.or(other),
        }
    }
}

struct Values<'a> {
    variables: &'a [Variable],
    known: Vec<Known>,
}

pub(super) fn may_fold_a_product(Function { body, variables, .. }: &Function) -> bool {
    let mut values = Values { variables, known: vec![Known::default(); variables.len()] };
    let expressions = body.expressions(variables);
    let is_settled = (0..MOST_ROUNDS).any(|_| {
        let before = values.known.clone();
        for (index, variable) in variables.iter().enumerate() {
            variable.value.iter().for_each(|value| values.give(index, values.of(value)));
        }
        expressions.iter().for_each(|pieces| values.follow_assignments(pieces));
        values.known == before
    });
    !is_settled || expressions.iter().any(|pieces| values.folds(pieces))
}

/// What the bracket at `open` holds; `None` if there is none.
fn inside(pieces: &[Piece], open: usize) -> Option<&[Piece]> {
    let is_bracket = ["(", "[", "{"].iter().any(|bracket| pieces[open].is(bracket));
    is_bracket.then(|| pieces.get(open + 1..after_bracket(pieces, open, Piece::is) - 1))?
}

impl Values<'_> {
    fn give(&mut self, variable: usize, value: Known) {
        self.known[variable] = self.known[variable].or(value);
    }

    fn follow_assignments(&mut self, pieces: &[Piece]) {
        for mention in mentions(pieces).filter(|m| m.may_change(&self.variables[m.variable])) {
            let old = self.known[mention.variable];
            let new = match &pieces[mention.range.end..] {
                _ if !mention.is_assigned => Known::UNTRACED,
                [sign, rest @ ..] if is_assignment(sign) && !is_step(sign) => {
                    let is_end = |&at: &usize| [",", ")", "]"].iter().any(|end| rest[at].is(end));
                    let end = outside(rest, Piece::is).find(is_end).unwrap_or(rest.len());
                    let value = self.of(&rest[..end]);
                    if sign.is("=") { value } else { old.and(value) }
                }
                _ => old.and(Known::LITERAL),
            };
            self.give(mention.variable, Known { varies: true, ..new });
        }
    }

    fn of(&self, pieces: &[Piece]) -> Known {
        let (mut whole, mut part) = (Known::default(), None);
        for at in outside(pieces, Piece::is) {
            match &pieces[at] {
                piece if piece.is("?") => (whole.varies, part) = (true, None),
                piece if piece.is("=") => part = None,
                piece if piece.is(":") || piece.is(",") => {
                    whole = whole.or(part.take().unwrap_or_default())
                }
                _ => part = part.into_iter().chain(self.operand(pieces, at)).reduce(Known::and),
            }
        }
        whole.or(part.unwrap_or_default())
    }

    /// `None` for a piece that adds nothing to what is known.
    fn operand(&self, pieces: &[Piece], at: usize) -> Option<Known> {
        let before = pieces[..at].last();
        if let Some(inner) = inside(pieces, at) {
            return (!matches!(before, Some(Piece::Call(_)))).then(|| self.of(inner));
        }
        match &pieces[at] {
            Piece::Variable(index, _) => Some(self.known[*index]),
            Piece::Call(_) => Some(Known::UNTRACED),
            Piece::Cast { .. } => None,
            _ if before.is_some_and(|piece| piece.is(".") || piece.is("->")) => None,
            Piece::Token(token) if token.text.starts_with("get_") => Some(Known::default()),
            Piece::Token(token)
                if token.kind == Kind::Number && token.text.chars().all(|c| "0.fF".contains(c)) =>
            {
                Some(Known { constant: Constant::Zero, varies: false })
            }
            Piece::Token(token) => (token.kind != Kind::Symbol).then_some(Known::LITERAL),
        }
    }

    /// Whether a product in it has only factors that may be constants, and one that need not be.
    fn folds(&self, pieces: &[Piece]) -> bool {
        let all: Vec<_> = outside(pieces, Piece::is).collect();
        let ends_term = |at: usize| {
            let is_sign = matches!(&pieces[at], Piece::Token(token) if token.kind == Kind::Symbol);
            let binds = ["*", "/", "%", ".", "->", "(", "["].iter().any(|sign| pieces[at].is(sign));
            is_sign && !binds && !is_unary(pieces, at)
        };
        let is_folded = |term: &[usize]| {
            let factors = term.iter().filter_map(|&at| match self.operand(pieces, at)? {
                index if pieces[at].is("[") => Some(index.and(Known::LITERAL)),
                factor => Some(factor),
            });
            let factors: Vec<_> = factors.collect();
            term.iter().any(|&at| pieces[at].is("*") && !is_unary(pieces, at))
                && factors.iter().all(|factor| factor.constant == Constant::Any)
                && factors.iter().any(|factor| factor.varies)
                && term
                    .iter()
                    .any(|&at| self.has_floats(inside(pieces, at).unwrap_or(&pieces[at..=at])))
        };
        let multiplies = |callee: &Piece| {
            matches!(callee, Piece::Call(_))
                || MULTIPLYING.iter().any(|name| callee.spelt().trim_prefix("fast_") == *name)
        };
        all.split(|&at| ends_term(at)).any(is_folded)
            || all.iter().filter_map(|&at| Some((at, inside(pieces, at)?))).any(|(at, inner)| {
                pieces[..at].last().is_some_and(multiplies) && self.of(inner) == Known::UNTRACED
                    || self.folds(inner)
            })
    }

    fn has_floats(&self, pieces: &[Piece]) -> bool {
        pieces.iter().any(|piece| match piece {
            Piece::Variable(index, _) => self.variables[*index].scalar.is_none_or(|s| s.is_float()),
            Piece::Cast { scalar, .. } => scalar.is_none_or(|scalar| scalar.is_float()),
            Piece::Call(_) => true,
            Piece::Token(token) => may_be_float(token),
        })
    }
}
