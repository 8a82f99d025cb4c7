//! Adapts the PTX of NVIDIA's OpenCL compiler to the CUDA driver. Pure text: no driver is used.
//!
//! | in OpenCL's PTX | becomes |
//! |---|---|
//! | `%envreg0` to `9`: offsets, group counts, `work_dim` | words of one more parameter |
//! | a `.ptr .shared` parameter | an offset into one `.extern .shared` array |
//! | the `.const` space, if a kernel takes a pointer into it | `.global` |
//! | `vprintf` | declared `.extern` |
//!
//! A kernel that needs anything else is left out, with the reason.

mod arithmetic;
mod entry;
mod hints;
mod items;
mod lines;

pub use arithmetic::keep_arithmetic;
pub use entry::Entry;
pub use hints::with_registers_for;
pub use lines::relocate;

use crate::source::Signature;
use items::{Item, Kind, rewrite_words, words};
use rustc_hash::{FxHashMap, FxHashSet};

/// CUDA's limits on the number of groups in one launch.
pub const MAX_GRID: [usize; 3] = [i32::MAX as usize, 65_535, 65_535];

/// NVIDIA's compiler computes offsets and `get_global_size` in 32 bits, with a sign.
pub const LARGEST_OFFSET: usize = i32::MAX as usize;

pub fn global_sides(kernel: &Signature) -> [usize; 3] {
    [if kernel.reads_extent { LARGEST_OFFSET } else { usize::MAX }, LARGEST_OFFSET, LARGEST_OFFSET]
}

pub struct Adapted {
    pub text: String,
    /// For each kernel that was asked for.
    pub entries: Vec<Result<Entry, String>>,
}

/// With `overlap`, kernels let their successor start early, and wait for their predecessor.
pub fn adapt(ptx: &str, kernels: &[Signature], overlap: bool) -> Adapted {
    let ptx = items::without_comments(ptx.trim_end_matches('\0'));
    let items = items::split(&ptx);
    let refuse_all = |why| Adapted { text: String::new(), entries: vec![Err(why); kernels.len()] };
    if let Err(why) = check_module(&items) {
        return refuse_all(why);
    }
    // A later item is a function's definition, and replaces its prototype.
    let by_name: FxHashMap<_, _> = items.iter().map(|item| (item.name, item)).collect();

    let (mut kept, mut bodies, mut entries) = (FxHashSet::default(), String::new(), Vec::new());
    for kernel in kernels {
        let item = by_name.get(&*kernel.name).filter(|item| item.kind == Kind::Entry);
        let adapted = item.ok_or("the compiler's output lacks it".to_string()).and_then(|item| {
            let used = used_by(item, &by_name);
            check_used(item, &used)?;
            let (entry, text) = entry::adapt(item, &used, kernel, overlap)?;
            kept.extend(used.iter().map(|item| item.name));
            bodies += &text;
            Ok(entry)
        });
        entries.push(adapted);
    }

    let mut text = String::new();
    for item in &items {
        match item.kind {
            Kind::Directive => text += &item.text.replace(", texmode_independent", ""),
            Kind::Prototype if item.name == PRINTF && kept.contains(PRINTF) => {
                text += &format!(".extern {}", item.text.trim_start_matches(".extern"));
            }
            Kind::Variable | Kind::Prototype | Kind::Function if kept.contains(item.name) => {
                text += item.text
            }
            _ => continue,
        }
        text.push('\n');
    }
    text += &format!(".extern .shared .align 128 .b8 {}[];\n{bodies}", entry::LOCAL_MEMORY);

    // A pointer may lead to an argument or to a table of the program, so both move or neither.
    if text.contains(".ptr .const") {
        text = rewrite_words(&text, |word| {
            let parts = word
                .split('.')
                .enumerate()
                .map(|(i, p)| if i > 0 && p == "const" { "global" } else { p });
            word.contains(".const").then(|| parts.collect::<Vec<_>>().join("."))
        });
    }
    Adapted { text, entries }
}

const PRINTF: &str = "vprintf";

fn check_module(items: &[Item]) -> Result<(), String> {
    let is_64_bit = |item: &Item| words(item.text).eq([".address_size", "64"]);
    if !items.iter().any(is_64_bit) {
        return Err("the compiler's output is not 64-bit PTX".into());
    }
    for item in items {
        let has = |wanted| words(item.head).any(|word| word == wanted);
        match item.kind {
            Kind::Unknown => {
                return Err(format!("its PTX holds `{}`, which is unknown", item.name));
            }
            // Kernels on both drivers would each have their own copy.
            Kind::Variable
                if has(".global") && !has(".samplerref") && !is_compilers_own(item.name) =>
            {
                return Err(format!("its program has the global variable `{}`", item.name));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Such as strings, and the table with which `sin` reduces large angles. Nothing writes to them.
fn is_compilers_own(variable: &str) -> bool {
    variable.contains('$') || variable.starts_with("__cudart_")
}

/// The functions and variables that `entry` names, directly or not.
fn used_by<'a>(entry: &Item, by_name: &FxHashMap<&str, &'a Item<'a>>) -> Vec<&'a Item<'a>> {
    let mut seen = FxHashSet::from_iter([entry.name.to_string(), String::new()]);
    let mut named_in = |text: &str| -> Vec<&'a Item<'a>> {
        let named = words(text).filter_map(|word| by_name.get(word).copied());
        named.filter(|item| seen.insert(item.name.to_string())).collect()
    };
    let (mut used, mut next) = (named_in(entry.body), 0);
    while let Some(item) = used.get(next) {
        used.extend(named_in(item.body));
        next += 1;
    }
    used
}

fn check_used(entry: &Item, used: &[&Item]) -> Result<(), String> {
    let is_image = |word| matches!(word, ".texref" | ".surfref" | ".samplerref");
    if used.iter().chain([&entry]).any(|item| words(item.head).any(is_image)) {
        return Err("it uses images or samplers".into());
    }
    let prints = used.iter().any(|item| item.name == PRINTF);
    for item in used {
        let name = item.name;
        return Err(match item.kind {
            Kind::Prototype if name != PRINTF => {
                format!("it calls `{name}`, which only OpenCL provides")
            }
            Kind::Entry => format!("it calls the kernel `{name}`"),
            Kind::Function if item.body.contains("%envreg") => {
                format!("`{name}` asks for work-item ids and is not inlined")
            }
            Kind::Variable if prints && has_vector_format(item.body) => "it prints vectors".into(),
            _ => continue,
        });
    }
    Ok(())
}

/// Whether an array's bytes spell a conversion such as `%v4f`, which CUDA's `printf` lacks.
fn has_vector_format(initializer: &str) -> bool {
    let text: String =
        words(initializer).filter_map(|byte| byte.parse::<u8>().ok()).map(char::from).collect();
    let is_modifier = |c: char| c.is_ascii_digit() || "-+ #.".contains(c);
    text.replace("%%", "")
        .split('%')
        .skip(1)
        .any(|rest| rest.trim_start_matches(is_modifier).starts_with('v'))
}

#[cfg(test)]
mod tests;
