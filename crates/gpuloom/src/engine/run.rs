//! Runs steps: binds them, and has them carried out.

use super::Engine;
use super::executor::{Executor, Pace};
use super::timeline::Event;
use crate::error::Result;
use crate::plan::{
    self, Action, Driver, Moment, Params, Place, Plan, Resources, Rounds, Scope, Sink, Step,
};
use std::ops::ControlFlow;

/// Called now and then during a long run, with the fraction that is done. `Break` stops the run,
/// with an `Interrupted` error: a pipeline at the end of its frame, if that comes within half a second,
/// and otherwise at the end of a round of the innermost long loop.
pub type Watcher<'a> = &'a mut dyn FnMut(f64) -> ControlFlow<()>;

impl Engine {
    /// The plan for `steps`, and the driver that it runs on. No buffer changes.
    pub fn bind(&mut self, steps: &[Step], params: &Params) -> Result<(Plan, Driver)> {
        let driver = self.load_kernels(steps)?;
        Ok((plan::bind(steps, Scope { driver, ..self.scope(params) })?, driver))
    }

    pub fn scope<'a>(&'a self, params: &'a Params) -> Scope<'a> {
        Scope { resources: &self.resources, params, view: &self.view, driver: self.driver() }
    }

    /// Finds the faults in `steps`, with other buffers than the engine's if those are given.
    pub fn check(
        &mut self,
        steps: &[Step],
        params: &Params,
        buffers: Option<&Resources>,
    ) -> Result<()> {
        let driver = self.load_kernels(steps)?;
        let resources = buffers.unwrap_or(&self.resources);
        plan::bind(steps, Scope { resources, driver, ..self.scope(params) }).map(drop)
    }

    /// Chooses the driver for `steps`, and makes sure that their kernels are in it.
    fn load_kernels(&mut self, steps: &[Step]) -> Result<Driver> {
        let mut kernels = smallvec::SmallVec::<_, 4>::new();
        Step::for_each_kernel(steps, &mut |kernel| kernels.push(kernel));
        let preferred = if kernels.is_empty() { self.last_driver } else { self.driver() };
        let (driver, _) = plan::driver_for(steps, preferred);
        for kernel in kernels.into_iter().filter(|_| driver == Driver::OpenCl) {
            self.builds += u64::from(self.toolchain.fall_back(kernel)?);
        }
        Ok(driver)
    }

    /// Queues `steps`. A long loop returns when its last few batches are queued.
    pub fn run(
        &mut self,
        steps: &[Step],
        params: &Params,
        watcher: Option<Watcher>,
    ) -> Result<Event> {
        let (plan, driver) = self.bind(steps, params)?;
        let rounds = match steps {
            [Step { action: Action::Repeat { rounds, .. }, .. }] => Some(&**rounds),
            _ => None,
        };
        self.run_plan(plan, driver, rounds, watcher)
    }

    /// Queues one stretch of a loop that the host unrolls.
    pub fn run_at(&mut self, steps: &[Step], params: &Params, moment: Moment) -> Result<Event> {
        let (plan, driver) = self.bind(&moment.around(steps), params)?;
        self.run_plan(plan, driver, None, None)
    }

    pub(super) fn run_plan(
        &mut self,
        mut plan: Plan,
        driver: Driver,
        rounds: Option<&Rounds>,
        watcher: Option<Watcher>,
    ) -> Result<Event> {
        self.settle(std::mem::take(&mut plan.settled), driver)?;
        for needs in plan.needs.chunk_by(|a, b| a.0 == b.0) {
            self.provide_all(needs[0].0, needs.iter().map(|need| need.1))?;
        }
        self.last_driver = driver;
        // Another library may use these at any time, so between plans they are always in CUDA.
        let needed = plan.needs.iter().map(|need| need.0);
        let exported: Vec<_> = needed.filter(|&buffer| self.is_exported(buffer)).collect();
        let pace = rounds.map(|rounds| Pace::new(rounds, self.patience));
        let watcher = watcher.map(|watcher| (watcher as Watcher, plan.commands()));
        let (links, store, launches) = (&self.links, &self.store, &mut self.launches);
        let (tuner, toolchain, fused) = (&mut self.tuner, &self.toolchain, <_>::default());
        let mut executor =
            Executor { links, store, tuner, toolchain, fused, launches, pace, watcher };
        let ran = plan::schedule(&plan, &mut self.resources, &mut executor)
            .and_then(|()| executor.after_frame());
        for buffer in exported {
            self.bring(buffer, Driver::Cuda)?;
            self.resources[buffer].written_at(Place::Device(Driver::Cuda));
        }
        ran?;
        Ok(self.links.get(driver)?.timeline.now())
    }

    /// `plan` in words, with what tuning has chosen. `resources` is left as a round of it leaves them.
    pub fn explain(&self, plan: &Plan, resources: &mut Resources) -> String {
        let is_on = !self.links.is_watched();
        let chosen = |launch: &_| self.tuner.describe(launch, &self.toolchain).filter(|_| is_on);
        plan::explain(
            plan,
            resources,
            &plan::Tuned {
                chosen: &chosen,
                fuses: is_on && self.tuner.can_rewrite(&self.toolchain),
            },
        )
    }
}
