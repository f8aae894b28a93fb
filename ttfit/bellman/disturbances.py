"""Random inputs of a step: fresh draws for simulations, and one fixed quadrature rule for expectations.

New draws for each state would make Bellman's operator noisy. The fixed rule is a Latin hypercube, shifted and
whitened to have the exact means and covariance, so it integrates any quadratic exactly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array

# Moments and discrete values of a distribution are found from this many evenly spaced quantiles.
FINE = 2**16
# A rule has LEAST_POINTS points, plus two for each disturbance. If all disturbances are discrete, with at
# most MOST_ATOMS combinations of values, the rule lists those instead.
LEAST_POINTS = 8
MOST_ATOMS = 64


@dataclass(frozen=True, eq=False)
class Disturbances:
    """Independent inputs, each given by its quantile function (the inverse distribution function)."""

    quantiles: Sequence[Any] = ()

    @classmethod
    def of(cls, given: Any) -> "Disturbances":
        """From a list or a mapping of SciPy's frozen distributions and of axes."""
        items = list(given.values()) if isinstance(given, Mapping) else given
        if not isinstance(items, Sequence) or isinstance(items, str):
            raise InputError("disturbances must be a list of distributions or axes", "disturbances")
        limits.whole_number("the number of disturbances", len(items), 0, limits.STATES)
        made = cls([getattr(item, "ppf", None) or _quantile_of_axis(item) for item in items])
        if not np.isfinite(made._fine).all():
            raise InputError("a disturbance has quantiles that are not finite", "disturbances")
        return made

    def at(self, shares: Array) -> Array:
        values = [quantile(column) for quantile, column in zip(self.quantiles, shares.T)]
        return np.array(values, dtype=float).reshape(shares.shape[::-1]).T

    def draws(self, rng: np.random.Generator, steps: int, count: int) -> Array:
        """Disturbances (steps, count, q)."""
        shares = rng.uniform(2**-53, 1, (steps * count, len(self.quantiles)))
        return self.at(shares).reshape(steps, count, len(self.quantiles))

    @cached_property
    def _fine(self) -> Array:
        return self.at(np.outer((np.arange(FINE) + 0.5) / FINE, np.ones(len(self.quantiles))))

    @cached_property
    def _discrete(self) -> Array:
        return (np.diff(self._fine, axis=0) == 0).mean(axis=0) > 0.5

    @cached_property
    def typical(self) -> Array:
        """The means; for a discrete disturbance the median, so that `step` gets a possible value."""
        return np.where(self._discrete, self._fine[FINE // 2], self._fine.mean(axis=0))

    @cached_property
    def _rule(self) -> tuple[Array, Array]:
        if not self.quantiles:
            return np.empty((1, 0)), np.ones(1)
        rng = np.random.default_rng(0)
        if self._discrete.all():
            atoms, counts = np.unique(rng.permuted(self._fine, axis=0), axis=0, return_counts=True)
            if len(atoms) <= MOST_ATOMS:
                return atoms, counts / FINE
        count, smooth = LEAST_POINTS + 2 * len(self.quantiles), ~self._discrete
        count = max(count, MOST_ATOMS) if self._discrete.any() else count
        points = rng.permuted(self._fine[((np.arange(count) + 0.5) * FINE / count).astype(int)], axis=0)
        left, _, right = np.linalg.svd((points - points.mean(axis=0))[:, smooth], full_matrices=False)
        points[:, smooth] = (
            self.typical[smooth] + left @ right * np.sqrt(count) * self._fine.std(axis=0)[smooth]
        )
        return points, np.full(count, 1 / count)

    @property
    def points(self) -> Array:
        return self._rule[0]

    @property
    def weights(self) -> Array:
        return self._rule[1]

    def fixed_at_typical(self) -> "Disturbances":
        return Disturbances([lambda shares, w=w: np.full(len(shares), w) for w in self.typical])


def _quantile_of_axis(item: Any) -> Any:
    if getattr(item, "correlation", None) or (isinstance(item, Mapping) and "correlation" in item):
        raise InputError(
            "disturbances are independent; mix them inside step to correlate them", "disturbances"
        )
    axis = Domain([item])[0]
    if axis.categorical:
        raise InputError("a disturbance must be a number; number its categories", "disturbances")
    return axis.quantile
