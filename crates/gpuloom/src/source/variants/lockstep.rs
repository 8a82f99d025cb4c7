//! Writes a kernel's body for several work-items at once.
//!
//! Each item has its own copy of every variable, and they take turns statement by statement. They
//! stay together in a branch or a loop for as long as their conditions agree, and otherwise each
//! finishes it alone. The compiler then finds the loads that they share.

use super::uniform::Uniforms;
use super::writer::Writer;
use super::{Tile, ZERO, asked_axis};
use crate::source::Space;
use crate::source::c::effects::{has_effects, reads_data};
use crate::source::c::syntax::{Function, Loop, Piece, Statement, Variable};
use std::slice::from_ref;

/// Beyond this, compiling takes seconds and the registers run out.
const MOST_LINES: usize = 40_000;

/// The most rounds of a loop that is written out whole, and the most copies of its body.
const SHORT_LOOP: usize = 16;
const MOST_COPIES: usize = 512;

/// How threads find their work-items.
#[derive(Clone, Copy)]
pub(super) struct Ids {
    pub global: [usize; 3],
    pub tile: Tile,
    /// Whether the compiler is kept from knowing any bit of them, or of the launch's size.
    pub are_hidden: bool,
    /// Whether each item's instructions will be traced to their operators.
    pub are_traced: bool,
}

/// The jump that ends a list of statements.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Return,
    Continue,
}

/// How many calls in its body can be replaced.
pub(super) fn id_calls(function: &Function) -> usize {
    let expressions = function.body.expressions(&function.variables);
    expressions
        .into_iter()
        .flat_map(|pieces| pieces.windows(4))
        .filter(|call| asked_axis(call).is_some())
        .count()
}

/// Without `ids`, the thread is the work-item.
pub(super) fn write(
    out: &mut Writer,
    function: &Function,
    integers: &[Option<i128>],
    ids: Option<Ids>,
    unrolled: usize,
) -> Result<(), String> {
    let (tile, variables) = (ids.map_or(Tile::ONE, |ids| ids.tile), &function.variables[..]);
    if tile != Tile::ONE && !can_be_copied(function) {
        return Err("it has `goto`, or declares types or tables".into());
    }
    let last_line = out.lines() + MOST_LINES;
    let (items, constants) = (tile.count(), variables.iter().take_while(|v| !v.is_param).count());
    let uniforms = Uniforms::new(function);
    let mut writer = Lockstep {
        out,
        variables,
        uniforms,
        ids,
        items,
        constants,
        unrolled,
        copies: items,
        labels: 0,
        last_line,
    };
    let params = (0..variables.len()).filter(|&index| variables[index].is_param);
    for (position, index) in params.enumerate() {
        let fixed = integers.get(position).copied().flatten();
        writer.uniforms.fix(index, fixed);
        let value = match fixed {
            Some(value) if value < 0 => format!("{}L - 1", value + 1),
            Some(value) => format!("{value}UL"),
            _ => format!("gpuloom_given{position}"),
        };
        for item in 0..writer.items {
            writer.out.type_of(&variables[index]);
            writer.out.own(&format!("{} = {value};", writer.name(index, item)));
        }
    }
    writer.launch(&function.body);
    if writer.is_full() { Err("it is too long".into()) } else { Ok(()) }
}

fn can_be_copied(Function { body, variables, .. }: &Function) -> bool {
    // An expression may hold statements: `({ ... })`.
    let is_jump =
        |piece: &Piece| ["return", "break", "continue", "goto"].iter().any(|w| piece.is(w));
    body.declared().into_iter().all(|index| variables[index].home == Space::Private)
        && !body.expressions(variables).into_iter().flatten().any(is_jump)
        && !holds(body, &|statement| match statement {
            Statement::Opaque(_) => true,
            Statement::Label(label) => !label[0].is("case") && !label[0].is("default"),
            _ => false,
        })
}

fn holds(statement: &Statement, is_wanted: &dyn Fn(&Statement) -> bool) -> bool {
    is_wanted(statement) || statement.children().into_iter().any(|child| holds(child, is_wanted))
}

fn is_loop(statement: &Statement) -> bool {
    matches!(statement, Statement::For(_) | Statement::While(..) | Statement::Do(..))
}

/// Whether a jump with this `keyword` may leave `statement`.
fn leaves(statement: &Statement, keyword: &str) -> bool {
    match statement {
        Statement::Jump(word, _) => word.is(keyword),
        Statement::Switch(..) if keyword == "break" => false,
        _ if is_loop(statement) && keyword != "return" => false,
        _ => statement.children().into_iter().any(|child| leaves(child, keyword)),
    }
}

