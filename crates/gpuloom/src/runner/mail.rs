//! Carries an exchange's packed values between devices and ranks, through the host.

use crate::cluster::{Cluster, Topic};
use crate::data::{ArrayView, Scalar};
use crate::engine::{Errand, Lanes};
use crate::error::{Error, Result};
use crate::plan::{Action, Step, Venue};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) enum End {
    Lane(usize),
    Rank(usize),
}

pub(super) struct Mail {
    /// By lane: the buffers that hold its parcels, one after another.
    pub outboxes: BTreeMap<usize, String>,
    pub inboxes: BTreeMap<usize, String>,
    /// From, to, and how many bytes, in an order that is the same on both ends.
    parcels: Vec<([End; 2], usize)>,
    scalar: Scalar,
    cluster: Option<Cluster>,
}

impl Mail {
    pub fn new(scalar: Scalar, cluster: Option<Cluster>) -> Mail {
        Mail {
            outboxes: BTreeMap::new(),
            inboxes: BTreeMap::new(),
            parcels: Vec::new(),
            scalar,
            cluster,
        }
    }

    pub fn add(&mut self, ends: [End; 2], values: usize) {
        if let ([End::Rank(rank), _] | [_, End::Rank(rank)], Some(cluster)) = (ends, &self.cluster)
        {
            cluster.befriend(rank);
        }
        self.parcels.push((ends, values * self.scalar.size()));
    }

    /// `None` if there is nothing to carry.
    pub fn into_step(self) -> Option<Step> {
        let nothing = Step::from(Action::Every { frames: 1, body: [].into() });
        (!self.parcels.is_empty()).then(|| {
            let carry = move |lanes: &mut Lanes| {
                self.carry(lanes).inspect_err(|_| self.cluster.iter().for_each(Cluster::leave))
            };
            Step { venue: Venue::Host(Arc::new(Errand(Box::new(carry)))), ..nothing }
        })
    }

    fn carry(&self, lanes: &mut Lanes) -> Result<()> {
        let download =
            |(&lane, name): (&usize, &String)| Ok((lane, lanes[lane].download(name, 0)?));
        let packed = self.outboxes.iter().map(download).collect::<Result<BTreeMap<_, _>>>()?;
        let mut rests: BTreeMap<_, _> =
            packed.iter().map(|(lane, array)| (*lane, array.as_bytes())).collect();
        let mut at_hand = Vec::new();
        // All are sent before any is waited for.
        for &([from, to], bytes) in &self.parcels {
            let parcel = if let End::Lane(lane) = from {
                rests.get_mut(&lane).and_then(|rest| rest.split_off(..bytes))
            } else {
                None
            };
            if let (Some(parcel), End::Rank(rank), Some(cluster)) = (parcel, to, &self.cluster) {
                cluster.send(rank, Topic::Exchange, parcel.into())?;
            }
            at_hand.push(parcel.unwrap_or_default());
        }
        let mut arrived = BTreeMap::<usize, Vec<u8>>::new();
        for (&([from, to], bytes), parcel) in self.parcels.iter().zip(at_hand) {
            let End::Lane(lane) = to else { continue };
            match (from, &self.cluster) {
                (End::Rank(rank), Some(cluster)) => {
                    let parcel = Some(cluster.receive(rank, Topic::Exchange)?)
                        .filter(|parcel| parcel.len() == bytes);
                    let stray = || {
                        Error::argument(format!(
                            "ranks {rank} and {} disagree about an exchange",
                            cluster.rank()
                        ))
                    };
                    arrived.entry(lane).or_default().extend(parcel.ok_or_else(stray)?);
                }
                _ => arrived.entry(lane).or_default().extend_from_slice(parcel),
            }
        }
        for (lane, bytes) in arrived {
            let size = self.scalar.size();
            let values = ArrayView::strided(
                &bytes,
                0,
                self.scalar.into(),
                bytes.len() / size,
                &[size as isize],
            )?;
            lanes[lane].upload(&self.inboxes[&lane], &values, 0)?;
        }
        self.cluster.iter().try_for_each(Cluster::flush)
    }
}
