"""Reads piglit's OpenCL program tests: a source, and launches with their inputs and outputs."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SCALARS = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4",
    "long": "i8", "ulong": "u8", "half": "f2", "float": "f4", "double": "f8",
}  # fmt: skip
ARGUMENT = re.compile(r"(\d+)\s+(buffer|image|(?=sampler)|)\s*([a-z]+)(\d*)(?:\[(\d+)\])?\s*(.*)")
# What follows the numbers of an argument: pairs of a name and a value.
SETTING = re.compile(r"\b(tolerance|image_\w+|\w+_mode|normalized_coords)\s+(\S+(?: ulp)?)")


@dataclass
class Argument:
    kind: str
    """One of "value", "buffer", "local", "image" and "sampler"."""
    numbers: NDArray[Any]
    """A row for each element. One of three numbers is padded to four."""
    width: int
    settings: dict[str, str]

    def accepts(self, raw: bytes) -> bool:
        """Whether a kernel's output is this, within the tolerance."""
        found = np.frombuffer(raw, self.numbers.dtype).reshape(self.numbers.shape)
        found, wanted = found[..., : self.width], self.numbers[..., : self.width]
        amount, *unit = self.settings.get("tolerance", "0").split()
        if wanted.dtype.kind != "f":
            return bool((abs(found.astype(object) - wanted.astype(object)) <= int(amount)).all())
        with np.errstate(all="ignore"):
            steps = np.spacing(abs(wanted)).astype(float) if unit else 1
            is_near = abs(found.astype(float) - wanted) <= float(amount) * steps
        return bool((is_near | (found == wanted) | (np.isnan(found) & np.isnan(wanted))).all())


@dataclass
class Section:
    """`[config]`, or a `[test]`, which inherits its settings."""

    settings: dict[str, str]
    inputs: dict[int, Argument] = field(default_factory=dict)
    outputs: dict[int, Argument] = field(default_factory=dict)

    def sizes(self, name: str) -> tuple[int, ...]:
        sizes = self.settings.get(name, "1" if name == "global_size" else "").split()
        return tuple(map(int, sizes[: int(self.settings.get("dimensions", 1))]))

    def initial_arguments(self) -> list[Argument]:
        """In the order of the parameters. What is only an output starts as zeros."""
        blank = {
            index: Argument(output.kind, np.zeros_like(output.numbers), 0, output.settings)
            for index, output in self.outputs.items()
        }
        return [argument for _, argument in sorted((blank | self.inputs).items())]


def number(word: str, dtype: np.dtype[Any]) -> float:
    is_hexadecimal = "x" in word.lower()
    if dtype.kind == "f":
        return float.fromhex(word) if is_hexadecimal else float(word)
    is_octal = word.lstrip("+-").startswith("0")
    return int(word, 16 if is_hexadecimal else 8 if is_octal else 10) % (1 << 8 * dtype.itemsize)


def argument(text: str) -> tuple[int, Argument]:
    parts = ARGUMENT.fullmatch(" ".join(text.split()))
    if parts is None:
        raise ValueError(f"not an argument: {text}")
    index, kind, scalar, lanes, length, rest = parts.groups()
    settings, words = dict(SETTING.findall(rest)), SETTING.sub("", rest).split()
    if scalar == "sampler":
        return int(index), Argument("sampler", np.empty(0), 0, settings)
    dtype, width = np.dtype(SCALARS[scalar]), int(lanes or 1)
    shape = [int(length or 1)]
    if kind == "image":
        shape = [int(settings["image_height"]), int(settings["image_width"])]
    numbers = np.zeros((*shape, 4 if width == 3 else width), dtype)
    if words == ["NULL"]:
        return int(index), Argument("local", numbers, width, settings)
    values = [number(word, dtype) for word in words if word != "repeat"]
    with np.errstate(over="ignore"):
        given = np.array(values, dtype.str.replace("i", "u")).view(dtype)
    numbers[..., :width] = np.resize(given, (*shape, width))
    return int(index), Argument(kind or "value", numbers, width, settings)


def read(path: Path) -> tuple[Path, Section, list[Section]]:
    """The source's file, the configuration, and the tests."""
    text = path.read_text(errors="replace")
    if path.suffix == ".cl":
        text = text.partition("/*!")[2].partition("!*/")[0]
    sections = [Section({})]
    for line in re.sub(r"\\[ \t]*\n", " ", re.sub("#.*", "", text)).splitlines():
        key, _, value = (part.strip() for part in line.partition(":"))
        if key == "[test]":
            sections.append(Section(dict(sections[0].settings)))
        elif key in ("arg_in", "arg_out"):
            side = sections[-1].inputs if key == "arg_in" else sections[-1].outputs
            side.update([argument(value)])
        elif value:
            sections[-1].settings[key] = value
    config, *tests = sections
    return path.with_name(config.settings.get("program_source_file", path.name)), config, tests
