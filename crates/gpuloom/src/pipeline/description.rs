//! A pipeline file, read as far as it can be without a device.

use super::folders::Folders;
use super::json::{self, Json, Member, Node};
use super::meshes::Meshes;
use super::parameters::{self, Declared};
use super::passes::{PassSpec, Reader};
use super::programs::Sources;
use super::{PipelineSource, textures};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Faults, Result};
use crate::plan::gl::View;
use crate::plan::{Name, Params, Rounds};
use crate::text::TextFile;
use indexmap::IndexMap;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) const KEYS: [&str; 7] =
    ["parameters", "buffers", "textures", "size", "setup", "pipeline", "$schema"];

pub(super) struct Description {
    pub file: Arc<TextFile>,
    pub folders: Folders,
    pub parameters: IndexMap<String, Declared>,
    /// Parameters with faults.
    pub broken: Vec<String>,
    size: Option<Node>,
    /// Their types may be structs of the programs, so they are read once those are built.
    pub buffers: Vec<Member>,
    pub textures: Vec<Member>,
    pub sources: Sources,
    pub meshes: Meshes,
    pub targets: Vec<Name>,
    pub loops: Vec<Arc<Rounds>>,
    pub setup: Vec<PassSpec>,
    pub frame: Vec<PassSpec>,
}

impl Description {
    /// A fault that leaves the rest readable goes into `faults`.
    pub fn read(source: &PipelineSource, include: &[PathBuf], faults: &mut Faults) -> Result<Self> {
        let (file, base) = match source {
            PipelineSource::Text { json, base_dir } => {
                (TextFile::inline("<pipeline>", json), base_dir.clone())
            }
            PipelineSource::File(path) if path.extension().is_some_and(|end| end == "py") => {
                let error = Error::pipeline(format!(
                    "`{}` is a script, which only Python can run",
                    path.display()
                ));
                return Err(error.help("in Python: gpuloom.Pipeline(Path(\"script.py\"))"));
            }
            PipelineSource::File(path) => {
                let file =
                    TextFile::read(path).map_err(|error| error.with_kind(ErrorKind::Pipeline))?;
                (file, path.parent().unwrap_or(path).into())
            }
        };
        let root = parse(&file)?;
        let fields = root.fields("a pipeline", &KEYS, faults)?;
        let (mut parameters, mut broken) = (IndexMap::new(), Vec::new());
        for Member { key, value, .. } in
            faults.keep(fields.entries("parameters")).unwrap_or_default()
        {
            let read = parameters::read(key, value, faults);
            match faults.keep(read) {
                Some(declared) => drop(parameters.insert(key.clone(), declared)),
                None => broken.push(key.clone()),
            }
        }
        let [buffers, textures] = ["buffers", "textures"]
            .map(|key| faults.keep(fields.entries(key)).unwrap_or_default().to_vec());
        let folders = Folders { base, include: include.into() };
        let (mut sources, mut meshes, mut targets, mut loops) = <_>::default();
        let mut reader = Reader {
            folders: &folders,
            sources: &mut sources,
            meshes: &mut meshes,
            targets: &mut targets,
            loops: &mut loops,
            faults,
        };
        let [setup, frame] = ["setup", "pipeline"].map(|key| reader.passes(fields.get(key), 0));
        let size = fields.get("size").cloned();
        Ok(Self {
            file,
            folders,
            parameters,
            broken,
            size,
            buffers,
            textures,
            sources,
            meshes,
            targets,
            loops,
            setup,
            frame,
        })
    }

    /// OpenGL comes after the device is chosen, so as to use it too, and before any kernel is built,
    /// so that OpenCL can start in a way that shares with it.
    pub fn start_drivers(&self, engine: &mut Engine) -> Result<()> {
        let has_shaders = self.sources.shaders().len() > 0;
        if self.sources.kernels().len() > 0 || !has_shaders && engine.graphics().is_none() {
            engine.choose_device()?;
        }
        if has_shaders { engine.start_graphics().map(drop) } else { Ok(()) }
    }

    /// The values that the file gives.
    pub fn params(&self) -> Params {
        let mut params = Params::default();
        self.parameters
            .iter()
            .for_each(|(name, declared)| _ = params.set(name, declared.value.clone()));
        params
    }

    pub fn size(&self, params: &Params) -> Result<[usize; 2]> {
        self.size.as_ref().map_or(Ok(View::default().size), |size| textures::size(size, params))
    }

    /// `params` with `changes`, each of which must be declared and fit its stated type.
    pub fn changed(&self, params: &Params, changes: &Params) -> Result<Params> {
        let mut changed = params.clone();
        for (name, value) in changes.iter() {
            if params.get(name).is_none() && !self.broken.iter().any(|broken| broken == name) {
                let unknown = Error::pipeline(format!("the pipeline has no parameter `{name}`"));
                return Err(unknown.suggest(name, params.names()));
            }
            parameters::check(
                name,
                value,
                self.parameters.get(name).and_then(|declared| declared.dtype.as_ref()),
            )?;
            changed.set(name, value.clone());
        }
        Ok(changed)
    }
}

/// With its top-level keys in lower case.
pub(super) fn parse(file: &Arc<TextFile>) -> Result<Node> {
    let mut root = json::parse(file)?;
    if let Json::Object(members) = &mut root.json {
        members.iter_mut().for_each(|member| member.key.make_ascii_lowercase());
        let is_repeat =
            |(i, member): &(usize, &Member)| members[..*i].iter().any(|m| m.key == member.key);
        if let Some((_, again)) = members.iter().enumerate().take(16).find(is_repeat) {
            return Err(
                Error::pipeline(format!("`{}` is given twice", again.key)).at(&again.key_span, "")
            );
        }
    }
    Ok(root)
}
