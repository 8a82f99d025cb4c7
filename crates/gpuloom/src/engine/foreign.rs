//! Arrays that are already on a device: another library's, or another engine's.

use super::devices::{self, Device};
use super::link::{Link, Links};
use super::{Engine, buffers};
use crate::backend::Memory;
use crate::data::{Array, ArrayView, ArrayViewMut, DType, Layout, Shape, Strided};
use crate::error::{Error, Result};
use crate::plan::{Driver, Place, Resource, Typing};
use std::sync::Arc;

/// An array in a device's memory, with no work pending on it.
///
/// It can stand wherever a host array can. It is used in place when its device, type and layout
/// suit, and otherwise goes through the host.
#[derive(Clone)]
pub struct DeviceArray {
    device: Device,
    driver: Driver,
    pub(super) memory: Arc<Memory>,
    pub(super) strided: Strided,
}

/// For how long a buffer's memory is shared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Until the buffer is next used by name, as for one call of a task.
    Brief,
    /// Alongside later launches, as with another library. The buffer's type is settled as it is,
    /// so that the memory stays the buffer's.
    Lasting,
}

/// An array on the host or on a device.
#[derive(Clone)]
pub enum AnyArray<'a> {
    /// In the host's memory.
    Host(ArrayView<'a>),
    /// In a device's memory.
    Device(&'a DeviceArray),
}

impl<'a, T: Into<ArrayView<'a>>> From<T> for AnyArray<'a> {
    fn from(array: T) -> Self {
        AnyArray::Host(array.into())
    }
}

impl<'a> From<&'a DeviceArray> for AnyArray<'a> {
    fn from(array: &'a DeviceArray) -> Self {
        AnyArray::Device(array)
    }
}

impl AnyArray<'_> {
    pub(crate) fn strided(&self) -> &Strided {
        match self {
            AnyArray::Host(view) => &view.strided,
            AnyArray::Device(array) => &array.strided,
        }
    }
}

impl DeviceArray {
    /// Another library's array on the CUDA device `ordinal`. Strides are in bytes. This waits for
    /// CUDA's legacy default stream, so the producer must have ordered its work before that.
    ///
    /// # Safety
    /// Every element lies in memory of the device's primary context, and stays there for as long
    /// as the result or a clone of it is in use.
    #[allow(unsafe_code)]
    pub unsafe fn from_cuda(
        ordinal: i32,
        address: usize,
        dtype: DType,
        shape: Shape,
        strides: &[isize],
    ) -> Result<Self> {
        let gpu = devices::cuda_device(ordinal)?;
        let (origin, bytes) = ArrayView::extent(&dtype, &shape, strides);
        let strided = Strided::checked(bytes, origin, dtype, shape, strides)?;
        gpu.finish_default_stream()?;
        let memory = Memory::new(address.wrapping_sub(origin), bytes, ()).into();
        Ok(DeviceArray { device: Device::Cuda(gpu), driver: Driver::Cuda, memory, strided })
    }

    /// The CUDA device's ordinal and the first element's address; `None` in OpenCL's memory.
    pub fn cuda_address(&self) -> Option<(i32, usize)> {
        match (self.device, self.driver) {
            (Device::Cuda(gpu), Driver::Cuda) => {
                Some((gpu.ordinal, self.memory.handle + self.strided.origin))
            }
            _ => None,
        }
    }

    /// The lengths of its axes.
    pub fn shape(&self) -> &Shape {
        &self.strided.shape
    }

    /// The bytes between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        &self.strided.strides
    }

    /// The type of its elements.
    pub fn dtype(&self) -> &DType {
        &self.strided.dtype
    }

    /// A copy on the host.
    pub fn to_host(&self) -> Result<Array> {
        let bytes = self.through_own_queue(|link| self.read_extent(link))?;
        Array::copy_of(ArrayView { bytes: bytes.as_bytes(), strided: self.strided.clone() })
    }

    /// Overwrites its elements with those of `array`, which has its shape and type.
    pub(crate) fn store(&self, array: &Array) -> Result<()> {
        self.through_own_queue(|link| {
            // What lies between the elements belongs to someone else, and goes back as it is now.
            let mut bytes = self.read_extent(link)?;
            array.copy_into(&mut ArrayViewMut {
                bytes: bytes.as_bytes_mut(),
                strided: self.strided.clone(),
            })?;
            link.upload(&(&bytes).into(), &Layout::own(&DType::BYTE), &self.memory, 0)?;
            link.timeline.finish()
        })
    }

    fn through_own_queue<T>(&self, work: impl FnOnce(&Link) -> Result<T>) -> Result<T> {
        work(Links::new(self.device).get(self.driver)?)
    }

    fn read_extent(&self, link: &Link) -> Result<Array> {
        let bytes = ArrayView::extent(self.dtype(), self.shape(), self.strides()).1;
        let mut extent = Array::zeros(bytes, DType::BYTE)?;
        link.download(&self.memory, 0, &Layout::own(&DType::BYTE), &mut (&mut extent).into())
            .map(|()| extent)
    }

    /// Whether the two surely have elements in common; views with gaps may interleave.
    pub(crate) fn collides_with(&self, other: &DeviceArray) -> bool {
        let are_dense = self.strided.is_dense() && other.strided.is_dense();
        self.may_overlap(other) && (are_dense || self.cuda_address() == other.cuda_address())
    }

    /// Whether the two may have elements in common.
    pub(crate) fn may_overlap(&self, other: &DeviceArray) -> bool {
        let (ours, theirs) = (&*self.memory, &*other.memory);
        match (self.driver, other.driver) {
            (Driver::Cuda, Driver::Cuda) => {
                ours.handle < theirs.handle + theirs.bytes
                    && theirs.handle < ours.handle + ours.bytes
            }
            _ => ours.handle == theirs.handle,
        }
    }
}

