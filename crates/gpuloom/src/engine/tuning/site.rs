//! The search for the best way to run one kernel at one size.

use super::Mode;
use super::workshop::{Order, Quote, Workshop};
use crate::backend::Fence;
use crate::engine::compile::Toolchain;
use crate::plan::tuning::{Breadth, Budget, Choice, Race, Stage, stages};
use crate::plan::{Call, Driver, Geometry, Kernel, Launch};
use crate::source::variants::Promises;
use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::sync::{Arc, Weak};

/// A launch is first timed after about this many work-items, counting one with loops as many.
const ITEMS_BEFORE_TIMING: u64 = 1 << 22;
const WEIGHT_OF_LOOPS: u64 = 64;
/// Quicker launches are mostly the cost of launching, on a GPU and on a CPU.
const QUICKEST_TUNED: [f64; 2] = [12e-6, 100e-6];

pub(super) struct Site {
    /// It also keeps the address from being used again.
    kernel: Weak<Kernel>,
    /// The arguments that have had one value so far.
    integers: Vec<Option<i128>>,
    budget: Budget,
    /// The best so far, and then those that race against it.
    runners: Vec<Runner>,
    race: Option<Race>,
    trials: VecDeque<(usize, Sample)>,
    /// `None` until the launch has been timed.
    search: Option<Search>,
}

struct Search {
    stages: VecDeque<Stage>,
    /// The first stage is an earlier run's winner.
    is_recalled: bool,
    /// The first stage's code, once it is asked for.
    order: Option<Order>,
    obstacle: Option<String>,
    /// Of the kernel's own program.
    extra_build_seconds: f64,
}

struct Runner {
    choice: Choice,
    variant: Option<Arc<Kernel>>,
    geometry: Geometry,
}

pub(super) enum Sample {
    Stamps([Box<dyn Fence>; 2]),
    Seconds(f64),
}

pub(super) enum Turn {
    Run(Call),
    /// To be timed, for this runner.
    Trial(Call, usize),
}

/// What the cache keeps of a search, for all sizes of one class.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Finding {
    best: Choice,
    gain: f64,
    untried: usize,
    /// Why a variant was refused.
    obstacle: Option<String>,
}

impl Site {
    pub fn new(call: &Call) -> Site {
        let geometry = call.launch.geometry;
        let plain = Runner {
            choice: Choice { recipe: None, group: geometry.local },
            variant: None,
            geometry,
        };
        Site {
            kernel: Arc::downgrade(&call.launch.kernel),
            integers: call.integers().collect(),
            budget: Budget::default(),
            runners: vec![plain],
            race: None,
            trials: VecDeque::new(),
            search: None,
        }
    }

    pub fn is_alive(&self) -> bool {
        self.kernel.strong_count() > 0
    }

    pub fn has_paid(&self) -> bool {
        self.budget.work() > 0.1
    }

    /// Whether `call` takes long enough, on little enough of a GPU, to gain from company.
    pub fn leaves_room_for_others(&self, call: &Call) -> bool {
        let is_narrow = call
            .launch
            .limits()
            .is_ok_and(|limits| call.launch.geometry.items() <= 1024 * limits.compute_units);
        call.launch.driver == Driver::Cuda && is_narrow && self.budget.best >= QUICKEST_TUNED[0]
    }

    /// How to run `call` this time. Unless its buffers `are_apart`, no variant can.
    pub fn turn(
        &mut self,
        call: &Call,
        are_apart: bool,
        workshop: &mut Workshop,
        toolchain: &Toolchain,
    ) -> Turn {
        self.free_changed_integers(call);
        self.budget.count_launch();
        self.collect_trials(&call.launch, workshop.mode, toolchain);
        if self.race.is_none() {
            self.prepare_race(&call.launch, are_apart, workshop, toolchain);
        }
        let run = |runner: &Runner| match (&runner.variant, runner.geometry == call.launch.geometry)
        {
            (None, true) => Some(call.clone()),
            (Some(_), _) if !are_apart => None,
            (variant, _) => Some(call.reshaped(variant.as_ref(), runner.geometry)),
        };
        let can_pay = workshop.mode == Mode::Eager || self.budget.allows(0.0);
        let next = self.race.as_ref().and_then(Race::next).filter(|_| can_pay);
        match next.and_then(|who| Some(Turn::Trial(run(&self.runners[who])?, who))) {
            Some(trial) => trial,
            None => Turn::Run(run(&self.runners[0]).unwrap_or_else(|| call.clone())),
        }
    }

