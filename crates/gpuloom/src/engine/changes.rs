//! Finds, on the device, which blocks of an output a kernel has changed, so that only those travel.

use super::link::HostBlock;
use super::{Engine, Event};
use crate::backend::Memories;
use crate::data::{ArrayView, DType, Layout, Strided};
use crate::error::Result;
use crate::plan::{Action, Grid, Kernel, Operand, Params, Place, Resource, Step, Typing};
use crate::source::Source;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) const BLOCK_BYTES: usize = 4096;
/// So few unchanged blocks travel with their neighbours, which costs less than a second transfer.
const BRIDGED_BLOCKS: usize = 8;

/// `seen` becomes a copy of `now`, which stays as it is while later chunks run.
const KERNEL: &str = "
kernel void gpuloom_changes(global const void *now, global void *seen, global void *flags, ulong bytes) {
    const ulong start = get_global_id(0) * STRETCH;
    global const uchar *a = (global const uchar *)now + start;
    global uchar *b = (global uchar *)seen + start;
    ulong differs = 0;
    if (start + STRETCH <= bytes) {
        for (int i = 0; i < STRETCH / 8; i++) differs |= ((global const ulong *)a)[i] ^ ((global ulong *)b)[i];
        if (differs) for (int i = 0; i < STRETCH / 8; i++) ((global ulong *)b)[i] = ((global const ulong *)a)[i];
    } else {
        for (int i = 0; start + i < bytes; i++) differs |= a[i] ^ b[i], b[i] = a[i];
    }
    if (differs) ((global uchar *)flags)[start / BLOCK] = 1;
}";

/// An array of a launch that is cut into chunks.
#[derive(Clone)]
pub(crate) struct Carried<'a> {
    pub name: &'a str,
    pub layout: Layout,
    pub strided: Strided,
    /// `None` for zeros.
    pub contents: Option<ArrayView<'a>>,
    pub is_output: bool,
}

impl Carried<'_> {
    pub fn bytes(&self) -> usize {
        self.layout.device_bytes(&self.strided.shape)
    }

    /// Of its copy as it was last seen, and of a flag for each block.
    fn own_names(&self) -> [String; 2] {
        ["seen", "flags"].map(|kind| format!("<{kind}>{}", self.name))
    }
}

impl Engine {
    /// Makes a buffer of the array's name. If it `is_tracked`, its changes can be found.
    pub fn carry(&mut self, array: &Carried, is_tracked: bool) -> Result<()> {
        let Strided { dtype, shape, .. } = array.strided.clone();
        let mut resource =
            Resource::with_layout(array.layout.clone(), dtype, shape, Typing::Settled);
        resource.is_input = !array.is_output;
        self.create(array.name, resource)?;
        if let Some(contents) = array.contents.as_ref().filter(|_| array.bytes() > 0) {
            let send =
                |link: &super::Link, target: &_, _| link.upload(contents, &array.layout, target, 0);
            self.overwrite(self.resources.id(array.name)?, 0..array.bytes(), true, false, &send)?;
        }
        let sizes = [array.bytes(), array.bytes().div_ceil(BLOCK_BYTES)];
        for (name, bytes) in array.own_names().iter().zip(sizes).filter(|_| is_tracked) {
            self.create(name, Resource::new(&DType::BYTE, bytes.into(), Typing::Untyped))?;
        }
        if is_tracked && array.contents.is_some() && array.bytes() > 0 {
            let [from, to] =
                [self.resources.id(array.name)?, self.resources.id(&array.own_names()[0])?];
            let driver = self.bring_to_a_driver(from)?;
            let place = Place::Device(driver);
            self.provide(to, place)?;
            self.links.get(driver)?.copy(
                self.store.get(from, place)?,
                self.store.get(to, place)?,
                0,
                array.bytes(),
            )?;
            self.resources[to].written_at(place);
        }
        Ok(())
    }

    /// Frees all that [`Self::carry`] made; queued work keeps what it uses.
    pub fn drop_carried(&mut self) {
        let names: Vec<_> =
            self.resources.slots().map(|slot| self.resources.name(slot).clone()).collect();
        names.iter().for_each(|name| _ = self.remove(name));
    }

