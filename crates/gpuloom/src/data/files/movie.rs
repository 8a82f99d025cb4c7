//! Encodes frames as a `.gif`, or through ffmpeg as an `.mp4`.

use super::draft::Draft;
use super::{Format, picture};
use crate::data::{Array, DType, Shape};
use image::codecs::gif::{GifEncoder, Repeat};
use image::{Delay, DynamicImage, Frame, RgbImage};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// The shortest delay that browsers honour.
const GIF_MILLISECONDS: u32 = 20;
/// From 1 to 30; a palette is made from one pixel in this many.
const GIF_SPEED: i32 = 10;

/// An error among them ends a recording that is to be thrown away.
type Frames<'a> = &'a mut dyn Iterator<Item = io::Result<Array>>;

pub(super) struct Film {
    /// Before the draft, so that it has ended when that is removed. `None` for a `.gif`.
    ffmpeg: Option<Ffmpeg>,
    draft: Draft,
    size: (u32, u32),
}

impl Film {
    pub fn open(path: &Path, shape: &Shape, dtype: &DType) -> io::Result<Film> {
        let Ok(format @ (Format::Gif | Format::Mp4)) = Format::of(path) else {
            return Err(io::Error::other("a recording's name ends in .gif or .mp4, or holds %04d"));
        };
        let (size, draft) = (format.picture_size(shape, dtype)?, Draft::beside(path)?);
        let ffmpeg =
            matches!(format, Format::Mp4).then(|| Ffmpeg::start(&draft, size)).transpose()?;
        Ok(Film { ffmpeg, draft, size })
    }

    pub fn write(self, frames: Frames) -> io::Result<()> {
        let mut frames = frames.peekable();
        frames.peek().ok_or_else(|| io::Error::other("there are no frames"))?;
        match self.ffmpeg {
            Some(ffmpeg) => ffmpeg.write(&mut frames),
            None => write_gif(&self.draft, self.size, &mut frames),
        }?;
        self.draft.publish()
    }
}

fn write_gif(draft: &Draft, (width, height): (u32, u32), frames: Frames) -> io::Result<()> {
    let mut out = draft.writer();
    let mut encoder = GifEncoder::new_with_speed(&mut out, GIF_SPEED);
    encoder.set_repeat(Repeat::Infinite).map_err(io::Error::other)?;
    for frame in frames {
        let pixels = RgbImage::from_raw(width, height, picture::opaque_bytes(&frame?)?);
        let pixels = DynamicImage::from(pixels.ok_or(io::ErrorKind::InvalidInput)?).into_rgba8();
        let delay = Delay::from_numer_denom_ms(GIF_MILLISECONDS, 1);
        encoder.encode_frame(Frame::from_parts(pixels, 0, 0, delay)).map_err(io::Error::other)?;
    }
    drop(encoder);
    out.flush()
}

struct Ffmpeg {
    child: Child,
    log: File,
}

impl Ffmpeg {
    fn start(draft: &Draft, (width, height): (u32, u32)) -> io::Result<Ffmpeg> {
        let (log, mut target) = (tempfile::tempfile()?, OsString::from("file:"));
        target.push(draft.file.path());
        // Players need even sides, so an odd one gets a copy of its last row or column.
        let (right, bottom) = (width % 2, height % 2);
        let filters = format!(
            "pad={}:{},fillborders=right={right}:bottom={bottom},scale=out_color_matrix=bt709",
            width + right,
            height + bottom
        );
        let mut command = Command::new("ffmpeg");
        command
            .args("-y -loglevel error -f rawvideo -pix_fmt rgb24 -framerate 60".split(' '))
            .args(["-video_size", &format!("{width}x{height}"), "-i", "-", "-vf", &filters])
            .args("-pix_fmt yuv420p -colorspace bt709 -crf 18 -preset veryfast".split(' '))
            .args("-movflags +faststart -f mp4".split(' '))
            .arg(target)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log.try_clone()?);
        // Ctrl-C is ours to handle.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let child = command.spawn().map_err(|cause| {
            io::Error::other(format!(
                "ffmpeg doesn't start ({cause}); on Debian or Ubuntu: sudo apt-get install ffmpeg"
            ))
        })?;
        Ok(Ffmpeg { child, log })
    }

    fn write(mut self, frames: Frames) -> io::Result<()> {
        let mut pipe = self.child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        for frame in frames {
            // If ffmpeg has ended, its status says more.
            if pipe.write_all(&picture::opaque_bytes(&frame?)?).is_err() {
                break;
            }
        }
        drop(pipe);
        if self.child.wait()?.success() {
            return Ok(());
        }
        let mut log = Vec::new();
        self.log.rewind().and_then(|()| self.log.read_to_end(&mut log))?;
        Err(io::Error::other(format!("ffmpeg failed: {}", String::from_utf8_lossy(&log).trim())))
    }
}

impl Drop for Ffmpeg {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
