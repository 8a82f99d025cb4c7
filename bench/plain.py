"""The `kernel_*` rows: the launches of `plain.cl`, and their results by NumPy."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

SOURCE = Path(__file__).with_name("plain.cl")
LAUNCHES = 20
RADIUS, WIDTH, SOFTENING = 3, 9, 0.01


class Launch(NamedTuple):
    """A kernel takes its inputs, its output, and then its numbers."""

    items: tuple[int, ...]
    inputs: list[Floats]
    shape: tuple[int, ...]
    numbers: list[float]
    # Every seventh row of the output.
    expected: Callable[[], Floats]


def _random(*shape: int) -> Floats:
    return np.random.default_rng(5).random(shape, np.float32)


def _stencil(side: int, axes: int, own: float, near: float) -> Launch:
    a = _random(*[side] * axes)

    def expected() -> Floats:
        b = own * a + near * sum(np.roll(a, by, axis) for by in (1, -1) for axis in range(axes))
        return np.pad(b[(slice(1, -1),) * axes], 1)[::7]

    return Launch(a.shape, [a], a.shape, [side] * (4 - axes), expected)


def _blur(side: int) -> Launch:
    a, span = _random(side, side), range(2 * RADIUS + 1)

    def expected() -> Floats:
        p = np.pad(a, RADIUS, "edge")
        return np.mean([p[y : y + side : 7, x : x + side] for y in span for x in span], 0)  # type: ignore[no-any-return]

    return Launch(a.shape, [a], a.shape, [side, side, RADIUS], expected)


def _matmul(side: int) -> Launch:
    a, b = _random(2, side, side)
    return Launch(a.shape, [a, b], a.shape, [side], lambda: a[::7] @ b)


def _nbody(n: int) -> Launch:
    bodies = _random(n, 4)
    bodies[:, 3] /= n

    def pull(own: Floats) -> Floats:
        d = bodies[:, :3] - own[:3]
        return np.append(bodies[:, 3] * (np.einsum("ij,ij->i", d, d) + SOFTENING) ** -1.5 @ d, 0)

    return Launch(
        (n,), [bodies], (n, 4), [n, SOFTENING], lambda: np.array(list(map(pull, bodies[::7])))
    )


def _transpose(side: int) -> Launch:
    a = _random(side, side)
    return Launch(a.shape, [a], a.shape, [side, side], lambda: a.T[::7])


def _convolve(n: int) -> Launch:
    a, weights = _random(n + WIDTH - 1), _random(WIDTH)
    return Launch((n,), [a, weights], (n,), [WIDTH], lambda: np.correlate(a, weights)[::7])


# With each one's size on a GPU and on a CPU.
KERNELS: dict[str, tuple[Callable[[int], Launch], int, int]] = {
    "stencil": (lambda side: _stencil(side, 2, 0.2, 0.2), 4096, 2048),
    "stencil_3d": (lambda side: _stencil(side, 3, 0.4, 0.1), 256, 128),
    "blur": (_blur, 4096, 512),
    "matmul": (_matmul, 1024, 256),
    "nbody": (_nbody, 32768, 1024),
    "transpose": (_transpose, 4096, 2048),
    "convolve": (_convolve, 1 << 24, 1 << 21),
}


@functools.lru_cache(1)
def launch(kernel: str, size: int) -> Launch:
    return KERNELS[kernel][0](size)


@functools.lru_cache(1)
def expected(kernel: str, size: int) -> Floats:
    return launch(kernel, size).expected()
