"""gpuloom, through the calls that the manual teaches."""

import jobs
import numpy as np
from jobs import DT, ITEMS, KERNELS, SHADERS, A, Entries

import gpuloom as loom

COLD_START = f"""
import numpy as np, pathlib, gpuloom as loom
x = np.ones(1024, np.float32)
task = loom.ParallelTask(pathlib.Path({str(KERNELS)!r}), "axpy")
assert task.execute(1024, [2.0, x, x, loom.OutputBuffer(1024)])[0] == 3
"""


def _string() -> loom.Workspace:
    ws = loom.Workspace()
    ws.load(KERNELS)
    ws["x"] = jobs.string()
    ws.create_buffer("v", ITEMS, np.float32)
    ws.create_buffer("force", ITEMS, np.float32)
    ws.params["dt"] = DT
    return ws


def step_loop(steps: int, last_kernel: str = "drift") -> Entries:
    ws = _string()
    with ws.record() as loop:
        for kernel in ("pull", "kick", last_kernel):
            ws.launch(kernel, ITEMS)

    def work() -> None:
        loop.run(steps)
        ws.finish()

    yield "ordinary", work, lambda: ws.download("x")


def step_loop_counted(steps: int) -> Entries:
    return step_loop(steps, "timed_drift")


def eager_launch(steps: int) -> Entries:
    ws = _string()

    def work() -> None:
        for _ in range(steps):
            ws.launch("pull", ITEMS)
            ws.launch("kick", ITEMS)
            ws.launch("drift", ITEMS)
        ws.finish()

    yield "ordinary", work, lambda: ws.download("x")


def one_call(n: int) -> Entries:
    task, (x, y) = loom.ParallelTask(KERNELS, "axpy"), jobs.axpy_inputs(n)

    def work() -> object:
        return task.execute(n, [A, x, y, loom.OutputBuffer(n)])

    yield "ordinary", work, work


def one_call_new_pages(n: int) -> Entries:
    """The caller keeps a GiB of results, so that further ones are not pooled."""
    for style, work, result in one_call(n):
        kept = [work() for _ in range((1 << 30) // (4 * n))]
        yield style, work, result
        kept.clear()


def convert_upload(side: int) -> Entries:
    ws, rows = loom.Workspace(), jobs.matrix(side)
    ws.create_buffer("columns", (side, side), np.float32)

    def work() -> None:
        ws.upload("columns", rows.T)
        ws.finish()

    yield "ordinary", work, lambda: ws.download("columns")


def _frames(pipeline: loom.Pipeline) -> Entries:
    def work() -> None:
        pipeline.run()
        pipeline.finish()

    yield "ordinary", work, lambda: pipeline.download("field")


def gl_stencil(side: int) -> Entries:
    pipeline = loom.Pipeline(SHADERS / "stencil.json", params={"side": side})
    pipeline["field"] = jobs.field(side)
    return _frames(pipeline)


def cl_to_gl(n: int) -> Entries:
    return _frames(loom.Pipeline(SHADERS / "points.json", params={"n": n}))
