//! Commands in the driver's terms, to be put on a stream or into a graph.

use super::program::Function;
use super::ptx;
use super::status::{Status, failure};
use crate::backend::Memories;
use crate::error::{Error, Result};
use crate::plan::{Argument, Call, Command, Driver, Pattern, Place};
use cudarc::driver::sys::{self, CUresult};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::hash::{Hash, Hasher};
use std::ptr::null_mut;
use std::sync::Arc;

#[derive(Clone)]
pub(super) enum Operation {
    Launch(Launch),
    Memory(MemoryOperation),
}

#[derive(Clone)]
pub(super) struct Launch {
    pub function: Arc<Function>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub starts_early: bool,
    /// In a graph, it waits only for what the launch before it waits for.
    pub overlaps: bool,
    /// Its buffers' addresses, mixed. Launches that differ in them get graphs of their own.
    buffers: u64,
    /// Every parameter's bytes, one after another.
    pub params: SmallVec<u8, 160>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum MemoryOperation {
    Copy { from: Address, to: Address, bytes: usize },
    Fill { to: Address, bytes: usize, pattern: Pattern },
}

/// With the allocation's id, so that a graph is not used for other memory at the same address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Address(pub sys::CUdeviceptr, u64);

const HERE: Place = Place::Device(Driver::Cuda);

pub(super) fn lower(
    command: &Command,
    memories: &dyn Memories,
    out: &mut Vec<Operation>,
) -> Result<()> {
    let address = |(buffer, offset): (_, usize)| {
        memories.get(buffer, HERE).map(|memory| Address((memory.handle + offset) as u64, memory.id))
    };
    out.push(Operation::Memory(match *command {
        Command::Launch(ref call) => return lower_call(call, memories, out),
        Command::Copy { from, to, bytes, .. } => {
            MemoryOperation::Copy { from: address(from)?, to: address(to)?, bytes }
        }
        Command::Fill { buffer, offset, bytes, pattern, .. } => {
            MemoryOperation::Fill { to: address((buffer, offset))?, bytes, pattern }
        }
        _ => return Err(Error::device("CUDA has no images or shaders")),
    }));
    Ok(())
}

fn lower_call(call: &Call, memories: &dyn Memories, out: &mut Vec<Operation>) -> Result<()> {
    let not_loaded = || failure("launch a kernel", CUresult::CUDA_ERROR_NOT_FOUND);
    let function = call.handle::<Arc<Function>>().ok_or_else(not_loaded)?;
    let (mut params, mut buffers, mut shared_bytes) = (SmallVec::<u8, 160>::new(), 0u64, 0usize);
    for (argument, param) in call.arguments().zip(&function.entry.params) {
        match argument {
            Argument::Buffer(buffer, place) => {
                let address = memories.get(buffer, place)?.handle as u64;
                buffers = buffers.rotate_left(17) ^ address;
                params.extend_from_slice_copy(&address.to_ne_bytes());
            }
            Argument::Bytes(bytes) => params.extend_from_slice_copy(bytes),
            Argument::Local { bytes } => {
                let offset = shared_bytes.next_multiple_of(param.local_alignment);
                params.extend_from_slice_copy(&(offset as u64).to_ne_bytes());
                shared_bytes = offset + bytes;
            }
            Argument::Sampler(_) => return Err(not_loaded()),
        }
    }
    let geometry = &call.launch.geometry;
    for part in geometry.parts_within(ptx::MAX_GRID) {
        let mut launch = Launch {
            function: function.clone(),
            grid: [0, 1, 2].map(|axis| part.global[axis].div_ceil(part.local[axis]) as u32),
            block: part.local.map(|side| side as u32),
            shared_bytes: shared_bytes as u32,
            starts_early: function.entry.starts_early(geometry),
            overlaps: call.overlaps && part.offset == geometry.first,
            buffers,
            params: params[..].into(),
        };
        launch.params.extend_from_slice_copy(bytemuck::bytes_of(
            &function.entry.launch_block(geometry, &part),
        ));
        out.push(Operation::Launch(launch));
    }
    Ok(())
}

impl Operation {
    pub fn function(&self) -> Option<&Arc<Function>> {
        match self {
            Operation::Launch(launch) => Some(&launch.function),
            Operation::Memory(_) => None,
        }
    }

    pub fn prints(&self) -> bool {
        self.function().is_some_and(|function| function.entry.prints)
    }

    /// Whether a graph's node for `self` can be made into `other` by changing parameters.
    pub fn is_like(&self, other: &Operation) -> bool {
        match (self, other) {
            (Operation::Launch(a), Operation::Launch(b)) => a.outline() == b.outline(),
            (Operation::Memory(a), Operation::Memory(b)) => a == b,
            _ => false,
        }
    }

    /// Equal for operations that are alike.
    pub fn hash_outline(&self, hasher: &mut impl Hasher) {
        match self {
            Operation::Launch(launch) => launch.outline().hash(hasher),
            Operation::Memory(operation) => operation.hash(hasher),
        }
    }

    /// # Safety
    /// The stream's context is current.
    pub unsafe fn enqueue(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the planner has checked the ranges and the arguments.
        unsafe {
            match *self {
                Operation::Launch(ref launch) => launch.enqueue(stream),
                Operation::Memory(MemoryOperation::Copy { from, to, bytes }) => {
                    sys::cuMemcpyDtoDAsync_v2(to.0, from.0, bytes, stream).during("copy a buffer")
                }
                Operation::Memory(MemoryOperation::Fill { to, bytes, pattern }) => {
                    let word = u32::from_ne_bytes(pattern.word);
                    match pattern.width {
                        4 => sys::cuMemsetD32Async(to.0, word, bytes / 4, stream),
                        2 => sys::cuMemsetD16Async(to.0, word as u16, bytes / 2, stream),
                        _ => sys::cuMemsetD8Async(to.0, word as u8, bytes, stream),
                    }
                    .during("fill a buffer")
                }
            }
        }
    }
}

impl Launch {
    fn outline(&self) -> impl Hash + Eq {
        (
            Arc::as_ptr(&self.function),
            self.grid,
            self.block,
            self.shared_bytes,
            (self.buffers, [self.starts_early, self.overlaps]),
        )
    }

    /// A pointer to each parameter, from which the driver copies it.
    pub fn param_pointers(&self) -> SmallVec<*mut c_void, 16> {
        let mut rest = &self.params[..];
        let mut pointers = SmallVec::new();
        for param in &self.function.entry.params {
            pointers.push(rest.as_ptr().cast_mut().cast());
            rest = &rest[param.bytes..];
        }
        pointers.push(rest.as_ptr().cast_mut().cast());
        pointers
    }

    unsafe fn enqueue(&self, stream: sys::CUstream) -> Result<()> {
        let mut early_start = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let config = sys::CUlaunchConfig {
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes,
            hStream: stream,
            attrs: &mut early_start,
            numAttrs: self.starts_early.into(),
        };
        let (function, mut params) = (self.function.handle.0, self.param_pointers());
        // SAFETY: `ptx::adapt` has checked that the parameters have the sizes of the arguments.
        match unsafe { sys::cuLaunchKernelEx(&config, function, params.as_mut_ptr(), null_mut()) } {
            CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(failure(&format!("launch `{}`", self.function.name), status)),
        }
    }
}
