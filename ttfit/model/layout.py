"""The form of a function's outputs, and their places in one row of real numbers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ttfit import limits
from ttfit.tensor.linalg import Array

Results = Mapping[str, Array]
"""One point's outputs by name, each a number or a vector. A bare array has the empty name."""


class Output(NamedTuple):
    """One named result of a function: a number or a vector, real or complex."""

    name: str
    length: int | None  # None for a number
    complex: bool  # its real parts then come first, and its imaginary parts after them

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.length is None else (self.length,)

    @property
    def width(self) -> int:
        """How many real numbers it has."""
        return (self.length or 1) * (1 + self.complex)

    @property
    def labels(self) -> list[str]:
        """For each real number, a name such as gain, trace[3] or z.imag."""
        name = self.name or "y"
        names = [name] if self.length is None else [f"{name}[{k}]" for k in range(self.length)]
        return [name + part for part in ((".real", ".imag") if self.complex else ("",)) for name in names]


class Layout(tuple[Output, ...]):
    """The outputs of a function, in the order in which their real numbers stand in a row."""

    @classmethod
    def of(cls, rows: Sequence[Results | None]) -> "Layout":
        """Each output gets the shape that it most often has where it did not fail."""
        outputs = []
        for name in dict.fromkeys(name for row in rows for name in row or ()):
            values = [row[name] for row in rows if row and name in row]
            shapes = Counter(value.shape for value in values if np.isfinite(value).any())
            shape = max(shapes, key=lambda one: (shapes[one], one), default=values[0].shape)
            outputs.append(Output(name, shape[0] if shape else None, any(map(np.iscomplexobj, values))))
        layout = cls(outputs)
        limits.whole_number("the number of outputs", layout.width, 1, limits.OUTPUTS)
        return layout

    @cached_property
    def width(self) -> int:
        return sum(output.width for output in self)

    @cached_property
    def places(self) -> list[slice]:
        """The columns of each output."""
        ends = np.cumsum([output.width for output in self]).tolist()
        return [slice(end - output.width, end) for output, end in zip(self, ends)]

    @cached_property
    def labels(self) -> list[str]:
        return [label for output in self for label in output.labels]

    def matrix(self, rows: Sequence[Results | None]) -> Array:
        """The rows as (m, width). An output that is missing, or has another length, is NaN."""
        matrix = np.full((len(rows), self.width), np.nan)
        for output, place in zip(self, self.places):
            name, shape = output.name, output.shape
            given = {
                k: row[name] for k, row in enumerate(rows) if row and name in row and row[name].shape == shape
            }
            values = np.array(list(given.values())).reshape(len(given), output.length or 1)
            parts = [values.real, values.imag] if output.complex else [values.real]
            matrix[list(given), place] = np.hstack(
                [np.where(np.isfinite(values), part, np.nan) for part in parts]
            )
        return matrix

    def formed(self, numbers: Any, pair: Any = None, axis: int = 0) -> Any:
        """Arrange `numbers`, whose `axis` runs over the real outputs, as the function returns its outputs.

        That is an array, or a dict by name. `pair` combines the results for a real and an imaginary part.
        By default they become one complex number.
        """
        results, by_output = {}, np.moveaxis(np.asarray(numbers), axis, 0)
        for output, place in zip(self, self.places):
            part = by_output[place]
            if output.complex:
                real, imaginary = np.split(part, 2)
                part = pair(real, imaginary) if pair else real + 1j * imaginary
            results[output.name] = part[0] if output.length is None else np.moveaxis(part, 0, axis)
        return results[""] if list(results) == [""] else results
