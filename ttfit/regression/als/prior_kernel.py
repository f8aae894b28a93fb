"""The prior that a core's entries suggest, compiled because it is learned anew at every solve.

Import this module inside the function that needs it, like `tensor/kernels.py`.
"""

import numpy as np

from ttfit.tensor.kernels import compiled
from ttfit.tensor.linalg import Array


@compiled
def _margins(values: Array) -> Array:
    """Row w has, for each index of way w, the sum over the other two ways."""
    sums = np.zeros((3, max(values.shape)))
    for a, j, b in np.ndindex(values.shape):
        sums[0, a] += values[a, j, b]
        sums[1, j] += values[a, j, b]
        sums[2, b] += values[a, j, b]
    return sums


@compiled
def _total(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


@compiled
def first_prior(squares: Array, unit: Array) -> Array:
    """A weak prior from the current core's squares, wide enough for any entry to become significant."""
    sums, prior = _margins(squares), np.empty(squares.shape)
    total = _total(sums[0]) + 1e-300
    for a, j, b in np.ndindex(squares.shape):
        prior[a, j, b] = (
            squares[a, j, b] + unit[a, j, b] + sums[0, a] / total * (sums[1, j] / total) * sums[2, b]
        )
        if j == 0:
            prior[a, j, b] += np.sqrt(sums[0, a] * sums[2, b])
    return prior


@compiled
def learned_prior(squares: Array, noise: Array, determined: Array, unordered: bool) -> Array:
    """Variances α_a β_j γ_b for estimates with these `squares` and `noise`, taken as independent."""
    shape = squares.shape
    fitted, shares, evidence = np.empty(shape), np.empty(shape), np.empty(shape)
    for entry in np.ndindex(shape):
        fitted[entry] = max(squares[entry] - noise[entry], 0.3 * noise[entry]) * determined[entry]
    sums = _margins(fitted)
    total = _total(sums[0])
    for a, j, b in np.ndindex(shape):
        fitted[a, j, b] = (
            sums[0, a] / total * (1 / shape[1] if unordered else sums[1, j] / total) * sums[2, b]
        )
    for step in range(12):
        way = (1, 0, 2)[step % 3]
        if way != 1 and shape[way] == 1:
            continue
        # MacKay's update. Small groups must beat chance by a wider margin.
        for entry in np.ndindex(shape):
            shares[entry] = fitted[entry] / (fitted[entry] + noise[entry])
            evidence[entry] = shares[entry] * squares[entry] / (fitted[entry] + noise[entry])
        gains, costs, groups = _margins(evidence)[way], _margins(shares)[way], shape[way]
        if unordered and way == 1:
            gains[0], costs[0], groups = _total(gains), _total(costs), 1
        margin = 1 + 1.5 * np.sqrt(groups / fitted.size)
        for entry in np.ndindex(shape):
            group = entry[way] if groups > 1 else 0
            fitted[entry] *= (gains[group] + 1e-30) / (margin * costs[group] + 1e-30)
    # Heavier tails: an entry that stands far above its noise is not held to the pattern.
    for entry in np.ndindex(shape):
        fitted[entry] += 0.2 * max(squares[entry] - 12 * noise[entry], 0) * (determined[entry] > 0.05)
    return fitted
