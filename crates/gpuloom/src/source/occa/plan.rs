//! A kernel as regions, with the order in which they are due and what each variable needs.

use super::counting::{Counting, Slots, Trips};
use super::matmul::Product;
use crate::source::c::effects;
use crate::source::c::syntax::{Expression, Function, Piece, Statement};
use crate::source::expression::evaluate;

/// Of the text of a bound whose constants are spelt out.
const LONGEST_BOUND: usize = 4096;

/// How a variable gets from one launch to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    /// It doesn't have to.
    Local,
    /// Its initialiser gives the same again.
    Repeated,
    /// In the frame of this level.
    Kept(usize),
    /// An array, which may be large, so that it is used where it lies: beside this level's frame.
    Stored(usize),
}

pub(super) enum Work {
    /// With its level.
    Outer(usize),
    /// With a lower bound that the body itself tests for.
    Inner(Counting, Statement, Option<Expression>),
    Products(Vec<Product>),
}

pub(super) struct Region {
    pub work: Work,
    pub level: usize,
    /// The variables of all levels that are in scope there.
    pub scope: Vec<usize>,
}

pub(super) enum Due {
    Region(usize),
    /// The regions within a loop, in order. Without `Trips` the device has to be asked when it ends.
    Loop(Option<Trips>, Vec<Due>),
}

/// The kernel's body, which is level 0, or an `@outer` loop's.
pub(super) struct Level {
    pub body: Statement,
    pub due: Vec<Due>,
    pub needs_control: bool,
    /// Its region in level 0, its index, and that one's values.
    pub outer: Option<(usize, usize, Slots)>,
    pub variables: Vec<usize>,
}

pub(super) struct Plan {
    pub function: Function,
    pub levels: Vec<Level>,
    pub regions: Vec<Region>,
    pub lives: Vec<Life>,
    pub notes: Vec<String>,
}

impl Plan {
    pub fn slots(&self) -> Vec<Slots> {
        self.levels.iter().filter_map(|level| Some(level.outer?.2)).collect()
    }

    /// The value of an expression of constants.
    pub fn constant(&self, pieces: &[Piece]) -> Option<i128> {
        evaluate(
            &self.arithmetic(
                pieces,
                &effects::changes(&self.function.body, &self.function.variables),
                0,
            )?,
            &|_| None,
        )
        .ok()
    }

    pub fn trips(&self, counting: &Counting, changes: &[bool]) -> Option<Trips> {
        let text = |pieces| self.arithmetic(pieces, changes, 0);
        let (first, bound) = (
            text(self.function.variables[counting.index].value.as_ref()?)?,
            text(&counting.bound)?,
        );
        let (sign, step) = (
            if counting.is_rising { 1 } else { -1 },
            if counting.step.is_empty() { "1".into() } else { text(&counting.step)? },
        );
        Some(Trips([
            first,
            format!("({bound}) + ({})", sign * i32::from(counting.is_inclusive)),
            format!("({sign}) * ({step})"),
        ]))
    }

    /// The expression with the values of its integer constants in place of their names.
    fn arithmetic(&self, pieces: &[Piece], changes: &[bool], depth: usize) -> Option<String> {
        let mut text = String::new();
        for piece in pieces {
            text += &match (
                piece,
                piece.variable().map(|index| (&self.function.variables[index], changes[index])),
            ) {
                (Piece::Token(token), _) => format!(" {}", token.text),
                (_, Some((variable, false))) if variable.is_integer() && variable.is_param => {
                    format!(" {}", variable.name.text)
                }
                (_, Some((variable, false))) if variable.is_integer() && depth < 16 => {
                    format!(" ({})", self.arithmetic(variable.value.as_ref()?, changes, depth + 1)?)
                }
                _ => return None,
            };
            (text.len() < LONGEST_BOUND).then_some(())?;
        }
        Some(text)
    }
}

/// All of the kernel as level 0, with no regions.
pub(super) fn unsplit(function: Function) -> Plan {
    let level = Level {
        body: function.body.clone(),
        due: Vec::new(),
        needs_control: true,
        outer: None,
        variables: Vec::new(),
    };
    Plan {
        lives: vec![Life::Local; function.variables.len()],
        function,
        levels: vec![level],
        regions: Vec::new(),
        notes: Vec::new(),
    }
}
