//! A pipeline file, read as far as it can be without a device.

use super::folders::Folders;
use super::json::{self, Json, Member};
use super::passes::{PassSpec, Reader, unavailable};
use super::programs::Sources;
use super::{PipelineSource, parameters};
use crate::data::DType;
use crate::error::{Error, ErrorKind, Faults, Result};
use crate::plan::Params;
use crate::text::TextFile;
use std::collections::HashMap;
use std::path::PathBuf;

pub(super) struct Description {
    pub folders: Folders,
    pub params: Params,
    pub param_types: HashMap<String, DType>,
    /// Their types may be structs of the programs, so they are read once those are built.
    pub buffers: Vec<Member>,
    pub sources: Sources,
    pub setup: Vec<PassSpec>,
    pub frame: Vec<PassSpec>,
    /// Parameters and buffers with faults.
    pub broken: Vec<String>,
}

impl Description {
    /// A fault that leaves the rest readable goes into `faults`.
    pub fn read(source: PipelineSource, include: &[PathBuf], faults: &mut Faults) -> Result<Self> {
        let (file, base) = match source {
            PipelineSource::Text { json, base_dir } => {
                (TextFile::inline("<pipeline>", &json), base_dir)
            }
            PipelineSource::File(path) => {
                let file =
                    TextFile::read(&path).map_err(|error| error.with_kind(ErrorKind::Pipeline))?;
                (file, path.parent().unwrap_or(&path).into())
            }
        };
        let mut root = json::parse(&file)?;
        if let Json::Object(members) = &mut root.json {
            members.iter_mut().for_each(|member| member.key.make_ascii_lowercase());
            let is_repeat =
                |(i, member): &(usize, &Member)| members[..*i].iter().any(|m| m.key == member.key);
            if let Some((_, again)) = members.iter().enumerate().take(16).find(is_repeat) {
                return Err(Error::pipeline(format!("`{}` is given twice", again.key))
                    .at(&again.key_span, ""));
            }
        }
        let keys = ["parameters", "buffers", "setup", "pipeline", "size", "textures"];
        let fields = root.fields("a pipeline", &keys, faults)?;
        // `size` is that of textures, and means nothing without them.
        if let Some([first, ..]) = faults.keep(fields.entries("textures")) {
            faults.add(unavailable("textures", &first.key_span));
        }

        let (mut params, mut param_types, mut broken) =
            (Params::default(), HashMap::new(), Vec::new());
        for Member { key, value, .. } in
            faults.keep(fields.entries("parameters")).unwrap_or_default()
        {
            let read = parameters::read(key, value, faults);
            match faults.keep(read) {
                Some((value, dtype)) => {
                    params.set(key, value);
                    param_types.extend(dtype.map(|dtype| (key.clone(), dtype)));
                }
                None => broken.push(key.clone()),
            }
        }
        let buffers = faults.keep(fields.entries("buffers")).unwrap_or_default().to_vec();
        let (folders, mut sources) =
            (Folders { base, include: include.into() }, Sources::default());
        let mut reader = Reader { folders: &folders, sources: &mut sources, faults };
        let [setup, frame] = ["setup", "pipeline"].map(|key| reader.passes(fields.get(key), 0));
        Ok(Self { folders, params, param_types, buffers, sources, setup, frame, broken })
    }

    /// `params` with `changes`, each of which must be declared and fit its stated type.
    pub fn changed(&self, params: &Params, changes: &Params) -> Result<Params> {
        let mut changed = params.clone();
        for (name, value) in changes.iter() {
            if params.get(name).is_none() && !self.broken.iter().any(|broken| broken == name) {
                let unknown = Error::pipeline(format!("the pipeline has no parameter `{name}`"));
                return Err(unknown.suggest(name, params.names()));
            }
            parameters::check(name, value, self.param_types.get(name))?;
            changed.set(name, value.clone());
        }
        Ok(changed)
    }
}
