//! Oclgrind, the simulator that finds bad accesses and races. It tells of them only in a log.

use super::device::{Device, unregistered_platform};
use crate::error::{Error, Result};
use libloading::Library;
use parking_lot::{Mutex, MutexGuard, ReentrantMutex, ReentrantMutexGuard};
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::LazyLock;
use tempfile::NamedTempFile;

const LIBRARIES: [&str; 2] = ["liboclgrind-rt-icd.so", "/usr/lib/oclgrind/liboclgrind-rt-icd.so"];
const MOST_READ: u64 = 1 << 20;

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| LIBRARIES.into_iter().find_map(load));
static DEVICE: LazyLock<Option<Device>> = LazyLock::new(|| {
    let platform = unregistered_platform(LIBRARY.as_ref()?)?;
    let id =
        *cl3::device::get_device_ids(platform, cl3::device::CL_DEVICE_TYPE_ALL).ok()?.first()?;
    Some(Device::new(id, "Oclgrind"))
});
static LOG: Mutex<Log> = Mutex::new(Log { file: None, read: 0 });
static CALLS: ReentrantMutex<()> = ReentrantMutex::new(());

fn load(name: &str) -> Option<Library> {
    // SAFETY: loading a driver is what the loader does too.
    unsafe {
        cfg_select! {
            // Mesa makes its own LLVM visible to all, and the simulator would call into that one.
            all(target_os = "linux", target_env = "gnu") => {
                let flags = libc::RTLD_NOW | libc::RTLD_DEEPBIND;
                libloading::os::unix::Library::open(Some(name), flags).ok().map(Library::from)
            }
            _ => Library::new(name).ok(),
        }
    }
}

/// Debian doesn't register it with the loader.
pub fn device() -> Result<&'static Device> {
    DEVICE.as_ref().ok_or_else(|| {
        Error::device("Oclgrind is not installed")
            .help("on Debian or Ubuntu: sudo apt-get install oclgrind")
    })
}

/// Held around calls into the simulator, which guards none of its state against threads.
pub(super) type Turn = Option<ReentrantMutexGuard<'static, ()>>;

pub(super) fn turn_if(is_simulated: bool) -> Turn {
    is_simulated.then(|| CALLS.lock())
}

pub(super) fn is_in_turn() -> bool {
    CALLS.is_owned_by_current_thread()
}

pub struct Log {
    file: Option<std::fs::File>,
    read: u64,
}

/// Whoever holds it is the only one to launch kernels in the simulator.
pub fn log() -> MutexGuard<'static, Log> {
    LOG.lock()
}

/// Makes the simulator's context with `create`, so that it looks for races and writes to the log.
pub(super) fn with_settings<T>(create: impl FnOnce() -> Result<T>) -> Result<T> {
    let file = NamedTempFile::new().map_err(unusable)?;
    // SAFETY: it takes settings in no other way. This runs once, and only if it was asked for; as
    // for any driver that sets variables, no other thread may be reading them in C meanwhile.
    unsafe {
        std::env::set_var("OCLGRIND_LOG", file.path());
        std::env::set_var("OCLGRIND_DATA_RACES", "1");
        std::env::set_var("OCLGRIND_MAX_ERRORS", i32::MAX.to_string());
    }
    create().inspect(|_| log().file = Some(file.into_file()))
}

fn unusable(cause: io::Error) -> Error {
    Error::device(format!("can't keep Oclgrind's log: {cause}"))
}

impl Log {
    /// The start of what has been written since the last call.
    pub fn take(&mut self) -> Result<String> {
        let (Some(file), mut text) = (&mut self.file, Vec::new()) else { return Ok(String::new()) };
        file.seek(SeekFrom::Start(self.read)).map_err(unusable)?;
        file.take(MOST_READ).read_to_end(&mut text).map_err(unusable)?;
        self.read = file.seek(SeekFrom::End(0)).map_err(unusable)?;
        Ok(String::from_utf8_lossy(&text).into())
    }
}
