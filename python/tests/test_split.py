"""A launch in chunks against the same launch undivided."""

import json
import runpy

import numpy as np
import pytest

import gpuloom as loom

KERNELS = """
#define X get_global_id(0)
#define Y get_global_id(1)
#define FLAT ((get_global_id(2) * get_global_size(1) + Y) * get_global_size(0) + X)
float toil(float x) { for (int r = 0; r < 300; r++) x = fma(x, 0.5f, 1.0f); return x; }
kernel void ids(global int16 *out) {
    for (int d = 0; d < 3; d++) {
        global int *own = (global int *)(out + FLAT) + 5 * d;
        own[0] = get_global_id(d) + get_global_offset(d) + toil(X), own[1] = get_global_size(d);
        own[2] = get_group_id(d), own[3] = get_num_groups(d), own[4] = get_local_id(d);
    }
}
kernel void turn(global const float *x, global uchar *y, int w, int h) {
    y[X * h + Y] = x[Y * w + X] + toil(X);
}
kernel void some(global float3 *x, global short *untouched) { if (X % 3) x[X] *= toil(X); }
kernel void clash(global int *y) { y[X % 2] = X + toil(X); }
kernel void count(global int *n) { atomic_inc(n); }
kernel void sums(global const int *x, global int *y, local int *part) {
    part[get_local_id(0)] = x[X] * toil(X);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        for (int i = 0; i < get_local_size(0); i++) y[get_group_id(0)] += part[i];
}
kernel void tally(global int *taken, global int *finished, int steps) {
    if (finished[X]) return;
    int wanted = X < 900 ? X % 200 : 30 * X;
    taken[X] += min(steps, wanted - taken[X]);
    finished[X] = taken[X] == wanted;
}
"""


def split(kernel, **options):
    """On three queues of the default device, which then round alike."""
    return loom.Split(KERNELS, kernel, devices=[loom.Workspace().device] * 3, **options)


@pytest.mark.parametrize(
    ("size", "local"), [((5003,), None), ((48, 600), None), ((6, 4, 90), (3, 2, 5)), ((0, 7), None)]
)
def test_work_items_see_the_undivided_launch(size, local):
    arguments, shared = [loom.OutputBuffer((int(np.prod(size)), 16))], split("ids")
    expected = loom.ParallelTask(KERNELS, "ids").execute(size, arguments, local)
    np.testing.assert_array_equal(shared.execute(size, arguments, local), expected)
    rows = sorted(row for share in shared.report for r in share["ranges"] for row in range(*r))
    assert rows == list(range(size[-1] * all(size)))
    assert sum(share["rows"] for share in shared.report) == len(rows)


def test_outputs_may_be_written_anywhere_and_keep_the_rest():
    x = np.random.default_rng(0).integers(0, 200, (2051, 333))
    y = split("turn").execute((333, 2051), [x, loom.OutputBuffer((333, 2051)), 333, 2051])
    np.testing.assert_array_equal(y, x.T + 2)
    points = np.arange(3e5).reshape(-1, 3)
    expected = points * np.where(np.arange(100_000) % 3, 2, 1)[:, None]
    zeros = split("some").execute(100_000, [loom.InOutBuffer(points), loom.OutputBuffer(99_999)])
    np.testing.assert_array_equal(points, expected)
    assert not zeros.any()
    arguments = [np.arange(64_000), loom.OutputBuffer(1000), loom.Local(64)]
    totals = split("sums").execute(64_000, arguments, 64)
    np.testing.assert_array_equal(totals, 2 * np.arange(64_000).reshape(-1, 64).sum(axis=1))


def test_only_what_changed_travels_back():
    shared, n = split("some"), 300_000
    shared.execute(n, [loom.InOutBuffer(np.ones((n, 4), np.float32)), loom.OutputBuffer(1 << 24)])
    assert 16 * n <= shared.stats()["bytes_to_host"] < 1.5 * 16 * n


def test_what_can_not_be_split_is_refused():
    with pytest.raises(loom.ArgumentError, match="atomic"):
        split("count")
    shared, y = split("clash"), np.zeros(2, np.int32)
    with pytest.raises(loom.ArgumentError, match=r"different values in element \d of `y`"):
        for _ in range(20):
            y[:] = 0
            shared.execute(1 << 19, [loom.InOutBuffer(y)])
    assert not y.any()
    with pytest.raises(loom.ArgumentError, match="can't take `x`"):
        split("turn").execute((1, 1), [np.array([1e300]), loom.OutputBuffer(1), 1, 1])
    with pytest.raises(loom.DeviceError, match="`some` wrote past the end"):
        split("some", checked=True).execute(
            9, [loom.InOutBuffer(np.ones((8, 3))), np.zeros(1, "i2")]
        )


