//! A plan in words.

use super::bind::Pass;
use super::command::{Binding, Launch};
use super::gl::{Job, Role, Shade};
use super::lower::lower;
use super::scope::Clock;
use super::{BufferId, Chain, Command, Place, Plan, Resources};
use crate::data::Value;
use crate::source::ParamKind;
use std::fmt::Write;

/// What the engine makes of launches that recur.
pub(crate) struct Tuned<'a> {
    pub chosen: &'a dyn Fn(&Launch) -> Option<String>,
    pub fuses: bool,
}

/// The passes of `plan`, each after the transfers and barriers that it needs. Those that only its
/// first round needs are in brackets. `resources` is left as one round of every loop leaves it.
pub(crate) fn explain(plan: &Plan, resources: &mut Resources, tuned: &Tuned) -> String {
    let (passes, recurs) = match &plan.passes[..] {
        [Pass::Repeat { rounds, body, times }] if rounds.are_frames => (&body[..], *times > 1),
        passes => (passes, false),
    };
    let first = Explainer::round(passes, resources, tuned);
    // By the third round, both buffers of a swap have been everywhere that they go.
    let mut later = resources.clone();
    let steady = [(); 2].map(|()| Explainer::round(passes, &mut later, tuned));
    let mut text = String::new();
    for (line, steady) in first.iter().zip(&steady[1]) {
        let indent = "  ".repeat(line.depth);
        let always = if recurs { &steady.before[..] } else { &line.before };
        for once in line.before.iter().filter(|note| !always.contains(note)) {
            let _ = writeln!(text, "{indent}(first {once})");
        }
        for note in always.iter().chain([&line.text]) {
            let _ = writeln!(text, "{indent}{note}");
        }
    }
    text
}

struct Line {
    depth: usize,
    text: String,
    before: Vec<String>,
}

struct Explainer<'a> {
    resources: &'a mut Resources,
    tuned: &'a Tuned<'a>,
    lines: Vec<Line>,
    /// The launches that the next may be fused with.
    chain: Vec<Command>,
}

/// A pass's title, and what it gets for each of its names.
type Description = (String, Vec<(String, String)>);

