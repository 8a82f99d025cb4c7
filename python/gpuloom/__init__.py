"""Runs your own, unmodified OpenCL C and GLSL over NumPy arrays, with no host code to write.

`ParallelTask` calls one kernel like a function. `Workspace` keeps buffers on the device by name,
and records loops. `Pipeline` runs passes that a JSON file or a dict describes.
"""

from gpuloom._native import (
    Buffer,
    Event,
    InOutBuffer,
    Library,
    Local,
    Loop,
    OutputBuffer,
    ParallelTask,
    Pipeline,
    Program,
    Sampler,
    Workspace,
    __version__,
    devices,
    round_up,
)
from gpuloom._types import (
    ArgumentError,
    BuildError,
    Device,
    DeviceError,
    Error,
    FileError,
    Kernel,
    Param,
    Params,
    PipelineError,
)

__all__ = [
    "ArgumentError",
    "Buffer",
    "BuildError",
    "Device",
    "DeviceError",
    "Error",
    "Event",
    "FileError",
    "InOutBuffer",
    "Kernel",
    "Library",
    "Local",
    "Loop",
    "OutputBuffer",
    "ParallelTask",
    "Param",
    "Params",
    "Pipeline",
    "PipelineError",
    "Program",
    "Sampler",
    "Workspace",
    "__version__",
    "devices",
    "round_up",
]