@pytest.mark.parametrize("limit", [0, 100, 29_000, 100_000])
@pytest.mark.parametrize("devices", [1, 3])
def test_converge_stops_at_the_limit(limit, devices):
    shared = loom.Split(KERNELS, "tally", devices=[loom.Workspace().device] * devices)
    arguments = {"taken": loom.OutputBuffer(1000), "finished": loom.OutputBuffer(1000)}
    taken, finished = shared.converge(1000, arguments, limit=limit)
    wanted = np.where(np.arange(1000) < 900, np.arange(1000) % 200, 30 * np.arange(1000))
    np.testing.assert_array_equal([taken, finished], [np.minimum(wanted, limit), wanted <= limit])
    assert shared.unfinished == (wanted > limit).sum()
    with pytest.raises(loom.ArgumentError, match="one number for each"):
        shared.converge(999, arguments)


def test_a_far_slower_device_and_one_that_fails_leave_the_work_to_the_other(script):
    if not loom.Workspace().device.platform.startswith("Portable"):
        pytest.skip("needs the simulator")
    printed = script("""
        import os
        os.dup2(1, 2)
        split = loom.Split(KERNELS, "slow", devices=["oclgrind", "cpu"])
        assert (split.execute(20_000, [loom.OutputBuffer(20_000), 300]) == 2).all()
        assert split.report[0]["rows"] < 2000
        # The simulator has no room for this one.
        split = loom.Split(KERNELS, "slow", devices=["cpu", "oclgrind"])
        assert (split.execute(40_000_000, [loom.OutputBuffer(40_000_000), 1]) == 1).all()
    """)
    assert "take over from `Oclgrind" in printed


def test_the_mandelbrot_example_matches_numpy(root):
    example = runpy.run_path(str(root / "examples/mandelbrot/draw.py"))
    (_, counts, _), unfinished = example["zoom"](16, 3000)
    steps = (np.arange(16) - 8) * 1e-9 / 16
    c = complex(*example["SEAHORSE"]) + steps + 1j * steps[:, None]
    z, expected = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(3000):
        inside = abs(z) <= 2
        z[inside], expected = z[inside] ** 2 + c[inside], expected + inside
    assert (counts == expected).mean() > 0.8 and abs(unfinished - (abs(z) <= 2).sum()) < 9
    # The set's area is 1.507.
    assert (example["whole"](128)[0] == 5000).mean() * 2.8**2 == pytest.approx(1.507, rel=0.03)


def test_a_split_pass_is_the_same_pass(tmp_path):
    kernel = "kernel void f(global int *x, global const int *y, int iStep, int iFrame, int by) {"
    body = "int i = get_global_id(0); x[i] = y[(i + 7) % 5000] * by % 1009 + iStep + iFrame + i; }"
    (tmp_path / "k.cl").write_text(kernel + body)
    step = {"type": "compute_cl", "program": "k.cl", "global": 5000, "split": True}
    passes = [step, {"type": "swap", "between": ["x", "y"]}]
    text = json.dumps(
        {
            "parameters": {"by": 3},
            "buffers": {name: {"type": "int", "shape": 5000} for name in "xy"},
            "setup": [step],
            "pipeline": [{"type": "repeat", "times": 3, "passes": passes}, {**step, "every": 2}],
        }
    )
    results = []
    for description in (text, text.replace("true", "false")):
        pipeline = loom.Pipeline(json.loads(description), base_dir=tmp_path)
        pipeline.run(3)
        results.append([pipeline.download("x"), pipeline.download("y")])
    np.testing.assert_array_equal(*results)


def test_a_split_pass_takes_whatever_the_same_pass_does(tmp_path, script, monkeypatch):
    (tmp_path / "k.cl").write_text("""
        kernel void f(global float3 *raw, global const float *cast, global float4 *seen,
                      global void *padded, float2 iResolution, float iFrameRate, float4 iMouse) {
            int i = get_global_id(0);
            raw[i] += (float3)(i, 1, 2);
            ((global float *)cast)[i] += raw[i].x;
            seen[i] = (float4)(iResolution, iFrameRate, iMouse.w);
            ((global float3 *)padded)[i] += (float3)(1, 2, i);
        }""")
    step = {"type": "compute_cl", "program": "k.cl", "global": 999, "split": True}
    kinds = {"raw": ("void", 16 * 999), "cast": ("float", 999), "seen": ("float4", 999)}
    kinds["padded"] = ("float3", 999)
    buffers = {name: {"type": kind, "shape": shape} for name, (kind, shape) in kinds.items()}
    description = {"size": [7, 5], "buffers": buffers, "pipeline": [step]}
    monkeypatch.setenv("POCL_DEVICES", "pthread basic")
    monkeypatch.delenv("GPULOOM_DEVICE", raising=False)
    script(f"""
        p = loom.Pipeline({description!r}, base_dir={str(tmp_path)!r})
        p.run(2)
        rows = p.download("raw").view("f4").reshape(999, 4)[:, :3]
        assert rows.tolist() == [[2 * i, 2, 4] for i in range(999)]
        assert p.download("cast").tolist() == [3 * i for i in range(999)]
        assert p.download("padded").tolist() == [[2, 4, 2 * i] for i in range(999)]
        assert (p.download("seen") == [7, 5, 60, 0]).all()
    """)
    step["args"] = {"raw": "seen"}
    with pytest.raises(loom.PipelineError, match="can't take it twice"):
        loom.Pipeline(description, base_dir=tmp_path)
