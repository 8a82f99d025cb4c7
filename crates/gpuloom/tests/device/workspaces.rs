use crate::{contents, refused, workspace};
use gpuloom::ErrorKind::{Argument, Device};
use gpuloom::{ArrayView, Scalar, Value, args};

const KERNELS: &str = "
    #define I get_global_id(0)
    kernel void scale(global const float *x, global float *y, float factor) { y[I] = factor * x[I]; }
    kernel void by_fours(global float4 *x) { x[I] = x[I].wzyx; }
    kernel void by_threes(global float3 *x) { x[I] = x[I].zyx; }
    kernel void precise(global double *x) { x[I] += 1; }
    kernel void bump(global uint *x) { x[I] += 1; }
    kernel void slow(global const int *x, global int *y, int rounds) {
        int sum = 0;
        for (int r = 0; r < rounds; r++) sum += x[(I + r) % 4096];
        y[I] = sum;
    }";

#[test]
fn the_first_kernel_settles_a_buffers_device_type() {
    let mut ws = workspace(KERNELS);
    ws.set("x", &[[0.1f64, 2.0, 3.0, 4.0]]).unwrap();
    assert_eq!(contents::<f64>(&mut ws, "x")[0], 0.1);
    ws.launch("scale", 4, args![y = "x", factor = 1]).unwrap();
    ws.launch("by_fours", 1, args![]).unwrap();
    let x = ws.download("x").unwrap();
    assert_eq!(
        (&x.shape()[..], x.as_slice::<f64>().unwrap()),
        (&[1, 4][..], &[4.0, 3.0, 2.0, 0.1f32.into()][..])
    );
    assert_eq!((ws.stats().bytes_to_device, ws.buffer("x").unwrap().nbytes()), (16, 32));
    refused(
        ws.launch("precise", 4, args![]),
        Argument,
        &["declared `double*`", "`x` holds `float`"],
    );

    ws.set("x", &[0.1f32, 2.0]).unwrap();
    ws.launch("precise", 2, args![]).unwrap();
    assert_eq!(contents::<f32>(&mut ws, "x"), [1.1, 3.0]);
}

#[test]
fn a_launch_that_is_refused_or_empty_settles_nothing() {
    let mut ws = workspace(KERNELS);
    ws.set("x", &[0.1f64]).unwrap();
    ws.set("y", &[1e300f64]).unwrap();
    refused(
        ws.launch("scale", 1, args![factor = 1]),
        Argument,
        &["buffer `y`", "1e300 doesn't fit float32"],
    );
    ws.launch("scale", 0, args![factor = 1]).unwrap();
    ws.launch("precise", 1, args![]).unwrap();
    assert_eq!([contents::<f64>(&mut ws, "x"), contents(&mut ws, "y")], [[1.1], [1e300]]);
    ws.set("y", &[1i32]).unwrap();
    refused(ws.launch("scale", 1, args![x = "y", factor = 1]), Argument, &["written to", "int32"]);
}

#[test]
fn rows_of_three_are_padded_for_float3_alone() {
    let mut ws = workspace(KERNELS);
    ws.create_buffer("x", (3, 3), Scalar::F32).unwrap();
    ws.upload("x", &[1, 2, 3, 4, 5, 6], 0).unwrap();
    ws.launch("by_threes", 3, args![]).unwrap();
    ws.upload("x", &[7.0, 8.0, 9.0], 24).unwrap();
    assert_eq!(contents::<i32>(&mut ws, "x"), [3, 2, 1, 6, 5, 4, 7, 8, 9]);
    assert_eq!(ws.download_from("x", 12).unwrap().shape()[..], [2, 3]);
    refused(ws.launch("scale", 1, args![y = "x", factor = 1]), Argument, &["holds `float3`"]);
    refused(ws.upload("x", &[[0.0; 3]], 4), Argument, &["not a multiple", "12 bytes"]);
}

#[test]
fn all_missing_arguments_are_in_one_error() {
    let mut ws = workspace(KERNELS);
    ws.create_buffer("xs", 1, Scalar::F32).unwrap();
    ws.params.set("factro", 2);
    let parts = ["`x`, `y` and `factor`", "did you mean `xs`?", "did you mean `factro`?"];
    refused(ws.launch("scale", 1, args![]), Argument, &parts);
    refused(ws.launch("scael", 1, args![]), Argument, &["did you mean `scale`?"]);
    refused(ws.launch("bump", 1, args![&[1u32]]), Argument, &["named buffers"]);
    refused(ws.download("xz"), Argument, &["no buffer `xz`", "did you mean `xs`?"]);
}

