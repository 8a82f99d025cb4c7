//! Creating, resizing, filling and reading named buffers.

use super::Engine;
use super::link::Link;
use super::store::Backing;
use super::transfer::blame;
use crate::backend::{Memories, Memory};
use crate::data::{
    Array, ArrayView, ArrayViewMut, Conversion, DType, Layout, Mismatch, Shape, Strided,
};
use crate::error::{Error, Result};
use crate::plan::{BufferId, Driver, Place, Resource, Typing};
use std::ops::Range;
use std::sync::Arc;

impl Engine {
    /// Creates or replaces a buffer of zeros.
    pub fn create(&mut self, name: &str, resource: Resource) -> Result<()> {
        self.create_all(vec![(name, resource)])
    }

    /// If there is no room for one, none is made.
    pub fn create_all(&mut self, buffers: Vec<(&str, Resource)>) -> Result<()> {
        // OpenGL's may be wanted as a buffer or as a texture, and wait for the plan that says.
        let allocate = |(name, resource): &(&str, Resource)| match (
            resource.device_bytes(),
            self.home_of(resource),
        ) {
            (0, _) | (_, Driver::OpenGl) => Ok(None),
            (bytes, driver) => {
                let memory =
                    self.links.get(driver)?.allocate(bytes, &|| format!("buffer `{name}`"))?;
                Ok(Some((Place::Device(driver), memory)))
            }
        };
        let memories = buffers.iter().map(allocate).collect::<Result<Vec<_>>>()?;
        for ((name, resource), memory) in buffers.into_iter().zip(memories) {
            let buffer = self.define(name, resource);
            memory
                .into_iter()
                .for_each(|(place, memory)| self.store.add(buffer, place, Backing::Pooled(memory)));
        }
        Ok(())
    }

    /// A buffer of zeros in pinned memory of the host's, which kernels reach over the bus.
    pub fn create_pinned(&mut self, name: &str, resource: Resource) -> Result<()> {
        let (link, bytes) = (self.links.get(self.driver())?, resource.device_bytes());
        if bytes == 0 || link.backend().shares_host_memory() || link.is_watched() {
            return self.create(name, resource);
        }
        link.check_size(bytes, &|| format!("buffer `{name}`"))?;
        let mut storage = link.backend().allocate_pinned(bytes)?;
        // SAFETY: the memory is pinned, only the queue uses it, and `Link::release` waits for that.
        #[allow(unsafe_code)]
        let lent = unsafe { link.backend().lend(storage.as_mut_ptr(), bytes, true)? };
        let (place, mut memory) = (link.place(), Memory::new(lent.handle, bytes, (lent, storage)));
        memory.is_on_host = true;
        let buffer = self.define(name, resource);
        self.store.add(buffer, place, Backing::Pooled(memory.into()));
        Ok(())
    }

    pub fn check_size(&self, name: &str, resource: &Resource) -> Result<()> {
        self.links
            .get(self.home_of(resource))?
            .check_size(resource.device_bytes(), &|| format!("buffer `{name}`"))
    }

    /// Where a buffer's contents go when they are nowhere yet.
    pub(super) fn home_of(&self, resource: &Resource) -> Driver {
        resource.home.unwrap_or(self.last_driver)
    }

    pub(super) fn define(&mut self, name: &str, resource: Resource) -> BufferId {
        let buffer = self.resources.define(name, resource);
        self.store.clear(buffer, &self.links);
        buffer
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.resources.remove(name).map(|buffer| self.store.clear(buffer, &self.links))
    }

