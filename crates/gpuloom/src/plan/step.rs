//! Work as the front doors describe it: by name, and not yet checked.

use super::gl::Shading;
use super::{Grid, Kernel, Venue};
use crate::data::{DType, Value};
use crate::error::{Error, Result, choose};
use crate::source::Param;
use crate::text::Span;
use indexmap::IndexMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

pub(crate) type Name = Arc<str>;

#[derive(Clone)]
pub(crate) struct Step {
    pub action: Action,
    /// The `name` of a pipeline's pass.
    pub label: Option<Name>,
    /// Where a pipeline file describes it.
    pub origin: Option<Span>,
    pub venue: Venue,
}

#[derive(Clone)]
pub(crate) enum Action {
    /// With an operand for each parameter.
    Launch {
        kernel: Arc<Kernel>,
        grid: Grid,
        operands: Vec<Operand>,
    },
    Shade(Arc<Shading>),
    Swap(Name, Name),
    Copy {
        from: Name,
        to: Name,
    },
    Fill(Name, Value),
    Repeat {
        times: u64,
        rounds: Arc<Rounds>,
        body: Arc<[Step]>,
    },
    /// Runs in frames 0, `frames`, 2 * `frames`, ...
    Every {
        frames: u64,
        body: Arc<[Step]>,
    },
}

impl From<Action> for Step {
    fn from(action: Action) -> Step {
        Step { action, label: None, origin: None, venue: Venue::Any }
    }
}

impl Step {
    /// Visits the steps within loops too.
    pub fn for_each<'a>(steps: &'a [Step], visit: &mut dyn FnMut(&'a Step)) {
        for step in steps {
            visit(step);
            if let Action::Repeat { body, .. } | Action::Every { body, .. } = &step.action {
                Step::for_each(body, visit);
            }
        }
    }

    pub fn for_each_kernel<'a>(steps: &'a [Step], visit: &mut dyn FnMut(&'a Arc<Kernel>)) {
        Step::for_each(steps, &mut |step| {
            if let Action::Launch { kernel, .. } = &step.action {
                visit(kernel);
            }
        });
    }

    /// Adds the pass that this step came from to an error.
    pub fn blame(&self, error: Error) -> Error {
        let label =
            self.label.as_ref().map_or("in this pass".into(), |name| format!("in pass `{name}`"));
        error.at_any(self.origin.as_ref(), label)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Operand {
    /// The buffer or value that has the parameter's own name.
    Implicit,
    Named(Name),
    /// A buffer whose bytes are taken as another type.
    Viewed(Name, DType),
    Value(Value),
    Local(usize),
    Sampler(Sampler),
}

impl Operand {
    /// The name that it refers to, if it refers to one.
    pub fn name<'a>(&'a self, param: &'a Param) -> &'a str {
        match self {
            Operand::Named(name) | Operand::Viewed(name, _) => name,
            _ => &param.name,
        }
    }
}

/// What a loop remembers from one run to the next.
#[derive(Debug, Default)]
pub(crate) struct Rounds {
    /// Whether its rounds are a pipeline's frames.
    pub are_frames: bool,
    /// Within it, `iStep` stays that of the loop around it.
    pub(super) is_unseen: bool,
    /// A buffer whose first number is read before each round; zero ends the loop.
    pub(super) condition: Option<Name>,
    done: AtomicU64,
    is_within: AtomicBool,
    /// The batch size that suited its kernels last time.
    pub batch: AtomicUsize,
}

impl Rounds {
    pub fn frames() -> Self {
        Self { are_frames: true, ..Self::default() }
    }

    /// For a loop that is gpuloom's own.
    pub fn unseen(condition: Option<Name>) -> Self {
        Self { is_unseen: true, condition, ..Self::default() }
    }

    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    pub fn set_done(&self, rounds: u64) {
        self.done.store(rounds, Relaxed);
        self.is_within.store(false, Relaxed);
    }

    /// Whether a round has been begun, and not ended.
    pub fn is_within_one(&self) -> bool {
        self.is_within.load(Relaxed)
    }

    pub fn begin_one(&self) {
        self.is_within.store(true, Relaxed);
    }

    /// Only the engine that runs the loop counts, so this needs no atomic addition.
    pub(super) fn count_one(&self) {
        self.set_done(self.done() + 1);
    }
}

/// Values by name, for the kernel parameters of the same names.
#[derive(Debug, Clone, Default)]
pub struct Params(IndexMap<String, Value, rustc_hash::FxBuildHasher>);

impl Params {
    /// Sets a value, and returns `self` so that calls can be chained.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> &mut Self {
        match self.0.get_mut(name) {
            Some(old) => *old = value.into(),
            None => drop(self.0.insert(name.into(), value.into())),
        }
        self
    }

    /// The value of `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// Takes a value away.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        self.0.shift_remove(name)
    }

    /// Every name with its value, in the order in which they were first set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

/// The argument for a `__local` pointer: this many elements for each work-group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Local(pub usize);

/// The argument for a `sampler_t`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Sampler {
    /// What a position between texels reads.
    pub filter: Filter,
    /// What a position outside the image reads.
    pub wrap: Wrap,
    /// Whether coordinates run from 0 to 1 rather than count texels.
    pub normalized: bool,
}

/// What a position between texels reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum Filter {
    /// A blend of the texels around it.
    #[default]
    Linear,
    /// The nearest texel.
    Nearest,
}

/// What a position outside an image reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum Wrap {
    /// The texel at the edge.
    #[default]
    Clamp,
    /// The image, tiled. Needs normalized coordinates.
    Repeat,
    /// The image, tiled with every other copy mirrored. Needs normalized coordinates.
    Mirror,
}

impl Sampler {
    /// A sampler from the words `linear` or `nearest`, and `clamp`, `repeat` or `mirror`.
    pub fn from_words(filter: &str, wrap: &str, normalized: bool) -> Result<Sampler> {
        let filters = [("linear", Filter::Linear), ("nearest", Filter::Nearest)];
        let wraps = [("clamp", Wrap::Clamp), ("repeat", Wrap::Repeat), ("mirror", Wrap::Mirror)];
        let (filter, wrap) = (
            choose("a sampler has no filter", filter, &filters)?,
            choose("a sampler has no wrap", wrap, &wraps)?,
        );
        Ok(Sampler { filter, wrap, normalized })
    }
}
