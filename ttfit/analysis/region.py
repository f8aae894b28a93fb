"""The points among which an extreme is sought: fixed values, bounds, constraints and the model's support."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ttfit.errors import InputError
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import real_array

# A constraint may be violated by this share of its typical size, so that two of them can state an equation.
SLACK = 1e-9


class Region:
    """The allowed points. The arrays `low` and `high` (d,) bound their coordinates."""

    def __init__(
        self,
        model: Model,
        fixed: Mapping[str, Any] | None,
        bounds: Mapping[str, Sequence[float]] | None,
        constraints: Sequence[Callable[[Array], Any]],
    ) -> None:
        self.model = model
        self.constraints = constraints
        if not isinstance(constraints, Sequence) or not all(map(callable, constraints)):
            raise InputError("subject_to must be a list of functions or models")
        self.low, self.high = np.array([axis.likely for axis in model.axes]).T
        for argument, given in (("fixed", fixed), ("bounds", bounds)):
            if not isinstance(given, Mapping | None):
                raise InputError(f"{argument} must be a dict with the names of variables as its keys")
        bounds, fixed = bounds or {}, fixed or {}
        for k, pair in zip(model.axes.positions(bounds), bounds.values()):
            self._narrow(k, pair)
        for k, value in zip(model.axes.positions(fixed), fixed.values()):
            self.low[k] = self.high[k] = model.axes.coordinate(k, value)
        self._sizes = np.abs(self.margins(self.sample(np.random.default_rng(0), 100)))
        self._sizes = np.where(np.isfinite(self._sizes), self._sizes, 0).mean(axis=1, keepdims=True) + 1e-300

    def _narrow(self, k: int, pair: Any) -> None:
        axis, name = self.model.axes[k], self.model.axes.names[k]
        if axis.categorical:
            raise InputError(f"{name} has categories, so it can be fixed but not bounded")
        if (ends := real_array(pair, f"the bounds of {name}")).shape != (2,):
            raise InputError(f"the bounds of {name} must be two numbers, (low, high), not {pair!r}")
        low, high = max(ends[0], axis.least), min(ends[1], axis.bounds[1])
        nodes = np.array([low, high]) if axis.continuous else axis.nodes
        if not len(nodes := nodes[(nodes >= low) & (nodes <= high)]):
            raise InputError(f"{name} has no value from {ends[0]:g} to {ends[1]:g}; it is {axis.describe()}")
        self.low[k], self.high[k] = nodes[0], nodes[-1]

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        shares = rng.random((len(self.low), count))
        low, high = self.model.axes.units(np.array([self.low, self.high])).T[:, :, None]
        return self.confined(self.model.axes.from_units(low + shares * (high - low)))

    def confined(self, points: Array) -> Array:
        """The nearest points within the bounds that lie on the nodes of every grid."""
        return np.clip(self.model.axes.snapped(points), self.low, self.high)

    def margins(self, points: Array) -> Array:
        """The constraints' values, as (constraints, m)."""
        x, margins = self.model.axes.decode(points), np.empty((len(self.constraints), len(points)))
        for row, constraint in zip(margins, self.constraints):
            if (values := real_array(constraint(x.copy()), "a constraint's result")).shape != row.shape:
                raise InputError(f"a constraint returned the shape {values.shape} for {len(points)} points")
            row[:] = values
        return np.where(np.isnan(margins), -np.inf, margins)

    def scaled_margins(self, points: Array) -> Array:
        """`margins`, each divided by its constraint's typical size."""
        return self.margins(points) / self._sizes

    def violation(self, points: Array) -> Array:
        """How far each point is from being allowed; zero if it is."""
        broken = np.maximum(-self.scaled_margins(points) - SLACK, 0).sum(axis=0)
        # The margin keeps an extreme on the edge of the support inside it, whatever the rounding errors.
        return broken + self.model.support.excludes(points, SLACK) if self.model.support else broken
