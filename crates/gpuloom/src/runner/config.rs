//! Which bindings a kernel takes, what is copied around it, and its signature.

use super::binding::Role;
use super::layout::{self, Bound, Form};
use crate::data::Scalar;
use crate::error::{Error, Result};
use indexmap::IndexMap;
use std::sync::Arc;

type Bindings<'a> = IndexMap<String, Bound<'a>>;

/// A binding's part in a kernel or a copy. By default nothing is copied.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Usage {
    pub(super) name: String,
    pub(super) copies_to: bool,
    pub(super) copies_back: bool,
}

impl Usage {
    /// The binding `name`.
    pub fn of(name: &str) -> Usage {
        Usage { name: name.into(), copies_to: false, copies_back: false }
    }

    /// Copies it to the device, before the kernel.
    pub fn copy_to(self) -> Usage {
        Usage { copies_to: true, ..self }
    }

    /// Copies it back, after the kernel.
    pub fn copy_back(self) -> Usage {
        Usage { copies_back: true, ..self }
    }

    /// Does both.
    pub fn copy(self) -> Usage {
        self.copy_to().copy_back()
    }

    /// Does neither.
    pub fn no_copy(self) -> Usage {
        Usage { copies_to: false, copies_back: false, ..self }
    }
}

/// Copies that have been checked.
#[derive(Debug, Clone)]
pub struct CopyConfig(pub(super) Vec<Usage>);

impl CopyConfig {
    pub(super) fn new(usages: Vec<Usage>, bindings: &Bindings) -> Result<CopyConfig> {
        let config = CopyConfig(usages);
        config.check(bindings).map(|()| config)
    }

    pub(super) fn check(&self, bindings: &Bindings) -> Result<()> {
        for (index, Usage { name, copies_to, copies_back }) in self.0.iter().enumerate() {
            let (bound, copies) = (layout::find(bindings, name)?, *copies_to || *copies_back);
            let why = match bound.role {
                _ if self.0[..index].iter().any(|earlier| earlier.name == *name) => {
                    "is given twice"
                }
                Role::Temp if copies => "is temporary, and has no host data to copy",
                Role::Scalar if *copies_back => "is a scalar, which kernels can't change",
                _ if copies && bound.operator().is_some_and(|o| o.literal.is_some()) => {
                    "is static, and can't be copied"
                }
                _ if *copies_back && !bound.is_writable => {
                    "is read-only on the host, and can't be copied back"
                }
                _ => continue,
            };
            return Err(Error::argument(format!("`{name}` {why}")));
        }
        Ok(())
    }

    pub(super) fn has_any(&self) -> bool {
        self.0.iter().any(|usage| usage.copies_to || usage.copies_back)
    }
}

/// A kernel's parameter.
#[derive(Debug)]
pub(super) struct Expected {
    pub name: String,
    /// `None` for `int_t`.
    pub scalar: Option<Scalar>,
    pub is_pointer: bool,
    is_const: bool,
    /// Empty for `K`.
    pub binding: String,
}

/// A kernel's bindings and copies, and the parameters that those give it.
#[derive(Debug, Clone)]
pub struct KernelConfig(Arc<Config>);

#[derive(Debug)]
struct Config {
    name: String,
    copies: CopyConfig,
    params: Vec<Expected>,
    signature: String,
}

impl KernelConfig {
    pub(super) fn new(name: &str, copies: CopyConfig, bindings: &Bindings) -> KernelConfig {
        let mut all: Vec<&Bound> = copies.0.iter().map(|usage| &bindings[&usage.name]).collect();
        all.sort_by_key(|bound| match bound.form {
            Form::Operator(_) => (0, Some(&bound.name)),
            Form::Array { .. } => (1, None),
            Form::Scalar => (2, None),
        });
        let table = |name, binding| Expected {
            name,
            scalar: None,
            is_pointer: true,
            is_const: true,
            binding,
        };
        let mut params = vec![table("K".into(), String::new())];
        for bound in all
            .into_iter()
            .filter(|bound| bound.operator().is_none_or(|operator| operator.literal.is_none()))
        {
            let (is_pointer, binding) = (bound.role != Role::Scalar, bound.name.clone());
            let (name, is_const) = (
                if is_pointer { bound.buffer() } else { binding.clone() },
                matches!(bound.role, Role::Input | Role::Scalar),
            );
            params.push(Expected {
                name,
                scalar: Some(bound.scalar),
                is_pointer,
                is_const,
                binding: binding.clone(),
            });
            params
                .extend(bound.offsets().ok().map(|_| table(format!("{binding}_offsets"), binding)));
        }
        let signature = spell(&params, "");
        KernelConfig(Config { name: name.into(), copies, params, signature }.into())
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The parameters of a kernel in OCCA's notation.
    pub fn signature(&self) -> &str {
        &self.0.signature
    }

    /// The same for a kernel in plain OpenCL C.
    pub fn opencl_signature(&self) -> String {
        spell(&self.0.params, "__global ")
    }

    pub(super) fn copies(&self) -> &CopyConfig {
        &self.0.copies
    }

    pub(super) fn params(&self) -> &[Expected] {
        &self.0.params
    }

    pub(super) fn takes(&self, binding: &str) -> bool {
        self.0.copies.0.iter().any(|usage| usage.name == binding)
    }

    pub(super) fn check_takes(&self, binding: &str) -> Result<()> {
        let stray = || {
            Error::argument(format!("kernel `{}` is not configured with `{binding}`", self.name()))
        };
        self.takes(binding).then_some(()).ok_or_else(stray)
    }
}

impl Expected {
    pub fn spelt(&self, space: &str) -> String {
        let (constness, type_name) = (
            if self.is_const { "const " } else { "" },
            self.scalar.map_or("int_t", Scalar::opencl_name),
        );
        let (space, star) = if self.is_pointer { (space, "*") } else { ("", "") };
        [space, constness, type_name, star, " ", &self.name].concat()
    }
}

fn spell(params: &[Expected], space: &str) -> String {
    params.iter().map(|param| param.spelt(space)).collect::<Vec<_>>().join(", ")
}
