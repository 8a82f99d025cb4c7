"""NumPy's `matmul`, on the host's cores. CuPy runs the same code on cuBLAS."""

from collections.abc import Callable
from typing import Any

import jobs
import numpy as np
from jobs import Entries


def dg(nodes: int, dtype: str, xp: Any = np, wait: Callable[[], None] = lambda: None) -> Entries:
    operators, u = map(xp.asarray, jobs.dg_inputs(nodes, dtype))
    results = xp.empty((3, *u.shape), dtype)
    stacked, side_by_side = operators.reshape(-1, nodes).T, results.reshape(len(u), 3, nodes)

    def separately() -> None:
        for operator, result in zip(operators, results, strict=True):
            xp.matmul(u, operator.T, out=result)
        wait()

    def together() -> None:
        xp.matmul(u, stacked, out=side_by_side.reshape(len(u), -1))
        wait()

    yield "ordinary", separately, lambda: results
    yield "expert", together, lambda: side_by_side.swapaxes(0, 1)


dg_f64, dg_f32 = jobs.dg_rows(dg)
