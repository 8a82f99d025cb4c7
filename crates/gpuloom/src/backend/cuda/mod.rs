//! OpenCL C on NVIDIA's CUDA driver: the OpenCL compiler's PTX is adapted and loaded here, which
//! gives unmodified kernels graphs and shared pointers.

mod device;
mod graph;
mod in_use;
mod memory;
mod operation;
mod program;
pub mod ptx;
mod queue;
mod sharing;
mod status;
mod stream;

pub use device::{Device, devices};
pub use program::load;
pub use queue::Queue;
