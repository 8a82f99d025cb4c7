//! Finds each uniform's value.

use super::{Shading, Uniform};
use crate::data::{DType, Mismatch, Value};
use crate::plan::Operand;
use crate::plan::bind::Binder;
use crate::plan::command::Binding;
use crate::plan::scope::{Found, Nesting};
use std::borrow::Cow;

impl Uniform {
    /// The variable's own name, and the path to this part of it.
    pub fn root_and_path(&self) -> (&str, &str) {
        self.name.split_at(self.name.find(['.', '[']).unwrap_or(self.name.len()))
    }

    pub fn type_name(&self) -> String {
        format!("{}{}", self.gl_type, self.len.map_or_default(|len| format!("[{len}]")))
    }

    pub(in crate::plan) fn dtype(&self) -> DType {
        let scalar = self.gl_type.stored().into();
        match self.gl_type.numbers() * self.len.unwrap_or(1) {
            1 => scalar,
            count => DType::Array(scalar.into(), count),
        }
    }

    fn encode(&self, value: &Value) -> Result<Binding, Mismatch> {
        let (mut flat, numbers) = (Vec::new(), self.gl_type.numbers());
        value.flatten(usize::MAX, &mut flat);
        // A compiler may cut an array after the last element that is used.
        if let Some(most) = self.declared_len.filter(|most| flat.len() > most * numbers) {
            return Err(format!("given {} numbers for {most} elements", flat.len()));
        } else if let Some(len) = self.len.filter(|_| flat.len().is_multiple_of(numbers)) {
            flat.truncate(len * numbers);
        }
        match (self.dtype(), &flat[..]) {
            (dtype @ DType::Scalar(_), [only]) => only.encode(&dtype),
            (dtype, _) => Value::List(flat).encode(&dtype),
        }
        .map(Binding::Bytes)
    }
}

/// The part of `value` at a path such as `[1].color`.
fn select<'a>(value: &'a Value, path: &str) -> Result<&'a Value, Mismatch> {
    let mut steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    let part = steps.try_fold(value, |value, step| match value {
        Value::Record(fields) => fields.iter().find(|field| field.0 == step).map(|field| &field.1),
        Value::List(items) => items.get(step.parse::<usize>().ok()?),
        _ => None,
    });
    part.ok_or_else(|| format!("given {value}, which has no `{path}`"))
}

/// What a pass's uniforms may depend on.
pub(super) struct Surroundings {
    pub nesting: Nesting,
    pub size: [usize; 2],
    /// Of `iChannel0` to `3`.
    pub channel_sizes: [[usize; 2]; 4],
}

impl Binder<'_> {
    /// The inner error is the name that nothing has.
    pub(super) fn uniform<'u>(
        &self,
        uniform: &'u Uniform,
        shading: &'u Shading,
        around: &Surroundings,
    ) -> Result<Result<Binding, &'u str>, Mismatch> {
        let (root, path) = uniform.root_and_path();
        let named = |name: &str| match name {
            "iChannelResolution" => Some(Found::Value(Cow::Owned(
                around.channel_sizes.map(|[width, height]| [width, height, 1]).into(),
            ))),
            _ => {
                self.scope.find_value(name, around.nesting, around.size, uniform.gl_type.numbers())
            }
        };
        let of_operand = |operand: &'u Operand| match operand {
            Operand::Value(value) => Ok(Found::Value(Cow::Borrowed(value))),
            Operand::Named(name) => named(name).ok_or(&**name),
            _ => Err(root),
        };
        let (found, path) = match (shading.uniforms.get(&uniform.name), shading.uniforms.get(root))
        {
            (Some(exact), _) => (of_operand(exact), ""),
            (_, Some(whole)) => (of_operand(whole), path),
            _ => match (named(root), shading.defaults.get(root), &uniform.initial) {
                (Some(found), ..) => (Ok(found), path),
                (_, _, Some(initial)) => return Ok(Ok(Binding::Bytes(initial[..].into()))),
                (_, Some(default), _) => {
                    // A default colour serves a `vec3` too.
                    if let Operand::Value(Value::List(items)) = default {
                        let fitting = items.iter().take(uniform.gl_type.numbers()).cloned();
                        return uniform.encode(&Value::List(fitting.collect())).map(Ok);
                    }
                    (of_operand(default), path)
                }
                _ => (Err(root), path),
            },
        };
        match found {
            Ok(Found::Value(value)) => uniform.encode(select(&value, path)?).map(Ok),
            Ok(Found::Counter(counter)) => counter.binding(&uniform.dtype()).map(Ok),
            Err(name) => Ok(Err(name)),
        }
    }
}