impl std::fmt::Debug for DeviceArray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in {}'s memory", self.strided, self.driver)
    }
}

impl Engine {
    /// Whether `driver` here can take the bytes of `array` as they are, for `layout`.
    pub(super) fn can_reach(&self, array: &DeviceArray, driver: Driver, layout: &Layout) -> bool {
        array.driver == driver
            && (driver == Driver::OpenCl || self.driver() == Driver::Cuda)
            && self.links.device.is(array.device)
            && array.strided.nbytes() > 0
            && array.strided.is_dense()
            && layout.is_verbatim_for(array.dtype())
    }

    /// A buffer's own memory, in its device form, once queued work has finished.
    pub fn share(
        &mut self,
        name: &str,
        view: Option<&DType>,
        sharing: Sharing,
    ) -> Result<DeviceArray> {
        self.choose_device()?;
        let (buffer, driver) = (self.resources.id(name)?, self.driver());
        let strided = match view {
            Some(view) => Strided::dense(view.clone(), self.view_shape(name, view)?),
            None => self.resources[buffer].device_form(),
        };
        self.bring(buffer, driver)?;
        self.wait()?;
        let resource = &mut self.resources[buffer];
        resource.written_at(Place::Device(driver));
        if sharing == Sharing::Lasting {
            if resource.typing != Typing::Untyped {
                resource.typing = Typing::Settled;
            }
            self.links.get(driver)?.backend().expose();
        }
        let memory = self.store.find(buffer, Place::Device(driver)).cloned();
        let memory =
            memory.ok_or_else(|| Error::device(format!("buffer `{name}` has no memory")))?;
        Ok(DeviceArray { device: self.links.device, driver, memory, strided })
    }

    /// The ordinal of the CUDA device, if kernels are launched through CUDA.
    pub fn cuda_ordinal(&self) -> Option<i32> {
        match self.links.device {
            Device::Cuda(gpu) => Some(gpu.ordinal),
            _ => None,
        }
    }

    pub fn set_any(&mut self, name: &str, array: AnyArray) -> Result<()> {
        match array {
            AnyArray::Host(view) => self.set(name, &view),
            AnyArray::Device(array)
                if self.can_reach(array, array.driver, &Layout::own(array.dtype())) =>
            {
                self.create(
                    name,
                    Resource::new(array.dtype(), array.shape().clone(), Typing::Open),
                )?;
                self.upload_any(name, array.into(), 0)
            }
            AnyArray::Device(array) => self.set(name, &(&array.to_host()?).into()),
        }
    }

    pub fn upload_any(&mut self, name: &str, array: AnyArray, offset: usize) -> Result<()> {
        let array = match array {
            AnyArray::Host(view) => return self.upload(name, &view, offset),
            AnyArray::Device(array) => array,
        };
        let buffer = self.resources.id(name)?;
        let window =
            buffers::window(&self.resources[buffer], &array.strided, offset, Layout::new).ok();
        let direct = window.filter(|(layout, ..)| self.can_reach(array, array.driver, layout));
        let Some((_, start, bytes)) = direct else {
            return self.upload(name, &(&array.to_host()?).into(), offset);
        };
        self.bring(buffer, array.driver)?;
        let link = self.links.get(array.driver)?;
        let target = crate::backend::Memories::get(&self.store, buffer, link.place())?;
        // It may be a part of this very buffer, and drivers don't copy between ranges that overlap.
        let draft = link.allocate(bytes, &|| format!("an upload to buffer `{name}`"))?;
        let copied = link
            .copy(&array.memory, &draft, 0, bytes)
            .and_then(|()| link.copy(&draft, target, start, bytes));
        link.release(draft);
        self.resources[buffer].written_at(link.place());
        copied.and(link.timeline.finish())
    }
}
