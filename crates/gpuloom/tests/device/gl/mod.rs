//! Pipelines with OpenGL passes.

mod blocks;
mod checked;
mod checkpoints;
mod dialects;
mod drawing;
mod examples;
mod files;
mod live;
mod mixing;
mod samplers;
mod stages;
mod textures;

use gpuloom::{Element, Pipeline, Result};
use std::path::PathBuf;
use tempfile::TempDir;

/// Adds 1 to what its sampler has at the same texel.
const ADD_ONE: (&str, &str) = (
    "add.frag",
    "uniform sampler2D from; out vec4 c; void main() { c = texelFetch(from, ivec2(gl_FragCoord), 0) + 1.0; }",
);
const FLAT: (&str, &str) =
    ("flat.frag", "uniform vec4 color = vec4(1); out vec4 c; void main() { c = color; }");

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// In `json`, `DRAW`, `GL` and `CL` stand for a pass's type and the key `program`.
    fn describe(&self, json: &str) {
        let types = [("DRAW ", "render"), ("GL ", "compute_gl"), ("CL ", "compute_cl")];
        let spell = |json: String, (short, name)| {
            json.replace(short, &format!("type: \"{name}\", program: "))
        };
        self.write("p.json", types.into_iter().fold(json.into(), spell));
    }

    fn build(&self, json: &str) -> Result<Pipeline> {
        self.describe(json);
        Pipeline::new(self.path("p.json"))
    }

    #[track_caller]
    fn run(&self, frames: u64, json: &str) -> Pipeline {
        let mut pipeline = self.build(json).unwrap();
        pipeline.run(frames).unwrap();
        pipeline
    }
}

fn read<T: Element>(pipeline: &mut Pipeline, name: &str) -> Vec<T> {
    pipeline.download(name).unwrap().to_vec().unwrap()
}

/// One channel of an RGBA texture.
fn channel(pipeline: &mut Pipeline, name: &str, index: usize) -> Vec<f32> {
    read::<[f32; 4]>(pipeline, name).iter().map(|texel| texel[index]).collect()
}
