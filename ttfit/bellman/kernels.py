"""The compiled loop that applies Bellman's operator on a grid."""

import numpy as np

from ttfit.tensor.kernels import compiled
from ttfit.tensor.linalg import Array


@compiled
def grid_sweep(
    places: Array,
    costs: Array,
    weights: Array,
    shape: Array,
    source: Array,
    values: Array,
    choices: Array,
    backwards: bool,
) -> float:
    """values[node] = min over a of costs[node, a] + Σ_w weights[w]·source(places[node, a, w]).

    A place is a fractional index along each axis, where `source` is interpolated linearly. If `source` is
    `values`, this is a Gauss–Seidel sweep. Returns the mean absolute change.
    """
    count, actions, _, d = places.shape
    strides, corners = np.ones(d, np.int64), np.zeros(2**d, np.int64)
    for k in range(d - 2, -1, -1):
        strides[k] = strides[k + 1] * shape[k + 1]
    for corner in range(2**d):
        for k in range(d):
            corners[corner] += strides[k] * ((corner >> k) & 1)
    shares, cell, change = np.empty(d), np.empty(2**d), 0.0
    for turn in range(count):
        node = count - 1 - turn if backwards else turn
        best, choice = np.inf, 0
        for action in range(actions):
            total = costs[node, action]
            for w in range(len(weights)):
                base = 0
                for k in range(d):
                    index = min(int(places[node, action, w, k]), shape[k] - 2)
                    shares[k] = places[node, action, w, k] - index
                    base += index * strides[k]
                for corner in range(np.uint64(len(cell))):
                    cell[corner] = source[np.uint64(base + corners[corner])]
                for k in range(d - 1, -1, -1):
                    half, share = np.uint64(1 << k), shares[k]
                    for corner in range(half):
                        cell[corner] += share * (cell[corner + half] - cell[corner])
                total += weights[w] * cell[0]
            if total < best:
                best, choice = total, action
        change += abs(best - values[node])
        values[node], choices[node] = best, choice
    return change / count
