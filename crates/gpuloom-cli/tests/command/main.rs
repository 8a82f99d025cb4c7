//! Tests of the `gpuloom` command, each in a folder of its own.

mod cache;
mod checking;
mod checkpoints;
mod commands;
#[cfg(feature = "mpi")]
mod ranks;
mod running;
mod shaders;
#[cfg(all(feature = "view", target_os = "linux"))]
mod window;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

struct Folder(tempfile::TempDir);

const COUNT: [(&str, &str); 2] = [
    (
        "count.cl",
        "kernel void count(global int *x, int by) { x[get_global_id(0)] += by * get_global_id(0); }",
    ),
    (
        "count.json",
        r#"{"parameters": {"n": 3, "by": 1}, "buffers": {"x": {"type": "int", "shape": "n"}},
            "pipeline": [{"type": "compute_cl", "program": "count.cl", "global": "n"}]}"#,
    ),
];

impl Folder {
    fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn ints(&self, name: &str) -> Vec<i32> {
        gpuloom::files::read_npy(self.path(name)).unwrap().to_vec().unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `gpuloom` with the words of `line` as its arguments; `./dev pack` moves the program.
    fn command(&self, line: &str) -> Command {
        let packed = std::env::var("GPULOOM_PACK").map(|pack| pack + "/bin/gpuloom");
        let mut command = Command::new(packed.unwrap_or(env!("CARGO_BIN_EXE_gpuloom").into()));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command
    }

    /// Returns the standard output of a command that succeeds.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        expect(self.command(line).output().unwrap(), 0, &[])
    }

    #[track_caller]
    fn fail(&self, line: &str, status: i32, messages: &[&str]) {
        expect(self.command(line).output().unwrap(), status, messages);
    }
}

#[track_caller]
fn expect(output: Output, status: i32, messages: &[&str]) -> String {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{errors}");
    messages
        .iter()
        .for_each(|message| assert!(errors.contains(message), "no `{message}` in:\n{errors}"));
    String::from_utf8(output.stdout).unwrap()
}
