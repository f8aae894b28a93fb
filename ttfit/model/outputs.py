"""The model of a function with several outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ttfit.errors import InputError, suggestion
from ttfit.model.archive import write_archive
from ttfit.model.domain import Domain
from ttfit.model.layout import Layout, Output
from ttfit.model.model import Model, should_clip
from ttfit.model.names import find_name
from ttfit.model.series import Series
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import serial_blas

Part = Model | Series | None
"""What models the next real outputs. None stands for one that never had a value."""


@dataclass(frozen=True, repr=False, eq=False)
class Outputs:
    """Called like a `Model`, it answers in the function's own form: an array (m, q), or a dict by name.

    `model["gain"]` or `model[3]` is the model of one output. Other results have the same form, with a
    leading dimension for the outputs of an array. `record` lists its errors for each real output.
    """

    axes: Domain
    layout: Layout
    parts: list[Part]
    record: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self._places) != self.layout.width:
            raise InputError(f"there are {self.layout.width} outputs, but models of {len(self._places)}")

    def __repr__(self) -> str:
        return f"Outputs({len(self.axes)} variables, {self.layout.width} real outputs)"

    @property
    def _places(self) -> list[tuple[Part, int]]:
        return [(part, j) for part in self.parts for j in range(_width(part))]

    @property
    def representatives(self) -> list[Model]:
        """For each part that has a model, one with its support."""
        return [part.typical if isinstance(part, Series) else part for part in self.parts if part]

    @property
    def ranks(self) -> tuple[int, ...]:
        """The largest rank at each bond."""
        ranks = [
            part.joint.ranks[1:] if isinstance(part, Series) else part.ranks for part in self.parts if part
        ]
        return tuple(np.max(ranks, axis=0).tolist())

    def __call__(self, x: Any, *, outside: str = "raise") -> Any:
        """Values at points (m, d). An output that never had a value is NaN."""
        return self.layout.formed(self.evaluate(self.axes.encode(x), clip=should_clip(outside)), axis=1)

    def std(self, x: Any, *, outside: str = "raise") -> Any:
        """Standard errors. That of a complex value is a distance in the plane."""
        return self.layout.formed(
            self.error_bars(self.axes.encode(x), clip=should_clip(outside)), np.hypot, 1
        )

    def gradient(self, x: Any, *, outside: str = "raise") -> Any:
        """Partial derivatives: (m, d) for a number, and (m, q, d) for an array."""
        slopes = self.each(lambda model: model.gradient(x, outside=outside))
        return self.layout.formed(np.moveaxis(slopes, 0, 1), axis=1)

    def outside(self, x: Any) -> Array:
        """Which points (m, d) are outside for any output."""
        return self.unsupported(self.axes.encode(x))

    def unsupported(self, coordinates: Array) -> Array:
        return np.any([model.unsupported(coordinates) for model in self.representatives], axis=0)

    @serial_blas()
    def evaluate(self, coordinates: Array, *, clip: bool = True) -> Array:
        """The real outputs (m, width) at encoded points."""
        missing = np.full(len(coordinates), np.nan)
        return np.column_stack(
            [part.evaluate(coordinates, clip=clip) if part else missing for part in self.parts]
        )

    def error_bars(self, coordinates: Array, *, clip: bool = True) -> Array:
        missing = np.full(len(coordinates), np.nan)
        return np.column_stack(
            [part.error_bars(coordinates, clip=clip) if part else missing for part in self.parts]
        )

    def models(self) -> Iterator[Model | None]:
        """Those of the real outputs."""
        return (part.output(j) if isinstance(part, Series) else part for part, j in self._places)

    def each(self, answer: Callable[[Model], Any]) -> Array:
        """The answers for the real outputs along a first dimension; NaN for those without a model."""
        answers = [model and np.asarray(answer(model)) for model in self.models()]
        missing = np.full_like(next(one for one in answers if one is not None), np.nan, float)
        return np.array([missing if one is None else one for one in answers])

    @cached_property
    def moments(self) -> Array:
        """The mean and the variance of each real output, as (width, 2)."""
        rows = [
            part.moments()
            if isinstance(part, Series)
            else [(part.mean(), part.variance()) if part else (np.nan, np.nan)]
            for part in self.parts
        ]
        return np.vstack(rows)

    def mean(self) -> Any:
        return self.layout.formed(self.moments[:, 0].copy())

    def variance(self) -> Any:
        return self.layout.formed(self.moments[:, 1].copy(), np.add)

    def integral(self) -> Any:
        return self.layout.formed(self.each(Model.integral))

    def __getitem__(self, key: str | int) -> "Model | Outputs":
        """An output by its name or position, an entry of an array by its position, or either by its label."""
        names, labels = [output.name for output in self.layout], self.layout.labels
        if isinstance(key, Integral) and names == [""] and (length := self.layout[0].length):
            columns = list(range(self.layout.width))[range(length)[key] :: length]
            return self._column(*columns) if len(columns) == 1 else self._pair(columns)
        if (
            position := range(len(names))[key] if isinstance(key, Integral) else find_name(str(key), names)
        ) is None:
            if (column := find_name(str(key), labels)) is None:
                raise InputError(
                    f"no output is named {key!r}; {suggestion(str(key), list(filter(None, names)) or labels)}"
                )
            return self._column(column)
        output, place = self.layout[position], self.layout.places[position]
        if output.length is None and not output.complex:
            return self._column(place.start)
        parts = [part for part, j in self._places[place] if j == 0]
        if not any(parts):
            raise InputError(f"{output.name} never had a value, so it has no model")
        return Outputs(self.axes, Layout([output._replace(name="")]), parts, self._record_of(place))

    def _record_of(self, columns: Any) -> dict[str, Any]:
        errors = self.record.get("errors", {})
        return self.record | {
            "errors": {key: np.array(row, dtype=float)[columns].tolist() for key, row in errors.items()}
        }

    def _pair(self, columns: list[int]) -> "Outputs":
        parts: list[Part] = [self._column(column) for column in columns]
        return Outputs(self.axes, Layout([Output("", None, True)]), parts, self._record_of(columns))

    def _column(self, column: int) -> Model:
        (part, j), label = self._places[column], self.layout.labels[column]
        if (model := part.output(j) if isinstance(part, Series) else part) is None:
            raise InputError(f"{label} never had a value, so it has no model")
        record = {"evaluations": self.record.get("evaluations")} | self._record_of(column)["errors"]
        return model.annotated(model.log_std, record | model.record | {"target": label})

    def noted(self, record: dict[str, Any]) -> "Outputs":
        return replace(self, record=self.record | record)

    def save(self, path: str | Path) -> None:
        arrays: dict[str, Array] = {}
        fields = {
            "axes": [axis.as_dict() for axis in self.axes],
            "outputs": [output._asdict() for output in self.layout],
            "parts": [part and part.store(f"{k}_", arrays) for k, part in enumerate(self.parts)],
            "record": self.record,
        }
        write_archive(path, fields, arrays)


def _width(part: Part) -> int:
    return len(part.factors) if isinstance(part, Series) else 1
