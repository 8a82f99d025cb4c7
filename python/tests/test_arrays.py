import dataclasses
import gc
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest

import gpuloom as loom


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    moved[...] = array
    return moved


def field_of_records(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


FORMS = {
    "plain": lambda a: a,
    "every other": lambda a: a[::2],
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-1],
    "Fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "a field": field_of_records,
    "no axes": lambda a: a[1, 1, ...],
    "empty": lambda a: a[:0],
    "a subclass": lambda a: a.view(np.recarray),
}
READ_ONLY_FORMS = {
    "broadcast": lambda a: np.broadcast_to(a[0], (3, 2, a.shape[1])),
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype),
    "a list": lambda a: a[:3].tolist(),
}


def sample(dtype, rows=6):
    return (np.arange(rows * 701).reshape(rows, 701) % 127).astype(dtype)


@pytest.mark.parametrize("form", [*FORMS, *READ_ONLY_FORMS])
def test_every_kind_of_array_gives_its_logical_values(task, ws, form):
    widen = task("widen")
    for dtype, rows in [("f4", 6), ("f8", 6), ("f2", 6), ("i8", 6), ("?", 6), ("f8", 4001)]:
        array = {**FORMS, **READ_ONLY_FORMS}[form](sample(dtype, rows))
        shape, size = np.shape(array), np.size(array)
        out = widen.execute(size, [array, loom.OutputBuffer(shape)])
        assert out.dtype == np.float64 and np.array_equal(out, array)
        ws["x"] = array
        assert np.array_equal(ws.download("x"), array)


@pytest.mark.parametrize("form", FORMS)
def test_every_writable_array_is_updated_in_place(task, ws, form):
    for dtype, rows in [("f4", 6), ("f8", 6), ("f4", 4001)]:
        array = FORMS[form](sample(dtype, rows))
        before = array.copy()
        assert task("twice").execute(array.size, [loom.InOutBuffer(array)]) is None
        assert np.array_equal(array, 2 * before)
        ws["x"] = before
        assert ws.download("x", out=array) is array and np.array_equal(array, before)


def test_arrays_that_cant_be_used_are_named(task):
    cases = [
        (loom.InOutBuffer(np.broadcast_to(np.float32(1), 4)), "read-only"),
        (loom.InOutBuffer([1.0]), "expected an array"),
        (loom.InOutBuffer(np.ones(1, int)), "array of int64"),
        (loom.InOutBuffer(np.array(["a"])), "no type like `<U1`"),
        (loom.InOutBuffer(np.ma.masked_equal([1.0, 2.0], 2)), "masked"),
        (loom.InOutBuffer(np.ones(1, complex)), "given complex128"),
    ]
    for argument, message in cases:
        with pytest.raises(loom.ArgumentError, match=f"(?s)`twice` can't take `x`.*{message}"):
            task("twice").execute(1, [argument])


@pytest.mark.parametrize("n", [1000, 1 << 21])
def test_an_input_is_read_as_it_was_before_the_call(task, n):
    x = np.arange(n, dtype=np.float32)
    task("gather").execute(n, [x, loom.InOutBuffer(x), n])
    assert np.array_equal(x, np.arange(n)[::-1])
    task("gather").execute(n - 1, {"y": loom.InOutBuffer(x[1:]), "x": x[:-1], "n": n - 1})
    assert np.array_equal(x, [n - 1, *range(1, n)])


def test_interleaved_arrays_are_both_updated_but_shared_elements_are_refused(task):
    pairs = np.zeros((5, 2), np.float32)
    task("both").execute(5, [loom.InOutBuffer(pairs[:, 0]), loom.InOutBuffer(pairs[:, 1])])
    assert pairs.tolist() == [[1, 2]] * 5
    with pytest.raises(loom.ArgumentError, match="share elements"):
        task("both").execute(5, [loom.InOutBuffer(pairs), loom.InOutBuffer(pairs[2:])])
    assert pairs.tolist() == [[1, 2]] * 5


