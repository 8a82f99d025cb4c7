//! Binds a pass's resources, and dispatches or draws.

use super::caches::Colors;
use super::context::Context;
use super::memory::Buffer;
use super::program::Program;
use super::sampled::Sampled;
use super::texture::{Texture, internal_format, scalar_type};
use crate::backend::{Guard, Memories};
use crate::data::Scalar;
use crate::error::{Error, Result};
use crate::plan::Place;
use crate::plan::gl::{Attribute, Blend, Invocation, Job, Mode, Raster, Role, SamplerKind};
use crate::source::Texel;
use crate::source::glsl::Form;
use glow::HasContext;
use smallvec::SmallVec;

/// What a draw needs to know of the resources that are bound.
#[derive(Default)]
struct Bound<'a> {
    targets: SmallVec<&'a Texture, 4>,
    locations: SmallVec<u32, 8>,
    indices: Option<Scalar>,
}

pub(super) fn run(context: &Context, pass: &Invocation, memories: &dyn Memories) -> Result<()> {
    let (gl, shader) = (&context.gl, &pass.shade.shader);
    let program: &Program =
        shader.handle.downcast_ref().ok_or_else(|| Error::device("the shader is not OpenGL's"))?;
    set_aside_what_is_read(context, pass, memories)?;
    program.select(context, &shader.interface.uniforms, pass.uniforms());
    let bound = bind(context, pass, memories)?;
    match pass.shade.job {
        // SAFETY: the context is current, and the planner has checked the counts.
        Job::Dispatch([x, y, z]) => unsafe { gl.dispatch_compute(x, y, z) },
        Job::Draw { size, raster, .. } if shader.stores_targets => {
            if raster.clear.is_some() && bound.targets[0].depth(context, false)?.0.is_some() {
                aim(context, &bound.targets, size, Raster { clear: None, ..raster }, true)?;
            }
            let [x, y] = size.map(|side| (side as u32).div_ceil(Form::GROUP_SIDE));
            // SAFETY: the context is current, and the shader stays within its images.
            unsafe {
                (0..).zip(&bound.targets).for_each(|(unit, target)| {
                    bind_image(context, unit, target, target.front(), glow::WRITE_ONLY)
                });
                gl.uniform_2_i32(program.target_size.as_ref(), size[0] as i32, size[1] as i32);
                gl.dispatch_compute(x, y, 1);
            }
        }
        Job::Draw { size, raster, count, instances } => {
            aim(context, &bound.targets, size, raster, raster.clear.is_some())?;
            switch(context, glow::PROGRAM_POINT_SIZE, shader.sets_point_size);
            draw(context, raster, &bound, count, instances);
        }
    }
    Ok(())
}

/// Leaves the contents of each texture that the pass both reads and writes in its spare.
fn set_aside_what_is_read(
    context: &Context,
    pass: &Invocation,
    memories: &dyn Memories,
) -> Result<()> {
    let mut done = SmallVec::<_, 2>::new();
    for (role, buffer, place, _) in pass.uses() {
        let reads = matches!(role, Role::Sampler { .. } | Role::Image { may_write: false, .. });
        if reads && pass.writer(buffer, place).is_some() && !done.contains(&(buffer, place)) {
            let texture = Texture::of(memories.get(buffer, place)?)?;
            match pass.needs_snapshot(buffer, place) {
                true => texture.copy_to(context, texture.spare(context)?)?,
                false => texture.flip(context)?,
            }
            if let Some(Role::Image { .. }) = pass.writer(buffer, place) {
                // The pass's stores could overtake the copy, and the plan has no place between them.
                // SAFETY: the context is current, and has barriers since it has images.
                unsafe { context.gl.memory_barrier(glow::SHADER_IMAGE_ACCESS_BARRIER_BIT) };
            }
            done.push((buffer, place));
        }
    }
    Ok(())
}

