use crate::{COUNT, Folder};
use gpuloom::files;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

#[test]
fn options_set_load_and_save() {
    let folder = Folder::with(&COUNT);
    files::write(folder.path("in.npy"), &[10i64, 20, 30, 40]).unwrap();
    let printed =
        folder.run("run count.json --frames 3 --set n=4 --set by=2 --load x=in.npy --save x=out.npy --stats s.json");
    assert_eq!((printed.as_str(), folder.ints("out.npy")), ("", vec![10, 26, 42, 58]));
    let stats: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.path("s.json")).unwrap()).unwrap();
    assert_eq!(
        ["launches", "builds", "bytes_to_device", "bytes_to_host"].map(|key| stats[key].as_u64()),
        [3, 1, 16, 16].map(Some)
    );

    folder.run("run count.json --frames 2 --save x=f%03d.npy --save x=100%.npy");
    assert_eq!(["f000.npy", "f001.npy", "100%.npy"].map(|name| folder.ints(name)[2]), [2, 4, 4]);
}

#[test]
fn a_source_file_runs_with_no_pipeline() {
    let source = "kernel void sum(global const float3 *p, global int *total, int bias) {
            float3 v = p[get_global_id(0)];
            total[get_global_id(0)] = v.x + v.y + v.z + bias + EXTRA;
        }
        kernel void ramp(global uchar4 *picture) {
            picture[get_global_id(1) * 3 + get_global_id(0)] = (uchar4)(get_global_id(0), get_global_id(1), 0, 255);
        }";
    let folder = Folder::with(&[("k.cl", source)]);
    files::write(folder.path("p.npy"), &[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]).unwrap();
    folder
        .run("run k.cl -D EXTRA=100 --kernel sum --load p=p.npy --set bias=10 --save total=t.npy");
    assert_eq!(folder.ints("t.npy"), [116, 125]);
    folder.run("run k.cl -DEXTRA --kernel ramp --global 3,2 --save picture=p.png");
    assert_eq!(image::open(folder.path("p.png")).unwrap().into_rgba8()[(2, 1)].0, [2, 1, 0, 255]);
    folder.fail("run k.cl -DEXTRA --kernel ramp", 1, &["--global"]);
    folder.fail("run k.cl -DEXTRA --kernel sum --global 2", 1, &["--load p=FILE.npy"]);
}

#[test]
fn faults_exit_with_1_and_usage_with_2_and_leave_no_file() {
    let folder = Folder::with(&COUNT);
    folder.write("kept.npy", "old");
    let endless = "run count.json --frames 999999999999";
    let faults = [
        ("--save x=absent/x.npy", "can't write `absent/x.npy`"),
        ("--save x=x.txt", ".npy, .bin, .png"),
        ("--save x=x.png", "shape (3,)"),
        ("--save y=kept.npy", "no buffer `y`"),
        ("--stats .", "not a plain file"),
        ("--save x=kept.npy --set by=0.5", "count.cl:1:34"),
        ("--set m=1", "no parameter `m`"),
        ("--load x=kept.npy", "not a .npy file"),
        ("--device abacus", "no device matches"),
    ];
    for (options, message) in faults {
        folder.fail(&format!("{endless} {options}"), 1, &["error: ", message]);
    }
    folder.fail("run absent.json", 1, &["can't read `absent.json`"]);
    for usage in [
        "",
        "run",
        "run count.json --set n",
        "run count.json --set n=many",
        "run count.json --frames -1",
    ] {
        folder.fail(usage, 2, &[]);
    }
    assert_eq!(folder.names(), ["count.cl", "count.json", "kept.npy"]);
    assert_eq!(fs::read(folder.path("kept.npy")).unwrap(), b"old");
}

