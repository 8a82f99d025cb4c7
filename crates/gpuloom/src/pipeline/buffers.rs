//! A pipeline's buffers and textures: their types, shapes and first contents.

use super::description::Description;
use super::folders::Folders;
use super::json::{Fields, Json, Node};
use super::parameters;
use super::random::random;
use super::textures::{self, TextureSpec};
use crate::data::files::{self, RowZero};
use crate::data::{Array, Conversion, DType, Layout, Scalar, Strided, Value};
use crate::engine::Program;
use crate::error::{Error, ErrorKind, Faults, Result};
use crate::plan::gl::Block;
use crate::plan::{Params, Resource, Sampler, Typing, fill_pattern};
use std::path::Path;
use std::sync::Arc;

pub(super) struct ResourceSpec {
    /// What decides its contents, for a reload to compare.
    pub declaration: String,
    kind: Kind,
    init: Option<Node>,
}

enum Kind {
    Buffer {
        element: DType,
        typing: Typing,
        shape: Node,
        sampler: Sampler,
    },
    Texture(TextureSpec),
    /// A mesh's.
    Given(Arc<Array>),
}

/// What a resource starts with.
pub(super) enum Contents {
    Zeros,
    Repeated(Value),
    Whole(Arc<Array>),
}

impl ResourceSpec {
    pub fn texture(node: &Node, description: &Description, faults: &mut Faults) -> Result<Self> {
        let fields = node.fields("a texture", &textures::KEYS, faults)?;
        let texture = TextureSpec::read(
            &fields,
            &description.folders,
            description.size(&description.params()).ok(),
        )?;
        Ok(ResourceSpec {
            declaration: spelt(&fields, ["format", "size", "init"]),
            kind: Kind::Texture(texture),
            init: fields.get("init").cloned(),
        })
    }

    /// For a name that a pass renders to, and nothing declares.
    pub fn target() -> Self {
        ResourceSpec {
            declaration: String::new(),
            kind: Kind::Texture(TextureSpec::default()),
            init: None,
        }
    }

    pub fn given(array: Array) -> Self {
        ResourceSpec { declaration: String::new(), kind: Kind::Given(array.into()), init: None }
    }

    /// `None` if its type is unknown, but may be in a program that failed to build.
    pub fn buffer(
        node: &Node,
        programs: &[Program],
        blocks: &[&Block],
        all_built: bool,
        faults: &mut Faults,
    ) -> Result<Option<Self>> {
        let fields =
            node.fields("a buffer", &["type", "shape", "init", "filter", "wrap"], faults)?;
        let (type_node, shape) = (fields.need("type")?, fields.need("shape")?.clone());
        let name = type_node.text()?;
        let program = programs.iter().find(|program| program.source().has_type(name));
        let block = blocks.iter().find(|block| block.names[0] == name);
        let element = match (DType::from_opencl_name(name), program, block) {
            _ if name == "void" => DType::BYTE,
            (Some(dtype), ..) => dtype,
            (_, Some(program), _) => {
                program.dtype(name).map_err(|error| error.at(&type_node.span, ""))?
            }
            (.., Some(block)) => block.record().map_err(|why| {
                Error::pipeline(format!("block `{name}` can't be a type: it {why}"))
                    .at(&type_node.span, "")
                    .help("a buffer of `void` is bytes, which fit any block")
            })?,
            _ if !all_built => return Ok(None),
            _ => {
                let own = programs
                    .iter()
                    .flat_map(|program| program.source().type_names())
                    .chain(blocks.iter().map(|block| &block.names[0]))
                    .map(String::as_str);
                let usual = Scalar::all()
                    .map(|scalar| scalar.opencl_name() as &str)
                    .chain(["float2", "float4", "uchar4"]);
                let unknown = Error::pipeline(format!(
                    "`{name}` is not a type of OpenCL C or of the programs"
                ));
                return Err(unknown.at(&type_node.span, "").suggest(name, usual.chain(own)));
            }
        };
        let (declaration, init) =
            (spelt(&fields, ["type", "shape", "init"]), fields.get("init").cloned());
        let typing = if name == "void" { Typing::Untyped } else { Typing::Settled };
        let kind =
            Kind::Buffer { element, typing, shape, sampler: textures::sampler(&fields, "linear")? };
        Ok(Some(ResourceSpec { declaration, kind, init }))
    }

    pub fn is_texture(&self) -> bool {
        matches!(self.kind, Kind::Texture(_))
    }

