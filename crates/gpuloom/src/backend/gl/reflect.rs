//! Asks the driver what a linked program uses, and gives each texture and block a binding point.

use super::context::Context;
use super::pass::mode_code;
use super::program::type_suffix;
use crate::data::Scalar;
use crate::error::{Error, Result};
use crate::plan::gl::{
    Block, GlType, Input, Interface, Member, Mode, SamplerKind, TextureUse, Uniform,
};
use crate::source::Texel;
use crate::source::glsl::{Global, Stage, Storage, TARGET_PREFIX, own_name};
use glow::HasContext;
use std::ffi::c_void;

struct Reflector<'a> {
    context: &'a Context,
    program: glow::Program,
    globals: &'a [Global],
    interface: Interface,
}

/// `program` is in use.
pub(super) fn interface(
    context: &Context,
    program: glow::Program,
    globals: &[Global],
    stages: &[Stage],
) -> Result<Interface> {
    let mut reflector = Reflector { context, program, globals, interface: Interface::default() };
    reflector.uniform_blocks();
    reflector.uniforms()?;
    if context.version >= 430 {
        reflector.storage_blocks()?;
    }
    if stages.contains(&Stage::Vertex) {
        reflector.inputs()?;
    }
    let mut interface = reflector.interface;
    interface.tessellates = stages.contains(&Stage::TessEvaluation);
    if stages.contains(&Stage::Geometry) && !interface.tessellates {
        // SAFETY: the context is current.
        let code =
            unsafe { context.gl.get_program_parameter_i32(program, glow::GEOMETRY_INPUT_TYPE) };
        let mut modes = Mode::NAMED.into_iter().map(|(_, mode)| mode);
        interface.primitive = modes.find(|&mode| mode_code(mode) == code as u32);
    }
    complete(&mut interface.uniform_blocks);
    complete(&mut interface.storage_blocks);
    interface.uniforms.sort_by(|a, b| a.name.cmp(&b.name));
    interface.inputs.sort_by_key(|input| input.location);
    Ok(interface)
}

