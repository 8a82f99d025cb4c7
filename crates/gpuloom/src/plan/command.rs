//! What a backend is asked to do. Everything here has been checked.

use super::gl::{Barriers, Invocation};
use super::{BufferId, Driver, Geometry, Grid, Kernel, Limits, Name, Place, Sampler, Slot};
use crate::data::{Bytes, DType, Mismatch, Scalar, Value};
use crate::error::Result;
use crate::source::Param;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

#[derive(Debug, Clone)]
pub(crate) enum Command {
    Launch(Call),
    Shade(Invocation),
    Barrier(Barriers),
    /// Each end is a buffer and an offset in it.
    Copy {
        driver: Driver,
        from: (BufferId, usize),
        to: (BufferId, usize),
        bytes: usize,
    },
    /// Between two textures of one format.
    CopyTexture {
        from: BufferId,
        to: BufferId,
        place: Place,
    },
    Fill {
        driver: Driver,
        buffer: BufferId,
        offset: usize,
        bytes: usize,
        pattern: Pattern,
    },
    /// Brings a buffer's contents to a place where they are stale.
    Move {
        buffer: BufferId,
        from: Place,
        to: Place,
        bytes: usize,
    },
}

impl Command {
    /// The driver that can carry it out alone, if one can.
    pub fn driver(&self) -> Option<Driver> {
        match self {
            Command::Launch(call) => Some(call.launch.driver),
            Command::Shade(_) | Command::Barrier(_) | Command::CopyTexture { .. } => {
                Some(Driver::OpenGl)
            }
            Command::Copy { driver, .. } | Command::Fill { driver, .. } => Some(*driver),
            Command::Move { from, to, .. } => {
                from.driver().filter(|_| from.driver() == to.driver())
            }
        }
    }

    /// How many commands it stands for, so that progress counts passes as they were written.
    pub fn weight(&self) -> usize {
        if let Command::Launch(call) = self { call.launch.weight } else { 1 }
    }

    /// What to call it, if it is one of the user's passes.
    pub fn pass_name(&self) -> Option<&str> {
        match self {
            Command::Launch(Call { launch, .. }) => Some(launch.name()),
            Command::Shade(Invocation { shade, .. }) => {
                Some(shade.label.as_deref().unwrap_or(&shade.shader.name))
            }
            _ => None,
        }
    }

    /// The resources that it names, if it is one of the user's passes.
    pub fn accesses(&self) -> Vec<Access<'_>> {
        match self {
            Command::Launch(Call { launch, buffers, .. }) => {
                let (params, mut buffers) = (&launch.kernel.signature.params, buffers.iter());
                let access = |(binding, param)| {
                    let &Binding::Buffer { slot, place, may_write } = binding else { return None };
                    Some(Access {
                        slot,
                        buffer: *buffers.next()?,
                        place,
                        may_write,
                        param: Some(param),
                    })
                };
                launch.bindings.iter().zip(params).filter_map(access).collect()
            }
            Command::Shade(Invocation { shade, buffers, .. }) => (shade.uses.iter().zip(buffers))
                .map(|(used, &(buffer, _))| Access {
                    slot: used.slot,
                    buffer,
                    place: used.place,
                    may_write: used.role.may_write(),
                    param: None,
                })
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// A resource in one round of a pass.
pub(crate) struct Access<'a> {
    pub slot: Slot,
    pub buffer: BufferId,
    pub place: Place,
    pub may_write: bool,
    /// `None` for a shader.
    pub param: Option<&'a Param>,
}

/// One, two or four bytes to repeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    /// The pattern, repeated to fill four bytes.
    pub word: [u8; 4],
    pub width: usize,
}

impl Pattern {
    pub fn new(bytes: &[u8]) -> Pattern {
        Pattern { word: std::array::from_fn(|i| bytes[i % bytes.len()]), width: bytes.len() }
    }

    pub fn zero(bytes: usize) -> Pattern {
        Pattern { word: [0; 4], width: if bytes.is_multiple_of(4) { 4 } else { 1 } }
    }
}

/// The part of a launch that is the same in every round of a loop.
#[derive(Clone)]
pub(crate) struct Launch {
    pub kernel: Arc<Kernel>,
    pub driver: Driver,
    pub geometry: Geometry,
    pub(super) bindings: Vec<Binding>,
    pub(super) label: Option<Name>,
    /// How many of the user's launches it does.
    pub(super) weight: usize,
}

impl Launch {
    pub fn limits(&self) -> Result<&Limits> {
        self.kernel.limits(self.driver)
    }

    pub fn name(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.kernel.signature.name)
    }
}

#[derive(Debug, Clone)]
pub(super) enum Binding {
    Buffer { slot: Slot, place: Place, may_write: bool },
    Bytes(Bytes),
    Counter(Counter, Scalar),
    Local { bytes: usize },
    Sampler(Sampler),
}

/// A value that changes as loops run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Counter {
    Step,
    Frame,
    Time,
}

impl Counter {
    pub fn binding(self, dtype: &DType) -> Result<Binding, Mismatch> {
        match dtype {
            DType::Scalar(scalar) if scalar.is_float() || self != Counter::Time => {
                Ok(Binding::Counter(self, *scalar))
            }
            _ if self == Counter::Time => Err("given the time in seconds".into()),
            _ => Err("given a count".into()),
        }
    }
}

/// One round's launch.
#[derive(Clone)]
pub(crate) struct Call {
    pub launch: Arc<Launch>,
    /// What is in each buffer binding's slot this round.
    pub(super) buffers: SmallVec<BufferId, 8>,
    /// Each counter binding's value.
    pub(super) counts: SmallVec<Bytes, 1>,
    /// It may run beside the launch before it, and beside all that that one may.
    pub overlaps: bool,
}