    pub fn await_trial(&mut self, who: usize, sample: Sample) {
        self.race.iter_mut().for_each(|race| race.start(who));
        self.budget.start_trial();
        self.trials.push_back((who, sample));
    }

    /// An argument that changes is never built in again, and the search starts over without it.
    fn free_changed_integers(&mut self, call: &Call) {
        let mut has_changed = false;
        for (known, now) in self.integers.iter_mut().zip(call.integers()) {
            has_changed |= known.take_if(|known| Some(*known) != now).is_some();
        }
        if has_changed && self.search.is_some() {
            *self = Site { integers: std::mem::take(&mut self.integers), ..Site::new(call) };
        }
    }

    fn collect_trials(&mut self, launch: &Launch, mode: Mode, toolchain: &Toolchain) {
        while let Some((who, seconds)) =
            self.trials.front().and_then(|(who, sample)| Some((*who, sample.seconds(mode)?)))
        {
            self.trials.pop_front();
            self.budget.end_trial(seconds);
            let Some((winner, times)) =
                self.race.as_mut().and_then(|race| race.record(who, seconds))
            else {
                continue;
            };
            self.budget.crown(times);
            self.runners.swap(0, winner);
            self.runners.truncate(1);
            self.race = None;
            self.remember(launch, toolchain);
        }
    }

    fn prepare_race(
        &mut self,
        launch: &Launch,
        are_apart: bool,
        workshop: &mut Workshop,
        toolchain: &Toolchain,
    ) {
        let Ok(limits) = launch.limits() else { return };
        let (kernel, is_eager) = (&launch.kernel, workshop.mode == Mode::Eager);
        if self.budget.plain == 0.0 && !is_eager {
            let weight = if kernel.signature.is_straight { 1 } else { WEIGHT_OF_LOOPS };
            let items = (self.budget.launches() - 1)
                .saturating_mul(weight.saturating_mul(launch.geometry.items() as u64));
            self.race = (items >= ITEMS_BEFORE_TIMING).then(|| Race::new(1));
            return;
        } else if self.budget.plain < QUICKEST_TUNED[usize::from(limits.is_cpu)] && !is_eager {
            return;
        }
        let search = self.search.get_or_insert_with(|| Search::new(launch, is_eager, toolchain));
        let Some(stage) = search.stages.front() else { return };
        let variant = match stage.recipe {
            None => None,
            Some(_) if !are_apart => return,
            Some(recipe) => {
                let quote = Quote {
                    seconds: search.extra_build_seconds * (1 + recipe.tile.count()) as f64,
                    is_cached: search.is_recalled,
                };
                if search.order.is_none()
                    && workshop.is_worthwhile(&mut self.budget, quote, limits.is_cpu)
                {
                    let promises = Promises {
                        global: launch.geometry.global,
                        integers: self.integers.clone(),
                    };
                    let (kernel, driver) = (kernel.clone(), launch.driver);
                    search.order = Some(workshop.order(toolchain, move |toolchain| {
                        toolchain.specialise(&kernel, driver, promises, recipe)
                    }));
                }
                match search.order.as_ref().and_then(|order| order.get()) {
                    None => return,
                    Some(Ok(variant)) => Some(variant.clone()),
                    Some(Err(why)) => {
                        search.obstacle = Some(why.clone());
                        search.finish_stage();
                        return self.remember(launch, toolchain);
                    }
                }
            }
        };
        let code = variant.as_ref().unwrap_or(kernel);
        self.runners.extend(stage.groups.iter().filter_map(|&group| {
            let choice = Choice { recipe: stage.recipe, group };
            let geometry = choice.geometry(
                &launch.geometry,
                &code.signature,
                code.limits(launch.driver).ok()?,
            )?;
            Some(Runner { choice, variant: variant.clone(), geometry })
        }));
        search.finish_stage();
        self.race = (self.runners.len() > 1).then(|| Race::new(self.runners.len()));
    }

