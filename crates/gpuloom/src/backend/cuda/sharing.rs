//! Copies to and from OpenGL's buffers. Their context is current on the thread that calls.

use super::device::Device;
use super::status::{Handle, Status, made};
use crate::backend::{Memory, Way};
use crate::error::{Error, Result};
use cudarc::driver::sys::{self, CUgraphicsResource, CUresult};

pub(super) struct Registration(&'static Device, Handle<CUgraphicsResource>);

impl Registration {
    pub fn new(device: &'static Device, buffer: u32) -> Result<Registration> {
        type Register = unsafe extern "C" fn(*mut CUgraphicsResource, u32, u32) -> CUresult;
        let _entered = device.enter()?;
        // SAFETY: the library is loaded, since there is a device; this is the function's type; and
        // the out-pointer is valid.
        unsafe {
            let register = sys::culib().get::<Register>(b"cuGraphicsGLRegisterBuffer");
            let register =
                register.map_err(|_| Error::device("CUDA can't share with OpenGL here"))?;
            let resource = made("share an OpenGL buffer", |out| register(out, buffer, 0))?;
            Ok(Registration(device, Handle(resource)))
        }
    }

    /// Mapping orders the copy after OpenGL's earlier work, and unmapping before its later work.
    pub fn copy(&self, stream: sys::CUstream, own: &Memory, way: Way, bytes: usize) -> Result<()> {
        let (mut resource, mut size, own) = (self.1.0, 0, own.handle as u64);
        // SAFETY: the resource is ours and is mapped during the copy, whose size the engine has
        // checked against both buffers.
        unsafe {
            sys::cuGraphicsMapResources(1, &mut resource, stream).during("map an OpenGL buffer")?;
            let address = made("map an OpenGL buffer", |out| {
                sys::cuGraphicsResourceGetMappedPointer_v2(out, &mut size, resource)
            });
            let copied = address.and_then(|theirs| {
                let (to, from) = if way == Way::ToGl { (theirs, own) } else { (own, theirs) };
                sys::cuMemcpyDtoDAsync_v2(to, from, bytes, stream).during("copy an OpenGL buffer")
            });
            copied.and(
                sys::cuGraphicsUnmapResources(1, &mut resource, stream)
                    .during("unmap an OpenGL buffer"),
            )
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Ok(_entered) = self.0.enter() {
            // SAFETY: the resource is ours, and is not mapped.
            unsafe { sys::cuGraphicsUnregisterResource(self.1.0) };
        }
    }
}
