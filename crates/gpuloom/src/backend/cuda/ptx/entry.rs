//! Adapts one kernel, and makes the extra parameter that describes its launch.

use super::PRINTF;
use super::items::{Item, rewrite_words, words};
use crate::plan::{Geometry, Part};
use crate::source::{GroupUse, ParamKind, Signature};
use std::fmt::Write;

pub(super) const LOCAL_MEMORY: &str = "gpuloom$local";
/// Waits for the kernel ahead, and then lets the next one get ready.
const HAND_OVER: &str =
    "\n\t@%gpuloom_small griddepcontrol.wait;\n\t@%gpuloom_small griddepcontrol.launch_dependents;";
const LAUNCH_BLOCK: &str = "gpuloom$launch";

/// The words of the extra parameter. The first ten stand for `%envreg0` to `%envreg9`.
const GROUP_OFFSET: usize = 0;
const ITEM_OFFSET: usize = 3;
const GROUP_COUNT: usize = 6;
const WORK_DIM: usize = 9;
/// The partial group along each axis, if there is one, and how many of its items run.
const EDGE_GROUP: usize = 10;
const EDGE_ITEMS: usize = 13;
const HAS_EDGES: usize = 16;
const IS_SMALL: usize = 17;
/// The user's own offset, for a kernel that counts items.
const SHIFT: usize = 18;
const WORDS: usize = 21;

/// Handing over costs each group a little, and saves each launch a third of a microsecond.
const MOST_ITEMS_IN_A_SMALL_LAUNCH: usize = 1 << 18;

/// How to launch an adapted kernel.
#[derive(Debug, Clone)]
pub struct Entry {
    pub params: Vec<EntryParam>,
    pub required_group: Option<[usize; 3]>,
    pub prints: bool,
    /// Nothing that it reads can be stale after a wait for the kernel ahead of it.
    can_start_early: bool,
    /// It is told that its groups have one item each, so that `get_global_size`, which multiplies
    /// groups by their size, is exact in a launch with partial groups.
    counts_items: bool,
}

#[derive(Debug, Clone)]
pub struct EntryParam {
    pub bytes: usize,
    /// For a `__local` pointer.
    pub local_alignment: usize,
}

fn is_small(launch: &Geometry) -> bool {
    launch.items() <= MOST_ITEMS_IN_A_SMALL_LAUNCH
}

impl Entry {
    /// Whether this launch may be started before the kernel ahead of it has ended.
    pub fn starts_early(&self, launch: &Geometry) -> bool {
        self.can_start_early && is_small(launch)
    }

    pub fn launch_block(&self, launch: &Geometry, part: &Part) -> [u32; WORDS] {
        let mut block = [0; WORDS];
        block[WORK_DIM] = launch.axes;
        block[IS_SMALL] = is_small(launch).into();
        for axis in 0..3 {
            let (side, length) = (launch.local[axis], part.global[axis]);
            block[GROUP_OFFSET + axis] = part.offset[axis] / side;
            block[ITEM_OFFSET + axis] =
                part.offset[axis] + if self.counts_items { 0 } else { launch.shift[axis] };
            block[SHIFT + axis] = launch.shift[axis];
            block[GROUP_COUNT + axis] =
                launch.global[axis] / if self.counts_items { 1 } else { side };
            block[EDGE_GROUP + axis] = length / side;
            block[EDGE_ITEMS + axis] = length % side;
            block[HAS_EDGES] |= length % side;
        }
        block.map(|word| word as u32)
    }
}

