"""Real MPI ranks on this machine, and a second device, against one process with one."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif("GPULOOM_PACK" in os.environ, reason="needs MPI and PoCL")

PRELUDE = """
import os, sys, numpy as np, pytest, gpuloom as loom
from mpi4py import MPI
comm, rank = MPI.COMM_WORLD, MPI.COMM_WORLD.rank
SQUARE = "kernel void f(global long *y, int by) { long i = get_global_id(0); y[i] = by * i * i; }"
"""


@pytest.fixture
def mpirun(tmp_path, root):
    def run(ranks, code, succeeds=True, devices="pthread"):
        script = tmp_path / "ranks.py"
        paths = f"sys.path += [{str(root / 'examples/dg')!r}]\n"
        script.write_text(PRELUDE + paths + textwrap.dedent(code))
        flags = ["--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
        done = subprocess.run(
            ["mpirun", *flags, sys.executable, script],
            capture_output=True,
            text=True,
            timeout=240,
            env={**os.environ, "POCL_DEVICES": devices},
        )
        assert (done.returncode == 0) == succeeds, done.stderr
        return done.stderr

    return run


def test_rank_0_gets_what_all_ranks_computed(mpirun):
    mpirun(3, """
        split, n = loom.Split(SQUARE, comm=comm), 30_000_000
        for by in (1, 2):
            y = split.execute(n, [loom.OutputBuffer(n), by])
            assert (y is None) == (rank > 0) and (rank or (y == by * np.arange(n) ** 2).all())
        assert [share["rank"] for share in split.report] == [0, 1, 2]
        assert sum(share["rows"] for share in split.report) == n
        source = "kernel void f(global int *n, global int *finished, int steps) {" \\
            "int i = get_global_id(0); n[i] = min(n[i] + steps, i); finished[i] = n[i] == i; }"
        split = loom.Split(source, comm=comm)
        outputs = {name: loom.OutputBuffer(2000) for name in ("n", "finished")}
        result = split.converge(2000, outputs, limit=1500)
        assert split.unfinished == 499 and (rank or result[0].max() == 1500)
    """)  # fmt: skip


def test_a_failure_on_one_rank_is_an_error_on_all(mpirun):
    mpirun(3, """
        with pytest.raises(loom.BuildError, match="oops"):
            loom.Split(SQUARE + "oops" * (rank == 1), comm=comm)
        split, out = loom.Split(SQUARE, comm=comm), loom.OutputBuffer(9)
        for odd, words in [(2, "different"), (0.5, "can't take `by`"), (object(), "can't take")]:
            with pytest.raises(loom.ArgumentError, match=words):
                split.execute(9, [out, odd if rank == 2 else 1])
        # Only rank 0 converts the results.
        with pytest.raises(loom.ArgumentError, match="`y`"):
            split.execute(9, [loom.OutputBuffer(9, np.int8), 2])
        y = split.execute(9, [out, 1])
        assert rank or y[8] == 64
        with pytest.raises(loom.ArgumentError, match="different partitions"):
            loom.Runner([1, rank], comm=comm)
        if rank == 1:
            split.close()
        else:
            with pytest.raises(loom.DeviceError, match="rank 1 has left"):
                split.execute(9, [out, 1])
    """)  # fmt: skip


def test_a_runners_ranks_all_hear_of_what_only_one_got_wrong(mpirun):
    mpirun(2, """
        from pathlib import Path
        r, u = loom.Runner([2, 2], comm=comm), np.array([1, 2]) + 10 * rank
        r.define_bindings(loom.InOut("U").bind(u), loom.Temp("T").type("if"[rank]).size(2))
        r.allocate_device()
        config = r.configure_kernel("f", r.param("U"))
        source = f"kernel void f({config.opencl_signature}) {{}}"
        with pytest.raises(loom.Error, match="absent.cl"):
            r.build_kernel(Path("absent.cl") if rank else source, "f")
        route = (0, [1], 1, [0])
        for name, routes in [("U", [route] * rank), ("U", [(0, [rank], 1, [0])]), ("T", [route])]:
            with pytest.raises(loom.ArgumentError, match="disagree"):
                r.define_exchange(name, name, routes)
        r.exchange(r.define_exchange("U", "U", [route]))
        r.copy_from_device("U")
        assert u.tolist() == [[1, 2], [2, 12]][rank]
    """)  # fmt: skip


def test_only_threads_that_mpi_allows_call_it(mpirun, monkeypatch):
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", "funneled")
    mpirun(2, """
        from concurrent.futures import ThreadPoolExecutor
        split, arguments = loom.Split(SQUARE, comm=comm), [loom.OutputBuffer(9), 1]
        with pytest.raises(loom.DeviceError, match="other threads"):
            ThreadPoolExecutor().submit(split.execute, 9, arguments).result()
        y = split.execute(9, arguments)
        assert rank or y[8] == 64
    """)  # fmt: skip


def test_clusters_share_one_communicator_and_not_their_messages(mpirun):
    mpirun(2, """
        copies = []
        comm.Set_attr(MPI.Comm.Create_keyval(lambda *_: copies.append(1) or NotImplemented), 0)
        first = loom.Split(SQUARE, comm=comm)
        for by in range(4):
            # Each rank says that it leaves the one before, and nobody reads that.
            split = loom.Split(SQUARE, comm=comm)
            for y in (which.execute(9, [loom.OutputBuffer(9), by]) for which in (split, first)):
                assert rank or y[8] == 64 * by
        assert len(copies) == 1
    """)  # fmt: skip


@pytest.mark.parametrize("end", ["raise KeyError", "os.kill(os.getpid(), 9)"])
def test_a_rank_that_dies_ends_the_others(mpirun, end):
    errors = mpirun(2, f"""
        split = loom.Split(SQUARE, comm=comm)
        if rank == 1:
            {end}
        split.execute(9, [loom.OutputBuffer(9), 1])
    """, succeeds=False)  # fmt: skip
    assert "rank 1" in errors


@pytest.mark.parametrize(
    ("ranks", "devices"), [(1, "pthread basic"), (2, "pthread basic"), (4, "pthread")]
)
def test_the_dg_solver_gives_the_same_bits_on_any_devices_and_ranks(mpirun, ranks, devices):
    mpirun(ranks, """
        import cavity, mesh
        grid = mesh.square(6, (6, 3, 5, 2, 4, 3, 5, 4))
        solvers = [cavity.start(grid, 2), cavity.start(grid, 2, devices="all", comm=comm)]
        for solver in solvers:
            solver.advance(0.1)
        own = solvers[1].is_own
        assert (solvers[0].fields()[own] == solvers[1].fields()[own]).all()
        assert (comm.allreduce(own.astype(int)) == 1).all() and own.any()
        # A GPU leaves no partition to a CPU beside it.
        is_spread = comm.size > 1 or loom.Workspace().device.kind == "cpu"
        moved = solvers[1].runner.stats()["bytes_to_host"]
        assert moved > 8 * solvers[1].fields()[own].size * 2 or not is_spread
    """, devices=devices)  # fmt: skip


def test_queues_and_split_passes_work_across_devices(tmp_path):
    here = os.path.dirname(__file__)
    tests = [f"{here}/test_queues.py", f"{here}/test_split.py::test_a_split_pass_is_the_same_pass"]
    environment = {**os.environ, "POCL_DEVICES": "pthread basic"}
    subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], env=environment, check=True)
