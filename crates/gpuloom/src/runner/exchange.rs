//! Values that cross from one partition to another.

use super::Runner;
use super::layout::Form;
use super::mail::{End, Mail};
use crate::data::Scalar;
use crate::engine::{Event, blame};
use crate::error::{Error, Result};
use crate::plan::{Action, Operand, Resource, Step, Typing, Venue};
use crate::source::Source;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::BitXor;
use std::sync::Arc;

const KERNEL: &str = "
kernel void gather(global const FROM *from, global TO *to, global const INDEX *sources, global const INDEX *targets) {
    to[targets[get_global_id(0)]] = from[sources[get_global_id(0)]];
}";

/// Values of one partition that go to another. Indices count device values within a partition.
#[derive(Debug, Clone, Copy)]
pub struct Route<'a> {
    /// The partition that is read.
    pub from_part: usize,
    /// The values of it that are read.
    pub from_indices: &'a [usize],
    /// The partition that is written.
    pub to_part: usize,
    /// Where each of those values goes.
    pub to_indices: &'a [usize],
}

/// Routes that are on the device, for [`Runner::exchange`].
#[derive(Clone)]
pub struct Exchange {
    steps: Arc<[Step]>,
    values: usize,
    runner: Arc<()>,
}

/// One value's way: each end is a partition and an index in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Move {
    to: (usize, usize),
    from: (usize, usize),
}

/// A runner's own part of its exchanges.
#[derive(Default)]
pub(super) struct Exchanges {
    identity: Arc<()>,
    buffers: usize,
}

