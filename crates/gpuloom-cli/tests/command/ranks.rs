//! `mpirun gpuloom run`.

use crate::{COUNT, Folder, expect};
use std::process::{Command, Output};

fn on_three_ranks(folder: &Folder, line: &str) -> Output {
    let (own, mut mpirun) = (folder.command(line), Command::new("mpirun"));
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "-n", "3"]).arg(own.get_program());
    mpirun.args(own.get_args()).current_dir(folder.path("")).output().unwrap()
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
