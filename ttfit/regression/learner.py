"""What all learners share: their interface, the warm start for the next fit, and the limit on their work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.kernel.likelihood import Parameters
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain

Term = tuple[tuple[int, int], ...]  # (axis, feature) pairs by increasing axis; the constant is ()
# From this many variables on, a train of them all is slow to fit. It is then limited to the variables that
# matter, and projection pursuit joins the learners. With fewer, trains are more accurate in the corners.
MANY_VARIABLES = 25


class Surrogate(Protocol):
    """A fitted function, in the features and the units of the data that it was fitted to."""

    @property
    def dof(self) -> float:
        """The degrees of freedom that the fit used."""

    def predict(self, data: Data) -> Array: ...

    def variance(self, data: Data, approximate: bool = False) -> Array:
        """The posterior variance of `predict`. If `approximate`, it may be off by a tenth."""

    def to_train(self, order: Sequence[int]) -> TensorTrain:
        """The coefficients of the features, with the variables in this order."""


class Candidate(NamedTuple):
    """A surrogate with its residuals on the data, and its `Data.score` there."""

    surrogate: Surrogate
    residuals: Array
    score: float

    @classmethod
    def of(cls, surrogate: Surrogate, data: Data) -> "Candidate":
        residuals = data.values - surrogate.predict(data)
        return cls(surrogate, residuals, data.score(residuals, surrogate.dof))


def leverages(surrogate: Surrogate, data: Data) -> Array:
    """The diagonal h of the hat matrix, approximately. A leave-one-out residual is residual / (1 − h)."""
    shares = data.weights * surrogate.variance(data)
    return np.minimum(shares * min(surrogate.dof, data.count) / (shares.sum() + 1e-300), 0.99)


class TrainStart(NamedTuple):
    order: Sequence[int]
    cores: list[Array]
    dof: float


@dataclass(frozen=True)
class WarmStart:
    """What a fit hands on to the next one, which has more values or other weights."""

    order: list[int]
    terms: Sequence[Term] = ()  # of the polynomial
    trains: Sequence[TrainStart] = ()  # the best first
    indices: Sequence[Surrogate] = ()  # the sums that projection pursuit found
    ranks_tried_at: int = 0  # the number of values at which higher ranks were last tried
    train_lead: float = 0.0  # by how much the best train's score beat the polynomial's
    polynomial_won: bool = False
    kernels: Mapping[bool, Parameters] = field(default_factory=dict)  # keyed by whether the kernel is smooth

    @property
    def empty(self) -> bool:
        return not (self.terms or self.trains)


class Effort:
    """A limit on work, roughly in seconds. It is counted in operations, so that results are repeatable.

    Without `explore`, learners only continue from their warm start. With a limit of zero, only the sparse
    polynomial is fitted.
    """

    def __init__(self, allowed: float, explore: bool = True, whole: "Effort | None" = None) -> None:
        self.allowed, self.explore, self._whole = allowed, explore, whole
        self.left = allowed

    def part(self, share: float, explore: bool) -> "Effort":
        """A share of the allowance, which shrinks by up to half when little of the whole is left."""
        return Effort(
            float(np.clip(self.left, share * self.allowed / 2, share * self.allowed)), explore, self
        )

    def spend(self, work: float) -> None:
        self.left -= work
        if self._whole:
            self._whole.spend(work)


class Learned(NamedTuple):
    candidates: list[Candidate]
    warm: WarmStart


class Learner(Protocol):
    def fit(self, data: Data, earlier: Learned, effort: Effort) -> Learned:
        """`earlier` with this learner's candidates added. It may start from those of other learners."""
