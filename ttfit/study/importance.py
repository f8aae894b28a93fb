"""Importance weights for points that were drawn from an unknown density."""

import numpy as np

from ttfit.model.domain import Domain
from ttfit.tensor.hashing import row_groups
from ttfit.tensor.linalg import Array
from ttfit.tensor.neighbours import nearest

# Voronoi cells are measured with this many random points.
VOLUME_PROBES = 4_000
# Calibration changes a log weight by at most this much per standard deviation of the statistic.
MOST_TILT = 2.0


def cell_volumes(domain: Domain, points: Array, rng: np.random.Generator) -> Array:
    """The probability of each point's Voronoi cell, times the number of points.

    Repeats of a point share its cell, and no weight is zero.
    """
    probes, units = domain.units(domain.sample(rng, VOLUME_PROBES)).T, domain.units(points).T
    repeats = row_groups(points)
    shares = np.bincount(nearest(probes, units)[1], minlength=len(points)) / VOLUME_PROBES
    shares = (np.bincount(repeats, shares) / np.bincount(repeats))[repeats]
    weights = (shares + 0.1 / VOLUME_PROBES + 0.05 / len(points)) * len(points)
    # In many variables, a probe's nearest point is usually closer to the centre than the probe itself. The
    # cells then give too little weight to the tails, where the errors are largest.
    tailed = [axis.distribution is not None for axis in domain]
    centre = probes[:, tailed].mean(axis=0)
    of_points, of_probes = (((rows[:, tailed] - centre) ** 2).sum(axis=1) for rows in (units, probes))
    return _calibrated(weights, of_points - of_probes.mean())


def _calibrated(weights: Array, statistic: Array) -> Array:
    """The weights times exp(t × statistic), with the t that brings the statistic's weighted mean to zero."""
    if np.ptp(statistic) < 1e-12:
        return weights
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp, softmax

    logs, scores = np.log(weights), statistic / statistic.std()
    tilt = minimize_scalar(lambda t: logsumexp(logs + t * scores), bounds=(-MOST_TILT, MOST_TILT)).x
    return softmax(logs + tilt * scores) * weights.sum()
