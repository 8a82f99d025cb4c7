//! Finds the runs of small launches that one kernel can do.

use super::{Call, Command, Geometry};
use crate::source::{GroupUse, Param, ParamKind, Space};
use smallvec::SmallVec;
use std::sync::Arc;

/// Beyond this, a launch takes longer than starting it.
const MOST_ITEMS: usize = 1 << 18;
/// A CPU takes larger groups, but their barriers cost as much as launches.
const MOST_ITEMS_WITH_BARRIERS: usize = 1024;
/// Of the 1,024 that every device has for arguments.
const MOST_ARGUMENT_BYTES: usize = 896;

/// Launches of one size, in their order.
pub(crate) struct Chain<'a> {
    pub calls: SmallVec<&'a Call, 8>,
    /// Work-items need each other's results, so the launch is one work-group with barriers.
    pub has_barriers: bool,
}

impl<'a> Chain<'a> {
    pub const MOST_LAUNCHES: usize = 8;

    /// The longest one at the start of `commands`, if it has more than one launch.
    pub fn starting(commands: &'a [Command]) -> Option<Chain<'a>> {
        let (mut calls, mut bytes) = (SmallVec::<&Call, 8>::new(), 0);
        let mut first_barrier = usize::MAX;
        for command in commands.iter().take(Chain::MOST_LAUNCHES) {
            let Command::Launch(call) = command else { break };
            let (launch, first) = (&call.launch, &calls.first().unwrap_or(&call).launch);
            bytes += launch.kernel.signature.params.iter().map(argument_bytes).sum::<usize>();
            if !call.is_small()
                || bytes > MOST_ARGUMENT_BYTES
                || launch.geometry != first.geometry
                || !Arc::ptr_eq(&launch.kernel.unit, &first.kernel.unit)
            {
                break;
            }
            let mut hazards = calls.iter().flat_map(|earlier| earlier.hazards(call));
            let is_allowed = |pair: [&Param; 2]| {
                let is_own = launch.geometry.global[1..] == [1, 1] && are_elementwise(pair);
                first_barrier = first_barrier.min(if is_own { usize::MAX } else { calls.len() });
                // Constant memory has a cache that doesn't see a kernel's own writes.
                pair.iter().all(|param| param.space == Space::Global)
                    && (is_own || call.fits_one_group())
            };
            if !hazards.all(is_allowed) {
                break;
            }
            drop(hazards);
            calls.push(call);
        }
        // Whole rounds of a loop, so that the same chain comes next.
        let is_first = |call: &&Call| Arc::ptr_eq(&call.launch, &calls[0].launch);
        if let Some(round) = calls.iter().skip(1).position(is_first).map(|at| at + 1) {
            calls.truncate(calls.len() / round * round);
        }
        let has_barriers = first_barrier < calls.len();
        (calls.len() > 1).then_some(Chain { calls, has_barriers })
    }

    pub fn geometry(&self) -> Geometry {
        let geometry = self.calls[0].launch.geometry;
        if self.has_barriers { Geometry { local: geometry.global, ..geometry } } else { geometry }
    }
}

fn are_elementwise([a, b]: [&Param; 2]) -> bool {
    let size = |param: &Param| param.element().map(|element| element.size());
    a.is_elementwise && b.is_elementwise && size(a).is_some() && size(a) == size(b)
}

fn argument_bytes(param: &Param) -> usize {
    match &param.kind {
        ParamKind::Value(dtype) => 2 * dtype.size(),
        _ => size_of::<u64>(),
    }
}

impl Call {
    /// Whether it is over about as soon as it has started, and can be moved into another kernel.
    pub fn is_small(&self) -> bool {
        let (signature, geometry) = (&self.launch.kernel.signature, &self.launch.geometry);
        signature.is_straight
            && signature.group_use == GroupUse::Blind
            && geometry.items() <= MOST_ITEMS
            && geometry.starts_at_zero()
    }

    fn fits_one_group(&self) -> bool {
        let geometry = &self.launch.geometry;
        geometry.items() <= MOST_ITEMS_WITH_BARRIERS
            && self.launch.limits().is_ok_and(|limits| limits.surely_take(geometry.global))
    }
}
