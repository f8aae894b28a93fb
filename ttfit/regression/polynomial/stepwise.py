"""A sparse polynomial: a few products of features, chosen by significance. It is exactly a train.

In each round `screening.py` offers candidates, which go through exact stepwise regression here.
`significance.py` says what a term must show to be kept.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from ttfit.regression.coefficients import embedded
from ttfit.regression.data import Data
from ttfit.regression.learner import Term
from ttfit.regression.polynomial import significance
from ttfit.regression.polynomial.screening import promising
from ttfit.regression.polynomial.terms import TermRows
from ttfit.tensor.linalg import EPSILON, Array, invert_positive, kept_rank, svd
from ttfit.tensor.train import TensorTrain

MOST_ROUNDS = 16
# A term is dependent if no more than this share of its squared length lies outside the chosen ones.
DEPENDENT = 1e-7
# A sum of squares that is updated by subtraction loses all its digits below this share of its first value.
RESOLVED = 1e-13
# This many draws from the posterior give an approximate variance, where that is cheaper than the exact one.
DRAWS = 192


@dataclass(frozen=True)
class SparsePolynomial:
    terms: list[Term]
    coefficients: Array
    covariance: Array

    @classmethod
    def constant(cls, value: float, variance: float) -> "SparsePolynomial":
        return cls([()], np.array([value]), np.array([[variance]]))

    @property
    def dof(self) -> float:
        return len(self.terms)

    @property
    def significance(self) -> Array:
        """Each coefficient over its standard error."""
        return self.coefficients / np.sqrt(self.covariance.diagonal())

    def predict(self, data: Data) -> Array:
        return TermRows(data, self.terms).each(lambda rows: self.coefficients @ rows)

    def variance(self, data: Data, approximate: bool = False) -> Array:
        rows = TermRows(data, self.terms)
        if approximate and len(self.terms) > 2 * DRAWS:
            return rows.each(lambda values: np.square(self._draws @ values).mean(axis=0), DRAWS)
        return rows.each(
            lambda values: np.einsum("tm,tm->m", self.covariance @ values, values), len(self.terms)
        )

    @cached_property
    def _draws(self) -> Array:
        variances, directions = np.linalg.eigh(self.covariance)
        normal = np.random.default_rng(0).normal(size=(DRAWS, len(variances)))
        return normal * np.sqrt(np.maximum(variances, 0)) @ directions.T

    @property
    def axes(self) -> set[int]:
        """Those that occur in its terms."""
        return {axis for term in self.terms for axis, _ in term}

    def to_train(self, order: Sequence[int]) -> TensorTrain:
        used = self.axes or {order[0]}
        columns = {axis: k for k, axis in enumerate(axis for axis in order if axis in used)}
        degrees = np.zeros((len(self.terms), len(columns)), dtype=int)
        for row, term in zip(degrees, self.terms):
            row[[columns[axis] for axis, _ in term]] = [feature for _, feature in term]
        return embedded(_sparse_train(degrees, self.coefficients), used, order)


def _sparse_train(indices: Array, entries: Array) -> TensorTrain:
    """TT-SVD of the tensor with these entries (m,) at these indices (m, d), and zeros elsewhere.

    Entries that agree on the remaining axes share a column of the unfolding, so no zero column is formed.
    """
    weights, cores = entries[None], []
    tolerance = 8 * EPSILON * float(np.linalg.norm(weights))
    # For each axis, a number for each entry that tells its indices after that axis apart from others'.
    endings = [np.zeros(len(indices), dtype=int)]
    for column in indices.T[:0:-1]:
        endings.append(np.unique(column * len(indices) + endings[-1], return_inverse=True)[1])
    columns = np.arange(len(indices))
    for column, ending in zip(indices.T, endings[::-1]):
        unfolding = np.zeros((len(weights), column.max() + 1, ending.max() + 1))
        unfolding[:, column, ending] = weights[:, columns]
        left, values, right = svd(unfolding.reshape(-1, unfolding.shape[2]))
        rank = kept_rank(values, tolerance, len(values))
        cores.append(left[:, :rank].reshape(len(weights), -1, rank))
        columns, weights = ending, values[:rank, None] * right[:rank]
    return TensorTrain([*cores[:-1], cores[-1] * weights.item()]).round()


def most_terms(data: Data) -> int:
    return int(min(data.count / 3, 400 + 4 * len(data.features), 4e5 / math.sqrt(data.count) + 600)) + 1


def fit_polynomial(data: Data, start: Sequence[Term] = (), rounds: int = MOST_ROUNDS) -> SparsePolynomial:
    """Choose terms, beginning with those of `start`, and fit them."""
    most = most_terms(data)
    terms = list(dict.fromkeys([(), *start]))[:most]
    coefficients, residuals, idle = np.zeros(len(terms)), data.values, 0
    candidates: list[Term] = []
    gram = np.empty((0, 0))
    for number in range(rounds + 1):
        stepwise = _Stepwise(data, terms + candidates, coefficients, residuals, gram)
        before, fitted = set(terms), stepwise.run(len(terms), most)
        terms, coefficients, gram = fitted.terms, fitted.coefficients, stepwise.gram_of(fitted.terms)
        residuals = data.values - fitted.predict(data)
        idle = idle + 1 if set(terms) <= before else 0  # rounds in a row without a new term
        if number == rounds or (number and idle > (number == 1)) or len(terms) >= most:
            break
        candidates = promising(data, terms, fitted.significance**2, residuals)
    # Solving once more for the residual recovers the digits that the normal equations lose.
    return _Stepwise(data, terms, coefficients, residuals, gram).run(len(terms), len(terms))


class _Stepwise:
    """Stepwise regression of a residual through the Gram matrix of the terms."""

    def __init__(
        self, data: Data, terms: list[Term], coefficients: Array, residuals: Array, known: Array
    ) -> None:
        """`known` is the Gram matrix of the first terms."""
        self._data, self._terms = data, terms
        root, values, old = np.sqrt(data.weights), TermRows(data, terms), len(known)

        def products(part: slice) -> tuple[Array, Array, Array]:
            rows = values.at(part, root)
            return rows[:old] @ rows[old:].T, rows[old:] @ rows[old:].T, rows @ (root[part] * residuals[part])

        mixed, new, self._moments = values.summed(products, len(terms) - old)
        self._gram = np.block([[known, mixed], [mixed.T, new]])
        self._offsets = np.concatenate([coefficients, np.zeros(len(terms) - len(coefficients))])
        self._squares = float(data.weights @ residuals**2)

    def gram_of(self, terms: list[Term]) -> Array:
        places = {term: place for place, term in enumerate(self._terms)}
        return self._gram[np.ix_(*[[places[term] for term in terms]] * 2)]

    def run(self, fixed: int, most: int) -> SparsePolynomial:
        """Take the first `fixed` terms, add the others that pass, then drop all that no longer do."""
        gram, moments = self._gram, self._moments
        thresholds = np.zeros(len(gram))
        # Rows of a Cholesky factor, which give each term's component orthogonal to the chosen terms.
        factor = np.zeros((min(most, len(gram)), len(gram)))
        # The fixed terms are factorised at once, up to the first that depends linearly on those before it.
        head, failed = lapack.dpotrf(gram[:fixed, :fixed], lower=1)
        sound = (head.diagonal() ** 2 > DEPENDENT * gram.diagonal()[:fixed]) & (not failed)
        count = int(np.argmin(np.r_[sound, False]))
        taken, chosen = list(range(count)), list(range(count, fixed))
        solved = solve_triangular(
            head[:count, :count],
            np.column_stack([gram[:count], moments[:count]]),
            lower=True,
            check_finite=False,
        )
        factor[:count], along = solved[:, :-1], solved[:, -1]
        lengths = gram.diagonal() - np.einsum("ij,ij->j", factor[:count], factor[:count])
        lengths[:count] = 0
        projections, squares = moments - along @ factor[:count], self._squares - along @ along
        while len(taken) < len(factor):
            usable = lengths > DEPENDENT * gram.diagonal()
            if chosen:
                if not usable[best := chosen.pop(0)]:
                    continue
            else:
                if not thresholds.any():
                    thresholds = significance.thresholds(
                        self._data, *self._significant(taken, squares), self._terms
                    )
                gains = usable * projections**2 / np.maximum(lengths, 1e-300)
                # Unexplained signal still inflates the noise, so terms enter at a lower threshold.
                best = int(np.argmax(gains / thresholds))
                if gains[best] < 0.7 * thresholds[best] * self._variance(
                    squares - gains[best], len(taken) + 1
                ):
                    break
            row = (gram[best] - factor[: len(taken), best] @ factor[: len(taken)]) / math.sqrt(lengths[best])
            along = projections[best] / math.sqrt(lengths[best])
            factor[len(taken)] = row
            lengths, projections, squares = lengths - row**2, projections - along * row, squares - along**2
            lengths[best] = 0
            taken.append(best)
        return self._pruned(taken, squares)

    def _variance(self, squares: float, count: int) -> float:
        squares = max(
            squares,
            RESOLVED * self._squares,
            1e-30 * float(self._data.weights @ self._data.values**2),
            1e-200,
        )
        return squares / max(self._data.count - count, 1)

    def _solved(self, taken: list[int]) -> tuple[Array, Array]:
        inverse = invert_positive(self._gram[np.ix_(taken, taken)])
        return self._offsets[taken] + inverse @ self._moments[taken], inverse

    def _significant(self, taken: list[int], squares: float) -> tuple[list[Term], Array]:
        coefficients, inverse = self._solved(taken)
        variance = self._variance(squares, len(taken))
        return [self._terms[i] for i in taken], coefficients**2 / inverse.diagonal() / variance

    def _pruned(self, taken: list[int], squares: float) -> SparsePolynomial:
        coefficients, inverse = self._solved(taken)
        terms = [self._terms[i] for i in taken]
        variance = self._variance(squares, len(taken))
        thresholds = significance.thresholds(
            self._data, terms, coefficients**2 / inverse.diagonal() / variance, terms
        )
        kept = np.ones(len(terms), dtype=bool)
        # If rounding has swamped the sum of squares, significance is unknown, so no term is dropped yet.
        unresolved = squares < RESOLVED * self._squares
        # Dropping a term takes a rank-one part from the inverse. These parts are subtracted at the end.
        diagonal, parts, dropped = inverse.diagonal().copy(), np.empty(inverse.shape), 0
        while True:
            margins = np.where(
                kept, coefficients**2 / np.maximum(diagonal, 1e-300) / variance / thresholds, np.inf
            )
            margins[0] = np.inf
            if margins[worst := int(margins.argmin())] >= 1 or unresolved:
                break
            column = inverse[worst] - parts[:dropped, worst] @ parts[:dropped]
            squares += coefficients[worst] ** 2 / diagonal[worst]
            coefficients = coefficients - coefficients[worst] / diagonal[worst] * column
            parts[dropped] = column / math.sqrt(diagonal[worst])
            diagonal -= parts[dropped] ** 2
            kept[worst], dropped = False, dropped + 1
        parts = parts[:dropped, kept]
        covariance = (inverse[np.ix_(kept, kept)] - parts.T @ parts) * self._variance(
            squares, int(kept.sum())
        )
        return SparsePolynomial(
            [term for term, keep in zip(terms, kept) if keep], coefficients[kept], covariance
        )
