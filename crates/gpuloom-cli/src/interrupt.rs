//! Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub const STATUS: u8 = 130;
/// How long the run gets to notice, before the process is ended for it.
const GRACE: Duration = Duration::from_millis(700);

static REQUESTED: AtomicBool = AtomicBool::new(false);

pub fn watch() {
    let _ = ctrlc::set_handler(|| {
        REQUESTED.store(true, Relaxed);
        std::thread::sleep(GRACE);
        gpuloom::files::abandon_writing();
        // SAFETY: nothing runs after this. `exit` would tear down a compiler or a driver under the
        // thread that is waiting in it.
        #[allow(unsafe_code)]
        unsafe {
            libc::_exit(STATUS.into())
        }
    });
}

pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}
