//! Turns the batches that a loop sends again and again into graphs.

use super::operation::{Launch, MemoryOperation, Operation};
use super::status::{Handle, Status, made};
use crate::error::Result;
use cudarc::driver::sys;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::hash::Hasher;
use std::ptr::{null, null_mut};

/// Shorter batches are quicker on the stream.
const FEWEST_NODES: usize = 3;
const MOST_GRAPHS: usize = 64;

#[derive(Default)]
pub(super) struct Graphs {
    /// By the hash of their outline, most recently used first. A batch that was seen only once has
    /// no graph yet: making one costs as much as several runs.
    known: VecDeque<(u64, Option<Graph>)>,
}

impl Graphs {
    /// Returns false if the batch has no graph, and was not launched.
    ///
    /// # Safety
    /// `context` is current, and `stream` belongs to it.
    pub unsafe fn launch(
        &mut self,
        batch: &[Operation],
        context: sys::CUcontext,
        stream: sys::CUstream,
    ) -> Result<bool> {
        if batch.len() < FEWEST_NODES {
            return Ok(false);
        }
        let mut hasher = rustc_hash::FxHasher::default();
        batch.iter().for_each(|operation| operation.hash_outline(&mut hasher));
        let key = hasher.finish();
        let position = self.known.iter().position(|known| known.0 == key);
        // SAFETY: the caller's promise.
        let graph = unsafe {
            let graph = match position.and_then(|position| self.known.remove(position)) {
                None => None,
                Some((_, Some(graph))) if graph.is_like(batch) => Some(graph.patched(batch)?),
                Some(_) => Some(Graph::new(batch, context)?),
            };
            if let Some(graph) = &graph {
                sys::cuGraphLaunch(graph.executable.0, stream).during("launch a graph")?;
            }
            graph
        };
        let launched = graph.is_some();
        self.known.push_front((key, graph));
        self.known.truncate(MOST_GRAPHS);
        Ok(launched)
    }
}

/// A chain of operations, some of which stand side by side.
struct Graph {
    template: Handle<sys::CUgraph>,
    executable: Handle<sys::CUgraphExec>,
    nodes: Vec<(Handle<sys::CUgraphNode>, Operation)>,
}

impl Graph {
    /// Built node by node: capturing a stream would fail if another thread synchronised meanwhile.
    unsafe fn new(batch: &[Operation], context: sys::CUcontext) -> Result<Graph> {
        const ACTION: &str = "build a graph";
        // SAFETY: every description outlives the call that reads it.
        unsafe {
            let template = made(ACTION, |out| sys::cuGraphCreate(out, 0))?;
            let mut graph =
                Graph { template: Handle(template), executable: Handle(null_mut()), nodes: vec![] };
            // The nodes that the next one comes after, and those that it stands beside.
            let (mut awaited, mut beside) = (Vec::new(), Vec::new());
            for operation in batch {
                if !matches!(operation, Operation::Launch(launch) if launch.overlaps) {
                    awaited = std::mem::take(&mut beside);
                }
                let previous =
                    graph.nodes.last().filter(|_| awaited.len() == 1 && beside.is_empty());
                let starts_early = matches!((previous, operation),
                    (Some((_, Operation::Launch(_))), Operation::Launch(next)) if next.starts_early);
                let (after, count) = match awaited.len() {
                    count @ 1.. if !starts_early => (awaited.as_ptr(), count),
                    _ => (null(), 0),
                };
                let node = made(ACTION, |out| match *operation {
                    Operation::Launch(ref launch) => {
                        let mut pointers = launch.param_pointers();
                        let params = kernel_node(launch, &mut pointers);
                        sys::cuGraphAddKernelNode_v2(out, template, after, count, &params)
                    }
                    Operation::Memory(MemoryOperation::Copy { from, to, bytes }) => {
                        sys::cuGraphAddMemcpyNode(
                            out,
                            template,
                            after,
                            count,
                            &copy_node(from.0, to.0, bytes),
                            context,
                        )
                    }
                    Operation::Memory(MemoryOperation::Fill { to, bytes, pattern }) => {
                        let params = sys::CUDA_MEMSET_NODE_PARAMS {
                            dst: to.0,
                            pitch: bytes,
                            value: u32::from_ne_bytes(pattern.word) >> (32 - 8 * pattern.width),
                            elementSize: pattern.width as u32,
                            width: bytes / pattern.width,
                            height: 1,
                        };
                        sys::cuGraphAddMemsetNode(out, template, after, count, &params, context)
                    }
                })?;
                if let Some((previous, _)) = previous.filter(|_| starts_early) {
                    let edge = sys::CUgraphEdgeData {
                        from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
                        to_port: 0,
                        type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
                            as u8,
                        reserved: [0; 5],
                    };
                    sys::cuGraphAddDependencies_v2(template, &previous.0, &node, &edge, 1)
                        .during(ACTION)?;
                }
                beside.push(node);
                graph.nodes.push((Handle(node), operation.clone()));
            }
            graph.executable.0 =
                made(ACTION, |out| sys::cuGraphInstantiateWithFlags(out, template, 0))?;
            Ok(graph)
        }
    }

