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
        config
            .0
            .iter()
            .filter(|usage| usage.copies_to)
            .try_for_each(|usage| self.upload(&usage.name))
    }

    pub(super) fn copy_out(&mut self, config: &CopyConfig) -> Result<()> {
        config
            .0
            .iter()
            .filter(|usage| usage.copies_back)
            .try_for_each(|usage| self.download(&usage.name))
    }

    pub(super) fn upload(&mut self, name: &str) -> Result<()> {
        let bound = &self.bindings[name];
        let (parts, engine) = (parts(bound, &self.sizes)?, self.workspace.idle("copy")?);
        let views: Vec<_> = bound.arrays.iter().map(|array| array.view()).collect::<Result<_>>()?;
        engine
            .upload_parts(&bound.buffer(), &parts, &views)
            .map_err(|error| about(name, "to", error))
    }

    fn download(&mut self, name: &str) -> Result<()> {
        let bound = &mut self.bindings[name];
        let (parts, buffer) = (parts(bound, &self.sizes)?, bound.buffer());
        let mut visit = |array: usize, fill: &mut dyn FnMut(ArrayViewMut) -> Result<()>| {
            fill(
                bound.arrays[array]
                    .view_mut()
                    .unwrap_or_else(|| Err(Error::argument("it is read-only")))?,
            )
        };
        self.workspace
            .idle("copy")?
            .download_parts(&buffer, &parts, &mut visit)
            .map_err(|error| about(name, "from", error))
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
