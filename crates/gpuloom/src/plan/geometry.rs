//! Launch sizes: checking the user's, choosing work-groups, and cutting a launch into parts.

use crate::data::Shape;
use crate::error::{Error, Result};
use crate::source::{GroupUse, Signature};
use smallvec::SmallVec;
use std::fmt::{self, Display};
use std::ops::Range;

/// The least multiple of `local` that is at least `n`, for kernels that guard themselves.
pub fn round_up(n: usize, local: usize) -> usize {
    n.checked_next_multiple_of(local).unwrap_or(n)
}

/// How many work-items to launch along up to three axes, x first, and optionally how many make
/// a work-group. A number, a tuple or an array converts to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grid {
    global: Shape,
    local: Option<Shape>,
    offset: Option<Box<Shape>>,
    /// If only a chunk of the last axis runs.
    chunk: Option<Box<Chunk>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Chunk {
    rows: Range<usize>,
    /// Every chunk starts at a multiple of it, and so has the same work-groups.
    granule: usize,
}

impl Grid {
    /// A launch whose work-groups gpuloom chooses.
    pub fn new(global: impl Into<Shape>) -> Grid {
        Grid { global: global.into(), local: None, offset: None, chunk: None }
    }

    /// Sets the work-group size, which must divide the global size.
    pub fn local(self, local: impl Into<Shape>) -> Grid {
        Grid { local: Some(local.into()), ..self }
    }

    /// Sets the id of the first work-item along each axis, as OpenCL's global offset does.
    pub fn offset(self, offset: impl Into<Shape>) -> Grid {
        Grid { offset: Some(offset.into().into()), ..self }
    }

    pub(crate) fn has_offset(&self) -> bool {
        self.offset.as_ref().is_some_and(|offset| offset.iter().any(|&id| id > 0))
    }

    /// Only these `rows` of the last axis. The kernel's ids are those of the whole launch, but not
    /// what it learns of the launch's size and its groups.
    pub(crate) fn chunk(&self, rows: Range<usize>, granule: usize) -> Grid {
        Grid { chunk: Some(Chunk { rows, granule }.into()), ..self.clone() }
    }

    pub(crate) fn sides(&self) -> &Shape {
        &self.global
    }

    pub(crate) fn has_local(&self) -> bool {
        self.local.is_some()
    }

    pub(crate) fn items(&self) -> usize {
        self.global.count()
    }
}

impl<T: Into<Shape>> From<T> for Grid {
    fn from(global: T) -> Grid {
        Grid::new(global)
    }
}

/// What a device allows one kernel.
#[derive(Debug, Clone)]
pub(crate) struct Limits {
    pub group_items: usize,
    pub group_sides: [usize; 3],
    pub global_sides: [usize; 3],
    /// The last work-item at which a part of a launch can start.
    pub largest_offset: usize,
    /// From `reqd_work_group_size`.
    pub required: Option<[usize; 3]>,
    /// What is left for `__local` parameters.
    pub local_bytes: usize,
    pub compute_units: usize,
    pub is_cpu: bool,
    /// The backend switches off the surplus items of a partial group, at no cost.
    pub masks_items: bool,
}

impl Limits {
    /// Whether a launch with this group can't be refused. NVIDIA's OpenCL doesn't tell for large ones.
    pub fn surely_take(&self, group: [usize; 3]) -> bool {
        let is_trusted = self.is_cpu || self.masks_items;
        let most = if is_trusted { self.group_items } else { self.group_items.min(FIXED_GROUP) };
        group.iter().product::<usize>() <= most
            && (0..3).all(|axis| group[axis] <= self.group_sides[axis])
    }
}

/// `local` divides `global`, unless the kernel can't tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Geometry {
    pub axes: usize,
    /// Its items are those from `first` up to `global`.
    pub first: [usize; 3],
    pub global: [usize; 3],
    pub local: [usize; 3],
    /// Added to every id.
    pub shift: [usize; 3],
}

/// A box of work-items within a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Part {
    pub offset: [usize; 3],
    pub global: [usize; 3],
    pub local: [usize; 3],
}

/// What every GPU can run, and the same on all, for kernels that can see their group.
const FIXED_GROUP: usize = 256;

