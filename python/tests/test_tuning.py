"""Tuning changes no bit. `GPULOOM_TUNE=eager` tries every variant from the first launch on."""

import numpy as np
import pytest

import gpuloom as loom

# Each kernel adds to `out`, so that a launch too many or too few would show.
KERNELS = """
#ifndef M_PI_F
#define M_PI_F 3.0f
#endif
#define X get_global_id(0)
#define Y get_global_id(1)
typedef struct { int taps; float gain; } Filter;
float smooth(global const float *in, int i) { return 0.25f * (in[i] + in[i + 1]); }

kernel void guarded(global const float *in, global float *out, int w, int h) {
    int x = X, y = Y;
    if (x < 1 || y < 1 || x >= w - 1 || y >= h - 1) return;
    out[y * w + x] += M_PI_F * smooth(in, y * w + x) - in[(y - 1) * w + x] / get_global_size(1);
}
kernel void product(global const float *in, global float *out, int w, int h) {
    int k;
    out[Y * w + X] *= 0.5f;
    for (k = 0; k < 19; k++) out[Y * w + X] += in[Y * w + k] * in[k * w + X];
}
kernel void ramp(global const float *in, global float *out, int w, int h) {
    float sum = in[Y * w + X];
    for (int k = 0; k < h % 8; k++) sum += (k + X % 4) * 0.1f + 1.0f / (k + w);
    out[Y * w + X] += sum / w;
}
kernel void unrolled(global const float *in, global float *out, int w, int h) {
    float sum = in[Y * w + X];
    #pragma unroll
    for (int k = 0; k < 8; k++) sum = sum * 0.5f, sum += k * 0.1f;
    out[Y * w + X] += as_uint(sum) % 256;
}
kernel void angles(global const float *in, global float *out, int w, int h) {
    float a = in[Y * w + X], b = in[Y * w], sum = a / (b + 1) - sqrt(a);
    for (int k = 1; k < h % 4 + 2; k++) sum += sin(1e5f * a * k) + exp(b / k) * a + rsqrt(b + k);
    out[Y * w + X] += sum + length((float2)(a, b)) * pow(b, a);
}
kernel void wander(global const float *in, global float *out, int w, int h) {
    int i = Y * w + X, steps = 0;
    float4 v = vload4(0, in + i);
    while (dot(v, v) < 9.0f) {
        v = v.yzwx * 1.3f + 0.1f;
        if (++steps % 3 == 0) continue;
        if (v.x > 2.5f) return;
    }
    out[i] += steps + v.w;
}
kernel void filtered(global const float *in, global float *out, int w, Filter filter) {
    for (int k = 0; k < filter.taps; k++) out[Y * w + X] += filter.gain * in[Y * w + X + k];
}
kernel void tiled(global const float *in, global float *out, int w, int h) {
    local float row[67];
    row[get_local_id(0)] = in[Y * w + X];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[Y * w + X] += row[(get_local_id(0) + h) % get_local_size(0)];
}
"""
COUNTING = """
kernel void count(global uint *out, global const uint *in, uint by, long shift) {
    uint i = get_global_id(0), before = in[i];
    out[i] = 3 * out[i] + by + (shift >> 40);
    for (uint k = 0; k < by % 4; k++) out[i] += in[i] - before + k;
}"""
STRING = """
kernel void pull(global const float *x, global float *force, int n) {
    int i = get_global_id(0);
    force[i] = 0.3f * (x[(i + 1) % n] + x[(i + n - 1) % n] - 2.0f * x[i]);
}
kernel void kick(global float *v, global const float *force) {
    size_t i = get_global_id(0);
    if (i % 7 == 3) return;
    v[i] += force[i];
}
kernel void drift(global float *x, global const float *v, int iStep) {
    x[get_global_id(0)] += 0.1f * v[get_global_id(0)] + 1e-6f * iStep;
}
kernel void bytes(global uchar *wrapped, global const float *x) {
    uchar i = get_global_id(0);
    if (get_global_id(0) < 256) wrapped[i] += x[i] > 0;
}"""


@pytest.fixture
def both_ways(monkeypatch):
    """What `work` gives with no tuning, after checking that it gives the same with all of it."""

    def run(work):
        results = []
        for mode in ("0", "eager"):
            monkeypatch.setenv("GPULOOM_TUNE", mode)
            results.append(work())
        assert results[0].tobytes() == results[1].tobytes()
        return results[0]

    return run


def pipeline(folder, source, buffers, passes, **parameters):
    (folder / "k.cl").write_text(source)
    passes = [{"type": "compute_cl", "program": "k.cl", **each} for each in passes]
    description = {"buffers": buffers, "pipeline": passes, "parameters": parameters}
    return loom.Pipeline(description, base_dir=folder)


