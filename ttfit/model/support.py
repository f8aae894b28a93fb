"""Where a fitted model can be trusted: near what was measured, and where the function works."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ttfit.model.domain import Domain
from ttfit.model.functional import FunctionalTrain
from ttfit.tensor.linalg import Array
from ttfit.tensor.neighbours import nearest
from ttfit.tensor.threads import chunks, parallel_map, serial_blas

# Averages over the region where a function works are taken on this many random points.
POPULATION = 50_000
# On an axis with more nodes than this, the error of interpolation is neglected.
FEW_LEVELS = 10


@dataclass(frozen=True)
class Rows:
    """The measured points of a table, when they leave part of their box empty.

    `metric` (numeric axes, r) maps unit coordinates to the space in which distances are measured. A point
    further than `radius` from every row is outside. `dependent` says that the columns constrain each other,
    so that not every combination of their values can occur.
    """

    domain: Domain
    coordinates: Array
    metric: Array
    radius: float
    dependent: bool

    def places(self, coordinates: Array) -> Array:
        """The points in the space of distances. Two categories are a typical numeric distance apart."""
        numeric = [not axis.categorical for axis in self.domain]
        categories = [
            coordinates[:, [k]] == axis.nodes for k, axis in enumerate(self.domain) if axis.categorical
        ]
        return np.hstack([self.domain.confined_units(coordinates)[0][numeric].T @ self.metric, *categories])

    @cached_property
    def _own_places(self) -> Array:
        return self.places(self.coordinates)

    @serial_blas()
    def remoteness(self, coordinates: Array) -> Array:
        """The distance to the nearest row, in radii."""
        return nearest(self.places(coordinates), self._own_places)[0] / self.radius

    def between(self, rng: np.random.Generator, count: int) -> Array:
        """Points on the lines from rows to nearby rows. They keep any linear rule that the rows obey."""
        starts = rng.integers(len(self.coordinates), size=count)
        # Each point may choose only among a random half of the rows, so that it is not always the nearest.
        halves = rng.integers(2, size=len(self.coordinates))
        ends = nearest(self._own_places[starts], self._own_places, (halves[starts], halves))[1]
        steps = rng.random((count, 1)) * (self.coordinates[ends] - self.coordinates[starts])
        return self.coordinates[starts] + steps * [axis.continuous for axis in self.domain]


@dataclass(frozen=True)
class Support:
    """The part of the box in which a model can be trusted.

    `spread` is the standard deviation of the fitted values, which is about the error of an uninformed guess.
    `failure_odds` is a model of the log odds that the function fails.
    """

    domain: Domain
    spread: float
    rows: Rows | None = None
    failure_odds: FunctionalTrain | None = None

    def _remoteness(self, coordinates: Array, margin: float = 0.0) -> Array:
        """A measure of distance that exceeds one outside the support."""
        remoteness = self.rows.remoteness(coordinates) if self.rows else np.zeros(len(coordinates))
        if self.failure_odds is not None:
            fails = self.failure_odds.evaluate(coordinates) > -margin
            remoteness = np.where(fails, np.maximum(remoteness, 2), remoteness)
        return remoteness

    def excludes(self, coordinates: Array, margin: float = 0.0) -> Array:
        """Which points lie far from every row, or where the function fails, or within `margin` of that."""
        return self._remoteness(coordinates, margin) > 1 - margin

    def widened(self, errors: Array, coordinates: Array) -> Array:
        """Standard errors, increased outside the support, beyond the bounds, and between few levels."""
        squares = np.zeros(len(errors))
        parallel_map(
            lambda part: self._add_doubt(coordinates[part], squares[part]), chunks(len(errors), 8_192)
        )
        return np.hypot(errors, self.spread * np.sqrt(squares))

    @cached_property
    def _few_levels(self) -> list[tuple[int, Array]]:
        """The position and the unit nodes of each numeric axis that has only a few."""
        return [
            (k, axis.to_unit(axis.nodes)[:, None])
            for k, axis in enumerate(self.domain)
            if axis.interpolated and len(axis.nodes) <= FEW_LEVELS
        ]

    def _add_doubt(self, coordinates: Array, squares: Array) -> None:
        """Add the variance that the fit's own error bars leave out, in units of `spread` squared."""
        inside = self.domain.confine(coordinates, clip=True)
        if self.rows or self.failure_odds:
            squares += np.maximum(self._remoteness(inside) - 1, 0) ** 2
        if self._few_levels or np.count_nonzero(inside != coordinates):
            units, slopes = self.domain.confined_units(inside, with_slopes=True)
            beyond = np.abs(coordinates - inside).T
            np.multiply(beyond, slopes, out=beyond, where=beyond > 0)  # a slope may be infinite
            squares += (np.minimum(beyond, 1e6) ** 2).sum(axis=0)
            for k, nodes in self._few_levels:
                # The error of interpolation has the shape of the polynomial that vanishes at the nodes.
                squares += (units[k] - nodes).prod(axis=0) ** 2 / math.factorial(len(nodes))

    def store(self, prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
        """Add the arrays to those of a model file, under names with this prefix. Return the metadata."""
        rows, failures = self.rows, self.failure_odds
        if rows:
            arrays |= {f"{prefix}rows": rows.coordinates, f"{prefix}metric": rows.metric}
        return {
            "spread": self.spread,
            "rows": rows and {"radius": rows.radius, "dependent": rows.dependent},
            "failures": failures and failures.store_cores(f"{prefix}failures", arrays),
        }

    @cached_property
    def population(self) -> Array | None:
        """The points over which averages are taken, or None for the whole box."""
        if self.rows and self.rows.dependent:
            return self.rows.coordinates
        if self.failure_odds is None:
            return None
        points = self.domain.sample(np.random.default_rng(0), POPULATION)
        works = self.failure_odds.evaluate(points) <= 0
        return points[works] if 0 < works.sum() < POPULATION else None