pub(super) fn adapt(
    item: &Item,
    used: &[&Item],
    kernel: &Signature,
    overlap: bool,
) -> Result<(Entry, String), String> {
    let unknown = || "its PTX has a form that is unknown".to_string();
    let (list, attributes) =
        item.head.split_once('(').and_then(|(_, rest)| rest.split_once(')')).ok_or_else(unknown)?;
    let body = item.body.strip_prefix('{').ok_or_else(unknown)?;
    if let Some(register) =
        words(body).find(|word| word.starts_with("%envreg") && envreg(word).is_none())
    {
        return Err(format!("it reads `{register}`, whose meaning is unknown"));
    }

    let declarations: Vec<&str> =
        list.split(',').map(str::trim).filter(|d| !d.is_empty()).collect();
    let params: Vec<_> =
        declarations.iter().map(|d| read_param(d)).collect::<Option<_>>().ok_or_else(unknown)?;
    let expected = kernel.params.iter().map(|param| match &param.kind {
        ParamKind::Value(dtype) => dtype.size(),
        _ => size_of::<u64>(),
    });
    if !params.iter().map(|param| param.bytes).eq(expected) {
        return Err("its parameters in PTX differ from those in the source".into());
    }

    let is_blind = kernel.group_use == GroupUse::Blind;
    let reads_size =
        words(body).filter_map(envreg).any(|index| (GROUP_COUNT..WORK_DIM).contains(&index));
    // A non-coherent load may be moved above the wait, or served from a cache line that is stale.
    let is_coherent =
        |text: &str| !words(text).any(|w| w.starts_with("ldu.") || w.split('.').any(|p| p == "nc"));
    let required = words(attributes)
        .skip_while(|word| *word != ".reqntid")
        .skip(1)
        .map_while(|n| n.parse().ok());
    let required: Vec<usize> = required.collect();
    let entry = Entry {
        params,
        required_group: (!required.is_empty())
            .then(|| [0, 1, 2].map(|i| required.get(i).copied().unwrap_or(1))),
        prints: used.iter().any(|item| item.name == PRINTF),
        can_start_early: overlap
            && is_coherent(body)
            && used.iter().all(|item| is_coherent(item.body)),
        counts_items: is_blind && (reads_size || kernel.reads_extent),
    };

    let mut text = format!(".visible .entry {}(\n", item.name);
    let mut local_params = Vec::new();
    for declaration in declarations {
        match words(declaration).last().filter(|_| declaration.contains(".shared")) {
            Some(name) => {
                local_params.push(name);
                let _ = writeln!(text, "\t.param .u64 {name},");
            }
            None => _ = writeln!(text, "\t{declaration},"),
        }
    }
    let _ = write!(text, "\t.param .align 4 .b8 {LAUNCH_BLOCK}[{}]\n){attributes}{{\n", 4 * WORDS);
    text += &prologue(&entry, is_blind, !local_params.is_empty());
    let body = rewrite_words(body, |word| replace_register(word, entry.counts_items));
    let body = point_into_local_memory(&body, &local_params).ok_or_else(unknown)?;
    // The wait comes as late as it can, so that finding ids and arguments overlaps the last kernel.
    let (harmless, rest) = body.split_at(if overlap { harmless_length(&body) } else { 0 });
    text.extend([harmless, if overlap { HAND_OVER } else { "" }, rest, "\n"]);
    Ok((entry, text))
}

fn envreg(word: &str) -> Option<usize> {
    word.strip_prefix("%envreg")?.parse().ok().filter(|&index| index <= WORK_DIM)
}

/// Reads `.param .u64 .ptr .shared .align 4 name`, or `.param .align 16 .b8 name[48]`.
fn read_param(declaration: &str) -> Option<EntryParam> {
    let bits = words(declaration).find_map(|word| {
        word.strip_prefix('.')?.strip_prefix(['b', 's', 'u', 'f'])?.parse::<usize>().ok()
    })?;
    let count = match declaration.split_once('[') {
        Some((_, length)) => words(length).next()?.parse().ok()?,
        None => 1usize,
    };
    let alignment = words(declaration).skip_while(|word| *word != ".align").nth(1);
    let alignment = alignment.and_then(|bytes| bytes.parse().ok()).unwrap_or(1usize);
    // Kernels often cast a local pointer to one to vectors.
    Some(EntryParam { bytes: count.checked_mul(bits / 8)?, local_alignment: alignment.max(16) })
}

