//! The table of named buffers: their types, and the places that hold their current contents.

use super::gl::Hazards;
use super::{Command, Driver, Name, Pattern};
use crate::data::{DType, Layout, Mismatch, Scalar, Shape, Strided};
use crate::error::{Error, Result};
use crate::source::Texel;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::{Index, IndexMut};

/// A name. `swap` changes which buffer is in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Default)]
pub(crate) struct Slot(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BufferId(pub u32);

/// Somewhere that can hold a buffer's contents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Host,
    Device(Driver),
    /// An OpenCL image with this many axes, read in this way.
    Image(u8, Texel),
    /// An OpenGL texture that is read in this way.
    Texture(Texel),
    /// A copy for a sampler of another kind. It is current only while the OpenGL buffer is.
    Sampled(super::gl::SamplerKind, Texel),
}

impl Place {
    pub const OPENCL: Place = Place::Device(Driver::OpenCl);
    pub const GL: Place = Place::Device(Driver::OpenGl);

    pub fn driver(self) -> Option<Driver> {
        match self {
            Place::Host => None,
            Place::Device(driver) => Some(driver),
            Place::Image(..) => Some(Driver::OpenCl),
            Place::Texture(_) | Place::Sampled(..) => Some(Driver::OpenGl),
        }
    }

    /// An image or a texture exchanges its contents only with this buffer of its own driver.
    pub fn gateway(self) -> Option<Place> {
        match self {
            Place::Image(..) => Some(Place::OPENCL),
            Place::Texture(_) | Place::Sampled(..) => Some(Place::GL),
            Place::Host | Place::Device(_) => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ImageFormat {
    /// Width, height and depth; the depth of a 2-D image is 1.
    pub sides: [usize; 3],
    pub axes: u8,
    /// In a buffer, three take the room of four.
    pub channels: usize,
    pub scalar: Scalar,
    pub texel: Texel,
}

/// How much of a buffer's device type a kernel may still decide.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Typing {
    /// Bytes, for any pointer.
    Untyped,
    /// The first kernel to use it decides.
    Open,
    /// Its numbers' types are fixed, but the first kernel may still pad them.
    Declared,
    Settled,
}

#[derive(Debug, Clone)]
pub(crate) struct Resource {
    /// As the host sees it.
    pub dtype: DType,
    pub shape: Shape,
    pub layout: Layout,
    pub typing: Typing,
    /// Empty while it is all zeros and has never been used.
    pub current: SmallVec<Place, 2>,
    /// The pointee type that it was last checked against, to spare the next launch that check.
    pub accepted: Option<DType>,
    /// Its contents never return to the host.
    pub is_input: bool,
    /// Where uploads go, if not to the driver that ran last.
    pub home: Option<Driver>,
}

impl Resource {
    pub fn new(dtype: &DType, shape: Shape, typing: Typing) -> Resource {
        let (shape, dtype) = shape.absorb(dtype.native());
        Resource::with_layout(Layout::own(&dtype), dtype, shape, typing)
    }

    pub fn with_layout(layout: Layout, dtype: DType, shape: Shape, typing: Typing) -> Resource {
        let current = SmallVec::new();
        Resource {
            dtype,
            shape,
            layout,
            typing,
            current,
            accepted: None,
            is_input: false,
            home: None,
        }
    }

    pub fn device_bytes(&self) -> usize {
        self.layout.device_bytes(&self.shape)
    }

    pub fn host_bytes(&self) -> usize {
        self.shape.count().saturating_mul(self.dtype.size())
    }

    /// Its contents as they lie on the device.
    pub fn device_form(&self) -> Strided {
        let (element, mut shape) = (&self.layout.element, self.shape.clone());
        if let (DType::Complex(_), DType::Vector(scalar, _)) = (&self.dtype, element) {
            return Strided::dense(DType::Complex(*scalar), shape);
        }
        // A record takes the place of the host elements that it is made from.
        if self.layout.group > 1 {
            let records = shape.0.pop().unwrap_or(0) / self.layout.group;
            shape.0.extend((records != 1).then_some(records));
        }
        let mut form = Strided::dense(element.clone(), shape.clone());
        if let DType::Vector(scalar, 3) = *element {
            form.strides = Strided::dense(DType::Vector(scalar, 4), shape).strides;
        }
        form
    }

    /// An empty buffer of the same type with `nbytes` on the host: more or fewer rows, or flat if
    /// that is no whole number of them.
    pub fn resized(&self, nbytes: usize) -> Result<Resource, Mismatch> {
        let (item, group) = (self.dtype.size().max(1), self.layout.group);
        if !nbytes.is_multiple_of(item * group) {
            return Err(format!("its elements have {} bytes each", item * group));
        }
        let (count, mut shape) = (nbytes / item, self.shape.clone());
        let row = Shape::from(shape.get(1..).unwrap_or_default()).count();
        match shape.0.first_mut() {
            Some(rows) if row > 0 && count.is_multiple_of(row) => *rows = count / row,
            _ if group > 1 => shape = [count / group, group].into(),
            _ => shape = count.into(),
        }
        Ok(Resource::with_layout(self.layout.clone(), self.dtype.clone(), shape, self.typing))
    }

    /// The shape of its device bytes when they are taken as `view`: the last axis adapts.
    pub fn viewed_shape(&self, view: &DType) -> Result<Shape, Mismatch> {
        let mut shape = self.shape.clone();
        let row = self.layout.device_bytes(&Shape::from(shape.0.pop().unwrap_or(1)));
        if view.size() == 0 || !row.is_multiple_of(view.size()) {
            return Err(format!("but rows of {row} bytes can't be viewed as {view}"));
        }
        shape.0.push(row / view.size());
        Ok(shape)
    }

    /// Its format as an image; the planner has checked that it can be one.
    pub fn image_format(&self, axes: u8, texel: Texel) -> ImageFormat {
        let (extent, channels) = self.shape.split_at(axes.into());
        ImageFormat {
            sides: [0, 1, 2].map(|axis| extent.iter().rev().nth(axis).copied().unwrap_or(1)),
            axes,
            channels: channels.first().copied().unwrap_or(1),
            scalar: self.layout.element.leaves()[0].scalar,
            texel,
        }
    }

    /// Adds the commands that bring its contents to `place`, which is not the host.
    pub fn make_current(&mut self, buffer: BufferId, place: Place, commands: &mut Vec<Command>) {
        if self.current.contains(&place) {
            return;
        }
        // A new texture holds zeros, and so does any other place that is asked for them.
        if self.current.is_empty() && matches!(place, Place::Texture(_)) {
            return;
        }
        let distance = |from: &Place| (from.driver() != place.driver(), from.gateway().is_some());
        let nearest = |resource: &Resource| resource.current.iter().copied().min_by_key(distance);
        let gateway = place.gateway().or(nearest(self).and_then(Place::gateway));
        if let Some(gateway) = gateway.filter(|&gateway| gateway != place) {
            self.make_current(buffer, gateway, commands);
        }
        let bytes = self.device_bytes();
        match (nearest(self), place) {
            _ if bytes == 0 => {}
            (Some(from), _) => commands.push(Command::Move { buffer, from, to: place, bytes }),
            (None, Place::Device(driver)) => {
                let pattern = Pattern::zero(bytes);
                commands.push(Command::Fill { driver, buffer, offset: 0, bytes, pattern });
            }
            (None, _) => {}
        }
        self.current.push(place);
    }

    /// A write at `place` makes every other copy stale.
    #[inline]
    pub fn written_at(&mut self, place: Place) {
        if self.current[..] != [place] {
            self.current = [place].into();
        }
    }
}

#[derive(Default, Clone)]
pub(crate) struct Resources {
    slots: FxHashMap<Name, Slot>,
    /// By slot.
    names: Vec<Name>,
    contents: Vec<BufferId>,
    /// By buffer. Those of removed names stay until their slots are used again.
    buffers: Vec<Resource>,
    holders: Vec<Slot>,
    vacant: Vec<Slot>,
    pub hazards: Hazards,
}

impl Resources {
    pub fn find(&self, name: &str) -> Option<Slot> {
        self.slots.get(name).copied()
    }

    pub fn slot(&self, name: &str) -> Result<Slot> {
        self.find(name).ok_or_else(|| {
            Error::argument(format!("there is no buffer `{name}`")).suggest(name, self.names())
        })
    }

    pub fn id(&self, name: &str) -> Result<BufferId> {
        Ok(self.buffer(self.slot(name)?))
    }

    pub fn name(&self, slot: Slot) -> &Name {
        &self.names[slot.0 as usize]
    }

    #[inline]
    pub fn buffer(&self, slot: Slot) -> BufferId {
        self.contents[slot.0 as usize]
    }

    /// The name that holds `buffer` now.
    pub fn name_of(&self, buffer: BufferId) -> &str {
        self.name(self.holders[buffer.0 as usize])
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        // Those in angle brackets are gpuloom's own.
        self.slots().map(|slot| self.name(slot)).filter(|name| !name.starts_with('<'))
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let all = (0..self.names.len() as u32).map(Slot);
        all.filter(|&slot| self.find(self.name(slot)) == Some(slot))
    }

    /// Creates the buffer `name`, or replaces it under the same id.
    pub fn define(&mut self, name: &str, resource: Resource) -> BufferId {
        let slot = self.find(name).unwrap_or_else(|| {
            let slot = self.vacant.pop().unwrap_or_else(|| {
                let fresh = self.names.len() as u32;
                self.names.push(Name::default());
                self.contents.push(BufferId(fresh));
                self.buffers.push(resource.clone());
                self.holders.push(Slot(fresh));
                Slot(fresh)
            });
            self.names[slot.0 as usize] = name.into();
            self.slots.insert(self.name(slot).clone(), slot);
            slot
        });
        let buffer = self.buffer(slot);
        self[buffer] = resource;
        buffer
    }

    pub fn remove(&mut self, name: &str) -> Result<BufferId> {
        let slot = self.slot(name)?;
        self.slots.remove(name);
        self.vacant.push(slot);
        Ok(self.buffer(slot))
    }

    #[inline]
    pub fn swap(&mut self, a: Slot, b: Slot) {
        let (in_a, in_b) = (self.buffer(a), self.buffer(b));
        self.holders.swap(in_a.0 as usize, in_b.0 as usize);
        self.contents.swap(a.0 as usize, b.0 as usize);
    }
}

impl Index<BufferId> for Resources {
    type Output = Resource;

    #[inline]
    fn index(&self, buffer: BufferId) -> &Resource {
        &self.buffers[buffer.0 as usize]
    }
}

impl IndexMut<BufferId> for Resources {
    #[inline]
    fn index_mut(&mut self, buffer: BufferId) -> &mut Resource {
        &mut self.buffers[buffer.0 as usize]
    }
}
