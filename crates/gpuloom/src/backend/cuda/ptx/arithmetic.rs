//! Holds a variant's floating-point instructions against those of the kernels that it came from.
//!
//! NVIDIA's compiler fuses products into sums wherever it finds them together, and computes
//! approximate functions of constants exactly. So a variant could round differently, although it
//! has the same operators. Line information ties each instruction to its operator in the source.

use super::items::{self, Item, Kind, words};
use super::{relocate, used_by};
use crate::source::variants::Variant;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

const ROUNDING: [&str; 13] =
    ["add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2"];
const SUMS: &[&str] = &["add", "sub"];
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

/// Whether the assembler fuses a product into a sum that the compiler has left alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fusion {
    Never,
    /// One product, of this origin, is made just for it.
    Sure(Option<usize>),
    Open,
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
        let (mut all, mut origin, mut block, mut private_bytes) = (Vec::new(), None, 0, 0usize);
        for line in entry.body.lines().map(str::trim) {
            let number = |word: Option<&str>| word.and_then(|word| word.parse::<usize>().ok());
            let mut parts = words(line).skip(usize::from(line.starts_with('@')));
            match parts.next().unwrap_or_default() {
                ".loc" => {
                    origin = number(parts.nth(1)).and_then(|at| *origins.get(at.checked_sub(1)?)?)
                }
                ".local" => {
                    private_bytes = private_bytes.saturating_add(number(parts.last()).unwrap_or(0))
                }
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

    /// `seeds`, and the registers that are made from them.
    fn reach(&self, seeds: Vec<&'a str>) -> FxHashSet<&'a str> {
        let (mut reached, mut open) = (FxHashSet::from_iter(seeds.iter().copied()), seeds);
        while let Some(register) = open.pop() {
            let made = self.of(&self.readers, register);
            open.extend(made.map(|reader| reader.target).filter(|&target| reached.insert(target)));
        }
        reached
    }

    /// The registers whose values no compiler can know.
    fn unknowns(&self) -> FxHashSet<&'a str> {
        let is_loaded = |at: &Vec<usize>| at.iter().any(|&at| self.all[at].name() == "ld");
        let loaded = self.writers.iter().filter(|(_, at)| is_loaded(at)).map(|(&name, _)| name);
        let special = self
            .readers
            .keys()
            .copied()
            .filter(|name| name.starts_with('%') && !self.writers.contains_key(name));
        self.reach(loaded.chain(special).collect())
    }

    fn constant(&self, operand: &'a str) -> Option<&'a str> {
        let literal = match self.of(&self.writers, operand).collect::<Vec<_>>()[..] {
            [] => operand,
            [only] if only.name() == "mov" => only.sources.first()?,
            _ => return None,
        };
        Some(literal).filter(|literal| literal.starts_with('0'))
    }

    fn products(&self) -> impl Iterator<Item = &Instruction<'a>> {
        self.all.iter().filter(|instruction| instruction.is_loose(&["mul"]))
    }

    /// What the assembler can do to a loose `sum`. To it, an approximate quotient is a product too.
    fn fusion(&self, sum: &Instruction) -> Fusion {
        let mut fusions = sum.sources.iter().filter_map(|&source| {
            let (mut register, mut is_direct) = (source, true);
            // Values from several paths, as in a loop's sum, can't be fused.
            for _ in 0..self.all.len() {
                let [writer] = self.of(&self.writers, register).collect::<Vec<_>>()[..] else {
                    break;
                };
                is_direct &=
                    writer.block == sum.block && self.of(&self.readers, register).count() == 1;
                if writer.is_loose(&["mul"]) || writer.is_approximate() {
                    return Some(if is_direct {
                        Fusion::Sure(writer.origin)
                    } else {
                        Fusion::Open
                    });
                }
                register =
                    writer.sources.first().filter(|_| matches!(writer.name(), "mov" | "neg"))?;
            }
            None
        });
        match (fusions.next(), fusions.next()) {
            (None, _) => Fusion::Never,
            (Some(only), None) => only,
            _ => Fusion::Open,
        }
    }

    /// All of `dot` has one origin. Which of two products is fused changes if one is shared or moved.
    fn check_built_ins(&self) -> Result<(), String> {
        let is_unsettled = |product: &Instruction| {
            let readers: Vec<_> = self.of(&self.readers, product.target).collect();
            let adds_it = |reader: &&Instruction| {
                (reader.origin, reader.name()) == (product.origin, "fma")
                    && reader.sources.last() == Some(&product.target)
            };
            readers.iter().any(adds_it) && (readers.len() > 1 || readers[0].block != product.block)
        };
        match self.products().any(is_unsettled) {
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
    ours.check_built_ins()?;
    let (mut kinds, mut constants, mut private_bytes) = (BTreeSet::new(), FxHashSet::default(), 0);
    let mut fusions = FxHashMap::<_, FxHashSet<Fusion>>::default();
    for &name in originals {
        let theirs = Code::read(&items, name, &variant.origins)?;
        if opcodes(&theirs) != opcodes(&Code::read(&plain_items, name, &[])?) {
            return Err("line information changes its code".into());
        }
        for sum in theirs.rounding().filter(|instruction| instruction.is_loose(SUMS)) {
            fusions.entry(sum.origin).or_default().insert(theirs.fusion(sum));
        }
        theirs.check_built_ins()?;
        kinds.extend(theirs.rounding().map(Instruction::kind));
        private_bytes = theirs.private_bytes.saturating_add(private_bytes);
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
    for instruction in ours.rounding() {
        let is_newly_known = |operand: &str| {
            let was_known = |constant| constants.contains(&(instruction.origin, constant));
            !unknowns.contains(operand) && !ours.constant(operand).is_some_and(was_known)
        };
        let pinned = if instruction.is_loose(SUMS) {
            let theirs =
                fusions.get(&instruction.origin).filter(|all| !all.contains(&Fusion::Open));
            match (theirs, ours.fusion(instruction)) {
                (Some(theirs), same @ Fusion::Sure(_)) if theirs.contains(&same) => continue,
                (Some(theirs), ours)
                    if theirs.contains(&Fusion::Never)
                        && (theirs.len() == 1 || ours == Fusion::Never) =>
                {
                    instruction.text.replacen('.', ".rn.", 1)
                }
                _ => return Err("the assembler may fuse one of its products, or not".into()),
            }
        } else if instruction.is_approximate()
            && instruction.sources.iter().any(|source| is_newly_known(source))
        {
            hiding(instruction, &is_newly_known, zero)?
        } else {
            continue;
        };
        let start = instruction.text.as_ptr().addr() - ptx.as_ptr().addr();
        text.extend([&ptx[copied..start], &pinned]);
        copied = start + instruction.text.len();
    }
    // With no origins, this drops the line information.
    Ok(relocate(&(text + &ptx[copied..]), &[]))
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares two bodies, whose lines `10 op` and `20 op` stand for the same operator.
    fn keep(original: &str, ours: &str) -> Result<String, String> {
        let entry = |name: &str, body: &str| {
            let lines = body.split(';').filter_map(|line| line.trim().split_once(' '));
            let body: String =
                lines.map(|(at, code)| format!(".loc 1 {at} 0\n{code};\n")).collect();
            format!(
                ".entry {name}(\n.param .u32 {name}_param_0\n)\n{{\nld.global.v2.f32 {{%a, %b}}, [%p];\n{body}}}\n"
            )
        };
        let origins = (1..30).map(|line| Some(line % 10)).collect();
        let variant =
            Variant { text: String::new(), origins, kernel: "g".into(), reads_extent: false };
        let plain = entry("f", original);
        keep_arithmetic(&plain, &(plain.clone() + &entry("g", ours)), &variant, &["f"])
    }

    #[test]
    fn the_same_operators_may_stand_any_number_of_times() {
        let original =
            "11 mul.f32 %c, %a, %a; 12 fma.rn.f32 %d, %b, %b, %c; 13 sub.f32 %e, %d, %a;";
        let ours =
            original.replace("; 1", "; 2").replacen('1', "2", 1) + "23 add.f32 %f, %e, 0fBF800000;";
        let text = keep(original, &ours).unwrap();
        let pinned = text.split(".entry g").nth(1).unwrap();
        assert!(
            pinned.contains("sub.rn.f32 %e, %d, %a;") && pinned.contains("add.rn.f32 %f"),
            "{text}"
        );
        assert!(!text.contains(".loc"));
    }

    #[test]
    fn other_fusing_or_folding_is_refused() {
        let original =
            "11 mul.f32 %c, %a, %a; 12 fma.rn.f32 %d, %b, %b, %c; 14 rcp.approx.f32 %e, %b;";
        for ours in [
            "23 mul.f32 %c, %b, %b; 22 fma.rn.f32 %d, %a, %a, %c; 24 rcp.approx.f32 %e, %b;",
            "21 mul.f32 %c, %a, %a; 22 add.f32 %d, %b, %c; 24 rcp.approx.f32 %e, %b;",
            "21 mul.f32 %c, %a, %a; 22 fma.rn.f32 %d, %b, %b, %c;",
        ] {
            assert_eq!(keep(original, ours).unwrap_err(), "the compiler rounds it differently");
        }
        let sure = "11 div.full.f32 %c, %a, %b; 12 neg.f32 %d, %c; 13 add.f32 %e, %d, %b;";
        let open = format!("{sure} 13 add.f32 %f, %c, %a;");
        assert!(!keep(sure, sure).unwrap().contains(".rn"));
        assert!(
            [sure, &open]
                .iter()
                .all(|original| keep(original, &open).unwrap_err().contains("may fuse"))
        );
        let dot = "11 mul.f32 %c, %a, %a; 11 fma.rn.f32 %d, %b, %b, %c;";
        assert!(keep(dot, dot).is_ok());
        assert!(
            keep(dot, &format!("{dot} 11 fma.rn.f32 %e, %d, %d, %c;"))
                .unwrap_err()
                .contains("shares")
        );
    }

    #[test]
    fn a_variant_may_not_need_much_more_private_memory() {
        let arrays = |bytes: usize| format!("11 .local .b8 array[{bytes}];").repeat(2);
        assert!(keep(&arrays(1), &arrays(512)).is_ok() && keep(&arrays(999), &arrays(999)).is_ok());
        for bytes in [513, usize::MAX] {
            assert!(keep(&arrays(1), &arrays(bytes)).unwrap_err().contains("private memory"));
        }
    }

    #[test]
    fn a_divisor_that_has_become_a_constant_is_hidden_from_the_assembler() {
        let literal = "11 div.full.f32 %c, %a, 0f42440000;";
        assert!(!keep(literal, literal).unwrap().contains("hidden"));
        let text = keep("11 div.full.f32 %c, %a, %b;", literal).unwrap();
        assert!(
            text.contains("[g_param_0];\nmov.f32 %gpuloom_hidden1, 0f42440000;\nor.b32"),
            "{text}"
        );
        assert!(text.contains("div.full.f32 %c, %a, %gpuloom_hidden1; }"), "{text}");
    }
}
