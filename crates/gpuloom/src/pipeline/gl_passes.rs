//! `render` and `compute_gl` passes, as the file has them.

use super::json::{Fields, Json, Member, Node};
use super::meshes;
use super::passes::Reader;
use crate::error::{Error, ErrorKind, Result, choose};
use crate::plan::Name;
use crate::plan::gl::{Blend, Mode, Raster};

const SHARED_KEYS: [&str; 6] = ["inputs", "images", "ssbos", "ubos", "uniforms", "defaults"];
const RENDER_KEYS: [&str; 9] = [
    "vertex",
    "tess_control",
    "tess_evaluation",
    "geometry",
    "output",
    "clear",
    "blend",
    "depth",
    "draw",
];
const DRAW_KEYS: [&str; 8] =
    ["mode", "patch", "count", "attributes", "indices", "mesh", "instances", "per_instance"];
/// What every driver with tessellation takes.
const LARGEST_PATCH: u8 = 32;

pub(super) fn keys(is_compute: bool) -> Vec<&'static str> {
    [&SHARED_KEYS[..], if is_compute { &["dispatch"][..] } else { &RENDER_KEYS }].concat()
}

pub(super) struct GlPass {
    pub source: usize,
    pub inputs: Vec<Member>,
    pub images: Vec<Member>,
    pub ssbos: Vec<Member>,
    pub ubos: Vec<Member>,
    pub uniforms: Vec<Member>,
    pub defaults: Vec<Member>,
    /// Files in the short form name things that their shaders lack.
    pub is_lenient: bool,
    pub work: WorkSpec,
}

pub(super) enum WorkSpec {
    Dispatch(Node),
    Draw { targets: Vec<Name>, raster: Raster, geometry: Box<Geometry> },
}

pub(super) enum Geometry {
    /// With the buffer of corners, for a vertex shader of the user's.
    WholeTarget(Option<Name>),
    Given(Draw),
}

pub(super) struct Draw {
    pub count: Option<Node>,
    pub instances: Option<Node>,
    pub attributes: Vec<Member>,
    pub per_instance: Vec<Member>,
    pub indices: Option<Name>,
    /// Its buffer of vertices.
    pub mesh: Option<Name>,
}

