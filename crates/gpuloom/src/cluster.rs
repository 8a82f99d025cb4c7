//! Messages between the ranks of a cluster, over whatever carries them: in practice, MPI.

use crate::engine::Poll;
use crate::error::{Error, ErrorKind, Result};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// MPI counts a message's bytes in an `int`.
const PIECE_BYTES: usize = 64 << 20;
/// The last byte of a piece is one of these, or the [`Topic`] of the message that it ends.
const MORE: u8 = 254;
const LEFT: u8 = 255;
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// What a [`Cluster`] needs of MPI. Messages from one rank to another keep their order, and no call waits.
pub trait Communicator: Send {
    /// This process's number, and how many there are.
    fn rank_and_size(&self) -> (usize, usize);

    /// Starts to send at most 65 MiB.
    fn send(&mut self, to: usize, bytes: Vec<u8>) -> Result<()>;

    /// Whether a message is still on its way out.
    fn is_sending(&mut self) -> Result<bool>;

    /// A message from any rank, with that rank, if one has come.
    fn receive(&mut self) -> Result<Option<(usize, Vec<u8>)>>;
}

/// Messages of one topic wait while those of another are read.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    Agreement,
    Split,
    Exchange,
}

/// The ranks that share some work. When a rank drops its last copy, or is interrupted while it talks to
/// the others, those that wait for it get an error.
#[derive(Clone)]
pub struct Cluster {
    post: Arc<Mutex<Post>>,
    rank: usize,
    size: usize,
    /// This rank's number among those of its machine, and their count.
    pub(crate) neighbours: [usize; 2],
}

struct Post {
    communicator: Box<dyn Communicator>,
    /// Whole messages, each with its sender and its topic.
    inbox: VecDeque<(usize, u8, Vec<u8>)>,
    /// By rank.
    peers: Vec<Peer>,
    has_left: bool,
}

#[derive(Default)]
struct Peer {
    partial: Vec<u8>,
    has_left: bool,
    /// It may wait for this rank.
    is_contact: bool,
}

impl Cluster {
    /// Every rank makes this call.
    pub fn new(communicator: impl Communicator + 'static) -> Result<Cluster> {
        let (rank, size) = communicator.rank_and_size();
        // Every agreement passes through rank 0.
        let peer = |other| Peer { is_contact: (rank == 0) != (other == 0), ..Peer::default() };
        let post = Post {
            communicator: Box::new(communicator),
            inbox: VecDeque::new(),
            peers: (0..size).map(peer).collect(),
            has_left: false,
        };
        let cluster = Cluster { post: Arc::new(post.into()), rank, size, neighbours: [0, 1] };
        let machines: Vec<String> =
            cluster.gather(Ok(gethostname::gethostname().to_string_lossy().into()))?;
        let here =
            |some: &[String]| some.iter().filter(|machine| **machine == machines[rank]).count();
        Ok(Cluster { neighbours: [here(&machines[..rank]), here(&machines)], ..cluster })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// For a rank that can't make the call that the others are making: that call fails on all of them.
    pub fn refuse(&self, error: Error) -> Error {
        self.agree::<()>(Err(error.clone())).err().unwrap_or(error)
    }

    /// Every rank makes this call. It is an error on all of them if `own` is on any.
    pub(crate) fn agree<T>(&self, own: Result<T>) -> Result<T> {
        self.gather(own.as_ref().map(drop).map_err(Error::clone)).and(own)
    }

    /// [`Self::agree`] on a call whose `own` description must be the same on every rank.
    pub(crate) fn agree_on(&self, what: &str, own: Result<String>) -> Result<()> {
        let all = self.gather(own)?;
        match all.iter().position(|other| *other != all[0]) {
            Some(rank) => {
                Err(Error::argument(format!("ranks 0 and {rank} were given different {what}")))
            }
            None => Ok(()),
        }
    }

    /// Each rank's value, on every rank; or on every rank the first of their errors.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, own: Result<T>) -> Result<Vec<T>> {
        type Shared<T> = Result<T, (ErrorKind, String)>;
        let shared = |rank, error: &Error| (error.kind(), format!("on rank {rank}: {error}"));
        let own_error = own.as_ref().err().cloned();
        // As text, so that ranks in different calls still understand one another's errors.
        let own: Shared<String> =
            own.map(|value| to_json(&value)).map_err(|error| shared(self.rank, &error));
        let open = |all: Shared<Vec<String>>| all.map_err(|(kind, text)| Error::new(kind, text));
        let all = if self.rank == 0 {
            let others = (1..self.size).map(|rank| {
                self.receive_json(rank, Topic::Agreement)
                    .unwrap_or_else(|error| Err(shared(0, &error)))
            });
            let all: Shared<_> = [own].into_iter().chain(others.collect::<Vec<_>>()).collect();
            let told = self.broadcast(Topic::Agreement, to_json(&all).as_bytes());
            open(all).and_then(|all| told.map(|()| all))
        } else {
            self.send(0, Topic::Agreement, to_json(&own).into_bytes())
                .and_then(|()| open(self.receive_json(0, Topic::Agreement)?))
        };
        let all = all.map_err(|error| own_error.unwrap_or(error))?;
        all.iter().map(|text| from_json(text.as_bytes())).collect()
    }

    /// Returns at once; the message goes out while the rank [receives](Self::try_receive).
    pub(crate) fn send(&self, to: usize, topic: Topic, bytes: Vec<u8>) -> Result<()> {
        self.in_step(self.post().and_then(|mut post| post.send(to, topic, bytes)))
    }

