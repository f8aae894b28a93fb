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
from ttfit.analysis.lagrangian import constrained_minimum
from ttfit.analysis.region import Region
from ttfit.errors import InputError
from ttfit.model.file import as_model
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import serial_blas

# Differential evolution starts from the best POPULATION of CANDIDATES random points.
CANDIDATES, POPULATION, GENERATIONS = 20_000, 60, 300
# In many variables there are fewer candidates, so that they have at most this many coordinates.
MOST_COORDINATES = 4_000_000


class Extreme(tuple[Array, float]):
    """A minimum or maximum. It unpacks as the pair (x, value).

    Attributes
    ----------
    x : ndarray of shape (d,)
        The point, in the order of the model's axes. Its dtype is object if some axis has categories.
    value : float
        The value of the model there.
    std : float or None
        The standard error of that value, or None for a model without error bars.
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
    """Find the global minimum of a model, among the points that are not `outside`.

    A beam search on a fine grid is refined by gradient steps. If its result breaks a condition, differential
    evolution takes over. The search is deterministic, and cannot prove that the minimum is global. Integer
    and listed variables keep to their values, and an input with a distribution stays between its 0.001 and
    0.999 quantiles unless `bounds` or `fixed` says otherwise.

    Parameters
    ----------
    model : Model, Fit or path
        The model of one output.
    fixed : dict, optional
        Values of variables to hold fixed, by name.
    bounds : dict, optional
        Narrower intervals (low, high) for numeric variables, by name.
    subject_to : sequence of callable, optional
        Constraints. Each takes points (m, d) and returns values (m,) that must be at least zero. A model
        is such a function.

    Returns
    -------
    Extreme
        The point `x`, the `value` and its standard error `std`.

    Raises
    ------
    InputError
        If no point that meets the conditions is found.
    """
    return _Search(Region(as_model(model), fixed, bounds, subject_to), 1.0).run()


def maximize(
    model: Model,
    *,
    fixed: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Sequence[float]] | None = None,
    subject_to: Sequence[Callable[[Array], Any]] = (),
) -> Extreme:
    """Find the global maximum of a model. The parameters and the result are those of `minimize`."""
    return _Search(Region(as_model(model), fixed, bounds, subject_to), -1.0).run()


@dataclass
class _Search:
    """The search for the least value of sign × model in a region."""

    region: Region
    sign: float

    @serial_blas()
    def run(self) -> Extreme:
        region, model, rng = self.region, self.region.model, np.random.default_rng(0)
        rows = model.support.rows if model.support else None
        count = min(CANDIDATES, MOST_COORDINATES // len(model.axes))
        measured = [] if rows is None else [rows.coordinates, rows.between(rng, count)]
        if rows and rows.dependent:
            return self._best(region.confined(np.vstack(measured)))
        free = lowest_in_box(model, self.sign, region.low, region.high)
        if not region.violation(free[None])[0]:
            return Extreme.at(model, free)
        points = region.confined(np.vstack([free, region.sample(rng, count), *measured]))
        points = self._evolved(points[self._ranking(points)[:POPULATION]], rng)
        return self._best(np.vstack([points, self._along_constraints(points[self._ranking(points)[0]])]))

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
        """Differential evolution. A trial replaces its point if it violates less, or as much and is lower."""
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

    def _along_constraints(self, start: Array) -> Array:
        """The local optimum near `start`, and points on the line from there back to `start`."""
        region, model = self.region, self.region.model
        free = np.flatnonzero([axis.continuous for axis in model.axes] & (region.low < region.high))
        if not (region.constraints and len(free)):
            return start

        low, widths = region.low[free], (region.high - region.low)[free]
        scale = self.sign * (model.rms(about=model.mean()) or 1.0)

        def points(shares: Array) -> Array:
            result = np.tile(start, (len(shares), 1))
            result[:, free] = low + shares * widths
            return np.clip(result, region.low, region.high)

        def objective(shares: Array) -> tuple[float, Array]:
            point = points(shares[None])
            return model.evaluate(point)[0] / scale, model.evaluate(point, gradient=True)[
                0, free
            ] * widths / scale

        shares = constrained_minimum(
            objective, lambda shares: region.scaled_margins(points(shares)), (start[free] - low) / widths
        )
        # The end may break a constraint by rounding; a point just short of it does not.
        end = points(shares[None])
        return region.confined(end + np.r_[0, np.logspace(-9, 0, 10)][:, None] * (start - end))
