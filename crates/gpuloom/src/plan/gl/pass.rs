//! An OpenGL pass at each stage: by name, checked, and in one round of a loop.

use super::{Attribute, Shader};
use crate::data::{Bytes, Scalar};
use crate::plan::command::Binding;
use crate::plan::{BufferId, Name, Operand, Place, Sampler, Slot};
use indexmap::IndexMap;
use smallvec::SmallVec;
use std::fmt;
use std::sync::Arc;

/// A pass as a pipeline describes it. The lists go with those of the shader's interface.
pub(crate) struct Shading {
    pub shader: Arc<Shader>,
    pub samplers: Vec<(Name, Sampler)>,
    /// What `iChannel0` to `3` are, sampled or not.
    pub channels: [Option<Name>; 4],
    pub images: Vec<Name>,
    pub uniform_blocks: Vec<Name>,
    pub storage_blocks: Vec<Name>,
    pub uniforms: IndexMap<String, Operand>,
    /// For uniforms that nothing else gives a value.
    pub defaults: IndexMap<String, Operand>,
    pub work: Work,
}

pub(crate) enum Work {
    Dispatch([usize; 3]),
    Draw(Drawing),
}

pub(crate) struct Drawing {
    pub targets: Vec<Name>,
    pub raster: Raster,
    /// `None` for as many as the buffers hold.
    pub count: Option<usize>,
    pub instances: Option<usize>,
    pub feeds: Vec<Feed>,
    pub indices: Option<Name>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Raster {
    pub mode: Mode,
    pub clear: Option<[f64; 4]>,
    pub blend: Option<Blend>,
    pub tests_depth: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Points,
    Lines,
    LineStrip,
    LineLoop,
    Triangles,
    TriangleStrip,
    TriangleFan,
    LinesAdjacency,
    LineStripAdjacency,
    TrianglesAdjacency,
    TriangleStripAdjacency,
    /// Of this many vertices each.
    Patches(u8),
}

impl Mode {
    pub const NAMED: [(&str, Mode); 11] = [
        ("points", Mode::Points),
        ("lines", Mode::Lines),
        ("line_strip", Mode::LineStrip),
        ("line_loop", Mode::LineLoop),
        ("triangles", Mode::Triangles),
        ("triangle_strip", Mode::TriangleStrip),
        ("triangle_fan", Mode::TriangleFan),
        ("lines_adjacency", Mode::LinesAdjacency),
        ("line_strip_adjacency", Mode::LineStripAdjacency),
        ("triangles_adjacency", Mode::TrianglesAdjacency),
        ("triangle_strip_adjacency", Mode::TriangleStripAdjacency),
    ];

    pub fn name(self) -> &'static str {
        Mode::NAMED.iter().find(|named| named.1 == self).map_or("patches", |named| named.0)
    }

