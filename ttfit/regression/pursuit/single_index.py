"""The surrogate g(s(x)), where the index s is a sum of functions of one variable each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import hermite_e
from scipy.special import comb

from ttfit.regression.data import Data
from ttfit.regression.features import Features, projection
from ttfit.regression.polynomial.stepwise import SparsePolynomial
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain

# A power of a summand is written in at most this many features. Summands are small, so little is lost.
MOST_FEATURES = 16


@dataclass(frozen=True)
class SingleIndex:
    """The index has a variance of about one, so the link g is held as a series of Hermite polynomials."""

    index: SparsePolynomial  # without interactions
    link: Array
    link_covariance: Array
    features: Sequence[Features]

    @property
    def dof(self) -> float:
        return self.index.dof + int(np.count_nonzero(self.link))

    def predict(self, data: Data) -> Array:
        return hermite_e.hermeval(self.index.predict(data), self.link)

    def variance(self, data: Data, approximate: bool = False) -> Array:
        """By the delta method, with the errors of index and link taken as independent."""
        index = self.index.predict(data)
        slopes = hermite_e.hermeval(index, hermite_e.hermeder(self.link))
        basis = hermite_e.hermevander(index, len(self.link) - 1)
        of_link = np.einsum("mi,mi->m", basis @ self.link_covariance, basis)
        return slopes**2 * self.index.variance(data, approximate) + of_link

    def to_train(self, order: Sequence[int]) -> TensorTrain:
        """The bonds carry the powers of the partial sum, which each core updates by the binomial theorem."""
        summands = [np.zeros(features.size) for features in self.features]
        for term, coefficient in zip(self.index.terms, self.index.coefficients):
            [(axis, feature)] = term or [(order[0], 0)]
            summands[axis][feature] = coefficient
        powers, cores = np.arange(len(self.link)), []
        for axis in order:
            if not summands[axis].any():
                cores.append(np.eye(len(powers))[:, None])
                continue
            nodes, to_features = projection(features := self.features[axis])
            values = summands[axis] @ features.at(nodes, features.size)
            projected = (
                to_features[: None if features.unordered else MOST_FEATURES] @ values[:, None] ** powers
            )
            # Entry (i, j) is C(j, i) times the summand to the power j − i.
            cores.append(
                (comb(powers, powers[:, None]) * projected[:, powers - powers[:, None]]).swapaxes(0, 1)
            )
        series = hermite_e.herme2poly(self.link)
        by_power = np.pad(series, (0, len(powers) - len(series)))[:, None]
        cores[0] = cores[0][:1]
        return TensorTrain([*cores[:-1], cores[-1] @ by_power])
