//! A runner before its device memory exists.

use super::Runner;
use super::binding::{Binding, Role};
use super::layout::{self, Bound, Form};
use crate::data::Scalar;
use crate::error::{Error, Faults, Result};
use crate::plan::{Params, Resource, Typing};
use crate::workspace::{Workspace, WorkspaceOptions};
use indexmap::IndexMap;

/// The choices that [`Runner::define`] leaves at their defaults.
#[derive(Debug, Clone)]
pub struct RunnerOptions {
    /// As for [`Workspace::on`].
    pub device: Option<String>,
    /// Kernels' `int_t`: [`Scalar::I64`], the default, or [`Scalar::I32`].
    pub int_type: Scalar,
    /// As in [`WorkspaceOptions`](crate::WorkspaceOptions).
    pub checked: bool,
}

impl Default for RunnerOptions {
    fn default() -> Self {
        RunnerOptions { device: None, int_type: Scalar::I64, checked: false }
    }
}

/// Gathers the bindings of a [`Runner`].
pub struct RunnerSetup<'a> {
    /// With no buffers yet.
    runner: Runner<'a>,
}

impl<'a> RunnerSetup<'a> {
    /// For partitions with these numbers of elements, any of which may be zero.
    pub fn new(
        sizes: &[usize],
        RunnerOptions { device, int_type, checked }: RunnerOptions,
    ) -> Result<Self> {
        let most = match int_type {
            Scalar::I32 => i32::MAX as usize,
            Scalar::I64 => isize::MAX as usize / sizes.len().max(1),
            other => {
                return Err(Error::argument(format!(
                    "`int_type` is int32 or int64, not {}",
                    other.numpy_name()
                )));
            }
        };
        if sizes.is_empty() {
            return Err(Error::argument("`K` has no partitions"));
        } else if let Some(size) = sizes.iter().find(|&&size| size > most) {
            return Err(Error::argument(format!(
                "`K` has a partition of {size} elements, too many for {}",
                int_type.numpy_name()
            )));
        }
        let (workspace, sizes) =
            (Workspace::with(WorkspaceOptions { device, checked })?, sizes.into());
        let (bindings, kernels, built, exchanges) = <_>::default();
        Ok(RunnerSetup {
            runner: Runner { workspace, sizes, int_type, bindings, kernels, built, exchanges },
        })
    }

    /// Adds bindings: all of them, or none. The error holds every fault.
    pub fn define_bindings(
        &mut self,
        bindings: impl IntoIterator<Item = Binding<'a>>,
    ) -> Result<()> {
        let (runner, mut faults) = (&mut self.runner, Faults::default());
        let (mut new, mut values) = (IndexMap::new(), Params::default());
        let owners = runner
            .bindings
            .values()
            .flat_map(|bound| bound.names().into_iter().map(|name| (name, bound.name.clone())));
        let mut owners: IndexMap<String, String> = owners.collect();
        for binding in bindings {
            binding.value.iter().for_each(|value| _ = values.set(&binding.name, value.clone()));
            let Some(bound) = faults.keep(Bound::new(binding, &runner.sizes, runner.int_type))
            else {
                continue;
            };
            let name = bound.name.clone();
            let clash = bound
                .names()
                .into_iter()
                .find_map(|given| Some((owners.insert(given.clone(), name.clone())?, given)));
            if runner.bindings.contains_key(&name) | new.insert(name.clone(), bound).is_some() {
                faults.add(Error::argument(format!("`{name}` is bound twice")));
            } else if let Some((other, given)) = clash {
                faults.add(Error::argument(format!(
                    "`{other}` and `{name}` would both give kernels a `{given}`"
                )));
            }
        }
        faults.finish()?;
        runner.bindings.extend(new);
        runner.set_params(&values)
    }

    /// Each partition's start in an array, then the end, in device values.
    pub fn offsets(&self, name: &str) -> Result<&[usize]> {
        layout::find(&self.runner.bindings, name)?.offsets()
    }

    /// Allocates every array, and uploads the inputs.
    pub fn allocate_device(mut self) -> Result<Runner<'a>> {
        self.try_allocating().map(|()| self.runner)
    }

    /// The part of [`allocate_device`](Self::allocate_device) that can fail, for a caller who wants
    /// to keep the setup if it does. What it has done is not done again.
    pub fn try_allocating(&mut self) -> Result<()> {
        let runner = &mut self.runner;
        if runner.workspace.contains("K") {
            return Ok(());
        }
        let (mut tables, mut arrays) = (Vec::new(), Vec::new());
        for bound in runner.bindings.values() {
            match &bound.form {
                Form::Array { offsets, .. } => {
                    tables.push((format!("{}_offsets", bound.name), offsets.clone()));
                    arrays.push((bound.buffer(), bound.scalar, offsets[offsets.len() - 1]));
                }
                Form::Operator(operator) => {
                    arrays.push((bound.buffer(), bound.scalar, operator.rows * operator.columns))
                }
                Form::Scalar => {}
            }
        }
        let resource =
            |scalar: Scalar, len: usize| Resource::new(&scalar.into(), len.into(), Typing::Settled);
        let engine = runner.workspace.idle("allocate")?;
        engine.create_all(
            arrays.iter().map(|(name, scalar, len)| (&**name, resource(*scalar, *len))).collect(),
        )?;
        let inputs = runner
            .bindings
            .values()
            .filter(|bound| matches!(bound.role, Role::Input | Role::InOut));
        let inputs: Vec<_> = inputs.map(|bound| bound.name.clone()).collect();
        inputs.iter().try_for_each(|name| runner.upload([&**name].into_iter()))?;
        // `K` comes last, as the sign that all is there.
        for (name, numbers) in tables.into_iter().chain([("K".into(), runner.sizes.clone())]) {
            runner.table(&name, &numbers, runner.int_type)?;
        }
        Ok(())
    }
}

impl AsMut<Workspace> for RunnerSetup<'_> {
    fn as_mut(&mut self) -> &mut Workspace {
        self.runner.as_mut()
    }
}

impl std::fmt::Debug for RunnerSetup<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.runner.fmt(f)
    }
}
