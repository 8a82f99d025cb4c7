//! The pipeline's thread: runs frames, obeys the window, and leaves pictures for it.

use crate::capture::{self, Film};
use crate::messages::{Command, Mailbox, Notice, Picture, Status};
use crate::pace::{Allowance, LONGEST_WAIT, PERIOD};
use crate::watch::{self, Watch};
use crate::{FrameHook, ViewOptions};
use gpuloom::{Error, ErrorKind, Params, Pipeline, PipelineOptions, Result, Screen};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

/// An editor may write a file in several steps.
const SETTLING_TIME: Duration = Duration::from_millis(30);
const TIMING_INTERVAL: Duration = Duration::from_millis(200);
/// Of the time that frames take.
const PICTURE_SHARE: f64 = 0.06;
const TIMING_SHARE: f64 = 0.01;

/// The caller's pipeline, or one that the user has opened instead.
struct Pipelines<'a> {
    first: &'a mut Pipeline,
    other: Option<Pipeline>,
}

impl Pipelines<'_> {
    fn current(&mut self) -> &mut Pipeline {
        self.other.as_mut().unwrap_or(self.first)
    }
}

/// What the thread starts from.
pub struct Launch<'a> {
    pipeline: &'a mut Pipeline,
    show: Option<String>,
    frames: Option<u64>,
    paused: bool,
    others: PipelineOptions,
    after_frame: Option<FrameHook<'a>>,
    /// The window's, if the pipeline is to start with that.
    pub size: Option<[usize; 2]>,
}

impl<'a> Launch<'a> {
    pub fn new<'b: 'a>(pipeline: &'a mut Pipeline, options: ViewOptions<'b>) -> Self {
        let ViewOptions { show, frames, paused, others, after_frame, .. } = options;
        Launch {
            pipeline,
            show,
            frames,
            paused,
            others,
            after_frame: after_frame.map(|hook| hook as _),
            size: None,
        }
    }

    pub fn pipeline(&self) -> &Pipeline {
        self.pipeline
    }

    /// Returns when it is told to quit, or has run its frames.
    pub fn run(
        self,
        screen: Screen,
        (sender, commands): (Sender<Command>, Receiver<Command>),
        mailbox: &Mailbox,
        wake: &dyn Fn(),
    ) -> Result<()> {
        self.size.map_or(Ok(()), |[width, height]| self.pipeline.resize(width, height))?;
        self.pipeline.keep_inputs()?;
        screen.attach(self.pipeline)?;
        let mut simulation = Simulation {
            pipelines: Pipelines { first: self.pipeline, other: None },
            status: Status { is_playing: !self.paused, shown: self.show, ..Status::default() },
            watch: Watch::new(sender).ok(),
            frames_left: self.frames,
            others: self.others,
            after_frame: self.after_frame,
            screen,
            mailbox,
            wake,
            frames_per_picture: 1,
            frames_due: 0,
            next_picture: Instant::now(),
            reload_at: None,
            unopened: None,
            changes: Params::default(),
            is_stale: true,
            is_broken: false,
            is_timing: true,
            film: None,
            pictures: Allowance::new(PICTURE_SHARE),
            timings: Allowance::new(TIMING_SHARE),
        };
        if simulation.watch.is_none() {
            simulation.notify("the system watches no more files, so edits will not reload".into());
        }
        simulation.describe(None);
        simulation.publish(None);
        let result = simulation.serve(&commands);
        result.and(simulation.film.map(Film::finish).transpose().map(drop))
    }
}

struct Simulation<'a, 'w> {
    pipelines: Pipelines<'a>,
    status: Status,
    screen: Screen,
    mailbox: &'w Mailbox,
    wake: &'w dyn Fn(),
    watch: Option<Watch>,
    others: PipelineOptions,
    after_frame: Option<FrameHook<'a>>,
    frames_left: Option<u64>,
    frames_per_picture: u64,
    /// To run before the next picture.
    frames_due: u64,
    next_picture: Instant,
    reload_at: Option<Instant>,
    /// A pipeline that failed to open, and is tried again when it is saved.
    unopened: Option<PathBuf>,
    /// Of parameters, gathered so that a drag costs one change a frame.
    changes: Params,
    /// The window's picture doesn't show what the user has done.
    is_stale: bool,
    /// Its files have faults, so that any new file may be the one that mends them.
    is_broken: bool,
    is_timing: bool,
    film: Option<Film>,
    pictures: Allowance,
    timings: Allowance,
}

