//! Tests that run kernels, on the device that `GPULOOM_DEVICE` names. A missing driver fails them.

mod checked;
mod drivers;
mod examples;
mod gl;
mod images;
mod launches;
mod loops;
mod pipelines;
mod runners;
mod saved_files;
mod sources;
mod structs;
mod tasks;
mod workspaces;

use gpuloom::{Element, Error, ErrorKind, Workspace};
use std::fmt::Debug;
use std::path::PathBuf;

/// The folder of an example; `./dev pack` moves them.
fn example(name: &str) -> PathBuf {
    let root = std::env::var("GPULOOM_PACK")
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../..").into());
    PathBuf::from(root).join("examples").join(name)
}

fn workspace(source: &str) -> Workspace {
    let mut ws = Workspace::new().unwrap();
    ws.load(source).unwrap();
    ws
}

fn contents<T: Element>(ws: &mut Workspace, name: &str) -> Vec<T> {
    ws.download(name).unwrap().to_vec().unwrap()
}

/// Asserts that `result` is an error of this kind whose text holds each of `parts`.
#[track_caller]
fn refused<T: Debug>(result: Result<T, Error>, kind: ErrorKind, parts: &[&str]) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "no `{part}` in:\n{error}");
    }
    error
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    let scale = expected.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    for (i, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!((a - e).abs() <= tolerance * scale, "at {i}: {a} against {e}");
    }
}

fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2027);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 20,
        ..<_>::default()
    }
}
