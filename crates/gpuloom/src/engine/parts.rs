//! Moves many host arrays to or from one buffer. Small ones share a transfer, since a driver takes
//! longer to start one than to finish it.

use super::Engine;
use super::link::Link;
use crate::backend::{Memories, Memory};
use crate::data::{Array, ArrayView, ArrayViewMut, Conversion, DType, Layout, Shape, Strided};
use crate::error::{Error, Result};
use crate::plan::BufferId;
use std::ops::Range;
use std::sync::Arc;

/// The most that parts are gathered into; it stays in the cache.
const BUNDLE_BYTES: usize = 1 << 20;

/// Elements of one of the arrays, which go to the buffer's numbers from `start` on.
pub(crate) struct Part {
    pub array: usize,
    pub strided: Strided,
    pub start: usize,
}

/// Shows one of the arrays to a function.
pub(crate) type Arrays<'a> =
    &'a mut dyn FnMut(usize, &mut dyn FnMut(ArrayViewMut) -> Result<()>) -> Result<()>;

struct Placed<'a> {
    part: &'a Part,
    layout: Layout,
    bytes: Range<usize>,
}

/// Runs of parts, each with the bytes that it spans.
fn bundles<'p, 'a>(
    all: &'p [Placed<'a>],
) -> impl Iterator<Item = (&'p [Placed<'a>], Range<usize>)> {
    let mut rest = all;
    std::iter::from_fn(move || {
        let start = rest.first()?.bytes.start;
        let count = rest
            .iter()
            .take_while(|placed| placed.bytes.end - start <= BUNDLE_BYTES)
            .count()
            .max(1);
        let bundle = rest.split_off(..count)?;
        Some((bundle, start..bundle[count - 1].bytes.end))
    })
}

