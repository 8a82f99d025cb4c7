//! Where checked mode's scans note what they find, and how the host reads it.

use super::link::Link;
use crate::backend::Memory;
use crate::data::Storage;
use crate::error::Result;
use crate::plan::Driver;
use std::sync::Arc;

/// What one scan writes.
type Notes = [u32; 4];

/// For more resources than any driver lets a pass have.
const BYTES: usize = 4096 * size_of::<Notes>();

/// The first place of each kind: bytes into a zone, and a number of records.
pub(super) struct Finding {
    pub before: Option<usize>,
    pub after: Option<usize>,
    pub nan: Option<usize>,
}

impl Finding {
    fn read([before, after, nan, _]: Notes) -> Finding {
        let place = |note: u32| (note != 0).then_some(!note as usize);
        Finding { before: place(before), after: place(after), nan: place(nan) }
    }
}

/// Zeros, between passes.
pub(super) struct Report {
    pub memory: Arc<Memory>,
    /// On CUDA `memory` is these bytes, since a copy takes longer than a small pass and its scan.
    on_host: Option<Storage>,
}

impl Report {
    pub fn new(link: &Link) -> Result<Report> {
        if link.driver != Driver::Cuda {
            let memory = link.allocate(BYTES, &|| "checked mode".into())?;
            return link.zero(&memory, 0, BYTES).map(|()| Report { memory, on_host: None });
        }
        let mut pinned = link.backend().allocate_pinned(BYTES)?;
        pinned.fill(0);
        // SAFETY: the bytes are pinned, and every pass ends with a wait for its scans.
        #[allow(unsafe_code)]
        let memory = unsafe { link.backend().lend(pinned.as_mut_ptr(), BYTES, true)? }.into();
        Ok(Report { memory, on_host: Some(pinned) })
    }

    /// Waits for the queue, and clears the first `count` findings, which it returns.
    pub fn take(&self, link: &Link, count: usize) -> Result<Vec<Finding>> {
        let mut all = vec![Notes::default(); count];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut all);
        if self.on_host.is_none() && count > 0 {
            let read = link.backend().read_now(&self.memory, 0, bytes);
            read.map_err(|error| link.timeline.blame(error))?;
        }
        link.timeline.finish()?;
        if let Some(pinned) = &self.on_host {
            bytes.copy_from_slice(&pinned[..bytes.len()]);
        }
        if bytes.iter().any(|&byte| byte != 0) {
            link.zero(&self.memory, 0, bytes.len()).and_then(|()| link.timeline.finish())?;
        }
        Ok(all.into_iter().map(Finding::read).collect())
    }
}
