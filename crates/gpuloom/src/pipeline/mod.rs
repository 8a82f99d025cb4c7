//! Passes over named buffers and textures, described in JSON.

mod adopt;
mod blueprint;
mod buffers;
mod checkpoint;
mod controls;
mod description;
mod explain;
mod folders;
mod gl_passes;
mod json;
mod keeping;
mod live;
mod lockstep;
mod lowering;
mod meshes;
mod obj;
mod parameters;
mod passes;
mod programs;
mod random;
mod screen;
mod short_forms;
mod splitting;
mod textures;
mod wiring;

pub use controls::Control;
pub use live::PassTimes;
pub use screen::{Screen, Snapshot};

#[cfg(any(test, fuzzing))]
pub(crate) fn read_obj(file: &Arc<crate::text::TextFile>) -> Result<()> {
    obj::read(file).map(drop)
}

use crate::backend::gl::{Graphics, GraphicsInfo};
use crate::data::files::{self, Recorder, RowZero};
use crate::data::{Array, Value};
use crate::engine::{
    AnyArray, DeviceArray, DeviceInfo, Engine, Sharing, Stats, Trace, Watcher, choose_several,
};
use crate::error::{ErrorKind, Faults, Result};
use crate::plan::{Action, Driver, Params, Rounds, Step};
use crate::workspace::Buffer;
use adopt::{Cause, Made};
use blueprint::Blueprint;
use description::Description;
use indexmap::IndexMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A pipeline's JSON. A path converts to it.
#[derive(Debug, Clone)]
pub enum PipelineSource {
    /// A file; the files that it names are looked for beside it.
    File(PathBuf),
    /// Text.
    Text {
        /// The JSON.
        json: String,
        /// Where the files that it names are looked for.
        base_dir: PathBuf,
    },
}

impl<P: AsRef<Path>> From<P> for PipelineSource {
    fn from(path: P) -> Self {
        PipelineSource::File(path.as_ref().into())
    }
}

/// The choices that [`Pipeline::new`] leaves at their defaults.
#[derive(Debug, Clone, Default)]
pub struct PipelineOptions {
    /// As for [`Workspace::on`](crate::Workspace::on).
    pub device: Option<String>,
    /// Width and height in place of the file's `size`.
    pub size: Option<[usize; 2]>,
    /// Values in place of the file's.
    pub params: Params,
    /// Files that buffers and textures start from, in place of their `init`.
    pub load: IndexMap<String, PathBuf>,
    /// More folders for the pipeline's files and for `#include`.
    pub include: Vec<PathBuf>,
    /// As in [`WorkspaceOptions`](crate::WorkspaceOptions).
    pub checked: bool,
    /// The ranks that share its `split` passes, each of which runs the same pipeline.
    pub cluster: Option<crate::Cluster>,
}

/// A built and checked pipeline, with its buffers on the device.
///
/// ```no_run
/// let mut pipeline = gpuloom::Pipeline::new("examples/heat/pipeline.json")?;
/// pipeline.set_param("rate", 0.2)?;
/// pipeline.run(100)?;
/// pipeline.save("picture", "heat.png")?;
/// # Ok::<(), gpuloom::Error>(())
/// ```
pub struct Pipeline {
    /// Before the engine, whose memory a checkpoint that is being written may hold.
    keeping: Option<keeping::Keeping>,
    engine: Engine,
    source: PipelineSource,
    options: PipelineOptions,
    blueprint: Arc<Blueprint>,
    made: IndexMap<String, Made>,
    /// What the caller has written, with its contents if restarts are to bring those back.
    inputs: IndexMap<String, Option<Arc<Array>>>,
    /// Those contents have been through `setup` already.
    inputs_follow_setup: bool,
    params: Params,
    steps: Steps,
    frames: Arc<Rounds>,
    has_started: bool,
}

/// The passes, for one set of parameter values.
#[derive(Default)]
struct Steps {
    setup: Arc<[Step]>,
    frame: Arc<[Step]>,
    /// The parameters, and the built-in names that count as such.
    values: Params,
}

impl Steps {
    /// Setup counts as a frame 0 of its own.
    fn setup_once(&self) -> Step {
        Action::Repeat { times: 1, rounds: Rounds::frames().into(), body: self.setup.clone() }
            .into()
    }

    fn frames(&self, times: u64, rounds: &Arc<Rounds>) -> Step {
        Action::Repeat { times, rounds: rounds.clone(), body: self.frame.clone() }.into()
    }
}

impl Pipeline {
    /// The JSON Schema of pipeline files, for editors.
    pub const SCHEMA: &str = include_str!("schema.json");

