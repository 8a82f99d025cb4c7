//! The command line.

use crate::refuse;
use clap::{Args, Parser, Subcommand};
use gpuloom::{
    Error, Library, Pipeline, PipelineOptions, PipelineSource, Result, Snippet, Source,
    SourceOptions, Stage, Tolerance, Value,
};
use serde_json::{Map, json};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Runs your own, unmodified OpenCL C and GLSL over named buffers and textures.
#[derive(Parser)]
#[command(name = "gpuloom", bin_name = "gpuloom", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a pipeline, or one kernel of a source file
    Run(Run),
    /// Show a pipeline in a window, with controls, and reload it as its files change
    #[cfg(feature = "view")]
    View(View),
    /// Build and validate a pipeline or a source file, and report every fault
    Check(Input),
    /// Show the plan: passes, transfers, memory, and why a fast path is not taken
    Explain(Input),
    /// Print the source as the compiler gets it
    Expand(Input),
    /// Run a pipeline, and compare it with saved arrays, or pass by pass with another device
    Verify(Verify),
    /// Time a pipeline's frames, and each of its passes
    Bench(Bench),
    /// List the devices
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Say what is missing on this machine, and how to install it
    Doctor,
    /// Print the JSON Schema of pipeline files, for editors
    Schema,
    /// Write a working starter pipeline into a folder
    New {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

#[derive(Args)]
pub struct Input {
    /// A pipeline (.json), an OpenCL C source (.cl), or a shader (.frag, .glsl, .comp, .vert)
    pub file: PathBuf,
    /// auto, gpu, cpu, an index or part of a name; opencl: or cuda: before it forces the driver
    /// [default: $GPULOOM_DEVICE, or auto]
    #[arg(long, value_name = "DEVICE")]
    pub device: Option<String>,
    /// The size of the textures that state none
    #[arg(long, value_name = "WxH", value_parser = size)]
    pub size: Option<[usize; 2]>,
    /// Set a parameter
    #[arg(long, value_name = "NAME=V[,V...]", value_parser = named::<Value>)]
    pub set: Vec<(String, Value)>,
    /// Start a buffer or texture from a .npy, .bin, .png, .jpg or .exr file
    #[arg(long, value_name = "NAME=FILE", value_parser = named::<PathBuf>)]
    pub load: Vec<(String, PathBuf)>,
    /// Look for files and #includes here too
    #[arg(short = 'I', value_name = "DIR")]
    pub include: Vec<PathBuf>,
    /// Stop at a write just outside a buffer, or at the first NaN
    #[arg(long)]
    pub checked: bool,
    #[arg(skip)]
    pub cluster: Option<gpuloom::Cluster>,
    #[command(flatten)]
    pub source: SourceFlags,
}

#[derive(Args)]
#[command(next_help_heading = "For a source file")]
pub struct SourceFlags {
    /// Add a #define
    #[arg(short = 'D', value_name = "NAME[=VALUE]", value_parser = define)]
    defines: Vec<(String, String)>,
    /// Fill the marker //<<<NAME with a block of the library, or with the text itself
    #[arg(long = "macro", value_name = "NAME=TEXT", value_parser = named::<String>)]
    macros: Vec<(String, String)>,
    /// Fill the marker //<<<function NAME likewise
    #[arg(long = "function", value_name = "NAME=TEXT", value_parser = named::<String>)]
    functions: Vec<(String, String)>,
    /// A file of //>>> blocks
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
}

#[derive(Args, Default)]
pub struct Saves {
    /// Write a buffer or texture to a .npy, .bin, .png, .jpg or .exr file; or after every frame, to
    /// a .gif, an .mp4 or a name with %04d
    #[arg(long, value_name = "NAME=FILE", value_parser = named::<PathBuf>)]
    pub save: Vec<(String, PathBuf)>,
    /// Write the totals of launches, builds, allocations and bytes moved, as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Write when each pass and transfer ran, as trace events for Perfetto
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Write the whole state to an .npz file at the end, and on Ctrl-C
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
    /// Write the checkpoint after every N frames too
    #[arg(long, value_name = "N", requires = "checkpoint", value_parser = frames)]
    pub every: Option<NonZeroU64>,
    /// Go on from a checkpoint; --frames is still the total
    #[arg(long, value_name = "FILE")]
    pub resume: Option<PathBuf>,
}

#[derive(Args)]
pub struct Verify {
    /// An .npz file with arrays named like the resources, or a device
    #[arg(long, value_name = "DEVICE|FILE.npz")]
    pub against: String,
    /// The difference allowed, as a fraction of the expected number
    #[arg(long, value_name = "X", default_value_t = Tolerance::default().rtol)]
    pub rtol: f64,
    /// The difference allowed besides
    #[arg(long, value_name = "X", default_value_t = Tolerance::default().atol)]
    pub atol: f64,
    /// Write a page with the differences plotted
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Bench {
    /// Time it with each of these values of a parameter
    #[arg(long, value_name = "NAME=V,V,...", value_parser = named::<Value>)]
    pub sweep: Option<(String, Value)>,
    /// Draw time and throughput into an .svg or a .png file
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub run: Run,
}

#[cfg(feature = "view")]
#[derive(Args)]
pub struct View {
    /// Save and exit after this many frames [default: when the window is closed]
    #[arg(long, value_name = "N")]
    pub frames: Option<u64>,
    /// The texture or 2-D buffer to show [default: the last render target]
    #[arg(long, value_name = "NAME")]
    pub show: Option<String>,
    /// Start paused
    #[arg(long)]
    pub paused: bool,
    /// Let the window's size be the pipeline's
    #[arg(long)]
    pub follow_window: bool,
    #[command(flatten)]
    pub saves: Saves,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Args)]
pub struct Run {
    /// How many frames to run [default: 1; for bench, as many as take half a second]
    #[arg(long, value_name = "N")]
    pub frames: Option<u64>,
    #[command(flatten)]
    pub saves: Saves,
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub launch: Launch,
}

#[derive(Args)]
#[command(next_help_heading = "For a source file")]
pub struct Launch {
    /// The kernel to run, if there are several
    #[arg(long, value_name = "NAME")]
    pub kernel: Option<String>,
    /// Work-items, x first [default: one for each element of the loaded arrays]
    #[arg(long, value_name = "X[,Y[,Z]]", value_delimiter = ',')]
    pub global: Vec<usize>,
    /// Work-items in a group
    #[arg(long, value_name = "X[,Y[,Z]]", value_delimiter = ',')]
    pub local: Vec<usize>,
}

fn named<T: FromStr<Err: std::fmt::Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("expected a name, `=` and a value")?;
    Ok((name.into(), value.parse().map_err(|why: T::Err| why.to_string())?))
}

