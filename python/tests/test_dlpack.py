"""DLPack with NumPy everywhere, and with CuPy and PyTorch where there is a GPU for them."""

import functools
import gc
import weakref

import numpy as np
import pytest

import gpuloom as loom


class Foreign:
    """An array that can be reached through DLPack alone."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldForeign:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("wrap", [Foreign, OldForeign])
def test_host_arrays_of_other_libraries(task, ws, wrap):
    x = np.arange(12.0).reshape(3, 4)
    assert np.array_equal(
        task("widen").execute(6, [wrap(x.T[::2]), loom.OutputBuffer((2, 3))]), x.T[::2]
    )
    task("gather").execute(12, [wrap(x), loom.InOutBuffer(wrap(x)), 12])
    ws["x"] = wrap(x)
    assert ws.download("x").ravel().tolist() == list(range(11, -1, -1))


@pytest.mark.parametrize("wrap", [Foreign, OldForeign])
def test_a_capsule_is_marked_as_used_and_its_array_is_let_go(ws, wrap):
    x = np.ones(2)
    foreign, alive = wrap(x), weakref.ref(x)
    capsule = foreign.__dlpack__(**({"max_version": (1, 0)} if wrap is Foreign else {}))
    foreign.__dlpack__ = lambda **_: capsule
    ws["x"] = foreign
    del x, foreign
    assert '"used_dltensor' in repr(capsule) and alive() is None
    assert ws.download("x").tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", ">i4", "u8", "f8", "c8"])
@pytest.mark.parametrize("shape", [(), (2, 0), (2, 3, 4)])
def test_numpy_reads_an_exported_copy_in_either_form(ws, dtype, shape):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    ws["x"], old = x, Foreign(np.zeros(1))
    old.__dlpack__ = lambda **_: ws["x"].__dlpack__(dl_device=(1, 0))
    copies = np.from_dlpack(ws["x"], device="cpu"), np.from_dlpack(old)
    ws.close()
    for copy in copies:
        np.testing.assert_array_equal(copy, x.astype(x.dtype.newbyteorder("=")), strict=True)


def test_structs_are_not_exported(ws):
    ws["x"] = np.zeros(2, "f4, i4")
    with pytest.raises(BufferError, match="`view`"):
        np.from_dlpack(ws["x"], device="cpu")


def test_a_read_only_array_is_not_written(task):
    x = np.ones(2, np.float32)
    x.flags.writeable = False
    with pytest.raises(loom.ArgumentError, match=r"read-?only"):
        task("twice").execute(2, [loom.InOutBuffer(Foreign(x))])


def test_numpy_gets_a_copy_that_hides_no_lost_writes(ws):
    ws["x"] = np.float32([1, 2])
    ws.launch("twice", 2)
    copy = np.from_dlpack(ws["x"], device="cpu")
    assert copy.tolist() == [2, 4] and not copy.flags.writeable
    assert np.from_dlpack(ws["x"], device="cpu", copy=True).flags.writeable
    with pytest.raises(BufferError):
        np.from_dlpack(ws["x"], device="cpu", copy=False)


def test_a_copy_says_that_it_is_one(task, ws):
    """Otherwise a consumer would take its writes for writes to the buffer."""
    ws["x"] = np.float32([1, 2])
    copy = Foreign(np.zeros(2))
    copy.__dlpack__ = functools.partial(ws["x"].__dlpack__, dl_device=(1, 0), copy=True)
    assert task("widen").execute(2, [copy, loom.OutputBuffer(2)]).tolist() == [1, 2]
    with pytest.raises(loom.ArgumentError, match=r"read-?only"):
        task("twice").execute(2, [loom.InOutBuffer(copy)])


def test_a_task_uses_a_workspaces_buffer_where_it_is(task, ws):
    ws["x"], twice, gather = np.float32([1, 2, 3]), task("twice"), task("gather")
    ws.launch("slow", 3, rounds=0)
    twice.execute(3, [loom.InOutBuffer(ws["x"])])
    gather.execute(3, [ws["x"], loom.InOutBuffer(ws["x"]), 3])
    task("both").execute(3, [ws["x"], loom.OutputBuffer(3)])
    for stats in (twice.stats(), gather.stats()):
        assert stats["bytes_to_device"] == stats["bytes_to_host"] == 0
    assert twice.stats()["allocations"] == ws.stats()["bytes_to_host"] == 0
    assert ws.download("x").tolist() == [6, 4, 2]

    ws.create_buffer("wide", 2, np.float64)
    ws.fill("wide", 3)
    twice.execute(1, [loom.InOutBuffer(ws["wide"])])
    assert ws.download("wide").tolist() == [6, 3]


def test_reading_a_buffer_leaves_its_types_alone(task, ws):
    ws["x"] = np.array([0.1])
    ws["before"] = ws["x"]
    task("widen").execute(1, [ws["x"], loom.OutputBuffer(1)])
    ws.launch("twice", 1)
    ws["after"] = ws["x"]
    assert ws.download("before") == 0.1 and ws["after"].dtype == np.float64


def test_a_refused_output_leaves_a_buffer_as_it_was(task, ws):
    ws["x"], both = np.float32([65_535]), task("both")
    narrow = loom.ParallelTask("kernel void k(global float *x, global float *y) { y[0] = ++x[0]; }")
    with pytest.raises(loom.ArgumentError, match="doesn't fit float16"):
        narrow.execute(1, [loom.InOutBuffer(ws["x"]), loom.OutputBuffer(1, np.float16)])
    both.execute(1, [loom.InOutBuffer(ws["x"]), loom.OutputBuffer(1, np.float16)])
    assert ws.download("x") == 65_536


@pytest.fixture(params=["cupy", "torch"])
def gpu(request):
    """A library on the GPU, with what the tests need of it."""
    if "NVIDIA" not in loom.Workspace().device.platform:
        pytest.skip("needs an NVIDIA GPU")
    module = pytest.importorskip(request.param)
    if request.param == "cupy":
        stream = module.cuda.Stream(non_blocking=True)
        return module, module.asarray, module.asnumpy, stream
    stream = module.cuda.stream(module.cuda.Stream())
    return module, lambda array: module.tensor(array).cuda(), lambda t: t.cpu().numpy(), stream


def test_gpu_arrays_follow_the_rules_of_host_arrays(task, ws, gpu):
    _, to_gpu, to_host, _ = gpu
    values, twice = np.arange(12, dtype=np.float32).reshape(4, 3), task("twice")
    x = to_gpu(values)
    twice.execute(12, [loom.InOutBuffer(x)])
    if ws.driver == "cuda":
        assert twice.stats() | {"builds": 0} == dict.fromkeys(twice.stats(), 0) | {"launches": 1}
    task("both").execute(12, [x, loom.OutputBuffer(12)])
    assert np.array_equal(to_host(x), 2 * values)
    task("both").execute(4, [loom.InOutBuffer(x[:, 0]), loom.InOutBuffer(x[:, 1])])
    assert np.array_equal(to_host(x), 2 * values + [1, 2, 0])
    out = task("widen").execute(12, [to_gpu(values.astype(np.int64)).T, loom.OutputBuffer((3, 4))])
    assert np.array_equal(out, values.T)

    y = to_gpu(values)
    task("gather").execute(12, [y, loom.InOutBuffer(y), 12])
    ws["y"] = y
    ws.upload("y", y[3], offset=0)
    ws.download("y", out=x)
    assert to_host(x).ravel().tolist() == [2, 1, 0, *range(8, -1, -1)]


def test_a_call_comes_after_the_producers_stream(task, gpu):
    _, to_gpu, to_host, stream = gpu
    twice = task("twice")
    with stream:
        x = to_gpu(np.zeros(1 << 26, np.float32))
        for _ in range(200):
            x += 1
        twice.execute(len(x), [loom.InOutBuffer(x)])
        assert (to_host(x) == 400).all()


def test_a_buffer_is_shared_in_both_directions(ws, gpu):
    module, _, to_host, stream = gpu
    ws["x"] = np.zeros(1 << 20)
    ws.launch("slow", 1 << 20, rounds=100_000)
    with stream:
        shared = module.from_dlpack(ws["x"]) if ws.driver == "cuda" else pytest.skip("needs CUDA")
        assert (to_host(shared) == 2).all() and to_host(shared).dtype == np.float32
    # On the default stream, later work keeps its order too.
    for _ in range(5):
        for _ in range(12):
            ws.launch("twice", 1 << 20)
        shared /= 4096
    shared += 1
    assert (ws.download("x") == 3).all()
    ws["x"] = np.ones(1 << 20, np.float32)
    ws.close()
    gc.collect()
    assert (to_host(shared) == 3).all()


def test_padded_rows_stay_shared_through_a_kernel_that_falls_back(gpu):
    module, _, to_host, _ = gpu
    ws = loom.Workspace("cuda:")
    ws.load("""__attribute__((noinline)) int id() { return get_global_id(0); }
        kernel void k(global float3 *p) { p[id()] += 1; }""")
    ws["p"] = np.arange(6.0).reshape(2, 3)
    ws.launch("k", 2)
    shared = module.from_dlpack(ws["p"])
    assert to_host(shared).tolist() == [[1, 2, 3], [4, 5, 6]]
    shared *= 2
    ws.launch("k", 2)
    assert to_host(shared).tolist() == [[3, 5, 7], [9, 11, 13]]
