use crate::refused;
use gpuloom::ErrorKind::Argument;
use gpuloom::{
    Array, ArrayView, ArrayViewMut, DType, Grid, InOutBuffer, Local, OutputBuffer, ParallelTask,
    Result, Scalar, TaskOptions, args, f16,
};

const AXPY: &str =
    "kernel void axpy(float a, global const float *x, global const float *y, global float *out) {
    size_t i = get_global_id(0);
    out[i] = a * x[i] + y[i];
}";

#[test]
fn arrays_of_every_size_are_converted_on_the_way_in_and_out() {
    let task = ParallelTask::new(AXPY).unwrap();
    for n in [0, 1, 1009, 100_003, 1 << 20, 9_000_011] {
        let x: Vec<f64> = (0..n).map(|i| (i % 1000) as f64).collect();
        let y: Vec<f32> = (0..n).map(|i| (i % 7) as f32).collect();
        let expected = || (0..n).map(|i| (3 * (i % 1000) + i % 7) as f64);
        for _ in 0..2 {
            let out: Array = task.execute(n, args![3, &x, &y, OutputBuffer::new(n)]).unwrap();
            assert!(out.as_slice::<f32>().unwrap().iter().map(|&v| f64::from(v)).eq(expected()));
        }
        let wide: Array = task
            .execute(n, args![out = OutputBuffer::of::<f64>(n), a = 3.0, y = &y, x = &x])
            .unwrap();
        assert!(wide.as_slice::<f64>().unwrap().iter().copied().eq(expected()));
    }
}

#[test]
fn scalars_and_vectors_are_converted_or_refused() {
    let task = ParallelTask::new(
        "kernel void k(float a, int n, uchar c, long big, short2 s, float3 v, global double *out) {
            out[0] = a; out[1] = n; out[2] = c; out[3] = big; out[4] = s.y; out[5] = v.z;
        }",
    )
    .unwrap();
    let call = |n: gpuloom::Value| -> Result<Vec<f64>> {
        task.execute(
            1,
            args![3, n, 255, -(1i64 << 40), [1, -2], &[0.0, 1.0, 2.5], OutputBuffer::new(6)],
        )
    };
    assert_eq!(call(7.0.into()).unwrap(), [3.0, 7.0, 255.0, -(2f64.powi(40)), -2.0, 2.5]);
    refused(
        call(0.5.into()),
        Argument,
        &["kernel `k` can't take `n`", "<source>:1:24", "declared `int`, given 0.5"],
    );
    refused(call((1i64 << 31).into()), Argument, &["given 2147483648, which is out of range"]);
    refused(call([1, 2].into()), Argument, &["given [1, 2]"]);
}

#[test]
fn an_input_never_changes_and_an_in_out_buffer_does() {
    let task = ParallelTask::new(
        "kernel void k(global const int *sly, global int *scratch, global int *total) {
            int i = get_global_id(0);
            scratch[i] += 1;
            ((global int *)sly)[i] += 1;
            total[i] += scratch[i] + sly[i];
        }",
    )
    .unwrap();
    for n in [5, 300_000] {
        let mut input = Array::zeros(n, Scalar::I32).unwrap();
        let mut total = vec![10; n];
        task.execute::<()>(n, args![&input, &input, InOutBuffer::new(&mut total)]).unwrap();
        assert!(
            total.iter().all(|&sum| sum == 12) && input.as_bytes().iter().all(|&byte| byte == 0)
        );
        task.execute::<()>(n, args![&total, &total, InOutBuffer::new(&mut input)]).unwrap();
        assert!(input.as_slice::<i32>().unwrap().iter().all(|&sum| sum == 26));
    }
}

