"""Where a cross places its checks and probes, and how it searches for features that they miss.

A function is "concentrated" if it is large only in a small part of the box, which uniform points rarely hit.
For such a function, checks and probes are also drawn where the model is large (importance sampling).
Coordinate ascent from values that the model does not explain then looks for further peaks.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ttfit.results import ROUNDING_LEVEL
from ttfit.tensor.linalg import Array, rms
from ttfit.tt_cross.candidate import Candidate
from ttfit.tt_cross.checks import Holdout
from ttfit.tt_cross.grid import Tensor
from ttfit.tt_cross.interpolant import Weight
from ttfit.tt_cross.passes import Hints, Pool
from ttfit.tt_cross.peaks import climb, log_magnitude, other_value, sweep_cost
from ttfit.tt_cross.pivoting import magnitude
from ttfit.tt_cross.progress import Pass, gained

CHECKS, MOST_CHECKS = 200, 10_000
# Above this kurtosis (3 for a normal variable), the first values show a concentrated function.
CONCENTRATED_KURTOSIS = 20
CLIMBERS = 4
# Corners are tested this share inside the box, to avoid singularities on its faces.
OTHER_CORNERS, CORNER_GAP = 3, 0.01
# An error at one point is a missed feature if it is this many times the requested root mean square.
FAR_ABOVE = 300
# An error this many times the tolerance of a pass comes from a place that its probes missed.
UNEXPLAINED = 25
# One check with a large error becomes a hint for every so many evaluations spent per variable.
EVALUATIONS_PER_SUSPECT, MOST_SUSPECTS = 1_000, 4
# A climb may take this share of the evaluations that are left.
CLIMB_SHARE = 0.1


class Focus(NamedTuple):
    """A measure other than the axes' own, under which a model must be accurate."""

    sample: Callable[[np.random.Generator, int], Array]  # gives coordinates
    weight: Weight


