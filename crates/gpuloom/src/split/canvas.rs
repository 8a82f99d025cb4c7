//! Puts one output together from the blocks that each device changed.

use crate::data::{Array, Conversion, DType, threads};
use crate::engine::{BLOCK_BYTES, Carried, HostBlock};
use crate::error::{Error, Result};
use std::ops::Range;

/// Fills bytes from an offset of the output on, and is told whether they are pinned.
pub(super) type Reader<'a> = &'a mut dyn FnMut(usize, &mut [u8], bool) -> Result<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Touched {
    No,
    By(usize),
    BySeveral,
}

/// An output in its device form.
pub(super) struct Canvas {
    block: HostBlock,
    bytes: usize,
    /// As it was before the call; `None` for zeros.
    before: Option<Array>,
    /// The bytes that are compared at a time: the smallest number's.
    grain: usize,
    blocks: Vec<Touched>,
}

impl Canvas {
    pub fn new(array: &Carried, block: HostBlock) -> Result<Canvas> {
        let bytes = array.bytes();
        let convert = |view: &crate::ArrayView| {
            let mut before = Array::zeros(bytes, DType::BYTE)?;
            let conversion = Conversion::new(&array.layout, &view.strided);
            conversion
                .to_device_threaded(view.bytes, 0, before.as_bytes_mut())
                .map(|()| before)
                .map_err(Error::argument)
        };
        let element = &array.layout.element;
        let sizes = element.leaves().into_iter().map(|leaf| leaf.scalar.size() | leaf.offset);
        let grain = 1 << sizes.fold(element.size() | 8, |all, size| all | size).trailing_zeros();
        let (before, blocks) = (
            array.contents.as_ref().map(convert).transpose()?,
            vec![Touched::No; bytes.div_ceil(BLOCK_BYTES)],
        );
        Ok(Canvas { block, bytes, before, grain, blocks })
    }

    /// Takes in `worker`'s view of some whole blocks. The inner error is the first byte at which it and
    /// another worker left different new values.
    pub fn merge(
        &mut self,
        worker: usize,
        run: Range<usize>,
        read: Reader,
    ) -> Result<Result<(), usize>> {
        let is_own = |touched: &Touched| [Touched::No, Touched::By(worker)].contains(touched);
        let mut start = run.start;
        let blocks = &mut self.blocks[run.start / BLOCK_BYTES..run.end.div_ceil(BLOCK_BYTES)];
        for alike in blocks.chunk_by_mut(|a, b| is_own(a) == is_own(b)) {
            let range = start..run.end.min(start + alike.len() * BLOCK_BYTES);
            let merged = &mut self.block.storage[range.clone()];
            start = range.end;
            if is_own(&alike[0]) {
                self.block.is_zero = false;
                read(range.start, merged, self.block.is_pinned)?;
                alike.fill(Touched::By(worker));
                continue;
            }
            let (mut theirs, zeros) = (vec![0; range.len()], [0; 8]);
            read(range.start, &mut theirs, false)?;
            alike.fill(Touched::BySeveral);
            let grains = merged.chunks_mut(self.grain).zip(theirs.chunks(self.grain));
            for ((merged, theirs), at) in grains.zip(range.step_by(self.grain)) {
                let before =
                    &self.before.as_ref().map_or(&zeros[..], |before| &before.as_bytes()[at..])
                        [..theirs.len()];
                if theirs != before && merged != theirs {
                    if merged != before {
                        return Ok(Err(at));
                    }
                    merged.copy_from_slice(theirs);
                }
            }
        }
        Ok(Ok(()))
    }

    /// For a worker that starts again from fresh arrays: its view no longer holds what it has delivered.
    pub fn disown(&mut self, worker: usize) {
        let own = self.blocks.iter_mut().filter(|touched| **touched == Touched::By(worker));
        own.for_each(|touched| *touched = Touched::BySeveral);
    }

    /// What nobody changed is as it was.
    pub fn finish(mut self) -> HostBlock {
        let mut start = 0;
        for alike in self.blocks.chunk_by(|a, b| (*a == Touched::No) == (*b == Touched::No)) {
            let range = start..self.bytes.min(start + alike.len() * BLOCK_BYTES);
            start = range.end;
            match (alike[0], &self.before) {
                (Touched::No, Some(before)) => {
                    self.block.storage[range.clone()].copy_from_slice(&before.as_bytes()[range])
                }
                (Touched::No, None) if !self.block.is_zero => {
                    threads::zero(&mut self.block.storage[range])
                }
                _ => {}
            }
        }
        self.block
    }
}
