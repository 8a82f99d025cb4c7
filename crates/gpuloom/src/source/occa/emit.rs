//! Writes statements out again, with address spaces, and with each token mapped to its origin.

use super::plan::{Life, Plan};
use crate::error::Result;
use crate::source::Space;
use crate::source::c::effects::{infer_spaces, space_of};
use crate::source::c::parser::Unit;
use crate::source::c::syntax::{
    Function, Piece, Statement, Variable, after_bracket, arguments, separated,
};
use crate::source::lexer::Token;
use crate::source::mapped::MappedText;
use indexmap::IndexSet;

/// Each function that is called, with the address space of each argument. C has one function for
/// all of them, and OpenCL needs a copy for each.
pub(super) type Callees = IndexSet<(String, Vec<Option<u8>>)>;

const SPACES: [Space; 4] = [Space::Private, Space::Global, Space::Constant, Space::Local];
const MOST_CALLEES: usize = 10_000;

pub(super) struct Writer<'a> {
    pub unit: &'a Unit<'a>,
    pub variables: &'a [Variable],
    /// For the kernel; `None` for other code.
    pub plan: Option<&'a Plan>,
    pub out: &'a mut MappedText,
    pub callees: &'a mut Callees,
}

impl Writer<'_> {
    pub fn own(&mut self, text: &str) {
        self.out.push_own(text);
    }

    fn token_as(&mut self, token: &Token, text: &str) {
        self.out.push_own(" ");
        self.out.push_for(self.unit.text.locate(token.range.clone()), text);
    }

    fn life(&self, index: usize) -> Life {
        self.plan.map_or(Life::Local, |plan| plan.lives[index])
    }

    /// Variables of different scopes meet in one, so those that outlast a launch are numbered.
    fn bare_name(&self, index: usize) -> String {
        match (&self.variables[index].name.text, self.life(index)) {
            (name, Life::Local) => name.to_string(),
            (name, _) => format!("gpuloom_{index}_{name}"),
        }
    }

    fn name(&self, index: usize) -> String {
        match self.life(index) {
            Life::Kept(level) => format!("gpuloom_frame{level}.{}", self.bare_name(index)),
            Life::Stored(level) => format!("gpuloom_room{level}->{}", self.bare_name(index)),
            _ => self.bare_name(index),
        }
    }

    pub fn expression(&mut self, pieces: &[Piece]) {
        for (at, piece) in pieces.iter().enumerate() {
            match piece {
                Piece::Token(token) => self.token_as(token, &token.text),
                Piece::Variable(index, token) => self.token_as(token, &self.name(*index)),
                Piece::Call(name) => {
                    let code = |argument| {
                        space_of(argument, self.variables)
                            .and_then(|space| SPACES.iter().position(|&s| s == space))
                    };
                    let spaces = arguments(pieces, at + 1)
                        .into_iter()
                        .map(|argument| code(argument).map(|code| code as u8));
                    let callee = (name.text.to_string(), spaces.collect());
                    self.token_as(name, &callee_name(&callee));
                    self.callees.insert(callee);
                }
                Piece::Cast { words, needs_space, .. } => {
                    self.own(" (");
                    if *needs_space {
                        self.own(&format!(
                            "__{}",
                            space_of(&pieces[at + 1..], self.variables).unwrap_or(Space::Global)
                        ));
                    }
                    words.iter().for_each(|word| self.token_as(word, &word.text));
                    self.own(")");
                }
            }
        }
    }

    /// Its type and name. Without `is_final`, in a form that can be assigned later.
    pub fn declarator(&mut self, index: usize, is_final: bool) {
        let variable = &self.variables[index];
        let space = if variable.stars > 0 { variable.target } else { Some(variable.home) };
        space
            .into_iter()
            .filter(|&space| space != Space::Private && !variable.is_stored())
            .for_each(|space| self.own(&format!(" __{space}")));
        let is_dropped = |word: &&Token| {
            word.is("static")
                || word.is("register")
                || (word.is("const") || word.is("__const")) && !is_final && variable.stars == 0
        };
        variable
            .words
            .iter()
            .filter(|word| !is_dropped(word))
            .for_each(|word| self.token_as(word, &word.text));
        self.own(&"*".repeat(variable.stars));
        self.token_as(&variable.name, &self.bare_name(index));
        for dimension in &variable.dimensions {
            // OpenCL C doesn't count a `const int` as a constant.
            let items = variable
                .value
                .as_ref()
                .filter(|value| dimension.is_empty() && value.len() > 1 && value[0].is("{"));
            let listed = items.map(|value| {
                separated(&value[1..after_bracket(value, 0, Piece::is) - 1], Piece::is).len()
                    as i128
            });
            self.own("[");
            match listed.or_else(|| self.plan?.constant(dimension)) {
                Some(len) => self.own(&len.to_string()),
                None => self.expression(dimension),
            }
            self.own("]");
        }
    }

    pub fn declaration(&mut self, index: usize) {
        self.declarator(index, true);
        if let Some(value) = &self.variables[index].value {
            self.own(" =");
            self.expression(value);
        }
        self.own(";\n");
    }

    /// Gives a variable that is declared elsewhere its first value.
    pub fn initialise(&mut self, index: usize) {
        let (variable, name) = (&self.variables[index], self.name(index));
        match &variable.value {
            Some(list) if list.first().is_some_and(|piece| piece.is("{")) => {
                self.own("{ void *gpuloom_to = &");
                self.own(&format!("{name}; {{"));
                self.declaration(index);
                let own = self.bare_name(index);
                self.own(&format!(
                    "for (size_t gpuloom_i = 0; gpuloom_i < sizeof({own}); gpuloom_i++) \
                     ((char *)gpuloom_to)[gpuloom_i] = ((const char *)&{own})[gpuloom_i]; }} }}\n"
                ));
            }
            Some(value) => self.enclosed(&format!("{name} ="), value, ";\n"),
            None => {}
        }
    }

    pub fn enclosed(&mut self, before: &str, pieces: &[Piece], after: &str) {
        self.own(before);
        self.expression(pieces);
        self.own(after);
    }

    /// In braces, so that it may become several.
    pub fn body(&mut self, statement: &Statement) {
        self.own("{\n");
        match statement {
            Statement::Block(all) => self.statements(all),
            other => self.statement(other),
        }
        self.own("}\n");
    }

    fn statements(&mut self, all: &[Statement]) {
        let region = |statement: &Statement| {
            if let Statement::Region(region) = statement { Some(*region) } else { None }
        };
        for (at, statement) in all.iter().enumerate() {
            // Products that are fused run where the last of them stands.
            if region(statement)
                .is_none_or(|own| all[at + 1..].iter().find_map(region) != Some(own))
            {
                self.statement(statement);
            }
        }
    }

    pub fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Block(_) => self.body(statement),
            Statement::Declare(all) => all.iter().for_each(|&index| match self.life(index) {
                Life::Local => self.declaration(index),
                _ => self.initialise(index),
            }),
            Statement::Opaque(pieces) | Statement::Evaluate(pieces) => {
                self.enclosed("", pieces, ";\n")
            }
            Statement::Label(label) => self.enclosed("", label, ":;\n"),
            Statement::Jump(word, rest) => {
                self.token_as(word, &word.text);
                self.enclosed("", rest, ";\n");
            }
            Statement::If(condition, then, otherwise) => {
                self.enclosed("if (", condition, ") ");
                self.body(then);
                otherwise.iter().for_each(|otherwise| {
                    self.own("else ");
                    self.body(otherwise);
                });
            }
            Statement::For(each) => {
                self.own("{");
                self.statement(&each.start);
                self.enclosed("for (;", &each.condition, ";");
                self.enclosed("", &each.step, ") ");
                self.body(&each.body);
                self.own("}\n");
            }
            Statement::While(condition, body) | Statement::Switch(condition, body) => {
                self.enclosed(
                    if matches!(statement, Statement::While(..)) { "while (" } else { "switch (" },
                    condition,
                    ") ",
                );
                self.body(body);
            }
            Statement::Do(body, condition) => {
                self.own("do ");
                self.body(body);
                self.enclosed("while (", condition, ");\n");
            }
            Statement::Region(region) => self.suspend(*region),
        }
    }

    /// Ends a control kernel's launch, and marks where the next goes on.
    fn suspend(&mut self, region: usize) {
        let Some(plan) = self.plan else { return };
        let (level, number) = (plan.regions[region].level, region + 1);
        self.own(&format!(
            "gpuloom_frame{level}.gpuloom_at = {number}; *gpuloom_home{level} = gpuloom_frame{level}; return;\ngpuloom_after{number}:;\n"
        ));
        let own = plan.regions[region]
            .scope
            .iter()
            .filter(|index| plan.levels[level].variables.contains(index));
        own.filter(|&&index| plan.lives[index] == Life::Repeated)
            .for_each(|&index| self.initialise(index));
    }

    /// The parameters, with a comma before each but the first.
    pub fn params(&mut self) {
        let params = (0..self.variables.len()).filter(|&index| self.variables[index].is_param);
        for (position, index) in params.collect::<Vec<_>>().into_iter().enumerate() {
            self.own(if position > 0 { "," } else { "" });
            self.declarator(index, true);
        }
    }

    fn head(&mut self, function: &Function, name: &str) {
        self.own("static");
        if function.result.iter().any(|word| word.is("*"))
            && !function.result.iter().any(|word| word.text.contains("global"))
        {
            let first =
                function.variables.iter().find(|variable| variable.is_param && variable.stars > 0);
            self.own(&format!(
                " __{}",
                first.and_then(|first| first.target).unwrap_or(Space::Constant)
            ));
        }
        let result = function
            .result
            .iter()
            .filter(|word| !word.is("static") && !word.is("inline") && !word.is("extern"));
        result.for_each(|word| self.token_as(word, &word.text));
        self.token_as(&function.name, name);
        self.own("(");
        self.params();
        self.own(")");
    }
}

