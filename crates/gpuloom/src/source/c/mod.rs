//! A function's statements as a tree, for the code that writes them out in another shape.

pub(super) mod effects;
pub(super) mod parser;
pub(super) mod syntax;
