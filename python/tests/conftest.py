import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import gpuloom as loom

KERNELS = """
#define I get_global_id(0)
kernel void widen(global const float *x, global double *out) { out[I] = x[I]; }
kernel void twice(global float *x) { x[I] *= 2; }
kernel void gather(global const float *x, global float *y, int n) { y[I] = x[n - 1 - I]; }
kernel void both(global float *x, global float *y) { x[I] += 1; y[I] += 2; }
kernel void slow(global float *x, int rounds) {
    for (int r = 0; r < rounds; r++) x[I] = fma(x[I], 0.5f, 1.0f);
}
"""


@pytest.fixture
def task():
    return lambda kernel: loom.ParallelTask(KERNELS, kernel)


@pytest.fixture
def ws():
    with loom.Workspace() as workspace:
        workspace.load(KERNELS)
        yield workspace


@pytest.fixture
def root():
    """The folder with the examples and the manual."""
    return next(folder for folder in Path(__file__).parents if (folder / "examples").is_dir())


@pytest.fixture
def script(tmp_path):
    """Runs code in a new interpreter, which must end well. Returns what it printed."""

    def run(code):
        path = tmp_path / "script.py"
        prelude = f"import numpy as np, gpuloom as loom\nKERNELS = {KERNELS!r}\n"
        path.write_text(prelude + textwrap.dedent(code))
        done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
