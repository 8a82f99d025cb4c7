//! What an expression points at, and what it changes.

use super::syntax::{Function, Piece, Statement, Variable, after_bracket};
use crate::data::Scalar;
use crate::source::Space;
use crate::source::lexer::{Kind, assigns};
use std::ops::Range;

/// One mention of a variable, with the `[]`, `.`, `*` and `&` around it.
pub(in crate::source) struct Mention {
    pub variable: usize,
    pub range: Range<usize>,
    /// How many pointers or arrays it looks through, less one for an `&`.
    depth: isize,
    pub is_assigned: bool,
}

impl Mention {
    /// Whether it is an address.
    pub fn is_pointer(&self, variable: &Variable) -> bool {
        self.depth < (variable.stars + variable.dimensions.len()) as isize
    }

    /// Whether it reads or writes what the variable points at.
    pub fn goes_through(&self, variable: &Variable) -> bool {
        self.depth > variable.dimensions.len() as isize
    }

    /// Whether the variable itself may change by it, now or through the address.
    pub fn may_change(&self, variable: &Variable) -> bool {
        let is_own_address = self.depth < variable.dimensions.len() as isize;
        let is_const = variable.stars == 0 && variable.words.iter().any(|word| word.is("const"));
        // A subscript of a vector, or of a struct's array, stays within the variable.
        let is_elsewhere = variable.stars > 0 && self.goes_through(variable);
        variable.home == Space::Private
            && !is_const
            && (is_own_address || self.is_assigned && !is_elsewhere)
    }
}

pub(in crate::source) fn is_assignment(piece: &Piece) -> bool {
    let Piece::Token(token) = piece else { return false };
    token.kind == Kind::Symbol && assigns(&token.text)
}

pub(in crate::source) fn is_step(piece: &Piece) -> bool {
    piece.is("++") || piece.is("--")
}

/// Whether an operator at `at` has no left operand.
pub(in crate::source) fn is_unary(pieces: &[Piece], at: usize) -> bool {
    match at.checked_sub(1).map(|before| &pieces[before]) {
        None | Some(Piece::Cast { .. }) => true,
        // A cast to a pointer whose type the parser doesn't know.
        Some(close) if close.is(")") => {
            at > 1 && ["*", "const", "restrict"].iter().any(|word| pieces[at - 2].is(word))
        }
        Some(Piece::Token(token)) => token.kind == Kind::Symbol && !token.is("]"),
        Some(_) => false,
    }
}

pub(in crate::source) fn mentions(pieces: &[Piece]) -> impl Iterator<Item = Mention> {
    pieces.iter().enumerate().filter_map(|(at, piece)| {
        let (variable, mut range, mut depth) = (piece.variable()?, at..at + 1, 0);
        let is = |at: Option<usize>, text| {
            at.and_then(|at| pieces.get(at)).is_some_and(|piece| piece.is(text))
        };
        let mut is_assigned = false;
        loop {
            let (before, after) = (range.start.checked_sub(1), Some(range.end));
            if is(after, "[") {
                (range.end, depth) = (after_bracket(pieces, range.end, Piece::is), depth + 1);
            } else if is(after, ".") || is(after, "->") {
                depth += isize::from(is(after, "->"));
                range.end = pieces.len().min(range.end + 2);
            } else if pieces.get(range.end).is_some_and(is_step)
                || before.is_some_and(|at| is_step(&pieces[at]))
            {
                // In `*p++` it is the pointer that changes.
                is_assigned = true;
                break;
            } else if (is(before, "*") || is(before, "&")) && is_unary(pieces, range.start - 1) {
                (range.start, depth) =
                    (range.start - 1, depth + if is(before, "*") { 1 } else { -1 });
            } else if is(before, "(") && is(after, ")") && is_unary(pieces, range.start - 1) {
                range = range.start - 1..range.end + 1;
            } else {
                break;
            }
        }
        is_assigned |= pieces.get(range.end).is_some_and(is_assignment);
        Some(Mention { variable, range, depth, is_assigned })
    })
}

/// The first address in an expression, which for a pointer's value is the one that it comes from.
fn first_address<'a>(
    pieces: &[Piece],
    variables: &'a [Variable],
) -> Option<(Mention, &'a Variable)> {
    let mut covered = 0;
    let mut outermost = mentions(pieces).filter(|mention| {
        mention.range.end > covered && {
            covered = mention.range.end;
            true
        }
    });
    let mention = outermost.find(|mention| mention.is_pointer(&variables[mention.variable]))?;
    let variable = &variables[mention.variable];
    Some((mention, variable))
}

/// Where a pointer's value points, if that is known yet.
pub(in crate::source) fn space_of(pieces: &[Piece], variables: &[Variable]) -> Option<Space> {
    let (mention, variable) = first_address(pieces, variables)?;
    if mention.depth < variable.dimensions.len() as isize {
        Some(variable.home)
    } else {
        variable.target
    }
}

/// The numbers that a pointer's value points at.
pub(in crate::source) fn scalar_of(pieces: &[Piece], variables: &[Variable]) -> Option<Scalar> {
    let (mention, variable) = first_address(pieces, variables)?;
    let cast = pieces[..mention.range.start].iter().find_map(|piece| match piece {
        Piece::Cast { scalar, is_pointer: true, .. } => Some(*scalar),
        _ => None,
    });
    cast.unwrap_or(variable.scalar)
}

