"""Runs piglit's OpenCL program tests through gpuloom, on the default device.

Where a test is missed, PyOpenCL runs it on the bare driver. gpuloom fails unless that driver
gives the same bytes, or refuses the test too.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import piglit_files
import pyopencl as cl
from piglit_files import Argument, Section

import gpuloom as loom

PASSED, PASSED_ON_CUDA, FAILED = "passed on OpenCL", "passed on CUDA", "FAILED"
LIKE_DRIVER = "missed, as by the bare driver"
SIZED = ", once given a local size"
REPORT = "verdicts: "
CHANNELS = {"float32": "FLOAT", "int8": "SIGNED_INT8", "uint8": "UNSIGNED_INT8"}

Outputs = dict[int, bytes]


class Gpuloom:
    def __init__(self, source: Path, options: str) -> None:
        self.source, self.options, self.workspace = source, options, loom.Workspace()

    @cached_property
    def program(self) -> loom.Program:
        return self.workspace.load(self.source, options=self.options)

    def give(self, name: str, type_name: str, argument: Argument) -> object:
        numbers, settings = argument.numbers, argument.settings
        if argument.kind == "sampler":
            is_linear = settings["filter_mode"] == "LINEAR"
            is_normalized = settings["normalized_coords"] == "1"
            return loom.Sampler("linear" if is_linear else "nearest", "clamp", is_normalized)
        if argument.kind == "local":
            return loom.Local(len(numbers))
        if argument.kind == "value":
            # piglit passes bytes, whatever the parameter's type.
            value = np.frombuffer(numbers.tobytes(), self.program.dtype(type_name))[0]
            return value[:3] if type_name.endswith("3") else value
        if argument.kind == "image":
            self.workspace[name] = numbers
        else:
            self.workspace.make_buffers({name: numbers.nbytes})
            self.workspace.upload(name, numbers)
        return name

    def run(self, test: Section) -> Outputs:
        kernel = self.program.kernels[test.settings["kernel_name"]]
        for name in list(self.workspace):
            del self.workspace[name]
        pairs = zip(kernel.params, test.initial_arguments(), strict=True)
        args = {param.name: self.give(param.name, param.type, given) for param, given in pairs}
        axes = zip(test.sizes("global_size"), test.sizes("global_offset") or [0] * 3, strict=False)
        ids = tuple(range(first, first + count) for count, first in axes)
        self.workspace.launch(kernel.name, ids, test.sizes("local_size") or None, args=args)
        return {i: self.workspace.download(kernel.params[i].name).tobytes() for i in test.outputs}


class BareDriver:
    def __init__(self, source: Path, options: str, device_name: str) -> None:
        self.source, self.options, self.device_name = source, options, device_name

    @cached_property
    def context(self) -> Any:
        devices = (device for platform in cl.get_platforms() for device in platform.get_devices())
        return cl.Context([next(d for d in devices if d.name.strip() == self.device_name)])

    @cached_property
    def program(self) -> Any:
        return cl.Program(self.context, self.source.read_bytes()).build(
            self.options, cache_dir=False
        )

    def give(self, argument: Argument) -> object:
        numbers, settings = argument.numbers, argument.settings
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        if argument.kind == "sampler":
            wrap = getattr(cl.addressing_mode, settings["addressing_mode"])
            blend = getattr(cl.filter_mode, settings["filter_mode"])
            return cl.Sampler(self.context, settings["normalized_coords"] == "1", wrap, blend)
        if argument.kind == "image":
            channels = getattr(cl.channel_type, CHANNELS[numbers.dtype.name])
            form = cl.ImageFormat(cl.channel_order.RGBA, channels)
            return cl.create_image(self.context, flags, form, numbers.shape[1::-1], hostbuf=numbers)
        if argument.kind == "buffer":
            return cl.Buffer(self.context, flags, hostbuf=numbers)
        return cl.LocalMemory(numbers.nbytes) if argument.kind == "local" else numbers.tobytes()

    def run(self, test: Section) -> Outputs:
        queue = cl.CommandQueue(self.context)
        args = [self.give(argument) for argument in test.initial_arguments()]
        sizes = test.sizes("global_size"), test.sizes("local_size") or None
        kernel = cl.Kernel(self.program, test.settings["kernel_name"])
        kernel(queue, *sizes, *args, global_offset=test.sizes("global_offset") or None)
        outputs = {}
        for index, wanted in test.outputs.items():
            found = np.empty_like(wanted.numbers)
            whole = {"origin": (0, 0), "region": found.shape[1::-1]}
            cl.enqueue_copy(queue, found, args[index], **(whole if wanted.kind == "image" else {}))
            outputs[index] = found.tobytes()
        return outputs


def attempt(work: Callable[..., Any], *args: object) -> Any:
    try:
        return work(*args)
    except (loom.Error, cl.Error) as error:
        return error


def verdicts(path: Path) -> Iterator[tuple[str, str]]:
    """With what went wrong, for the build or for each test of a file."""
    source, config, tests = piglit_files.read(path)
    options = config.settings.get("build_options", "")
    ours = Gpuloom(source, options)
    bare = BareDriver(source, options, ours.workspace.device.name)
    built = attempt(getattr, ours, "program")
    is_built = not isinstance(built, Exception)
    if is_built == ("expect_build_fail" in config.settings):
        is_alike = is_built != isinstance(attempt(getattr, bare, "program"), Exception)
        yield from [(LIKE_DRIVER if is_alike else FAILED, f"build: {built}")] * max(len(tests), 1)
        return
    if not tests:
        yield "passed, with nothing to run", ""
    for test in tests:
        found = attempt(ours.run, test)
        # gpuloom won't choose a size for a kernel with local memory. The test allows any.
        needs_size = isinstance(found, loom.ArgumentError) and "without a local size" in str(found)
        if needs_size:
            test.settings["local_size"] = "1 1 1"
            found = attempt(ours.run, test)
        is_error = isinstance(found, Exception)
        if not is_error and all(wanted.accepts(found[i]) for i, wanted in test.outputs.items()):
            fallback = built.kernels[test.settings["kernel_name"]].fallback
            passed = PASSED_ON_CUDA if ours.workspace.driver == "cuda" and not fallback else PASSED
            yield passed + f", as {fallback}" * bool(fallback) + SIZED * needs_size, ""
        else:
            theirs = attempt(bare.run, test)
            is_alike = isinstance(theirs, Exception) or theirs == found
            what = f"{test.settings.get('name')}: {found if is_error else 'other numbers'}"
            yield LIKE_DRIVER if is_alike else FAILED, what


def report_until_a_miss(paths: list[Path]) -> None:
    """A miss may have left the driver unusable."""
    warnings.simplefilter("ignore", cl.CompilerWarning)
    # PyOpenCL has a loader of its own. Khronos's cuts OCL_ICD_FILENAMES short as it reads it.
    cl.get_platforms()
    for path in paths:
        found = list(verdicts(path))
        print(f"\n{REPORT}{json.dumps(found)}", flush=True)
        if any(what for _, what in found):
            return


def in_own_processes(paths: list[Path], piglit: Path) -> dict[Path, list[tuple[str, str]]]:
    """A driver that crashes takes no other file with it. Starting one takes longer than a test."""
    results: list[list[tuple[str, str]]] = []
    while rest := paths[len(results) :]:
        command = [
            sys.executable,
            os.path.abspath(__file__),
            str(piglit),
            "--files",
            *map(str, rest),
        ]
        done = subprocess.run(command, cwd=piglit, capture_output=True, text=True, errors="replace")
        reports = [json.loads(part.splitlines()[0]) for part in done.stdout.split(REPORT)[1:]]
        results += ([(verdict, what) for verdict, what in found] for found in reports)
        if done.returncode != 0:
            crash = [(FAILED, f"exit status {done.returncode}: {done.stderr[-500:]!r}")]
            results[len(paths) - 1 :] = []
            results.append(crash)
    return dict(zip(paths, results, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "piglit", type=Path, help="the folder that holds tests/ and generated_tests/"
    )
    parser.add_argument("only", nargs="*", default=[""], help="only files whose paths hold this")
    parser.add_argument("--verbose", action="store_true", help="also list what the driver misses")
    parser.add_argument("--files", type=Path, nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if arguments.files:
        report_until_a_miss(arguments.files)
        return 0
    piglit = arguments.piglit.resolve()
    paths = sorted(
        path
        for folder in ("tests/cl/program", "generated_tests/cl")
        for path in (piglit / folder).rglob("*")
        if path.suffix in (".cl", ".program_test")
        and any(part in str(path.relative_to(piglit)) for part in arguments.only)
    )
    if not paths:
        parser.error(f"no such tests in {piglit}")
    tally: Counter[str] = Counter()
    workers = os.cpu_count() or 1
    with ThreadPoolExecutor(workers) as pool:
        shares = pool.map(lambda n: in_own_processes(paths[n::workers], piglit), range(workers))
        for path, found in (item for share in shares for item in share.items()):
            tally.update(verdict for verdict, _ in found)
            for verdict, what in dict.fromkeys(found):
                if verdict == FAILED or (arguments.verbose and what):
                    print(
                        f"{verdict}: {path.relative_to(piglit)}: {what.splitlines()[0]}", flush=True
                    )
    print(f"{loom.Workspace().device.name}, {len(paths)} files")
    for verdict, count in tally.most_common():
        print(f"{count:6} {verdict}")
    return 1 if tally[FAILED] else 0


if __name__ == "__main__":
    sys.exit(main())
