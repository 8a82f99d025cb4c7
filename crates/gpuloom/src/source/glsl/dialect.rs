//! Puts a shader of any dialect into core GLSL, and a fragment shader into a compute shader.
//!
//! The user's code stays as it is. Macros before it rename what has changed, and where its outputs
//! must be handled they become plain variables, which a new `main` stores.

use super::{Adapted, COMPUTE_VERSION, Global, Glsl, Stage, Storage};
use crate::source::Texel;
use crate::source::mapped::MappedText;
use crate::text::Span;
use std::fmt::Write;
use std::ops::Range;

/// Goes before a name of the user's that the target version keeps for itself.
const OWN_PREFIX: &str = "gpuloom_own_";
/// The images of [`Form::Compute`], each bound at its target's index.
pub(crate) const TARGET_PREFIX: &str = "gpuloom_target_";

const SHADERTOY_UNIFORMS: [(&str, &str); 13] = [
    ("iResolution", "vec3"),
    ("iTime", "float"),
    ("iTimeDelta", "float"),
    ("iFrameRate", "float"),
    ("iFrame", "int"),
    ("iStep", "int"),
    ("iMouse", "vec4"),
    ("iViewProjection", "mat4"),
    ("iChannelResolution", "vec3[4]"),
    ("iChannel0", "sampler2D"),
    ("iChannel1", "sampler2D"),
    ("iChannel2", "sampler2D"),
    ("iChannel3", "sampler2D"),
];
const RENAMED_FUNCTIONS: [(&str, &str); 13] = [
    ("texture1D", "texture"),
    ("texture2DRect", "texture"),
    ("texture2DArray", "texture"),
    ("texture3D", "texture"),
    ("texture3DLod", "textureLod"),
    ("textureCube", "texture"),
    ("textureCubeLod", "textureLod"),
    ("textureCubeLodEXT", "textureLod"),
    ("texture2DLod", "textureLod"),
    ("texture2DLodEXT", "textureLod"),
    ("texture2DGradEXT", "textureGrad"),
    ("texture2DProj", "textureProj"),
    ("texture2DProjLod", "textureProjLod"),
];
/// For atomic counters that have become members of blocks.
const COUNTER_MACROS: &str = "#define atomic_uint uint
#define atomicCounter(c) atomicAdd(c, 0u)
#define atomicCounterIncrement(c) atomicAdd(c, 1u)
#define atomicCounterDecrement(c) (atomicAdd(c, ~0u) - 1u)
#define atomicCounterAdd atomicAdd
";
/// Ordinary names in GLSL 3.30, and keywords by 4.30.
const NEWER_KEYWORDS: [&str; 7] =
    ["sample", "patch", "precise", "buffer", "shared", "resource", "restrict"];
/// The same of GLSL 1.20 and 3.30.
const OLDER_KEYWORDS: [&str; 8] =
    ["smooth", "flat", "noperspective", "case", "common", "partition", "active", "filter"];
/// Shadertoy's other inputs. No result depends on the clock, so it is always 1 January 2000.
const SHADERTOY_VARIABLES: [(&str, &str, &str); 4] = [
    ("iGlobalTime", "float", "iTime"),
    ("iDate", "vec4", "vec4(2000.0, 0.0, 1.0, iTime)"),
    ("iChannelTime", "float[4]", "float[4](iTime, iTime, iTime, iTime)"),
    ("iSampleRate", "const float", "44100.0"),
];
/// The starts of the names that have a meaning only in a fragment shader.
const FRAGMENT_WORDS: [&str; 9] = [
    "discard",
    "dFdx",
    "dFdy",
    "fwidth",
    "interpolateAt",
    "textureQueryLod",
    "origin_upper_left",
    "pixel_center_integer",
    "early_fragment_tests",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// For its own stage.
    Plain,
    /// A fragment shader as a compute shader, for a pass with this many targets.
    Compute { targets: usize },
}

impl Form {
    /// The side of a work-group of [`Form::Compute`].
    pub const GROUP_SIDE: u32 = 16;
}

/// What a fragment shader gives to one target.
#[derive(Debug, Clone)]
pub(crate) struct Output {
    pub location: usize,
    pub texel: Texel,
    pub span: Option<Span>,
    /// The shader has no output of its own, and this is its depth.
    pub is_depth: bool,
    variable: String,
    lanes: usize,
}

