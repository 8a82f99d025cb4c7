"""PyOpenCL, on the device that BENCH_DEVICE names."""

import os
import warnings
from typing import Any

import jobs
import numpy as np
import plain
import pyopencl as cl
from jobs import DT, ITEMS, KERNELS, A, Entries, Floats

DEVICE = os.environ["BENCH_DEVICE"]
COLD_START = f"""
import numpy as np, pyopencl as cl
devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
context = cl.Context([d for d in devices if d.name.strip() == {DEVICE!r}][:1])
queue, x = cl.CommandQueue(context), np.ones(1024, np.float32)
program = cl.Program(context, open({str(KERNELS)!r}).read()).build()
given = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
c = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, x.nbytes)
program.axpy(queue, (1024,), None, np.float32(2), given, given, c)
cl.enqueue_copy(queue, x, c)
assert x[0] == 3
"""
TRANSPOSE = """
__kernel void transpose(__global const double *rows, __global float *columns, int side) {
    __local float tile[16][17];
    int x = get_local_id(0), y = get_local_id(1);
    int left = 16 * get_group_id(0), top = 16 * get_group_id(1);
    tile[y][x] = rows[(top + y) * side + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    columns[(left + y) * side + top + x] = tile[x][y];
}"""

GROUPS: dict[int, list[tuple[int, ...]]] = {
    1: [(128,), (256,)],
    2: [(32, 4), (64, 4), (8, 32)],
    3: [(64, 4, 1), (32, 4, 2)],
}

# Ordinary code fetches the kernel from the program in each call, which PyOpenCL warns of.
warnings.simplefilter("ignore")
devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
context = cl.Context([next(device for device in devices if device.name.strip() == DEVICE)])
queue = cl.CommandQueue(context)
program = cl.Program(context, KERNELS.read_text() + TRANSPOSE).build()


def _buffer(array: Floats) -> Any:
    return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array)


def _read(buffer: Any, *shape: int) -> Floats:
    array = np.empty(shape, np.float32)
    cl.enqueue_copy(queue, array, buffer)
    return array


def eager_launch(steps: int) -> Entries:
    for style in ("ordinary", "expert"):
        yield from _steps(steps, style)


step_loop = eager_launch


def _steps(steps: int, style: str) -> Entries:
    x, v, force = _buffer(jobs.string()), *(_buffer(np.zeros(ITEMS, np.float32)) for _ in range(2))
    pull, kick, drift = (cl.Kernel(program, name) for name in ("pull", "kick", "drift"))
    calls = [
        (pull, (x, force)),
        (kick, (v, force, np.float32(DT))),
        (drift, (x, v, np.float32(DT))),
    ]
    for kernel, args in calls:
        kernel.set_scalar_arg_dtypes([None, None, np.float32][: len(args)])
        kernel.set_args(*args)

    def typed_scalars() -> None:
        for _ in range(steps):
            for kernel, args in calls:
                kernel(queue, (ITEMS,), None, *args)
        queue.finish()

    def arguments_set_once() -> None:
        for _ in range(steps):
            for kernel, _args in calls:
                cl.enqueue_nd_range_kernel(queue, kernel, (ITEMS,), None)
        queue.finish()

    yield (
        style,
        typed_scalars if style == "ordinary" else arguments_set_once,
        lambda: _read(x, ITEMS),
    )


def one_call(n: int) -> Entries:
    x, y = jobs.axpy_inputs(n)

    def ordinary() -> Floats:
        c = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, x.nbytes)
        given = _buffer(x), _buffer(y)
        program.axpy(queue, (n,), None, np.float32(A), *given, c)
        return _read(c, n)

    kernel, kept = cl.Kernel(program, "axpy"), [_buffer(x) for _ in range(3)]
    kernel.set_args(np.float32(A), *kept)

    def expert() -> Floats:
        copies = [
            cl.enqueue_copy(queue, kept[i], given, is_blocking=False)
            for i, given in enumerate((x, y))
        ]
        cl.enqueue_nd_range_kernel(queue, kernel, (n,), None)
        result = _read(kept[2], n)
        del copies  # Dropping one earlier would wait for it.
        return result

    yield "ordinary", ordinary, ordinary
    yield "expert", expert, expert


def plain_kernel(name: str, size: int) -> Entries:
    """With no local size, and with each of the usual ones that divides the launch."""
    launch = plain.launch(name, size)
    kernel = cl.Kernel(cl.Program(context, plain.SOURCE.read_text()).build(), name)
    buffers = [*map(_buffer, launch.inputs), _buffer(np.zeros(launch.shape, np.float32))]
    numbers = (np.int32(n) if isinstance(n, int) else np.float32(n) for n in launch.numbers)
    kernel.set_args(*buffers, *numbers)
    groups = [g for g in GROUPS[len(launch.items)] if not np.any(np.mod(launch.items, g))]
    for group in [None, *groups]:

        def work(group: tuple[int, ...] | None = group) -> None:
            for _ in range(plain.LAUNCHES):
                cl.enqueue_nd_range_kernel(queue, kernel, launch.items, group)
            queue.finish()

        yield "expert" if group else "ordinary", work, lambda: _read(buffers[-1], *launch.shape)


def convert_upload(side: int) -> Entries:
    rows = jobs.matrix(side)
    wide, columns = _buffer(rows), cl.Buffer(context, cl.mem_flags.READ_WRITE, rows.nbytes // 2)
    kernel = cl.Kernel(program, "transpose")

    def ordinary() -> None:
        cl.enqueue_copy(queue, columns, np.ascontiguousarray(rows.T, np.float32))

    def expert() -> None:
        cl.enqueue_copy(queue, wide, rows)
        kernel(queue, (side, side), (16, 16), wide, columns, np.int32(side)).wait()

    yield "expert", expert, lambda: _read(columns, side, side)
    cl.enqueue_fill_buffer(queue, columns, np.float32(0), 0, rows.nbytes // 2)
    yield "ordinary", ordinary, lambda: _read(columns, side, side)


def mandelbrot_split(side: int) -> Entries:
    """On the one device."""
    kernel = cl.Program(context, jobs.MANDELBROT.read_text()).build().mandelbrot
    kept = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, 4 * side**2)
    staging = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, kept.size)
    pinned, _ = cl.enqueue_map_buffer(queue, staging, cl.map_flags.WRITE, 0, side**2, np.int32)

    def draw(counts: Any, host: Any) -> Any:
        numbers = np.array([side, side, jobs.ESCAPE_LIMIT], np.int32)
        kernel(queue, (side, side), None, counts, *numbers)
        cl.enqueue_copy(queue, host, counts)
        return host

    def ordinary() -> Any:
        counts = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, kept.size)
        return draw(counts, np.empty(side**2, np.int32))

    yield "ordinary", ordinary, ordinary
    yield "expert", lambda: draw(kept, pinned), lambda: pinned