    /// What a geometry shader gets from it.
    pub fn primitive(self) -> Mode {
        match self {
            Mode::LineStrip | Mode::LineLoop => Mode::Lines,
            Mode::TriangleStrip | Mode::TriangleFan => Mode::Triangles,
            Mode::LineStripAdjacency => Mode::LinesAdjacency,
            Mode::TriangleStripAdjacency => Mode::TrianglesAdjacency,
            plain => plain,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blend {
    Alpha,
    Add,
}

/// Where a vertex shader's input comes from. Offset and width count scalars.
#[derive(Debug, Clone)]
pub(crate) struct Feed {
    pub buffer: Name,
    pub offset: Option<usize>,
    pub width: Option<usize>,
    /// How many instances share a row; zero for a row per vertex.
    pub divisor: u32,
}

impl Shading {
    /// Each resource that it names, where it is used, and whether it may be written.
    pub fn accesses(&self) -> Vec<(&Name, Place, bool)> {
        let interface = &self.shader.interface;
        let textures = (self.samplers.iter().map(|sampler| &sampler.0).zip(&interface.samplers))
            .chain(self.images.iter().zip(&interface.images))
            .map(|(name, used)| match used.kind {
                Some(_) => (name, Place::GL, false),
                None => (name, Place::Texture(used.texel), used.may_write),
            });
        let blocks = (self.uniform_blocks.iter().zip(&interface.uniform_blocks))
            .chain(self.storage_blocks.iter().zip(&interface.storage_blocks))
            .map(|(name, block)| (name, Place::GL, block.may_write));
        let mut all: Vec<_> = textures.chain(blocks).collect();
        if let Work::Draw(drawing) = &self.work {
            let vertices = drawing.feeds.iter().map(|feed| &feed.buffer).chain(&drawing.indices);
            all.extend(vertices.map(|name| (name, Place::GL, false)));
            all.extend(interface.outputs.iter().filter_map(|output| {
                Some((drawing.targets.get(output.location)?, Place::Texture(output.texel), true))
            }));
        }
        all
    }

    /// The targets of which nothing remains.
    pub fn replaced(&self) -> &[Name] {
        match &self.work {
            Work::Draw(drawing) if drawing.raster.clear.is_some() || self.shader.covers_targets => {
                &drawing.targets
            }
            _ => &[],
        }
    }
}

/// The part of a pass that is the same in every round of a loop.
pub(crate) struct Shade {
    pub shader: Arc<Shader>,
    pub job: Job,
    pub(in crate::plan) uses: Vec<Use>,
    pub(in crate::plan) uniforms: Vec<Binding>,
    pub(in crate::plan) label: Option<Name>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Job {
    Dispatch([u32; 3]),
    Draw { size: [usize; 2], raster: Raster, count: i32, instances: i32 },
}

#[derive(Debug, Clone)]
pub(in crate::plan) struct Use {
    pub slot: Slot,
    pub place: Place,
    pub role: Role,
    /// What the shader calls it.
    pub name: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Role {
    Sampler {
        unit: u32,
        sampler: Sampler,
    },
    Image {
        unit: u32,
        may_write: bool,
    },
    UniformBlock {
        binding: u32,
    },
    StorageBlock {
        binding: u32,
        may_write: bool,
    },
    Vertices(Attribute),
    Indices(Scalar),
    /// `is_replaced` if nothing of its contents remains.
    Target {
        is_replaced: bool,
    },
}

impl Role {
    pub fn may_write(&self) -> bool {
        matches!(
            self,
            Role::Target { .. }
                | Role::Image { may_write: true, .. }
                | Role::StorageBlock { may_write: true, .. }
        )
    }
}

/// One round's pass.
#[derive(Clone)]
pub(crate) struct Invocation {
    pub shade: Arc<Shade>,
    /// What is in each use's slot this round, with its size in bytes.
    pub(in crate::plan) buffers: SmallVec<(BufferId, usize), 4>,
    /// Each counter's value.
    pub(in crate::plan) counts: SmallVec<Bytes, 1>,
}

impl Invocation {
    /// Each resource with its size in bytes. Targets come in the order of their locations.
    pub fn uses(&self) -> impl Iterator<Item = (&Role, BufferId, Place, usize)> {
        let uses = self.shade.uses.iter().zip(&self.buffers);
        uses.map(|(used, &(buffer, bytes))| (&used.role, buffer, used.place, bytes))
    }

    /// Whether it writes a texture that it also reads, and so has to read a copy. One that it
    /// draws over completely is instead drawn into a second texture, which then takes its place.
    pub fn needs_snapshot(&self, buffer: BufferId, place: Place) -> bool {
        self.writer(buffer, place).is_some_and(|role| *role != Role::Target { is_replaced: true })
    }

    /// The role in which it writes this copy of a resource.
    pub fn writer(&self, buffer: BufferId, place: Place) -> Option<&Role> {
        let mut uses = self.uses();
        uses.find(|used| (used.1, used.2) == (buffer, place) && used.0.may_write())
            .map(|used| used.0)
    }

    /// The bytes for each uniform of the shader's interface.
    pub fn uniforms(&self) -> impl Iterator<Item = &[u8]> {
        let mut counts = self.counts.iter();
        self.shade.uniforms.iter().map_while(move |binding| match binding {
            Binding::Bytes(bytes) => Some(&bytes[..]),
            _ => counts.next().map(|count| &count[..]),
        })
    }
}

impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers: Vec<_> = self.buffers.iter().map(|(buffer, _)| buffer.0).collect();
        write!(f, "{}{buffers:?}", self.shade.shader.name)
    }
}