class Survey:
    """The `checks` that steer a cross, and the `pool` of entries that its passes probe.

    `size` and `spread` are the function's root mean square and standard deviation. `largest` is the largest
    magnitude seen, and `largest_deviation` the largest distance from the median.
    """

    def __init__(
        self, tensor: Tensor, rng: np.random.Generator, count: int, focus: Focus | None, given: Holdout | None
    ) -> None:
        self._tensor, self._grid, self._rng, self._count, self._focus = tensor, tensor.grid, rng, count, focus
        self.concentrated = self._saw_rare_errors = False
        self.checks = self._uniform = given or self.draw(count)
        self.pool = Pool(self._first_probes)
        self._median = float(np.median(self.checks.values))
        self.largest = float(np.abs(self.checks.values).max())
        self.largest_deviation = float(np.abs(self.checks.values - self._median).max())

    @property
    def size(self) -> float:
        return self.checks.rms()

    @property
    def spread(self) -> float:
        return self.checks.spread

    def _points(self, count: int, guide: Candidate | None = None) -> tuple[Array, Array | None]:
        """Random entries and their importance weights (None if equal), drawn from `guide` if it is given."""
        if self._focus:
            return self._grid.indices(self._focus.sample(self._rng, count)), None
        if self._grid.adaptive_axes and self._grid.domain.copula is not None:
            return self._grid.indices(self._grid.domain.sample(self._rng, count)), None
        if guide:
            return guide.sample(self._median, self._rng, count)
        return self._grid.random_indices(self._rng, count), None

    def _first_probes(self, count: int) -> Array:
        """On adaptive axes probes cluster at the ends like Chebyshev points, to prevent extrapolation."""
        if self._focus:
            return self._points(count)[0]
        shares, adaptive = self._rng.random((count, len(self._grid.shape))), self._grid.adaptive_axes
        shares[:, adaptive] = np.sin(np.pi / 2 * shares[:, adaptive]) ** 2
        return self._grid.indices_at(shares)

    def draw(self, count: int, guide: Candidate | None = None) -> Holdout:
        """New checks; or the whole grid, if that adds little to the evaluations so far."""
        meter = self._tensor.meter
        if self._grid.entries <= min(max(4 * count, 5 * meter.spent), self._tensor.known + meter.left):
            return Holdout.everything(self._tensor)
        return Holdout.at(self._tensor, *self._points(min(count, max(meter.left, 1)), guide))

    def fresh_checks(self, candidate: Candidate) -> Holdout:
        """New checks of a result. Unless it is exact, they favour where it is large, as its errors do."""
        # If the reserve is gone, it paid for the current checks, and no pass has been steered by those.
        if self.checks.exhaustive or self._tensor.meter.left < max(self._count // 2, 2):
            return self.checks
        if self._saw_rare_errors or self.checks.error(candidate) < self.checks.unseen_error:
            return self.draw(min(max(MOST_CHECKS // 4, self._tensor.meter.spent), MOST_CHECKS), candidate)
        if self.concentrated or self.checks.error(candidate) > ROUNDING_LEVEL * self.size:
            return self.draw(self.fresh_count(), candidate)
        return self.draw(self.fresh_count())

    def fresh_count(self) -> int:
        """The number of final checks. A costlier model gets more, since its errors lie in smaller regions."""
        share = 8 if self.concentrated else 25
        return min(max(self._count * (1 + self.concentrated), self._tensor.meter.spent // share), MOST_CHECKS)

    def first_hints(self, points: Array | None) -> Array:
        """Entries that the first pass must match: the caller's `points`, and the highest ones found."""
        pivots = self.checks.indices[:0] if points is None else self._grid.indices(points)
        distances = np.abs(self.checks.values - self._median)
        starts = self.checks.indices[np.argsort(-distances)[:CLIMBERS]]
        self._must_match = pivots
        self._record_extremes(pivots)
        if not self.largest_deviation and not self.checks.exhaustive:
            self._record_extremes(starts := other_value(self._tensor, self._median, self._rng, self._count))
        if self._focus or self.checks.exhaustive or not self.largest_deviation:
            return np.vstack([pivots, starts[:1]])
        scaled = distances / self.largest_deviation
        self.concentrated = bool(
            scaled.max() < 0.5 or np.mean(scaled**4) > CONCENTRATED_KURTOSIS * np.mean(scaled**2) ** 2
        )
        if not self.concentrated:
            return np.vstack([pivots, starts[:1]])
        summits = self._climb(lambda at: self._tensor(at) - self._median, starts)[0]
        self._must_match = np.vstack([pivots, summits])
        return self._must_match

    def unmatched(self, candidate: Candidate, goal: float) -> Array:
        """The caller's pivots and the first peaks, where the model is off by over half their height."""
        if not len(entries := self._must_match):
            return entries
        values = self._tensor(entries)
        allowed = np.maximum(
            magnitude(values - self._median) / 2, max(self.pointwise(goal), ROUNDING_LEVEL * self.largest)
        )
        return entries[magnitude(values - candidate.at(entries)) > allowed]

    def _record_extremes(self, indices: Array) -> None:
        values = self._tensor(indices)
        self.largest = float(magnitude(values).max(initial=self.largest))
        self.largest_deviation = float(magnitude(values - self._median).max(initial=self.largest_deviation))

    def _climb(self, height: Callable[[Array], Array], starts: Array) -> tuple[Array, Array]:
        allowance = int(CLIMB_SHARE * self._tensor.meter.left)
        allowance = min(allowance, max(self._tensor.meter.spent, 40 * sweep_cost(self._grid)))
        summits, logs = climb(lambda at: log_magnitude(height(at)), self._grid, starts, self._rng, allowance)
        self._record_extremes(summits)
        return summits, np.exp(logs)

    def follow(self, candidate: Candidate) -> None:
        """If the function is concentrated, draw future checks and probes where this candidate is large."""
        if not self.concentrated and not self._grid.adaptive_axes:
            # Errors confined to a few entries can escape a few hundred checks, so later draws are larger.
            residuals = np.abs(self.checks.residuals(candidate))
            self._saw_rare_errors |= bool(
                np.median(residuals) < ROUNDING_LEVEL * self.size < rms(residuals) / 1e3
            )
        if self.concentrated and not self.checks.exhaustive:
            self.checks = self.draw(max(self._count, self.fresh_count() // 4), candidate)
            self.pool = Pool(lambda count: self._points(count, candidate)[0])
            self._record_extremes(self.checks.indices)

    def detect_concentration(self, candidate: Candidate) -> bool:
        """Whether the model has a peak that the uniform checks miss. If so, new checks are drawn from it."""
        if self.concentrated or self._focus or self.checks.exhaustive:
            return False
        seen = rms(candidate.at(self._uniform.indices) - self._median)
        self.concentrated = candidate.rms(self._median) > max(2 * seen, ROUNDING_LEVEL * self.largest)
        self.follow(candidate)
        return self.concentrated

    def missed_features(self, candidate: Candidate, goal: float) -> Array:
        """Entries with errors far above the goal, in places that random checks seldom reach."""
        unmatched = self.unmatched(candidate, goal)
        if self._focus or self.checks.exhaustive:
            return unmatched
        if self.concentrated:
            places, errors = self._unexplained_summits(candidate)
        else:
            places = self._corners
            errors = magnitude(self._tensor(places) - candidate.at(places))
        found = errors > max(FAR_ABOVE * self.pointwise(goal), ROUNDING_LEVEL * self.largest)
        self._saw_rare_errors |= bool(found.any())
        return np.vstack([places[found], unmatched])

    def _unexplained_summits(self, candidate: Candidate) -> tuple[Array, Array]:
        """Local maxima of the error, by ascent from uniform checks with a relative error over one half."""
        indices, values = self._uniform.indices, np.abs(self._uniform.values - self._median)
        suspects = np.flatnonzero((np.abs(self._uniform.residuals(candidate)) > 0.5 * values) & (values > 0))
        starts = indices[suspects[np.argsort(-values[suspects])[:CLIMBERS]]]
        if not len(starts):
            return starts, np.empty(0)
        return self._climb(lambda at: self._tensor(at) - candidate.at(at), starts)

    @cached_property
    def _corners(self) -> Array:
        """Pairs of opposite corners: along the function's trend, on the diagonal, and at random."""
        values = (self._uniform.values - self._median) / self.largest_deviation
        rising = (values - values.mean()) @ self._grid.shares(self._uniform.indices) > 0
        high = np.vstack([rising, np.ones_like(rising), self._rng.random((OTHER_CORNERS, len(rising))) > 0.5])
        return self._grid.indices_at(np.where(np.vstack([high, ~high]), 1 - CORNER_GAP, CORNER_GAP))

    def pointwise(self, error: float) -> float:
        """The error near the peak that corresponds to this root mean square error over the whole box."""
        if not self.concentrated:
            return error
        return error * max(
            self.largest_deviation / 2 / (self.checks.rms(self._median) or self.largest_deviation), 1
        )

    def highest(self, candidate: Candidate) -> Array:
        """An entry (1, d) where the model is about its largest. Finding it costs no evaluations."""
        starts = self.checks.indices[[np.abs(self.checks.values).argmax()]]
        allowance = 2 * sweep_cost(self._grid)
        return climb(lambda at: log_magnitude(candidate.at(at)), self._grid, starts, self._rng, allowance)[0]

    def hints(self, candidate: Candidate, history: list[Pass]) -> Hints:
        """The checks with the largest errors, if the last pass's tolerance does not explain them."""
        last, gaining = history[-1], gained(history, 2)
        worst = self.checks.indices[np.argsort(-np.abs(self.checks.residuals(candidate)))]
        if self.checks.exhaustive:
            return Hints.of(worst[: 2 * last.rank])
        if self.concentrated:
            return Hints(worst[:2], worst[2 : 2 + last.rank // 3])
        if last.error < UNEXPLAINED * last.tolerance:
            affordable = self._tensor.meter.spent // (EVALUATIONS_PER_SUSPECT * len(self._grid.shape))
            return Hints(worst[:0], worst[: min(affordable, MOST_SUSPECTS)])
        # The next pass will fit these checks, so replace them if that is cheap or they no longer help.
        useless = not gained(history, 3) and last.error > UNEXPLAINED**2 * last.tolerance
        if useless or self._tensor.meter.spent > 50 * self._count:
            self.checks = self.draw(self.fresh_count(), candidate)
        return Hints(*np.split(worst[: 2 + last.rank // 3], [0 if gaining else 2]))
