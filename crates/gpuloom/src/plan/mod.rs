//! From steps over named buffers to commands for a device. Pure: no driver, clock or global.
//!
//! [`bind`] checks [`Step`]s against the [`Resources`] and gives a [`Plan`]; [`schedule`] unrolls
//! the plan into batches of [`Command`]s, with the transfers that keep each buffer current.

mod bind;
mod command;
mod explain;
mod fusion;
mod geometry;
pub(crate) mod gl;
mod homes;
mod kernel;
mod lower;
mod overlap;
mod reach;
mod resources;
mod schedule;
mod scope;
mod step;
pub(crate) mod tuning;
mod typing;
mod walk;

pub(crate) use bind::{Plan, bind, driver_for, fill_pattern};
pub(crate) use command::{Access, Argument, Call, Command, Launch, Pattern};
pub(crate) use explain::{Tuned, explain};
pub(crate) use fusion::Chain;
pub(crate) use geometry::{Geometry, Limits, Part};
pub use geometry::{Grid, round_up};
pub(crate) use homes::Homes;
pub use kernel::Driver;
pub(crate) use kernel::{Code, Kernel, Unit};
pub(crate) use overlap::mark_overlaps;
pub(crate) use resources::{BufferId, ImageFormat, Place, Resource, Resources, Slot, Typing};
pub(crate) use schedule::{Sink, schedule};
pub(crate) use scope::Scope;
pub(crate) use step::{Action, Name, Operand, Rounds, Step};
pub use step::{Filter, Local, Params, Sampler, Wrap};
pub(crate) use typing::{layout_for, layout_in_call, refusal};
pub(crate) use walk::{Moment, Venue, walk};

#[cfg(test)]
mod tests;
