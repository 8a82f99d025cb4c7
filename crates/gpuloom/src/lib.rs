//! Runs your own, unmodified OpenCL C and GLSL over named buffers, with no host code to write.
//!
//! There are five ways in, all on one engine:
//!
//! - [`ParallelTask`] calls one kernel like a function, on host arrays.
//! - [`Split`] shares such a call among devices and ranks.
//! - [`Workspace`] keeps buffers on the device by name, and records loops.
//! - [`Runner`] binds partitioned arrays once, for solvers in OCCA's loop notation.
//! - [`Pipeline`] runs passes that a JSON file describes.
//!
//! The kernel's signature decides every device type. Values are converted or refused, never
//! reinterpreted, and exactly the work-items asked for run.

mod args;
mod backend;
mod cluster;
mod data;
mod engine;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod pipeline;
mod plan;
mod runner;
mod seats;
mod source;
mod split;
mod task;
#[cfg(test)]
mod testing;
mod text;
mod verify;
mod workspace;

pub use args::{Arg, Args, InOutBuffer, OutputBuffer};
pub use backend::gl::{Graphics, GraphicsInfo};
pub use cluster::{Cluster, Communicator};
#[doc(hidden)]
pub use data::field_type;
pub use data::{
    Array, ArrayView, ArrayViewMut, DType, Element, Field, Scalar, Shape, StructType, Value, files,
};
pub use engine::{
    AnyArray, DeviceArray, DeviceInfo, DeviceKind, Event, KernelInfo, PassProfile, Program,
    Sharing, Stats, Trace, Watcher, cache_folder, check_shader, devices, expand_shader,
    graphics_info, set_interrupt_check, setup_problems,
};
pub use error::{Error, ErrorKind, Result};
pub use half::f16;
pub use pipeline::{
    Control, PassTimes, Pipeline, PipelineOptions, PipelineSource, Screen, Snapshot,
};
pub use plan::gl::Camera;
pub use plan::{Driver, Filter, Grid, Local, Params, Sampler, Wrap, round_up};
pub use runner::{
    Binding, CopyConfig, Exchange, HostArray, KernelConfig, Route, Runner, RunnerOptions,
    RunnerSetup, Usage,
};
pub use source::glsl::Stage;
pub use source::{Library, Param, Snippet, Source, SourceOptions, Space};
pub use split::{Convergence, Share, Split, SplitOptions};
pub use task::{Outputs, ParallelTask, TaskOptions};
pub use verify::{
    Comparison, Divergence, Timings, Tolerance, Verification, bench, check_derivative, compare,
    duration,
};
pub use workspace::{Buffer, Loop, Placement, Queue, QueueOptions, Workspace, WorkspaceOptions};

#[cfg(doctest)]
#[doc = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", env!("CARGO_PKG_README")))]
struct ReadmeExamples;
