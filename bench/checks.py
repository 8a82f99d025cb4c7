"""Times `compare` and checkpoints."""

import statistics
import tempfile
import time
from pathlib import Path

import jobs
import numpy as np

import gpuloom as loom

GIB_OF_FLOATS = 1 << 28
DECAY = "kernel void decay(global float *x) { size_t i = get_global_id(0); x[i] = x[i] / 2 + i; }"


def comparison(count: int = 100_000_000) -> None:
    a = np.random.default_rng(1).random(count, np.float32)
    b = np.nextafter(a, np.float32(2))
    ours = jobs.median_time(lambda: loom.compare(a, b))
    theirs = jobs.median_time(lambda: np.allclose(a, b))
    print(f"compare, {count:,} floats: {ours:.3g} s; numpy.allclose: {theirs:.3g} s")


def checkpoints(folder: Path) -> None:
    """Stretches of ten seconds, with no checkpoint and then with one of 1 GiB after each."""
    (folder / "decay.cl").write_text(DECAY)
    buffers = {"x": {"shape": GIB_OF_FLOATS, "type": "float"}}
    passes = [{"type": "compute_cl", "program": str(folder / "decay.cl"), "global": GIB_OF_FLOATS}]
    pipeline = loom.Pipeline({"buffers": buffers, "pipeline": passes})

    def seconds(frames: int, waits: bool = True) -> float:
        started = time.perf_counter()
        pipeline.run(frames)
        if waits:
            pipeline.finish()
        return time.perf_counter() - started

    seconds(1)
    period = round(10 * 19 / seconds(19))
    plain = statistics.median(seconds(period) for _ in range(3))
    seconds(-pipeline.frame % period)
    pipeline.keep_checkpoints(folder / "state.npz", every=period)
    # A run returns when its checkpoint has been downloaded; the writing falls in the next.
    costs = [seconds(period, waits=False) / plain - 1 for _ in range(10)]
    pipeline.finish()
    print("a checkpoint of 1 GiB every ten seconds adds", *(f"{cost:.1%}" for cost in costs))
    print(f"the median is {statistics.median(costs):.1%}")


if __name__ == "__main__":
    comparison()
    with tempfile.TemporaryDirectory() as scratch:
        checkpoints(Path(scratch))
