//! Holds a variant's floating-point instructions against those of the kernels that it came from.
//!
//! NVIDIA's compiler fuses products into sums wherever it finds them together, and computes
//! approximate functions of constants exactly. So a variant could round differently, although it
//! has the same operators. Line information ties each instruction to its operator in the source.

use super::items::{self, Item, Kind, words};
use super::used_by;
use crate::source::variants::Variant;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

const ROUNDING: [&str; 13] =
    ["add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2"];
/// Of private memory outside registers, which the driver reserves for every thread that could run.
const MOST_PRIVATE_BYTES: usize = 1024;

struct Instruction<'a> {
    text: &'a str,
    opcode: &'a str,
    target: &'a str,
    sources: Vec<&'a str>,
    /// The operator's number among the source's tokens.
    origin: Option<usize>,
    /// Differs where a jump may come between two instructions.
    block: usize,
}

impl Instruction<'_> {
    fn name(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    fn rounds(&self) -> bool {
        ROUNDING.contains(&self.name())
            && [".f16", ".f32", ".f64"].iter().any(|float| self.opcode.contains(float))
    }

    fn is_approximate(&self) -> bool {
        self.rounds() && (self.opcode.contains(".approx") || self.opcode.contains(".full"))
    }

    /// Without a rounding mode, the assembler is free to fuse it.
    fn is_loose(&self, names: &[&str]) -> bool {
        self.rounds() && names.contains(&self.name()) && !self.opcode.contains(".r")
    }

    fn kind(&self) -> (Option<usize>, String) {
        (self.origin, self.opcode.replacen("sub", "add", 1))
    }
}

/// A kernel's instructions, in the order of its text.
struct Code<'a> {
    all: Vec<Instruction<'a>>,
    /// By register.
    writers: FxHashMap<&'a str, Vec<usize>>,
    readers: FxHashMap<&'a str, Vec<usize>>,
    private_bytes: usize,
}

impl<'a> Code<'a> {
    fn read(items: &[Item<'a>], kernel: &str, origins: &[Option<usize>]) -> Result<Self, String> {
        let by_name: FxHashMap<_, _> = items.iter().map(|item| (item.name, item)).collect();
        let entry = by_name.get(kernel).ok_or("the compiler's output lacks it")?;
        let hides_arithmetic = |item: &&Item| {
            item.kind == Kind::Entry
                || !item.name.starts_with("__internal") && item.kind == Kind::Function
        };
        if used_by(entry, &by_name).iter().any(hides_arithmetic) {
            return Err("a function that it calls is not inlined".into());
        }
        let (mut all, mut origin, mut block, mut private_bytes) = (Vec::new(), None, 0, 0);
        for line in entry.body.lines().map(str::trim) {
            let number = |word: Option<&str>| word.and_then(|word| word.parse::<usize>().ok());
            let mut parts = words(line).skip(usize::from(line.starts_with('@')));
            match parts.next().unwrap_or_default() {
                ".loc" => {
                    origin = number(parts.nth(1)).and_then(|at| *origins.get(at.checked_sub(1)?)?)
                }
                ".local" => private_bytes += number(parts.last()).unwrap_or(0),
                _ if line.ends_with(':') => block += 1,
                opcode if opcode.starts_with("bra") => block += 1,
                opcode if opcode.starts_with(char::is_alphabetic) => {
                    let (target, sources) = (parts.next().unwrap_or_default(), parts.collect());
                    all.push(Instruction { text: line, opcode, target, sources, origin, block });
                }
                _ => {}
            }
        }
        let (mut writers, mut readers) = <(FxHashMap<_, Vec<_>>, FxHashMap<_, Vec<_>>)>::default();
        for (at, instruction) in all.iter().enumerate() {
            // A vector's further targets follow its first.
            let (written, read) = match instruction.text.split_once('[') {
                Some((targets, _)) if instruction.name() == "ld" => (targets, &[][..]),
                _ => (instruction.target, &instruction.sources[..]),
            };
            words(written).for_each(|register| writers.entry(register).or_default().push(at));
            read.iter().for_each(|&register| readers.entry(register).or_default().push(at));
        }
        Ok(Code { all, writers, readers, private_bytes })
    }

    fn rounding(&self) -> impl Iterator<Item = &Instruction<'a>> {
        self.all.iter().filter(|instruction| instruction.rounds())
    }

