//! `Runner` and `Exchange`.

use crate::arrays::{self, Borrowed};
use crate::bindings::{self, CopyConfig, KernelConfig, Usage};
use crate::closable::Closable;
use crate::errors::{OrRaise, about, argument};
use crate::guard::{Guarded, Owner, Unforkable};
use crate::loops::{Event, Loop, Recorder};
use crate::timing::Trace;
use crate::{python_type, sources, values};
use gpuloom::{Array, DType, Error, ErrorKind, Params, Result, Route, RunnerOptions, RunnerSetup};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

type Allocated = gpuloom::Runner<'static>;

/// The phases that Rust's types keep apart. One of the two is there.
pub struct Phases {
    setup: Option<RunnerSetup<'static>>,
    allocated: Option<Allocated>,
}

impl Owner for Phases {
    const NOUN: &'static str = "runner";
}

impl Phases {
    fn setup(&mut self, call: &str) -> Result<&mut RunnerSetup<'static>> {
        let late = || {
            Error::new(ErrorKind::Argument, format!("`{call}` can't come after `allocate_device`"))
        };
        self.setup.as_mut().ok_or_else(late)
    }

    pub fn allocated(&mut self, call: &str) -> Result<&mut Allocated> {
        let early = || {
            Error::new(ErrorKind::Argument, format!("`{call}` can't come before `allocate_device`"))
        };
        self.allocated.as_mut().ok_or_else(early)
    }

    fn workspace(&mut self) -> Result<&mut gpuloom::Workspace> {
        match self.setup.is_some() {
            true => self.setup("").map(AsMut::as_mut),
            false => self.allocated("").map(AsMut::as_mut),
        }
    }
}

/// Partitioned arrays that are bound once and stay on the device, and the kernels that work on them.
///
/// `K` has each partition's number of elements. The order of calls is `define_bindings`,
/// `allocate_device`, and then for each kernel `configure_kernel`, `build_kernel`, `execute_kernel`.
#[pyclass(extends = Closable, frozen, module = "gpuloom")]
pub struct Runner(pub Guarded<Phases>);

impl Runner {
    fn with<R: Send>(
        &self,
        py: Python<'_>,
        call: &str,
        work: impl FnOnce(&mut Allocated) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.0.with(py, |phases| work(phases.allocated(call)?))
    }
}

/// The whole numbers, none negative, of an array with at most `axes` axes, in C order.
fn counts(object: &Bound<'_, PyAny>, axes: usize) -> PyResult<Vec<usize>> {
    let held = Borrowed::new(object)?;
    let view = held.host().ok_or_else(|| argument("it is not on the host"))?.view().or_raise()?;
    let (dtype, shape) = (view.dtype(), view.shape());
    if shape.count() == 0 {
        return Ok(Vec::new());
    } else if !matches!(dtype, DType::Scalar(scalar) if "iu".contains(scalar.kind()))
        || !(1..=axes).contains(&shape.len())
    {
        return Err(argument(format!(
            "expected a row of integers, but got {dtype} of shape {shape}"
        )));
    }
    let numbers = Array::copy_of(view).and_then(|array| array.to_vec::<i64>()).or_raise()?;
    let count =
        |number: i64| number.try_into().map_err(|_| argument(format!("{number} is negative")));
    numbers.into_iter().map(count).collect()
}

#[pymethods]
impl Runner {
    #[new]
    #[pyo3(signature = (K, device=None, int_type=None, *, devices=None, comm=None, checked=false))]
    #[allow(non_snake_case)]
    fn new(
        K: &Bound<'_, PyAny>,
        device: Option<&Bound<'_, PyAny>>,
        int_type: Option<&Bound<'_, PyAny>>,
        devices: Option<&Bound<'_, PyAny>>,
        comm: Option<&Bound<'_, PyAny>>,
        checked: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (cluster, devices) = (crate::cluster::cluster(comm)?, values::devices(devices)?);
        let (py, mut options) = (
            K.py(),
            RunnerOptions {
                device: values::device(device)?,
                devices,
                cluster,
                checked,
                ..<_>::default()
            },
        );
        options.int_type = int_type.map_or(Ok(options.int_type), bindings::scalar_type)?;
        let sizes = counts(K, 1).map_err(|cause| about(py, "`K`", cause))?;
        Guarded::new(py, || {
            Ok(Phases { setup: Some(RunnerSetup::new(&sizes, options)?), allocated: None })
        })
        .map(|runner| runner.base().add_subclass(Self(runner)))
    }

