//! The one way between host arrays and device memory. An array is converted piece by piece, by
//! several threads, into a ring of pinned buffers, while the bus carries the pieces before.

use super::link::{HostBlock, Link};
use crate::backend::{Backend, Memory, Stage, copy_for_the_bus};
use crate::data::threads::{self, spread, spread_among};
use crate::data::{Array, ArrayView, ArrayViewMut, Conversion, DType, Layout, Strided};
use crate::error::{Error, Result};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

const STAGE_BYTES: usize = 4 << 20;
/// Two for each thread: one to fill while the other is on the bus.
const MOST_STAGES: usize = 32;
const COPYING_THREADS: usize = 10;
/// Smaller results get memory of their own, since callers may keep many.
pub(super) const SMALLEST_POOLED_RESULT: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Ring {
    /// Least recently used first.
    idle: Mutex<VecDeque<Stage>>,
    /// Held during a transfer of several pieces, so that threads can't multiply the stages in use.
    bus: Mutex<()>,
}

impl Ring {
    fn with_stage<T>(
        &self,
        backend: &dyn Backend,
        bytes: usize,
        work: impl FnOnce(&mut Stage) -> Result<T>,
    ) -> Result<T> {
        let mut idle = self.idle.lock();
        let is_full = idle.len() >= MOST_STAGES / 2;
        let usable = |oldest: &Stage| oldest.capacity() >= bytes && (is_full || oldest.is_free());
        let oldest = if idle.front().is_some_and(usable) { idle.pop_front() } else { None };
        drop(idle);
        let mut stage = oldest.map_or_else(|| Stage::new(backend, bytes.max(STAGE_BYTES)), Ok)?;
        let result = work(&mut stage);
        let mut idle = self.idle.lock();
        if idle.len() < MOST_STAGES && stage.capacity() == STAGE_BYTES {
            idle.push_back(stage);
        }
        result
    }
}