pub(crate) enum Argument<'a> {
    Buffer(BufferId, Place),
    Bytes(&'a [u8]),
    Local { bytes: usize },
    Sampler(Sampler),
}

impl Call {
    /// A launch of the engine's own, whose kernel takes buffers 0, 1, ... and then `ulong`s.
    pub fn on_numbered_buffers(
        kernel: &Arc<Kernel>,
        driver: Driver,
        grid: &Grid,
        buffers: u32,
        numbers: &[usize],
    ) -> Result<Call> {
        let geometry = Geometry::new(grid, &kernel.signature, kernel.limits(driver)?)?;
        let pointer = |_| Binding::Buffer {
            slot: Slot::default(),
            place: Place::Device(driver),
            may_write: true,
        };
        let number = |&number: &usize| Binding::Bytes((number as u64).to_ne_bytes()[..].into());
        let bindings = (0..buffers).map(pointer).chain(numbers.iter().map(number)).collect();
        let launch =
            Launch { kernel: kernel.clone(), driver, geometry, bindings, label: None, weight: 1 };
        Ok(Call {
            launch: launch.into(),
            buffers: (0..buffers).map(BufferId).collect(),
            counts: SmallVec::new(),
            overlaps: false,
        })
    }

    /// The same work in other groups, or by a `variant` of the kernel.
    pub fn reshaped(&self, variant: Option<&Arc<Kernel>>, geometry: Geometry) -> Call {
        match variant {
            Some(variant) => Call::through(variant, geometry, &[self]),
            None => Call {
                launch: Launch { geometry, ..(*self.launch).clone() }.into(),
                ..self.clone()
            },
        }
    }

    /// The work of `calls` by a variant, which takes all their arguments and then a zero.
    pub fn through(variant: &Arc<Kernel>, geometry: Geometry, calls: &[&Call]) -> Call {
        let bindings = calls.iter().flat_map(|call| &call.launch.bindings).cloned();
        let names: Vec<_> = calls.iter().map(|call| call.launch.name()).collect();
        let launch = Launch {
            kernel: variant.clone(),
            driver: calls[0].launch.driver,
            geometry,
            bindings: bindings.chain([Binding::Bytes([0; 4][..].into())]).collect(),
            label: Some(names.join(" + ").as_str().into()),
            weight: calls.len(),
        };
        Call::joined(&launch.into(), calls.iter().copied())
    }

    /// Another round of a launch from [`Call::through`].
    pub fn joined<'a>(launch: &Arc<Launch>, calls: impl Iterator<Item = &'a Call>) -> Call {
        let mut all = Call::of(launch);
        for call in calls {
            all.buffers.extend_from_slice_copy(&call.buffers);
            all.counts.extend(call.counts.iter().cloned());
        }
        all
    }

    /// Without its buffers and counts.
    pub(super) fn of(launch: &Arc<Launch>) -> Call {
        Call {
            launch: launch.clone(),
            buffers: <_>::default(),
            counts: <_>::default(),
            overlaps: false,
        }
    }

    /// Whether the two are rounds of one launch with the same buffers.
    pub fn is_like(&self, other: &Call) -> bool {
        Arc::ptr_eq(&self.launch, &other.launch) && self.buffers.iter().eq(&other.buffers)
    }

    /// Each buffer, with the parameter that takes it.
    pub fn pointers(&self) -> impl Iterator<Item = (BufferId, &Param)> + Clone {
        let params = self.launch.kernel.signature.params.iter();
        self.buffers.iter().copied().zip(params.filter(|param| param.takes_buffer()))
    }

    /// The pairs of parameters through which one of the two may see or undo the other's writes.
    pub(super) fn hazards<'a>(&'a self, other: &'a Call) -> impl Iterator<Item = [&'a Param; 2]> {
        self.pointers().flat_map(|(buffer, ours)| {
            let clashes = move |&(same, theirs): &(_, &Param)| {
                same == buffer && (ours.may_write || theirs.may_write)
            };
            other.pointers().filter(clashes).map(move |(_, theirs)| [ours, theirs])
        })
    }

    /// For each parameter, its value if that is an integer which no loop counts up.
    pub fn integers(&self) -> impl Iterator<Item = Option<i128>> {
        let given = self.launch.bindings.iter().zip(&self.launch.kernel.signature.params);
        given.map(|(binding, param)| match (binding, param.element()) {
            (Binding::Bytes(bytes), Some(dtype @ DType::Scalar(scalar))) if !scalar.is_float() => {
                match Value::decode(bytes, dtype, false) {
                    Value::Int(value) => Some(value),
                    _ => None,
                }
            }
            _ => None,
        })
    }

    pub fn arguments(&self) -> impl Iterator<Item = Argument<'_>> {
        let (mut buffers, mut counts) = (self.buffers.iter(), self.counts.iter());
        self.launch.bindings.iter().map_while(move |binding| {
            Some(match binding {
                Binding::Buffer { place, .. } => Argument::Buffer(*buffers.next()?, *place),
                Binding::Bytes(bytes) => Argument::Bytes(bytes),
                Binding::Counter(..) => Argument::Bytes(counts.next()?),
                Binding::Local { bytes } => Argument::Local { bytes: *bytes },
                Binding::Sampler(sampler) => Argument::Sampler(*sampler),
            })
        })
    }

    /// The backend's object for this kernel.
    pub fn handle<T: 'static>(&self) -> Option<&T> {
        self.launch.kernel.code(self.launch.driver)?.handle.downcast_ref()
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers: Vec<_> = self.buffers.iter().map(|buffer| buffer.0).collect();
        write!(f, "{}{buffers:?}", self.launch.kernel.signature.name)
    }
}
