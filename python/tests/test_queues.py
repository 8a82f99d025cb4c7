"""Several queues and devices against the same work on one queue."""

import random
import runpy

import numpy as np
import pytest

import gpuloom as loom

KERNELS = """
#define I get_global_id(0)
kernel void mix3(global const uint *a, global const uint *b, global uint *c, int rounds) {
    uint x = a[I];
    for (int r = 0; r < rounds; r++) x = x * 1664525u + b[I];
    c[I] += x;
}
kernel void count(global uint *c, int iStep) { c[I] = 3 * c[I] + iStep; }
"""


def shuffle(seed, has_queues):
    """The same random work for any `has_queues`, slow enough that a missing wait would show."""
    rng, names, seen = random.Random(seed), list("pqrst"), []
    ws = loom.Workspace(devices="all" if has_queues else None)
    ws.load(KERNELS)
    for number, name in enumerate(names):
        ws[name] = np.arange(999, dtype=[np.uint32, np.uint64][number % 2]) * (number + 1)
    queues = [None] * 5
    if has_queues:
        queues[1:] = [
            ws.queue(ws.devices[i], out_of_order=o) for i in (0, -1) for o in (False, True)
        ]

    def launch():
        a, b, c = rng.sample(names, 3)
        ws.launch("mix3", 999, queue=rng.choice(queues), a=a, b=b, c=c, rounds=rng.choice([1, 900]))

    for name in names:
        ws.launch("count", 999, queue=rng.choice(queues), c=name, iStep=1)
    for _ in range(120):
        kind, (a, b) = rng.randrange(14), rng.sample(names, 2)
        if kind == 0:
            seen.append(ws.download(a))
        elif kind == 1:
            ws.upload(a, np.full(5, 7, np.uint32))
        elif kind == 2:
            rng.choice([ws.swap, ws.copy])(a, b)
        elif kind == 3:
            ws.fill(a, 5)
        elif kind == 4:
            del ws[a]
            ws.create_buffer(a, 999, np.uint32)
        elif kind == 5:
            with ws.record() as loop:
                launch()
                ws.launch("count", 999, queue=rng.choice(queues), c=a)
                ws.swap(a, b)
            loop.run(3)
        else:
            launch()
    assert sorted(ws) == names
    return np.array(seen + [ws.download(name) for name in names], np.uint32)


@pytest.mark.parametrize("seed", range(6))
def test_queues_change_no_result(seed):
    np.testing.assert_array_equal(shuffle(seed, True), shuffle(seed, False))


def test_queues_of_one_device_share_memory_and_only_what_is_stale_crosses_to_another():
    ws = loom.Workspace(devices="all")
    ws.load(KERNELS)
    near, far = ws.queue(), ws.queue(ws.devices[-1])
    ws["a"] = ws["b"] = np.ones(1000, np.uint32)
    ws.create_buffer("c", 1000, np.uint32, place=ws.devices[-1])
    ws.create_buffer("pinned", 1000, np.uint32, place="host")
    moved = [ws.stats()["bytes_to_device"]]
    for queue, c in [(near, "pinned"), (far, "c"), (far, "c"), (None, "pinned")]:
        ws.launch("mix3", 1000, queue=queue, c=c, rounds=0)
        moved.append(ws.stats()["bytes_to_device"])
    assert np.diff(moved).tolist() == [0, 8000 * (len(ws.devices) > 1), 0, 0]
    assert ws.download("c")[0] == ws.download("pinned")[0] == 2


def test_events_order_queues_and_have_times(ws):
    first, second = ws.queue(timed=True), ws.queue()
    ws["x"], ws["y"] = np.zeros((2, 64), np.float32)
    slow = ws.launch("slow", 64, queue=first, rounds=300_000)
    later = ws.launch("twice", 64, queue=second, after=[slow], x="y")
    second.wait()
    assert later.done and slow.done and slow.seconds > 0
    with pytest.raises(loom.ArgumentError, match="timed"):
        _ = later.seconds
    with pytest.raises(loom.ArgumentError, match="another workspace"):
        ws.launch("twice", 64, queue=loom.Workspace().queue())


def test_a_queue_waits_for_what_was_launched_before_a_recording(ws):
    queue, ws["x"] = ws.queue(), np.zeros(64, np.float32)
    slow = ws.launch("slow", 64, queue=queue, rounds=300_000)
    with ws.record():
        ws.launch("twice", 64, queue=queue)
    queue.wait()
    assert slow.done


def test_the_example_runs(root, capsys):
    runpy.run_path(str(root / "examples/queues/two_then_one.py"))
    assert "C took" in capsys.readouterr().out
