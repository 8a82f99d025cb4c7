//! From GLSL to a linked program.

use super::Engine;
use crate::backend::gl::{Graphics, GraphicsInfo, Program};
use crate::error::{Error, Faults, Result, quoted_list};
use crate::plan::gl::{Interface, Shader};
use crate::source::Source;
use crate::source::glsl::{
    Adapted, COMPUTE_VERSION, DEFAULT_VERTEX_SHADER, Form, Global, Glsl, Stage, Storage,
};
use crate::text::TextFile;
use std::sync::Arc;

/// NVIDIA's data-centre GPUs that have next to no graphics units. The choice goes by name, because
/// no result may depend on a timer.
const WEAK_AT_GRAPHICS: [&str; 8] =
    ["H100", "H200", "H800", "H20", "GH200", "B200", "GB200", "GB300"];

/// The version that brought images and barriers.
const IMAGE_VERSION: u32 = 420;

/// The shaders of one pass.
pub(crate) struct ShaderSource {
    /// Compute, or else fragment.
    pub main: Source,
    pub is_compute: bool,
    pub vertex: Option<Source>,
    /// The stages between the vertex and the fragment shader, in order.
    pub between: Vec<(Source, Stage)>,
    /// Its number of targets, if the pass draws all of them with no blending or depth.
    pub plain_targets: Option<usize>,
}

/// The stages of a [`ShaderSource`], read to the end; the main one comes last.
pub(crate) struct Stages(Vec<Glsl>);

#[derive(Clone)]
pub(crate) struct BuiltShader {
    pub shader: Arc<Shader>,
    /// Tells whether a reload has changed it.
    key: blake3::Hash,
    pub files: Vec<Arc<TextFile>>,
}

/// One shader as the compiler gets it. `device` is as for [`Workspace::on`](crate::Workspace::on).
pub fn expand_shader(source: &Source, stage: Stage, device: Option<&str>) -> Result<String> {
    let Stages(stages) = Stages::read_each(
        &Engine::open_lazily(device, None)?.start_graphics()?,
        &[(source, stage)],
    )?;
    Ok(stages[0].adapt(stages[0].least_version(), Form::Plain).text())
}

/// Compiles one shader on its own.
pub fn check_shader(source: &Source, stage: Stage, device: Option<&str>) -> Result<()> {
    let graphics = Engine::open_lazily(device, None)?.start_graphics()?;
    version_for(&graphics, Stages::read_each(&graphics, &[(source, stage)])?.main()).map(drop)
}

impl Stages {
    pub fn read(graphics: &Graphics, source: &ShaderSource) -> Result<Stages> {
        let default = Source::from(DEFAULT_VERTEX_SHADER);
        let mut all = match source.is_compute {
            true => vec![(&source.main, Stage::Compute)],
            false => vec![
                (source.vertex.as_ref().unwrap_or(&default), Stage::Vertex),
                (&source.main, Stage::Fragment),
            ],
        };
        all.splice(1..1, source.between.iter().map(|(source, stage)| (source, *stage)));
        Stages::read_each(graphics, &all)
    }

    fn read_each(graphics: &Graphics, all: &[(&Source, Stage)]) -> Result<Stages> {
        let compiles =
            |text: &str| matches!(Program::check(graphics, Stage::Vertex, text), Ok(None));
        let read = |&(source, stage)| Glsl::read(source, stage, &compiles);
        let stages = all.iter().map(read).collect::<Result<Vec<_>>>()?;
        Glsl::check_substitutions(&stages, &all[all.len() - 1].0.options)?;
        match stages.iter().find(|stage| !stage.has_entry()) {
            Some(stage) => {
                Err(Error::build(format!("`{}` has no `main` or `mainImage`", stage.name)))
            }
            None => Ok(Stages(stages)),
        }
    }

    /// The name and the text for the compiler of each stage that the user wrote.
    pub fn texts(&self, source: &ShaderSource) -> impl Iterator<Item = (String, String)> {
        let own = self.0.iter().skip((!source.is_compute && source.vertex.is_none()).into());
        own.map(|stage| {
            (stage.name.clone(), stage.adapt(stage.least_version(), Form::Plain).text())
        })
    }

    fn main(&self) -> &Glsl {
        &self.0[self.0.len() - 1]
    }

    fn key(&self, graphics: &Graphics, source: &ShaderSource) -> blake3::Hash {
        let texts: Vec<_> = self.0.iter().map(|stage| (&stage.name, stage.text())).collect();
        blake3::hash(format!("{:?}", (texts, source.plain_targets, graphics.key())).as_bytes())
    }

