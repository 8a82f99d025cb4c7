//! Molecular dynamics from one kernel template and a library of pair potentials.

use gpuloom::{Library, Loop, Result, Scalar, Source, Workspace, args};
use std::path::Path;

/// Matched with the kernel's `Model` by field name. The device puts `box` at byte 32, not 20;
/// gpuloom moves it there.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Model {
    pub depth: f32,
    pub width: f32,
    pub stiffness: f32,
    pub cutoff: f32,
    pub mass: f32,
    pub r#box: [f32; 3],
}
gpuloom::element!(Model { depth, width, stiffness, cutoff, mass, r#box });

pub const CELLS: usize = 4;
pub const ATOMS: usize = 4 * CELLS * CELLS * CELLS;
pub const MODEL: Model =
    Model { depth: 1.0, width: 1.122, stiffness: 5.0, cutoff: 2.5, mass: 1.0, r#box: [6.7; 3] };

pub struct Simulation {
    pub workspace: Workspace,
    step: Loop,
}

impl Simulation {
    /// A crystal that is hot enough to melt. `folder` holds `md.cl` and `potentials.cl`.
    pub fn new(folder: &Path, potential: &str) -> Result<Simulation> {
        let library = Library::new(folder.join("potentials.cl"))?;
        let mut ws = Workspace::new()?;
        ws.load(Source::from(folder.join("md.cl")).r#macro("PAIR", &library.macros[potential]))?;

        // Rows of three float64s; the kernels get them as padded `float3`s.
        let scattered = |i: usize| 2.2 * ((i * i) as f64).sin();
        let velocities: Vec<[f64; 3]> =
            (0..ATOMS).map(|i| [0, 1, 2].map(|k| scattered(3 * i + k))).collect();
        ws.set("vel", &velocities)?;
        ws.create_buffer("pos", (ATOMS, 3), Scalar::F32)?;
        ws.create_buffer("force", (ATOMS, 3), Scalar::F32)?;
        ws.create_buffer("potential", ATOMS, Scalar::F32)?;
        ws.params.set("model", MODEL).set("dt", 0.002);

        ws.launch("crystallise", ATOMS, args![cells = CELLS])?;
        ws.launch("forces", ATOMS, args![])?;
        let step = ws.record(|ws| {
            let velocity_verlet = ["kick", "drift", "forces", "kick"];
            velocity_verlet
                .iter()
                .try_for_each(|kernel| ws.launch(kernel, ATOMS, args![]).map(drop))
        })?;
        Ok(Simulation { workspace: ws, step })
    }

    pub fn advance(&mut self, steps: u64) -> Result<()> {
        self.step.run(&mut self.workspace, steps).map(drop)
    }

    /// The kinetic and the potential energy of an average atom.
    pub fn energies(&mut self) -> Result<(f64, f64)> {
        let velocities = self.workspace.download("vel")?.to_vec::<f64>()?;
        let kinetic: f64 = velocities.iter().map(|v| 0.5 * f64::from(MODEL.mass) * v * v).sum();
        let potential: f64 = self.workspace.download("potential")?.to_vec::<f64>()?.iter().sum();
        Ok((kinetic / ATOMS as f64, potential / ATOMS as f64))
    }
}
