"""The compiled loop of importance sampling from a train. The notes in `tensor/kernels.py` hold here too."""

import numpy as np

from ttfit.tensor.kernels import BLOCK, compiled, uint64
from ttfit.tensor.linalg import Array

# Points are drawn from four powers of the squared model: 0 is uniform, 1/4 stresses the tails, 1/2 suits the
# integral and 1 the root mean square.
POWERS = 4
# Rows are multiplied by the core in blocks whose products have about this many entries.
CACHED_ENTRIES = 2**15


@compiled
def draw_cells(
    state: Array, core: Array, widths: Array, uniform: Array, first: int
) -> tuple[Array, Array, Array]:
    """For each row of `state` (m, r): a cell of the core (r, r', n), its densities, and the next state.

    Row i is drawn from power number (first + i) modulo POWERS, by inverting its distribution at `uniform[i]`.
    The densities (POWERS, m) are those under each power.
    """
    next_state = np.empty((len(state), core.shape[1]))
    size = uint64(len(widths))
    picks, densities = np.empty(len(state), np.int64), np.empty((POWERS, len(state)))
    heights, totals = np.empty((POWERS, len(widths))), np.empty(POWERS)
    matrix = core.reshape(len(core), -1)
    block = max(min(CACHED_ENTRIES // matrix.shape[1], BLOCK), 16)
    opened = np.empty((min(block, len(state)), matrix.shape[1]))
    for i in range(len(state)):
        if i % block == 0:
            np.dot(state[i : i + block], matrix, opened[: min(block, len(state) - i)])
        row = opened[i % block]
        for j in range(size):
            heights[3, j] = 0.0
        for b in range(uint64(core.shape[1])):
            for j in range(size):
                heights[3, j] += row[b * size + j] ** 2
        for j in range(size):
            square = heights[3, j] / widths[j] + 1e-300
            root = np.sqrt(square)
            heights[0, j], heights[1, j], heights[2, j], heights[3, j] = 1.0, np.sqrt(root), root, square
        for power in range(POWERS):
            total = 0.0
            for j in range(size):
                total += heights[power, j] * widths[j]
            totals[power] = total
        own, pick = (first + i) % POWERS, 0
        left = uniform[i] * totals[own] - heights[own, 0] * widths[0]
        while left > 0 and pick + 1 < len(widths):
            pick += 1
            left -= heights[own, pick] * widths[pick]
        picks[i] = pick
        for power in range(POWERS):
            densities[power, i] = heights[power, pick] / totals[power]
        for b in range(core.shape[1]):
            next_state[i, b] = row[b * len(widths) + pick]
    return picks, densities, next_state
