//! Other texts for a kernel that mean the same and may run faster.
//!
//! Each is the whole program again, with its macros expanded, the original kernels kept, and one
//! more kernel at the end. Every token has a line of its own, so that line information in compiled
//! code tells which operator of the source an instruction came from.

mod constants;
mod lockstep;
#[cfg(test)]
mod tests;
mod uniform;
mod writer;

use super::c::parser::Unit;
use super::c::syntax::{Function, Piece};
use super::lexer::{Kind, Token};
use super::mapped::MappedText;
use super::options::SourceOptions;
use super::preprocess::{Preprocessed, preprocess};
use super::probe::{self, Compiler};
use super::{GroupUse, ParamKind, Signature};
use crate::text::TextFile;
use rustc_hash::FxHashSet;
use writer::Writer;

/// A variant takes one more `int` than its original, which is always 0.
pub(crate) const ZERO: &str = "gpuloom_zero";

/// What a variant for a GPU may assume of its buffers, in order to load vectors.
pub(crate) const ALIGNMENT: usize = 16;

/// Flags that leave the compiler no more freedom with numbers than it has by default.
const STRICT_FLAGS: [&str; 6] = [
    "-w",
    "-Werror",
    "-cl-std=",
    "-cl-kernel-arg-info",
    "-cl-single-precision-constant",
    "-cl-fp32-correctly-rounded-divide-sqrt",
];

/// How OpenCL's functions start that a CPU's compiler may round differently once they are vectorised.
const APPROXIMATED: [&str; 20] = [
    "acos",
    "asin",
    "atan",
    "cbrt",
    "cos",
    "erf",
    "exp",
    "fast_",
    "half_",
    "hypot",
    "lgamma",
    "log",
    "native_",
    "pow",
    "rootn",
    "sin",
    "tan",
    "tgamma",
    "__builtin_",
    "__nv",
];

/// The box of the user's work-items that one thread runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Tile(pub [usize; 3]);

impl Tile {
    pub const ONE: Tile = Tile([1; 3]);

    pub fn count(self) -> usize {
        self.0.iter().product()
    }

    /// The threads that cover a launch.
    pub fn threads(self, global: [usize; 3]) -> [usize; 3] {
        [0, 1, 2].map(|axis| global[axis].div_ceil(self.0[axis]))
    }
}

/// How to write a variant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Recipe {
    pub tile: Tile,
    /// How many rounds of a long innermost loop are written out. With 0, no loop is.
    pub unrolled: usize,
}

/// What holds for every launch of a variant. No buffer that it writes overlaps another.
#[derive(Debug, Clone)]
pub(crate) struct Promises {
    pub global: [usize; 3],
    /// For each parameter, its value if that is a fixed integer.
    pub integers: Vec<Option<i128>>,
}

/// Who answers for the bits of floating-point results.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// The caller compares the compiled arithmetic with the original's.
    Compared,
    /// The compiler rounds as the source says, as long as it can fold no more constants than before.
    AsWritten,
}

pub(crate) struct Variant {
    pub text: String,
    /// For each line, the number of the source's token that stands in it.
    pub origins: Vec<Option<usize>>,
    pub kernel: String,
    /// Whether it asks the driver for the size of its launch.
    pub reads_extent: bool,
}

/// A program as its compiler's parser sees it.
pub(crate) struct Rewriter {
    /// The range of each is its number.
    tokens: Vec<Token>,
    /// Empty, since no fault is shown.
    text: MappedText,
    extensions: String,
    /// The numbers of the tokens that a `#pragma unroll` stands before.
    unrolled: FxHashSet<usize>,
    rounding: Rounding,
}

