//! The sources that a pipeline's passes name.

use super::folders::Folders;
use super::json::{Fields, Json, Node};
use crate::data::Value;
use crate::engine::ShaderSource;
use crate::error::{ErrorKind, Result};
use crate::source::glsl::Stage;
use crate::source::{Library, Snippet, Source, SourceOptions};
use crate::text::Span;
use indexmap::IndexMap;

/// The keys of a pass that [`Sources::add`] reads.
pub(super) const KEYS: [&str; 8] =
    ["program", "macros", "functions", "files", "defines", "include", "options", "library"];

/// The keys of the stages between a vertex and a fragment shader, in order.
pub(super) const STAGES: [(&str, Stage); 3] = [
    ("tess_control", Stage::TessControl),
    ("tess_evaluation", Stage::TessEvaluation),
    ("geometry", Stage::Geometry),
];

/// Each distinct file and set of options once, by a text that tells them apart.
#[derive(Default)]
pub(super) struct Sources {
    kernels: IndexMap<String, Source>,
    /// With the first pass that has it, and a label for that.
    shaders: IndexMap<String, (ShaderSource, (Span, String))>,
}

impl Sources {
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = &Source> {
        self.kernels.values()
    }

    pub fn shaders(&self) -> impl ExactSizeIterator<Item = &(ShaderSource, (Span, String))> {
        self.shaders.values()
    }

    /// Returns the index of the pass's source.
    pub fn add(&mut self, pass: &Fields, folders: &Folders) -> Result<usize> {
        let spelt = spelt(pass);
        if let Some(index) = self.kernels.get_index_of(&spelt) {
            return Ok(index);
        }
        let source =
            Source::from(folders.find(pass.need("program")?)?).with(options(pass, folders)?);
        Ok(self.kernels.insert_full(spelt, source).0)
    }

    /// Returns the index of the pass's shaders.
    pub fn add_shader(
        &mut self,
        pass: &Fields,
        folders: &Folders,
        is_compute: bool,
        plain_targets: Option<usize>,
    ) -> Result<usize> {
        let spelt = format!("{} {is_compute} {plain_targets:?}", spelt(pass));
        if let Some(index) = self.shaders.get_index_of(&spelt) {
            return Ok(index);
        }
        let options = options(pass, folders)?;
        let read = |name| folders.find(name).map(|path| Source::from(path).with(options.clone()));
        let (main, vertex) =
            (read(pass.need("program")?)?, pass.get("vertex").map(read).transpose()?);
        let label = pass.get("name").map_or(Ok("in this pass".into()), |name| {
            name.text().map(|name| format!("in pass `{name}`"))
        })?;
        let between = STAGES.iter().filter_map(|&(key, stage)| Some((pass.get(key)?, stage)));
        let between =
            between.map(|(name, stage)| Ok((read(name)?, stage))).collect::<Result<_>>()?;
        let source = ShaderSource { main, is_compute, vertex, between, plain_targets };
        Ok(self.shaders.insert_full(spelt, (source, (pass.node.span.clone(), label))).0)
    }
}

fn spelt(pass: &Fields) -> String {
    KEYS.iter()
        .chain(&["vertex"])
        .chain(STAGES.iter().map(|(key, _)| key))
        .map(|key| pass.get(key).map_or("", |node| node.span.text()))
        .collect::<Vec<_>>()
        .join("\0")
}

fn options(pass: &Fields, folders: &Folders) -> Result<SourceOptions> {
    let library = pass.get("library").map(|name| Library::new(folders.find(name)?)).transpose()?;
    let library = library.unwrap_or_default();
    let each = |key, read: &dyn Fn(&Node) -> Result<Snippet>| -> Result<IndexMap<_, _>> {
        pass.entries(key)?
            .iter()
            .map(|member| Ok((member.key.clone(), read(&member.value)?)))
            .collect()
    };
    let folder = |node: &Node| Ok(folders.base.join(node.text()?));
    let own_folders = pass.get("include").map_or(&[][..], Node::one_or_more).iter().map(folder);
    let files = pass.entries("files")?.iter().map(|m| Ok((m.key.clone(), folders.find(&m.value)?)));
    Ok(SourceOptions {
        macros: each("macros", &|node| snippet(node, &library, &library.macros))?,
        functions: each("functions", &|node| snippet(node, &library, &library.functions))?,
        defines: each("defines", &define)?,
        files: files.collect::<Result<_>>()?,
        include: own_folders
            .chain(folders.include.iter().cloned().map(Ok))
            .collect::<Result<_>>()?,
        options: pass.get("options").map_or(Ok(""), Node::text)?.into(),
    })
}

/// `own` are the library's blocks of the marker's own kind, which come first.
fn snippet(node: &Node, library: &Library, own: &IndexMap<String, Snippet>) -> Result<Snippet> {
    let text = node.text()?;
    let snippet = own.get(text).cloned().map_or_else(|| library.block_or_text(text), Ok);
    let snippet =
        snippet.map_err(|error| error.with_kind(ErrorKind::Pipeline).at(&node.span, ""))?;
    // Without escapes the text stands in the file as it is, and errors can point there.
    let between_quotes = node.span.slice(1..node.span.range.len() - 1);
    Ok(if between_quotes.text() == snippet.text() { Snippet(between_quotes) } else { snippet })
}

fn define(node: &Node) -> Result<Snippet> {
    match &node.json {
        Json::Text(text) => Ok(text.as_str().into()),
        Json::Bool(flag) => Ok((*flag).into()),
        Json::Number(Value::Int(number)) => Ok((*number).into()),
        Json::Number(Value::Float(number)) => Ok((*number).into()),
        Json::Null => Ok("".into()),
        _ => Err(node.expected("text or a number")),
    }
}
