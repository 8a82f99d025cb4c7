//! Says where each part of a binding's host arrays lies in its buffer; the engine moves them.

use super::Runner;
use super::config::CopyConfig;
use super::layout::{Bound, Form};
use crate::data::{ArrayView, ArrayViewMut, Scalar, Strided};
use crate::engine::Part;
use crate::error::{Error, Result};
use crate::plan::{Resource, Typing};
use std::ops::Range;

impl Runner<'_> {
    pub(super) fn copy_in(&mut self, config: &CopyConfig) -> Result<()> {
        self.upload(config.0.iter().filter(|usage| usage.copies_to).map(|usage| &*usage.name))
    }

    /// What may be refused is converted before any buffer changes.
    pub(super) fn upload<'n>(&mut self, names: impl Iterator<Item = &'n str>) -> Result<()> {
        let mut all = Vec::new();
        for name in names {
            let (bound, lanes) = (&self.bindings[name], self.workspace.idle("copy")?);
            for (lane, own) in self.shards.lanes() {
                let (views, parts) = (
                    bound.arrays.iter().map(|array| array.view()),
                    parts(bound, self.shards.own_sizes(), own)?,
                );
                let views = views.collect::<Result<Vec<_>>>()?;
                let draft = lanes[lane].draft_upload(&bound.buffer(), &parts, &views);
                all.push((
                    lane,
                    bound.buffer(),
                    parts,
                    views,
                    draft.map_err(|error| about(name, "to", error))?,
                ));
            }
        }
        let lanes = self.workspace.lanes();
        all.into_iter().try_for_each(|(lane, buffer, parts, views, draft)| {
            lanes[lane].upload_parts(&buffer, &parts, &views, draft)
        })
    }

    /// What may be refused is converted before any array changes.
    pub(super) fn copy_out(&mut self, config: &CopyConfig) -> Result<()> {
        let mut all = Vec::new();
        for name in config.0.iter().filter(|usage| usage.copies_back).map(|usage| &*usage.name) {
            let (bound, lanes) = (&self.bindings[name], self.workspace.idle("copy")?);
            for (lane, own) in self.shards.lanes() {
                let parts = parts(bound, self.shards.own_sizes(), own)?;
                let drafts = lanes[lane].draft_download(&bound.buffer(), &parts);
                all.push((name, lane, parts, drafts.map_err(|error| about(name, "from", error))?));
            }
        }
        for (name, lane, parts, drafts) in all {
            let bound = &mut self.bindings[name];
            let buffer = bound.buffer();
            let mut visit = |array: usize, fill: &mut dyn FnMut(ArrayViewMut) -> Result<()>| {
                let read_only = || Err(Error::argument(format!("`{name}` is read-only")));
                fill(bound.arrays[array].view_mut().unwrap_or_else(read_only)?)
            };
            self.workspace.lanes()[lane].download_parts(&buffer, &parts, &mut visit, drafts)?;
        }
        Ok(())
    }

    /// Makes a buffer of whole numbers. A loop that is being recorded may need one.
    pub(super) fn table(
        &mut self,
        lane: usize,
        name: &str,
        numbers: &[usize],
        scalar: Scalar,
    ) -> Result<()> {
        let (numbers, engine): (Vec<u64>, _) = (
            numbers.iter().map(|&number| number as u64).collect(),
            &mut self.workspace.lanes()[lane],
        );
        engine
            .create(name, Resource::new(&scalar.into(), numbers.len().into(), Typing::Settled))?;
        engine.upload(name, &ArrayView::from(&numbers), 0)
    }
}

fn about(name: &str, way: &str, error: Error) -> Error {
    crate::engine::blame(error, |why| {
        Error::argument(format!("can't copy `{name}` {way} the device: {why}"))
    })
}

/// Of the partitions `own`. A matrix goes column by column, and one array for all is one part, unless
/// there is padding.
fn parts(bound: &Bound, sizes: &[usize], own: Range<usize>) -> Result<Vec<Part>> {
    let in_device_order =
        |array: usize| bound.arrays[array].view().map(|view| view.transposed().strided);
    let whole = |array, start| Ok(Part { array, strided: in_device_order(array)?, start });
    let parts = match &bound.form {
        Form::Scalar => Vec::new(),
        Form::Operator(_) => vec![whole(0, 0)?],
        Form::Array { offsets, .. } if bound.is_list => own
            .clone()
            .map(|part| whole(part, offsets[part] - offsets[own.start]))
            .collect::<Result<_>>()?,
        Form::Array { offsets, values } => {
            let (all, elements) =
                (in_device_order(0)?, |parts: Range<usize>| sizes[parts].iter().sum::<usize>());
            let per_element = if all.shape.len() == 1 { *values } else { 1 };
            let is_packed = offsets[own.end] - offsets[own.start] == values * elements(own.clone());
            let (step, mut first) =
                (if is_packed { own.len() } else { 1 }, per_element * elements(0..own.start));
            let part = |part: usize| {
                let rows = first..first + per_element * elements(part..part + step);
                first = rows.end;
                Part {
                    array: 0,
                    strided: Strided::rows(&all, rows),
                    start: offsets[part] - offsets[own.start],
                }
            };
            own.clone().step_by(step).map(part).collect()
        }
    };
    Ok(parts.into_iter().filter(|part| part.strided.shape.count() > 0).collect())
}
