//! Reads the typedefs, structs and functions of a preprocessed source. It skips what it doesn't
//! understand: judging the source is the compiler's job.

mod type_of;

use super::Space;
use super::lexer::{Kind, Token};
use crate::data::{DType, Scalar};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

const MAX_NESTING: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Base {
    Void,
    /// A scalar or a vector.
    Number(DType),
    /// An index into [`Declarations::structs`].
    Struct(usize),
    /// With its number of axes.
    Image(usize),
    Sampler,
    Unknown(Rc<str>),
}

/// `space` and `is_const` describe the base, that is, what a pointer points to.
#[derive(Debug, Clone)]
pub(super) struct CType {
    pub base: Base,
    pub pointers: usize,
    pub array_axes: usize,
    pub space: Space,
    pub is_const: bool,
    /// An image that is declared `write_only` or `read_write`.
    pub is_writable: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Variable {
    pub name: Rc<str>,
    pub ctype: CType,
    /// In the text.
    pub range: Range<usize>,
}

/// A struct or a union.
#[derive(Default)]
pub(super) struct Struct {
    /// Its typedef, or else its tag.
    pub name: String,
    /// How code can refer to it, if it can.
    pub spelling: Option<String>,
    pub members: Vec<Variable>,
}

pub(super) struct Function {
    pub name: Token,
    pub is_kernel: bool,
    pub params: Vec<Variable>,
    /// The tokens of its body, braces included.
    pub body: Range<usize>,
}

#[derive(Default)]
pub(super) struct Declarations {
    /// Without attributes.
    pub tokens: Vec<Token>,
    /// For each bracket, the index of its partner.
    pub partners: Vec<usize>,
    pub structs: Vec<Struct>,
    pub functions: Vec<Function>,
    pub typedefs: FxHashMap<Rc<str>, CType>,
    pub tags: FxHashMap<Rc<str>, usize>,
    /// The file's variables so far, with the parameters of the function that is being read last.
    pub scope: Vec<Variable>,
}

/// Starts a token that stands for an attribute that changes a type. The number of lanes follows, if
/// the attribute is a plain `ext_vector_type`.
const ALTERED: char = '@';

struct Specifiers {
    ctype: CType,
    is_typedef: bool,
    is_kernel: bool,
    /// The first token after them.
    end: usize,
}

impl Declarations {
    pub fn parse(tokens: Vec<Token>) -> Self {
        let tokens = without_attributes(tokens);
        let mut all = Declarations { partners: pair_brackets(&tokens), tokens, ..Self::default() };
        let (mut start, mut next, mut has_initializer) = (0, 0, false);
        while next < all.tokens.len() {
            let after = all.skip(next);
            let opens_body = all.text(next) == "{" && all.text(next.wrapping_sub(1)) == ")";
            if all.text(next) == ";" {
                all.declaration(start..next);
                (start, has_initializer) = (after, false);
            } else if opens_body && !has_initializer {
                all.function(start..next, next..after);
                start = after;
            }
            has_initializer |= all.text(next) == "=";
            next = after;
        }
        all
    }

    /// Empty outside the source.
    pub fn text(&self, index: usize) -> &str {
        self.tokens.get(index).map_or("", |token| &token.text)
    }

    /// The index after a token, or after the whole group that it opens.
    pub fn skip(&self, index: usize) -> usize {
        self.partners[index].max(index) + 1
    }

    /// The stretches between the `separator`s that stand outside brackets.
    pub fn split(&self, range: Range<usize>, separator: &str) -> Vec<Range<usize>> {
        let (mut parts, mut start, mut next) = (Vec::new(), range.start, range.start);
        while next < range.end {
            if self.text(next) == separator {
                parts.push(start..next);
                start = next + 1;
            }
            next = self.skip(next);
        }
        parts.extend((start < range.end).then_some(start..range.end));
        parts
    }

    fn declaration(&mut self, range: Range<usize>) {
        let specifiers = self.specifiers(range.clone(), 0);
        for part in self.split(specifiers.end..range.end, ",") {
            if !specifiers.is_typedef {
                self.note_variable(part, &specifiers.ctype);
                continue;
            }
            let Variable { name, ctype, .. } = self.declarator(part, &specifiers.ctype);
            if let CType { base: Base::Struct(index), pointers: 0, array_axes: 0, .. } = ctype {
                let named = &mut self.structs[index];
                if named.spelling.as_ref() != Some(&named.name) {
                    (named.name, named.spelling) = (name.to_string(), Some(name.to_string()));
                }
            }
            self.typedefs.insert(name, ctype);
        }
    }

    fn note_variable(&mut self, range: Range<usize>, base: &CType) {
        let end = range.clone().find(|&at| self.text(at) == "=").unwrap_or(range.end);
        // Brackets make it a function, or else a pointer to an array.
        if (range.start..end).map(|at| self.text(at)).find(|t| matches!(*t, "(" | "[")) != Some("(")
        {
            self.scope.push(self.declarator(range.start..end, base));
        }
    }

