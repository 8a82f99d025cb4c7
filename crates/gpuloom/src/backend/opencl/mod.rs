//! OpenCL 1.2, on any vendor's device.

mod device;
mod image;
mod memory;
pub mod oclgrind;
mod program;
mod queue;
mod status;

pub use device::{Device, devices, has_nvidia_compiler, is_loader_present};
pub use program::Program;
pub use queue::Queue;
