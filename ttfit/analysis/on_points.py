"""Effects and sensitivities over a set of points, for models whose inputs are not independent.

The effect of some variables is the model's mean over the points that have about the same values of them.
So when variables move together, each of them is credited with the effect that they share.
"""

import numpy as np

from ttfit.model.model import Model
from ttfit.tensor.linalg import Array, solve_positive
from ttfit.tensor.neighbours import nearest

# A curve over m points has about PIECES·∛m pieces, and at most MOST_PIECES.
PIECES, MOST_PIECES = 0.6, 12
# Second-order indices are estimated only among this many variables, those with the largest total indices.
MOST_PAIRED = 12
# Total indices are estimated on at most this many points.
MOST_POINTS = 4_096


class OnPoints:
    def __init__(self, model: Model, points: Array) -> None:
        self._model, self._points = model, points
        self._values = model.evaluate(points)
        self._mean, self._deviation = float(self._values.mean()), float(self._values.std())

    def _basis(self, k: int, at: Array | None = None, most: int = MOST_PIECES) -> Array:
        """Hat functions (m, size) of variable k, on its levels or its quantiles. They sum to one."""
        column, axis = self._points[:, k], self._model.axes[k]
        knots, pieces = np.unique(column), int(np.clip(round(PIECES * len(column) ** (1 / 3)), 1, most))
        if not axis.categorical and len(knots) > pieces + 1:
            knots = np.unique(np.quantile(column, np.linspace(0, 1, pieces + 1), method="nearest"))
        unit = axis.to_unit(column if at is None else at)
        return np.stack([np.interp(unit, axis.to_unit(knots), row) for row in np.eye(len(knots))], axis=1)

    def _fitted(self, basis: Array) -> Array:
        """Least-squares coefficients of the centred values. A slight ridge fixes those without points."""
        return solve_positive(
            basis.T @ basis + 1e-3 * np.eye(basis.shape[1]), basis.T @ (self._values - self._mean)
        )

    def _explained(self, basis: Array) -> float:
        """The adjusted R² of a regression of the values on this basis."""
        residuals = (self._values - self._mean - basis @ self._fitted(basis)) / self._deviation
        spare = len(basis) - np.linalg.matrix_rank(basis.T @ basis, hermitian=True)
        return max(1 - float(residuals @ residuals) / max(spare, 1), 0.0) * (spare > 0)

    def effect(self, k: int, at: Array) -> Array:
        curve = self._mean + self._basis(k, at) @ self._fitted(self._basis(k))
        return np.clip(curve, self._values.min(), self._values.max())

    def pair_effect(self, first: int, second: int, at_first: Array, at_second: Array) -> Array:
        """An additive fit, plus local means of its residuals. It is NaN where there is hardly a point."""
        own, other = self._basis(first), self._basis(second)
        left, right = self._basis(first, at_first), self._basis(second, at_second).T
        # Local means cannot overshoot, but on their own they would flatten the trend in sparse tails.
        along_first, along_second = np.split(self._fitted(np.hstack([own, other])), [own.shape[1]])
        residuals = self._values - self._mean - own @ along_first - other @ along_second
        weights, sums = (left @ (own.T * factor) @ other @ right for factor in (1.0, residuals))
        table = (
            self._mean
            + np.add.outer(left @ along_first, along_second @ right)
            + sums / np.maximum(weights, 1)
        )
        return np.where(weights >= 1, np.clip(table, self._values.min(), self._values.max()), np.nan)

    def linear_misfit(self) -> float:
        basis = np.hstack([self._basis(k, most=1) for k in range(len(self._model.axes))])
        return float(np.std(self._values - basis @ self._fitted(basis)))

    def indices(self) -> tuple[Array, Array, Array]:
        """First-order, total and pair indices. A variable that the model does not use has none."""
        model, size = self._model, len(self._model.axes)
        first, total, pairs = np.zeros(size), np.zeros(size), np.zeros((size, size))
        used = [k for k, basis in zip(model.order, model.bases) if basis.size > 1]
        if not self._deviation > 1e-14 * abs(self._mean):
            return first, total, pairs
        for k in used:
            first[k] = self._explained(self._basis(k))
            total[k] = max(first[k], self._total_index(k, used))
        leading = sorted(used, key=lambda k: -total[k])[:MOST_PAIRED]
        for position, j in enumerate(leading):
            for k in leading[:position]:
                bases = self._basis(j, most=3), self._basis(k, most=3)
                gain = self._explained(_products(*bases)) - self._explained(np.hstack(bases))
                pairs[j, k] = pairs[k, j] = max(gain, 0.0)
        return first, total, pairs

    def _total_index(self, k: int, used: list[int]) -> float:
        """Jansen's total index, with variable k taken from the point that is nearest in the others."""
        points, others = self._points[:MOST_POINTS].copy(), [j for j in used if j != k]
        places = self._model.axes.units(points)[others].T
        places = places / (places.std(axis=0) + 1e-12) + 1e-6 * np.random.default_rng(0).normal(
            size=places.shape
        )
        numbers = np.arange(len(points))
        points[:, k] = points[nearest(places, places, (numbers, numbers))[1], k]
        changes = (self._model.evaluate(points) - self._values[:MOST_POINTS]) / self._deviation
        return min(float(np.mean(changes**2)) / 2, 1.0)


def _products(first: Array, second: Array) -> Array:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)
