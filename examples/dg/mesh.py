"""Irregular triangles that fill the square [-1, 1]², cut into partitions of unequal sizes."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from reference import Floats

Indices = NDArray[np.int64]


class Mesh:
    """Triangles list their vertices anticlockwise, and are numbered partition by partition."""

    def __init__(self, vertices: Floats, triangles: Indices, sizes: Indices) -> None:
        self.sizes = sizes
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        self.corners = vertices[triangles]
        self.edges = np.roll(self.corners, -1, axis=1) - self.corners
        # The columns are the derivatives of (x, y) along the reference triangle's r and s.
        self.jacobians = np.stack([self.edges[:, 0], -self.edges[:, 2]], axis=2) / 2
        self.areas = 2 * np.linalg.det(self.jacobians)
        self.lengths = np.linalg.norm(self.edges, axis=2)
        self.normals = self.edges[..., ::-1] * [1, -1] / self.lengths[..., None]

        # Face f of element e is number 3e + f. Its neighbour runs along it the other way.
        ends = list(zip(triangles.flat, np.roll(triangles, -1, axis=1).flat, strict=True))
        numbers = {pair: face for face, pair in enumerate(ends)}
        across = np.array([numbers.get((b, a), face) for face, (a, b) in enumerate(ends)])
        self.across = across.reshape(-1, 3)
        self.is_wall = (across == np.arange(across.size)).reshape(-1, 3)

    def locate(self, points: Floats) -> tuple[Floats, Floats]:
        """The x and y of barycentric `points`, with a row for each element."""
        places = points @ self.corners
        return places[..., 0], places[..., 1]


def square(cells: int, shares: Sequence[float] = (6, 3, 5, 2, 4), seed: int = 0) -> Mesh:
    """A shaken grid with `cells` to a side. The partitions' sizes are in proportion to `shares`."""
    random, side = np.random.default_rng(seed), cells + 1
    vertices = np.array(list(product(np.linspace(-1, 1, side), repeat=2)))
    can_move = abs(vertices) < 1  # so that those on a wall only slide along it
    vertices += can_move * random.uniform(-0.4, 0.4, vertices.shape) / cells

    firsts = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
    a, b, c, d = 0, side, side + 1, 1  # from a cell's first vertex to each of its four
    halves = np.array([[(a, b, c), (a, c, d)], [(a, b, d), (b, c, d)]])
    triangles = (firsts + halves[random.integers(2, size=cells**2)]).reshape(-1, 3)

    # The partitions are slices of a pie.
    x, y = vertices[triangles].mean(axis=1).T
    cuts = np.rint(np.cumsum([0, *shares]) / sum(shares) * len(triangles)).astype(np.int64)
    return Mesh(vertices, triangles[np.argsort(np.arctan2(y - 0.1, x + 0.2))], np.diff(cuts))
