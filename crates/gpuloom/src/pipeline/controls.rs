//! Parameters as a viewer shows them, and writes them back.

use super::json::{Json, Node};
use super::{Pipeline, description, parameters};
use crate::data::{Scalar, Value, files};
use crate::error::{Error, Faults, Result};
use crate::text::TextFile;
use std::ops::Range;
use std::sync::Arc;

/// A parameter, with what is known of its type and range.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Control {
    /// Its name.
    pub name: String,
    /// Its current value.
    pub value: Value,
    /// The value in the file.
    pub saved: Value,
    /// Its numbers' type, as stated, or as a kernel or a shader takes it.
    pub scalar: Option<Scalar>,
    /// The least value that the file suggests.
    pub min: Option<f64>,
    /// The greatest.
    pub max: Option<f64>,
    /// The step between values.
    pub step: Option<f64>,
}

impl Pipeline {
    /// Its parameters, in the file's order.
    pub fn controls(&self) -> Vec<Control> {
        let blueprint = &self.blueprint;
        let as_used = |name: &str| {
            let kernels = blueprint.programs.iter().flatten().flat_map(|program| program.kernels());
            let params = kernels
                .flat_map(|kernel| kernel.params)
                .filter(|p| p.name == name && !p.takes_buffer());
            let uniforms = blueprint
                .shaders
                .iter()
                .flatten()
                .flat_map(|built| &built.shader.interface.uniforms);
            (params.filter_map(|param| uniform_scalar(param.element()?)))
                .chain(
                    uniforms
                        .filter(|uniform| uniform.name == name)
                        .map(|uniform| uniform.gl_type.scalar),
                )
                .min_by_key(|scalar| scalar.is_float())
        };
        let control = |(name, declared): (&String, &parameters::Declared)| {
            let is_flag = matches!(declared.node.json, Json::Bool(_)).then_some(Scalar::Bool);
            let [min, max, step] = declared.hints;
            Control {
                name: name.clone(),
                value: self.params.get(name).unwrap_or(&declared.value).clone(),
                saved: declared.value.clone(),
                scalar: declared
                    .dtype
                    .as_ref()
                    .and_then(uniform_scalar)
                    .or(is_flag)
                    .or_else(|| as_used(name)),
                min,
                max,
                step,
            }
        };
        blueprint.description.parameters.iter().map(control).collect()
    }

    /// Writes the parameters' current values into its file, and leaves every other byte alone.
    pub fn save_params(&self) -> Result<()> {
        let path = self.path().ok_or_else(|| Error::argument("the pipeline has no file"))?;
        let mut bytes = std::fs::read(path).map_err(|cause| Error::unreadable(path, cause))?;
        let file = TextFile {
            name: path.display().to_string(),
            path: Some(path.into()),
            text: at_same_offsets(&bytes),
        };
        let (root, mut edits) = (description::parse(&Arc::new(file))?, Vec::new());
        for member in
            root.fields("a pipeline", &[], &mut Faults::default())?.entries("parameters")?
        {
            if let Some(value) = self.params.get(&member.key) {
                rewrite(
                    &parameters::read(&member.key, &member.value, &mut Faults::default())?.node,
                    value,
                    &mut edits,
                )?;
            }
        }
        for (range, text) in edits.into_iter().rev() {
            bytes.splice(range, text.into_bytes());
        }
        files::write_whole(path, |out| out.write_all(&bytes))
    }
}

/// The type of its numbers, if they all have one.
fn uniform_scalar(dtype: &crate::DType) -> Option<Scalar> {
    let leaves = dtype.leaves();
    leaves
        .first()
        .map(|leaf| leaf.scalar)
        .filter(|&first| leaves.iter().all(|leaf| leaf.scalar == first))
}

/// The text with blanks for a byte-order mark and for what is not UTF-8.
fn at_same_offsets(bytes: &[u8]) -> String {
    let chunks = bytes
        .utf8_chunks()
        .map(|chunk| chunk.valid().to_owned() + &" ".repeat(chunk.invalid().len()));
    chunks.collect::<String>().replace('\u{feff}', "   ").replace('\r', "\n")
}

/// Adds, in order, the smallest edits that make `node` say `value`.
fn rewrite(node: &Node, value: &Value, edits: &mut Vec<(Range<usize>, String)>) -> Result<()> {
    match (&node.json, value) {
        _ if node.value()? == *value => {}
        (Json::List(nodes), Value::List(items)) if nodes.len() == items.len() => {
            nodes.iter().zip(items).try_for_each(|(node, item)| rewrite(node, item, edits))?;
        }
        (Json::Object(members), Value::Record(fields))
            if members.iter().map(|m| &m.key).eq(fields.iter().map(|f| &f.0)) =>
        {
            members
                .iter()
                .zip(fields)
                .try_for_each(|(member, field)| rewrite(&member.value, &field.1, edits))?;
        }
        (Json::Bool(_), Value::Int(flag @ 0..=1)) => {
            edits.push((node.span.range.clone(), (*flag == 1).to_string()))
        }
        _ => edits.push((
            node.span.range.clone(),
            to_json(value).ok_or_else(|| node.expected("a finite number to save"))?,
        )),
    }
    Ok(())
}

fn to_json(value: &Value) -> Option<String> {
    Some(match value {
        Value::Float(number) if !number.is_finite() => return None,
        Value::Int(_) | Value::Float(_) => value.to_string(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(to_json).collect::<Option<Vec<_>>>()?.join(", "))
        }
        Value::Record(fields) => {
            let field =
                |(name, value): &(String, Value)| Some(format!("{name:?}: {}", to_json(value)?));
            format!("{{{}}}", fields.iter().map(field).collect::<Option<Vec<_>>>()?.join(", "))
        }
    })
}
