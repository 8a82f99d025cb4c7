//! A pipeline's passes, as the file has them.

use super::folders::Folders;
use super::gl_passes::{self, GlPass};
use super::json::{Fields, Json, Node};
use super::meshes::Meshes;
use super::programs::{self, Sources};
use super::short_forms;
use crate::error::{Error, Faults, Result};
use crate::plan::{Name, Rounds};
use crate::text::Span;
use crate::workspace::MAX_LOOP_DEPTH;
use std::sync::Arc;

const TYPES: [&str; 6] = ["compute_cl", "compute_gl", "render", "swap", "copy", "repeat"];

pub(super) struct PassSpec {
    pub span: Span,
    pub label: Option<Name>,
    pub every: Option<Node>,
    pub kind: Kind,
}

pub(super) enum Kind {
    Compute(Box<Compute>),
    Shade(Box<GlPass>),
    Swap(Name, Name),
    Copy(Name, Name),
    Repeat { times: Node, rounds: Arc<Rounds>, passes: Vec<PassSpec> },
}

pub(super) struct Compute {
    pub source: usize,
    pub split: Option<Arc<super::splitting::Lazy>>,
    pub kernel: Option<Node>,
    pub global: Node,
    pub local: Option<Node>,
    pub args: Option<Node>,
}

pub(super) struct Reader<'a> {
    pub folders: &'a Folders,
    pub sources: &'a mut Sources,
    pub meshes: &'a mut Meshes,
    /// What passes render to, in their order.
    pub targets: &'a mut Vec<Name>,
    /// Every loop's count, in their order.
    pub loops: &'a mut Vec<Arc<Rounds>>,
    pub faults: &'a mut Faults,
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
        let lengthened =
            node.list().ok().map(|items| short_forms::lengthen(node, items)).transpose()?;
        let node = lengthened.as_ref().unwrap_or(node);
        let type_node = node.fields("a pass", &[], &mut Faults::default())?.need("type")?;
        let type_name = type_node.text()?;
        let own_keys = match type_name {
            "compute_cl" => {
                [&["kernel", "global", "local", "args", "split"], &programs::KEYS[..]].concat()
            }
            "swap" => vec!["between"],
            "copy" => vec!["from", "to"],
            "repeat" => vec!["times", "passes"],
            "compute_gl" | "render" => {
                [&gl_passes::keys(type_name != "render"), &programs::KEYS[..]].concat()
            }
            _ => {
                let unknown = Error::pipeline(format!("there is no pass of type `{type_name}`"));
                return Err(unknown.at(&type_node.span, "").suggest(type_name, TYPES));
            }
        };
        let (what, keys) =
            (format!("a `{type_name}` pass"), [&["type", "name", "every"], &own_keys[..]].concat());
        let fields = node.fields(&what, &keys, self.faults)?;
        let name = |node: &Node| node.text().map(Name::from);
        let kind = match type_name {
            "compute_cl" => self.compute(&fields)?,
            "compute_gl" | "render" => Kind::Shade(
                self.gl_pass(&fields, type_name != "render", lengthened.is_some())?.into(),
            ),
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
            _ => {
                let (times, rounds) = (fields.need("times")?.clone(), Arc::<Rounds>::default());
                self.loops.push(rounds.clone());
                Kind::Repeat {
                    times,
                    rounds,
                    passes: self.passes(Some(fields.need("passes")?), depth + 1),
                }
            }
        };
        let label = fields.get("name").map(name).transpose()?;
        Ok(PassSpec { span: node.span.clone(), label, every: fields.get("every").cloned(), kind })
    }

    fn compute(&mut self, fields: &Fields) -> Result<Kind> {
        Ok(Kind::Compute(Box::new(Compute {
            split: fields.get("split").map_or(Ok(false), Node::flag)?.then(Arc::default),
            source: self.sources.add(fields, self.folders)?,
            kernel: fields.get("kernel").cloned(),
            global: fields.need("global")?.clone(),
            local: fields.get("local").cloned(),
            args: fields.get("args").cloned(),
        })))
    }
}
