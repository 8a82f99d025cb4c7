//! What a kernel does, through every function that it calls. Where the tokens leave doubt, the
//! answer is the one that is always safe.

use super::declarations::{Base, Declarations, Function, Variable};
use super::lexer::{Kind, assigns};
use super::{GroupUse, Space, Texel};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

const MAX_CALL_DEPTH: usize = 64;

#[derive(Default, Clone, Copy)]
pub(super) struct Behaviour {
    pub group_use: GroupUse,
    pub reads_extent: bool,
    pub prints: bool,
    pub loops: bool,
    pub has_atomics: bool,
    pub keeps_state: bool,
}

/// What happens to a pointer or an image.
#[derive(Default, Clone, Copy)]
pub(super) struct Access {
    pub may_write: bool,
    /// Another pointer may be made from it.
    pub may_escape: bool,
    pub texel: Option<Texel>,
}

const ANYTHING: Access = Access { may_write: true, may_escape: true, texel: None };

impl Access {
    fn or(self, other: Access) -> Access {
        Access {
            may_write: self.may_write || other.may_write,
            may_escape: self.may_escape || other.may_escape,
            texel: self.texel.or(other.texel),
        }
    }
}

pub(super) struct Usage<'a> {
    source: &'a Declarations,
    /// Overloads share a name.
    by_name: FxHashMap<&'a str, Vec<usize>>,
    /// For each function: what its own body does, and the functions that it names.
    own: Vec<(Behaviour, FxHashSet<usize>)>,
    accesses: FxHashMap<(usize, usize), Access>,
}

impl<'a> Usage<'a> {
    pub fn new(source: &'a Declarations) -> Self {
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        for (index, function) in source.functions.iter().enumerate() {
            by_name.entry(&*function.name.text).or_default().push(index);
        }
        let can_change = |Variable { ctype, .. }: &&Variable| {
            ctype.space != Space::Constant && (!ctype.is_const || ctype.pointers > 0)
        };
        let lasting: FxHashSet<_> =
            source.scope.iter().filter(can_change).map(|v| &*v.name).collect();
        let is_constant = |at| matches!(source.text(at), "const" | "constant" | "__constant");
        let own = source.functions.iter().map(|function| {
            let (mut behaviour, mut callees) = (Behaviour::default(), FxHashSet::default());
            for at in function.body.clone().filter(|&at| source.tokens[at].kind == Kind::Name) {
                let name = source.text(at);
                behaviour.note(name);
                behaviour.keeps_state |= lasting.contains(name)
                    || name == "static" && !is_constant(at - 1) && !is_constant(at + 1);
                callees.extend(by_name.get(name).into_iter().flatten().copied());
            }
            (behaviour, callees)
        });
        Self { source, own: own.collect(), by_name, accesses: FxHashMap::default() }
    }

    /// `function` and all that it calls, directly or not.
    pub fn reachable(&self, function: usize) -> Vec<usize> {
        let (mut found, mut seen) = (vec![function], FxHashSet::from_iter([function]));
        let mut next = 0;
        while let Some(&caller) = found.get(next) {
            found.extend(self.own[caller].1.iter().filter(|&&callee| seen.insert(callee)));
            next += 1;
        }
        found
    }

    /// A function that `kernel` reaches and that calls itself, directly or not. Overloads are left out, since one may
    /// call another.
    pub fn recursive(&self, kernel: usize) -> Option<usize> {
        let calls = |function: usize| {
            let body = self.source.functions[function].body.clone();
            let called = body.filter(|&at| self.source.text(at + 1) == "(");
            called.filter_map(|at| match self.by_name.get(self.source.text(at))?[..] {
                [only] => Some(only),
                _ => None,
            })
        };
        // A depth-first walk; a function is on the path while it maps to true.
        let mut is_on_path = FxHashMap::from_iter([(kernel, true)]);
        let mut path = vec![(kernel, calls(kernel))];
        while let Some((caller, callees)) = path.last_mut() {
            match callees.next().map(|callee| (callee, is_on_path.get(&callee).copied())) {
                Some((callee, Some(true))) => return Some(callee),
                Some((callee, None)) => {
                    is_on_path.insert(callee, true);
                    path.push((callee, calls(callee)));
                }
                Some(_) => {}
                None => {
                    is_on_path.insert(*caller, false);
                    path.pop();
                }
            }
        }
        None
    }

    pub fn behaviour(&self, functions: &[usize]) -> Behaviour {
        functions.iter().map(|&index| self.own[index].0).fold(Behaviour::default(), |a, b| {
            Behaviour {
                group_use: a.group_use.max(b.group_use),
                reads_extent: a.reads_extent || b.reads_extent,
                prints: a.prints || b.prints,
                loops: a.loops || b.loops,
                has_atomics: a.has_atomics || b.has_atomics,
                keeps_state: a.keeps_state || b.keeps_state,
            }
        })
    }

    /// `const` is not trusted, since C lets it be cast or assigned away. Instead a pointer counts
    /// as read-only if each mention of it is plainly a read.
    pub fn access(&mut self, function: usize, param: usize) -> Access {
        self.access_at(function, param, 0)
    }

