//! A pipeline's buffers: their types, shapes and first contents.

use super::folders::Folders;
use super::json::{Json, Node};
use super::parameters;
use crate::data::threads::spread;
use crate::data::{Array, ArrayView, Conversion, DType, Layout, Scalar, Shape, Value, files};
use crate::engine::Program;
use crate::error::{Error, ErrorKind, Faults, Result};
use crate::plan::{Params, Resource, Typing, fill_pattern};
use rand::{RngExt, SeedableRng};
use std::path::Path;

pub(super) struct BufferSpec {
    element: DType,
    shape: Node,
    init: Option<Node>,
}

/// What a buffer starts with.
pub(super) enum Contents {
    Zeros,
    Repeated(Value),
    Whole(Array),
}

impl BufferSpec {
    /// `None` if its type is unknown, but may be in a program that failed to build.
    pub fn read(
        node: &Node,
        programs: &[Program],
        all_built: bool,
        faults: &mut Faults,
    ) -> Result<Option<Self>> {
        let fields = node.fields("a buffer", &["type", "shape", "init"], faults)?;
        let (type_node, shape) = (fields.need("type")?, fields.need("shape")?.clone());
        let name = type_node.text()?;
        let program = programs.iter().find(|program| program.source().has_type(name));
        let element = match (DType::from_opencl_name(name), program) {
            (Some(dtype), _) => dtype,
            (None, Some(program)) => {
                program.dtype(name).map_err(|error| error.at(&type_node.span, ""))?
            }
            (None, None) if !all_built => return Ok(None),
            (None, None) => {
                let own = programs
                    .iter()
                    .flat_map(|program| program.source().type_names())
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
        Ok(Some(BufferSpec { element, shape, init: fields.get("init").cloned() }))
    }

    pub fn resource(&self, params: &Params) -> Result<Resource> {
        let (shape, dtype) =
            parameters::sizes(&self.shape, params)?.absorb(self.element.for_host());
        let layout =
            Layout::new(&dtype, &shape, &self.element).map_err(|why| self.shape.expected(&why))?;
        Ok(Resource::with_layout(layout, dtype, shape, Typing::Settled))
    }

    pub fn contents(&self, name: &str, resource: &Resource, folders: &Folders) -> Result<Contents> {
        let Some(init) = &self.init else { return Ok(Contents::Zeros) };
        let refuse =
            |why| Error::pipeline(format!("can't fill buffer `{name}`: {why}")).at(&init.span, "");
        let is_random = |members: &[super::json::Member]| {
            members.iter().any(|m| m.key == "uniform" || m.key == "normal")
        };
        match (&init.json, &resource.dtype) {
            (Json::Text(_), _) => read_file(name, resource, &folders.find(init)?)
                .map(Contents::Whole)
                .map_err(|error| error.with_kind(ErrorKind::Pipeline).at(&init.span, "")),
            (Json::Object(_), DType::Scalar(scalar)) => {
                random(name, init, *scalar, &resource.shape).map(Contents::Whole)
            }
            (Json::Object(members), _) if is_random(members) => {
                Err(refuse("its elements are structs".into()))
            }
            _ => {
                let value = init.value()?;
                match whole_list(&value, resource).map_err(refuse)? {
                    Some(array) => Ok(Contents::Whole(array)),
                    None => fill_pattern(resource, &value)
                        .map(|_| Contents::Repeated(value))
                        .map_err(refuse),
                }
            }
        }
    }
}

pub(super) fn read_file(name: &str, resource: &Resource, path: &Path) -> Result<Array> {
    let array = files::read_like(path, &resource.shape, &resource.dtype)?;
    check_shape(name, resource, array.shape(), &format!("`{}`", path.display())).map(|()| array)
}

pub(super) fn check_shape(
    name: &str,
    resource: &Resource,
    given: &Shape,
    what: &str,
) -> Result<()> {
    let expected = &resource.shape;
    let differs = || {
        Error::argument(format!(
            "buffer `{name}` has shape {expected}, but {what} has shape {given}"
        ))
    };
    if given == expected { Ok(()) } else { Err(differs()) }
}

/// The array that a list spells out, if it has an entry for every element.
fn whole_list(value: &Value, resource: &Resource) -> Result<Option<Array>, String> {
    fn flatten(value: &Value, depth: usize, flat: &mut Vec<Value>) {
        match value {
            Value::List(items) if depth > 0 => {
                items.iter().for_each(|item| flatten(item, depth - 1, flat))
            }
            _ => flat.push(value.clone()),
        }
    }
    let (mut flat, count) = (Vec::new(), resource.shape.count());
    flatten(value, resource.shape.len(), &mut flat);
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

/// The numbers depend on the seed alone: each block of them has its own stretch of one sequence.
fn random(name: &str, init: &Node, scalar: Scalar, shape: &Shape) -> Result<Array> {
    const BLOCK: usize = 1 << 16;
    let mut faults = Faults::default();
    let fields = init.fields("a random `init`", &["uniform", "normal", "seed"], &mut faults)?;
    faults.finish()?;
    let (pair, is_uniform) = match (fields.get("uniform"), fields.get("normal")) {
        (Some(pair), None) => (pair, true),
        (None, Some(pair)) if scalar.is_float() => (pair, false),
        (None, Some(pair)) => {
            return Err(pair.expected("`uniform`, since the buffer holds integers"));
        }
        _ => return Err(init.expected("either `uniform` or `normal`")),
    };
    let expected = || pair.expected(if is_uniform { "[low, high]" } else { "[mean, sigma]" });
    let [first, second] = pair.list()? else { return Err(expected()) };
    let (first, second) = (first.number()?, second.number()?);
    if !(first + second).is_finite() || second < if is_uniform { first } else { 0.0 } {
        return Err(expected());
    }
    let seed = match fields.get("seed") {
        Some(seed) => parameters::integer(seed, &Params::default())? as u64,
        None => bytemuck::pod_read_unaligned(&blake3::hash(name.as_bytes()).as_bytes()[..8]),
    };
    // Rounding to the buffer's type must not reach `high`.
    let highest = match scalar {
        Scalar::F64 => second.next_down(),
        Scalar::F32 => (second as f32).next_down().into(),
        Scalar::F16 => second - second.abs() / 1024.0,
        _ => second.ceil() - 1.0,
    };

    let mut array = Array::zeros(shape.clone(), scalar)?;
    let blocks = array.as_bytes_mut().chunks_mut(BLOCK * scalar.size()).enumerate();
    spread(blocks, |(index, block)| {
        let mut generator = rand_pcg::Pcg64::seed_from_u64(seed);
        generator.advance((index as u128) << 40);
        let draw = |_| match is_uniform {
            true => {
                let number =
                    (first + (second - first) * generator.random::<f64>()).min(highest).max(first);
                if scalar.is_float() { number } else { number.floor() }
            }
            false => first + second * generator.sample::<f64, _>(rand_distr::StandardNormal),
        };
        let numbers: Vec<f64> = (0..block.len() / scalar.size()).map(draw).collect();
        let view = ArrayView::from(&numbers);
        let layout = Layout::for_reading(view.dtype(), view.shape(), &scalar.into())?;
        Conversion::new(&layout, &view.strided).to_device(view.bytes, 0, block)
    })
    .map_err(|why| {
        Error::pipeline(format!("can't fill buffer `{name}`: {why}")).at(&init.span, "")
    })?;
    Ok(array)
}
