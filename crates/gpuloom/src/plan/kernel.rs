//! A compiled kernel, as the planner knows it.

use super::Limits;
use crate::error::{Error, Result};
use crate::source::Signature;
use crate::text::Span;
use std::any::Any;
use std::fmt::{self, Display};
use std::sync::{Arc, OnceLock};

/// A driver that work runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// OpenCL, on any vendor's device.
    OpenCl,
    /// NVIDIA's CUDA driver, which runs the same OpenCL C and can replay loops as graphs.
    Cuda,
    /// OpenGL, which runs shaders.
    OpenGl,
}

impl Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Driver::OpenCl => "OpenCL",
            Driver::Cuda => "CUDA",
            Driver::OpenGl => "OpenGL",
        })
    }
}

/// The text that the compiler accepted.
pub(crate) struct Unit {
    pub text: String,
    pub flags: String,
    /// Where each line came from; empty unless faults are being looked for.
    pub origins: Vec<Option<Span>>,
}

pub(crate) struct Kernel {
    pub signature: Signature,
    pub unit: Arc<Unit>,
    /// `None` unless the engine uses CUDA; then the code, or why this kernel can't run there.
    pub cuda: Option<Result<Code, String>>,
    /// Where CUDA is used, this is loaded only when a plan needs it.
    pub opencl: OnceLock<Code>,
}

/// A kernel in one driver.
pub(crate) struct Code {
    pub limits: Limits,
    /// The backend's own object.
    pub handle: Box<dyn Any + Send + Sync>,
}

impl Kernel {
    pub fn code(&self, driver: Driver) -> Option<&Code> {
        match driver {
            Driver::OpenCl => self.opencl.get(),
            Driver::Cuda => self.cuda.as_ref()?.as_ref().ok(),
            Driver::OpenGl => None,
        }
    }

    pub fn limits(&self, driver: Driver) -> Result<&Limits> {
        let not_loaded =
            || Error::device(format!("`{}` isn't loaded into {driver}", self.signature.name));
        self.code(driver).map(|code| &code.limits).ok_or_else(not_loaded)
    }

    pub fn why_not_cuda(&self) -> Option<&str> {
        self.cuda.as_ref()?.as_ref().err().map(String::as_str)
    }
}
