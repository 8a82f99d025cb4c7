"""Checks that long use leaves memory flat: `endurance.py [PART OF A NAME] [--scale 0.1]`.

Each trial runs in a process of its own, on the device that GPULOOM_DEVICE names. It is measured
after its first fifth, which fills pools and caches, and at its end. It needs Linux and glibc.
"""

import argparse
import ctypes
import gc
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import gpuloom as loom

MIB = 1 << 20
# Allocators and drivers take memory in blocks, so a flat run still moves a little.
ALLOWED = {"resident MiB": 16, "heap MiB": 2, "GPU MiB": 16, "files": 0, "threads": 0}
N = 4096
# So many versions of a source take turns, which spares the compiler all but the first round.
EDITS = 8
KERNEL = """kernel void advance(global const float *x, global float *y, float a) {
    y[get_global_id(0)] = x[get_global_id(0)] + a * %d;
}"""
SHADER = """uniform sampler2D field;
void main() { gl_FragColor = texelFetch(field, ivec2(gl_FragCoord.xy), 0) / %d.0; }"""
LOOPS = """@kernel void twice(%s) {
    for (int p = 0; p < NPART; ++p; @outer)
        for (int e = 0; e < K[p]; ++e; @inner) U_PART(p)[e] *= 2;
}"""

Step = Callable[[int], object]


class Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def usage() -> dict[str, float]:
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Heap
    libc.malloc_trim(0)
    heap, pages = libc.mallinfo2(), int(Path("/proc/self/statm").read_text().split()[1])
    found = {
        "resident MiB": pages * os.sysconf("SC_PAGE_SIZE") / MIB,
        "heap MiB": (heap.used + heap.mapped) / MIB,
        "files": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
    }
    if shutil.which("nvidia-smi"):
        # A container hides which process holds what, so this counts all of them.
        query = "nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"
        found["GPU MiB"] = sum(map(float, subprocess.check_output(query).split()))
    return found


def workspace() -> loom.Workspace:
    ws = loom.Workspace()
    ws.load(KERNEL % 1)
    ws["x"], ws["y"] = np.zeros(N, np.float32), np.zeros(N, np.float32)
    return ws


def write_pipeline(folder: Path, edit: int, draws: bool) -> Path:
    """An edit changes the kernel, the shader and the size of every resource."""
    side = 64 + edit
    (folder / "a.cl").write_text(KERNEL % (edit + 1))
    (folder / "a.frag").write_text(SHADER % (edit + 1))
    buffer = {"type": "float", "shape": [side, side]}
    launch = {"type": "compute_cl", "program": "a.cl", "global": side * side}
    description: dict[str, object] = {
        "parameters": {"a": 1.0},
        "buffers": {"x": buffer, "y": buffer},
        "pipeline": [launch],
    }
    if draws:
        description |= {
            "size": [side, side],
            "textures": {"field": {"format": "r32f"}, "screen": {"format": "rgba8"}},
            "pipeline": [launch | {"args": {"y": "field"}}, ["a.frag", "screen"]],
        }
    (folder / "pipeline.json").write_text(json.dumps(description))
    return folder / "pipeline.json"


def launches(_: Path) -> Step:
    ws = workspace()
    return lambda i: ws.launch("advance", N, a=i)


def replayed_launches(_: Path) -> Step:
    """A changed parameter and a changed count make each run patch or remake its graphs."""
    # Fusing starts the compiler, whose memory would otherwise come after the first fifth.
    os.environ["GPULOOM_TUNE"] = "eager"
    ws = workspace()
    with ws.record() as loop:
        ws.launch("advance", N)
        ws.swap("x", "y")

    def step(i: int) -> None:
        ws.params.update(a=i)
        loop.run(50 + i % 101)

    return step


def calls(_: Path) -> Step:
    task, x = loom.ParallelTask(KERNEL % 1), np.zeros(N)
    return lambda i: task.execute(N - i % 100, [x, loom.OutputBuffer(N), i])


def refusals(_: Path) -> Step:
    task, x = loom.ParallelTask(KERNEL % 1), np.zeros(N)

    def step(_: int) -> None:
        try:
            task.execute(N, [x, loom.OutputBuffer(N), [1, 2]])
        except loom.ArgumentError:
            return
        raise AssertionError("a list was taken for a float")

    return step


