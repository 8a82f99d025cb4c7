//! One call, checked, in the form in which every device takes it.

use crate::args::{Arranged, Given, InOutBuffer, Updated};
use crate::data::{Array, ArrayView, Conversion, Strided};
use crate::engine::{Carried, HostBlock, blame, natural_dtype, unpack};
use crate::error::{Error, Result};
use crate::plan::{
    self, Action, Geometry, Grid, Kernel, Operand, Params, Resource, Resources, Step, Typing,
    refusal,
};
use crate::source::{GroupUse, Param, Signature, Space};
use crate::task::ParallelTask;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Job<'a> {
    pub grid: Grid,
    /// The length of the last axis.
    pub rows: usize,
    pub granule: usize,
    pub operands: Vec<Operand>,
    pub arrays: Vec<Carried<'a>>,
}

/// Refuses a kernel whose work-items may meet in an atomic.
pub(crate) fn check_kernel(signature: &Signature) -> Result<()> {
    let may_be_atomic =
        |param: &&Param| param.space == Space::Global && param.may_escape && !param.is_const;
    match signature.params.iter().find(may_be_atomic).filter(|_| signature.has_atomics) {
        Some(param) => Err(Error::argument(format!(
            "kernel `{}` can't be split among devices",
            signature.name
        ))
        .at(&param.span, "may be changed by an atomic function")
        .help("each device would count for itself; a `ParallelTask` runs it on one")),
        None => Ok(()),
    }
}

/// A copy on the host of each argument that is on a device.
pub(super) fn mirrors(given: &Arranged) -> Result<Vec<Option<Array>>> {
    given
        .iter()
        .map(|given| {
            given.as_ref().and_then(Given::on_device).map(|(array, _)| array.to_host()).transpose()
        })
        .collect()
}

impl<'a> Job<'a> {
    /// Checks the call as `task`'s device would.
    pub fn new(
        task: &'a ParallelTask,
        grid: &Grid,
        given: &'a Arranged,
        mirrors: &'a [Option<Array>],
    ) -> Result<Job<'a>> {
        let (signature, mut operands, mut arrays) =
            (&task.kernel.signature, Vec::new(), Vec::new());
        for ((given, mirror), param) in given.iter().flatten().zip(mirrors).zip(&signature.params) {
            let (contents, is_output) = match (given, mirror) {
                (given, Some(mirror)) => {
                    (Some(ArrayView::from(mirror)), matches!(given, Given::InOut(_)))
                }
                (Given::Array(view), _) => (Some(view.clone()), false),
                (Given::InOut(InOutBuffer(Updated::Host(view))), _) => (Some(view.as_view()), true),
                _ => (None, true),
            };
            let strided = match (given, &contents) {
                (Given::Operand(operand), _) => {
                    operands.push(operand.clone());
                    continue;
                }
                (Given::Output(output), _) => Strided::dense(
                    output.dtype.clone().unwrap_or_else(|| natural_dtype(param)),
                    output.shape.clone(),
                ),
                (_, view) => {
                    view.as_ref().map_or(Strided::dense(natural_dtype(param), 0.into()), |view| {
                        view.strided.clone()
                    })
                }
            };
            let layout = plan::layout_in_call(param, &strided, is_output)
                .map_err(|why| refusal(signature, param, &why))?;
            arrays.push(Carried { name: &param.name, layout, strided, contents, is_output });
            operands.push(Operand::Implicit);
        }
        let mut job = Job {
            grid: grid.clone(),
            rows: grid.sides().last().copied().unwrap_or(0),
            granule: 1,
            operands,
            arrays,
        };
        let (mut engine, mut resources) = (task.engine.lock(), Resources::default());
        for Carried { name, layout, strided, is_output, .. } in &job.arrays {
            let resource = Resource::with_layout(
                layout.clone(),
                strided.dtype.clone(),
                strided.shape.clone(),
                Typing::Settled,
            );
            resources.define(name, Resource { is_input: !is_output, ..resource });
        }
        if grid.has_offset() {
            return Err(Error::argument("a split launch can't have an offset"));
        }
        let whole = [job.step(&task.kernel, grid.clone())];
        engine.check(&whole, &Params::default(), Some(&resources))?;

