//! Replaces the chains of small launches that a loop sends again and again by one kernel each.

use super::workshop::{Order, Quote, Workshop};
use crate::engine::compile::Toolchain;
use crate::plan::tuning::Budget;
use crate::plan::{Call, Chain, Command, Kernel, Launch};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::{Arc, Weak};

/// About what a launch costs that fusing saves, on a GPU and on a CPU.
const LAUNCH_SECONDS: [f64; 2] = [1e-6, 10e-6];
const MOST_FUSIONS: usize = 1024;
const MOST_VERDICTS: usize = 16;
const SEEN: &[u8] = b"fused";

/// The kernels' addresses, and whether there are barriers between them.
type Key = (SmallVec<usize, 8>, bool);

/// By their kernels.
#[derive(Default)]
pub(super) struct Fusions(FxHashMap<Key, Fusion>);

struct Fusion {
    /// They keep the addresses from being used again.
    parts: Vec<Weak<Kernel>>,
    budget: Budget,
    /// Asked for once it matters.
    quote: Option<Quote>,
    order: Option<Order>,
}

/// What one run of a plan has settled, by the address of a launch. Its rounds differ only in
/// their buffers, and the host has less than a microsecond for each launch.
#[derive(Default)]
pub(in crate::engine) struct Fused(FxHashMap<usize, Vec<Verdict>>);

struct Verdict {
    /// All the commands that it was drawn from.
    window: Vec<Command>,
    /// How many of them make a chain, and the launch that does them.
    len: usize,
    launch: Option<Arc<Launch>>,
}

fn calls(commands: &[Command]) -> impl Iterator<Item = &Call> {
    commands
        .iter()
        .map_while(|command| if let Command::Launch(call) = command { Some(call) } else { None })
}

impl Fusions {
    /// How many of `commands` make a chain with the first, and one launch for them if that is ready.
    pub fn fuse(
        &mut self,
        commands: &[Command],
        fused: &mut Fused,
        workshop: &mut Workshop,
        toolchain: &Toolchain,
    ) -> (usize, Option<Call>) {
        let Some(first) = calls(commands).next().filter(|call| call.is_small()) else {
            return (1, None);
        };
        let window = &commands[..calls(commands).take(Chain::MOST_LAUNCHES).count()];
        let verdicts = fused.0.entry(Arc::as_ptr(&first.launch).addr()).or_default();
        let is_same = |verdict: &&Verdict| {
            verdict.window.len() == window.len()
                && calls(&verdict.window).zip(calls(window)).all(|(a, b)| a.is_like(b))
        };
        if let Some(Verdict { len, launch, .. }) = verdicts.iter().find(is_same) {
            return (
                *len,
                launch.as_ref().map(|launch| Call::joined(launch, calls(&window[..*len]))),
            );
        }
        let (mut len, mut call) = (1, None);
        if let Some(chain) = Chain::starting(window) {
            len = chain.calls.len();
            let Some(kernel) = self.kernel(&chain, workshop, toolchain) else { return (len, None) };
            let (driver, geometry) = (first.launch.driver, chain.geometry());
            let fits = |kernel: &&Arc<Kernel>| {
                kernel.limits(driver).is_ok_and(|limits| limits.surely_take(geometry.local))
            };
            call = kernel
                .as_ref()
                .ok()
                .filter(fits)
                .map(|kernel| Call::through(kernel, geometry, &chain.calls));
        }
        if verdicts.len() < MOST_VERDICTS {
            let launch = call.as_ref().map(|call| call.launch.clone());
            verdicts.push(Verdict { window: window.to_vec(), len, launch });
        }
        (len, call)
    }

    /// Counts a use of `chain`. `None` while it is not known whether it can be fused.
    fn kernel(
        &mut self,
        chain: &Chain,
        workshop: &mut Workshop,
        toolchain: &Toolchain,
    ) -> Option<&Result<Arc<Kernel>, String>> {
        let (first, has_barriers) = (&chain.calls[0].launch, chain.has_barriers);
        let (driver, is_cpu) = (first.driver, first.limits().ok()?.is_cpu);
        let kernels = || chain.calls.iter().map(|call| &call.launch.kernel);
        let key = (
            kernels().map(|kernel| Arc::as_ptr(kernel).addr() + driver as usize).collect(),
            has_barriers,
        );
        if !self.0.contains_key(&key) {
            self.0.retain(|_, fusion| fusion.parts.iter().all(|part| part.strong_count() > 0));
            if self.0.len() >= MOST_FUSIONS {
                return None;
            }
        }
        let fusion = self.0.entry(key).or_insert_with(|| {
            let mut budget = Budget::default();
            budget.crown([LAUNCH_SECONDS[usize::from(is_cpu)] * chain.calls.len() as f64; 2]);
            Fusion {
                parts: kernels().map(Arc::downgrade).collect(),
                budget,
                quote: None,
                order: None,
            }
        });
        fusion.budget.count_launch();
        let topic = || {
            kernels().fold(format!("fusing {driver} {has_barriers}"), |all, next| {
                all + " " + &next.signature.name
            })
        };
        if fusion.order.is_none() && workshop.could_be_worthwhile(&fusion.budget) {
            let unit = &first.kernel.unit;
            let quote = *fusion.quote.get_or_insert_with(|| Quote {
                seconds: 2.0 * toolchain.extra_build_seconds(unit),
                is_cached: toolchain.recall(&topic(), unit).is_some(),
            });
            if workshop.is_worthwhile(&mut fusion.budget, quote, is_cpu) {
                let (parts, topic) = (kernels().cloned().collect::<Vec<_>>(), topic());
                fusion.order = Some(workshop.order(toolchain, move |toolchain| {
                    let fused = toolchain.fuse(&parts, driver, has_barriers);
                    fused.inspect(|_| toolchain.remember(&topic, &parts[0].unit, SEEN))
                }));
            }
        }
        fusion.order.as_ref()?.get()
    }
}