/// The name that the user wrote, for one that the driver reports.
pub(crate) fn own_name(reported: &str) -> String {
    reported.replace(OWN_PREFIX, "")
}

impl Glsl {
    fn is_shadertoy(&self) -> bool {
        self.stage == Stage::Fragment && self.uses("mainImage") && !self.uses("main")
    }

    pub fn has_entry(&self) -> bool {
        self.uses("main") || self.is_shadertoy()
    }

    /// NVIDIA's compiler lets a shader declare `gl_FragColor` as an output of its own.
    fn own_outputs(&self) -> impl Iterator<Item = &Global> {
        let is_own = |out: &&Global| !out.name.starts_with("gl_") || out.name == "gl_FragColor";
        self.declared(Storage::Out).filter(is_own)
    }

    fn implies_color(&self) -> bool {
        self.is_shadertoy() || self.uses("gl_FragColor") && self.global("gl_FragColor").is_none()
    }

    fn gives_only_depth(&self) -> bool {
        let has_color = self.frag_data > 0 || self.implies_color();
        self.stage == Stage::Fragment && !has_color && self.own_outputs().next().is_none()
    }

    /// How many outputs it writes without declaring them.
    fn implied_outputs(&self) -> usize {
        self.frag_data.max((self.implies_color() || self.gives_only_depth()).into())
    }

    /// A fragment shader's outputs. Those with no location take the free ones, in order.
    pub fn outputs(&self) -> Vec<Output> {
        let implied = |location| Output {
            location,
            texel: Texel::Float,
            span: None,
            is_depth: self.gives_only_depth(),
            variable: format!("gpuloom_colors[{location}]"),
            lanes: 4,
        };
        let mut outputs: Vec<_> = (0..self.implied_outputs()).map(implied).collect();
        let mut declared: Vec<_> = self.own_outputs().collect();
        declared.sort_by_key(|out| out.layout_number("location").is_none());
        for out in declared.into_iter().take(64) {
            let is_free = |location: &usize| outputs.iter().all(|o| o.location != *location);
            let first = out.layout_number("location").map(|location| location as usize);
            let first = first.or_else(|| (0..).find(is_free)).unwrap_or(0);
            outputs.extend((0..out.array_len.unwrap_or(1).clamp(1, 16)).map(|index| Output {
                location: first + index,
                texel: match out.type_name.as_bytes().first() {
                    Some(b'i') => Texel::Signed,
                    Some(b'u') => Texel::Unsigned,
                    _ => Texel::Float,
                },
                span: Some(out.span.clone()),
                is_depth: false,
                variable:
                    out.array_len.map_or(out.name.clone(), |_| format!("{}[{index}]", out.name)),
                lanes: out.type_name.chars().last().and_then(|c| c.to_digit(5)).unwrap_or(1)
                    as usize,
            }));
        }
        outputs
    }

    fn takes_texcoord(&self) -> bool {
        self.global("v_texcoord").is_some_and(|global| global.storage == Storage::In)
    }

    fn can_take_over_outputs(&self) -> bool {
        let is_plain = |out: &Global| out.qualifiers.is_some() && out.array_len != Some(0);
        self.declared(Storage::Out).all(is_plain) && !self.uses("invariant")
    }

    /// What keeps a fragment shader's meaning from being the same in [`Form::Compute`].
    pub fn why_not_compute(&self) -> Option<String> {
        let is_particular = |word: &&str| {
            FRAGMENT_WORDS.iter().any(|start| word.starts_with(start))
                || word.starts_with("gl_")
                    && !["gl_FragCoord", "gl_FragColor", "gl_FragData"].contains(word)
        };
        if let Some(word) = self.words.iter().map(|word| &**word).filter(is_particular).min() {
            Some(format!("it uses `{word}`"))
        } else if self.text().contains("__VERSION__") {
            Some("it uses `__VERSION__`".into())
        } else if self.globals.iter().any(|g| g.may_write || g.type_name.contains("image"))
            || self.uses("atomic_uint")
        {
            Some("it uses images, or writes a buffer".into())
        } else if !self.can_take_over_outputs()
            || self.declared(Storage::In).any(|g| g.qualifiers.is_none())
        {
            Some("macros declare its inputs or outputs".into())
        } else {
            None
        }
    }

