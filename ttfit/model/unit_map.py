"""`Axis.to_unit` for all axes in one compiled call, which is how models are evaluated.

One call of a SciPy distribution costs many times more than a whole model at one point. So the unit
coordinate of an axis that is modelled in normal scores is interpolated, once, by piecewise polynomials.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from ttfit.model.axis import Axis
from ttfit.model.distribution import Distribution
from ttfit.tensor.linalg import Array

TERMS = 14
FIRST_PIECES, MOST_PIECES = 48, 4_096
# A piece is halved until its last Chebyshev coefficients are below ACCURACY. Below NOISE_CEILING, a piece
# that gains nothing from halving shows the rounding errors of SciPy's distribution function, and is kept.
ACCURACY, NOISE_CEILING = 2e-14, 1e-9

_NODES = chebyshev.chebpts1(TERMS)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, TERMS - 1)).T
_TO_POWERS = np.array([np.pad(chebyshev.cheb2poly(row), (0, TERMS))[:TERMS] for row in np.eye(TERMS)])
_NO_SLOPES = np.empty((0, 0))


class UnitMap:
    """Row k of `_axes` is (least, greatest, centre, scale, is logarithmic, first table row, end table row).

    A row of `_tables` is one piece: (left end, half its width, coefficients of powers on [−1, 1]).
    """

    def __init__(self, axes: Sequence[Axis]) -> None:
        tables, rows, count = [np.empty((0, 2 + TERMS))], [], 0
        self._untabulated = {}
        for k, axis in enumerate(axes):
            first = count
            if axis.in_scores:
                if (table := _score_table(axis.distribution)) is None:
                    self._untabulated[k] = axis
                else:
                    tables.append(table)
                    count += len(table)
            rows.append((axis.least, axis.bounds[1], *axis.unit_line, axis.scale == "log", first, count))
        self._axes, self._tables = np.array(rows, dtype=float), np.vstack(tables)

    def __call__(self, coordinates: Array, with_slopes: bool = False) -> tuple[Array, Array, bool]:
        """For points (m, d): the unit coordinates (d, m), du/dx if asked for, and whether all are inside."""
        from ttfit.model.kernels import to_units

        # One memory layout, because numba compiles the loop again for each that it meets.
        coordinates = np.array(coordinates, dtype=float, order="C")
        units = np.empty((len(self._axes), len(coordinates)))
        slopes = np.empty(units.shape) if with_slopes else _NO_SLOPES
        inside = to_units(coordinates, self._axes, self._tables, units, slopes)
        for k, axis in self._untabulated.items():
            units[k] = axis.to_unit(coordinates[:, k])
            if with_slopes:
                slopes[k] = axis.unit_slope(coordinates[:, k])
        return units, slopes, inside


@lru_cache(maxsize=4_096)
def _score_table(distribution: Distribution) -> Array | None:
    """The pieces of the unit coordinate, or None if the distribution is too singular to interpolate."""
    axis = Axis(distribution=distribution, range=distribution.interval)
    breaks = np.unique(axis.from_unit(np.linspace(-1, 1, FIRST_PIECES + 1)))
    lows, highs, earlier_errors = breaks[:-1], breaks[1:], np.full(len(breaks) - 1, np.inf)
    finished = np.empty((0, 2 + TERMS))
    while len(lows):
        halves = (highs - lows) / 2
        if len(finished) + len(lows) > MOST_PIECES or (halves < np.spacing(np.abs(lows))).any():
            return None
        values = axis.to_unit(lows[:, None] + halves[:, None] * (1 + _NODES))
        series = values @ _TO_CHEBYSHEV
        errors = np.abs(series[:, -2:]).max(axis=1)
        # The nodes themselves are rounded, which matters where the values are large beside their spread.
        rounding = 4 * np.spacing(np.abs(lows)) / halves * np.ptp(values, axis=1)
        noisy = (errors < NOISE_CEILING) & (errors > earlier_errors / 2)
        done = (errors < np.minimum(ACCURACY + rounding, NOISE_CEILING)) | noisy
        finished = np.vstack([finished, np.column_stack([lows, halves, series @ _TO_POWERS])[done]])
        middles = (lows + halves)[~done]
        lows, highs = np.r_[lows[~done], middles], np.r_[middles, highs[~done]]
        earlier_errors = np.tile(errors[~done], 2)
    return finished[np.argsort(finished[:, 0])]