    fn access_at(&mut self, index: usize, param: usize, depth: usize) -> Access {
        let (source, function) = (self.source, &self.source.functions[index]);
        if let Some(&known) = self.accesses.get(&(index, param)) {
            return known;
        } else if depth > MAX_CALL_DEPTH || param >= function.params.len() {
            return ANYTHING;
        }
        self.accesses.insert((index, param), ANYTHING);
        let mut access = Access::default();
        // The open brackets around a token, each with the number of commas seen in it so far.
        let mut enclosing: Vec<(usize, usize)> = Vec::new();
        for at in function.body.clone() {
            match source.text(at) {
                "(" | "[" | "{" => enclosing.push((at, 0)),
                ")" | "]" | "}" => drop(enclosing.pop()),
                "," => enclosing.last_mut().into_iter().for_each(|group| group.1 += 1),
                "asm" | "__asm" | "__asm__" => access = access.or(ANYTHING),
                name if *name == *function.params[param].name
                    && !matches!(source.text(at - 1), "." | "->") =>
                {
                    let mention = match source.text(at + 1) {
                        "[" | "->" => self.indexed(function, param, at..at + 1),
                        _ if source.text(at - 1) == "*" => {
                            self.indexed(function, param, at - 1..at + 1)
                        }
                        _ => self.passed(&function.params[param], at, &enclosing, depth),
                    };
                    access = access.or(mention);
                }
                _ => {}
            }
        }
        self.accesses.insert((index, param), access);
        access
    }

    /// What happens to the element that the pointer selects, in the tokens `at` and after.
    fn indexed(&self, function: &Function, param: usize, at: Range<usize>) -> Access {
        let source = self.source;
        // Part of an element may be an array, which turns into a pointer unannounced.
        let ctype = &function.params[param].ctype;
        if ctype.array_axes > 0 || self.holds_array(&ctype.base, 0) {
            return ANYTHING;
        }
        let (mut before, mut after) = (at.start - 1, at.end);
        loop {
            match source.text(after) {
                "[" => after = source.skip(after),
                "." | "->" => after += 2,
                ")" if source.partners[after] == before => {
                    (before, after) = (before - 1, after + 1)
                }
                _ => break,
            }
        }
        let follows_operand =
            || source.tokens[before - 1].kind == Kind::Number || source.text(before - 1) == "]";
        if source.text(before) == "&" && !follows_operand() {
            return ANYTHING;
        }
        let may_write = matches!(source.text(before), "++" | "--") || assigns(source.text(after));
        Access { may_write, ..Access::default() }
    }

    fn holds_array(&self, base: &Base, depth: usize) -> bool {
        let Base::Struct(index) = base else { return false };
        depth > 4
            || (self.source.structs[*index].members.iter())
                .any(|m| m.ctype.array_axes > 0 || self.holds_array(&m.ctype.base, depth + 1))
    }

    /// What happens to the pointer or image at `at`, which is not indexed there.
    fn passed(
        &mut self,
        pointer: &Variable,
        at: usize,
        enclosing: &[(usize, usize)],
        depth: usize,
    ) -> Access {
        let source = self.source;
        let starts_argument = |at: usize| matches!(source.text(at - 1), "(" | ",");
        // Macros put their arguments in brackets.
        let is_wrapped = |n: &usize| {
            (source.text(at - n), source.text(at + n)) == ("(", ")") && starts_argument(at - n)
        };
        let wraps = (1..).take_while(is_wrapped).count();
        let call = enclosing.iter().rev().nth(wraps).filter(|_| starts_argument(at - wraps));
        let Some(&(open, position)) = call else { return ANYTHING };
        if source.text(open) != "(" || !matches!(source.text(at + wraps + 1), "," | ")" | "+") {
            return ANYTHING;
        }
        let callee = source.text(open - 1);
        // A function of the source may overload one of these, and not replace it.
        let writing_built_ins =
            ["fract", "frexp", "lgamma_r", "modf", "remquo", "sincos", "vstore", "atom", "async_"];
        if writing_built_ins.iter().any(|prefix| callee.starts_with(prefix)) {
            return ANYTHING;
        } else if let Some(overloads) = self.by_name.get(callee).cloned() {
            let each = overloads.into_iter().map(|index| {
                // C only warns if the callee takes it as a pointer to something else.
                let taken = source.functions[index].params.get(position);
                let may_escape = taken.is_none_or(|taken| taken.ctype.base != pointer.ctype.base);
                self.access_at(index, position, depth + 1)
                    .or(Access { may_escape, ..Access::default() })
            });
            return each.fold(Access::default(), Access::or);
        }
        let texel = match callee.rsplit_once("_image") {
            Some((_, "f" | "h")) => Some(Texel::Float),
            Some((_, "i")) => Some(Texel::Signed),
            Some((_, "ui")) => Some(Texel::Unsigned),
            _ => None,
        };
        let reads = ["vload", "read_image", "get_image_", "prefetch"];
        let may_write = !reads.iter().any(|prefix| callee.starts_with(prefix));
        Access { may_write, may_escape: may_write || callee.starts_with("vloada"), texel }
    }
}

impl Behaviour {
    fn note(&mut self, name: &str) {
        let group_use = match name {
            "barrier" | "local" | "__local" => GroupUse::Cooperates,
            _ if name.starts_with("work_group_") || name.starts_with("async_work_group_") => {
                GroupUse::Cooperates
            }
            "get_local_id"
            | "get_local_size"
            | "get_local_linear_id"
            | "get_group_id"
            | "get_num_groups"
            | "get_enqueued_local_size"
            | "asm"
            | "__asm"
            | "__asm__" => GroupUse::Ids,
            _ if name.contains("sub_group") || name.starts_with("__nvvm") => GroupUse::Ids,
            _ if name.starts_with("__builtin_amdgcn") => GroupUse::Ids,
            _ => GroupUse::Blind,
        };
        self.group_use = self.group_use.max(group_use);
        self.reads_extent |=
            matches!(name, "get_global_size" | "get_global_offset" | "get_global_linear_id");
        self.prints |= name == "printf";
        self.loops |= matches!(name, "for" | "while" | "goto");
        self.has_atomics |= name.starts_with("atom_") || name.starts_with("atomic_");
    }
}
