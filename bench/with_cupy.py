"""CuPy, with the same kernels in CUDA C."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy as cp
import cupyx
import jobs
import numpy as np
import with_numpy
from jobs import DT, ITEMS, KERNELS, A, Entries, Floats

COLD_START = """
import numpy as np, cupy as cp
x = cp.asarray(np.ones(1024, np.float32))
axpy = cp.ElementwiseKernel("float32 a, float32 x, float32 y", "float32 c", "c = a * x + y")
assert axpy(2, x, x).get()[0] == 3
"""
AS_CUDA = """
#define __kernel extern "C" __global__
#define __global
#define get_global_id(axis) (blockIdx.x * blockDim.x + threadIdx.x)
__device__ void operator+=(float4 &v, float by) { v.x += by, v.y += by, v.z += by, v.w += by; }
"""
STEPS_IN_A_GRAPH = 200
PIECE_BYTES = 4 << 20

module = cp.RawModule(code=AS_CUDA + KERNELS.read_text())
stream = cp.cuda.Stream(non_blocking=True)
threads = ThreadPoolExecutor(12)


def _string(group: int) -> tuple[Callable[[int], None], Any]:
    x, v, force = cp.asarray(jobs.string()), cp.zeros(ITEMS, "f4"), cp.zeros(ITEMS, "f4")
    cp.cuda.Device().synchronize()
    pull, kick, drift = (module.get_function(name) for name in ("pull", "kick", "drift"))
    grid, block, dt = (ITEMS // group,), (group,), np.float32(DT)

    def launch(steps: int) -> None:
        with stream:
            for _ in range(steps):
                pull(grid, block, (x, force))
                kick(grid, block, (v, force, dt))
                drift(grid, block, (x, v, dt))

    return launch, x


def eager_launch(steps: int) -> Entries:
    launch, x = _string(256)

    def work() -> None:
        launch(steps)
        stream.synchronize()

    yield "ordinary", work, x.get


def step_loop(steps: int) -> Entries:
    yield from eager_launch(steps)
    for group in (128, 256):
        launch, x = _string(group)
        stream.begin_capture()
        launch(STEPS_IN_A_GRAPH)

        def work(graph: Any = stream.end_capture()) -> None:  # noqa: B008
            for _ in range(steps // STEPS_IN_A_GRAPH):
                graph.launch(stream)
            stream.synchronize()

        yield "expert", work, x.get


def _uploader(array: Floats) -> tuple[Callable[[], None], Any]:
    """Threads copy pieces into pinned memory, and each piece goes on to the device at once."""
    flat, pinned, device = (
        array.ravel(),
        cupyx.empty_pinned(array.size, array.dtype),
        cp.asarray(array),
    )
    step = PIECE_BYTES // array.itemsize
    pieces = [slice(start, start + step) for start in range(0, flat.size, step)]
    targets = [device.ravel()[piece] for piece in pieces]

    def send(index: int) -> None:
        np.copyto(pinned[pieces[index]], flat[pieces[index]])
        targets[index].set(pinned[pieces[index]], stream)

    def upload() -> None:
        list((threads.map if len(pieces) > 1 else map)(send, range(len(pieces))))

    device.fill(0)
    cp.cuda.Device().synchronize()
    return upload, device


def one_call(n: int) -> Entries:
    x, y = jobs.axpy_inputs(n)
    (send_x, kept_x), (send_y, kept_y), c = _uploader(x), _uploader(y), cp.empty(n, "f4")
    kernel = module.get_function("axpy")

    def ordinary() -> object:
        return (A * cp.asarray(x) + cp.asarray(y)).get()

    def expert() -> object:
        send_x()
        send_y()
        kernel((n // 256,), (256,), (np.float32(A), kept_x, kept_y, c), stream=stream)
        return c.get(stream, out=cupyx.empty_pinned(n, np.float32))

    yield "ordinary", ordinary, ordinary
    yield "expert", expert, expert


def convert_upload(side: int) -> Entries:
    rows = jobs.matrix(side)
    (send, wide), columns = _uploader(rows), cp.zeros((2, side, side), "f4")

    def ordinary() -> None:
        columns[0] = cp.asarray(rows).T
        cp.cuda.Device().synchronize()

    def expert() -> None:
        send()
        with stream:
            columns[1] = wide.T
        stream.synchronize()

    yield "ordinary", ordinary, columns[0].get
    yield "expert", expert, columns[1].get


def _dg(nodes: int, dtype: str) -> Entries:
    for style, work, result in with_numpy.dg(nodes, dtype, cp, cp.cuda.Device().synchronize):
        yield style, work, result().get


dg_f64, dg_f32 = jobs.dg_rows(_dg)
