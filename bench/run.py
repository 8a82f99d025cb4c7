"""Times gpuloom beside its peers on the default device, and prints a table."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jobs
import plain

import gpuloom as loom


class Row(NamedTuple):
    name: str
    job: str
    size: int
    unit: str
    # What a time in seconds is multiplied by.
    scale: float


STEPS = 2000
PER_KERNEL = 1e6 / (3 * STEPS)
PER_LAUNCH = 1e6 / plain.LAUNCHES
PYTHON_ONLY = ("cold_start", "one_call_new_pages", "runner_convert_upload", "mandelbrot_split")
PEERS = {
    "pyopencl": "PyOpenCL",
    "cupy": "CuPy",
    "torch": "PyTorch",
    "moderngl": "ModernGL",
    "numpy": "NumPy",
}

# Seconds by contender, style, job and size.
Times = dict[tuple[str, str, str, int], float]


def rows_for(device: loom.Device) -> list[Row]:
    largest, side = (64, 8192) if device.kind == "gpu" else (16, 4096)
    sizes = {name: own[1] if side > 4096 else own[2] for name, own in plain.KERNELS.items()}
    prime = 4099 if side > 4096 else 2053
    return [
        Row("step_loop", "step_loop", STEPS, "µs/kernel", PER_KERNEL),
        Row("step_loop_counted", "step_loop_counted", STEPS, "µs/kernel", PER_KERNEL),
        Row("eager_launch", "eager_launch", STEPS, "µs/kernel", PER_KERNEL),
        Row("one_call_1k", "one_call", 1 << 10, "µs", 1e6),
        Row("one_call_64k", "one_call", 1 << 16, "µs", 1e6),
        Row("one_call_1m", "one_call", 1 << 20, "ms", 1e3),
        Row(f"one_call_{largest}m", "one_call", largest << 20, "ms", 1e3),
        Row(f"one_call_{largest}m_new_pages", "one_call_new_pages", largest << 20, "ms", 1e3),
        Row("convert_upload", "convert_upload", side, "ms", 1e3),
        *(Row(f"kernel_{k}", f"kernel_{k}", size, "µs", PER_LAUNCH) for k, size in sizes.items()),
        Row(f"kernel_stencil_{prime}", "kernel_stencil", prime, "µs", PER_LAUNCH),
        Row("gl_stencil_256", "gl_stencil", 256, "µs/pass", 1e6 / jobs.stencil_passes(256)),
        Row("gl_stencil_2048", "gl_stencil", 2048, "µs/pass", 1e6 / jobs.stencil_passes(2048)),
        Row("cl_to_gl", "cl_to_gl", 4 << 20, "ms", 1e3),
        *(Row(f"dg_{nodes}_f64", "dg_f64", nodes, "ms", 1e3) for nodes in (10, 35, 84)),
        Row("dg_35_f32", "dg_f32", 35, "ms", 1e3),
        Row("runner_convert_upload", "runner_convert_upload", side, "ms", 1e3),
        Row("mandelbrot_split", "mandelbrot_split", 8192 if side > 4096 else 512, "ms", 1e3),
        Row("rebuild", "rebuild", 10, "µs", 1e6),
        Row("cold_start", "cold_start", 1024, "s", 1),
    ]


def renderer(rows: list[Row]) -> str:
    """What runs gpuloom's shaders, if any row has some."""
    has_shaders = any("gl" in row.job.split("_") for row in rows)
    return (loom.Pipeline(jobs.SHADERS / "stencil.json").renderer or "") if has_shaders else ""


def measure(rust: str, device: loom.Device, rows: list[Row]) -> Times:
    times: Times = {}
    for row in rows:
        if row.job not in PYTHON_ONLY:
            command = [os.path.abspath(rust), row.job, str(row.size)]
            seconds = float(subprocess.check_output(command, cwd=jobs.SHADERS))
            times["rust", "ordinary", row.job, row.size] = seconds
    peers = [name for name in PEERS if name not in ("cupy", "torch") or "NVIDIA" in device.platform]
    wanted = {"BENCH_DEVICE": device.name, "BENCH_RENDERER": renderer(rows)}
    for name in ["gpuloom", *peers]:
        if importlib.util.find_spec(name) is None:
            print(f"{PEERS[name]} is not installed, and is left out", file=sys.stderr)
            continue
        script = str(Path(__file__).with_name("measure.py"))
        command = [sys.executable, script, name, *(f"{row.job}:{row.size}" for row in rows)]
        output = subprocess.check_output(command, env={**os.environ, **wanted})
        for job, size, style, seconds in map(json.loads, output.splitlines()):
            key = name, style, job, size
            times[key] = min(seconds, times.get(key, seconds))
    return times


def line(row: Row, times: Times) -> list[str]:
    def time(name: str, *styles: str) -> float | None:
        found = (times.get((name, style, row.job, row.size)) for style in styles)
        return min((seconds for seconds in found if seconds), default=None)

    def show(seconds: float | None) -> str:
        return "" if seconds is None else f"{float(f'{seconds * row.scale:.3g}'):g}"

    def peer(name: str) -> str:
        best, ordinary = time(name, "ordinary", "expert"), time(name, "ordinary")
        return show(best) + (f" ({show(ordinary)})" if ordinary != best else "")

    def lead(*styles: str) -> str:
        best = min(filter(None, (time(name, *styles) for name in PEERS)), default=None)
        return f"{best / python:.2f}x" if best and python else ""

    python = time("gpuloom", "ordinary")
    ours = [show(time("rust", "ordinary")), show(python)]
    return [
        row.name,
        row.unit,
        *ours,
        *map(peer, PEERS),
        lead("ordinary", "expert"),
        lead("ordinary"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rust", required=True, help="the program built from benches/speed.rs")
    parser.add_argument("rows", nargs="*", default=[""], help="only rows that start like this")
    arguments = parser.parse_args()
    device = loom.Workspace().device
    rows = [row for row in rows_for(device) if row.name.startswith(tuple(arguments.rows))]
    times = measure(arguments.rust, device, rows)

    header = ["row", "unit", "Rust", "Python", *PEERS.values(), "lead", "over ordinary"]
    table = [header, ["---"] * len(header), *(line(row, times) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print(f"{device.name}; medians; a peer's ordinary code in brackets; leads are Python's\n")
    for cells in table:
        print("|", " | ".join(map(str.ljust, cells, widths)), "|")
    kernels = [cells[-2:] for cells in table if cells[0].removeprefix("kernel_") in plain.KERNELS]
    if kernels and all(map(all, kernels)):
        columns = zip(*kernels, strict=True)
        leads = (statistics.geometric_mean(float(cell[:-1]) for cell in own) for own in columns)
        print("\nthe kernels' geometric mean: {:.2f}x; {:.2f}x over ordinary code".format(*leads))


if __name__ == "__main__":
    main()