impl<'a> Reflector<'a> {
    /// The declaration of what the driver calls `name`, which may be an element or a member.
    fn global(&self, name: &str, storage: Storage) -> Option<&'a Global> {
        let root = name.split(['.', '[']).next()?;
        let all =
            self.globals.iter().filter(|global| global.name == root && global.storage == storage);
        // Stages may declare it alike, and one of them write it.
        all.min_by_key(|global| (!global.may_write, !global.has_initialiser))
    }

    fn number_type(&self, code: u32, name: &str, storage: Storage) -> Result<GlType> {
        number_type(code).ok_or_else(|| {
            Error::build(format!("nothing can be given to `{name}`"))
                .at_any(self.global(name, storage).map(|global| &global.span), "")
                .help(
                    "shaders take numbers, vectors, matrices, blocks, 2-D images, and samplers that \
                     are 1D, 2D, 2DRect, 2DShadow, 2DArray, 3D or Cube",
                )
        })
    }

    fn block(&self, name: &str, storage: Storage, binding: i32) -> Block {
        let global = self.global(name, storage);
        let aliases = global.iter().flat_map(|global| &global.aliases).cloned();
        let states_binding =
            global.is_some_and(|g| g.layout.iter().any(|entry| entry.0 == "binding"));
        Block {
            names: [own_name(name)].into_iter().chain(aliases).collect(),
            binding: states_binding.then_some(binding as u32),
            members: Vec::new(),
            is_storage: storage == Storage::Buffer,
            may_write: global.map_or(storage == Storage::Buffer, |global| global.may_write),
            span: global.map(|global| global.span.clone()),
        }
    }

    fn uniform_blocks(&mut self) {
        let (gl, program) = (&self.context.gl, self.program);
        // SAFETY: the context is current, and the indices are the driver's own.
        unsafe {
            for index in
                0..gl.get_program_parameter_i32(program, glow::ACTIVE_UNIFORM_BLOCKS) as u32
            {
                let binding = gl.get_active_uniform_block_parameter_i32(
                    program,
                    index,
                    glow::UNIFORM_BLOCK_BINDING,
                );
                let block = self.block(
                    &gl.get_active_uniform_block_name(program, index),
                    Storage::Uniform,
                    binding,
                );
                self.interface.uniform_blocks.push(block);
                gl.uniform_block_binding(program, index, index);
            }
        }
    }

    fn uniforms(&mut self) -> Result<()> {
        let (gl, program) = (&self.context.gl, self.program);
        // SAFETY: the context is current, and the indices are the driver's own.
        let count = unsafe { gl.get_active_uniforms(program) };
        for index in 0..count {
            // SAFETY: as above.
            let ask = |key| unsafe { gl.get_active_uniforms_parameter(program, &[index], key) }[0];
            // SAFETY: as above.
            let Some(active) = (unsafe { gl.get_active_uniform(program, index) }) else { continue };
            let (name, len) = match active.name.strip_suffix("[0]") {
                Some(stem) => (stem, Some(active.size as usize)),
                None => (&*active.name, None),
            };
            // NVIDIA's compiler may list constants of its own.
            if ["gl_", "_main_", TARGET_PREFIX].iter().any(|start| name.starts_with(start)) {
                continue;
            } else if let Some(form) = texture_type(active.utype) {
                match len {
                    Some(len) => (0..len).for_each(|i| self.texture(&format!("{name}[{i}]"), form)),
                    None => self.texture(name, form),
                }
                continue;
            }
            let gl_type = self.number_type(active.utype, name, Storage::Uniform)?;
            match usize::try_from(ask(glow::UNIFORM_BLOCK_INDEX))
                .ok()
                .and_then(|i| self.interface.uniform_blocks.get_mut(i))
            {
                Some(block) => block.members.push(Member {
                    name: member_name(block, name),
                    gl_type,
                    offset: ask(glow::UNIFORM_OFFSET) as usize,
                    array: len.map(|len| (len, ask(glow::UNIFORM_ARRAY_STRIDE) as usize)),
                    outer_array: None,
                    matrix_stride: ask(glow::UNIFORM_MATRIX_STRIDE).max(0) as usize,
                    is_row_major: ask(glow::UNIFORM_IS_ROW_MAJOR) > 0,
                }),
                None => self.uniform(name, gl_type, len)?,
            }
        }
        Ok(())
    }

    fn location(&self, name: &str) -> i32 {
        // SAFETY: the context is current.
        let location = unsafe { self.context.gl.get_uniform_location(self.program, name) };
        location.map_or(-1, |location| location.0 as i32)
    }

    fn uniform(&mut self, reported: &str, gl_type: GlType, len: Option<usize>) -> Result<()> {
        type Get = unsafe extern "system" fn(u32, i32, *mut c_void);
        let name = own_name(reported);
        let global = self.global(&name, Storage::Uniform);
        // Passes share programs, so one that gives no value must set the first one again.
        let mut initial = global.filter(|global| global.has_initialiser).map(|_| Vec::new());
        if let Some(bytes) = &mut initial {
            // SAFETY: this is the function's type, and a version that has a type has its function.
            let get: Get = unsafe {
                self.context.function(&format!("glGetUniform{}v", type_suffix(gl_type)))
            }?;
            for index in 0..len.unwrap_or(1) {
                let (mut value, element) =
                    ([0u64; 16], len.map(|_| format!("{reported}[{index}]")));
                let location = self.location(element.as_deref().unwrap_or(reported));
                // SAFETY: `value` has room for the largest type.
                unsafe { get(self.program.0.get(), location, value.as_mut_ptr().cast()) };
                bytes.extend_from_slice(
                    &bytemuck::bytes_of(&value)[..gl_type.numbers() * gl_type.stored().size()],
                );
            }
        }
        let (location, span) = (self.location(reported), global.map(|global| global.span.clone()));
        let declared_len = global
            .filter(|global| global.name == name)
            .and_then(|global| global.array_len.filter(|&len| len > 0));
        self.interface.uniforms.push(Uniform {
            name,
            gl_type,
            len,
            declared_len,
            location,
            initial,
            span,
        });
        Ok(())
    }

    fn texture(&mut self, reported: &str, (texel, kind, is_image): TextureType) {
        let (name, location) =
            (own_name(reported), glow::NativeUniformLocation(self.location(reported) as u32));
        let (gl, global) = (&self.context.gl, self.global(&name, Storage::Uniform));
        let layout = || global.iter().flat_map(|global| &global.layout).map(|entry| &entry.0);
        let list = if is_image { &mut self.interface.images } else { &mut self.interface.samplers };
        let mut binding = [0];
        // SAFETY: the context is current, the program is in use, and a unit is one integer.
        unsafe {
            gl.get_uniform_i32(self.program, &location, &mut binding);
            gl.uniform_1_i32(Some(&location), list.len() as i32);
        }
        list.push(TextureUse {
            name,
            texel,
            kind,
            binding: layout().any(|key| key == "binding").then_some(binding[0] as u32),
            format: layout()
                .find(|key| key.starts_with('r') && key.contains(char::is_numeric))
                .cloned(),
            may_write: is_image && global.is_none_or(|global| global.may_write),
            span: global.map(|global| global.span.clone()),
        });
    }

    fn storage_blocks(&mut self) -> Result<()> {
        use glow::{BUFFER_VARIABLE, SHADER_STORAGE_BLOCK};
        type Count = unsafe extern "system" fn(u32, u32, u32, *mut i32);
        type Name = unsafe extern "system" fn(u32, u32, u32, i32, *mut i32, *mut u8);
        type Ask =
            unsafe extern "system" fn(u32, u32, u32, i32, *const u32, i32, *mut i32, *mut i32);
        let (context, program) = (self.context, self.program.0.get());
        // SAFETY: these are the functions' types in OpenGL 4.3.
        let (count, name, ask): (Count, Name, Ask) = unsafe {
            (
                context.function("glGetProgramInterfaceiv")?,
                context.function("glGetProgramResourceName")?,
                context.function("glGetProgramResourceiv")?,
            )
        };
        let count = |list| {
            let mut total = 0;
            // SAFETY: the out-pointer is valid.
            unsafe { count(program, list, glow::ACTIVE_RESOURCES, &mut total) };
            total as u32
        };
        let ask = |list, index, key: u32| {
            let mut value = 0;
            // SAFETY: one key is given, with room for one value.
            unsafe { ask(program, list, index, 1, &key, 1, std::ptr::null_mut(), &mut value) };
            value.max(0)
        };
        let name = |list, index| {
            let (room, mut len) = (ask(list, index, glow::NAME_LENGTH), 0);
            let mut bytes = vec![0; room as usize];
            // SAFETY: `bytes` has the room that is stated.
            unsafe { name(program, list, index, room, &mut len, bytes.as_mut_ptr()) };
            String::from_utf8_lossy(&bytes[..len as usize]).into_owned()
        };

        for index in 0..count(SHADER_STORAGE_BLOCK) {
            let binding = ask(SHADER_STORAGE_BLOCK, index, glow::BUFFER_BINDING);
            let block = self.block(&name(SHADER_STORAGE_BLOCK, index), Storage::Buffer, binding);
            self.interface.storage_blocks.push(block);
            // SAFETY: the context is current, and the index is the driver's own.
            unsafe { context.gl.shader_storage_block_binding(self.program, index, index) };
        }
        for index in 0..count(BUFFER_VARIABLE) {
            let (ask, reported) =
                (|key| ask(BUFFER_VARIABLE, index, key) as usize, name(BUFFER_VARIABLE, index));
            let gl_type = self.number_type(ask(glow::TYPE) as u32, &reported, Storage::Buffer)?;
            let Some(block) = self.interface.storage_blocks.get_mut(ask(glow::BLOCK_INDEX)) else {
                continue;
            };
            let stem = reported.strip_suffix("[0]");
            let name = member_name(block, stem.unwrap_or(&reported));
            // Drivers disagree on what a top-level array is, but the name tells.
            let outer_index = name.split('.').next().and_then(|top| top.split(['[', ']']).nth(1));
            if outer_index.is_none_or(|index| index == "0") {
                let outer_array = outer_index
                    .map(|_| (ask(glow::TOP_LEVEL_ARRAY_SIZE), ask(glow::TOP_LEVEL_ARRAY_STRIDE)));
                block.members.push(Member {
                    name,
                    gl_type,
                    offset: ask(glow::OFFSET),
                    array: stem.map(|_| (ask(glow::ARRAY_SIZE), ask(glow::ARRAY_STRIDE))),
                    outer_array,
                    matrix_stride: ask(glow::MATRIX_STRIDE),
                    is_row_major: ask(glow::IS_ROW_MAJOR) > 0,
                });
            }
        }
        Ok(())
    }

    fn inputs(&mut self) -> Result<()> {
        let (gl, program) = (&self.context.gl, self.program);
        // SAFETY: the context is current, and the indices are the driver's own.
        let all = unsafe {
            (0..gl.get_active_attributes(program))
                .filter_map(|i| gl.get_active_attribute(program, i))
        };
        for active in all {
            // SAFETY: the context is current. A built-in input has no location.
            let Some(location) = (unsafe { gl.get_attrib_location(program, &active.name) }) else {
                continue;
            };
            let name = own_name(active.name.trim_end_matches("[0]"));
            let one = self.number_type(active.atype, &name, Storage::In)?;
            let gl_type = GlType { columns: one.columns * active.size as usize, ..one };
            let span = self.global(&name, Storage::In).map(|global| global.span.clone());
            self.interface.inputs.push(Input { name, gl_type, location, span });
        }
        Ok(())
    }
}