fn ends_in_jump(statement: &Statement) -> bool {
    match statement {
        Statement::Block(all) => all.last().is_some_and(ends_in_jump),
        other => matches!(other, Statement::Jump(..)),
    }
}

struct Lockstep<'a> {
    out: &'a mut Writer,
    variables: &'a [Variable],
    uniforms: Uniforms<'a>,
    ids: Option<Ids>,
    /// The rounds of a long innermost loop that are written out; 0 leaves all loops to the compiler.
    unrolled: usize,
    /// How often the statement at hand will stand in the compiled code.
    copies: usize,
    items: usize,
    /// How many of the variables are the file's own.
    constants: usize,
    /// An item that runs alone returns by going to the label with this number.
    labels: usize,
    last_line: usize,
}

impl Lockstep<'_> {
    fn is_full(&self) -> bool {
        self.out.lines() > self.last_line
    }

    fn name(&self, index: usize, item: usize) -> String {
        let variable = &self.variables[index];
        if index < self.constants || self.items == 1 {
            variable.name.text.to_string()
        } else {
            format!("gpuloom{item}_{}", variable.name.text)
        }
    }

    /// Finds the thread's items, and runs those that are in the launch.
    fn launch(&mut self, body: &Statement) {
        // Local memory must be declared in the outermost block.
        let plainly =
            |writer: &mut Self| body.children().into_iter().for_each(|own| writer.alone(own, 0));
        let Some(Ids { global, tile, are_hidden, .. }) = self.ids else { return plainly(self) };
        let threads = tile.threads(global);
        let hidden = if are_hidden { ZERO } else { "0" };
        for (axis, (items, threads)) in tile.0.into_iter().zip(threads).enumerate() {
            let id = format!("gpuloom_thread{axis}");
            self.out.own(&format!(
                "const int {id} = get_global_id({axis}); __builtin_assume((uint){id} < {threads}u); \
                 const int gpuloom_first{axis} = {id} * {items} + {hidden};"
            ));
        }
        if self.items == 1 {
            return plainly(self);
        }
        let is_inside = |writer: &Self, item| {
            let ragged = (0..3).filter(|&axis| threads[axis] * tile.0[axis] > global[axis]);
            let tests =
                ragged.map(|axis| format!(" && {} < {}", writer.id(item, axis), global[axis]));
            format!("if (1{})", tests.collect::<String>())
        };
        self.out.own(&(is_inside(self, self.items - 1) + " {"));
        self.together(from_ref(body), Exit::Return);
        self.out.own("}");
        if is_inside(self, 0).contains('<') {
            self.out.own("else");
            self.apart(|writer| {
                for item in 0..writer.items - 1 {
                    writer.out.own(&is_inside(writer, item));
                    writer.run_to_the_end(from_ref(body), item, Exit::Return);
                }
            });
        }
    }

    fn id(&self, item: usize, axis: usize) -> String {
        let Tile([x, y, _]) = self.ids.map_or(Tile::ONE, |ids| ids.tile);
        format!("gpuloom_first{axis} + {}", [item % x, item / x % y, item / (x * y)][axis])
    }

    /// Statements that all items run. If one jumps with `exit`, nothing follows them.
    fn together(&mut self, statements: &[Statement], exit: Exit) {
        let keyword = if exit == Exit::Return { "return" } else { "continue" };
        for (at, statement) in statements.iter().enumerate() {
            if self.is_full() {
                return;
            } else if leaves(statement, keyword) {
                return self.parting(&statements[at..], exit);
            }
            match statement {
                Statement::Block(all) => self.block_together(all, exit),
                Statement::If(condition, then, otherwise)
                    if self.is_pure(condition) && self.gains_from_company(statement) =>
                {
                    self.if_all_agree(condition, then, otherwise.as_deref(), exit);
                    self.apart(|writer| writer.each(statement));
                }
                Statement::For(each) if self.can_loop_together(&each.condition, &each.body) => {
                    self.out.own("{");
                    self.each(&each.start);
                    match self.uniforms.enter(each) {
                        Some(counters) => {
                            self.uniform_loop(each);
                            self.uniforms.leave(&counters);
                        }
                        None => self.loop_together(&each.condition, &each.step, &each.body),
                    }
                    self.out.own("}");
                }
                Statement::While(condition, body) if self.can_loop_together(condition, body) => {
                    self.loop_together(condition, &[], body);
                }
                _ => self.each(statement),
            }
        }
    }

    fn block_together(&mut self, statements: &[Statement], exit: Exit) {
        self.out.own("{");
        self.together(statements, exit);
        self.out.own("}");
    }

    /// [`Self::together`], where some items may jump out of the first statement.
    fn parting(&mut self, statements: &[Statement], exit: Exit) {
        match statements {
            [Statement::Block(all)] => return self.block_together(all, exit),
            [Statement::If(condition, then, None), rest @ ..]
                if ends_in_jump(then) && self.is_pure(condition) =>
            {
                self.out.own("if (");
                self.all(condition, false);
                self.out.own(")");
                self.block_together(rest, exit);
                self.out.own("else");
            }
            [Statement::If(condition, then, otherwise)] if self.is_pure(condition) => {
                self.if_all_agree(condition, then, otherwise.as_deref(), exit);
            }
            _ => {}
        }
        self.apart(|writer| {
            (0..writer.items).for_each(|item| writer.run_to_the_end(statements, item, exit))
        });
    }

    /// Ends in an `else`, for the items that disagree.
    fn if_all_agree(
        &mut self,
        condition: &[Piece],
        then: &Statement,
        otherwise: Option<&Statement>,
        exit: Exit,
    ) {
        for (branch, truth) in [Some(then), otherwise].into_iter().flatten().zip([true, false]) {
            self.out.own("if (");
            self.all(condition, truth);
            self.out.own(")");
            self.block_together(from_ref(branch), exit);
            self.out.own("else");
        }
    }

    fn loop_together(&mut self, condition: &[Piece], step: &[Piece], body: &Statement) {
        self.out.own("while (");
        self.all(condition, true);
        self.out.own(") {");
        self.block_together(from_ref(body), Exit::Continue);
        (0..self.items).for_each(|item| self.enclosed("", step, ";", item));
        self.out.own("}");
        (0..self.items).for_each(|item| self.rest_of_loop(condition, step, body, item));
    }

    /// The first item's condition serves them all.
    fn uniform_loop(&mut self, each: &Loop) {
        let copies = self.unroll(each);
        self.enclosed("for (;", &each.condition, ";", 0);
        for item in 0..self.items {
            self.enclosed(
                if item > 0 && !each.step.is_empty() { "," } else { "" },
                &each.step,
                "",
                item,
            );
        }
        self.out.own(")");
        self.block_together(from_ref(&each.body), Exit::Continue);
        self.copies = copies;
    }

    /// Writes a short loop out whole, so that neighbours' loads can be matched, and a long one in
    /// part, so that many loads are in flight. Returns `copies` as it was.
    fn unroll(&mut self, each: &Loop) -> usize {
        let (copies, rounds) = (self.copies, self.uniforms.rounds(each));
        match rounds.filter(|&rounds| rounds <= SHORT_LOOP && rounds * copies <= MOST_COPIES) {
            _ if self.unrolled == 0 => {}
            Some(rounds) => {
                self.out.own("#pragma unroll");
                self.copies *= rounds.max(1);
            }
            None if holds(&each.body, &is_loop) || copies * self.unrolled > MOST_COPIES => {}
            None => self.out.own(&format!("#pragma unroll {}", self.unrolled)),
        }
        copies
    }

    /// Whether `condition` has this `truth` for every item.
    fn all(&mut self, condition: &[Piece], truth: bool) {
        self.out.own("1");
        let before = if truth { "& !!(" } else { "& !(" };
        (0..self.items).for_each(|item| self.enclosed(before, condition, ")", item));
    }

    /// A condition is evaluated again by items that disagree.
    fn is_pure(&self, condition: &[Piece]) -> bool {
        let calls_own_function = condition.iter().any(|piece| matches!(piece, Piece::Call(_)));
        !condition.is_empty() && !calls_own_function && !has_effects(condition, self.variables)
    }

    fn can_loop_together(&self, condition: &[Piece], body: &Statement) -> bool {
        self.is_pure(condition) && !leaves(body, "break") && !leaves(body, "return")
    }

    /// Only loads and loops do: a short branch is better as a predicate.
    fn gains_from_company(&self, statement: &Statement) -> bool {
        let expressions = statement.expressions(self.variables);
        holds(statement, &is_loop)
            || expressions.iter().any(|pieces| reads_data(pieces, self.variables, &|_| false))
    }

    fn each(&mut self, statement: &Statement) {
        (0..self.items).for_each(|item| self.alone(statement, item));
    }

    /// A block for items that disagree.
    fn apart(&mut self, write: impl FnOnce(&mut Self)) {
        // Instructions that are merged with the other branch's lose their line information.
        let fence =
            if self.ids.is_some_and(|ids| ids.are_traced) { "__asm__ volatile(\"\");" } else { "" };
        self.out.own(&format!("{{ {fence}"));
        write(self);
        self.out.own(&format!("{fence} }}"));
    }

    /// One item's statements, after which the next item starts, even if this one jumps out.
    fn run_to_the_end(&mut self, statements: &[Statement], item: usize, exit: Exit) {
        self.out.own("{ do {");
        statements.iter().for_each(|statement| self.alone(statement, item));
        self.out.own("} while (0);");
        if exit == Exit::Return {
            self.out.own(&format!("gpuloom_done{}:;", self.labels));
            self.labels += 1;
        }
        self.out.own("}");
    }

    fn alone(&mut self, statement: &Statement, item: usize) {
        match statement {
            _ if self.is_full() => {}
            Statement::Block(all) => {
                self.out.own("{");
                all.iter().for_each(|statement| self.alone(statement, item));
                self.out.own("}");
            }
            Statement::Declare(all) => all.iter().for_each(|&index| self.declare(index, item)),
            Statement::Opaque(pieces) | Statement::Evaluate(pieces) => {
                self.enclosed("", pieces, ";", item)
            }
            Statement::Label(label) => self.enclosed("", label, ":;", item),
            Statement::Jump(word, value) if word.is("return") && self.items > 1 => {
                self.enclosed("{", value, &format!("; goto gpuloom_done{}; }}", self.labels), item);
            }
            Statement::Jump(word, label) => self.enclosed(&word.text, label, ";", item),
            Statement::If(condition, then, otherwise) => {
                self.enclosed("if (", condition, ")", item);
                self.braced(then, item);
                otherwise.iter().for_each(|otherwise| {
                    self.out.own("else");
                    self.braced(otherwise, item);
                });
            }
            Statement::For(each) => {
                self.out.own("{");
                self.alone(&each.start, item);
                let copies = if self.items == 1 { self.unroll(each) } else { self.copies };
                self.rest_of_loop(&each.condition, &each.step, &each.body, item);
                self.copies = copies;
                self.out.own("}");
            }
            Statement::While(condition, body) => self.rest_of_loop(condition, &[], body, item),
            Statement::Switch(value, body) => {
                self.enclosed("switch (", value, ")", item);
                self.braced(body, item);
            }
            Statement::Do(body, condition) => {
                self.out.own("do");
                self.braced(body, item);
                self.enclosed("while (", condition, ");", item);
            }
            Statement::Region(_) => {}
        }
    }

    fn braced(&mut self, statement: &Statement, item: usize) {
        self.out.own("{");
        self.alone(statement, item);
        self.out.own("}");
    }

    fn rest_of_loop(&mut self, condition: &[Piece], step: &[Piece], body: &Statement, item: usize) {
        self.enclosed("for (;", condition, ";", item);
        self.enclosed("", step, ")", item);
        self.braced(body, item);
    }

    fn declare(&mut self, index: usize, item: usize) {
        let variable = &self.variables[index];
        self.uniforms.declare(index);
        self.out.type_of(variable);
        self.out.own(&self.name(index, item));
        variable.dimensions.iter().for_each(|len| self.enclosed("[", len, "]", item));
        variable.value.iter().for_each(|value| self.enclosed("=", value, "", item));
        self.out.own(";");
    }

    fn enclosed(&mut self, before: &str, pieces: &[Piece], after: &str, item: usize) {
        self.out.own(before);
        let mut at = 0;
        while let Some(piece) = pieces.get(at) {
            match (piece, self.ids.zip(asked_axis(&pieces[at..]))) {
                (_, Some((ids, axis))) => {
                    let value = match piece.is("get_global_id") {
                        true => self.id(item, axis),
                        false if ids.are_hidden => format!("{} + {ZERO}", ids.global[axis]),
                        false => ids.global[axis].to_string(),
                    };
                    self.out.own(&format!("((size_t)({value}))"));
                    at += 3;
                }
                (Piece::Token(token) | Piece::Call(token), _) => self.out.token(token),
                (Piece::Variable(index, _), _) => self.out.own(&self.name(*index, item)),
                (Piece::Cast { words, .. }, _) => {
                    self.out.own("(");
                    words.iter().for_each(|word| self.out.token(word));
                    self.out.own(")");
                }
            }
            at += 1;
        }
        self.out.own(after);
    }
}
