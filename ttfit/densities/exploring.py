"""Finding where a density's mass lies, before anything is fitted.

Sequential Monte Carlo moves uniform points towards the density p through the tempered densities pᵝ, with β
rising from 0 to 1 (Del Moral, Doucet and Jasra, "Sequential Monte Carlo samplers", 2006). It can lose a
narrow mode on the way, so coordinate ascent from well separated points searches for modes as well.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ttfit.errors import TTFitError
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.ordering import order_from_terms
from ttfit.tt_cross.grid import Grid
from ttfit.tt_cross.peaks import climb, sweep_cost
from ttfit.tt_cross.survey import Focus

LogDensity = Callable[[Array], Array]
"""From coordinates to logarithms of a density under the axes' measures; −inf where there is none."""

# Each β is the highest at which the weights keep this effective share. MOVES Metropolis steps follow it.
KEPT_SHARE, MOVES = 0.5, 4
# Tempering takes about this many values of β, times the square root of the number of variables.
POWERS = 4
CLIMBS_SHARE, SWEEPS_A_CLIMB, MOST_COMPARED = 0.4, 5, 1_500
# The box extends beyond the points by this share of their range: to about 6 standard deviations, if normal.
MARGIN = 0.6
# For `Cloud.capped`: the bounds lie HEADROOM above the known logarithms, and are WIDER times as wide.
HEADROOM, WIDER = 1.5, 1.2
# For `Cloud.capped`: the model is also evaluated this share of the way to the mode, where it is more
# reliable.
INWARDS = 0.4
ORDER_POINTS, MOST_ORDERED = 12, 50
# Two points are separated by a valley if the logarithm midway is this much lower than at both.
VALLEY = 2.0