/// Sorts the members, and gives them to each block of an array; the driver lists them only for one.
fn complete(blocks: &mut [Block]) {
    blocks.iter_mut().for_each(|block| block.members.sort_by_key(|member| member.offset));
    for index in 0..blocks.len() {
        let lists_them =
            |other: &&Block| stem(other) == stem(&blocks[index]) && !other.members.is_empty();
        if blocks[index].members.is_empty()
            && let Some(listed) = blocks.iter().find(lists_them)
        {
            blocks[index].members = listed.members.clone();
        }
    }
}

/// A block's name, without its index in an array.
fn stem(block: &Block) -> &str {
    block.names[0].split('[').next().unwrap_or_default()
}

/// A block with an instance name puts its own name before its members'.
fn member_name(block: &Block, reported: &str) -> String {
    let prefix = format!("{}.", stem(block));
    let name = own_name(reported);
    name.trim_prefix(&prefix).into()
}

/// How a sampler or an image is read, its kind unless it is plain 2-D, and whether it is an image.
type TextureType = (Texel, Option<SamplerKind>, bool);

fn texture_type(code: u32) -> Option<TextureType> {
    use SamplerKind::*;
    use glow::*;
    let samplers: [(_, &[u32]); 7] = [
        (None, &[SAMPLER_2D, INT_SAMPLER_2D, UNSIGNED_INT_SAMPLER_2D]),
        (Some(Line), &[SAMPLER_1D, INT_SAMPLER_1D, UNSIGNED_INT_SAMPLER_1D]),
        (Some(Rectangle), &[SAMPLER_2D_RECT, INT_SAMPLER_2D_RECT, UNSIGNED_INT_SAMPLER_2D_RECT]),
        (Some(Shadow), &[SAMPLER_2D_SHADOW]),
        (Some(Volume), &[SAMPLER_3D, INT_SAMPLER_3D, UNSIGNED_INT_SAMPLER_3D]),
        (Some(Array), &[SAMPLER_2D_ARRAY, INT_SAMPLER_2D_ARRAY, UNSIGNED_INT_SAMPLER_2D_ARRAY]),
        (Some(Cube), &[SAMPLER_CUBE, INT_SAMPLER_CUBE, UNSIGNED_INT_SAMPLER_CUBE]),
    ];
    let texel = |codes: &[u32]| {
        let index = codes.iter().position(|&known| known == code)?;
        Some([Texel::Float, Texel::Signed, Texel::Unsigned][index])
    };
    match texel(&[IMAGE_2D, INT_IMAGE_2D, UNSIGNED_INT_IMAGE_2D]) {
        Some(texel) => Some((texel, None, true)),
        None => samplers.into_iter().find_map(|(kind, codes)| Some((texel(codes)?, kind, false))),
    }
}