def test_python_makes_no_copy(task):
    widen, x = task("widen"), np.ones((1000, 1000))[::-1].T
    tracemalloc.start()
    out = widen.execute(x.size, [x, loom.OutputBuffer(x.shape)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 and out.sum() == x.size


@pytest.mark.parametrize("n", [10, 1 << 20])
def test_results_are_independent_and_outlive_their_task(task, n):
    widen = task("widen")
    results = [widen.execute(n, [np.full(n, i), loom.OutputBuffer(n)]) for i in range(4)]
    tail = results.pop()[5:]
    widen.execute(n, [np.full(n, -1), loom.OutputBuffer(n)])
    widen.close()
    gc.collect()
    results[0] += 7
    assert [set(np.unique(result)) for result in [*results, tail]] == [{7}, {1}, {2}, {3}]


def test_structs_come_from_records_dicts_and_dataclasses():
    @dataclasses.dataclass
    class Push:
        a: float
        b: tuple
        c: int

    task = loom.ParallelTask("""
        typedef struct { float a; float3 b; char c; } Point;
        kernel void k(global Point *p, Point by, float2 z, global float2 *zs) {
            p->a += by.a; p->b += by.b; p->c += by.c; zs[0] += z;
        }""")
    device_dtype = task.program.dtype("Point")
    assert device_dtype.itemsize == 48 and device_dtype.fields["c"] == (np.int8, 32)
    host_dtype = np.dtype([("c", ">i4"), ("b", "f8", 3), ("a", "f2")])
    points, zs = np.zeros(1, host_dtype), np.zeros(1, complex)
    record = np.array((1, (2, 3, 4), 5), device_dtype)
    pushes = [record, record[()], {"a": 1, "b": [2, 3, 4], "c": np.int8(5)}, Push(1, (2, 3, 4), 5)]
    for by in pushes:
        task.execute(1, [loom.InOutBuffer(points), by, 1 + 2j, loom.InOutBuffer(zs)])
    assert (points["a"], points["b"].tolist(), points["c"], zs) == (4, [[8, 12, 16]], 20, 4 + 8j)
    out, _ = task.execute(1, [loom.OutputBuffer(1), record, (0, 0), loom.OutputBuffer(2)])
    assert out.dtype == device_dtype and out[0] == record


def test_images_and_local_memory():
    task = loom.ParallelTask("""
        kernel void k(read_only image2d_t row, sampler_t s, local float *tile, global float *out) {
            float2 at = (float2)(1.25f + get_global_id(0), 0.5f);
            tile[get_local_id(0)] = read_imagef(row, s, at).x;
            barrier(CLK_LOCAL_MEM_FENCE);
            out[get_global_id(0)] = tile[1 - get_local_id(0)];
        }""")
    image = np.array([[0.0, 8, 16]])
    for sampler, expected in [(loom.Sampler(), [14, 6]), (loom.Sampler(filter="nearest"), [16, 8])]:
        out = task.execute(2, [image, sampler, loom.Local(2), loom.OutputBuffer(2)], local_size=2)
        assert out.tolist() == expected


def test_a_view_of_some_fields_reaches_only_those(task, ws):
    records = np.zeros((3, 4), [(name, "f4") for name in "xyzm"])
    records["y"], records["m"] = np.arange(12).reshape(3, 4), 9
    for view in (records[["y"]].T, records[["y"]][:, :2]):
        out = task("widen").execute(view.size, [view, loom.OutputBuffer(view.shape)])
        assert np.array_equal(out, view["y"])

    source, points = (
        "kernel void k(global float3 *p) { p[get_global_id(0)] = 5; }",
        records[["x", "y", "z"]],
    )
    loom.ParallelTask(source).execute(12, [loom.InOutBuffer(points)])
    ws.load(source)
    ws.create_buffer("p", (12, 3), np.float32)
    ws.launch("k", 12)
    ws.download("p", out=points)
    assert (records["z"] == 5).all() and (records["m"] == 9).all()


def test_a_pointer_that_is_taken_as_a_vector_is_aligned():
    task = loom.ParallelTask("""
        float4 twice(global const float4 *p) { return p[0] + p[1]; }
        kernel void k(global const float *x, global float4 *out) { out[0] = twice(x); }""")
    for skipped in range(4):
        assert task.execute(1, [np.ones(20, "f4")[skipped:], loom.OutputBuffer(4)]).sum() == 8


def test_text_and_rarer_numbers():
    task = loom.ParallelTask("""
        typedef struct { char name[2]; } Tag;
        kernel void k(global void *raw, global Tag *tag, ulong n, int3 v, global int *none,
                      global ulong *out) {
            out[0] = ((global char *)raw)[1]; out[1] = tag->name[1]; out[2] = n; out[3] = v.z;
        }""")
    text, tag = np.array([b"abcd"]), np.array([(b"xy",)], [("name", "S2")])
    out = task.execute(1, [text, tag, Decimal(2**60 + 1), range(3), [], loom.OutputBuffer(4)])
    assert out.tolist() == [ord("b"), ord("y"), 2**60 + 1, 2]
