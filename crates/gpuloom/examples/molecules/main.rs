//! Melts a crystal under two potentials: `cargo run --example molecules`, from the repository's
//! root.

mod simulation;

use simulation::Simulation;
use std::path::Path;

fn main() -> gpuloom::Result<()> {
    for potential in ["LENNARD_JONES", "MORSE"] {
        let mut simulation = Simulation::new(Path::new("examples/molecules"), potential)?;
        println!("{potential} on {}", simulation.workspace.device()?.name);
        println!("  step   kinetic  potential      total");
        for step in (0..=2000).step_by(400) {
            let (kinetic, potential) = simulation.energies()?;
            println!("{step:6} {kinetic:9.5} {potential:10.5} {:10.5}", kinetic + potential);
            simulation.advance(400)?;
        }
    }
    Ok(())
}