    /// Gives back the one of `earlier` that it equals, if there is one.
    pub fn find<'a>(
        &self,
        graphics: &Graphics,
        source: &ShaderSource,
        mut earlier: impl Iterator<Item = &'a BuiltShader>,
    ) -> Option<BuiltShader> {
        let key = self.key(graphics, source);
        earlier.find(|built| built.key == key).cloned()
    }

    pub fn build(&self, graphics: &Graphics, source: &ShaderSource) -> Result<BuiltShader> {
        let (main, mut faults) = (self.main(), Faults::default());
        let versions: Vec<_> =
            self.0.iter().filter_map(|stage| faults.keep(version_for(graphics, stage))).collect();
        faults.finish()?;
        let mut pairs = self.0.iter().zip(&self.0[1..]);
        if let Some((input, before, taker)) =
            pairs.find_map(|(a, b)| Some((b.unfed_input(a)?, a, b)))
        {
            let giver = if source.vertex.is_some() {
                &format!("`{}` has no such output", before.name)
            } else {
                "without `vertex`, there is only `vec2 v_texcoord`"
            };
            return Err(Error::build(format!(
                "nothing gives `{}` to `{}`",
                input.name, taker.name
            ))
            .at(&input.span, giver));
        }
        let plain = self
            .0
            .iter()
            .zip(&versions)
            .map(|(stage, &version)| (stage.stage, stage.adapt(version, Form::Plain)));
        let plain = self.link(graphics, plain.collect())?;
        let converted = (!source.is_compute && prefers_compute(graphics.info()))
            .then(|| self.link_as_compute(graphics, source, versions[1]));
        let ((program, mut interface), stores_targets, why_not_compute) = match converted {
            Some(Ok(converted)) => (converted, true, None),
            Some(Err(why)) => (plain, false, Some(why)),
            None => (plain, false, None),
        };
        interface.outputs = if source.is_compute { Vec::new() } else { main.outputs() };
        let shader = Shader {
            name: std::path::Path::new(&main.name)
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string(),
            interface,
            stores_targets,
            covers_targets: source.plain_targets.is_some()
                && !main.uses("discard")
                && !main.uses("gl_SampleMask"),
            why_not_compute,
            sets_point_size: self.0.iter().any(|stage| stage.uses("gl_PointSize")),
            asks_lengths: self.0.iter().any(|stage| {
                stage.text().split('.').any(|after| after.trim_start().starts_with("length"))
            }),
            mentions: self.0.iter().flat_map(Glsl::mentions).collect(),
            limits: graphics.limits(),
            handle: Box::new(program),
        };
        let files = self.0.iter().flat_map(Glsl::files).cloned().collect();
        Ok(BuiltShader { shader: shader.into(), key: self.key(graphics, source), files })
    }

    /// The fragment shader as a compute shader, or why it can't be one.
    fn link_as_compute(
        &self,
        graphics: &Graphics,
        source: &ShaderSource,
        version: u32,
    ) -> Result<(Program, Interface), String> {
        let targets = source.plain_targets.ok_or("it has a vertex shader, blending or depth")?;
        if let Some(why) = self.main().why_not_compute() {
            return Err(why);
        }
        let text = self.main().adapt(version, Form::Compute { targets });
        self.link(graphics, vec![(Stage::Compute, text)]).map_err(|error| {
            format!("it doesn't build as one: {}", error.log().lines().next().unwrap_or_default())
        })
    }

    fn link(
        &self,
        graphics: &Graphics,
        stages: Vec<(Stage, Adapted)>,
    ) -> Result<(Program, Interface)> {
        let texts: Vec<_> = stages.iter().map(|(stage, text)| (*stage, text.text())).collect();
        let globals: Vec<_> = (self.0.iter())
            .flat_map(|stage| {
                stage
                    .globals
                    .iter()
                    .filter(|g| g.storage != Storage::In || stage.stage == Stage::Vertex)
            })
            .cloned()
            .collect();
        Program::build(graphics, &texts, &globals, &self.0[0].input_locations())?.map_err(
            |(stage, log)| match stage {
                Some(index) => stages[index].1.diagnose(&log),
                None => {
                    let names =
                        self.0.iter().map(|stage| &stage.name).filter(|name| *name != "<source>");
                    Error::build(format!("can't link {}:\n{}", quoted_list(names), log.trim()))
                        .with_compiler_output(&log, &texts[texts.len() - 1].1)
                }
            },
        )
    }
}

/// The first version as which the stage compiles. If none does, the error is the shortest one.
fn version_for(graphics: &Graphics, stage: &Glsl) -> Result<u32> {
    let (info, least) = (graphics.info(), stage.least_version());
    // An extension lets an older driver compile these, but they would get no bindings or barriers.
    let needs = |global: &Global| match global.storage {
        Storage::Buffer => COMPUTE_VERSION,
        _ if global.type_name.ends_with("image2D") => IMAGE_VERSION,
        _ => least,
    };
    let needed = stage.globals.iter().map(needs).fold(least, u32::max);
    if needed > info.version {
        let (major, minor) = (needed / 100, needed / 10 % 10);
        return Err(Error::device(format!(
            "`{}` needs OpenGL {major}.{minor}, but the driver is {info}",
            stage.name
        )));
    }
    let mut failures = Vec::new();
    for version in stage.versions(info.version) {
        let text = stage.adapt(version, Form::Plain);
        match Program::check(graphics, stage.stage, &text.text())? {
            None => return Ok(version),
            Some(log) => failures.push((log, text)),
        }
    }
    let shortest = failures.into_iter().min_by_key(|(log, _)| log.lines().count());
    shortest.map_or(Ok(least), |(log, text)| Err(text.diagnose(&log)))
}

fn prefers_compute(info: &GraphicsInfo) -> bool {
    let is_faster = match std::env::var_os("GPULOOM_FRAGMENTS") {
        Some(choice) => choice == "compute",
        None => info.renderer.split([' ', '/', '-']).any(|word| WEAK_AT_GRAPHICS.contains(&word)),
    };
    is_faster && info.version >= COMPUTE_VERSION
}
