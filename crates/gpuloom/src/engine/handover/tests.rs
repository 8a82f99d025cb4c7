use super::*;
use crate::backend::{Fence, GlShare, Memories, Visitor, opencl};
use crate::data::Storage;
use crate::engine::{Device, choose};
use crate::plan::Command;
use std::ops::Range;

/// A driver that takes OpenGL's buffers, and then copies nothing.
struct Boaster(opencl::Queue);

#[allow(unsafe_code)]
impl Backend for Boaster {
    fn share_gl_buffer(&self, _name: u32) -> Result<GlShare> {
        Ok(Box::new(()))
    }

    fn copy_gl_buffer(
        &self,
        _: &GlShare,
        _: &Memory,
        _: Way,
        _: usize,
        _: &dyn Fn(),
    ) -> Result<()> {
        Ok(())
    }

    fn submit_timed(&self, passes: &[&[Command]], memories: &dyn Memories) -> Result<Vec<f64>> {
        self.0.submit_timed(passes, memories)
    }

    fn largest_buffer(&self) -> usize {
        self.0.largest_buffer()
    }

    fn shares_host_memory(&self) -> bool {
        self.0.shares_host_memory()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Memory>> {
        self.0.allocate(bytes)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Storage> {
        self.0.allocate_pinned(bytes)
    }

    unsafe fn lend(&self, start: *mut u8, bytes: usize, may_write: bool) -> Result<Memory> {
        // SAFETY: the caller's promise.
        unsafe { self.0.lend(start, bytes, may_write) }
    }

    unsafe fn write(&self, target: &Memory, offset: usize, source: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.write(target, offset, source) }
    }

    unsafe fn read(&self, source: &Memory, offset: usize, target: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.read(source, offset, target) }
    }

    fn map(
        &self,
        memory: &Memory,
        range: Range<usize>,
        overwrite: bool,
        visit: Visitor,
    ) -> Result<()> {
        self.0.map(memory, range, overwrite, visit)
    }

    fn submit(&self, commands: &[Command], memories: &dyn Memories, recurs: bool) -> Result<()> {
        self.0.submit(commands, memories, recurs)
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        self.0.fence()
    }

    fn finish(&self) -> Result<()> {
        self.0.finish()
    }
}

fn queues() -> (Device, opencl::Queue, gl::Queue) {
    let device = choose(None).unwrap();
    (
        device,
        opencl::Queue::new(device.opencl().unwrap()).unwrap(),
        gl::Queue::new(&device.graphics(false).unwrap()),
    )
}

#[test]
fn sharing_that_is_granted_but_does_not_work_is_not_used() {
    let (_, opencl, gl) = queues();
    let why = try_sharing(Driver::OpenCl, &Boaster(opencl), &gl).unwrap_err();
    assert_eq!(why.to_string(), "a trial copy between OpenCL and OpenGL changed its bytes");
}

#[test]
fn every_way_through_the_host_carries_the_same_bytes() {
    let sent: Vec<u8> = (0..9_000_001u32).map(|i| (i % 251) as u8).collect();
    for (key, stages_opencl, stages_gl) in
        [(10, false, false), (12, false, true), (14, true, false), (16, true, true)]
    {
        let (device, mut opencl, mut gl) = queues();
        opencl.shares_host_memory &= !stages_opencl;
        gl.shares_host_memory &= !stages_gl;
        let opencl = Link::new(device, Driver::OpenCl, Box::new(opencl), key, 1 << 30);
        let gl = Link::new(device, Driver::OpenGl, Box::new(gl), key + 1, 1 << 30);
        let [first, middle, last] =
            [&opencl, &gl, &opencl].map(|link| link.allocate(sent.len(), &String::new).unwrap());
        opencl.backend().write_now(&first, 0, &sent).unwrap();
        through_host((&opencl, &first), (&gl, &middle), sent.len()).unwrap();
        through_host((&gl, &middle), (&opencl, &last), sent.len()).unwrap();
        let mut received = vec![0; sent.len()];
        opencl.backend().read_now(&last, 0, &mut received).unwrap();
        assert!(received == sent);
        assert_eq!(
            [&gl.counts.bytes_to_device, &gl.counts.bytes_to_host].map(|count| count.load(Relaxed)),
            [9_000_001; 2]
        );
    }
}
