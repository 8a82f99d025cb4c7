//! Where steps use each name, so that what has no place of its own can happen near its data.

use super::{Action, Driver, Place, Step};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(crate) struct Homes<'a>(FxHashMap<&'a str, Home>);

/// The first places.
#[derive(Default, Clone, Copy)]
pub(crate) struct Home {
    pub written_at: Option<Place>,
    pub used_at: Option<Place>,
    /// By a write, a copy or a swap.
    pub may_change: bool,
}

impl<'a> Homes<'a> {
    /// Kernels run on `driver`.
    pub fn of(steps: &'a [Step], driver: Driver) -> Self {
        let (mut homes, mut partners) = (Homes::default(), Vec::new());
        Step::for_each(steps, &mut |step| match &step.action {
            Action::Launch { kernel, operands, .. } => {
                let params = kernel.signature.params.iter().zip(operands);
                for (param, operand) in params.filter(|(param, _)| param.takes_buffer()) {
                    homes.note(operand.name(param), Place::Device(driver), param.may_write);
                }
            }
            Action::Shade(shading) => {
                shading
                    .accesses()
                    .into_iter()
                    .for_each(|(name, place, writes)| homes.note(name, place, writes));
            }
            Action::Swap(a, b) => partners.extend([(a, b, true, true), (b, a, true, true)]),
            Action::Copy { from, to } => {
                partners.extend([(from, to, false, false), (to, from, false, true)])
            }
            Action::Fill(name, _) => homes.0.entry(name).or_default().may_change = true,
            _ => {}
        });
        for (name, partner, shares_writes, changes) in partners {
            let (theirs, own) = (homes.get(partner), homes.0.entry(name).or_default());
            own.may_change |= changes;
            own.used_at = own.used_at.or(theirs.used_at);
            own.written_at = own.written_at.or(theirs.written_at.filter(|_| shares_writes));
        }
        homes
    }

    fn note(&mut self, name: &'a str, place: Place, writes: bool) {
        let home = self.0.entry(name).or_default();
        home.used_at.get_or_insert(place);
        home.may_change |= writes;
        home.written_at = home.written_at.or(writes.then_some(place));
    }

    /// Every name that the steps have for a resource.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, Home)> {
        self.0.iter().map(|(name, home)| (*name, *home))
    }

    pub fn get(&self, name: &str) -> Home {
        self.0.get(name).copied().unwrap_or_default()
    }
}
