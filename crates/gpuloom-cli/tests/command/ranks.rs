//! `mpirun gpuloom run`.

use crate::{COUNT, Folder, expect};
use gpuloom_mpi::mpi::attribute::CommAttribute;
use gpuloom_mpi::mpi::traits::{AnyCommunicator, Communicator};
use gpuloom_mpi::mpi::{Threading, initialize_with_threading};
use std::process::{Command, Output};
use std::sync::Arc;

fn mpirun(ranks: &str) -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "-n", ranks]);
    mpirun
}

fn on_three_ranks(folder: &Folder, line: &str) -> Output {
    let own = folder.command(line);
    mpirun("3")
        .arg(own.get_program())
        .args(own.get_args())
        .current_dir(folder.path(""))
        .output()
        .unwrap()
}

#[test]
fn ranks_share_a_split_pass_and_one_saves() {
    let folder = Folder::with(&COUNT);
    folder.write("p.json", COUNT[1].1.replace(r#""global""#, r#""split": true, "global""#));
    expect(
        on_three_ranks(&folder, "run p.json --set n=20000000 --frames 2 --save x=x.npy"),
        0,
        &[],
    );
    assert!(folder.ints("x.npy").into_iter().eq((0..20_000_000).map(|i| 2 * i)));
    // Only rank 0 finds this fault.
    expect(on_three_ranks(&folder, "run p.json --save x=nowhere/x.npy"), 1, &["nowhere/x.npy"]);
}

/// Each copy of a communicator holds one more.
#[derive(Clone)]
struct Copies(#[expect(dead_code, reason = "only counted")] Arc<()>);

impl CommAttribute for Copies {
    const CLONE_ON_DUP: bool = true;
}

#[test]
fn clusters_share_one_communicator_and_not_their_messages() {
    if std::env::var_os("OMPI_COMM_WORLD_SIZE").is_none() {
        let own = std::env::current_exe().unwrap();
        let output = mpirun("2").arg(own).arg("ranks::clusters_share").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && said.contains("1 passed"), "{output:?}");
    }
    let (universe, _) = initialize_with_threading(Threading::Funneled).unwrap();
    let (mut world, copies) = (universe.world(), Arc::new(()));
    world.set_attr(Copies(copies.clone()));
    let first = gpuloom_mpi::cluster(&world).unwrap();
    for _ in 0..4 {
        // Each rank says that it leaves this one, and nobody reads that.
        assert_eq!(gpuloom_mpi::cluster(&world).unwrap().rank(), world.rank() as usize);
        let cluster = Some(first.clone());
        let options = gpuloom::RunnerOptions { cluster, ..Default::default() };
        assert_eq!(gpuloom::RunnerSetup::new(&[1, 1], options).unwrap().partitions().len(), 1);
    }
    assert_eq!(Arc::strong_count(&copies), 3);
}
