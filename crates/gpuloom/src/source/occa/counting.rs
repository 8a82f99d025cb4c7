//! Recognises loops that count, and works out their rounds.

use crate::source::c::effects::{self, mentions};
use crate::source::c::syntax::{Expression, Loop, Piece, Statement, Variable, outside};
use crate::source::expression::evaluate;

/// A loop that counts: `index` goes from `first`, by `step`, for as long as it is short of `bound`.
#[derive(Debug, Clone)]
pub(super) struct Counting {
    pub index: usize,
    pub bound: Expression,
    pub is_inclusive: bool,
    pub is_rising: bool,
    /// Its size; empty for one.
    pub step: Expression,
}

impl Counting {
    pub fn of(each: &Loop, variables: &[Variable]) -> Option<Counting> {
        let Statement::Declare(declared) = &each.start else { return None };
        let (&[index], is) =
            (&declared[..], |piece: &Piece, index| piece.variable() == Some(index))
        else {
            return None;
        };
        let (is_rising, step) = match &each.step[..] {
            [a, b] if is(a, index) || is(b, index) => (a.is("++") || b.is("++"), Vec::new()),
            [a, sign, step @ ..]
                if is(a, index) && (sign.is("+=") || sign.is("-=")) && is_term(step) =>
            {
                (sign.is("+="), step.to_vec())
            }
            _ => return None,
        };
        let (short, reaches) =
            if is_rising { (["<", ">"], ["<=", ">="]) } else { ([">", "<"], [">=", "<="]) };
        let (side, sign, bound) = match &each.condition[..] {
            [a, sign, bound @ ..] if is(a, index) => (0, sign, bound),
            [bound @ .., sign, b] if is(b, index) => (1, sign, bound),
            _ => return None,
        };
        let changes = effects::changes(&each.body, variables);
        let is_steady = |pieces: &[Piece]| {
            let is_whole = |mention: &effects::Mention| {
                variables[mention.variable].scalar.is_some_and(|scalar| !scalar.is_float())
            };
            mentions(pieces).all(|mention| {
                mention.variable != index
                    && !changes[mention.variable]
                    && (is_whole(&mention) || pieces.len() > 1)
            }) && !effects::has_effects(pieces, variables)
        };
        let is_plain = variables[index].is_integer()
            && !changes[index]
            && is_term(bound)
            && (sign.is(short[side]) || sign.is(reaches[side]));
        let are_steady =
            [bound, &step, variables[index].value.as_ref()?].into_iter().all(is_steady);
        (is_plain && are_steady).then(|| Counting {
            index,
            bound: bound.to_vec(),
            is_inclusive: sign.is(reaches[side]),
            is_rising,
            step,
        })
    }
}

/// The values of an `@outer` loop's index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slots {
    pub first: i64,
    pub step: i64,
    pub count: usize,
}

/// A counting loop's first value, bound and signed step, as arithmetic on scalar parameters.
#[derive(Debug, Clone)]
pub(crate) struct Trips(pub(super) [String; 3]);

impl Trips {
    pub fn slots(&self, scalar: &dyn Fn(&str) -> Option<i128>) -> Option<Slots> {
        let [first, bound, step] =
            self.0.each_ref().map(|text| i64::try_from(evaluate(text, scalar).ok()?).ok());
        let (first, bound, step) = (first?, bound?, step.filter(|&step| step != 0)?);
        let distance = u64::try_from(bound.checked_sub(first)? * step.signum()).unwrap_or(0);
        Some(Slots { first, step, count: distance.div_ceil(step.unsigned_abs()).try_into().ok()? })
    }
}

/// Whether it binds more tightly than a comparison.
fn is_term(pieces: &[Piece]) -> bool {
    let looser = ["<", ">", "<=", ">=", "==", "!=", "&", "|", "^", "&&", "||", "?", ","];
    !pieces.is_empty()
        && !outside(pieces, Piece::is).any(|at| looser.iter().any(|sign| pieces[at].is(sign)))
}
