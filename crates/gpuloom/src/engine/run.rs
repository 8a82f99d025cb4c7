//! Runs steps: binds them, provides their memory, and has them carried out.

use super::Engine;
use super::executor::{Executor, Pace, execute};
use super::store::Backing;
use super::timeline::Event;
use super::transfer::blame;
use crate::backend::gl::Texture;
use crate::error::{Error, Result};
use crate::plan::gl::TextureFormat;
use crate::plan::{
    self, Action, BufferId, Command, Driver, Moment, Params, Place, Plan, Resource, Resources,
    Rounds, Scope, Sink, Step,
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
        Ok((
            plan::bind(
                steps,
                Scope { resources: &self.resources, params, view: &self.view, driver },
            )?,
            driver,
        ))
    }

    /// Finds the faults in `steps`, with other buffers than the engine's if those are given.
    pub fn check(
        &mut self,
        steps: &[Step],
        params: &Params,
        buffers: Option<&Resources>,
    ) -> Result<()> {
        let driver = self.load_kernels(steps)?;
        plan::bind(
            steps,
            Scope {
                resources: buffers.unwrap_or(&self.resources),
                params,
                view: &self.view,
                driver,
            },
        )
        .map(drop)
    }

    /// Chooses the driver for `steps`, and makes sure that their kernels are in it.
    fn load_kernels(&mut self, steps: &[Step]) -> Result<Driver> {
        let mut kernels = smallvec::SmallVec::<[_; 4]>::new();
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

    pub(super) fn is_exported(&self, buffer: BufferId) -> bool {
        let memory = self.store.find(buffer, Place::Device(Driver::Cuda));
        memory.is_some_and(|memory| std::sync::Arc::strong_count(memory) > 1)
    }

    pub(super) fn describe(&self, buffer: BufferId) -> String {
        format!("buffer `{}`", self.resources.name_of(buffer))
    }

    /// Gives buffers their device types, converting what they hold: all of them, or none.
    fn settle(&mut self, settled: Vec<(BufferId, Resource)>, driver: Driver) -> Result<()> {
        let mut converted = Vec::new();
        for (buffer, new) in &settled {
            let old = &self.resources[*buffer];
            if old.current.is_empty() || new.layout.agrees_with(&old.layout) {
                continue;
            }
            let downloaded = match old.current[..] {
                [Place::Host] => None,
                _ => Some(self.read_buffer(*buffer)?),
            };
            let name = self.describe(*buffer);
            let link = self.links.get(driver)?;
            let memory = link.allocate(new.device_bytes(), &|| name.clone())?;
            if let Some(contents) = downloaded.as_ref().or(self.store.held(*buffer).host.as_ref()) {
                let element = new.layout.element.opencl_name();
                let refuse =
                    |why| Error::argument(format!("{name} can't become `{element}`: {why}"));
                let uploaded = link.upload(&contents.into(), &new.layout, &memory, 0);
                uploaded
                    .map_err(|error| blame(error, refuse))
                    .inspect_err(|_| _ = link.timeline.finish())?;
            }
            converted.push((*buffer, memory));
        }
        for (buffer, mut new) in settled {
            new.current = self.resources[buffer].current.clone();
            if !new.layout.agrees_with(&self.resources[buffer].layout) {
                self.store.clear(buffer, &self.links);
            }
            self.resources[buffer] = new;
        }
        for (buffer, memory) in converted {
            self.store.add(buffer, Place::Device(driver), Backing::Pooled(memory));
            self.resources[buffer].written_at(Place::Device(driver));
        }
        Ok(())
    }

    /// Makes sure that `buffer` has memory in `places`, and wherever it passes on the way there.
    pub(super) fn provide_all(
        &mut self,
        buffer: BufferId,
        places: impl Iterator<Item = Place> + Clone,
    ) -> Result<()> {
        places.clone().try_for_each(|place| self.provide(buffer, place))?;
        let mut all = places.chain(self.resources[buffer].current.iter().copied());
        let texture = all.clone().find(|place| matches!(place, Place::Texture(_)));
        match texture.is_some_and(|texture| all.any(|place| place != texture)) {
            true => self.provide(buffer, Place::GL),
            false => Ok(()),
        }
    }

    /// Makes sure that `buffer` has memory at `place`, and no longer waits on the host.
    pub(super) fn provide(&mut self, buffer: BufferId, place: Place) -> Result<()> {
        let Some(driver) = place.driver().filter(|_| self.store.find(buffer, place).is_none())
        else {
            return Ok(());
        };
        if let Place::Image(axes, texel) = place {
            self.provide(buffer, Place::OPENCL)?;
            let format = self.resources[buffer].image_format(axes, texel);
            let image = self.links.get(driver)?.backend().allocate_image(&format)?;
            self.store.add(buffer, place, Backing::Unpooled(image.into()));
            return Ok(());
        }
        let link = self.links.get(driver)?;
        if let (Place::Texture(texel), Some(graphics)) = (place, &self.links.graphics) {
            let format =
                TextureFormat::of(&self.resources[buffer], Some(texel)).map_err(Error::argument)?;
            self.store.add(
                buffer,
                place,
                Backing::Unpooled(Texture::allocate(graphics, format)?.into()),
            );
            link.count_allocation();
            return Ok(());
        }
        let memory =
            link.allocate(self.resources[buffer].device_bytes(), &|| self.describe(buffer))?;
        let held = self.store.held(buffer);
        if let Some(contents) = &held.host {
            link.upload(&contents.into(), &self.resources[buffer].layout, &memory, 0)?;
            self.resources[buffer].written_at(place);
            held.host = None;
        }
        self.store.add(buffer, place, Backing::Pooled(memory));
        Ok(())
    }

    /// Brings a buffer's contents to a driver's own memory: where they are, if they are in one.
    pub(super) fn bring_to_a_driver(&mut self, buffer: BufferId) -> Result<Driver> {
        let mut drivers = self.resources[buffer].current.iter().filter_map(|place| place.driver());
        let driver = drivers.next().unwrap_or(self.home_of(&self.resources[buffer]));
        self.bring(buffer, driver).map(|()| driver)
    }

    pub(super) fn bring(&mut self, buffer: BufferId, driver: Driver) -> Result<()> {
        self.bring_to(buffer, Place::Device(driver))
    }

    /// Makes a buffer current in `place`, ready to be copied from there.
    pub(super) fn bring_to(&mut self, buffer: BufferId, place: Place) -> Result<()> {
        self.provide_all(buffer, [place].into_iter())?;
        let mut commands = Vec::new();
        self.resources[buffer].make_current(buffer, place, &mut commands);
        self.carry_out(commands, buffer, place)
    }

    /// Runs `commands`, and whatever must come before a transfer of `buffer` in `place`.
    pub(super) fn carry_out(
        &mut self,
        mut commands: Vec<Command>,
        buffer: BufferId,
        place: Place,
    ) -> Result<()> {
        self.resources.hazards.guard(&mut commands);
        commands.extend(self.resources.hazards.before_transfer(buffer, place));
        execute(&commands, &self.links, &self.store, false)
    }
}