@pytest.mark.parametrize(
    "kernel", ["guarded", "product", "ramp", "unrolled", "angles", "wander", "filtered", "tiled"]
)
def test_variants_give_the_same_bits(both_ways, kernel):
    w, h = (1139, 1021) if loom.Workspace().device.kind == "gpu" else (67, 37)

    def work():
        ws = loom.Workspace()
        filters = np.array((3, 0.7), ws.load(KERNELS).dtype("Filter"))
        ws["in"] = np.random.default_rng(1).random(w * h + 8, np.float32)
        ws.create_buffer("out", w * h + 8, np.float32)
        ws.params.update(w=w, h=h, filter=filters)
        for _ in range(400 if h > 100 else 80):
            ws.launch(kernel, (w, h), (67, 1) if kernel == "tiled" else None)
        assert ws.stats()["builds"] == 1
        return ws.download("out")

    out = both_ways(work)
    assert out[:-8].any() and not out[-8:].any()


def test_arguments_that_change_and_buffers_that_alias_are_noticed(both_ways):
    launches = [("a", "b", 7, -(2**63))] * 40 + [("a", "a", 7, -(2**63))] * 3
    launches += [("b", "a", 6, -(2**63))] * 40 + [("a", "b", by, by << 41) for by in range(40)]
    start = {"a": 3 * np.arange(1001, dtype=np.uint32), "b": 5 * np.arange(1001, dtype=np.uint32)}

    def work():
        ws = loom.Workspace()
        ws.load(COUNTING)
        for name, array in start.items():
            ws[name] = array
        for out, source, by, shift in launches:
            ws.launch("count", 1001, args={"out": out, "in": source, "by": by, "shift": shift})
        return ws.download("a")

    expected = {name: array.copy() for name, array in start.items()}
    for out, source, by, shift in launches:
        before = expected[source].copy()
        expected[out] = 3 * expected[out] + np.uint32((by + (shift >> 40)) % 2**32)
        for k in range(by % 4):
            expected[out] += expected[source] - before + np.uint32(k)
    assert np.array_equal(both_ways(work), expected["a"])


@pytest.mark.parametrize("n", [200, 5003])
def test_fused_loops_give_the_same_bits(both_ways, tmp_path, monkeypatch, n):
    buffers = {name: {"type": "float", "shape": n} for name in ("x", "v", "force")}
    buffers["wrapped"] = {"type": "uchar", "shape": 256}
    passes = [{"kernel": name, "global": n} for name in ("pull", "kick", "drift", "bytes")]
    plans = []

    def work():
        p = pipeline(tmp_path, STRING, buffers, passes, n=n)
        p["x"] = np.sin(np.arange(n))
        p.run(300)
        assert p.stats()["launches"] == 1200
        plans.append(p.explain())
        return np.r_[p.download("x"), p.download("wrapped")]

    both_ways(work)
    # Without barriers, `drift` can't join `pull`, which reads the neighbours of what it writes.
    assert [plan.count("fused with") for plan in plans] == [0, 3 if n == 200 else 1]


def test_explain_shows_the_choice_of_this_run_and_of_an_earlier_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULOOM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GPULOOM_TUNE", "eager")
    buffers = {name: {"type": "uint", "shape": 1 << 18} for name in ("out", "in")}

    def start():
        return pipeline(tmp_path, COUNTING, buffers, [{"global": 1 << 18}], by=3, shift=0)

    first = start()
    assert "(tuned)" not in first.explain()
    first.run(250)
    (choice,) = [line for line in first.explain().splitlines() if "(tuned)" in line]
    assert "in groups of" in choice and "refused" not in choice and "more to try" not in choice
    assert choice in start().explain()
    monkeypatch.setenv("GPULOOM_TUNE", "0")
    assert "(tuned)" not in start().explain()


def test_independent_passes_of_a_loop_keep_their_order_where_it_matters(both_ways):
    source = """kernel void churn(global const uint *a, global uint *b) {
        uint own = a[get_global_id(0) ^ 1] + b[get_global_id(0)];
        for (int r = 0; r < 3000; r++) own = own * own + r;
        b[get_global_id(0)] += own + a[get_global_id(0) ^ 1];
    }"""

    def work():
        ws = loom.Workspace()
        ws.load(source)
        for number, name in enumerate("pqrst"):
            ws[name] = np.arange(64, dtype=np.uint32) + number
        with ws.record() as loop:
            for a, b in ["pq", "pr", "st", "qp", "rs", "rt", "tq"]:
                ws.launch("churn", 64, a=a, b=b)
        loop.run(400)
        return np.array([ws.download(name) for name in "pqrst"])

    assert len(np.unique(both_ways(work))) > 200