impl Explainer<'_> {
    fn round(passes: &[Pass], resources: &mut Resources, tuned: &Tuned) -> Vec<Line> {
        let mut explainer = Explainer { resources, tuned, lines: Vec::new(), chain: Vec::new() };
        explainer.passes(passes, 1);
        explainer.lines
    }

    fn passes(&mut self, passes: &[Pass], depth: usize) {
        for pass in passes {
            let name = |slot| self.resources.name(slot);
            let (text, mut arguments) = match *pass {
                Pass::Launch(ref launch) => self.launch(launch),
                Pass::Shade(ref shade) => self.shade(shade),
                Pass::Swap(a, b) => (format!("swap {} and {}", name(a), name(b)), vec![]),
                Pass::Copy { from, to, .. } => {
                    (format!("copy {} to {}", name(from), name(to)), vec![])
                }
                Pass::Fill { slot, ref value, .. } => {
                    (format!("fill {} with {value}", name(slot)), vec![])
                }
                Pass::Repeat { times, .. } => (format!("repeat {times} times"), vec![]),
                Pass::Every { frames, .. } => (format!("every {frames} frames"), vec![]),
            };
            let mut commands = Vec::new();
            let _ = lower(pass, Clock::default(), self.resources, &mut commands);
            arguments
                .extend(self.tuning(pass, commands.last()).map(|note| ("(tuned)".into(), note)));
            let before = self.preparations(pass, commands);
            self.lines.push(Line { depth, text, before });
            let width = arguments.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
            self.lines.extend(arguments.into_iter().map(|(name, what)| Line {
                depth: depth + 2,
                text: format!("{name:width$}  {what}"),
                before: Vec::new(),
            }));
            if let Pass::Repeat { body, .. } | Pass::Every { body, .. } = pass {
                self.passes(body, depth + 1);
                self.chain.clear();
            }
        }
    }

    fn tuning(&mut self, pass: &Pass, command: Option<&Command>) -> Option<String> {
        let (Pass::Launch(launch), Some(command)) = (pass, command) else {
            self.chain.retain(|_| matches!(pass, Pass::Swap(..)));
            return None;
        };
        self.chain.push(command.clone());
        let len = self.chain.len();
        if Chain::starting(&self.chain)
            .is_some_and(|chain| self.tuned.fuses && chain.calls.len() == len)
        {
            return Some("in a long run, fused with the launch before it".into());
        }
        self.chain.drain(..len - 1);
        (self.tuned.chosen)(launch)
    }

    fn preparations(&mut self, pass: &Pass, mut commands: Vec<Command>) -> Vec<String> {
        self.resources.hazards.guard(&mut commands);
        let name = |buffer: BufferId| self.resources.name_of(buffer);
        let describe = |place| match place {
            Place::Host => "the host".into(),
            Place::Device(driver) => driver.to_string(),
            Place::Image(..) => "an image".to_string(),
            Place::Texture(_) | Place::Sampled(..) => "a texture".to_string(),
        };
        let note = |command| match command {
            Command::Move { buffer, from, to, .. } => {
                Some(format!("move {} from {} to {}", name(buffer), describe(from), describe(to)))
            }
            Command::Fill { buffer, .. } if !matches!(pass, Pass::Fill { .. }) => {
                Some(format!("zero {}", name(buffer)))
            }
            Command::Barrier(barriers) => Some(format!("barrier for {barriers}")),
            _ => None,
        };
        commands.into_iter().filter_map(note).collect()
    }

    fn launch(&self, launch: &Launch) -> Description {
        let signature = &launch.kernel.signature;
        let arguments = launch.bindings.iter().zip(&signature.params).map(|(binding, param)| {
            let what = match (binding, &param.kind) {
                (&Binding::Buffer { slot, may_write, .. }, _) => {
                    format!(
                        "{} {}",
                        if may_write { "updates" } else { "reads" },
                        self.resources.name(slot)
                    )
                }
                (Binding::Bytes(bytes), ParamKind::Value(dtype)) => Value::show(bytes, dtype),
                (Binding::Local { bytes }, _) => format!("{bytes} bytes of local memory"),
                (Binding::Sampler(sampler), _) => format!("{sampler:?}"),
                _ => COUNTS.into(),
            };
            (param.name.clone(), what)
        });
        let (name, driver, geometry) = (&signature.name, launch.driver, launch.geometry);
        (
            titled(launch.label.as_deref(), format!("{name} on {driver}, {geometry}")),
            arguments.collect(),
        )
    }

    fn shade(&self, shade: &Shade) -> Description {
        let shader = &shade.shader;
        let uses = shade.uses.iter().map(|used| {
            let verb = match used.role {
                Role::Sampler { .. } => "samples",
                Role::Target { is_replaced: true } => "replaces",
                ref role if role.may_write() => "updates",
                _ => "reads",
            };
            (used.name.clone(), format!("{verb} {}", self.resources.name(used.slot)))
        });
        let uniforms =
            shade.uniforms.iter().zip(&shader.interface.uniforms).map(|(binding, uniform)| {
                let what = match binding {
                    Binding::Bytes(_) if uniform.gl_type.columns > 1 => uniform.type_name(),
                    Binding::Bytes(bytes) => Value::show(bytes, &uniform.dtype()),
                    _ => COUNTS.into(),
                };
                (uniform.name.clone(), what)
            });
        let work = match shade.job {
            Job::Dispatch([x, y, z]) => format!("{x} x {y} x {z} groups"),
            Job::Draw { size: [width, height], .. } if shader.stores_targets => {
                format!("{width} x {height}, as a compute shader")
            }
            Job::Draw { size: [width, height], count, instances, .. } => {
                let why = shader
                    .why_not_compute
                    .as_ref()
                    .map(|why| format!("; not as a compute shader, because {why}"));
                let times = if instances == 1 { String::new() } else { format!("{instances} x ") };
                format!(
                    "{times}{count} vertices into {width} x {height}{}",
                    why.unwrap_or_default()
                )
            }
        };
        let title = format!("{} on OpenGL, {work}", shader.name);
        (titled(shade.label.as_deref(), title), uses.chain(uniforms).collect())
    }
}

const COUNTS: &str = "counts with the loop";

fn titled(label: Option<&str>, title: String) -> String {
    label.map_or_else(|| title.clone(), |label| format!("{label}: {title}"))
}
