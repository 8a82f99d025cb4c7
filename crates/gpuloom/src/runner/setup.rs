//! A runner before its device memory exists.

use super::Runner;
use super::binding::{Binding, Role};
use super::layout::{Bound, Form};
use super::shards::Shards;
use crate::cluster::Cluster;
use crate::data::Scalar;
use crate::engine::Lanes;
use crate::error::{Error, Faults, Result};
use crate::plan::{Params, Resource, Typing};
use crate::seats::seat_devices;
use crate::workspace::Workspace;
use indexmap::IndexMap;
use std::ops::Range;

/// The choices that [`Runner::define`] leaves at their defaults.
#[derive(Debug, Clone)]
pub struct RunnerOptions {
    /// As for [`Workspace::on`].
    pub device: Option<String>,
    /// Several devices instead, which share the partitions; `all` stands for every one.
    pub devices: Vec<String>,
    /// The ranks that share the partitions, each of which makes the same calls.
    pub cluster: Option<Cluster>,
    /// Kernels' `int_t`: [`Scalar::I64`], the default, or [`Scalar::I32`].
    pub int_type: Scalar,
    /// As in [`WorkspaceOptions`](crate::WorkspaceOptions).
    pub checked: bool,
}

impl Default for RunnerOptions {
    fn default() -> Self {
        RunnerOptions {
            device: None,
            devices: Vec::new(),
            cluster: None,
            int_type: Scalar::I64,
            checked: false,
        }
    }
}

/// Gathers the bindings of a [`Runner`].
pub struct RunnerSetup<'a> {
    /// With no buffers yet.
    runner: Runner<'a>,
    is_allocated: bool,
}

impl<'a> RunnerSetup<'a> {
    /// For partitions with these numbers of elements, any of which may be zero.
    pub fn new(sizes: &[usize], options: RunnerOptions) -> Result<Self> {
        let RunnerOptions { device, devices, cluster, int_type, checked } = options;
        cluster.iter().try_for_each(|cluster| {
            cluster.agree_on(
                "partitions or types of `int_t`",
                Ok(format!("{} {int_type:?}", blake3::hash(bytemuck::cast_slice(sizes)))),
            )
        })?;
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
        let (devices, seats) = seat_devices(&devices, device.as_deref(), cluster.as_ref())?;
        let workspace = Workspace::of(Lanes::new(&devices, checked, false));
        let shards = Shards::new(sizes, &seats, cluster.as_ref().map_or(0, Cluster::rank));
        let (bindings, kernels, built, exchanges) = <_>::default();
        let runner =
            Runner { workspace, shards, cluster, int_type, bindings, kernels, built, exchanges };
        Ok(RunnerSetup { runner, is_allocated: false })
    }

    /// The partitions of this rank, which are the only ones that it binds: all, without a cluster.
    pub fn partitions(&self) -> Range<usize> {
        self.runner.partitions()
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
            let Some(bound) =
                faults.keep(Bound::new(binding, runner.shards.own_sizes(), runner.int_type))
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
        self.runner.offsets(name)
    }

    /// Allocates every array, and uploads the inputs.
    pub fn allocate_device(mut self) -> Result<Runner<'a>> {
        self.try_allocating().map(|()| self.runner)
    }

    /// The part of [`allocate_device`](Self::allocate_device) that can fail, for a caller who wants
    /// to keep the setup if it does. What it has done is not done again.
    pub fn try_allocating(&mut self) -> Result<()> {
        if !self.is_allocated {
            let runner = &mut self.runner;
            let made = runner
                .shards
                .lanes()
                .into_iter()
                .try_for_each(|(lane, parts)| runner.allocate(lane, parts));
            let inputs = runner
                .bindings
                .values()
                .filter(|bound| matches!(bound.role, Role::Input | Role::InOut));
            let inputs: Vec<_> = inputs.map(|bound| bound.name.clone()).collect();
            let made = made.and_then(|()| {
                inputs.iter().try_for_each(|name| runner.upload([&**name].into_iter()))
            });
            self.is_allocated = runner.agree(made).map(|()| true)?;
        }
        Ok(())
    }
}

impl Runner<'_> {
    /// The arrays and the tables of one device.
    fn allocate(&mut self, lane: usize, parts: Range<usize>) -> Result<()> {
        let (mut tables, mut arrays) =
            (vec![("K".to_string(), self.shards.own_sizes()[parts.clone()].to_vec())], Vec::new());
        for bound in self.bindings.values() {
            let len = match &bound.form {
                Form::Array { offsets, .. } => {
                    let own = offsets[parts.start..=parts.end]
                        .iter()
                        .map(|offset| offset - offsets[parts.start]);
                    tables.push((format!("{}_offsets", bound.name), own.collect()));
                    offsets[parts.end] - offsets[parts.start]
                }
                Form::Operator(operator) => operator.rows * operator.columns,
                Form::Scalar => continue,
            };
            arrays.push((
                bound.buffer(),
                Resource::new(&bound.scalar.into(), len.into(), Typing::Settled),
            ));
        }
        let arrays = arrays.iter().map(|(name, resource)| (&**name, resource.clone()));
        self.workspace.idle("allocate")?[lane].create_all(arrays.collect())?;
        tables.iter().try_for_each(|(name, numbers)| self.table(lane, name, numbers, self.int_type))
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
