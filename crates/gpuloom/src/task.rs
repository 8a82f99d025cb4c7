//! One kernel, called like a function.

use crate::args::{Args, Arranged, Given, InOutBuffer, Updated};
use crate::data::{Array, Element};
use crate::engine::{DeviceInfo, Engine, KernelInfo, Passed, Program, Stats};
use crate::error::{Error, Result, quoted_list};
use crate::plan::{Grid, Kernel, Operand, refusal};
use crate::source::Source;
use parking_lot::Mutex;
use std::sync::Arc;

/// A compiled kernel that takes host arrays and returns new ones. Threads may share it.
///
/// ```
/// use gpuloom::{OutputBuffer, ParallelTask, args};
///
/// let task = ParallelTask::new(
///     "kernel void scale(global const float *x, float a, global float *y) {
///          y[get_global_id(0)] = a * x[get_global_id(0)];
///      }",
/// )?;
/// let y: Vec<f32> = task.execute(3, args![&[1.0, 2.0, 3.0], 2, OutputBuffer::new(3)])?;
/// assert_eq!(y, [2.0, 4.0, 6.0]);
/// # Ok::<(), gpuloom::Error>(())
/// ```
pub struct ParallelTask {
    pub(crate) engine: Mutex<Engine>,
    program: Program,
    pub(crate) kernel: Arc<Kernel>,
}

/// The choices that [`ParallelTask::new`] leaves at their defaults.
#[derive(Debug, Clone, Default)]
pub struct TaskOptions<'a> {
    /// Needed only if the source has several kernels.
    pub kernel: Option<&'a str>,
    /// `auto`, `gpu`, `cpu`, an index or part of a name, each optionally after `opencl:` or
    /// `cuda:`. Without one, `GPULOOM_DEVICE` decides.
    pub device: Option<&'a str>,
    /// As in [`WorkspaceOptions`](crate::WorkspaceOptions).
    pub checked: bool,
}

impl ParallelTask {
    /// Compiles the one kernel of `source` for the default device.
    pub fn new(source: impl Into<Source>) -> Result<Self> {
        Self::with(source, TaskOptions::default())
    }

    /// Compiles a chosen kernel, or for a chosen device.
    pub fn with(source: impl Into<Source>, options: TaskOptions) -> Result<Self> {
        Self::on(
            Engine::open(options.device)?.checked(options.checked),
            &source.into(),
            options.kernel,
        )
    }

    pub(crate) fn on(mut engine: Engine, source: &Source, kernel: Option<&str>) -> Result<Self> {
        let program = engine.load(source)?;
        let kernel = program.find(kernel)?.clone();
        Ok(Self { engine: Mutex::new(engine), program, kernel })
    }

    /// Runs exactly the work-items of `grid`, and waits for them.
    ///
    /// A plain array is an input, and never changes. The [`OutputBuffer`](crate::OutputBuffer)s
    /// come back in parameter order, as whichever of the [`Outputs`] the caller asks for.
    pub fn execute<R: Outputs>(&self, grid: impl Into<Grid>, args: Args) -> Result<R> {
        let given = self.arrange(args, R::COUNT)?;
        R::take(&mut self.call(grid.into(), given)?.into_iter())
    }

