"""Whether a table's rows fill their box, and whether its columns depend on each other."""

import math
from dataclasses import replace

import numpy as np

from ttfit.model.domain import Domain
from ttfit.model.support import Rows
from ttfit.regression.observations import Observations
from ttfit.tensor.hashing import distinct_rows
from ttfit.tensor.linalg import Array
from ttfit.tensor.neighbours import nearest

# A model keeps at most this many rows, and distances are sampled at this many points.
MOST_ROWS, PROBES = 4_096, 500
# Rows fill a region if at most this share of it is far from all of them, as happens even to uniform rows.
EMPTY_SHARE = 0.05
# A constraint such as "shares sum to 100" is given a tolerance of at least this many standard deviations.
THINNEST = 0.02


def measured_rows(domain: Domain, observations: Observations, rng: np.random.Generator) -> Rows | None:
    """The rows as a support, unless they fill their box. They must be in random order."""
    head = observations[: 10 * MOST_ROWS]
    distinct = head[distinct_rows(head.points)[:MOST_ROWS]]
    points, groups = distinct.points, distinct.groups
    if len(np.unique(groups)) < 2:
        return None
    metric, thin = _metric(domain.units(points)[[not axis.categorical for axis in domain]], len(set(groups)))
    rows = Rows(domain, points, metric, 1.0, thin)
    places = rows.places(points)
    median, far = np.quantile(nearest(places[:PROBES], places, (groups[:PROBES], groups))[0], [0.5, 0.9])
    # The radius exceeds nearly all distances from a held-out row to the nearest fitted one.
    rows = replace(rows, radius=float(1.2 * far + 2 * (far - median)) or 1.0)

    def leave_empty(probes: Array) -> bool:
        return bool(np.mean(rows.remoteness(probes) > 1) > EMPTY_SHARE)

    shuffled = np.take_along_axis(points, rng.integers(len(points), size=(PROBES, len(domain))), axis=0)
    if thin or leave_empty(shuffled):
        return replace(rows, dependent=True)
    return rows if leave_empty(domain.sample(rng, PROBES)) else None


def _metric(units: Array, independent: int) -> tuple[Array, bool]:
    """A matrix that standardises columns and stretches directions of low variance, and whether any exist."""
    deviations = units.std(axis=1)
    scaled = (units.T - units.mean(axis=1)) / (deviations := np.where(deviations > 1e-12, deviations, np.inf))
    variances, directions = np.linalg.eigh(scaled.T @ scaled / len(scaled) + np.diag(np.isinf(deviations)))
    # By Marchenko and Pastur's law, independent columns have no direction thinner than this.
    least = max(1 - 1.3 * math.sqrt((len(units) + 3) / independent), 0) ** 2 / 2
    thin = variances < least - 1e-12
    widths = np.where(thin, np.sqrt(np.maximum(variances, THINNEST**2)), 1.0)
    return directions / widths / deviations[:, None], bool(thin.any())