    /// Its text as GLSL of `version`, or of what `form` needs if that is more.
    pub fn adapt(&self, version: u32, form: Form) -> Adapted {
        let is_compute = form != Form::Plain;
        let outputs = if self.stage == Stage::Fragment { self.outputs() } else { Vec::new() };
        let unplaced =
            self.declared(Storage::Out).any(|out| out.layout_number("location").is_none());
        // Drivers differ in what they put in missing channels, and in the locations they choose.
        let is_open = outputs.iter().any(|out| out.lanes < 4) || unplaced && outputs.len() > 1;
        let takes_over = self.stage == Stage::Fragment
            && (is_compute
                || self.implied_outputs() > 0
                || is_open && self.can_take_over_outputs());

        let is_taken = |global: &&Global| match global.storage {
            Storage::Out => takes_over && self.own_outputs().any(|out| out.name == global.name),
            Storage::In => is_compute,
            _ => false,
        };
        let qualifiers = self.globals.iter().filter(is_taken).filter_map(|g| g.qualifiers.clone());
        let mut edits: Vec<(Range<usize>, String)> =
            qualifiers.chain(self.spent_lines.clone()).map(|cut| (cut, String::new())).collect();
        edits.push((self.code_start..self.code_start, self.header(version, form, takes_over)));
        let toy_colors = self.color_qualifiers.iter().filter(|_| self.is_shadertoy());
        edits.extend(toy_colors.map(|out| (out.clone(), "inout".into())));
        edits.extend(self.counters_as_blocks());
        edits.sort_by_key(|(range, _)| (range.start, range.end));

        let mut text = MappedText::default();
        let version = if is_compute { version.max(COMPUTE_VERSION) } else { version };
        text.push_own(&format!("#version {version} core\n"));
        let mut copied = 0;
        for (range, replacement) in edits {
            text.extend_from(&self.text, copied..range.start.max(copied));
            text.push_own(&replacement);
            copied = copied.max(range.end);
        }
        text.extend_from(&self.text, copied..self.text().len());
        if takes_over {
            text.push_own(&self.footer(&outputs, form));
        }
        Adapted { name: self.name.clone(), text }
    }

    /// Edits that make a storage block of each declaration of atomic counters, named as its first.
    fn counters_as_blocks(&self) -> Vec<(Range<usize>, String)> {
        let mut counters: Vec<_> = self.counters().collect();
        counters.dedup_by_key(|counter| counter.end);
        let edits = |counter: &Global| {
            let opening = format!("layout(std430) buffer {OWN_PREFIX}{} {{ ", counter.name);
            Some([(counter.qualifiers.clone()?, opening), (counter.end..counter.end, "; }".into())])
        };
        counters.into_iter().filter_map(edits).flatten().collect()
    }

    fn header(&self, version: u32, form: Form, takes_over: bool) -> String {
        let mut text = String::new();
        if self.names_a_texture {
            text += "vec4 gpuloom_texture(sampler2D s, vec2 p) { return texture(s, p); }\n";
            text +=
                "vec4 gpuloom_texture(sampler2D s, vec2 p, float bias) { return texture(s, p); }\n";
        }
        if self.is_shadertoy() {
            let lacks =
                |name: &str| self.global(name).is_none() && !self.outer_names.contains(name);
            let mut variables = String::new();
            for (name, type_name, value) in SHADERTOY_VARIABLES {
                if self.uses(name) && lacks(name) {
                    let _ = writeln!(variables, "{type_name} {name} = {value};");
                }
            }
            for (name, type_name) in SHADERTOY_UNIFORMS {
                if (self.uses(name) || variables.contains(name)) && lacks(name) {
                    let _ = writeln!(text, "uniform {type_name} {name};");
                }
            }
            text += &variables;
        }
        if let count @ 1.. = self.implied_outputs() {
            let _ = writeln!(text, "vec4 gpuloom_colors[{count}];");
        }
        if self.counters().next().is_some() {
            text += COUNTER_MACROS;
        }
        let mut rename = |old: &str, new: &str| {
            if self.uses(old) {
                let _ = writeln!(text, "#define {old} {new}");
            }
        };
        rename("attribute", "in");
        rename("varying", if self.stage == Stage::Vertex { "out" } else { "in" });
        let is_declared = self.global("gl_FragColor").is_some();
        rename("gl_FragColor", if is_declared { "gpuloom_color" } else { "gpuloom_colors[0]" });
        rename("gl_FragDepthEXT", "gl_FragDepth");
        rename("gl_FragData", "gpuloom_colors");
        rename("texture2D", if self.names_a_texture { "gpuloom_texture" } else { "texture" });
        // Today's shaders may give these names to samplers, or to functions of their own.
        let is_free = |name: &str| self.global(name).is_none() && !self.declares(name);
        RENAMED_FUNCTIONS
            .iter()
            .filter(|(old, _)| is_free(old))
            .for_each(|(old, new)| rename(old, new));
        let grows_older = form != Form::Plain && version < 400;
        let own_words = (NEWER_KEYWORDS.iter().filter(|word| grows_older || self.declares(word)))
            .chain(OLDER_KEYWORDS.iter().filter(|word| self.declares(word)));
        for word in own_words.chain(self.names_a_texture.then_some(&"texture")) {
            rename(word, &format!("{OWN_PREFIX}{word}"));
        }
        if takes_over {
            rename("main", "gpuloom_main");
        }
        if form != Form::Plain {
            // Not variables, since a global's initialiser may read them before `main` runs.
            text += "#define gl_FragCoord vec4(vec2(gl_GlobalInvocationID.xy) + 0.5, 0.5, 1.0)\n";
            if self.takes_texcoord() {
                // Its declaration becomes this function's.
                text += "#define v_texcoord gpuloom_texcoord()\n";
            }
        }
        text
    }

