//! GLSL: what a shader declares, and its text in a form that every driver takes.

mod dialect;
mod globals;
#[cfg(test)]
mod tests;
mod writes;

pub(crate) use dialect::{Form, Output, TARGET_PREFIX, own_name};
pub(crate) use globals::{Global, Storage};

use super::lexer::{Kind, Lexer};
use super::mapped::MappedText;
use super::preprocess::{Preprocessed, preprocess};
use super::{Source, SourceOptions, log, markers};
use crate::error::{Error, ErrorKind, Result};
use crate::text::TextFile;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

/// The version that render passes need, and the one that brought compute shaders.
pub(crate) const RENDER_VERSION: u32 = 330;
pub(crate) const COMPUTE_VERSION: u32 = 430;
const TESSELLATION_VERSION: u32 = 400;

/// For passes with no vertex shader: one triangle that covers the target.
pub(crate) const DEFAULT_VERTEX_SHADER: &str = "#version 330 core
out vec2 v_texcoord;
void main() {
    v_texcoord = vec2((gl_VertexID & 1) * 2, gl_VertexID & 2);
    gl_Position = vec4(v_texcoord * 2.0 - 1.0, 0.0, 1.0);
}
";

/// What a shader is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Places each vertex of a render pass.
    Vertex,
    /// Decides how finely a patch is divided.
    TessControl,
    /// Places each vertex of a divided patch.
    TessEvaluation,
    /// Turns each primitive into any number of others.
    Geometry,
    /// Colours each pixel of a render pass.
    Fragment,
    /// Runs a compute pass.
    Compute,
}

impl Stage {
    /// What selects it in a file that holds several stages, with or without `_SHADER` after it.
    fn selector(self) -> &'static str {
        match self {
            Stage::Vertex => "VERTEX",
            Stage::TessControl => "TESS_CONTROL",
            Stage::TessEvaluation => "TESS_EVALUATION",
            Stage::Geometry => "GEOMETRY",
            Stage::Fragment => "FRAGMENT",
            Stage::Compute => "COMPUTE",
        }
    }
}

/// One shader, read to the end.
pub(crate) struct Glsl {
    /// The main file's name.
    pub name: String,
    pub stage: Stage,
    pub globals: Vec<Global>,
    text: MappedText,
    /// As a desktop version; `None` if it states none.
    version: Option<u32>,
    markers: markers::Seen,
    /// Lines that gpuloom has dealt with, and that the compiler must not see.
    spent_lines: Vec<Range<usize>>,
    /// Where the first line of code starts, after any `#extension`.
    code_start: usize,
    /// The names in its code, once macros are expanded.
    words: FxHashSet<Rc<str>>,
    /// Those that follow the name of a number's type, and so are declared.
    numeric_names: FxHashSet<Rc<str>>,
    /// Those that stand outside all brackets after a type, and so are declared for the whole shader.
    outer_names: FxHashSet<Rc<str>>,
    /// Old shaders may have a variable of the name of today's sampling function.
    names_a_texture: bool,
    /// Each `out` of `mainImage`. Shadertoy starts the colour at zero, and shaders count on it.
    color_qualifiers: Vec<Range<usize>>,
    /// How many of `gl_FragData` it uses.
    frag_data: usize,
}

impl Glsl {
    /// `compiles` says whether the driver takes a small shader, which settles `#if`s on its macros.
    pub fn read(source: &Source, stage: Stage, compiles: &dyn Fn(&str) -> bool) -> Result<Glsl> {
        let plain = Glsl::read_as_given(source, stage, compiles)?;
        if plain.has_entry() {
            return Ok(plain);
        }
        let selectors = [format!("{}_SHADER", stage.selector()), stage.selector().into()];
        match selectors.iter().find(|selector| plain.mentions().any(|name| name == **selector)) {
            Some(selector) => {
                Glsl::read_as_given(&source.clone().define(selector, 1), stage, compiles)
            }
            None => Ok(plain),
        }
    }

