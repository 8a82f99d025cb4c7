//! What the names in steps stand for: the user's values, and the built-in ones.

use super::command::Counter;
use super::gl::View;
use super::{Driver, Moment, Params, Resources};
use crate::data::{DType, Value};
use std::borrow::Cow;

const FRAMES_PER_SECOND: f64 = 60.0;

#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub resources: &'a Resources,
    pub params: &'a Params,
    pub view: &'a View,
    /// The one for kernels.
    pub driver: Driver,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Nesting {
    pub in_loop: bool,
    pub in_frame: bool,
}

pub(super) enum Found<'a> {
    Counter(Counter),
    Value(Cow<'a, Value>),
}

#[derive(Default, Clone, Copy)]
pub(super) struct Clock {
    pub frame: u64,
    pub step: u64,
}

impl Clock {
    pub fn read(self, counter: Counter) -> Value {
        match counter {
            Counter::Step => self.step.into(),
            Counter::Frame => self.frame.into(),
            Counter::Time => (self.frame as f64 / FRAMES_PER_SECOND).into(),
        }
    }
}

impl<'a> Scope<'a> {
    /// The value of `name`, in a pass with a target of `size`, for a variable of `lanes` numbers.
    pub(super) fn find_value(
        &self,
        name: &str,
        nesting: Nesting,
        size: [usize; 2],
        lanes: usize,
    ) -> Option<Found<'a>> {
        let Scope { params, view, .. } = *self;
        let built_in =
            || view.value(name, size, lanes).filter(|_| nesting.in_frame).map(Cow::Owned);
        Some(match name {
            "iStep" if nesting.in_loop => Found::Counter(Counter::Step),
            "iFrame" if nesting.in_frame => Found::Counter(Counter::Frame),
            "iTime" if nesting.in_frame => Found::Counter(Counter::Time),
            "iTimeDelta" if nesting.in_frame => {
                Found::Value(Cow::Owned(FRAMES_PER_SECOND.recip().into()))
            }
            "iFrameRate" if nesting.in_frame => Found::Value(Cow::Owned(FRAMES_PER_SECOND.into())),
            "iResolution" if nesting.in_frame => Found::Value(built_in()?),
            _ => Found::Value(params.get(name).map(Cow::Borrowed).or_else(built_in)?),
        })
    }

    /// [`Self::find_value`] for a kernel's parameter.
    pub(super) fn find_argument(
        &self,
        name: &str,
        nesting: Nesting,
        dtype: &DType,
    ) -> Option<Found<'a>> {
        let lanes = if let DType::Vector(_, lanes) = dtype { *lanes } else { 1 };
        self.find_value(name, nesting, self.view.size, lanes)
    }

    /// What a kernel's parameter gets at `moment`.
    pub fn argument_at(&self, name: &str, moment: Moment, dtype: &DType) -> Option<Value> {
        let (frame, step) = (moment.frame, moment.step.or(moment.frame));
        let nesting = Nesting { in_loop: step.is_some(), in_frame: frame.is_some() };
        let clock = Clock { frame: frame.unwrap_or(0), step: step.unwrap_or(0) };
        self.find_argument(name, nesting, dtype).map(|found| match found {
            Found::Counter(counter) => clock.read(counter),
            Found::Value(value) => value.into_owned(),
        })
    }
}
