use crate::{COUNT, Folder, expect};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

fn with_cache(folder: &Folder, cache: &str, output: &str) -> Command {
    let mut command = folder.command(&format!("run count.json --set by=5 --save x={output}"));
    command
        .env("GPULOOM_CACHE_DIR", folder.path(cache))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Its files but the small notes, such as the one that a slow build leaves.
fn programs(folder: &Folder) -> Vec<PathBuf> {
    let files = fs::read_dir(folder.path("cache")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.metadata().unwrap().len() > 256).collect()
}

#[test]
fn eight_processes_start_on_an_empty_cache() {
    let folder = Folder::with(&COUNT);
    let start = |i| with_cache(&folder, "cache", &format!("{i}.npy")).spawn().unwrap();
    let children: Vec<_> = (0..8).map(start).collect();
    for (i, child) in children.into_iter().enumerate() {
        expect(child.wait_with_output().unwrap(), 0, &[]);
        assert_eq!(folder.ints(&format!("{i}.npy")), [0, 5, 10]);
    }
    assert_eq!(programs(&folder).len(), 1);
}

#[test]
fn a_damaged_or_unwritable_cache_costs_only_time() {
    let folder = Folder::with(&COUNT);
    let run = |cache| {
        expect(with_cache(&folder, cache, "x.npy").output().unwrap(), 0, &[]);
        assert_eq!(folder.ints("x.npy"), [0, 5, 10]);
        fs::remove_file(folder.path("x.npy")).unwrap();
    };
    run("cache");
    let entry = programs(&folder).remove(0);
    let whole = fs::read(&entry).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&whole[..0], &whole[..whole.len() / 2], &flipped] {
        fs::write(&entry, damaged).unwrap();
        run("cache");
        assert!(fs::read(&entry).unwrap() != damaged, "the entry was not replaced");
    }
    // Not even root can make a folder inside a file.
    run("count.cl/cache");
}