    pub fn finding(&self) -> Option<Finding> {
        let search = self.search.as_ref().filter(|search| !search.is_recalled)?;
        Some(Finding {
            best: self.runners[0].choice,
            gain: if self.budget.best > 0.0 { self.budget.plain / self.budget.best } else { 1.0 },
            untried: search.stages.len(),
            obstacle: search.obstacle.clone(),
        })
    }

    fn remember(&self, launch: &Launch, toolchain: &Toolchain) {
        if let Some(Ok(json)) = self.finding().map(|found| serde_json::to_vec(&found)) {
            toolchain.remember(&topic(launch), &launch.kernel.unit, &json);
        }
    }
}

impl Search {
    /// Goes on where an earlier run has left off, once its winner has won again.
    fn new(launch: &Launch, is_eager: bool, toolchain: &Toolchain) -> Search {
        let breadth = match toolchain.rounding() {
            None => Breadth::Groups,
            Some(_) if is_eager => Breadth::Everything,
            Some(_) => Breadth::Variants,
        };
        let all = launch
            .limits()
            .map(|limits| stages(&launch.geometry, &launch.kernel.signature, limits, breadth));
        let mut search = Search {
            stages: all.unwrap_or_default().into(),
            is_recalled: false,
            order: None,
            obstacle: None,
            extra_build_seconds: toolchain.extra_build_seconds(&launch.kernel.unit),
        };
        if is_eager {
            // So that even a single launch meets a variant.
            search.stages.make_contiguous().sort_by_key(|stage| stage.recipe.is_none());
        } else if let Some(Finding { best, untried, obstacle, .. }) =
            Finding::recall(launch, toolchain)
        {
            // Another size of the class may have had choices that this one doesn't.
            let offers_it = |stage: &&Stage| stage.recipe == best.recipe;
            let winner = search.stages.iter().find(offers_it).map(|stage| {
                match stage.groups.contains(&best.group) {
                    true => Stage { groups: vec![best.group], ..*stage },
                    false => stage.clone(),
                }
            });
            if winner.is_some() || best.recipe.is_none() {
                search.stages.drain(..search.stages.len().saturating_sub(untried));
                (search.is_recalled, search.obstacle) = (winner.is_some(), obstacle);
                winner.into_iter().for_each(|stage| search.stages.push_front(stage));
            }
        }
        search
    }

    fn finish_stage(&mut self) {
        self.stages.pop_front();
        (self.order, self.is_recalled) = (None, false);
    }
}

impl Sample {
    /// `None` until the launch has ended. A fault is left for the next wait to report.
    fn seconds(&self, mode: Mode) -> Option<f64> {
        match self {
            Sample::Seconds(seconds) => Some(*seconds),
            Sample::Stamps([start, end]) => {
                let has_ended =
                    if mode == Mode::Eager { end.wait().is_ok() } else { end.is_passed().ok()? };
                has_ended.then(|| end.seconds_since(&**start).ok())?
            }
        }
    }
}

/// Sizes within a factor of two along each axis are one class.
fn topic(launch: &Launch) -> String {
    let class = launch.geometry.global.map(|side| side.max(1).ilog2());
    format!("tuning {} {} {class:?}", launch.kernel.signature.name, launch.driver)
}

impl Finding {
    pub fn recall(launch: &Launch, toolchain: &Toolchain) -> Option<Finding> {
        serde_json::from_slice(&toolchain.recall(&topic(launch), &launch.kernel.unit)?).ok()
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {:.2}x as fast", self.best, self.gain)?;
        if self.untried > 0 {
            write!(f, ", with {} more to try", self.untried)?;
        }
        match self.obstacle.as_ref().filter(|_| self.best.recipe.is_none()) {
            Some(why) => write!(f, "; a variant was refused, because {why}"),
            None => Ok(()),
        }
    }
}