    fn function(&mut self, head: Range<usize>, body: Range<usize>) {
        let open = self.partners[head.end - 1];
        if open <= head.start || open >= head.end - 1 {
            return;
        }
        // The name may stand in parentheses, to keep a macro off it.
        let name = (head.start..open).rfind(|&at| self.text(at) != ")").unwrap_or(head.start);
        let is_kernel = self.specifiers(head.start..name, 0).is_kernel;
        let outer = self.scope.len();
        for part in self.split(open + 1..head.end - 1, ",") {
            let specifiers = self.specifiers(part.clone(), 0);
            let mut param = self.declarator(specifiers.end..part.end, &specifiers.ctype);
            param.range = self.tokens[part.start].range.start..self.tokens[part.end - 1].range.end;
            if param.ctype.pointers == 0 && param.ctype.array_axes > 0 {
                param.ctype.pointers = 1;
                param.ctype.array_axes -= 1;
            }
            if param.ctype.base != Base::Void || param.ctype.pointers > 0 {
                self.scope.push(param);
            }
        }
        let params = self.scope.split_off(outer);
        self.functions.push(Function { name: self.tokens[name].clone(), is_kernel, params, body });
    }

    fn specifiers(&mut self, range: Range<usize>, depth: usize) -> Specifiers {
        let (mut is_typedef, mut is_kernel, mut is_const, mut is_writable) = <_>::default();
        let (mut space, mut named, mut unsigned, mut altered) = (None, None, None, None);
        let mut next = range.start;
        while next < range.end && self.tokens[next].kind == Kind::Name {
            let word = self.tokens[next].text.clone();
            next += 1;
            match word.trim_prefix("__").trim_end_matches("__") {
                "typedef" => is_typedef = true,
                "kernel" => is_kernel = true,
                "const" => is_const = true,
                "write_only" | "read_write" => is_writable = true,
                "global" => space = Some(Space::Global),
                "constant" => space = Some(Space::Constant),
                "local" => space = Some(Space::Local),
                "unsigned" => unsigned = Some(true),
                "signed" => unsigned = Some(false),
                "private" | "volatile" | "restrict" | "read_only" | "static" | "extern"
                | "inline" => {}
                _ if word.starts_with(ALTERED) => altered = Some(word.clone()),
                "struct" | "union" | "enum" => {
                    named = Some(CType::of(self.tagged(&word, &mut next, range.end, depth)));
                }
                "typeof" if next < range.end && self.text(next) == "(" => {
                    let end = self.skip(next).min(range.end);
                    named = Some(self.type_of(next + 1..end - 1, depth + 1));
                    next = end;
                }
                // As in `short int`, `int long` and `long long`.
                "int" if named.is_some() => {}
                "short" | "long" => named = Some(CType::of(builtin(&word))),
                _ if named.is_some() || unsigned.is_some() && !matches!(&*word, "int" | "char") => {
                    next -= 1;
                    break;
                }
                _ => named = self.typedefs.get(&word).cloned().or(Some(CType::of(builtin(&word)))),
            }
        }
        let mut ctype = named.unwrap_or(CType::of(Base::Number(Scalar::I32.into())));
        if let (Some(true), Base::Number(signed)) = (unsigned, &ctype.base) {
            ctype.base = builtin(&format!("u{}", signed.opencl_name()));
        }
        altered.iter().for_each(|attribute| ctype.alter(attribute));
        // On a typedef of a pointer, qualifiers apply to the pointer and not to its target.
        if ctype.pointers == 0 {
            ctype.is_const |= is_const;
            ctype.is_writable |= is_writable;
            ctype.space = space.unwrap_or(ctype.space);
        }
        Specifiers { ctype, is_typedef, is_kernel, end: next }
    }

    /// Reads what follows `struct`, `union` or `enum`.
    fn tagged(&mut self, keyword: &str, next: &mut usize, end: usize, depth: usize) -> Base {
        let tag = self.tokens[*next..end].first().filter(|token| token.kind == Kind::Name);
        let tag = tag.map(|token| token.text.clone());
        *next += usize::from(tag.is_some());
        let body =
            (*next < end && self.text(*next) == "{").then(|| *next + 1..self.skip(*next) - 1);
        *next = body.as_ref().map_or(*next, |body| end.min(body.end + 1));
        if keyword == "enum" {
            return Base::Number(Scalar::I32.into());
        } else if depth > MAX_NESTING {
            return Base::Unknown("a struct that nests too deeply".into());
        }
        let known = tag.as_ref().and_then(|tag| self.tags.get(tag).copied());
        let index = known.unwrap_or_else(|| {
            let spelling = tag.as_ref().map(|tag| format!("{keyword} {tag}"));
            let name = tag.as_deref().unwrap_or_default().into();
            self.tags.extend(tag.map(|tag| (tag, self.structs.len())));
            self.structs.push(Struct { name, spelling, members: Vec::new() });
            self.structs.len() - 1
        });
        if let Some(body) = body {
            self.structs[index].members = self.members(body, depth + 1);
        }
        Base::Struct(index)
    }

