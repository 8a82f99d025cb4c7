//! Runs steps: binds them, provides their memory, and feeds the planner's batches to the drivers.

use super::Engine;
use super::interrupt::{Poll, interrupted};
use super::link::Links;
use super::store::{Backing, Store};
use super::timeline::Event;
use super::transfer::blame;
use crate::backend::Memories;
use crate::data::{Array, ArrayView, Layout, Scalar, Strided};
use crate::error::{Error, Result};
use crate::plan::{
    self, Action, BufferId, Command, Driver, Params, Place, Plan, Resource, Resources, Rounds,
    Scope, Sink, Step,
};
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Called now and then during a long run, with the fraction that is done. `Break` stops the run,
/// with an `Interrupted` error, at the end of a round of its innermost long loop.
pub type Watcher<'a> = &'a mut dyn FnMut(f64) -> ControlFlow<()>;

/// Batches in flight: enough that the device never waits for the host.
const BATCHES_AHEAD: usize = 3;
/// Launches outside a loop are fenced in groups of this many. It has many divisors, so that a
/// caller's own loop makes the same group again and again.
const EAGER_BATCH: usize = 120;
/// Few sizes, so that batches recur.
const BATCH_SIZES: [usize; 4] = [512, 64, 8, 1];
/// A batch should end within this time, so that progress shows and Ctrl-C works.
const BATCH_TIME: Duration = Duration::from_millis(20);

impl Engine {
    /// The plan for `steps`, and the driver that it runs on. No buffer changes.
    pub fn bind(&mut self, steps: &[Step], params: &Params) -> Result<(Plan, Driver)> {
        let driver = self.load_kernels(steps)?;
        Ok((plan::bind(steps, Scope { resources: &self.resources, params, driver })?, driver))
    }

    /// Finds the faults in `steps`, with other buffers than the engine's if those are given.
    pub fn check(
        &mut self,
        steps: &[Step],
        params: &Params,
        buffers: Option<&Resources>,
    ) -> Result<()> {
        let driver = self.load_kernels(steps)?;
        plan::bind(steps, Scope { resources: buffers.unwrap_or(&self.resources), params, driver })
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

    pub(super) fn run_plan(
        &mut self,
        mut plan: Plan,
        driver: Driver,
        rounds: Option<&Rounds>,
        watcher: Option<Watcher>,
    ) -> Result<Event> {
        self.settle(std::mem::take(&mut plan.settled), driver)?;
        plan.needs.iter().try_for_each(|&(buffer, place)| self.provide(buffer, place))?;
        self.last_driver = driver;
        // Another library may use these at any time, so between plans they are always in CUDA.
        let needed = plan.needs.iter().map(|need| need.0);
        let exported: Vec<_> =
            needed.filter(|&buffer| driver == Driver::OpenCl && self.is_exported(buffer)).collect();
        let pace = rounds.map(|rounds| Pace {
            rounds,
            since: Instant::now(),
            position: None,
            passed: 0,
            poll: Poll::start(),
        });
        let watcher = watcher.map(|watcher| (watcher as Watcher, plan.commands()));
        let (links, store, launches) = (&self.links, &self.store, &mut self.launches);
        let mut executor = Executor { links, store, launches, driver, pace, watcher };
        let ran = plan::schedule(&plan, &mut self.resources, &mut executor);
        for buffer in exported {
            self.bring(buffer, Driver::Cuda)?;
            self.resources[buffer].written_at(Place::Device(Driver::Cuda));
        }
        ran?;
        Ok(self.links.get(driver)?.timeline.now())
    }

    pub(super) fn is_exported(&self, buffer: BufferId) -> bool {
        let memory = self.store.find(buffer, Place::Device(Driver::Cuda));
        memory.is_some_and(|memory| std::sync::Arc::strong_count(memory) > 1)
    }

    pub(super) fn describe(&self, buffer: BufferId) -> String {
        let slot = self.resources.slots().find(|&slot| self.resources.buffer(slot) == buffer);
        format!("buffer `{}`", slot.map_or("", |slot| self.resources.name(slot)))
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
        let driver = drivers.next().unwrap_or(self.last_driver);
        self.bring(buffer, driver).map(|()| driver)
    }

    pub(super) fn bring(&mut self, buffer: BufferId, driver: Driver) -> Result<()> {
        self.provide(buffer, Place::Device(driver))?;
        let mut commands = Vec::new();
        self.resources[buffer].make_current(buffer, Place::Device(driver), &mut commands);
        execute(&commands, &self.links, &self.store, false)
    }
}

/// Hands each run of commands to its driver, and carries buffers between drivers itself.
fn execute(commands: &[Command], links: &Links, store: &Store, recurs: bool) -> Result<()> {
    for run in commands.chunk_by(|a, b| a.driver().is_some() && a.driver() == b.driver()) {
        match (run[0].driver(), &run[0]) {
            (Some(driver), _) => drop(links.get(driver)?.submit(run, store, recurs)?),
            (
                None,
                &Command::Move {
                    buffer,
                    from: from @ Place::Device(source),
                    to: to @ Place::Device(target),
                    bytes,
                },
            ) => {
                let strided = Strided::dense(Scalar::U8.into(), bytes.into());
                let layout = Layout::own(&strided.dtype);
                let through: Array = links.get(source)?.download_new(
                    store.get(buffer, from)?,
                    0,
                    &layout,
                    strided,
                )?;
                links.get(target)?.upload(
                    &ArrayView::from(&through),
                    &layout,
                    store.get(buffer, to)?,
                    0,
                )?;
            }
            (None, command) => return Err(Error::device(format!("no driver can do {command:?}"))),
        }
    }
    Ok(())
}

struct Executor<'a> {
    links: &'a Links,
    store: &'a Store,
    launches: &'a mut u64,
    driver: Driver,
    /// `None` outside a loop.
    pace: Option<Pace<'a>>,
    /// With the plan's number of commands.
    watcher: Option<(Watcher<'a>, u64)>,
}

/// Sizes a loop's batches by how fast the device gets through them. Results don't depend on it.
struct Pace<'a> {
    rounds: &'a Rounds,
    /// When the queue was last seen to move, and where it was then.
    since: Instant,
    position: Option<u64>,
    /// Commands of this run that have ended.
    passed: u64,
    poll: Option<Poll>,
}

