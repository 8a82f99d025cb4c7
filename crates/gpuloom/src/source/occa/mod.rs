//! OCCA's loop notation, as OpenCL C kernels that each use the whole device.
//!
//! An `@inner` loop or a `MATMUL` is a *region*, and becomes a kernel of its own, so that the end of
//! its launch is the barrier before the next. The code around the regions becomes a *control*
//! kernel, which runs up to a region, leaves its variables in a frame, and goes on from there when
//! it is launched again. The code around the `@outer` loops is treated in the same way. Code that
//! only names things, as most does, is repeated in each region instead, and needs no control kernel.

mod counting;
mod dependence;
mod emit;
mod kernels;
mod matmul;
mod plan;
mod split;
#[cfg(test)]
mod tests;

pub(crate) use counting::Slots;
pub(crate) use kernels::{GROUP_ITEMS, Spread, Turn};
pub(crate) use matmul::Operator;

use super::c::{effects, parser::Unit, syntax::Variable};
use super::lexer::{self, Kind, Line};
use super::mapped::MappedText;
use super::preprocess::Preprocessed;
use super::probe::{self, Compiler};
use super::{Source, Space, expanded, log};
use crate::error::{Error, Result};
use crate::text::Span;

/// What a kernel is translated for.
pub(crate) struct Target<'a> {
    pub kernel: &'a str,
    pub operators: &'a [Operator],
    /// Parameters whose contents no kernel changes.
    pub tables: &'a [String],
    pub style: Style,
}

/// The kind of device that kernels are shaped for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// Each work-group is one work-item, which takes a stretch of a loop.
    Cpu { vector_bytes: usize },
    /// Work-items take turns.
    Gpu,
    /// A GPU whose float64 products can use `mma.m16n8k4`.
    TensorCores,
}

impl Style {
    pub fn is_cpu(self) -> bool {
        matches!(self, Style::Cpu { .. })
    }
}

type Named = (String, Option<Span>);

/// A source, read to the end.
pub(crate) struct Read {
    name: String,
    flags: String,
    source: Preprocessed,
}

pub(crate) struct Translation {
    pub text: String,
    pub turns: Vec<Turn>,
    /// Of each `@outer` loop.
    pub slots: Vec<Slots>,
    /// For the code around the `@outer` loops, and for all iterations of any one of them.
    pub frame_bytes: [usize; 2],
    /// Why loops that are marked run in order all the same.
    pub notes: Vec<String>,
}

impl Read {
    pub fn new(source: &Source, compiler: &dyn Compiler) -> Result<Read> {
        let (name, flags, source) = expanded::read_through(source, compiler)?;
        Ok(Read { name, flags, source })
    }

    pub fn flags(&self) -> &str {
        &self.flags
    }

    /// Whether it is in OCCA's notation rather than plain OpenCL C.
    pub fn has_attributes(&self) -> bool {
        self.source.tokens.iter().any(|token| token.is("@"))
    }

    /// How many kernels it has, in either notation.
    pub fn kernels(&self) -> usize {
        self.source.tokens.iter().filter(|token| token.is("kernel") || token.is("__kernel")).count()
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.source.tokens.iter().any(|token| token.kind == Kind::Name && token.is(name))
    }

    fn unit(&self, target: &Target) -> Result<Unit<'_>> {
        if let Some(marker) = self.source.unfilled.first() {
            return Err(Error::build("the source holds a marker that nothing fills")
                .within(&self.source.text, marker.clone()));
        }
        // Static operators are declared after it is known that the code names them.
        let embedded = target.operators.iter().filter(|operator| operator.literal.is_some());
        let constants = embedded.map(|operator| Variable {
            name: lexer::tokens(&operator.name).remove(0),
            words: Vec::new(),
            scalar: Some(operator.scalar),
            stars: 0,
            dimensions: vec![Vec::new(); 2],
            value: None,
            target: None,
            home: Space::Constant,
            is_param: false,
        });
        Unit::parse(&self.source.tokens, &self.source.text, constants.collect())
    }

    /// Where the kernel's name is, and each of its parameters.
    pub fn signature(&self, target: &Target) -> Result<(Option<Span>, Vec<Named>)> {
        let (kernel, locate) =
            (self.unit(target)?.kernel(target.kernel)?, |range| self.source.text.locate(range));
        let params = kernel.variables.iter().filter(|variable| variable.is_param);
        let params =
            params.map(|param| (param.name.text.to_string(), locate(param.name.range.clone())));
        Ok((locate(kernel.name.range.clone()), params.collect()))
    }

    pub fn translate(&self, target: &Target, compiler: &dyn Compiler) -> Result<Translation> {
        let unit = self.unit(target)?;
        let plan = split::split(&unit, unit.kernel(target.kernel)?, target)?;
        let (mut program, slots) =
            (kernels::write(&unit, &plan, target, &self.pragmas())?, plan.slots());
        let sizes = probe::ask_sizes(compiler, &program.types, &program.frames, &self.flags)?;
        let of_outer =
            sizes.iter().skip(1).zip(&slots).map(|(size, slots)| size.saturating_mul(slots.count));
        let frame_bytes = [sizes.first().copied().unwrap_or(0), of_outer.max().unwrap_or(0)];
        let turns = std::mem::take(&mut program.turns);
        Ok(Translation {
            text: program.text.text().into(),
            turns,
            slots,
            frame_bytes,
            notes: plan.notes,
        })
    }

    /// The kernel as it is written, for one work-item. The compiler finds each fault in it once, and
    /// under the user's own names.
    pub fn in_order(&self, target: &Target) -> Result<InOrder> {
        let unit = self.unit(target)?;
        let mut kernel = unit.kernel(target.kernel)?;
        effects::infer_spaces(&mut kernel);
        let plan = plan::unsplit(kernel);
        Ok(InOrder {
            name: self.name.clone(),
            text: kernels::write(&unit, &plan, target, &self.pragmas())?.text,
        })
    }

    fn pragmas(&self) -> String {
        let is_opencl = |line: &&Line| line.tokens.get(2).is_some_and(|kind| kind.is("OPENCL"));
        let (pragmas, text) = (&self.source.pragmas, self.source.text.text());
        pragmas.iter().filter(is_opencl).map(|line| &text[line.range.clone()]).collect()
    }
}

pub(crate) struct InOrder {
    name: String,
    text: MappedText,
}

impl InOrder {
    pub fn text(&self) -> &str {
        self.text.text()
    }

    pub fn diagnose(&self, log: &str) -> Error {
        log::diagnose(&self.text, &self.name, log)
    }
}
