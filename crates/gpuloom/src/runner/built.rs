//! A kernel as it was built for one device, and the steps that run it.

use crate::data::Value;
use crate::engine::Program;
use crate::error::{Error, Result};
use crate::plan::{Action, Grid, Kernel, Operand, Params, Rounds, Step, Venue};
use crate::source::Param;
use crate::source::occa::{Spread, Turn};
use std::fmt::Write;
use std::sync::Arc;

/// The buffer in which a loop's test says whether to go on.
pub(super) const FLAG: &str = "gpuloom_flag";

pub(super) struct Built {
    pub name: String,
    pub lane: usize,
    pub program: Program,
    /// `None` for plain OpenCL C.
    pub turns: Option<Vec<Turn>>,
    /// For each `@outer` loop: its rounds, and the buffer and the number of its work-groups.
    pub outers: Vec<(usize, String, usize)>,
    pub group_items: usize,
    pub notes: Vec<String>,
}

impl Built {
    /// `scalars` were passed to this run; `current` has the others, if their values are known now.
    pub fn steps(
        &self,
        grid: Option<Grid>,
        scalars: &Params,
        current: Option<&Params>,
    ) -> Result<Vec<Step>> {
        let lowering = Lowering { built: self, scalars, current };
        let refuse = |why| Err(Error::argument(format!("kernel `{}` {why}", self.name)));
        let steps = match (&self.turns, grid) {
            (Some(turns), None) => lowering.turns(turns),
            (None, Some(grid)) => {
                Ok(vec![lowering.launch(self.program.find(Some(&self.name))?, grid, "", [0; 2])])
            }
            (Some(_), Some(_)) => {
                refuse("has `@outer` and `@inner` loops, and takes no launch size")
            }
            (None, None) => refuse("is plain OpenCL C, and needs a `global_size`"),
        };
        Ok(steps?.into_iter().map(|step| Step { venue: Venue::Lane(self.lane), ..step }).collect())
    }

    pub fn explain(&self) -> String {
        let mut text = String::new();
        match &self.turns {
            Some(turns) => self.describe(turns, 0, &mut text),
            None => text += "one launch of plain OpenCL C\n",
        }
        self.notes.iter().for_each(|note| _ = writeln!(text, "{note}"));
        text
    }

    fn describe(&self, turns: &[Turn], depth: usize, text: &mut String) {
        for turn in turns {
            *text += &"  ".repeat(depth);
            let _ = match turn {
                Turn::Launch { kernel, spread: Spread::One, .. } => {
                    writeln!(text, "{kernel}: one work-item")
                }
                Turn::Launch { kernel, spread: Spread::Rounds(_), .. } => {
                    writeln!(text, "{kernel}: a work-item for each partition")
                }
                Turn::Launch { kernel, spread: Spread::Groups(outer), .. } => {
                    writeln!(text, "{kernel}: {} work-groups", self.outers[*outer].2)
                }
                Turn::Loop { trips: Some(_), .. } => {
                    writeln!(text, "in a loop that the host counts:")
                }
                Turn::Loop { .. } => {
                    writeln!(text, "in a loop whose end the host waits to be told:")
                }
            };
            if let Turn::Loop { body, .. } = turn {
                self.describe(body, depth + 1, text);
            }
        }
    }
}

struct Lowering<'a> {
    built: &'a Built,
    scalars: &'a Params,
    current: Option<&'a Params>,
}

impl Lowering<'_> {
    fn turns(&self, turns: &[Turn]) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for turn in turns {
            match turn {
                Turn::Launch { kernel, spread, numbers } => {
                    let (items, outers) = (self.built.group_items, &self.built.outers);
                    let (grid, groups) = match *spread {
                        Spread::One => (Grid::new(1), ""),
                        Spread::Rounds(outer) => (Grid::new(outers[outer].0), ""),
                        Spread::Groups(outer) => {
                            (Grid::new(outers[outer].2 * items).local(items), &*outers[outer].1)
                        }
                    };
                    steps.push(self.launch(
                        self.built.program.find(Some(kernel))?,
                        grid,
                        groups,
                        *numbers,
                    ));
                }
                Turn::Loop { trips, test, body } => {
                    let scalar =
                        |name: &str| match self.scalars.get(name).or(self.current?.get(name))? {
                            Value::Int(number) => Some(*number),
                            _ => None,
                        };
                    let (mut body, count) =
                        (self.turns(body)?, trips.as_ref().and_then(|trips| trips.slots(&scalar)));
                    if count.is_none() {
                        let mut ask = vec![Action::Fill(FLAG.into(), 0.into()).into()];
                        ask.extend(self.turns(std::slice::from_ref(test))?);
                        steps.extend(ask.clone());
                        body.extend(ask);
                    }
                    let (times, rounds) = (
                        count.map_or(u64::MAX, |slots| slots.count as u64),
                        Rounds::unseen(count.is_none().then(|| FLAG.into())),
                    );
                    steps.push(
                        Action::Repeat { times, rounds: rounds.into(), body: body.into() }.into(),
                    );
                }
            }
        }
        Ok(steps)
    }

    fn launch(&self, kernel: &Arc<Kernel>, grid: Grid, groups: &str, [a, b]: [usize; 2]) -> Step {
        let operand = |param: &Param| match &*param.name {
            "gpuloom_groups" => Operand::Named(groups.into()),
            "gpuloom_a" => Operand::Value(a.into()),
            "gpuloom_b" => Operand::Value(b.into()),
            name => self.scalars.get(name).cloned().map_or(Operand::Implicit, Operand::Value),
        };
        Action::Launch {
            kernel: kernel.clone(),
            grid,
            operands: kernel.signature.params.iter().map(operand).collect(),
        }
        .into()
    }
}