    pub fn noun(&self) -> &'static str {
        if self.is_texture() { "texture" } else { "buffer" }
    }

    /// It stays with the name, whatever swaps put there.
    pub fn sampler(&self) -> Sampler {
        match &self.kind {
            Kind::Texture(texture) => texture.sampler,
            Kind::Buffer { sampler, .. } => *sampler,
            Kind::Given(_) => Sampler::default(),
        }
    }

    pub fn row_zero(&self) -> RowZero {
        if self.is_texture() { RowZero::Bottom } else { RowZero::Top }
    }

    pub fn resource(&self, params: &Params, size: [usize; 2]) -> Result<Resource> {
        match &self.kind {
            Kind::Texture(texture) => texture.resource(params, size),
            Kind::Given(array) => {
                Ok(Resource::new(array.dtype(), array.shape().clone(), Typing::Settled))
            }
            Kind::Buffer { element, typing, shape: node, .. } => {
                let (shape, dtype) = parameters::sizes(node, params)?.absorb(element.for_host());
                let layout =
                    Layout::new(&dtype, &shape, element).map_err(|why| node.expected(&why))?;
                Ok(Resource::with_layout(layout, dtype, shape, *typing))
            }
        }
    }

    pub fn contents(&self, name: &str, resource: &Resource, folders: &Folders) -> Result<Contents> {
        if let Kind::Given(array) = &self.kind {
            return Ok(Contents::Whole(array.clone()));
        }
        let Some(init) = &self.init else { return Ok(Contents::Zeros) };
        let whole = |array: Array| Contents::Whole(array.into());
        let refuse = |why| {
            Error::pipeline(format!("can't fill {} `{name}`: {why}", self.noun()))
                .at(&init.span, "")
        };
        let is_random = |members: &[super::json::Member]| {
            members.iter().any(|m| m.key == "uniform" || m.key == "normal")
        };
        match (&init.json, &resource.dtype) {
            (Json::Text(_), _) => read_file(name, resource, self.row_zero(), &folders.find(init)?)
                .map(whole)
                .map_err(|error| error.with_kind(ErrorKind::Pipeline).at(&init.span, "")),
            (Json::Object(_), DType::Scalar(scalar)) => {
                random(name, init, *scalar, &resource.shape).map(whole)
            }
            (Json::Object(members), _) if is_random(members) => {
                Err(refuse("its elements are structs".into()))
            }
            _ => {
                let value = init.value()?;
                match whole_list(&value, resource).map_err(refuse)? {
                    Some(array) => Ok(whole(array)),
                    None => fill_pattern(resource, &value)
                        .map(|_| Contents::Repeated(value))
                        .map_err(refuse),
                }
            }
        }
    }
}

fn spelt(fields: &Fields, keys: [&str; 3]) -> String {
    keys.map(|key| fields.get(key).map_or_default(Node::spelt)).join(" ").trim().into()
}

/// In the resource's own type, so that no upload can refuse it.
pub(super) fn read_file(
    name: &str,
    resource: &Resource,
    rows: RowZero,
    path: &Path,
) -> Result<Array> {
    let (Resource { shape, dtype, .. }, file) = (resource, format!("`{}`", path.display()));
    let array = files::read_like(path, shape, dtype, rows)?;
    check_fit(name, resource, &array.strided, &file)?;
    if array.dtype() == dtype {
        return Ok(array);
    }
    let refuse = |why| {
        let held = dtype.opencl_name();
        Error::argument(format!("can't load `{name}` from {file}: it holds `{held}`, {why}"))
    };
    let layout = Layout::new(array.dtype(), array.shape(), dtype).map_err(refuse)?;
    let mut converted = Array::zeros(shape.clone(), dtype.clone())?;
    Conversion::new(&layout, &array.strided)
        .to_device_threaded(array.as_bytes(), 0, converted.as_bytes_mut())
        .map_err(refuse)?;
    Ok(converted)
}

/// Refuses an array that would not fill `resource` element by element.
pub(super) fn check_fit(
    name: &str,
    resource: &Resource,
    given: &Strided,
    what: &str,
) -> Result<()> {
    let (Resource { shape: own, dtype, .. }, shape) = (resource, &given.shape);
    // One channel needs no axis of its own.
    if shape != own && !matches!(own[..], [height, width, 1] if shape[..] == [height, width]) {
        let differs = format!("`{name}` has shape {own}, but {what} has shape {shape}");
        return Err(Error::argument(differs));
    }
    // Plain numbers would fill only the first of its structs.
    match Layout::new(&given.dtype, shape, dtype) {
        Ok(layout) if layout.device_bytes(shape) != resource.host_bytes() => Err(Error::argument(
            format!("`{name}` holds `{}`, but {what} holds {}", dtype.opencl_name(), given.dtype),
        )),
        _ => Ok(()),
    }
}

/// The array that a list spells out, if it has an entry for every element.
fn whole_list(value: &Value, resource: &Resource) -> Result<Option<Array>, String> {
    let (mut flat, count) = (Vec::new(), resource.shape.count());
    value.flatten(resource.shape.len(), &mut flat);
    if !matches!(value, Value::List(_)) || flat.len() != count {
        return Ok(None);
    }
    let bytes = Value::List(flat).encode(&DType::Array(resource.dtype.clone().into(), count));
    let bytes =
        bytes.map_err(|why| format!("it holds `{}`, {why}", resource.dtype.opencl_name()))?;
    let mut array =
        Array::zeros(resource.shape.clone(), resource.dtype.clone()).map_err(|e| e.to_string())?;
    array.as_bytes_mut().copy_from_slice(&bytes);
    Ok(Some(array))
}
