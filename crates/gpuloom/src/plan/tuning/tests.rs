use super::*;
use crate::plan::tests::limits;
use crate::testing::{expand, seeded};
use proptest::prelude::*;
use std::collections::VecDeque;

/// Runs a race whose times arrive `lag` trials late. The first trial of each runner takes long.
fn winner(times: &[f64], lag: usize) -> (usize, [f64; 2]) {
    let (mut race, mut running, mut is_warm) =
        (Race::new(times.len()), VecDeque::new(), vec![false; times.len()]);
    loop {
        let next = race.next();
        next.into_iter().for_each(|who| race.start(who));
        running.extend(next);
        if next.is_none() || running.len() > lag {
            let who = running.pop_front().expect("a race that is not decided has a trial");
            let delay = if std::mem::replace(&mut is_warm[who], true) { 0.0 } else { 100.0 };
            if let Some(result) = race.record(who, times[who] + delay) {
                return result;
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_fastest_wins_unless_the_holder_is_close(times in prop::collection::vec(1.0..2.0f64, 1..6), lag in 0..20usize) {
        let fastest = times.iter().copied().fold(f64::INFINITY, f64::min);
        let (who, [best, holder]) = winner(&times, lag);
        let expected = if fastest < 0.97 * times[0] { fastest } else { times[0] };
        prop_assert_eq!([times[who], best, holder], [expected, expected, times[0]]);
    }

    #[test]
    fn trials_that_never_win_cost_a_twentieth_at_most(slowdown in 1.0..2.0f64, launches in 1..2000u32) {
        let (mut budget, mut total) = (Budget::default(), 0.0);
        budget.crown([1.0; 2]);
        for _ in 0..launches {
            budget.count_launch();
            let seconds = if budget.allows(0.0) { slowdown } else { 1.0 };
            budget.start_trial();
            budget.end_trial(seconds);
            total += seconds;
        }
        prop_assert!(total <= 1.05 * f64::from(launches) + 1.0);
    }

    #[test]
    fn every_choice_covers_the_launch_with_a_group_that_the_device_takes(
        global in prop::array::uniform3(prop_oneof![Just(1), 1..70usize, 1..5000usize]),
        (is_cpu, masks_items, reads_extent) in any::<(bool, bool, bool)>(),
    ) {
        let mut kernel = expand("kernel void f() {}").unwrap().kernels.remove(0);
        kernel.reads_extent = reads_extent;
        let limits = limits(is_cpu, masks_items);
        let launch = Geometry::new(&global.into(), &kernel, &limits).unwrap();
        for Stage { recipe, groups } in stages(&launch, &kernel, &limits, Breadth::Everything) {
            let tile = recipe.map_or(Tile::ONE, |recipe| recipe.tile).0;
            for geometry in groups.into_iter().filter_map(|group| Choice { recipe, group }.geometry(&launch, &kernel, &limits)) {
                prop_assert!(geometry.local.iter().product::<usize>() <= limits.group_items);
                prop_assert!(masks_items || !reads_extent || geometry.even_parts().len() == 1);
                for axis in 0..3 {
                    let covered = geometry.global[axis] * tile[axis];
                    prop_assert!((global[axis]..global[axis] + tile[axis]).contains(&covered));
                    prop_assert!(geometry.local[axis] <= limits.group_sides[axis]);
                }
            }
        }
    }
}

#[test]
fn a_kernel_that_sees_its_group_keeps_it() {
    let kernel =
        expand("kernel void f(global int *x) { *x = get_local_id(0); }").unwrap().kernels.remove(0);
    let launch =
        Geometry::new(&crate::Grid::new(1 << 20).local(32), &kernel, &limits(false, true)).unwrap();
    let [only] = &stages(&launch, &kernel, &limits(false, true), Breadth::Variants)[..] else {
        panic!()
    };
    assert_eq!((only.recipe.unwrap().tile, &only.groups[..]), (Tile::ONE, &[[32, 1, 1]][..]));
    assert!(stages(&launch, &kernel, &limits(false, true), Breadth::Groups).is_empty());
}
