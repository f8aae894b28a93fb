"""Scattered values, with their weights and their features."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ttfit.regression.features import Features
from ttfit.tensor.linalg import Array

# Values are scaled to about one, so no noise is believed to be smaller than this.
NOISE_FLOOR = 2e-16

# What one degree of freedom costs in a score; more than 1, since the search chose it among many.
DOF_COST = 1.5
# A fit that leaves more than this share of the variance unexplained has not found the function's shape.
UNEXPLAINED = 0.2


class Data:
    """Unit coordinates (d, m), scaled values (m,), and weights that are inverse to the noise's variance."""

    def __init__(
        self, features: Sequence[Features], units: Array, values: Array, weights: Array | None = None
    ) -> None:
        self.features, self.units = list(features), np.ascontiguousarray(units)
        self.targets = np.stack([values, np.ones(len(values)) if weights is None else weights])
        self.values, self.weights = self.targets
        self.count = int(np.count_nonzero(self.weights))

    @cached_property
    def informative(self) -> int:
        """The number of values. If most of them are equal, only the others count."""
        values = self.values[self.weights > 0]
        others = int(np.count_nonzero(values != np.median(values)))
        return others if 0 < 2 * others < self.count else self.count

    def table(self, axis: int, count: int, rows: slice | Array = slice(None)) -> Array:
        """The first `count` features of an axis at these points, as (count, m)."""
        return self.features[axis].at(self.units[axis, rows], count)

    def through(self, side: Array, axis: int, core: Array) -> Array:
        """Each point's column of `side` times the core's matrix there."""
        return self.features[axis].core_basis(core.shape[1]).pieces(core).apply(side, self.units[axis])

    def replaced(
        self,
        values: Array | None = None,
        weights: Array | None = None,
        features: Sequence[Features] | None = None,
    ) -> "Data":
        """The same points with other values, weights or features."""
        return Data(
            features or self.features,
            self.units,
            self.values if values is None else values,
            self.weights if weights is None else weights,
        )

    def rows(self, rows: slice | Array) -> "Data":
        return Data(self.features, self.units[:, rows], self.values[rows], self.weights[rows])

    def loss(self, residuals: Array) -> float:
        """The weighted mean square of residuals."""
        return max(float(self.weights @ residuals**2) / self.count, NOISE_FLOOR**2)

    def noise_variance(self, residuals: Array, dof: float) -> float:
        return self.variance_of(self.loss(residuals), dof)

    def variance_of(self, loss: float, dof: float) -> float:
        return max(loss, NOISE_FLOOR**2) / max(1 - dof / self.count, 0.05)

    def score(self, residuals: Array, dof: float) -> float:
        return self.score_of(self.loss(residuals), dof)

    def score_of(self, loss: float, dof: float) -> float:
        """The logarithm of the mean square error expected on new values: generalised cross-validation."""
        if dof > self.informative + 1:
            # Such a model interpolates the values, and may oscillate wildly between them.
            loss = max(loss, float(np.var(self.values[self.weights > 0])))
        return math.log(max(loss, NOISE_FLOOR**2)) + 2 * math.log(self.optimism(dof))

    def is_poor(self, score: float) -> bool:
        return score > self.score_of(UNEXPLAINED * float(np.var(self.values[self.weights > 0])), 0)

    def optimism(self, dof: float) -> float:
        """By about what factor errors on new values exceed the residuals."""
        share = DOF_COST * dof / self.count
        return 1 / max(1 - share, 0.05 / (1 + share))