fn prologue(entry: &Entry, is_blind: bool, has_local_params: bool) -> String {
    let word = |index: usize| format!("%gpuloom_word{index}");
    let mut lines = vec![
        format!(".reg .b32 %gpuloom_word<{WORDS}>, %gpuloom_id<3>, %gpuloom_item, %gpuloom_group"),
        ".reg .b32 %gpuloom_zero, %gpuloom_one".into(),
        ".reg .b64 %gpuloom_local".into(),
        ".reg .pred %gpuloom_small, %gpuloom_test".into(),
    ];
    lines.extend(
        (0..WORDS).map(|i| format!("ld.param.u32 {}, [{LAUNCH_BLOCK}+{}]", word(i), 4 * i)),
    );
    lines.extend(has_local_params.then(|| format!("mov.u64 %gpuloom_local, {LOCAL_MEMORY}")));
    lines.extend(["mov.u32 %gpuloom_zero, 0".into(), "mov.u32 %gpuloom_one, 1".into()]);
    lines.push(format!("setp.ne.u32 %gpuloom_small, {}, 0", word(IS_SMALL)));
    let axes = || ["x", "y", "z"].into_iter().enumerate();
    let read_ids = |axis| {
        [
            format!("mov.u32 %gpuloom_item, %tid.{axis}"),
            format!("mov.u32 %gpuloom_group, %ctaid.{axis}"),
        ]
    };
    if is_blind {
        // Most launches have no partial group, and skip the test for surplus items.
        lines.push(format!("setp.eq.u32 %gpuloom_test, {}, 0", word(HAS_EDGES)));
        lines.push("@%gpuloom_test bra.uni gpuloom$inside".into());
        for (i, axis) in axes() {
            lines.extend(read_ids(axis));
            lines.extend([
                format!("setp.eq.u32 %gpuloom_test, %gpuloom_group, {}", word(EDGE_GROUP + i)),
                format!(
                    "setp.ge.and.u32 %gpuloom_test, %gpuloom_item, {}, %gpuloom_test",
                    word(EDGE_ITEMS + i)
                ),
                "@%gpuloom_test ret".into(),
            ]);
        }
        lines.push("gpuloom$inside:".into());
    }
    for (i, axis) in axes().filter(|_| entry.counts_items) {
        let id = format!("%gpuloom_id{i}");
        lines.extend(read_ids(axis));
        lines.extend([
            format!("mov.u32 {id}, %ntid.{axis}"),
            format!("mad.lo.u32 {id}, {id}, %gpuloom_group, %gpuloom_item"),
            format!("add.u32 {id}, {id}, {}", word(ITEM_OFFSET + i)),
        ]);
    }
    lines
        .iter()
        .flat_map(|line| ["\t", line, if line.ends_with(':') { "\n" } else { ";\n" }])
        .collect()
}

fn replace_register(word: &str, counts_items: bool) -> Option<String> {
    if let Some(index) = envreg(word) {
        return Some(match index {
            ..ITEM_OFFSET if counts_items => "%gpuloom_zero".into(),
            ITEM_OFFSET..GROUP_COUNT if counts_items => {
                format!("%gpuloom_word{}", SHIFT + index - ITEM_OFFSET)
            }
            _ => format!("%gpuloom_word{index}"),
        });
    }
    let (register, axis) = word.split_once('.').filter(|_| counts_items)?;
    match register {
        "%tid" => Some("%gpuloom_zero".into()),
        "%ntid" => Some("%gpuloom_one".into()),
        "%ctaid" => Some(format!("%gpuloom_id{}", "xyz".find(axis)?)),
        _ => None,
    }
}

/// Adds the start of local memory wherever one of `params` is loaded. `None` if one is used in
/// any other way.
fn point_into_local_memory(body: &str, params: &[&str]) -> Option<String> {
    let mut out = String::with_capacity(body.len());
    for statement in body.split_inclusive(';') {
        out += statement;
        if words(statement).any(|word| params.contains(&word)) {
            let parts: Vec<&str> = words(statement).collect();
            let [.., "ld.param.u64" | "ld.param.b64", register, _] = parts[..] else { return None };
            if statement.contains('@') {
                return None;
            }
            let _ = write!(out, "\n\tadd.u64 {register}, {register}, %gpuloom_local;");
        }
    }
    Some(out)
}

/// The length of the opening statements that neither touch memory nor jump nor open a scope.
fn harmless_length(body: &str) -> usize {
    const OPCODES: [&str; 15] = [
        "mov", "cvt", "cvta", "add", "sub", "mul", "mad", "shl", "shr", "and", "or", "setp",
        "selp", "min", "max",
    ];
    let is_harmless = |statement: &&str| {
        let opcode = words(statement).next().unwrap_or_default();
        statement.ends_with(';')
            && !statement.contains([':', '@'])
            && !statement.trim_start().starts_with(['{', '}'])
            && (matches!(opcode, ".reg" | ".local" | ".shared")
                || opcode.starts_with("ld.param.")
                || opcode.split('.').next().is_some_and(|name| OPCODES.contains(&name)))
    };
    body.split_inclusive(';').take_while(is_harmless).map(str::len).sum()
}
