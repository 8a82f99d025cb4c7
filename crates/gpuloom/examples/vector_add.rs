//! Adds two arrays: `cargo run --example vector_add`, from the repository's root.

use gpuloom::{OutputBuffer, ParallelTask, args};
use std::path::Path;

fn main() -> gpuloom::Result<()> {
    let (a, b) = (vec![1.0, 2.0, 3.0], vec![10, 20, 30]);
    let task = ParallelTask::new(Path::new("examples/vector_add/add.cl"))?;
    let sum: Vec<f32> = task.execute(a.len(), args![&a, &b, OutputBuffer::new(a.len())])?;
    println!("{sum:?}");
    Ok(())
}
