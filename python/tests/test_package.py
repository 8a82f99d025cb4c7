"""The package as it is installed: its command, stubs, documentation and error handling."""

import contextlib
import importlib.util
import itertools
import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuloom as loom


def test_the_command_lists_the_same_devices():
    installed = shutil.which("gpuloom", path=Path(sys.executable).parent)
    command = [installed] if installed else [sys.executable, "-m", "gpuloom"]
    assert json.loads(subprocess.check_output([*command, "devices", "--json"])) == loom.devices()
    assert subprocess.run([*command, "run"], capture_output=True).returncode == 2
    last = loom.devices()[-1]
    for choice in (last, last.index, last["name"].upper()):
        assert loom.Workspace(choice).device.name == last.name
    assert pickle.loads(pickle.dumps(last)).kind == last.kind


def test_the_stubs_match_the_module(tmp_path):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy.stubtest", "gpuloom"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_everything_public_is_documented_and_shows_itself(task, ws):
    for name in set(loom.__all__) - {"__version__"}:
        assert getattr(loom, name).__doc__, name
    ws["x"] = np.zeros((2, 3))
    assert repr(task("gather")) == "<ParallelTask gather(float* x, float* y, int n)>"
    assert repr(ws["x"]) == "<Buffer 'x': float64 (2, 3)>" and ws.device.name in repr(ws)
    assert repr(loom.OutputBuffer(4, "u1")) == "OutputBuffer((4,), dtype=uint8)"
    assert (loom.round_up(100, 64), loom.round_up((5, 9), (4, 4))) == (128, (8, 12))


def test_the_manuals_examples_run(root, tmp_path):
    shutil.copytree(root / "examples", tmp_path / "examples")
    pages = [root / "README.md", *sorted((root / "docs").glob("*.md"))]
    scripts = [
        "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S)) for page in pages
    ]
    assert sum(map(bool, scripts)) >= 3
    has_pyopencl = importlib.util.find_spec("pyopencl")
    for script in (script for script in scripts if has_pyopencl or "pyopencl" not in script):
        subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)

    def __index__(self):
        raise RuntimeError


class FalseDLPack:
    def __dlpack_device__(self):
        return (1, 0)

    def __dlpack__(self, **_):
        return "no capsule"


def odd_objects():
    endless, doubling = [], [0]
    endless.append(endless)
    for _ in range(25):
        doubling = (doubling, doubling)
    numbers = [None, True, -1, 0, 2**63 - 1, 2**64, 10**400, float("nan"), 1j, np.float16(2)]
    texts = ["", "x", "\ud800", "a\0b", b"x", Path("absent")]
    containers = [
        (),
        [[1], [2, 3]],
        {1: 2},
        {"x": endless},
        {0},
        range(99),
        (2**40,) * 3,
        (0, 2**62, 2**62),
    ]
    arrays = [
        np.zeros(2, dtype)
        for dtype in (object, "M8[s]", "S2", "V3", np.longdouble, [], [("a", "f4", 0)])
    ]
    arrays += [np.broadcast_to(1.0, (2**29, 2**29)), np.zeros((2**40, 0)), np.zeros((1,) * 32)]
    wrappers = [
        loom.OutputBuffer((2**62, 4)),
        loom.OutputBuffer(()),
        loom.InOutBuffer(None),
        loom.Local(2**62),
    ]
    return [
        *numbers,
        *texts,
        *containers,
        *arrays,
        *wrappers,
        {"v": doubling},
        len,
        Hostile(),
        FalseDLPack(),
    ]


def test_no_object_causes_a_panic_or_a_crash(task, ws, root):
    widen, refusals = task("widen"), 0
    ws["x"] = ws["keep"] = np.float32([1, 2])
    pipeline = loom.Pipeline(root / "examples" / "vector_add" / "pipeline.json", params={"n": 2})
    calls = [
        lambda o: widen.execute(0, [o, loom.OutputBuffer(1)]),
        lambda o: widen.execute(0, [[1], o]),
        lambda o: widen.execute(0, [[1], loom.InOutBuffer(o)]),
        lambda o: widen.execute(0, [[1], loom.OutputBuffer(o)]),
        lambda o: widen.execute(0, [[1], loom.OutputBuffer(1, o)]),
        lambda o: widen.execute((0, o), [[1], loom.OutputBuffer(1)], (1, o)),
        lambda o: widen.execute(0, o),
        lambda o: ws.launch("slow", 0, x="keep", rounds=o),
        lambda o: ws.launch("twice", 0, o, x=o),
        lambda o: ws.launch(o, 0, after=o, args=o),
        lambda o: ws.__setitem__("x", o) or ws.download("x"),
        lambda o: ws.create_buffer("x", o, "f4") or ws.download("x"),
        lambda o: ws.create_buffer("x", 1, o) or np.asarray(ws["x"].view(o)),
        lambda o: ws.create_buffer("x", 2, "f4") or ws.upload("x", o) or ws.fill("x", o),
        lambda o: ws.download("keep", o) and ws.download("keep", None, o),
        lambda o: ws.ensure("x", o) or ws.make_buffers(o),
        lambda o: ws.params.update(n=o),
        lambda o: ws.load(o),
        lambda o: ws.load("", defines={"A": o}, options=o, include=o),
        lambda o: pipeline.params.update(n=o),
        lambda o: pipeline.__setitem__("a", o),
        lambda o: loom.Pipeline({"parameters": {"n": o if not isinstance(o, dict) else 1}}),
        lambda o: loom.Workspace(o),
        lambda o: loom.round_up(o, o),
    ]
    for call, odd in itertools.product(calls, odd_objects()):
        refusals += 1
        # A panic is no `Exception`.
        with contextlib.suppress(Exception):
            call(odd)
            refusals -= 1
    assert refusals > 700 and ws.download("keep").size == 2
