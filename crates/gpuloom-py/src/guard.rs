//! Keeps the drivers safe from what a Python process does: threads, signals, `fork` and exit.

use crate::closable::Closable;
use crate::errors::{OrRaise, RAISED_BY_SIGNAL};
use gpuloom::{Error, ErrorKind, Result};
use parking_lot::{Mutex, ReentrantMutex};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

static HAS_USED_DRIVERS: AtomicBool = AtomicBool::new(false);
/// Set in a child that was forked after that. A driver's threads and locks don't survive a fork.
static IS_CUT_OFF: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static OPEN: Mutex<Vec<Weak<dyn Close>>> = Mutex::new(Vec::new());

/// Runs Python's signal handlers, and keeps what they raise for the call that is ending.
pub fn is_interrupted() -> bool {
    let raised = || {
        Python::try_attach(|py| {
            py.check_signals().map_err(|error| RAISED_BY_SIGNAL.set(Some(error)))
        })
    };
    IS_EXITING.load(SeqCst) || raised().is_some_and(|result| result.is_err())
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    gpuloom::set_interrupt_check(is_interrupted);
    py.import("atexit")?.call_method1("register", (wrap_pyfunction!(close_all, py)?,))?;
    if let Ok(register) = py.import("os")?.getattr("register_at_fork") {
        register.call(
            (),
            Some(&[("after_in_child", wrap_pyfunction!(note_fork, py)?)].into_py_dict(py)?),
        )?;
    }
    Ok(())
}

#[pyfunction]
fn note_fork() {
    IS_CUT_OFF.store(HAS_USED_DRIVERS.load(SeqCst), SeqCst);
}

/// Work in flight must end before the drivers are torn down, and no thread may start more.
#[pyfunction]
fn close_all(py: Python<'_>) {
    if !is_cut_off() {
        IS_EXITING.store(true, SeqCst);
        let open = std::mem::take(&mut *OPEN.lock());
        py.detach(|| open.iter().filter_map(Weak::upgrade).for_each(|slot| slot.close()));
    }
}

pub fn is_cut_off() -> bool {
    IS_CUT_OFF.load(SeqCst)
}

/// Runs `work` without the interpreter lock, if this process can use the drivers.
pub fn with_drivers<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    if is_cut_off() {
        let error = Error::new(
            ErrorKind::Device,
            "this process was forked after gpuloom had started a driver",
        );
        return Err(
            error.help("start workers with `spawn`: multiprocessing.get_context(\"spawn\")")
        )
        .or_raise();
    }
    HAS_USED_DRIVERS.store(true, SeqCst);
    py.detach(work).or_raise()
}

/// What owns device memory.
pub trait Owner: Send + 'static {
    const NOUN: &'static str;
}

pub trait Close: Send + Sync {
    fn close(&self);
}

/// Waits for the device, so other threads get the interpreter meanwhile.
pub fn close(py: Python<'_>, owner: &dyn Close) {
    if !is_cut_off() {
        py.detach(|| owner.close());
    }
}

/// `None` once it is closed. The lock is reentrant so that a signal handler that uses the object
/// it interrupted gets an error and not a deadlock.
type Slot<T> = ReentrantMutex<RefCell<Option<T>>>;

impl<T: Owner> Close for Slot<T> {
    fn close(&self) {
        if let Ok(mut owner) = self.lock().try_borrow_mut() {
            *owner = None;
        }
    }
}

/// An object of the library that Python's threads take turns with.
pub struct Guarded<T: Owner>(Unforkable<Arc<Slot<T>>>);

impl<T: Owner> Guarded<T> {
    pub fn new(py: Python<'_>, make: impl FnOnce() -> Result<T> + Send) -> PyResult<Self> {
        let slot = Arc::new(Slot::new(RefCell::new(Some(with_drivers(py, make)?))));
        let mut open = OPEN.lock();
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(&slot) as _);
        Ok(Guarded(Unforkable::new(slot)))
    }

    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> PyResult<R> {
        with_drivers(py, || {
            let turn = self.0.lock();
            let mut owner = turn
                .try_borrow_mut()
                .map_err(|_| Self::refusal("is busy with the call that was interrupted"))?;
            work(owner.as_mut().ok_or_else(|| Self::refusal("is closed"))?)
        })
    }

    /// What gives its class `close` and `with`.
    pub fn base(&self) -> PyClassInitializer<Closable> {
        Closable(Arc::downgrade(&*self.0) as _).into()
    }

    fn refusal(why: &str) -> Error {
        Error::new(ErrorKind::Argument, format!("the {} {why}", T::NOUN))
    }
}

impl<T: Owner> Drop for Guarded<T> {
    fn drop(&mut self) {
        Python::try_attach(|py| close(py, &**self.0));
    }
}

/// Holds driver objects, which a forked child must not release.
pub struct Unforkable<T>(Option<T>);

impl<T> Unforkable<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> std::ops::Deref for Unforkable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the value")
    }
}

impl<T> Drop for Unforkable<T> {
    fn drop(&mut self) {
        std::mem::forget(self.0.take_if(|_| is_cut_off()));
    }
}
