//! Choosing devices and drivers. On an NVIDIA GPU these compare CUDA with OpenCL; elsewhere there
//! is only OpenCL.

use crate::{contents, example, refused};
use gpuloom::{Driver, ErrorKind, Pipeline, PipelineOptions, Scalar, Workspace, args};

/// The default device with its best driver, and with OpenCL.
fn both_drivers() -> [String; 2] {
    let index = Workspace::new().unwrap().device().unwrap().index;
    [format!("{index}"), format!("opencl:{index}")]
}

#[test]
fn devices_are_chosen_by_index_name_or_kind() {
    let device = Workspace::new().unwrap().device().unwrap();
    assert_eq!(gpuloom::devices()[device.index], device);
    let chosen = |request: &str| Workspace::on(request).unwrap().device().unwrap();
    assert_eq!(chosen(&device.index.to_string()), device);
    assert_eq!(chosen(&format!("OpenCL:{}", device.name.to_uppercase())).name, device.name);
    assert_eq!(chosen(&device.kind.to_string()).kind, device.kind);
    refused(
        Workspace::on("abacus"),
        ErrorKind::Device,
        &["no device matches `abacus`", &device.name],
    );
    let expected = if device.platform.contains("NVIDIA") { Driver::Cuda } else { Driver::OpenCl };
    assert_eq!(
        both_drivers().map(|request| Workspace::on(&*request).unwrap().driver()),
        [expected, Driver::OpenCl]
    );
}

#[test]
fn the_examples_give_the_same_bits_on_both_drivers() {
    let cases = [
        ("vector_add", "sum"),
        ("ray_tracer", "picture"),
        ("nbody", "pos"),
        ("heat", "heat"),
        ("molecules", "pos"),
    ];
    for (name, buffer) in cases {
        let [first, second] = both_drivers().map(|device| {
            let mut options =
                PipelineOptions { device: Some(device), ..PipelineOptions::default() };
            match name {
                "heat" => options.params.set("steps", 3000),
                "ray_tracer" => options.params.set("width", 211).set("height", 97),
                _ => &mut options.params,
            };
            let mut pipeline =
                Pipeline::with(example(name).join("pipeline.json"), options).unwrap();
            let plan = pipeline.explain().unwrap();
            assert_eq!(
                plan.contains("replay as CUDA graphs"),
                pipeline.driver() == Driver::Cuda,
                "{plan}"
            );
            pipeline.run(1).unwrap();
            pipeline.download(buffer).unwrap()
        });
        assert!(first.as_bytes() == second.as_bytes(), "{name}");
    }
}

#[test]
fn kernels_that_fall_back_to_opencl_share_buffers_with_the_others() {
    let mut ws = Workspace::new().unwrap();
    let program = ws.load(
        "__attribute__((noinline)) int id() { return get_global_id(0); }
        kernel void odd(global int *x) { x[id()] += id(); }
        kernel void plain(global int *x) { x[get_global_id(0)] *= 2; }",
    );
    let falls_back: Vec<_> =
        program.unwrap().kernels().map(|kernel| kernel.fallback.is_some()).collect();
    assert_eq!(falls_back, [ws.driver() == Driver::Cuda, false]);
    ws.create_buffer("x", 3, Scalar::I32).unwrap();
    let both = |ws: &mut Workspace| {
        ws.launch("odd", 3, args![]).and_then(|_| ws.launch("plain", 3, args![]))
    };
    both(&mut ws).unwrap();
    ws.record(both).unwrap().run(&mut ws, 2).unwrap();
    both(&mut ws).unwrap();
    assert_eq!(contents::<i32>(&mut ws, "x"), [0, 30, 60]);
}
