"""Which values lie far from the rest, by chance rather than because of where they are.

The shape of the function is fitted without them. Whether they then count towards its mean is the user's
choice, because no sample can tell a glitch from a rare real outcome.
"""

import numpy as np
from scipy.special import chdtrc

from ttfit.regression.data import Data
from ttfit.regression.learner import Surrogate
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks

# In standard deviations of the other residuals. Gaussian noise passes it once in two million values.
LEAST_CUTOFF = 5.0
# If more than this share of the values are far off, they are a second population and not outliers.
MOST_SHARE = 0.2
# A range of residual sizes counts as a gap if it holds at most this many residuals per residual beyond it.
GAP = 0.4
# With fewer suspected outliers than this, the tests for clustering have no power.
LEAST_TO_JUDGE = 8
# The significance level of the tests for clustering, and the value of Kuiper's statistic at that level.
CHANCE, CROWDED = 0.002, 2.3
# A model with FLEXIBLE degrees of freedom per value has large errors at any value that it leaves out. An
# outlier must then also be off by NOTABLE times the standard deviation of the values.
FLEXIBLE, NOTABLE = 0.2, 0.1


def robust_scores(residuals: Array) -> Array:
    """Their sizes in standard deviations, estimated from the upper quartile since the median may be zero."""
    sizes = np.abs(residuals)
    return sizes / max(float(np.quantile(sizes, 0.75)) / 1.15, 1e-13)


def find_outliers(residuals: Array, data: Data, fitted: Surrogate) -> Array:
    """A mask of the outliers, from residuals (m,) of values of about one."""
    sizes, scores = np.abs(residuals), robust_scores(residuals)
    for number, cutoff in enumerate(_cutoffs(scores)):
        far = _unexplained(scores > cutoff, sizes, data, fitted)
        # The residuals beyond a lower cutoff were clustered. If few exceed this one, the tests cannot tell
        # whether they belong to that cluster.
        if number and far.sum() < LEAST_TO_JUDGE:
            break
        if not _clustered(far, data.units):
            return far
    return np.zeros(len(sizes), dtype=bool)


def _unexplained(far: Array, sizes: Array, data: Data, fitted: Surrogate) -> Array:
    """Those of the far residuals that the model cannot have caused."""
    # Where the model is unsure, as in a corner, the fault may be its own.
    far[far] = sizes[far] > LEAST_CUTOFF * np.sqrt(fitted.variance(data.rows(far)))
    if fitted.dof > FLEXIBLE * len(far):
        far &= sizes > NOTABLE * np.std(data.values[~far])
    for features, column in zip(data.features, data.units):
        if features.unordered:
            # A value counts as an outlier only if most others in its category agree with the model.
            categories = np.unique(column, return_inverse=True)[1]
            far &= np.bincount(categories, ~far)[categories] > 2 * np.bincount(categories, far)[categories]
    return far


def _cutoffs(scores: Array) -> Array:
    """The rising cutoffs with a gap below them. A model's own errors have heavy tails too, but no gap."""
    ordered, cutoffs = np.sort(scores), LEAST_CUTOFF * 1.4 ** np.arange(100)
    beyond, near, wide = (
        len(ordered) - np.searchsorted(ordered, cutoffs * s, "right") for s in (1, 0.6, 0.25)
    )
    near[0] -= int(0.004 * len(scores))  # the tail of Gaussian noise reaches into the first gap
    gaps = (near - beyond <= GAP * beyond - 2) | (wide - beyond <= GAP * beyond)
    found = np.flatnonzero(gaps & (beyond > 0) & (beyond <= MOST_SHARE * len(scores)))
    return cutoffs[found[np.diff(beyond[found], prepend=-1) != 0]]


def _clustered(suspect: Array, units: Array) -> bool:
    """Whether the suspected outliers lie together. If so, they are a feature of the function."""
    rows = np.flatnonzero(suspect)[:200]
    if len(rows) < 2:
        return False
    # A real feature with many points is highly significant, so with many the level can be stricter.
    few = len(rows) < 2 * LEAST_TO_JUDGE
    # A few points in one corner show only in the mean of their coordinates.
    varying = units[units.std(axis=1) > 0]
    offsets = (varying[:, rows].mean(axis=1) - varying.mean(axis=1)) / varying.std(axis=1)
    if chdtrc(len(offsets), len(rows) * offsets @ offsets) < (CHANCE if few else CHANCE**2):
        return True
    others = np.union1d(rows, np.arange(min(len(suspect), 20_000)))
    distances = (units[:, others] ** 2).sum(axis=0) - 2 * units[:, rows].T @ units[:, others]
    distances[np.arange(len(rows)), np.searchsorted(others, rows)] = np.inf
    neighbours = suspect[others][distances.argmin(axis=1)].sum()
    if neighbours > max(2.5, len(rows) * (0.15 + 2 * suspect[others].mean())):
        return True
    # In many variables nearest neighbours mean little, but a feature's points still cluster along some axis.
    return any(
        _crowding(suspect, units[part]).max() > CROWDED + (0 if few else 0.4)
        for part in chunks(len(units), max(2**16 // len(suspect), 1))
    )


def _crowding(suspect: Array, units: Array) -> Array:
    """For each axis, Kuiper's statistic of how far the suspects' distribution differs from that of all."""
    ordered = np.argsort(units, axis=1)
    surplus = np.cumsum(suspect[ordered] / suspect.sum() - 1 / len(suspect), axis=1)
    # Equal coordinates count at once. The sum ends at zero, so a zero in their place changes no range.
    surplus *= np.diff(np.take_along_axis(units, ordered, axis=1), append=np.inf) > 0
    return np.ptp(surplus, axis=1) * (np.sqrt(suspect.sum()) + 0.2)
