use super::{ADD_ONE, Folder, channel, read};
use gpuloom::Stats;

const KERNELS: (&str, &str) = (
    "k.cl",
    "#define I get_global_id(0)
     kernel void twice(global float4 *x) { x[I] *= 2.0f; }
     kernel void shift(global float3 *x) { x[I] += (float3)(1, 2, 3); }
     kernel void peek(read_only image2d_t t, global float *seen, float2 iResolution) {
         seen[0] = read_imagef(t, (int2)(1, 0)).x + 1000.0f * iResolution.x;
     }
     kernel void paint(global uchar4 *bytes, global float3 *rgb) { bytes[I] = (uchar4)(51 * I); rgb[I] = I + 2.0f; }",
);

#[test]
fn a_texture_is_a_pointer_or_an_image_to_a_kernel() {
    let mut p = Folder::with(&[KERNELS, ADD_ONE]).run(3, r#"{size: [3, 2], buffers: {seen: {type: "float", shape: 1}}, pipeline: [
        ["add.frag", "t", {from: "t"}], {CL "k.cl", kernel: "twice", global: "iWidth * iHeight", args: ["t"]},
        ["add.frag", "t", {from: "t"}], {CL "k.cl", kernel: "peek", global: 1}]}"#);
    assert_eq!(
        (channel(&mut p, "t", 3), read::<f32>(&mut p, "seen")),
        (vec![21.0; 6], vec![3021.0])
    );
}

#[test]
fn a_buffer_is_a_sampler_or_a_target_to_a_shader() {
    let mut p = Folder::with(&[KERNELS, ADD_ONE]).run(1, r#"{size: [3, 1], buffers: {
        bytes: {type: "uchar4", shape: [1, 3]}, rgb: {type: "float3", shape: [1, 3]}, plain: {type: "float", shape: [1, 3]},
        tight: {type: "float", shape: [1, 3, 3], init: [1, 2, 3]}}, pipeline: [{CL "k.cl", kernel: "paint", global: 3},
        ["add.frag", "a", {from: "bytes"}], ["add.frag", "b", {from: "rgb"}], ["add.frag", "c", {from: "tight"}],
        ["add.frag", "plain", {from: "rgb"}]]}"#);
    crate::assert_close(&read(&mut p, "a"), &[[1.0; 4], [1.2; 4], [1.4; 4]].concat(), 1e-6);
    assert_eq!(read::<[f32; 4]>(&mut p, "b")[2], [5.0, 5.0, 5.0, 2.0]);
    assert_eq!(read::<[f32; 4]>(&mut p, "c")[2], [2.0, 3.0, 4.0, 2.0]);
    assert_eq!(read::<f32>(&mut p, "plain"), [3.0, 4.0, 5.0]);
}

#[test]
fn only_stale_data_moves() {
    let shader = "#version 430
        layout(local_size_x = 1) in;
        layout(std430) buffer X { vec3 x[]; }; layout(std430) buffer Table { vec3 table[]; }; layout(std430) buffer Sum { vec3 sum[]; };
        void main() { uint i = gl_GlobalInvocationID.x; sum[i] += x[i] * table[i]; }";
    let mut p = Folder::with(&[KERNELS, ("a.comp", shader)]).run(1, r#"{buffers: {
        x: {type: "float3", shape: 100}, table: {type: "float3", shape: 100}, sum: {type: "float3", shape: 100}},
        setup: [{CL "k.cl", kernel: "shift", global: 100, args: ["table"]}],
        pipeline: [{CL "k.cl", kernel: "shift", global: 100, every: 2}, {GL "a.comp", dispatch: 100}, {GL "a.comp", dispatch: 100}]}"#);
    let (before, plan) = (p.stats(), p.explain().unwrap());
    p.run(10).unwrap();
    let Stats { bytes_to_device, bytes_to_host, allocations, .. } = p.stats();
    let moved = if plan.contains("hand over through the host, because") { 5 * 1600 } else { 0 };
    assert_eq!(
        [bytes_to_device - before.bytes_to_device, bytes_to_host - before.bytes_to_host],
        [moved; 2]
    );
    assert_eq!(allocations, before.allocations);
    assert_eq!(plan.matches("move").count(), 1, "{plan}");
    assert!(
        plan.contains("\n  move x from") && plan.contains("barrier for storage blocks"),
        "{plan}"
    );
    // `x` is k (1, 2, 3) in frames 2k - 2 and 2k - 1.
    assert_eq!(read::<[f32; 3]>(&mut p, "sum"), [[72.0, 288.0, 648.0]; 100]);
}

#[test]
fn what_a_shader_stores_reaches_a_kernel_and_a_copy() {
    let shader = "layout(local_size_x = 1) in; layout(std430) buffer X { vec4 x[]; }; void main() { x[0] += 1.0; }";
    let mut p = Folder::with(&[KERNELS, ("a.comp", shader)]).run(3, r#"{
        buffers: {x: {type: "float4", shape: 1}, y: {type: "float4", shape: 1}}, textures: {t: {size: [1, 1]}},
        pipeline: [{GL "a.comp", dispatch: 1}, {type: "copy", from: "x", to: "t"}, {CL "k.cl", kernel: "twice", global: 1},
        {type: "copy", from: "t", to: "y"}]}"#);
    assert_eq!(["x", "y"].map(|name| read::<f32>(&mut p, name)), [[14.0; 4], [7.0; 4]]);
}

#[test]
fn pipelines_can_be_used_from_a_thread_pool() {
    use rayon::prelude::*;
    let one = |_| {
        let folder = Folder::with(&[super::FLAT]);
        read::<f32>(&mut folder.run(1, r#"{size: [1, 1], pipeline: [["flat.frag", "t"]]}"#), "t")
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    assert_eq!(
        pool.install(|| (0..16).into_par_iter().map(one).collect::<Vec<_>>()),
        [[1.0; 4]; 16]
    );
}

#[test]
fn an_empty_buffer_goes_between_a_kernel_and_a_shader() {
    let shader = "layout(local_size_x = 1) in; buffer X { vec4 x[]; }; buffer N { int n; };
        void main() { n = 7 + x.length(); if (x.length() > 0) x[0]++; }";
    let mut p = Folder::with(&[KERNELS, ("a.comp", shader)]).run(
        2,
        r#"{
        buffers: {x: {type: "float4", shape: 0}, n: {type: "int", shape: 1}},
        pipeline: [{CL "k.cl", kernel: "twice", global: 0}, {GL "a.comp", dispatch: 1}]}"#,
    );
    assert_eq!((read::<i32>(&mut p, "n"), read::<f32>(&mut p, "x")), (vec![7], vec![]));
}
