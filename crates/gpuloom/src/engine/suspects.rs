//! Drivers report a kernel's fault some calls later. This remembers which it may have been.

use crate::error::{Error, ErrorKind, quoted_list};
use crate::plan::Command;

const MOST_KEPT: usize = 32;

/// Passes by name, each with the queue's position after its latest run.
#[derive(Default)]
pub(super) struct Suspects(Vec<(String, u64)>);

impl Suspects {
    pub fn note(&mut self, commands: &[Command], position: u64) {
        for name in commands.iter().filter_map(Command::pass_name) {
            match self.0.iter_mut().find(|known| known.0 == name) {
                Some(known) => known.1 = position,
                None if name.starts_with("gpuloom_") => {}
                None => {
                    if self.0.len() == MOST_KEPT {
                        self.0.sort_by_key(|known| std::cmp::Reverse(known.1));
                        self.0.pop();
                    }
                    self.0.push((name.into(), position));
                }
            }
        }
    }

    /// Adds to a fault of the device the passes that were not seen to end: those after `reached`.
    #[cold]
    pub fn blame(&self, error: Error, reached: u64) -> Error {
        let open = self.0.iter().filter(|known| known.1 > reached);
        match open.map(|known| &known.0).collect::<Vec<_>>()[..] {
            _ if error.kind() != ErrorKind::Device => error,
            [] => error,
            [only] => error
                .help(format!("the only pass since the device was last seen to work is `{only}`")),
            ref several => error
                .help(format!(
                    "the passes since the device was last seen to work are {}",
                    quoted_list(several)
                ))
                .help("checked mode (`--checked`, or GPULOOM_CHECKED=1) finds the one at fault"),
        }
    }
}
