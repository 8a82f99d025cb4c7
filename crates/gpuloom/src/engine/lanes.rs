//! Several engines over one set of names: each is a queue, on the same device or another.
//!
//! The rule is the one within an engine. A buffer has holders; a use elsewhere makes one more, and a
//! write leaves only the writer. Holders on one device share the memory, and events order them.

use super::handover::through_host;
use super::store::Backing;
use super::{Device, Engine, Event, Poll, Watcher};
use crate::backend::Memories;
use crate::data::Array;
use crate::error::Result;
use crate::plan::{Homes, Moment, Name, Params, Place, Step, Typing, Venue, walk};
use indexmap::IndexMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// Work of a front door's own, which can stand in a loop as a [`Venue::Host`].
pub(crate) struct Errand(pub Box<Chore>);

type Chore = dyn Fn(&mut Lanes) -> Result<()> + Send + Sync;

pub(crate) struct Lanes {
    /// Never empty.
    engines: Vec<Engine>,
    /// Empty while there is one lane, or each keeps its names to itself.
    buffers: IndexMap<Name, Vec<Holder>>,
    shares_names: bool,
}

struct Holder {
    lane: usize,
    /// From when its memory has the contents.
    ready: Event,
    last_use: Event,
}

impl Holder {
    fn new(lane: usize, now: &Event) -> Holder {
        Holder { lane, ready: now.clone(), last_use: now.clone() }
    }
}

impl Lanes {
    pub fn new(devices: &[Device], is_checked: bool, shares_names: bool) -> Lanes {
        let engines = vec![Engine::on(devices[0]).checked(is_checked)];
        let mut lanes = Lanes { engines, buffers: IndexMap::new(), shares_names };
        devices[1..].iter().for_each(|&device| _ = lanes.push(device, false));
        lanes
    }

    /// Returns the new lane.
    pub fn add(&mut self, device: Device, is_timed: bool) -> Result<usize> {
        if self.engines.len() == 1 {
            let now = self[0].now()?;
            let held = |name: &Name| (name.clone(), vec![Holder::new(0, &now)]);
            self.buffers = self[0].resources.names().map(held).collect();
        }
        Ok(self.push(device, is_timed))
    }

