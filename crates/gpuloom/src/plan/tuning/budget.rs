//! How much of a job's time tuning may take.

/// Of the time that the launches would have taken anyway.
const SHARE_OF_WORK: f64 = 0.05;
const SHARE_OF_SAVINGS: f64 = 0.5;

/// For one recurring launch, in seconds of its device.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    /// A launch's time as written, and in the best way so far. Zero until they are known.
    pub plain: f64,
    pub best: f64,
    launches: u64,
    saved: f64,
    spent: f64,
}

impl Budget {
    pub fn count_launch(&mut self) {
        self.launches += 1;
        self.saved += self.plain - self.best;
    }

    pub fn launches(&self) -> u64 {
        self.launches
    }

    /// What all launches so far would have taken as written.
    pub fn work(&self) -> f64 {
        self.launches as f64 * self.plain
    }

    pub fn allows(&self, seconds: f64) -> bool {
        self.spent + seconds <= SHARE_OF_WORK * self.work() + SHARE_OF_SAVINGS * self.saved
    }

    pub fn spend(&mut self, seconds: f64) {
        self.spent += seconds;
    }

    /// Until its time is known, a trial counts as twice as slow as the best.
    pub fn start_trial(&mut self) {
        self.spent += self.best;
    }

    pub fn end_trial(&mut self, seconds: f64) {
        self.spent += (seconds - self.best).max(0.0) - self.best;
    }

    /// Takes the times of a race's winner and of the holder. The work may have drifted since the last.
    pub fn crown(&mut self, [winner, holder]: [f64; 2]) {
        let gain_so_far = if self.best > 0.0 { self.plain / self.best } else { 1.0 };
        (self.plain, self.best) = (holder * gain_so_far, winner);
    }
}
