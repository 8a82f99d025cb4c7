//! Values that cross from one partition to another.

use super::Runner;
use super::layout::Form;
use crate::data::Scalar;
use crate::engine::Event;
use crate::error::{Error, Result};
use crate::plan::{Action, Operand, Resource, Step, Typing};
use crate::source::Source;
use std::sync::Arc;

const KERNEL: &str = "
kernel void gather(global const FROM *from, global TO *to, global const INDEX *sources, global const INDEX *targets) {
    to[targets[get_global_id(0)]] = from[sources[get_global_id(0)]];
}";

/// Values of one partition that go to another. Indices count device values within a partition.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Route<'a> {
    pub from_part: usize,
    pub from_indices: &'a [usize],
    pub to_part: usize,
    pub to_indices: &'a [usize],
}

/// Routes that are on the device, for [`Runner::exchange`].
#[derive(Clone)]
pub struct Exchange {
    steps: Arc<[Step]>,
    values: usize,
    runner: Arc<()>,
}

/// A runner's own part of its exchanges.
#[derive(Default)]
pub(super) struct Exchanges {
    identity: Arc<()>,
    buffers: usize,
}

impl Runner<'_> {
    /// Prepares copies from the binding `source` to `target`. All values are read before any is
    /// written, and no two may go to one place.
    pub fn define_exchange<'r>(
        &mut self,
        source: &str,
        target: &str,
        routes: impl IntoIterator<Item = Route<'r>>,
    ) -> Result<Exchange> {
        let refuse =
            |why| Error::argument(format!("can't exchange from `{source}` to `{target}`: {why}"));
        let (from, to) = (self.bound(source)?, self.bound(target)?);
        let (types, buffers) = ([from.scalar, to.scalar], [from.buffer(), to.buffer()]);
        let ends = [from.offsets()?, to.offsets()?].map(|offsets| offsets[offsets.len() - 1]);
        if !(types[0].always_fits(types[1]) || types[1].is_float()) {
            return Err(refuse(format!(
                "`{}` doesn't fit in `{}`",
                types[0].opencl_name(),
                types[1].opencl_name()
            )));
        }
        let mut pairs = Vec::new();
        for (number, route) in routes.into_iter().enumerate() {
            let refuse = |why| refuse(format!("route {number} {why}"));
            if route.from_indices.len() != route.to_indices.len() {
                return Err(refuse(format!(
                    "takes {} values to {} places",
                    route.from_indices.len(),
                    route.to_indices.len()
                )));
            }
            let targets = self.places(target, route.to_part, route.to_indices).map_err(refuse)?;
            pairs
                .extend(targets.zip(
                    self.places(source, route.from_part, route.from_indices).map_err(refuse)?,
                ));
        }
        // In this order, neighbours write to neighbouring places.
        pairs.sort_unstable();
        pairs.dedup();
        if let Some(clash) = pairs.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            let (place, offsets) = (clash[0].0, self.offsets(target)?);
            let part = offsets.partition_point(|&start| start <= place) - 1;
            return Err(refuse(format!(
                "two values go to index {} of partition {part}",
                place - offsets[part]
            )));
        }
        let (targets, sources): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let index = if ends.iter().all(|&end| end <= u32::MAX as usize) {
            Scalar::U32
        } else {
            Scalar::U64
        };
        let steps = if source == target
            && sources.iter().any(|place| targets.binary_search(place).is_ok())
        {
            let (between, in_order) = (self.new_buffer_name(), Vec::from_iter(0..sources.len()));
            self.workspace.engine().create(
                &between,
                Resource::new(&types[0].into(), sources.len().into(), Typing::Settled),
            )?;
            let out = self.gather([&buffers[0], &between], types, index, [&sources, &in_order])?;
            vec![out, self.gather([&between, &buffers[1]], types, index, [&in_order, &targets])?]
        } else {
            vec![self.gather([&buffers[0], &buffers[1]], types, index, [&sources, &targets])?]
        };
        Ok(Exchange {
            steps: steps.into(),
            values: sources.len(),
            runner: self.exchanges.identity.clone(),
        })
    }

    /// Queues an exchange.
    pub fn exchange(&mut self, exchange: &Exchange) -> Result<Event> {
        match Arc::ptr_eq(&exchange.runner, &self.exchanges.identity) {
            true => self.workspace.perform_all(exchange.steps.to_vec(), None),
            false => Err(Error::argument("this exchange was defined in another runner")),
        }
    }

    /// Where a partition's `indices` are in the binding's buffer.
    fn places<'i>(
        &self,
        name: &str,
        part: usize,
        indices: &'i [usize],
    ) -> Result<impl Iterator<Item = usize> + use<'i>, String> {
        let (Form::Array { offsets, values }, Some(elements)) =
            (&self.bindings[name].form, self.sizes.get(part))
        else {
            return Err(format!("names partition {part}, but there are {}", self.sizes.len()));
        };
        let (start, len) = (offsets[part], values * elements);
        match indices.iter().find(|&&index| index >= len) {
            Some(index) => {
                Err(format!("has index {index}, but partition {part} of `{name}` has {len} values"))
            }
            None => Ok(indices.iter().map(move |index| start + index)),
        }
    }

    fn new_buffer_name(&mut self) -> String {
        self.exchanges.buffers += 1;
        format!("gpuloom_exchange {}", self.exchanges.buffers)
    }

    fn gather(
        &mut self,
        buffers: [&str; 2],
        [from, to]: [Scalar; 2],
        index: Scalar,
        places: [&[usize]; 2],
    ) -> Result<Step> {
        let source =
            Source::from(KERNEL).define("FROM", from.opencl_name()).define("TO", to.opencl_name());
        let kernel = self
            .workspace
            .engine()
            .load(&source.define("INDEX", index.opencl_name()))?
            .find(None)?
            .clone();
        let tables = [self.new_buffer_name(), self.new_buffer_name()];
        tables.iter().zip(places).try_for_each(|(name, places)| self.table(name, places, index))?;
        let operands = buffers
            .into_iter()
            .chain(tables.iter().map(String::as_str))
            .map(|name| Operand::Named(name.into()));
        Ok(Action::Launch { kernel, grid: places[0].len().into(), operands: operands.collect() }
            .into())
    }
}

impl std::fmt::Debug for Exchange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Exchange({} values)", self.values)
    }
}
