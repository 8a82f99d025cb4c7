//! What to try for a launch that recurs, and how to judge the trials. No device or clock is used.

mod budget;
mod race;
#[cfg(test)]
mod tests;

pub(crate) use budget::Budget;
pub(crate) use race::Race;

use super::geometry::likely_group;
use super::{Geometry, Limits};
use crate::source::variants::{Recipe, Tile};
use crate::source::{GroupUse, Signature};
use std::fmt::{self, Display};

/// One way to run a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Choice {
    /// `None` for the kernel as it is.
    pub recipe: Option<Recipe>,
    pub group: [usize; 3],
}

/// The choices that need the same compiled code.
#[derive(Debug, Clone)]
pub(crate) struct Stage {
    pub recipe: Option<Recipe>,
    pub groups: Vec<[usize; 3]>,
}

/// Tiles and groups, by number of axes. The likeliest to win come first.
const GPU_TILES: [&[[usize; 3]]; 3] = [
    &[[4, 1, 1], [1, 1, 1], [2, 1, 1]],
    &[[2, 4, 1], [1, 4, 1], [1, 8, 1], [4, 2, 1], [4, 4, 1], [1, 1, 1]],
    &[[1, 1, 4], [1, 4, 1], [1, 1, 1], [4, 1, 2]],
];
const GPU_GROUPS: [&[[usize; 3]]; 3] = [
    &[[256, 1, 1], [128, 1, 1], [64, 1, 1]],
    &[[32, 4, 1], [128, 1, 1], [16, 16, 1], [8, 32, 1]],
    &[[32, 4, 1], [128, 1, 1], [32, 4, 2], [8, 8, 4]],
];
/// A CPU's driver compiles again for each group, so there are few.
const CPU_TILES: [&[[usize; 3]]; 3] = [
    &[[8, 1, 1], [1, 1, 1]],
    &[[8, 1, 1], [8, 4, 1], [1, 8, 1], [1, 1, 1]],
    &[[8, 1, 1], [1, 1, 1]],
];

/// How much is tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Breadth {
    Groups,
    Variants,
    /// Even the tiles that leave the device half idle.
    Everything,
}

/// What to try beside `launch`.
pub(crate) fn stages(
    launch: &Geometry,
    kernel: &Signature,
    limits: &Limits,
    breadth: Breadth,
) -> Vec<Stage> {
    let can_rewrite = breadth != Breadth::Groups;
    let recipe = |tile: Tile| Some(Recipe { tile, unrolled: (32 / tile.count()).max(4) });
    if kernel.group_use != GroupUse::Blind || limits.required.is_some() {
        let stage = Stage { recipe: recipe(Tile::ONE), groups: vec![launch.local] };
        return Vec::from_iter(can_rewrite.then_some(stage));
    }
    let axes = launch.global.iter().rposition(|&side| side > 1).unwrap_or(0);
    let groups = |threads: [usize; 3]| {
        let mut all = match limits.is_cpu {
            true => vec![likely_group(
                threads,
                &Signature { reads_extent: false, ..kernel.clone() },
                limits,
            )],
            false => GPU_GROUPS[axes].iter().map(|&group| within(group, threads)).collect(),
        };
        all.dedup();
        all
    };
    let mut stages = Vec::new();
    if !limits.is_cpu {
        let others = groups(launch.global).into_iter().filter(|&group| group != launch.local);
        stages.push(Stage { recipe: None, groups: others.collect() });
    }
    let tiles = if limits.is_cpu { CPU_TILES } else { GPU_TILES }[axes].iter();
    let tiles = tiles.map(|&items| Tile(items));
    let fewest_threads = limits.compute_units * if limits.is_cpu { 4 } else { 256 };
    let suits = |tile: &Tile| {
        let threads = tile.threads(launch.global).iter().product::<usize>();
        let is_mostly_full = 4 * threads * tile.count() <= 5 * launch.items();
        *tile == Tile::ONE
            || breadth == Breadth::Everything
            || is_mostly_full && threads >= fewest_threads
    };
    stages.extend(
        tiles.filter(|_| can_rewrite).filter(suits).map(|tile| Stage {
            recipe: recipe(tile),
            groups: groups(tile.threads(launch.global)),
        }),
    );
    stages
}

/// `group`, with what doesn't fit along one axis given to the next.
fn within(mut group: [usize; 3], threads: [usize; 3]) -> [usize; 3] {
    for axis in 0..3 {
        let surplus = group[axis] / group[axis].min(threads[axis].next_power_of_two());
        group[axis] /= surplus;
        group.get_mut(axis + 1).into_iter().for_each(|next| *next *= surplus);
    }
    group
}

impl Choice {
    /// How its `code` is launched in place of `launch`, if it can be.
    pub fn geometry(
        self,
        launch: &Geometry,
        code: &Signature,
        limits: &Limits,
    ) -> Option<Geometry> {
        let global = self.recipe.map_or(launch.global, |recipe| recipe.tile.threads(launch.global));
        let divides = (0..3).all(|axis| global[axis].is_multiple_of(self.group[axis]));
        let can_be_ragged =
            code.group_use == GroupUse::Blind && (limits.masks_items || !code.reads_extent);
        let is_launchable = limits.surely_take(self.group)
            && global.iter().all(|&side| side <= limits.largest_offset)
            && self.group[launch.axes..].iter().all(|&side| side == 1);
        (is_launchable && (divides || can_be_ragged)).then_some(Geometry {
            global,
            local: self.group,
            ..*launch
        })
    }
}

impl Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides = |sides: [usize; 3]| {
            let used = sides.iter().rposition(|&side| side > 1).unwrap_or(0);
            sides[..=used].iter().map(usize::to_string).collect::<Vec<_>>().join(" x ")
        };
        match self.recipe.map(|recipe| recipe.tile) {
            None => write!(f, "as written")?,
            Some(Tile::ONE) => write!(f, "specialised")?,
            Some(tile) => write!(f, "specialised, with {} items a thread", sides(tile.0))?,
        }
        write!(f, ", in groups of {}", sides(self.group))
    }
}
