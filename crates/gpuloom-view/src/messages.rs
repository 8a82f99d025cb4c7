//! What passes between the window and the pipeline's thread.

use crate::look::Look;
use gpuloom::{Camera, Control, PassTimes, Snapshot, Value};
use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// Asks the window to draw within this time.
pub struct Wake(pub Duration);

pub enum Command {
    Play(bool),
    Step,
    Restart,
    FramesPerPicture(u64),
    Set(String, Value),
    SaveParams,
    Show(String),
    Mouse([f32; 4]),
    Camera(Camera),
    Resize([usize; 2]),
    /// Whether the plot of times is open.
    Time(bool),
    Screenshot(Look),
    /// Starts a film with this extension.
    Record(Look, &'static str),
    StopRecording,
    Open(PathBuf),
    FileChanged(PathBuf),
    Quit,
}

#[derive(Clone, Default, PartialEq)]
pub struct Status {
    /// How many of the window's commands it reflects.
    pub answered: u64,
    /// Counts the pipelines that were opened.
    pub opened: u64,
    pub title: String,
    pub devices: Arc<[String]>,
    pub has_file: bool,
    /// The pipelines in the same folder.
    pub neighbours: Arc<[PathBuf]>,
    pub controls: Arc<[Control]>,
    pub pictures: Arc<[String]>,
    pub shown: Option<String>,
    pub size: [usize; 2],
    /// Whether what is shown was drawn through the camera.
    pub orbits: bool,
    pub uses_mouse: bool,
    pub is_playing: bool,
    pub is_recording: bool,
    pub frame: u64,
    pub frame_time: Duration,
    pub error: Option<String>,
    pub notice: Notice,
}

#[derive(Clone, Default, PartialEq)]
pub struct Notice {
    /// So that the same words can come again.
    pub count: u64,
    pub text: String,
    pub is_refusal: bool,
}

/// A snapshot, and what it is of.
pub struct Picture {
    pub name: String,
    pub snapshot: Snapshot,
}

#[derive(Default)]
pub struct Mailbox {
    pub inbox: Mutex<Inbox>,
    /// Ends the run even within a frame.
    pub is_interrupted: AtomicBool,
}

#[derive(Default)]
pub struct Inbox {
    pub status: Status,
    pub picture: Option<Picture>,
    pub times: Vec<PassTimes>,
    /// Pictures that the window has finished with. Dropping one waits for the pipeline's thread.
    pub returned: Vec<Picture>,
    /// What drawing the window takes away from the pipeline.
    pub drawing_cost: Duration,
    pub has_ended: bool,
}
