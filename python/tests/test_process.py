"""Threads, signals, forks and exit."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuloom as loom


def test_eight_threads_share_a_task(task):
    gather = task("gather")

    def work(seed):
        x = np.random.default_rng(seed).random(1 + 40_000 * (seed % 8), np.float32)
        return np.array_equal(
            gather.execute(len(x), [x, loom.OutputBuffer(len(x)), len(x)]), x[::-1]
        )

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(160)))


def test_other_threads_run_during_a_wait(ws):
    ws["x"] = np.zeros(1, np.float32)
    with ws.record() as loop:
        ws.launch("twice", 1)
    runner = threading.Thread(target=loop.run, args=[100_000])
    runner.start()
    seen = set()
    while runner.is_alive():
        seen.add(loop.rounds)
        runner.join(0.001)
    assert any(0 < rounds < 100_000 for rounds in seen)


ENDLESS = {
    "a recorded loop": "loop.run(10**15)",
    "a loop of swaps": "swaps.run(10**15)",
    "launches": "while True: ws.launch('slow', 1)",
    "a pipeline": "pipeline.run(10**15)",
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_ctrl_c_ends_an_endless_run(script, tmp_path, kind):
    (tmp_path / "k.cl").write_text("kernel void k() {}")
    printed = script(f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ws = loom.Workspace()
        ws.load(KERNELS)
        ws["x"], ws.params["rounds"] = np.zeros(1, np.float32), 100_000
        ws.launch("slow", 1).wait()
        with ws.record() as loop:
            ws.launch("slow", 1)
        with ws.record() as swaps:
            ws.swap("x", "x")
        passes = [dict(type="compute_cl", program="k.cl", **{{"global": 1}})]
        pipeline = loom.Pipeline(dict(pipeline=passes), base_dir={str(tmp_path)!r})
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            {ENDLESS[kind]}
        except KeyboardInterrupt:
            print(ws.download("x")[0])
    """)
    assert printed == "2.0\n"


def test_a_signal_handler_cant_deadlock_a_workspace(script):
    printed = script("""
        import signal, threading
        ws = loom.Workspace()
        ws["x"] = [1.0]
        with ws.record() as loop:
            ws.fill("x", 2)
        signal.signal(signal.SIGINT, lambda *_: ws.download("x"))
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            loop.run(10**15)
        except loom.Error as error:
            print(error)
    """)
    assert "busy" in printed


def test_a_forked_child_is_told_to_use_spawn_and_can_read_results(script):
    printed = script("""
        import multiprocessing, os, sys, warnings
        warnings.simplefilter("ignore")

        def first_use(_):
            task = loom.ParallelTask(KERNELS, "widen")
            return task.execute(1, [[5], loom.OutputBuffer(1)])[0]

        if __name__ == "__main__":
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(pool.map(first_use, [0])[0], flush=True)
            task, n = loom.ParallelTask(KERNELS, "widen"), 1 << 20
            result = task.execute(n, [np.ones(n), loom.OutputBuffer(n)])
            if os.fork() == 0:
                for call in (task.stats, loom.Workspace):
                    try:
                        call()
                    except loom.DeviceError as error:
                        print("spawn" in str(error))
                print(result.sum() == n)
                del task, result
                sys.exit(0)
            print(os.wait()[1], flush=True)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(first_use, [0])[0])
    """)
    assert printed.split() == ["5.0", "True", "True", "True", "0", "5.0"]


def test_the_interpreter_exits_cleanly_with_work_in_flight(script):
    printed = script("""
        import ctypes, threading
        ws, other = loom.Workspace(), loom.Workspace()
        ws.load(KERNELS)
        ws["x"] = other["x"] = np.zeros(77, np.float32)
        with other.record() as loop:
            other.fill("x", 1)
        threading.Thread(target=loop.run, args=[10**15], daemon=True).start()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(ws))  # It is never dropped.
        event = ws.launch("slow", 77, rounds=1_000_000)
        print("bye")
    """)
    assert printed == "bye\n"
