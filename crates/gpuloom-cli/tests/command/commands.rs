use crate::{COUNT, Folder, expect};
use std::fs;

#[test]
fn the_starter_runs_to_a_picture_and_overwrites_nothing() {
    let folder = Folder::with(&[]);
    folder.run("new my/waves");
    folder.run("run my/waves/pipeline.json --frames 20 --save picture=waves.png");
    let picture = image::open(folder.path("waves.png")).unwrap().into_rgba8();
    // Waves have left their sources, but can't have reached the corner.
    assert_eq!((picture.dimensions(), picture[(0, 0)].0), ((256, 256), [99, 135, 168, 255]));
    assert_ne!(picture[(110, 128)], picture[(0, 0)]);

    fs::remove_file(folder.path("my/waves/pipeline.json")).unwrap();
    folder.write("my/waves/waves.cl", "mine");
    folder.fail("new my/waves", 1, &["waves.cl", "exists"]);
    assert_eq!(fs::read_dir(folder.path("my/waves")).unwrap().count(), 2);
    assert_eq!(fs::read(folder.path("my/waves/waves.cl")).unwrap(), b"mine");
}

#[test]
fn check_builds_but_runs_nothing() {
    let folder = Folder::with(&COUNT);
    folder.write("count.cl", r#"kernel void count(global int *x) { printf("ran"); }"#);
    assert_eq!([folder.run("check count.json"), folder.run("check count.cl")], ["", ""]);
    folder.write("count.cl", "kernel void count(global int *x) {\n  x[0] = one;\n  x[1] = two;\n}");
    for file in ["count.json", "count.cl"] {
        folder.fail(
            &format!("check {file}"),
            1,
            &["count.cl:2:10", "x[0] = one;", "count.cl:3:10"],
        );
    }
}

#[test]
fn explain_shows_the_plan() {
    let folder = Folder::with(&COUNT);
    let plan = folder.run("explain count.json --set n=2048 --set by=-7");
    for part in [
        "8.0 KiB",
        "int32 (2048,)",
        "(first zero x)",
        "count on ",
        "2048 items",
        "updates x",
        "by  -7",
        "graphs",
    ] {
        assert!(plan.contains(part), "no `{part}` in:\n{plan}");
    }
    assert!(folder.run("explain count.cl").ends_with("    global int* x\n    int by\n"));
}

#[test]
fn devices_and_doctor_describe_the_machine() {
    let folder = Folder::with(&[]);
    let listed: serde_json::Value = serde_json::from_str(&folder.run("devices --json")).unwrap();
    let keys: Vec<_> = listed[0].as_object().unwrap().keys().collect();
    assert_eq!(keys, ["index", "name", "platform", "kind", "memory", "fp64"]);
    assert_eq!(listed.as_array().unwrap().len(), folder.run("devices").lines().count());
    assert!(folder.run("doctor").contains(listed[0]["name"].as_str().unwrap()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_missing_driver_is_explained_and_one_listed_twice_appears_once() {
    let folder = Folder::with(&COUNT);
    fs::create_dir(folder.path("vendors")).unwrap();
    // Loaders differ in which of the two variables they follow.
    let run_with = |line, drivers| {
        let mut command = folder.command(line);
        command.env("OCL_ICD_VENDORS", folder.path("vendors")).env("OCL_ICD_FILENAMES", drivers);
        command.env("CUDA_VISIBLE_DEVICES", "").env_remove("GPULOOM_DEVICE").output().unwrap()
    };
    let run = |line| run_with(line, "");
    for line in ["doctor", "run count.json"] {
        expect(run(line), 1, &["no OpenCL driver", "apt-get install", "pocl-opencl-icd"]);
    }
    assert_eq!(expect(run("devices --json"), 0, &[]), "[]\n");
    folder.write("vendors/a.icd", "libpocl.so.2\n");
    folder.write("vendors/b.icd", "libpocl.so.2\n");
    let listed = expect(run_with("devices", "libpocl.so.2:libpocl.so.2"), 0, &[]);
    assert_eq!(listed.lines().count(), 1);
}

/// On a machine with an NVIDIA GPU, this hides its OpenCL library from the loader.
#[test]
fn the_best_device_is_found_even_if_the_loader_lists_only_pocl() {
    let folder = Folder::with(&COUNT);
    folder.write("vendors/pocl.icd", "libpocl.so.2\n");
    let first_line = |hides: bool| {
        let mut command = folder.command("explain count.json");
        command
            .env("GPULOOM_CACHE_DIR", folder.path(&format!("cache-{hides}")))
            .env_remove("GPULOOM_DEVICE");
        if hides {
            command.env("OCL_ICD_VENDORS", folder.path("vendors")).env_remove("OCL_ICD_FILENAMES");
        }
        expect(command.output().unwrap(), 0, &[]).lines().next().unwrap().to_string()
    };
    let usual = first_line(false);
    assert!(
        first_line(true) == usual || !(usual.contains("NVIDIA") || usual.contains("Portable")),
        "{usual}"
    );
}
