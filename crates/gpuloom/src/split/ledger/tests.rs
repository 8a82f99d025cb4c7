use super::*;
use crate::testing::seeded;
use proptest::prelude::*;

/// A row's cost by its distance from the middle: rising gently, or at once as a fractal's does.
const LOADS: [fn(f64) -> f64; 2] =
    [|x| 0.02 + (-(8.0 * x).powi(2)).exp(), |x| 0.001 + (1.0 - (4.0 * x).powi(2)).max(0.0)];

/// Runs devices of these speeds, with two chunks under way each.
/// Returns the time as a multiple of the least possible, and how often each row came.
fn simulate(
    load: fn(f64) -> f64,
    total: usize,
    speeds: &[f64],
    fails_at: Option<f64>,
) -> (f64, Vec<u32>) {
    let cost = |row: usize| load(row as f64 / total as f64 - 0.5);
    let ideal = (0..total).map(cost).sum::<f64>() / speeds.iter().sum::<f64>();
    let mut ledger = Ledger::new(total, 1, speeds.iter().map(|_| 1.0));
    let (mut running, mut now) = (vec![VecDeque::<(f64, f64)>::new(); speeds.len()], 0.0);
    while !ledger.is_complete() {
        assert!(
            ledger.has_workers() && now < 100.0 * ideal,
            "stuck with {speeds:?}, {} rows free",
            rows(&ledger.free)
        );
        for (worker, running) in running.iter_mut().enumerate() {
            if worker == 1 && fails_at.is_some_and(|share| now > share * ideal) {
                ledger.dismiss(1);
            }
            while let Some((_, seconds)) = running.front().copied().filter(|chunk| chunk.0 <= now) {
                running.pop_front();
                ledger.finish(worker, seconds, now);
            }
            while running.len() < 2 {
                let chunk = match ledger.take(worker, now) {
                    Order::Run(chunk) => chunk,
                    Order::Hold => break,
                    Order::Stop | Order::Restart => {
                        running.clear();
                        break;
                    }
                };
                let seconds = chunk.map(cost).sum::<f64>() / speeds[worker];
                running.push_back((running.back().map_or(now, |last| last.0) + seconds, seconds));
            }
            if running.is_empty() && ledger.claim(worker, usize::MAX) {
                ledger.deliver(worker, now);
            }
        }
        now += ideal / 20_000.0;
    }
    let mut counts = vec![0; total];
    ledger
        .shares()
        .flat_map(|share| share.chunks.clone())
        .flatten()
        .for_each(|row| counts[row] += 1);
    (now / ideal, counts)
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn every_row_is_delivered_once_whoever_fails(
        total in 1..3000usize,
        speeds in prop::collection::vec(1.0..30.0, 2..6),
        fails_at in 0.0..1.2,
    ) {
        for load in LOADS {
            let counts = simulate(load, total, &speeds, Some(fails_at)).1;
            prop_assert!(counts.iter().all(|&count| count == 1));
        }
    }

    #[test]
    fn devices_end_together_on_an_uneven_load(speeds in prop::collection::vec(1.0..4.0, 2..9)) {
        for (load, scale) in LOADS.into_iter().flat_map(|load| [(load, 1.0), (load, 1e3)]) {
            let speeds = Vec::from_iter(speeds.iter().map(|speed| speed * scale));
            let time = simulate(load, 8192, &speeds, None).0;
            prop_assert!(time < 1.0 / 0.97, "{}", time);
        }
    }
}

#[test]
fn a_far_slower_device_holds_up_nothing() {
    for speeds in [[800.0, 1.0], [1.0, 800.0], [1.0, 1e6], [1.0, 40.0]] {
        let alone = (speeds[0] + speeds[1]) / f64::max(speeds[0], speeds[1]);
        let time = LOADS.map(|load| simulate(load, 8192, &speeds, None).0 / alone);
        assert!(
            time.iter().all(|&time| time < 1.03),
            "{speeds:?}: {time:?} times the faster one's alone"
        );
    }
}
