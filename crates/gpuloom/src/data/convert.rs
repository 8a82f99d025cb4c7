//! Gathers, converts, checks, pads and transposes in one pass over a host array.

use super::cast::{Caster, Run, caster};
use super::layout::Lane;
use super::threads::{share_of, spread};
use super::{ArrayView, Layout, Mismatch, Scalar, Strided, Value};
use smallvec::SmallVec;
use std::ops::Range;

/// Records per inner loop when there are several lanes, so that each lane finds them in the cache.
const BLOCK: usize = 256;
/// The block in which a transposition happens, in the device's rows and columns.
const TILE_HEIGHT: usize = 128;
const TILE_WIDTH: usize = 32;
/// How many host columns ahead a transposition asks the cache for. They are too short and too far
/// apart for the processor to guess.
const COLUMNS_AHEAD: usize = 4;

/// How to move any range of one array's records to or from their device form.
pub(crate) struct Conversion<'a> {
    layout: &'a Layout,
    /// The array as rows of records, slowest axis first; there are at least two.
    axes: SmallVec<Axis, 4>,
    origin: usize,
    /// Host bytes between the elements that share a record.
    group_stride: isize,
    records: usize,
    verbatim: bool,
    dense: bool,
}

#[derive(Debug, Clone, Copy)]
struct Axis {
    len: usize,
    stride: isize,
}

/// Adjacent records on the device: part of one host row, or several whole ones.
struct Patch {
    host: usize,
    device: usize,
    rows: usize,
    columns: usize,
}

/// The two memories, and the way that numbers go between them.
enum Flow<'a> {
    ToDevice { host: &'a [u8], device: &'a mut [u8] },
    ToHost { device: &'a [u8], host: &'a mut [u8] },
}

impl<'a> Conversion<'a> {
    pub fn new(layout: &'a Layout, host: &Strided) -> Self {
        let mut axes = SmallVec::<Axis, 4>::new();
        for (i, (&len, &stride)) in host.shape.iter().zip(&host.strides).enumerate() {
            let group = if i + 1 == host.shape.len() { layout.group } else { 1 };
            let axis = Axis { len: len / group, stride: stride.wrapping_mul(group as isize) };
            match axes.last_mut() {
                _ if axis.len == 1 => {}
                Some(outer) if outer.stride == axis.stride.wrapping_mul(axis.len as isize) => {
                    *outer = Axis { len: outer.len.saturating_mul(axis.len), ..axis };
                }
                _ => axes.push(axis),
            }
        }
        while axes.len() < 2 {
            axes.insert(0, Axis { len: 1, stride: 0 });
        }
        Self {
            layout,
            axes,
            origin: host.origin,
            group_stride: host.strides.last().copied().unwrap_or(0),
            records: host.shape.count() / layout.group,
            verbatim: layout.is_verbatim_for(&host.dtype) && host.is_dense(),
            dense: host.is_dense(),
        }
    }

    pub fn device_bytes(&self) -> usize {
        self.records.saturating_mul(self.layout.record_bytes())
    }

    /// Where the array lies in its slice, if those are already the device's bytes.
    pub fn verbatim(&self) -> Option<Range<usize>> {
        self.verbatim.then(|| self.origin..self.origin + self.device_bytes())
    }

