//! Barriers and limits, on the planner alone: Mesa's software driver would forgive a mistake.

use super::*;
use crate::data::Scalar;
use crate::plan::tests::{batches, repeat, swap};
use crate::plan::{
    Action, BufferId, Command, Driver, Name, Place, Resource, Resources, Step, Typing,
};
use crate::source::Texel;
use crate::source::glsl::{Glsl, Stage};
use crate::testing::seeded;
use proptest::prelude::*;
use std::collections::{HashMap, HashSet};

const NAMES: [&str; 3] = ["a", "b", "c"];
const LIMITS: GlLimits = GlLimits {
    texture_side: 64,
    volume_side: 8,
    cube_side: 16,
    rectangle_side: 32,
    layers: 64,
    targets: 8,
    groups: [64; 3],
    storage_bytes: 1 << 20,
};

/// How a pass uses a resource. Each has its bit from the table of `glMemoryBarrier`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Usage {
    Vertices = 0x1,
    Indices = 0x2,
    Uniforms = 0x4,
    Sample = 0x8,
    Image = 0x20,
    Target = 0x400,
    Storage = 0x2000,
}
use Usage::*;

/// A pass with one use, whose every resource holds `uint`s.
fn pass(usage: Usage, name: &str, may_write: bool) -> Step {
    let (name, gl_type) = (Name::from(name), GlType { scalar: Scalar::U32, rows: 1, columns: 1 });
    let block = || Block {
        names: vec!["B".into()],
        binding: None,
        members: vec![],
        is_storage: usage == Storage,
        may_write,
        span: None,
    };
    let texture = || TextureUse {
        name: "t".into(),
        texel: Texel::Unsigned,
        kind: None,
        binding: None,
        format: None,
        may_write,
        span: None,
    };
    let (mut interface, names) =
        (Interface::default(), |wanted| vec![name.clone(); usize::from(usage == wanted)]);
    match usage {
        Vertices => {
            interface.inputs.push(Input { name: "v".into(), gl_type, location: 0, span: None })
        }
        Uniforms => interface.uniform_blocks.push(block()),
        Storage => interface.storage_blocks.push(block()),
        Sample => interface.samplers.push(texture()),
        Image => interface.images.push(texture()),
        Indices | Target => {}
    }
    interface.outputs =
        Glsl::read(&"out uint c;".into(), Stage::Fragment, &|_| true).unwrap().outputs();
    let shader = Shader {
        name: format!("{usage:?}"),
        interface,
        stores_targets: false,
        covers_targets: false,
        why_not_compute: None,
        sets_point_size: false,
        asks_lengths: false,
        mentions: vec![],
        limits: LIMITS,
        handle: Box::new(()),
    };
    let drawing = Drawing {
        targets: vec![if usage == Target { name.clone() } else { "screen".into() }],
        raster: Raster { mode: Mode::Points, clear: None, blend: None, tests_depth: false },
        count: Some(1),
        instances: None,
        feeds: names(Vertices)
            .into_iter()
            .map(|buffer| Feed { buffer, offset: None, width: None, divisor: 0 })
            .collect(),
        indices: names(Indices).pop(),
    };
    let shading = Shading {
        channels: <_>::default(),
        shader: shader.into(),
        samplers: names(Sample).into_iter().map(|name| (name, <_>::default())).collect(),
        images: names(Image),
        uniform_blocks: names(Uniforms),
        storage_blocks: names(Storage),
        uniforms: <_>::default(),
        defaults: <_>::default(),
        work: Work::Draw(drawing),
    };
    Action::Shade(shading.into()).into()
}

fn commands(step: Step, batch: usize) -> (Vec<Command>, Resources) {
    let mut resources = Resources::default();
    for name in NAMES.into_iter().chain(["screen"]) {
        resources.define(name, Resource::new(&Scalar::U32.into(), [2, 2].into(), Typing::Settled));
    }
    (batches(step, &mut resources, Driver::OpenGl, batch).unwrap().concat(), resources)
}

/// The barriers' bits from the first pass on, with a zero for each pass.
fn barriers(step: Step) -> Vec<u32> {
    let bits = |command| match command {
        Command::Barrier(Barriers(bits)) => Some(bits),
        Command::Shade(_) => Some(0),
        _ => None,
    };
    commands(step, 64).0.into_iter().filter_map(bits).skip_while(|&bits| bits != 0).collect()
}

#[test]
fn a_barrier_has_the_bit_of_the_next_use() {
    let pairs = [
        (Storage, Vertices),
        (Storage, Indices),
        (Storage, Uniforms),
        (Storage, Storage),
        (Image, Sample),
        (Image, Image),
        (Image, Target),
    ];
    for (writer, reader) in pairs {
        let passes = [
            pass(writer, "a", true),
            pass(reader, "b", false),
            pass(reader, "a", false),
            pass(reader, "a", false),
        ];
        assert_eq!(barriers(repeat(1, passes)), [0, 0, reader as u32, 0, 0], "{reader:?}");
    }
    // Between a buffer and a texture: PIXEL_BUFFER, and TEXTURE_UPDATE.
    assert_eq!(
        barriers(repeat(1, [pass(Storage, "a", true), pass(Sample, "a", false)])),
        [0, 0x80, 0]
    );
    assert_eq!(
        barriers(repeat(1, [pass(Image, "a", true), pass(Vertices, "a", false)])),
        [0, 0x100, 0]
    );
}

