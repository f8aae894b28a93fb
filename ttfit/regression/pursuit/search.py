"""Least squares for values ≈ g(s(x)) + a(x), where s and a are sums of functions of one variable each.

For a given index s, the link g and the sum a follow by linear least squares. The index then takes a
Gauss-Newton step: a regression of s + residual/g'(s) with the weights g'(s)². This is projection pursuit
(Friedman and Stuetzle, 1981), with features in place of the bare variables.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e, laguerre
from scipy.linalg import solve_triangular

from ttfit.regression.data import Data
from ttfit.regression.learner import Term
from ttfit.regression.polynomial.stepwise import fit_polynomial
from ttfit.regression.polynomial.terms import TermRows
from ttfit.regression.pursuit.single_index import SingleIndex
from ttfit.tensor.linalg import Array, invert_positive

# The index uses this many features of each ordered variable, and the link has at most this degree.
FEATURES, MOST_DEGREE = 3, 8
MOST_STEPS = 15
# The steps end once one lowers the squared error by less than this share.
LEAST_GAIN = 0.02
# This share of the points at each end shows how fast the tails of the index decay.
TAIL_SHARE = 0.01
# The weight of the penalty on growth beyond the sample. Five times as much biases links like the exponential.
TAIL_PENALTY = 0.2
TAIL_NODES, TAIL_WEIGHTS = laguerre.laggauss(MOST_DEGREE + 1)


def additive_terms(data: Data) -> list[Term]:
    """The constant, and the single features that an index may use."""
    counts = [own.size if own.unordered else min(own.size, FEATURES + 1) for own in data.features]
    return [(), *(((axis, feature),) for axis, count in enumerate(counts) for feature in range(1, count))]


class Link(NamedTuple):
    """The best link for an index."""

    index_values: Array  # at the points
    coefficients: Array
    covariance: Array
    residuals: Array
    slopes: Array  # g' at the points, less its mean, which the additive part absorbs
    loss: float

    @property
    def values(self) -> Array:
        return hermite_e.hermeval(self.index_values, self.coefficients)


class Pursuit:
    """Fits to several targets at the same points."""

    def __init__(self, data: Data) -> None:
        self._data, self._terms = data, additive_terms(data)
        # With a tiny weight in place of zero, fits also have values at the outliers.
        self._root = np.sqrt(np.maximum(data.weights / data.weights.sum(), 1e-30))
        # Single precision halves the time. The additive part is fitted again afterwards, in double precision.
        self._rows = np.empty((len(self._terms), len(data.values)), np.float32)
        values = TermRows(data, self._terms)
        for run in values.runs(slice(0, len(data.values))):
            self._rows[:, run] = values.at(run, self._root)
        # The small ridge allows for variables that depend on each other.
        factor = np.linalg.cholesky(self._rows @ self._rows.T + 1e-4 * np.eye(len(self._terms)))
        self._whitening = solve_triangular(factor, np.eye(len(factor)), lower=True)

    def _additive(self, rows: Array) -> Array:
        """The least-squares fits by the terms, to each row (..., m) of values at the points."""
        whitened = (rows * self._root).astype(np.float32) @ self._rows.T @ self._whitening.T
        return (whitened @ self._whitening).astype(np.float32) @ self._rows / self._root

    def _mean(self, values: Array) -> float:
        return float(self._root**2 @ values)

    def _standardised(self, index: Array) -> Array:
        centred = index - self._mean(index)
        return centred / (math.sqrt(self._mean(centred**2)) + 1e-300)

    def additive_loss(self, target: Array) -> float:
        return self._mean((target - self._additive(target)) ** 2)

    def first_indices(self, target: Array) -> list[Array]:
        """The additive fit, which suits an odd link, and the principal Hessian direction, for an even one.

        That is the sum whose square correlates most with the residual (Li, 1992), by power iteration.
        """
        additive = self._additive(target)
        direction = np.random.default_rng(0).normal(size=len(target))
        for _ in range(MOST_STEPS):
            direction = self._additive((target - additive) * self._standardised(direction))
        return [additive, direction]

    def refined(self, target: Array, index: Array) -> Link:
        """Gauss-Newton steps, for which the weights g'² are replaced by their mean."""
        best, length = self._link(target, self._standardised(index)), 1.0
        for _ in range(MOST_STEPS):
            step = self._additive(best.slopes * best.residuals) / (self._mean(best.slopes**2) + 1e-300)
            new = self._link(target, self._standardised(best.index_values + length * step))
            if not new.loss < best.loss:
                length /= 3
                continue
            best, gain = new, 1 - new.loss / best.loss
            if gain < LEAST_GAIN:
                break
        return best

    def sparse(self, target: Array, link: Link) -> SingleIndex:
        """One exact Gauss-Newton step, in which the index keeps only its significant terms."""
        slopes = np.where(link.slopes == 0, 1e-100, link.slopes)
        working = self._data.replaced(
            link.index_values + link.residuals / slopes, self._data.weights * slopes**2
        )
        index = fit_polynomial(working, self._terms, rounds=0)
        link = self._link(target, index.predict(self._data))
        return SingleIndex(index, link.coefficients, link.covariance, self._data.features)

    def _link(self, target: Array, index: Array) -> Link:
        # The constant and the linear part of the link belong to the additive part.
        rows = np.vstack([hermite_e.hermevander(index, MOST_DEGREE).T[2:], target])
        rows = (rows - self._additive(rows)) * self._root
        triangle, count = np.asarray(np.linalg.qr(rows.T, mode="r")), self._data.count
        # A polynomial that fits badly explodes beyond the sample. So growth there is penalised, in proportion
        # to the share of the target that the link cannot explain.
        misfit = triangle[-1, -1] ** 2 / (rows[-1] @ rows[-1] + 1e-300)
        growth = _tail_growth(index, self._root**2)[:, 2:]
        penalty = np.pad(math.sqrt(TAIL_PENALTY * misfit) * growth, ((0, 0), (0, 1)))
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, penalty]), mode="r"))
        # The loss with the first 1, 2, ... polynomials. The Bayesian information criterion chooses one.
        losses = np.cumsum(triangle[::-1, -1] ** 2)[-2::-1] + 1e-300
        used = 1 + int(np.argmin(count * np.log(losses) + math.log(count) * np.arange(len(losses))))
        columns = triangle[:, :used]
        inverse = invert_positive(columns.T @ columns + 1e-10 * np.eye(used))
        solution = inverse @ (columns.T @ triangle[:, -1])
        coefficients, loss = np.r_[0, 0, solution], float(losses[used - 1])
        slopes = hermite_e.hermeval(index, hermite_e.hermeder(coefficients))
        return Link(
            index,
            coefficients,
            np.pad(inverse * loss / count, (2, 0)),
            (rows[-1] - solution @ rows[:used]) / self._root,
            slopes - self._mean(slopes),
            loss,
        )


def _tail_growth(index: Array, shares: Array) -> Array:
    """A matrix A for which |A c|² is the mean square by which the link c bends away beyond the fitted range.

    That range ends where the points' `shares` of the weight do, so outliers do not extend it. New points lie
    beyond it by exponentially distributed distances. There the link is compared with its last secant.
    """
    rising, count, blocks = np.argsort(index), math.ceil(TAIL_SHARE * len(index)), []
    for order in (rising, rising[::-1]):
        beyond = int(np.argmax(np.cumsum(shares[order]) > 0.5 / len(index)))
        excess = index[order[:count]].mean() - index[order[count]]
        places = index[order[beyond]] + excess * np.r_[-2, 0, TAIL_NODES]
        basis = hermite_e.hermevander(places, MOST_DEGREE)
        secant = basis[1] + np.outer(TAIL_NODES / 2, basis[1] - basis[0])
        blocks.append(np.sqrt(TAIL_WEIGHTS * (beyond + 1) / len(index))[:, None] * (basis[2:] - secant))
    return np.vstack(blocks)