#[test]
fn one_name_may_be_a_buffer_and_a_value() {
    let mut ws = workspace(KERNELS);
    ws.set("factor", &[5.0f32]).unwrap();
    ws.params.set("factor", 3).set("other", 2);
    ws.launch("scale", 1, args![x = "factor", y = "factor"]).unwrap();
    ws.launch("scale", 1, args![x = "factor", y = "factor", factor = "other"]).unwrap();
    assert_eq!(contents::<f32>(&mut ws, "factor"), [30.0]);
}

#[test]
fn offsets_count_the_bytes_of_the_hosts_array() {
    let mut ws = workspace(KERNELS);
    for settles in [false, true] {
        ws.set("x", &[0.0f64, 1.0, 2.0, 3.0]).unwrap();
        if settles {
            ws.launch("scale", 4, args![y = "x", factor = 1]).unwrap();
        }
        ws.upload("x", &[8i16, 9], 16).unwrap();
        let mut pair = [0f32; 2];
        ws.download_into("x", &mut pair, 8).unwrap();
        assert_eq!(pair, [1.0, 8.0]);
        refused(ws.upload("x", &[1.0, 1.0], 24), Argument, &["32 bytes", "offset 24"]);
        refused(ws.download_into("x", &mut pair, 32), Argument, &["past its end"]);
        refused(ws.download_from("x", 40), Argument, &["past its end"]);
        assert_eq!(contents::<f64>(&mut ws, "x"), [0.0, 1.0, 8.0, 9.0]);
    }
}

#[test]
fn a_refused_transfer_leaves_both_sides_as_they_were() {
    let mut ws = workspace(KERNELS);
    let n = 3_000_000;
    ws.set("x", &vec![300u32; n]).unwrap();
    ws.launch("bump", n, args![]).unwrap();
    let mut update = vec![5i64; n];
    update[n - 1] = -1;
    refused(ws.upload("x", &update, 0), Argument, &["`x`", "-1 doesn't fit uint32"]);
    ws.upload("x", &[1u8], 0).unwrap();
    let mut bytes = vec![9u8; n];
    refused(ws.download_into("x", &mut bytes, 0), Argument, &["301 doesn't fit uint8"]);
    assert!(bytes == vec![9; n] && contents::<u32>(&mut ws, "x")[1..] == vec![301; n - 1]);
}

#[test]
fn untyped_buffers_take_any_pointer_and_any_bytes() {
    let mut ws = workspace(KERNELS);
    ws.make_buffers([("x", 8), ("y", 8)]).unwrap();
    ws.upload("x", &[1.5f32], 4).unwrap();
    ws.make_buffers([("x", 8), ("y", 12)]).unwrap();
    ws.launch("scale", 2, args![factor = 2]).unwrap();
    ws.launch("bump", 1, args![x = "y"]).unwrap();
    let mut words = [9u32; 3];
    ws.download_into("y", &mut words, 0).unwrap();
    assert_eq!(words, [1, 3f32.to_bits(), 0]);
    assert_eq!(
        ws.download("y").unwrap().as_slice::<u8>().unwrap(),
        bytemuck::cast_slice::<_, u8>(&words)
    );
}

#[test]
fn a_view_reinterprets_on_request() {
    let mut ws = workspace(KERNELS);
    ws.set("x", &[1.0f32, 2.0]).unwrap();
    refused(ws.launch("bump", 2, args![]), Argument, &["float32 values"]);
    let bits = ws.view("x", Scalar::U32).unwrap();
    ws.launch("bump", 2, args![&bits]).unwrap();
    assert_eq!(contents::<f32>(&mut ws, "x"), [1f32.next_up(), 2f32.next_up()]);
    assert_eq!(ws.read(&bits).unwrap().as_slice::<u32>().unwrap(), [0x3f80_0001, 0x4000_0001]);
    assert_eq!(ws.view("x", Scalar::U8).unwrap().shape()[..], [8]);
    refused(ws.launch("precise", 1, args![&bits]), Argument, &["a view as uint32"]);
}

