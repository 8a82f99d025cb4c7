//! Makes launches that recur faster, using those launches themselves as the trials.
//!
//! Every way that is tried gives the same bits, so the choice is free to follow timings and the cache.

mod fusing;
mod site;
mod workshop;

pub(super) use fusing::Fused;

use super::compile::Toolchain;
use super::link::{Link, Links};
use super::store::Store;
use crate::backend::Memories;
use crate::error::Result;
use crate::plan::{Call, Command, Driver, Geometry, Launch, Place, mark_overlaps};
use crate::source::variants::ALIGNMENT;
use crate::source::{Param, ParamKind};
use fusing::Fusions;
use rustc_hash::FxHashMap;
use site::{Sample, Site, Turn};
use std::sync::Arc;
use std::time::Instant;
use workshop::Workshop;

/// Beyond this many kernels and sizes, those that have not paid for any tuning are forgotten.
const MOST_SITES: usize = 4096;

/// From `GPULOOM_TUNE`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Off,
    Thrifty,
    /// Tries everything from the first launch on, and waits for the compiler.
    Eager,
}

pub(super) struct Tuner {
    workshop: Workshop,
    /// By the kernel's address.
    sites: FxHashMap<(usize, Geometry), Site>,
    fusions: Fusions,
}

/// A batch's surroundings.
pub(super) struct Setting<'a> {
    pub links: &'a Links,
    pub store: &'a Store,
    pub toolchain: &'a Toolchain,
    /// For a loop's batches.
    pub fused: Option<&'a mut Fused>,
    /// Queues commands, which may be expected to recur.
    pub run: &'a dyn Fn(&[Command], bool) -> Result<()>,
}

impl Tuner {
    pub fn new() -> Tuner {
        let mode = match std::env::var("GPULOOM_TUNE").as_deref() {
            Ok("0") => Mode::Off,
            Ok("eager") => Mode::Eager,
            _ => Mode::Thrifty,
        };
        Tuner { workshop: Workshop::new(mode), sites: <_>::default(), fusions: <_>::default() }
    }

    pub fn is_on(&self) -> bool {
        self.workshop.mode != Mode::Off
    }

    /// Queues what does the work of `batch`.
    pub fn execute(&mut self, batch: &[Command], mut setting: Setting) -> Result<()> {
        let (is_loop, is_eager) = (setting.fused.is_some(), self.workshop.mode == Mode::Eager);
        let is_tunable =
            |call: &Call| call.launch.geometry.starts_at_zero() && (is_eager || !call.is_small());
        let matters = |command: &Command| matches!(command, Command::Launch(call) if is_loop || is_tunable(call));
        if !self.is_on() || !batch.iter().any(matters) {
            return (setting.run)(batch, is_loop);
        }
        // A trace shows each pass by itself.
        let (links, run) = (setting.links, setting.run);
        let mut fused = setting.fused.take().filter(|_| !links.tracer.is_on());
        let (mut ready, mut are_slow, mut result) =
            (Vec::with_capacity(batch.len()), Vec::new(), Ok(()));
        let mut rest = batch;
        while let [command, later @ ..] = rest {
            // The planner counts on every fill and move, even after a launch that was refused.
            let (Command::Launch(call), true) = (command, result.is_ok()) else {
                ready.extend(
                    (result.is_ok() || command.pass_name().is_none()).then(|| command.clone()),
                );
                rest = later;
                continue;
            };
            if let Some(fused) = &mut fused
                && let (len @ 2.., call) =
                    self.fusions.fuse(rest, fused, &mut self.workshop, setting.toolchain)
            {
                match call {
                    Some(call) => ready.push(Command::Launch(call)),
                    None => ready.extend_from_slice(&rest[..len]),
                }
                rest = &rest[len..];
                continue;
            }
            rest = later;
            if !is_tunable(call) {
                ready.push(command.clone());
                continue;
            }
            let (site, workshop) = (Tuner::site(&mut self.sites, call), &mut self.workshop);
            match site.turn(call, are_apart(call, setting.store), workshop, setting.toolchain) {
                Turn::Run(call) => {
                    are_slow.extend(site.leaves_room_for_others(&call).then_some(ready.len()));
                    ready.push(Command::Launch(call));
                }
                Turn::Trial(call, who) => {
                    let link = links.get(call.launch.driver);
                    result = run(&ready, false).and(link).and_then(|link| {
                        time(link, Command::Launch(call), &setting)
                            .map(|sample| site.await_trial(who, sample))
                    });
                    (ready, are_slow) = <_>::default();
                }
            }
        }
        if is_loop && are_slow.len() > 1 {
            mark_overlaps(&mut ready, |at| are_slow.binary_search(&at).is_ok());
        }
        let is_whole = is_loop && result.is_ok();
        result.and(run(&ready, is_whole))
    }

