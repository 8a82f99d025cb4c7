//! The real window, on a display of its own, with a mouse and a keyboard.

use crate::Folder;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

/// Only a broken viewer takes this long.
const PATIENCE: Duration = Duration::from_secs(60);
const SCREEN: (usize, usize) = (1100, 800);

pub type Point = (usize, usize);

struct Running(Option<Child>);

impl Drop for Running {
    fn drop(&mut self) {
        // Xvfb tidies up after a polite signal.
        self.0.iter_mut().for_each(|child| _ = signal(child, "TERM").and_then(|_| child.wait()));
    }
}

fn signal(child: &Child, name: &str) -> std::io::Result<Output> {
    Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).output()
}

pub struct Desk {
    viewer: Running,
    _server: Running,
    display: String,
    frames: tempfile::TempDir,
    pub folder: Folder,
}

impl Desk {
    pub fn open(folder: Folder, line: &str) -> Desk {
        let frames = tempfile::tempdir().unwrap();
        let mut server = Command::new("Xvfb");
        server.args([
            "-displayfd",
            "1",
            "-nolisten",
            "tcp",
            "-noreset",
            "-screen",
            "0",
            &format!("{}x{}x24", SCREEN.0, SCREEN.1),
            "-fbdir",
        ]);
        let server = server.arg(frames.path()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut server = Running(Some(server.expect("the viewer's tests need Xvfb")));
        let output = server.0.as_mut().unwrap().stdout.take().unwrap();
        let display = format!(":{}", BufReader::new(output).lines().next().unwrap().unwrap());
        let mut viewer = folder.command(line);
        viewer
            .env("DISPLAY", &display)
            .env("WINIT_X11_SCALE_FACTOR", "1")
            .env_remove("WAYLAND_DISPLAY");
        let viewer =
            Running(Some(viewer.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()));
        Desk { viewer, _server: server, display, frames, folder }
    }

    /// Runs xdotool's commands.
    pub fn act(&self, line: &str) {
        let done =
            Command::new("xdotool").args(line.split(' ')).env("DISPLAY", &self.display).status();
        assert!(done.expect("the viewer's tests need xdotool").success(), "{line}");
    }

    pub fn click(&self, (x, y): Point) {
        self.act(&format!("mousemove {x} {y} sleep 0.1 click 1 sleep 0.1"));
    }

    pub fn drag(&self, button: u8, from: Point, to: Point) {
        self.act(&format!(
            "mousemove {} {} sleep 0.1 mousedown {button} sleep 0.2",
            from.0, from.1
        ));
        self.act(&format!("mousemove {} {} sleep 0.2 mouseup {button} sleep 0.1", to.0, to.1));
    }

    pub fn press(&self, key: &str) {
        self.act(&format!(
            "search --name gpuloom$ windowfocus --sync sleep 0.1 key {key} sleep 0.1"
        ));
    }

    /// The screen's pixels, row by row.
    pub fn screenshot(&self) -> Screenshot {
        let dump = std::fs::read(self.frames.path().join("Xvfb_screen0")).unwrap();
        Screenshot(
            dump[dump.len() - 4 * SCREEN.0 * SCREEN.1..]
                .chunks(4)
                .map(|pixel| [pixel[2], pixel[1], pixel[0]])
                .collect(),
        )
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Screenshot) -> bool) {
        let started = Instant::now();
        while !holds(&self.screenshot()) {
            if started.elapsed() > PATIENCE {
                let (pixels, path) =
                    (self.screenshot().0, self.frames.path().with_extension("png"));
                image::save_buffer(
                    &path,
                    pixels.as_flattened(),
                    SCREEN.0 as u32,
                    SCREEN.1 as u32,
                    image::ColorType::Rgb8,
                )
                .unwrap();
                panic!("never saw {what}; the screen is in {}", path.display());
            }
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, point: Point, color: [u8; 3]) {
        self.wait_until(&format!("{color:?} at {point:?}"), |screen| screen.at(point) == color);
    }

    pub fn interrupt(&self) {
        signal(self.viewer.0.as_ref().unwrap(), "INT").unwrap();
    }

    pub fn wait_for_exit(&mut self) -> Output {
        self.viewer.0.take().unwrap().wait_with_output().unwrap()
    }

    pub fn quit(&mut self) {
        self.press("ctrl+q");
        crate::expect(self.wait_for_exit(), 0, &[]);
    }
}

pub struct Screenshot(Vec<[u8; 3]>);

impl Screenshot {
    pub fn at(&self, (x, y): Point) -> [u8; 3] {
        self.0[y * SCREEN.0 + x]
    }

    /// Of the pixels to the right of the controls.
    pub fn find(&self, color: [u8; 3]) -> Vec<Point> {
        let points = (0..self.0.len()).map(|index| (index % SCREEN.0, index / SCREEN.0));
        points.filter(|&point| point.0 >= 300 && self.at(point) == color).collect()
    }

    pub fn rows(&self, rows: std::ops::Range<usize>) -> &[[u8; 3]] {
        &self.0[rows.start * SCREEN.0..rows.end * SCREEN.0]
    }
}