    /// From this rank to every other, and a wait until it is out.
    pub(crate) fn broadcast(&self, topic: Topic, bytes: &[u8]) -> Result<()> {
        let mut others = (0..self.size).filter(|&rank| rank != self.rank);
        // Large ones go one at a time, so that they are not all in memory at once.
        others.try_for_each(|rank| {
            self.send(rank, topic, bytes.into())
                .and_then(|()| if bytes.len() > PIECE_BYTES { self.flush() } else { Ok(()) })
        })?;
        self.flush()
    }

    /// Waits until all that was sent is out, since MPI makes progress only within its calls.
    pub(crate) fn flush(&self) -> Result<()> {
        self.wait(|| {
            let mut post = self.post()?;
            post.collect()?;
            let is_hopeless = post.peers.iter().any(|peer| peer.has_left && peer.is_contact);
            Ok((!post.communicator.is_sending()? || is_hopeless).then_some(()))
        })
    }

    /// The next message from one rank, or from any.
    pub(crate) fn try_receive(
        &self,
        from: Option<usize>,
        topic: Topic,
    ) -> Result<Option<(usize, Vec<u8>)>> {
        let mut post = self.post()?;
        post.collect()?;
        let is_awaited = |rank: usize| from.is_none_or(|from| from == rank);
        if let Some(index) =
            post.inbox.iter().position(|message| is_awaited(message.0) && message.1 == topic as u8)
        {
            return Ok(post.inbox.remove(index).map(|(rank, _, bytes)| (rank, bytes)));
        }
        let gone = (0..self.size).find(|&rank| is_awaited(rank) && post.peers[rank].has_left);
        gone.map_or(Ok(None), |rank| Err(has_left(rank)))
    }

    pub(crate) fn receive(&self, from: usize, topic: Topic) -> Result<Vec<u8>> {
        self.wait(|| self.try_receive(Some(from), topic)).map(|message| message.1)
    }

    /// [`patiently`], for an answer that depends on other ranks.
    pub(crate) fn wait<T>(&self, ask: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.in_step(patiently(ask))
    }

    /// A rank that is interrupted leaves, or its next call would take this one's messages.
    fn in_step<T>(&self, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
            self.leave();
        }
        result
    }

    fn post(&self) -> Result<MutexGuard<'_, Post>> {
        Some(self.post.lock()).filter(|post| !post.has_left).ok_or_else(|| has_left(self.rank))
    }

    pub(crate) fn receive_json<T: DeserializeOwned>(&self, from: usize, topic: Topic) -> Result<T> {
        from_json(&self.receive(from, topic)?)
    }

    /// Says that `rank` may wait for this one, and must be told if it leaves.
    pub(crate) fn befriend(&self, rank: usize) {
        self.post.lock().peers[rank].is_contact = true;
    }

    /// After a fault that the others know nothing of: those that wait for this rank get an error.
    pub(crate) fn leave(&self) {
        if self.size > 1 {
            self.post.lock().leave();
        }
    }
}

fn has_left(rank: usize) -> Error {
    Error::device(format!("rank {rank} has left the run"))
        .help("its own error, if it had one, says why")
}

impl Post {
    fn send(&mut self, to: usize, topic: Topic, mut bytes: Vec<u8>) -> Result<()> {
        self.peers[to].is_contact = true;
        if self.peers[to].has_left {
            return Ok(());
        }
        let last = bytes.len().saturating_sub(1) / PIECE_BYTES * PIECE_BYTES;
        for piece in bytes[..last].chunks(PIECE_BYTES) {
            self.communicator.send(to, [piece, &[MORE]].concat())?;
        }
        bytes.drain(..last);
        bytes.push(topic as u8);
        self.communicator.send(to, bytes)
    }

    fn collect(&mut self) -> Result<()> {
        self.communicator.is_sending()?;
        while let Some((from, mut piece)) = self.communicator.receive()? {
            let (end, peer) = (piece.pop(), &mut self.peers[from]);
            if peer.partial.is_empty() {
                peer.partial = piece
            } else {
                peer.partial.append(&mut piece)
            }
            match end {
                Some(MORE) => {}
                Some(LEFT) | None => peer.has_left = true,
                Some(topic) => {
                    self.inbox.push_back((from, topic, std::mem::take(&mut peer.partial)))
                }
            }
        }
        Ok(())
    }

    fn leave(&mut self) {
        self.has_left = true;
        for (rank, peer) in self.peers.iter_mut().enumerate() {
            if std::mem::take(&mut peer.is_contact) && !peer.has_left {
                let _ = self.communicator.send(rank, vec![LEFT]);
            }
        }
        let started = Instant::now();
        while self.communicator.is_sending().unwrap_or(false)
            && started.elapsed() < Duration::from_secs(1)
        {
            std::thread::sleep(LONGEST_NAP);
        }
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        self.leave();
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cluster(rank {} of {})", self.rank, self.size)
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

pub(crate) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|_| Error::argument("the ranks are not making the same call"))
}

/// Asks until there is an answer, less and less often, since a CPU device needs the core.
pub(crate) fn patiently<T>(mut ask: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let (started, mut poll) = (Instant::now(), Poll::start());
    loop {
        if let Some(answer) = ask()? {
            return Ok(answer);
        }
        poll.iter_mut().try_for_each(Poll::check)?;
        // Others may be waiting for this thread to answer.
        nap(started.elapsed().min(LONGEST_NAP));
    }
}

/// For one who has waited this long.
pub(crate) fn nap(waited: Duration) {
    match waited < Duration::from_micros(100) {
        true => std::thread::yield_now(),
        false => std::thread::sleep((waited / 8).min(LONGEST_NAP)),
    }
}

#[cfg(test)]
mod tests;