    /// The new `main`. Outputs start as zero, and missing channels are (0, 0, 0, 1)'s.
    fn footer(&self, outputs: &[Output], form: Form) -> String {
        let (mut declare, mut before, mut after) = (String::new(), String::new(), String::new());
        if form != Form::Plain {
            let side = Form::GROUP_SIDE;
            let _ = writeln!(declare, "layout(local_size_x = {side}, local_size_y = {side}) in;");
            // Some drivers have no `imageSize` for an image that states no format.
            let size = format!("{TARGET_PREFIX}size");
            let _ = writeln!(declare, "uniform ivec2 {size};");
            before = format!(
                "    ivec2 gpuloom_at = ivec2(gl_GlobalInvocationID.xy);
    if (gpuloom_at.x >= {size}.x || gpuloom_at.y >= {size}.y) return;\n"
            );
            if self.takes_texcoord() {
                let _ = writeln!(
                    declare,
                    "vec2 v_texcoord {{ return gl_FragCoord.xy / vec2({size}); }}"
                );
            }
        }
        for Output { location, texel, variable, lanes, .. } in outputs {
            let (prefix, scalar) = match texel {
                Texel::Float => ("", "float"),
                Texel::Signed => ("i", "int"),
                Texel::Unsigned => ("u", "uint"),
            };
            let zero = if *lanes == 1 { scalar.into() } else { format!("{prefix}vec{lanes}") };
            let _ = writeln!(before, "    {variable} = {zero}(0);");
            let rest = [", 0, 0, 1", ", 0, 1", ", 1", ""][(*lanes).clamp(1, 4) - 1];
            let (value, target) =
                (format!("{prefix}vec4({variable}{rest})"), format!("{TARGET_PREFIX}{location}"));
            match form {
                Form::Plain => {
                    let _ = writeln!(
                        declare,
                        "layout(location = {location}) out {prefix}vec4 {target};"
                    );
                    let _ = writeln!(after, "    {target} = {value};");
                }
                Form::Compute { targets } if *location < targets => {
                    let image = format!("writeonly uniform {prefix}image2D {target}");
                    let _ = writeln!(declare, "layout(binding = {location}) {image};");
                    let _ = writeln!(after, "    imageStore({target}, gpuloom_at, {value});");
                }
                Form::Compute { .. } => {}
            }
        }
        let entry = match self.is_shadertoy() {
            true => "mainImage(gpuloom_colors[0], gl_FragCoord.xy)",
            false if !self.gives_only_depth() => "gpuloom_main()",
            false if self.uses("gl_FragDepth") || self.uses("gl_FragDepthEXT") => {
                "gpuloom_main(); gpuloom_colors[0] = vec4(vec3(gl_FragDepth), 1)"
            }
            false => "gpuloom_main(); gpuloom_colors[0] = vec4(vec3(gl_FragCoord.z), 1)",
        };
        format!("#undef main\n{declare}void main() {{\n{before}    {entry};\n{after}}}\n")
    }
}
