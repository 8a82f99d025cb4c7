//! C's preprocessing tokens, one logical line at a time.

use std::ops::Range;
use std::rc::Rc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Name,
    Number,
    /// A string or a character constant.
    Quoted,
    Symbol,
}

#[derive(Debug, Clone)]
pub(super) struct Token {
    pub kind: Kind,
    pub text: Rc<str>,
    pub range: Range<usize>,
    pub follows_space: bool,
    /// A macro's name that turned up in its own expansion, and so never expands.
    pub spent: bool,
}

impl Token {
    pub fn is(&self, text: &str) -> bool {
        &*self.text == text
    }

    /// A token in this one's place.
    pub fn replaced(&self, kind: Kind, text: &str) -> Token {
        Token { kind, text: text.into(), spent: false, ..self.clone() }
    }
}

/// A line with its continuations and the block comments that start on it.
pub(super) struct Line {
    pub range: Range<usize>,
    pub tokens: Vec<Token>,
    /// Where its `//` comment starts.
    pub comment: Option<usize>,
    /// Where a `/*` comment that never ends starts.
    pub open_comment: Option<usize>,
}

/// Longest first.
const OPERATORS: [&str; 23] = [
    "<<=", ">>=", "...", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=",
    "-=", "*=", "/=", "%=", "&=", "|=", "^=", "##",
];

/// Other spellings of some symbols, longest first.
const DIGRAPHS: [(&str, &str); 6] =
    [("%:%:", "##"), ("%:", "#"), ("<:", "["), (":>", "]"), ("<%", "{"), ("%>", "}")];

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    next: usize,
}

/// The tokens of all of `text`.
pub(super) fn tokens(text: &str) -> Vec<Token> {
    Lexer::new(text).flat_map(|line| line.tokens).collect()
}

/// Whether `operator` changes the operand before it.
pub(super) fn assigns(operator: &str) -> bool {
    matches!(operator, "++" | "--")
        || operator.ends_with('=') && !matches!(operator, "==" | "!=" | "<=" | ">=")
}

pub(super) fn spell(tokens: &[Token]) -> String {
    tokens.iter().map(|token| &*token.text).collect::<Vec<_>>().join(" ")
}

/// The tokens with a blank only where the source has some.
pub(super) fn spell_as_spaced(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        text.extend((token.follows_space && !text.is_empty()).then_some(' '));
        text.push_str(&token.text);
    }
    text
}

/// `text` as a string of C. Rust's own quoting would escape accents.
pub(super) fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, next: 0 }
    }

    /// The next character, past any backslash that ends a line.
    fn peek(&mut self) -> Option<char> {
        while let Some(rest) = self.text[self.next..].strip_prefix('\\') {
            let Some(rest) = rest.trim_start_matches([' ', '\t']).strip_prefix('\n') else { break };
            self.next = self.text.len() - rest.len();
        }
        self.text[self.next..].chars().next()
    }

    fn take_if(&mut self, wanted: impl FnOnce(char) -> bool) -> Option<char> {
        let c = self.peek().filter(|&c| wanted(c))?;
        self.next += c.len_utf8();
        Some(c)
    }

    fn take_text(&mut self, wanted: &str) -> bool {
        let start = self.next;
        let found = wanted.chars().all(|expected| self.take_if(|c| c == expected).is_some());
        if !found {
            self.next = start;
        }
        found
    }

    /// Returns whether the comment ends.
    fn skip_block_comment(&mut self) -> bool {
        while !self.take_text("*/") {
            if self.take_if(|_| true).is_none() {
                return false;
            }
        }
        true
    }

    fn token(&mut self, first: char, text: &mut String) -> Kind {
        let in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        let symbols = OPERATORS.iter().map(|&operator| (operator, operator)).chain(DIGRAPHS);
        let mut symbols = symbols.filter(|(spelling, _)| spelling.starts_with(first));
        if let Some((_, symbol)) = symbols.find(|(spelling, _)| self.take_text(spelling)) {
            text.push_str(symbol);
            return Kind::Symbol;
        }
        text.extend(self.take_if(|_| true));
        if first.is_ascii_digit() || first == '.' && self.peek().is_some_and(|c| c.is_ascii_digit())
        {
            while let Some(c) = self.take_if(|c| {
                in_name(c) || c == '.' || "+-".contains(c) && text.ends_with(['e', 'E', 'p', 'P'])
            }) {
                text.push(c);
            }
            Kind::Number
        } else if in_name(first) {
            text.extend(std::iter::from_fn(|| self.take_if(in_name)));
            Kind::Name
        } else if first == '"' || first == '\'' {
            // A quote that stays open, as in skipped prose, ends with its line.
            while let Some(c) = self.take_if(|c| c != '\n') {
                text.push(c);
                if c == '\\' {
                    text.extend(self.take_if(|c| c != '\n'));
                } else if c == first {
                    break;
                }
            }
            Kind::Quoted
        } else {
            Kind::Symbol
        }
    }
}

impl Iterator for Lexer<'_> {
    type Item = Line;

    fn next(&mut self) -> Option<Line> {
        let start = Some(self.next).filter(|&start| start < self.text.len())?;
        let mut line =
            Line { range: start..start, tokens: vec![], comment: None, open_comment: None };
        let (mut follows_space, mut text) = (true, String::new());
        while let Some(first) = self.peek() {
            let at = self.next;
            if self.take_if(|c| c == '\n').is_some() {
                break;
            } else if self.take_if(char::is_whitespace).is_some() {
                follows_space = true;
            } else if first == '/' && self.take_text("//") {
                line.comment = Some(at);
                while self.take_if(|c| c != '\n').is_some() {}
            } else if first == '/' && self.take_text("/*") {
                line.open_comment = (!self.skip_block_comment()).then_some(at);
                follows_space = true;
            } else {
                text.clear();
                let kind = self.token(first, &mut text);
                let (text, range) = (text.as_str().into(), at..self.next);
                line.tokens.push(Token { kind, text, range, follows_space, spent: false });
                follows_space = false;
            }
        }
        line.range.end = self.next;
        Some(line)
    }
}
