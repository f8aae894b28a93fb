"""The points among which the next evaluations are chosen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ttfit.model.domain import Domain
from ttfit.model.support import Rows
from ttfit.tensor.hashing import row_hashes
from ttfit.tensor.linalg import Array

# A search tries this many random points, then for some rounds this many moves from its best few.
RANDOM, ROUNDS, MOVES, LEADERS = 1_500, 4, 250, 8


@dataclass(frozen=True)
class Candidates:
    """Anywhere in the box, or only within the support of measured `rows`."""

    domain: Domain
    rng: np.random.Generator
    rows: Rows | None = None

    def sample(self, count: int) -> Array:
        if self.rows is None:
            return self.domain.sample(self.rng, count)
        if self.rows.dependent:
            between = self.rows.between(self.rng, count)
            return np.vstack([between[: count // 2], self.moved(between[count // 2 :])])
        return self._supported(self.domain.sample(self.rng, count))

    def moved(self, points: Array) -> Array:
        """Random perturbations of the points, of many sizes and along all axes or a few.

        If the columns depend on each other, the steps follow differences between measured rows instead.
        """
        count, size = points.shape
        lengths = 10 ** self.rng.uniform(-2.3, 0, (count, 1))
        if self.rows and self.rows.dependent:
            first, second = self.rows.coordinates[
                self.rng.integers(len(self.rows.coordinates), size=(2, count))
            ]
            moved = points + np.sqrt(lengths) * (first - second)
            return self._supported(self.domain.snapped(moved[~self.domain.outside(moved).any(axis=1)]))
        changed = self.rng.random(points.shape) < float(size) ** -self.rng.random((count, 1))
        units = self.domain.units(points) + (lengths * self.rng.normal(size=points.shape)).T
        moved = self.domain.snapped(self.domain.from_units(units))
        # A short step would not leave a node, so discrete axes also jump.
        jumps = [not axis.continuous for axis in self.domain] & (self.rng.random(points.shape) < 0.5)
        moved = np.where(jumps, self.domain.sample(self.rng, count), moved)
        return self._supported(np.where(changed, moved, points))

    def _supported(self, points: Array) -> Array:
        return points if self.rows is None else points[self.rows.remoteness(points) <= 1]

    def climbed(self, score: Callable[[Array], Array], starts: Array, rounds: int = ROUNDS) -> Array:
        """Random local search from the starts. It returns all distinct points tried, highest score first."""
        points, scores = starts, score(starts)
        for _ in range(rounds):
            distinct = np.unique(row_hashes(points), return_index=True)[1]
            leaders = points[distinct[np.argsort(-scores[distinct])[:LEADERS]]]
            if len(new := self.moved(np.resize(leaders, (MOVES, len(self.domain))))):
                points, scores = np.vstack([points, new]), np.r_[scores, score(new)]
        distinct = np.unique(row_hashes(points), return_index=True)[1]
        return points[distinct[np.argsort(-scores[distinct], kind="stable")]]