impl Engine {
    /// `parts` are in order, and not empty.
    fn place<'a>(
        &self,
        buffer: BufferId,
        parts: &'a [Part],
        pair: fn(&DType, &Shape, &DType) -> Result<Layout, String>,
    ) -> Result<Vec<Placed<'a>>> {
        let element = &self.resources[buffer].layout.element;
        let place = |part: &'a Part| {
            let layout =
                pair(&part.strided.dtype, &part.strided.shape, element).map_err(Error::argument)?;
            let start = part.start * element.size();
            Ok(Placed {
                part,
                bytes: start..start + layout.device_bytes(&part.strided.shape),
                layout,
            })
        };
        parts.iter().map(place).collect()
    }

    /// The buffer's next contents in memory of their own, if a value may be refused on its way.
    pub fn draft_upload(
        &self,
        name: &str,
        parts: &[Part],
        arrays: &[ArrayView],
    ) -> Result<Option<Arc<Memory>>> {
        let Some(buffer) = parts.first().map(|_| self.resources.id(name)).transpose()? else {
            return Ok(None);
        };
        let (all, resource) = (self.place(buffer, parts, Layout::new)?, &self.resources[buffer]);
        let (link, bytes) = (self.links.get(self.home_of(resource))?, resource.device_bytes());
        let fill = |draft: &Memory| {
            link.zero(draft, 0, if covers(&all, bytes) { 0 } else { bytes })?;
            bundles(&all).try_for_each(|(bundle, span)| send(link, draft, bundle, span, arrays))
        };
        let can_refuse = all.iter().any(|placed| placed.layout.can_refuse_upload());
        can_refuse.then(|| self.draft(buffer, link, bytes, &fill)).transpose()
    }

    /// `draft` is from [`Self::draft_upload`]. What lies between parts may become zeros.
    pub fn upload_parts(
        &mut self,
        name: &str,
        parts: &[Part],
        arrays: &[ArrayView],
        draft: Option<Arc<Memory>>,
    ) -> Result<()> {
        let Some(buffer) = parts.first().map(|_| self.resources.id(name)).transpose()? else {
            return Ok(());
        };
        let (all, bytes) =
            (self.place(buffer, parts, Layout::new)?, self.resources[buffer].device_bytes());
        if let Some(draft) = draft {
            let driver = self.prepare_overwrite(buffer, true)?;
            return self.commit(buffer, driver, draft, 0..bytes);
        }
        self.overwrite(buffer, 0..bytes, covers(&all, bytes), false, &|link, target, _| {
            bundles(&all).try_for_each(|(bundle, span)| send(link, target, bundle, span, arrays))
        })
    }

    /// Each part as an array of its own, if a value may be refused on its way; else none.
    pub fn draft_download(&mut self, name: &str, parts: &[Part]) -> Result<Vec<Array>> {
        let Some(buffer) = parts.first().map(|_| self.resources.id(name)).transpose()? else {
            return Ok(Vec::new());
        };
        let all = self.place(buffer, parts, Layout::for_reading)?;
        if !all.iter().any(|placed| placed.layout.can_refuse_download()) {
            return Ok(Vec::new());
        }
        self.wait_if_long()?;
        let draft = |Placed { part: Part { strided, .. }, bytes, .. }: &Placed| {
            let dense = Strided::dense(strided.dtype.native(), strided.shape.clone());
            let element = &self.resources[buffer].layout.element;
            let layout = Layout::for_reading(&dense.dtype, &dense.shape, element);
            self.read_as(buffer, bytes.start, &layout.map_err(Error::argument)?, dense)
        };
        all.iter().map(draft).collect()
    }

    /// `drafts` are from [`Self::draft_download`].
    pub fn download_parts(
        &mut self,
        name: &str,
        parts: &[Part],
        arrays: Arrays,
        drafts: Vec<Array>,
    ) -> Result<()> {
        let Some(buffer) = parts.first().map(|_| self.resources.id(name)).transpose()? else {
            return self.wait();
        };
        let all = self.place(buffer, parts, Layout::for_reading)?;
        let mut in_part =
            |placed: &Placed, fill: &mut dyn FnMut(&mut ArrayViewMut) -> Result<()>| {
                arrays(placed.part.array, &mut |array| {
                    fill(&mut ArrayViewMut {
                        bytes: array.bytes,
                        strided: placed.part.strided.clone(),
                    })
                })
            };
        if !drafts.is_empty() {
            let mut each = all.iter().zip(drafts);
            return each
                .try_for_each(|(placed, draft)| in_part(placed, &mut |out| draft.copy_into(out)));
        }
        self.wait_if_long()?;
        let driver = self.bring_to_a_driver(buffer)?;
        let link = self.links.get(driver)?;
        let source = self.store.get(buffer, link.place())?;
        for (bundle, span) in bundles(&all) {
            if let [only] = bundle {
                in_part(only, &mut |out| link.download(source, span.start, &only.layout, out))?;
                continue;
            }
            let held = link.download_new(
                source,
                span.start,
                &Layout::own(&DType::BYTE),
                Strided::dense(DType::BYTE, span.len().into()),
            )?;
            for placed in bundle {
                let own = &held.as_bytes()[placed.bytes.start - span.start..][..placed.bytes.len()];
                in_part(placed, &mut |out| {
                    Conversion::new(&placed.layout, &out.strided)
                        .to_host(own, 0, out.bytes, 0)
                        .map_err(Error::argument)
                })?;
            }
        }
        Ok(())
    }
}

fn covers(all: &[Placed], bytes: usize) -> bool {
    all.iter().map(|placed| placed.bytes.len()).sum::<usize>() == bytes
}

fn send(
    link: &Link,
    target: &Memory,
    bundle: &[Placed],
    span: Range<usize>,
    arrays: &[ArrayView],
) -> Result<()> {
    let view =
        |part: &Part| ArrayView { bytes: arrays[part.array].bytes, strided: part.strided.clone() };
    if let [only] = bundle {
        return link.upload(&view(only.part), &only.layout, target, span.start);
    }
    let mut gathered = Array::zeros(span.len(), DType::BYTE)?;
    for Placed { part, layout, bytes } in bundle {
        let own = &mut gathered.as_bytes_mut()[bytes.start - span.start..][..bytes.len()];
        Conversion::new(layout, &part.strided)
            .to_device(view(part).bytes, 0, own)
            .map_err(Error::argument)?;
    }
    link.upload(&(&gathered).into(), &Layout::own(&DType::BYTE), target, span.start)
}