fn number_type(code: u32) -> Option<GlType> {
    use glow::*;
    let vectors = [
        (Scalar::F32, [FLOAT, FLOAT_VEC2, FLOAT_VEC3, FLOAT_VEC4]),
        (Scalar::F64, [DOUBLE, DOUBLE_VEC2, DOUBLE_VEC3, DOUBLE_VEC4]),
        (Scalar::I32, [INT, INT_VEC2, INT_VEC3, INT_VEC4]),
        (Scalar::U32, [UNSIGNED_INT, UNSIGNED_INT_VEC2, UNSIGNED_INT_VEC3, UNSIGNED_INT_VEC4]),
        (Scalar::Bool, [BOOL, BOOL_VEC2, BOOL_VEC3, BOOL_VEC4]),
    ];
    let matrices = [
        (Scalar::F32, 2, [FLOAT_MAT2, FLOAT_MAT2x3, FLOAT_MAT2x4]),
        (Scalar::F32, 3, [FLOAT_MAT3x2, FLOAT_MAT3, FLOAT_MAT3x4]),
        (Scalar::F32, 4, [FLOAT_MAT4x2, FLOAT_MAT4x3, FLOAT_MAT4]),
        (Scalar::F64, 2, [DOUBLE_MAT2, DOUBLE_MAT2x3, DOUBLE_MAT2x4]),
        (Scalar::F64, 3, [DOUBLE_MAT3x2, DOUBLE_MAT3, DOUBLE_MAT3x4]),
        (Scalar::F64, 4, [DOUBLE_MAT4x2, DOUBLE_MAT4x3, DOUBLE_MAT4]),
    ];
    let find = |scalar, columns, codes: &[u32]| {
        let index = codes.iter().position(|&known| known == code)?;
        Some(GlType { scalar, columns, rows: index + 5 - codes.len() })
    };
    let vector = vectors.iter().find_map(|(scalar, codes)| find(*scalar, 1, codes));
    vector.or_else(|| {
        matrices.iter().find_map(|(scalar, columns, codes)| find(*scalar, *columns, codes))
    })
}
