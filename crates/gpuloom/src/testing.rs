//! What the unit tests share.

use crate::error::Result;
use crate::source::{Compiler, Expanded, Probe, Source};
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}

/// A compiler for which exactly the `#if` conditions that mention one of its names hold.
pub struct Knows(pub &'static [&'static str]);

impl Compiler for Knows {
    fn run(&self, probe: &Probe) -> Result<Vec<u64>> {
        let conditions = probe.text.lines().filter_map(|line| line.strip_prefix("#if "));
        let holds =
            |text: &str| self.0.iter().any(|name| text.contains(name)) != text.starts_with('!');
        Ok(conditions.map(|condition| holds(condition).into()).collect())
    }
}

pub fn expand(source: impl Into<Source>) -> Result<Expanded> {
    Expanded::new(&source.into(), &Knows(&["cl_khr_fp64"]))
}
