//! Buffers, images, samplers and mapped memory.

use super::status::{Owned, Status};
use crate::backend::Memory;
use crate::data::Scalar;
use crate::error::{Error, Result};
use crate::plan::{Filter, ImageFormat, Sampler, Wrap};
use crate::source::Texel;
use cl3::types::{cl_image_desc, cl_image_format, cl_mem};
use cl3::{command_queue as queue, error_codes as code, memory as cl};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// # Safety
/// `raw` is a new buffer or image.
pub unsafe fn adopt(raw: cl_mem, bytes: usize) -> Memory {
    // SAFETY: the caller's promise.
    Memory::new(raw as usize, bytes, unsafe { Owned::new(raw, cl::release_mem_object) })
}

pub fn create_buffer(context: &Owned, flags: u64, bytes: usize) -> Result<Memory, i32> {
    // SAFETY: no host pointer is given, and the buffer is new.
    unsafe { Ok(adopt(cl::create_buffer(context.raw, flags, bytes, null_mut())?, bytes)) }
}

pub fn create_image(context: &Owned, format: &ImageFormat) -> Result<Memory> {
    let &ImageFormat { sides: [width, height, depth], axes, channels, scalar, texel } = format;
    let layout = cl_image_format {
        image_channel_order: [cl::CL_R, cl::CL_RG, cl::CL_RGBA][channels.ilog2() as usize],
        image_channel_data_type: match (texel, scalar) {
            (Texel::Float, Scalar::U8) => cl::CL_UNORM_INT8,
            (Texel::Float, Scalar::I8) => cl::CL_SNORM_INT8,
            (Texel::Float, Scalar::U16) => cl::CL_UNORM_INT16,
            (Texel::Float, Scalar::I16) => cl::CL_SNORM_INT16,
            (_, Scalar::F16) => cl::CL_HALF_FLOAT,
            (_, Scalar::U8) => cl::CL_UNSIGNED_INT8,
            (_, Scalar::I8) => cl::CL_SIGNED_INT8,
            (_, Scalar::U16) => cl::CL_UNSIGNED_INT16,
            (_, Scalar::I16) => cl::CL_SIGNED_INT16,
            (_, Scalar::U32) => cl::CL_UNSIGNED_INT32,
            (_, Scalar::I32) => cl::CL_SIGNED_INT32,
            _ => cl::CL_FLOAT,
        },
    };
    let description = cl_image_desc {
        image_type: if axes == 2 { cl::CL_MEM_OBJECT_IMAGE2D } else { cl::CL_MEM_OBJECT_IMAGE3D },
        image_width: width,
        image_height: height,
        image_depth: depth,
        image_array_size: 1,
        image_row_pitch: 0,
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: null_mut(),
    };
    let refuse = |what: String| Err(Error::argument(format!("the device has no images {what}")));
    // SAFETY: both descriptions outlive the call, and no host pointer is given.
    match unsafe {
        cl::create_image(context.raw, cl::CL_MEM_READ_WRITE, &layout, &description, null_mut())
    } {
        Err(code::CL_INVALID_IMAGE_SIZE) => {
            refuse(format!("as large as {width} x {height} x {depth}"))
        }
        Err(code::CL_IMAGE_FORMAT_NOT_SUPPORTED | code::CL_INVALID_IMAGE_FORMAT_DESCRIPTOR) => {
            refuse(format!("with {channels} channels of {}", scalar.numpy_name()))
        }
        // SAFETY: the image is new.
        made => Ok(unsafe {
            adopt(
                made.during("create an image")?,
                width * height * depth * channels * scalar.size(),
            )
        }),
    }
}

/// Width, height and depth.
pub fn image_region(image: &Memory) -> [usize; 3] {
    let side =
        |key| super::device::number::<usize>(cl::get_image_data(image.handle as cl_mem, key));
    [cl::CL_IMAGE_WIDTH, cl::CL_IMAGE_HEIGHT, cl::CL_IMAGE_DEPTH].map(|key| side(key).max(1))
}

pub fn create_sampler(context: &Owned, sampler: Sampler) -> Result<Owned> {
    let wrap = match sampler.wrap {
        Wrap::Clamp => cl::CL_ADDRESS_CLAMP_TO_EDGE,
        Wrap::Repeat => cl::CL_ADDRESS_REPEAT,
        Wrap::Mirror => cl::CL_ADDRESS_MIRRORED_REPEAT,
    };
    let filter =
        if sampler.filter == Filter::Linear { cl::CL_FILTER_LINEAR } else { cl::CL_FILTER_NEAREST };
    let raw = cl3::sampler::create_sampler(context.raw, sampler.normalized.into(), wrap, filter);
    // SAFETY: the sampler is new.
    Ok(unsafe { Owned::new(raw.during("create a sampler")?, cl3::sampler::release_sampler) })
}

/// A range of a buffer, visible to the host until this is dropped.
pub struct Mapping<M: Deref<Target = Memory>> {
    queue: Arc<Owned>,
    memory: M,
    address: usize,
    len: usize,
}

impl<M: Deref<Target = Memory>> Mapping<M> {
    /// Waits for the queue.
    pub fn new(on: &Arc<Owned>, memory: M, range: Range<usize>, flags: u64) -> Result<Self> {
        let (buffer, mut address, len) = (memory.handle as cl_mem, null_mut(), range.len());
        // SAFETY: the driver checks the range.
        super::queue::forget(unsafe {
            queue::enqueue_map_buffer(
                on.raw,
                buffer,
                1,
                flags,
                range.start,
                len,
                &mut address,
                0,
                null(),
            )
        })
        .during("map a buffer")?;
        Ok(Mapping { queue: on.clone(), memory, address: address as usize, len })
    }
}

impl<M: Deref<Target = Memory>> Deref for Mapping<M> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the driver keeps these bytes mapped until `drop`.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }
    }
}

impl<M: Deref<Target = Memory>> DerefMut for Mapping<M> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`; no other mapping of the range exists.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.len) }
    }
}

impl<M: Deref<Target = Memory>> Drop for Mapping<M> {
    fn drop(&mut self) {
        let (buffer, address) = (self.memory.handle as cl_mem, self.address as *mut _);
        // SAFETY: the address is the one that mapping this buffer gave.
        let _ = super::queue::forget(unsafe {
            queue::enqueue_unmap_mem_object(self.queue.raw, buffer, address, 0, null())
        });
        let _ = queue::flush(self.queue.raw);
    }
}
