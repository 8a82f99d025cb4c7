//! Transposes large uploads on the device. The host then reads its array in order, which is half
//! as fast again, and the device turns it in a fraction of the time that the bus takes.

use super::link::Link;
use crate::backend::Memory;
use crate::data::{ArrayView, Layout};
use crate::error::Result;
use crate::plan::{Call, Command, Driver, Grid, round_up};

/// Below this many device bytes, the host is quick enough.
const SMALLEST: usize = 16 << 20;
/// Eight neighbours fill a memory sector on both sides.
const GROUP: (usize, usize) = (8, 32);

const KERNELS: &str = "
#define TURN(T) kernel void turn_##T(global const T *from, global T *to, ulong first, ulong rows, ulong columns) { \
    size_t x = get_global_id(0), y = get_global_id(1); \
    if (x < columns && y < rows) to[first + y * columns + x] = from[x * rows + y]; \
}
TURN(uchar) TURN(ushort) TURN(uint) TURN(ulong)";

impl Link {
    /// Uploads a matrix of numbers, given `in_order` as its transpose. Returns false, with nothing
    /// done, if the host had better transpose it.
    pub(super) fn upload_transposed(
        &self,
        in_order: &ArrayView,
        layout: &Layout,
        target: &Memory,
        offset: usize,
    ) -> Result<bool> {
        let (size, bytes) = (layout.record_bytes(), layout.device_bytes(in_order.shape()));
        let &[columns, rows] = &in_order.shape()[..] else { return Ok(false) };
        if bytes < SMALLEST || self.driver == Driver::OpenGl {
            return Ok(false);
        }
        let Some(kernels) = self.turning.get_or_init(|| self.own_kernels(KERNELS).ok()) else {
            return Ok(false);
        };
        let kernel = &kernels[size.ilog2() as usize];
        let grid = Grid::new((round_up(columns, GROUP.0), round_up(rows, GROUP.1))).local(GROUP);
        let call = Call::on_numbered_buffers(
            kernel,
            self.driver,
            &grid,
            2,
            &[offset / size, rows, columns],
        );
        let (Ok(call), Ok(draft)) = (call, self.allocate(bytes, &String::new)) else {
            return Ok(false);
        };
        let result = (self.send(in_order, layout, &draft, 0))
            .and_then(|()| self.submit(&[Command::Launch(call)], &[&*draft, target], false));
        self.release(draft);
        result.map(|_| true)
    }
}