    fn site<'a>(sites: &'a mut FxHashMap<(usize, Geometry), Site>, call: &Call) -> &'a mut Site {
        let key = key(&call.launch);
        if !sites.contains_key(&key) && sites.len() >= 16 && sites.len().is_power_of_two() {
            let is_full = sites.len() >= MOST_SITES;
            sites.retain(|_, site| site.is_alive() && (!is_full || site.has_paid()));
        }
        sites.entry(key).or_insert_with(|| Site::new(call))
    }

    /// What has been chosen for `launch`, here or by an earlier run.
    pub fn describe(&self, launch: &Launch, toolchain: &Toolchain) -> Option<String> {
        let live = self.sites.get(&key(launch)).and_then(Site::finding);
        live.or_else(|| site::Finding::recall(launch, toolchain))
            .filter(|_| self.is_on())
            .map(|found| found.to_string())
    }

    /// Whether kernels may be rewritten for this device at all.
    pub fn can_rewrite(&self, toolchain: &Toolchain) -> bool {
        self.is_on() && toolchain.rounding().is_some()
    }
}

fn key(launch: &Launch) -> (usize, Geometry) {
    // A kernel that fell back to OpenCL has other code there.
    (Arc::as_ptr(&launch.kernel).addr() + launch.driver as usize, launch.geometry)
}

/// Whether what a variant assumes of its buffers holds: none that is written overlaps another.
fn are_apart(call: &Call, store: &Store) -> bool {
    let (driver, place) = (call.launch.driver, Place::Device(call.launch.driver));
    let extent = |(buffer, param): (_, &Param)| {
        let memory = store
            .get(buffer, place)
            .ok()
            .filter(|_| matches!(param.kind, ParamKind::Pointer(_)))?;
        // Only CUDA's handles are addresses, and only there can another library's arrays overlap.
        let len = if driver == Driver::Cuda { memory.bytes.max(1) } else { 1 };
        let is_aligned = driver != Driver::Cuda || memory.handle.is_multiple_of(ALIGNMENT);
        is_aligned.then_some((memory.handle..memory.handle + len, param.may_write))
    };
    let Some(all) = call.pointers().map(extent).collect::<Option<smallvec::SmallVec<_, 8>>>()
    else {
        return false;
    };
    all.iter().enumerate().all(|(at, (ours, we_write))| {
        all[..at].iter().all(|(theirs, they_write)| {
            !(we_write | they_write) || ours.end <= theirs.start || theirs.end <= ours.start
        })
    })
}

/// Queues `launch`, so that its time can be had later.
fn time(link: &Link, launch: Command, setting: &Setting) -> Result<Sample> {
    if !setting.links.tracer.is_on() {
        return link.submit_stamped(&launch, setting.store).map(Sample::Stamps);
    }
    // A trace waits for every batch anyway.
    link.timeline.finish()?;
    let started = Instant::now();
    (setting.run)(&[launch], false).map(|()| Sample::Seconds(started.elapsed().as_secs_f64()))
}
