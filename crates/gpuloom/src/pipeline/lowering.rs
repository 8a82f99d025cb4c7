//! A pipeline's passes as steps, for the current parameters.

use super::blueprint::Blueprint;
use super::json::{Json, Member, Node};
use super::parameters::{integer, size, sizes};
use super::passes::{Compute, Kind, PassSpec};
use crate::args::{Arg, Args, Given};
use crate::data::Value;
use crate::error::{ErrorKind, Faults, Result};
use crate::plan::{Action, Grid, Operand, Params, Sampler, Step, Venue};
use crate::source::ParamKind;
use crate::text::is_identifier;

pub(super) struct Lowering<'a> {
    pub blueprint: &'a Blueprint,
    pub params: &'a Params,
    /// Resources with faults.
    pub broken: &'a [String],
}

impl Lowering<'_> {
    /// Whether it is a resource or a parameter with faults. What needs it can't be checked.
    pub fn is_broken(&self, name: &str) -> bool {
        self.broken.iter().chain(&self.blueprint.description.broken).any(|broken| broken == name)
    }

    fn is_declared(&self, name: &str) -> bool {
        self.blueprint.resources.contains_key(name)
            || self.params.get(name).is_some()
            || self.is_broken(name)
    }

    pub fn steps(&self, passes: &[PassSpec], faults: &mut Faults) -> Vec<Step> {
        let mut steps = Vec::with_capacity(passes.len());
        for pass in passes {
            let step =
                self.step(pass, faults).map_err(|error| error.with_kind(ErrorKind::Pipeline));
            steps.extend(faults.keep(step).flatten());
        }
        steps
    }

    fn step(&self, pass: &PassSpec, faults: &mut Faults) -> Result<Option<Step>> {
        let action = match &pass.kind {
            Kind::Copy(a, b) if self.is_broken(a) || self.is_broken(b) => None,
            Kind::Swap(a, b) => Some(Action::Swap(a.clone(), b.clone())),
            Kind::Copy(from, to) => Some(Action::Copy { from: from.clone(), to: to.clone() }),
            Kind::Repeat { times, rounds, passes } => {
                let body = self.steps(passes, faults).into();
                Some(Action::Repeat {
                    times: size(times, self.params)? as u64,
                    rounds: rounds.clone(),
                    body,
                })
            }
            Kind::Compute(compute) => self.launch(pass, compute)?,
            Kind::Shade(gl_pass) => {
                let built = self.blueprint.shaders[gl_pass.source].as_ref();
                let shading =
                    built.map_or(Ok(None), |built| self.shading(gl_pass, &built.shader))?;
                shading.map(|shading| Action::Shade(shading.into()))
            }
        };
        let Some(action) = action else { return Ok(None) };
        let venue = match &pass.kind {
            Kind::Compute(compute) => {
                compute.split.clone().map_or(Venue::Any, |lazy| Venue::Host(lazy))
            }
            _ => Venue::Any,
        };
        let step =
            Step { action, label: pass.label.clone(), origin: Some(pass.span.clone()), venue };
        let Some(every) = &pass.every else { return Ok(Some(step)) };
        match size(every, self.params)? as u64 {
            0 => Err(every.expected("1 or more frames")),
            frames => Ok(Some(Action::Every { frames, body: [step].into() }.into())),
        }
    }

    fn launch(&self, pass: &PassSpec, compute: &Compute) -> Result<Option<Action>> {
        let Compute { source, kernel: name, global, local, args, .. } = compute;
        let Some(program) = &self.blueprint.programs[*source] else { return Ok(None) };
        let at = name.as_ref().map_or(&pass.span, |name| &name.span);
        let kernel =
            program.find(name.as_ref().map(Node::text).transpose()?).map_err(|e| e.at(at, ""))?;
        let arg = |node| self.operand(node).map(|operand| Arg(Given::Operand(operand)));
        let given = match args.as_ref().map(|args| (args, args.list())) {
            None => Args::default(),
            Some((_, Ok(list))) => list
                .iter()
                .try_fold(Args::default(), |all, item| arg(item).map(|arg| all.next(arg)))?,
            Some((args, Err(_))) => (args.members()?.iter())
                .try_fold(Args::default(), |all, entry| {
                    arg(&entry.value).map(|arg| all.named(&*entry.key, arg))
                })?,
        };
        let given =
            given.by_position(&kernel.signature).map_err(|e| e.at(&pass.span, "in this pass"))?;
        let operand = |given| match given {
            Some(Given::Operand(operand)) => operand,
            _ => Operand::Implicit,
        };
        let operands: Vec<_> = given.into_iter().map(operand).collect();
        let grid = Grid::new(sizes(global, self.params)?);
        let local = local.as_ref().map(|local| sizes(local, self.params)).transpose()?;
        let needs_broken = operands.iter().zip(&kernel.signature.params).any(|(given, param)| {
            !matches!(param.kind, ParamKind::Pointer(_)) && self.is_broken(given.name(param))
        });
        let grid = local.into_iter().fold(grid, Grid::local);
        Ok((!needs_broken).then(|| Action::Launch { kernel: kernel.clone(), grid, operands }))
    }

    pub fn operand(&self, node: &Node) -> Result<Operand> {
        Ok(match &node.json {
            Json::Text(name) if is_identifier(name) || self.is_declared(name) => {
                Operand::Named(name.as_str().into())
            }
            Json::Text(_) => Operand::Value(Value::Int(integer(node, self.params)?)),
            Json::Object(members) => match &members[..] {
                [Member { key, value, .. }] if key == "local" => {
                    Operand::Local(size(value, self.params)?)
                }
                [Member { key, value, .. }] if key == "sampler" => {
                    Operand::Sampler(sampler(value)?)
                }
                _ => Operand::Value(node.value()?),
            },
            _ => Operand::Value(node.value()?),
        })
    }
}

fn sampler(node: &Node) -> Result<Sampler> {
    let mut faults = Faults::default();
    let fields = node.fields("a sampler", &["filter", "wrap", "normalized"], &mut faults)?;
    faults.finish()?;
    let word = |key, default| fields.get(key).map_or(Ok(default), Node::text);
    let normalized = fields.get("normalized").map_or(Ok(false), Node::flag)?;
    Sampler::from_words(word("filter", "linear")?, word("wrap", "clamp")?, normalized)
        .map_err(|e| e.at(&node.span, ""))
}
