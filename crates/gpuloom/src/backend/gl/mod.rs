//! OpenGL 3.3 and later, with no window.
//!
//! Every call is made on one thread, whose context is current for as long as it lives. That is the
//! precondition of all of `glow`'s functions, and is meant by "the context is current" below.

mod caches;
mod context;
mod device;
mod memory;
mod pass;
mod program;
mod queue;
mod reflect;
mod sampled;
mod scan;
mod system;
#[cfg(test)]
mod tests;
mod texture;

pub use context::{Graphics, GraphicsInfo};
pub use device::{Wish, open};
pub use memory::exchange;
pub use program::Program;
pub use queue::Queue;
pub use sampled::Sampled;
pub use scan::scan;
pub use texture::Texture;
