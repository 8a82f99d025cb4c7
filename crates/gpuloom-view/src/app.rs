//! Answers the system's events: opens the window, starts the pipeline's thread, and draws.

use crate::messages::{Command, Mailbox, Picture, Wake};
use crate::painter::Painter;
use crate::panel::{self, Panel};
use crate::simulation::Launch;
use crate::window::Window;
use crate::{ViewOptions, no_window};
use egui_glow::EguiGlow;
use gpuloom::{Error, ErrorKind, Pipeline, Result, Screen};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};
use winit::application::ApplicationHandler;
use winit::dpi::LogicalSize;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, ControlFlow, EventLoopProxy};
use winit::window::{WindowAttributes, WindowId};

const INTERRUPT_INTERVAL: Duration = Duration::from_millis(200);
/// The least and the greatest room for the picture in a new window.
const FIRST_AREA: [[f32; 2]; 2] = [[720.0, 694.0], [1280.0, 860.0]];

pub struct App<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    launch: Option<Launch<'env>>,
    is_interrupted: Option<&'env dyn Fn() -> bool>,
    follows_window: bool,
    proxy: EventLoopProxy<Wake>,
    mailbox: Arc<Mailbox>,
    thread: Option<ScopedJoinHandle<'scope, Result<()>>>,
    open: Option<Open>,
    draw_at: Option<Instant>,
    error: Option<Error>,
}

/// The window, and all that goes with it.
struct Open {
    commands: Sender<Command>,
    sent: u64,
    /// The numbers of the last commands whose effect the window shows before it is answered.
    last_set: u64,
    last_play: u64,
    panel: Panel,
    picture: Option<Picture>,
    painter: Painter,
    egui: EguiGlow,
    window: Window,
}

impl<'scope, 'env> App<'scope, 'env> {
    pub fn new<'a: 'env>(
        scope: &'scope Scope<'scope, 'env>,
        pipeline: &'env mut Pipeline,
        options: ViewOptions<'a>,
        proxy: EventLoopProxy<Wake>,
    ) -> Self {
        App {
            scope,
            is_interrupted: options.is_interrupted,
            follows_window: options.follow_window,
            launch: Some(Launch::new(pipeline, options)),
            proxy,
            mailbox: Arc::default(),
            thread: None,
            open: None,
            draw_at: None,
            error: None,
        }
    }

    fn open(&mut self, events: &ActiveEventLoop, mut launch: Launch<'env>) -> Result<Open> {
        let ([least, most], size) = (FIRST_AREA, launch.pipeline().size());
        let [width, height] = [0, 1].map(|axis| (size[axis] as f32).clamp(least[axis], most[axis]));
        let attributes = WindowAttributes::default()
            .with_title("gpuloom")
            .with_inner_size(LogicalSize::new(width + panel::WIDTH, height + panel::BAR_HEIGHT))
            .with_min_inner_size(LogicalSize::new(panel::WIDTH + 100.0, 240.0));
        let window = Window::open(events, attributes)?;
        let (painter, screen) = (
            Painter::new(window.gl.clone()).map_err(no_window)?,
            Screen::new(window.graphics.clone())?,
        );
        let egui = EguiGlow::new(events, window.gl.clone(), None, None, false);
        crate::widgets::style(&egui.egui_ctx);
        let proxy = parking_lot::Mutex::new(self.proxy.clone());
        egui.egui_ctx.set_request_repaint_callback(move |request| {
            _ = proxy.lock().send_event(Wake(request.delay))
        });

        let (whole, scale) = (window.handle.inner_size(), window.handle.scale_factor() as f32);
        let room = [(whole.width, panel::WIDTH), (whole.height, panel::BAR_HEIGHT)];
        launch.size = self.follows_window.then(|| {
            room.map(|(side, taken)| (side as f32 - taken * scale).round().max(1.0) as usize)
        });
        let (ends, mailbox, proxy) = (channel(), self.mailbox.clone(), self.proxy.clone());
        let commands = ends.0.clone();
        self.thread = Some(self.scope.spawn(move || {
            let wake = || _ = proxy.send_event(Wake(Duration::ZERO));
            let run = std::panic::AssertUnwindSafe(|| launch.run(screen, ends, &mailbox, &wake));
            let result = std::panic::catch_unwind(run);
            mailbox.inbox.lock().has_ended = true;
            wake();
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }));
        let mut panel = Panel::default();
        panel.follows_window = self.follows_window;
        Ok(Open {
            commands,
            sent: 0,
            last_set: 0,
            last_play: 0,
            panel,
            picture: None,
            painter,
            egui,
            window,
        })
    }

