//! Which device, of which rank, has which partitions.

use crate::seats::Seat;
use std::ops::Range;

/// Every device has consecutive partitions, as neighbours in a mesh usually are.
pub(super) struct Shards {
    /// Of all ranks.
    pub sizes: Vec<usize>,
    /// By seat: its rank and its partitions.
    pub all: Vec<(usize, Range<usize>)>,
    /// This rank's seats; the first of them is lane 0.
    pub own: Range<usize>,
}

impl Shards {
    /// Shares the elements out by the seats' powers. Nothing is measured, so every run does the same.
    pub fn new(sizes: &[usize], seats: &[Seat], rank: usize) -> Shards {
        let (mut elements, mut power): (f64, f64) = (
            sizes.iter().map(|&size| size as f64).sum(),
            seats.iter().map(|seat| seat.power).sum(),
        );
        let (mut all, mut start) = (Vec::new(), 0);
        for (index, seat) in seats.iter().enumerate() {
            let (later, fair, mut end, mut taken) =
                (&seats[index + 1..], elements * seat.power / power, start, 0.0);
            // Each later seat that is as strong keeps a partition.
            let kept = later.iter().filter(|other| other.power >= seat.power).count();
            while let Some(size) = sizes.get(end).map(|&size| size as f64) {
                let is_due = taken + size / 2.0 <= fair && end + kept < sizes.len();
                if !(later.is_empty()
                    || is_due
                    || end == start && seats.iter().all(|other| other.power <= seat.power))
                {
                    break;
                }
                (end, taken) = (end + 1, taken + size);
            }
            all.push((seat.rank, start..end));
            (start, elements, power) = (end, elements - taken, power - seat.power);
        }
        let own = seats.partition_point(|seat| seat.rank < rank)
            ..seats.partition_point(|seat| seat.rank <= rank);
        Shards { sizes: sizes.into(), all, own }
    }

    /// This rank's.
    pub fn partitions(&self) -> Range<usize> {
        self.all[self.own.start].1.start..self.all[self.own.end - 1].1.end
    }

    /// The sizes of this rank's partitions.
    pub fn own_sizes(&self) -> &[usize] {
        &self.sizes[self.partitions()]
    }

    /// Each lane that has partitions, with their places among this rank's.
    pub fn lanes(&self) -> Vec<(usize, Range<usize>)> {
        let first = self.partitions().start;
        let own = self.all[self.own.clone()]
            .iter()
            .map(|(_, parts)| parts.start - first..parts.end - first);
        own.enumerate().filter(|(_, parts)| !parts.is_empty()).collect()
    }

    pub fn seat_of(&self, part: usize) -> usize {
        self.all.partition_point(|(_, parts)| parts.end <= part)
    }

    /// `None` for another rank's seat.
    pub fn lane_of(&self, seat: usize) -> Option<usize> {
        self.own.contains(&seat).then(|| seat - self.own.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn each_partition_has_one_seat_and_no_seat_is_far_from_its_share(
            sizes in prop::collection::vec(0..100usize, 1..200),
            powers in prop::collection::vec(1.0..20.0, 1..6),
        ) {
            let seats: Vec<_> = powers.iter().map(|&power| Seat { rank: 0, name: String::new(), power }).collect();
            let shards = Shards::new(&sizes, &seats, 0);
            prop_assert!(shards.all.iter().flat_map(|(_, parts)| parts.clone()).eq(0..sizes.len()));
            let each = sizes.iter().sum::<usize>() as f64 / powers.iter().sum::<f64>();
            for ((_, parts), power) in shards.all.iter().zip(&powers) {
                prop_assert!((sizes[parts.clone()].iter().sum::<usize>() as f64 - each * power).abs() < 200.0);
            }
        }
    }
}
