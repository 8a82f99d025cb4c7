//! One kernel, called like a function.

use crate::args::{Args, Given};
use crate::data::{Array, Element};
use crate::engine::{DeviceInfo, Engine, KernelInfo, Passed, Program, Stats};
use crate::error::{Error, Result};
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
    engine: Mutex<Engine>,
    program: Program,
    kernel: Arc<Kernel>,
}

/// The choices that [`ParallelTask::new`] leaves at their defaults.
#[derive(Debug, Clone, Default)]
pub struct TaskOptions<'a> {
    /// Needed only if the source has several kernels.
    pub kernel: Option<&'a str>,
    /// `auto`, `gpu`, `cpu`, an index or part of a name, each optionally after `opencl:` or
    /// `cuda:`. Without one, `GPULOOM_DEVICE` decides.
    pub device: Option<&'a str>,
}

impl ParallelTask {
    /// Compiles the one kernel of `source` for the default device.
    pub fn new(source: impl Into<Source>) -> Result<Self> {
        Self::with(source, TaskOptions::default())
    }

    /// Compiles a chosen kernel, or for a chosen device.
    pub fn with(source: impl Into<Source>, options: TaskOptions) -> Result<Self> {
        let mut engine = Engine::open(options.device)?;
        let program = engine.load(&source.into())?;
        let kernel = program.find(options.kernel)?.clone();
        Ok(Self { engine: Mutex::new(engine), program, kernel })
    }

    /// Runs exactly the work-items of `grid`, and waits for them.
    ///
    /// A plain array is an input, and never changes. The [`OutputBuffer`](crate::OutputBuffer)s
    /// come back in parameter order, as whichever of the [`Outputs`] the caller asks for.
    pub fn execute<R: Outputs>(&self, grid: impl Into<Grid>, args: Args) -> Result<R> {
        let signature = &self.kernel.signature;
        let mut operands = Vec::with_capacity(signature.params.len());
        let (mut arrays, mut missing) = (Vec::with_capacity(operands.capacity()), Vec::new());
        for (position, (given, param)) in
            args.by_position(signature)?.into_iter().zip(&signature.params).enumerate()
        {
            let passed = match given.map(|given| given.suited_to(param)) {
                Some(Given::Array(view)) => Passed::In(view),
                Some(Given::InOut(array)) => Passed::InOut(array.0),
                Some(Given::Output(output)) => Passed::Out(output.shape, output.dtype),
                Some(Given::Operand(Operand::Named(name) | Operand::Viewed(name, _))) => {
                    return Err(refusal(signature, param, &format!("given the name `{name}`")));
                }
                Some(Given::Operand(operand)) => {
                    operands.push(operand);
                    continue;
                }
                None => {
                    missing.push(&param.name);
                    continue;
                }
            };
            arrays.push((position, passed));
            operands.push(Operand::Implicit);
        }
        let refuse = |why: String| {
            Error::argument(format!("kernel `{}` {why}", signature.name)).at(&signature.span, "")
        };
        let outputs = arrays.iter().filter(|array| matches!(array.1, Passed::Out(..))).count();
        if !missing.is_empty() {
            return Err(refuse(format!(
                "has no argument for {}",
                crate::error::quoted_list(missing)
            )));
        } else if !signature.prints && arrays.iter().all(|array| matches!(array.1, Passed::In(_))) {
            return Err(refuse("is given no output, so the call would have no effect".into())
                .help("pass an `OutputBuffer`, or an `InOutBuffer` to update an array in place"));
        } else if let Some(expected) = R::COUNT.filter(|&count| count != outputs) {
            return Err(refuse(format!(
                "is given {outputs} outputs, but the result's type holds {expected}"
            )));
        }
        let outputs = self.engine.lock().call(&self.kernel, grid.into(), operands, arrays)?;
        R::take(&mut outputs.into_iter())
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
