//! One launch on the caller's arrays, from upload to result.
//!
//! Where the device can work on host memory at full speed, nothing is copied that doesn't have
//! to be: on a CPU or an integrated GPU, and for a small job on CUDA, where each copy would take
//! longer than the kernel.

use super::link::{HostBlock, Link};
use super::store::Backing;
use super::transfer::{SMALLEST_POOLED_RESULT, blame};
use super::{DeviceArray, Engine};
use crate::backend::Memories;
use crate::data::{
    Array, ArrayView, ArrayViewMut, Conversion, DType, Layout, Scalar, Shape, Strided, threads,
};
use crate::error::{Faults, Result};
use crate::plan::{
    self, Action, BufferId, Driver, Grid, Kernel, Operand, Params, Resource, Step, Typing, refusal,
};
use crate::source::{Param, ParamKind, Texel};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The most that a GPU kernel reaches across the bus, in bytes and in work-items.
const MOST_BYTES_IN_PLACE: usize = 1 << 20;
const MOST_ITEMS_IN_PLACE: usize = 64 << 10;

/// An array for one pointer or image parameter.
pub(crate) enum Passed<'a> {
    In(ArrayView<'a>),
    InOut(ArrayViewMut<'a>),
    Out(Shape, Option<DType>),
    /// One for which [`Engine::takes_in_place`] holds. `is_copied` hides the kernel's writes.
    Resident {
        array: &'a DeviceArray,
        is_copied: bool,
    },
}

/// An array on its way through a call.
struct Traveller<'a, 'k> {
    passed: Passed<'a>,
    param: &'k Param,
    strided: Strided,
    buffer: BufferId,
    /// Another array may yet be refused on its way back, so the caller's can't be written early.
    must_wait: bool,
    /// Where in host memory the kernel finds it, if it does.
    lent: Option<Lent>,
}

enum Lent {
    /// The caller's own array.
    Itself,
    /// A converted copy, or zeros.
    Block(HostBlock),
}

impl Engine {
    /// Whether `kernel` can work on `array` where it is.
    pub fn takes_in_place(&self, kernel: &Kernel, param: &Param, array: &DeviceArray) -> bool {
        let driver = if kernel.why_not_cuda().is_some() { Driver::OpenCl } else { self.driver() };
        let is_aligned = array
            .cuda_address()
            .is_none_or(|(_, address)| address.is_multiple_of(alignment(param)));
        matches!(param.kind, ParamKind::Pointer(_))
            && is_aligned
            && plan::layout_for(param, array.dtype(), array.shape())
                .is_ok_and(|layout| self.can_reach(array, driver, &layout))
    }

    /// `operands` has [`Operand::Implicit`] at the positions of `arrays`. Returns the outputs.
    pub fn call(
        &mut self,
        kernel: &Arc<Kernel>,
        grid: Grid,
        operands: Vec<Operand>,
        arrays: Vec<(usize, Passed)>,
    ) -> Result<Vec<Array>> {
        let (signature, items) = (&kernel.signature, grid.items());
        let (mut travellers, mut faults) = (SmallVec::<Traveller, 4>::new(), Faults::default());
        for (position, passed) in arrays {
            let param = &signature.params[position];
            let admitted = self.admit(param, passed).map_err(|why| refusal(signature, param, &why));
            travellers.extend(faults.keep(admitted));
        }
        faults.finish()?;
        let may_refuse = |t: &Traveller| {
            !matches!(t.passed, Passed::In(_))
                && self.resources[t.buffer].layout.can_refuse_download()
        };
        // Guard zones lie around the engine's own memory only.
        let is_watched = self.links.is_watched();
        let must_wait = is_watched || travellers.iter().any(may_refuse);
        travellers.iter_mut().for_each(|t| t.must_wait = must_wait && t.param.may_write);
        let step = Step::from(Action::Launch { kernel: kernel.clone(), grid, operands });
        let (plan, driver) = self.bind(&[step], &Params::default())?;

        let total = travellers
            .iter()
            .fold(0, |sum: usize, t| sum.saturating_add(self.resources[t.buffer].device_bytes()));
        let is_small =
            signature.is_straight && total <= MOST_BYTES_IN_PLACE && items <= MOST_ITEMS_IN_PLACE;
        let is_shared = self.links.get(driver)?.backend().shares_host_memory();
        let in_place = !is_watched && (is_shared || driver == Driver::Cuda && is_small);
        let reword =
            |param, error| blame(error, |why| refusal(signature, param, &format!("but {why}")));

        let ran = (travellers.iter_mut())
            .try_for_each(|t| {
                self.send(t, driver, in_place).map_err(|error| reword(t.param, error))
            })
            .and_then(|()| self.run_plan(plan, driver, None, None))
            .and_then(|_| travellers.iter_mut().try_for_each(|t| self.recall(t, driver)))
            .and_then(|()| match is_shared && is_small {
                true => self.links.get(driver)?.timeline.now().wait_briefly(),
                false => Ok(()),
            });
        // Lent memory must be left alone until the queue has finished, whatever went wrong.
        let has_loans = travellers.iter().any(|t| t.lent.is_some());
        let waited =
            if has_loans || ran.is_err() || travellers.is_empty() { self.finish() } else { Ok(()) };
        let outputs = ran.and(waited).and_then(|()| self.collect(&mut travellers, &reword));
        let outputs = outputs
            .and_then(|outputs| self.update_residents(&travellers, driver).map(|()| outputs));
        travellers.iter().for_each(|t| self.store.clear(t.buffer, &self.links));
        outputs
    }

    /// Checks an array against its parameter, and makes a buffer of the parameter's name for it.
    fn admit<'a, 'k>(
        &mut self,
        param: &'k Param,
        passed: Passed<'a>,
    ) -> Result<Traveller<'a, 'k>, String> {
        let strided = match &passed {
            Passed::In(view) => view.strided.clone(),
            Passed::InOut(view) => view.strided.clone(),
            Passed::Resident { array, .. } => array.strided.clone(),
            Passed::Out(shape, dtype) => {
                Strided::dense(dtype.clone().unwrap_or_else(|| natural_dtype(param)), shape.clone())
            }
        };
        let is_input = matches!(passed, Passed::In(_));
        let layout = plan::layout_in_call(param, &strided, !is_input)?;
        let (dtype, shape) = (strided.dtype.clone(), strided.shape.clone());
        let mut resource = Resource::with_layout(layout, dtype, shape, Typing::Settled);
        resource.is_input = is_input;
        if let ParamKind::Pointer(pointee) = &param.kind {
            resource.accepted = pointee.clone();
        }
        Ok(Traveller {
            passed,
            param,
            strided,
            buffer: self.define(&param.name, resource),
            must_wait: false,
            lent: None,
        })
    }

    fn send(&mut self, traveller: &mut Traveller, driver: Driver, in_place: bool) -> Result<()> {
        let (link, buffer) = (self.links.get(driver)?, traveller.buffer);
        let (place, bytes) = (link.place(), self.resources[buffer].device_bytes());
        if let Passed::Resident { array, is_copied } = traveller.passed {
            if is_copied || traveller.must_wait {
                self.provide(buffer, place)?;
                self.links.get(driver)?.copy(
                    &array.memory,
                    self.store.get(buffer, place)?,
                    0,
                    bytes,
                )?;
            } else {
                self.store.add(buffer, place, Backing::Unpooled(array.memory.clone()));
            }
            self.resources[buffer].written_at(place);
            return Ok(());
        }
        let fits = (1..=link.backend().largest_buffer()).contains(&bytes);
        if in_place && fits && matches!(traveller.param.kind, ParamKind::Pointer(_)) {
            traveller.lent = traveller.find_host_memory(link, &self.resources[buffer].layout)?;
        }
        let may_write = traveller.param.may_write;
        if let Some(start) = traveller.lent_address() {
            // SAFETY: `find_host_memory` chose memory that the backend can use, and `call` keeps
            // it, untouched, until the queue has finished.
            #[allow(unsafe_code)]
            let memory = unsafe { link.backend().lend(start, bytes, may_write)? };
            self.store.add(buffer, place, Backing::Unpooled(memory.into()));
        } else if let Some(view) = traveller.passed.contents() {
            self.provide(buffer, place)?;
            let layout = &self.resources[buffer].layout;
            self.links.get(driver)?.upload(&view, layout, self.store.get(buffer, place)?, 0)?;
        } else {
            return Ok(());
        }
        self.resources[buffer].written_at(place);
        Ok(())
    }

    fn recall(&mut self, traveller: &mut Traveller, driver: Driver) -> Result<()> {
        let returns = traveller.param.may_write && !matches!(traveller.passed, Passed::In(_));
        let Some(start) = traveller.lent_address().filter(|_| returns) else { return Ok(()) };
        let link = self.links.get(driver)?;
        let memory = self.store.get(traveller.buffer, link.place())?;
        link.counts.bytes_to_host.fetch_add(memory.bytes as u64, Relaxed);
        // SAFETY: `send` lent this memory from this address.
        #[allow(unsafe_code)]
        unsafe {
            link.backend().recall(memory, start)
        }
    }

    fn update_residents(&self, travellers: &[Traveller], driver: Driver) -> Result<()> {
        for traveller in travellers.iter().filter(|traveller| traveller.must_wait) {
            if let Passed::Resident { array, is_copied: false } = traveller.passed {
                let link = self.links.get(driver)?;
                let updated = self.store.get(traveller.buffer, link.place())?;
                link.copy(updated, &array.memory, 0, array.strided.nbytes())?;
                link.timeline.finish()?;
            }
        }
        Ok(())
    }

    /// All that can be refused is read before the first of the caller's arrays is changed.
    fn collect<'k>(
        &mut self,
        travellers: &mut [Traveller<'_, 'k>],
        reword: &dyn Fn(&'k Param, crate::Error) -> crate::Error,
    ) -> Result<Vec<Array>> {
        let (mut outputs, mut updates) = (Vec::new(), SmallVec::<_, 2>::new());
        for Traveller { passed, param, strided, buffer, lent, .. } in travellers {
            let layout = self.resources[*buffer].layout.clone();
            let mut read = |layout: &Layout, strided: Strided, lent: Option<Lent>| match lent {
                Some(Lent::Block(block)) => unpack(block, layout, strided),
                _ => self.read_as(*buffer, 0, layout, strided),
            };
            match passed {
                Passed::In(_) | Passed::Resident { .. } => {}
                Passed::InOut(_) if matches!(lent, Some(Lent::Itself)) => {}
                Passed::Out(..) => outputs.push(
                    read(&layout, strided.clone(), lent.take()).map_err(|e| reword(param, e))?,
                ),
                Passed::InOut(view) => {
                    if layout.can_refuse_download() {
                        let dense = Strided::dense(strided.dtype.clone(), strided.shape.clone());
                        let draft =
                            read(&layout, dense, lent.take()).map_err(|e| reword(param, e))?;
                        updates.push((view, *buffer, layout, Some(draft), None));
                    } else {
                        updates.push((view, *buffer, layout, None, lent.take()));
                    }
                }
            }
        }
        let has_waited = !outputs.is_empty() || !updates.is_empty();
        for (view, buffer, layout, draft, lent) in updates {
            match (draft, lent) {
                (Some(draft), _) => draft.copy_into(view)?,
                (_, Some(Lent::Block(block))) => Conversion::new(&layout, &view.strided)
                    .to_host_threaded(&block.storage, view.bytes)
                    .map_err(crate::Error::argument)?,
                _ => self.read_into(buffer, 0, &layout, view)?,
            }
        }
        if has_waited { Ok(outputs) } else { self.finish().map(|()| outputs) }
    }
}

impl Passed<'_> {
    fn contents(&self) -> Option<ArrayView<'_>> {
        match self {
            Passed::In(view) => Some(view.clone()),
            Passed::InOut(view) => Some(view.as_view()),
            Passed::Out(..) | Passed::Resident { .. } => None,
        }
    }
}

