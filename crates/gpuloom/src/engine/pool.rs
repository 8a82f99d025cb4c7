//! Memory that is kept for reuse, because drivers allocate slowly and new pages fault.

use super::timeline::{Event, Timeline};
use crate::backend::Memory;
use crate::data::Storage;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

const MOST_IDLE_BLOCKS: usize = 256;

/// Rounds a size up by at most an eighth, so that similar requests share blocks.
pub(super) fn size_class(bytes: usize) -> usize {
    let step = (bytes.checked_next_power_of_two().unwrap_or(0) / 16).clamp(512, 2 << 20);
    bytes.max(1).checked_next_multiple_of(step).unwrap_or(bytes)
}

/// Idle blocks with their sizes, oldest first.
struct Idle<T> {
    blocks: Mutex<VecDeque<(usize, T)>>,
    most_bytes: usize,
}

impl<T> Idle<T> {
    fn new(most_bytes: usize) -> Self {
        Self { blocks: Mutex::default(), most_bytes }
    }

    fn take(&self, bytes: usize, suits: impl Fn(&T) -> bool) -> Option<T> {
        let mut blocks = self.blocks.lock();
        let newest = blocks.iter().rposition(|(size, block)| *size == bytes && suits(block))?;
        blocks.remove(newest).map(|(_, block)| block)
    }

    /// Returns the blocks that no longer fit, to be freed outside the lock.
    #[must_use]
    fn put(&self, bytes: usize, block: T) -> Vec<T> {
        if bytes > self.most_bytes {
            return vec![block];
        }
        let mut blocks = self.blocks.lock();
        blocks.push_back((bytes, block));
        let (mut total, mut evicted) =
            (blocks.iter().map(|block| block.0).sum::<usize>(), Vec::new());
        while (total > self.most_bytes || blocks.len() > MOST_IDLE_BLOCKS)
            && let Some((size, oldest)) = blocks.pop_front()
        {
            total -= size;
            evicted.push(oldest);
        }
        evicted
    }

    fn remove(&self, goes: impl Fn(&T) -> bool) -> Vec<T> {
        let mut blocks = self.blocks.lock();
        let (gone, kept): (VecDeque<_>, _) = blocks.drain(..).partition(|(_, block)| goes(block));
        *blocks = kept;
        gone.into_iter().map(|(_, block)| block).collect()
    }
}

/// Device memory that its queue may still be using.
pub(super) struct Retired {
    memory: Arc<Memory>,
    last_use: Event,
}

impl Retired {
    pub fn new(memory: Arc<Memory>, last_use: Event) -> Retired {
        Retired { memory, last_use }
    }

    /// Lets go of the memory, once the queue has finished with it.
    pub fn free(self) {
        let _ = self.last_use.wait_to_the_end();
    }
}

pub(super) struct DevicePool(Idle<Retired>);

impl DevicePool {
    pub fn new(most_bytes: usize) -> Self {
        Self(Idle::new(most_bytes))
    }

    pub fn take(&self, bytes: usize, timeline: &Arc<Timeline>) -> Option<Arc<Memory>> {
        Some(self.0.take(bytes, |idle| idle.last_use.precedes_work_on(timeline))?.memory)
    }

    pub fn put(&self, retired: Retired) {
        self.0.put(retired.memory.bytes, retired).into_iter().for_each(Retired::free);
    }

    /// Frees what one queue left here, or everything.
    pub fn trim(&self, left_by: Option<&Arc<Timeline>>) {
        let goes = |idle: &Retired| left_by.is_none_or(|timeline| idle.last_use.is_on(timeline));
        self.0.remove(goes).into_iter().for_each(Retired::free);
    }
}

/// Host memory for results. A block comes back when the array that holds it is dropped.
pub(super) struct HostPool {
    idle: Idle<Storage>,
    lent_bytes: AtomicUsize,
    process: u32,
}

impl HostPool {
    /// The most that may be idle, and also the most that may be lent.
    const MOST_BYTES: usize = 1 << 30;

    pub fn new() -> Arc<HostPool> {
        Arc::new(HostPool {
            idle: Idle::new(Self::MOST_BYTES),
            lent_bytes: 0.into(),
            process: std::process::id(),
        })
    }

    /// A block of `bytes` with old contents, or else one from `allocate`, with a flag that says it
    /// is new. `None` if callers are holding on to too much, or `allocate` gives nothing.
    pub fn take(
        self: &Arc<Self>,
        bytes: usize,
        allocate: impl FnOnce() -> Option<Storage>,
    ) -> Option<(Storage, bool)> {
        if bytes > Self::MOST_BYTES.saturating_sub(self.lent_bytes.load(Relaxed)) {
            return None;
        }
        let used = self.idle.take(bytes, |_| true);
        let is_new = used.is_none();
        let block = used.or_else(allocate)?;
        self.lent_bytes.fetch_add(bytes, Relaxed);
        let home = Arc::downgrade(self);
        Some((Box::new(Lent { block: Some(block), bytes, home, process: self.process }), is_new))
    }
}

struct Lent {
    /// `None` only while it is dropped.
    block: Option<Storage>,
    bytes: usize,
    home: Weak<HostPool>,
    process: u32,
}

impl Deref for Lent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], |block| block)
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.block.as_mut().map_or(&mut [], |block| block)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(block) = self.block.take() else { return };
        if self.process != std::process::id() {
            // A forked child may use the array, but not the driver that pinned it.
            std::mem::forget(block);
        } else if let Some(home) = self.home.upgrade() {
            home.lent_bytes.fetch_sub(self.bytes, Relaxed);
            drop(home.idle.put(self.bytes, block));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::HostBytes;

    #[test]
    fn idle_device_memory_is_bounded_and_can_be_given_back() {
        let (pool, alive) = (DevicePool::new(2500), Arc::new(()));
        for handle in 0..5 {
            pool.put(Retired::new(
                Memory::new(handle, 1000, alive.clone()).into(),
                Event::default(),
            ));
        }
        assert_eq!(Arc::strong_count(&alive) - 1, 2);
        pool.trim(None);
        assert_eq!(Arc::strong_count(&alive) - 1, 0);
    }

    #[test]
    fn a_result_block_is_lent_to_one_array_at_a_time_within_the_limit() {
        let pool = HostPool::new();
        let take =
            |bytes| pool.take(bytes, || Some(Box::new(HostBytes::pages(bytes).ok()?) as Storage));
        let (first, is_new) = take(600 << 20).unwrap();
        assert!(is_new && take(600 << 20).is_none());
        let address = first.as_ptr();
        drop(first);
        let (again, is_new) = take(600 << 20).unwrap();
        assert_eq!((again.as_ptr(), is_new), (address, false));
    }
}
