//! The memory behind each buffer, in every place that has held it.

use super::link::Links;
use crate::backend::{Memories, Memory};
use crate::data::Array;
use crate::error::{Error, Result};
use crate::plan::{BufferId, Place};
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Store(Vec<Held>);

#[derive(Default)]
pub(super) struct Held {
    /// Contents that wait on the host until a kernel has settled their type.
    pub host: Option<Array>,
    memories: SmallVec<(Place, Backing), 1>,
}

pub(super) enum Backing {
    Pooled(Arc<Memory>),
    /// An image or a texture, which its driver keeps while it is in use, or memory that is lent.
    Unpooled(Arc<Memory>),
}

impl Store {
    pub fn held(&mut self, buffer: BufferId) -> &mut Held {
        let index = buffer.0 as usize;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, Held::default);
        }
        &mut self.0[index]
    }

    #[inline]
    pub fn find(&self, buffer: BufferId, place: Place) -> Option<&Arc<Memory>> {
        let (_, backing) = self.0.get(buffer.0 as usize)?.memories.iter().find(|m| m.0 == place)?;
        let (Backing::Pooled(memory) | Backing::Unpooled(memory)) = backing;
        Some(memory)
    }

    /// Takes a buffer's memory away from it, unless another library holds that too.
    pub fn take_unshared(&mut self, buffer: BufferId, place: Place) -> Option<Arc<Memory>> {
        let memory = self.find(buffer, place).filter(|m| Arc::strong_count(m) == 1)?.clone();
        self.held(buffer).memories.retain(|held| held.0 != place);
        Some(memory)
    }

    /// Puts pooled memory in the place of a buffer's own, and returns that.
    pub fn exchange(
        &mut self,
        buffer: BufferId,
        place: Place,
        mut memory: Arc<Memory>,
    ) -> Arc<Memory> {
        if let Some((_, Backing::Pooled(own))) =
            self.held(buffer).memories.iter_mut().find(|held| held.0 == place)
        {
            std::mem::swap(own, &mut memory);
        }
        memory
    }

    pub fn add(&mut self, buffer: BufferId, place: Place, backing: Backing) {
        self.held(buffer).memories.push((place, backing));
    }

    /// Drops a buffer's memory in the places that fail `keeps`; no queued work may be using it.
    pub fn retain(&mut self, buffer: BufferId, keeps: impl Fn(Place) -> bool) {
        self.held(buffer).memories.retain(|held| keeps(held.0));
    }

    /// Gives up all of a buffer's memory. What queued work still uses lives until it has finished.
    pub fn clear(&mut self, buffer: BufferId, links: &Links) {
        for (place, backing) in std::mem::take(self.held(buffer)).memories {
            let link = links.open().find(|link| link.place() == place);
            if let (Backing::Pooled(memory), Some(link)) = (backing, link) {
                link.release(memory);
            }
        }
    }
}

impl Memories for Store {
    #[inline]
    fn get(&self, buffer: BufferId, place: Place) -> Result<&Memory> {
        let missing = || Error::device(format!("buffer {} has no memory in {place:?}", buffer.0));
        self.find(buffer, place).map(|memory| &**memory).ok_or_else(missing)
    }
}
