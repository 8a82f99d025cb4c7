//! Changes to a variant's PTX that affect only its speed.

use super::items::{rewrite_words, split};

/// Lets `kernel` have the registers of a unit that holds only so many `groups` of 256 threads. The
/// assembler otherwise saves them, and then has few loads in flight.
pub fn with_registers_for(ptx: &str, kernel: &str, groups: usize) -> String {
    let head =
        split(ptx).into_iter().rfind(|item| item.name == kernel).map_or("", |item| item.head);
    ptx.replacen(head, &format!("{head}.maxntid 256, 1, 1\n.minnctapersm {groups}\n"), 1)
}

/// Without the loads that keep a launch from starting early.
pub fn with_coherent_loads(ptx: &str) -> String {
    rewrite_words(ptx, |word| {
        word.starts_with("ld.global.nc.").then(|| word.replacen(".nc", "", 1))
    })
}
