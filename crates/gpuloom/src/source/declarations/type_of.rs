//! The type that `__typeof__(...)` names. What takes C's rules of arithmetic is left unknown.

use super::{Base, CType, Declarations, MAX_NESTING, builtin};
use crate::source::lexer::{Kind, Token};
use std::ops::Range;

impl Declarations {
    /// `operand` is a type or an expression.
    pub(super) fn type_of(&mut self, operand: Range<usize>, depth: usize) -> CType {
        let found =
            (self.type_name(operand.clone(), depth)).or_else(|| self.expression(operand, depth));
        found.unwrap_or(CType::of(Base::Unknown("__typeof__(...)".into())))
    }

    fn variable(&self, name: &str) -> Option<&CType> {
        self.scope.iter().rfind(|variable| *variable.name == *name).map(|found| &found.ctype)
    }

    fn type_name(&mut self, range: Range<usize>, depth: usize) -> Option<CType> {
        if depth > MAX_NESTING || self.variable(self.text(range.start)).is_some() {
            return None;
        }
        let specifiers = self.specifiers(range.clone(), depth);
        let is_type =
            specifiers.end > range.start && !matches!(specifiers.ctype.base, Base::Unknown(_));
        is_type.then(|| self.declarator(specifiers.end..range.end, &specifiers.ctype).ctype)
    }

    fn expression(&mut self, range: Range<usize>, depth: usize) -> Option<CType> {
        if range.is_empty() || depth > MAX_NESTING {
            return None;
        }
        let (first, mut next) = (self.tokens[range.start].clone(), self.skip(range.start));
        let mut ctype = match (first.kind, &*first.text) {
            (_, "*") => return self.expression(next..range.end, depth + 1)?.element(),
            (_, "(") if next <= range.end => {
                let inside = range.start + 1..next - 1;
                match self.type_name(inside.clone(), depth + 1) {
                    // A cast of one token or one group; more may hold an operator.
                    Some(cast) => {
                        return (next < range.end && self.skip(next) == range.end).then_some(cast);
                    }
                    None => self.expression(inside, depth + 1)?,
                }
            }
            (Kind::Number, _) => literal(&first)?,
            (_, name) => self.variable(name)?.clone(),
        };
        while next < range.end {
            (ctype, next) = match self.text(next) {
                "[" => (ctype.element()?, self.skip(next)),
                "." => (self.member(ctype, self.text(next + 1))?, next + 2),
                "->" => (self.member(ctype.element()?, self.text(next + 1))?, next + 2),
                _ => return None,
            };
        }
        Some(ctype)
    }

    fn member(&self, of: CType, name: &str) -> Option<CType> {
        let CType { base: Base::Struct(index), pointers: 0, array_axes: 0, .. } = of else {
            return None;
        };
        let member = self.structs[index].members.iter().find(|member| *member.name == *name)?;
        let ctype = member.ctype.clone();
        // A pointer's qualifiers describe its target, which is no part of the struct.
        Some(match ctype.pointers {
            0 => CType { space: of.space, is_const: of.is_const || ctype.is_const, ..ctype },
            _ => ctype,
        })
    }
}

impl CType {
    /// What indexing gives, unless it has both pointers and axes, whose order is not kept.
    fn element(self) -> Option<CType> {
        match (self.pointers, self.array_axes) {
            (pointers @ 1.., 0) => Some(CType { pointers: pointers - 1, ..self }),
            (0, axes @ 1..) => Some(CType { array_axes: axes - 1, ..self }),
            _ => None,
        }
    }
}

/// Of a decimal number. One with a point and no suffix is left out, since flags decide its type.
fn literal(number: &Token) -> Option<CType> {
    let text = number.text.to_ascii_lowercase();
    let digits = text.trim_end_matches(['u', 'l', 'f']);
    let name = match (&text[digits.len()..], digits.parse::<i32>()) {
        ("f", _) if digits.parse::<f32>().is_ok() => "float",
        ("", Ok(_)) => "int",
        ("u", Ok(_)) => "uint",
        ("l", Ok(_)) => "long",
        ("ul" | "lu", Ok(_)) => "ulong",
        _ => return None,
    };
    Some(CType::of(builtin(name)))
}
