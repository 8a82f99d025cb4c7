//! A context, and the thread on which it is current.

use super::caches::Caches;
use super::device::create_context;
use super::system::{self, Current};
use crate::error::{Error, Result};
use crate::plan::gl::GlLimits;
use glow::HasContext;
use glutin::config::Config;
use glutin::context::{NotCurrentContext, Robustness};
use glutin::display::{Display, GetGlDisplay, GlDisplay};
use std::cell::RefCell;
use std::ffi::CString;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

/// Shader compilers recurse deeply.
const STACK_BYTES: usize = 32 << 20;
const DEVICE_UUID_EXT: u32 = 0x9597;

thread_local!(static CURRENT: RefCell<Option<Context>> = const { RefCell::new(None) });

/// An OpenGL context on a thread of its own, for pipelines to run their shaders in. They make one
/// themselves; a window makes one for its [`Screen`](crate::Screen) with [`Graphics::sharing`].
#[derive(Clone)]
pub struct Graphics(Arc<Thread>);

struct Thread {
    /// Of one thread, so that a call can borrow from its caller.
    pool: rayon::ThreadPool,
    /// After `pool`, whose end it waits for.
    _running: Joined,
    info: GraphicsInfo,
    limits: GlLimits,
    /// The EGL display and context, if they last until the process ends.
    lasting_handles: Option<[usize; 2]>,
}

/// A thread that is still ending when the process exits frees EGL's state a second time.
#[derive(Default)]
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// What runs a pipeline's shaders.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphicsInfo {
    /// The driver's name for it.
    pub renderer: String,
    /// OpenGL's, as GLSL counts: 430 for 4.3.
    pub version: u32,
    /// Whether it draws on the CPU.
    pub is_software: bool,
    pub(crate) uuid: Option<[u8; 16]>,
}

pub(super) struct Context {
    pub gl: glow::Context,
    pub version: u32,
    pub caches: RefCell<Caches>,
    display: Display,
    _current: Current,
}

impl Graphics {
    /// What it asks for, in order. Robust access keeps a wrong index from reading beyond its buffer.
    pub const ROBUSTNESS: [Robustness; 3] = [
        Robustness::RobustLoseContextOnReset,
        Robustness::RobustNoResetNotification,
        Robustness::NotRobust,
    ];

    /// A context whose textures `window` can draw. Both are made for `config`.
    pub fn sharing(config: &Config, window: &NotCurrentContext) -> Result<Graphics> {
        let started =
            create_context(config, Some(window)).and_then(|context| Self::start(context, false));
        started.map_err(|why| Error::device(format!("can't make an OpenGL context: {why}")))
    }

    /// What runs its shaders.
    pub fn info(&self) -> &GraphicsInfo {
        &self.0.info
    }

    pub(crate) fn limits(&self) -> GlLimits {
        self.0.limits
    }

    pub(crate) fn lasting_handles(&self) -> Option<[usize; 2]> {
        self.0.lasting_handles
    }

    /// Tells contexts apart.
    pub(crate) fn key(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn start(context: NotCurrentContext, is_lasting: bool) -> Result<Graphics, String> {
        let mut running = Joined::default();
        let builder = rayon::ThreadPoolBuilder::new().num_threads(1).spawn_handler(|worker| {
            let thread = Builder::new().name("gpuloom-gl".into()).stack_size(STACK_BYTES);
            thread.spawn(|| worker.run()).map(|thread| running.0 = Some(thread))
        });
        let pool = builder.build().map_err(|e| e.to_string())?;
        let lasting_handles = system::handles(&context).filter(|_| is_lasting);
        let (info, limits) = run_in(&pool, || {
            let context = Context::new(context)?;
            let facts = (context.info(), context.limits());
            CURRENT.set(Some(context));
            Ok::<_, String>(facts)
        })?;
        Ok(Graphics(Arc::new(Thread { pool, _running: running, info, limits, lasting_handles })))
    }

    /// Runs `work` where the context is current, and waits for it to return.
    pub(super) fn call<T: Send>(&self, work: impl FnOnce(&Context) -> T + Send) -> T {
        let only_drop_takes = "the context lives as long as its thread";
        self.on_thread(|| {
            CURRENT.with_borrow(|context| work(context.as_ref().expect(only_drop_takes)))
        })
    }

    /// [`Self::call`], for another driver's functions.
    pub(crate) fn on_thread<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        run_in(&self.0.pool, work)
    }

    /// [`Self::call`], with OpenGL's errors as ours. `action` completes "OpenGL failed to".
    pub(super) fn checked<T: Send>(
        &self,
        action: &str,
        work: impl FnOnce(&Context) -> Result<T> + Send,
    ) -> Result<T> {
        self.call(|context| {
            let result = work(context);
            match context.take_error() {
                glow::NO_ERROR => result,
                error => Err(failure(action, error)),
            }
        })
    }
}

impl std::fmt::Debug for Graphics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Graphics({})", self.info())
    }
}

impl std::fmt::Display for GraphicsInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, OpenGL {}.{}", self.renderer, self.version / 100, self.version / 10 % 10)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        run_in(&self.pool, || drop(CURRENT.take()));
    }
}