    /// The bytes that a work-item of the search takes.
    fn stretch(&self) -> usize {
        if self.is_cpu() { BLOCK_BYTES } else { 16 }
    }

    pub fn load_change_finder(&self) -> Result<Arc<Kernel>> {
        let source = Source::from(KERNEL)
            .define("STRETCH", self.stretch() as i128)
            .define("BLOCK", BLOCK_BYTES as i128);
        self.toolchain.load(&source)?.find(None).cloned()
    }

    /// Queues the search for what has changed in `outputs` since the last one.
    pub fn find_changes(&mut self, finder: &Arc<Kernel>, outputs: &[&Carried]) -> Result<Event> {
        for array in outputs {
            let ([seen, flags], bytes) = (array.own_names(), array.bytes());
            let names =
                [array.name, &seen, &flags].map(|name| Operand::Viewed(name.into(), DType::BYTE));
            let operands = names.into_iter().chain([Operand::Value(bytes.into())]).collect();
            let grid = Grid::new(bytes.div_ceil(self.stretch()).next_multiple_of(64)).local(64);
            let steps = [
                Action::Fill(flags.into(), 0.into()),
                Action::Launch { kernel: finder.clone(), grid, operands },
            ];
            let launches = self.launches;
            self.run(&steps.map(Step::from)[..2 * bytes.min(1)], &Params::default(), None)?;
            self.launches = launches;
        }
        self.now()
    }

    /// The bytes in which the search, which has ended, found changes.
    pub fn changes(&self, array: &Carried) -> Result<Vec<Range<usize>>> {
        let (mut flags, mut runs) =
            (vec![0u8; array.bytes().div_ceil(BLOCK_BYTES)], Vec::<Range<usize>>::new());
        self.read_aside(&array.own_names()[1], 0, &mut flags, false)?;
        for start in
            (0..flags.len()).filter(|&block| flags[block] != 0).map(|block| block * BLOCK_BYTES)
        {
            let end = array.bytes().min(start + BLOCK_BYTES);
            match runs.last_mut() {
                Some(run) if start - run.end <= BRIDGED_BLOCKS * BLOCK_BYTES => run.end = end,
                _ => runs.push(start..end),
            }
        }
        Ok(runs)
    }

    /// Fills `out` from `offset` on with what the search saw, while later chunks run.
    pub fn read_seen(
        &self,
        array: &Carried,
        offset: usize,
        out: &mut [u8],
        is_pinned: bool,
    ) -> Result<()> {
        self.read_aside(&array.own_names()[0], offset, out, is_pinned)
    }

    fn read_aside(&self, name: &str, offset: usize, out: &mut [u8], is_pinned: bool) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let link = self.side_link(self.driver())?;
        let memory = self.store.get(self.resources.id(name)?, link.place())?;
        if is_pinned {
            link.counts.bytes_to_host.fetch_add(out.len() as u64, Relaxed);
            return link.backend().read_now(memory, offset, out);
        }
        link.download(memory, offset, &Layout::own(&DType::BYTE), &mut out.into())
            .and(link.timeline.finish())
    }

    /// Host memory for a result, with any contents.
    pub fn result_block(&self, bytes: usize) -> Result<HostBlock> {
        match bytes < super::transfer::SMALLEST_POOLED_RESULT {
            true => HostBlock::plain(bytes),
            false => self.links.get(self.driver())?.host_block(bytes),
        }
    }

    /// The reverse of [`Self::read_carried`].
    pub fn write_carried(&mut self, array: &Carried, block: &HostBlock) -> Result<()> {
        self.upload_bytes(array.name, &block.storage[..array.bytes()])
    }

    /// An output that [`Self::carry`] made, as the device has it.
    pub fn read_carried(&mut self, array: &Carried) -> Result<HostBlock> {
        let mut block = self.result_block(array.bytes())?;
        let out = &mut (&mut block.storage[..array.bytes()]).into();
        self.read_into(self.resources.id(array.name)?, 0, &Layout::own(&DType::BYTE), out)
            .map(|()| block)
    }
}
