//! What the assembler is told about a variant's launch.

use super::items::split;

/// Lets `kernel` have the registers of a unit that holds only so many `groups` of 256 threads. The
/// assembler otherwise saves them, and then has few loads in flight.
pub fn with_registers_for(ptx: &str, kernel: &str, groups: usize) -> String {
    let head =
        split(ptx).into_iter().rfind(|item| item.name == kernel).map_or("", |item| item.head);
    ptx.replacen(head, &format!("{head}.maxntid 256, 1, 1\n.minnctapersm {groups}\n"), 1)
}
