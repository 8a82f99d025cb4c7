"""The classes that are simpler to write in Python. The native module makes their instances."""

import math
import os
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple, Protocol


class Error(Exception):
    """The base of all that gpuloom raises."""


class BuildError(Error):
    """A source could not be expanded or compiled."""

    log: str = ""
    """The compiler's own words."""
    expanded: str = ""
    """The source as the compiler got it."""


class ArgumentError(Error):
    """An argument, a buffer's type or a launch size was refused. The call changed nothing."""


class DeviceError(Error):
    """No device fits the request, or the device failed."""


class PipelineError(Error):
    """A pipeline's description is wrong."""


class FileError(Error):
    """A file could not be read or written."""


for _class in (Error, *Error.__subclasses__()):
    _class.__module__ = "gpuloom"


class Device(dict[str, Any]):
    """An entry of `gpuloom devices --json`, whose keys are attributes too."""

    def __init__(
        self, index: int, name: str, platform: str, kind: str, memory: int, fp64: bool
    ) -> None:
        self.index, self.name, self.platform = index, name, platform
        self.kind, self.memory, self.fp64 = kind, memory, fp64
        super().__init__(vars(self))


class Param(NamedTuple):
    """A kernel's parameter."""

    name: str
    type: str
    """With typedefs resolved, such as "float4*"."""
    space: str
    """One of "global", "constant", "local" and "private"."""
    const: bool


class Kernel(NamedTuple):
    """A kernel of a program."""

    name: str
    params: list[Param]
    fallback: str | None
    """Why it runs on OpenCL although the device's other kernels may run on CUDA."""


class Snippet(str):
    """A library's block. It knows its file, so that compiler errors point there."""

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class _HasParams(Protocol):
    def _read_params(self) -> dict[str, Any]: ...
    def _update_params(self, changes: Mapping[str, Any]) -> None: ...
    def _remove_param(self, name: str) -> bool: ...


class Params(MutableMapping[str, Any]):
    """Values for the kernel parameters of the same names: numbers, sequences and dicts."""

    def __init__(self, owner: _HasParams) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        return self._owner._read_params()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._owner._update_params({name: value})

    def __delitem__(self, name: str) -> None:
        if not self._owner._remove_param(name):
            raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner._read_params())

    def __len__(self) -> int:
        return len(self._owner._read_params())

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Changes all the values, or none if one is refused."""
        self._owner._update_params(dict(other, **more))

    def __repr__(self) -> str:
        return repr(self._owner._read_params())


def to_json(description: dict[str, Any]) -> str:
    """With a line for each entry, so that errors can show the one at fault."""
    import json  # Only here, since it takes a while to import.

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "tolist") and not isinstance(value, type):
            if math.prod(max(length, 1) for length in value.shape) > 1 << 20:
                raise TypeError("an array this large belongs in `pipeline[name] = array`")
            return value.tolist()
        raise TypeError(f"JSON has nothing like a `{type(value).__name__}`")

    def line(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, default=plain)

    def section(value: Any) -> str:
        if isinstance(value, dict):
            return "{\n" + ",\n".join(line({k: v})[1:-1] for k, v in value.items()) + "}"
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(line, value)) + "]"
        return line(value)

    return "{" + ",\n".join(f"{line(str(k))}: {section(v)}" for k, v in description.items()) + "}\n"
