"""The next points by a Gaussian process of the values so far: for a model, an optimum or a boundary.

For an optimum, a point is worth the expected fall in the least posterior mean that its value would bring:
the knowledge gradient of Frazier, Powell and Dayanik. Unlike the expected improvement, it knows that one
noisy value says little, and that a point beside the optimum can locate it better than one on it.
"""

from itertools import islice

import numpy as np
from scipy.special import log_ndtr, ndtr

from ttfit.model.normal_space import subset_simulation
from ttfit.regression.data import Data
from ttfit.regression.features import Features
from ttfit.regression.kernel.learner import KernelLearner
from ttfit.regression.kernel.warp import WarpedProcess
from ttfit.regression.observations import Observations
from ttfit.results import Best
from ttfit.study.candidates import RANDOM, Candidates
from ttfit.study.goal import Goal
from ttfit.study.greedy import most_informative
from ttfit.tensor.hashing import distinct_rows, row_hashes
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.neighbours import nearest

# The process is fitted to at most this many values, half of them those nearest to the goal.
MOST_VALUES = 1_000
# The joint posterior is formed for FINALISTS candidates of each kind, and some more per requested point.
FINALISTS, FINALISTS_PER_POINT = 120, 4
# The posterior is conditioned on at most this many pending points. Earlier ones are only kept from repeating.
MOST_PENDING = 150
# The knowledge gradient of a batch costs the cube of its size, so larger batches are chosen in parts.
OPTIMUM_BATCH = 20
# The quadrature nodes, in standard deviations, for the expectation in the knowledge gradient.
OUTCOMES = np.linspace(-4.5, 4.5, 19)
# Points closer than this, in unit coordinates, would be the same run to a user.
LEAST_DISTANCE = 1e-3
# The recommended point minimises the posterior mean plus this many standard errors.
CAUTION = 0.5
# A rare event is sought among this many points, wherever it is within this many standard errors of happening.
TAIL_POINTS, TAIL_DEVIATIONS = 2_000, 3.0


