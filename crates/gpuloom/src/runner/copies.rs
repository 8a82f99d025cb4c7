//! Says where each part of a binding's host arrays lies in its buffer; the engine moves them.

use super::Runner;
use super::config::CopyConfig;
use super::layout::{Bound, Form};
use crate::data::{ArrayView, ArrayViewMut, Scalar, Strided};
use crate::engine::Part;
use crate::error::{Error, Result};
use crate::plan::{Resource, Typing};

impl Runner<'_> {
    pub(super) fn copy_in(&mut self, config: &CopyConfig) -> Result<()> {
        self.upload(config.0.iter().filter(|usage| usage.copies_to).map(|usage| &*usage.name))
    }

    /// What may be refused is converted before any buffer changes.
    pub(super) fn upload<'n>(&mut self, names: impl Iterator<Item = &'n str>) -> Result<()> {
        let mut all = Vec::new();
        for name in names {
            let bound = &self.bindings[name];
            let (parts, engine) = (parts(bound, &self.sizes)?, self.workspace.idle("copy")?);
            let views: Vec<_> =
                bound.arrays.iter().map(|array| array.view()).collect::<Result<_>>()?;
            let draft = engine.draft_upload(&bound.buffer(), &parts, &views);
            all.push((
                bound.buffer(),
                parts,
                views,
                draft.map_err(|error| about(name, "to", error))?,
            ));
        }
        let engine = self.workspace.engine();
        all.into_iter().try_for_each(|(buffer, parts, views, draft)| {
            engine.upload_parts(&buffer, &parts, &views, draft)
        })
    }

    /// What may be refused is converted before any array changes.
    pub(super) fn copy_out(&mut self, config: &CopyConfig) -> Result<()> {
        let mut all = Vec::new();
        for name in config.0.iter().filter(|usage| usage.copies_back).map(|usage| &*usage.name) {
            let (bound, engine) = (&self.bindings[name], self.workspace.idle("copy")?);
            let parts = parts(bound, &self.sizes)?;
            let drafts = engine.draft_download(&bound.buffer(), &parts);
            all.push((name, parts, drafts.map_err(|error| about(name, "from", error))?));
        }
        for (name, parts, drafts) in all {
            let bound = &mut self.bindings[name];
            let buffer = bound.buffer();
            let mut visit = |array: usize, fill: &mut dyn FnMut(ArrayViewMut) -> Result<()>| {
                let read_only = || Err(Error::argument(format!("`{name}` is read-only")));
                fill(bound.arrays[array].view_mut().unwrap_or_else(read_only)?)
            };
            self.workspace.engine().download_parts(&buffer, &parts, &mut visit, drafts)?;
        }
        Ok(())
    }

    /// Makes a buffer of whole numbers. A loop that is being recorded may need one.
    pub(super) fn table(&mut self, name: &str, numbers: &[usize], scalar: Scalar) -> Result<()> {
        let (numbers, engine): (Vec<u64>, _) =
            (numbers.iter().map(|&number| number as u64).collect(), self.workspace.engine());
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

/// A matrix goes column by column. One array for all is one part, unless there is padding.
fn parts(bound: &Bound, sizes: &[usize]) -> Result<Vec<Part>> {
    let in_device_order =
        |array: usize| bound.arrays[array].view().map(|view| view.transposed().strided);
    let whole = |(array, start)| Ok(Part { array, strided: in_device_order(array)?, start });
    let parts = match &bound.form {
        Form::Scalar => Vec::new(),
        Form::Array { offsets, .. } if bound.is_list => {
            offsets[..sizes.len()].iter().copied().enumerate().map(whole).collect::<Result<_>>()?
        }
        Form::Array { offsets, values }
            if offsets[sizes.len()] != values * sizes.iter().sum::<usize>() =>
        {
            let (all, mut first) = (in_device_order(0)?, 0);
            let per_element = if all.shape.len() == 1 { *values } else { 1 };
            let part = |(&elements, &start): (&usize, &usize)| {
                first += elements * per_element;
                Part {
                    array: 0,
                    strided: Strided::rows(&all, first - elements * per_element..first),
                    start,
                }
            };
            sizes.iter().zip(offsets).map(part).collect()
        }
        _ => vec![whole((0, 0))?],
    };
    Ok(parts.into_iter().filter(|part| part.strided.shape.count() > 0).collect())
}