impl Geometry {
    pub fn new(grid: &Grid, kernel: &Signature, limits: &Limits) -> Result<Geometry> {
        let refuse = |why: String| {
            Error::argument(format!("kernel `{}` can't be launched {why}", kernel.name))
        };
        let axes = grid.global.len();
        if let Some(Chunk { rows, granule }) = grid.chunk.as_deref() {
            let mut least = Grid { chunk: None, ..grid.clone() };
            least.global.0[axes - 1] = *granule;
            let mut geometry = Geometry::new(&least, kernel, limits)?;
            if rows.start > limits.largest_offset {
                return Err(refuse(format!(
                    "in chunks beyond work-item {}",
                    limits.largest_offset
                )));
            }
            (geometry.first[axes - 1], geometry.global[axes - 1]) = (rows.start, rows.end);
            return Ok(geometry);
        }
        if !(1..=3).contains(&axes) {
            return Err(refuse(format!("along {axes} axes; the global size has one to three")));
        }
        let (global, shown) = (padded(&grid.global), |sides| Sides(sides, axes));
        let too_long = (0..3).find(|&axis| global[axis] > limits.global_sides[axis]);
        if too_long.is_some() || grid.global.count() > isize::MAX as usize {
            let limit = too_long.map_or(isize::MAX as usize, |axis| limits.global_sides[axis]);
            return Err(refuse(format!(
                "with global size {}; the limit is {limit}",
                shown(global)
            )));
        }
        let mut shift = [0; 3];
        if let Some(offset) = &grid.offset {
            let fits = |(id, side): (&usize, usize)| {
                *id == 0 || id.saturating_add(side) < limits.largest_offset
            };
            if offset.len() != axes {
                return Err(refuse(format!(
                    "with global size {} and offset {offset}; their numbers of axes differ",
                    grid.global
                )));
            } else if !offset.iter().zip(global).all(fits) {
                return Err(refuse(format!(
                    "at offset {offset}; its ids must stay below {}",
                    limits.largest_offset
                )));
            }
            shift[..axes].copy_from_slice(offset);
        }
        let local = match (&grid.local, limits.required) {
            (Some(local), _) if local.len() != axes || local.contains(&0) => {
                let need = if local.len() == axes {
                    "a local size is at least 1"
                } else {
                    "their numbers of axes differ"
                };
                return Err(refuse(format!(
                    "with global size {} and local size {local}; {need}",
                    grid.global
                )));
            }
            (Some(local), Some(required)) if padded(local) != required => {
                let (given, required) = (shown(padded(local)), Sides(required, 3));
                return Err(refuse(format!("with local size {given}; it requires {required}"))
                    .at(&kernel.span, ""));
            }
            (Some(local), _) => padded(local),
            (None, Some(required)) => required,
            (None, None) if grid.global.count() == 0 => [1; 3],
            (None, None) => {
                let local = match kernel.group_use {
                    GroupUse::Blind => likely_group(global, kernel, limits),
                    GroupUse::Ids => dividing(global, FIXED_GROUP, 32, limits),
                    GroupUse::Cooperates => {
                        return Err(refuse("without a local size".into())
                            .at(&kernel.span, "uses local memory or barriers")
                            .help("its result may depend on the work-group size, so give one"));
                    }
                };
                return Geometry { axes, first: [0; 3], global, local, shift }
                    .within(limits)
                    .map_err(refuse);
            }
        };
        let shown =
            |sides| Sides(sides, if local[axes..].iter().all(|&s| s == 1) { axes } else { 3 });
        if Shape::from(local).count() > limits.group_items {
            let (local, limit) = (shown(local), limits.group_items);
            return Err(refuse(format!(
                "with local size {local}; the limit is {limit} work-items"
            )));
        } else if (0..3).any(|axis| local[axis] > limits.group_sides[axis]) {
            let (local, limit) = (shown(local), shown(limits.group_sides));
            return Err(refuse(format!("with local size {local}; the limit is {limit}")));
        } else if (0..3).any(|axis| !global[axis].is_multiple_of(local[axis])) {
            let rounded = shown([0, 1, 2].map(|axis| round_up(global[axis], local[axis])));
            return Err(refuse(format!(
                "with global size {}, which doesn't divide by local size {}",
                shown(global),
                shown(local)
            ))
            .help(format!("if the kernel guards itself, launch {rounded}, as `round_up` gives")));
        }
        Geometry { axes, first: [0; 3], global, local, shift }.within(limits).map_err(refuse)
    }

    /// Whether its ids are those of a whole launch, from 0.
    pub fn starts_at_zero(&self) -> bool {
        self.first == [0; 3] && self.shift == [0; 3]
    }

    pub fn items(&self) -> usize {
        (0..3).map(|axis| self.global[axis] - self.first[axis]).product()
    }

    /// More groups than this would need a second launch, at an offset that the device can't hold.
    fn within(self, limits: &Limits) -> Result<Geometry, String> {
        match limits.largest_offset {
            most if self.global[0] / self.local[0] > most => {
                Err(format!("as {self}; the limit is {most} groups"))
            }
            _ => Ok(self),
        }
    }