impl Reader<'_> {
    pub(super) fn gl_pass(
        &mut self,
        fields: &Fields,
        is_compute: bool,
        is_lenient: bool,
    ) -> Result<GlPass> {
        let work = match is_compute {
            true => WorkSpec::Dispatch(fields.need("dispatch")?.clone()),
            false => self.render(fields)?,
        };
        let plain_targets = match &work {
            WorkSpec::Draw { targets, raster, .. } if fields.get("vertex").is_none() => {
                (raster.blend.is_none() && !raster.tests_depth).then_some(targets.len())
            }
            _ => None,
        };
        let entries = |key| fields.entries(key).map(<[Member]>::to_vec);
        Ok(GlPass {
            source: self.sources.add_shader(fields, self.folders, is_compute, plain_targets)?,
            inputs: match fields.get("inputs").map(Node::list) {
                Some(Ok(channels)) => channels.iter().enumerate().map(channel).collect(),
                _ => entries("inputs")?,
            },
            images: entries("images")?,
            ssbos: entries("ssbos")?,
            ubos: entries("ubos")?,
            // A list only says which parameters are used, and those are found by name anyway.
            uniforms: match fields.get("uniforms").map(Node::list) {
                Some(Ok(names)) => {
                    names.iter().try_for_each(|name| name.text().map(drop)).map(|()| Vec::new())?
                }
                _ => entries("uniforms")?,
            },
            defaults: entries("defaults")?,
            is_lenient,
            work,
        })
    }

    fn render(&mut self, fields: &Fields) -> Result<WorkSpec> {
        let output = fields.need("output")?;
        let targets: Vec<Name> = output
            .one_or_more()
            .iter()
            .map(|name| name.text().map(Name::from))
            .collect::<Result<_>>()?;
        if targets.is_empty() {
            return Err(output.expected("one or more textures"));
        }
        for (key, needed) in [
            ("geometry", "vertex"),
            ("tess_evaluation", "vertex"),
            ("tess_control", "tess_evaluation"),
        ] {
            if let (Some(stage), None) = (fields.get(key), fields.get(needed)) {
                return Err(Error::pipeline(format!(
                    "a pass with `{key}` needs a `{needed}` shader"
                ))
                .at(&stage.span, ""));
            }
        }
        self.targets.extend(targets.iter().cloned());
        let (mode, geometry) = match (fields.get("draw"), fields.get("vertex")) {
            (None, None) => (Mode::Triangles, Geometry::WholeTarget(None)),
            (None, Some(_)) => {
                (Mode::TriangleStrip, Geometry::WholeTarget(Some(self.meshes.corners()?)))
            }
            (Some(draw), Some(_)) => self.draw(draw)?,
            (Some(draw), None) => {
                return Err(Error::pipeline("a pass with `draw` needs a `vertex` shader")
                    .at(&draw.span, ""));
            }
        };
        let blends = [("alpha", Some(Blend::Alpha)), ("add", Some(Blend::Add)), ("none", None)];
        let raster = Raster {
            mode,
            clear: fields.get("clear").map(color).transpose()?,
            blend: fields
                .get("blend")
                .map_or(Ok(None), |blend| word("there is no blend", blend, &blends))?,
            tests_depth: fields.get("depth").map_or(Ok(false), Node::flag)?,
        };
        Ok(WorkSpec::Draw { targets, raster, geometry: geometry.into() })
    }

    fn draw(&mut self, node: &Node) -> Result<(Mode, Geometry)> {
        let fields = node.fields("a `draw`", &DRAW_KEYS, self.faults)?;
        let (mesh, indices) = match (fields.get("mesh"), fields.get("indices")) {
            (Some(_), Some(indices)) => {
                return Err(Error::pipeline("a `mesh` has its own indices").at(&indices.span, ""));
            }
            (Some(mesh), None) => {
                self.meshes.add(mesh, self.folders).map(|(a, b)| (Some(a), Some(b)))?
            }
            (None, indices) => (None, indices.map(|name| name.text().map(Name::from)).transpose()?),
        };
        let usual = if indices.is_some() { Mode::Triangles } else { Mode::Points };
        let mode = match (fields.get("mode"), fields.get("patch")) {
            (None, None) => usual,
            (Some(mode), None) => word("there is no mode", mode, &Mode::NAMED)?,
            (None, Some(patch)) => patches(patch)?,
            (Some(mode), Some(_)) => {
                return Err(
                    Error::pipeline("a `draw` with `patch` has no `mode`").at(&mode.span, "")
                );
            }
        };
        let draw = Draw {
            count: fields.get("count").cloned(),
            instances: fields.get("instances").cloned(),
            attributes: fields.entries("attributes")?.to_vec(),
            per_instance: fields.entries("per_instance")?.to_vec(),
            indices,
            mesh,
        };
        Ok((mode, Geometry::Given(draw)))
    }
}

impl Draw {
    /// Where in a mesh's vertices the input `name` is, if they have it.
    pub fn in_mesh(&self, name: &str) -> Option<(&Name, usize, usize)> {
        let (_, offset, width) = meshes::INPUTS.into_iter().find(|input| input.0 == name)?;
        Some((self.mesh.as_ref()?, offset, width))
    }
}

fn patches(node: &Node) -> Result<Mode> {
    let asked = node.number()?;
    let vertices = (1..=LARGEST_PATCH).find(|&count| f64::from(count) == asked);
    vertices
        .map(Mode::Patches)
        .ok_or_else(|| node.expected(&format!("1 to {LARGEST_PATCH} vertices")))
}

fn channel((index, texture): (usize, &Node)) -> Member {
    Member {
        key: format!("iChannel{index}"),
        key_span: texture.span.clone(),
        value: texture.clone(),
    }
}

fn word<T: Copy>(refusal: &str, node: &Node, choices: &[(&str, T)]) -> Result<T> {
    choose(refusal, &node.text()?.to_ascii_lowercase(), choices)
        .map_err(|error| error.with_kind(ErrorKind::Pipeline).at(&node.span, ""))
}

/// A number is that in every channel; a short list is completed as GLSL completes a texel.
fn color(node: &Node) -> Result<[f64; 4]> {
    let mut color = [0.0, 0.0, 0.0, 1.0];
    match &node.json {
        Json::Number(_) => color.fill(node.number()?),
        Json::List(items) if (1..=4).contains(&items.len()) => {
            color
                .iter_mut()
                .zip(items)
                .try_for_each(|(channel, item)| item.number().map(|n| *channel = n))?;
        }
        _ => return Err(node.expected("a colour, such as [0, 0, 0, 1]")),
    }
    Ok(color)
}