impl Traveller<'_, '_> {
    fn find_host_memory(&self, link: &Link, layout: &Layout) -> Result<Option<Lent>> {
        let is_shared = link.backend().shares_host_memory();
        let conversion = Conversion::new(layout, &self.strided);
        let (contents, bytes) = (self.passed.contents(), conversion.device_bytes());
        // A kernel may overwrite padding, where the caller may have fields that are not in this view.
        let must_hide_writes = self.must_wait
            || self.param.may_write
                && (matches!(self.passed, Passed::In(_)) || layout.has_padding());
        if let (Some(view), Some(range)) = (&contents, conversion.verbatim())
            && is_shared
            && !must_hide_writes
            && view.bytes[range].as_ptr().addr().is_multiple_of(alignment(self.param))
        {
            return Ok(Some(Lent::Itself));
        }
        let mut block = match is_shared && bytes < SMALLEST_POOLED_RESULT {
            true => HostBlock::plain(bytes)?,
            false => link.host_block(bytes)?,
        };
        let target = &mut block.storage[..bytes];
        match contents {
            _ if !is_shared && !block.is_pinned => return Ok(None),
            Some(view) => {
                conversion
                    .to_device_threaded(view.bytes, 0, target)
                    .map_err(crate::Error::argument)?;
                link.counts.bytes_to_device.fetch_add(bytes as u64, Relaxed);
            }
            None if block.is_zero => {}
            None => threads::zero(target),
        }
        Ok(Some(Lent::Block(block)))
    }

