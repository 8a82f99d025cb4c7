"""Times `compare` and checkpoints."""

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
    """Runs of 25 seconds, with no checkpoint and with one of 1 GiB every ten."""
    (folder / "decay.cl").write_text(DECAY)
    buffers = {"x": {"shape": GIB_OF_FLOATS, "type": "float"}}
    passes = [{"type": "compute_cl", "program": str(folder / "decay.cl"), "global": GIB_OF_FLOATS}]
    pipeline = loom.Pipeline({"buffers": buffers, "pipeline": passes})

    def seconds(frames: int) -> float:
        started = time.perf_counter()
        pipeline.run(frames)
        pipeline.finish()
        return time.perf_counter() - started

    seconds(1)
    period = round(10 * 19 / seconds(19))
    frames = 5 * period // 2
    plain = seconds(frames)
    pipeline.run(-pipeline.frame % period)
    pipeline.finish()
    pipeline.keep_checkpoints(folder / "state.npz", every=period)
    each = (seconds(frames) - plain) / 2
    print(f"a checkpoint of 1 GiB costs {each:.2f} s, or {each / 10:.1%} of ten seconds")


if __name__ == "__main__":
    comparison()
    with tempfile.TemporaryDirectory() as scratch:
        checkpoints(Path(scratch))
