"""A few single-index models g(s(x)), plus a sparse polynomial fitted to their residual.

Products, peaks and waves are all functions of a sum. In many variables, their interactions are spread over so
many pairs that no single pair is significant. A sparse polynomial misses them, and a train needs many times
the parameters. Projection pursuit pools all the pairs.
"""

from dataclasses import replace

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.ensemble import Sum
from ttfit.regression.learner import MANY_VARIABLES, Candidate, Effort, Learned
from ttfit.regression.polynomial.stepwise import SparsePolynomial, fit_polynomial
from ttfit.regression.pursuit.search import LEAST_GAIN, MOST_STEPS, Link, Pursuit, additive_terms
from ttfit.tensor.linalg import Array

# The search for an index needs at least this many values for each of its terms.
LEAST_VALUES_PER_TERM = 4
# The terms' values at the points are kept, in at most about 400 MB.
MOST_ENTRIES = 10**8
MOST_INDICES = 3
# A further index must cut the squared error to this share of what fitting its terms to noise would leave.
WORTHWHILE = 0.8


def _usable_rows(data: Data) -> slice:
    return slice(-max(MOST_ENTRIES // len(additive_terms(data)), 1), None)


def can_pursue(data: Data) -> bool:
    """Whether there are enough variables for projection pursuit, and enough values."""
    if len(data.features) < MANY_VARIABLES:
        return False
    return data.rows(_usable_rows(data)).count >= LEAST_VALUES_PER_TERM * len(additive_terms(data))


class PursuitLearner:
    """The first earlier candidate must be the polynomial. Indices that beat it go on to the next fit."""

    def fit(self, data: Data, earlier: Learned, effort: Effort) -> Learned:
        warm, polynomial = earlier.warm, earlier.candidates[0].surrogate
        assert isinstance(polynomial, SparsePolynomial)
        # If a polynomial in a few variables explains most of the variance, no index is sought.
        few_matter = len(polynomial.axes) < MANY_VARIABLES and not data.is_poor(earlier.candidates[0].score)
        if not (can_pursue(data) and (warm.indices or (effort.explore and not few_matter))):
            return earlier
        used, size = data.rows(_usable_rows(data)), len(additive_terms(data))
        # The search has a ridge and works in single precision, so a large offset would swamp the variation.
        centred = used.values - np.average(used.values, weights=used.weights)
        used = used.replaced(np.where(used.weights > 0, centred, 0.0))
        pursuit = Pursuit(used)
        links = _backfitted(pursuit, used.values, [index.predict(used) for index in warm.indices])
        while effort.explore and len(links) < MOST_INDICES:
            rest = used.values - sum(link.values for link in links)
            new = min(
                (pursuit.refined(rest, s) for s in pursuit.first_indices(rest)), key=lambda fit: fit.loss
            )
            if not new.loss < WORTHWHILE * (1 - size / used.count) * pursuit.additive_loss(rest):
                break
            links = _backfitted(pursuit, used.values, [link.index_values for link in [*links, new]])
        if not links:
            return earlier
        rest = used.values - sum(link.values for link in links)
        found = [pursuit.sparse(rest + link.values, link) for link in links]
        # New terms are sought even without exploring, because this polynomial holds the links' linear parts.
        polynomial = fit_polynomial(data.replaced(data.values - Sum(found).predict(data)), warm.terms, 2)
        candidate = Candidate.of(Sum([*found, polynomial]), data)
        warm = replace(warm, indices=[])
        if candidate.score < earlier.candidates[0].score:
            warm = replace(warm, indices=[one.index for one in found], terms=polynomial.terms)
        return Learned([*earlier.candidates, candidate], warm)


def _backfitted(pursuit: Pursuit, values: Array, indices: list[Array]) -> list[Link]:
    """Backfitting: refine each index in turn on the residual of the others, until the error stops falling."""
    links: dict[int, Link] = {}
    for _ in range(MOST_STEPS):
        before = links[len(indices) - 1].loss if links else np.inf
        for k, index in enumerate(indices):
            rest = values - sum(link.values for j, link in links.items() if j != k)
            links[k] = pursuit.refined(rest, links[k].index_values if k in links else index)
        if len(indices) < 2 or links[len(indices) - 1].loss > (1 - 2 * LEAST_GAIN) * before:
            break
    return list(links.values())
