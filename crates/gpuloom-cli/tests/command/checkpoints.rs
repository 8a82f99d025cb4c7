//! `--checkpoint` and `--resume`, with runs that end badly.

use crate::{COUNT, Folder, expect};
use gpuloom::files;
use std::process::{Command, Stdio};
use std::time::Duration;

fn frame_of(folder: &Folder) -> u64 {
    let arrays = files::read_npz(folder.path("c.npz")).unwrap();
    let state: serde_json::Value = serde_json::from_slice(arrays["<gpuloom>"].as_bytes()).unwrap();
    state["frame"].as_u64().unwrap()
}

#[test]
fn frames_are_the_total_and_parameters_come_back_unless_they_are_set() {
    let folder = Folder::with(&COUNT);
    folder.run("run count.json --frames 3 --set n=4 --set by=2 --checkpoint c.npz");
    folder.run("run count.json --frames 5 --resume c.npz --save x=x%d.npy");
    assert_eq!([folder.ints("x3.npy"), folder.ints("x4.npy")], [[0, 8, 16, 24], [0, 10, 20, 30]]);
    folder.run("run count.json --frames 4 --resume c.npz --set by=1 --save x=x.npy");
    assert_eq!(folder.ints("x.npy"), [0, 7, 14, 21]);
    folder.fail("run count.json --frames 2 --resume c.npz", 1, &["at frame 3", "total"]);
    folder.fail(
        "run count.json --frames 9 --resume c.npz --set n=5",
        1,
        &["c.npz", "(4,)", "(5,)"],
    );
    folder.fail("run count.json --resume x.npy", 1, &["x.npy", "not an .npz"]);
    folder.fail("run count.json --every 2", 2, &["--checkpoint"]);
    folder.fail("run count.json --checkpoint nowhere/c.npz", 1, &["nowhere/c.npz"]);
    folder.write("count.cl", COUNT[0].1.replace("+=", "-="));
    folder.fail("run count.json --frames 3 --resume c.npz", 0, &["edited"]);
}

#[test]
fn a_run_goes_on_after_ctrl_c_or_a_kill() {
    for (signal, status) in [("INT", Some(130)), ("KILL", None)] {
        let folder = Folder::with(&COUNT);
        let pass = r#"{"type": "compute_cl", "program": "count.cl", "global": "n"}"#;
        let repeat = format!(r#"{{"type": "repeat", "times": 1000, "passes": [{pass}]}}"#);
        folder.write("p.json", COUNT[1].1.replace(pass, &repeat));
        let every = if signal == "INT" { 50 } else { 1 };
        let line = format!("run p.json --frames 2000000 --checkpoint c.npz --every {every}");
        let mut child = folder.command(&line).stderr(Stdio::null()).spawn().unwrap();
        while !folder.path("c.npz").exists() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(20));
        }
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap();
        assert_eq!(child.wait().unwrap().code(), status);
        let total = frame_of(&folder) as i32 + 2;
        folder.run(&format!("run p.json --frames {total} --resume c.npz --save x=x.npy"));
        assert_eq!(folder.ints("x.npy"), [0, 1000 * total, 2000 * total]);
    }
}

#[test]
fn a_full_disk_leaves_the_earlier_files_whole() {
    let folder = Folder::with(&COUNT);
    folder.run("run count.json --set n=9000000 --checkpoint c.npz --save x=x.npy");
    for (flags, file) in [("--checkpoint c.npz --every 1", "c.npz"), ("--save x=x.npy", "x.npy")] {
        let run = folder.command(&format!("run count.json --set n=9000000 --frames 3 {flags}"));
        // Writes beyond 16 MB fail, which leaves the drivers room for their own files.
        let mut limited = Command::new("sh");
        limited
            .args(["-c", "trap '' XFSZ; ulimit -f 32000; exec \"$@\"", "sh"])
            .arg(run.get_program());
        expect(
            limited.args(run.get_args()).current_dir(folder.path("")).output().unwrap(),
            1,
            &["can't write", file],
        );
    }
    assert_eq!((frame_of(&folder), folder.ints("x.npy")[8_999_999]), (1, 8_999_999));
    assert_eq!(folder.names(), ["c.npz", "count.cl", "count.json", "x.npy"]);
}
