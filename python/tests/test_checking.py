"""Comparisons against NumPy's, timing, checked mode and checkpoints."""

import json
import signal
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from conftest import KERNELS

import gpuloom as loom


@pytest.mark.parametrize("actual_type", ["f2", ">f4", "f8", "i2", "u8", "c8", "?"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5000,), (70, 90, 3)])
def test_a_comparison_agrees_with_numpy(actual_type, shape):
    rng = np.random.default_rng(0)
    actual = np.array(rng.uniform(0, 50, shape[::-1])).astype(actual_type).T
    expected = actual + 1e-3 * rng.normal(size=shape) * (1j if actual_type == "c8" else 1)
    report = loom.compare(actual, expected, rtol=1e-5, atol=5e-4)
    close, apart = np.isclose(actual, expected, 1e-5, 5e-4), np.abs(actual - expected)
    assert (report.ok, bool(report), report.mismatches) == (
        close.all(),
        close.all(),
        (~close).sum(),
    )
    assert report.max_abs == pytest.approx(np.max(apart, initial=0))
    if actual.size:
        worst = np.argmax(apart / (5e-4 + 1e-5 * np.abs(expected)))
        assert report.worst_index == np.unravel_index(worst, shape)
        assert report.max_rel == pytest.approx(np.max(apart / np.abs(expected)))
    assert ET.fromstring(report._repr_svg_()).tag.endswith("svg")


def test_structs_are_compared_by_field_and_buffers_as_they_download(ws):
    actual = np.zeros(4, [("id", "i4"), ("at", "f4", 3)])
    expected = np.zeros(4, np.dtype([("at", "f8", 3), ("id", "i1")], align=True))
    expected["at"][2] = [0, 2, 3]
    report = loom.compare(actual, expected)
    assert (report.mismatches, report.worst_index, report.max_abs) == (1, (2,), 3)
    with pytest.raises(AssertionError, match="1 of 4"):
        report.require()
    for other in (np.zeros(4), np.zeros(4, [("id", "i4")]), actual[:3]):
        with pytest.raises(loom.Error, match="can't compare"):
            loom.compare(actual, other)
    ws["x"] = np.arange(3.0)
    ws.launch("twice", 3)
    loom.compare(ws["x"], [0, 2, 4]).require()