    fn push(&mut self, device: Device, is_timed: bool) -> usize {
        let mut engine = Engine::on(device).checked(self[0].links.is_checked);
        (engine.links.is_timed, engine.links.tracer) = (is_timed, self[0].links.tracer.clone());
        engine.links.number =
            self.engines.iter().filter(|other| other.processor().is(device)).count();
        self.engines.push(engine);
        self.engines.len() - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = &Engine> {
        self.engines.iter()
    }

    #[inline]
    fn are_shared(&self) -> bool {
        self.shares_names && self.engines.len() > 1
    }

    /// The lane that wrote `name` last; the first if there is no such buffer.
    pub fn holder(&self, name: &str) -> usize {
        self.buffers.get(name).map_or(0, |holders| holders[0].lane)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.buffers.keys().chain(self[0].resources.names().filter(|_| !self.are_shared()))
    }

    /// Runs `work` on a lane that has each of `uses`: a name, and whether `work` may change it.
    pub fn with<T>(
        &mut self,
        lane: usize,
        uses: &[(&str, bool)],
        work: impl FnOnce(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        if !self.are_shared() {
            return work(&mut self[lane]);
        }
        uses.iter().try_for_each(|&(name, writes)| self.claim(lane, name, writes))?;
        let before: Vec<_> = uses.iter().map(|used| self[lane].whereabouts(used.0)).collect();
        let result = work(&mut self[lane]);
        let now = self[lane].now()?;
        for (&(name, writes), before) in uses.iter().zip(before) {
            let Some(after) = self[lane].whereabouts(name) else {
                self.buffers.shift_remove(name);
                continue;
            };
            let holders =
                self.buffers.entry(name.into()).or_insert_with(|| vec![Holder::new(lane, &now)]);
            for holder in holders.iter_mut().filter(|holder| holder.lane == lane) {
                holder.last_use = now.clone();
                // Even a read may have converted it, or moved it on the way.
                if writes || Some(after) != before {
                    holder.ready = now.clone();
                }
            }
        }
        result
    }

    /// Makes `lane` a holder of `name`, and the only one if it may change it.
    fn claim(&mut self, lane: usize, name: &str, writes: bool) -> Result<()> {
        let Lanes { engines, buffers, .. } = self;
        let Some(holders) = buffers.get_mut(name) else { return Ok(()) };
        let are_neighbours = |engines: &[Engine], a: usize, b: usize| {
            engines[a].processor().is(engines[b].processor())
        };
        if !holders.iter().any(|held| held.lane == lane) {
            let nearest = holders
                .iter()
                .find(|held| are_neighbours(engines, held.lane, lane))
                .unwrap_or(&holders[0]);
            if let Ok([source, target]) = engines.get_disjoint_mut([nearest.lane, lane]) {
                target.copy_from(source, name, &nearest.ready)?;
            }
            holders.push(Holder::new(lane, &engines[lane].now()?));
        }
        // The first kernel to use a buffer settles its type.
        let typing = engines[lane].resources[engines[lane].resources.id(name)?].typing;
        while (writes || matches!(typing, Typing::Open | Typing::Declared))
            && let Some(index) = holders.iter().position(|held| held.lane != lane)
        {
            let Holder { lane: leaver, last_use, .. } = holders.remove(index);
            let neighbours =
                holders.iter_mut().filter(|held| are_neighbours(engines, held.lane, leaver));
            if let Some(heir) = neighbours.max_by_key(|held| held.lane == lane) {
                engines[heir.lane].after(&last_use)?;
                heir.last_use = engines[heir.lane].now()?;
                engines[leaver].let_go(name)?;
            }
            engines[leaver].remove(name)?;
        }
        Ok(())
    }

    /// Queues `steps`, each on its lane.
    pub fn run(
        &mut self,
        steps: &[Step],
        params: &Params,
        mut watcher: Option<Watcher>,
    ) -> Result<Event> {
        match Venue::of(steps) {
            Some(_) if self.engines.len() == 1 => return self[0].run(steps, params, watcher),
            Some(venue) => {
                return self.on_lane(steps, venue, |engine| engine.run(steps, params, watcher));
            }
            None => {}
        }
        let mut poll = Poll::start();
        walk(steps, Moment::default(), &mut |stretch, venue, moment| {
            poll.iter_mut().try_for_each(Poll::check)?;
            if watcher.as_mut().is_some_and(|watch| watch(0.0).is_break()) {
                return Err(super::interrupted());
            }
            match &venue {
                Venue::Host(errand) => {
                    errand.downcast_ref().map_or(Ok(()), |Errand(work)| work(self))
                }
                _ => self
                    .on_lane(stretch, venue, |engine| engine.run_at(stretch, params, moment))
                    .map(drop),
            }
        })?;
        self.engines.iter().map(Engine::now).collect::<Result<_>>().map(Event::all)
    }

    fn on_lane(
        &mut self,
        steps: &[Step],
        venue: Venue,
        run: impl FnOnce(&mut Engine) -> Result<Event>,
    ) -> Result<Event> {
        let homes = Homes::of(steps, self[0].driver());
        let uses: Vec<_> = homes.iter().map(|(name, home)| (name, home.may_change)).collect();
        let lane = match venue {
            Venue::Lane(lane) => lane,
            _ => uses
                .iter()
                .max_by_key(|used| (used.1, used.0))
                .map_or(0, |used| self.holder(used.0)),
        };
        self.with(lane, &uses, |engine| {
            if !engine.links.is_timed {
                return run(engine);
            }
            let link = |engine: &Engine| {
                let driver = crate::plan::driver_for(steps, engine.driver()).0;
                engine.links.get(driver)?.backend().stamp()
            };
            let start = link(engine)?;
            Ok(run(engine)?.between([start, link(engine)?]))
        })
    }
}

impl Index<usize> for Lanes {
    type Output = Engine;

    #[inline]
    fn index(&self, lane: usize) -> &Engine {
        &self.engines[lane]
    }
}

impl IndexMut<usize> for Lanes {
    #[inline]
    fn index_mut(&mut self, lane: usize) -> &mut Engine {
        &mut self.engines[lane]
    }
}

impl Drop for Lanes {
    /// One lane may free memory that another still reads.
    fn drop(&mut self) {
        self.engines.iter().for_each(|engine| _ = engine.finish());
    }
}

impl Engine {
    /// Changes when `name` gets other memory, or its contents reach another place.
    fn whereabouts(&self, name: &str) -> Option<(usize, usize)> {
        let buffer = self.resources.id(name).ok()?;
        let current = &self.resources[buffer].current;
        let memory = current.first().and_then(|&place| self.store.find(buffer, place));
        Some((current.len(), memory.map_or(0, |memory| Arc::as_ptr(memory).addr())))
    }

    /// Gets `source`'s buffer `name`, whose contents are there after `written`.
    fn copy_from(&mut self, source: &mut Engine, name: &str, written: &Event) -> Result<()> {
        let (theirs, mut written) = (source.resources.id(name)?, written.clone());
        let mut resource = source.resources[theirs].clone();
        if resource.current.is_empty() || resource.current[..] == [Place::Host] {
            let waiting =
                source.store.held(theirs).host.as_ref().map(Array::copy_of).transpose()?;
            let buffer = self.define(name, resource);
            self.store.held(buffer).host = waiting;
            return Ok(());
        }
        let from = Place::Device(source.driver());
        if !resource.current.contains(&from) {
            source.bring_to(theirs, from)?;
            written = source.now()?;
        }
        let is_beside = self.processor().is(source.processor()) && self.driver() == source.driver();
        let memory = match source.store.find(theirs, from).filter(|_| is_beside) {
            Some(memory) => self.after(&written).map(|()| memory.clone())?,
            None => {
                let (near, far) =
                    (self.side_link(self.driver())?, source.side_link(source.driver())?);
                let bytes = resource.device_bytes();
                let memory = near.allocate(bytes, &|| format!("buffer `{name}`"))?;
                written.wait()?;
                if bytes > 0 {
                    through_host((far, source.store.get(theirs, from)?), (near, &memory), bytes)?;
                }
                near.timeline.finish().and(far.timeline.finish()).map(|()| memory)?
            }
        };
        let place = Place::Device(self.driver());
        resource.written_at(place);
        let buffer = self.define(name, resource);
        self.store.add(buffer, place, Backing::Pooled(memory));
        Ok(())
    }

    /// Drops memory that another lane holds too, and whose queue now waits for this one's use of it.
    fn let_go(&mut self, name: &str) -> Result<()> {
        let (buffer, place) = (self.resources.id(name)?, Place::Device(self.driver()));
        if self.store.find(buffer, place).is_some_and(|memory| Arc::strong_count(memory) > 1) {
            self.store.retain(buffer, |held| held != place);
        }
        Ok(())
    }
}
