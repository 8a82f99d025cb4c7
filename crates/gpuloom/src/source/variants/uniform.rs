//! Follows which variables are the same for all the work-items that are in step, and their values.

use super::is_id_call;
use crate::source::Space;
use crate::source::c::effects::{changes, has_effects, mentions};
use crate::source::c::syntax::{Function, Loop, Piece, Statement, Variable, separated};
use crate::source::expression::evaluate;

pub(super) struct Uniforms<'a> {
    variables: &'a [Variable],
    /// Whether each is ever assigned, or has its address taken.
    changes: Vec<bool>,
    has_address: Vec<bool>,
    is_uniform: Vec<bool>,
    /// Only for choosing how far to unroll.
    values: Vec<Option<i128>>,
}

impl<'a> Uniforms<'a> {
    pub fn new(function: &'a Function) -> Self {
        let variables = &function.variables[..];
        let (mut changes, mut has_address) =
            (changes(&function.body, variables), vec![false; variables.len()]);
        for mention in
            function.body.expressions(variables).into_iter().flat_map(|pieces| mentions(pieces))
        {
            has_address[mention.variable] |=
                mention.may_change(&variables[mention.variable]) && !mention.is_assigned;
        }
        // An array within a struct can be changed through a pointer that no `&` shows.
        for (at, variable) in variables.iter().enumerate() {
            changes[at] |=
                variable.home == Space::Private && variable.scalar.is_none() && variable.stars == 0;
        }
        let last_param = variables.iter().rposition(|variable| variable.is_param);
        let is_uniform =
            (0..variables.len()).map(|at| Some(at) <= last_param && !changes[at]).collect();
        Uniforms {
            variables,
            changes,
            has_address,
            is_uniform,
            values: vec![None; variables.len()],
        }
    }

    pub fn fix(&mut self, param: usize, value: Option<i128>) {
        self.values[param] = value;
    }

    pub fn declare(&mut self, index: usize) {
        let variable = &self.variables[index];
        let value = variable
            .value
            .as_deref()
            .filter(|_| !self.changes[index] && variable.dimensions.is_empty());
        self.is_uniform[index] = value.is_some_and(|value| self.is_same_for_all(value));
        self.values[index] = value.and_then(|value| self.evaluate(value));
    }

    fn is_same_for_all(&self, pieces: &[Piece]) -> bool {
        (0..pieces.len()).all(|at| match &pieces[at] {
            Piece::Variable(index, _) => self.is_uniform[*index],
            piece => !(piece.is("get_global_id") && is_id_call(&pieces[at..])),
        })
    }

    /// If all items make the same rounds of `each`, its counters, which are uniform until they
    /// are given to [`Self::leave`].
    pub fn enter(&mut self, each: &Loop) -> Option<Vec<usize>> {
        let starts = self.starts(each)?;
        let is_plain =
            |value: &[Piece]| self.is_same_for_all(value) && !has_effects(value, self.variables);
        let changed = changes(&each.body, self.variables);
        if starts.iter().any(|&(at, value)| changed[at] || self.has_address[at] || !is_plain(value))
        {
            return None;
        }
        let counters: Vec<_> = starts.iter().map(|start| start.0).collect();
        counters.iter().for_each(|&counter| self.is_uniform[counter] = true);
        if self.is_same_for_all(&each.condition) && self.is_same_for_all(&each.step) {
            return Some(counters);
        }
        self.leave(&counters);
        None
    }

    pub fn leave(&mut self, counters: &[usize]) {
        counters.iter().for_each(|&counter| self.is_uniform[counter] = false);
    }

    /// About how many rounds `each` has, if its bounds are known.
    pub fn rounds(&self, each: &Loop) -> Option<usize> {
        let (&[(counter, start)], [left, _, bound @ ..]) =
            (&self.starts(each)?[..], &each.condition[..])
        else {
            return None;
        };
        let distance = self.evaluate(bound)?.abs_diff(self.evaluate(start)?);
        usize::try_from(distance).ok().filter(|_| left.variable() == Some(counter))
    }

    /// Each variable that the loop's first clause sets, and to what.
    fn starts<'l>(&self, each: &'l Loop) -> Option<Vec<(usize, &'l [Piece])>>
    where
        'a: 'l,
    {
        let assignment = |pieces: &'l [Piece]| match pieces {
            [Piece::Variable(index, _), sign, value @ ..] if sign.is("=") => Some((*index, value)),
            _ => None,
        };
        match &each.start {
            Statement::Declare(all) => {
                all.iter().map(|&at| Some((at, self.variables[at].value.as_deref()?))).collect()
            }
            Statement::Evaluate(all) => {
                separated(all, Piece::is).into_iter().map(assignment).collect()
            }
            _ => None,
        }
    }

    fn evaluate(&self, pieces: &[Piece]) -> Option<i128> {
        let spell = |piece: &Piece| match piece {
            Piece::Variable(index, _) => Some(format!("({})", self.values[*index]?)),
            Piece::Cast { .. } => Some(String::new()),
            other => Some(other.spelt()),
        };
        let words = pieces.iter().map(spell).collect::<Option<Vec<_>>>()?;
        evaluate(&words.join(" "), &|_| None).ok()
    }
}
