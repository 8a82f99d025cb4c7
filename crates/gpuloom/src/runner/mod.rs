//! Partitioned arrays that are bound once and stay on the device, for element-by-element solvers.

mod binding;
mod built;
mod config;
mod copies;
mod exchange;
mod host;
mod kernel;
mod layout;
mod mail;
mod setup;
mod shards;

pub use binding::Binding;
pub use config::{CopyConfig, KernelConfig, Usage};
pub use exchange::{Exchange, Route};
pub use host::HostArray;
pub use setup::{RunnerOptions, RunnerSetup};

use crate::cluster::Cluster;
use crate::data::{Element, Scalar, Value};
use crate::engine::{DeviceInfo, Event, Stats, Trace};
use crate::error::{Error, Result};
use crate::plan::{Grid, Params};
use crate::source::Source;
use crate::workspace::{Loop, Workspace};
use built::Built;
use indexmap::IndexMap;
use layout::{Bound, Form};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Partitioned arrays on a device, and the kernels that work on them.
///
/// ```
/// use gpuloom::{Binding, Runner, Usage};
///
/// let (u, mut twice) = (vec![vec![1.0, 2.0], vec![3.0]], vec![0.0; 3]);
/// let mut setup = Runner::define(&[2, 1])?;
/// setup.define_bindings([Binding::input("U").bind_parts(&u), Binding::output("V").bind(&mut twice)])?;
/// let mut runner = setup.allocate_device()?;
/// let config = runner.configure_kernel("scale", [Usage::of("U"), Usage::of("V").copy_back()])?;
/// let source = format!(
///     "@kernel void scale({}) {{
///          for (int p = 0; p < NPART; ++p; @outer)
///              for (int e = 0; e < K[p]; ++e; @inner) V_PART(p)[e] = 2 * U_PART(p)[e];
///      }}",
///     config.signature()
/// );
/// runner.build_kernel(&source, "scale")?;
/// runner.execute_kernel("scale")?;
/// assert_eq!(runner.host::<f64>("V", 0)?, [2.0, 4.0, 6.0]);
/// # Ok::<(), gpuloom::Error>(())
/// ```
pub struct Runner<'a> {
    /// Its `params` are the scalars.
    workspace: Workspace,
    shards: shards::Shards,
    cluster: Option<Cluster>,
    int_type: Scalar,
    bindings: IndexMap<String, Bound<'a>>,
    /// By kernel: its latest configuration, and what was last built for it.
    kernels: FxHashMap<String, (KernelConfig, Option<Builds>)>,
    /// Oldest first.
    built: IndexMap<blake3::Hash, Arc<[Built]>>,
    exchanges: exchange::Exchanges,
}

/// For each device, with the signature that they were built for.
type Builds = (String, Arc<[Built]>);