    /// Waits for the frame that is running.
    pub fn finish(self) -> Result<()> {
        self.open.iter().for_each(|open| _ = open.commands.send(Command::Quit));
        while self.thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            if self
                .is_interrupted
                .is_some_and(|check| !self.mailbox.is_interrupted.load(Relaxed) && check())
            {
                self.mailbox.is_interrupted.store(true, Relaxed);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let crashed = |_| Err(Error::new(ErrorKind::Device, "the pipeline's thread failed"));
        let ran = self.thread.map_or(Ok(()), |thread| thread.join().unwrap_or_else(crashed));
        // Only now, as ending a context touches every object that it shares with the pipeline's.
        drop(self.open);
        match self.mailbox.is_interrupted.load(Relaxed) {
            true => Err(Error::new(ErrorKind::Interrupted, "the viewer was interrupted")),
            false => self.error.map_or(ran, Err),
        }
    }

    fn fail(&mut self, events: &ActiveEventLoop, error: Error) {
        self.error = Some(error);
        events.exit();
    }
}

impl ApplicationHandler<Wake> for App<'_, '_> {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        match self.launch.take().map(|launch| self.open(events, launch)) {
            Some(Ok(open)) => self.open = Some(open),
            Some(Err(error)) => self.fail(events, error),
            None => {}
        }
    }

    fn user_event(&mut self, _events: &ActiveEventLoop, Wake(delay): Wake) {
        self.draw_at = self.draw_at.into_iter().chain(Instant::now().checked_add(delay)).min();
    }

    fn window_event(&mut self, events: &ActiveEventLoop, id: WindowId, event: WindowEvent) {
        let Some(open) = self.open.as_mut().filter(|open| open.window.handle.id() == id) else {
            return;
        };
        match event {
            WindowEvent::CloseRequested | WindowEvent::Destroyed => return events.exit(),
            WindowEvent::RedrawRequested => {
                return open.draw(&self.mailbox).unwrap_or_else(|error| self.fail(events, error));
            }
            WindowEvent::Resized(_) => open.window.fit_surface(),
            _ => {}
        }
        if open.egui.on_window_event(&open.window.handle, &event).repaint {
            open.window.handle.request_redraw();
        }
    }

    fn about_to_wait(&mut self, events: &ActiveEventLoop) {
        let now = Instant::now();
        if self.is_interrupted.is_some_and(|check| check()) {
            self.mailbox.is_interrupted.store(true, Relaxed);
        }
        if self.mailbox.inbox.lock().has_ended || self.mailbox.is_interrupted.load(Relaxed) {
            return events.exit();
        }
        if let (Some(_), Some(open)) = (self.draw_at.take_if(|at| *at <= now), &self.open) {
            open.window.handle.request_redraw();
        }
        let next = self
            .draw_at
            .into_iter()
            .chain(self.is_interrupted.map(|_| now + INTERRUPT_INTERVAL))
            .min();
        events.set_control_flow(next.map_or(ControlFlow::Wait, ControlFlow::WaitUntil));
    }

    fn exiting(&mut self, _events: &ActiveEventLoop) {
        // The pipeline's thread may be in a long frame, and the window shouldn't wait for that.
        self.open.iter().for_each(|open| open.window.handle.set_visible(false));
    }
}

impl Open {
    fn collect(&mut self, mailbox: &Mailbox) {
        let (inbox, panel) = (&mut *mailbox.inbox.lock(), &mut self.panel);
        if inbox.status.opened != panel.status.opened {
            panel.forget();
        }
        if inbox.status.title != panel.status.title {
            self.window.handle.set_title(&format!("{} - gpuloom", inbox.status.title));
        }
        let was_playing = panel.status.is_playing;
        panel.status = inbox.status.clone();
        if panel.status.answered >= self.last_set {
            panel.controls = panel.status.controls.to_vec();
        }
        if panel.status.answered < self.last_play {
            panel.status.is_playing = was_playing;
        }
        inbox.times.drain(..).for_each(|sample| panel.timings.add(sample));
        if inbox.picture.is_some() || panel.status.shown.is_none() {
            inbox.returned.extend(std::mem::replace(&mut self.picture, inbox.picture.take()));
            panel.needs_fit = true;
        }
    }

    fn draw(&mut self, mailbox: &Mailbox) -> Result<()> {
        let started = Instant::now();
        self.collect(mailbox);
        let Open { panel, picture, painter, egui, window, .. } = self;
        egui.run(&window.handle, |ui| panel.show(ui, picture.as_ref(), painter));
        for command in panel.commands.drain(..) {
            self.sent += 1;
            match command {
                Command::Set(..) => self.last_set = self.sent,
                Command::Play(is_playing) => {
                    (panel.status.is_playing, self.last_play) = (is_playing, self.sent)
                }
                Command::Step => (panel.status.is_playing, self.last_play) = (false, self.sent),
                _ => {}
            }
            let _ = self.commands.send(command);
        }
        painter.clear(crate::widgets::BACKDROP);
        if let (Some(picture), Some(area)) = (picture, panel.canvas.area) {
            let scale = egui.egui_ctx.pixels_per_point();
            let (place, size) =
                (panel.canvas.place(&picture.snapshot, scale), window.handle.inner_size().into());
            painter
                .draw(&picture.snapshot, &panel.look(picture).0, place * scale, area * scale, size)
                .map_err(no_window)?;
        }
        egui.paint(&window.handle);
        window.present();
        // A GPU draws the window in no time, and then waits for the monitor.
        if window.graphics.info().is_software {
            let cost = &mut mailbox.inbox.lock().drawing_cost;
            *cost = (*cost * 3 + started.elapsed()) / 4;
        }
        Ok(())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // After a panic too, since the pipeline's thread is waited for.
        let _ = self.commands.send(Command::Quit);
        self.egui.destroy();
    }
}