    fn lent_address(&mut self) -> Option<*mut u8> {
        let origin = self.strided.origin;
        match (self.lent.as_mut()?, &mut self.passed) {
            (Lent::Block(block), _) => Some(block.storage.as_mut_ptr()),
            // The kernel doesn't write through this one.
            (Lent::Itself, Passed::In(view)) => Some(view.bytes[origin..].as_ptr().cast_mut()),
            (Lent::Itself, Passed::InOut(view)) => Some(view.bytes[origin..].as_mut_ptr()),
            (Lent::Itself, _) => None,
        }
    }
}

/// What the compiler may assume of a pointer. One that the kernel does more with than read it
/// element by element may be cast to a vector, as it could be if a driver had allocated it.
fn alignment(param: &Param) -> usize {
    match &param.kind {
        ParamKind::Pointer(Some(pointee)) if !param.may_escape => {
            1 << pointee.size().trailing_zeros().min(7)
        }
        _ => 128,
    }
}

/// The array that a kernel left in `block`: the block itself, if that suits.
pub(crate) fn unpack(block: HostBlock, layout: &Layout, strided: Strided) -> Result<Array> {
    let is_scarce = block.is_pinned && strided.nbytes() < SMALLEST_POOLED_RESULT;
    if layout.is_verbatim_for(&strided.dtype) && !is_scarce {
        return Ok(Array { storage: block.storage, strided });
    }
    let conversion = Conversion::new(layout, &strided);
    let mut array = Array::zeros(strided.shape.clone(), strided.dtype.clone())?;
    conversion
        .to_host_threaded(&block.storage, array.as_bytes_mut())
        .map_err(crate::Error::argument)?;
    Ok(array)
}

/// The type of an output for which none was given.
pub(crate) fn natural_dtype(param: &Param) -> DType {
    match &param.kind {
        ParamKind::Pointer(Some(DType::Vector(scalar, _))) => DType::Scalar(*scalar),
        ParamKind::Pointer(Some(pointee)) => pointee.for_host(),
        ParamKind::Image(image) => DType::Scalar(match image.texel {
            Some(Texel::Signed) => Scalar::I32,
            Some(Texel::Unsigned) => Scalar::U32,
            _ => Scalar::F32,
        }),
        _ => DType::BYTE,
    }
}
