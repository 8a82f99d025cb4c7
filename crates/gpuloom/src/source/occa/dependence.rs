//! Signs that a marked loop's rounds depend on one another. The mark is the user's promise that they
//! don't, so what can't be seen here is taken on trust.

use crate::source::Space;
use crate::source::c::effects::{self, is_unary, mentions};
use crate::source::c::syntax::{
    Loop, Piece, Statement, Variable, after_bracket, arguments, outside,
};

/// The ways in which a value follows the loop's index.
const PLAIN: u8 = 1;
const QUOTIENT: u8 = 2;
const REMAINDER: u8 = 4;
const LOOKED_UP: u8 = 8;

/// The error says why the rounds have to run in order.
pub(super) fn check(
    each: &Loop,
    index: usize,
    has_several_rounds: bool,
    variables: &[Variable],
) -> Result<(), String> {
    let mut is_own = vec![false; variables.len()];
    each.body.declared().into_iter().chain([index]).for_each(|own| is_own[own] = true);
    let changes = effects::changes(&each.body, variables);
    if let Some(shared) = (0..variables.len()).find(|&index| changes[index] && !is_own[index]) {
        let name = &variables[shared].name.text;
        return Err(format!("it may change `{name}`, which is declared outside it"));
    }

    let expressions = each.body.expressions(variables);
    let mut ways = Ways { variables, known: vec![0; variables.len()] };
    ways.known[index] = PLAIN;
    for own in each.body.declared() {
        let variable = &variables[own];
        let assigns = |pieces: &&&Vec<Piece>| {
            changes[own] && mentions(pieces).any(|m| m.variable == own && m.may_change(variable))
        };
        let values = variable.value.iter().chain(expressions.iter().filter(assigns).copied());
        let is_memory = !variable.dimensions.is_empty() || variable.target == Some(Space::Private);
        ways.known[own] = values.fold(0, |all, value| all | ways.of(value, variable.stars > 0))
            | if is_memory || changes[own] && variable.value.is_none() { PLAIN } else { 0 };
    }
    for (place, is_update) in
        expressions.iter().filter(|_| has_several_rounds).flat_map(|pieces| stores(pieces))
    {
        let is_private = place
            .iter()
            .find_map(Piece::variable)
            .is_some_and(|root| is_own[root] && variables[root].stars == 0);
        let found = ways.of(place, true);
        let is_distinct =
            found & PLAIN != 0 || found & (QUOTIENT | REMAINDER) == QUOTIENT | REMAINDER;
        if is_private {
            continue;
        } else if found == 0 {
            return Err("its rounds all store to one place".into());
        } else if is_update && !is_distinct {
            return Err("several of its rounds may update one place".into());
        } else if each.step.len() == 2 && expressions.iter().any(|e| has_neighbour(e, place, index))
        {
            return Err("it reads what a neighbouring round stores".into());
        }
    }
    leaves(&each.body, true).map_or(Ok(()), |word| Err(format!("it has a `{word}`")))
}

/// Each place that is stored to, and whether its old value counts. A product stores to its output.
fn stores(pieces: &[Piece]) -> impl Iterator<Item = (&[Piece], bool)> {
    let is_product =
        matches!(pieces, [Piece::Token(word), _, ..] if word.text.starts_with("MATMUL_"));
    let output = is_product.then(|| Some((*arguments(pieces, 1).get(1)?, false))).flatten();
    effects::stores(pieces).chain(output)
}

/// Whether `place` is `a[index]`, and `pieces` have `a[index - 1]` or the like.
fn has_neighbour(pieces: &[Piece], place: &[Piece], index: usize) -> bool {
    let [array, open, at, _] = place else { return false };
    let is_neighbour = |window: &[Piece]| {
        window.iter().zip([array, open, at]).all(|(a, b)| a.spelt() == b.spelt())
            && (window[3].is("+") || window[3].is("-"))
            && window[4].is("1")
            && window[5].is("]")
    };
    at.variable() == Some(index) && pieces.windows(6).any(is_neighbour)
}

struct Ways<'a> {
    variables: &'a [Variable],
    /// By variable.
    known: Vec<u8>,
}

impl Ways<'_> {
    /// In an address, a subscript adds to it; in a number, it looks one up.
    fn of(&self, pieces: &[Piece], is_address: bool) -> u8 {
        let (mut earlier, mut term) = (0, 0);
        for at in outside(pieces, Piece::is) {
            let piece = &pieces[at];
            let inside =
                || pieces.get(at + 1..after_bracket(pieces, at, Piece::is) - 1).unwrap_or_default();
            let table = at.checked_sub(1).and_then(|before| pieces[before].variable());
            let is_offset =
                table.is_some_and(|t| self.variables[t].name.text.ends_with("_offsets"));
            let cut = |to| if term & PLAIN != 0 { term & !PLAIN | to } else { term };
            term = match piece.variable() {
                Some(variable) => term | self.known[variable],
                None if piece.is("(") || piece.is("{") => term | self.of(inside(), is_address),
                None if piece.is("[") => match self.of(inside(), false) {
                    ways if ways == 0 || is_address || is_offset => term | ways,
                    _ => term | LOOKED_UP,
                },
                None if piece.is("/") || piece.is(">>") => cut(QUOTIENT),
                None if piece.is("%") || piece.is("&") && !is_unary(pieces, at) => cut(REMAINDER),
                None if piece.is("+") || piece.is("-") => {
                    earlier |= term;
                    0
                }
                None => term,
            };
        }
        earlier | term
    }
}

/// The jump by which `statement` may leave the loop around it.
fn leaves(statement: &Statement, break_leaves: bool) -> Option<String> {
    let takes_break = matches!(
        statement,
        Statement::For(_) | Statement::While(..) | Statement::Do(..) | Statement::Switch(..)
    );
    match statement {
        Statement::Jump(word, _) => (!word.is("continue") && (break_leaves || !word.is("break")))
            .then(|| word.text.to_string()),
        _ => statement
            .children()
            .into_iter()
            .find_map(|child| leaves(child, break_leaves && !takes_break)),
    }
}
