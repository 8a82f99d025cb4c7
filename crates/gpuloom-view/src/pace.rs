//! Shares the pipeline's thread out between frames and showing them.

use std::time::{Duration, Instant};

/// A frame stands for a sixtieth of a second, so pictures come no faster than that.
pub const PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 60);
/// However dear a picture is.
pub const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Time that something other than frames may take: all idle time, and a share of the busy time.
pub struct Allowance {
    share: f64,
    seconds: f64,
    pub last_spent: Instant,
}

impl Allowance {
    pub fn new(share: f64) -> Self {
        Allowance { share, seconds: 0.0, last_spent: Instant::now() }
    }

    pub fn earn(&mut self, busy: Duration, idle: Duration) {
        // Savings would come out as a burst.
        self.seconds = self.seconds.min(0.0) + self.share * busy.as_secs_f64() + idle.as_secs_f64();
    }

    pub fn is_positive(&self) -> bool {
        self.seconds >= 0.0
    }

    pub fn spend(&mut self, cost: Duration) {
        // A first picture or a first frame may be far dearer than the rest.
        self.seconds = (self.seconds - cost.as_secs_f64()).max(-2.0 * self.share);
        self.last_spent = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pictures_in_100_frames(frame: u64, picture: u64) -> usize {
        let (mut allowance, frame) = (Allowance::new(0.05), Duration::from_millis(frame));
        let shows = |_: &usize| {
            allowance.earn(frame, PERIOD.saturating_sub(frame));
            allowance
                .is_positive()
                .then(|| allowance.spend(Duration::from_millis(picture)))
                .is_some()
        };
        (0..100).filter(shows).count()
    }

    #[test]
    fn dear_pictures_take_their_share_and_cheap_ones_all_come() {
        assert_eq!(pictures_in_100_frames(20, 0), 100);
        assert_eq!(pictures_in_100_frames(2, 10), 100);
        // 5% of 2 s is ten pictures, and the first is on credit.
        assert!((10..=11).contains(&pictures_in_100_frames(20, 10)));
    }
}