impl Pace<'_> {
    fn observe(&mut self, reached: u64) {
        let commands = reached.saturating_sub(self.position.unwrap_or(reached));
        if commands == 0 {
            return;
        }
        let took = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        (self.position, self.passed) = (Some(reached), self.passed + commands);
        let fits = |&size: &usize| took.mul_f64(size as f64 / commands as f64) <= BATCH_TIME;
        let size = BATCH_SIZES.into_iter().find(fits).unwrap_or(1);
        // Shrinking takes strong evidence, since a new size means new graphs.
        if size > self.rounds.batch.load(Relaxed) || took > 10 * BATCH_TIME {
            self.rounds.batch.store(size, Relaxed);
        }
    }
}

impl Sink for Executor<'_> {
    fn batch_size(&self) -> usize {
        self.pace.as_ref().map_or(EAGER_BATCH, |pace| pace.rounds.batch.load(Relaxed).max(1))
    }

    fn submit(&mut self, batch: &[Command]) -> Result<()> {
        let timeline = &self.links.get(self.driver)?.timeline;
        if let Some(pace) = &mut self.pace {
            pace.position.get_or_insert_with(|| timeline.advance(0));
        }
        execute(batch, self.links, self.store, self.pace.is_some())?;
        *self.launches += batch.iter().filter(|c| matches!(c, Command::Launch(_))).count() as u64;
        if timeline.unfenced() >= self.batch_size().min(EAGER_BATCH) as u64 {
            // A loop's batches are sized to be short.
            timeline.throttle(BATCHES_AHEAD, self.pace.is_none())?;
        }
        let Some(pace) = &mut self.pace else { return Ok(()) };
        pace.observe(timeline.reached());
        pace.poll.iter_mut().try_for_each(Poll::check)?;
        match &mut self.watcher {
            Some((watch, total)) => {
                match watch((pace.passed as f64 / (*total).max(1) as f64).min(1.0)) {
                    ControlFlow::Break(()) => Err(interrupted()),
                    ControlFlow::Continue(()) => Ok(()),
                }
            }
            None => Ok(()),
        }
    }
}
