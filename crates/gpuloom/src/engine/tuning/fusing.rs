//! Replaces the chains of small launches that a loop sends again and again by one kernel each.

use super::workshop::{Order, Quote, Workshop};
use crate::engine::compile::Toolchain;
use crate::plan::tuning::Budget;
use crate::plan::{Call, Chain, Kernel, Launch};
use crate::source::variants::Joints;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::{Arc, Weak};

/// About what a launch costs that fusing saves, on a GPU and on a CPU.
const LAUNCH_SECONDS: [f64; 2] = [1e-6, 10e-6];
const MOST_FUSIONS: usize = 1024;
const SEEN: &[u8] = b"fused";

/// The parts' addresses.
type Key = (SmallVec<[usize; 8]>, Joints);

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

/// What one run of a plan has fused, by the plan's own launches.
#[derive(Default)]
pub(in crate::engine) struct Fused {
    launches: FxHashMap<Key, Option<Arc<Launch>>>,
    pub(super) saved_commands: usize,
}

impl Fusions {
    /// One launch for all of `chain`, if its kernel is ready.
    pub fn call(
        &mut self,
        chain: &Chain,
        fused: &mut Fused,
        workshop: &mut Workshop,
        toolchain: &Toolchain,
    ) -> Option<Call> {
        let key = (
            chain.calls.iter().map(|call| Arc::as_ptr(&call.launch).addr()).collect(),
            chain.joints.clone(),
        );
        if let Some(launch) = fused.launches.get(&key) {
            return Some(Call::joined(launch.as_ref()?, chain.calls.iter().copied()));
        }
        let (kernel, geometry) = (self.kernel(chain, workshop, toolchain)?, chain.geometry());
        let fits = |kernel: &&Arc<Kernel>| {
            kernel
                .limits(chain.calls[0].launch.driver)
                .is_ok_and(|limits| limits.surely_take(geometry.local))
        };
        let call = kernel
            .as_ref()
            .ok()
            .filter(fits)
            .map(|kernel| Call::through(kernel, geometry, &chain.calls));
        fused.launches.insert(key, call.as_ref().map(|call| call.launch.clone()));
        call
    }

    /// Counts a use of `chain`. `None` while it is not known whether it can be fused.
    fn kernel(
        &mut self,
        chain: &Chain,
        workshop: &mut Workshop,
        toolchain: &Toolchain,
    ) -> Option<&Result<Arc<Kernel>, String>> {
        let (first, joints) = (&chain.calls[0].launch, &chain.joints);
        let (driver, is_cpu) = (first.driver, first.limits().ok()?.is_cpu);
        let kernels = || chain.calls.iter().map(|call| &call.launch.kernel);
        let key = (
            kernels().map(|kernel| Arc::as_ptr(kernel).addr() + driver as usize).collect(),
            joints.clone(),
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
            kernels().fold(format!("fusing {driver} {joints:?}"), |all, next| {
                all + " " + &next.signature.name
            })
        };
        if fusion.order.is_none() && workshop.could_be_worthwhile(&fusion.budget) {
            let unit = &first.kernel.unit;
            let quote = *fusion.quote.get_or_insert_with(|| Quote {
                seconds: 2.0 * toolchain.build_seconds(unit),
                is_cached: toolchain.recall(&topic(), unit).is_some(),
            });
            if workshop.is_worthwhile(&mut fusion.budget, quote, is_cpu) {
                let (parts, joints, topic) =
                    (kernels().cloned().collect::<Vec<_>>(), joints.clone(), topic());
                fusion.order = Some(workshop.order(toolchain, move |toolchain| {
                    let fused = toolchain.fuse(&parts, driver, &joints);
                    if std::env::var_os("X_DEBUG").is_some() {
                        eprintln!("  {topic}: {:?}", fused.as_ref().err());
                    }
                    fused.inspect(|_| toolchain.remember(&topic, &parts[0].unit, SEEN))
                }));
            }
        }
        fusion.order.as_ref()?.get()
    }
}
