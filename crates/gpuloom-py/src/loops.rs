//! `Loop`, `Queue` and `Event`.

use crate::errors::argument;
use crate::guard::{Unforkable, with_drivers};
use crate::runner::Runner;
use crate::workspace::Workspace;
use crate::{ExitArguments, values};
use pyo3::prelude::*;
use std::sync::OnceLock;

pub enum Recorder {
    Workspace(Py<Workspace>),
    Runner(Py<Runner>),
}

impl Recorder {
    fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut gpuloom::Workspace) -> gpuloom::Result<R> + Send,
    ) -> PyResult<R> {
        match self {
            Recorder::Workspace(workspace) => workspace.get().0.with(py, work),
            Recorder::Runner(runner) => {
                runner.get().0.with(py, |phases| work(phases.allocated("record")?.as_mut()))
            }
        }
    }
}

/// Recorded work. Each run sees the current buffers and `params`.
#[pyclass(frozen, module = "gpuloom")]
pub struct Loop {
    recorder: Recorder,
    recorded: Unforkable<OnceLock<gpuloom::Loop>>,
}

impl Loop {
    pub fn new(recorder: Recorder) -> Loop {
        Loop { recorder, recorded: Unforkable::new(OnceLock::new()) }
    }
}

#[pymethods]
impl Loop {
    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        if this.get().recorded.get().is_some() {
            return Err(argument("this loop has been recorded; `record()` starts another"));
        }
        this.get().recorder.with(this.py(), |ws| {
            ws.start_recording();
            Ok(())
        })?;
        Ok(this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: ExitArguments) -> PyResult<()> {
        let recorded = self.recorder.with(exception.py(), |ws| ws.stop_recording())?;
        // Half a loop is not kept.
        if exception.iter().all(|part| part.is_none()) {
            self.recorded.get_or_init(|| recorded);
        }
        Ok(())
    }

    /// Queues `times` rounds. While another loop is being recorded, this one becomes part of it.
    #[pyo3(signature = (times=None), text_signature = "($self, times=1)")]
    fn run(&self, py: Python<'_>, times: Option<&Bound<'_, PyAny>>) -> PyResult<Event> {
        let times = times.map_or(Ok(1), |times| values::count(times, "the number of rounds"))?;
        let unfinished = || argument("the loop can run only after its `with` block has ended well");
        let recorded = self.recorded.get().ok_or_else(unfinished)?;
        self.recorder.with(py, |ws| recorded.run(ws, times as u64)).map(Event::new)
    }

    /// How many rounds it has run: the value of `iStep` in the next one.
    #[getter]
    fn rounds(&self) -> u64 {
        self.recorded.get().map_or(0, gpuloom::Loop::rounds)
    }

    fn __repr__(&self) -> String {
        self.recorded
            .get()
            .map_or("<Loop, not yet recorded>".into(), |recorded| format!("<{recorded:?}>"))
    }
}

/// The end of a launch, and of all that was queued before it.
#[pyclass(frozen, module = "gpuloom")]
pub struct Event(pub Unforkable<gpuloom::Event>);

impl Event {
    pub fn new(event: gpuloom::Event) -> Self {
        Self(Unforkable::new(event))
    }
}

#[pymethods]
impl Event {
    /// Waits for it, and raises any fault in the work before it.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        with_drivers(py, || self.0.wait())
    }

    /// The device's time for its launch, on a queue that is `timed`. It waits for the launch.
    #[getter]
    fn seconds(&self, py: Python<'_>) -> PyResult<f64> {
        with_drivers(py, || self.0.seconds())
    }

    /// Whether it has happened.
    #[getter]
    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        with_drivers(py, || self.0.done())
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!(
            "<Event {}>",
            self.done(py).map_or("failed", |done| if done { "done" } else { "pending" })
        )
    }
}

/// A line of launches on one device, from `Workspace.queue`.
#[pyclass(frozen, module = "gpuloom")]
pub struct Queue(pub Unforkable<gpuloom::Queue>);

#[pymethods]
impl Queue {
    /// Waits for every launch that was made on it, outside loops.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        with_drivers(py, || self.0.wait())
    }

    fn __repr__(&self) -> String {
        format!("<{:?}>", *self.0)
    }
}
