//! A pipeline file with its programs built: all that doesn't depend on its parameters' values.

use super::buffers::ResourceSpec;
use super::description::Description;
use super::{PipelineOptions, PipelineSource};
use crate::engine::{BuiltShader, Engine, Program};
use crate::error::{Error, ErrorKind, Faults, Result};
use indexmap::IndexMap;
use std::path::PathBuf;

pub(super) struct Blueprint {
    pub description: Description,
    /// By source; `None` for one that failed to build.
    pub programs: Vec<Option<Program>>,
    pub shaders: Vec<Option<BuiltShader>>,
    pub resources: IndexMap<String, ResourceSpec>,
    /// Resources whose declarations have faults.
    pub broken: Vec<String>,
}

impl Blueprint {
    /// Programs that are the same in `earlier` are not built again. The faults that leave the rest
    /// readable go into `faults`.
    pub fn load(
        source: &PipelineSource,
        options: &PipelineOptions,
        engine: &mut Engine,
        earlier: Option<&Blueprint>,
        faults: &mut Faults,
    ) -> Result<Blueprint> {
        let description = Description::read(source, &options.include, faults)?;
        description.start_drivers(engine)?;
        let sources = &description.sources;
        let built = || earlier.iter().flat_map(|old| old.programs.iter().flatten());
        let programs: Vec<_> = sources
            .kernels()
            .map(|source| faults.keep(engine.load_again(source, built())))
            .collect();
        let built = || earlier.iter().flat_map(|old| old.shaders.iter().flatten());
        let shaders = sources.shaders().map(|(source, (span, label))| {
            // A driver that is too old is a fault of the pass; others point into the shader.
            faults.keep(engine.load_shader(source, built()).map_err(|error| match error.kind() {
                ErrorKind::Device => error.at(span, label),
                _ => error,
            }))
        });
        let (shaders, resources, broken) = (shaders.collect(), IndexMap::new(), Vec::new());
        let mut blueprint = Blueprint { description, programs, shaders, resources, broken };
        blueprint.declare_resources(faults);

        let is_unknown = |name: &&String| {
            !blueprint.names().any(|known| known == *name) && !blueprint.broken.contains(name)
        };
        for name in options.load.keys().filter(is_unknown) {
            faults.add(
                Error::pipeline(format!("the pipeline has no buffer `{name}`"))
                    .suggest(name, blueprint.names()),
            );
        }
        Ok(blueprint)
    }

    fn declare_resources(&mut self, faults: &mut Faults) {
        let Blueprint { description, programs, shaders, resources, broken } = self;
        let built: Vec<Program> = programs.iter().flatten().cloned().collect();
        let interfaces = shaders.iter().flatten().map(|built| &built.shader.interface);
        let blocks: Vec<_> =
            interfaces.flat_map(|i| i.storage_blocks.iter().chain(&i.uniform_blocks)).collect();
        let all_built = built.len() == programs.len() && shaders.iter().all(Option::is_some);
        let buffers = description.buffers.iter().map(|member| (member, false));
        for (member, is_texture) in
            buffers.chain(description.textures.iter().map(|member| (member, true)))
        {
            let refuse = |why| {
                Err(Error::pipeline(format!("`{}` {why}", member.key)).at(&member.key_span, ""))
            };
            let spec = match is_texture {
                _ if resources.contains_key(&member.key) => {
                    refuse("is both a buffer and a texture")
                }
                _ if member.key.starts_with('<') => {
                    refuse("can't be a name, since it starts with `<`")
                }
                true => ResourceSpec::texture(&member.value, description, faults).map(Some),
                false => ResourceSpec::buffer(&member.value, &built, &blocks, all_built, faults),
            };
            match faults.keep(spec).flatten() {
                Some(spec) => drop(resources.insert(member.key.clone(), spec)),
                None => broken.push(member.key.clone()),
            }
        }
        for target in
            description.targets.iter().filter(|name| !broken.iter().any(|b| **b == ***name))
        {
            resources.entry(target.to_string()).or_insert_with(ResourceSpec::target);
        }
        let meshes = std::mem::take(&mut description.meshes.buffers);
        resources.extend(
            meshes.into_iter().map(|(name, array)| (name.to_string(), ResourceSpec::given(array))),
        );
    }

    /// Of the buffers and textures that users see.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.resources.keys().map(String::as_str).filter(|name| !name.starts_with('<'))
    }

    /// Changes with any edit to the pipeline or its programs, wherever the files lie.
    pub fn fingerprint(&self) -> String {
        let kernels = self.programs.iter().flatten().map(Program::expanded);
        let shaders = self.shaders.iter().flatten().flat_map(|built| &built.files);
        let mut hasher = blake3::Hasher::new();
        for text in kernels.chain(shaders.chain([&self.description.file]).map(|file| &*file.text)) {
            hasher.update(text.as_bytes());
        }
        hasher.finalize().to_string()
    }

    /// Every file that went into it, its resources' first contents aside.
    pub fn files(&self) -> Vec<PathBuf> {
        let kernels = self.programs.iter().flatten().flat_map(|program| program.source().files());
        let shaders = self.shaders.iter().flatten().flat_map(|built| &built.files);
        let texts = kernels
            .chain(shaders)
            .chain([&self.description.file])
            .filter_map(|file| file.path.clone());
        let mut files: Vec<_> =
            texts.chain(self.description.meshes.files.iter().cloned()).collect();
        files.sort();
        files.dedup();
        files
    }
}
