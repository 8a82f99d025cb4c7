"""gpuloom, through the calls that the manual teaches."""

from collections.abc import Callable

import jobs
import numpy as np
import plain
from jobs import DT, ITEMS, KERNELS, SHADERS, A, Entries, Floats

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

    jobs.settle(work, ws.device.kind == "gpu")
    ws.upload("x", jobs.string())
    ws.fill("v", 0)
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


def plain_kernel(name: str, size: int) -> Entries:
    ws, launch = loom.Workspace(), plain.launch(name, size)
    names = [param.name for param in ws.load(plain.SOURCE).kernels[name].params]
    *inputs, output = names[: -len(launch.numbers)]
    for buffer, array in zip(inputs, launch.inputs, strict=True):
        ws[buffer] = array
    ws.create_buffer(output, launch.shape, np.float32)
    ws.params.update(zip(names[-len(launch.numbers) :], launch.numbers, strict=True))

    def work() -> None:
        for _ in range(plain.LAUNCHES):
            ws.launch(name, launch.items)
        ws.finish()

    jobs.settle(work, ws.device.kind == "gpu")
    ws.fill(output, 0)
    yield "ordinary", work, lambda: ws.download(output)


def convert_upload(side: int) -> Entries:
    ws, rows = loom.Workspace(), jobs.matrix(side)
    ws.create_buffer("columns", (side, side), np.float32)

    def work() -> None:
        ws.upload("columns", rows.T)
        ws.finish()

    yield "ordinary", work, lambda: ws.download("columns")


def _gradient(
    nodes: int, dtype: str, elements: int
) -> tuple[loom.Runner, Callable[[], None], Floats]:
    operators, u = jobs.dg_inputs(nodes, dtype)
    runner = loom.Runner([elements // 2 + 1, elements // 4, elements // 4 - 1])
    results = np.empty((3, elements, nodes), dtype)
    runner.define_bindings(
        loom.Input("U").bind(u[:elements].T),
        *(loom.Input(f"D{n}").bind(operators[n]).to_matrix() for n in range(3)),
        *(loom.Output(f"V{n}").bind(results[n].T) for n in range(3)),
    )
    runner.allocate_device()
    template = jobs.GRADIENT.read_text()

    def build() -> None:
        names = ("U", "D0", "D1", "D2", "V0", "V1", "V2")
        config = runner.configure_kernel("gradient", *map(runner.param, names))
        runner.build_kernel(template.replace("SIGNATURE", config.signature), "gradient")

    build()
    return runner, build, results


def _dg(nodes: int, dtype: str) -> Entries:
    runner, _, results = _gradient(nodes, dtype, jobs.ELEMENTS)

    def result() -> Floats:
        for n in range(3):
            runner.copy_from_device(f"V{n}")
        return results

    yield "ordinary", lambda: runner.execute_kernel("gradient").wait(), result


dg_f64, dg_f32 = jobs.dg_rows(_dg)


def rebuild(nodes: int) -> Entries:
    runner, build, _ = _gradient(nodes, "f8", 64)
    yield "ordinary", build, lambda: np.array(runner.stats()["builds"])


def runner_convert_upload(side: int) -> Entries:
    runner = loom.Runner([side])
    runner.define_bindings(loom.InOut("U").bind(rows := jobs.matrix(side).copy()).convert("f4"))
    runner.allocate_device()

    def work() -> None:
        runner.copy_to_device("U")
        runner.finish()

    def result() -> Floats:
        runner.copy_from_device("U")
        return rows.T

    yield "ordinary", work, result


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


def mandelbrot_split(side: int) -> Entries:
    split = loom.Split(jobs.MANDELBROT, "mandelbrot")

    def work() -> object:
        counts = loom.OutputBuffer((side, side))
        return split.execute((side, side), [counts, side, side, jobs.ESCAPE_LIMIT])

    yield "ordinary", work, work
