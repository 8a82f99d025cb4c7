//! Finds the regions of a kernel, the order in which they are due, and what each variable needs.

use super::counting::Counting;
use super::matmul::{self, Product};
use super::plan::{Due, Level, Life, Plan, Region, Work, unsplit};
use super::{Target, dependence};
use crate::error::Result;
use crate::source::Space;
use crate::source::c::effects;
use crate::source::c::parser::Unit;
use crate::source::c::syntax::{Expression, Function, Loop, Mark, Piece, Statement, Variable};

const MOST_SLOTS: usize = 1 << 26;
/// So few take less time in order than a launch does.
const FEW_ROUNDS: usize = 64;

/// Moves the arrays that the rounds of `@inner` loops may share into global memory.
fn store_shared_arrays(function: &mut Function) {
    fn visit(statement: &Statement, is_in_outer: bool, variables: &mut [Variable]) {
        let mark = if let Statement::For(each) = statement { each.mark } else { None };
        if let Statement::Declare(all) = statement {
            for &index in all {
                let Variable { dimensions, value, stars, home, .. } = &mut variables[index];
                if !dimensions.is_empty()
                    && value.is_none()
                    && *stars == 0
                    && *home == Space::Private
                {
                    *home = Space::Global;
                }
            }
        } else if mark.is_none() || mark == Some(Mark::Outer) && !is_in_outer {
            let is_in_outer = is_in_outer || mark.is_some();
            statement.children().into_iter().for_each(|child| visit(child, is_in_outer, variables));
        }
    }
    visit(&function.body, false, &mut function.variables);
}

pub(super) fn split(unit: &Unit, mut function: Function, target: &Target) -> Result<Plan> {
    store_shared_arrays(&mut function);
    effects::infer_spaces(&mut function);
    let (mut stray, changes) = (None, effects::changes(&function.body, &function.variables));
    function.body.walk(&mut |statement| match statement {
        Statement::For(each) if each.mark.is_some() => {
            stray = stray.or((each.mark == Some(Mark::Inner)).then_some(&each.keyword));
            false
        }
        _ => true,
    });
    if let Some(keyword) = stray {
        return Err(unit.fault(keyword, "an `@inner` loop must stand within an `@outer` one"));
    }
    let is_fixed = function
        .variables
        .iter()
        .zip(&changes)
        .map(|(v, changes)| !changes && (v.is_param || v.home != Space::Private))
        .collect();
    let mut splitter = Splitter {
        unit,
        target,
        plan: unsplit(function),
        changes,
        is_fixed,
        scope: Vec::new(),
        is_in_open_loop: false,
    };
    splitter.level(0)?;
    Ok(splitter.plan)
}

struct Splitter<'a> {
    unit: &'a Unit<'a>,
    target: &'a Target<'a>,
    plan: Plan,
    /// By variable: whether anything changes it, and whether it can be had anywhere in its scope.
    changes: Vec<bool>,
    is_fixed: Vec<bool>,
    scope: Vec<usize>,
    /// Within a loop whose end only the device knows, so that each round costs a wait.
    is_in_open_loop: bool,
}

