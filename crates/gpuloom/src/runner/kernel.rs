//! Builds a kernel for its configuration.

use super::Runner;
use super::built::{Built, FLAG};
use super::config::KernelConfig;
use super::layout::Form;
use crate::data::{DType, Scalar, threads};
use crate::error::{Error, ErrorKind, Faults, Result, choose};
use crate::source::occa::{GROUP_ITEMS, Operator, Read, Slots, Style, Target};
use crate::source::{Param, ParamKind, Source};
use crate::text::Span;
use std::fmt::Write;
use std::ops::Range;

/// Enough to fill the largest GPU several times.
const LEAST_GPU_GROUPS: usize = 2048;
/// So that a CPU's threads end together.
const GROUPS_PER_THREAD: usize = 8;
const FRAMES: [&str; 2] = ["gpuloom_frames0", "gpuloom_frames1"];

impl Runner<'_> {
    pub(super) fn build(
        &mut self,
        source: Source,
        config: &KernelConfig,
        lane: usize,
        parts: Range<usize>,
    ) -> Result<Built> {
        let is_visible =
            |operator: &&Operator| operator.literal.is_some() || config.takes(&operator.name);
        let operators: Vec<_> = self
            .bindings
            .values()
            .filter_map(|bound| bound.operator())
            .filter(is_visible)
            .cloned()
            .collect();
        let tables: Vec<_> = config
            .params()
            .iter()
            .filter(|param| param.scalar.is_none())
            .map(|param| param.name.clone())
            .collect();
        let (preamble, toolchain) =
            (self.preamble(config, parts.len()), self.workspace.lanes()[lane].toolchain.clone());
        let read = Read::new(&source.clone().after(&preamble), &toolchain)?;
        self.check_mentions(&read, config)?;
        let style = self.style(lane)?;
        let is_cpu = style.is_cpu();
        let (name, group_items) = (config.name().to_owned(), if is_cpu { 1 } else { GROUP_ITEMS });
        if !read.has_attributes() {
            let macros: String = operators
                .iter()
                .map(|operator| operator.preamble(&|name| read.mentions(name)))
                .collect();
            let program =
                self.workspace.lanes()[lane].load(&source.after(&(preamble + &macros)))?;
            let own = &program.find(Some(&name))?.signature;
            check_names(
                config,
                Some(&own.span),
                own.params.iter().map(|param| (&*param.name, Some(&param.span))),
            )?;
            self.check_types(config, &own.params, &|param| Some(&param.span))?;
            return Ok(Built {
                name,
                lane,
                program,
                turns: None,
                outers: Vec::new(),
                group_items,
                notes: Vec::new(),
            });
        }

        let target = Target { kernel: &name, operators: &operators, tables: &tables, style };
        let (span, params) = read.signature(&target)?;
        check_names(
            config,
            span.as_ref(),
            params.iter().map(|(name, span)| (&**name, span.as_ref())),
        )?;
        let load = |runner: &mut Self, text: &str| {
            runner.workspace.lanes()[lane].load(&Source::from(text).options(read.flags()))
        };
        let (translation, program) = match read
            .translate(&target, &toolchain)
            .and_then(|t| load(self, &t.text).map(|program| (t, program)))
        {
            Err(error) if !error.log().is_empty() => {
                let in_order = read.in_order(&target)?;
                return Err(load(self, in_order.text())
                    .map_or_else(|own| in_order.diagnose(own.log()), |_| error));
            }
            built => built?,
        };
        let span_of = |param: &Param| params.iter().find(|own| own.0 == param.name)?.1.as_ref();
        program
            .compiled()
            .iter()
            .take(1)
            .try_for_each(|kernel| self.check_types(config, &kernel.signature.params, &span_of))?;

        for (name, bytes) in FRAMES.into_iter().zip(translation.frame_bytes).chain([(FLAG, 4)]) {
            let engine = &mut self.workspace.lanes()[lane];
            let held =
                engine.resources.id(name).map_or(0, |buffer| engine.resources[buffer].host_bytes());
            engine.ensure(name, bytes.max(held))?;
        }
        let outers = translation
            .slots
            .iter()
            .map(|&slots| self.groups(slots, is_cpu, lane, &parts))
            .collect::<Result<_>>()?;
        Ok(Built {
            name,
            lane,
            program,
            turns: Some(translation.turns),
            outers,
            group_items,
            notes: translation.notes,
        })
    }

    fn style(&mut self, lane: usize) -> Result<Style> {
        let engine = &mut self.workspace.lanes()[lane];
        let word = std::env::var("GPULOOM_RUNNER").unwrap_or_else(|_| "auto".into());
        let is_cpu = [("auto", engine.is_cpu()), ("gpu", false), ("cpu", true)];
        Ok(match choose("`GPULOOM_RUNNER` can't be", &word, &is_cpu)? {
            true => Style::Cpu { vector_bytes: engine.vector_bytes() },
            false if word == "auto" && engine.has_f64_tensor_cores() => Style::TensorCores,
            false => Style::Gpu,
        })
    }

    fn preamble(&self, config: &KernelConfig, count: usize) -> String {
        let largest = self.shards.sizes.iter().max().copied().unwrap_or(0);
        let mut text = format!(
            "typedef {} int_t;\n#define NPART {count}\n#define KpartMax {largest}\n",
            self.int_type.opencl_name()
        );
        for scalar in Scalar::all().filter(|scalar| "iu".contains(scalar.kind())) {
            let _ = writeln!(text, "typedef {} {}_t;", scalar.opencl_name(), scalar.numpy_name());
        }
        for bound in self
            .bindings
            .values()
            .filter(|bound| config.takes(&bound.name) && matches!(bound.form, Form::Array { .. }))
        {
            let (name, type_name) = (&bound.name, bound.scalar.opencl_name());
            let _ = writeln!(
                text,
                "#define {name}_PART(gpuloom_p) ((__global {type_name} *){name}_global + {name}_offsets[gpuloom_p])"
            );
        }
        text
    }

    /// The compiler would only say that a function is unknown.
    fn check_mentions(&self, read: &Read, config: &KernelConfig) -> Result<()> {
        let is_absent = |bound: &&super::Bound| {
            !config.takes(&bound.name) && bound.operator().is_none_or(|o| o.literal.is_none())
        };
        let mut absent = self.bindings.values().filter(is_absent);
        let is_used = |name: &String| {
            (name.ends_with("_PART") || name.starts_with("MATMUL_")) && read.mentions(name)
        };
        // Another kernel of the same source may be the one that uses it.
        match absent.find(|bound| read.kernels() == 1 && bound.names().iter().any(is_used)) {
            Some(bound) => config
                .check_takes(&bound.name)
                .map_err(|error| error.with_kind(ErrorKind::Build).help("its source uses it")),
            None => Ok(()),
        }
    }

    fn check_types<'p>(
        &self,
        config: &KernelConfig,
        params: &'p [Param],
        span_of: &dyn Fn(&'p Param) -> Option<&'p Span>,
    ) -> Result<()> {
        let mut faults = Faults::default();
        for (expected, param) in config
            .params()
            .iter()
            .filter_map(|e| Some((e, params.iter().find(|param| param.name == e.name)?)))
        {
            let dtype = DType::from(expected.scalar.unwrap_or(self.int_type));
            if param.kind
                != if expected.is_pointer {
                    ParamKind::Pointer(Some(dtype))
                } else {
                    ParamKind::Value(dtype)
                }
            {
                let why =
                    format!("declared `{}`, but it is `{}`", param.type_name, expected.spelt(""));
                faults.add(disagreement(config, &expected.binding).at_any(span_of(param), why));
            }
        }
        faults.finish()
    }

    /// Shares work-groups out among an `@outer` loop's rounds, by their partitions' sizes.
    fn groups(
        &mut self,
        slots: Slots,
        is_cpu: bool,
        lane: usize,
        parts: &Range<usize>,
    ) -> Result<(usize, String, usize)> {
        let Slots { first, step, count } = slots;
        let size = |round: usize| {
            self.shards.own_sizes()[parts.clone()]
                .get(usize::try_from(first + step * round as i64).ok()?)
                .copied()
        };
        let sizes: Vec<usize> = (0..count).map(|round| size(round).unwrap_or(1)).collect();
        let total = sizes.iter().sum::<usize>().max(1);
        let wanted = if is_cpu {
            GROUPS_PER_THREAD * threads::workers()
        } else {
            LEAST_GPU_GROUPS.max(total / GROUP_ITEMS).min(1 << 20)
        };
        let parts = |&size: &usize| {
            ((size as u128 * wanted as u128).div_ceil(total as u128) as usize)
                .clamp(1, size.max(1) * 16)
        };
        let rows = sizes
            .iter()
            .map(parts)
            .enumerate()
            .flat_map(|(round, parts)| (0..parts).flat_map(move |part| [round, part, parts]));
        let (rows, name): (Vec<_>, _) =
            (rows.collect(), format!("gpuloom_groups {first} {step} {count} {is_cpu}"));
        if self.workspace.lanes()[lane].resources.find(&name).is_none() {
            self.table(lane, &name, &rows, Scalar::U32)?;
        }
        Ok((count, name, rows.len() / 3))
    }
}

fn disagreement(config: &KernelConfig, binding: &str) -> Error {
    let about = if binding.is_empty() { "K" } else { binding };
    Error::argument(format!(
        "the signature of kernel `{}` disagrees with its configuration about `{about}`",
        config.name()
    ))
}

fn check_names<'a>(
    config: &KernelConfig,
    kernel: Option<&Span>,
    params: impl Iterator<Item = (&'a str, Option<&'a Span>)> + Clone,
) -> Result<()> {
    let mut faults = Faults::default();
    for expected in config
        .params()
        .iter()
        .filter(|expected| !params.clone().any(|(name, _)| name == expected.name))
    {
        faults.add(
            disagreement(config, &expected.binding)
                .at_any(kernel, format!("lacks `{}`", expected.spelt(""))),
        );
    }
    for (name, span) in
        params.filter(|(name, _)| !config.params().iter().any(|expected| expected.name == *name))
    {
        let binding = name.trim_end_matches("_global").trim_end_matches("_offsets");
        faults.add(disagreement(config, binding).at_any(span, "is not configured"));
    }
    faults.finish().map_err(|error| error.help(format!("the signature is\n{}", config.signature())))
}
