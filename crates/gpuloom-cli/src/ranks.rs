//! `mpirun gpuloom run`.

use gpuloom::{Cluster, Result};

/// What Open MPI's, MPICH's and Slurm's launchers tell each process.
const SIZES: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

/// Runs `work` with the job's ranks, if a launcher has started several.
pub fn with_cluster(work: impl FnOnce(Option<Cluster>) -> Result<()>) -> Result<()> {
    let is_several = |name| std::env::var(name).is_ok_and(|size| size != "1");
    // PMIx puts no size in the environment.
    let is_slurm_step =
        std::env::var_os("PMIX_RANK").is_some() && is_several("SLURM_STEP_NUM_TASKS");
    match SIZES.into_iter().any(is_several) || is_slurm_step {
        true => on_ranks(work),
        false => work(None),
    }
}

#[cfg(feature = "mpi")]
fn on_ranks(work: impl FnOnce(Option<Cluster>) -> Result<()>) -> Result<()> {
    use gpuloom_mpi::mpi::{Threading, initialize_with_threading};
    let started = initialize_with_threading(Threading::Funneled);
    let (universe, _) =
        started.ok_or_else(|| crate::refuse("MPI has been started already".into()))?;
    work(Some(gpuloom_mpi::cluster(&universe.world())?))
}

/// A launcher may also start unrelated runs, so this is no fault.
#[cfg(not(feature = "mpi"))]
fn on_ranks(work: impl FnOnce(Option<Cluster>) -> Result<()>) -> Result<()> {
    eprintln!("gpuloom: this build has no `mpi` feature, so each rank runs alone");
    work(None)
}
