//! Buffers that stay on the device by name, and the kernels that find them there.

mod loops;
mod queues;

pub use loops::Loop;
pub(crate) use loops::MAX_LOOP_DEPTH;
pub use queues::{Placement, Queue, QueueOptions};

use crate::args::{Arg, Args, Given};
use crate::data::{Array, ArrayViewMut, DType, Shape, Value};
use crate::engine::{
    AnyArray, DeviceArray, DeviceInfo, Engine, Event, Lanes, Program, Sharing, Stats, Trace,
    Watcher, choose_several,
};
use crate::error::{Error, Result};
use crate::plan::{
    Action, Driver, Grid, Kernel, Name, Operand, Params, Resource, Step, Typing, Venue, refusal,
};
use crate::source::Source;
use loops::Recording;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Named buffers and values on one device or several, with the programs that use them.
///
/// ```
/// use gpuloom::{Scalar, Workspace, args};
///
/// let mut ws = Workspace::new()?;
/// ws.load("kernel void grow(global const float *x, global float *next, float rate) {
///              next[get_global_id(0)] = rate * x[get_global_id(0)];
///          }")?;
/// ws.set("x", &[1.0, 3.0])?;
/// ws.create_buffer("next", 2, Scalar::F32)?;
/// ws.params.set("rate", 2);
/// let step = ws.record(|ws| {
///     ws.launch("grow", 2, args![])?;
///     ws.swap("x", "next")
/// })?;
/// step.run(&mut ws, 10)?;
/// assert_eq!(ws.download("x")?.to_vec::<f32>()?, [1024.0, 3072.0]);
/// # Ok::<(), gpuloom::Error>(())
/// ```
pub struct Workspace {
    /// Values for the kernel parameters of the same names.
    pub params: Params,
    /// One for each device, and then those of its queues.
    lanes: Lanes,
    devices: usize,
    /// By device.
    kernels: Vec<FxHashMap<String, Arc<Kernel>>>,
    queues: Vec<Queue>,
    /// The loops being recorded, innermost last.
    recordings: Vec<Recording>,
    /// Shared with its loops, which hold its kernels and can run nowhere else.
    identity: Arc<()>,
}

/// The choices that [`Workspace::new`] leaves at their defaults.
#[derive(Debug, Clone, Default)]
pub struct WorkspaceOptions {
    /// As for [`Workspace::on`].
    pub device: Option<String>,
    /// Several devices instead, for its [queues](Workspace::queue); `all` stands for every one.
    pub devices: Vec<String>,
    /// Makes a write just outside a buffer, or a NaN, an error that names the kernel and the buffer.
    /// `GPULOOM_CHECKED=1` does so too.
    pub checked: bool,
}

/// A named buffer's shape and type, as the host sees them. It can be passed to a launch.
#[derive(Debug, Clone)]
pub struct Buffer {
    name: Name,
    shape: Shape,
    dtype: DType,
    is_view: bool,
}

impl Workspace {
    /// A workspace on the device that `GPULOOM_DEVICE` names, or else on the best one.
    pub fn new() -> Result<Self> {
        Self::on(None)
    }

