//! Exactly the work-items asked for run, and each sees what it would in one plain launch.

use crate::{contents, refused, workspace};
use gpuloom::ErrorKind::Argument;
use gpuloom::{Grid, Scalar, args};

const SIZES: [&[usize]; 7] =
    [&[1], &[1009], &[100_003], &[601, 799], &[4099, 7], &[3, 200_003], &[67, 31, 37]];

fn coordinates(mut index: usize, sides: &[usize]) -> [i32; 3] {
    [0, 1, 2].map(|axis| {
        let side = sides.get(axis).copied().unwrap_or(1);
        let coordinate = index % side;
        index /= side;
        coordinate as i32
    })
}

#[test]
fn a_kernel_with_no_guard_runs_each_item_once() {
    let mut ws = workspace(
        "kernel void count(global int *seen, int w, int h) {
            atomic_add(seen + (get_global_id(2) * h + get_global_id(1)) * w + get_global_id(0), get_work_dim());
        }",
    );
    for sides in SIZES {
        let items: usize = sides.iter().product();
        ws.set("seen", &vec![100; items + 5000]).unwrap();
        ws.launch("count", sides, args![w = sides[0], h = *sides.get(1).unwrap_or(&1)]).unwrap();
        let expected = [vec![100 + sides.len() as i32; items], vec![100; 5000]].concat();
        assert!(contents::<i32>(&mut ws, "seen") == expected, "{sides:?}");
    }
}

#[test]
fn sizes_and_offsets_are_those_of_the_whole_launch() {
    let mut ws = workspace(
        "#define ALL(f) (int4)(f(0), f(1), f(2), 0)
        kernel void sizes(global int4 *out) {
            int4 id = ALL(get_global_id), size = ALL(get_global_size);
            out[(id.z * size.y + id.y) * size.x + id.x] = id + 2 * size + 1000 * ALL(get_global_offset);
        }",
    );
    for sides in SIZES {
        ws.create_buffer("out", (sides.iter().product(), 4), Scalar::I32).unwrap();
        ws.launch("sizes", sides, args![]).unwrap();
        for (index, row) in contents::<[i32; 4]>(&mut ws, "out").iter().enumerate() {
            let id = coordinates(index, sides);
            let expected =
                [0, 1, 2].map(|axis| id[axis] + 2 * *sides.get(axis).unwrap_or(&1) as i32);
            assert_eq!(row[..3], expected, "{sides:?}");
        }
    }
}

#[test]
fn group_ids_agree_with_global_ids() {
    let mut ws = workspace(
        "kernel void groups(global int *ok, global int *shape) {
            bool agree = true;
            for (int d = 0; d < 3; d++) {
                agree &= get_group_id(d) * get_local_size(d) + get_local_id(d) == get_global_id(d);
                agree &= get_num_groups(d) * get_local_size(d) == get_global_size(d) && !get_global_offset(d);
                shape[d] = get_local_size(d);
            }
            ok[get_global_id(1) * get_global_size(0) + get_global_id(0)] += agree;
        }",
    );
    ws.create_buffer("shape", 3, Scalar::I32).unwrap();
    // The third has more groups along y than one CUDA launch holds.
    let cases = [
        (Grid::new(1000), 1000, [250, 1, 1]),
        (Grid::new((601, 10)), 6010, [1, 10, 1]),
        (Grid::new((4, 140_000)).local((4, 1)), 560_000, [4, 1, 1]),
        (Grid::new(2048).local(1024), 2048, [1024, 1, 1]),
    ];
    for (grid, items, shape) in cases {
        ws.create_buffer("ok", items, Scalar::I32).unwrap();
        ws.launch("groups", grid, args![]).unwrap();
        assert!(contents::<i32>(&mut ws, "ok") == vec![1; items]);
        assert_eq!(contents::<i32>(&mut ws, "shape"), shape);
    }
}

#[test]
fn local_sizes_are_checked_and_a_required_one_is_used() {
    let mut ws = workspace(
        "kernel void any(global int *x) { x[0] = 1; }
        #define SIDE (2 * 4)
        kernel __attribute__((reqd_work_group_size(SIDE, 2, 1))) void fixed(global int *x) {
            barrier(CLK_LOCAL_MEM_FENCE);
            x[0] = 10 * get_local_size(0) + get_local_size(1);
        }",
    );
    ws.create_buffer("x", 1, Scalar::I32).unwrap();
    let cases: [(_, _, &[&str]); 7] = [
        (
            "any",
            Grid::new(100).local(64),
            &["global size 100", "local size 64", "128", "`round_up`"],
        ),
        ("any", Grid::new(1 << 20).local(1 << 20), &["local size 1048576", "the limit is"]),
        ("any", Grid::new((8, 8)).local(8), &["numbers of axes differ"]),
        ("any", Grid::new(8).local(0), &["at least 1"]),
        ("any", Grid::new([1; 4]), &["4 axes"]),
        ("fixed", Grid::new((16, 2)).local((4, 2)), &["requires 8 x 2 x 1"]),
        ("fixed", Grid::new(16), &["doesn't divide by local size 8 x 2 x 1"]),
    ];
    for (kernel, grid, parts) in cases {
        refused(ws.launch(kernel, grid, args![]), Argument, parts);
    }
    assert_eq!(contents::<i32>(&mut ws, "x"), [0]);
    ws.launch("fixed", (16, 4), args![]).unwrap();
    assert_eq!(contents::<i32>(&mut ws, "x"), [82]);
    assert_eq!(gpuloom::round_up(100, 64), 128);
}

#[test]
fn empty_buffers_and_launches_do_nothing() {
    let mut ws = workspace("kernel void k(global int *x, global float3 *none) { x[0] = 1; }");
    ws.create_buffer("x", 1, Scalar::I32).unwrap();
    ws.create_buffer("none", (0, 3), Scalar::F32).unwrap();
    for grid in [Grid::new(0), Grid::new((5, 0)), Grid::new(0).local(64)] {
        ws.launch("k", grid, args![]).unwrap().wait().unwrap();
    }
    assert_eq!(contents::<i32>(&mut ws, "x"), [0]);
    ws.launch("k", 1, args![]).unwrap();
    ws.fill("none", 1).unwrap();
    assert_eq!(contents::<i32>(&mut ws, "x"), [1]);
    assert_eq!(ws.download("none").unwrap().shape()[..], [0, 3]);
}

#[test]
fn more_than_two_to_the_32_bytes_and_two_to_the_31_items() {
    let mut ws = workspace(
        "kernel void mark(global uchar2 *x) { size_t i = get_global_id(0); x[i].y += i % 251; }",
    );
    let items = (1usize << 31) + 1000;
    // Small devices must refuse it, with both sizes.
    if let Err(error) = ws.create_buffer("x", (items, 2), Scalar::U8) {
        assert!(error.to_string().contains("4294969296 bytes"), "{error}");
        return;
    }
    ws.fill("x", [7, 1]).unwrap();
    ws.launch("mark", items, args![]).unwrap();
    for first in [0, (1 << 31) - 2, items - 4] {
        let mut rows = [[0u8; 2]; 4];
        ws.download_into("x", &mut rows, 2 * first).unwrap();
        assert_eq!(rows, [0, 1, 2, 3].map(|i| [7, 1 + ((first + i) % 251) as u8]));
    }
}