impl Rewriter {
    /// `text` has built with `flags`. An error says why it must stay as it is.
    pub fn new(
        text: &str,
        flags: &str,
        rounding: Rounding,
        compiler: &dyn Compiler,
    ) -> Result<Rewriter, String> {
        let is_strict = |flag: &&str| STRICT_FLAGS.iter().any(|strict| flag.starts_with(strict));
        if let Some(flag) = flags.split_whitespace().find(|flag| !is_strict(flag)) {
            return Err(format!("it is built with `{flag}`"));
        }
        let options = SourceOptions::default();
        let mut setup = options.setup().map_err(|error| error.to_string())?;
        setup.asks_about_guards = true;
        let ask = |questions: &[&String]| probe::ask_conditions(compiler, questions, flags);
        let read = preprocess(&TextFile::inline("<source>", text), &options, &setup, &ask);
        let Preprocessed { mut tokens, pragmas, .. } = read.map_err(|error| error.to_string())?;
        let is_placed = |pair: &&[Token]| match &*pair[0].text {
            "_Pragma" => !pair[2].text.trim_start_matches(['"', ' ']).starts_with("unroll"),
            name => ["__LINE__", "__FILE__", "__COUNTER__", "__func__"].contains(&name),
        };
        if let Some(pair) = tokens.windows(3).find(is_placed) {
            return Err(format!("it uses `{}`", pair[0].text));
        }
        let (mut extensions, mut unrolled) = (String::new(), FxHashSet::default());
        for line in pragmas {
            let words: Vec<_> = line.tokens[2..].iter().map(|token| &*token.text).collect();
            match words[..] {
                ["OPENCL", "EXTENSION", name, ":", "enable"] => {
                    extensions += &format!("#pragma OPENCL EXTENSION {name} : enable\n");
                }
                ["unroll", ..] => {
                    unrolled.insert(tokens.partition_point(|t| t.range.start < line.range.start));
                }
                ["nounroll"] | ["OPENCL", "FP_CONTRACT", "ON"] => {}
                _ => return Err(format!("it has `#pragma {}`", words.join(" "))),
            }
        }
        tokens.iter_mut().zip(0..).for_each(|(token, number)| token.range = number..number);
        Ok(Rewriter { tokens, text: MappedText::default(), extensions, unrolled, rounding })
    }

    /// `kernel` with its promises built in, and a tile of work-items in each thread.
    pub fn specialise(
        &self,
        kernel: &Signature,
        promises: &Promises,
        Recipe { tile, unrolled }: Recipe,
    ) -> Result<Variant, String> {
        let (program, mut functions) = self.read(&[kernel])?;
        let (function, name) = (functions.remove(0), format!("{}_tuned", kernel.name));
        let count = |tokens: &mut dyn Iterator<Item = &Token>| {
            tokens.filter(|token| token.text.starts_with("get_global_")).count()
        };
        // Ids are replaced in the kernel's own body only.
        let replaces_ids = kernel.group_use == GroupUse::Blind
            && count(&mut program.iter().copied()) == lockstep::id_calls(&function)
            && promises.global.iter().all(|&side| side < 1 << 30);
        if tile != Tile::ONE && !replaces_ids {
            return Err("it finds its ids outside its own body, or by a computed axis".into());
        }
        let has_floats = program.iter().any(|token| may_be_float(token));
        let hides_constants = self.rounding == Rounding::AsWritten && has_floats;
        let is_unrolled = |token: &&Token| {
            self.unrolled.contains(&token.range.start)
                || token.is("_Pragma")
                || token.text.contains("opencl_unroll_hint")
        };
        // The original's counters have become constants, and the variant's may not.
        if hides_constants && program.iter().any(is_unrolled) {
            return Err("it has floating-point types, and a loop that is to be unrolled".into());
        } else if hides_constants && constants::may_fold_a_product(&function) {
            return Err("it multiplies numbers that may be constants in some branches".into());
        }
        let has_fences = program.iter().any(|token| token.text.contains("fence"));
        let are_distinct = kernel.group_use < GroupUse::Cooperates && !has_fences;
        if tile != Tile::ONE && !are_distinct {
            return Err("it has fences".into());
        }

        let mut writer = Writer::new(&self.extensions, &program);

        writer.own(&format!("__kernel void {name}("));
        writer.params(&function, "gpuloom_given", are_distinct);
        writer.own(&format!("int {ZERO}) {{"));
        for (at, param) in kernel.params.iter().enumerate() {
            if self.rounding == Rounding::Compared && param.takes_buffer() {
                writer.own(&format!(
                    "__builtin_assume(((ulong)gpuloom_given{at} & {}) == 0);",
                    ALIGNMENT - 1
                ));
            }
        }
        let integers = if hides_constants { &[][..] } else { &promises.integers };
        let ids = replaces_ids.then_some(lockstep::Ids {
            global: promises.global,
            tile,
            are_hidden: hides_constants,
            are_traced: self.rounding == Rounding::Compared,
        });
        // Unrolling turns counters into constants.
        lockstep::write(
            &mut writer,
            &function,
            integers,
            ids,
            if hides_constants { 0 } else { unrolled },
        )?;
        writer.own("}");
        Ok(writer.finish(name, kernel.reads_extent && !replaces_ids))
    }

