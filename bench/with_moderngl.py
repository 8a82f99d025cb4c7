"""ModernGL with no window, and PyOpenCL for the kernel beside it."""

import functools
import os
from typing import Any

import jobs
import moderngl
import numpy as np
import pyopencl as cl
from jobs import SHADERS, Entries, Floats
from with_pyopencl import program, queue

WHOLE_TARGET = """#version 330 core
void main() { gl_Position = vec4((gl_VertexID & 1) * 4 - 1, (gl_VertexID & 2) * 2 - 1, 0, 1); }"""


@functools.cache
def _context() -> Any:
    context = moderngl.create_context(430, standalone=True, backend="egl")
    assert context.info["GL_RENDERER"] == os.environ["BENCH_RENDERER"]
    return context


def _contents(texture: Any) -> Floats:
    return np.frombuffer(texture.read(), np.float32).reshape(texture.height, texture.width, 4)


def gl_stencil(side: int) -> Entries:
    context, start = _context(), jobs.field(side).tobytes()
    textures = [context.texture((side, side), 4, start, dtype="f4") for _ in range(2)]
    targets = [context.framebuffer(texture) for texture in textures]
    shader = context.program(WHOLE_TARGET, (SHADERS / "stencil.frag").read_text())
    triangle = context.vertex_array(shader, [])
    ported = context.compute_shader((SHADERS / "stencil.comp").read_text())

    def draw() -> None:
        for step in range(jobs.stencil_passes(side)):
            textures[step % 2].use()
            targets[1 - step % 2].use()
            triangle.render(vertices=3)
        context.finish()

    def dispatch() -> None:
        for step in range(jobs.stencil_passes(side)):
            textures[step % 2].use()
            textures[1 - step % 2].bind_to_image(0, read=False)
            ported.run(side // 16, side // 16)
            context.memory_barrier()
        context.finish()

    yield "ordinary", draw, lambda: _contents(textures[0])
    textures[0].write(start)
    yield "expert", dispatch, lambda: _contents(textures[0])


def cl_to_gl(n: int) -> Entries:
    context, memory, increment = _context(), queue.context, program.increment
    texture, vertices = context.texture((32, 32), 4, dtype="f4"), context.buffer(reserve=16 * n)
    stages = ((SHADERS / f"points.{stage}").read_text() for stage in ("vert", "frag"))
    points = context.vertex_array(context.program(*stages), vertices, "x")
    context.framebuffer(texture).use()
    x = cl.Buffer(memory, cl.mem_flags.READ_WRITE, 16 * n)
    stage = cl.Buffer(memory, cl.mem_flags.ALLOC_HOST_PTR, 16 * n)
    pinned, _ = cl.enqueue_map_buffer(queue, stage, cl.map_flags.WRITE, 0, 4 * n, np.float32)

    def frame(through: Floats | None) -> None:
        increment(queue, (n,), None, x)
        if through is None:
            mapped, _ = cl.enqueue_map_buffer(queue, x, cl.map_flags.READ, 0, 4 * n, np.float32)
            with mapped.base:
                vertices.write(mapped)
        else:
            cl.enqueue_copy(queue, through, x)
            vertices.write(through)
        points.render(moderngl.POINTS, 1024)
        context.finish()

    for style, through in (
        ("ordinary", np.empty(4 * n, np.float32)),
        ("expert", pinned),
        ("expert", None),
    ):
        cl.enqueue_fill_buffer(queue, x, np.float32(0), 0, 16 * n)
        yield style, functools.partial(frame, through), lambda: _contents(texture)
