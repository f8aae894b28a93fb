"""Sums and weighted means of surrogates, and the choice of the weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ttfit.regression.als.ridge import RidgeTrain
from ttfit.regression.coefficients import summed
from ttfit.regression.data import Data
from ttfit.regression.learner import Candidate, Surrogate
from ttfit.regression.polynomial.stepwise import SparsePolynomial
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain

# A member with less weight lowers the error by under a percent, and would add its ranks to the model's.
LEAST_WEIGHT = 0.12
MOST_MEMBERS = 12


@dataclass(frozen=True)
class Sum:
    members: Sequence[Surrogate]

    @property
    def dof(self) -> float:
        return sum(member.dof for member in self.members)

    def predict(self, data: Data) -> Array:
        return np.sum([member.predict(data) for member in self.members], axis=0)

    def variance(self, data: Data, approximate: bool = False) -> Array:
        return np.sum([member.variance(data, approximate) for member in self.members], axis=0)

    def to_train(self, order: Sequence[int]) -> TensorTrain:
        return summed([member.to_train(order) for member in self.members])


@dataclass(frozen=True)
class Ensemble:
    """A weighted mean. Its members err differently, so it often beats each of them."""

    members: Sequence[Surrogate]
    weights: Array

    @classmethod
    def of(cls, members: Sequence[Surrogate], weights: Array) -> "Ensemble":
        """Without the members of little weight."""
        kept = np.flatnonzero(weights := pruned(weights))
        return cls([members[i] for i in kept.tolist()], weights[kept])

    @property
    def dof(self) -> float:
        return float(self.weights @ [member.dof for member in self.members])

    def _predictions(self, data: Data) -> Array:
        return np.array([member.predict(data) for member in self.members])

    def predict(self, data: Data) -> Array:
        return self.weights @ self._predictions(data)

    def variance(self, data: Data, approximate: bool = False) -> Array:
        own = np.array([member.variance(data, approximate) for member in self.members])
        return own[0] if len(own) == 1 else mixed_variance(self.weights, self._predictions(data), own)

    def to_train(self, order: Sequence[int]) -> TensorTrain:
        return summed([weight * member.to_train(order) for weight, member in zip(self.weights, self.members)])


def mixed_variance(weights: Array, predictions: Array, variances: Array) -> Array:
    """The variance of a weighted mean: its members' own variances (members, m), and their disagreement."""
    return weights @ (variances + (predictions - weights @ predictions) ** 2)


def pruned(weights: Array) -> Array:
    """Weights (members, ...) without the small ones."""
    kept = np.where(weights >= np.minimum(LEAST_WEIGHT, weights.max(axis=0)), weights, 0.0)
    return kept / kept.sum(axis=0)


def best_mean(data: Data, candidates: Sequence[Candidate]) -> Candidate:
    """The weighted mean of candidates that has the best score."""
    members = sorted(candidates, key=lambda candidate: candidate.score)[:MOST_MEMBERS]
    residuals = np.array([member.residuals for member in members])
    gram = (residuals * data.weights) @ residuals.T / data.count
    dofs = np.array([member.surrogate.dof for member in members])
    weights = np.eye(len(members))[0]
    # Frank-Wolfe: each step moves towards the one member that helps most.
    for step in range(2, 26):
        trials = np.vstack([weights, weights + (np.eye(len(members)) - weights) / step])
        losses = np.einsum("ti,ij,tj->t", trials, gram, trials)
        weights = trials[
            np.argmin([data.score_of(loss, trial @ dofs) for loss, trial in zip(losses, trials)])
        ]
    weights = pruned(weights)
    mean = Ensemble.of([member.surrogate for member in members], weights)
    return Candidate(mean, weights @ residuals, data.score(weights @ residuals, mean.dof))


def parts(surrogate: Surrogate) -> Iterator[Surrogate]:
    """The learners' own surrogates inside sums and ensembles."""
    if isinstance(surrogate, Sum | Ensemble):
        for member in surrogate.members:
            yield from parts(member)
    else:
        yield surrogate


def used_axes(surrogate: Surrogate, dimensions: int) -> set[int]:
    """The axes on which its values or its variance can depend."""
    used: set[int] = set()
    for part in parts(surrogate):
        if isinstance(part, SparsePolynomial):
            used |= part.axes
        else:
            used |= set(part.order if isinstance(part, RidgeTrain) else range(dimensions))
    return used


def has_trains(surrogate: Surrogate) -> bool:
    return any(isinstance(part, RidgeTrain) for part in parts(surrogate))
