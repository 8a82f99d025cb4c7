//! A pipeline's passes: as the file has them, and as steps for the current parameters.

use super::folders::Folders;
use super::json::{Fields, Json, Member, Node};
use super::parameters::{integer, size, sizes};
use super::programs::{self, Sources};
use crate::args::{Arg, Args, Given};
use crate::data::Value;
use crate::engine::Program;
use crate::error::{Error, ErrorKind, Faults, Result};
use crate::plan::{Action, Grid, Name, Operand, Params, Rounds, Sampler, Step};
use crate::source::ParamKind;
use crate::text::{Span, is_identifier};
use crate::workspace::MAX_LOOP_DEPTH;
use std::sync::Arc;

pub(super) struct PassSpec {
    span: Span,
    label: Option<Name>,
    every: Option<Node>,
    kind: Kind,
}

enum Kind {
    Compute {
        source: usize,
        kernel: Option<Node>,
        global: Node,
        local: Option<Node>,
        args: Vec<Member>,
    },
    Swap(Name, Name),
    Copy(Name, Name),
    Repeat {
        times: Node,
        rounds: Arc<Rounds>,
        passes: Vec<PassSpec>,
    },
}

pub(super) struct Reader<'a> {
    pub folders: &'a Folders,
    pub sources: &'a mut Sources,
    pub faults: &'a mut Faults,
}

/// The error for a part of the format that needs OpenGL or several devices.
pub(super) fn unavailable(what: &str, span: &Span) -> Error {
    Error::pipeline(format!("this version of gpuloom has no {what}")).at(span, "")
}

impl Reader<'_> {
    /// Passes with faults are left out.
    pub fn passes(&mut self, list: Option<&Node>, depth: usize) -> Vec<PassSpec> {
        let nodes = list.and_then(|list| self.faults.keep(list.list())).unwrap_or_default();
        let mut passes = Vec::new();
        for node in nodes {
            let pass = self.pass(node, depth);
            passes.extend(self.faults.keep(pass));
        }
        passes
    }

    fn pass(&mut self, node: &Node, depth: usize) -> Result<PassSpec> {
        if node.list().is_ok() {
            return Err(unavailable("OpenGL passes", &node.span));
        }
        let type_node = node.fields("a pass", &[], &mut Faults::default())?.need("type")?;
        let type_name = type_node.text()?;
        let own_keys = match type_name {
            "compute_cl" => {
                [&["kernel", "global", "local", "args", "split"], &programs::KEYS[..]].concat()
            }
            "swap" => vec!["between"],
            "copy" => vec!["from", "to"],
            "repeat" => vec!["times", "passes"],
            "compute_gl" | "render" => return Err(unavailable("OpenGL passes", &type_node.span)),
            _ => {
                let unknown = Error::pipeline(format!("there is no pass of type `{type_name}`"));
                return Err(unknown
                    .at(&type_node.span, "")
                    .suggest(type_name, ["compute_cl", "swap", "copy", "repeat"]));
            }
        };
        let (what, keys) =
            (format!("a `{type_name}` pass"), [&["type", "name", "every"], &own_keys[..]].concat());
        let fields = node.fields(&what, &keys, self.faults)?;
        let name = |node: &Node| node.text().map(Name::from);
        let kind = match type_name {
            "compute_cl" => self.compute(&fields)?,
            "swap" => match fields.need("between")? {
                Node { json: Json::List(names), .. } if names.len() == 2 => {
                    Kind::Swap(name(&names[0])?, name(&names[1])?)
                }
                other => return Err(other.expected("a list of two buffers")),
            },
            "copy" => Kind::Copy(name(fields.need("from")?)?, name(fields.need("to")?)?),
            _ if depth >= MAX_LOOP_DEPTH => {
                return Err(Error::pipeline(format!("loops nest more than {MAX_LOOP_DEPTH} deep"))
                    .at(&node.span, ""));
            }
            _ => Kind::Repeat {
                times: fields.need("times")?.clone(),
                rounds: Arc::default(),
                passes: self.passes(Some(fields.need("passes")?), depth + 1),
            },
        };
        let label = fields.get("name").map(name).transpose()?;
        Ok(PassSpec { span: node.span.clone(), label, every: fields.get("every").cloned(), kind })
    }

    fn compute(&mut self, fields: &Fields) -> Result<Kind> {
        if let Some(split) =
            fields.get("split").filter(|node| !matches!(node.json, Json::Bool(false)))
        {
            return Err(unavailable("passes that are split among devices", &split.span));
        }
        Ok(Kind::Compute {
            source: self.sources.add(fields, self.folders)?,
            kernel: fields.get("kernel").cloned(),
            global: fields.need("global")?.clone(),
            local: fields.get("local").cloned(),
            args: fields.entries("args")?.to_vec(),
        })
    }
}