    /// A kernel that takes the parameters of all `kernels`, and runs one after the other.
    pub fn fuse(&self, kernels: &[&Signature], has_barriers: bool) -> Result<Variant, String> {
        let (program, functions) = self.read(kernels)?;
        let (mut writer, mut calls) = (Writer::new(&self.extensions, &program), vec![]);
        let names: Vec<_> = kernels.iter().map(|kernel| &*kernel.name).collect();
        let name = format!("{}_fused", names.join("_"));
        writer.own(&format!("__kernel void {name}("));
        for (index, kernel) in kernels.iter().enumerate() {
            // With pointers of its own, a part can't be handed a value that the last one stored,
            // and so can't round it differently.
            let prefix = format!("gpuloom_part{index}_");
            writer.params(&functions[index], &prefix, false);
            let given: Vec<_> =
                (0..kernel.params.len()).map(|at| format!("{prefix}{at}")).collect();
            calls.push(format!("{}({});", kernel.name, given.join(", ")));
        }
        let between = if has_barriers { " barrier(CLK_GLOBAL_MEM_FENCE); " } else { " " };
        writer.own(&format!("int {ZERO}) {{ {} }}", calls.join(between)));
        Ok(writer.finish(name, kernels.iter().any(|kernel| kernel.reads_extent)))
    }

    /// The tokens, less the functions that `kernels` don't reach, and the statements of each kernel.
    fn read(&self, kernels: &[&Signature]) -> Result<(Vec<&Token>, Vec<Function>), String> {
        let mut params = kernels.iter().flat_map(|kernel| &kernel.params);
        if params.any(|param| matches!(param.kind, ParamKind::Image(_) | ParamKind::Sampler)) {
            return Err("it takes an image".into());
        } else if kernels.iter().any(|kernel| kernel.keeps_state) {
            return Err("it has a variable that outlasts a launch".into());
        }
        let unknown = "its form is not understood";
        let unit = Unit::parse(&self.tokens, &self.text, Vec::new()).map_err(|_| unknown)?;
        let program = self.reached(&unit, kernels);
        if let Some(word) = self.obstacle(&unit, &program) {
            return Err(format!("it uses `{word}`"));
        }
        let function = |kernel: &&Signature| {
            let function = unit.opencl_kernel(&kernel.name)?;
            let plain = function.variables.iter().filter(|v| v.is_param && v.dimensions.is_empty());
            let names = plain.map(|param| &*param.name.text);
            names.eq(kernel.params.iter().map(|param| &*param.name)).then_some(function)
        };
        Ok((program, kernels.iter().map(function).collect::<Option<_>>().ok_or(unknown)?))
    }

    fn reached(&self, unit: &Unit, kernels: &[&Signature]) -> Vec<&Token> {
        let mut unreached = unit.definitions.clone();
        let mut names: Vec<&str> = kernels.iter().map(|kernel| &*kernel.name).collect();
        while !names.is_empty() {
            let wanted = FxHashSet::from_iter(names.drain(..));
            for (_, range) in unreached.extract_if(.., |(name, _)| wanted.contains(&**name)) {
                names.extend(self.tokens[range].iter().map(|token| &*token.text));
            }
        }
        let mut is_kept = vec![true; self.tokens.len()];
        unreached.into_iter().for_each(|(_, range)| is_kept[range].fill(false));
        self.tokens.iter().filter(|token| is_kept[token.range.start]).collect()
    }

    /// A word of `program` that may mean something else in a variant.
    fn obstacle<'t>(&self, unit: &Unit, program: &[&'t Token]) -> Option<&'t str> {
        let has_overloads = program.iter().any(|token| token.text.contains("overloadable"));
        let is_obstacle = |pair: &&[&Token]| {
            let name = &*pair[0].text;
            let is_approximated = pair[1].is("(")
                && self.rounding == Rounding::AsWritten
                && (name == "mad" || APPROXIMATED.iter().any(|start| name.starts_with(start)))
                && (has_overloads || !unit.defines(name));
            is_approximated
                || matches!(name.trim_matches('_'), "volatile" | "asm" | "printf")
                || ["atom_", "atomic_"].iter().any(|start| name.starts_with(start))
                || name == "long" && pair[1].is("long")
        };
        program.windows(2).find(is_obstacle).map(|pair| &*pair[0].text)
    }
}

/// The axis, if `pieces` start by asking for the id or the launch's size along a literal one.
fn asked_axis(pieces: &[Piece]) -> Option<usize> {
    let [name, open, axis, close, ..] = pieces else { return None };
    let is_call =
        (name.is("get_global_id") || name.is("get_global_size")) && open.is("(") && close.is(")");
    ["0", "1", "2"]
        .iter()
        .position(|number| is_call && axis.spelt().trim_end_matches(['u', 'U']) == *number)
}

fn may_be_float(token: &Token) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| token.text.contains(part));
    match token.kind {
        Kind::Number if token.text.to_lowercase().starts_with("0x") => has(&["p", "P"]),
        Kind::Number => has(&[".", "e", "E"]),
        _ => has(&["float", "double", "half", "M_", "FLT", "DBL", "FLOAT", "HUGE_VAL"]),
    }
}