    fn read_as_given(
        source: &Source,
        stage: Stage,
        compiles: &dyn Fn(&str) -> bool,
    ) -> Result<Glsl> {
        let file = source.read().map_err(|error| error.with_kind(ErrorKind::Build))?;
        let setup = source.options.setup()?;
        if !setup.flags.is_empty() {
            let flags = &setup.flags;
            return Err(Error::build(format!("GLSL takes only -D, -U and -I, not `{flags}`")));
        }
        let version = directives(&file.text).0.unwrap_or(RENDER_VERSION);
        let holds = |condition: &&String| {
            !compiles(&format!(
                "#version {version}\n#if {condition}\n#error\n#endif\nvoid main() {{}}\n"
            ))
        };
        let Preprocessed { text, tokens, unfilled, code_lines, markers, .. } =
            preprocess(&file, &source.options, &setup, &|asked| {
                Ok(asked.iter().map(holds).collect())
            })?;
        if let Some(marker) = unfilled.first() {
            return Err(Error::build(format!("`{}` holds a marker that nothing fills", file.name))
                .within(&text, marker.clone())
                .help("an empty text fills it with nothing"));
        }

        let first = tokens.first().map_or(text.text().len(), |token| token.range.start);
        let code_start = code_lines.iter().copied().take_while(|&line| line <= first).last();
        let (version, spent_lines) = directives(text.text());
        let index = |at: &[super::lexer::Token]| match at {
            [name, _, index] if name.is("gl_FragData") => Some(index.text.parse().unwrap_or(0)),
            _ => None,
        };
        Ok(Glsl {
            name: file.name.clone(),
            stage,
            globals: globals::read(&tokens, &text, stage),
            version,
            markers,
            spent_lines,
            code_start: code_start.unwrap_or(first),
            words: tokens.iter().filter(|t| t.kind == Kind::Name).map(|t| t.text.clone()).collect(),
            numeric_names: tokens
                .windows(2)
                .filter(|t| is_numeric(&t[0].text))
                .map(|t| t[1].text.clone())
                .collect(),
            outer_names: (globals::depths(&tokens).zip(tokens.iter().skip(1)))
                .filter(|((before, depth), _)| *depth == 0 && is_numeric(&before.text))
                .map(|(_, name)| name.text.clone())
                .collect(),
            names_a_texture: tokens
                .array_windows()
                .any(|[name, next]| name.is("texture") && !next.is("(")),
            color_qualifiers: (tokens
                .windows(3)
                .filter(|t| t[0].is("mainImage") && t[2].is("out")))
            .map(|t| t[2].range.clone())
            .filter(|range| &text.text()[range.clone()] == "out")
            .collect(),
            frag_data: tokens
                .windows(3)
                .filter_map(index)
                .max()
                .map_or(0, |i: usize| i.min(15) + 1),
            text,
        })
    }

    /// A substitution must match a marker in one of a program's stages.
    pub fn check_substitutions(stages: &[Glsl], options: &SourceOptions) -> Result<()> {
        markers::check_all_used(
            options,
            &stages.iter().flat_map(|stage| stage.markers.clone()).collect(),
        )
    }

    pub fn uses(&self, word: &str) -> bool {
        self.words.contains(word)
    }

    fn declares(&self, name: &str) -> bool {
        self.numeric_names.contains(name)
    }