    /// Creates or replaces a buffer whose device type the first kernel to use it will settle.
    pub fn set(&mut self, name: &str, array: &ArrayView) -> Result<()> {
        let mut resource = Resource::new(array.dtype(), array.shape().clone(), Typing::Open);
        let old = self.resources.find(name).map(|slot| self.resources.buffer(slot));
        // What will probably be converted waits on the host, so that it crosses the bus only once.
        let waits = match old.map(|old| &self.resources[old]) {
            Some(old) if old.typing == Typing::Settled && old.dtype == resource.dtype => {
                !old.layout.is_verbatim_for(&old.dtype)
            }
            _ => {
                resource.dtype.as_leaf().is_none_or(|leaf| leaf.scalar.size() == 8)
                    || matches!(resource.shape[..], [_, .., 3])
            }
        };
        let (link, bytes) = (self.links.get(self.last_driver)?, resource.device_bytes());
        if waits && bytes / 2 <= link.backend().largest_buffer() {
            resource.written_at(Place::Host);
            let contents = Array::copy_of(array.clone())?;
            let buffer = self.define(name, resource);
            self.store.held(buffer).host = Some(contents);
            return Ok(());
        }
        // The old memory is used again if it can be, which keeps a loop's graphs valid.
        let (place, layout) = (link.place(), Layout::own(array.dtype()));
        let same_size = old.filter(|&old| self.resources[old].device_bytes() == bytes);
        let memory = match same_size.and_then(|old| self.store.take_unshared(old, place)) {
            Some(memory) => memory,
            None => link.allocate(bytes, &|| format!("buffer `{name}`"))?,
        };
        let uploaded = link.upload(array, &layout, &memory, 0);
        resource.written_at(place);
        let buffer = self.define(name, resource);
        self.store.add(buffer, place, Backing::Pooled(memory));
        uploaded
    }

    /// Creates untyped bytes, or resizes a buffer along its first axis, keeping what fits.
    pub fn ensure(&mut self, name: &str, nbytes: usize) -> Result<()> {
        let Some(buffer) = self.resources.find(name).map(|slot| self.resources.buffer(slot)) else {
            return self.create(name, Resource::new(&DType::BYTE, nbytes.into(), Typing::Untyped));
        };
        let old = &self.resources[buffer];
        if old.host_bytes() == nbytes {
            return Ok(());
        }
        let mut new = old.resized(nbytes).map_err(|why| {
            Error::argument(format!("can't resize buffer `{name}` to {nbytes} bytes: {why}"))
        })?;
        let (kept, bytes) = (old.device_bytes().min(new.device_bytes()), new.device_bytes());
        if kept == 0 || old.current.is_empty() {
            return self.create(name, new);
        }
        let driver = self.bring_to_a_driver(buffer)?;
        let link = self.links.get(driver)?;
        let (place, memory) = (link.place(), link.allocate(bytes, &|| format!("buffer `{name}`"))?);
        link.copy(self.store.get(buffer, place)?, &memory, 0, kept)?;
        link.zero(&memory, kept, bytes - kept)?;
        new.written_at(place);
        self.define(name, new);
        self.store.add(buffer, place, Backing::Pooled(memory));
        Ok(())
    }

    /// Overwrites part of a buffer. `offset` counts bytes of the buffer as the host sees it.
    pub fn upload(&mut self, name: &str, array: &ArrayView, offset: usize) -> Result<()> {
        let refuse = |why| Error::argument(format!("can't upload to buffer `{name}`: {why}"));
        let buffer = self.resources.id(name)?;
        let resource = &self.resources[buffer];
        let (layout, start, bytes) =
            window(resource, &array.strided, offset, Layout::new).map_err(refuse)?;
        if bytes == 0 {
            return Ok(());
        }
        let is_whole = bytes == resource.device_bytes();
        if let Some(contents) = &mut self.store.held(buffer).host {
            let mut converted = Array::zeros(bytes, DType::BYTE)?;
            let conversion = Conversion::new(&layout, &array.strided);
            conversion
                .to_device_threaded(array.bytes, 0, converted.as_bytes_mut())
                .map_err(refuse)?;
            contents.as_bytes_mut()[start..start + bytes].copy_from_slice(converted.as_bytes());
            return Ok(());
        }
        let send = |link: &Link, target: &Memory, is_draft| {
            link.upload(array, &layout, target, if is_draft { 0 } else { start })
        };
        self.overwrite(buffer, start..start + bytes, is_whole, layout.can_refuse_upload(), &send)
            .map_err(|error| blame(error, refuse))
    }

    /// Overwrites a whole buffer with bytes in the device's form.
    pub fn upload_bytes(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let send = |link: &Link, target: &Memory, _| {
            link.upload(&bytes.into(), &Layout::own(&DType::BYTE), target, 0)
        };
        self.overwrite(self.resources.id(name)?, 0..bytes.len(), true, false, &send)
    }

