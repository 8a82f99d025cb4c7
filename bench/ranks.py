"""Times `Split` on like ranks, and what a cluster's calls cost: `mpirun -n 2 python ranks.py`.

Give each rank a device of its own; on a CPU, one core each, with POCL_MAX_PTHREAD_COUNT=1.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
from jobs import ESCAPE_LIMIT, MANDELBROT
from mpi4py import MPI

import gpuloom as loom

COMM = MPI.COMM_WORLD
COUNT = "kernel void count(global int *y) { y[get_global_id(0)] = 1 + get_global_id(0); }"


def median_time(work: Callable[[], object], runs: int) -> float:
    """This rank's, with all starting together."""

    def once() -> float:
        COMM.barrier()
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median([once() for _ in range(runs + 1)][1:])


def say(text: str) -> None:
    if COMM.rank == 0:
        print(text, flush=True)


def mandelbrot(side: int) -> None:
    """Every rank first draws all of it by itself, at the same time as the others."""
    grid, args = (side, side), [loom.OutputBuffer((side, side)), side, side, ESCAPE_LIMIT]
    task = loom.ParallelTask(MANDELBROT, "mandelbrot")
    split = loom.Split(MANDELBROT, "mandelbrot", comm=COMM)
    expected, counts = task.execute(grid, args), split.execute(grid, args)
    assert COMM.rank > 0 or np.array_equal(counts, expected)
    ideal = 1 / COMM.allreduce(1 / median_time(lambda: task.execute(grid, args), 5))
    seconds = median_time(lambda: split.execute(grid, args), 5)
    chunks = sum(share["chunks"] for share in split.report)
    say(f"{side}²: {seconds:.3g} s in {chunks} chunks; {ideal / seconds:.3f} of the ranks' sum")
    started = time.thread_time()
    split.execute(grid, args)
    served = max(1, sum(share["chunks"] for share in split.report if share["rank"] > 0))
    say(f"  rank 0's CPU time for another's chunk: {(time.thread_time() - started) / served:.2g} s")


def costs(size: int = 1 << 26) -> None:
    split = loom.Split(COUNT, comm=COMM)
    least = median_time(lambda: split.execute(64, [loom.OutputBuffer(64)]), 200)
    say(f"the smallest call: {1e6 * least:.0f} µs")
    seconds = median_time(lambda: split.execute(size, [loom.OutputBuffer(size)]), 5)
    say(f"results reach rank 0 at {4e-9 * size / seconds:.2f} GB/s")


if __name__ == "__main__":
    mandelbrot(256)
    mandelbrot(1024)
    costs()
