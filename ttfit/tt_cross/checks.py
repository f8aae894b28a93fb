"""Measuring a model's error on function values that were not used to build it."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ttfit.errors import TTFitError
from ttfit.estimate import Estimate, sampled_error
from ttfit.model.model import Model
from ttfit.results import ROUNDING_LEVEL, Stop
from ttfit.tensor.linalg import Array, rms
from ttfit.tt_cross.grid import Tensor, all_indices

# A function with at most this many distinct values is treated as piecewise constant.
FEW_VALUES = 3


class Entries(Protocol):
    def at(self, indices: Array) -> Array: ...


class Holdout(NamedTuple):
    """Random entries of a tensor with their importance weights, or if `exhaustive`, all entries."""

    indices: Array
    values: Array
    weights: Array
    exhaustive: bool = False

    @classmethod
    def draw(cls, tensor: Tensor, rng: np.random.Generator, count: int) -> "Holdout":
        if tensor.grid.entries <= min(4 * count, tensor.meter.left):
            return cls.everything(tensor)
        return cls.at(tensor, tensor.grid.random_indices(rng, count))

    @classmethod
    def everything(cls, tensor: Tensor) -> "Holdout":
        return cls.at(tensor, all_indices(tensor.shape))._replace(exhaustive=True)

    @classmethod
    def at(cls, tensor: Tensor, indices: Array, weights: Array | None = None) -> "Holdout":
        values = tensor(indices)
        if not (good := np.isfinite(values)).any():
            raise TTFitError(f"the function failed or gave NaN at all of {len(values)} random points")
        return cls(indices[good], values[good], np.ones(good.sum()) if weights is None else weights[good])

    def residuals(self, train: Entries) -> Array:
        """The residuals, weighted so that their root mean square estimates the error."""
        return (self.values - train.at(self.indices)) * np.sqrt(self.weights)

    def error(self, train: Entries) -> float:
        return rms(self.residuals(train))

    def estimate(self, train: Entries) -> Estimate:
        value, standard_error = sampled_error(self.residuals(train))
        return Estimate(value, 0.0 if self.exhaustive else standard_error)

    def pairs(self, train: Entries) -> tuple[Array, Array]:
        return self.values, train.at(self.indices)

    def rms(self, about: float = 0.0) -> float:
        return rms((self.values - about) * np.sqrt(self.weights))

    @property
    def spread(self) -> float:
        return (
            self.rms(float((self.weights / self.weights.sum()) @ self.values)) if np.ptp(self.values) else 0.0
        )

    @property
    def unseen_error(self) -> float:
        """For a piecewise constant function, the error if one check had been wrong; otherwise zero.

        A region that small can easily escape all checks, so no smaller error can be claimed.
        """
        if self.exhaustive or len(np.unique(self.values)) > FEW_VALUES:
            return 0.0
        return float(np.ptp(self.values)) / math.sqrt(len(self.values))


def between_nodes(
    tensor: Tensor, model: Model, rng: np.random.Generator, count: int
) -> tuple[Array, Array] | None:
    """Observed and predicted values at `count` random points off the grid; None if there are none."""
    if not count:
        return None
    points = tensor.grid.domain.sample(rng, count)
    values = tensor.meter(points)
    good = np.isfinite(values)
    return (values[good], model.evaluate(points[good])) if good.any() else None


def held_between_nodes(stop: Stop, error: float, target: float, size: float) -> Stop:
    """`stop`, unless it claims success at the nodes and the `error` between the nodes contradicts that."""
    if stop.reason in ("tolerance", "precision") and error > max(target, ROUNDING_LEVEL * size):
        return Stop(
            "basis",
            "The model matches the function at the nodes but not between them; raise degree, or use fit.",
        )
    return stop
