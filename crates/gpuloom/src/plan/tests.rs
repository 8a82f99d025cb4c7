use super::*;
use crate::data::{Scalar, Value};
use crate::error::Result;
use crate::testing::{expand, seeded};
use proptest::prelude::*;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

const NAMES: [&str; 3] = ["a", "b", "c"];
const MIX: &str =
    "kernel void mix(global const long *x, global long *y, long iStep) { y[0] += x[0] + iStep; }";

pub(super) fn limits(is_cpu: bool, masks_items: bool) -> Limits {
    Limits {
        group_items: 1024,
        group_sides: [1024, 1024, 64],
        global_sides: [usize::MAX; 3],
        largest_offset: usize::MAX,
        required: None,
        local_bytes: 1 << 15,
        compute_units: 16,
        is_cpu,
        masks_items,
    }
}

fn kernel(source: &str) -> Arc<Kernel> {
    let code = || Code { limits: limits(false, true), handle: Box::new(()) };
    Arc::new(Kernel {
        signature: expand(source).unwrap().kernels.remove(0),
        unit: Arc::new(Unit { text: source.into(), flags: String::new(), origins: Vec::new() }),
        cuda: Some(Ok(code())),
        opencl: OnceLock::from(code()),
    })
}

fn table(scalar: Scalar) -> Resources {
    let mut resources = Resources::default();
    for name in NAMES {
        resources.define(name, Resource::new(&scalar.into(), 1.into(), Typing::Settled));
    }
    resources
}

fn launch(kernel: &Arc<Kernel>, x: &str, y: &str) -> Step {
    let operands = vec![Operand::Named(x.into()), Operand::Named(y.into()), Operand::Implicit];
    Action::Launch { kernel: kernel.clone(), grid: 1.into(), operands }.into()
}

pub(super) fn repeat(times: u64, body: impl Into<Arc<[Step]>>) -> Step {
    Action::Repeat { times, rounds: Arc::default(), body: body.into() }.into()
}

fn frames(times: u64, body: impl Into<Arc<[Step]>>) -> Step {
    Action::Repeat { times, rounds: Rounds::frames().into(), body: body.into() }.into()
}

pub(super) fn swap(a: &str, b: &str) -> Step {
    Action::Swap(a.into(), b.into()).into()
}

struct Recorder(usize, Vec<Vec<Command>>);

impl Sink for Recorder {
    fn batch_size(&self) -> usize {
        self.0
    }

    fn is_set(&mut self, _buffer: BufferId, _place: Place) -> Result<bool> {
        Ok(false)
    }

    fn submit(&mut self, batch: &[Command], _: &Resources) -> Result<()> {
        self.1.push(batch.to_vec());
        Ok(())
    }
}

pub(super) fn batches(
    step: Step,
    resources: &mut Resources,
    driver: Driver,
    size: usize,
) -> Result<Vec<Vec<Command>>> {
    let plan = bind(
        &[step],
        Scope { resources, params: &Params::default(), view: &<_>::default(), driver },
    )?;
    let mut recorder = Recorder(size, Vec::new());
    schedule(&plan, resources, &mut recorder).map(|()| recorder.1)
}

fn brief(command: &Command) -> String {
    match command {
        Command::Launch(call) => format!("{call:?}"),
        Command::Shade(_) | Command::Barrier(_) | Command::CopyTexture { .. } => unreachable!(),
        Command::Fill { buffer, .. } => format!("fill {}", buffer.0),
        Command::Copy { from, to, .. } => format!("copy {} {}", from.0.0, to.0.0),
        Command::Move { buffer, to, .. } => {
            format!("move {} to {}", buffer.0, to.driver().unwrap())
        }
    }
}

