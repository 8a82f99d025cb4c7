//! A pipeline's parameters, and the sizes that are computed from them.

use super::json::{Json, Node};
use crate::data::{DType, Scalar, Value};
use crate::error::{Error, Faults, Result};
use crate::plan::Params;
use crate::source::expression::{self, Fault};

/// A parameter as the file has it.
pub(super) struct Declared {
    pub value: Value,
    /// Where that is written.
    pub node: Node,
    /// The type that its values must fit.
    pub dtype: Option<DType>,
    /// Minimum, maximum and step.
    pub hints: [Option<f64>; 3],
}

pub(super) fn read(name: &str, node: &Node, faults: &mut Faults) -> Result<Declared> {
    let is_text = |node: &Node| matches!(node.json, Json::Text(_));
    let (node, type_name, hints) = match &node.json {
        Json::Object(_) => {
            let fields =
                node.fields("a parameter", &["value", "type", "min", "max", "step"], faults)?;
            (
                fields.need("value")?,
                fields.get("type"),
                ["min", "max", "step"].map(|key| fields.get(key)),
            )
        }
        Json::List(items) => match &items[..] {
            [named, value, step @ ..] | [value, named, step @ ..]
                if is_text(named) && step.len() < 2 =>
            {
                (
                    value,
                    Some(named),
                    [None, None, step.first().filter(|step| !matches!(step.json, Json::Null))],
                )
            }
            _ => (node, None, [None; 3]),
        },
        _ => (node, None, [None; 3]),
    };
    hints.iter().flatten().try_for_each(|hint| hint.value().map(drop))?;
    let (value, dtype) = (node.value()?, type_name.map(read_type).transpose()?);
    check(name, &value, dtype.as_ref())
        .map_err(|e| e.with_kind(crate::ErrorKind::Pipeline).at(&node.span, ""))?;
    let hints = hints.map(|hint| hint?.one_or_more().first()?.number().ok());
    Ok(Declared { value, node: node.clone(), dtype, hints })
}

pub(super) fn check(name: &str, value: &Value, dtype: Option<&DType>) -> Result<()> {
    let Some(dtype) = dtype else { return Ok(()) };
    let refuse =
        |why| Error::argument(format!("parameter `{name}` is `{}`, {why}", dtype.opencl_name()));
    value.encode(dtype).map(drop).map_err(refuse)
}

fn read_type(node: &Node) -> Result<DType> {
    let name = node.text()?;
    let glsl = || {
        let (stem, digit) = name.split_at_checked(name.len().checked_sub(1)?)?;
        let count = digit.parse().ok().filter(|count| (2..=4).contains(count))?;
        Some(match stem {
            "mat" => DType::Array(DType::Scalar(Scalar::F32).into(), count * count),
            "vec" => DType::Vector(Scalar::F32, count),
            "dvec" => DType::Vector(Scalar::F64, count),
            "ivec" => DType::Vector(Scalar::I32, count),
            "uvec" => DType::Vector(Scalar::U32, count),
            "bvec" => DType::Vector(Scalar::Bool, count),
            _ => return None,
        })
    };
    DType::from_opencl_name(name).or_else(glsl).ok_or_else(|| {
        let usual = [
            "int", "uint", "float", "double", "bool", "float2", "float3", "float4", "vec2", "vec3",
            "vec4",
        ];
        Error::pipeline(format!("`{name}` is not a type of OpenCL C or GLSL"))
            .at(&node.span, "")
            .suggest(name, usual)
    })
}

/// The value of a number, or of integer arithmetic on parameters such as `"(n + 63) / 64"`.
pub(super) fn integer(node: &Node, params: &Params) -> Result<i128> {
    let whole = |value: &Value| match *value {
        Value::Int(number) => Some(number),
        Value::Float(number) if number.fract() == 0.0 => Some(number as i128),
        _ => None,
    };
    let text = match &node.json {
        Json::Number(number) => {
            return whole(number).ok_or_else(|| node.expected("a whole number"));
        }
        Json::Text(text) => text,
        _ => return Err(node.expected("a whole number, or arithmetic on parameters in quotes")),
    };
    let refuse = |why| Error::pipeline(format!("can't compute `{text}`: {why}")).at(&node.span, "");
    expression::evaluate(text, &|name| whole(params.get(name)?)).map_err(|fault| match fault {
        Fault::Invalid(why) => refuse(why),
        Fault::UnknownName(name) => match params.get(&name) {
            Some(value) => refuse(format!("`{name}` is {value}, which is not a whole number")),
            None => {
                refuse(format!("there is no parameter `{name}`")).suggest(&name, params.names())
            }
        },
    })
}

pub(super) fn size(node: &Node, params: &Params) -> Result<usize> {
    let value = integer(node, params)?;
    let out_of_range =
        |_| Error::pipeline(format!("{value} can't be a size or a count")).at(&node.span, "");
    usize::try_from(value).map_err(out_of_range)
}

/// A size, or a list of them.
pub(super) fn sizes(node: &Node, params: &Params) -> Result<crate::Shape> {
    Ok(crate::Shape(
        node.one_or_more().iter().map(|item| size(item, params)).collect::<Result<_>>()?,
    ))
}
