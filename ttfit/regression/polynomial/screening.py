"""Which new terms to offer a sparse polynomial.

Every *parent* (a chosen term without one of its variables, or a feature of low degree) is multiplied by every
feature, and the product is correlated with the residual. That is one matrix product.
"""

import math

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.learner import Term
from ttfit.regression.polynomial.significance import thresholds
from ttfit.regression.polynomial.terms import TermRows
from ttfit.tensor.linalg import Array

MOST_VARIABLES = 6
SCREENED_POINTS = 50_000
# With this many terms, exact stepwise regression is so costly that hopeless candidates are removed first.
MANY_TERMS = 300


def promising(data: Data, terms: list[Term], squares: Array, residuals: Array) -> list[Term]:
    """The new terms that correlate most with the residual. `squares` are the z² of `terms`."""
    dimensions = len(data.features)
    used = [0] * dimensions
    for axis, feature in {factor for term in terms for factor in term}:
        used[axis] = max(used[axis], feature)
    spare = 8 if dimensions <= 10 else 4 if dimensions <= 50 else 2
    sizes = [
        f.size if f.unordered else min(top + top // 2 + spare + 1, f.size)
        for f, top in zip(data.features, used)
    ]
    factors = [(axis, feature) for axis, size in enumerate(sizes) for feature in range(1, size)]
    if not factors:
        return []
    low = [((axis, j),) for axis, j in factors if j <= (2 if dimensions <= 50 else 1)]
    relatives = [(*term[:i], *term[i + 1 :]) for term in terms for i in range(len(term) + 1)]
    parents = [term for term in dict.fromkeys([(), *low, *relatives]) if len(term) < MOST_VARIABLES]
    values = TermRows(data, [*parents, *((factor,) for factor in factors)])
    weighted = (data.weights * residuals / math.sqrt(data.loss(residuals))).astype(np.float32)
    # A few thousand points estimate the candidates' norms well enough.
    step = max(min(len(weighted), SCREENED_POINTS) // 4_000, 1)
    weights = (step * data.weights).astype(np.float32)

    def products(part: slice) -> tuple[Array, Array]:
        # Single precision is ample for ranking, and twice as fast.
        rows, columns = np.split(values.at(part).astype(np.float32), [len(parents)])
        lengths = rows[:, ::step] ** 2 @ (columns[:, ::step] ** 2 * weights[part][::step]).T
        return rows @ (columns * weighted[part]).T, lengths

    correlations, lengths = values.summed(products, len(factors), SCREENED_POINTS)
    scores = np.square(correlations, out=correlations)
    scores /= np.maximum(lengths, 1e-30, out=lengths)
    ends = np.cumsum([0, *(size - 1 for size in sizes)]).tolist()
    for row, parent in zip(scores, parents):
        for axis, _ in parent:
            row[ends[axis] : ends[axis + 1]] = 0
    # Simple terms first: chance alone lifts some of the many complex ones.
    ranks = np.subtract(2 * np.log([j for _, j in factors], dtype=np.float32), scores, out=lengths)
    ranks += 1.5 * np.array([len(parent) for parent in parents], dtype=np.float32)[:, None]
    wanted = 60 + 2 * min(dimensions, data.count) + len(terms) // 2
    known = set(terms)
    found: dict[Term, float] = {}
    for flat in _least(ranks, 4 * wanted):
        parent, factor = parents[flat // len(factors)], factors[flat % len(factors)]
        term = tuple(sorted((*parent, factor)))
        if len(found) < wanted and term not in known and all(axis != factor[0] for axis, _ in parent):
            found[term] = scores.flat[flat]
    if found and MANY_TERMS < len(terms) < data.count / 8:
        # With so many values per term, the correlation is nearly the exact gain.
        return [
            term
            for term, threshold in zip(found, thresholds(data, terms, squares, list(found)))
            if found[term] > 0.5 * threshold
        ]
    return list(found)


def _least(matrix: Array, count: int) -> Array:
    """The flat positions of the `count` least entries, in rising order."""
    # They lie in the `count` rows with the least minima, so only those rows are searched.
    rows = np.argsort(matrix.min(axis=1), kind="stable")[:count]
    entries = matrix[rows].ravel()
    least = np.argpartition(entries, min(count, len(entries) - 1))[:count]
    row, column = np.divmod(least[np.argsort(entries[least])], matrix.shape[1])
    return rows[row] * matrix.shape[1] + column