#[test]
fn ensure_keeps_the_contents_that_fit() {
    let mut ws = workspace(KERNELS);
    ws.set("x", &[[1.0f64, 2.0, 3.0], [4.0, 5.0, 6.0]]).unwrap();
    ws.launch("by_threes", 2, args![]).unwrap();
    ws.ensure("x", 72).unwrap();
    assert_eq!(contents::<[i32; 3]>(&mut ws, "x"), [[3, 2, 1], [6, 5, 4], [0; 3]]);
    ws.ensure("x", 24).unwrap();
    refused(ws.ensure("x", 30), Argument, &["24 bytes each"]);
    assert_eq!(contents::<i32>(&mut ws, "x"), [3, 2, 1]);
    ws.ensure("x", 0).unwrap();
    assert!(ws.contains("x") && ws.buffer("x").unwrap().nbytes() == 0);
    ws.ensure("x", 24).unwrap();
    ws.ensure("fresh", 3).unwrap();
    assert_eq!([contents::<i32>(&mut ws, "x"), contents(&mut ws, "fresh")], [[0; 3]; 2]);
    ws.remove("x").unwrap();
    assert_eq!(ws.names().collect::<Vec<_>>(), ["fresh"]);
}

#[test]
fn swap_copy_and_fill() {
    let mut ws = workspace(KERNELS);
    ws.create_buffer("a", (1001, 3), Scalar::I16).unwrap();
    ws.create_buffer("b", 3, Scalar::F64).unwrap();
    ws.fill("a", [1, -2, 3]).unwrap();
    ws.fill("b", 0.1).unwrap();
    ws.swap("a", "b").unwrap();
    assert_eq!(contents::<f64>(&mut ws, "a"), [0.1; 3]);
    assert!(contents::<[i16; 3]>(&mut ws, "b") == [[1, -2, 3]; 1001]);
    refused(ws.fill("b", 0.5), Argument, &["can't fill `b`", "given 0.5"]);
    refused(ws.fill("b", Value::from([1, 2])), Argument, &["2 values"]);
    refused(ws.copy("a", "b"), Argument, &["24 bytes of `double`", "6006 bytes of `short`"]);

    ws.create_buffer("single", 3, Scalar::F32).unwrap();
    ws.set("open", &[1.0f64, 2.0, 3.0]).unwrap();
    ws.copy("open", "single").unwrap();
    ws.set("whole", &[0i64; 3]).unwrap();
    refused(ws.copy("single", "whole"), Argument, &["`float`", "`long`"]);
    assert_eq!(contents::<f32>(&mut ws, "single"), [1.0, 2.0, 3.0]);
}

#[test]
fn a_buffer_outlives_the_launches_that_use_it() {
    let mut ws = workspace(KERNELS);
    ws.params.set("rounds", 20_000);
    for name in ["y0", "y1", "y2"] {
        ws.create_buffer(name, 4096, Scalar::I32).unwrap();
    }
    ws.set("x", &[1; 4096]).unwrap();
    let first = ws.launch("slow", 4096, args![y = "y0"]).unwrap();
    ws.set("x", &[2; 4096]).unwrap();
    ws.launch("slow", 4096, args![y = "y1"]).unwrap();
    ws.set("x", &[3; 5000]).unwrap();
    let last = ws.launch("slow", 4096, args![y = "y2"]).unwrap();
    ws.remove("x").unwrap();
    ws.load(KERNELS).unwrap();
    // Another workspace draws on the same pool.
    workspace(KERNELS).set("intruder", &[-1; 5000]).unwrap();
    last.wait().unwrap();
    assert!(first.done().unwrap());
    for (name, value) in [("y0", 20_000), ("y1", 40_000), ("y2", 60_000)] {
        assert!(contents::<i32>(&mut ws, name) == [value; 4096]);
    }
}

#[test]
fn a_buffer_above_the_limit_is_refused_and_the_workspace_goes_on() {
    let mut ws = workspace(KERNELS);
    ws.set("x", &[1u32]).unwrap();
    refused(
        ws.create_buffer("x", 1 << 50, Scalar::F32),
        Device,
        &["`x` needs 4503599627370496 bytes", "holds"],
    );
    refused(ws.make_buffers([("x", 8), ("y", usize::MAX)]), Device, &["`y`"]);
    refused(ws.ensure("x", 1 << 50), Device, &["`x`"]);
    let endless =
        ArrayView::strided(&[0; 8], 0, Scalar::F64.into(), (1 << 30, 1 << 30), &[0, 0]).unwrap();
    refused(ws.set("x", endless), Device, &["`x`"]);
    ws.launch("bump", 1, args![]).unwrap();
    assert_eq!(contents::<u32>(&mut ws, "x"), [2]);
}
