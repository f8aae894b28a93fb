"""The least and greatest value of a model, within its support and the caller's conditions.

The search of a box (`box_search.py`) comes first. If its answer is not allowed, differential evolution
among allowed points takes over. Where a table's columns depend on each other, only the rows and the lines
between neighbouring rows are searched.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttfit.analysis.box_search import lowest_in_box
from ttfit.analysis.region import Region
from ttfit.errors import InputError
from ttfit.model.file import as_model
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import serial_blas

# So many points are tried at first, and the best few of them evolve for so many generations.
CANDIDATES, POPULATION, GENERATIONS = 20_000, 60, 300


class Extreme(tuple[Array, float]):
    """The pair (x, value), with the value's standard error `std`, which is None for a model without any.

    x is (d,), in the caller's order, and of objects if some axis has categories.
    """

    x = property(lambda self: self[0])
    value = property(lambda self: self[1])
    std: float | None = None

    @classmethod
    def at(cls, model: Model, coordinates: Array) -> "Extreme":
        point = coordinates[None]
        extreme = cls((model.axes.decode(point)[0], float(model.evaluate(point)[0])))
        extreme.std = None if model.log_std is None else float(model.error_bars(point)[0])
        return extreme

    def __repr__(self) -> str:
        return f"Extreme(x={self.x!r}, value={self.value!r}, std={self.std!r})"


def minimize(
    model: Model,
    *,
    fixed: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Sequence[float]] | None = None,
    subject_to: Sequence[Callable[[Array], Any]] = (),
) -> Extreme:
    """The least value of the model where it is not `outside`. The search is global, though it proves nothing.

    `fixed` maps names of variables to values, and `bounds` to pairs (low, high). Each function in
    `subject_to`, which may be a model, takes points (m, d) and returns values (m,) that must be at least
    zero. Listed values and integers stay so.
    """
    return _Search(Region(as_model(model), fixed, bounds, subject_to), 1.0).run()


def maximize(
    model: Model,
    *,
    fixed: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Sequence[float]] | None = None,
    subject_to: Sequence[Callable[[Array], Any]] = (),
) -> Extreme:
    """The greatest value, under the same conditions as `minimize`."""
    return _Search(Region(as_model(model), fixed, bounds, subject_to), -1.0).run()


@dataclass
class _Search:
    region: Region
    sign: float

    @serial_blas()
    def run(self) -> Extreme:
        region, model, rng = self.region, self.region.model, np.random.default_rng(0)
        rows = model.support.rows if model.support else None
        measured = [] if rows is None else [rows.coordinates, rows.between(rng, CANDIDATES)]
        if rows and rows.dependent:
            return self._best(region.confined(np.vstack(measured)))
        free = lowest_in_box(model, self.sign, region.low, region.high)
        if not region.violation(free[None])[0]:
            return Extreme.at(model, free)
        points = region.confined(np.vstack([free, region.sample(rng, CANDIDATES), *measured]))
        points = self._evolved(points[self._ranking(points)[:POPULATION]], rng)
        return self._best(np.vstack([points, self._slid(points[self._ranking(points)[0]])]))

    def _costs(self, points: Array) -> tuple[Array, Array]:
        return self.sign * self.region.model.evaluate(points), self.region.violation(points)

    def _ranking(self, points: Array) -> Array:
        return np.lexsort(self._costs(points))

    def _best(self, points: Array) -> Extreme:
        values, violations = self._costs(points)
        best = points[np.lexsort((values, violations))[0]]
        if violations.min() > 0:
            raise InputError("no point was found that meets these conditions where the model is supported")
        return Extreme.at(self.region.model, best)

    def _evolved(self, points: Array, rng: np.random.Generator) -> Array:
        """A point gives way to its trial if that breaks the conditions less, or else is lower."""
        values, violations = self._costs(points)
        for _ in range(GENERATIONS):
            leaders = points[
                np.lexsort((values, violations))[rng.integers(POPULATION // 6, size=len(points))]
            ]
            steps = leaders - points + rng.permutation(points) - rng.permutation(points)
            trials = self.region.confined(points + rng.uniform(0.4, 1, (len(points), 1)) * steps)
            new_values, new_violations = self._costs(trials)
            better = (new_violations < violations) | ((new_violations == violations) & (new_values < values))
            points[better], values[better] = trials[better], new_values[better]
            violations[better] = new_violations[better]
        return points

    def _slid(self, start: Array) -> Array:
        """Points on the way to the optimum along the constraints, by sequential quadratic programming."""
        from scipy.optimize import minimize as descend

        region, model = self.region, self.region.model
        free = np.flatnonzero([axis.continuous for axis in model.axes] & (region.low < region.high))
        if not (region.constraints and len(free)):
            return start

        def point(shares: Array) -> Array:
            result = start.copy()
            result[free] = region.low[free] + shares * (region.high - region.low)[free]
            return region.confined(result[None])

        scale = self.sign * (model.rms(about=model.mean()) or 1.0)
        end = descend(
            lambda shares: model.evaluate(point(shares))[0] / scale,
            ((start - region.low)[free] / (region.high - region.low)[free]),
            method="SLSQP",
            bounds=[(0, 1)] * len(free),
            constraints={"type": "ineq", "fun": lambda shares: region.margins(point(shares))[:, 0]},
            options={"ftol": 1e-12},
        ).x
        # The end may break a constraint by rounding; a point just short of it does not.
        return region.confined(point(end) + np.r_[0, np.logspace(-9, 0, 10)][:, None] * (start - point(end)))