    fn is_like(&self, batch: &[Operation]) -> bool {
        self.nodes.len() == batch.len()
            && self.nodes.iter().zip(batch).all(|(node, new)| node.1.is_like(new))
    }

    /// Changes the launches whose parameters differ. Earlier runs of the graph are not affected.
    unsafe fn patched(mut self, batch: &[Operation]) -> Result<Graph> {
        for ((node, old), new) in self.nodes.iter_mut().zip(batch) {
            if let (Operation::Launch(old), Operation::Launch(new)) = (old, new)
                && old.params != new.params
            {
                let mut pointers = new.param_pointers();
                let params = kernel_node(new, &mut pointers);
                // SAFETY: the node is this graph's, and the parameters outlive the call.
                unsafe {
                    sys::cuGraphExecKernelNodeSetParams_v2(self.executable.0, node.0, &params)
                }
                .during("update a graph")?;
                old.params.copy_from_slice(&new.params);
            }
        }
        Ok(self)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: both are ours. The driver frees a running graph once it has finished.
        unsafe {
            if !self.executable.0.is_null() {
                sys::cuGraphExecDestroy(self.executable.0);
            }
            sys::cuGraphDestroy(self.template.0);
        }
    }
}

fn kernel_node(launch: &Launch, pointers: &mut [*mut c_void]) -> sys::CUDA_KERNEL_NODE_PARAMS {
    sys::CUDA_KERNEL_NODE_PARAMS {
        func: launch.function.handle.0,
        gridDimX: launch.grid[0],
        gridDimY: launch.grid[1],
        gridDimZ: launch.grid[2],
        blockDimX: launch.block[0],
        blockDimY: launch.block[1],
        blockDimZ: launch.block[2],
        sharedMemBytes: launch.shared_bytes,
        kernelParams: pointers.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

fn copy_node(from: sys::CUdeviceptr, to: sys::CUdeviceptr, bytes: usize) -> sys::CUDA_MEMCPY3D {
    let mut node = std::mem::MaybeUninit::<sys::CUDA_MEMCPY3D>::zeroed();
    // SAFETY: zero suits every field but the two memory types, which are written first.
    let unused = unsafe {
        (&raw mut (*node.as_mut_ptr()).srcMemoryType)
            .write(sys::CUmemorytype::CU_MEMORYTYPE_DEVICE);
        (&raw mut (*node.as_mut_ptr()).dstMemoryType)
            .write(sys::CUmemorytype::CU_MEMORYTYPE_DEVICE);
        node.assume_init()
    };
    sys::CUDA_MEMCPY3D {
        srcDevice: from,
        dstDevice: to,
        WidthInBytes: bytes,
        Height: 1,
        Depth: 1,
        ..unused
    }
}