#[test]
fn each_kind_of_sampler_has_its_own_limit() {
    use SamplerKind::*;
    for (kind, longest) in [(Volume, 8), (Cube, 16), (Rectangle, 32), (Array, 64)] {
        let fits = |side| {
            let shape = if kind == Rectangle { vec![side, side] } else { vec![6, side, side] };
            let resource = Resource::new(&Scalar::F32.into(), shape[..].into(), Typing::Settled);
            SampledFormat::of(&resource, kind, Texel::Float).unwrap().check_size(LIMITS).is_ok()
        };
        assert_eq!([fits(longest), fits(longest + 1)], [true, false], "{kind:?}");
    }
}

#[test]
fn a_read_back_waits_for_stores_once() {
    let (_, mut resources) = commands(repeat(1, [pass(Storage, "a", true)]), 64);
    let mut read_back = |buffer| resources.hazards.before_transfer(BufferId(buffer), Place::GL);
    assert!(read_back(1).is_none());
    assert!(matches!(read_back(0), Some(Command::Barrier(Barriers(0x200)))));
    assert!(read_back(0).is_none());
}

#[test]
fn a_loops_end_is_ordered_before_its_start_and_draws_need_no_barrier() {
    let frame = [pass(Storage, "a", true), pass(Vertices, "a", false)];
    assert_eq!(barriers(repeat(2, frame)), [0, 0x1, 0, 0x2000, 0, 0x1, 0]);
    assert_eq!(barriers(repeat(2, [pass(Target, "a", true), pass(Sample, "a", false)])), [0; 4]);
}

impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.action {
            Action::Shade(shading) => write!(f, "{}{:?}", shading.shader.name, shading.accesses()),
            Action::Repeat { times, body, .. } => write!(f, "{times} x {body:?}"),
            Action::Swap(a, b) => write!(f, "swap {a} {b}"),
            Action::Copy { from, to } => write!(f, "copy {from} {to}"),
            _ => f.write_str("other"),
        }
    }
}

fn any_step() -> impl Strategy<Value = Step> {
    let name = || prop::sample::select(&NAMES[..]);
    let usage =
        prop::sample::select(&[Vertices, Indices, Uniforms, Sample, Image, Target, Storage][..]);
    let leaf = prop_oneof![
        6 => (usage, name(), any::<bool>()).prop_map(|(usage, name, writes)| pass(usage, name, writes && matches!(usage, Image | Storage))),
        1 => (name(), name()).prop_map(|(a, b)| swap(a, b)),
        1 => (name(), name()).prop_map(|(from, to)| Action::Copy { from: from.into(), to: to.into() }.into()),
    ];
    leaf.prop_recursive(2, 12, 6, |inner| {
        (1..4u64, prop::collection::vec(inner, 1..6)).prop_map(|(times, body)| repeat(times, body))
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    /// Looks back from each use through the commands, as the specification words the rule.
    #[test]
    fn no_use_can_miss_a_store_or_be_overtaken_by_one(steps in prop::collection::vec(any_step(), 1..8), batch in 1..9usize) {
        let (mut since_store, mut since_use) = (HashMap::new(), HashMap::new());
        for command in commands(repeat(2, steps), batch).0 {
            let key = |buffer: BufferId, place| (buffer.0, place != Place::GL);
            let uses: Vec<_> = match &command {
                Command::Barrier(Barriers(bits)) => {
                    since_store.values_mut().chain(since_use.values_mut()).for_each(|seen| *seen |= bits);
                    continue;
                }
                Command::Shade(pass) => pass.uses().map(|(role, buffer, place, _)| {
                    let usage = match role {
                        Role::Sampler { .. } => Sample,
                        Role::Image { .. } => Image,
                        Role::UniformBlock { .. } => Uniforms,
                        Role::StorageBlock { .. } => Storage,
                        Role::Vertices(_) => Vertices,
                        Role::Indices(_) => Indices,
                        Role::Target { .. } => Target,
                    };
                    (key(buffer, place), usage as u32, role.may_write() && usage != Target)
                }).collect(),
                Command::Move { buffer, .. } => vec![((buffer.0, false), 0x80, false), ((buffer.0, true), 0x100, false)],
                Command::Copy { from, to, .. } => [from, to].map(|end| ((end.0.0, false), 0x200, false)).into(),
                Command::CopyTexture { from, to, .. } => [from, to].map(|end| ((end.0, true), 0x100, false)).into(),
                _ => vec![],
            };
            for (key, bit, stores) in &uses {
                prop_assert!(since_store.get(key).is_none_or(|seen| seen & bit != 0), "{command:?}");
                prop_assert!(!stores || since_use.get(key).is_none_or(|seen| seen & bit != 0), "{command:?}");
            }
            let stored: HashSet<_> = uses.iter().filter(|used| used.2).map(|used| used.0).collect();
            since_store.extend(stored.into_iter().map(|key| (key, 0u32)));
            since_use.extend(uses.iter().map(|used| (used.0, 0u32)));
        }
    }
}