#[test]
fn files_are_found_beside_the_pipeline_then_in_the_include_folders() {
    let pipeline = r#"{buffers: {x: {type: "int", shape: 1}}, pipeline: [
        {type: "compute_cl", program: "k.cl", global: 1, defines: {TENS: 3}, library: "lib.cl", macros: {ONES: "TWO"}}]}"#;
    let kernel = "#include <h.h>\nkernel void k(global int *x) {\nx[0] = HUNDREDS * 100 + TENS * 10 +\n//<<<ONES\n;}";
    let files = [
        ("p/p.json", pipeline),
        ("shaders/k.cl", kernel),
        ("inc/h.h", "#define HUNDREDS 4"),
        ("inc/lib.cl", "//>>>TWO\n2"),
    ];
    let folder = Folder::with(&files);
    folder.run("run p/p.json -I inc --save x=x.npy");
    assert_eq!(folder.ints("x.npy"), [432]);
    let expanded = "#define TENS 3\n#define HUNDREDS 4\nkernel void k(global int *x) {\nx[0] = HUNDREDS * 100 + TENS * 10 +\n2\n;}\n";
    assert_eq!(folder.run("expand p/p.json -I inc"), expanded);
    assert_eq!(
        folder.run("expand shaders/k.cl -I inc -DTENS=3 --library inc/lib.cl --macro ONES=TWO"),
        expanded
    );
}

const PRINTING: &str = r#"
    kernel void say(int iStep) { printf("step %d of %s\n", iStep, "many"); }
    kernel void say_vector(int iFrame) { printf("%v2hld\n", (int2)(iFrame, 7)); }
    kernel void idle() {}
    kernel void say_frame(int iFrame) { printf("at %d\n", iFrame); }"#;

fn printing(passes: &str) -> Folder {
    let passes = passes.replace("CL", r#"type: "compute_cl", program: "k.cl", global: 1, kernel:"#);
    Folder::with(&[("k.cl", PRINTING), ("p.json", &format!("{{pipeline: [{passes}]}}"))])
}

#[test]
fn printf_prints_once_for_each_launch() {
    let folder =
        printing(r#"{type: "repeat", times: 700, passes: [{CL "say"}, {CL "idle"}, {CL "idle"}]}"#);
    let expected: String = (0..2100).map(|step| format!("step {step} of many\n")).collect();
    assert!(folder.run("run p.json --frames 3") == expected);
    assert_eq!(printing(r#"{CL "say_vector"}"#).run("run p.json --frames 2"), "0,7\n1,7\n");
}

#[test]
#[cfg(unix)]
fn ctrl_c_exits_with_130_and_saves_nothing() {
    let folder = printing(r#"{CL "idle"}, {CL "say_frame", every: 2000000000}"#);
    let mut command = folder.command("run p.json --frames 2000000000 --stats s.json");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "at 0");
    let signal = format!("kill -INT {}", child.id());
    assert!(std::process::Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(folder.names(), ["k.cl", "p.json"]);
}

#[test]
#[cfg(target_os = "linux")]
fn host_memory_stays_flat_over_a_million_steps() {
    let folder = printing(
        r#"{type: "repeat", times: 10, passes: [{CL "idle"}]}, {CL "say_frame", every: 50000}"#,
    );
    // The compiler takes its memory once, when it fuses the passes. That is to happen at the start.
    let mut command = folder.command("run p.json --frames 2000000000");
    let mut child = command.env("GPULOOM_TUNE", "eager").stdout(Stdio::piped()).spawn().unwrap();
    let status = format!("/proc/{}/statm", child.id());
    let resident_pages =
        |_| fs::read_to_string(&status).unwrap().split(' ').nth(1).unwrap().parse::<i64>().unwrap();
    // A line comes every half million steps.
    let pages: Vec<_> =
        BufReader::new(child.stdout.take().unwrap()).lines().map(resident_pages).take(4).collect();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(pages[3] - pages[1] < 1000, "{pages:?}");
}

#[test]
fn two_outputs_can_not_share_a_file() {
    let line = "run count.json --save x=x.npy --stats ./x.npy";
    Folder::with(&COUNT).fail(line, 1, &["would be written twice"]);
}
