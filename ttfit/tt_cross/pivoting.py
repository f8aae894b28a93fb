"""Adaptive cross approximation of a matrix M with few rows and far too many columns to evaluate.

Rows and columns are both index vectors of the tensor: an entry takes the axes in `row_axes` from its row and
the others from its column. With pivot rows I and columns J, every column is approximated as C·M[I, column],
where C = M[:, J] M[I, J]⁻¹ is updated by Gaussian elimination. At the end, maxvol exchanges rows until the
entries of C are small.

A whole column costs one evaluation for each row. So random columns are first probed, which means evaluated at
the pivot rows and a few others. Only those with the largest errors are evaluated in full and become pivots.
Nearly every evaluation thus ends up in the model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ttfit.tensor.dense import swap_rows
from ttfit.tensor.linalg import EPSILON, Array

PROBES = 4
# A pivot row of the last pass stays unless another is this many times larger, because changing it makes all
# later bonds evaluate new fibers.
OLD_PIVOT_BONUS = 8.0
# Several columns are evaluated together to fill calls of about this many points, though one may be useless.
BATCH = 400


class Accuracy(NamedTuple):
    """What a pass must achieve, as absolute errors of single entries."""

    tolerance: float  # of this pass
    final: float  # the smallest tolerance that a later pass will have
    peak: float  # the height of a concentrated function, or else zero
    floor: float  # smaller errors are noise

    def scale_factors(self, values: Array, random: bool = False) -> Array:
        """For each column of `values`, the factor that scales it to the peak's height; 1 without a peak.

        In many variables nearly all of a peak's mass lies far below its top, so each column needs relative
        accuracy. Most `random` columns lie far out in the tails, so none is scaled more than the upper
        quartile.
        """
        if not self.peak:
            return np.ones(values.shape[1])
        heights = magnitude(values).max(axis=0)
        least = max(np.quantile(heights, 0.75) if random else 0.0, self.peak * self.floor / self.tolerance)
        return self.peak / np.clip(heights, min(max(least, 1e-250 * self.peak, 1e-300), self.peak), self.peak)


class Pivots(NamedTuple):
    rows: Array  # (r, d)
    columns: Array  # (r, d)
    settled: bool = False  # the tolerance ended their search


class Decomposition(NamedTuple):
    coefficients: Array  # C, (rows, r)
    chosen: Array  # positions of the pivots among the rows
    columns: Array
    capped: bool  # the rank limit ended the search, not the tolerance


def pool_size(rank: int) -> int:
    """How many random columns are probed before this rank is accepted as sufficient."""
    return 7 + 2 * rank


class Skeleton:
    """The pivot `rows` and the `coefficients` C so far. In pivoting, each row is multiplied by its bonus."""

    def __init__(self, bonuses: Array) -> None:
        self._bonuses = bonuses[:, None]
        self.coefficients = np.zeros((len(bonuses), 0))
        self.rows: list[int] = []

    def eliminate(self, values: Array, tolerance: float, most: int) -> list[int]:
        """Take pivots from whole columns, the largest first. Returns the columns that gave one."""
        floors = np.maximum(tolerance, 32 * EPSILON * magnitude(values).max(axis=0))
        residual, taken = values - self.coefficients @ values[self.rows], []
        for _ in range(min(values.shape[1], most - len(self.rows))):
            sizes = magnitude(residual)
            sizes *= (sizes > floors) * self._bonuses
            row, column = divmod(int(sizes.argmax()), values.shape[1])
            if sizes[row, column] == 0:
                break
            new = residual[:, column, None] / residual[row, column]
            self.coefficients = np.concatenate(
                [self.coefficients - new * self.coefficients[row], new], axis=1
            )
            self.rows.append(row)
            taken.append(column)
            residual -= new * residual[row]
            residual[:, column] = 0
        return taken


class Elimination:
    """The search for one bond's pivots, starting from the `known` ones. `weights` scale each row's error."""

    def __init__(
        self, entries: Callable[[Array], Array], rows: Array, row_axes: Array, weights: Array, known: Pivots
    ) -> None:
        self._entries, self._rows, self._row_axes, self._weights = entries, rows, row_axes, weights
        self._known = known
        bonuses = np.ones(len(rows))
        if wanted := {row.tobytes() for row in known.rows[:, row_axes]}:
            bonuses[[row.tobytes() in wanted for row in rows[:, row_axes]]] = OLD_PIVOT_BONUS
        self._skeleton = Skeleton(bonuses)
        self._columns: list[Array] = []

    def _at(self, rows: Array, columns: Array) -> Array:
        """Weighted entries at rows (by position) and columns, broadcast against each other."""
        points = np.where(self._row_axes, self._rows[rows], columns)
        values = self._entries(points.reshape(-1, points.shape[-1]))
        return values.reshape(points.shape[:-1]) * self._weights[rows]

    def run(self, likely: Array, pool: Array, probes: Array, accuracy: Accuracy, most: int) -> Decomposition:
        """Eliminate the known and the `likely` columns, then those of the `pool` where probes find an error.

        `probes` (pool, PROBES) holds uniform numbers that choose the rows at which each pool column is
        tested. More of the pool is probed as the rank grows, and all of it at the rank `most`.
        """
        self._accuracy, tolerance = accuracy, accuracy.tolerance
        self._eliminate(np.concatenate([self._known.columns, likely]), tolerance, most)
        self._search(pool, self._probed_rows(probes), tolerance, most)
        if not self._columns:
            return Decomposition(np.eye(len(self._rows), 1), np.zeros(1, int), pool[:1], False)
        self._repair(pool)
        bound = 2 * OLD_PIVOT_BONUS if len(self._known.rows) else 1.05
        coefficients, chosen = swap_rows(self._skeleton.coefficients, np.array(self._skeleton.rows), bound)
        coefficients *= self._weights[chosen] / self._weights[:, None]
        capped = len(chosen) == most < len(self._rows)
        return Decomposition(coefficients, chosen, np.array(self._columns), capped)

    def _probed_rows(self, probes: Array) -> Array:
        """Rows chosen by consistent hashing, so that most probes stay cached when the set of rows changes."""
        places = self._rows @ np.sqrt(np.arange(len(self._row_axes)) + np.pi) % 1
        ranking = np.argsort(places)
        return ranking[np.searchsorted(places[ranking], probes) % len(places)]

    def _eliminate(self, columns: Array, tolerance: float, most: int) -> None:
        if len(columns):
            values = self._at(np.arange(len(self._rows))[:, None], columns[None])
            values *= self._accuracy.scale_factors(values)
            self._columns += list(columns[self._skeleton.eliminate(values, tolerance, most)])

    def _search(self, pool: Array, probe_rows: Array, tolerance: float, most: int) -> None:
        """Probe the pool and eliminate its worst columns, until the errors are within the tolerance."""
        tried, skeleton = np.zeros(len(pool), dtype=bool), self._skeleton
        while (rank := len(skeleton.rows)) < most:
            count = len(pool) - pool_size(most) + pool_size(rank)
            rows = np.empty((count, PROBES + rank), dtype=int)
            rows[:, :PROBES], rows[:, PROBES:] = probe_rows[:count], skeleton.rows
            values = self._at(rows, pool[:count, None])
            values *= self._accuracy.scale_factors(values.T, random=True)[:, None]
            predicted = np.einsum("cpr,cr->cp", skeleton.coefficients[rows[:, :PROBES]], values[:, PROBES:])
            errors = magnitude(values[:, :PROBES] - predicted).max(axis=1)
            errors *= errors > 64 * EPSILON * magnitude(values).max(axis=1)
            failing = np.flatnonzero((errors > tolerance) & ~tried[:count])
            # A small mean error excuses a few failed probes, but not at hints, which lead the pool.
            suspected = len(failing) and failing[0] < len(pool) - pool_size(most)
            if not len(failing) or (errors[~tried[:count]].mean() <= tolerance / 2 and not suspected):
                return
            # The more pivots this search has found, the more are likely to follow.
            block = min(1 + int(tried.sum()) // 3, most - rank, max(BATCH // len(self._rows), rank // 16, 1))
            worst = failing[np.argsort(-errors[failing])[:block]]
            tried[worst] = True
            self._eliminate(pool[worst], tolerance / 2, most)

    def _repair(self, pool: Array) -> None:
        """Rows with a failed entry get their coefficients by least squares on other columns."""
        skeleton = self._skeleton
        broken = np.flatnonzero(~np.isfinite(skeleton.coefficients).all(axis=1))
        if not len(broken):
            return
        columns = np.vstack([self._columns, pool[: pool_size(len(skeleton.rows))]])
        pivots = self._at(np.array(skeleton.rows)[None], columns[:, None])
        complete = np.isfinite(pivots).all(axis=1)
        values = self._at(broken[:, None], columns[None, complete])
        skeleton.coefficients[broken] = fit_rows(pivots[complete], values)


def fit_rows(design: Array, values: Array) -> Array:
    """Least-squares coefficients for each row of values, on its finite entries alone."""
    return np.array([np.linalg.lstsq(design[np.isfinite(row)], row[np.isfinite(row)])[0] for row in values])


def magnitude(values: Array) -> Array:
    """Absolute values, with zero for failed entries."""
    return np.fmax(np.abs(values), 0.0)