/// Converts a part that the bus will read at once, when it would still be in this core's cache.
fn write_through(
    conversion: &Conversion,
    host: &[u8],
    start: usize,
    staged: &mut [u8],
) -> Result<(), String> {
    thread_local!(static CONVERTED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    if let Some(whole) = conversion.verbatim() {
        copy_for_the_bus(&host[whole.start + start..][..staged.len()], staged);
        return Ok(());
    }
    CONVERTED.with_borrow_mut(|converted| {
        converted.resize(staged.len(), 0);
        conversion.to_device(host, start, converted).map(|()| copy_for_the_bus(converted, staged))
    })
}

/// A value that doesn't fit is an argument error, which the caller words with [`blame`].
fn misfit(why: String) -> Error {
    Error::argument(why)
}

/// Says which array a transfer's refusal is about; a fault of the device stays as it is.
pub(crate) fn blame(error: Error, reword: impl FnOnce(String) -> Error) -> Error {
    match error.kind() {
        crate::ErrorKind::Argument => reword(error.to_string()),
        _ => error,
    }
}

impl Link {
    /// When this returns, `array` has been read. After a refusal, part of `target` is overwritten.
    pub fn upload(
        &self,
        array: &ArrayView,
        layout: &Layout,
        target: &Memory,
        offset: usize,
    ) -> Result<()> {
        let bytes = layout.device_bytes(array.shape());
        self.transfer("(upload)", bytes, || self.send(array, layout, target, offset))
    }

    /// [`Self::upload`] as part of another transfer.
    pub(super) fn send(
        &self,
        array: &ArrayView,
        layout: &Layout,
        target: &Memory,
        offset: usize,
    ) -> Result<()> {
        let (conversion, backend) = (Conversion::new(layout, &array.strided), self.backend());
        let total = conversion.device_bytes();
        if total == 0 {
            return Ok(());
        }
        if let Some(in_order) =
            conversion.in_memory_order(array).filter(|_| !backend.shares_host_memory())
            && self.upload_transposed(&in_order, layout, target, offset)?
        {
            return Ok(());
        }
        let result = if backend.shares_host_memory() {
            backend.map(target, offset..offset + total, true, &mut |device| {
                conversion.to_device_threaded(array.bytes, 0, device).map_err(misfit)
            })
        } else {
            let piece =
                if total <= STAGE_BYTES { total } else { conversion.piece_bytes(STAGE_BYTES) };
            let is_large = total / piece >= threads::workers() / 2;
            let send = |start: usize| {
                let len = piece.min(total - start);
                self.shared.ring.with_stage(backend, len, |stage| {
                    let staged = &mut stage.bytes()?[..len];
                    match is_large {
                        true => conversion.to_device(array.bytes, start, staged),
                        false => conversion.share_out(start, staged, |start, part| {
                            write_through(&conversion, array.bytes, start, part)
                        }),
                    }
                    .map_err(misfit)?;
                    stage.send(backend, target, offset + start, len)
                })
            };
            // Threads take a piece each if there are enough, and else share every piece.
            let mut starts = (0..total).step_by(piece);
            let _bus = is_large.then(|| self.shared.ring.bus.lock());
            if !is_large {
                threads::linger(piece);
            }
            // Plain copying fills the bus with few threads, and more only get in its way.
            let most = if conversion.verbatim().is_some() { COPYING_THREADS } else { usize::MAX };
            if is_large { spread_among(most, starts, send) } else { starts.try_for_each(send) }
        };
        self.timeline.advance(1);
        result.inspect(|()| _ = self.counts.bytes_to_device.fetch_add(total as u64, Relaxed))
    }

    /// Waits for the queue. After a refusal, part of `array` is overwritten.
    pub fn download(
        &self,
        source: &Memory,
        offset: usize,
        layout: &Layout,
        array: &mut ArrayViewMut,
    ) -> Result<()> {
        let bytes = layout.device_bytes(array.shape());
        self.transfer("(download)", bytes, || self.fetch(source, offset, layout, array))?;
        self.counts.bytes_to_host.fetch_add(bytes as u64, Relaxed);
        Ok(())
    }

    fn fetch(
        &self,
        source: &Memory,
        offset: usize,
        layout: &Layout,
        array: &mut ArrayViewMut,
    ) -> Result<()> {
        let (conversion, backend) = (Conversion::new(layout, &array.strided), self.backend());
        let total = conversion.device_bytes();
        if total == 0 {
            return self.timeline.finish();
        }
        let fetch =
            |start: usize, len: usize, unpack: &mut dyn FnMut(&[u8]) -> Result<(), String>| {
                self.shared.ring.with_stage(backend, len, |stage| {
                    stage.fetch(backend, source, offset + start, len)?;
                    unpack(&stage.bytes()?[..len]).map_err(misfit)
                })
            };
        let host = &mut *array.bytes;
        if backend.shares_host_memory() {
            backend.map(source, offset..offset + total, false, &mut |device| {
                conversion.to_host_threaded(device, host).map_err(misfit)
            })?;
        } else if total <= STAGE_BYTES {
            fetch(0, total, &mut |staged| conversion.to_host_threaded(staged, host))?;
        } else {
            // Threads would otherwise spin through the kernels that are still to run.
            self.timeline.finish()?;
            let (piece, _bus) = (conversion.piece_bytes(STAGE_BYTES), self.shared.ring.bus.lock());
            let receive = |start: usize, host: &mut [u8], skipped: usize| {
                fetch(start, piece.min(total - start), &mut |staged| {
                    conversion.to_host(staged, start, host, skipped)
                })
            };
            let mut starts = (0..total).step_by(piece);
            match conversion.is_dense() {
                true => spread(
                    starts.zip(conversion.host_parts(host, piece)),
                    |(start, (host, skipped))| receive(start, host, skipped),
                ),
                false => starts.try_for_each(|start| receive(start, host, 0)),
            }?;
        }
        Ok(())
    }

    /// Downloads into a new array. A large one gets pooled pages, which don't fault; on CUDA they
    /// are pinned, and the bus fills them directly.
    pub fn download_new(
        &self,
        source: &Memory,
        offset: usize,
        layout: &Layout,
        strided: Strided,
    ) -> Result<Array> {
        let (bytes, is_verbatim) = (strided.nbytes(), layout.is_verbatim_for(&strided.dtype));
        // A conversion would leave a struct's padding as it finds it.
        let may_skip_bytes =
            (!is_verbatim || layout.has_padding()) && matches!(strided.dtype, DType::Struct(_));
        let HostBlock { storage, is_pinned, .. } =
            match bytes < SMALLEST_POOLED_RESULT || may_skip_bytes {
                true => HostBlock::plain(bytes)?,
                false => self.host_block(bytes)?,
            };
        let mut array = Array { storage, strided };
        if is_pinned && is_verbatim {
            self.transfer("(download)", bytes, || {
                self.backend().read_now(source, offset, array.as_bytes_mut())
            })?;
            self.counts.bytes_to_host.fetch_add(bytes as u64, Relaxed);
        } else {
            self.download(source, offset, layout, &mut (&mut array).into())?;
        }
        Ok(array)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::opencl::Queue;
    use crate::data::Scalar;
    use crate::plan::Driver;

    /// A link that takes the path of a discrete GPU on any device.
    fn staged_link() -> Link {
        let device = super::super::choose(None).unwrap();
        let mut queue = Queue::new(device.opencl().unwrap()).unwrap();
        queue.shares_host_memory = false;
        Link::new(device, Driver::OpenCl, Box::new(queue), 0, 8 << 30)
    }

    #[test]
    fn arrays_of_any_size_pass_through_a_bounded_ring() {
        let link = staged_link();
        for (rows, columns) in [(3, 5), (700, 501), (2003, 1201), (35, 200_003), (2111, 2203)] {
            let values: Vec<f64> = (0..rows * columns).map(|i| i as f64).collect();
            let columnwise = ArrayView::new(&values, (rows, columns)).unwrap().transposed();
            let narrowing =
                Layout::new(columnwise.dtype(), columnwise.shape(), &Scalar::F32.into()).unwrap();
            let memory = link.allocate(4 * values.len() + 64, &String::new).unwrap();
            link.upload(&columnwise, &narrowing, &memory, 64).unwrap();

            let floats = Strided::dense(Scalar::F32.into(), values.len().into());
            let stored =
                link.download_new(&memory, 64, &Layout::own(&floats.dtype), floats).unwrap();
            let expected = (0..values.len()).map(|i| (i % rows * columns + i / rows) as f32);
            assert!(stored.as_slice::<f32>().unwrap().iter().copied().eq(expected));

            let mut returned = vec![-1.0; values.len()];
            let mut target =
                ArrayViewMut::new(&mut returned, (rows, columns)).unwrap().transposed();
            link.download(&memory, 64, &narrowing, &mut target).unwrap();
            assert!(returned == values);
        }
        let large = Array::zeros(300 << 20, Scalar::U8).unwrap();
        let memory = link.allocate(300 << 20, &String::new).unwrap();
        link.upload(&(&large).into(), &Layout::own(large.dtype()), &memory, 0).unwrap();
        link.timeline.finish().unwrap();
        let staged: usize = link.shared.ring.idle.lock().iter().map(Stage::capacity).sum();
        assert!((1..=128 << 20).contains(&staged), "{staged}");
    }
}
