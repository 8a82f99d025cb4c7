"""Checks and times one contender, in a process of its own: `measure.py CONTENDER ROW:SIZE...`.

Prints a line of JSON for each row, style and time in seconds.
"""

import importlib
import json
import subprocess
import sys

import jobs


def report(row: str, size: int, style: str, seconds: float) -> None:
    print(json.dumps([row, size, style, seconds]))
    print(f"  {sys.argv[1]}, {style}: {row} at {size} took {seconds:.3g} s", file=sys.stderr)


def main(name: str, rows: list[str]) -> None:
    contender = importlib.import_module(f"with_{name}")
    for row, size in (request.split(":") for request in rows):
        if row == "cold_start" and (script := getattr(contender, "COLD_START", None)):
            command = [sys.executable, "-c", script]
            seconds = jobs.median_time(lambda: subprocess.run(command, check=True))  # noqa: B023
            report(row, int(size), "ordinary", seconds)
        kernel = row.removeprefix("kernel_")
        function, given = (row, []) if kernel == row else ("plain_kernel", [kernel])
        for style, work, result in getattr(contender, function, lambda *_: [])(*given, int(size)):
            work()
            jobs.check(row, int(size), result())
            report(row, int(size), style, jobs.median_time(work))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
