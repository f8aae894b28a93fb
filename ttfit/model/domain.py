"""The axes of a function together, and the conversion of users' points to coordinates and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.model.axis import Axis, as_axis
from ttfit.model.names import NameIndex, category_text
from ttfit.model.normal_space import copula_factor, even_normals
from ttfit.model.unit_map import UnitMap
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks, parallel_map
from ttfit.tensor.train import real_array

AxesLike = Iterable[Any] | Mapping[str, Any]

# Averages that have no closed form are taken over this many quasi-random points.
EVEN_POINTS = 2**16


class Domain(tuple[Axis, ...]):
    """A tuple of axes. It is made from a list, or a dict by name, of anything that `as_axis` accepts."""

    copula: Array | None  # the Cholesky factor of the correlation, if any inputs are correlated

    def __new__(cls, given: AxesLike) -> "Domain":
        if isinstance(given, Mapping):
            axes = [replace(as_axis(item), name=name) for name, item in given.items()]
        elif isinstance(given, Iterable):
            axes = [as_axis(item) for item in given]
        else:
            raise InputError(f"axes must be a list with one entry a variable, not {given!r}")
        limits.whole_number("the number of variables", len(axes), 1, limits.VARIABLES)
        domain = super().__new__(cls, axes)
        names = domain.names
        if len(set(names)) < len(names):
            raise InputError(f"two axes are named {next(n for n in names if names.count(n) > 1)!r}")
        domain.copula = copula_factor(domain, names)
        return domain

    @property
    def names(self) -> list[str]:
        """The axes' names; x1, x2, ... for those that have none."""
        return [f"x{k + 1}" if axis.name is None else axis.name for k, axis in enumerate(self)]

    @property
    def named(self) -> bool:
        return all(axis.name is not None for axis in self)

    @property
    def any_continuous(self) -> bool:
        return any(axis.continuous for axis in self)

    @property
    def uncertain(self) -> bool:
        return any(axis.distribution for axis in self)

    @property
    def any_categorical(self) -> bool:
        return bool(self._categorical)

    @cached_property
    def _categorical(self) -> list[int]:
        return [k for k, axis in enumerate(self) if axis.categorical]

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        low, high = np.array([axis.bounds for axis in self]).T.copy()
        return low, high

    def positions(self, names: str | Iterable[str]) -> list[int]:
        """The positions of the axes with these names."""
        index, found = NameIndex(self.names), []
        for name in [names] if isinstance(names, str) else names:
            if (k := index.find(str(name))) is None:
                raise InputError(f"no variable is named {name!r}; {suggestion(str(name), self.names)}")
            if k in found:
                raise InputError(f"{name!r} is named twice")
            found.append(k)
        return found

    def coordinate(self, k: int, value: Any) -> float:
        """The coordinate of one value of variable k, which must be within its bounds."""
        alone = Domain({self[k].name or f"x{k + 1}": self[k]})
        if np.size(value) != 1:
            raise InputError(f"{alone.names[0]} needs one value, not {value!r:.60}")
        return float(alone.confine(alone.encode([value]), clip=False)[0, 0])

    @cached_property
    def _with_empty(self) -> dict[int, Axis]:
        return {k: axis for k, axis in enumerate(self) if axis.may_be_empty}

    @cached_property
    def _whole(self) -> list[int]:
        return [k for k, axis in enumerate(self) if axis.whole and not axis.may_be_empty]

    def reordered(self, order: Sequence[int]) -> "Domain":
        """The domain of the axes at these positions. Each keeps its name."""
        names = self.names
        return Domain({names[k]: self[k] for k in order})

    def at_normals(self, normals: Array) -> Array:
        """The coordinates (m, d) that map independent standard normal points to the inputs' distribution."""
        scores = normals.T if self.copula is None else self.copula @ normals.T
        return np.stack([axis.at_scores(row) for axis, row in zip(self, scores)], axis=1)

    def quantiles(self, shares: Array) -> Array:
        """The coordinates (m, d) that map independent uniform points to the inputs' distribution."""
        if self.copula is not None:
            from scipy.special import ndtri

            return self.at_normals(ndtri(np.clip(shares, 1e-16, 1 - 1e-16)))
        return np.stack([axis.quantile(column) for axis, column in zip(self, shares.T)], axis=1)

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Random coordinates (count, d) from the inputs' distribution."""
        return self.quantiles(rng.random((count, len(self))))

    def even_sample(self) -> Array:
        """Fixed quasi-random coordinates (EVEN_POINTS, d) that follow the inputs' distribution."""
        return self.at_normals(even_normals(EVEN_POINTS, len(self)))

    def volume_weights(self, coordinates: Array) -> Array:
        """The factors (m,) that turn a mean over sampled points (m, d) into an integral over the box."""
        logs = sum(np.log(axis.length_weights(column)) for axis, column in zip(self, coordinates.T))
        with np.errstate(over="ignore"):
            return np.exp(logs)

    def from_units(self, units: Array) -> Array:
        """The coordinates (m, d) at unit coordinates (d, m)."""
        return np.stack([axis.from_unit(unit) for axis, unit in zip(self, units)], axis=1)

    def snapped(self, coordinates: Array) -> Array:
        """The nearest points in the box that lie on the nodes of every axis that has any."""
        points = np.clip(coordinates, *self._bounds)
        for k, midpoints in self._midpoints.items():
            points[:, k] = self[k].nodes[np.searchsorted(midpoints, points[:, k])]
        return points

    @cached_property
    def _midpoints(self) -> dict[int, Array]:
        return {
            k: (axis.nodes[1:] + axis.nodes[:-1]) / 2 for k, axis in enumerate(self) if not axis.continuous
        }

    def units(self, coordinates: Array) -> Array:
        """The unit coordinates of points (m, d), as (d, m)."""
        out = np.empty(coordinates.shape[::-1])

        def fill(part: slice) -> None:
            out[:, part] = coordinates[part].T
            for axis, row in zip(self, out[:, part]):
                row[:] = axis.to_unit(row)

        parallel_map(fill, chunks(len(coordinates), 16_384))
        return out

    @cached_property
    def _unit_map(self) -> UnitMap:
        return UnitMap(self)

    def confined_units(
        self, coordinates: Array, clip: bool = True, first_row: int = 0, with_slopes: bool = False
    ) -> tuple[Array, Array]:
        """The unit coordinates (d, m) of the points that `confine` gives, and du/dx (d, m) if asked for."""
        units, slopes, inside = self._unit_map(coordinates, with_slopes)
        if not inside:
            units, slopes, _ = self._unit_map(self.confine(coordinates, clip, first_row), with_slopes)
        return units, slopes

    def decode(self, coordinates: Array) -> Array:
        """Points as users see them: floats, or objects if some axis has categories."""
        if self._with_empty:
            coordinates = coordinates.copy()
            for k, axis in self._with_empty.items():
                coordinates[coordinates[:, k] == axis.nodes[0], k] = axis.placeholder
        if not self.any_categorical:
            return coordinates
        points = coordinates.astype(object)
        for k, axis in enumerate(self):
            if axis.categorical:
                points[:, k] = np.array(axis.values, dtype=object)[coordinates[:, k].astype(int)]
        return points

    def arguments(self, coordinates: Array, one_by_one: bool) -> Array:
        """Points as a simulator receives them.

        If it takes one point at a time, whole numbers are integers. An array of many points has one type:
        integers if every axis is an integer axis, and floats otherwise.
        """
        points = self.decode(coordinates)
        if all(axis.integer for axis in self):
            return points.astype(np.int64)
        if (one_by_one or self.any_categorical) and self._whole:
            points = points.astype(object)
            points[:, self._whole] = coordinates[:, self._whole].astype(np.int64)
        return points

    def holds(self, coordinates: Array) -> Array:
        """Which points (m, d) may be evaluated: within the bounds, and on a node of every grid."""
        held: Array = np.count_nonzero(self.outside(coordinates), axis=1) == 0
        for axis, column in zip(self, coordinates.T):
            if not axis.continuous:
                slack = 1e-14 * np.abs(column)
                below, above = np.searchsorted(
                    axis.nodes, [column - slack, np.nextafter(column + slack, np.inf)]
                )
                held &= above > below
        return held

    def encode(self, points: Any) -> Array:
        """Coordinates (m, d) of an array, of one point, or of a data frame or mapping with named columns."""
        if hasattr(points, "keys"):
            coordinates = self._from_columns(points)
        elif self._categorical or self._with_empty:
            coordinates = self._from_objects(self._rows(np.array(points, dtype=object)))
        else:
            coordinates = self._rows(real_array(points, "x"))
        for k, axis in self._with_empty.items():
            column, node = coordinates[:, k], axis.nodes[0]
            empty = np.isnan(column) | (column == axis.placeholder)
            # A number that happens to equal the node of the empty state is a number, and out of range.
            column[column == node] = np.nextafter(node, np.inf)
            column[empty] = node
        return self.wrapped(coordinates)

    def _from_columns(self, table: Any) -> Array:
        columns = [np.atleast_1d(table[key]) for key in self.match(list(table.keys()))]
        if len({column.shape for column in columns} - {(1,)}) > 1 or any(c.ndim > 1 for c in columns):
            raise InputError("the columns of x must be flat and of one length")
        numbers = [
            self._category_positions(k, column) if axis.categorical else as_numbers(column, name)
            for k, (axis, name, column) in enumerate(zip(self, self.names, columns))
        ]
        return np.array(np.broadcast_arrays(*numbers), dtype=float).T

    def _from_objects(self, rows: Array) -> Array:
        for k in self._categorical:
            rows[:, k] = self._category_positions(k, rows[:, k])
        try:
            return rows.astype(float)
        except (TypeError, ValueError, OverflowError):  # `as_numbers` accepts gaps, and names other faults
            return np.column_stack(list(map(as_numbers, rows.T, self.names)))

    def _category_positions(self, k: int, column: Array) -> list[int]:
        items, positions = column.tolist(), {}
        try:
            distinct = set(items)
        except TypeError:
            raise InputError(f"{self.names[k]} must hold names of categories, not lists") from None
        for item in distinct:
            if (position := self[k].find_category(item)) is None:
                text, levels = category_text(item), map(str, self[k].values or ())
                raise InputError(f"{self.names[k]} has no category {text!r}; {suggestion(text, levels)}")
            positions[item] = position
        return [positions[item] for item in items]

    @cached_property
    def periodic(self) -> list[int]:
        """The positions of the periodic axes."""
        return [k for k, axis in enumerate(self) if axis.periodic]

    @cached_property
    def _periods(self) -> tuple[Array, Array]:
        """The bounds of the periodic axes, and infinite ones for the others."""
        periodic = [axis.periodic for axis in self]
        return np.where(periodic, self._bounds[0], -np.inf), np.where(periodic, self._bounds[1], np.inf)

    def wrapped(self, coordinates: Array) -> Array:
        """The points (..., d), moved by whole periods into the range of each periodic axis."""
        if not self.periodic:
            return coordinates
        (low, high), wrapped = self._periods, coordinates.copy()
        if np.count_nonzero(beyond := (wrapped < low) | (wrapped > high)):
            beyond &= np.isfinite(wrapped)
            low, high = self._bounds
            np.remainder(wrapped - low, high - low, out=wrapped, where=beyond)
            np.add(wrapped, low, out=wrapped, where=beyond)
        return wrapped

    def match(self, keys: Sequence[Any]) -> list[Any]:
        """For each axis, the key of the column with its name. Unnamed axes take the columns in order."""
        positions = list(map(NameIndex(keys).find, self.names))
        if None not in positions:
            return [keys[position] for position in positions if position is not None]
        if len(keys) == len(self) and all(axis.name is None for axis in self) and set(positions) == {None}:
            return list(keys)
        missing = self.names[positions.index(None)]
        raise InputError(f"no column is named {missing!r}; {suggestion(missing, map(str, keys))}")

    def _rows(self, points: Array) -> Array:
        if points.ndim < 2 and (len(self) == 1 or points.size == len(self)):
            return points.reshape(-1, len(self))
        if points.ndim != 2 or points.shape[1] != len(self):
            raise InputError(f"x has shape {points.shape}; expected (m, {len(self)})")
        return points

    def limits(self) -> Array:
        """The bounds (2, d), widened by a rounding error so that a node computed in another way is inside."""
        return np.array(self._limits)

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        slack = 1e-14 * np.abs(self._bounds).max(axis=0)
        return self._bounds[0] - slack, self._bounds[1] + slack

    def outside(self, coordinates: Array) -> Array:
        """Which coordinates (m, d) are out of bounds or NaN."""
        low, high = self._limits
        outside = ~((coordinates >= low) & (coordinates <= high))
        for k, axis in self._with_empty.items():
            outside[:, k] |= _below_values(axis, coordinates[:, k])
        return outside

    def confine(self, coordinates: Array, clip: bool, first_row: int = 0) -> Array:
        """The coordinates within bounds. One outside is clipped if `clip` is set, and an error otherwise.

        NaN is always an error. Messages number the rows from `first_row`.
        """
        bad = np.isnan(coordinates) if clip else self.outside(coordinates)
        if np.count_nonzero(bad):
            row, k = np.argwhere(bad)[0]
            value, low, high = coordinates[row, k], self[k].least, self[k].bounds[1]
            raise InputError(
                f"{self.names[k]} is NaN in row {first_row + row}"
                if np.isnan(value)
                else f"{self.names[k]} = {value:.12g} in row {first_row + row}"
                f" is outside [{low:.12g}, {high:.12g}]"
            )
        confined = np.minimum(np.maximum(coordinates, self._bounds[0]), self._bounds[1])
        for k, axis in self._with_empty.items():
            confined[_below_values(axis, coordinates[:, k]), k] = axis.least
        return confined


def _below_values(axis: Axis, column: Array) -> Array:
    return (column < axis.least) & (column != axis.nodes[0])


def as_numbers(column: Array, name: str) -> Array:
    """The column as floats, with NaN for every kind of missing value that a data frame holds."""
    if column.dtype == object:
        try:
            return real_array(column, name)
        except InputError:
            column = np.array(
                [np.nan if category_text(item) == "" else item for item in column], dtype=object
            )
    return real_array(column, name)