fn bind<'a>(context: &Context, pass: &Invocation, memories: &'a dyn Memories) -> Result<Bound<'a>> {
    let (gl, mut bound) = (&context.gl, Bound::default());
    for (role, buffer, place, bytes) in pass.uses() {
        let memory = memories.get(buffer, place)?;
        let to_read = |texture: &Texture| match pass.writer(buffer, place) {
            Some(_) => texture.spare(context),
            None => Ok(texture.front()),
        };
        // SAFETY: the context is current, and the planner has checked each resource for its role.
        unsafe {
            match *role {
                Role::Sampler { unit, sampler } => {
                    gl.active_texture(glow::TEXTURE0 + unit);
                    if let Place::Sampled(..) = place {
                        Sampled::of(memory)?.bind(context);
                    } else {
                        gl.bind_texture(glow::TEXTURE_2D, Some(to_read(Texture::of(memory)?)?));
                    }
                    let compares = matches!(place, Place::Sampled(SamplerKind::Shadow, _));
                    gl.bind_sampler(
                        unit,
                        Some(context.caches.borrow_mut().sampler(context, sampler, compares)?),
                    );
                }
                Role::Image { unit, may_write } => {
                    let texture = Texture::of(memory)?;
                    match may_write {
                        true => {
                            bind_image(context, unit, texture, texture.front(), glow::READ_WRITE)
                        }
                        false => {
                            bind_image(context, unit, texture, to_read(texture)?, glow::READ_ONLY)
                        }
                    }
                }
                Role::UniformBlock { binding } => {
                    // A block's size is rounded up to a `vec4`, and an allocation's further.
                    let (name, size) =
                        (Buffer::of(memory)?.name, bytes.max(1).next_multiple_of(16));
                    gl.bind_buffer_range(
                        glow::UNIFORM_BUFFER,
                        binding,
                        Some(name),
                        0,
                        size.min(memory.bytes) as i32,
                    );
                }
                Role::StorageBlock { binding, .. } => {
                    // The size gives an array its `length()`, and can't be zero.
                    let name = Some(Buffer::of(memory)?.name);
                    // Checked mode lets stores reach its guard zone, if the shader can't tell.
                    let is_open = memory.guard.is_some() && !pass.shade.shader.asks_lengths;
                    let bytes = if is_open { bytes + Guard::BYTES } else { bytes };
                    gl.bind_buffer_range(
                        glow::SHADER_STORAGE_BUFFER,
                        binding,
                        name,
                        0,
                        bytes.max(1) as i32,
                    );
                }
                Role::Vertices(attribute) => {
                    gl.bind_buffer(glow::ARRAY_BUFFER, Some(Buffer::of(memory)?.name));
                    bound.locations.extend(
                        (0..attribute.columns).map(|column| point_at(context, attribute, column)),
                    );
                }
                Role::Indices(scalar) => {
                    gl.bind_buffer(glow::ELEMENT_ARRAY_BUFFER, Some(Buffer::of(memory)?.name));
                    bound.indices = Some(scalar);
                }
                Role::Target { .. } => bound.targets.push(Texture::of(memory)?),
            }
        }
    }
    Ok(bound)
}

fn bind_image(context: &Context, unit: u32, texture: &Texture, name: glow::Texture, access: u32) {
    // SAFETY: the context is current, and has images since the shader was built.
    unsafe {
        context.gl.bind_image_texture(
            unit,
            Some(name),
            0,
            false,
            0,
            access,
            internal_format(&texture.format),
        )
    }
}

/// Feeds one column of an input from the bound buffer. Returns its location.
fn point_at(context: &Context, attribute: Attribute, column: usize) -> u32 {
    let Attribute { stored, read_as, components, .. } = attribute;
    let offset = (attribute.offset + column * components * stored.size()) as i32;
    let (gl, location) = (&context.gl, attribute.location + column as u32);
    let (size, kind, stride) = (components as i32, scalar_type(stored), attribute.stride as i32);
    // SAFETY: the context is current, and a buffer is bound, so the offset is no address.
    unsafe {
        match read_as {
            // Bytes are colours, as in a texture.
            Scalar::F32 => gl.vertex_attrib_pointer_f32(
                location,
                size,
                kind,
                stored == Scalar::U8,
                stride,
                offset,
            ),
            Scalar::F64 => gl.vertex_attrib_pointer_f64(location, size, kind, stride, offset),
            _ => gl.vertex_attrib_pointer_i32(location, size, kind, stride, offset),
        }
        gl.vertex_attrib_divisor(location, attribute.divisor);
        gl.enable_vertex_attrib_array(location);
    }
    location
}