    fn members(&mut self, body: Range<usize>, depth: usize) -> Vec<Variable> {
        let mut members = Vec::new();
        for declaration in self.split(body, ";") {
            let specifiers = self.specifiers(declaration.clone(), depth);
            let parts = self.split(specifiers.end..declaration.end, ",");
            match specifiers.ctype.base {
                // The members of an anonymous struct or union belong to the one around it.
                Base::Struct(index)
                    if parts.is_empty() && self.structs[index].spelling.is_none() =>
                {
                    members.append(&mut self.structs[index].members);
                }
                _ => {
                    members.extend(parts.into_iter().map(|p| self.declarator(p, &specifiers.ctype)))
                }
            }
        }
        members
    }

    fn declarator(&self, range: Range<usize>, base: &CType) -> Variable {
        let mut variable = Variable { name: "".into(), ctype: base.clone(), range: 0..0 };
        let mut next = range.start;
        while next < range.end {
            let token = &self.tokens[next];
            match token.text.trim_prefix("__").trim_end_matches("__") {
                "*" => variable.ctype.pointers += 1,
                "[" => {
                    variable.ctype.array_axes += 1;
                    next = self.skip(next) - 1;
                }
                word if word.starts_with(ALTERED) => variable.ctype.alter(word),
                "const" | "volatile" | "restrict" | "private" => {}
                _ if token.kind == Kind::Name => variable.name = token.text.clone(),
                _ => {}
            }
            next += 1;
        }
        variable
    }
}

impl CType {
    fn alter(&mut self, attribute: &str) {
        self.base = match (&self.base, &attribute[ALTERED.len_utf8()..]) {
            (Base::Number(DType::Scalar(scalar)), lanes @ ("2" | "3" | "4" | "8" | "16")) => {
                builtin(&format!("{}{lanes}", scalar.opencl_name()))
            }
            _ => Base::Unknown("?".into()),
        };
    }

    fn of(base: Base) -> CType {
        let space = Space::Private;
        CType { base, pointers: 0, array_axes: 0, space, is_const: false, is_writable: false }
    }
}

fn builtin(name: &str) -> Base {
    let plain = match name.trim_prefix("atomic_") {
        "void" => return Base::Void,
        "image2d_t" => return Base::Image(2),
        "image3d_t" => return Base::Image(3),
        "sampler_t" => return Base::Sampler,
        "size_t" | "uintptr_t" => "ulong",
        "ptrdiff_t" | "intptr_t" => "long",
        "flag" => "int",
        "_Bool" => "bool",
        other => other,
    };
    DType::from_opencl_name(plain).map_or_else(|| Base::Unknown(name.into()), Base::Number)
}

/// A bracket without a partner is its own.
fn pair_brackets(tokens: &[Token]) -> Vec<usize> {
    let mut partners: Vec<usize> = (0..tokens.len()).collect();
    let mut open = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        match &*token.text {
            "(" | "[" | "{" => open.push(index),
            ")" | "]" | "}" => open.pop().into_iter().for_each(|first| partners.swap(first, index)),
            _ => {}
        }
    }
    partners
}

fn without_attributes(tokens: Vec<Token>) -> Vec<Token> {
    let partners = pair_brackets(&tokens);
    let (mut kept, mut next) = (Vec::with_capacity(tokens.len()), 0);
    while let Some(token) = tokens.get(next) {
        let has_group = tokens.get(next + 1).is_some_and(|open| open.is("("));
        let end = if has_group { partners[next + 1] + 1 } else { next + 1 };
        match &*token.text {
            "__attribute__" | "__attribute" | "_Pragma" | "_Alignas" if has_group => {
                let alters = |t: &Token| {
                    matches!(t.text.trim_matches('_'), "ext_vector_type" | "vector_size" | "mode")
                };
                if let Some(at) = tokens[next..end].iter().position(alters) {
                    let lanes = match &tokens[next + at..end] {
                        [name, _, lanes, close, ..]
                            if name.text.contains("ext_") && close.is(")") =>
                        {
                            &lanes.text
                        }
                        _ => "",
                    };
                    kept.push(token.replaced(Kind::Name, &format!("{ALTERED}{lanes}")));
                }
                next = end;
            }
            // OpenCL's own macro for a kernel with hints.
            "__kernel_exec" | "kernel_exec" if has_group => {
                kept.push(token.replaced(Kind::Name, "kernel"));
                next = end;
            }
            _ => {
                kept.push(token.clone());
                next += 1;
            }
        }
    }
    kept
}
