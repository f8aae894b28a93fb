"""Where to evaluate next, for the best model overall.

The first points fill the box: each lowers the variance of a generic Gaussian process the most. Once there is
a model, each new point wins a small tournament among random candidates, by how unsure the model is there
compared with the noise. That leans towards the edges for polynomials and towards a peak for a product. Some
points are plain random ones, which explore. A point's importance is the inverse of the density at which it
was drawn, so that held-out errors are those of the whole box. Points come from the seed alone, one after
another, so a larger budget begins with the points of a smaller one.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.regression.noise import noise_shape
from ttfit.regression.state import FitState
from ttfit.study.greedy import space_filling
from ttfit.study.importance import cell_volumes
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import MOST_PIECES, chunks, parallel_map
from ttfit.tensor.train import entry_count
from ttfit.tt_cross.grid import Grid, all_indices
from ttfit.validation.folds import FOLDS

# This many first points are chosen among this many candidates, in up to this many variables. Beyond those,
# random points are as good.
FILLED, CANDIDATES, MOST_FILLED = 150, 800, 40
# A grid this small is visited in a random order, which never repeats a point.
SMALL_GRID = 50_000
# A candidate's chance to win is in proportion to this power of the model's variance there.
GREED = 1.5
# Of every FOLDS points, this many are plain random ones. The first of them make up fold 0.
PLAIN = 2
# One point in this many may lie where the function is expected to fail, in case that is a mistake.
DESPITE_FAILURE = 23
# One point in TWIN lies at a distance of TWIN_STEP from a random one, in unit coordinates. Such pairs show
# how much of the error is noise, and how much is detail that the model lacks.
TWIN, TWIN_STEP = 50, 0.01
# The importance of points that were placed for another purpose, at a density that is not known.
UNPLANNED = 0.01


class Batch(NamedTuple):
    """A fold of -1 is never held out."""

    points: Array
    folds: Array
    importance: Array
    twins: Array  # a mask of the points that lie just beside the one before


class Design:
    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        self._domain, self._rng = domain, rng
        self._drawn = 0
        self._seen: set[bytes] | None = None
        self._queue: Array | None = None
        if not domain.any_continuous:
            grid = Grid(domain)
            self._seen = set()
            self._size = entry_count(grid.shape)
            if self._size <= SMALL_GRID:
                self._queue = rng.permutation(grid.coordinates(all_indices(grid.shape)))
        self._filled = self._first_points() if len(domain) <= MOST_FILLED else iter(())

    def _first_points(self) -> Iterator[Array]:
        shares = self._rng.random((CANDIDATES, len(self._domain)))
        shares[1::2] = self._towards_ends(shares[1::2])
        candidates = self._domain.quantiles(shares)
        # The variance counts at the uniform candidates.
        order = space_filling(self._domain, candidates, 1.0 - np.arange(CANDIDATES) % 2)
        yield from (candidates[row] for row in islice(order, FILLED))

    def _towards_ends(self, shares: Array) -> Array:
        """Uniform shares turned into those of the arcsine law, along ordered axes."""
        return np.where([axis.categorical for axis in self._domain], shares, np.sin(np.pi / 2 * shares) ** 2)

    @property
    def finite(self) -> bool:
        return self._seen is not None

    def will_run_out(self, budget: int) -> bool:
        return self._queue is not None and self._size <= budget

    @property
    def exhausted(self) -> bool:
        return self.will_run_out(len(self._seen or ()))

    def any_taken(self, coordinates: Array) -> bool:
        return any(point.tobytes() in (self._seen or ()) for point in coordinates)

    def exclude(self, coordinates: Array) -> Array:
        """Mark grid points as taken, and return a mask of those that were still free."""
        if self._seen is None:
            return np.ones(len(coordinates), dtype=bool)
        free = np.zeros(len(coordinates), dtype=bool)
        for row, point in enumerate(coordinates):
            free[row] = (key := point.tobytes()) not in self._seen
            self._seen.add(key)
        return free

    def draw(self, count: int, guide: FitState | None, failure_odds: Model | None) -> Batch:
        """Up to `count` new points; fewer if the grid runs out."""
        batches = [
            Batch(
                np.empty((0, len(self._domain))), np.empty(0, dtype=int), np.empty(0), np.empty(0, dtype=bool)
            )
        ]
        for _ in range(1_000):
            if not (missing := count - sum(len(batch.folds) for batch in batches)) or self.exhausted:
                break
            numbers = self._drawn + np.arange(missing)
            self._drawn += missing
            new = self._propose(numbers, guide, failure_odds)
            wanted = np.arange(len(new.points))
            if failure_odds and self._queue is None:
                wanted = wanted[(failure_odds.evaluate(new.points) <= 0) | (numbers % DESPITE_FAILURE == 0)]
            wanted = wanted[self.exclude(new.points[wanted])]
            new.twins[1:] &= np.isin(np.arange(len(new.twins) - 1), wanted)
            batches.append(Batch(*(column[wanted] for column in new)))
        return Batch(*map(np.concatenate, zip(*batches)))

    def _propose(self, numbers: Array, guide: FitState | None, failure_odds: Model | None) -> Batch:
        turns = numbers % FOLDS
        # Each of the other folds gets its share of the plain points.
        folds = np.where(turns == 0, 0, 1 + (numbers // FOLDS + turns) % (FOLDS - 1))
        if guide is None or self._queue is not None:
            points = np.reshape(list(islice(self._filled, len(numbers))), (-1, len(self._domain)))
            if self._queue is None:
                rest = self._domain.sample(self._rng, len(numbers) - len(points))
            else:
                rest, self._queue = np.split(self._queue, [len(numbers) - len(points)])
            importance = np.ones(len(points) + len(rest))
            if self._domain.uncertain and len(points):
                # These reach further into the tails than random points, and errors are far larger there.
                importance[: len(points)] = cell_volumes(self._domain, points, np.random.default_rng(0))
            points = np.vstack([points, rest])
            return Batch(points, folds[: len(points)], importance, np.zeros(len(points), dtype=bool))
        entrants = 8 if numbers[0] < 20_000 else 3
        parts = chunks(len(numbers), max(2**19 // (entrants * len(self._domain)), 1_024))
        results = []
        for batch in chunks(len(parts), MOST_PIECES):
            plains = [turns[part] < PLAIN for part in parts[batch]]
            draws = [self._rng.random((len(plain), entrants, len(self._domain) + 1)) for plain in plains]
            results += parallel_map(
                lambda pair: self._winners(*pair, guide, failure_odds), zip(plains, draws)
            )
        points, densities = map(np.concatenate, zip(*results))
        importance = np.where(turns == 0, 1.0, (FOLDS - 1) / (PLAIN - 1 + (FOLDS - PLAIN) * densities))
        for k, features in enumerate(guide.features):
            # A jump is known only to the gap between points, so one point in twenty narrows that gap.
            jumps = [knot.position for knot in features.knots if knot.jump]
            if jumps and features.axis.continuous:
                rows = np.flatnonzero(numbers % (10 * FOLDS) // 5 == 1 + 2 * (k % 10))
                offsets = features.axis.to_unit(points[rows, k]) ** 3 * 40 / numbers[0]
                points[rows, k] = features.axis.from_unit(np.take(jumps, rows, mode="wrap") + offsets)
                folds[rows], importance[rows] = -1, UNPLANNED
        twins = (numbers % TWIN == 2) & (numbers > numbers[0]) & self._domain.any_continuous
        rows = np.flatnonzero(twins)
        # The point that a twin replaces gives the direction of its step.
        units = self._domain.units(points[rows - 1]) + TWIN_STEP * self._domain.units(points[rows])
        beside = self._domain.from_units(units)
        points[rows] = np.where([axis.continuous for axis in self._domain], beside, points[rows - 1])
        folds[rows], importance[rows] = folds[rows - 1], UNPLANNED
        return Batch(points, folds, importance, twins)

    def _winners(
        self, plain: Array, draws: Array, guide: FitState, failure_odds: Model | None
    ) -> tuple[Array, Array]:
        """A point from each tournament, and the density of winners there."""
        assert guide.surrogate is not None and guide.weighting is not None
        shares, gumbel = draws[..., 1:], -np.log(-np.log(draws[..., 0] + 1e-300))
        shares[:, 1::2] = self._towards_ends(shares[:, 1::2])
        points = self._domain.quantiles(shares.reshape(-1, len(self._domain)))
        data = guide.at(points)
        variance = guide.surrogate.variance(data, approximate=True)
        if guide.weighting.growth:
            variance = variance / noise_shape(guide.surrogate.predict(data), guide.weighting.growth)
        if failure_odds:
            variance = variance * (failure_odds.evaluate(points) <= 0)
        strength = GREED * np.log(variance + 1e-300).reshape(gumbel.shape)
        chosen = np.arange(len(plain)), np.where(plain, 0, np.argmax(strength + gumbel, axis=1))
        chances = np.exp(strength - strength.max(axis=1, keepdims=True))
        at = shares[chosen][:, [not axis.categorical for axis in self._domain]]
        arcsine = np.exp(np.minimum(-np.log(np.pi**2 * at * (1 - at) + 1e-300).sum(axis=1) / 2, 30))
        entering = (gumbel.shape[1] + 1) // 2 + gumbel.shape[1] // 2 * arcsine
        return points.reshape(shares.shape)[chosen], entering * chances[chosen] / chances.sum(axis=1)
