"""Searching for peaks that random points miss, by coordinate ascent."""

from collections.abc import Callable

import numpy as np

from ttfit.tensor.linalg import Array
from ttfit.tensor.train import along
from ttfit.tt_cross.grid import Grid, Tensor
from ttfit.tt_cross.pivoting import magnitude

# A move tries this many stratified positions on a whole axis, and local steps of three lengths each way.
ANYWHERE = 4
STEPS = np.array([-1, -1 / 3, -1 / 9, 1 / 9, 1 / 3, 1])
MOST_SWEEPS = 12
# A climb ends when a sweep raises the logarithm of the height by less.
LEAST_GAIN = 0.1


def sweep_cost(grid: Grid) -> int:
    """The evaluations of one ascent's sweep over all axes."""
    return len(grid.shape) * (ANYWHERE + len(STEPS))


def climb(
    log_height: Callable[[Array], Array], grid: Grid, starts: Array, rng: np.random.Generator, allowance: int
) -> tuple[Array, Array]:
    """Coordinate ascent from several entries at once, within `allowance` evaluations.

    Returns the entries reached and their log heights.
    """
    points, heights = starts.copy(), log_height(starts)
    reach, climbing = np.full(points.shape, 0.25), np.arange(len(points))
    for _ in range(MOST_SWEEPS):
        climbing = climbing[: allowance // sweep_cost(grid)]
        if not len(climbing):
            break
        allowance -= len(climbing) * sweep_cost(grid)
        before, rows, shares = heights[climbing], np.arange(len(climbing)), grid.shares(points[climbing])
        for k in range(points.shape[1]):
            anywhere = (np.arange(ANYWHERE) + rng.random((len(rows), ANYWHERE))) / ANYWHERE
            places = np.clip(np.hstack([anywhere, shares[:, [k]] + reach[climbing, k, None] * STEPS]), 0, 1)
            trials = along(points[climbing], k, np.zeros(places.shape[1], np.int64))
            trials[:, k] = grid.index_at(k, places.ravel())
            found = log_height(trials).reshape(places.shape)
            best = found.argmax(axis=1)
            better = found[rows, best] > heights[climbing]
            moved = np.where(better, np.abs(places[rows, best] - shares[:, k]), 0)
            reach[climbing, k] = np.maximum(1.5 * moved, reach[climbing, k] / 9)
            points[climbing[better], k] = trials[:, k].reshape(places.shape)[rows, best][better]
            heights[climbing[better]] = found[rows, best][better]
        climbing = climbing[heights[climbing] > before + LEAST_GAIN]
    return points, heights


def log_magnitude(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(magnitude(values))


def other_value(tensor: Tensor, usual: float, rng: np.random.Generator, count: int) -> Array:
    """An entry (1, d) whose value differs from `usual`, from ever larger samples; empty if none is found."""
    for attempt in range(8 if usual == 0 else 2):
        size = min(count << attempt, tensor.meter.left // 2)
        if not size:
            break
        # A third lie near the diagonal and a third at corners, where hinges and indicators are often nonzero.
        shares = rng.random((size, len(tensor.shape)))
        shares[::3] += (rng.random((len(shares[::3]), 1)) - shares[::3]) * 0.97
        shares[1::3] = shares[1::3] > rng.random((len(shares[1::3]), 1))
        indices = tensor.grid.indices_at(shares)
        if (distances := magnitude(tensor(indices) - usual)).any():
            return indices[[distances.argmax()]]
    return np.empty((0, len(tensor.shape)), dtype=np.int64)
