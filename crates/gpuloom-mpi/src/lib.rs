//! Makes a [`gpuloom::Cluster`] of an MPI communicator.
//!
//! ```no_run
//! use gpuloom::{Split, SplitOptions};
//!
//! let universe = gpuloom_mpi::mpi::initialize().unwrap();
//! let cluster = Some(gpuloom_mpi::cluster(&universe.world())?);
//! let split = Split::with(std::path::Path::new("kernel.cl"), SplitOptions { cluster, ..Default::default() })?;
//! # Ok::<(), gpuloom::Error>(())
//! ```
#![allow(unsafe_code)]

pub use mpi;

use gpuloom::{Cluster, Error, ErrorKind, Result};
use mpi::Threading;
use mpi::request::Request;
use mpi::topology::{Communicator, SimpleCommunicator};
use mpi::traits::{Destination, MatchedReceiveVec, Source};
use std::mem::ManuallyDrop;
use std::thread::{self, ThreadId};

/// Every rank of `communicator` makes this call. The cluster has a copy of it, so its messages never
/// meet the caller's, and it calls MPI only on threads that call gpuloom.
pub fn cluster(communicator: &impl Communicator) -> Result<Cluster> {
    let is_free = mpi::environment::threading_support() == Threading::Multiple;
    let only_thread = (!is_free).then(|| thread::current().id());
    Cluster::new(Mpi {
        own: ManuallyDrop::new(communicator.duplicate()),
        only_thread,
        sending: Vec::new(),
    })
}

struct Mpi {
    /// Never freed: a rank's last words may still come, and must not reach a later communicator.
    own: ManuallyDrop<SimpleCommunicator>,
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
            _ => return Ok(&self.own),
        };
        Err(Error::new(ErrorKind::Device, why))
    }
}

impl gpuloom::Communicator for Mpi {
    fn rank_and_size(&self) -> (usize, usize) {
        (self.own.rank() as usize, self.own.size() as usize)
    }

    fn send(&mut self, to: usize, bytes: Vec<u8>) -> Result<()> {
        // SAFETY: the bytes stay where they are, unchanged, until the request has ended.
        let lasting: &'static [u8] =
            unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
        let request = self
            .usable()?
            .process_at_rank(to as i32)
            .immediate_send(mpi::request::StaticScope, lasting);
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
        let found = self.usable()?.any_process().immediate_matched_probe();
        Ok(found
            .map(|found| found.matched_receive_vec())
            .map(|(bytes, status)| (status.source_rank() as usize, bytes)))
    }
}
