//! Workers on other ranks. Only the thread that made the call talks to MPI, and speaks for them.

use super::hub::Hub;
use super::ledger::Order;
use super::worker::{Changes, Desk, Readers};
use crate::cluster::{Cluster, Topic, from_json, to_json};
use crate::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::mem::take;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, SyncSender};
use std::time::Duration;

/// How long a rank whose workers are all busy goes without listening to rank 0.
const QUIET: Duration = Duration::from_millis(4);
/// Results travel in parcels of about this size, so that neither rank needs room for more copies of them.
const PARCEL_BYTES: usize = 8 << 20;

/// From a worker, by its number among all ranks', to rank 0.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Take(usize),
    Finish(usize, f64),
    /// A parcel, and whether it is the last for these chunks. A message with the bytes follows.
    Deliver(usize, usize, Changes, bool),
    /// With whether checked mode found it.
    Fail(usize, ErrorKind, bool, String),
    /// From a rank, after its last request.
    Done,
}

/// `None` says that the call is over.
type Reply = Option<(usize, Order)>;

pub(super) struct RemoteDesk<'a> {
    pub worker: usize,
    pub requests: SyncSender<(Request, Option<Vec<u8>>)>,
    pub orders: Receiver<Order>,
    pub is_over: &'a AtomicBool,
}

impl RemoteDesk<'_> {
    fn ask(&self, request: Request, bytes: Option<Vec<u8>>) {
        // Nobody listens once the call is over.
        let _ = self.requests.send((request, bytes));
    }

    pub fn fail(&self, error: &Error) {
        self.ask(
            Request::Fail(self.worker, error.kind(), error.is_finding(), error.to_string()),
            None,
        );
    }
}

impl Desk for RemoteDesk<'_> {
    fn take(&self) -> Order {
        self.ask(Request::Take(self.worker), None);
        self.orders.recv().unwrap_or(Order::Stop)
    }

    fn finish(&self, seconds: f64) {
        self.ask(Request::Finish(self.worker, seconds), None);
    }

    fn deliver(&self, chunks: usize, changes: Changes, read: Readers) -> Result<()> {
        let (mut parcel, mut bytes) = (Changes::new(), Vec::new());
        for (output, run) in changes {
            for start in run.clone().step_by(PARCEL_BYTES).take_while(|_| !self.is_over()) {
                let (piece, filled) = (start..run.end.min(start + PARCEL_BYTES), bytes.len());
                // The cluster adds a byte.
                bytes.reserve(piece.len() + 1);
                bytes.resize(filled + piece.len(), 0);
                read(output, start, &mut bytes[filled..], false)?;
                parcel.push((output, piece));
                if bytes.len() >= PARCEL_BYTES {
                    let request = Request::Deliver(self.worker, chunks, take(&mut parcel), false);
                    self.ask(request, Some(take(&mut bytes)));
                }
            }
        }
        self.ask(Request::Deliver(self.worker, chunks, parcel, true), Some(bytes));
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }
}

/// On rank 0: answers the other ranks until the call is over, and then until they all know that.
pub(super) fn serve(hub: &Hub, cluster: &Cluster) -> Result<()> {
    let next = || {
        Ok(if hub.is_over() {
            Some(None)
        } else {
            cluster.try_receive(None, Topic::Split)?.map(Some)
        })
    };
    let served = std::iter::from_fn(|| cluster.wait(next).transpose()).try_for_each(|message| {
        let (rank, bytes) = message?;
        answer(hub, cluster, rank, from_json(&bytes)?)
    });
    served.unwrap_or_else(|error| hub.abort(error));
    cluster.broadcast(Topic::Split, to_json(&Reply::None).as_bytes())?;
    let hear_out = |rank| loop {
        match cluster.receive_json(rank, Topic::Split)? {
            Request::Done => return Ok(()),
            Request::Deliver(..) => drop(cluster.receive(rank, Topic::Split)?),
            _ => {}
        }
    };
    // Each is heard out even if another has left.
    Vec::from_iter((1..cluster.size()).map(hear_out)).into_iter().collect()
}

fn answer(hub: &Hub, cluster: &Cluster, rank: usize, request: Request) -> Result<()> {
    match request {
        Request::Take(worker) => {
            let reply: Reply = Some((worker, (hub, worker).take()));
            return cluster.send(rank, Topic::Split, to_json(&reply).into_bytes());
        }
        Request::Finish(worker, seconds) => (hub, worker).finish(seconds),
        Request::Deliver(worker, chunks, changes, is_last) => {
            let bytes = cluster.receive(rank, Topic::Split)?;
            let mut rest = &bytes[..];
            let read = &mut |_, _, out: &mut [u8], _| {
                std::io::Read::read_exact(&mut rest, out)
                    .map_err(|_| Error::device(format!("rank {rank} sent too few results")))
            };
            return hub.take_in(worker, chunks, changes, read, is_last);
        }
        Request::Fail(worker, kind, is_finding, text) => {
            let text = format!("on rank {rank}: {text}");
            hub.fail(
                worker,
                if is_finding { Error::finding(text) } else { Error::new(kind, text) },
            );
        }
        Request::Done => {}
    }
    Ok(())
}

/// On another rank: carries requests and orders until rank 0 says that the call is over. `first` is
/// the number of this rank's first worker.
pub(super) fn relay(
    cluster: &Cluster,
    requests: Receiver<(Request, Option<Vec<u8>>)>,
    orders: &[Sender<Order>],
    first: usize,
) -> Result<()> {
    let send = |request: &Request| cluster.send(0, Topic::Split, to_json(request).into_bytes());
    let mut orders_due = 0;
    loop {
        let reply = cluster.wait(|| {
            if let Some((_, bytes)) = cluster.try_receive(Some(0), Topic::Split)? {
                return Ok(Some(Some(from_json::<Reply>(&bytes)?)));
            }
            let patience = if orders_due > 0 { Duration::ZERO } else { QUIET };
            let Ok((request, bytes)) = requests.recv_timeout(patience) else { return Ok(None) };
            orders_due += usize::from(matches!(request, Request::Take(_)));
            send(&request)?;
            if let Some(bytes) = bytes {
                cluster.send(0, Topic::Split, bytes).and_then(|()| cluster.flush())?;
            }
            Ok(Some(None))
        })?;
        match reply {
            Some(Some((worker, order))) => {
                orders_due -= 1;
                drop(orders[worker - first].send(order))
            }
            Some(None) => return send(&Request::Done),
            None => {}
        }
    }
}
