//! A pipeline's whole state, and the `.npz` file that holds it.

use super::adopt::{Cause, with_size};
use super::{Pipeline, textures};
use crate::data::{Array, ArrayView, DType, Layout, Shape, Value, files};
use crate::error::{Error, Faults, Result};
use crate::plan::{Params, Resource};
use crate::source::Texel;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::path::Path;

const VERSION: u64 = 1;
/// No resource's name starts with `<`.
const STATE: &str = "<gpuloom>";
const DEPTHS: [(&str, Texel); 3] =
    [("<depth>", Texel::Float), ("<int depth>", Texel::Signed), ("<uint depth>", Texel::Unsigned)];

pub(super) struct Checkpoint {
    state: State,
    arrays: IndexMap<String, Array>,
}

#[derive(Serialize, Deserialize)]
struct State {
    version: u64,
    frame: u64,
    has_started: bool,
    /// The rounds that each loop has run, in the order of the file.
    steps: Vec<u64>,
    parameters: serde_json::Map<String, serde_json::Value>,
    /// If it was given in place of the file's.
    size: Option<[usize; 2]>,
    /// As declared; swaps may have moved the arrays to other names since.
    shapes: serde_json::Map<String, serde_json::Value>,
    sources: String,
}

/// Numbers are text, since JSON's have neither infinity nor 64 whole bits.
fn encode(value: &Value) -> serde_json::Value {
    match value {
        Value::List(items) => items.iter().map(encode).collect(),
        Value::Record(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), encode(field))).collect()
        }
        number => number.to_string().into(),
    }
}

fn decode(json: &serde_json::Value) -> Option<Value> {
    match json {
        serde_json::Value::Array(items) => {
            items.iter().map(decode).collect::<Option<_>>().map(Value::List)
        }
        serde_json::Value::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| Some((name.clone(), decode(field)?)));
            fields.collect::<Option<_>>().map(Value::Record)
        }
        number => number.as_str()?.parse().ok(),
    }
}

impl Checkpoint {
    pub fn save(&self, path: &Path) -> Result<()> {
        let state =
            serde_json::to_vec(&self.state).map_err(|cause| Error::unwritable(path, cause))?;
        let state = Array::copy_of(&state)?;
        files::write_npz(
            path,
            [(STATE, &state)]
                .into_iter()
                .chain(self.arrays.iter().map(|(name, array)| (&**name, array))),
        )
    }

    fn read(path: &Path) -> Result<Checkpoint> {
        let (mut arrays, refuse) =
            (files::read_npz(path)?, |why: String| Error::unreadable(path, why));
        let state = arrays
            .shift_remove(STATE)
            .ok_or_else(|| refuse("it is not a checkpoint of gpuloom's".into()))?;
        let damaged = |cause| refuse(format!("its record of the run is damaged: {cause}"));
        let state: serde_json::Value = serde_json::from_slice(state.as_bytes()).map_err(damaged)?;
        if state["version"] != VERSION {
            let version = &state["version"];
            return Err(refuse(format!(
                "it has format version {version}, and this gpuloom reads version {VERSION}"
            )));
        }
        Ok(Checkpoint { state: serde_json::from_value(state).map_err(damaged)?, arrays })
    }
}

fn fits(array: &Array, resource: &Resource) -> bool {
    let is_alike = match (array.dtype(), &resource.dtype) {
        (stored @ DType::Struct(_), own @ DType::Struct(_)) => {
            Layout::new(stored, array.shape(), own).is_ok()
        }
        (stored, own) => stored == own,
    };
    is_alike && *array.shape() == resource.shape
}

impl Pipeline {
    /// Writes its whole state to an `.npz` file, which appears whole or not at all.
    pub fn checkpoint(&mut self, path: impl AsRef<Path>) -> Result<()> {
        // An earlier one must not land on top of this one.
        self.finish()?;
        self.capture()?.save(path.as_ref())
    }

