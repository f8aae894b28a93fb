"""Scattered values, with their weights and their features."""

from collections.abc import Sequence

import numpy as np

from ttfit.auto.features import Features
from ttfit.tensor.linalg import Array

# Values are scaled to about one, so no noise is believed to be smaller than this.
NOISE_FLOOR = 2e-16

# What one degree of freedom costs in a score; more than 1, since the search chose it among many.
FREEDOM_COST = 1.5


class Data:
    """Coordinates (m, d), scaled values (m,), and weights in inverse proportion to the noise's variance."""

    def __init__(
        self, features: Sequence[Features], coordinates: Array, values: Array, weights: Array | None = None
    ) -> None:
        self.features, self.coordinates, self.values = list(features), coordinates, values
        self.weights = np.ones(len(values)) if weights is None else weights
        self.count = int(np.count_nonzero(self.weights))
        self._tables = [np.empty((0, len(values))) for _ in features]

    def table(self, axis: int, count: int) -> Array:
        """The first `count` features of an axis at every point, as (count, m)."""
        if len(self._tables[axis]) < count:
            features = self.features[axis]
            self._tables[axis] = features.at(self.coordinates[:, axis], min(count + 1, features.size))
        return self._tables[axis][:count]

    def having(self, values: Array | None = None, weights: Array | None = None) -> "Data":
        """The same points, whose features are shared, with other values or weights."""
        other = Data(
            self.features,
            self.coordinates,
            self.values if values is None else values,
            self.weights if weights is None else weights,
        )
        other._tables = self._tables
        return other

    def loss(self, residuals: Array) -> float:
        """The weighted mean square of residuals."""
        return max(float(self.weights @ residuals**2) / self.count, NOISE_FLOOR**2)

    def noise_variance(self, residuals: Array, freedom: float) -> float:
        return self.loss(residuals) / max(1 - freedom / self.count, 0.05)

    def score(self, residuals: Array, freedom: float) -> float:
        return self.score_of(self.loss(residuals), freedom)

    def score_of(self, loss: float, freedom: float) -> float:
        """The logarithm of the mean square error expected on new values: generalised cross-validation."""
        share = FREEDOM_COST * freedom / self.count
        return float(np.log(max(loss, NOISE_FLOOR**2)) - 2 * np.log(max(1 - share, 0.05 / (1 + share))))