fn run_in<T: Send>(pool: &rayon::ThreadPool, work: impl FnOnce() -> T + Send) -> T {
    if rayon::current_thread_index().is_none() || pool.current_thread_index().is_some() {
        return pool.install(work);
    }
    // Another pool's worker would take on more jobs while it waited, which may need its locks.
    let joined = std::thread::scope(|scope| scope.spawn(|| pool.install(work)).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Context {
    fn new(context: NotCurrentContext) -> Result<Context, String> {
        let (display, _current) = (context.display(), Current::new(context)?);
        // SAFETY: the context is current, and the loader is its display's.
        unsafe {
            let gl =
                glow::Context::from_loader_function_cstr(|name| display.get_proc_address(name));
            gl.bind_vertex_array(Some(gl.create_vertex_array()?));
            gl.disable(glow::DITHER);
            gl.pixel_store_i32(glow::PACK_ALIGNMENT, 1);
            gl.pixel_store_i32(glow::UNPACK_ALIGNMENT, 1);
            let version = gl.version().major * 100 + gl.version().minor * 10;
            Ok(Context { gl, version, caches: RefCell::default(), display, _current })
        }
    }

    /// A function that `glow` lacks.
    ///
    /// # Safety
    /// `F` is its `extern "system"` pointer type, and the context's version has it.
    pub unsafe fn function<F>(&self, name: &str) -> Result<F> {
        let address = self.display.get_proc_address(&CString::new(name).unwrap_or_default());
        let missing = || Error::device(format!("OpenGL lacks `{name}`"));
        // SAFETY: the caller's promise.
        (!address.is_null())
            .then(|| unsafe { std::mem::transmute_copy(&address) })
            .ok_or_else(missing)
    }

    /// The first error since the last call; the others are dropped.
    pub fn take_error(&self) -> u32 {
        // SAFETY: the context is current. A lost one has errors without end.
        let errors = (0..16).map(|_| unsafe { self.gl.get_error() });
        errors
            .take_while(|&error| error != glow::NO_ERROR)
            .reduce(|first, _| first)
            .unwrap_or(glow::NO_ERROR)
    }

    fn info(&self) -> GraphicsInfo {
        type Query = unsafe extern "system" fn(u32, u32, *mut [u8; 16]);
        let has_uuid = self.gl.supported_extensions().contains("GL_EXT_memory_object");
        // SAFETY: the context is current, and the extension has that function.
        let (renderer, uuid) = unsafe {
            let query =
                has_uuid.then(|| self.function::<Query>("glGetUnsignedBytei_vEXT").ok()).flatten();
            let uuid = query.map(|query| {
                let mut uuid = [0; 16];
                query(DEVICE_UUID_EXT, 0, &mut uuid);
                uuid
            });
            (self.gl.get_parameter_string(glow::RENDERER), uuid)
        };
        self.take_error();
        let is_software =
            ["llvmpipe", "softpipe", "Software"].iter().any(|name| renderer.contains(name));
        GraphicsInfo { renderer, version: self.version, is_software, uuid }
    }

    fn limits(&self) -> GlLimits {
        let (gl, computes) = (&self.gl, self.version >= 430);
        // SAFETY: the context is current, and its version has each name that is asked for.
        unsafe {
            let groups =
                |axis| gl.get_parameter_indexed_i32(glow::MAX_COMPUTE_WORK_GROUP_COUNT, axis);
            let limit = |name| gl.get_parameter_i32(name) as usize;
            GlLimits {
                texture_side: limit(glow::MAX_TEXTURE_SIZE),
                volume_side: limit(glow::MAX_3D_TEXTURE_SIZE),
                cube_side: limit(glow::MAX_CUBE_MAP_TEXTURE_SIZE),
                rectangle_side: limit(glow::MAX_RECTANGLE_TEXTURE_SIZE),
                layers: limit(glow::MAX_ARRAY_TEXTURE_LAYERS),
                targets: limit(glow::MAX_DRAW_BUFFERS).min(limit(glow::MAX_COLOR_ATTACHMENTS)),
                groups: [0, 1, 2]
                    .map(|axis| if computes { groups(axis) as u32 as usize } else { 0 }),
                storage_bytes: match computes {
                    true => gl.get_parameter_i64(glow::MAX_SHADER_STORAGE_BLOCK_SIZE) as usize,
                    false => 0,
                },
            }
        }
    }
}

pub(super) fn failure(action: &str, error: u32) -> Error {
    let why = match error {
        glow::OUT_OF_MEMORY => "the device is out of memory",
        glow::CONTEXT_LOST => "the device was reset, perhaps because a shader ran too long",
        glow::INVALID_FRAMEBUFFER_OPERATION => "it can't draw into a texture of this format",
        _ => "the driver refused",
    };
    Error::device(format!("OpenGL failed to {action}: {why}"))
}

/// `glow` fails to create an object only if the driver gives no name.
pub(super) fn named<T>(created: Result<T, String>) -> Result<T> {
    created.map_err(|why| Error::device(format!("OpenGL failed to create an object: {why}")))
}
