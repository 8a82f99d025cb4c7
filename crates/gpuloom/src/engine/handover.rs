//! Carries a buffer from one driver to another: on the device where the drivers prove that they
//! can, and else through the host.

use super::link::{Link, Links};
use crate::backend::{Backend, Memory, Way, gl};
use crate::data::{ArrayView, ArrayViewMut, DType, Layout, Strided};
use crate::error::{Error, Result};
use crate::plan::Driver;
use std::sync::atomic::Ordering::Relaxed;

const TRIAL_BYTES: usize = 4096;

impl Links {
    pub fn hand_over(
        &self,
        from: (Driver, &Memory),
        to: (Driver, &Memory),
        bytes: usize,
    ) -> Result<()> {
        let (source, target) = (self.get(from.0)?, self.get(to.0)?);
        let (link, own, shared, way) = match (from.0, to.0) {
            (Driver::OpenGl, _) => (target, to.1, from.1, Way::FromGl),
            (_, Driver::OpenGl) => (source, from.1, to.1, Way::ToGl),
            _ => return through_host((source, from.1), (target, to.1), bytes),
        };
        if self.why_not_shared(link.driver)?.is_some() {
            return through_host((source, from.1), (target, to.1), bytes);
        }
        let copy = || gl::exchange((link.driver, link.backend()), own, shared, way, bytes);
        let copied = link.transfer("(hand-over)", bytes, copy);
        [source, target].iter().for_each(|link| _ = link.timeline.advance(1));
        copied
    }

    /// Why buffers go through the host between `driver` and OpenGL, if they do.
    pub fn why_not_shared(&self, driver: Driver) -> Result<Option<&str>> {
        let (link, gl) = (self.get(driver)?, self.get(Driver::OpenGl)?);
        let attempt = || {
            if driver == Driver::OpenCl {
                self.device.opencl()?.check_gl_sharing(
                    self.graphics.as_ref().and_then(gl::Graphics::lasting_handles),
                )?;
            }
            try_sharing(driver, link.backend(), gl.backend())
        };
        let why = link.why_not_shared.get_or_init(|| match is_sharing_allowed() {
            true => attempt().err().map(|why| why.to_string()),
            false => Some("GPULOOM_GL_SHARING is 0".into()),
        });
        Ok(why.as_deref())
    }
}

pub(super) fn is_sharing_allowed() -> bool {
    std::env::var_os("GPULOOM_GL_SHARING").is_none_or(|value| value != "0")
}

/// Drivers advertise sharing that they then refuse, so it counts only once bytes have crossed in
/// both directions.
fn try_sharing(driver: Driver, own: &dyn Backend, gl: &dyn Backend) -> Result<()> {
    let allocate = |backend: &dyn Backend| {
        backend.allocate(TRIAL_BYTES)?.ok_or_else(|| Error::device("the device is full"))
    };
    let (ours, theirs) = ((own, &allocate(own)?), (gl, &allocate(gl)?));
    for (way, source, target, step) in
        [(Way::ToGl, ours, theirs, 3), (Way::FromGl, theirs, ours, 5)]
    {
        let sent: Vec<u8> = (0..TRIAL_BYTES).map(|i| (i * step % 251) as u8).collect();
        let mut received = vec![0; TRIAL_BYTES];
        source.0.write_now(source.1, 0, &sent)?;
        gl::exchange((driver, own), ours.1, theirs.1, way, TRIAL_BYTES)?;
        target.0.read_now(target.1, 0, &mut received)?;
        if received != sent {
            return Err(Error::device(format!(
                "a trial copy between {driver} and OpenGL changed its bytes"
            )));
        }
    }
    Ok(())
}

/// With one copy if either device's memory is the host's own.
pub(super) fn through_host(
    from: (&Link, &Memory),
    to: (&Link, &Memory),
    bytes: usize,
) -> Result<()> {
    let ((source, from), (target, to), layout) = (from, to, Layout::own(&DType::BYTE));
    if source.backend().shares_host_memory() {
        source.backend().map(from, 0..bytes, false, &mut |held| {
            target.upload(&(&*held).into(), &layout, to, 0)
        })?;
        source.counts.bytes_to_host.fetch_add(bytes as u64, Relaxed);
    } else if target.backend().shares_host_memory() {
        target.backend().map(to, 0..bytes, true, &mut |held| {
            source.download(from, 0, &layout, &mut ArrayViewMut::from(held))
        })?;
        target.counts.bytes_to_device.fetch_add(bytes as u64, Relaxed);
    } else {
        let through =
            source.download_new(from, 0, &layout, Strided::dense(DType::BYTE, bytes.into()))?;
        target.upload(&ArrayView::from(&through), &layout, to, 0)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
