//! Lets a process stop long loops and waits, as on Ctrl-C.

use crate::error::{Error, ErrorKind, Result};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(50);

static CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// Has `check` called about 20 times a second, on the calling thread, by every loop and long wait.
/// When it returns true, the call ends with [`ErrorKind::Interrupted`]; what has been queued still
/// runs. Only the first check that a process sets counts.
pub fn set_interrupt_check(check: fn() -> bool) {
    CHECK.get_or_init(|| check);
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "the run was interrupted")
}

/// For loops outside the engine, whose rounds are too short for it to ask.
pub(crate) fn check_for_interrupt() -> Result<()> {
    if CHECK.get().is_some_and(|check| check()) { Err(interrupted()) } else { Ok(()) }
}

/// Calls the check when it is due.
pub(crate) struct Poll {
    check: fn() -> bool,
    last: Instant,
}

impl Poll {
    /// `None` if the process has set no check.
    pub fn start() -> Option<Poll> {
        CHECK.get().map(|&check| Poll { check, last: Instant::now() })
    }

    pub fn check(&mut self) -> Result<()> {
        if self.last.elapsed() < INTERVAL {
            return Ok(());
        }
        self.last = Instant::now();
        if (self.check)() { Err(interrupted()) } else { Ok(()) }
    }
}