fn switch(context: &Context, feature: u32, is_on: bool) {
    // SAFETY: the context is current.
    unsafe { if is_on { context.gl.enable(feature) } else { context.gl.disable(feature) } }
}

/// Binds and clears the targets. The first one's depth buffer serves them all.
fn aim(
    context: &Context,
    targets: &[&Texture],
    [width, height]: [usize; 2],
    raster: Raster,
    resets_depth: bool,
) -> Result<()> {
    let (gl, (depth, is_new)) = (&context.gl, targets[0].depth(context, raster.tests_depth)?);
    let colors: Colors = targets.iter().map(|target| target.front()).collect();
    let depth = depth.filter(|_| raster.tests_depth || resets_depth);
    let framebuffer = context.caches.borrow_mut().framebuffer(context, &colors, depth)?;
    // SAFETY: the context is current, and a colour has four numbers and a depth one.
    unsafe {
        gl.bind_framebuffer(glow::FRAMEBUFFER, Some(framebuffer));
        gl.viewport(0, 0, width as i32, height as i32);
        for (color, (index, target)) in
            raster.clear.iter().flat_map(|c| std::iter::repeat(c).zip((0..).zip(targets)))
        {
            match target.format.texel {
                Texel::Float => {
                    gl.clear_buffer_f32_slice(glow::COLOR, index, &color.map(|c| c as f32))
                }
                Texel::Signed => {
                    gl.clear_buffer_i32_slice(glow::COLOR, index, &color.map(|c| c as i32))
                }
                Texel::Unsigned => {
                    gl.clear_buffer_u32_slice(glow::COLOR, index, &color.map(|c| c as u32))
                }
            }
        }
        if depth.is_some() && (is_new || resets_depth) {
            gl.clear_buffer_f32_slice(glow::DEPTH, 0, &[1.0]);
        }
    }
    Ok(())
}

pub(super) fn mode_code(mode: Mode) -> u32 {
    match mode {
        Mode::Points => glow::POINTS,
        Mode::Lines => glow::LINES,
        Mode::LineStrip => glow::LINE_STRIP,
        Mode::LineLoop => glow::LINE_LOOP,
        Mode::Triangles => glow::TRIANGLES,
        Mode::TriangleStrip => glow::TRIANGLE_STRIP,
        Mode::TriangleFan => glow::TRIANGLE_FAN,
        Mode::LinesAdjacency => glow::LINES_ADJACENCY,
        Mode::LineStripAdjacency => glow::LINE_STRIP_ADJACENCY,
        Mode::TrianglesAdjacency => glow::TRIANGLES_ADJACENCY,
        Mode::TriangleStripAdjacency => glow::TRIANGLE_STRIP_ADJACENCY,
        Mode::Patches(_) => glow::PATCHES,
    }
}

fn draw(context: &Context, raster: Raster, bound: &Bound, count: i32, instances: i32) {
    use glow::{ONE, ONE_MINUS_SRC_ALPHA, SRC_ALPHA};
    let (gl, mode) = (&context.gl, mode_code(raster.mode));
    switch(context, glow::DEPTH_TEST, raster.tests_depth);
    switch(context, glow::BLEND, raster.blend.is_some());
    // SAFETY: the context is current, the planner has checked the counts against the buffers, and
    // indices are in a bound buffer, so their offset is no address.
    unsafe {
        if let Mode::Patches(vertices) = raster.mode {
            gl.patch_parameter_i32(glow::PATCH_VERTICES, vertices.into());
        }
        match raster.blend {
            Some(Blend::Alpha) => {
                gl.blend_func_separate(SRC_ALPHA, ONE_MINUS_SRC_ALPHA, ONE, ONE_MINUS_SRC_ALPHA)
            }
            Some(Blend::Add) => gl.blend_func(ONE, ONE),
            None => {}
        }
        match bound.indices {
            Some(scalar) => {
                let kind = [glow::UNSIGNED_BYTE, glow::UNSIGNED_SHORT, glow::UNSIGNED_INT]
                    [scalar.size() / 2];
                gl.draw_elements_instanced(mode, count, kind, 0, instances);
            }
            None => gl.draw_arrays_instanced(mode, 0, count, instances),
        }
        bound.locations.iter().for_each(|&location| gl.disable_vertex_attrib_array(location));
    }
}
