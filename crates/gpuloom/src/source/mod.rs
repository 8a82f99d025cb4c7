//! Text in, text and facts out: markers, includes, the source map and signatures. What only the
//! device compiler can know is put to it as a small program, through [`Compiler`].

mod c;
mod declarations;
mod expanded;
pub(crate) mod expression;
pub(crate) mod glsl;
mod lexer;
mod library;
mod log;
mod macros;
mod mapped;
mod markers;
pub(crate) mod occa;
mod options;
mod own_element;
mod preprocess;
mod probe;
mod signature;
mod usage;
pub(crate) mod variants;

pub(crate) use expanded::Expanded;
pub use library::Library;
pub use options::{Snippet, Source, SourceOptions};
pub(crate) use probe::{Compiler, Probe};
pub(crate) use signature::{GroupUse, ImageKind, ParamKind, Signature, Texel};
pub use signature::{Param, Space};

#[cfg(test)]
mod tests;