    fn of<'s>(
        &'s self,
        table: &'s FxHashMap<&str, Vec<usize>>,
        register: &str,
    ) -> impl Iterator<Item = &'s Instruction<'a>> + use<'s, 'a> {
        table.get(register).into_iter().flatten().map(|&at| &self.all[at])
    }

    /// `seeds`, and the registers that are made from them by instructions that `carry`.
    fn reach(
        &self,
        seeds: Vec<&'a str>,
        carry: impl Fn(&Instruction) -> bool,
    ) -> FxHashSet<&'a str> {
        let (mut reached, mut open) = (FxHashSet::from_iter(seeds.iter().copied()), seeds);
        while let Some(register) = open.pop() {
            let made = self.of(&self.readers, register).filter(|reader| carry(reader));
            open.extend(made.map(|reader| reader.target).filter(|&target| reached.insert(target)));
        }
        reached
    }

    /// The registers whose values no compiler can know.
    fn unknowns(&self) -> FxHashSet<&'a str> {
        let is_loaded = |at: &Vec<usize>| at.iter().any(|&at| self.all[at].name() == "ld");
        let loaded = self.writers.iter().filter(|(_, at)| is_loaded(at)).map(|(&name, _)| name);
        self.reach(loaded.chain(["%tid.x", "%tid.y", "%tid.z"]).collect(), |_| true)
    }

    fn constant(&self, operand: &'a str) -> Option<&'a str> {
        let literal = match self.of(&self.writers, operand).collect::<Vec<_>>()[..] {
            [] => operand,
            [only] if only.name() == "mov" => only.sources.first()?,
            _ => return None,
        };
        Some(literal).filter(|literal| literal.starts_with('0'))
    }

    /// Refuses code in which the choice of what to fuse is still open, or can't be seen.
    fn check_fusion(&self) -> Result<(), String> {
        let products = || self.all.iter().filter(|instruction| instruction.is_loose(&["mul"]));
        let copies = self.reach(products().map(|product| product.target).collect(), |reader| {
            matches!(reader.name(), "mov" | "neg")
        });
        let mut sums = self.all.iter().filter(|instruction| instruction.is_loose(&["add", "sub"]));
        if sums.any(|sum| sum.sources.iter().any(|source| copies.contains(source))) {
            return Err("the assembler may fuse one of its products, or not".into());
        }
        // All of `dot` has one origin. Which of two products is fused changes if one is shared or moved.
        let is_unsettled = |product: &Instruction| {
            let readers: Vec<_> = self.of(&self.readers, product.target).collect();
            let adds_it = |reader: &&Instruction| {
                (reader.origin, reader.name()) == (product.origin, "fma")
                    && reader.sources.last() == Some(&product.target)
            };
            readers.iter().any(adds_it) && (readers.len() > 1 || readers[0].block != product.block)
        };
        match products().any(is_unsettled) {
            true => Err("a built-in function in it shares a product".into()),
            false => Ok(()),
        }
    }
}

/// The PTX to load for `variant`, or why it may round otherwise than `originals` do in `plain`.
/// `ptx` is from the variant's text, which holds them too, with line information.
pub fn keep_arithmetic(
    plain: &str,
    ptx: &str,
    variant: &Variant,
    originals: &[&str],
) -> Result<String, String> {
    let [plain, ptx] =
        [plain, ptx].map(|text| items::without_comments(text.trim_end_matches('\0')));
    let (plain_items, items) = (items::split(&plain), items::split(&ptx));
    let ours = Code::read(&items, &variant.kernel, &variant.origins)?;
    ours.check_fusion()?;
    let (mut kinds, mut constants, mut private_bytes) = (BTreeSet::new(), FxHashSet::default(), 0);
    for &name in originals {
        let theirs = Code::read(&items, name, &variant.origins)?;
        if opcodes(&theirs) != opcodes(&Code::read(&plain_items, name, &[])?) {
            return Err("line information changes its code".into());
        }
        theirs.check_fusion()?;
        kinds.extend(theirs.rounding().map(Instruction::kind));
        private_bytes += theirs.private_bytes;
        let unknowns = theirs.unknowns();
        for instruction in theirs.rounding().filter(|instruction| instruction.is_approximate()) {
            for &operand in instruction.sources.iter().filter(|source| !unknowns.contains(*source))
            {
                let constant =
                    theirs.constant(operand).ok_or("the assembler may fold a quotient")?;
                constants.insert((instruction.origin, constant));
            }
        }
    }
    if ours.rounding().map(Instruction::kind).collect::<BTreeSet<_>>() != kinds {
        return Err("the compiler rounds it differently".into());
    } else if ours.private_bytes > private_bytes.max(MOST_PRIVATE_BYTES) {
        return Err("it needs too much private memory".into());
    }

    let entry = items.iter().rfind(|item| item.name == variant.kernel).map_or("", |item| item.head);
    let zero = words(entry).filter(|word| word.contains("_param_")).last().unwrap_or_default();
    let (unknowns, mut text, mut copied) = (ours.unknowns(), String::new(), 0);
    for instruction in ours.rounding().filter(|instruction| instruction.is_approximate()) {
        let is_newly_known = |operand: &str| {
            let was_known = |constant| constants.contains(&(instruction.origin, constant));
            !unknowns.contains(operand) && !ours.constant(operand).is_some_and(was_known)
        };
        if instruction.sources.iter().any(|source| is_newly_known(source)) {
            let start = instruction.text.as_ptr().addr() - ptx.as_ptr().addr();
            text.extend([&ptx[copied..start], &hiding(instruction, &is_newly_known, zero)?]);
            copied = start + instruction.text.len();
        }
    }
    Ok(text + &ptx[copied..])
}

fn opcodes<'a>(code: &Code<'a>) -> Vec<&'a str> {
    let mut all: Vec<_> = code.rounding().map(|instruction| instruction.opcode).collect();
    all.sort_unstable();
    all
}

/// `instruction`, with the parameter `zero` mixed into the operands that are to be hidden, so that
/// the GPU computes it as before.
fn hiding(
    instruction: &Instruction,
    is_hidden: &dyn Fn(&str) -> bool,
    zero: &str,
) -> Result<String, String> {
    if !instruction.opcode.ends_with(".f32") || instruction.text.starts_with('@') {
        return Err("the assembler may fold a quotient".into());
    }
    let mut text =
        format!("{{ .reg .b32 %gpuloom_hidden<3>;\nld.param.u32 %gpuloom_hidden2, [{zero}];\n");
    let mut operands = vec![instruction.target.to_string()];
    for (at, &source) in instruction.sources.iter().enumerate() {
        let hidden = format!("%gpuloom_hidden{at}");
        if is_hidden(source) {
            text += &format!(
                "mov.f32 {hidden}, {source};\nor.b32 {hidden}, {hidden}, %gpuloom_hidden2;\n"
            );
        }
        operands.push(if is_hidden(source) { hidden } else { source.into() });
    }
    Ok(format!("{text}{} {}; }}", instruction.opcode, operands.join(", ")))
}