    /// Builds a pipeline on the default device. The error holds every fault that was found.
    pub fn new(source: impl Into<PipelineSource>) -> Result<Self> {
        Self::with(source, PipelineOptions::default())
    }

    /// Builds a pipeline with other values, inputs or folders, or on a chosen device.
    pub fn with(source: impl Into<PipelineSource>, options: PipelineOptions) -> Result<Self> {
        match options.cluster.clone() {
            Some(cluster) => cluster.agree(Self::open(source.into(), options)),
            None => Self::open(source.into(), options),
        }
    }

    fn open(source: PipelineSource, options: PipelineOptions) -> Result<Self> {
        let (device, mut faults) = (options.device.as_deref(), Faults::default());
        let mut engine = match &options.cluster {
            Some(cluster) => Engine::on(choose_several(&[], device, cluster.neighbours)?[0]),
            None => Engine::open_lazily(device, None)?,
        }
        .checked(options.checked);
        let blueprint =
            Arc::new(Blueprint::load(&source, &options, &mut engine, None, &mut faults)?);
        let own = blueprint.description.params();
        let params =
            faults.keep(blueprint.description.changed(&own, &options.params)).unwrap_or(own);
        let size = options.size;
        let mut pipeline = Pipeline {
            keeping: None,
            engine,
            source,
            options,
            blueprint: blueprint.clone(),
            made: IndexMap::new(),
            inputs: IndexMap::new(),
            inputs_follow_setup: false,
            params: Params::default(),
            steps: Steps::default(),
            frames: Rounds::frames().into(),
            has_started: false,
        };
        pipeline.adopt(blueprint, params, size, Cause::Start, faults).map(|_| pipeline)
    }

    /// The name and the expanded text of each of a pipeline's programs, without building them.
    pub fn expand(
        source: impl Into<PipelineSource>,
        options: PipelineOptions,
    ) -> Result<Vec<(String, String)>> {
        let mut faults = Faults::default();
        let description = Description::read(&source.into(), &options.include, &mut faults)?;
        faults.finish()?;
        let mut engine = Engine::open_lazily(options.device.as_deref(), None)?;
        description.start_drivers(&mut engine)?;
        let expand = |source| {
            engine.toolchain.expand(source).map(|text| (text.name.clone(), text.text().into()))
        };
        let mut texts = description.sources.kernels().map(expand).collect::<Result<Vec<_>>>()?;
        for (source, _) in description.sources.shaders() {
            let stages = engine.expand_shader(source)?;
            texts.extend(
                stages.into_iter().filter(|stage| !texts.contains(stage)).collect::<Vec<_>>(),
            );
        }
        Ok(texts)
    }

    /// The parameters' current values.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// Changes a parameter. One that sizes a buffer can change only before the first run, and the
    /// buffer then starts afresh.
    pub fn set_param(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        self.set_params(Params::default().set(name, value))
    }

    /// Changes several parameters at once, or none.
    pub fn set_params(&mut self, changes: &Params) -> Result<()> {
        let params = self.blueprint.description.changed(&self.params, changes)?;
        self.adopt(
            self.blueprint.clone(),
            params,
            self.options.size,
            Cause::Parameters,
            Faults::default(),
        )
        .map(drop)
    }

    /// Width and height of the textures that state none.
    pub fn size(&self) -> [usize; 2] {
        self.engine.view.size
    }

    /// Changes [`size`](Self::size), and resamples the textures that follow it.
    pub fn resize(&mut self, width: usize, height: usize) -> Result<()> {
        let (blueprint, params) = (self.blueprint.clone(), self.params.clone());
        self.adopt(blueprint, params, Some([width, height]), Cause::Resize, Faults::default())
            .map(drop)
    }

