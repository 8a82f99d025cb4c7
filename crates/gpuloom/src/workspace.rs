//! Buffers that stay on the device by name, and the kernels that find them there.

use crate::args::{Arg, Args, Given};
use crate::data::{Array, ArrayViewMut, DType, Shape, Value};
use crate::engine::{
    AnyArray, DeviceArray, DeviceInfo, Engine, Event, Program, Sharing, Stats, Trace, Watcher,
};
use crate::error::{Error, Result};
use crate::plan::{
    Action, Driver, Grid, Kernel, Name, Operand, Params, Resource, Rounds, Step, Typing, refusal,
};
use crate::source::Source;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How deep loops may nest.
pub(crate) const MAX_LOOP_DEPTH: usize = 16;

/// Named buffers and values on one device, with the programs that use them.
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
    engine: Engine,
    kernels: FxHashMap<String, Arc<Kernel>>,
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
    /// Makes a write just outside a buffer, or a NaN, an error that names the kernel and the buffer.
    /// `GPULOOM_CHECKED=1` does so too.
    pub checked: bool,
}

#[derive(Default)]
struct Recording {
    steps: Vec<Step>,
    /// Of the loops within it.
    depth: usize,
}

/// Recorded work, to be run many times.
///
/// Each run sees the workspace's current buffers and `params`; values that were passed to a
/// launch directly stay as they were.
#[derive(Clone)]
pub struct Loop {
    body: Arc<[Step]>,
    depth: usize,
    rounds: Arc<Rounds>,
    workspace: Arc<()>,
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
        Ok(Self {
            params: Params::default(),
            engine: Engine::open(options.device.as_deref())?.checked(options.checked),
            kernels: FxHashMap::default(),
            recordings: Vec::new(),
            identity: Arc::new(()),
        })
    }

    /// Builds a source. Its kernels replace any earlier ones of the same names.
    pub fn load(&mut self, source: impl Into<Source>) -> Result<Program> {
        let program = self.engine.load(&source.into())?;
        let named = program.compiled().iter().map(|k| (k.signature.name.clone(), k.clone()));
        self.kernels.extend(named);
        Ok(program)
    }

    /// A source as the compiler would get it, without building it.
    pub fn expand(&self, source: impl Into<Source>) -> Result<String> {
        Ok(self.engine.toolchain.expand(&source.into())?.text().into())
    }

    /// Creates or replaces a buffer. It keeps the array's shape and type for
    /// [`download`](Self::download); the first kernel that uses it settles its type on the device.
    pub fn set<'a>(&mut self, name: &str, array: impl Into<AnyArray<'a>>) -> Result<()> {
        self.idle("set a buffer")?.set_any(name, array.into())
    }

    /// Creates or replaces a buffer of zeros that has this type on the device too.
    pub fn create_buffer(
        &mut self,
        name: &str,
        shape: impl Into<Shape>,
        dtype: impl Into<DType>,
    ) -> Result<()> {
        let resource = Resource::new(&dtype.into(), shape.into(), Typing::Declared);
        self.idle("create a buffer")?.create(name, resource)
    }

    /// Makes untyped buffers of zeros, which any pointer can take, from names and sizes in bytes.
    /// One that exists at that size is left alone.
    pub fn make_buffers<'a>(
        &mut self,
        sizes: impl IntoIterator<Item = (&'a str, usize)>,
    ) -> Result<()> {
        let engine = self.idle("make buffers")?;
        let size_of =
            |name| engine.resources.id(name).ok().map(|id| engine.resources[id].host_bytes());
        let new = sizes.into_iter().filter(|&(name, nbytes)| size_of(name) != Some(nbytes));
        let untyped = |nbytes: usize| Resource::new(&DType::BYTE, nbytes.into(), Typing::Untyped);
        let new: Vec<_> = new.map(|(name, nbytes)| (name, untyped(nbytes))).collect();
        engine.create_all(new)
    }

    /// Creates, grows or shrinks a buffer, keeping the contents that fit. A size of 0 releases the
    /// memory and keeps the name.
    pub fn ensure(&mut self, name: &str, nbytes: usize) -> Result<()> {
        self.idle("resize a buffer")?.ensure(name, nbytes)
    }

    /// Removes a buffer. Launches that are using it finish first.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.idle("remove a buffer")?.remove(name)
    }

    /// Whether there is a buffer of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.engine.resources.find(name).is_some()
    }

    /// The names of all buffers.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.engine.resources.names().map(|name| &**name)
    }

    /// A buffer's shape and type.
    pub fn buffer(&self, name: &str) -> Result<Buffer> {
        Buffer::of(&self.engine, name)
    }

    /// A buffer's bytes on the device, taken as another type. The last axis adapts.
    pub fn view(&self, name: &str, dtype: impl Into<DType>) -> Result<Buffer> {
        let (_, dtype) = Shape::default().absorb(dtype.into().native());
        let shape = self.engine.view_shape(name, &dtype)?;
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
        self.idle("upload")?.upload_any(name, array.into(), offset)
    }

    /// A buffer's contents, in its host shape and type. Waits for the work that writes them.
    pub fn download(&mut self, name: &str) -> Result<Array> {
        self.download_from(name, 0)
    }

    /// A buffer's contents from byte `offset` of its host form on.
    pub fn download_from(&mut self, name: &str, offset: usize) -> Result<Array> {
        self.idle("download")?.download(name, offset)
    }

    /// Fills `out` from byte `offset` of the buffer's host form on, converting to `out`'s type.
    pub fn download_into<'a>(
        &mut self,
        name: &str,
        out: impl Into<ArrayViewMut<'a>>,
        offset: usize,
    ) -> Result<()> {
        self.idle("download")?.download_into(name, &mut out.into(), offset)
    }

    /// The contents of a [`buffer`](Self::buffer) or a [`view`](Self::view).
    pub fn read(&mut self, buffer: &Buffer) -> Result<Array> {
        match buffer.is_view {
            true => self.idle("download")?.download_view(&buffer.name, &buffer.dtype),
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
        self.idle("share a buffer")?.share(
            &buffer.name,
            buffer.is_view.then_some(&buffer.dtype),
            sharing,
        )
    }

    /// The ordinal of its CUDA device, if it launches through CUDA.
    pub fn cuda_ordinal(&self) -> Option<i32> {
        self.engine.cuda_ordinal()
    }

    /// Orders later launches after `event`, which may come from another workspace.
    pub fn after(&self, event: &Event) -> Result<()> {
        self.engine.after(event)
    }

    /// Queues a kernel. Each parameter comes from `args` (a value, or a buffer's name), else from
    /// the buffer or the entry in [`params`](Self::params) that has its name.
    pub fn launch(&mut self, kernel: &str, grid: impl Into<Grid>, args: Args) -> Result<Event> {
        let kernel = self.kernels.get(kernel).ok_or_else(|| {
            Error::argument(format!("no kernel `{kernel}` has been loaded"))
                .suggest(kernel, self.kernels.keys())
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
        self.perform(Action::Launch { kernel: kernel.clone(), grid: grid.into(), operands }, None)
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

    /// Records the launches, swaps, copies, fills and loops of `body`; none of them runs yet.
    pub fn record<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<Loop> {
        self.start_recording();
        let result = body(self);
        let recorded = self.stop_recording();
        result.and(recorded)
    }

    /// Starts what [`record`](Self::record) does, for callers that can't pass a closure.
    pub fn start_recording(&mut self) {
        self.recordings.push(Recording::default());
    }

    /// Ends the latest recording.
    pub fn stop_recording(&mut self) -> Result<Loop> {
        let Recording { steps, depth } =
            self.recordings.pop().ok_or_else(|| Error::argument("nothing is being recorded"))?;
        if depth >= MAX_LOOP_DEPTH {
            return Err(Error::argument(format!("loops nest more than {MAX_LOOP_DEPTH} deep")));
        }
        Ok(Loop {
            body: steps.into(),
            depth: depth + 1,
            rounds: Arc::default(),
            workspace: self.identity.clone(),
        })
    }

    /// Waits for all queued work, and reports any fault in it.
    pub fn finish(&self) -> Result<()> {
        self.engine.wait()
    }

    /// Starts timing each pass and transfer. Traces may nest.
    pub fn start_trace(&self) {
        self.engine.start_trace();
    }

    /// Ends the latest trace.
    pub fn stop_trace(&self) -> Result<Trace> {
        self.engine.stop_trace()
    }

    /// Measures the bytes that a plain copy on `driver`'s device reads and writes in a second.
    pub fn bandwidth(&self, driver: Driver) -> Result<f64> {
        self.engine.bandwidth(driver)
    }

    /// Running totals.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// The device that it is on.
    pub fn device(&self) -> Result<DeviceInfo> {
        self.engine.device()
    }

    /// The driver that launches its kernels, unless one has to fall back to OpenCL.
    pub fn driver(&self) -> Driver {
        self.engine.driver()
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
            None => self.engine.run(steps.as_ref(), &self.params, watcher),
        }
    }

    pub(crate) fn check(&mut self, steps: &[Step]) -> Result<()> {
        self.engine.check(steps, &self.params, None)
    }

    pub(crate) fn is_recording(&self) -> bool {
        !self.recordings.is_empty()
    }

    pub(crate) fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    /// The engine, for work that a loop can't hold.
    pub(crate) fn idle(&mut self, verb: &str) -> Result<&mut Engine> {
        match self.recordings.is_empty() {
            true => Ok(&mut self.engine),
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

impl Loop {
    /// Queues `times` rounds. While another loop is being recorded, this one becomes part of it.
    pub fn run(&self, owner: &mut impl AsMut<Workspace>, times: u64) -> Result<Event> {
        self.start(owner.as_mut(), times, None)
    }

    /// [`run`](Self::run), reporting progress to `watcher`, which may stop it.
    pub fn run_watched(
        &self,
        owner: &mut impl AsMut<Workspace>,
        times: u64,
        watcher: Watcher,
    ) -> Result<Event> {
        self.start(owner.as_mut(), times, Some(watcher))
    }

    /// How many rounds it has run: the value of `iStep` in the next one.
    pub fn rounds(&self) -> u64 {
        self.rounds.done()
    }

    fn start(
        &self,
        workspace: &mut Workspace,
        times: u64,
        watcher: Option<Watcher>,
    ) -> Result<Event> {
        if !Arc::ptr_eq(&self.workspace, &workspace.identity) {
            return Err(Error::argument("this loop was recorded in another workspace or runner"));
        }
        if let Some(outer) = workspace.recordings.last_mut() {
            outer.depth = outer.depth.max(self.depth);
        }
        workspace.perform(
            Action::Repeat { times, rounds: self.rounds.clone(), body: self.body.clone() },
            watcher,
        )
    }
}

impl std::fmt::Debug for Loop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Loop({} steps, {} rounds run)", self.body.len(), self.rounds())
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