#[test]
fn a_strided_array_is_updated_in_place() {
    let task = ParallelTask::new(
        "kernel void k(global float *x) { x[get_global_id(0)] += get_global_id(0); }",
    )
    .unwrap();
    let mut matrix = [100.0f64; 6];
    let columns = ArrayViewMut::new(&mut matrix, (2, 3)).unwrap().transposed();
    task.execute::<()>(6, args![InOutBuffer::new(columns)]).unwrap();
    assert_eq!(matrix, [100.0, 102.0, 104.0, 101.0, 103.0, 105.0]);
}

#[test]
fn a_refused_call_changes_nothing() {
    let task = ParallelTask::new(
        "kernel void k(global int *a, global int *b) { a[get_global_id(0)] = 1; b[get_global_id(0)] *= 100; }",
    )
    .unwrap();
    let (mut wide, mut narrow) = (vec![7i64; 2], vec![1i8, 2]);
    let result =
        task.execute::<()>(2, args![InOutBuffer::new(&mut wide), InOutBuffer::new(&mut narrow)]);
    refused(result, Argument, &["`b`", "200 doesn't fit int8"]);
    assert_eq!((wide, narrow), (vec![7, 7], vec![1, 2]));
    let result = task.execute::<Array>(2, args![&[1i64, 1 << 40], OutputBuffer::new(2)]);
    refused(result, Argument, &["`a`", "1099511627776 doesn't fit int32"]);
    assert_eq!(task.stats().launches, 1);
    let (mut exact, mut narrow) = (Array::zeros(2, Scalar::I32).unwrap(), vec![1i8, 2]);
    assert!(
        task.execute::<()>(2, args![InOutBuffer::new(&mut exact), InOutBuffer::new(&mut narrow)])
            .is_err()
    );
    assert_eq!(exact.as_bytes(), [0; 8]);
}

#[test]
fn mistakes_in_a_call_are_named() {
    let (task, x) = (ParallelTask::new(AXPY).unwrap(), [1.0f32; 4]);
    let out = || OutputBuffer::new(4);
    let cases = [
        (args![1, &x, out()], "takes 4 arguments, but got 3"),
        (args![a = 1, x = &x, y = &x, oot = out()], "did you mean `out`?"),
        (args![x = &x, out = out()], "no argument for `a` and `y`"),
        (args![1, &x, &x, &x], "no output"),
        (args![1, 2, &x, out()], "declared `float*`, given 2"),
        (args![&x, &x, &x, out()], "declared `float`, given [1.0, 1.0, 1.0, 1.0]"),
        (args![1, &x, &x, out().dtype(Scalar::I32)], "its output is an array of int32"),
        (args![1, &x, out(), out()], "given 2 outputs"),
    ];
    for (arguments, message) in cases {
        refused(task.execute::<Array>(4, arguments), Argument, &[message]);
    }
    let two = "kernel void first() {} kernel void second() {}";
    refused(ParallelTask::new(two), Argument, &["several kernels", "`first` and `second`"]);
    let misspelt = TaskOptions { kernel: Some("secnod"), ..TaskOptions::default() };
    refused(ParallelTask::with(two, misspelt), Argument, &["did you mean `second`?"]);
}

#[test]
fn outputs_start_as_zeros_whatever_ran_before() {
    let task = ParallelTask::new(
        "kernel void k(global int *a, global uchar *b, int writes) {
            if (writes) { a[get_global_id(0)] = -1; b[get_global_id(0)] = 9; }
        }",
    )
    .unwrap();
    for n in [33, 1_000_001] {
        for writes in [1, 1, 0] {
            let outputs = args![OutputBuffer::new(n), OutputBuffer::new(n), writes];
            let (a, b): (Vec<i32>, Vec<u8>) = task.execute(n, outputs).unwrap();
            assert!(a == vec![-writes; n] && b == vec![9 * writes as u8; n]);
        }
    }
}

