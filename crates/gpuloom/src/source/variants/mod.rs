//! Other texts for a kernel that mean the same and may run faster.
//!
//! Each is the whole program again, with its macros expanded, the original kernels kept, and one
//! more kernel at the end. Every token has a line of its own, so that line information in compiled
//! code tells which operator of the source an instruction came from.

mod lockstep;
#[cfg(test)]
mod tests;
mod uniform;
mod writer;

use super::c::parser::Unit;
use super::c::syntax::{Function, Piece, after_bracket, outside};
use super::lexer::{Kind, Lexer, Token};
use super::mapped::MappedText;
use super::options::SourceOptions;
use super::preprocess::preprocess;
use super::probe::{self, Compiler};
use super::{GroupUse, Signature};
use crate::text::TextFile;
use rustc_hash::FxHashSet;
use std::ops::Range;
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
const APPROXIMATED: [&str; 21] = [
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
    "mad",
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
    extensions: String,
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
        let mut tokens = read.map_err(|error| error.to_string())?.tokens;
        let placed = ["__LINE__", "__FILE__", "__COUNTER__", "__func__", "_Pragma"];
        if let Some(token) = tokens.iter().find(|token| placed.contains(&&*token.text)) {
            return Err(format!("it uses `{}`", token.text));
        }
        tokens.iter_mut().zip(0..).for_each(|(token, number)| token.range = number..number);
        Ok(Rewriter { tokens, extensions: extensions(text)?, rounding })
    }

    /// `kernel` with its promises built in, and a tile of work-items in each thread.
    pub fn specialise(
        &self,
        kernel: &Signature,
        promises: &Promises,
        Recipe { tile, unrolled }: Recipe,
    ) -> Result<Variant, String> {
        let (program, name) = (self.program(&[kernel])?, format!("{}_tuned", kernel.name));
        let function = self.function(kernel)?;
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
        let (mut writer, mut calls) =
            (Writer::new(&self.extensions, &self.program(kernels)?), vec![]);
        let names: Vec<_> = kernels.iter().map(|kernel| &*kernel.name).collect();
        let name = format!("{}_fused", names.join("_"));
        writer.own(&format!("__kernel void {name}("));
        for (index, kernel) in kernels.iter().enumerate() {
            // With pointers of its own, a part can't be handed a value that the last one stored,
            // and so can't round it differently.
            let prefix = format!("gpuloom_part{index}_");
            writer.params(&self.function(kernel)?, &prefix, false);
            let given: Vec<_> =
                (0..kernel.params.len()).map(|at| format!("{prefix}{at}")).collect();
            calls.push(format!("{}({});", kernel.name, given.join(", ")));
        }
        let between = if has_barriers { " barrier(CLK_GLOBAL_MEM_FENCE); " } else { " " };
        writer.own(&format!("int {ZERO}) {{ {} }}", calls.join(between)));
        Ok(writer.finish(name, kernels.iter().any(|kernel| kernel.reads_extent)))
    }

    fn function(&self, kernel: &Signature) -> Result<Function, String> {
        let (unknown, text) = (|| "its form is not understood".to_string(), MappedText::default());
        let unit = Unit::parse(&self.tokens, &text, Vec::new()).map_err(|_| unknown())?;
        let function = unit.opencl_kernel(&kernel.name).ok_or_else(unknown)?;
        let params = function.variables.iter().filter(|variable| variable.is_param);
        let plain =
            params.filter(|param| param.dimensions.is_empty()).map(|param| &*param.name.text);
        match plain.eq(kernel.params.iter().map(|param| &*param.name)) {
            true => Ok(function),
            false => Err(unknown()),
        }
    }

    /// The tokens, less the functions that `kernels` don't reach.
    fn program(&self, kernels: &[&Signature]) -> Result<Vec<&Token>, String> {
        let mut unreached = self.definitions();
        let mut names: Vec<&str> = kernels.iter().map(|kernel| &*kernel.name).collect();
        while !names.is_empty() {
            let wanted = FxHashSet::from_iter(names.drain(..));
            for (_, range) in unreached.extract_if(.., |(name, _)| wanted.contains(name)) {
                names.extend(self.tokens[range].iter().map(|token| &*token.text));
            }
        }
        let mut is_kept = vec![true; self.tokens.len()];
        unreached.into_iter().for_each(|(_, range)| is_kept[range].fill(false));
        let program: Vec<_> =
            self.tokens.iter().filter(|token| is_kept[token.range.start]).collect();

        let is_obstacle = |pair: &&[&Token]| {
            let name = &*pair[0].text;
            let is_approximated = pair[1].is("(")
                && self.rounding == Rounding::AsWritten
                && APPROXIMATED.iter().any(|start| name.starts_with(start));
            is_approximated
                || matches!(name.trim_matches('_'), "volatile" | "asm" | "printf")
                || ["atom_", "atomic_"].iter().any(|start| name.starts_with(start))
                || name == "long" && pair[1].is("long")
        };
        match program.windows(2).find(is_obstacle) {
            Some(pair) => Err(format!("it uses `{}`", pair[0].text)),
            None => Ok(program),
        }
    }

    /// The name and the tokens of each function.
    fn definitions(&self) -> Vec<(&str, Range<usize>)> {
        let (tokens, mut start, mut all) = (&self.tokens[..], 0, Vec::new());
        let mut name = None;
        for at in outside(tokens, Token::is) {
            let end = after_bracket(tokens, at, Token::is);
            let before = tokens.get(at.wrapping_sub(1));
            match &*tokens[at].text {
                "(" => name = before.filter(|word| !word.text.starts_with("__attribute")).or(name),
                "{" if before.is_some_and(|token| token.is(")")) && name.is_some() => {
                    all.extend(name.take().map(|name| (&*name.text, start..end)));
                    start = end;
                }
                ";" => (start, name) = (end, None),
                _ => {}
            }
        }
        all
    }
}

/// The pragmas that turn extensions on. Any other may change what the code means, but for hints and defaults.
fn extensions(text: &str) -> Result<String, String> {
    let mut kept = String::new();
    for line in Lexer::new(text) {
        let words: Vec<_> = line.tokens.iter().map(|token| &*token.text).collect();
        match words[..] {
            ["#", "pragma", "OPENCL", "EXTENSION", name, ":", "enable"] => {
                kept += &format!("#pragma OPENCL EXTENSION {name} : enable\n");
            }
            ["#", "pragma", "unroll" | "nounroll" | "once", ..]
            | ["#", "pragma", "OPENCL", "FP_CONTRACT", "ON"] => {}
            ["#", "pragma", ..] => return Err(format!("it has `{}`", text[line.range].trim())),
            _ => {}
        }
    }
    Ok(kept)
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
