"""Times pipelines, workspaces and runners as they grow tenfold."""

import jobs
import numpy as np

import gpuloom as loom

SCALE = """@kernel void scale(%s) {
    for (int p = 0; p < NPART; ++p; @outer)
        for (int e = 0; e < K[p]; ++e; @inner) U_PART(p)[e] += 1;
}"""


def passes(count: int) -> None:
    buffers = {f"x{n}": {"type": "float4", "shape": 64} for n in range(count)}
    each = {"type": "compute_cl", "program": str(jobs.KERNELS), "kernel": "increment", "global": 64}
    steps = [{**each, "args": {"x": name}} for name in buffers]
    with loom.Pipeline({"buffers": buffers, "pipeline": steps}) as pipeline:
        pipeline.run(10)
        assert (pipeline.download("x0") == 10).all()


def buffers(count: int) -> None:
    with loom.Workspace() as ws:
        ws.load(jobs.KERNELS)
        for n in range(count):
            ws[f"x{n}"] = np.full((64, 4), n, np.float32)
            ws.launch("increment", 64, x=f"x{n}")
        assert all(ws.download(f"x{n}")[0, 0] == n + 1 for n in range(count))


def partitions(count: int) -> None:
    parts = [np.zeros(1 + n % 7) for n in range(count)]
    with loom.Runner(list(map(len, parts))) as runner:
        runner.define_bindings(loom.InOut("U").bind(parts))
        runner.allocate_device()
        config = runner.configure_kernel("scale", runner.param("U").copy())
        runner.build_kernel(SCALE % config.signature, "scale")
        for _ in range(10):
            runner.execute_kernel("scale")
    assert (np.concatenate(parts) == 10).all()


if __name__ == "__main__":
    for job, most in [(passes, 1000), (buffers, 10_000), (partitions, 100_000)]:
        counts = [most // 100, most // 10, most]
        times = (f"{n:,} in {1e3 * jobs.median_time(lambda: job(n)):.3g} ms" for n in counts)  # noqa: B023
        print(f"{job.__name__}:", "; ".join(times))
