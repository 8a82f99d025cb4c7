//! Compiles and links shaders, and sets their uniforms.

use super::context::{Context, Graphics, named};
use super::reflect;
use crate::data::Scalar;
use crate::error::Result;
use crate::plan::gl::{GlType, Interface, Uniform};
use crate::source::glsl::{Global, Stage, TARGET_PREFIX};
use glow::HasContext;
use std::ffi::c_void;

pub struct Program {
    pub(super) name: glow::Program,
    /// For each uniform of its interface.
    setters: Vec<Setter>,
    /// Of a fragment shader in the form of a compute shader.
    pub(super) target_size: Option<glow::UniformLocation>,
    graphics: Graphics,
}

/// One of the `glUniform` functions that take a pointer.
#[derive(Clone, Copy)]
enum Setter {
    Vector(unsafe extern "system" fn(i32, i32, *const c_void)),
    Matrix(unsafe extern "system" fn(i32, i32, u8, *const c_void)),
}

/// The log of a stage, by index, or else the linker's.
pub type Failure = (Option<usize>, String);

pub(super) fn type_suffix(gl_type: GlType) -> &'static str {
    match gl_type.stored() {
        Scalar::F32 => "f",
        Scalar::F64 => "d",
        Scalar::U32 => "ui",
        _ => "i",
    }
}

impl Setter {
    fn of(context: &Context, gl_type: GlType) -> Result<Setter> {
        let (GlType { rows, columns, .. }, suffix) = (gl_type, type_suffix(gl_type));
        // SAFETY: these are the functions' types, and a version that has a type has its function.
        unsafe {
            Ok(match columns {
                1 => Setter::Vector(context.function(&format!("glUniform{rows}{suffix}v"))?),
                _ if rows == columns => {
                    Setter::Matrix(context.function(&format!("glUniformMatrix{rows}{suffix}v"))?)
                }
                _ => Setter::Matrix(
                    context.function(&format!("glUniformMatrix{columns}x{rows}{suffix}v"))?,
                ),
            })
        }
    }
}

/// The inner error is the compiler's log.
fn compile(context: &Context, stage: Stage, text: &str) -> Result<Result<glow::Shader, String>> {
    let (gl, kind) = (
        &context.gl,
        match stage {
            Stage::Vertex => glow::VERTEX_SHADER,
            Stage::TessControl => glow::TESS_CONTROL_SHADER,
            Stage::TessEvaluation => glow::TESS_EVALUATION_SHADER,
            Stage::Geometry => glow::GEOMETRY_SHADER,
            Stage::Fragment => glow::FRAGMENT_SHADER,
            Stage::Compute => glow::COMPUTE_SHADER,
        },
    );
    // SAFETY: the context is current.
    unsafe {
        let shader = named(gl.create_shader(kind))?;
        gl.shader_source(shader, text);
        gl.compile_shader(shader);
        if gl.get_shader_compile_status(shader) {
            return Ok(Ok(shader));
        }
        let log = gl.get_shader_info_log(shader);
        gl.delete_shader(shader);
        Ok(Err(log))
    }
}

impl Program {
    /// The compiler's log, if it refuses one shader.
    pub fn check(graphics: &Graphics, stage: Stage, text: &str) -> Result<Option<String>> {
        graphics.checked("compile a shader", |context| {
            // SAFETY: the context is current.
            let delete = |shader| unsafe { context.gl.delete_shader(shader) };
            Ok(compile(context, stage, text)?.map(delete).err())
        })
    }

    /// `globals` are those of all stages. `locations` are for inputs that state none.
    pub fn build(
        graphics: &Graphics,
        stages: &[(Stage, String)],
        globals: &[Global],
        locations: &[(&str, u32)],
    ) -> Result<Result<(Program, Interface), Failure>> {
        // SAFETY: the context is current.
        let name = graphics.call(|context| named(unsafe { context.gl.create_program() }))?;
        let mut program =
            Program { name, setters: Vec::new(), target_size: None, graphics: graphics.clone() };
        let linked = graphics.checked("build a program", |context| {
            let gl = &context.gl;
            // SAFETY: the context is current. A deleted shader lives for as long as its program.
            unsafe {
                for (index, (stage, text)) in stages.iter().enumerate() {
                    match compile(context, *stage, text)? {
                        Ok(shader) => {
                            gl.attach_shader(name, shader);
                            gl.delete_shader(shader);
                        }
                        Err(log) => return Ok(Err((Some(index), log))),
                    }
                }
                locations
                    .iter()
                    .for_each(|&(input, location)| gl.bind_attrib_location(name, location, input));
                gl.link_program(name);
                if !gl.get_program_link_status(name) {
                    return Ok(Err((None, gl.get_program_info_log(name))));
                }
                gl.use_program(Some(name));
                program.target_size =
                    gl.get_uniform_location(name, &format!("{TARGET_PREFIX}size"));
            }
            let stages: Vec<_> = stages.iter().map(|(stage, _)| *stage).collect();
            let interface = reflect::interface(context, name, globals, &stages)?;
            let setters =
                interface.uniforms.iter().map(|uniform| Setter::of(context, uniform.gl_type));
            program.setters = setters.collect::<Result<_>>()?;
            Ok(Ok(interface))
        })?;
        Ok(linked.map(|interface| (program, interface)))
    }

    /// Makes it the program in use, with `values` for `uniforms`, which are its interface's.
    pub(super) fn select<'a>(
        &self,
        context: &Context,
        uniforms: &[Uniform],
        values: impl Iterator<Item = &'a [u8]>,
    ) {
        // SAFETY: the context is current.
        unsafe { context.gl.use_program(Some(self.name)) };
        for ((uniform, setter), bytes) in uniforms.iter().zip(&self.setters).zip(values) {
            let count = bytes.len() / (uniform.gl_type.numbers() * uniform.gl_type.stored().size());
            let mut aligned = smallvec::SmallVec::<u64, 8>::from_iter(bytes.chunks(8).map(|_| 0));
            bytemuck::cast_slice_mut(&mut aligned)[..bytes.len()].copy_from_slice(bytes);
            let (location, count, value) =
                (uniform.location, count as i32, aligned.as_ptr().cast());
            // SAFETY: `value` holds `count` elements of the setter's type.
            unsafe {
                match setter {
                    Setter::Vector(set) => set(location, count, value),
                    Setter::Matrix(set) => set(location, count, 0, value),
                }
            }
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the context is current; the driver keeps the program while commands use it.
        self.graphics.call(|context| unsafe {
            context.gl.use_program(None);
            context.gl.delete_program(self.name);
        });
    }
}