#[test]
fn only_stale_buffers_move_between_drivers() {
    let (mix, mut resources) = (kernel(MIX), table(Scalar::I64));
    let mut run = |driver, x, y| {
        let all = batches(repeat(2, [launch(&mix, x, y)]), &mut resources, driver, 64).unwrap();
        all.concat().iter().map(brief).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(run(Driver::Cuda, "a", "b"), "fill 0, fill 1, mix[0, 1], mix[0, 1]");
    assert_eq!(
        run(Driver::OpenCl, "a", "b"),
        "move 0 to OpenCL, move 1 to OpenCL, mix[0, 1], mix[0, 1]"
    );
    assert_eq!(run(Driver::Cuda, "a", "b"), "move 1 to CUDA, mix[0, 1], mix[0, 1]");
}

#[test]
fn a_loop_with_one_kernel_that_cuda_cant_run_stays_on_opencl() {
    let (plain, mut odd) = (kernel(MIX), kernel(MIX));
    Arc::get_mut(&mut odd).unwrap().cuda = Some(Err("it uses images".into()));
    let driver = |body: &[Step]| driver_for(&[repeat(9, body)], Driver::Cuda).0;
    assert_eq!(driver(&[launch(&plain, "a", "b")]), Driver::Cuda);
    assert_eq!(driver(&[launch(&plain, "a", "b"), launch(&odd, "b", "a")]), Driver::OpenCl);
}

#[test]
fn a_long_loop_sends_few_distinct_batches() {
    let mix = kernel(MIX);
    let step = || [launch(&mix, "a", "b"), swap("a", "b")];
    let rarely = |frames| Action::Every { frames, body: [launch(&mix, "a", "c")].into() }.into();
    let loops = [
        frames(20_000, step()),
        frames(20_000, [&step()[..], &[rarely(7)]].concat()),
        frames(20_000, [&step()[..], &[rarely(1000)]].concat()),
        frames(4_000, [repeat(5, step()), launch(&mix, "a", "c")]),
        frames(40, [repeat(501, step()), launch(&mix, "a", "c")]),
    ];
    for (index, whole) in loops.into_iter().enumerate() {
        let all = batches(whole, &mut table(Scalar::I64), Driver::Cuda, 64).unwrap();
        let distinct: HashSet<Vec<_>> =
            all.iter().map(|batch| batch.iter().map(brief).collect()).collect();
        assert!(
            all.len() > 300 && distinct.len() <= 8,
            "loop {index}: {} of {}",
            distinct.len(),
            all.len()
        );
        assert!(all.iter().all(|batch| batch.len() <= 2 * 64));
    }
}

#[test]
fn types_are_checked_for_every_buffer_that_a_swap_can_bring() {
    let (mix, mut resources) = (kernel(MIX), table(Scalar::I64));
    resources.define("c", Resource::new(&Scalar::I32.into(), 1.into(), Typing::Settled));
    let run = |times, body: &[Step]| {
        batches(repeat(times, body), &mut resources.clone(), Driver::Cuda, 64)
    };
    let rotating = [launch(&mix, "a", "a"), swap("a", "b"), swap("b", "c")];
    assert!(run(2, &rotating).is_ok());
    assert!(run(3, &rotating).unwrap_err().to_string().contains("holds `int`"));
    assert!(run(9, &[swap("a", "c"), launch(&mix, "c", "b"), swap("a", "c")]).is_ok());
}

/// A pass over the three buffers.
#[derive(Debug, Clone)]
enum Model {
    Mix(usize, usize),
    Swap(usize, usize),
    Copy(usize, usize),
    Fill(usize, i64),
    Repeat(u64, Vec<Model>),
    Every(u64, Vec<Model>),
}

fn models() -> impl Strategy<Value = Vec<Model>> {
    let single =
        (0..4, 0..3usize, 0..3usize, any::<i64>()).prop_map(|(kind, a, b, value)| match kind {
            0 => Model::Swap(a, b),
            1 => Model::Copy(a, b),
            2 if a == b => Model::Fill(a, value),
            _ => Model::Mix(a, b),
        });
    let pass = single.prop_recursive(3, 16, 4, |inner| {
        (any::<bool>(), 0..6u64, prop::collection::vec(inner, 0..4)).prop_map(
            |(repeats, n, body)| match repeats {
                true => Model::Repeat(n, body),
                false => Model::Every(n + 1, body),
            },
        )
    });
    prop::collection::vec(pass, 0..5)
}

fn steps_of(models: &[Model], mix: &Arc<Kernel>) -> Vec<Step> {
    let step = |model: &Model| match model {
        Model::Mix(x, y) => launch(mix, NAMES[*x], NAMES[*y]),
        Model::Swap(a, b) => swap(NAMES[*a], NAMES[*b]),
        Model::Copy(from, to) => {
            Action::Copy { from: NAMES[*from].into(), to: NAMES[*to].into() }.into()
        }
        Model::Fill(name, value) => Action::Fill(NAMES[*name].into(), Value::from(*value)).into(),
        Model::Repeat(times, body) => repeat(*times, steps_of(body, mix)),
        Model::Every(frames, body) => {
            Action::Every { frames: *frames, body: steps_of(body, mix).into() }.into()
        }
    };
    models.iter().map(step).collect()
}

fn mixed(x: i64, y: i64, step: i64) -> i64 {
    y.wrapping_mul(31).wrapping_add(x).wrapping_add(step + 1)
}

/// The meaning of the passes: one after another.
fn run_in_order(
    models: &[Model],
    values: &mut [i64; 3],
    frame: u64,
    step: i64,
    rounds: &mut HashMap<*const Model, i64>,
) {
    for model in models {
        match model {
            Model::Mix(x, y) => values[*y] = mixed(values[*x], values[*y], step),
            Model::Swap(a, b) => values.swap(*a, *b),
            Model::Copy(from, to) => values[*to] = values[*from],
            Model::Fill(name, value) => values[*name] = *value,
            Model::Every(n, body) if frame.is_multiple_of(*n) => {
                run_in_order(body, values, frame, step, rounds)
            }
            Model::Every(..) => {}
            Model::Repeat(times, body) => {
                for _ in 0..*times {
                    let done = *rounds.entry(model).and_modify(|done| *done += 1).or_default();
                    run_in_order(body, values, frame, done, rounds);
                }
            }
        }
    }
}

/// Carries out commands on a memory for each buffer and driver, which starts as garbage.
#[derive(Default)]
struct Simulator(HashMap<(BufferId, bool), [u8; 8]>);

impl Simulator {
    fn at(&mut self, buffer: BufferId, place: Place) -> &mut [u8; 8] {
        self.0.entry((buffer, place == Place::OPENCL)).or_insert([0xAB; 8])
    }

    fn run(&mut self, command: &Command) {
        match *command {
            Command::Move { buffer, from, to, .. } => *self.at(buffer, to) = *self.at(buffer, from),
            Command::Copy { driver, from, to, bytes } => {
                let source = *self.at(from.0, Place::Device(driver));
                self.at(to.0, Place::Device(driver))[to.1..][..bytes]
                    .copy_from_slice(&source[from.1..][..bytes]);
            }
            Command::Fill { driver, buffer, offset, bytes, pattern } => {
                (0..bytes).for_each(|i| {
                    self.at(buffer, Place::Device(driver))[offset + i] = pattern.word[i % 4]
                });
            }
            Command::Shade(_) | Command::Barrier(_) | Command::CopyTexture { .. } => unreachable!(),
            Command::Launch(ref call) => {
                let arguments: Vec<_> = call.arguments().collect();
                let [Argument::Buffer(x, place), Argument::Buffer(y, _), Argument::Bytes(step)] =
                    arguments[..]
                else {
                    panic!("wrong arguments")
                };
                let [x, old] = [x, y].map(|buffer| i64::from_ne_bytes(*self.at(buffer, place)));
                *self.at(y, place) =
                    mixed(x, old, bytemuck::pod_read_unaligned(step)).to_ne_bytes();
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn commands_give_what_the_passes_give_in_order(
        runs in prop::collection::vec((models(), 0..9u64, any::<bool>()), 1..4),
        batch_size in prop::sample::select(&[1, 8, 64][..]),
    ) {
        let (mix, mut resources) = (kernel(MIX), table(Scalar::I64));
        let (mut expected, mut device) = ([0; 3], Simulator::default());
        for (passes, count, on_cuda) in &runs {
            let mut rounds = HashMap::new();
            (0..*count).for_each(|frame| run_in_order(passes, &mut expected, frame, frame as i64, &mut rounds));
            let driver = if *on_cuda { Driver::Cuda } else { Driver::OpenCl };
            let all = batches(frames(*count, steps_of(passes, &mix)), &mut resources, driver, batch_size).unwrap();
            all.concat().iter().for_each(|command| device.run(command));
        }
        let actual = NAMES.map(|name| {
            let buffer = resources.id(name).unwrap();
            resources[buffer].current.first().map_or(0, |&place| i64::from_ne_bytes(*device.at(buffer, place)))
        });
        prop_assert_eq!(actual, expected);
    }

    #[test]
    fn every_way_of_cutting_a_launch_covers_each_item_once(
        global in prop::collection::vec(1..70usize, 1..4),
        stretch in prop::sample::select(&[1, 1, 7, 307][..]),
        (is_cpu, masks_items) in (any::<bool>(), any::<bool>()),
    ) {
        let mut global = global;
        global[0] = global[0] * stretch + 1;
        let limits = limits(is_cpu, masks_items);
        let geometry = Geometry::new(&Grid::new(&global[..]), &kernel(MIX).signature, &limits).unwrap();
        prop_assert!(geometry.local.iter().product::<usize>() <= limits.group_items && geometry.local[2] <= 64);
        let (even, limited) = (geometry.even_parts(), geometry.parts_within([1000, 9, 9]));
        prop_assert!(even.iter().all(|part| (0..3).all(|i| part.global[i].is_multiple_of(part.local[i]))));
        prop_assert!(limited.iter().all(|part| part.global[1].div_ceil(part.local[1]) <= 9));
        for parts in [even, limited] {
            let end = |part: &Part, i: usize| part.offset[i] + part.global[i];
            let overlap = |a: &Part, b: &Part| (0..3).all(|i| a.offset[i] < end(b, i) && b.offset[i] < end(a, i));
            prop_assert!(parts.iter().all(|part| (0..3).all(|i| end(part, i) <= geometry.global[i])));
            prop_assert!(parts.iter().enumerate().all(|(i, a)| parts[..i].iter().all(|b| !overlap(a, b))));
            prop_assert_eq!(parts.iter().map(|part| part.global.iter().product::<usize>()).sum::<usize>(), global.iter().product::<usize>());
        }
    }

    #[test]
    fn a_kernel_that_sees_its_group_gets_the_same_divisor_on_every_device(global in prop::collection::vec(1..3000usize, 1..4)) {
        let signature = &kernel("kernel void k(global int *x) { x[0] = get_group_id(0); }").signature;
        let on = |limits| Geometry::new(&Grid::new(&global[..]), signature, &limits).unwrap();
        let geometry = on(limits(false, true));
        prop_assert_eq!(geometry, on(limits(true, false)));
        prop_assert!((0..3).all(|i| geometry.global[i].is_multiple_of(geometry.local[i])));
    }
}

/// One batch of `kernel`, reading the first name of each pair and writing the second.
fn batch_of(kernel: &Arc<Kernel>, items: usize, pairs: &[(usize, usize)]) -> Vec<Command> {
    let step = |&(x, y): &(usize, usize)| {
        let operands = vec![Operand::Named(NAMES[x].into()), Operand::Named(NAMES[y].into())];
        Action::Launch { kernel: kernel.clone(), grid: items.into(), operands }.into()
    };
    let steps = repeat(1, pairs.iter().map(step).collect::<Vec<Step>>());
    let mut all = batches(steps, &mut table(Scalar::I32), Driver::Cuda, 99).unwrap().concat();
    all.retain(|command| matches!(command, Command::Launch(_)));
    all
}

fn clash((a, b): (usize, usize), (c, d): (usize, usize)) -> bool {
    b == c || b == d || a == d
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn launches_overlap_or_fuse_without_barriers_exactly_as_far_as_they_are_independent(
        pairs in prop::collection::vec((0..NAMES.len(), 0..NAMES.len()), 2..8),
    ) {
        let gather = kernel("kernel void f(global int *x, global int *y) { y[get_global_id(0)] = x[0]; }");
        let (mut commands, mut first) = (batch_of(&gather, 5000, &pairs), 0);
        let is_free = |first: usize, at: usize| pairs[first..at].iter().all(|&other| !clash(other, pairs[at]));
        mark_overlaps(&mut commands, |_| true);
        for (at, command) in commands.iter().enumerate() {
            first = if is_free(first, at) { first } else { at };
            prop_assert!(matches!(command, Command::Launch(call) if call.overlaps == (first < at)));
        }

        // Writes to the same array meet in one work-item; reads of it don't.
        let is_own = |at: &usize| pairs[..*at].iter().all(|&(x, y)| y != pairs[*at].0 && x != pairs[*at].1);
        let (own, shape) = ((0..pairs.len()).take_while(is_own).count(), |chain: Chain| (chain.calls.len(), chain.has_barriers));
        prop_assert_eq!(Chain::starting(&commands).map(shape), (own > 1).then_some((own, false)));
        prop_assert_eq!(Chain::starting(&batch_of(&gather, 200, &pairs)).map(shape), Some((pairs.len(), own < pairs.len())));
    }
}
