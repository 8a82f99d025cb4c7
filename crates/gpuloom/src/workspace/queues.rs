//! Queues, which let independent work overlap, and the placement of buffers.

use super::Workspace;
use crate::args::Args;
use crate::data::{DType, Shape};
use crate::engine::{Event, choose};
use crate::error::{Error, Result, quoted_list};
use crate::plan::{Grid, Homes, Resource, Step, Typing, Venue};
use parking_lot::Mutex;
use std::sync::Arc;

/// The launches that a queue out of order can have under way at once.
const WIDTH: usize = 4;

/// The choices for [`Workspace::queue`].
#[derive(Debug, Clone, Copy, Default)]
pub struct QueueOptions<'a> {
    /// One of the workspace's devices, as [`Workspace::on`] names them; by default its first.
    pub device: Option<&'a str>,
    /// Lets its launches overlap where they share no buffer that one of them writes.
    pub out_of_order: bool,
    /// Gives its events their [`seconds`](Event::seconds).
    pub timed: bool,
}

/// Where a new buffer's memory is.
#[derive(Debug, Clone, Copy)]
pub enum Placement<'a> {
    /// One of the workspace's devices.
    Device(&'a str),
    /// Pinned memory of the host's, which the first device's kernels reach over the bus.
    Host,
}

/// A line of launches on one device, for [`Workspace::launch_on`].
#[derive(Clone)]
pub struct Queue(Arc<Line>);

struct Line {
    workspace: Arc<()>,
    device: usize,
    is_timed: bool,
    /// Each with its latest launch, the least recently used first.
    lanes: Mutex<Vec<(usize, Event)>>,
}

impl Queue {
    /// Waits for every launch that was made on it, outside loops.
    pub fn wait(&self) -> Result<()> {
        let lanes = self.0.lanes.lock().clone();
        lanes.iter().try_for_each(|(_, latest)| latest.wait())
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let order = if self.0.lanes.lock().len() > 1 { "out of order" } else { "in order" };
        write!(f, "Queue({order}{})", if self.0.is_timed { ", timed" } else { "" })
    }
}

impl Workspace {
    /// A new queue. Results are still those of running all launches in the order in which they are
    /// made: gpuloom adds the waits and the transfers that their buffers call for.
    pub fn queue(&mut self, options: QueueOptions) -> Result<Queue> {
        let (device, is_timed) =
            (options.device.map_or(Ok(0), |name| self.find_device(name))?, options.timed);
        let (processor, width) =
            (self.lanes[device].processor(), if options.out_of_order { WIDTH } else { 1 });
        let is_spare = |Queue(line): &&Queue| {
            Arc::strong_count(line) == 1
                && (line.device, line.is_timed, line.lanes.lock().len())
                    == (device, is_timed, width)
        };
        if let Some(spare) = self.queues.iter().find(is_spare) {
            return Ok(spare.clone());
        }
        let lanes =
            (0..width).map(|_| Ok((self.lanes.add(processor, is_timed)?, Event::default())));
        let (lanes, workspace) = (lanes.collect::<Result<Vec<_>>>()?.into(), self.identity.clone());
        self.queues.push(Queue(Line { workspace, device, is_timed, lanes }.into()));
        Ok(self.queues[self.queues.len() - 1].clone())
    }

    /// [`launch`](Self::launch) on a queue, and not before the events of `after`.
    pub fn launch_on(
        &mut self,
        Queue(line): &Queue,
        after: &[&Event],
        kernel: &str,
        grid: impl Into<Grid>,
        args: Args,
    ) -> Result<Event> {
        if !Arc::ptr_eq(&line.workspace, &self.identity) {
            return Err(Error::argument("this queue belongs to another workspace"));
        }
        let steps = [Step::from(self.launch_on_device(line.device, kernel, grid.into(), args)?)];
        let mut lanes = line.lanes.lock().clone();
        // A launch that would wait for another anyway follows it, and leaves the other lanes free.
        let homes = Homes::of(&steps, self.driver());
        let follows = |(lane, latest): &(usize, Event)| {
            homes.iter().any(|(name, home)| home.may_change && self.lanes.holder(name) == *lane)
                && !latest.done().unwrap_or(true)
        };
        let place = if lanes.len() > 1 { lanes.iter().position(follows).unwrap_or(0) } else { 0 };
        let (lane, earlier) = lanes.remove(place);
        after.iter().try_for_each(|event| self.lanes[lane].after(event))?;
        let event =
            self.perform_all(steps.map(|step| Step { venue: Venue::Lane(lane), ..step }), None)?;
        // A launch that is only recorded leaves the earlier one to be waited for.
        lanes.push((lane, if self.is_recording() { earlier } else { event.clone() }));
        *line.lanes.lock() = lanes;
        Ok(event)
    }

    /// [`create_buffer`](Self::create_buffer) in a chosen place. It moves on to any device that uses it.
    pub fn create_buffer_at(
        &mut self,
        name: &str,
        shape: impl Into<Shape>,
        dtype: impl Into<DType>,
        place: Placement,
    ) -> Result<()> {
        let resource = Resource::new(&dtype.into(), shape.into(), Typing::Declared);
        let lane =
            if let Placement::Device(device) = place { self.find_device(device)? } else { 0 };
        self.idle("create a buffer")?.with(lane, &[(name, true)], |engine| match place {
            Placement::Device(_) => engine.create(name, resource),
            Placement::Host => engine.create_pinned(name, resource),
        })
    }

    fn find_device(&self, request: &str) -> Result<usize> {
        let (wanted, own) = (choose(Some(request))?, || {
            self.lanes.iter().take(self.devices).map(|engine| engine.processor())
        });
        own().position(|device| device.is(wanted)).ok_or_else(|| {
            Error::argument(format!("`{}` is not one of the workspace's devices", wanted.name()))
                .help(format!(
                    "it has {}; `devices` gives it more",
                    quoted_list(own().map(|device| device.name()))
                ))
        })
    }
}
