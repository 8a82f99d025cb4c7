"""Draws the cavity's wave and the solver's convergence: python plot.py PICTURE.png"""

import sys

import cavity
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.tri import Triangulation
from mesh import square
from reference import CORNERS, Triangle

DEGREE = 4


def draw_wave(axes: Axes) -> None:
    mesh = square(12)
    solver = cavity.start(mesh, DEGREE)
    solver.advance(cavity.DURATION)
    samples = Triangle(8).nodes
    ez = solver.fields()[:, 2] @ solver.triangle.interpolation(samples).T
    x, y = mesh.locate(samples)
    facets = Triangulation(*(samples @ CORNERS).T).triangles
    all_facets = facets + len(samples) * np.arange(len(ez))[:, None, None]
    fine = Triangulation(x.ravel(), y.ravel(), all_facets.reshape(-1, 3))
    axes.tricontourf(fine, ez.ravel(), np.linspace(-1, 1, 22), cmap="RdBu_r")

    edges = np.stack([mesh.corners, mesh.corners + mesh.edges], axis=2)
    is_border = mesh.is_wall | (mesh.owners[mesh.across // 3] != mesh.owners[:, None])
    for which, width in [(~is_border, 0.12), (is_border, 2)]:
        axes.add_collection(LineCollection(list(edges[which]), colors="0.1", linewidths=width))
    for part, size in enumerate(mesh.sizes):
        across, up = mesh.corners[mesh.owners == part].mean(axis=(0, 1))
        box = {"boxstyle": "round", "color": "white"}
        axes.text(across, up, f"K = {size}", ha="center", va="center", size=9, bbox=box)

    axes.set(title=f"$E_z$ at N = {DEGREE}, in {len(mesh.sizes)} partitions", aspect="equal")
    axes.set(xlim=(-1.02, 1.02), ylim=(-1.02, 1.02))
    axes.set_axis_off()


def draw_convergence(axes: Axes) -> None:
    cells = [8, 16, 32, 64]
    for degree in range(1, 5):
        errors = [cavity.error(square(count), degree) for count in cells]
        (line,) = axes.loglog(cells, errors, "o-", markersize=4)
        label = f"  N = {degree}: order {cavity.order(cells, errors):.1f}"
        axes.text(cells[-1], errors[-1], label, color=line.get_color(), va="center")
    axes.set(title="$L^2$ error against the exact solution", xlabel="triangles", xlim=(7, 180))
    axes.set_xticks(cells, [str(2 * count**2) for count in cells])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 4.2), layout="constrained")
    draw_wave(left)
    draw_convergence(right)
    figure.savefig(sys.argv[1], dpi=100, bbox_inches="tight")
