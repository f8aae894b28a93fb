"""The model of a function with several outputs."""

from collections.abc import Callable, Iterable, Iterator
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
from ttfit.model.names import NameIndex
from ttfit.model.series import Series
from ttfit.tensor.linalg import Array

Part = Model | Series | None
"""The model of one real output, or of several in a row. None stands for an output that never had a value."""


@dataclass(frozen=True, repr=False, eq=False)
class Outputs:
    """The model of a function with several outputs, as `fit`, `fit_data` and `load` return it.

    It has the methods of a `Model`, and they answer in the form in which the function returns its outputs:
    an array, or a dict by name. `model["gain"]` or `model[3]` is the model of one output. An output that
    never had a value gives NaN.

    Attributes
    ----------
    axes : tuple of Axis
        The d input variables.
    layout : tuple
        The `name`, `length` and `complex` of each output. `layout.labels` names every real number.
    parts : list
        The models of the real numbers, in the order of `layout`.
    record : dict
        Facts about the fit. `record["errors"]` lists the errors of each real number.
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

    @cached_property
    def _places(self) -> list[tuple[Part, int]]:
        return [(part, j) for part in self.parts for j in range(_width(part))]

    @property
    def representatives(self) -> list[Model]:
        """One model for each part that has any. It carries the part's support."""
        return [part.typical if isinstance(part, Series) else part for part in self.parts if part]

    @property
    def ranks(self) -> tuple[int, ...]:
        """The largest rank at each bond."""
        ranks = [
            part.joint.ranks[1:] if isinstance(part, Series) else part.ranks for part in self.parts if part
        ]
        return tuple(np.max(ranks, axis=0).tolist())

    def __call__(self, x: Any, *, outside: str = "raise") -> Any:
        """Evaluate all outputs.

        Parameters
        ----------
        x : array_like of shape (m, d) or (d,), data frame, or dict
            The points.
        outside : {"raise", "clip"}
            Whether a point beyond the bounds raises `InputError` or is moved to the nearest bound.

        Returns
        -------
        ndarray or dict of ndarray
            For each output, the shape is (m,) if it is a number and (m, q) if it is a vector.
        """
        return self.layout.formed(self.evaluate(self.axes.encode(x), clip=should_clip(outside)), axis=1)

    def std(self, x: Any, *, outside: str = "raise") -> Any:
        """The standard errors of the outputs, with the arguments and result shapes of a call.

        The standard error of a complex value is a distance in the complex plane.
        """
        return self.layout.formed(
            self.error_bars(self.axes.encode(x), clip=should_clip(outside)), np.hypot, 1
        )

    def gradient(self, x: Any, *, outside: str = "raise") -> Any:
        """The partial derivatives of the outputs, with the arguments of a call.

        Returns
        -------
        ndarray or dict of ndarray
            For each output, the shape is (m, d) if it is a number and (m, q, d) if it is a vector.
        """
        slopes = self.linear(lambda model: model.gradient(x, outside=outside))
        return self.layout.formed(np.moveaxis(slopes, 0, 1), axis=1)

    def outside(self, x: Any) -> Array:
        """For points x (m, d), a boolean array (m,) that is true where `Model.outside` is for any output."""
        return self.unsupported(self.axes.encode(x))

    def unsupported(self, coordinates: Array) -> Array:
        """`outside` at encoded points."""
        return np.any([model.unsupported(coordinates) for model in self.representatives], axis=0)

    def evaluate(self, coordinates: Array, *, clip: bool = True) -> Array:
        """The real outputs (m, width) at encoded points."""
        missing = np.full(len(coordinates), np.nan)
        return np.column_stack(
            [part.evaluate(coordinates, clip=clip) if part else missing for part in self.parts]
        )

    def error_bars(self, coordinates: Array, *, clip: bool = True) -> Array:
        """The standard errors (m, width) of the real outputs at encoded points."""
        missing = np.full(len(coordinates), np.nan)
        return np.column_stack(
            [part.error_bars(coordinates, clip=clip) if part else missing for part in self.parts]
        )

    def models(self) -> Iterator[Model | None]:
        """The model of each real output in turn."""
        return (model for part in self.parts for model in _models(part))

    def each(
        self, answer: Callable[[Model], Any], for_series: Callable[[Series], Array] | None = None
    ) -> Array:
        """`answer` for each real output, along a new first axis. It is NaN for outputs without a model.

        `for_series` gives the answers for all entries of a `Series` at once.
        """
        blocks: list[Array | None] = []
        for part in self.parts:
            if isinstance(part, Series) and for_series:
                blocks.append(for_series(part))
            else:
                blocks += [
                    None if model is None else np.asarray(answer(model))[None] for model in _models(part)
                ]
        missing = np.full_like(next(block[:1] for block in blocks if block is not None), np.nan, float)
        return np.concatenate([missing if block is None else block for block in blocks])

    def linear(self, answer: Callable[[Model], Any]) -> Array:
        """`each`, for an answer that is linear in the model."""
        return self.each(answer, lambda series: series.linear(answer))

    @cached_property
    def moments(self) -> Array:
        """The mean and the variance of each real output, as (width, 2)."""
        return self.each(lambda model: (model.mean(), model.variance()), Series.moments)

    def mean(self) -> Any:
        """The mean of each output, as `Model.mean` defines it: a number, or shape (q,) for a vector."""
        return self.layout.formed(self.moments[:, 0].copy())

    def variance(self) -> Any:
        """The variance of each output, in the form of `mean`. For a complex value z it is E|z − mean|²."""
        return self.layout.formed(self.moments[:, 1].copy(), np.add)

    def integral(self) -> Any:
        """The integral of each output, as `Model.integral` defines it, in the form of `mean`."""
        return self.layout.formed(self.linear(Model.integral))

    def __getitem__(self, key: str | int) -> "Model | Outputs":
        """Select one output.

        Parameters
        ----------
        key : str or int
            An output's name or position, or a label such as "trace[3]" or "z.real". If the function returns
            a single array, an integer selects one of its entries.

        Returns
        -------
        Model or Outputs
            A `Model` for one real number, and `Outputs` for a vector or a complex number.
        """
        names, labels = [output.name for output in self.layout], self.layout.labels
        if isinstance(key, Integral) and names == [""] and (length := self.layout[0].length):
            columns = list(range(range(length)[key], self.layout.width, length))
            return self._column(*columns) if len(columns) == 1 else self._pair(columns)
        position = range(len(names))[key] if isinstance(key, Integral) else self._name_index.find(str(key))
        if position is None:
            if (column := self._label_index.find(str(key))) is None:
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

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex([output.name for output in self.layout])

    @cached_property
    def _label_index(self) -> NameIndex:
        return NameIndex(self.layout.labels)

    @cached_property
    def _errors(self) -> dict[str, Array]:
        # A file holds an unknown error as None, which becomes NaN here.
        return {key: np.array(row, dtype=float) for key, row in self.record.get("errors", {}).items()}

    def _record_of(self, columns: Any) -> dict[str, Any]:
        return self.record | {"errors": {key: row[columns].tolist() for key, row in self._errors.items()}}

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
        """The same model with these entries added to its record."""
        return replace(self, record=self.record | record)

    def save(self, path: str | Path) -> None:
        """Write the model to the .npz file `path`, which `load` reads. An existing file is replaced."""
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


def _models(part: Part) -> Iterable[Model | None]:
    return map(part.output, range(_width(part))) if isinstance(part, Series) else [part]