impl Splitter<'_> {
    fn level(&mut self, level: usize) -> Result<()> {
        let mut body =
            std::mem::replace(&mut self.plan.levels[level].body, Statement::Block(Vec::new()));
        let is_in_open_loop = std::mem::take(&mut self.is_in_open_loop);
        match self.obstacle(&body, level) {
            Some(why) => self.plan.notes.push(format!(
                "{} runs in order, because {why}",
                if level == 0 { "the kernel" } else { "each partition" }
            )),
            None => self.plan.levels[level].due = self.statement(&mut body, level)?,
        }
        self.is_in_open_loop = is_in_open_loop;
        self.note_callees(&body);
        for array in
            body.declared().into_iter().filter(|&v| self.plan.function.variables[v].is_stored())
        {
            self.plan.lives[array] = Life::Stored(level);
            self.plan.levels[level].variables.push(array);
        }
        let mut only_names = true;
        body.walk(&mut |statement| {
            only_names &= match statement {
                Statement::Declare(all) => all.iter().all(|&variable| self.is_fixed[variable]),
                Statement::Evaluate(nothing) => nothing.is_empty(),
                other => matches!(other, Statement::Block(_) | Statement::Region(_)),
            };
            only_names
        });
        // Even a kernel that does nothing is compiled, for its signature.
        let is_empty = level == 0 && self.plan.regions.is_empty();
        (self.plan.levels[level].body, self.plan.levels[level].needs_control) =
            (body, !only_names || is_empty);
        Ok(())
    }

    /// What keeps a level from stopping at a region and going on in another launch.
    fn obstacle(&self, body: &Statement, level: usize) -> Option<String> {
        let (variables, mut why) = (&self.plan.function.variables, None);
        let changed_param = variables
            .iter()
            .zip(&self.changes)
            .find(|(variable, changes)| variable.is_param && **changes);
        body.walk(&mut |statement| {
            why = why.take().or(match statement {
                Statement::Jump(word, _) if word.is("goto") => Some("it has a `goto`".into()),
                Statement::Opaque(_) => Some("it declares a type, or a pointer to an array".into()),
                Statement::Declare(all) => (all.iter().map(|&index| &variables[index]))
                    .find(|v| {
                        v.stars > 0 && v.target == Some(Space::Private)
                            || v.home != Space::Private && !v.is_stored()
                    })
                    .map(|variable| format!("`{}` can't outlast a launch", variable.name.text)),
                _ => None,
            });
            !matches!(statement, Statement::For(each) if self.is_spread(each, level))
        });
        why.or(changed_param.map(|(param, _)| format!("it assigns `{}`", param.name.text)))
    }

    /// Replaces the regions within `statement`, and returns when they are due.
    fn statement(&mut self, statement: &mut Statement, level: usize) -> Result<Vec<Due>> {
        if let Some(work) = self.region(statement, level)? {
            let region = self.plan.regions.len();
            *statement = Statement::Region(region);
            self.plan.regions.push(Region { work, level, scope: self.scope.clone() });
            if let Work::Outer(inner) = self.plan.regions[region].work {
                self.scope.extend(self.plan.levels[inner].outer.map(|outer| outer.1));
                self.level(inner)?;
                self.scope.truncate(self.plan.regions[region].scope.len());
            }
            return Ok(vec![Due::Region(region)]);
        }
        let (outer_scope, looped) =
            (
                self.scope.len(),
                |trips, due: Vec<Due>| {
                    if due.is_empty() { due } else { vec![Due::Loop(trips, due)] }
                },
            );
        let due = match statement {
            Statement::Declare(all) => {
                for &variable in
                    all.iter().filter(|&&v| !self.plan.function.variables[v].is_stored())
                {
                    self.is_fixed[variable] = self.can_be_repeated(variable);
                    self.scope.push(variable);
                }
                return Ok(Vec::new());
            }
            Statement::Block(all) => self.block(all, level)?,
            Statement::If(_, then, otherwise) => {
                let mut due = self.statement(then, level)?;
                due.extend(
                    otherwise
                        .as_mut()
                        .map_or(Ok(Vec::new()), |otherwise| self.statement(otherwise, level))?,
                );
                due
            }
            // What stands in a marked loop that has to run in order is part of that.
            Statement::For(each) if self.is_spread(each, level) => Vec::new(),
            Statement::For(each) => {
                self.statement(&mut each.start, level)?;
                let trips = Counting::of(each, &self.plan.function.variables)
                    .and_then(|counting| self.plan.trips(&counting, &self.changes));
                let due = self.loop_body(&mut each.body, level, trips.is_none())?;
                looped(trips, due)
            }
            Statement::While(_, body) | Statement::Do(body, _) => {
                looped(None, self.loop_body(body, level, true)?)
            }
            Statement::Switch(_, body) => self.statement(body, level)?,
            _ => Vec::new(),
        };
        for variable in self.scope.split_off(outer_scope).into_iter().filter(|_| !due.is_empty()) {
            self.plan.lives[variable] =
                if self.is_fixed[variable] { Life::Repeated } else { Life::Kept(level) };
            self.plan.levels[level].variables.push(variable);
        }
        Ok(due)
    }

    fn loop_body(&mut self, body: &mut Statement, level: usize, is_open: bool) -> Result<Vec<Due>> {
        let before = self.is_in_open_loop;
        self.is_in_open_loop |= is_open;
        let due = self.statement(body, level);
        self.is_in_open_loop = before;
        due
    }

    /// An `@outer` loop within another is treated as an `@inner` one.
    fn is_spread(&self, each: &Loop, level: usize) -> bool {
        each.mark.is_some() && (level == 0 || self.is_worth_spreading(each))
    }

    fn block(&mut self, all: &mut [Statement], level: usize) -> Result<Vec<Due>> {
        // The products that the next may join, if only names have been given since.
        let (mut due, mut open) = (Vec::new(), None);
        for statement in all {
            if let (Some(region), Some(product)) = (open, self.product(statement, level))
                && let Region { work: Work::Products(products), scope, .. } =
                    &mut self.plan.regions[region]
                && matmul::has_room(products)
                && products.iter().all(|earlier| earlier.fuses_with(&product))
            {
                products.push(product);
                // They all run where the last one stands, and has all of their names.
                scope.clone_from(&self.scope);
                *statement = Statement::Region(region);
                continue;
            }
            due.extend(self.statement(statement, level)?);
            open = match statement {
                Statement::Region(region) => Some(*region),
                Statement::Declare(all) if all.iter().all(|&variable| self.is_fixed[variable]) => {
                    open
                }
                _ => None,
            };
        }
        Ok(due)
    }

    fn can_be_repeated(&self, index: usize) -> bool {
        let variables = &self.plan.function.variables;
        let is_table = |index: usize| {
            variables[index].is_param
                && self.target.tables.iter().any(|name| variables[index].name.is(name))
        };
        let is_pure = |value: &Expression| {
            value.iter().filter_map(Piece::variable).all(|other| self.is_fixed[other])
                && !effects::has_effects(value, variables)
                && !effects::reads_data(value, variables, &is_table)
        };
        !self.changes[index] && variables[index].value.as_ref().is_some_and(is_pure)
    }

    fn product(&self, statement: &Statement, level: usize) -> Option<Product> {
        let Statement::Evaluate(call) = statement else { return None };
        Product::read(call, &self.plan.function.variables, &self.changes, self.target.operators)
            .filter(|product| {
                let is_short = || {
                    self.plan
                        .constant(&product.count)
                        .is_some_and(|count| count <= FEW_ROUNDS as i128)
                };
                level > 0 && !(self.is_in_open_loop && is_short())
            })
    }

    fn region(&mut self, statement: &Statement, level: usize) -> Result<Option<Work>> {
        let each = match statement {
            Statement::For(each) if self.is_spread(each, level) => each,
            _ => {
                return Ok(self
                    .product(statement, level)
                    .map(|product| Work::Products(vec![product])));
            }
        };
        let counting = match Counting::of(each, &self.plan.function.variables)
            .ok_or("it doesn't count in the plain way".into())
            .and_then(|c| {
                dependence::check(
                    each,
                    c.index,
                    self.rounds(each).is_none_or(|rounds| rounds > 1),
                    &self.plan.function.variables,
                )
                .map(|()| c)
            }) {
            Ok(counting) => counting,
            Err(why) => {
                let line =
                    self.unit.text.locate(each.keyword.range.clone()).map_or(0, |span| span.line());
                self.plan
                    .notes
                    .push(format!("the loop in line {line} runs in order, because {why}"));
                return Ok(None);
            }
        };
        if level > 0 {
            let guard = self.guard(&counting, &each.body);
            return Ok(Some(Work::Inner(counting, each.body.clone(), guard)));
        }
        let slots = self
            .plan
            .trips(&counting, &self.changes)
            .and_then(|trips| trips.slots(&|_| None))
            .filter(|slots| slots.count <= MOST_SLOTS);
        let slots = slots.ok_or_else(|| {
            self.unit.fault(&each.keyword, format!("an `@outer` loop's bounds are constants, such as `NPART`, for up to {MOST_SLOTS} rounds"))
        })?;
        self.is_fixed[counting.index] = true;
        let outer = Some((self.plan.regions.len(), counting.index, slots));
        self.plan.lives[counting.index] = Life::Repeated;
        self.plan.levels.push(Level {
            body: each.body.clone(),
            due: Vec::new(),
            needs_control: false,
            outer,
            variables: Vec::new(),
        });
        Ok(Some(Work::Outer(self.plan.levels.len() - 1)))
    }

    /// The number of its rounds, if that is a constant.
    fn rounds(&self, each: &Loop) -> Option<usize> {
        let counting = Counting::of(each, &self.plan.function.variables)?;
        Some(self.plan.trips(&counting, &self.changes)?.slots(&|_| None)?.count)
    }

    /// Whether a marked loop within an `@outer` one is the one to spread over the device.
    fn is_worth_spreading(&self, each: &Loop) -> bool {
        let mut holds_region = false;
        each.body.walk(&mut |inner| {
            holds_region |= match inner {
                Statement::For(inner) => inner.mark.is_some() && self.rounds(inner).is_none(),
                other => self.product(other, 1).is_some(),
            };
            true
        });
        let is_short = self.rounds(each).is_some_and(|rounds| rounds <= FEW_ROUNDS);
        !(is_short && (holds_region || self.is_in_open_loop))
    }

    /// Says which of the source's functions, called from `body`, have loops that could be spread.
    fn note_callees(&mut self, body: &Statement) {
        for piece in body.expressions(&self.plan.function.variables).into_iter().flatten() {
            if let Piece::Call(name) = piece
                && self.unit.has_marks(&name.text)
            {
                let name = &name.text;
                self.plan.notes.push(format!(
                    "`{name}` runs in order, because only a kernel's own loops are spread"
                ));
            }
        }
    }

    /// `K[p]`, if the body does nothing for an index beyond it.
    fn guard(&self, counting: &Counting, body: &Statement) -> Option<Expression> {
        fn single(statement: &Statement) -> &Statement {
            match statement {
                Statement::Block(all) if all.len() == 1 => single(&all[0]),
                other => other,
            }
        }
        let skips = |then| matches!(single(then), Statement::Jump(word, _) if word.is("continue"));
        let (test, sign) = match single(body) {
            Statement::If(test, _, None) => (test, "<"),
            Statement::Block(all) => match all.first()? {
                Statement::If(test, then, None) if skips(then) => (test, ">="),
                _ => return None,
            },
            _ => return None,
        };
        let [index, found, limit @ ..] = &test[..] else { return None };
        let variables = &self.plan.function.variables;
        let is_known = |index: usize| {
            self.is_fixed[index] && (variables[index].is_integer() || variables[index].name.is("K"))
        };
        let is_limit = matches!(limit, [_] | [_, _, _, _])
            && limit.iter().all(|p| p.variable().map_or(p.is("[") || p.is("]"), is_known));
        (counting.is_rising
            && index.variable() == Some(counting.index)
            && found.is(sign)
            && is_limit)
            .then(|| limit.to_vec())
    }
}