    /// A workspace on a chosen device: `auto`, `gpu`, `cpu`, an index or part of a name, each
    /// optionally after `opencl:` or `cuda:`.
    pub fn on<'a>(device: impl Into<Option<&'a str>>) -> Result<Self> {
        Self::with(WorkspaceOptions { device: device.into().map(String::from), ..<_>::default() })
    }

    /// A workspace with other choices.
    pub fn with(options: WorkspaceOptions) -> Result<Self> {
        let devices = choose_several(&options.devices, options.device.as_deref(), [0, 1])?;
        Ok(Self::of(Lanes::new(&devices, options.checked, true)))
    }

    pub(crate) fn of(lanes: Lanes) -> Self {
        let (params, kernels, recordings, identity, queues) = <_>::default();
        Self { params, devices: lanes.iter().count(), lanes, kernels, recordings, identity, queues }
    }

    /// Builds a source, for each of its devices. Its kernels replace any earlier ones of the same names.
    pub fn load(&mut self, source: impl Into<Source>) -> Result<Program> {
        let source = source.into();
        let mut programs = (0..self.devices)
            .map(|lane| self.lanes[lane].load(&source))
            .collect::<Result<Vec<_>>>()?;
        self.kernels.resize_with(self.devices, FxHashMap::default);
        for (kernels, program) in self.kernels.iter_mut().zip(&programs) {
            kernels
                .extend(program.compiled().iter().map(|k| (k.signature.name.clone(), k.clone())));
        }
        Ok(programs.swap_remove(0))
    }

    /// A source as the compiler would get it, without building it.
    pub fn expand(&self, source: impl Into<Source>) -> Result<String> {
        Ok(self.lanes[0].toolchain.expand(&source.into())?.text().into())
    }

    /// Creates or replaces a buffer. It keeps the array's shape and type for
    /// [`download`](Self::download); the first kernel that uses it settles its type on the device.
    pub fn set<'a>(&mut self, name: &str, array: impl Into<AnyArray<'a>>) -> Result<()> {
        self.at("set a buffer", name, true, |engine| engine.set_any(name, array.into()))
    }

    /// Creates or replaces a buffer of zeros that has this type on the device too.
    pub fn create_buffer(
        &mut self,
        name: &str,
        shape: impl Into<Shape>,
        dtype: impl Into<DType>,
    ) -> Result<()> {
        let resource = Resource::new(&dtype.into(), shape.into(), Typing::Declared);
        self.at("create a buffer", name, true, |engine| engine.create(name, resource))
    }

    /// Makes untyped buffers of zeros, which any pointer can take, from names and sizes in bytes.
    /// One that exists at that size is left alone.
    pub fn make_buffers<'a>(
        &mut self,
        sizes: impl IntoIterator<Item = (&'a str, usize)>,
    ) -> Result<()> {
        let size_of = |name| self.buffer(name).ok().map(|buffer| buffer.nbytes());
        let new = sizes.into_iter().filter(|&(name, nbytes)| size_of(name) != Some(nbytes));
        let untyped = |nbytes: usize| Resource::new(&DType::BYTE, nbytes.into(), Typing::Untyped);
        let new: Vec<_> = new.map(|(name, nbytes)| (name, untyped(nbytes))).collect();
        let uses: Vec<_> = new.iter().map(|buffer| (buffer.0, true)).collect();
        self.idle("make buffers")?.with(0, &uses, |engine| engine.create_all(new))
    }

    /// Creates, grows or shrinks a buffer, keeping the contents that fit. A size of 0 releases the
    /// memory and keeps the name.
    pub fn ensure(&mut self, name: &str, nbytes: usize) -> Result<()> {
        self.at("resize a buffer", name, true, |engine| engine.ensure(name, nbytes))
    }

    /// Removes a buffer. Launches that are using it finish first.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.at("remove a buffer", name, true, |engine| engine.remove(name))
    }

    /// Whether there is a buffer of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.holder(name).resources.find(name).is_some()
    }

    /// The names of all buffers.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.lanes.names().map(|name| &**name)
    }

    /// A buffer's shape and type.
    pub fn buffer(&self, name: &str) -> Result<Buffer> {
        Buffer::of(self.holder(name), name)
    }

    /// A buffer's bytes on the device, taken as another type. The last axis adapts.
    pub fn view(&self, name: &str, dtype: impl Into<DType>) -> Result<Buffer> {
        let (_, dtype) = Shape::default().absorb(dtype.into().native());
        let shape = self.holder(name).view_shape(name, &dtype)?;
        Ok(Buffer { name: name.into(), shape, dtype, is_view: true })
    }

    /// Overwrites a buffer from byte `offset` of its host form on, converting to its device type.
    /// An untyped buffer takes the array's own bytes.
    pub fn upload<'a>(
        &mut self,
        name: &str,
        array: impl Into<AnyArray<'a>>,
        offset: usize,
    ) -> Result<()> {
        self.at("upload", name, true, |engine| engine.upload_any(name, array.into(), offset))
    }

    /// A buffer's contents, in its host shape and type. Waits for the work that writes them.
    pub fn download(&mut self, name: &str) -> Result<Array> {
        self.download_from(name, 0)
    }

    /// A buffer's contents from byte `offset` of its host form on.
    pub fn download_from(&mut self, name: &str, offset: usize) -> Result<Array> {
        self.at("download", name, false, |engine| engine.download(name, offset))
    }

    /// Fills `out` from byte `offset` of the buffer's host form on, converting to `out`'s type.
    pub fn download_into<'a>(
        &mut self,
        name: &str,
        out: impl Into<ArrayViewMut<'a>>,
        offset: usize,
    ) -> Result<()> {
        self.at("download", name, false, |engine| {
            engine.download_into(name, &mut out.into(), offset)
        })
    }

    /// The contents of a [`buffer`](Self::buffer) or a [`view`](Self::view).
    pub fn read(&mut self, buffer: &Buffer) -> Result<Array> {
        match buffer.is_view {
            true => self.at("download", &buffer.name, false, |engine| {
                engine.download_view(&buffer.name, &buffer.dtype)
            }),
            false => self.download(&buffer.name),
        }
    }

    /// [`download_into`](Self::download_into) for an array that is on a device.
    pub fn download_to_device(
        &mut self,
        name: &str,
        out: &DeviceArray,
        offset: usize,
    ) -> Result<()> {
        let mut contents = Array::zeros(out.shape().clone(), out.dtype().clone())?;
        self.download_into(name, &mut contents, offset).and_then(|()| out.store(&contents))
    }

    /// A buffer's own memory, in its device form, for a task, another workspace or another
    /// library. This waits for queued work.
    pub fn share(&mut self, buffer: &Buffer, sharing: Sharing) -> Result<DeviceArray> {
        let share = |engine: &mut Engine| {
            engine.share(&buffer.name, buffer.is_view.then_some(&buffer.dtype), sharing)
        };
        self.idle("share a buffer")?.with(0, &[(&buffer.name, true)], share)
    }

    /// The ordinal of its CUDA device, if it launches through CUDA.
    pub fn cuda_ordinal(&self) -> Option<i32> {
        self.lanes[0].cuda_ordinal()
    }

    /// Orders later launches on its own queue after `event`, which may come from another workspace.
    pub fn after(&self, event: &Event) -> Result<()> {
        self.lanes[0].after(event)
    }

    /// Queues a kernel. Each parameter comes from `args` (a value, or a buffer's name), else from
    /// the buffer or the entry in [`params`](Self::params) that has its name.
    pub fn launch(&mut self, kernel: &str, grid: impl Into<Grid>, args: Args) -> Result<Event> {
        let step = Step {
            venue: Venue::Lane(0),
            ..self.launch_on_device(0, kernel, grid.into(), args)?.into()
        };
        self.perform_all([step], None)
    }

    fn launch_on_device(
        &self,
        device: usize,
        kernel: &str,
        grid: Grid,
        args: Args,
    ) -> Result<Action> {
        let kernels = self.kernels.get(device);
        let kernel = kernels.and_then(|all| all.get(kernel)).ok_or_else(|| {
            Error::argument(format!("no kernel `{kernel}` has been loaded"))
                .suggest(kernel, kernels.into_iter().flat_map(|all| all.keys()))
        })?;
        let signature = &kernel.signature;
        let operand = |(given, param): (Option<Given>, _)| match given.map(|g| g.suited_to(param)) {
            None => Ok(Operand::Implicit),
            Some(Given::Operand(operand)) => Ok(operand),
            Some(_) => Err(refusal(signature, param, "given an array")
                .help("a workspace's kernels work on named buffers: store the array as one first")),
        };
        let operands = args.by_position(signature)?.into_iter().zip(&signature.params).map(operand);
        let operands = operands.collect::<Result<_>>()?;
        Ok(Action::Launch { kernel: kernel.clone(), grid, operands })
    }

    /// Exchanges two buffers, with their shapes and types. Nothing is copied.
    pub fn swap(&mut self, a: &str, b: &str) -> Result<()> {
        self.perform(Action::Swap(a.into(), b.into()), None).map(drop)
    }

    /// Copies a buffer over another of the same size and device type.
    pub fn copy(&mut self, source: &str, target: &str) -> Result<()> {
        self.perform(Action::Copy { from: source.into(), to: target.into() }, None).map(drop)
    }

    /// Fills a buffer with a number, a struct, or a row as long as its last axis.
    pub fn fill(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        self.perform(Action::Fill(name.into(), value.into()), None).map(drop)
    }

    /// Waits for all queued work, and reports any fault in it.
    pub fn finish(&self) -> Result<()> {
        self.lanes.iter().try_for_each(Engine::wait)
    }

    /// Starts timing each pass and transfer. Traces may nest.
    pub fn start_trace(&self) {
        self.lanes[0].start_trace();
    }

    /// Ends the latest trace.
    pub fn stop_trace(&self) -> Result<Trace> {
        self.lanes[0].stop_trace()
    }

    /// Measures the bytes that a plain copy on `driver`'s device reads and writes in a second.
    pub fn bandwidth(&self, driver: Driver) -> Result<f64> {
        self.lanes[0].bandwidth(driver)
    }

    /// Running totals.
    pub fn stats(&self) -> Stats {
        self.lanes.iter().map(Engine::stats).sum()
    }

    /// The device of its own queue.
    pub fn device(&self) -> Result<DeviceInfo> {
        self.lanes[0].device()
    }

    /// All of its devices.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.lanes.iter().take(self.devices).map(Engine::device).collect()
    }

    /// The driver that launches its kernels, unless one has to fall back to OpenCL.
    pub fn driver(&self) -> Driver {
        self.lanes[0].driver()
    }

    fn perform(&mut self, action: Action, watcher: Option<Watcher>) -> Result<Event> {
        self.perform_all([action.into()], watcher)
    }

    pub(crate) fn perform_all(
        &mut self,
        steps: impl AsRef<[Step]> + IntoIterator<Item = Step>,
        watcher: Option<Watcher>,
    ) -> Result<Event> {
        match self.recordings.last_mut() {
            Some(recording) => {
                recording.steps.extend(steps);
                Ok(Event::default())
            }
            None => self.lanes.run(steps.as_ref(), &self.params, watcher),
        }
    }

    pub(crate) fn is_recording(&self) -> bool {
        !self.recordings.is_empty()
    }

    pub(crate) fn lanes(&mut self) -> &mut Lanes {
        &mut self.lanes
    }

    /// Runs `work` where `name` is. It `writes` if it may change the buffer.
    fn at<T>(
        &mut self,
        verb: &str,
        name: &str,
        writes: bool,
        work: impl FnOnce(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        let lanes = self.idle(verb)?;
        lanes.with(lanes.holder(name), &[(name, writes)], work)
    }

    fn holder(&self, name: &str) -> &Engine {
        &self.lanes[self.lanes.holder(name)]
    }

    /// The engines, for work that a loop can't hold.
    pub(crate) fn idle(&mut self, verb: &str) -> Result<&mut Lanes> {
        match self.recordings.is_empty() {
            true => Ok(&mut self.lanes),
            false => Err(Error::argument(format!("can't {verb} while recording a loop"))
                .help("do it before the recording, or between runs of the loop")),
        }
    }
}

impl AsMut<Workspace> for Workspace {
    fn as_mut(&mut self) -> &mut Workspace {
        self
    }
}

impl std::fmt::Debug for Workspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Workspace").field(&self.names().collect::<Vec<_>>()).finish()
    }
}

impl Buffer {
    pub(crate) fn of(engine: &Engine, name: &str) -> Result<Buffer> {
        let Resource { shape, dtype, .. } = &engine.resources[engine.resources.id(name)?];
        Ok(Buffer { name: name.into(), shape: shape.clone(), dtype: dtype.clone(), is_view: false })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The lengths of its axes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The type of its elements; `uint8` if it is untyped.
    pub fn dtype(&self) -> &DType {
        &self.dtype
    }

    /// Its size as a host array.
    pub fn nbytes(&self) -> usize {
        self.shape.count() * self.dtype.size()
    }
}

impl From<&Buffer> for Arg<'_> {
    fn from(buffer: &Buffer) -> Self {
        Arg(Given::Operand(match buffer.is_view {
            true => Operand::Viewed(buffer.name.clone(), buffer.dtype.clone()),
            false => Operand::Named(buffer.name.clone()),
        }))
    }
}