impl Simulation<'_, '_> {
    fn serve(&mut self, commands: &Receiver<Command>) -> Result<()> {
        while self.frames_left != Some(0) {
            let waiting = Instant::now();
            let first = match self.deadline() {
                Some(deadline) => {
                    commands.recv_timeout(deadline.saturating_duration_since(waiting)).ok()
                }
                None => commands.recv().ok(),
            };
            let (idle, before) = (waiting.elapsed(), self.status.clone());
            for command in first.into_iter().chain(commands.try_iter()) {
                if let Command::Quit = command {
                    self.apply_changes();
                    return Ok(());
                }
                self.status.answered += u64::from(!matches!(command, Command::FileChanged(_)));
                let obeyed = self.obey(command);
                self.report(obeyed);
            }
            self.apply_changes();
            if self.reload_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.reload();
            }
            [&mut self.pictures, &mut self.timings]
                .into_iter()
                .for_each(|allowance| allowance.earn(Duration::ZERO, idle));
            match self.advance(before != self.status) {
                Err(error)
                    if error.kind() == ErrorKind::Interrupted || self.frames_left.is_some() =>
                {
                    return Err(error);
                }
                Err(error) => {
                    (self.status.is_playing, self.frames_due, self.is_stale) = (false, 0, false);
                    self.status.error = Some(error.to_string());
                    self.publish(None);
                }
                Ok(()) => {}
            }
        }
        self.pipelines.first.run(0)
    }

    /// When there is something to do unasked.
    fn deadline(&self) -> Option<Instant> {
        let now =
            (self.frames_due > 0 || self.is_stale && !self.status.is_playing).then(Instant::now);
        [now, self.status.is_playing.then_some(self.next_picture), self.reload_at]
            .into_iter()
            .flatten()
            .min()
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        let (pipeline, shown) =
            (self.pipelines.current(), self.status.shown.as_deref().unwrap_or_default());
        match command {
            Command::Play(is_playing) => {
                (self.status.is_playing, self.frames_due) = (is_playing, 0)
            }
            Command::Step => {
                self.frames_due = if self.status.is_playing { 1 } else { self.frames_due + 1 };
                self.status.is_playing = false;
                return Ok(());
            }
            Command::Restart => pipeline.restart(&std::mem::take(&mut self.changes))?,
            Command::FramesPerPicture(frames) => {
                (self.frames_per_picture, self.frames_due) =
                    (frames.max(1), self.frames_due.min(frames));
            }
            Command::Set(name, value) => _ = self.changes.set(&name, value),
            Command::SaveParams => {
                self.apply_changes();
                let unsaved =
                    |error: Error| Error::new(error.kind(), format!("nothing was saved: {error}"));
                self.pipelines.current().save_params().map_err(unsaved)?;
                self.notify("saved the parameters".into());
            }
            Command::Show(name) => {
                self.status.shown = Some(name);
                self.describe(None);
            }
            Command::Mouse(mouse) => {
                pipeline.set_mouse(mouse);
                // A drag sends more of these than there are frames.
                self.is_stale |= !self.status.is_playing && self.status.uses_mouse;
                return Ok(());
            }
            Command::Camera(camera) => pipeline.set_camera(camera),
            Command::Resize([width, height]) => {
                pipeline.resize(width, height)?;
                self.describe(None);
            }
            Command::Time(is_timing) => self.is_timing = is_timing,
            Command::Screenshot(look) => {
                let path = capture::screenshot(pipeline, shown, look)?;
                self.notify(format!("saved {}", path.display()));
            }
            Command::Record(look, extension) if self.film.is_none() => {
                self.film = Some(Film::start(pipeline, shown, look, extension)?)
            }
            Command::StopRecording => self.stop_recording()?,
            Command::Open(path) => {
                self.unopened = Some(path);
                self.reload();
            }
            Command::FileChanged(path) => {
                if self.watch.as_ref().is_some_and(|watch| watch.follows(&path, self.is_broken)) {
                    self.reload_at.get_or_insert(Instant::now() + SETTLING_TIME);
                }
                return Ok(());
            }
            Command::Record(..) | Command::Quit => {}
        }
        self.is_stale = true;
        Ok(())
    }

    fn apply_changes(&mut self) {
        let (changes, pipeline) = (std::mem::take(&mut self.changes), self.pipelines.current());
        if changes.iter().next().is_none() {
            return;
        }
        // A restart takes whatever values a running pipeline takes, and those that size it too.
        let restarted = pipeline.set_params(&changes).err().map(|_| pipeline.restart(&changes));
        if let Some(restarted) = restarted {
            let told =
                restarted.map(|()| self.notify("restarted, since a size has changed".into()));
            self.report(told);
            self.describe(None);
        }
        self.status.controls = self.pipelines.current().controls().into();
    }

    /// Reads the pipeline's files again, or those of one that is to be opened.
    fn reload(&mut self) {
        let result = match self.unopened.clone() {
            Some(path) => self.open(&path),
            None => self.pipelines.current().reload(),
        };
        (self.is_broken, self.is_stale) = (result.is_err(), true);
        self.status.error = result.as_ref().err().map(Error::to_string);
        self.describe(result.as_ref().err());
    }

    fn open(&mut self, path: &Path) -> Result<()> {
        let is_same = |other: &Path| other.canonicalize().ok() == path.canonicalize().ok();
        let is_first = self.pipelines.first.path().is_some_and(is_same);
        let mut other =
            (!is_first).then(|| Pipeline::with(path, self.others.clone())).transpose()?;
        other
            .as_mut()
            .map_or_else(|| self.pipelines.first.reload(), |other| self.screen.attach(other))?;
        self.stop_recording()?;
        (self.pipelines.other, self.unopened, self.status.shown) = (other, None, None);
        self.pipelines.current().set_camera(<_>::default());
        (self.status.opened, self.status.frame_time) = (self.status.opened + 1, Duration::ZERO);
        Ok(())
    }

    /// Brings up to date what the window knows of the pipeline, and what is watched.
    fn describe(&mut self, error: Option<&Error>) {
        let (pipeline, status) = (&*self.pipelines.current(), &mut self.status);
        let main = pipeline.choose_picture(None).ok().flatten();
        status.shown =
            pipeline.choose_picture(status.shown.as_deref()).unwrap_or(main).map(String::from);
        status.orbits = pipeline.uses_camera() && status.shown.as_deref() == main;
        status.uses_mouse = pipeline.uses_mouse();
        status.pictures = pipeline.pictures().map(String::from).collect();
        status.controls = pipeline.controls().into();
        status.size = pipeline.size();
        status.has_file = pipeline.path().is_some();
        status.neighbours = pipeline.path().map_or_default(watch::neighbours).into();
        let files = pipeline.files();
        status.title = pipeline
            .path()
            .or(files.first().map(PathBuf::as_path))
            .map_or("pipeline".into(), watch::title);
        let kernels = (pipeline.driver() != gpuloom::Driver::OpenGl)
            .then(|| pipeline.device().ok())
            .flatten();
        let kernels = kernels.map(|device| format!("{}, {}", device.name, pipeline.driver()));
        status.devices =
            kernels.into_iter().chain(pipeline.graphics().map(ToString::to_string)).collect();

        if let Some(watch) = self.watch.as_mut().filter(|_| error.is_some() || !self.is_broken) {
            let known = files.iter().chain(&self.unopened).map(PathBuf::as_path);
            watch.follow(known.chain(error.into_iter().flat_map(Error::files)));
        }
    }

    fn stop_recording(&mut self) -> Result<()> {
        let saved = self.film.take().map(Film::finish).transpose()?;
        saved.into_iter().for_each(|path| self.notify(format!("saved {}", path.display())));
        Ok(())
    }

    fn notify(&mut self, text: String) {
        self.status.notice =
            Notice { count: self.status.notice.count + 1, text, is_refusal: false };
    }

    /// A refused command changes nothing, so it is only told.
    fn report(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.notify(error.to_string());
            self.status.notice.is_refusal = true;
        }
    }

    /// Runs the frames that are due, and shows the result if it is time to.
    fn advance(&mut self, has_news: bool) -> Result<()> {
        let now = Instant::now();
        if self.status.is_playing && self.frames_due == 0 && self.next_picture <= now {
            self.frames_due = self.frames_per_picture;
            // With a number of frames to run, nobody is waiting to see them in real time.
            let period = if self.frames_left.is_some() { Duration::ZERO } else { PERIOD };
            self.next_picture = (self.next_picture + period).max(now + period / 2);
        }
        let has_run = self.frames_due > 0;
        if has_run {
            if has_news && self.status.frame_time > 4 * PERIOD {
                self.publish(None);
            }
            self.run_frames()?;
        } else if self.is_stale && !self.status.is_playing {
            let pipeline = self.pipelines.current();
            pipeline.run(0).and_then(|()| pipeline.redraw())?;
        }
        let is_complete = has_run && self.frames_due == 0;
        if is_complete && let Some(film) = &mut self.film {
            let added =
                film.add(self.pipelines.current()).inspect_err(|_| _ = self.stop_recording());
            self.report(added);
        }
        let is_due =
            self.pictures.is_positive() || self.pictures.last_spent.elapsed() > LONGEST_WAIT;
        let shows = match self.status.is_playing {
            true => has_run && self.is_stale || is_complete && is_due,
            false => has_run || self.is_stale,
        };
        if shows || has_news {
            let picture = shows.then(|| self.take_picture()).flatten();
            self.publish(picture);
        }
        Ok(())
    }

    /// As many as take a moment, so that commands don't wait long.
    fn run_frames(&mut self) -> Result<()> {
        let hook = self.after_frame.as_mut().filter(|_| self.pipelines.other.is_none());
        let (pipeline, usual) = (self.pipelines.current(), self.status.frame_time);
        let fitting = if hook.is_some() || usual.is_zero() {
            1
        } else {
            PERIOD.div_duration_f64(usual) as u64
        };
        let mut frames =
            fitting.clamp(1, self.frames_due).min(self.frames_left.unwrap_or(u64::MAX));
        let is_time =
            self.timings.is_positive() && self.timings.last_spent.elapsed() > TIMING_INTERVAL;
        let is_timed = self.is_timing && (!self.status.is_playing || !usual.is_zero() && is_time);
        let started = Instant::now();
        if is_timed {
            frames = 1;
            let times = pipeline.run_timed()?;
            self.mailbox.inbox.lock().times.push(times);
            match self.status.is_playing {
                true => self.timings.spend(started.elapsed().saturating_sub(usual)),
                false => self.status.frame_time = started.elapsed(),
            }
        } else {
            let stop = &self.mailbox.is_interrupted;
            pipeline.run_watched(frames, &mut |_| {
                if stop.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            pipeline.finish()?;
            let took = started.elapsed().div_f64(frames as f64);
            self.status.frame_time =
                if took * 4 < usual || usual.is_zero() { took } else { (usual * 7 + took) / 8 };
        }
        [&mut self.pictures, &mut self.timings]
            .into_iter()
            .for_each(|allowance| allowance.earn(started.elapsed(), Duration::ZERO));
        self.frames_due -= frames;
        self.frames_left = self.frames_left.map(|left| left - frames);
        hook.map_or(Ok(()), |hook| hook(pipeline))
    }

    fn take_picture(&mut self) -> Option<Picture> {
        self.is_stale = false;
        let (started, name) = (Instant::now(), self.status.shown.clone()?);
        let (mut spares, drawing_cost) = {
            let mut inbox = self.mailbox.inbox.lock();
            (std::mem::take(&mut inbox.returned), inbox.drawing_cost)
        };
        let snapshot = self.screen.snapshot(
            self.pipelines.current(),
            &name,
            spares.pop().map(|spare| spare.snapshot),
        );
        self.pictures.spend(started.elapsed() + drawing_cost);
        snapshot
            .map_err(|error| self.report(Err(error)))
            .ok()
            .map(|snapshot| Picture { name, snapshot })
    }

    fn publish(&mut self, picture: Option<Picture>) {
        (self.status.frame, self.status.is_recording) =
            (self.pipelines.current().frame(), self.film.is_some());
        let mut inbox = self.mailbox.inbox.lock();
        inbox.status = self.status.clone();
        let unseen = picture.and_then(|picture| inbox.picture.replace(picture));
        inbox.returned.extend(unseen);
        drop(inbox);
        (self.wake)();
    }
}
