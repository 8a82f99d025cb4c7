//! Passes over named buffers, described in JSON.

mod buffers;
mod description;
mod explain;
mod folders;
mod json;
mod parameters;
mod passes;
mod programs;

use crate::data::{Array, DType, Value, files};
use crate::engine::{AnyArray, DeviceArray, DeviceInfo, Engine, Program, Sharing, Stats, Watcher};
use crate::error::{Error, ErrorKind, Faults, Result};
use crate::plan::{Action, Driver, Params, Resource, Rounds, Step, Typing};
use crate::workspace::Buffer;
use buffers::{BufferSpec, Contents};
use description::Description;
use indexmap::IndexMap;
use passes::Lowering;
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
    /// Values in place of the file's.
    pub params: Params,
    /// Files that buffers start from, in place of their `init`.
    pub load: IndexMap<String, PathBuf>,
    /// More folders for the pipeline's files and for `#include`.
    pub include: Vec<PathBuf>,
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
    engine: Engine,
    description: Description,
    /// By source. All are there once the pipeline is made.
    programs: Vec<Option<Program>>,
    buffers: IndexMap<String, BufferSpec>,
    load: IndexMap<String, PathBuf>,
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
    /// Builds a pipeline on the default device. The error holds every fault that was found.
    pub fn new(source: impl Into<PipelineSource>) -> Result<Self> {
        Self::with(source, PipelineOptions::default())
    }

    /// Builds a pipeline with other values, inputs or folders, or on a chosen device.
    pub fn with(source: impl Into<PipelineSource>, options: PipelineOptions) -> Result<Self> {
        let mut faults = Faults::default();
        let mut description = Description::read(source.into(), &options.include, &mut faults)?;
        let params = description.changed(&description.params, &options.params);
        let params = faults.keep(params).unwrap_or_else(|| description.params.clone());
        let mut engine = Engine::open(options.device.as_deref())?;
        let programs: Vec<_> =
            description.sources.iter().map(|source| faults.keep(engine.load(source))).collect();

        let built: Vec<Program> = programs.iter().flatten().cloned().collect();
        let mut buffers = IndexMap::new();
        for member in &description.buffers {
            let spec =
                BufferSpec::read(&member.value, &built, built.len() == programs.len(), &mut faults);
            match faults.keep(spec).flatten() {
                Some(spec) => drop(buffers.insert(member.key.clone(), spec)),
                None => description.broken.push(member.key.clone()),
            }
        }
        let declared = || description.buffers.iter().map(|member| &member.key);
        for name in options.load.keys().filter(|name| !declared().any(|known| known == *name)) {
            faults.add(
                Error::pipeline(format!("the pipeline has no buffer `{name}`"))
                    .suggest(name, declared()),
            );
        }
        let mut pipeline = Pipeline {
            engine,
            description,
            programs,
            buffers,
            load: options.load,
            params: Params::default(),
            steps: Steps::default(),
            frames: Rounds::frames().into(),
            has_started: false,
        };
        pipeline.adopt(params, faults).map(|()| pipeline)
    }

    /// The name and the expanded text of each of a pipeline's programs, without building them.
    pub fn expand(
        source: impl Into<PipelineSource>,
        options: PipelineOptions,
    ) -> Result<Vec<(String, String)>> {
        let mut faults = Faults::default();
        let description = Description::read(source.into(), &options.include, &mut faults)?;
        faults.finish()?;
        let toolchain = Engine::open(options.device.as_deref())?.toolchain.clone();
        let expand =
            |source| toolchain.expand(source).map(|text| (text.name.clone(), text.text().into()));
        description.sources.iter().map(expand).collect()
    }

    /// Takes on new parameter values if everything is sound with them, and makes the buffers whose
    /// shapes they change.
    fn adopt(&mut self, params: Params, mut faults: Faults) -> Result<()> {
        let mut broken = self.description.broken.clone();
        let mut remade: Vec<(&str, Resource)> = Vec::new();
        for (name, spec) in &self.buffers {
            // Swaps move shapes about, so what is compared is the declarations.
            let old =
                self.engine.resources.find(name).and_then(|_| spec.resource(&self.params).ok());
            match faults.keep(spec.resource(&params)) {
                Some(new) if old.is_some_and(|old| old.shape == new.shape) => {}
                Some(_) if self.has_started => {
                    return Err(Error::pipeline(format!(
                        "can't resize buffer `{name}` once the pipeline has run"
                    )));
                }
                Some(new) => remade.push((name, new)),
                None => broken.push(name.clone()),
            }
        }
        let mut lowering = Lowering {
            programs: &self.programs,
            params: &params,
            broken: &broken,
            faults: &mut faults,
        };
        let [setup, frame] =
            [&self.description.setup, &self.description.frame].map(|p| lowering.steps(p).into());
        let steps = Steps { setup, frame };

        let mut trial = None;
        for (name, resource) in &remade {
            trial
                .get_or_insert_with(|| self.engine.resources.clone())
                .define(name, resource.clone());
        }
        // Untyped bytes stand in for buffers with faults, so that the passes can still be checked.
        let is_buffer =
            |name: &&String| self.description.buffers.iter().any(|member| member.key == **name);
        for name in broken.iter().filter(is_buffer) {
            let stand_in = Resource::new(&DType::BYTE, 0.into(), Typing::Untyped);
            trial.get_or_insert_with(|| self.engine.resources.clone()).define(name, stand_in);
        }
        let setup = (!self.has_started).then(|| steps.setup_once());
        let whole_run: Vec<Step> =
            setup.into_iter().chain([steps.frames(u64::MAX, &self.frames)]).collect();
        let checked = self.engine.check(&whole_run, &params, trial.as_ref());
        faults.keep(checked.map_err(|error| match error.kind() {
            ErrorKind::Argument if !remade.is_empty() => error.with_kind(ErrorKind::Pipeline),
            _ => error,
        }));

        let mut contents = Vec::new();
        for (name, resource) in &remade {
            let first =
                self.engine.check_size(name, resource).and_then(|()| match self.load.get(*name) {
                    Some(path) => buffers::read_file(name, resource, path).map(Contents::Whole),
                    None => self.buffers[*name].contents(name, resource, &self.description.folders),
                });
            contents.extend(faults.keep(first).map(|first| (*name, first)));
        }
        faults.finish()?;
        self.engine.create_all(remade)?;
        (self.params, self.steps) = (params, steps);
        contents.into_iter().try_for_each(|(name, first)| match first {
            Contents::Zeros => Ok(()),
            Contents::Whole(array) => self.engine.upload(name, &(&array).into(), 0),
            Contents::Repeated(value) => self
                .engine
                .run(&[Action::Fill(name.into(), value).into()], &self.params, None)
                .map(drop),
        })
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
        let params = self.description.changed(&self.params, changes)?;
        self.adopt(params, Faults::default())
    }

    /// The names of its buffers.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.buffers.keys().map(String::as_str)
    }

    /// A buffer's shape and type.
    pub fn buffer(&self, name: &str) -> Result<Buffer> {
        Buffer::of(&self.engine, name)
    }

    /// Overwrites a buffer with an array of its shape, converting to its type.
    pub fn set<'a>(&mut self, name: &str, array: impl Into<AnyArray<'a>>) -> Result<()> {
        let (array, resources) = (array.into(), &self.engine.resources);
        buffers::check_shape(name, &resources[resources.id(name)?], array.shape(), "the array")?;
        self.engine.upload_any(name, array, 0)
    }

    /// Overwrites a buffer from a `.npy`, `.bin` or `.png` file.
    pub fn load(&mut self, name: &str, path: impl AsRef<Path>) -> Result<()> {
        let resources = &self.engine.resources;
        let array = buffers::read_file(name, &resources[resources.id(name)?], path.as_ref())?;
        self.set(name, &array)
    }

    /// A buffer's contents. Waits for the frames that are queued.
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

    /// Writes a buffer to a `.npy`, `.bin` or `.png` file, which appears whole or not at all.
    pub fn save(&mut self, name: &str, path: impl AsRef<Path>) -> Result<()> {
        files::write(path, &self.download(name)?)
    }

    /// Queues `frames` more frames, after the `setup` passes if this is the first run.
    pub fn run(&mut self, frames: u64) -> Result<()> {
        self.run_watched(frames, &mut |_| std::ops::ControlFlow::Continue(()))
    }

    /// [`run`](Self::run), reporting the frames' progress to `watcher`, which may stop them.
    pub fn run_watched(&mut self, frames: u64, watcher: Watcher) -> Result<()> {
        if !self.has_started {
            let ran = self.engine.run(
                &[self.steps.setup_once()],
                &self.params,
                Some(&mut |_| watcher(0.0)),
            );
            self.has_started =
                ran.as_ref().map_or_else(|error| error.kind() == ErrorKind::Interrupted, |_| true);
            ran?;
        }
        self.engine
            .run(&[self.steps.frames(frames, &self.frames)], &self.params, Some(watcher))
            .map(drop)
    }

    /// How many frames have been run.
    pub fn frame(&self) -> u64 {
        self.frames.done()
    }

    /// Waits for all queued work, and reports any fault in it.
    pub fn finish(&self) -> Result<()> {
        self.engine.wait()
    }

    /// Running totals.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// The device that it is on.
    pub fn device(&self) -> Result<DeviceInfo> {
        self.engine.device()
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