#[test]
fn vector_pointers_take_rows_and_complex_numbers() {
    let task = ParallelTask::new(
        "kernel void k(global const float3 *p, global const float2 *z, global const void *raw, global float3 *out) {
            int i = get_global_id(0);
            out[i] = p[i].zyx + (float3)(z[i], ((global const uchar *)raw)[2 * i]);
        }",
    )
    .unwrap();
    let numbers = [0.5f64, 0.25, 1.5, 1.25];
    let complex = ArrayView::strided(
        bytemuck::cast_slice(&numbers),
        0,
        DType::Complex(Scalar::F64),
        2,
        &[16],
    )
    .unwrap();
    let call = |points: ArrayView| -> Result<Vec<[f32; 3]>> {
        task.execute(
            2,
            args![points, complex.clone(), &[0x0101u16, 0x0202], OutputBuffer::new((2, 3))],
        )
    };
    let expected = [[3.5, 2.25, 2.0], [7.5, 6.25, 6.0]];
    assert_eq!(call((&[[1, 2, 3], [4, 5, 6]]).into()).unwrap(), expected);
    assert_eq!(call((&[[1f32, 2.0, 3.0, 9.0], [4.0, 5.0, 6.0, 9.0]]).into()).unwrap(), expected);
    refused(
        call((&[1, 2, 3, 4, 5, 6]).into()),
        Argument,
        &["declared `float3*`", "rows of 3 or 4"],
    );
}

#[test]
fn half_pointers_are_converted() {
    let task = ParallelTask::new(
        "kernel void k(global const half *x, global half *y) {
            vstore_half(2 * vload_half(get_global_id(0), x), get_global_id(0), y);
        }",
    )
    .unwrap();
    let y: Array = task.execute(2, args![&[0.1f64, -300.0], OutputBuffer::new(2)]).unwrap();
    assert_eq!(y.as_slice::<f16>().unwrap(), [f16::from_bits(0x3266), f16::from_f32(-600.0)]);
    refused(
        task.execute::<Array>(1, args![&[7e4f32], OutputBuffer::new(1)]),
        Argument,
        &["doesn't fit float16"],
    );
}

#[test]
fn local_and_constant_memory_work_together() {
    let task = ParallelTask::new(
        "constant int BIAS[2] = {100, 200};
        kernel void k(constant int *x, local char *tags, local int4 *tile, global int *sums, int which) {
            local int first;
            int l = get_local_id(0);
            if (l == 0) first = get_group_id(0);
            tags[l] = l;
            tile[l] = x[get_global_id(0)];
            barrier(CLK_LOCAL_MEM_FENCE);
            int sum = first + (which ? BIAS : x)[1];
            for (int i = 0; i < get_local_size(0); i++) sum += tile[i].w * tags[i];
            sums[get_group_id(0)] = sum;
        }",
    )
    .unwrap();
    let x: Vec<i32> = (0..15).collect();
    let call = |grid: Grid, tile| -> Result<Vec<i32>> {
        task.execute(grid, args![&x, Local(5), Local(tile), OutputBuffer::new(3), 1])
    };
    let expected: Vec<i32> =
        (0..3).map(|g| 200 + g + (0..5).map(|l| l * (5 * g + l)).sum::<i32>()).collect();
    assert_eq!(call(Grid::new(15).local(5), 5).unwrap(), expected);
    refused(call(Grid::new(15), 5), Argument, &["without a local size"]);
    refused(
        call(Grid::new(15).local(5), 1 << 30),
        Argument,
        &["17179869189 bytes of local memory", "limit"],
    );
}

#[test]
fn threads_share_a_task() {
    let task = ParallelTask::new(AXPY).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..8usize {
            let (task, n) = (&task, 1 + thread * 70_001);
            scope.spawn(move || {
                let x = vec![thread as f32; n];
                for round in 0..10 {
                    let out: Vec<f32> =
                        task.execute(n, args![round, &x, &x, OutputBuffer::new(n)]).unwrap();
                    assert!(out == vec![((round + 1) * thread) as f32; n]);
                }
            });
        }
    });
}
