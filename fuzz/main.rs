//! Hands libFuzzer's inputs to the target that `GPULOOM_FUZZ` names.

#![no_main]

use gpuloom::fuzzing::{TARGETS, Target};
use std::sync::LazyLock;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("GPULOOM_FUZZ").unwrap_or_default();
    let found = TARGETS.iter().find(|(name, _)| *name == wanted);
    found.unwrap_or_else(|| panic!("choose one of {:?}", TARGETS.map(|(name, _)| name))).1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(&String::from_utf8_lossy(bytes));
});
