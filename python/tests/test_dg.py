"""The solver in examples/dg, against the exact solution."""

import importlib

import numpy as np
import pytest


@pytest.fixture
def cavity(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "examples" / "dg")
    return importlib.import_module("cavity")


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_the_error_falls_at_the_order_that_theory_gives(cavity, degree):
    cells = [10, 20]
    errors = [cavity.error(cavity.square(count), degree) for count in cells]
    assert cavity.order(cells, errors) == pytest.approx(degree + 1, abs=0.3)


def test_the_result_does_not_depend_on_the_partitions(cavity):
    def solve(shares):
        solver = cavity.start(cavity.square(10, shares), 2)
        assert list(solver.mesh.sizes) == shares
        solver.advance(0.5)
        return solver.fields()

    whole = solve([200])
    for shares in [[120, 1, 79], [37, 0, 163]]:
        np.testing.assert_allclose(solve(shares), whole, rtol=0, atol=1e-13)


def test_a_steady_loop_transfers_and_allocates_nothing(cavity):
    solver = cavity.start(cavity.square(10), 2)
    solver.advance(0.1)
    before = solver.runner.stats()
    solver.advance(0.33)  # with another time step
    solver.runner.finish()
    after = solver.runner.stats()
    assert after.pop("launches") > before.pop("launches")
    assert after == before
