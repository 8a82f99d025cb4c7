//! Makes a [`gpuloom::Cluster`] of an MPI communicator.
//!
//! ```no_run
//! use gpuloom::{Split, SplitOptions};
//! use gpuloom_mpi::mpi::{Threading, initialize_with_threading};
//!
//! // gpuloom has threads of its own, which never call MPI.
//! let (universe, _) = initialize_with_threading(Threading::Funneled).unwrap();
//! let cluster = Some(gpuloom_mpi::cluster(&universe.world())?);
//! let split = Split::with(std::path::Path::new("kernel.cl"), SplitOptions { cluster, ..Default::default() })?;
//! # Ok::<(), gpuloom::Error>(())
//! ```
#![allow(unsafe_code)]

pub use mpi;

use gpuloom::{Cluster, Error, ErrorKind, Result};
use mpi::Threading;
use mpi::attribute::{AttributeKey, CommAttribute};
use mpi::request::Request;
use mpi::topology::{AnyCommunicator, Communicator, SimpleCommunicator};
use mpi::traits::{AsRaw, Destination, MatchedReceiveVec, Source};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::thread::{self, ThreadId};

/// Every MPI has at least so many.
const TAGS: mpi::Tag = 32768;

/// Every rank of `communicator` makes this call. The cluster talks on a copy of it, so its messages
/// never meet the caller's, and it calls MPI only on threads that call gpuloom.
pub fn cluster(communicator: &impl Communicator) -> Result<Cluster> {
    if communicator.test_inter() {
        return Err(Error::new(ErrorKind::Argument, "an inter-communicator can't be a cluster"));
    }
    let is_free = mpi::environment::threading_support() == Threading::Multiple;
    let only_thread = (!is_free).then(|| thread::current().id());
    Cluster::new(Mpi { channel: Channel::next(communicator), only_thread, sending: Vec::new() })
}

/// Never freed or used twice, since a rank's last words may come at any time. A communicator for each
/// cluster would not do: MPICH has only about 2,000.
#[derive(Clone, Copy)]
struct Channel {
    own: &'static SimpleCommunicator,
    tag: mpi::Tag,
}

/// A communicator keeps its latest.
impl CommAttribute for Channel {}

impl Channel {
    fn next(communicator: &impl Communicator) -> Channel {
        // Two threads that were the first to ask would get different keys.
        static KEY: OnceLock<AttributeKey> = OnceLock::new();
        let key = KEY.get_or_init(Channel::get_key).as_raw();
        let channel = match communicator.get_attr() {
            Some(&Channel { own, tag }) if tag + 1 < TAGS => Channel { own, tag: tag + 1 },
            _ => Channel { own: Box::leak(communicator.duplicate().into()), tag: 0 },
        };
        let value = Box::into_raw(Box::new(channel));
        // SAFETY: this is `set_attr`, which wants a `&mut` that callers don't have: the key's callbacks
        // expect such a box.
        unsafe { mpi::ffi::MPI_Comm_set_attr(communicator.as_raw(), key, value.cast()) };
        channel
    }
}

struct Mpi {
    channel: Channel,
    only_thread: Option<ThreadId>,
    sending: Vec<Sending>,
}

/// A request with the bytes that it reads. One that never ends keeps them for good.
type Sending = ManuallyDrop<(Request<'static, [u8]>, Vec<u8>)>;

// SAFETY: `usable` keeps every call on the first thread, unless MPI allows any.
unsafe impl Send for Mpi {}

impl Mpi {
    fn usable(&self) -> Result<&SimpleCommunicator> {
        let mut has_ended = 0;
        // SAFETY: any thread may ask this at any time.
        unsafe { mpi::ffi::MPI_Finalized(&mut has_ended) };
        let why = match self.only_thread {
            _ if has_ended != 0 => "MPI has been finalized",
            Some(only) if only != thread::current().id() => {
                "MPI was not initialized for other threads"
            }
            _ => return Ok(self.channel.own),
        };
        Err(Error::new(ErrorKind::Device, why))
    }
}

impl gpuloom::Communicator for Mpi {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.channel.own.rank() as usize, self.channel.own.size() as usize)
    }

    fn send(&mut self, to: usize, bytes: Vec<u8>) -> Result<()> {
        // SAFETY: the bytes stay where they are, unchanged, until the request has ended.
        let lasting: &'static [u8] =
            unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
        let request = self.usable()?.process_at_rank(to as i32).immediate_send_with_tag(
            mpi::request::StaticScope,
            lasting,
            self.channel.tag,
        );
        self.sending.push(ManuallyDrop::new((request, bytes)));
        Ok(())
    }

    fn is_sending(&mut self) -> Result<bool> {
        self.usable()?;
        for (request, bytes) in
            std::mem::take(&mut self.sending).into_iter().map(ManuallyDrop::into_inner)
        {
            self.sending
                .extend(request.test().err().map(|request| ManuallyDrop::new((request, bytes))));
        }
        Ok(!self.sending.is_empty())
    }

    fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        let found = self.usable()?.any_process().immediate_matched_probe_with_tag(self.channel.tag);
        Ok(found
            .map(|found| found.matched_receive_vec())
            .map(|(bytes, status)| (status.source_rank() as usize, bytes)))
    }
}
