//! A window that shows a pipeline as it runs, and reloads it as it is edited.
//!
//! The pipeline runs on a thread of its own, so that the controls answer however slow it is. That
//! thread takes `Command`s from the window, and leaves a `Status` and pictures in a `Mailbox`.

mod app;
mod canvas;
mod capture;
mod controls;
mod look;
mod messages;
mod overlays;
mod pace;
mod painter;
mod panel;
mod simulation;
mod timings;
mod watch;
mod widgets;
mod window;

use gpuloom::{Error, ErrorKind, Pipeline, PipelineOptions, Result};
use std::cell::RefCell;
use winit::event_loop::EventLoop;
use winit::platform::run_on_demand::EventLoopExtRunOnDemand;

/// Called after a frame, on the pipeline's thread.
pub type FrameHook<'a> = &'a mut (dyn FnMut(&mut Pipeline) -> Result<()> + Send);

/// How [`view`] starts and ends.
#[derive(Default)]
pub struct ViewOptions<'a> {
    /// The texture or 2-D buffer to show, if not the last render target.
    pub show: Option<String>,
    /// Closes the window after this many frames.
    pub frames: Option<u64>,
    /// Waits for the user to start it.
    pub paused: bool,
    /// Lets the window's size be the pipeline's.
    pub follow_window: bool,
    /// For other pipelines that the user opens in the window.
    pub others: PipelineOptions,
    /// Sees every frame of this pipeline.
    pub after_frame: Option<FrameHook<'a>>,
    /// Asked a few times a second; `true` ends the call with [`ErrorKind::Interrupted`].
    pub is_interrupted: Option<&'a dyn Fn() -> bool>,
}

/// Shows `pipeline` until the window is closed. It is then where the user left it.
///
/// A process can open windows from one thread only; on macOS, that is its main thread.
pub fn view(pipeline: &mut Pipeline, options: ViewOptions) -> Result<()> {
    // There can only ever be one.
    thread_local!(static EVENTS: RefCell<Option<EventLoop<messages::Wake>>> = const { RefCell::new(None) });
    check_display()?;
    pipeline.choose_picture(options.show.as_deref())?;
    let mut events = EVENTS.take().map_or_else(create_event_loop, Ok)?;
    let result = std::thread::scope(|scope| {
        let mut app = app::App::new(scope, pipeline, options, events.create_proxy());
        events.run_app_on_demand(&mut app).map_err(no_window).and(app.finish())
    });
    EVENTS.set(Some(events));
    result
}

/// Finds what would keep a window from opening.
#[allow(unsafe_code)]
pub fn check_display() -> Result<()> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if cfg!(any(windows, target_os = "macos")) || is_set("WAYLAND_DISPLAY") {
        return Ok(());
    } else if !is_set("DISPLAY") {
        return Err(no_window("there is no display"));
    }
    // winit would panic without it.
    // SAFETY: winit is about to load the same library.
    unsafe { libloading::Library::new("libxkbcommon-x11.so.0") }.map(drop).map_err(|_| {
        no_window("a library is missing")
            .help("on Debian or Ubuntu: sudo apt-get install libxkbcommon-x11-0 libxcursor1 libxi6")
    })
}

fn create_event_loop() -> Result<EventLoop<messages::Wake>> {
    let mut builder = EventLoop::with_user_event();
    #[cfg(not(any(windows, target_os = "macos")))]
    winit::platform::x11::EventLoopBuilderExtX11::with_any_thread(&mut builder, true);
    builder.build().map_err(|cause| match cause {
        winit::error::EventLoopError::RecreationAttempt => {
            no_window("an earlier one failed, or was another thread's")
        }
        // Its text starts with a place in winit's source.
        cause => no_window(cause.to_string().rsplit(": ").next().unwrap_or_default()),
    })
}

fn no_window(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Device, format!("can't open a window: {why}"))
        .help("`gpuloom run` needs none, and saves pictures and films: --frames 100 --save screen=out.mp4")
}
