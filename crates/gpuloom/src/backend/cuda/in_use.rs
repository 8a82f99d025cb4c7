//! Keeps what a stream may still be running, since a module must outlive its launches.

use rustc_hash::FxHashMap;
use std::sync::Arc;

/// So many functions, with as many modules loaded meanwhile, are worth a wait.
const MANY: usize = 16;

pub(super) struct InUse<T> {
    by_address: FxHashMap<usize, Arc<T>>,
    /// How many modules the process had loaded at the last release.
    loads: usize,
}

impl<T> Default for InUse<T> {
    fn default() -> Self {
        InUse { by_address: <_>::default(), loads: 0 }
    }
}

impl<T> InUse<T> {
    pub fn keep(&mut self, function: &Arc<T>) {
        self.by_address.entry(Arc::as_ptr(function).addr()).or_insert_with(|| function.clone());
    }

    /// Whether replaced programs may be piling up, as when a caller reloads and never finishes.
    pub fn is_crowded(&self, loads: usize) -> bool {
        self.by_address.len() >= MANY && loads - self.loads >= MANY
    }

    /// The caller drops them once the stream has finished.
    pub fn release(&mut self, loads: usize) -> impl Iterator<Item = Arc<T>> {
        self.loads = loads;
        self.by_address.drain().map(|(_, function)| function)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reloads_keep_few_programs_and_a_steady_loop_never_waits() {
        let (mut in_use, alive) = (InUse::default(), Arc::new(()));
        for loads in 1..1000 {
            if in_use.is_crowded(loads) {
                in_use.release(loads).for_each(drop);
            }
            in_use.keep(&Arc::new(alive.clone()));
            assert!(Arc::strong_count(&alive) - 1 <= MANY);
        }
        in_use.release(1000).for_each(drop);
        (0..500).for_each(|_| in_use.keep(&Arc::new(alive.clone())));
        assert!(!in_use.is_crowded(1000));
    }
}
