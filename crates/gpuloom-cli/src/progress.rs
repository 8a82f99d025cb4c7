//! The progress bar, which also stops a run after Ctrl-C.

use crate::interrupt;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

/// A bar on a terminal, once the run has proved to be long.
pub struct Progress {
    started: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    const AFTER: Duration = Duration::from_millis(500);
    const STEPS: u64 = 10_000;

    pub fn new() -> Self {
        Self { started: Instant::now(), bar: None }
    }

    pub fn show(&mut self, done: f64) -> ControlFlow<()> {
        if self.started.elapsed() > Self::AFTER {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(
                    "{wide_bar} {percent:>3}%  {elapsed}, {eta} left ",
                );
                ProgressBar::with_draw_target(Some(Self::STEPS), ProgressDrawTarget::stderr())
                    .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                    .with_elapsed(self.started.elapsed())
            });
            bar.set_position((done * Self::STEPS as f64) as u64);
        }
        if interrupt::is_requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