def test_a_force_is_checked_against_its_potential(tmp_path):
    r = np.geomspace(0.95, 3, 300)
    energy, slope = r**-12 - r**-6, -12 * r**-13 + 6 * r**-7
    assert loom.check_derivative(r, energy, slope).ok
    report = loom.check_derivative(r, energy, -12 * r**-13 + 6 * r**-6)
    assert not report.ok
    report.plot(tmp_path / "force.png")
    assert (tmp_path / "force.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(loom.FileError, match="svg"):
        report.plot(tmp_path / "force.pdf")


def test_bench_waits_for_the_device(ws, tmp_path):
    ws["x"], events = np.zeros(64, np.float32), []

    def run(size):
        assert all(event.done for event in events[-1:])
        events.append(ws.launch("slow", 64, rounds=size))

    timings = loom.bench(run, np.array([1000, 300_000]))
    assert timings.sizes == [1000, 300_000] and len(timings.seconds) == 2
    timings.plot(tmp_path / "time.svg")
    assert "throughput" in (tmp_path / "time.svg").read_text()
    with pytest.raises(ZeroDivisionError):
        loom.bench(lambda size: 1 / size, [0])


def test_every_entry_point_can_be_checked():
    with pytest.raises(loom.DeviceError, match="`twice` wrote past the end of `x`"):
        loom.ParallelTask(KERNELS, "twice", checked=True).execute(4, [loom.OutputBuffer(3)])
    ws = loom.Workspace(checked=True)
    ws["x"] = np.zeros(3, np.float32)
    with pytest.raises(loom.DeviceError, match="past the end"):
        loom.ParallelTask(KERNELS, "twice", checked=True).execute(4, [loom.InOutBuffer(ws["x"])])
    r = loom.Runner([2], checked=True)
    r.define_bindings(loom.Temp("U").type("f8").size(2))
    r.allocate_device()
    signature = r.configure_kernel("f", r.param("U")).signature
    loop = "for (int p = 0; p < NPART; ++p; @outer) U_PART(p)[1] /= U_PART(p)[0];"
    r.build_kernel(f"@kernel void f({signature}) {{ {loop} }}", "f")
    with pytest.raises(loom.DeviceError, match="NaN in `U_global`, first at index 1"):
        r.execute_kernel("f")


@pytest.fixture
def counter(tmp_path):
    (tmp_path / "k.cl").write_text("kernel void count(global int *x) { ++*x; }")
    step = {"type": "compute_cl", "program": "k.cl", "global": 1}
    description = {
        "buffers": {"x": {"type": "int", "shape": 1}},
        "pipeline": [{"type": "repeat", "times": 999, "passes": [step]}],
    }
    return lambda **options: loom.Pipeline(description, base_dir=tmp_path, **options)


def test_numpy_reads_a_checkpoint_and_writes_a_reference(counter, tmp_path):
    path, p = tmp_path / "c.npz", counter(checked=True)
    p.run(2)
    p.checkpoint(path)
    with np.load(path) as stored:
        state = json.loads(stored["<gpuloom>"].tobytes())
        assert (stored["x"][0], state["frame"], state["steps"]) == (1998, 2, [1998])
    assert counter().verify(path, frames=2).ok

    np.savez_compressed(path, x=np.array([999.0]))
    assert counter().verify(path).resources["x"].max_abs == 0
    with pytest.raises(loom.FileError, match="absent"):
        p.verify(tmp_path / "absent.npz")
    assert p.frame == 2
    with pytest.raises(loom.FileError, match=r"c\.npz`: it is not a checkpoint"):
        p.resume(path)
    np.savez(path, **{"<gpuloom>": np.frombuffer(b'{"version": 99}', "u1")})
    with pytest.raises(loom.FileError, match="version 99"):
        p.resume(path)


def test_a_checkpoint_of_several_pieces_is_whole(tmp_path):
    (tmp_path / "k.cl").write_text("kernel void f(global int *x) { x[get_global_id(0)] += 1; }")
    n = 20_000_003
    passes = [{"type": "compute_cl", "program": "k.cl", "global": n}]
    description = {"buffers": {"x": {"shape": n, "type": "int"}}, "pipeline": passes}
    p = loom.Pipeline(description, base_dir=tmp_path)
    p["x"] = np.arange(n)
    p.run(1)
    p.checkpoint(tmp_path / "c.npz")
    with np.load(tmp_path / "c.npz") as stored:
        assert np.array_equal(stored["x"], np.arange(n) + 1)


def test_an_interrupt_leaves_a_whole_frame_and_its_checkpoint(counter, tmp_path):
    p = counter()
    p.keep_checkpoints(tmp_path / "c.npz")
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        p.run(10**6)
    signal.signal(signal.SIGALRM, before)
    (tmp_path / "k.cl").write_text("kernel void count(global int *x) { *x += 1; }")
    resumed = counter()
    with pytest.warns(UserWarning, match="edited"):
        resumed.resume(tmp_path / "c.npz")
    assert resumed.frame == p.frame and resumed.download("x")[0] == 999 * p.frame


def test_a_trace_holds_passes_and_transfers(ws, tmp_path):
    ws.start_trace()
    ws["x"] = np.ones(8, np.float32)
    ws.launch("twice", 8)
    trace = ws.stop_trace()
    assert [(p["name"], p["bytes"]) for p in trace.passes] == [("(upload)", 32), ("twice", 32)]
    trace.save(tmp_path / "t.json")
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"][-1]["name"] == "twice"