impl<'a> Runner<'a> {
    /// Starts a runner on the default device, for partitions with these numbers of elements.
    pub fn define(sizes: &[usize]) -> Result<RunnerSetup<'a>> {
        RunnerSetup::new(sizes, RunnerOptions::default())
    }

    fn bound(&self, name: &str) -> Result<&Bound<'a>> {
        layout::find(&self.bindings, name)
    }

    /// An error on every rank if `own` is on any.
    fn agree<T>(&self, own: Result<T>) -> Result<T> {
        if let Some(cluster) = &self.cluster { cluster.agree(own) } else { own }
    }

    /// The partitions of this rank: all, without a cluster.
    pub fn partitions(&self) -> std::ops::Range<usize> {
        self.shards.partitions()
    }

    /// The start of each of this rank's partitions in an array, then the end, in device values.
    pub fn offsets(&self, name: &str) -> Result<&[usize]> {
        self.bound(name)?.offsets()
    }

    /// A bound array that lies in order in memory: one partition's, or with `part` 0 the only one.
    pub fn host<T: Element>(&self, name: &str, part: usize) -> Result<&[T]> {
        host::slice(name, self.bound(name)?.arrays.get(part))
    }

    /// [`host`](Self::host), to change.
    pub fn host_mut<T: Element>(&mut self, name: &str, part: usize) -> Result<&mut [T]> {
        self.bound(name)?;
        host::slice_mut(name, self.bindings[name].arrays.get_mut(part))
    }

    /// The scalars' current values.
    pub fn params(&self) -> &Params {
        &self.workspace.params
    }

    /// Changes scalars, all of them or none. Recorded loops see the new values.
    pub fn set_params(&mut self, changes: &Params) -> Result<()> {
        changes.iter().try_for_each(|(name, value)| self.check_scalar(name, value))?;
        changes.iter().for_each(|(name, value)| _ = self.workspace.params.set(name, value.clone()));
        Ok(())
    }

    fn check_scalar(&self, name: &str, value: &Value) -> Result<()> {
        let bound = self.bound(name)?;
        match bound.form {
            Form::Scalar => layout::check_value(name, value, bound.scalar),
            _ => Err(Error::argument(format!("`{name}` is not a scalar"))),
        }
    }

    /// Says which bindings the kernel `name` takes, and what is copied around each of its runs.
    pub fn configure_kernel(
        &mut self,
        name: &str,
        usages: impl IntoIterator<Item = Usage>,
    ) -> Result<KernelConfig> {
        let config = KernelConfig::new(name, self.configure_copy(usages)?, &self.bindings);
        match self.kernels.get_mut(name) {
            Some(known) => known.0 = config.clone(),
            None => drop(self.kernels.insert(name.into(), (config.clone(), None))),
        }
        Ok(config)
    }

    /// Builds the kernel `name`, in OCCA's notation or plain OpenCL C, for its configuration. Building
    /// the same again costs a look-up.
    pub fn build_kernel(&mut self, source: impl Into<Source>, name: &str) -> Result<()> {
        const MOST_KEPT: usize = 256;
        let (source, (config, earlier)) = (source.into(), self.configured(name)?);
        let (config, is_first) = (config.clone(), earlier.is_none());
        let key = match source.fingerprint(&[name, config.signature()]) {
            // No other rank can look it up yet, so they all wait to hear from this one.
            Err(error) if is_first => self.agree(Err(error)),
            key => key,
        }?;
        let built = match self.built.get(&key) {
            Some(built) => built.clone(),
            None => {
                let each = self
                    .shards
                    .lanes()
                    .into_iter()
                    .map(|(lane, parts)| self.build(source.clone(), &config, lane, parts));
                let built = each.collect::<Result<Arc<[Built]>>>();
                self.agree(built)?
            }
        };
        if self.built.insert(key, built.clone()).is_none() && self.built.len() > MOST_KEPT {
            self.built.shift_remove_index(0);
        }
        self.kernels
            .get_mut(name)
            .into_iter()
            .for_each(|known| known.1 = Some((config.signature().into(), built.clone())));
        Ok(())
    }

    fn configured(&self, name: &str) -> Result<&(KernelConfig, Option<Builds>)> {
        self.kernels.get(name).ok_or_else(|| {
            Error::argument(format!("kernel `{name}` has not been configured"))
                .suggest(name, self.kernels.keys())
                .help("`configure_kernel` comes first")
        })
    }

    fn ready(&self, name: &str) -> Result<(KernelConfig, Arc<[Built]>)> {
        match self.configured(name)? {
            (config, Some((signature, built))) if signature == config.signature() => {
                Ok((config.clone(), built.clone()))
            }
            (_, earlier) => {
                let since = if earlier.is_some() { " since its configuration changed" } else { "" };
                Err(Error::argument(format!("kernel `{name}` has not been built{since}"))
                    .help("`build_kernel` comes first"))
            }
        }
    }

    /// Runs a kernel in OCCA's notation, with its copies.
    pub fn execute_kernel(&mut self, name: &str) -> Result<Event> {
        self.execute_kernel_with(name, None, &Params::default())
    }

    /// Runs a kernel, with its copies. One in plain OpenCL C needs a `grid`. The `scalars` keep their
    /// new values; while a loop is recorded, they are for this launch alone.
    pub fn execute_kernel_with(
        &mut self,
        name: &str,
        grid: Option<Grid>,
        scalars: &Params,
    ) -> Result<Event> {
        let (config, built) = self.ready(name)?;
        for (scalar, value) in scalars.iter() {
            self.check_scalar(scalar, value)?;
            config.check_takes(scalar)?;
        }
        // A recorded loop sees the values that scalars have when it runs.
        let current = (!self.workspace.is_recording()).then_some(&self.workspace.params);
        let mut each = built
            .iter()
            .map(|built| built.steps(grid.clone(), scalars, current))
            .collect::<Result<Vec<_>>>()?;
        if config.copies().has_any() {
            self.workspace.idle(&format!("copy for kernel `{name}`"))?;
            let params = self.workspace.params.clone();
            for (built, steps) in built.iter().zip(&each) {
                self.workspace.lanes()[built.lane].check(steps, &params, None)?;
            }
            self.copy_in(config.copies())?;
        }
        let steps = if each.len() == 1 { each.swap_remove(0) } else { each.concat() };
        let event = self.workspace.perform_all(steps, None)?;
        if !self.workspace.is_recording() {
            self.set_params(scalars)?;
        }
        self.copy_out(config.copies()).map(|()| event)
    }

    /// The launches that a kernel is made of, and why any of its loops runs in order.
    pub fn explain(&self, name: &str) -> Result<String> {
        Ok(self.ready(name)?.1.iter().map(Built::explain).collect::<Vec<_>>().join("\n"))
    }

    /// Copies with no kernel, for [`execute_copy`](Self::execute_copy).
    pub fn configure_copy(&self, usages: impl IntoIterator<Item = Usage>) -> Result<CopyConfig> {
        CopyConfig::new(usages.into_iter().collect(), &self.bindings)
    }

    /// Makes the copies to the device, and then those back.
    pub fn execute_copy(&mut self, config: &CopyConfig) -> Result<()> {
        config.check(&self.bindings)?;
        self.copy_in(config).and_then(|()| self.copy_out(config))
    }

    /// Copies a binding's arrays to the device.
    pub fn copy_to_device(&mut self, name: &str) -> Result<()> {
        self.execute_copy(&self.configure_copy([Usage::of(name).copy_to()])?)
    }

    /// Copies a binding from the device into its arrays.
    pub fn copy_from_device(&mut self, name: &str) -> Result<()> {
        self.execute_copy(&self.configure_copy([Usage::of(name).copy_back()])?)
    }

    /// Records the kernels, exchanges and loops of `body`; none of them runs yet.
    pub fn record<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<Loop> {
        self.workspace.start_recording();
        let result = body(self);
        result.and(self.workspace.stop_recording())
    }

    /// Waits for all queued work, and reports any fault in it.
    pub fn finish(&self) -> Result<()> {
        self.workspace.finish()
    }

    /// Starts timing each pass and transfer. Traces may nest.
    pub fn start_trace(&self) {
        self.workspace.start_trace();
    }

    /// Ends the latest trace.
    pub fn stop_trace(&self) -> Result<Trace> {
        self.workspace.stop_trace()
    }

    /// Running totals.
    pub fn stats(&self) -> Stats {
        self.workspace.stats()
    }

    /// The device that it is on.
    pub fn device(&self) -> Result<DeviceInfo> {
        self.workspace.device()
    }
}

/// For running its [`Loop`]s.
impl AsMut<Workspace> for Runner<'_> {
    fn as_mut(&mut self) -> &mut Workspace {
        &mut self.workspace
    }
}

impl std::fmt::Debug for Runner<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Runner({} partitions, {:?})", self.shards.sizes.len(), self.bindings.keys())
    }
}