    /// Goes on from a checkpoint: its resources, counts, parameters and size, but for the parameters
    /// and the size that this pipeline was opened with. Returns what its user should be told: that the
    /// sources have been edited, or a parameter is not as it was. After an error it is as it was.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<Vec<String>> {
        let (path, checkpoint) = (path.as_ref(), Checkpoint::read(path.as_ref())?);
        let refuse =
            |why| Error::pipeline(format!("can't resume from `{}`: {why}", path.display()));
        let before = self.params.clone();
        self.restore(&checkpoint, &refuse)?;
        let changed = self.params.iter().filter_map(|(name, value)| {
            Some((name, value, before.get(name).filter(|&own| own != value)?))
        });
        let changed = changed.map(|(name, value, own)| {
            format!("`{name}` is {value}, as in the checkpoint, and not {own}")
        });
        let loaded = self
            .options
            .load
            .keys()
            .map(|name| format!("`{name}` comes from the checkpoint, and not from its file"));
        let is_edited = checkpoint.state.sources != self.blueprint.fingerprint();
        let edited = is_edited.then(|| {
            format!("the sources have been edited since `{}` was written", path.display())
        });
        Ok(edited.into_iter().chain(changed.filter(|_| is_edited)).chain(loaded).collect())
    }

    pub(super) fn capture(&mut self) -> Result<Checkpoint> {
        if self.frames.is_within_one() {
            return Err(Error::pipeline(format!(
                "can't take a checkpoint: frame {} was stopped halfway",
                self.frame()
            )));
        }
        let (blueprint, mut arrays) = (self.blueprint.clone(), IndexMap::new());
        for name in blueprint.names() {
            let array = self.download(name)?;
            let extent = Shape::from(array.shape().get(..2).unwrap_or_default());
            arrays.insert(name.into(), array);
            for (prefix, texel) in DEPTHS {
                if let Some(depths) = self.engine.depth(name, texel)? {
                    let depths = Array::copy_of(ArrayView::new(&depths, extent.clone())?)?;
                    arrays.insert(format!("{prefix}{name}"), depths);
                }
            }
        }
        let state = State {
            version: VERSION,
            frame: self.frame(),
            has_started: self.has_started,
            steps: blueprint.description.loops.iter().map(|rounds| rounds.done()).collect(),
            parameters: self
                .params
                .iter()
                .map(|(name, value)| (name.into(), encode(value)))
                .collect(),
            size: self.options.size,
            shapes: blueprint
                .names()
                .map(|name| (name.into(), self.made[name].shape[..].into()))
                .collect(),
            sources: blueprint.fingerprint(),
        };
        Ok(Checkpoint { state, arrays })
    }

    pub(super) fn restore(
        &mut self,
        checkpoint: &Checkpoint,
        refuse: &dyn Fn(String) -> Error,
    ) -> Result<()> {
        let (Checkpoint { state, arrays }, blueprint) = (checkpoint, self.blueprint.clone());
        let mut stored = Params::default();
        for (name, json) in
            state.parameters.iter().filter(|(name, _)| self.params.get(name).is_some())
        {
            let value = self.options.params.get(name).cloned().or_else(|| decode(json));
            stored.set(
                name,
                value.ok_or_else(|| refuse(format!("its value of `{name}` is damaged")))?,
            );
        }
        let params = blueprint.description.changed(&self.params, &stored)?;
        let size = self.options.size.filter(|_| !self.has_started).or(state.size);
        let sources = self.match_resources(checkpoint, &params, size, refuse)?;

        let cause = if self.has_started { Cause::Start } else { Cause::Parameters };
        self.adopt(blueprint.clone(), params, size, cause, Faults::default())?;
        let resources = &mut self.engine.resources;
        let slots =
            blueprint.names().map(|name| resources.slot(name)).collect::<Result<Vec<_>>>()?;
        sources
            .into_iter()
            .enumerate()
            .for_each(|(name, other)| resources.swap(slots[name], slots[other]));
        for name in blueprint.names() {
            self.engine.upload(name, &(&arrays[name]).into(), 0)?;
            for (prefix, texel) in
                DEPTHS.into_iter().filter(|_| self.graphics().is_some()).collect::<Vec<_>>()
            {
                if let Some(depths) = arrays.get(&format!("{prefix}{name}")) {
                    self.engine.set_depth(name, texel, depths.as_slice()?)?;
                }
            }
        }
        let steps = state.steps.iter().chain(std::iter::repeat(&0));
        blueprint
            .description
            .loops
            .iter()
            .zip(steps)
            .for_each(|(rounds, &done)| rounds.set_done(done));
        self.frames.set_done(state.frame);
        self.has_started = state.has_started;
        Ok(())
    }

    /// Checks the resources that `params` and `size` give against the checkpoint's. Returns, for each
    /// name in turn, the one to swap it with so that it has the shape of its array.
    fn match_resources(
        &self,
        Checkpoint { state, arrays }: &Checkpoint,
        params: &Params,
        size: Option<[usize; 2]>,
        refuse: &dyn Fn(String) -> Error,
    ) -> Result<Vec<usize>> {
        let blueprint = &self.blueprint;
        let size = size.map_or_else(|| blueprint.description.size(params), textures::check_size)?;
        let (values, mut resources) = (with_size(params, size), Vec::new());
        if let Some(stray) =
            state.shapes.keys().find(|name| !blueprint.resources.contains_key(*name))
        {
            return Err(refuse(format!("it holds `{stray}`, which the pipeline doesn't have")));
        }
        for name in blueprint.names() {
            let resource = blueprint.resources[name].resource(&values, size)?;
            let stored = state.shapes.get(name).filter(|_| arrays.contains_key(name));
            let stored: Vec<usize> = stored
                .and_then(|shape| serde_json::from_value(shape.clone()).ok())
                .ok_or_else(|| refuse(format!("it has no `{name}`")))?;
            if stored[..] != resource.shape[..] {
                let (stored, own) = (Shape::from(&stored[..]), &resource.shape);
                return Err(refuse(format!(
                    "`{name}` has shape {stored} there, and {own} in the pipeline"
                )));
            }
            resources.push(resource);
        }
        let swap = |(index, name): (usize, &str)| {
            let other =
                (index..resources.len()).find(|&other| fits(&arrays[name], &resources[other]));
            let (stored, own) = (&arrays[name], &resources[index].dtype);
            let other = other.ok_or_else(|| {
                refuse(format!("`{name}` is {stored:?} there, and {own} in the pipeline"))
            })?;
            resources.swap(index, other);
            Ok(other)
        };
        blueprint.names().enumerate().map(swap).collect()
    }
}
