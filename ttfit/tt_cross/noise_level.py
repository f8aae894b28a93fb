"""Estimating the noise in a function's values, so that a cross does not try to interpolate it.

Each estimate can mistake a rough function for noise. On a grid, the least of several is therefore used.
"""

import math
from collections.abc import Sequence

import numpy as np

from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array, rms, svd
from ttfit.tt_cross.checks import Holdout
from ttfit.tt_cross.grid import Tensor
from ttfit.tt_cross.progress import Pass, at_noise

# The median size of a standard normal variable.
NORMAL_MEDIAN = 0.6745
# Evenly spaced values count as rounded only if there are this many; fewer are taken to be true steps.
ROUNDED_LEVELS = 12
# Two spacings of points on a line: any function is smooth at the first; the second spans steps of rounding.
LINE_SPACINGS, LINE_POINTS, LINE_ORDER = (1e-6, 1e-3), 10, 5

# The rows of the blocks that test for noise, in multiples of the rank. The small one often rules noise out.
BLOCK_SIZES, LARGEST_BLOCK = (2, 8), 128


def differences(values: Array, order: int) -> Array:
    """High differences along the last axis, scaled so that white noise keeps its size."""
    return np.diff(values, order) / math.sqrt(math.comb(2 * order, order))


def rounding_noise(values: Array, levels: int = ROUNDED_LEVELS) -> float:
    """The standard deviation of rounding to the values' common step (by Euclid's algorithm), or else zero."""
    offsets, blur = np.unique(values - values.min())[1:], 1e-11 * float(np.abs(values).max())
    if len(offsets) + 1 < levels:
        return 0.0
    step = float(offsets[0])
    while step > blur:
        remainders = np.abs(offsets - step * np.round(offsets / step))
        if remainders.max() <= 1e-3 * step:
            return step / math.sqrt(12)
        step = float(remainders[remainders > 1e-3 * step].min())
    return 0.0


def noise_on_lines(tensor: Tensor, near: Array, rng: np.random.Generator) -> float:
    """The noise from high differences along short lines near the entry `near` (1, d), two at each spacing."""
    grid, through = tensor.grid, np.repeat(near, 2, axis=0)
    offsets = np.outer(LINE_SPACINGS, np.arange(LINE_POINTS))
    lines = np.repeat(through, offsets.size, axis=0)
    origins = grid.shares(through)
    for k in grid.adaptive_axes:
        shares = origins[:, [k]]
        steps = offsets.ravel() * rng.uniform(0.5, 1) + rng.uniform(0, 0.02, (2, 1))
        steps *= np.where(shares > 0.5, -1, 1)
        lines[:, k] = grid.index_at(k, (shares + steps).ravel())
    for line in lines.reshape(2, *offsets.shape, -1).transpose(1, 0, 2, 3):
        values = tensor(line.reshape(-1, len(grid.shape))).reshape(2, -1)
        # Repeated values mean rounding, or a plateau.
        if np.diff(values).all():
            break
    levels = [rms(row) for row in differences(values, LINE_ORDER)]
    # A kink or a jump may cross one line, but noise is on both.
    return min((level for level in levels if math.isfinite(level)), default=0.0)


def roughness(tensor: Tensor, fibers: Sequence[Sequence[Array]], rounding: float) -> float | None:
    """The noise from high differences along the last pass's fibers on a grid; None if all are too short.

    The median is used, since kinks and jumps disturb few differences and noise disturbs most. The level of
    `rounding` is returned if the differences are about that large.
    """
    typical, overall = [], []
    for axis, bundles in enumerate(fibers):
        if tensor.shape[axis] >= 8:
            found = differences(tensor.known_fibers(bundles[-1][:32], axis), min(tensor.shape[axis] // 2, 8))
            if len(found := found[np.isfinite(found)]):
                typical.append(float(np.median(np.abs(found))) / NORMAL_MEDIAN)
                overall.append(rms(found))
    if not typical:
        return None
    return max(float(np.median(typical)), rounding if max(overall) > rounding / 2 else 0.0)


def unfolding_floor(tensor: Tensor, rng: np.random.Generator, size: int) -> float | None:
    """The noise from a small singular value of a random block (up to `size` rows) of the middle unfolding.

    White noise of size σ keeps all singular values of an m × n block above σ(√n − √m). The smallest one is
    not used, because rounding errors can repeat on a few rows. None if the grid or the budget is too small.
    """
    size = min(size, math.isqrt(tensor.meter.left // 4))
    logs = np.cumsum(np.log(tensor.shape))
    bond = int(np.abs(logs - logs[-1] / 2).argmin()) + 1
    indices = tensor.grid.random_indices(rng, 6 * size)
    short, long = sorted(
        (
            rng.permutation(np.unique(half, axis=0))
            for half in (indices * (np.arange(len(logs)) < bond), indices * (np.arange(len(logs)) >= bond))
        ),
        key=len,
    )
    long = long[: 3 * size // 2]
    short = short[: 2 * len(long) // 3]
    if len(short) < 8:
        return None
    block = tensor((short[:, None] + long).reshape(-1, len(logs))).reshape(len(short), -1)
    if np.isnan(block).any():
        return None
    block, exponent = gauge.normalised(block)
    return math.ldexp(svd(block)[1][-len(short) // 6], exponent) / (
        math.sqrt(len(long)) - math.sqrt(len(short))
    )


class GridNoise:
    """The noise of a function on a grid without adaptive axes."""

    def __init__(self, tensor: Tensor, rng: np.random.Generator) -> None:
        self._tensor, self._rng = tensor, rng
        self._floors: list[float | None] = []

    def level(self, fibers: Sequence[Sequence[Array]], checks: Holdout, history: list[Pass]) -> float | None:
        """The least of the upper estimates of the noise; None if there is none."""
        rounding = rounding_noise(checks.values)
        noise = roughness(self._tensor, fibers, rounding)
        if noise is not None and rounding / 2 < noise < 2 * rounding:
            return rounding

        def least() -> float:
            return min((level for level in (noise, *self._floors) if level is not None), default=math.inf)

        # Rough fibers can still have low rank. Testing an unfolding costs far less than another pass.
        while len(self._floors) < len(BLOCK_SIZES) and at_noise(history, checks.spread, least()):
            size = min(BLOCK_SIZES[len(self._floors)] * history[-1].rank, LARGEST_BLOCK)
            self._floors.append(unfolding_floor(self._tensor, self._rng, size))
        return least() if math.isfinite(least()) else None
