//! The arguments of a launch, by position or by name.

use crate::data::{Array, ArrayView, ArrayViewMut, DType, Element, Shape, Value};
use crate::engine::DeviceArray;
use crate::error::{Error, Result, quoted_list};
use crate::plan::{Local, Name, Operand, Sampler, refusal};
use crate::source::{Param, ParamKind, Signature};
use smallvec::SmallVec;
use std::borrow::Cow;

/// Builds [`Args`]: `args![&x, 2.0, OutputBuffer::new(n)]` in the kernel's order, or
/// `args![x = &x, a = 2.0]` by name.
#[macro_export]
macro_rules! args {
    () => { $crate::Args::default() };
    ($($name:ident = $value:expr),+ $(,)?) => {
        $crate::Args::default()$(.named(stringify!($name), $value))+
    };
    ($($value:expr),+ $(,)?) => { $crate::Args::default()$(.next($value))+ };
}

/// The arguments of a launch; [`args!`] makes them.
#[derive(Default)]
pub struct Args<'a> {
    ordered: Vec<Arg<'a>>,
    named: Vec<(Cow<'a, str>, Arg<'a>)>,
}

/// One argument: a number, a vector such as `[0.0; 4]`, a struct, a borrowed array, an
/// [`OutputBuffer`], an [`InOutBuffer`], a [`Local`], a [`Sampler`], or a buffer's name.
pub struct Arg<'a>(pub(crate) Given<'a>);

/// What was given for each of a kernel's parameters.
pub(crate) type Arranged<'a> = SmallVec<Option<Given<'a>>, 6>;

pub(crate) enum Given<'a> {
    Operand(Operand),
    Array(ArrayView<'a>),
    OnDevice(&'a DeviceArray),
    InOut(InOutBuffer<'a>),
    Output(OutputBuffer),
}

/// An array that the kernel fills, and that comes back as a result. It starts as zeros.
#[derive(Debug, Clone)]
pub struct OutputBuffer {
    pub(crate) shape: Shape,
    pub(crate) dtype: Option<DType>,
}

impl OutputBuffer {
    /// An output of the parameter's own number type. For `float4*`, the last axis counts floats.
    pub fn new(shape: impl Into<Shape>) -> Self {
        Self { shape: shape.into(), dtype: None }
    }

    /// Converts the result to another type.
    pub fn dtype(self, dtype: impl Into<DType>) -> Self {
        Self { dtype: Some(dtype.into()), ..self }
    }

    /// An output whose elements are `T`, such as `[f32; 4]` or a struct.
    pub fn of<T: Element>(shape: impl Into<Shape>) -> Self {
        Self::new(shape).dtype(T::dtype())
    }
}

/// An array that the kernel reads, and that is updated in place.
pub struct InOutBuffer<'a>(pub(crate) Updated<'a>);

pub(crate) enum Updated<'a> {
    Host(ArrayViewMut<'a>),
    Device(&'a DeviceArray),
}

impl<'a> InOutBuffer<'a> {
    /// Wraps a mutable slice, vector, [`Array`] or view.
    pub fn new(array: impl Into<ArrayViewMut<'a>>) -> Self {
        Self(Updated::Host(array.into()))
    }

    /// Wraps an array that is on a device.
    pub fn on_device(array: &'a DeviceArray) -> Self {
        Self(Updated::Device(array))
    }
}

impl<'a> Args<'a> {
    /// Adds the argument for the next parameter.
    pub fn next(mut self, arg: impl Into<Arg<'a>>) -> Self {
        self.ordered.push(arg.into());
        self
    }

    /// Adds the argument for the parameter `name`.
    pub fn named(mut self, name: impl Into<Cow<'a, str>>, arg: impl Into<Arg<'a>>) -> Self {
        self.named.push((name.into(), arg.into()));
        self
    }

    pub(crate) fn by_position(self, kernel: &Signature) -> Result<Arranged<'a>> {
        let (params, count) = (&kernel.params, self.ordered.len());
        let names = || params.iter().map(|param| &param.name);
        if count > params.len() || count > 0 && count < params.len() && self.named.is_empty() {
            let name = &kernel.name;
            return Err(Error::argument(format!(
                "kernel `{name}` takes {} arguments, but got {count}",
                params.len()
            ))
            .at(
                &kernel.span,
                format!(
                    "takes {}",
                    if params.is_empty() { "none".into() } else { quoted_list(names()) }
                ),
            ));
        }
        let mut given: Arranged = self.ordered.into_iter().map(|arg| Some(arg.0)).collect();
        given.resize_with(params.len(), || None);
        for (name, arg) in self.named {
            let Some(position) = names().position(|known| *known == name) else {
                return Err(Error::argument(format!(
                    "kernel `{}` has no parameter `{name}`",
                    kernel.name
                ))
                .at(&kernel.span, "")
                .suggest(&name, names()));
            };
            if given[position].replace(arg.0).is_some() {
                return Err(refusal(kernel, &params[position], "and given twice"));
            }
        }
        Ok(given)
    }
}

impl<'a> Given<'a> {
    /// The device array that it is, if it is one, and whether that is to be updated.
    pub(crate) fn on_device(&self) -> Option<(&'a DeviceArray, bool)> {
        match self {
            Given::OnDevice(array) => Some((array, false)),
            Given::InOut(InOutBuffer(Updated::Device(array))) => Some((array, true)),
            _ => None,
        }
    }

    /// An array that stands for a vector or a struct becomes its value.
    pub(crate) fn suited_to(self, param: &Param) -> Self {
        match (self, &param.kind) {
            (Given::Array(view), ParamKind::Value(dtype))
                if view.shape().count() <= dtype.size().max(16) =>
            {
                Given::Operand(Operand::Value(Value::of_array(&view)))
            }
            (given, _) => given,
        }
    }
}

impl<T: Into<Value>> From<T> for Arg<'_> {
    fn from(value: T) -> Self {
        Arg(Given::Operand(Operand::Value(value.into())))
    }
}

macro_rules! arg_from {
    ($([$($generics:tt)*] $from:ty => $given:expr;)*) => {$(
        impl<'a, $($generics)*> From<$from> for Arg<'a> {
            fn from(value: $from) -> Self {
                let convert: fn($from) -> Given<'a> = $given;
                Arg(convert(value))
            }
        }
    )*};
}

arg_from! {
    [] &str => |name| Given::Operand(Operand::Named(Name::from(name)));
    [] Local => |local| Given::Operand(Operand::Local(local.0));
    [] Sampler => |sampler| Given::Operand(Operand::Sampler(sampler));
    [] OutputBuffer => Given::Output;
    [] InOutBuffer<'a> => Given::InOut;
    [] ArrayView<'a> => Given::Array;
    [] &'a DeviceArray => Given::OnDevice;
    [] &'a Array => |array| Given::Array(array.into());
    [] &'a [bool] => |array| Given::Array(array.into());
    [T: Element] &'a [T] => |array| Given::Array(array.into());
    [T: Element] &'a Vec<T> => |array| Given::Array(array.into());
    [T: Element, const N: usize] &'a [T; N] => |array| Given::Array(array.into());
}
