//! Finds the launches that may run side by side.

use super::{Call, Command};

const MOST_AT_ONCE: usize = 8;

/// Only launches that `gain` from it are joined, since a fork and a join cost more than a chain.
pub(crate) fn mark_overlaps(commands: &mut [Command], gains: impl Fn(usize) -> bool) {
    // Where the launches start that the next one could join.
    let mut first = 0;
    for at in 0..commands.len() {
        let (earlier, rest) = commands.split_at_mut(at);
        let (Command::Launch(call), true) = (&mut rest[0], gains(at)) else {
            first = at + 1;
            continue;
        };
        let is_apart = |other: &Call| call.hazards(other).next().is_none();
        let beside = &earlier[first..];
        call.overlaps = (1..MOST_AT_ONCE).contains(&beside.len())
            && beside
                .iter()
                .all(|other| matches!(other, Command::Launch(other) if is_apart(other)));
        first = if call.overlaps { first } else { at };
    }
}