    /// An argument for each parameter, for a call with `wanted` outputs.
    pub(crate) fn arrange<'a>(
        &self,
        args: Args<'a>,
        wanted: Option<usize>,
    ) -> Result<Arranged<'a>> {
        let given = args.by_position(&self.kernel.signature)?;
        self.check_call(&given, wanted).map(|()| given)
    }

    pub(crate) fn call(&self, grid: Grid, given: Arranged) -> Result<Vec<Array>> {
        let (signature, mut engine) = (&self.kernel.signature, self.engine.lock());

        // A device array that can't be used where it is takes part as a copy on the host.
        let on_device: Vec<_> = given.iter().flatten().filter_map(Given::on_device).collect();
        let mut mirrors = Vec::new();
        for (position, param) in signature.params.iter().enumerate() {
            let Some((array, is_updated)) = given[position].as_ref().and_then(Given::on_device)
            else {
                continue;
            };
            let twins = on_device.iter().filter(|other| other.1 && other.0.collides_with(array));
            if is_updated && twins.count() > 1 {
                return Err(refusal(
                    signature,
                    param,
                    "but its array is updated through another parameter too",
                ));
            } else if !engine.takes_in_place(&self.kernel, param, array) {
                mirrors.push((position, array.to_host()?, is_updated.then_some(array)));
            }
        }

        let (mut operands, mut arrays) =
            (Vec::with_capacity(given.len()), Vec::with_capacity(given.len()));
        let mut stand_ins = mirrors.iter_mut().peekable();
        for (position, (given, param)) in
            given.into_iter().flatten().zip(&signature.params).enumerate()
        {
            let given = match stand_ins.next_if(|mirror| mirror.0 == position) {
                Some((_, mirror, Some(_))) => Given::InOut(InOutBuffer::new(mirror)),
                Some((_, mirror, None)) => Given::Array((&*mirror).into()),
                None => given,
            };
            let passed = match given.suited_to(param) {
                Given::Array(view) => Passed::In(view),
                Given::OnDevice(array) => {
                    let is_updated_too =
                        on_device.iter().any(|other| other.1 && other.0.may_overlap(array));
                    Passed::Resident { array, is_copied: param.may_write || is_updated_too }
                }
                Given::InOut(InOutBuffer(Updated::Host(view))) => Passed::InOut(view),
                Given::InOut(InOutBuffer(Updated::Device(array))) => {
                    Passed::Resident { array, is_copied: false }
                }
                Given::Output(output) => Passed::Out(output.shape, output.dtype),
                Given::Operand(operand) => {
                    operands.push(operand);
                    continue;
                }
            };
            arrays.push((position, passed));
            operands.push(Operand::Implicit);
        }
        let outputs = engine.call(&self.kernel, grid, operands, arrays)?;
        for (_, mirror, updated) in &mirrors {
            updated.iter().try_for_each(|array| array.store(mirror))?;
        }
        Ok(outputs)
    }

    /// Refuses a call that lacks an argument, or that doesn't give `wanted` outputs.
    fn check_call(&self, given: &[Option<Given>], wanted: Option<usize>) -> Result<()> {
        let signature = &self.kernel.signature;
        let refuse = |why: String| {
            Err(Error::argument(format!("kernel `{}` {why}", signature.name))
                .at(&signature.span, ""))
        };
        let each = || given.iter().zip(&signature.params);
        let missing: Vec<_> =
            each().filter(|(given, _)| given.is_none()).map(|(_, param)| &param.name).collect();
        let outputs = given.iter().filter(|given| matches!(given, Some(Given::Output(_)))).count();
        let has_effect = outputs > 0
            || signature.prints
            || given.iter().any(|g| matches!(g, Some(Given::InOut(_))));
        for (given, param) in each() {
            if let Some(Given::Operand(Operand::Named(name) | Operand::Viewed(name, _))) = given {
                return Err(refusal(signature, param, &format!("given the text `{name}`")));
            }
        }
        match wanted {
            _ if !missing.is_empty() => {
                refuse(format!("has no argument for {}", quoted_list(missing)))
            }
            _ if !has_effect => refuse(
                "is given no output, so the call would have no effect".into(),
            )
            .map_err(|error| {
                error
                    .help("pass an `OutputBuffer`, or an `InOutBuffer` to update an array in place")
            }),
            Some(wanted) if wanted != outputs => {
                refuse(format!("is given {outputs} outputs, but the result's type holds {wanted}"))
            }
            _ => Ok(()),
        }
    }

    /// The kernel's name and parameters.
    pub fn kernel(&self) -> KernelInfo<'_> {
        KernelInfo::of(&self.kernel)
    }

    /// The program that the kernel is in.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The device that it runs on.
    pub fn device(&self) -> Result<DeviceInfo> {
        self.engine.lock().device()
    }

    /// Totals over every call so far.
    pub fn stats(&self) -> Stats {
        self.engine.lock().stats()
    }
}

impl std::fmt::Debug for ParallelTask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ParallelTask({})", self.kernel.signature.name)
    }
}

/// What [`ParallelTask::execute`] can return: `()`, an [`Array`] (which is never copied), a
/// `Vec` of elements, a tuple of those, or a `Vec<Array>` of any length.
pub trait Outputs: Sized {
    /// How many outputs it holds, if that is fixed.
    const COUNT: Option<usize>;

    /// Takes its outputs from the front of `outputs`.
    fn take(outputs: &mut std::vec::IntoIter<Array>) -> Result<Self>;
}

impl Outputs for Array {
    const COUNT: Option<usize> = Some(1);

    fn take(outputs: &mut std::vec::IntoIter<Array>) -> Result<Self> {
        outputs.next().ok_or_else(|| Error::argument("the call has too few outputs"))
    }
}

impl Outputs for Vec<Array> {
    const COUNT: Option<usize> = None;

    fn take(outputs: &mut std::vec::IntoIter<Array>) -> Result<Self> {
        Ok(outputs.collect())
    }
}

impl<T: Element> Outputs for Vec<T> {
    const COUNT: Option<usize> = Some(1);

    fn take(outputs: &mut std::vec::IntoIter<Array>) -> Result<Self> {
        Array::take(outputs)?.to_vec()
    }
}

macro_rules! tuples {
    ($($count:literal: ($($part:ident),*))*) => {$(
        impl<$($part: Outputs),*> Outputs for ($($part,)*) {
            const COUNT: Option<usize> = Some($count);

            fn take(_outputs: &mut std::vec::IntoIter<Array>) -> Result<Self> {
                Ok(($($part::take(_outputs)?,)*))
            }
        }
    )*};
}

tuples!(0: () 2: (A, B) 3: (A, B, C) 4: (A, B, C, D));
