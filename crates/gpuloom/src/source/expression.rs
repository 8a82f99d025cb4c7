//! C's integer expressions, for `#if` and for the sizes in pipelines.

use super::lexer::{self, Kind, Token};

const MAX_NESTING: usize = 100;

/// Why an expression has no value.
#[derive(Debug, PartialEq)]
pub(crate) enum Fault {
    UnknownName(String),
    Invalid(String),
}

/// The value of `text`, with `lookup` giving the values of names.
pub(crate) fn evaluate(text: &str, lookup: &dyn Fn(&str) -> Option<i128>) -> Result<i128, Fault> {
    evaluate_tokens(&lexer::tokens(text), lookup)
}

pub(super) fn evaluate_tokens(
    tokens: &[Token],
    lookup: &dyn Fn(&str) -> Option<i128>,
) -> Result<i128, Fault> {
    let mut parser = Parser { tokens, lookup };
    let value = parser.conditional(0)?;
    parser.tokens.first().map_or(Ok(value), |_| Err(parser.unexpected()))
}

struct Parser<'a> {
    tokens: &'a [Token],
    lookup: &'a dyn Fn(&str) -> Option<i128>,
}

/// Binary operators, from the loosest binding to the tightest.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

impl Parser<'_> {
    fn take(&mut self, text: &str) -> bool {
        let found = self.tokens.first().is_some_and(|token| token.is(text));
        self.tokens = &self.tokens[usize::from(found)..];
        found
    }

    fn expect(&mut self, text: &str) -> Result<(), Fault> {
        if self.take(text) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&self) -> Fault {
        Fault::Invalid(match self.tokens.first() {
            Some(token) => format!("`{}` doesn't belong in integer arithmetic here", token.text),
            None => "it ends too soon".into(),
        })
    }

    fn conditional(&mut self, depth: usize) -> Result<i128, Fault> {
        let condition = self.binary(0, depth)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let yes = self.conditional(depth + 1)?;
        self.expect(":")?;
        let no = self.conditional(depth + 1)?;
        Ok(if condition != 0 { yes } else { no })
    }

    fn binary(&mut self, loosest: usize, depth: usize) -> Result<i128, Fault> {
        let mut left = self.unary(depth)?;
        while let Some(token) = self.tokens.first() {
            let level = LEVELS.iter().position(|operators| operators.contains(&&*token.text));
            let Some(level) = level.filter(|&level| level >= loosest) else { break };
            self.tokens = &self.tokens[1..];
            left = apply(&token.text, left, self.binary(level + 1, depth)?)?;
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Result<i128, Fault> {
        if depth > MAX_NESTING {
            return Err(Fault::Invalid(format!("it nests more than {MAX_NESTING} deep")));
        }
        let unexpected = self.unexpected();
        let Some((token, rest)) = self.tokens.split_first() else { return Err(unexpected) };
        self.tokens = rest;
        match (token.kind, &*token.text) {
            (Kind::Number, digits) => integer(digits).ok_or(unexpected),
            (Kind::Name, name) => {
                (self.lookup)(name).ok_or_else(|| Fault::UnknownName(name.into()))
            }
            (_, "+") => self.unary(depth + 1),
            (_, "-") => apply("-", 0, self.unary(depth + 1)?),
            (_, "~") => Ok(!self.unary(depth + 1)?),
            (_, "!") => Ok((self.unary(depth + 1)? == 0).into()),
            (_, "(") => {
                let value = self.conditional(depth + 1)?;
                self.expect(")").map(|()| value)
            }
            _ => Err(unexpected),
        }
    }
}

fn integer(literal: &str) -> Option<i128> {
    let digits = literal.trim_end_matches(['u', 'U', 'l', 'L']);
    let (digits, radix) = match digits.split_at_checked(2) {
        Some(("0x" | "0X", hex)) => (hex, 16),
        _ if digits.starts_with('0') => (digits, 8),
        _ => (digits, 10),
    };
    i64::from_str_radix(digits, radix).ok().map(i128::from)
}

fn apply(operator: &str, a: i128, b: i128) -> Result<i128, Fault> {
    let shift = u32::try_from(b).ok().filter(|&bits| bits < 64);
    let value = match operator {
        "/" | "%" if b == 0 => return Err(Fault::Invalid("it divides by zero".into())),
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "/" => a.checked_div(b),
        "%" => a.checked_rem(b),
        "<<" => shift.and_then(|bits| a.checked_mul(1 << bits)),
        ">>" => shift.map(|bits| a >> bits),
        "&" => Some(a & b),
        "|" => Some(a | b),
        "^" => Some(a ^ b),
        _ => Some(i128::from(match operator {
            "||" => a != 0 || b != 0,
            "&&" => a != 0 && b != 0,
            "==" => a == b,
            "!=" => a != b,
            "<" => a < b,
            ">" => a > b,
            "<=" => a <= b,
            _ => a >= b,
        })),
    };
    let in_range = value.filter(|&value| i64::try_from(value).is_ok());
    in_range.ok_or_else(|| Fault::Invalid("it overflows 64 bits".into()))
}
