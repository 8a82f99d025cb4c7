//! Picks the fastest of some ways to run a launch, from trials whose times arrive late.

/// The first trial of each may include compiling.
const HEAT_TRIALS: usize = 2;
const FINAL_TRIALS: usize = 5;
/// After the heats, those that take this much longer than the fastest are out.
const CLOSE: f64 = 1.1;
/// The holder stays unless it is clearly beaten.
const CLEAR_WIN: f64 = 0.97;

/// Runner 0 is the holder.
pub(crate) struct Race {
    runners: Vec<Runner>,
    is_final: bool,
}

#[derive(Clone, Default)]
struct Runner {
    /// Trials of this round that have not been started.
    due: usize,
    running: usize,
    times: Vec<f64>,
}

impl Race {
    pub fn new(runners: usize) -> Race {
        Race {
            runners: vec![Runner { due: HEAT_TRIALS, ..<_>::default() }; runners],
            is_final: false,
        }
    }

    /// Whose trial is next. They take turns, so that a drift in the work affects all alike.
    pub fn next(&self) -> Option<usize> {
        let due = self.runners.iter().map(|runner| runner.due).enumerate();
        due.filter(|&(_, due)| due > 0).max_by_key(|&(_, due)| due).map(|(who, _)| who)
    }

    pub fn start(&mut self, who: usize) {
        self.runners[who].due -= 1;
        self.runners[who].running += 1;
    }

    /// Once the race is decided, returns the winner, its time, and the holder's.
    pub fn record(&mut self, who: usize, seconds: f64) -> Option<(usize, [f64; 2])> {
        self.runners[who].running -= 1;
        self.runners[who].times.push(seconds);
        if self.runners.iter().any(|runner| runner.due + runner.running > 0) {
            return None;
        }
        let typical = |runner: &mut Runner| {
            let mut times = std::mem::take(&mut runner.times);
            times.sort_by(f64::total_cmp);
            times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or(f64::INFINITY)
        };
        let times: Vec<f64> = self.runners.iter_mut().map(typical).collect();
        let fastest = (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).unwrap_or(0);
        if times[fastest] >= CLEAR_WIN * times[0] {
            return Some((0, [times[0]; 2]));
        } else if std::mem::replace(&mut self.is_final, true) {
            return Some((fastest, [times[fastest], times[0]]));
        }
        for (who, runner) in self.runners.iter_mut().enumerate() {
            let is_in = who == 0 || times[who] <= CLOSE * times[fastest];
            runner.due = if is_in { FINAL_TRIALS } else { 0 };
        }
        None
    }
}