fn callee_name((name, spaces): &(String, Vec<Option<u8>>)) -> String {
    let codes: String = spaces.iter().flatten().map(u8::to_string).collect();
    // The name may also be that of one of OpenCL's own functions.
    if codes.is_empty() { format!("{name}_") } else { format!("{name}_in_{codes}") }
}

/// The prototypes and the definitions of `callees`, and of all that they call.
pub(super) fn functions(unit: &Unit, mut callees: Callees) -> Result<[MappedText; 2]> {
    let ([mut prototypes, mut definitions], mut done) =
        (<[MappedText; 2]>::default(), IndexSet::new());
    for index in 0..MOST_CALLEES {
        let Some(callee) = callees.get_index(index).cloned() else { break };
        let (name, space_at) =
            (callee_name(&callee), |position: usize| callee.1.get(position).copied().flatten());
        if !done.insert(name.clone()) {
            continue;
        }
        let mut function = unit.function(&callee.0, &|position| {
            space_at(position).map_or(Space::Global, |code| SPACES[usize::from(code)])
        })?;
        infer_spaces(&mut function);
        let (variables, callees) = (&function.variables[..], &mut callees);
        Writer { unit, variables, plan: None, out: &mut prototypes, callees }
            .head(&function, &name);
        prototypes.push_own(";\n");
        let mut writer = Writer { unit, variables, plan: None, out: &mut definitions, callees };
        writer.head(&function, &name);
        writer.body(&function.body);
    }
    Ok([prototypes, definitions])
}