    /// The source with its includes and substitutions in place, skipped code included.
    pub fn text(&self) -> &str {
        self.text.text()
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<TextFile>> {
        self.text.files()
    }

    pub fn global(&self, name: &str) -> Option<&Global> {
        self.globals.iter().find(|global| global.name == name)
    }

    /// An input that it reads and the stage `before` doesn't give. Some drivers would make its value up.
    pub fn unfed_input(&self, before: &Glsl) -> Option<&Global> {
        let is_fed = |input: &Global| {
            let location = input.layout_number("location");
            let feeds = |out: &Global| {
                out.name == input.name
                    || location.is_some() && out.layout_number("location") == location
            };
            before.declared(Storage::Out).any(feeds)
        };
        self.declared(Storage::In)
            .find(|input| input.is_read && !input.name.starts_with("gl_") && !is_fed(input))
    }

    fn declared(&self, storage: Storage) -> impl Iterator<Item = &Global> {
        self.globals.iter().filter(move |global| global.storage == storage)
    }

    fn counters(&self) -> impl Iterator<Item = &Global> {
        self.declared(Storage::Uniform).filter(|global| global.type_name == "atomic_uint")
    }

    /// Every name in its text, skipped code included, and every binding's number.
    pub fn mentions(&self) -> impl Iterator<Item = String> {
        let names =
            super::lexer::tokens(self.text()).into_iter().filter(|token| token.kind == Kind::Name);
        names
            .map(|name| name.text)
            .collect::<FxHashSet<_>>()
            .into_iter()
            .map(|name| name.to_string())
            .chain(
                self.globals.iter().filter_map(|g| Some(g.layout_number("binding")?.to_string())),
            )
    }

    /// Locations in order for a vertex shader's inputs, unless it states some.
    pub fn input_locations(&self) -> Vec<(&str, u32)> {
        let inputs = || {
            self.globals.iter().filter(|g| self.stage == Stage::Vertex && g.storage == Storage::In)
        };
        let is_simple = |input: &Global| {
            input.layout.is_empty()
                && input.array_len.is_none()
                && !input.type_name.starts_with(['m', 'd'])
        };
        inputs().filter(|_| inputs().all(is_simple)).map(|input| &*input.name).zip(0..16).collect()
    }

    /// The least version that it can be compiled as.
    pub fn least_version(&self) -> u32 {
        let stores = |global: &Global| {
            global.storage == Storage::Buffer || global.type_name.ends_with("image2D")
        };
        let least = match self.stage {
            Stage::Compute => COMPUTE_VERSION,
            _ if self.counters().next().is_some() => COMPUTE_VERSION,
            _ if self.version.is_none() && self.globals.iter().any(stores) => COMPUTE_VERSION,
            Stage::TessControl | Stage::TessEvaluation => TESSELLATION_VERSION,
            _ => RENDER_VERSION,
        };
        self.version.unwrap_or(least).max(least)
    }

    /// The versions to try on a driver that has `newest`. A shader that states none may use
    /// today's functions, or names that have since become keywords.
    pub fn versions(&self, newest: u32) -> Vec<u32> {
        let least = self.least_version();
        let more = (self.version.is_none() && newest > least).then_some(newest);
        [least].into_iter().chain(more).collect()
    }
}

/// A shader's text for the compiler.
pub(crate) struct Adapted {
    name: String,
    text: MappedText,
}

impl Adapted {
    /// Some compilers refuse what is not ASCII, even in a comment.
    pub fn text(&self) -> String {
        self.text
            .text()
            .bytes()
            .map(|b| if b.is_ascii() && b != 0 { b as char } else { ' ' })
            .collect()
    }

    pub fn diagnose(&self, log: &str) -> Error {
        log::diagnose(&self.text, &self.name, log)
    }
}

fn is_numeric(word: &str) -> bool {
    let stem = word.trim_end_matches(['2', '3', '4']);
    ["float", "int", "uint", "bool", "vec", "ivec", "uvec", "bvec", "mat"].contains(&stem)
}

/// The desktop version that `text` asks for, and the lines that [`Glsl::spent_lines`] holds.
fn directives(text: &str) -> (Option<u32>, Vec<Range<usize>>) {
    let (mut version, mut spent) = (None, Vec::new());
    for line in Lexer::new(text) {
        let words: Vec<&str> = line.tokens.iter().take(4).map(|token| &*token.text).collect();
        match words[..] {
            ["#", "version", number, ..] => {
                version = version.or(number.parse().ok().map(|number: u32| match number {
                    310 => COMPUTE_VERSION,
                    320 => 450,
                    _ => number.max(RENDER_VERSION),
                }));
            }
            ["#", "line", ..] => {}
            ["#", "extension", name, ..] if DONE_HERE.contains(&name) => {}
            _ => continue,
        }
        spent.push(line.range);
    }
    (version, spent)
}

/// Extensions for `#include`, and those of WebGL that desktop GLSL has built in.
const DONE_HERE: [&str; 8] = [
    "GL_GOOGLE_include_directive",
    "GL_GOOGLE_cpp_style_line_directive",
    "GL_ARB_shading_language_include",
    "GL_OES_standard_derivatives",
    "GL_EXT_shader_texture_lod",
    "GL_EXT_draw_buffers",
    "GL_EXT_frag_depth",
    "GL_OES_texture_3D",
];