class Acquisition:
    def __init__(self, candidates: Candidates, goal: Goal | None, known: Observations, failed: Array) -> None:
        self._candidates, self._goal, self._domain = candidates, goal, candidates.domain
        self._features = [Features(axis) for axis in self._domain]
        self._sign, self._scale = goal.sign if goal else 1.0, rms(known.values) or 1.0
        self._taken = np.vstack([known.points, failed])
        known = known[candidates.rng.permutation(len(known))]
        if len(known) > MOST_VALUES:
            level = goal.threshold if goal else None
            gaps = self._sign * known.values if level is None else np.abs(known.values - level)
            near = np.argsort(gaps)[: MOST_VALUES // 2] if goal else np.arange(MOST_VALUES // 2)
            known = known[np.union1d(near, np.arange(MOST_VALUES // 2, MOST_VALUES))]
        self._known = known.points
        data = self._at(known.points).replaced(self._sign * known.values / self._scale, known.weights)
        learner = KernelLearner(smooth=True)
        process = learner.solved(data, learner.parameters(data))
        assert isinstance(process, WarpedProcess)
        self._process, self._latent, self._failures = process, process.latent, None
        if len(failed):
            outcomes = np.r_[np.zeros(len(known)), np.ones(len(failed := failed[-MOST_VALUES:]))]
            data = self._at(np.vstack([known.points, failed])).replaced(outcomes)
            data, learner = data.rows(candidates.rng.permutation(data.count)), KernelLearner(smooth=False)
            self._failures = learner.solved(data, learner.parameters(data))

    def _at(self, points: Array) -> Data:
        return Data(self._features, self._domain.units(points), np.zeros(len(points)))

    def _mean(self, points: Array) -> Array:
        return self._latent.predict(self._at(points))

    def _std(self, points: Array) -> Array:
        return np.sqrt(self._latent.variance(self._at(points))) + 1e-12

    def _success(self, points: Array) -> Array:
        """Roughly the probability that the function works, but zero where it is more likely to fail."""
        if self._failures is None:
            return np.ones(len(points))
        return np.clip(1 - 2 * self._failures.predict(self._at(points)), 1e-9, 1)

    def _lowest(self, starts: Array, caution: float = 0.0, rounds: int = 4) -> Array:
        """Candidates sorted by their posterior mean plus `caution` standard errors, lowest first."""

        def score(points: Array) -> Array:
            value = self._mean(points) + (caution * self._std(points) if caution else 0.0)
            return -value - 1e6 * (self._success(points) < 1e-6)

        return self._candidates.climbed(score, np.vstack([self._known, starts]), rounds)

    def best(self) -> Best:
        """The optimum of the posterior, rather than the best value seen, which noise may have favoured."""
        point = self._lowest(self._candidates.sample(RANDOM), CAUTION, rounds=12)[:1]
        value = self._process.predict(self._at(point))[0]
        variance = self._process.variance(self._at(point))[0]
        return Best(
            self._domain.decode(point)[0],
            float(self._sign * self._scale * value),
            float(self._scale * variance**0.5),
        )

    def next(self, count: int, pending: Array) -> Array:
        """Up to `count` new points; at least one, unless no new one was found."""
        self._taken, pending = np.vstack([self._taken, pending]), pending[-MOST_PENDING:]
        for_optimum = self._goal is not None and self._goal.threshold is None
        count = min(count, OPTIMUM_BATCH if for_optimum else MOST_PENDING)
        size = FINALISTS + FINALISTS_PER_POINT * count
        spread = self._candidates.sample(max(RANDOM, 2 * size))
        if for_optimum:
            return self._towards_optimum(spread, pending, size, count)
        if self._goal is None:
            finalists = self._untried(np.vstack([spread[: 3 * size], self._candidates.moved(spread[:size])]))
            weights = np.ones(len(finalists))
        else:
            finalists, weights = self._near_boundary(self._goal.threshold or 0.0, spread, 3 * size)
        if not len(finalists):
            return finalists
        points = np.vstack([pending, finalists])
        order = most_informative(
            self._latent.covariance(self._at(points)),
            np.r_[np.zeros(len(pending)), weights * self._success(finalists)],
            self._latent.noise_variance + 1e-10 * self._latent.amplitude,
            len(pending),
        )
        return points[list(islice(order, count))]

    def _near_boundary(self, threshold: float, spread: Array, size: int) -> tuple[Array, Array]:
        """The points whose side of the threshold is least sure, and how much their variances matter."""
        level = self._process.warp.forward(np.array(self._sign * threshold / self._scale))

        def log_wrong_side(points: Array) -> Array:
            return log_ndtr(-np.abs(self._mean(points) - level) / self._std(points))

        if self._domain.uncertain and self._candidates.rows is None:
            pool = self._candidates.climbed(log_wrong_side, self._possible_events(level), 0)
        else:
            pool = self._candidates.climbed(
                log_wrong_side, np.vstack([spread, self._candidates.sample(3 * RANDOM)]), 1
            )
        if not len(finalists := self._untried(pool)[:size]):
            return finalists, np.empty(0)
        logs = log_wrong_side(finalists)
        return finalists, np.exp(logs - logs.max()) / self._std(finalists) ** 2

    def _possible_events(self, level: Array) -> Array:
        """Points drawn from the inputs' distribution, given that the value may be beyond the level."""

        def score(normals: Array) -> Array:
            points = self._domain.at_normals(normals)
            return (level - self._mean(points)) / self._std(points)

        rng = self._candidates.rng
        start = rng.normal(size=(TAIL_POINTS, len(self._domain)))
        return self._domain.at_normals(subset_simulation(score, start, rng, -TAIL_DEVIATIONS).points)

    def _untried(self, points: Array) -> Array:
        """The different points that were not evaluated or asked for, in their order."""
        firsts = distinct_rows(points)
        return points[firsts[self._apart(points[firsts], self._taken)]]

    def _apart(self, points: Array, others: Array) -> Array:
        """Which points are far enough from all the others to be new. On a grid, any other node is."""
        if not self._domain.any_continuous:
            return ~np.isin(row_hashes(points), row_hashes(others))
        return nearest(self._domain.units(points).T, self._domain.units(others).T)[0] > LEAST_DISTANCE

    def _towards_optimum(self, spread: Array, pending: Array, size: int, count: int) -> Array:
        lowest = self._lowest(spread)
        record = self._mean(lowest[:1])[0]

        def improvement(points: Array) -> Array:
            std = self._std(points)
            gap = (record - self._mean(points)) / std
            return (
                self._success(points) * std * (gap * ndtr(gap) + np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi))
            )

        starts = np.vstack([spread, lowest[:size]])
        promising = [self._candidates.climbed(improvement, starts, rounds)[:size] for rounds in (0, 4)]
        around = self._candidates.moved(np.repeat(lowest[:1], size, axis=0))
        finalists = self._untried(np.vstack([*promising, around, lowest[:count], spread[: 2 * count]]))
        points = np.vstack([pending, lowest[:1], finalists])
        mean, covariance = self._mean(points), self._latent.covariance(self._at(points))
        noise = self._latent.noise_variance + 1e-10 * self._latent.amplitude
        success, free = self._success(points), np.arange(len(points)) > len(pending)
        chosen: list[int] = []
        for step in range(len(pending) + min(count, len(finalists))):
            best = step
            if step >= len(pending):
                worth = success * _knowledge_gradient(mean + 1e6 * (success < 1e-6), covariance, noise)
                if count > 1 and not chosen:  # a batch also tries the best guess
                    worth = success / (1 + np.argsort(np.argsort(mean)))
                chosen.append(best := int(np.argmax(np.where(free, worth, -1))))
                if not (free := free & self._apart(points, points[[best]])).any():
                    break
            # Condition on the chosen point. The posterior covariance does not depend on its value.
            covariance -= np.outer(
                covariance[best], covariance[best] / (max(covariance[best, best], 0) + noise)
            )
        return points[chosen]


def _knowledge_gradient(mean: Array, covariance: Array, noise: float) -> Array:
    """For each point, by how much a value there is expected to lower the least of the means."""
    variances = np.maximum(covariance.diagonal(), 0)
    shifts = (covariance / np.sqrt(variances + noise)).astype(np.float32)
    gaps, chances = (mean - mean.min()).astype(np.float32)[:, None], np.exp(-(OUTCOMES**2) / 2)
    shifts -= shifts[mean.argmin()].copy()
    falls = [-(gaps + np.float32(outcome) * shifts).min(axis=0) for outcome in OUTCOMES]
    # Where no outcome changes the choice, the most uncertain point is as good as any.
    return chances @ falls / chances.sum() + 1e-12 * np.sqrt(variances)