def buffers(_: Path) -> Step:
    ws = workspace()

    def step(i: int) -> None:
        ws[name := f"buffer{i}"] = np.zeros(N + i % 50 * 1000, np.float32)
        ws.launch("advance", N, y=name, a=1)
        ws[name].__dlpack__(max_version=(1, 0))
        del ws[name]

    return step


def tasks(_: Path) -> Step:
    x = np.zeros(N)
    return lambda i: loom.ParallelTask(KERNEL % 1).execute(N, [x, loom.OutputBuffer(N), i])


def workspaces(_: Path) -> Step:
    def step(_: int) -> None:
        ws = workspace()
        with ws.record() as loop:
            ws.launch("advance", N, a=1)
        loop.run(3)
        ws.launch("advance", N, a=1, queue=ws.queue())

    return step


def runners(_: Path) -> Step:
    def step(_: int) -> None:
        runner = loom.Runner(K=[N // 2, N // 2])
        runner.define_bindings(loom.InOut("U").bind(np.ones(N, np.float32)))
        runner.allocate_device()
        config = runner.configure_kernel("twice", runner.param("U").copy())
        runner.build_kernel(LOOPS % config.signature, "twice")
        runner.execute_kernel("twice")

    return step


def splits(_: Path) -> Step:
    x, device = np.zeros(N), os.environ.get("GPULOOM_DEVICE", "auto")
    return lambda i: loom.Split(KERNEL % 1, devices=[device]).execute(
        N, [x, loom.OutputBuffer(N), i]
    )


def pipelines(folder: Path) -> Step:
    path = write_pipeline(folder, 0, draws=True)
    return lambda _: loom.Pipeline(path).run(1)


def frames(folder: Path) -> Step:
    pipeline = loom.Pipeline(write_pipeline(folder, 0, draws=True))
    return lambda _: pipeline.run(1)


def reloads(folder: Path, draws: bool = True) -> Step:
    pipeline = loom.Pipeline(write_pipeline(folder, 0, draws))

    def step(i: int) -> None:
        write_pipeline(folder, i % EDITS, draws)
        pipeline.reload()
        pipeline.run(1)

    return step


# The steps of a replayed loop have 100 launches each, on average.
TRIALS: dict[str, tuple[Callable[[Path], Step], int]] = {
    "launches": (launches, 1_000_000),
    "replayed_launches": (replayed_launches, 10_000),
    "calls": (calls, 100_000),
    "refusals": (refusals, 100_000),
    "frames": (frames, 10_000),
    "drop_buffers": (buffers, 10_000),
    "drop_tasks": (tasks, 10_000),
    "drop_workspaces": (workspaces, 10_000),
    "drop_runners": (runners, 10_000),
    "drop_splits": (splits, 10_000),
    "drop_pipelines": (pipelines, 10_000),
    "reload_kernels": (lambda folder: reloads(folder, draws=False), 1000),
    "reload_shaders": (reloads, 1000),
}


def growth(name: str, steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        step, marks = TRIALS[name][0](Path(folder)), []
        for stretch in range(steps // 5), range(steps // 5, steps):
            for i in stretch:
                step(i)
            # Queued work and ending threads would count as growth.
            time.sleep(0.5)
            marks.append(usage())
        return {what: marks[1][what] - marks[0][what] for what in marks[0]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], help="run the trials named like these")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of steps")
    options, has_failed = parser.parse_args(), False
    for name in (name for name in TRIALS if any(part in name for part in options.parts)):
        steps, started = round(TRIALS[name][1] * options.scale), time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                grown = process.submit(growth, name, steps).result()
                verdict = "GROWS" if any(grown[k] > ALLOWED[k] for k in grown) else "flat"
                details = ", ".join(f"{amount:+.3g} {what}" for what, amount in grown.items())
            except Exception as error:
                verdict, details = "FAILS", str(error)
        has_failed |= verdict != "flat"
        seconds = time.perf_counter() - started
        print(f"{name:18}{steps:10,} steps {seconds:4.0f} s  {verdict:6}{details}", flush=True)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
