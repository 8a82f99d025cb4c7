"""The triangle (-1, -1), (1, -1), (-1, 1): its nodes, and the operators that all elements share.

A polynomial is held as its values at the nodes. Face f runs from corner f to the next corner.
"""

import numpy as np
from numpy.polynomial import Legendre
from numpy.polynomial.legendre import leggauss
from numpy.typing import NDArray

Floats = NDArray[np.float64]

CORNERS = np.array([[-1.0, -1.0], [1.0, -1.0], [-1.0, 1.0]])


class Triangle:
    """Points on it are barycentric: a row with a weight for each corner."""

    def __init__(self, degree: int) -> None:
        self.degree = degree
        steps = range(degree + 1)
        lattice = [(degree - i - j, i, j) for j in steps for i in steps if i + j <= degree]
        self._mode_degrees = [(i, j) for _, i, j in lattice]

        # Evenly spaced nodes interpolate badly, so the lattice is stretched to Lobatto's points.
        lobatto = np.r_[-1, Legendre.basis(degree).deriv().roots().real, 1]
        stretched = (1 + lobatto[np.array(lattice)]) / 2
        self.nodes: Floats = stretched + (1 - stretched.sum(axis=1, keepdims=True)) / 3
        first_face = np.array([(degree - i, i, 0) for i in steps])
        self.face_nodes = np.array(
            [[lattice.index(tuple(at)) for at in np.roll(first_face, f, axis=1)] for f in range(3)]
        )

        self._to_modes = np.linalg.inv(self._modes(self.nodes))
        self.Dr = self._modes(self.nodes, dr=1) @ self._to_modes
        self.Ds = self._modes(self.nodes, ds=1) @ self._to_modes
        # Turns a flux at the face nodes into the polynomial with the same effect on the element.
        face_masses = np.hstack([self._face_mass(face) for face in range(3)])
        self.LIFT = np.linalg.solve(self._mass(*self.quadrature()), face_masses)

    def interpolation(self, points: Floats) -> Floats:
        """The matrix from values at the nodes to values at `points`."""
        return self._modes(points) @ self._to_modes

    def quadrature(self) -> tuple[Floats, Floats]:
        """Points and weights: Gauss's rule on a square, one side of which shrinks to a corner."""
        along, weights = self._gauss()
        u, v = (grid.ravel() for grid in np.meshgrid(along, along))
        points = np.stack([(1 - u) * (1 - v), u * (1 - v), v], axis=1)
        return points, np.outer(weights, weights).ravel() * (1 - v)

    def _gauss(self) -> tuple[Floats, Floats]:
        """Fractions of the way along a side, and weights that add up to 2."""
        points, weights = leggauss(self.degree + 3)
        return (1 + points) / 2, weights

    def _modes(self, points: Floats, dr: int = 0, ds: int = 0) -> Floats:
        """A column for each product of Legendre polynomials, or for its derivative."""
        r, s = (points @ CORNERS).T
        P = Legendre.basis
        return np.transpose([P(i).deriv(dr)(r) * P(j).deriv(ds)(s) for i, j in self._mode_degrees])

    def _mass(self, points: Floats, weights: Floats) -> Floats:
        values = self.interpolation(points)
        return (values.T * weights) @ values

    def _face_mass(self, face: int) -> Floats:
        along, weights = self._gauss()
        points = np.roll(np.stack([1 - along, along, 0 * along], axis=1), face, axis=1)
        return self._mass(points, weights)[:, self.face_nodes[face]]