class Cloud(NamedTuple):
    """Points (m, d) that roughly follow the density, and its logarithm there. The first `modes` are modes."""

    points: Array
    logs: Array
    modes: int = 0

    def box(self, axes: Domain) -> Domain:
        """The axes, with the continuous ones cut down to where the mass is."""
        narrowed = list(axes)
        for k, axis in enumerate(axes):
            if axis.continuous:
                units = axis.to_unit(self.points[:, k])
                margin = max(MARGIN * np.ptp(units), 1e-9) * np.array([-1, 1])
                ends = np.array([units.min(), units.max()]) + margin
                inside = np.abs(ends) < 1 - margin[1] / 10
                narrowed[k] = replace(
                    axis, periodic=False, range=np.where(inside, axis.from_unit(ends), axis.bounds).tolist()
                )
        return Domain(narrowed)

    def focus(self, box: Domain) -> Focus:
        """These points as a smooth distribution, with pivot weights like the root of a normal density."""
        units = box.units(self.points)
        centres, widths = units.mean(axis=1), units.std(axis=1) + 1e-12

        def sample(rng: np.random.Generator, count: int) -> Array:
            own, first, second = rng.integers(len(self.points), size=(3, count))
            moved, points = units[:, own] + (units[:, first] - units[:, second]) / 3, self.points[own]
            for k, axis in enumerate(box):
                if axis.continuous:
                    points[:, k] = axis.from_unit(1 - np.abs((moved[k] + 1) % 4 - 2))  # reflected at the ends
            return points

        def weight(k: int, coordinates: Array) -> Array:
            scores = (box[k].to_unit(coordinates) - centres[k]) / widths[k] * box[k].continuous
            return np.exp((box[k].continuous - np.minimum(scores**2, 25)) / 4)

        return Focus(sample, weight)

    def radius(self, box: Domain) -> Callable[[Array], Array]:
        """The Mahalanobis distance from the points' mean, as a function of points."""
        units = box.units(self.points)
        covariance = np.atleast_2d(np.cov(units))
        root = np.linalg.cholesky(covariance + np.diag(1e-6 * np.diag(covariance) + 1e-24))
        whitening, centre = np.linalg.inv(root), units.mean(axis=1, keepdims=True)
        return lambda points: np.linalg.norm(whitening @ (box.units(points) - centre), axis=0)

    def capped(self, model: Model, points: Array, logs: Array) -> LogDensity:
        """The model of the logarithm, bounded above so that extrapolation cannot create a false mode.

        There are two bounds, both with a margin over the cloud and over the known `logs` at `points`. One is
        a decreasing function of the Mahalanobis radius. The other takes the model's drop below the top at a
        point nearer the mode, and demands a multiple of that drop.
        """
        radius, known, top = self.radius(model.axes), np.isfinite(logs), self.logs.max() + HEADROOM
        radii, logs = radius(np.vstack([self.points, points[known]])), np.r_[self.logs, logs[known]]
        inwards = np.argsort(-radii)
        records = inwards[logs[inwards] >= np.maximum.accumulate(logs[inwards])][::-1]
        peak, pull = (
            self.points[self.logs.argmax()],
            INWARDS * np.array([axis.continuous for axis in model.axes]),
        )

        def fall(at: Array) -> Array:
            return np.maximum(top - HEADROOM - model.evaluate(at + pull * (peak - at)), 0)

        multiple = (
            min(1 / max(np.max(fall(self.points) / (top - self.logs)), 1e-9), 1 / (1 - INWARDS) ** 2) / WIDER
        )

        def log_density(at: Array) -> Array:
            by_radius = HEADROOM + np.interp(radius(at) / WIDER, radii[records], logs[records])
            return np.minimum(model.evaluate(at), np.minimum(by_radius, top - multiple * fall(at)))

        return log_density

    def order(self, log_density: LogDensity, current: Sequence[int], rng: np.random.Generator) -> list[int]:
        """An order of the variables that keeps close those with large mixed differences of the logarithm."""
        pairs = np.array(list(combinations(range(len(current)), 2)))
        if not 3 <= len(current) <= MOST_ORDERED:
            return list(current)
        own, other = self.points[rng.integers(len(self.points), size=(2, ORDER_POINTS, 1))]
        first, second = np.eye(len(current), dtype=bool)[pairs.T]

        def moved(axes: Array) -> Array:
            return log_density(np.where(axes, other, own).reshape(-1, len(current))).reshape(ORDER_POINTS, -1)

        mixed = moved(first | second) - moved(first) - moved(second) + log_density(own[:, 0])[:, None]
        # 0.05 is about the relative error that the square root may have.
        scores = np.sqrt(np.mean(mixed**2, axis=0)) / 0.05
        return order_from_terms([[(i, 1), (j, 1)] for i, j in pairs], scores, list(current))

    def pivots(self, axes: Domain, count: int) -> Array:
        """Well separated points of high density: the highest, and then each time the farthest from those."""
        high = (self.logs >= np.median(self.logs)) | (np.arange(len(self.logs)) < self.modes)
        units = axes.units(self.points[high]).T
        units /= units.std(axis=0) + 1e-12
        taken, distances = [int(self.logs[high].argmax())], np.full(len(units), np.inf)
        while len(taken) < count:
            distances = np.minimum(distances, ((units - units[taken[-1]]) ** 2).sum(axis=1))
            taken.append(int(distances.argmax()))
        return self.points[high][list(dict.fromkeys(taken))]

    def joined(self, points: Array, logs: Array, log_weights: Array, rng: np.random.Generator) -> "Cloud":
        """The cloud with importance-weighted draws added, resampled to their effective number."""
        chosen = resampled(log_weights, math.ceil(len(points) * effective_share(log_weights)), rng)
        return Cloud(np.vstack([self.points, points[chosen]]), np.r_[self.logs, logs[chosen]], self.modes)

    def has_valleys(
        self, log_density: LogDensity, axes: Domain, rng: np.random.Generator, count: int
    ) -> bool:
        """Whether the density falls deeply between some of its points, as it never does if log-concave."""
        first, second = rng.integers(len(self.points), size=(2, count))
        first[: self.modes] = np.arange(self.modes)[:count]
        valleys = self._valleys(second, self.points[first], self.logs[first], log_density, axes)
        return bool(valleys.mean() > 0.03 or valleys[: self.modes].any())

    def separated(self, points: Array, logs: Array, log_density: LogDensity, axes: Domain) -> Array:
        """For each of `points`, whether a valley or a discrete value parts it from the nearest draw."""
        units = axes.units(self.points).T
        widths = units.std(axis=0) + 1e-12
        nearest = cdist(axes.units(points).T / widths, units / widths).argmin(axis=1)
        differs = (points != self.points[nearest])[:, [not axis.continuous for axis in axes]].any(axis=1)
        return differs | self._valleys(nearest, points, logs, log_density, axes)

    def _valleys(
        self, own: Array, points: Array, logs: Array, log_density: LogDensity, axes: Domain
    ) -> Array:
        """Whether a valley lies between each of `points` and the cloud's point with its index in `own`."""
        middles = np.where([axis.continuous for axis in axes], (points + self.points[own]) / 2, points)
        return np.minimum(logs, self.logs[own]) - log_density(middles) > VALLEY


def effective_share(log_weights: Array) -> float:
    """Kish's effective sample size of importance weights, over their number."""
    if not np.isfinite(log_weights).any():
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / np.mean(weights**2))


