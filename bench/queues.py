"""Times independent work on one queue, and on two."""

from collections.abc import Callable

import jobs
import numpy as np

import gpuloom as loom

# Few work-items, so that one launch leaves most of a GPU idle.
CHURN = """kernel void churn(global uint *x, int rounds) {
    uint own = x[get_global_id(0)];
    for (int r = 0; r < rounds; r++) own = own * own + r;
    x[get_global_id(0)] = own;
}"""

ws = loom.Workspace()
ws.load(CHURN)
ws.params["rounds"] = 2_000_000 if ws.device.kind == "gpu" else 20_000
first, second = ws.queue(), ws.queue()
large = np.ones(1 << 26, np.float32)
for name in "ab":
    ws.create_buffer(name, 1024, np.uint32)
ws.create_buffer("large", large.shape, np.float32)


def timed(*parts: Callable[[], object]) -> str:
    def work() -> None:
        for part in parts:
            part()
        ws.finish()

    return f"{1e3 * jobs.median_time(work):.3g} ms"


def kernel(name: str, queue: loom.Queue | None) -> Callable[[], object]:
    return lambda: ws.launch("churn", 1024, queue=queue, x=name)


def upload() -> None:
    ws.upload("large", large)


print("a kernel:", timed(kernel("a", first)))
print("two, on one queue:", timed(kernel("a", first), kernel("b", first)))
print("two, on two queues:", timed(kernel("a", first), kernel("b", second)))
print("an upload of 256 MiB:", timed(upload))
print("a kernel and the upload, on one queue:", timed(kernel("a", None), upload))
print("a kernel and the upload, on two queues:", timed(kernel("a", first), upload))