    /// Has `send` write a range of a buffer; `is_whole` if it leaves none of the buffer as it was. What
    /// `can_refuse` goes to a draft of that range first, and `send` is told so.
    pub(super) fn overwrite(
        &mut self,
        buffer: BufferId,
        range: Range<usize>,
        is_whole: bool,
        can_refuse: bool,
        send: &dyn Fn(&Link, &Memory, bool) -> Result<()>,
    ) -> Result<()> {
        let driver = self.prepare_overwrite(buffer, is_whole)?;
        let link = self.links.get(driver)?;
        if can_refuse {
            let draft = self.draft(buffer, link, range.len(), &|draft| send(link, draft, true))?;
            return self.commit(buffer, driver, draft, range);
        }
        send(link, self.store.get(buffer, link.place())?, false)?;
        self.resources[buffer].written_at(link.place());
        Ok(())
    }

    /// The driver in which the buffer is ready to be written to.
    pub(super) fn prepare_overwrite(&mut self, buffer: BufferId, is_whole: bool) -> Result<Driver> {
        if !is_whole || self.is_exported(buffer) {
            return self.bring_to_a_driver(buffer);
        }
        let driver = self.home_of(&self.resources[buffer]);
        self.provide(buffer, Place::Device(driver))?;
        self.carry_out(Vec::new(), buffer, Place::Device(driver)).map(|()| driver)
    }

    pub(super) fn draft(
        &self,
        buffer: BufferId,
        link: &Link,
        bytes: usize,
        fill: &dyn Fn(&Memory) -> Result<()>,
    ) -> Result<Arc<Memory>> {
        let draft = link.allocate(bytes, &|| format!("an upload to {}", self.describe(buffer)))?;
        match fill(&draft) {
            Ok(()) => Ok(draft),
            Err(error) => {
                link.release(draft);
                Err(error)
            }
        }
    }

    /// Makes `draft` the contents of a range of the buffer.
    pub(super) fn commit(
        &mut self,
        buffer: BufferId,
        driver: Driver,
        mut draft: Arc<Memory>,
        range: Range<usize>,
    ) -> Result<()> {
        let (link, mut result) = (self.links.get(driver)?, Ok(()));
        if range.len() == self.resources[buffer].device_bytes()
            && link.backend().shares_host_memory()
        {
            draft = self.store.exchange(buffer, link.place(), draft);
        } else {
            // A GPU copies in no time, and keeping the address keeps its graphs valid.
            result =
                link.copy(&draft, self.store.get(buffer, link.place())?, range.start, range.len());
        }
        link.release(draft);
        result.map(|()| self.resources[buffer].written_at(link.place()))
    }

    /// A buffer from `offset` on: in its own shape if that is all of it, else flat.
    pub fn download(&mut self, name: &str, offset: usize) -> Result<Array> {
        self.wait_if_long()?;
        let refuse = |why| Error::argument(format!("can't download buffer `{name}`: {why}"));
        let buffer = self.resources.id(name)?;
        let resource = &self.resources[buffer];
        let (dtype, group) = (resource.dtype.clone(), resource.layout.group);
        let shape = match resource.host_bytes().saturating_sub(offset) / dtype.size().max(1) {
            _ if offset == 0 => resource.shape.clone(),
            rest if group > 1 => [rest / group, group].into(),
            rest => rest.into(),
        };
        let strided = Strided::dense(dtype, shape);
        let (_, start, _) =
            window(resource, &strided, offset, Layout::for_reading).map_err(refuse)?;
        let layout = resource.layout.clone();
        self.read_as(buffer, start, &layout, strided).map_err(|error| blame(error, refuse))
    }

    /// A buffer's device bytes, taken as `view`.
    pub fn download_view(&mut self, name: &str, view: &DType) -> Result<Array> {
        let buffer = self.resources.id(name)?;
        self.wait_if_long()?;
        let shape = self.view_shape(name, view)?;
        let strided = Strided::dense(view.clone(), shape);
        self.read_as(buffer, 0, &Layout::raw(&strided.dtype), strided)
    }

    pub fn view_shape(&self, name: &str, view: &DType) -> Result<Shape> {
        let refuse = |why| Error::argument(format!("buffer `{name}` exists, {why}"));
        self.resources[self.resources.id(name)?].viewed_shape(view).map_err(refuse)
    }

