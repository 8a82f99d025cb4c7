//! Which buffers a name may hold at each step, given the swaps before and around it.

use super::{Action, BufferId, Resources, Slot, Step};
use smallvec::SmallVec;
use std::collections::BTreeMap;

pub(super) type Candidates = SmallVec<BufferId, 2>;

#[derive(Clone)]
pub(super) struct Reach<'a> {
    resources: &'a Resources,
    /// Sorted. A slot that is absent holds what it holds now.
    swapped: BTreeMap<Slot, Candidates>,
}

impl<'a> Reach<'a> {
    pub fn new(resources: &'a Resources) -> Self {
        Self { resources, swapped: BTreeMap::new() }
    }

    pub fn of(&self, slot: Slot) -> Candidates {
        self.swapped.get(&slot).cloned().unwrap_or_else(|| [self.resources.buffer(slot)].into())
    }

    pub fn swap(&mut self, a: Slot, b: Slot) {
        let (in_a, in_b) = (self.of(a), self.of(b));
        self.swapped.extend([(a, in_b), (b, in_a)]);
    }

    /// Allows what `other` allows, too. Returns whether that was more.
    pub fn merge(&mut self, other: &Reach) -> bool {
        let slots: Vec<Slot> = self.swapped.keys().chain(other.swapped.keys()).copied().collect();
        slots.into_iter().fold(false, |grew, slot| {
            let mut all = self.of(slot);
            let before = all.len();
            all.extend(other.of(slot));
            all.sort_unstable();
            all.dedup();
            let more = all.len() > before;
            self.swapped.insert(slot, all);
            grew || more
        })
    }

    /// Widens to what may hold at the start of any of `times` rounds of `body`.
    pub fn enter_loop(&mut self, times: u64, body: &[Step]) {
        for _ in 1..times {
            let mut next_round = self.clone();
            next_round.pass_over(body);
            if !self.merge(&next_round) {
                break;
            }
        }
    }

    fn pass_over(&mut self, steps: &[Step]) {
        for step in steps {
            match &step.action {
                Action::Swap(a, b) => {
                    if let (Some(a), Some(b)) = (self.resources.find(a), self.resources.find(b)) {
                        self.swap(a, b);
                    }
                }
                Action::Repeat { times: times @ 1.., body, .. } => {
                    self.enter_loop(*times, body);
                    self.pass_over(body);
                }
                Action::Every { body, .. } => {
                    let skipped = self.clone();
                    self.pass_over(body);
                    self.merge(&skipped);
                }
                _ => {}
            }
        }
    }
}
