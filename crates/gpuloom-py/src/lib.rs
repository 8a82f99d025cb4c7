//! `gpuloom._native`: converts Python's objects for the library, and its results back.

mod arguments;
mod arrays;
mod bindings;
mod buffer;
mod calls;
mod closable;
mod cluster;
mod dlpack;
mod dtypes;
mod errors;
mod guard;
mod loops;
mod pipeline;
mod runner;
mod sources;
mod split;
mod task;
mod timing;
mod values;
mod verify;
mod workspace;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

/// A class of `gpuloom._types`, which holds what is simpler to write in Python.
fn python_type<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("gpuloom._types")?.getattr(name)
}

fn device_to_python(py: Python<'_>, device: gpuloom::DeviceInfo) -> PyResult<Bound<'_, PyAny>> {
    let gpuloom::DeviceInfo { index, name, platform, kind, memory, fp64, .. } = device;
    python_type(py, "Device")?.call1((index, name, platform, kind.to_string(), memory, fp64))
}

fn stats_to_python(py: Python<'_>, stats: gpuloom::Stats) -> PyResult<Bound<'_, PyDict>> {
    use pyo3::types::IntoPyDict;
    [
        ("launches", stats.launches),
        ("builds", stats.builds),
        ("allocations", stats.allocations),
        ("bytes_to_device", stats.bytes_to_device),
        ("bytes_to_host", stats.bytes_to_host),
    ]
    .into_py_dict(py)
}

/// What `__exit__` is called with.
type ExitArguments<'a, 'py> = &'a Bound<'py, PyTuple>;

/// Every device that can run kernels, each once.
#[pyfunction]
fn devices(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let devices = guard::with_drivers(py, || Ok(gpuloom::devices()))?;
    devices.into_iter().map(|device| device_to_python(py, device)).collect()
}

/// The least multiple of `local` that is at least `n`, for kernels that guard themselves.
///
/// Given two tuples, it rounds each axis.
#[pyfunction]
fn round_up<'py>(n: &Bound<'py, PyAny>, local: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (sizes, groups) = (values::shape(n, "a size")?, values::shape(local, "a local size")?);
    if sizes.len() != groups.len() || groups.contains(&0) {
        return Err(errors::argument(format!("can't round {sizes} up to multiples of {groups}")));
    }
    let rounded = PyTuple::new(
        n.py(),
        sizes.iter().zip(groups.iter()).map(|(&n, &local)| gpuloom::round_up(n, local)),
    )?;
    if n.hasattr("__len__")? { Ok(rounded.into_any()) } else { rounded.get_item(0) }
}

/// Runs the `gpuloom` command on `sys.argv`, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>) -> PyResult<u8> {
    let args: Vec<std::ffi::OsString> = py.import("sys")?.getattr("argv")?.extract()?;
    guard::with_drivers(py, || Ok(gpuloom_cli::main(args)))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        arguments::InOutBuffer, arguments::Local, arguments::OutputBuffer, arguments::Sampler,
        bindings::CopyConfig, bindings::KernelConfig, bindings::Usage, buffer::Buffer,
        closable::Closable, devices, loops::Event, loops::Loop, loops::Queue, main,
        pipeline::Pipeline, round_up, runner::Exchange, runner::Runner, sources::Library,
        sources::Program, split::Split, task::ParallelTask, timing::Timings, timing::Trace,
        timing::bench, verify::Comparison, verify::Verification, verify::check_derivative,
        verify::compare, workspace::Workspace,
    };
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        super::guard::install(module.py())
    }
}