    /// Fills `out` from `offset` on, or leaves it alone.
    pub fn download_into(
        &mut self,
        name: &str,
        out: &mut ArrayViewMut,
        offset: usize,
    ) -> Result<()> {
        let refuse = |why| Error::argument(format!("can't download buffer `{name}`: {why}"));
        self.wait_if_long()?;
        let buffer = self.resources.id(name)?;
        let (layout, start, _) =
            window(&self.resources[buffer], &out.strided, offset, Layout::for_reading)
                .map_err(refuse)?;
        if layout.can_refuse_download() {
            let dense = Strided::dense(out.dtype().native(), out.shape().clone());
            let layout = window(&self.resources[buffer], &dense, offset, Layout::for_reading)
                .map_err(refuse)?
                .0;
            let draft = self
                .read_as(buffer, start, &layout, dense)
                .map_err(|error| blame(error, refuse))?;
            return draft.copy_into(out);
        }
        self.read_into(buffer, start, &layout, out)
    }

    pub(super) fn read_buffer(&mut self, buffer: BufferId) -> Result<Array> {
        let Resource { dtype, shape, layout, .. } = self.resources[buffer].clone();
        self.read_as(buffer, 0, &layout, Strided::dense(dtype, shape))
    }

    pub(super) fn read_as(
        &mut self,
        buffer: BufferId,
        start: usize,
        layout: &Layout,
        strided: Strided,
    ) -> Result<Array> {
        if strided.nbytes() == 0 || self.store.held(buffer).host.is_some() {
            let mut array = Array::zeros(strided.shape, strided.dtype)?;
            return self.read_into(buffer, start, layout, &mut (&mut array).into()).map(|()| array);
        }
        let driver = self.bring_to_a_driver(buffer)?;
        let link = self.links.get(driver)?;
        link.download_new(self.store.get(buffer, link.place())?, start, layout, strided)
    }

    pub(super) fn read_into(
        &mut self,
        buffer: BufferId,
        start: usize,
        layout: &Layout,
        out: &mut ArrayViewMut,
    ) -> Result<()> {
        if out.strided.nbytes() == 0 {
            return self.finish();
        } else if let Some(contents) = &self.store.held(buffer).host {
            let conversion = Conversion::new(layout, &out.strided);
            return conversion
                .to_host_threaded(&contents.as_bytes()[start..], out.bytes)
                .map_err(Error::argument);
        }
        let driver = self.bring_to_a_driver(buffer)?;
        let link = self.links.get(driver)?;
        link.download(self.store.get(buffer, link.place())?, start, layout, out)
    }
}

/// How `array` maps onto the part of a buffer at host offset `offset`: the layout, and the part's
/// start and length in device bytes.
pub(super) fn window(
    resource: &Resource,
    array: &Strided,
    offset: usize,
    pair: fn(&DType, &Shape, &DType) -> Result<Layout, Mismatch>,
) -> Result<(Layout, usize, usize), Mismatch> {
    let element = &resource.layout.element;
    let layout = match resource.typing {
        Typing::Untyped => Layout::raw(&array.dtype),
        _ if array.dtype == resource.dtype && resource.layout.group == 1 => resource.layout.clone(),
        // The buffer's own shape says that these are rows of three.
        _ if matches!((element, &array.shape[..]), (DType::Vector(_, 3), [len]) if len % 3 == 0)
            && array.dtype.as_leaf().is_some() =>
        {
            pair(&array.dtype, &[array.shape[0] / 3, 3].into(), element)?
        }
        _ => pair(&array.dtype, &array.shape, element)
            .map_err(|why| format!("it holds `{}`, {why}", element.opencl_name()))?,
    };
    let host_record = (resource.layout.group * resource.dtype.size()).max(1);
    if !offset.is_multiple_of(host_record) {
        return Err(format!(
            "offset {offset} is not a multiple of its elements' {host_record} bytes"
        ));
    }
    let start = (offset / host_record).saturating_mul(resource.layout.record_bytes());
    let bytes = layout.device_bytes(&array.shape);
    if start.saturating_add(bytes) > resource.device_bytes() {
        let (shape, size) = (&resource.shape, resource.host_bytes());
        return Err(format!(
            "it has shape {shape} ({size} bytes), and {array} at offset {offset} goes past its end"
        ));
    }
    Ok((layout, start, bytes))
}
