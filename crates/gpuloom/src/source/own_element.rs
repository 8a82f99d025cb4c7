//! Finds the arrays of which each work-item touches only the element with its own number.

use super::declarations::{Declarations, Function};
use super::lexer::{Kind, assigns};
use rustc_hash::{FxHashMap, FxHashSet};

const OWN_ID: [&str; 4] = ["get_global_id", "(", "0", ")"];
const WIDE_INTEGERS: [&str; 6] = ["int", "uint", "unsigned", "long", "ulong", "size_t"];

pub(super) struct OwnIndex<'a> {
    /// The names that a kernel mentions in any other way than with the work-item's id as index.
    others: FxHashSet<&'a str>,
}

impl<'a> OwnIndex<'a> {
    pub fn of(source: &'a Declarations, kernel: &Function) -> Self {
        let is_id = |at| OWN_ID.iter().zip(at..).all(|(word, at)| source.text(at) == *word);
        let names = || kernel.body.clone().filter(|&at| source.tokens[at].kind == Kind::Name);

        // Where each variable that always holds the id is declared: outside any inner block.
        let mut holders = FxHashMap::default();
        let mut at = kernel.body.start + 1;
        while at < kernel.body.end {
            let type_words = (0..at).rev().take_while(|&at| source.tokens[at].kind == Kind::Name);
            if source.text(at + 1) == "="
                && is_id(at + 2)
                && matches!(source.text(at + 2 + OWN_ID.len()), ";" | ",")
                && WIDE_INTEGERS.contains(&source.text(at - 1))
                && !type_words
                    .map(|at| source.text(at))
                    .any(|word| matches!(word, "short" | "char"))
            {
                holders.entry(source.text(at)).or_insert(at);
            }
            at = source.skip(at);
        }
        for at in names() {
            let name = source.text(at);
            if holders.get(name).is_some_and(|&own| at < own || at > own && may_change(source, at))
            {
                holders.remove(name);
            }
        }

        let has_own_index = |at: usize| {
            let is_held = holders.contains_key(source.text(at + 2));
            let len = if is_id(at + 2) { OWN_ID.len() } else { usize::from(is_held) };
            source.text(at + 1) == "[" && len > 0 && source.text(at + 2 + len) == "]"
        };
        OwnIndex {
            others: names().filter(|&at| !has_own_index(at)).map(|at| source.text(at)).collect(),
        }
    }

    pub fn is_only_index_of(&self, array: &str) -> bool {
        !self.others.contains(array)
    }
}

/// Whether the variable at `at` may be assigned there, or have its address taken.
fn may_change(source: &Declarations, at: usize) -> bool {
    let is_wrapped = |n: &usize| (source.text(at - n), source.text(at + n)) == ("(", ")");
    let beyond = 1 + (1..).take_while(is_wrapped).count();
    let (before, after) = (source.text(at - beyond), source.text(at + beyond));
    matches!(before, "&" | "++" | "--") || assigns(after)
}