    /// Adds bindings: all of them, or none. The runner keeps their arrays, for its copies.
    #[pyo3(signature = (*bindings))]
    fn define_bindings(&self, bindings: &Bound<'_, PyTuple>) -> PyResult<()> {
        let all = bindings
            .iter()
            .map(|object| bindings::binding(&object))
            .collect::<PyResult<Vec<_>>>()?;
        self.0.with(bindings.py(), |phases| phases.setup("define_bindings")?.define_bindings(all))
    }

    /// Allocates every array, and uploads each `Input` and `InOut`.
    fn allocate_device(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |phases| {
            phases.setup("allocate_device")?.try_allocating()?;
            phases.allocated = phases.setup.take().map(RunnerSetup::allocate_device).transpose()?;
            Ok(())
        })
    }

    /// Each partition's start in an array, then the end, in device values.
    fn offsets<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let offsets = self.0.with(py, |phases| {
            let offsets = match &phases.setup {
                Some(setup) => setup.offsets(name),
                None => phases.allocated("offsets")?.offsets(name),
            };
            let numbers: Vec<_> = offsets?.iter().map(|&offset| offset as i64).collect();
            Array::copy_of(&numbers)
        })?;
        arrays::to_numpy(py, offsets)
    }

    /// The partitions of this rank, which are the only ones that it binds: all, without `comm`.
    #[getter]
    fn partitions(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        self.0.with(py, |phases| match &phases.setup {
            Some(setup) => Ok(setup.partitions().collect()),
            None => Ok(phases.allocated("partitions")?.partitions().collect()),
        })
    }

    /// A binding, for `configure_kernel` or `configure_copy`.
    fn param(&self, name: &str) -> Usage {
        Usage(gpuloom::Usage::of(name))
    }

    /// Says which bindings the kernel `name` takes, and what is copied around each of its runs.
    #[pyo3(signature = (name, *params))]
    fn configure_kernel(&self, name: &str, params: &Bound<'_, PyTuple>) -> PyResult<KernelConfig> {
        let usages = bindings::usages(params)?;
        self.with(params.py(), "configure_kernel", |runner| runner.configure_kernel(name, usages))
            .map(KernelConfig)
    }

    /// Builds the kernel `name`, in OCCA's notation or plain OpenCL C, from text or a `pathlib.Path`.
    ///
    /// Building the same again costs a look-up.
    #[pyo3(signature = (source, name, **source_options))]
    fn build_kernel(
        &self,
        source: &Bound<'_, PyAny>,
        name: &str,
        source_options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let (py, source) = (source.py(), sources::source(source, source_options)?);
        self.with(py, "build_kernel", |runner| runner.build_kernel(source, name))
    }

    /// Runs a kernel, with its copies. One in plain OpenCL C needs a `global_size`.
    ///
    /// Keywords give scalars new values, which they keep; while a loop is recorded, they are for
    /// this launch alone.
    #[pyo3(signature = (name, /, global_size=None, local_size=None, **scalars))]
    fn execute_kernel(
        &self,
        py: Python<'_>,
        name: &str,
        global_size: Option<&Bound<'_, PyAny>>,
        local_size: Option<&Bound<'_, PyAny>>,
        scalars: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Event> {
        if global_size.is_none() && local_size.is_some() {
            return Err(argument("a `local_size` needs a `global_size`"));
        }
        let grid = global_size.map(|global| values::grid(global, local_size)).transpose()?;
        let scalars = scalars.map_or(Ok(Params::default()), |scalars| values::params(scalars))?;
        self.with(py, "execute_kernel", |runner| runner.execute_kernel_with(name, grid, &scalars))
            .map(Event::new)
    }

    /// The launches that a kernel is made of, and why any of its loops runs in order.
    fn explain(&self, py: Python<'_>, name: &str) -> PyResult<String> {
        self.with(py, "explain", |runner| runner.explain(name))
    }

    /// Copies with no kernel, for `execute_copy`.
    #[pyo3(signature = (*params))]
    fn configure_copy(&self, params: &Bound<'_, PyTuple>) -> PyResult<CopyConfig> {
        let usages = bindings::usages(params)?;
        self.with(params.py(), "configure_copy", |runner| runner.configure_copy(usages))
            .map(CopyConfig)
    }

    /// Makes the copies to the device, and then those back.
    fn execute_copy(&self, py: Python<'_>, config: &CopyConfig) -> PyResult<()> {
        self.with(py, "execute_copy", |runner| runner.execute_copy(&config.0))
    }

    /// Copies a binding's arrays to the device.
    fn copy_to_device(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.with(py, "copy_to_device", |runner| runner.copy_to_device(name))
    }

    /// Copies a binding from the device into its arrays.
    fn copy_from_device(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.with(py, "copy_from_device", |runner| runner.copy_from_device(name))
    }

    /// Prepares copies from the binding `src` to `dst`, for `exchange`.
    ///
    /// A route is `(from_part, from_indices, to_part, to_indices)`; indices count device values
    /// within a partition. All values are read before any is written.
    fn define_exchange(
        &self,
        src: &str,
        dst: &str,
        routes: &Bound<'_, PyAny>,
    ) -> PyResult<Exchange> {
        let (py, mut all) = (routes.py(), Vec::new());
        let read = |route: PyResult<Bound<'_, PyAny>>| {
            let [from, sources, to, targets] = route?.extract::<[Bound<'_, PyAny>; 4]>()?;
            PyResult::Ok((
                values::count(&from, "a partition")?,
                counts(&sources, usize::MAX)?,
                values::count(&to, "a partition")?,
                counts(&targets, usize::MAX)?,
            ))
        };
        for route in routes.try_iter().map_err(|cause| about(py, "the routes", cause))? {
            all.push(read(route).map_err(|cause| {
                about(py, &format!("route {} from `{src}` to `{dst}`", all.len()), cause)
            })?);
        }
        let routes = all.iter().map(|(from_part, from_indices, to_part, to_indices)| Route {
            from_part: *from_part,
            from_indices,
            to_part: *to_part,
            to_indices,
        });
        self.with(py, "define_exchange", |runner| runner.define_exchange(src, dst, routes))
            .map(|exchange| Exchange(Unforkable::new(exchange)))
    }

    /// Queues an exchange.
    fn exchange(&self, py: Python<'_>, exchange: &Exchange) -> PyResult<Event> {
        self.with(py, "exchange", |runner| runner.exchange(&exchange.0)).map(Event::new)
    }

    /// `with runner.record() as loop:` records kernels, exchanges and other loops.
    ///
    /// Nothing runs until `loop.run(times)`.
    fn record(this: Py<Self>) -> Loop {
        Loop::new(Recorder::Runner(this))
    }

    /// The scalars' current values. Recorded loops see changes to them.
    #[getter]
    fn params<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        python_type(this.py(), "Params")?.call1((this,))
    }

    fn _read_params<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        values::to_dict(
            py,
            self.0.with(py, |phases| Ok(phases.workspace()?.params.clone()))?.iter(),
        )
    }

    fn _update_params(&self, changes: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, changes) = (changes.py(), values::params(changes)?);
        self.with(py, "params", |runner| runner.set_params(&changes))
    }

    fn _remove_param(&self, name: &str) -> PyResult<bool> {
        Err(argument(format!("can't remove the binding `{name}`")))
    }

    /// Waits for all queued work, and raises any fault in it.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |phases| phases.workspace()?.finish())
    }

    /// Starts timing each pass and transfer on the device. Traces may nest.
    fn start_trace(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |phases| {
            phases.workspace()?.start_trace();
            Ok(())
        })
    }

    /// Ends the latest trace.
    fn stop_trace(&self, py: Python<'_>) -> PyResult<Trace> {
        self.0.with(py, |phases| phases.workspace()?.stop_trace()).map(Trace)
    }

    /// Running totals of launches, builds, allocations and bytes moved.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::stats_to_python(py, self.0.with(py, |phases| Ok(phases.workspace()?.stats()))?)
    }

    /// The device that it is on.
    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        crate::device_to_python(py, self.0.with(py, |phases| phases.workspace()?.device())?)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let open = self.0.with(py, |Phases { setup, allocated }| {
            Ok(setup
                .iter()
                .map(|setup| format!("<{setup:?}, not allocated>"))
                .chain(allocated.iter().map(|runner| format!("<{runner:?}>")))
                .collect())
        });
        open.unwrap_or("<Runner (closed)>".into())
    }
}

/// Routes that are on the device, for `Runner.exchange`.
#[pyclass(frozen, module = "gpuloom")]
pub struct Exchange(Unforkable<gpuloom::Exchange>);

#[pymethods]
impl Exchange {
    fn __repr__(&self) -> String {
        format!("<{:?}>", *self.0)
    }
}