    /// Parts with whole groups only: the bulk, and thin ones along its far sides.
    pub fn even_parts(&self) -> SmallVec<Part, 1> {
        self.cut(|global, local, _| {
            let bulk = global - global % local;
            [(0, bulk, local), (bulk, global - bulk, global - bulk)].into_iter()
        })
    }

    /// Parts with at most `groups` groups along each axis. The last groups may be partial.
    pub fn parts_within(&self, groups: [usize; 3]) -> SmallVec<Part, 1> {
        self.cut(|global, local, axis| {
            let most = groups[axis] * local;
            (0..global).step_by(most).map(move |start| (start, most.min(global - start), local))
        })
    }

    /// `stretches` gives the offset, length and group size of each piece of one axis.
    fn cut<I: Iterator<Item = (usize, usize, usize)>>(
        &self,
        stretches: impl Fn(usize, usize, usize) -> I,
    ) -> SmallVec<Part, 1> {
        let along = |axis: usize| {
            let first = self.first[axis];
            let all = stretches(self.global[axis] - first, self.local[axis], axis);
            all.filter(|s| s.1 > 0).map(move |(offset, len, local)| (first + offset, len, local))
        };
        let mut parts = SmallVec::new();
        for z in along(2) {
            for y in along(1) {
                parts.extend(along(0).map(|x| Part {
                    offset: [x.0, y.0, z.0],
                    global: [x.1, y.1, z.1],
                    local: [x.2, y.2, z.2],
                }));
            }
        }
        parts
    }
}

fn padded(sides: &[usize]) -> [usize; 3] {
    [0, 1, 2].map(|axis| sides.get(axis).copied().unwrap_or(1))
}

/// A good group for a kernel whose result can't depend on it.
pub(super) fn likely_group(global: [usize; 3], kernel: &Signature, limits: &Limits) -> [usize; 3] {
    let items: usize = global.iter().product();
    // A small launch of long work-items gets smaller groups, so that it still reaches every compute unit. A CPU runs
    // a group as one loop, and likes it long and along x.
    let (size, row) = match limits.is_cpu {
        true if kernel.is_straight => (4096, 4096),
        true => ((items / (2 * limits.compute_units)).next_power_of_two().clamp(16, 2048), 2048),
        false if kernel.is_straight => (FIXED_GROUP, 64),
        false => ((items / limits.compute_units).next_power_of_two().clamp(64, FIXED_GROUP), 64),
    };
    let ideal = fit(size, row, limits, |axis, most| match global[axis] {
        side if side <= most => side,
        _ => 1 << most.ilog2(),
    });
    if limits.masks_items {
        return ideal;
    }
    // Extra launches for the edges pay only if the divisors are poor and there is much to do.
    let exact = dividing(global, size, row, limits);
    let is_poor = 4 * exact[0] < ideal[0].min(64);
    let can_be_cut = !kernel.reads_extent && global[0] <= limits.largest_offset;
    if is_poor && items >= 1 << 14 && can_be_cut { ideal } else { exact }
}

fn dividing(global: [usize; 3], size: usize, row: usize, limits: &Limits) -> [usize; 3] {
    fit(size, row, limits, |axis, most| {
        (1..=most.min(global[axis])).rfind(|&side| global[axis].is_multiple_of(side)).unwrap_or(1)
    })
}

/// Fills a group of at most `size` items: x up to `row`, then y and z, then x again with any room
/// that is left. `side` chooses one axis's length, up to a limit.
fn fit(
    size: usize,
    row: usize,
    limits: &Limits,
    side: impl Fn(usize, usize) -> usize,
) -> [usize; 3] {
    let size = size.min(limits.group_items);
    let side = |axis: usize, most: usize| side(axis, most.min(limits.group_sides[axis]).max(1));
    let x = side(0, size.min(row));
    let y = side(1, size / x);
    let z = side(2, size / (x * y));
    [side(0, size / (y * z)), y, z]
}

/// The first few of three sides, as `640 x 480`.
struct Sides([usize; 3], usize);

impl Display for Sides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides: Vec<_> = self.0[..self.1].iter().map(usize::to_string).collect();
        f.write_str(&sides.join(" x "))
    }
}

impl Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (global, local) = (Sides(self.global, self.axes), Sides(self.local, self.axes));
        write!(f, "{global} items in groups of {local}")?;
        if self.shift != [0; 3] {
            write!(f, ", from {}", Sides(self.shift, self.axes))?;
        }
        Ok(())
    }
}
