"""What a `Runner` is told of its data. It checks the settings in `define_bindings`."""

from typing import Any, Self, SupportsIndex


class Binding:
    """A name for data on the device. Each method returns the binding itself."""

    _role = ""

    def __init__(self, name: str) -> None:
        self.name = name
        self._settings: dict[str, Any] = {}

    def _set(self, key: str, value: Any) -> Self:
        self._settings[key] = value
        return self

    def bind(self, data: Any) -> Self:
        """A list with an array for each partition, one array for all, or a scalar's first value.

        A flat array has as many values for each element; a matrix has a column for each.
        """
        return self._set("bind", data)

    def convert(self, dtype: Any) -> Self:
        """The type on the device, if it is not the host's."""
        return self._set("type", dtype)

    def type(self, dtype: Any) -> Self:
        """The same as `convert`."""
        return self.convert(dtype)

    def size(self, values: SupportsIndex) -> Self:
        """A `Temp`'s number of values in all partitions together."""
        return self._set("size", values)

    def align(self, nbytes: SupportsIndex) -> Self:
        """Starts each partition at a multiple of `nbytes`."""
        return self._set("align", nbytes)

    def to_matrix(self) -> Self:
        """Makes it an operator, which all partitions share, and which has `MATMUL_` macros."""
        return self._set("to_matrix", True)

    def static(self) -> Self:
        """Makes it an operator that is embedded in the source, as `NAME[columns][rows]`."""
        return self._set("static", True)

    def __repr__(self) -> str:
        return f"<{self.__class__.__name__} {self.name!r}>"


class Input(Binding):
    """An array that is uploaded when the device is allocated, and is `const` in signatures."""

    _role = "input"


class Output(Binding):
    """An array that starts as zeros on the device."""

    _role = "output"


class InOut(Binding):
    """An array that is uploaded when the device is allocated, for kernels to update."""

    _role = "in_out"


class Temp(Binding):
    """An array of zeros that exists only on the device. It needs a `type` and a `size`."""

    _role = "temp"


class Scalar(Binding):
    """A number: a `double` for a float, a `long` for an int, or a NumPy scalar's own type."""

    _role = "scalar"