/// The parameter that a pointer's value surely points into. `changes` says which variables do.
pub(in crate::source) fn root_of(
    pieces: &[Piece],
    variables: &[Variable],
    changes: &[bool],
) -> Option<usize> {
    let mut pieces = pieces;
    loop {
        let (mention, variable) = first_address(pieces, variables)?;
        if changes[mention.variable]
            || pieces.iter().any(|piece| piece.is("?") || matches!(piece, Piece::Call(_)))
        {
            return None;
        } else if variable.is_param {
            return Some(mention.variable);
        }
        pieces = variable.value.as_ref()?;
    }
}

/// Gives each pointer that states no address space that of a value that it gets. OpenCL 1.2 has no
/// generic one.
pub(in crate::source) fn infer_spaces(function: &mut Function) {
    let variables = &function.variables;
    let mut values: Vec<(usize, Vec<Piece>)> = (variables.iter().enumerate())
        .filter_map(|(index, v)| Some((index, v.value.clone()?)))
        .collect();
    for pieces in function.body.expressions(variables) {
        let assigned = mentions(pieces).filter(|m| {
            m.is_pointer(&variables[m.variable])
                && pieces.get(m.range.end).is_some_and(|p| p.is("="))
        });
        values.extend(
            assigned.map(|mention| (mention.variable, pieces[mention.range.end..].to_vec())),
        );
    }
    values.retain(|(index, _)| variables[*index].stars > 0);
    // A pointer may get its value from one that is assigned further on.
    for _ in 0..3 {
        for (index, value) in &values {
            let found =
                function.variables[*index].target.or_else(|| space_of(value, &function.variables));
            function.variables[*index].target = found;
        }
    }
    function
        .variables
        .iter_mut()
        .for_each(|variable| _ = variable.target.get_or_insert(Space::Global));
}

/// For each variable, whether `statement` may change it, its own initialiser aside.
pub(in crate::source) fn changes(statement: &Statement, variables: &[Variable]) -> Vec<bool> {
    let mut changes = vec![false; variables.len()];
    for mention in statement.expressions(variables).into_iter().flat_map(|pieces| mentions(pieces))
    {
        changes[mention.variable] |= mention.may_change(&variables[mention.variable]);
    }
    changes
}

/// Whether evaluating it may do more than give a value.
pub(in crate::source) fn has_effects(pieces: &[Piece], variables: &[Variable]) -> bool {
    let is_call = |pair: &[Piece]| {
        pair[1].is("(")
            && matches!(&pair[0], Piece::Call(name) | Piece::Token(name) if name.kind == Kind::Name)
    };
    let passes_address = |open: usize| {
        let inside = &pieces[open..after_bracket(pieces, open, Piece::is)];
        mentions(inside).any(|mention| mention.is_pointer(&variables[mention.variable]))
    };
    pieces.iter().any(|piece| is_assignment(piece) || piece.is("printf"))
        || pieces.windows(2).enumerate().any(|(at, pair)| is_call(pair) && passes_address(at + 1))
}

/// Whether it reads memory through a pointer, or from a global array, that `is_table` doesn't vouch for.
pub(in crate::source) fn reads_data(
    pieces: &[Piece],
    variables: &[Variable],
    is_table: &dyn Fn(usize) -> bool,
) -> bool {
    let (mut next, mut is_plain) = (0, vec![false; pieces.len()]);
    for mention in mentions(pieces) {
        let variable = &variables[mention.variable];
        let is_global_array = variable.home == Space::Global && !mention.is_pointer(variable);
        if (is_global_array || mention.goes_through(variable)) && !is_table(mention.variable) {
            return true;
        }
        // The brackets and stars that belong to a variable are accounted for.
        next = next.max(mention.range.start);
        is_plain[next..mention.range.end.max(next)].fill(true);
        next = next.max(mention.range.end);
    }
    let looks_through = |at: usize| {
        pieces[at].is("[") || pieces[at].is("->") || pieces[at].is("*") && is_unary(pieces, at)
    };
    let is_after_bracket = |at: usize| {
        at > 0 && pieces[at - 1].is(")")
            || pieces.get(at + 1).is_some_and(|p| p.variable().is_none() && pieces[at].is("*"))
    };
    (0..pieces.len()).any(|at| looks_through(at) && (!is_plain[at] || is_after_bracket(at)))
}

/// The places that it assigns to, other than whole variables, and whether their old values count.
pub(in crate::source) fn stores(pieces: &[Piece]) -> impl Iterator<Item = (&[Piece], bool)> {
    let opener = |close: usize| {
        let mut depth = 0;
        (0..=close).rev().find(|&at| {
            depth += i32::from(pieces[at].is(")") || pieces[at].is("]"))
                - i32::from(pieces[at].is("(") || pieces[at].is("["));
            depth == 0
        })
    };
    let place_before = move |end: usize| {
        let mut start = end;
        while let Some(last) = start.checked_sub(1) {
            start = match &pieces[last] {
                piece if piece.is(")") || piece.is("]") => opener(last).unwrap_or(0),
                Piece::Token(token)
                    if token.kind != Kind::Name && !["*", ".", "->"].contains(&&*token.text) =>
                {
                    break;
                }
                _ => last,
            };
        }
        &pieces[start..end]
    };
    let place = move |at: usize| match is_step(&pieces[at]) && is_unary(pieces, at) {
        true => mentions(&pieces[at + 1..])
            .next()
            .map_or(&[][..], |mention| &pieces[at + 1..at + 1 + mention.range.end]),
        false => place_before(at),
    };
    let is_memory = |(place, _): &(&[Piece], bool)| {
        place.iter().any(|piece| piece.is("[") || piece.is("*") || piece.is("->"))
    };
    (0..pieces.len())
        .filter(|&at| is_assignment(&pieces[at]))
        .map(move |at| (place(at), !pieces[at].is("=")))
        .filter(is_memory)
}