def resampled(log_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """The indices of `count` points, by systematic resampling."""
    totals = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(totals, (np.arange(count) + rng.random()) / count * totals[-1])


def explore(
    log_density: LogDensity, axes: Domain, pivots: Array, rng: np.random.Generator, allowance: int
) -> Cloud:
    """A cloud from at most `allowance` evaluations, plus those at `pivots`, which are known to hold mass."""
    grid = Grid(axes, adaptive=True)
    climbing = int(CLIMBS_SHARE * allowance)
    count = max((allowance - climbing) // round(MOVES * POWERS * math.sqrt(len(axes)) + 4), 8)
    starts = np.vstack([grid.indices(pivots), grid.random_indices(rng, 4 * count)])
    logs = log_density(grid.coordinates(starts))
    if not np.isfinite(logs).any():
        raise TTFitError(
            f"the density was zero or failed at all of {len(logs):,} random points;"
            " narrow the axes, or give pivots"
        )
    climbers = min(max(climbing // (SWEEPS_A_CLIMB * sweep_cost(grid)), 1), int(np.isfinite(logs).sum()))
    chosen = np.unique(np.r_[: len(pivots), _far_from_better(grid.shares(starts), logs)[:climbers]])
    modes, heights = climb(
        lambda at: log_density(grid.coordinates(at)), grid, starts[chosen], rng, climbing - climbers
    )
    moves = (allowance - climbing - 4 * count) // count
    shares, logs = _annealed(
        lambda at: log_density(axes.quantiles(at)), grid.shares(starts), logs, count, moves, rng
    )
    # An ascent that ended below all the tempered points found no mass, or stopped early.
    kept = heights >= logs.min()
    points = np.vstack([grid.coordinates(modes[kept]), axes.quantiles(shares)])
    return Cloud(points, np.r_[heights[kept], logs], int(kept.sum()))


def _far_from_better(shares: Array, logs: Array) -> Array:
    """The higher half of the points, sorted by distance from any higher one. The first suggest separate
    modes.
    """
    ranking = np.argsort(-logs)[: min(max(int(np.isfinite(logs).sum()) // 2, 1), MOST_COMPARED)]
    distances = cdist(shares[ranking], shares[ranking])
    distances[np.triu_indices(len(ranking))] = np.inf
    return ranking[np.argsort(-distances.min(axis=1), kind="stable")]


def _annealed(
    log_density: LogDensity, shares: Array, logs: Array, count: int, moves: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Tempering from uniform `shares` of the axes. If the `moves` run out, the points stay too spread."""
    power, stride = 0.0, 1.7 / math.sqrt(shares.shape[1])
    shares, logs = shares[np.isfinite(logs)], logs[np.isfinite(logs)]
    while moves > 0:
        rise = 1 - power
        while effective_share(rise * logs) < KEPT_SHARE * min(count / len(logs), 1):
            rise *= 0.8
        power, chosen = power + rise, resampled(rise * logs, count, rng)
        shares, logs = shares[chosen], logs[chosen]
        for move in range(min(MOVES, moves) if power < 1 else min(3 * MOVES, moves)):
            if move % 2:
                # Differential evolution: differences of points have the density's scales, even within one
                # mode.
                first, second = rng.integers(count, size=(2, count))
                lengths = stride * np.exp(rng.normal(size=(count, 1)))
                steps = (
                    shares[first]
                    - shares[second]
                    + 0.1 * (shares.std(axis=0) + 1e-3 * stride) * rng.normal(size=shares.shape)
                )
                trials, odds = shares + lengths * steps, np.zeros(count)
            else:
                trials, odds = _normal_proposals(shares, rng)
            inside, found = ((trials >= 0) & (trials <= 1)).all(axis=1), np.full(count, -np.inf)
            found[inside] = log_density(trials[inside])
            accepted = -rng.exponential(size=count) < power * (found - logs) + odds
            shares[accepted], logs[accepted] = trials[accepted], found[accepted]
            stride *= math.exp(2 * (accepted.mean() - 0.3)) if move % 2 else 1
            moves -= 1
        if power >= 1:
            break
    return shares, logs


def _normal_proposals(shares: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Independence proposals from a normal fit to the points, and their log Hastings corrections."""
    centred = shares - shares.mean(axis=0)
    covariance = centred.T @ centred / len(shares)
    root = np.linalg.cholesky(1.1 * covariance + np.diag(np.diag(covariance) / len(shares) + 1e-24))
    scores = rng.normal(size=shares.shape)
    own = np.linalg.solve(root, centred.T).T
    return shares.mean(axis=0) + scores @ root.T, ((scores**2).sum(axis=1) - (own**2).sum(axis=1)) / 2