impl Runner<'_> {
    /// Prepares copies from the binding `source` to `target`. All values are read before any is
    /// written, and no two may go to one place. In a cluster, a rank gives at least
    /// the routes that start or end in its partitions.
    pub fn define_exchange<'r>(
        &mut self,
        source: &str,
        target: &str,
        routes: impl IntoIterator<Item = Route<'r>>,
    ) -> Result<Exchange> {
        let about = |error| {
            blame(error, |why| {
                Error::argument(format!("can't exchange from `{source}` to `{target}`: {why}"))
            })
        };
        let ends = [source, target];
        let moves = (self.offsets(source).and(self.offsets(target)))
            .and_then(|_| self.moves(ends, routes).map_err(about));
        let moves = self.agree_on_moves(moves, source)?;
        let steps = self.exchange_steps(ends, &moves);
        let (steps, runner) = (self.agree(steps)?.into(), self.exchanges.identity.clone());
        Ok(Exchange { steps, values: moves.len(), runner })
    }

    /// Each move between ranks is known to just two of them, so the hashes of all cancel out.
    fn agree_on_moves(&self, moves: Result<Vec<Move>>, source: &str) -> Result<Vec<Move>> {
        let (Some(cluster), own) = (&self.cluster, self.partitions()) else { return moves };
        let crosses = |one: &&Move| own.contains(&one.from.0) != own.contains(&one.to.0);
        let hash = |one: &Move| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one((one, self.bindings[source].scalar))
        };
        let mixed =
            moves.as_ref().map(|moves| moves.iter().filter(crosses).map(hash).fold(0, u64::bitxor));
        match cluster.gather(mixed.map_err(Error::clone))?.into_iter().fold(0, u64::bitxor) {
            0 => moves,
            _ => Err(Error::argument(format!(
                "the ranks disagree about the routes between them, or the type of `{source}`"
            ))),
        }
    }

    /// Those that start or end on this rank, in an order that every rank finds: by where they go.
    fn moves<'r>(
        &self,
        ends: [&str; 2],
        routes: impl IntoIterator<Item = Route<'r>>,
    ) -> Result<Vec<Move>> {
        let [from, to] = ends.map(|name| self.bindings[name].scalar);
        if !(from.always_fits(to) || to.is_float()) {
            return Err(Error::argument(format!(
                "`{}` doesn't fit in `{}`",
                from.opencl_name(),
                to.opencl_name()
            )));
        }
        let (mut moves, own) = (Vec::new(), self.partitions());
        for (number, Route { from_part, from_indices, to_part, to_indices }) in
            routes.into_iter().enumerate()
        {
            let refuse = |why| Error::argument(format!("route {number} {why}"));
            if from_indices.len() != to_indices.len() {
                return Err(refuse(format!(
                    "takes {} values to {} places",
                    from_indices.len(),
                    to_indices.len()
                )));
            }
            self.check_places(ends[1], to_part, to_indices).map_err(refuse)?;
            self.check_places(ends[0], from_part, from_indices).map_err(refuse)?;
            let pairs = to_indices
                .iter()
                .zip(from_indices)
                .filter(|_| own.contains(&from_part) || own.contains(&to_part));
            moves.extend(
                pairs.map(|(&to, &from)| Move { to: (to_part, to), from: (from_part, from) }),
            );
        }
        // In this order, neighbours also write to neighbouring places.
        moves.sort_unstable();
        moves.dedup();
        match moves.array_windows().find(|[a, b]| a.to == b.to) {
            Some([Move { to: (part, index), .. }, _]) => {
                Err(Error::argument(format!("two values go to index {index} of partition {part}")))
            }
            _ => Ok(moves),
        }
    }

    /// Packs what leaves each device, moves what stays on it, carries the packs, and unpacks them.
    fn exchange_steps(&mut self, ends: [&str; 2], moves: &[Move]) -> Result<Vec<Step>> {
        let mut by_seats = BTreeMap::<[usize; 2], Vec<Move>>::new();
        for &one in moves {
            by_seats
                .entry([one.from, one.to].map(|end| self.shards.seat_of(end.0)))
                .or_default()
                .push(one);
        }
        let types = ends.map(|name| self.bindings[name].scalar);
        let ([source, target], mut mail) = (
            ends.map(|name| self.bindings[name].buffer()),
            Mail::new(types[0], self.cluster.clone()),
        );
        let [mut packing, mut staying, mut unpacking] = <[Vec<Step>; 3]>::default();
        for (lane, _) in self.shards.lanes() {
            let seat = self.shards.own.start + lane;
            let places = |runner: &Self, end: usize, is_chosen: &dyn Fn([usize; 2]) -> bool| {
                let chosen = by_seats
                    .iter()
                    .filter(|(seats, _)| is_chosen(**seats))
                    .flat_map(|(_, moves)| moves);
                Vec::from_iter(
                    chosen.map(|one| runner.place(ends[end], seat, [one.from, one.to][end])),
                )
            };
            let [sources, targets] =
                [0, 1].map(|end| places(self, end, &|seats| seats == [seat; 2]));
            let [leaving, arriving] = [0, 1].map(|end| {
                places(self, end, &|seats| seats[end] == seat && seats[1 - end] != seat)
            });
            if source == target && sources.iter().any(|place| targets.binary_search(place).is_ok())
            {
                let between = self.pack(lane, &source, types[0], &sources, &mut staying)?;
                self.unpack(lane, Some(between), &target, types, &targets, &mut staying)?;
            } else if !sources.is_empty() {
                staying.push(self.gather(lane, [&source, &target], types, [&sources, &targets])?);
            }
            if !leaving.is_empty() {
                mail.outboxes
                    .insert(lane, self.pack(lane, &source, types[0], &leaving, &mut packing)?);
            }
            if !arriving.is_empty() {
                mail.inboxes.insert(
                    lane,
                    self.unpack(lane, None, &target, types, &arriving, &mut unpacking)?,
                );
            }
        }
        for (seats, moves) in by_seats.iter().filter(|(seats, _)| seats[0] != seats[1]) {
            let end = |seat: usize| {
                self.shards.lane_of(seat).map_or(End::Rank(self.shards.all[seat].0), End::Lane)
            };
            mail.add(seats.map(end), moves.len());
        }
        Ok([packing, staying, Vec::from_iter(mail.into_step()), unpacking].concat())
    }

    /// Adds the step that gathers `places` into a new buffer, whose name it returns.
    fn pack(
        &mut self,
        lane: usize,
        source: &str,
        scalar: Scalar,
        places: &[usize],
        steps: &mut Vec<Step>,
    ) -> Result<String> {
        let (packed, in_order) =
            (self.new_pack(lane, scalar, places.len())?, Vec::from_iter(0..places.len()));
        steps.push(self.gather(lane, [source, &packed], [scalar; 2], [places, &in_order])?);
        Ok(packed)
    }

    /// The reverse, from the buffer `packed` or a new one.
    fn unpack(
        &mut self,
        lane: usize,
        packed: Option<String>,
        target: &str,
        types: [Scalar; 2],
        places: &[usize],
        steps: &mut Vec<Step>,
    ) -> Result<String> {
        let packed = packed.map_or_else(|| self.new_pack(lane, types[0], places.len()), Ok)?;
        steps.push(self.gather(
            lane,
            [&packed, target],
            types,
            [&Vec::from_iter(0..places.len()), places],
        )?);
        Ok(packed)
    }

    fn new_pack(&mut self, lane: usize, scalar: Scalar, len: usize) -> Result<String> {
        let (name, resource) =
            (self.new_buffer_name(), Resource::new(&scalar.into(), len.into(), Typing::Settled));
        self.workspace.lanes()[lane].create(&name, resource).map(|()| name)
    }

    /// Queues an exchange.
    pub fn exchange(&mut self, exchange: &Exchange) -> Result<Event> {
        match Arc::ptr_eq(&exchange.runner, &self.exchanges.identity) {
            true => self.workspace.perform_all(exchange.steps.to_vec(), None),
            false => Err(Error::argument("this exchange was defined in another runner")),
        }
    }

    /// Only a partition's own rank knows how long it is.
    fn check_places(&self, name: &str, part: usize, indices: &[usize]) -> Result<(), String> {
        let (Form::Array { values, .. }, Some(elements)) =
            (&self.bindings[name].form, self.shards.sizes.get(part))
        else {
            return Err(format!(
                "names partition {part}, but there are {}",
                self.shards.sizes.len()
            ));
        };
        let len = values * elements;
        match indices
            .iter()
            .find(|&&index| index >= len)
            .filter(|_| self.partitions().contains(&part))
        {
            Some(index) => {
                Err(format!("has index {index}, but partition {part} of `{name}` has {len} values"))
            }
            None => Ok(()),
        }
    }

    /// Where a value is in the buffer that one of this rank's seats has for the binding.
    fn place(&self, name: &str, seat: usize, (part, index): (usize, usize)) -> usize {
        let (offsets, first) =
            (self.bindings[name].offsets().unwrap_or_default(), self.partitions().start);
        offsets[part - first] - offsets[self.shards.all[seat].1.start - first] + index
    }

    fn new_buffer_name(&mut self) -> String {
        self.exchanges.buffers += 1;
        format!("gpuloom_exchange {}", self.exchanges.buffers)
    }

    fn gather(
        &mut self,
        lane: usize,
        buffers: [&str; 2],
        [from, to]: [Scalar; 2],
        places: [&[usize]; 2],
    ) -> Result<Step> {
        let is_wide = places.iter().any(|all| all.iter().any(|&place| place > u32::MAX as usize));
        let index = if is_wide { Scalar::U64 } else { Scalar::U32 };
        let source =
            Source::from(KERNEL).define("FROM", from.opencl_name()).define("TO", to.opencl_name());
        let kernel = self.workspace.lanes()[lane]
            .load(&source.define("INDEX", index.opencl_name()))?
            .find(None)?
            .clone();
        let tables = [self.new_buffer_name(), self.new_buffer_name()];
        tables
            .iter()
            .zip(places)
            .try_for_each(|(name, places)| self.table(lane, name, places, index))?;
        let operands = buffers
            .into_iter()
            .chain(tables.iter().map(String::as_str))
            .map(|name| Operand::Named(name.into()));
        let launch =
            Action::Launch { kernel, grid: places[0].len().into(), operands: operands.collect() };
        Ok(Step { venue: Venue::Lane(lane), ..launch.into() })
    }
}

impl std::fmt::Debug for Exchange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Exchange({} values)", self.values)
    }
}
