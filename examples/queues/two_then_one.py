"""A and B are made on two queues, of two devices if there are two, and C needs both."""

import numpy as np

import gpuloom as loom

KERNELS = """
#define I get_global_id(0)
kernel void make_a(global float *a) { a[I] = sin(0.001f * I); }
kernel void make_b(global float *b) { b[I] = cos(0.001f * I); }
kernel void combine(global const float *a, global const float *b, global float *c) {
    c[I] = a[I] * a[I] + b[I] * b[I];
}
"""
N = 1 << 20

ws = loom.Workspace(devices="all")
ws.load(KERNELS)
for name in "abc":
    ws.create_buffer(name, N, np.float32)
first, second = (ws.queue(device=ws.devices[index], timed=True) for index in (0, -1))

a = ws.launch("make_a", N, queue=first)
b = ws.launch("make_b", N, queue=second)
c = ws.launch("combine", N, queue=first)  # it waits for `b`, and fetches it, by itself

loom.compare(ws.download("c"), np.ones(N)).require()
for name, event in {"A": a, "B": b, "C": c}.items():
    print(f"{name} took {1e3 * event.seconds:.2f} ms")