fn define(text: &str) -> Result<(String, String), String> {
    named(text).or(Ok((text.into(), "1".into())))
}

fn frames(text: &str) -> Result<NonZeroU64, &'static str> {
    text.parse().map_err(|_| "expected 1 or more frames")
}

fn size(text: &str) -> Result<[usize; 2], &'static str> {
    let sides =
        || text.split_once(['x', 'X']).map(|(w, h)| Some([w.parse().ok()?, h.parse().ok()?]))?;
    sides()
        .filter(|sides| !sides.contains(&0))
        .ok_or("expected a width and a height, such as 1280x720")
}

/// The error for flags that a pipeline states for itself.
pub fn only_for_sources(flags: &str) -> Error {
    refuse(format!("{flags} are for a source file; a pipeline gives them in its passes"))
}

impl Input {
    fn has_extension(&self, known: &[&str]) -> bool {
        let extension = self.file.extension().unwrap_or_default().to_ascii_lowercase();
        known.iter().any(|known| extension == *known)
    }

    pub fn is_source(&self) -> bool {
        self.has_extension(&["cl", "ocl", "clc", "c", "h", "clh"])
    }

    /// `None` if it is no shader.
    pub fn stage(&self) -> Option<Stage> {
        let stages: [(&[&str], _); 6] = [
            (&["frag", "glsl", "glslf", "fs"], Stage::Fragment),
            (&["vert", "glslv", "vs"], Stage::Vertex),
            (&["tesc"], Stage::TessControl),
            (&["tese"], Stage::TessEvaluation),
            (&["geom"], Stage::Geometry),
            (&["comp"], Stage::Compute),
        ];
        stages.into_iter().find(|stage| self.has_extension(stage.0)).map(|stage| stage.1)
    }