    /// If `array` is a matrix of numbers whose columns lie along memory, its transpose.
    pub fn in_memory_order<'v>(&self, array: &ArrayView<'v>) -> Option<ArrayView<'v>> {
        let &[rows, columns] = &self.axes[..] else { return None };
        let (shape, strides) =
            ([columns.len, rows.len].into(), [columns.stride, rows.stride][..].into());
        let strided = Strided { shape, strides, ..array.strided.clone() };
        (self.transposes() && rows.stride.abs() < columns.stride.abs() && rows.len >= 8)
            .then_some(ArrayView { bytes: array.bytes, strided })
    }

    /// Whether threads can each fill their own part of the host array.
    pub fn is_dense(&self) -> bool {
        self.dense
    }

    /// The largest piece of at most `limit` device bytes that converts well alone. It is larger
    /// only if one record is.
    pub fn piece_bytes(&self, limit: usize) -> usize {
        let record = self.layout.record_bytes().max(1);
        let row = record * self.column_axis().len.max(1);
        let unit = if self.transposes() && row <= limit { row } else { record };
        (limit / unit).max(1) * unit
    }

    /// Fills `device` with the records that start `offset` bytes into the device form.
    pub fn to_device(&self, host: &[u8], offset: usize, device: &mut [u8]) -> Result<(), Mismatch> {
        if self.verbatim {
            device.copy_from_slice(&host[self.origin + offset..][..device.len()]);
            return Ok(());
        }
        if self.layout.has_padding() {
            device.fill(0);
        }
        self.convert(offset, device.len(), 0, Flow::ToDevice { host, device })
    }

    /// The reverse of [`Self::to_device`]. `host` is the array's slice from byte `skipped` on.
    pub fn to_host(
        &self,
        device: &[u8],
        offset: usize,
        host: &mut [u8],
        skipped: usize,
    ) -> Result<(), Mismatch> {
        // Where the device has padding, the host may have fields that are not in this view.
        if self.verbatim && !self.layout.has_padding() {
            host[self.origin + offset - skipped..][..device.len()].copy_from_slice(device);
            return Ok(());
        }
        self.convert(offset, device.len(), skipped, Flow::ToHost { device, host })
    }

    /// Cuts a dense host array into the parts that `piece` device bytes fill, each with the
    /// `skipped` that [`Self::to_host`] needs.
    pub fn host_parts<'h>(
        &self,
        host: &'h mut [u8],
        piece: usize,
    ) -> impl ExactSizeIterator<Item = (&'h mut [u8], usize)> + use<'h> {
        let stride = self.column_axis().stride.unsigned_abs();
        let part = match self.records {
            0 | 1 => host.len().max(1),
            _ => piece / self.layout.record_bytes() * stride,
        };
        let origin = self.origin;
        host[origin..].chunks_mut(part).enumerate().map(move |(i, host)| (host, origin + i * part))
    }

    /// [`Self::to_device`] on as many threads as the size repays.
    pub fn to_device_threaded(
        &self,
        host: &[u8],
        offset: usize,
        device: &mut [u8],
    ) -> Result<(), Mismatch> {
        self.share_out(offset, device, |offset, part| self.to_device(host, offset, part))
    }

    /// Cuts `device`, which starts `offset` bytes into the device form, into parts for threads to
    /// `fill`.
    pub fn share_out(
        &self,
        offset: usize,
        device: &mut [u8],
        fill: impl Fn(usize, &mut [u8]) -> Result<(), Mismatch> + Sync,
    ) -> Result<(), Mismatch> {
        let share = self.thread_share(device.len());
        spread(device.chunks_mut(share).enumerate(), |(i, part)| fill(offset + i * share, part))
    }

    /// Fills the whole host array from the start of `device`, on as many threads as that repays.
    pub fn to_host_threaded(&self, device: &[u8], host: &mut [u8]) -> Result<(), Mismatch> {
        let device = &device[..self.device_bytes()];
        if device.is_empty() {
            return Ok(());
        } else if !self.dense {
            return self.to_host(device, 0, host, 0);
        }
        let piece = self.thread_share(device.len());
        let parts = device.chunks(piece).zip(self.host_parts(host, piece));
        spread(parts.enumerate(), |(i, (device, (host, skipped)))| {
            self.to_host(device, i * piece, host, skipped)
        })
    }

    fn thread_share(&self, bytes: usize) -> usize {
        match share_of(bytes) {
            whole if whole >= bytes => whole,
            share => self.piece_bytes(share),
        }
    }

    fn column_axis(&self) -> Axis {
        self.axes[self.axes.len() - 1]
    }

    fn row_axis(&self) -> Axis {
        self.axes[self.axes.len() - 2]
    }

    /// Whether to walk the host down its columns: they are closer together, or rows are too short
    /// for an inner loop.
    fn transposes(&self) -> bool {
        let (rows, columns) = (self.row_axis(), self.column_axis());
        let columns_are_near = rows.stride != 0 && rows.stride.abs() < columns.stride.abs();
        matches!(self.layout.element, super::DType::Scalar(_))
            && rows.len > 1
            && (columns_are_near || columns.len < 8)
    }

    fn convert(
        &self,
        offset: usize,
        len: usize,
        skipped: usize,
        mut flow: Flow,
    ) -> Result<(), Mismatch> {
        let record = self.layout.record_bytes();
        let (first, end) = (offset / record, (offset + len) / record);
        let (rows, columns) = (self.row_axis().len, self.column_axis().len);
        let transposes = self.transposes();
        let mut next = first;
        while next < end {
            let (row, column) = (next / columns % rows, next % columns);
            let whole_rows = if column == 0 { (end - next) / columns } else { 0 };
            let patch = Patch {
                host: self.host_offset(next) - skipped,
                device: (next - first) * record,
                rows: if transposes { whole_rows.min(rows - row).max(1) } else { 1 },
                columns: (columns - column).min(end - next),
            };
            match (patch.rows, record) {
                (1, _) => self.convert_row(&patch, &mut flow),
                (_, 1) => self.transpose::<1>(&patch, &mut flow),
                (_, 2) => self.transpose::<2>(&patch, &mut flow),
                (_, 4) => self.transpose::<4>(&patch, &mut flow),
                _ => self.transpose::<8>(&patch, &mut flow),
            }?;
            next += patch.rows * patch.columns;
        }
        Ok(())
    }

    fn host_offset(&self, mut record: usize) -> usize {
        self.axes.iter().rev().fold(self.origin, |offset, axis| {
            let index = record % axis.len;
            record /= axis.len;
            offset.wrapping_add_signed(index as isize * axis.stride)
        })
    }

    fn convert_row(&self, patch: &Patch, flow: &mut Flow) -> Result<(), Mismatch> {
        let (record, stride) = (self.layout.record_bytes(), self.column_axis().stride);
        let one_run = matches!(&self.layout.lanes[..], [Lane { count: 1, .. }]);
        let block = if one_run { patch.columns } else { BLOCK };
        for start in (0..patch.columns).step_by(block) {
            let records = block.min(patch.columns - start);
            for lane in &self.layout.lanes {
                let cast = flow.caster(lane);
                let size = lane.host.scalar.size();
                let (step, into_record) = match self.layout.group {
                    1 => (size as isize, lane.host.offset as isize),
                    _ => {
                        (self.group_stride, (lane.host.offset / size) as isize * self.group_stride)
                    }
                };
                // Each side as a run down the records, and as a run along the lane.
                let host_start =
                    patch.host.wrapping_add_signed(start as isize * stride + into_record);
                let host_down = Run { start: host_start, stride, swapped: lane.host.swapped };
                let host_along = Run { stride: step, ..host_down };
                let device_start = patch.device + start * record + lane.device.offset;
                let device_along = Run::dense(device_start, lane.device.scalar);
                let device_down = Run { stride: record as isize, ..device_along };
                let both_gapless = step * lane.count as isize == stride
                    && lane.count * lane.device.scalar.size() == record;
                if both_gapless {
                    flow.run(lane, cast, host_along, device_along, records * lane.count)?;
                } else if lane.count < 16 {
                    for i in 0..lane.count {
                        let host = Run { start: host_along.offset(i), ..host_down };
                        let device = Run { start: device_along.offset(i), ..device_down };
                        flow.run(lane, cast, host, device, records)?;
                    }
                } else {
                    for i in 0..records {
                        let host = Run { start: host_down.offset(i), ..host_along };
                        let device = Run { start: device_down.offset(i), ..device_along };
                        flow.run(lane, cast, host, device, lane.count)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Converts along the host's columns and turns the numbers in a tile that fits the first-level
    /// cache, so that both memories are walked in order. Device numbers have `N` bytes.
    fn transpose<const N: usize>(&self, patch: &Patch, flow: &mut Flow) -> Result<(), Mismatch> {
        let lane = &self.layout.lanes[0];
        let cast = flow.caster(lane);
        let (down, along) = (self.row_axis().stride, self.column_axis().stride);
        let mut tile = [[[0u8; N]; TILE_HEIGHT]; TILE_WIDTH];
        for left in (0..patch.columns).step_by(TILE_WIDTH) {
            let tile = &mut tile[..TILE_WIDTH.min(patch.columns - left)];
            let width = tile.len() * N;
            for top in (0..patch.rows).step_by(TILE_HEIGHT) {
                let height = TILE_HEIGHT.min(patch.rows - top);
                let corner =
                    top as isize * down + left as isize * along + lane.host.offset as isize;
                let host_column = |x: usize| Run {
                    start: patch.host.wrapping_add_signed(corner + x as isize * along),
                    stride: down,
                    swapped: lane.host.swapped,
                };
                let device_row = |y| patch.device + ((top + y) * patch.columns + left) * N;
                let tile_column = Run::dense(0, lane.device.scalar);
                match flow {
                    Flow::ToDevice { host, device } => {
                        for (x, column) in tile.iter_mut().enumerate() {
                            host_column(x + COLUMNS_AHEAD).prefetch(host, height);
                            Flow::ToDevice { host, device: column.as_flattened_mut() }.run(
                                lane,
                                cast,
                                host_column(x),
                                tile_column,
                                height,
                            )?;
                        }
                        for y in 0..height {
                            let row = device[device_row(y)..][..width].as_chunks_mut::<N>().0;
                            row.iter_mut().zip(&*tile).for_each(|(to, column)| *to = column[y]);
                        }
                    }
                    Flow::ToHost { device, host } => {
                        for y in 0..height {
                            let row = device[device_row(y)..][..width].as_chunks::<N>().0;
                            row.iter().zip(&mut *tile).for_each(|(from, column)| column[y] = *from);
                        }
                        for (x, column) in tile.iter().enumerate() {
                            host_column(x + COLUMNS_AHEAD).prefetch(host, height);
                            Flow::ToHost { device: column.as_flattened(), host }.run(
                                lane,
                                cast,
                                host_column(x),
                                tile_column,
                                height,
                            )?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Flow<'_> {
    fn caster(&self, lane: &Lane) -> Caster {
        match self {
            Flow::ToDevice { .. } => caster(lane.host.scalar, lane.device.scalar),
            Flow::ToHost { .. } => caster(lane.device.scalar, lane.host.scalar),
        }
    }

    #[inline]
    fn run(
        &mut self,
        lane: &Lane,
        cast: Caster,
        on_host: Run,
        on_device: Run,
        count: usize,
    ) -> Result<(), Mismatch> {
        let (ours, theirs) = (lane.host.scalar, lane.device.scalar);
        match self {
            Flow::ToDevice { host, device } => {
                match cast(host, on_host, device, on_device, count) {
                    true => Ok(()),
                    false => Err(first_misfit(host, on_host, count, ours, theirs)),
                }
            }
            Flow::ToHost { device, host } => match cast(device, on_device, host, on_host, count) {
                true => Ok(()),
                false => Err(first_misfit(device, on_device, count, theirs, ours)),
            },
        }
    }
}

#[cold]
fn first_misfit(source: &[u8], run: Run, count: usize, from: Scalar, to: Scalar) -> Mismatch {
    let fits =
        |&i: &usize| caster(from, to)(source, run.skip(i), &mut [0; 8], Run::dense(0, to), 1);
    let index = (0..count).find(|i| !fits(i)).unwrap_or(0);
    let value = Value::decode(&source[run.offset(index)..], &from.into(), run.swapped);
    format!("the value {value} doesn't fit {}", to.numpy_name())
}
