"""A few functions of sums, and a sparse polynomial for what they leave.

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

# An index cannot be learned from fewer values for each of its terms.
LEAST_VALUES_PER_TERM = 4
# The terms' values at the points are kept, in at most about 400 MB.
MOST_ENTRIES = 10**8
MOST_INDICES = 3
# A further index must leave at most this share of the squared error, beyond what chance would take away.
WORTHWHILE = 0.8


class PursuitLearner:
    """It starts from the terms of the polynomial among the earlier candidates, whose score it has to beat."""

    def fit(self, data: Data, earlier: Learned, effort: Effort) -> Learned:
        warm, size = earlier.warm, len(additive_terms(data))
        rows = np.flatnonzero(data.weights)[-(MOST_ENTRIES // size) :]
        polynomial = earlier.candidates[0].surrogate
        assert isinstance(polynomial, SparsePolynomial)
        # A polynomial in a few variables that explains most of the variance leaves nothing to pool.
        few_matter = len(polynomial.axes) < MANY_VARIABLES and not data.is_poor(earlier.candidates[0].score)
        wanted = len(data.features) >= MANY_VARIABLES and (
            warm.indices or (effort.explore and not few_matter)
        )
        if not wanted or len(rows) < LEAST_VALUES_PER_TERM * size:
            return earlier
        used = data.rows(rows)
        pursuit = Pursuit(used)
        links = _backfitted(pursuit, used.values, [index.predict(used) for index in warm.indices])
        while effort.explore and len(links) < MOST_INDICES:
            rest = used.values - sum(link.values for link in links)
            new = min(
                (pursuit.refined(rest, s) for s in pursuit.first_indices(rest)), key=lambda fit: fit.loss
            )
            if not new.loss < WORTHWHILE * (1 - size / len(rows)) * pursuit.additive_loss(rest):
                break
            links = _backfitted(pursuit, used.values, [link.index_values for link in [*links, new]])
        if not links:
            return earlier
        rest = used.values - sum(link.values for link in links)
        found = [pursuit.sparse(rest + link.values, link) for link in links]
        polynomial = fit_polynomial(
            data.replaced(data.values - Sum(found).predict(data)),
            warm.terms,
            rounds=2 if effort.explore else 0,
        )
        candidate = Candidate.of(Sum([*found, polynomial]), data)
        warm = replace(warm, indices=[])
        if candidate.score < earlier.candidates[0].score:
            warm = replace(warm, indices=[one.index for one in found], terms=polynomial.terms)
        return Learned([*earlier.candidates, candidate], warm)


def _backfitted(pursuit: Pursuit, values: Array, indices: list[Array]) -> list[Link]:
    """Refine each index in turn on what the others leave, until the error stops falling."""
    links: dict[int, Link] = {}
    for _ in range(MOST_STEPS):
        before = links[len(indices) - 1].loss if links else np.inf
        for k, index in enumerate(indices):
            rest = values - sum(link.values for j, link in links.items() if j != k)
            links[k] = pursuit.refined(rest, links[k].index_values if k in links else index)
        if len(indices) < 2 or links[len(indices) - 1].loss > (1 - 2 * LEAST_GAIN) * before:
            break
    return list(links.values())
