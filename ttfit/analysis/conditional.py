"""Sobol indices of inputs with a Gaussian copula, by redrawing some inputs conditionally on the others.

If two points share the variables S and are otherwise independent, half the mean square difference of their
values is the variance that S leaves unexplained (Kucherenko, Tarantola and Annoni, 2012).
"""

from itertools import combinations

import numpy as np

from ttfit.model.model import Model
from ttfit.model.normal_space import even_normals
from ttfit.model.outputs import Outputs
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks

# Pairs of points, and how many are evaluated at once.
POINTS, AT_ONCE = 2**13, 2**10
# Second-order indices are estimated only among this many variables, those with the largest total indices.
MOST_PAIRED = 6


def conditional_indices(model: Model | Outputs) -> tuple[Array, Array, Array]:
    """First-order (q, d), total (q, d) and pair (q, d, d) indices of the q real outputs."""
    axes, size = model.axes, len(model.axes)
    assert axes.copula is not None
    correlation = axes.copula @ axes.copula.T
    first, second = (half @ axes.copula.T for half in np.split(even_normals(POINTS, 2 * size), 2, axis=1))

    def values_at(scores: Array) -> Array:
        points = np.stack([axis.at_scores(column) for axis, column in zip(axes, scores.T)], axis=1)
        return np.vstack(
            [model.evaluate(points[part]).reshape(AT_ONCE, -1) for part in chunks(POINTS, AT_ONCE)]
        )

    values, others = values_at(first), values_at(second)
    whole = np.mean((values - others) ** 2, axis=0)
    whole[whole <= 1e-28 * np.mean(values**2, axis=0)] = np.inf  # a constant has indices of zero

    def shares(shared: list[int]) -> tuple[Array, Array]:
        """The shares that these variables explain and leave. Each estimator is most accurate near zero."""
        pull = np.linalg.solve(correlation[np.ix_(shared, shared)], correlation[shared])
        mixed = values_at(second + (first - second)[:, shared] @ pull)
        explained = 2 * np.mean((values - values.mean(axis=0)) * (mixed - others), axis=0)
        return np.clip(explained / whole, 0, 1), np.minimum(np.mean((values - mixed) ** 2, axis=0) / whole, 1)

    alone = np.array([shares([k])[0] for k in range(size)]).T
    total = np.array([shares([j for j in range(size) if j != k])[1] for k in range(size)]).T
    pairs = np.zeros((len(whole), size, size))
    for j, k in combinations(np.argsort(-np.fmax.reduce(total))[:MOST_PAIRED], 2):
        pairs[:, j, k] = pairs[:, k, j] = np.maximum(shares([j, k])[0] - alone[:, j] - alone[:, k], 0)
    return alone, total, pairs
