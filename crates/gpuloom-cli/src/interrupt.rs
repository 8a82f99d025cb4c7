//! Ctrl-C, and the signals with which a scheduler asks a process to end.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub const STATUS: u8 = 130;
/// How long the run gets to notice, before the process is ended for it.
const GRACE: Duration = Duration::from_millis(700);

static REQUESTED: AtomicBool = AtomicBool::new(false);
static HAS_CHECKPOINT: AtomicBool = AtomicBool::new(false);

/// From now on only a second Ctrl-C ends the process.
pub fn wait_for_checkpoint() {
    HAS_CHECKPOINT.store(true, Relaxed);
}

pub fn watch() {
    // `nohup` has said that a hang-up is to be ignored, and the handler would undo that.
    #[cfg(unix)]
    #[allow(unsafe_code)]
    // SAFETY: only the disposition is read, and it is put back below.
    let on_hang_up = unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    let _ = ctrlc::set_handler(|| {
        match (REQUESTED.swap(true, Relaxed), HAS_CHECKPOINT.load(Relaxed)) {
            (false, true) => {
                return eprintln!(
                    "gpuloom: stopping at the frame's end, for the checkpoint; Ctrl-C again to give it up"
                );
            }
            (false, false) => std::thread::sleep(GRACE),
            (true, _) => {}
        }
        gpuloom::files::abandon_writing();
        // SAFETY: nothing runs after this. `exit` would tear down a compiler or a driver under the
        // thread that is waiting in it.
        #[allow(unsafe_code)]
        unsafe {
            libc::_exit(STATUS.into())
        }
    });
    #[cfg(unix)]
    #[allow(unsafe_code)]
    // SAFETY: it is the disposition that the process had.
    unsafe {
        libc::signal(libc::SIGHUP, on_hang_up)
    };
}

pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}
