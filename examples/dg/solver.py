"""Nodal discontinuous Galerkin for Maxwell's equations: the host's side of maxwell.okl."""

from collections.abc import Iterator
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from mesh import Indices, Mesh
from reference import Floats, Triangle

import gpuloom as loom

SOURCE = Path(__file__).with_name("maxwell.okl")
KERNELS = {
    "volume": ["Dr", "Ds", "Metrics", "Q", "Qr", "Qs", "Rate"],
    "surface": ["LIFT", "Faces", "Q", "Outside", "Flux", "Rate"],
    "update": ["Q", "Residual", "Rate", "a", "b", "dt"],
}
# The (a, b) of Carpenter and Kennedy's fourth-order scheme.
STAGES = [
    (0.0, 1432997174477 / 9575080441755),
    (-567301805773 / 1357537059087, 5161836677717 / 13612068292357),
    (-2404267990393 / 2016746695238, 1720146321549 / 2090206949498),
    (-3550918686646 / 2091501179385, 3134564353537 / 4481467310338),
    (-1275806237668 / 842570457699, 2277821191437 / 14882151754819),
]


class Solver:
    """Advances `fields`, which are indexed by element, then Hx, Hy or Ez, then node.

    `spread` is the runner's `devices` or `comm`.
    """

    def __init__(self, mesh: Mesh, triangle: Triangle, fields: Floats, **spread: Any) -> None:
        self.mesh, self.triangle, self._fields = mesh, triangle, fields.copy()
        # The step is limited by the closest nodes, which are those of the thinnest triangle.
        inradii = 2 * mesh.areas / mesh.lengths.sum(axis=1)
        self.stable_step = float(4 * inradii.min() / (triangle.degree + 1) ** 2)

        self.runner = runner = loom.Runner(mesh.sizes, **spread)
        self.is_own = np.isin(mesh.owners, runner.partitions)
        self._bind()
        self._build()
        across_faces = runner.define_exchange("Q", "Outside", self._routes())
        with runner.record() as self._step:
            for a, b in STAGES:
                runner.exchange(across_faces)
                runner.execute_kernel("volume")
                runner.execute_kernel("surface")
                runner.execute_kernel("update", a=a, b=b)

    def advance(self, duration: float) -> int:
        """Queues equal time steps that add up to `duration`. Returns how many."""
        steps = ceil(duration / self.stable_step)
        self.runner.params["dt"] = duration / steps
        self._step.run(steps)
        return steps

    def fields(self) -> Floats:
        """Under `comm`, only the elements for which `is_own` holds have been advanced."""
        self.runner.copy_from_device("Q")
        return self._fields.copy()

    def _bind(self) -> None:
        mesh, triangle = self.mesh, self.triangle

        def parts(array: Floats) -> list[Floats]:
            """Flat views, through which a copy from the device reaches `array`."""
            every = np.split(array, np.cumsum(mesh.sizes)[:-1])
            return [every[part].ravel() for part in self.runner.partitions]

        def temps(names: list[str], nodes: int) -> list[loom.Temp]:
            size = self.is_own.sum() * 3 * nodes
            return [loom.Temp(name).type(np.float64).size(size) for name in names]

        # Beyond a perfect conductor lies the element's own mirror image, with Ez reversed.
        mirrors = np.where(mesh.is_wall, -1.0, 1.0)
        faces = np.dstack([mesh.normals, mesh.lengths / mesh.areas[:, None], mirrors])
        metrics = np.linalg.inv(mesh.jacobians).astype(np.float64)
        self.runner.define_bindings(
            loom.InOut("Q").bind(parts(self._fields)),
            loom.Input("Metrics").bind(parts(metrics)),
            loom.Input("Faces").bind(parts(faces)),
            *temps(["Qr", "Qs", "Rate", "Residual"], len(triangle.nodes)),
            *temps(["Outside", "Flux"], triangle.face_nodes.size),
            loom.Input("Dr").bind(triangle.Dr).to_matrix(),
            loom.Input("Ds").bind(triangle.Ds).to_matrix(),
            loom.Input("LIFT").bind(triangle.LIFT).to_matrix(),
            loom.Input("FaceNodes").bind(triangle.face_nodes.T).to_matrix().static(),
            *(loom.Scalar(name).bind(0.0) for name in ["a", "b", "dt"]),
        )
        self.runner.allocate_device()

    def _build(self) -> None:
        runner, triangle = self.runner, self.triangle
        defines = {"Np": str(len(triangle.nodes)), "Nfp": str(triangle.degree + 1)}
        for kernel, names in KERNELS.items():
            config = runner.configure_kernel(kernel, *map(runner.param, names))
            defines[f"{kernel.upper()}_SIGNATURE"] = config.signature
        for kernel in KERNELS:
            runner.build_kernel(SOURCE, kernel, defines=defines)

    def _routes(self) -> Iterator[tuple[int, Indices, int, Indices]]:
        """Gives each face node, in `Outside`, the values of `Q` at the same place next door."""
        mesh, owners, face_nodes = self.mesh, self.mesh.owners, self.triangle.face_nodes
        within_owner = np.concatenate([np.arange(size) for size in mesh.sizes])
        neighbours, their_faces = np.divmod(mesh.across, 3)
        # A neighbour numbers the shared nodes backwards. On a wall, a face is its own neighbour.
        their_nodes = np.where(
            mesh.is_wall[..., None], face_nodes[their_faces], face_nodes[their_faces, ::-1]
        )

        def indices(elements: Indices, nodes: Indices, count: int) -> Indices:
            """Of all three fields, in an array where an element has `count` values of each."""
            starts = 3 * within_owner[elements, None] + np.arange(3)
            return np.ravel(count * starts[:, :, None] + nodes[:, None, :])

        places = np.arange(face_nodes.size).reshape(face_nodes.shape)
        for sender, receiver in set(zip(owners[neighbours].flat, owners.repeat(3), strict=True)):
            e, f = np.nonzero((owners[neighbours] == sender) & (owners[:, None] == receiver))
            sent = indices(neighbours[e, f], their_nodes[e, f], len(self.triangle.nodes))
            yield int(sender), sent, int(receiver), indices(e, places[f], places.size)
