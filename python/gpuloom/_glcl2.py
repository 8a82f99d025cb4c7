"""Turns a GLCL2 script into a pipeline's description and its first arrays."""

import re
import runpy
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from gpuloom._types import PipelineError

_KEYS = {
    *("simulation_name", "description", "parameters", "buffers"),
    *("opencl_source", "kernels", "kernel_pipeline"),
    *("opengl_shaders", "textures_2d", "fbos", "fs_pipeline", "render_pipeline"),
}
_OPTIONS = {"mode", "attribs", "instance_buffer", "instance_attribs", "instance_divisor"}
_TYPES = {"f4": "float", "i4": "int"}
_UNIFORMS = {"color": [0.8, 0.8, 1.0, 0.5], "view": "iView", "projection": "iProjection"}


def load(path: Path, params: Mapping[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Executes the script. Its `init` sizes arrays by `config`, so `params` go in there."""
    if not path.is_file():
        raise PipelineError(f"can't find `{path}`")
    script = runpy.run_path(str(path))
    config = script.get("config")
    if not isinstance(config, dict):
        raise PipelineError(f"`{path}` has no `config` dict")
    try:
        _check_keys(config, _KEYS, "`config`")
        declared = config.get("parameters", {})
        for name in declared.keys() & (params or {}).keys():
            declared[name] = ((params or {})[name], *declared[name][1:])
        description = _describe(config, path.parent)
    except (TypeError, ValueError, AttributeError, IndexError) as cause:
        raise PipelineError(
            f"`config` in `{path}` has an entry of the wrong form: {cause}"
        ) from cause
    arrays = script.get("init", dict)() or {}
    if not isinstance(arrays, Mapping):
        raise PipelineError(f"`init` in `{path}` returns a {type(arrays).__name__}, not a dict")
    return description, dict(_arrays(arrays, description))


def _entry(config: dict[str, Any], key: str, name: str, form: str) -> Any:
    entry = _look_up(config.get(key, {}), name, f"`{key}` has no")
    if not isinstance(entry, tuple | list) or len(entry) != len(form.split(",")):
        raise PipelineError(f"`{name}` in `{key}` is {entry!r}, where ({form}) is needed")
    return entry


def _check_keys(given: Mapping[str, Any], known: set[str], what: str) -> None:
    for key in given:
        _look_up(dict.fromkeys(known), key, f"{what} has no key")


def _look_up(table: Mapping[str, Any], key: str, refusal: str) -> Any:
    if key not in table:
        raise PipelineError(f"{refusal} `{key}`; the choices are {', '.join(sorted(table))}")
    return table[key]


def _describe(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    draws = [_shade(config, *entry) for entry in config.get("fs_pipeline", ())]
    draws += [_draw(config, *entry) for entry in config.get("render_pipeline", ())]
    for first in [draw for draw in draws if draw["output"] == "screen"][:1]:
        first["clear"] = 0
    return {
        "parameters": config.get("parameters", {}),
        "buffers": {
            name: {"type": _look_up(_TYPES, kind, "no buffer holds"), "shape": [count, width]}
            for name, (count, width, kind) in config.get("buffers", {}).items()
        },
        "textures": {name: {"size": size} for name, size in config.get("textures_2d", {}).items()},
        "pipeline": [_launch(config, name, folder) for name in config.get("kernel_pipeline", ())]
        + draws,
    }


def _launch(config: dict[str, Any], name: str, folder: Path) -> dict[str, Any]:
    local, size, buffers, values = _entry(
        config, "kernels", name, "local, global, buffers, parameters"
    )
    sources = config.get("opencl_source", ())
    sources = [sources] if isinstance(sources, str) else list(sources)
    head = re.compile(rb"\bvoid\s+%b\b" % re.escape(name.encode()))
    holders = [
        s for s in sources if (folder / s).is_file() and head.search((folder / s).read_bytes())
    ]
    if not sources:
        raise PipelineError(f"kernel `{name}` needs an `opencl_source`")
    return {
        "type": "compute_cl",
        "program": (holders or sources)[0],
        "kernel": name,
        "global": size,
        "local": local,
        "args": [*buffers, *values],
    }


def _render(config: dict[str, Any], shader: str, output: str) -> dict[str, Any]:
    vertex, fragment, _ = _entry(config, "opengl_shaders", shader, "vertex, fragment, uniforms")
    return {
        "type": "render",
        "name": shader,
        "vertex": vertex,
        "program": fragment,
        "output": output,
        "defaults": _UNIFORMS,
    }


def _shade(config: dict[str, Any], shader: str, fbo: str, textures: list[str]) -> dict[str, Any]:
    output = _look_up({"default": "screen", **config.get("fbos", {})}, fbo, "there is no fbo")
    return {**_render(config, shader, output), "inputs": list(textures)}


def _draw(
    config: dict[str, Any],
    shader: str,
    count: int | str,
    vertices: str,
    indices: str | None = None,
    options: dict[str, Any] | None = None,
) -> dict[str, Any]:
    options = options or {}
    _check_keys(options, _OPTIONS, "a draw")

    def feeds(buffer: str, widths: list[int] | None, first: int, **more: int) -> dict[str, Any]:
        widths = widths or [_look_up(config.get("buffers", {}), buffer, "there is no buffer")[1]]
        offsets = accumulate(widths[:-1], initial=0)
        return {
            str(location): {"buffer": buffer, "offset": offset, "width": width, **more}
            for location, (offset, width) in enumerate(zip(offsets, widths, strict=True), first)
        }

    attributes = feeds(vertices, options.get("attribs"), 0)
    draw = {"mode": options.get("mode", "points"), "attributes": attributes, "indices": indices}
    if instances := options.get("instance_buffer"):
        widths, divisor = options.get("instance_attribs"), options.get("instance_divisor", 1)
        draw["per_instance"] = feeds(instances, widths, len(attributes), divisor=divisor)
    draw["instances" if instances else "count"] = count
    return {**_render(config, shader, "screen"), "draw": draw}


def _arrays(given: Mapping[str, Any], description: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, array in given.items():
        if name != "__textures_2d__":
            width = _look_up(description["buffers"], name, "`init` fills no buffer")["shape"][1]
            is_rows = isinstance(width, int) and width > 0 and np.size(array) % width == 0
            yield name, np.reshape(array, (-1, width)) if is_rows else array
    for name, array in given.get("__textures_2d__", {}).items():
        texels = np.atleast_3d(array)
        if texels.shape[2] == 1:
            texels = texels.repeat(3, axis=2)
        if texels.shape[2] == 3:
            texels = np.dstack([texels, np.ones(texels.shape[:2], texels.dtype)])
        yield name, texels
