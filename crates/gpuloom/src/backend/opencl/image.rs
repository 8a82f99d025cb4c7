//! Images and samplers.

use super::memory::create_buffer;
use super::queue::forget;
use super::status::{Owned, Status};
use crate::backend::Memory;
use crate::data::{Bytes, DType, Scalar, Value};
use crate::error::{Error, Result};
use crate::plan::{Filter, ImageFormat, Sampler, Wrap};
use crate::source::Texel;
use cl3::types::{cl_image_desc, cl_image_format, cl_mem};
use cl3::{command_queue as queue, error_codes as code, memory as cl};
use std::ptr::{null, null_mut};

/// What owns an image's [`Memory`].
pub struct Image {
    object: Owned,
    format: ImageFormat,
    /// Only four channels are promised by every device. Where there are fewer and the device lacks
    /// them, texels pass through this buffer, which has four.
    widened: Option<Memory>,
}

impl Image {
    /// PoCL accepts some narrow formats that it then misreads, so only GPUs get to `try_narrow`.
    pub fn create(context: &Owned, format: &ImageFormat, try_narrow: bool) -> Result<Memory> {
        let [width, height, depth] = format.sides;
        let bytes = width * height * depth * 4 * format.scalar.size();
        let native = match format.channels {
            1 if try_narrow => create_object(context, format, cl::CL_R).ok(),
            2 if try_narrow => create_object(context, format, cl::CL_RG).ok(),
            _ => None,
        };
        let needs_widening = native.is_none() && format.channels < 4;
        let refuse = |what: String| Error::argument(format!("the device has no images {what}"));
        let object = match native.map_or_else(|| create_object(context, format, cl::CL_RGBA), Ok) {
            Err(code::CL_INVALID_IMAGE_SIZE) => {
                Err(refuse(format!("of size {width} x {height} x {depth}")))
            }
            Err(code::CL_IMAGE_FORMAT_NOT_SUPPORTED | code::CL_INVALID_OPERATION) => {
                Err(refuse(format!("of {}", format.scalar.numpy_name())))
            }
            made => made.during("create an image"),
        }?;
        let widened = needs_widening.then(|| create_buffer(context, cl::CL_MEM_READ_WRITE, bytes));
        let widened = widened.transpose().during("create an image")?;
        Ok(Memory::new(object.raw as usize, bytes, Image { object, format: *format, widened }))
    }

    /// Queues a copy of `buffer` into the image.
    pub fn load(&self, on: &Owned, buffer: &Memory) -> Result<(), i32> {
        let (image, sides) = (self.object.raw, self.format.sides.as_ptr());
        // SAFETY: origins and regions hold three numbers each, and the driver checks them.
        unsafe {
            if let Some(wide) = &self.widened {
                let (opaque, target) = (self.opaque_black(), wide.handle as cl_mem);
                let pattern = opaque.as_ptr().cast();
                forget(queue::enqueue_fill_buffer(
                    on.raw,
                    target,
                    pattern,
                    opaque.len(),
                    0,
                    wide.bytes,
                    0,
                    null(),
                ))?;
                self.copy_channels(on, (buffer, self.format.channels), (wide, 4))?;
            }
            // PoCL crashes on a copy between an image and part of a buffer.
            let (source, offset) = self.widened.as_ref().unwrap_or(buffer).whole();
            forget(queue::enqueue_copy_buffer_to_image(
                on.raw,
                source.handle as cl_mem,
                image,
                offset,
                ORIGIN.as_ptr(),
                sides,
                0,
                null(),
            ))
        }
    }

    /// Queues a copy of the image into `buffer`.
    pub fn store(&self, on: &Owned, buffer: &Memory) -> Result<(), i32> {
        let (image, sides) = (self.object.raw, self.format.sides.as_ptr());
        let (target, offset) = self.widened.as_ref().unwrap_or(buffer).whole();
        // SAFETY: as in `load`.
        forget(unsafe {
            queue::enqueue_copy_image_to_buffer(
                on.raw,
                image,
                target.handle as cl_mem,
                ORIGIN.as_ptr(),
                sides,
                offset,
                0,
                null(),
            )
        })?;
        self.widened
            .iter()
            .try_for_each(|wide| self.copy_channels(on, (wide, 4), (buffer, self.format.channels)))
    }

    /// Copies the channels in use between buffers, each given with the channels that it has.
    fn copy_channels(
        &self,
        on: &Owned,
        from: (&Memory, usize),
        to: (&Memory, usize),
    ) -> Result<(), i32> {
        let size = self.format.scalar.size();
        let region = [self.format.channels * size, self.format.sides.iter().product(), 1];
        let [source, target] = [from, to].map(|end| end.0.whole().0.handle as cl_mem);
        let [source_pitch, target_pitch] = [from, to].map(|end| end.1.next_power_of_two() * size);
        let origins = [from, to].map(|end| [end.0.whole().1, 0, 0]);
        // SAFETY: as in `load`.
        forget(unsafe {
            queue::enqueue_copy_buffer_rect(
                on.raw,
                source,
                target,
                origins[0].as_ptr(),
                origins[1].as_ptr(),
                region.as_ptr(),
                source_pitch,
                0,
                target_pitch,
                0,
                0,
                null(),
            )
        })
    }

    /// What OpenCL reads for the channels that an image lacks: zeros, and an alpha of one.
    fn opaque_black(&self) -> Bytes {
        let ImageFormat { scalar, texel, .. } = self.format;
        let one = match (texel, scalar.kind()) {
            (Texel::Float, 'u') => (1 << (8 * scalar.size())) - 1,
            (Texel::Float, 'i') => (1 << (8 * scalar.size() - 1)) - 1,
            _ => 1i64,
        };
        Value::from([0, 0, 0, one]).encode(&DType::Vector(scalar, 4)).unwrap_or_default()
    }
}

const ORIGIN: [usize; 3] = [0; 3];

fn create_object(context: &Owned, format: &ImageFormat, channel_order: u32) -> Result<Owned, i32> {
    let layout = cl_image_format {
        image_channel_order: channel_order,
        image_channel_data_type: match (format.texel, format.scalar) {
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
        image_type: if format.axes == 2 {
            cl::CL_MEM_OBJECT_IMAGE2D
        } else {
            cl::CL_MEM_OBJECT_IMAGE3D
        },
        image_width: format.sides[0],
        image_height: format.sides[1],
        image_depth: format.sides[2],
        image_array_size: 1,
        image_row_pitch: 0,
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: null_mut(),
    };
    // SAFETY: both descriptions outlive the call, no host pointer is given, and the image is new.
    unsafe {
        let raw = cl::create_image(
            context.raw,
            cl::CL_MEM_READ_WRITE,
            &layout,
            &description,
            null_mut(),
        )?;
        Ok(Owned::new(raw, cl::release_mem_object))
    }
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
