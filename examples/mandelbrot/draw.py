"""Draws the set on every device, and a deep zoom: [mpirun -n 4] python draw.py PICTURE.png"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuloom as loom

SOURCE = Path(__file__).with_name("mandelbrot.cl")
SEAHORSE = (-0.743643887037151, 0.131825904205330)


def whole(side: int, comm: Any = None) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The counts, and which device did each row."""
    split = loom.Split(SOURCE, "mandelbrot", comm=comm)
    counts = split.execute((side, side), [loom.OutputBuffer((side, side)), side, side, 5000])
    owners = np.zeros(side, np.int64)
    for device, share in enumerate(split.report):
        for start, end in share["ranges"]:
            owners[start:end] = device
    return counts, owners


def zoom(side: int, limit: int, comm: Any = None) -> tuple[Any, int]:
    """The outputs of a window a billionth wide, and how many of its points have not escaped."""
    split = loom.Split(SOURCE, "zoom", comm=comm)
    state = {"z": (side, side, 2), "counts": (side, side), "finished": (side, side)}
    arguments: dict[str, Any] = {name: loom.OutputBuffer(shape) for name, shape in state.items()}
    arguments |= {"centre": SEAHORSE, "span": 1e-9}
    return split.converge((side, side), arguments, limit=limit), split.unfinished


def draw(path: str, comm: Any) -> None:
    (counts, owners), (deep, _) = whole(1024, comm), zoom(512, 20_000, comm)
    if counts is None:
        return
    import matplotlib.pyplot as plt

    _, (left, rows, right) = plt.subplots(
        1, 3, figsize=(8, 4), width_ratios=[1, 0.08, 1], layout="constrained"
    )
    left.imshow(np.log1p(counts), cmap="magma")
    rows.imshow(owners[:, None], cmap="tab10", vmax=9.5, aspect="auto", interpolation="none")
    right.imshow(np.log(deep[1]), cmap="twilight_shifted")
    titles = ["execute", f"{owners.max() + 1} devices", "converge, a billionth wide"]
    for axes, title in zip((left, rows, right), titles, strict=True):
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    plt.savefig(path, dpi=90)


if __name__ == "__main__":
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        from mpi4py import MPI

        draw(sys.argv[1], MPI.COMM_WORLD)
    else:
        draw(sys.argv[1], None)
