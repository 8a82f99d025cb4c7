"""What each row computes, how its result is checked, and how it is timed.

A contender's module has a function for each row that it enters. The function yields
`(style, work, result)`: `work()` does the job and waits for it, and `result()` fetches what the
first `work()` made. The style is "ordinary" for the code that most people write, and "expert"
for code with kept buffers, pinned memory, threads or a captured graph.
"""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import plain
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Entries = Iterator[tuple[str, Callable[[], object], Callable[[], Any]]]

KERNELS = Path(__file__).with_name("kernels.cl")
SHADERS = Path(__file__).with_name("gl")
MANDELBROT = Path(__file__).parent.parent / "examples/mandelbrot/mandelbrot.cl"
GRADIENT = Path(__file__).with_name("gradient.okl")
ELEMENTS = 1 << 20
ITEMS = 4096
DT = 0.01
A = 2.0
ESCAPE_LIMIT = 5000


def median_time(work: Callable[[], object]) -> float:
    """After a warm-up, at least five runs and half a second."""
    work()
    times: list[float] = []
    started = time.perf_counter()
    while len(times) < 5 or time.perf_counter() - started < 0.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def settle(work: Callable[[], object], is_gpu: bool) -> None:
    """Repeats `work` for as long as gpuloom takes to tune it."""
    started = time.perf_counter()
    while time.perf_counter() - started < (3 if is_gpu else 20):
        work()


def string() -> Floats:
    return np.array(np.sin(0.1 * np.arange(ITEMS)), np.float32)


@functools.cache
def axpy_inputs(n: int) -> tuple[Floats, Floats]:
    random = np.random.default_rng(1)
    return random.random(n, np.float32), random.random(n, np.float32)


@functools.cache
def matrix(side: int) -> Floats:
    return np.random.default_rng(2).random((side, side))


@functools.cache
def _columns(side: int) -> Floats:
    return np.ascontiguousarray(matrix(side).astype(np.float32).T)


def field(side: int) -> Floats:
    return np.random.default_rng(3).random((side, side, 4), np.float32)


def stencil_passes(side: int) -> int:
    return (1 << 26) // side**2


@functools.cache
def _smoothed(side: int) -> Floats:
    a = field(side)
    for _ in range(stencil_passes(side)):
        p = np.pad(a, [(1, 1), (1, 1), (0, 0)], "edge")
        a = 0.2 * (a + p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2])
    return a


@functools.lru_cache(1)
def dg_inputs(nodes: int, dtype: str) -> tuple[Floats, Floats]:
    """Three operators, and a row of values for each element."""
    random = np.random.default_rng(4)
    return random.random((3, nodes, nodes)).astype(dtype), random.random((ELEMENTS, nodes)).astype(
        dtype
    )


def dg_rows(job: Callable[[int, str], Entries]) -> list[Callable[[int], Entries]]:
    """A contender's `dg_f64` and `dg_f32`, whose results are by operator and element."""
    return [lambda nodes: job(nodes, "f8"), lambda nodes: job(nodes, "f4")]


def check(row: str, size: int, result: Floats) -> None:
    if row.startswith("one_call"):
        x, y = axpy_inputs(size)
        is_right = np.array_equal(result, A * x + y)
    elif row.startswith("kernel_"):
        expected = plain.expected(row.removeprefix("kernel_"), size)
        is_right = np.allclose(result[::7], expected, rtol=1e-4, atol=1e-4)
    elif row == "gl_stencil":
        is_right = np.allclose(result, _smoothed(size), rtol=0, atol=1e-4)
    elif row == "cl_to_gl":
        is_right = np.array_equal(result, np.ones((32, 32, 4)))
    elif row.startswith("dg_"):
        operators, u = dg_inputs(size, result.dtype.str[1:])
        expected = np.einsum("nij,ej->nei", operators, u[::101])
        is_right = np.allclose(result[:, ::101], expected, rtol=100 * np.finfo(u.dtype).eps, atol=0)
    elif row == "mandelbrot_split":
        # The set's area is 1.5066, in a window 2.8 wide.
        is_right = abs(float(np.mean(result == ESCAPE_LIMIT)) * 2.8**2 - 1.5066) < 0.02
    elif row == "rebuild":
        is_right = bool(result == 1)
    elif row.endswith("convert_upload"):
        is_right = np.array_equal(result, _columns(size))
    else:
        x, v = string().astype(np.float64), np.zeros(ITEMS)
        for _ in range(size):
            v += DT * (np.roll(x, 1) + np.roll(x, -1) - 2 * x)
            x += DT * v
        is_right = np.allclose(result, x, rtol=0, atol=1e-3)
    if not is_right:
        raise AssertionError(f"wrong result in {row} at size {size}")
