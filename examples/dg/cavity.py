"""A standing wave in a perfectly conducting square. Run it to see the error fall."""

from typing import Any

import numpy as np
from mesh import Mesh, square
from reference import Floats, Triangle
from solver import Solver

KX, KY = np.pi, 1.5 * np.pi  # two half waves across, and three up
FREQUENCY = np.hypot(KX, KY)
DURATION = 1.0


def exact(x: Floats, y: Floats, time: float) -> Floats:
    """Hx, Hy and Ez, along the second axis."""
    u, v, phase = KX * (x + 1), KY * (y + 1), FREQUENCY * time
    hx = -KY / FREQUENCY * np.sin(u) * np.cos(v) * np.sin(phase)
    hy = KX / FREQUENCY * np.cos(u) * np.sin(v) * np.sin(phase)
    return np.stack([hx, hy, np.sin(u) * np.sin(v) * np.cos(phase)], axis=1)


def start(mesh: Mesh, degree: int, **spread: Any) -> Solver:
    triangle = Triangle(degree)
    return Solver(mesh, triangle, exact(*mesh.locate(triangle.nodes), time=0), **spread)


def error(mesh: Mesh, degree: int) -> float:
    """Solves until `DURATION`. Returns the L2 norm of what is wrong in all three fields."""
    solver = start(mesh, degree)
    solver.advance(DURATION)
    points, weights = solver.triangle.quadrature()
    found = solver.fields() @ solver.triangle.interpolation(points).T
    squares = ((found - exact(*mesh.locate(points), DURATION)) ** 2).sum(axis=1)
    return float(np.sqrt(mesh.areas / 2 @ squares @ weights))


def order(cells: list[int], errors: list[float]) -> float:
    """The power of the cells' size that fits the errors best. Theory gives the degree plus one."""
    return float(-np.polyfit(np.log(cells), np.log(errors), 1)[0])


if __name__ == "__main__":
    cells = [8, 16, 32]
    for degree in range(1, 5):
        errors = [error(square(count), degree) for count in cells]
        print(f"N = {degree}:", *(f"{e:.2e}" for e in errors), f"order {order(cells, errors):.2f}")