    /// The names of its buffers and textures.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.blueprint.names()
    }

    /// Where pictures show row 0 of `name`: at the bottom for a texture.
    pub fn row_zero(&self, name: &str) -> RowZero {
        self.blueprint.resources.get(name).map_or(RowZero::Top, |spec| spec.row_zero())
    }

    /// The shape and type of a buffer or texture.
    pub fn buffer(&self, name: &str) -> Result<Buffer> {
        Buffer::of(&self.engine, name)
    }

    /// Overwrites a buffer or texture with an array of its shape, converting to its type.
    pub fn set<'a>(&mut self, name: &str, array: impl Into<AnyArray<'a>>) -> Result<()> {
        let (array, resources) = (array.into(), &self.engine.resources);
        buffers::check_fit(name, &resources[resources.id(name)?], array.strided(), "the array")?;
        self.engine.upload_any(name, array, 0)?;
        self.inputs.entry(name.into()).or_default();
        Ok(())
    }

    /// Overwrites a buffer or texture from a `.npy`, `.bin`, `.png`, `.jpg` or `.exr` file.
    pub fn load(&mut self, name: &str, path: impl AsRef<Path>) -> Result<()> {
        let resources = &self.engine.resources;
        let array = buffers::read_file(
            name,
            &resources[resources.id(name)?],
            self.row_zero(name),
            path.as_ref(),
        )?;
        self.set(name, &array)
    }

    /// The contents of a buffer or texture. Waits for the frames that are queued.
    pub fn download(&mut self, name: &str) -> Result<Array> {
        self.engine.download(name, 0)
    }

    /// A buffer's own memory, as [`Workspace::share`](crate::Workspace::share) gives it.
    pub fn share(&mut self, name: &str, sharing: Sharing) -> Result<DeviceArray> {
        self.engine.share(name, None, sharing)
    }

    /// The ordinal of its CUDA device, if it launches through CUDA.
    pub fn cuda_ordinal(&self) -> Option<i32> {
        self.engine.cuda_ordinal()
    }

    /// Writes a buffer or texture to a file of any kind that [`load`](Self::load) reads. The file
    /// appears whole or not at all.
    pub fn save(&mut self, name: &str, path: impl AsRef<Path>) -> Result<()> {
        files::write_array(path.as_ref(), self.download(name)?, self.row_zero(name))
    }

    /// A recorder for `name`'s contents. Numbered files count from the current frame.
    pub fn recorder(&self, name: &str, path: impl AsRef<Path>) -> Result<Recorder> {
        let buffer = self.buffer(name)?;
        Ok(Recorder::new(path, buffer.shape(), buffer.dtype(), self.row_zero(name))?
            .starting_at(self.frame()))
    }

    /// Runs `frames` frames, and saves `name` after each: to a `.gif` or an `.mp4`, or to files
    /// with the frame's number for `%04d`. Encoding overlaps with the run.
    pub fn record(&mut self, name: &str, path: impl AsRef<Path>, frames: u64) -> Result<()> {
        let mut recorder = self.recorder(name, path)?;
        for _ in 0..frames {
            crate::engine::check_for_interrupt()?;
            self.run(1)?;
            recorder.push(self.download(name)?)?;
        }
        recorder.finish()
    }

    /// Queues `frames` more frames, after the `setup` passes if this is the first run.
    pub fn run(&mut self, frames: u64) -> Result<()> {
        self.run_watched(frames, &mut |_| std::ops::ControlFlow::Continue(()))
    }

    /// [`run`](Self::run), reporting the frames' progress to `watcher`, which may stop them.
    pub fn run_watched(&mut self, frames: u64, watcher: Watcher) -> Result<()> {
        let ran = match self.keeping {
            Some(_) => self.run_keeping(frames, watcher),
            None => self.advance(frames, watcher),
        };
        ran.map_err(|error| match error.is_finding() {
            true if !self.has_started => error.help("in `setup`"),
            // A frame's last commands are sent once it has been counted.
            true => error.help(format!(
                "in frame {}",
                self.frame().saturating_sub(u64::from(!self.frames.is_within_one()))
            )),
            false => error,
        })
    }

    fn advance(&mut self, frames: u64, watcher: Watcher) -> Result<()> {
        if !self.has_started {
            let setup = Arc::new(Rounds::frames());
            let ran =
                self.run_frames(self.steps.setup.clone(), 1, setup.clone(), &mut |_| watcher(0.0));
            self.has_started =
                ran.as_ref().map_or_else(|error| error.kind() == ErrorKind::Interrupted, |_| true);
            if setup.is_within_one() {
                self.frames.begin_one();
            }
            ran?;
        }
        self.run_frames(self.steps.frame.clone(), frames, self.frames.clone(), watcher)
    }

    /// How many frames have been run.
    pub fn frame(&self) -> u64 {
        self.frames.done()
    }

    /// Waits for all queued work and any checkpoint that is being written, and reports any fault in it.
    pub fn finish(&self) -> Result<()> {
        self.engine.wait()?;
        self.keeping.as_ref().map_or(Ok(()), keeping::Keeping::wait)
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

    /// The device for its kernels.
    pub fn device(&self) -> Result<DeviceInfo> {
        self.engine.device()
    }

    /// What runs its shaders, if it has any.
    pub fn graphics(&self) -> Option<&GraphicsInfo> {
        self.engine.graphics().map(Graphics::info)
    }

    /// The driver that launches its kernels, unless they have to fall back to OpenCL.
    pub fn driver(&self) -> Driver {
        self.engine.driver()
    }
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pipeline({:?}, frame {})", self.names().collect::<Vec<_>>(), self.frame())
    }
}
