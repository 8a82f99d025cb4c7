//! A plan in words.

use super::bind::Pass;
use super::command::{Binding, Launch};
use super::{Command, Place, Plan, Resources};
use crate::data::Value;
use crate::source::ParamKind;
use std::fmt::Write;

/// The passes of `plan`, each after the transfers that its first run needs. `resources` is left as
/// one round of every loop leaves it.
pub(crate) fn explain(plan: &Plan, resources: &mut Resources) -> String {
    let mut explainer = Explainer { resources, text: String::new() };
    match &plan.passes[..] {
        [Pass::Repeat { rounds, body, .. }] if rounds.are_frames => explainer.passes(body, 1),
        passes => explainer.passes(passes, 1),
    }
    explainer.text
}

struct Explainer<'a> {
    resources: &'a mut Resources,
    text: String,
}

impl Explainer<'_> {
    fn line(&mut self, depth: usize, line: &str) {
        let _ = writeln!(self.text, "{}{line}", "  ".repeat(depth));
    }

    fn passes(&mut self, passes: &[Pass], depth: usize) {
        for pass in passes {
            let name = |slot| self.resources.name(slot);
            match *pass {
                Pass::Launch(ref launch) => self.launch(launch, depth),
                Pass::Swap(a, b) => {
                    self.line(depth, &format!("swap {} and {}", name(a), name(b)));
                    self.resources.swap(a, b);
                }
                Pass::Copy { driver, from, to } => {
                    let line = format!("copy {} to {}", name(from), name(to));
                    self.bring(from, Place::Device(driver), depth);
                    self.line(depth, &line);
                    self.written(to, Place::Device(driver));
                }
                Pass::Fill { driver, slot, ref value } => {
                    self.line(depth, &format!("fill {} with {value}", name(slot)));
                    self.written(slot, Place::Device(driver));
                }
                Pass::Repeat { times, ref body, .. } => {
                    self.line(depth, &format!("repeat {times} times"));
                    self.passes(body, depth + 1);
                }
                Pass::Every { frames, ref body } => {
                    self.line(depth, &format!("every {frames} frames"));
                    self.passes(body, depth + 1);
                }
            }
        }
    }

    fn launch(&mut self, launch: &Launch, depth: usize) {
        let signature = &launch.kernel.signature;
        let mut arguments = Vec::new();
        for (binding, param) in launch.bindings.iter().zip(&signature.params) {
            let what = match (binding, &param.kind) {
                (&Binding::Buffer { slot, place, may_write }, _) => {
                    self.bring(slot, place, depth);
                    let verb = if may_write { "updates" } else { "reads" };
                    format!("{verb} {}", self.resources.name(slot))
                }
                (Binding::Bytes(bytes), ParamKind::Value(dtype)) => Value::show(bytes, dtype),
                (Binding::Local { bytes }, _) => format!("{bytes} bytes of local memory"),
                (Binding::Sampler(sampler), _) => format!("{sampler:?}"),
                _ => "counts with the loop".into(),
            };
            arguments.push((&param.name, what));
        }
        let label = launch.label.as_ref().map(|label| format!("{label}: ")).unwrap_or_default();
        let (name, driver, geometry) = (&signature.name, launch.driver, launch.geometry);
        self.line(depth, &format!("{label}{name} on {driver}, {geometry}"));
        let width = arguments.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, what) in arguments {
            self.line(depth + 2, &format!("{name:width$}  {what}"));
        }
        for binding in &launch.bindings {
            if let Binding::Buffer { slot, place, may_write: true } = *binding {
                self.written(slot, place);
            }
        }
    }

    fn written(&mut self, slot: super::Slot, place: Place) {
        let buffer = self.resources.buffer(slot);
        self.resources[buffer].written_at(place);
    }

    fn bring(&mut self, slot: super::Slot, place: Place, depth: usize) {
        let (buffer, mut commands) = (self.resources.buffer(slot), Vec::new());
        self.resources[buffer].make_current(buffer, place, &mut commands);
        let name = self.resources.name(slot).clone();
        let describe = |place| match place {
            Place::Host => "the host".into(),
            Place::Device(driver) => driver.to_string(),
            Place::Image(..) => "an image".to_string(),
        };
        for command in commands {
            let what = match command {
                Command::Move { from, to, .. } => {
                    format!("move {name} from {} to {}", describe(from), describe(to))
                }
                _ => format!("zero {name}"),
            };
            self.line(depth, &format!("(first {what})"));
        }
    }
}
