"""Predictions of values that a fit had not seen, and what they show."""

from dataclasses import dataclass, replace

import numpy as np

from ttfit.estimate import Estimate, sampled_error
from ttfit.results import PRECISION
from ttfit.tensor.linalg import Array, rms

# An error counts as known once its standard error is this share of it, on at least this many groups.
SETTLED, LEAST_SETTLED = 0.075, 60


@dataclass(frozen=True)
class HeldOut:
    """`predicted` and its posterior standard deviation `std` are (m,), or (members, m) for a committee."""

    points: Array  # (d, m)
    observed: Array
    predicted: Array
    std: Array
    weights: Array  # the caller's, times the importance
    groups: Array
    outliers: Array
    shift: Array  # the part of the predictions that is due to kept outliers

    def __len__(self) -> int:
        return len(self.observed)

    def __add__(self, other: "HeldOut") -> "HeldOut":
        return HeldOut(*(np.concatenate(pair, -1) for pair in zip(vars(self).values(), vars(other).values())))

    def of_members(self, members: int | slice) -> "HeldOut":
        return replace(self, predicted=self.predicted[members], std=self.std[members])

    @property
    def residuals(self) -> Array:
        return (self.observed - self.predicted) * np.sqrt(self.weights * len(self) / self.weights.sum())

    @property
    def shape_residuals(self) -> Array:
        """The residuals as if there were no outliers: without their `shift`, and zero at their rows."""
        return replace(self, predicted=self.predicted - self.shift).residuals * ~self.outliers

    @property
    def error(self) -> Estimate:
        return sampled_error(self.residuals, self.groups)

    @property
    def settled(self) -> bool:
        """Whether there are enough values to know the error well."""
        value, standard_error = self.error
        return len(np.unique(self.groups)) >= LEAST_SETTLED and (
            standard_error <= SETTLED * value or value <= PRECISION * rms(self.observed)
        )

    def reaches(self, target: float) -> bool:
        """Whether an upper confidence bound on the error is below `target`, or at machine precision."""
        value, standard_error = self.error
        goal = max(target, PRECISION * rms(self.observed))
        return len(self) >= 10 and (value + 2 * standard_error) * (1 + 10 / len(self)) <= goal
