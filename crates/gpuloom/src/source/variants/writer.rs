//! Text with one token of the source in each line.

use super::Variant;
use crate::source::Space;
use crate::source::c::syntax::{Function, Variable};
use crate::source::lexer::Token;

pub(super) struct Writer {
    text: String,
    origins: Vec<Option<usize>>,
}

impl Writer {
    pub fn new(pragmas: &str, program: &[&Token]) -> Writer {
        let mut writer = Writer { text: String::new(), origins: Vec::new() };
        pragmas.lines().for_each(|pragma| writer.own(pragma));
        program.iter().for_each(|token| writer.token(token));
        writer
    }

    pub fn lines(&self) -> usize {
        self.origins.len()
    }

    pub fn own(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
        self.origins.push(None);
    }

    pub fn token(&mut self, token: &Token) {
        self.text.extend([&token.text, "\n"]);
        self.origins.push(Some(token.range.start));
    }

    /// The type of a variable, as far as it stands before the name.
    pub fn type_of(&mut self, variable: &Variable) {
        let space = if variable.stars > 0 { variable.target } else { Some(variable.home) };
        let space = space.filter(|&space| space != Space::Private);
        space.into_iter().for_each(|space| self.own(&format!("__{space}")));
        variable.words.iter().for_each(|word| self.token(word));
        self.own(&"*".repeat(variable.stars));
    }

    /// Numbered from `prefix`, with a comma after each.
    pub fn params(&mut self, function: &Function, prefix: &str, are_distinct: bool) {
        let params = function.variables.iter().filter(|variable| variable.is_param);
        for (position, param) in params.enumerate() {
            self.type_of(param);
            let promise = if are_distinct && param.stars > 0 { "restrict " } else { "" };
            self.own(&format!("{promise}{prefix}{position},"));
        }
    }

    pub fn finish(self, kernel: String, reads_extent: bool) -> Variant {
        Variant { text: self.text, origins: self.origins, kernel, reads_extent }
    }
}
