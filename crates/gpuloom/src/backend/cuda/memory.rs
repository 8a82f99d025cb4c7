//! Device memory and pinned host memory.

use super::device::Device;
use super::status::Status;
use crate::backend::Memory;
use crate::data::HostBytes;
use crate::error::Result;
use cudarc::driver::sys::{self, CUresult};
use std::ops::{Deref, DerefMut};

struct Allocation(&'static Device, sys::CUdeviceptr);

pub fn allocate(device: &'static Device, bytes: usize) -> Result<Option<Memory>> {
    let (_entered, mut address) = (device.enter()?, 0);
    // SAFETY: the out-pointer is valid.
    match unsafe { sys::cuMemAlloc_v2(&mut address, bytes) } {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
        status => status
            .during("allocate memory")
            .map(|()| Some(Memory::new(address as usize, bytes, Allocation(device, address)))),
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Ok(_entered) = self.0.enter() {
            // SAFETY: the engine lets go of memory only when its queue has finished with it.
            unsafe { sys::cuMemFree_v2(self.1) };
        }
    }
}

/// Ordinary pages, registered with the driver. Unlike the driver's own they can be huge pages,
/// and a forked child can read them.
pub struct Pinned(&'static Device, HostBytes);

impl Pinned {
    pub fn new(device: &'static Device, bytes: usize) -> Result<Pinned> {
        let (_entered, mut pages) = (device.enter()?, HostBytes::pages(bytes)?);
        // Threads fault the pages in much faster than the driver would.
        crate::data::threads::zero(&mut pages);
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the pages stay mapped until `drop` has unregistered them.
        unsafe { sys::cuMemHostRegister_v2(pages.as_mut_ptr().cast(), bytes, flags) }
            .during("pin host memory")?;
        Ok(Pinned(device, pages))
    }
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.1
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.1
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Ok(_entered) = self.0.enter() {
            // SAFETY: `new` registered this address.
            unsafe { sys::cuMemHostUnregister(self.1.as_mut_ptr().cast()) };
        }
    }
}