        let limits = task.kernel.limits(plan::driver_for(&whole, engine.driver()).0)?;
        let Geometry { axes, local, .. } = Geometry::new(grid, signature, limits)?;
        if signature.group_use == GroupUse::Blind && !grid.has_local() && limits.required.is_none()
        {
            let most = if axes == 1 { 4096 } else { 4 };
            job.granule = 1 << (job.rows / 512).clamp(1, most).ilog2();
        } else {
            // Every device has to form the groups of the undivided launch.
            (job.grid, job.granule) = (job.grid.local(&local[..axes]), local[axes - 1]);
        }
        job.rows *= grid.items().min(1);
        Ok(job)
    }

    fn step(&self, kernel: &Arc<Kernel>, grid: Grid) -> Step {
        Action::Launch { kernel: kernel.clone(), grid, operands: self.operands.clone() }.into()
    }

    pub fn chunk(&self, kernel: &Arc<Kernel>, rows: Range<usize>) -> Step {
        self.step(kernel, self.grid.chunk(rows, self.granule))
    }

    pub fn outputs(&self) -> Vec<&Carried<'a>> {
        self.arrays.iter().filter(|array| array.is_output).collect()
    }

    /// What stands before a source so that, in any chunk, it learns of the undivided launch.
    pub fn preamble(&self) -> String {
        let (axis, rows) = (self.grid.sides().len() - 1, self.rows);
        format!(
            "static inline size_t gpuloom_size(uint d) {{ return d == {axis} ? (size_t){rows} : get_global_size(d); }}
static inline size_t gpuloom_groups(uint d) {{ return d == {axis} ? {rows} / get_local_size(d) : get_num_groups(d); }}
static inline size_t gpuloom_group(uint d) {{ return d == {axis} ? get_global_id(d) / get_local_size(d) : get_group_id(d); }}
#define get_global_size gpuloom_size
#define get_num_groups gpuloom_groups
#define get_group_id gpuloom_group
#define get_global_offset(d) ((size_t)0)
#define get_global_linear_id() ((get_global_id(2) * gpuloom_size(1) + get_global_id(1)) * gpuloom_size(0) + get_global_id(0))\n"
        )
    }

    /// Differs between ranks that were given different calls.
    pub fn fingerprint(&self, kernel: &Kernel) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(
            format!("{} {:?} {:?}", kernel.signature.name, self.grid, self.operands).as_bytes(),
        );
        hasher.update(kernel.unit.text.as_bytes());
        for Carried { strided, contents, is_output, .. } in &self.arrays {
            hasher.update(format!("{strided} {is_output}").as_bytes());
            let Some(view) = contents else { continue };
            // Through a conversion, which leaves out strides and padding.
            let layout = crate::data::Layout::own(view.dtype());
            let (conversion, mut piece) = (Conversion::new(&layout, &view.strided), Vec::new());
            let (total, most) = (conversion.device_bytes(), conversion.piece_bytes(1 << 18));
            for start in (0..total).step_by(most) {
                piece.resize(most.min(total - start), 0);
                conversion.to_device(view.bytes, start, &mut piece).map_err(Error::argument)?;
                hasher.update(&piece);
            }
        }
        Ok(hasher.finalize().to_string())
    }

    /// The outputs as the caller sees them, from their device form.
    pub fn results(&self, signature: &Signature, blocks: Vec<HostBlock>) -> Result<Vec<Array>> {
        let result = |(array, block): (&Carried, HostBlock)| {
            let dense = Strided::dense(array.strided.dtype.clone(), array.strided.shape.clone());
            unpack(block, &array.layout, dense).map_err(|error| about(signature, array, error))
        };
        self.outputs().into_iter().zip(blocks).map(result).collect()
    }
}

/// Says which parameter a transfer's refusal is about.
pub(super) fn about(signature: &Signature, array: &Carried, error: Error) -> Error {
    match signature.params.iter().find(|param| param.name == array.name) {
        Some(param) => blame(error, |why| refusal(signature, param, &format!("but {why}"))),
        None => error,
    }
}

/// Stores each of `results` that belongs to an `InOutBuffer` in it, and returns the others.
pub(super) fn hand_back(given: Arranged, results: Vec<Array>) -> Result<Vec<Array>> {
    let outputs = given
        .into_iter()
        .flatten()
        .filter(|given| matches!(given, Given::Output(_) | Given::InOut(_)));
    let hand = |(given, result): (Given, Array)| match given {
        Given::InOut(InOutBuffer(Updated::Host(mut view))) => {
            result.copy_into(&mut view).map(|()| None)
        }
        Given::InOut(InOutBuffer(Updated::Device(array))) => array.store(&result).map(|()| None),
        _ => Ok(Some(result)),
    };
    outputs.zip(results).filter_map(|pair| hand(pair).transpose()).collect()
}