    pub fn pipeline(&self) -> Result<Pipeline> {
        let (options, file) = (self.pipeline_options()?, self.file.display());
        match self.stage() {
            None => Pipeline::with(&self.file, options),
            Some(Stage::Fragment) => {
                Pipeline::with(self.drawing(), PipelineOptions { load: <_>::default(), ..options })
            }
            Some(_) => {
                Err(refuse(format!("`{file}` is no fragment shader, so it can't run alone"))
                    .help("name it in a pipeline's pass; `check` and `expand` take it as it is"))
            }
        }
    }

    /// The pipeline that draws a fragment shader to `screen`, with `--set`'s parameters and
    /// `--load`'s textures.
    fn drawing(&self) -> PipelineSource {
        let path =
            |path: &Path| std::path::absolute(path).unwrap_or_default().display().to_string();
        let parameters: Map<_, _> =
            self.set.iter().map(|(name, _)| (name.clone(), json!(0))).collect();
        let textures: Map<_, _> = self
            .load
            .iter()
            .map(|(name, file)| (name.clone(), json!({"init": path(file)})))
            .collect();
        let flags = &self.source;
        let [defines, macros, functions] = [&flags.defines, &flags.macros, &flags.functions]
            .map(|all| Map::from_iter(all.iter().map(|(name, text)| (name.clone(), json!(text)))));
        let pass = json!({
            "type": "render",
            "program": self.file.file_name().unwrap_or_default().display().to_string(),
            "output": "screen",
            "defines": defines,
            "macros": macros,
            "functions": functions,
            "library": flags.library.as_deref().map(path),
        });
        let json = json!({"parameters": parameters, "textures": textures, "pipeline": [pass]});
        let base_dir = self.file.parent().unwrap_or(&self.file).into();
        PipelineSource::Text { json: format!("{json:#}"), base_dir }
    }

    pub fn pipeline_options(&self) -> Result<PipelineOptions> {
        let SourceFlags { defines, macros, functions, library } = &self.source;
        let has_flags = defines.len() + macros.len() + functions.len() > 0 || library.is_some();
        if has_flags && self.stage().is_none() {
            return Err(only_for_sources("-D, --macro, --function and --library"));
        }
        let mut options = PipelineOptions {
            device: self.device.clone(),
            size: self.size,
            checked: self.checked,
            cluster: self.cluster.clone(),
            load: self.load.iter().cloned().collect(),
            include: self.include.clone(),
            ..PipelineOptions::default()
        };
        for (name, value) in &self.set {
            options.params.set(name, value.clone());
        }
        Ok(options)
    }

    pub fn as_source(&self) -> Result<Source> {
        let flags = &self.source;
        let library = flags.library.as_deref().map(Library::new).transpose()?.unwrap_or_default();
        let fill =
            |(name, text): &(String, String)| Ok((name.clone(), library.block_or_text(text)?));
        let define = |(name, value): &(String, String)| (name.clone(), Snippet::from(&**value));
        Ok(Source::from(&*self.file).with(SourceOptions {
            macros: flags.macros.iter().map(fill).collect::<Result<_>>()?,
            functions: flags.functions.iter().map(fill).collect::<Result<_>>()?,
            defines: flags.defines.iter().map(define).collect(),
            include: self.include.clone(),
            ..SourceOptions::default()
        }))
    }
}