pub(super) struct Lowering<'a> {
    /// By source; `None` for one that failed to build.
    pub programs: &'a [Option<Program>],
    pub params: &'a Params,
    /// Buffers and parameters with faults. What can't be checked without them is skipped.
    pub broken: &'a [String],
    pub faults: &'a mut Faults,
}

impl Lowering<'_> {
    pub fn steps(&mut self, passes: &[PassSpec]) -> Vec<Step> {
        let mut steps = Vec::with_capacity(passes.len());
        for pass in passes {
            let step = self.step(pass).map_err(|error| error.with_kind(ErrorKind::Pipeline));
            steps.extend(self.faults.keep(step).flatten());
        }
        steps
    }

    fn step(&mut self, pass: &PassSpec) -> Result<Option<Step>> {
        let is_broken = |name: &str| self.broken.iter().any(|broken| broken == name);
        let action = match &pass.kind {
            Kind::Copy(a, b) if is_broken(a) || is_broken(b) => return Ok(None),
            Kind::Swap(a, b) => Action::Swap(a.clone(), b.clone()),
            Kind::Copy(from, to) => Action::Copy { from: from.clone(), to: to.clone() },
            Kind::Repeat { times, rounds, passes } => {
                let body = self.steps(passes).into();
                Action::Repeat {
                    times: size(times, self.params)? as u64,
                    rounds: rounds.clone(),
                    body,
                }
            }
            Kind::Compute { source, kernel: name, global, local, args } => {
                let Some(program) = &self.programs[*source] else { return Ok(None) };
                let at = name.as_ref().map_or(&pass.span, |name| &name.span);
                let kernel = program
                    .find(name.as_ref().map(Node::text).transpose()?)
                    .map_err(|e| e.at(at, ""))?;
                let given = args.iter().try_fold(Args::default(), |all, arg| {
                    self.operand(&arg.value)
                        .map(|operand| all.named(&*arg.key, Arg(Given::Operand(operand))))
                })?;
                let given = given
                    .by_position(&kernel.signature)
                    .map_err(|e| e.at(&pass.span, "in this pass"))?;
                let operand = |given| {
                    if let Some(Given::Operand(operand)) = given {
                        operand
                    } else {
                        Operand::Implicit
                    }
                };
                let operands: Vec<_> = given.into_iter().map(operand).collect();
                let grid = Grid::new(sizes(global, self.params)?);
                let local = local.as_ref().map(|local| sizes(local, self.params)).transpose()?;
                if operands.iter().zip(&kernel.signature.params).any(|(given, param)| {
                    !matches!(param.kind, ParamKind::Pointer(_)) && is_broken(given.name(param))
                }) {
                    return Ok(None);
                }
                Action::Launch {
                    kernel: kernel.clone(),
                    grid: local.into_iter().fold(grid, Grid::local),
                    operands,
                }
            }
        };
        let step = Step { action, label: pass.label.clone(), origin: Some(pass.span.clone()) };
        let Some(every) = &pass.every else { return Ok(Some(step)) };
        match size(every, self.params)? as u64 {
            0 => Err(every.expected("1 or more frames")),
            frames => Ok(Some(Action::Every { frames, body: [step].into() }.into())),
        }
    }

    fn operand(&self, node: &Node) -> Result<Operand> {
        Ok(match &node.json {
            Json::Text(name)
                if is_identifier(name) || !name.contains(|c| "+-*/%()".contains(c)) =>
            {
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
    let normalized = match fields.get("normalized") {
        None => false,
        Some(Node { json: Json::Bool(flag), .. }) => *flag,
        Some(other) => return Err(other.expected("true or false")),
    };
    Sampler::from_words(word("filter", "linear")?, word("wrap", "clamp")?, normalized)
        .map_err(|e| e.at(&node.span, ""))
}
