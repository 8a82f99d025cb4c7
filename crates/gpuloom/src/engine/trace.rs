//! When each pass and transfer ran, and for how long.

use crate::data::files;
use crate::error::Result;
use crate::plan::Driver;
use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;
use serde_json::json;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

/// Beyond it only the totals grow. Viewers slow down at about this many.
const MOST_SPANS: usize = 1_000_000;

/// What a [`Trace`] holds of one pass, or of one kind of transfer, over all of its runs.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PassProfile {
    /// The pass's name, or else its kernel's or its shader's.
    pub name: String,
    /// What ran it; `None` for a transfer, which the host's clock times.
    pub driver: Option<Driver>,
    /// How often it ran.
    pub runs: u64,
    /// Of the device's time, in all.
    pub seconds: f64,
    /// In all. A pass counts each resource that it names once, and whole.
    pub bytes: u64,
}

/// The passes and transfers between a `start_trace` and a `stop_trace`.
#[derive(Debug, Clone)]
pub struct Trace {
    started: Instant,
    /// By track and name.
    totals: IndexMap<(usize, String), PassProfile>,
    /// A device's name, and a queue's.
    tracks: IndexSet<(String, String)>,
    spans: Vec<Span>,
}

#[derive(Debug, Clone)]
struct Span {
    /// Its place in the totals.
    pass: usize,
    start: f64,
    seconds: f64,
    bytes: u64,
}

/// One run of a pass or a transfer.
pub(super) struct Run<'a> {
    pub name: &'a str,
    pub driver: Option<Driver>,
    pub device: &'a str,
    /// Among the device's.
    pub queue: usize,
    pub start: Instant,
    pub seconds: f64,
    pub bytes: usize,
}

/// The traces that are being taken, innermost last.
#[derive(Default)]
pub(super) struct Tracer {
    is_on: AtomicBool,
    open: Mutex<Vec<Trace>>,
}

impl Tracer {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn start(&self) {
        let (totals, tracks, spans) = <_>::default();
        self.open.lock().push(Trace { started: Instant::now(), totals, tracks, spans });
        self.is_on.store(true, Relaxed);
    }

    pub fn stop(&self) -> Option<Trace> {
        let mut open = self.open.lock();
        self.is_on.store(open.len() > 1, Relaxed);
        open.pop()
    }

    pub fn add(&self, run: Run) {
        self.open.lock().iter_mut().for_each(|trace| trace.add(&run));
    }
}

impl Trace {
    fn add(&mut self, &Run { name, driver, device, queue, start, seconds, bytes }: &Run) {
        let number = if queue > 0 { format!(" {queue}") } else { String::new() };
        let queue = driver.map_or("transfers".into(), |driver| format!("{driver} queue{number}"));
        let (track, bytes) = (self.tracks.insert_full((device.into(), queue)).0, bytes as u64);
        let entry = self.totals.entry((track, name.into()));
        let start = start.saturating_duration_since(self.started).as_secs_f64();
        if self.spans.len() < MOST_SPANS {
            self.spans.push(Span { pass: entry.index(), start, seconds, bytes });
        }
        let total = entry.or_insert_with(|| PassProfile {
            name: name.into(),
            driver,
            runs: 0,
            seconds: 0.0,
            bytes: 0,
        });
        (total.runs, total.seconds, total.bytes) =
            (total.runs + 1, total.seconds + seconds, total.bytes + bytes);
    }

    /// In the order of their first runs.
    pub fn passes(&self) -> impl Iterator<Item = &PassProfile> {
        self.totals.values()
    }

    /// Writes the first million runs as Chrome's trace events, which Perfetto opens: a process for
    /// each device, and a thread for each of its queues.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let process = |track: usize| {
            1 + self.tracks.iter().position(|other| other.0 == self.tracks[track].0).unwrap_or(0)
        };
        let names = self.tracks.iter().enumerate().flat_map(|(track, (device, queue))| {
            [("process_name", device), ("thread_name", queue)].map(|(key, name)| {
                json!({"ph": "M", "name": key, "pid": process(track), "tid": track + 1, "args": {"name": name}})
            })
        });
        // Whole nanoseconds, so that rounding never makes neighbours overlap.
        let time = |seconds: f64| (seconds * 1e9).floor();
        let keys: Vec<_> = self.totals.keys().collect();
        let runs = self.spans.iter().map(|&Span { pass, start, seconds, bytes }| {
            let ((track, name), length) = (keys[pass], (time(seconds) - 1.0).max(0.0));
            json!({"ph": "X", "name": name, "pid": process(*track), "tid": track + 1, "ts": time(start) / 1e3, "dur": length / 1e3, "args": {"bytes": bytes}})
        });
        files::write_whole(path, |out| {
            out.write_all(b"{\"displayTimeUnit\": \"ns\", \"traceEvents\": [")?;
            for (index, event) in names.chain(runs).enumerate() {
                write!(out, "{}\n{event}", if index > 0 { "," } else { "" })?;
            }
            out.write_all(b"\n]}\n")
        })
    }
}
