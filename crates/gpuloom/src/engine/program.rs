//! A built source, as users see it.

use super::compile::Toolchain;
use crate::data::DType;
use crate::error::{Error, Result};
use crate::plan::{Kernel, Unit};
use crate::source::{Expanded, Param};
use std::sync::Arc;

/// A built source.
#[derive(Clone)]
pub struct Program(pub(super) Arc<Built>);

pub(super) struct Built {
    pub source: Expanded,
    pub unit: Arc<Unit>,
    pub kernels: Vec<Arc<Kernel>>,
    pub toolchain: Toolchain,
}

/// A kernel of a [`Program`].
#[derive(Debug, Clone, Copy)]
pub struct KernelInfo<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its parameters, in order.
    pub params: &'a [Param],
    /// Why it runs on OpenCL although the device's other kernels may run on CUDA.
    pub fallback: Option<&'a str>,
}

impl Program {
    /// Its kernels, in the order of the source.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = KernelInfo<'_>> {
        self.0.kernels.iter().map(|kernel| KernelInfo::of(kernel))
    }

    /// The kernel called `name`; given `None`, the only one.
    pub fn kernel<'n>(&self, name: impl Into<Option<&'n str>>) -> Result<KernelInfo<'_>> {
        self.find(name.into()).map(|kernel| KernelInfo::of(kernel))
    }

    /// The source as the compiler got it.
    pub fn expanded(&self) -> &str {
        self.0.source.text()
    }

    /// A struct or typedef of the source, as the device compiler lays it out.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        self.0.source.dtype(name, &self.0.toolchain, &self.0.unit.text)
    }

    pub(crate) fn source(&self) -> &Expanded {
        &self.0.source
    }

    pub(crate) fn compiled(&self) -> &[Arc<Kernel>] {
        &self.0.kernels
    }

    /// The kernel called `name`, or the only one.
    pub(crate) fn find(&self, name: Option<&str>) -> Result<&Arc<Kernel>> {
        let (file, kernels) = (&self.0.source.name, &self.0.kernels);
        let names = || kernels.iter().map(|kernel| &kernel.signature.name);
        match (name, &kernels[..]) {
            (None, [only]) => Ok(only),
            (None, []) => Err(Error::argument(format!("`{file}` has no kernel"))),
            (None, _) => Err(Error::argument(format!(
                "`{file}` has several kernels; say which `kernel` to use"
            ))
            .help(format!("it has {}", crate::error::quoted_list(names())))),
            (Some(name), _) => kernels.iter().find(|k| k.signature.name == name).ok_or_else(|| {
                Error::argument(format!("`{file}` has no kernel `{name}`")).suggest(name, names())
            }),
        }
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kernels: Vec<_> = self.kernels().map(|kernel| kernel.name).collect();
        write!(f, "Program({}: {})", self.0.source.name, kernels.join(", "))
    }
}

impl<'a> KernelInfo<'a> {
    /// The parameter called `name`.
    pub fn param(&self, name: &str) -> Result<&'a Param> {
        self.params.iter().find(|param| param.name == name).ok_or_else(|| {
            Error::argument(format!("kernel `{}` has no parameter `{name}`", self.name))
                .suggest(name, self.params.iter().map(|param| &param.name))
        })
    }

    pub(crate) fn of(kernel: &'a Kernel) -> Self {
        let signature = &kernel.signature;
        Self { name: &signature.name, params: &signature.params, fallback: kernel.why_not_cuda() }
    }
}
