//! The devices of all ranks, for the front doors that share work among them.

use crate::cluster::Cluster;
use crate::engine::{Device, choose_several};
use crate::error::Result;
use serde::{Deserialize, Serialize};

/// A device of any rank.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub rank: usize,
    pub name: String,
    /// A guess at its speed.
    pub power: f64,
}

/// This rank's devices, and the seats of all ranks. Every rank makes this call.
pub(crate) fn seat_devices(
    list: &[String],
    single: Option<&str>,
    cluster: Option<&Cluster>,
) -> Result<(Vec<Device>, Vec<Seat>)> {
    let (rank, neighbours) =
        cluster.map_or((0, [0, 1]), |cluster| (cluster.rank(), cluster.neighbours));
    let devices = choose_several(list, single, neighbours);
    let seats = devices.clone().map(|devices| {
        // One device needs no guess, and so no OpenCL.
        let power = |device: &Device| {
            if devices.len() > 1 || cluster.is_some() { device.power() } else { 1.0 }
        };
        Vec::from_iter(devices.iter().map(|device| Seat {
            rank,
            name: device.name().into(),
            power: power(device),
        }))
    });
    let seats = cluster.map_or(seats.clone(), |cluster| Ok(cluster.gather(seats)?.concat()))?;
    Ok((devices?, seats))
}
