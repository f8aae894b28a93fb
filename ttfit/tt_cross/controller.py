"""The outer loop of TT-cross: passes of growing rank and accuracy, until the tolerance is confirmed.

After each pass the model's error is measured on random checks. If the rank limit ended the pass, the limit is
doubled; otherwise the pivoting tolerance is lowered. Those checks steer the cross and so underestimate its
error. Success therefore needs a second, fresh set. The loop also ends at the budget, at the level of noise or
rounding errors, or when passes stop improving the model.

The method goes back to Oseledets and Tyrtyshnikov, "TT-cross approximation for multidimensional arrays",
Linear Algebra and its Applications 432 (2010).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.meter import BudgetSpent
from ttfit.model.algebra import restated
from ttfit.model.model import Model
from ttfit.results import PRECISION, ROUNDING_LEVEL, Plan, Step, Steps, Stop, Tolerance
from ttfit.tensor.linalg import EPSILON, Array
from ttfit.tensor.train import Ranks, TensorTrain, bond_ranks
from ttfit.tt_cross import progress
from ttfit.tt_cross.candidate import Candidate
from ttfit.tt_cross.checks import Holdout
from ttfit.tt_cross.grid import Tensor
from ttfit.tt_cross.interpolant import Interpolant
from ttfit.tt_cross.noise_level import GridNoise, noise_on_lines, rounding_noise
from ttfit.tt_cross.passes import Hints
from ttfit.tt_cross.pivoting import Accuracy
from ttfit.tt_cross.progress import Pass
from ttfit.tt_cross.survey import CHECKS, MOST_CHECKS, Focus, Survey

FIRST_RANK = 4
# About the fewest evaluations that resolve one adaptive axis.
FIRST_AXIS_COST = 30
# Without a budget, ranks stop growing where the cross would take this many evaluations.
DEFAULT_BUDGET = 5_000_000
# A tolerance below this many times the noise would only fit the noise.
NOISE_FLOOR = 4
# The last pass aims at this share of the requested error, so that it does not narrowly miss it.
MARGIN = 0.6
# The variables may change their order when the ranks first reach each of these.
REORDER_RANKS = (5, 10)
STOPS = {
    "budget": "The budget ended before the tolerance was reached; more evaluations should help.",
    "ranks": "The error stopped falling at the given ranks. Raise them, or use fit if the function is noisy.",
    "noise": "The error stopped falling at the level of the noise. Use fit, which averages noise out.",
    "precision": "The error stopped falling at the level of rounding errors.",
    "stalled": "Further passes no longer lower the error; the function may not be of low rank.",
    "unresolved": "The error is small at random points, but large at a narrow feature.",
}


@dataclass
class Cross:
    """A cross of `tensor`. After `refine` has run, `best` is the result and `error` its estimated error.

    `pivots` are coordinates that the model must match, and `start` is a model to continue from. A caller who
    already has random `checks`, the `noise` level or a good `order` of the variables can pass them. With a
    `focus`, errors are measured under that distribution instead of the axes' own.
    """

    tensor: Tensor
    rng: np.random.Generator
    ranks: Ranks | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)
    pivots: Array | None = None
    start: Model | None = None
    checks: Holdout | None = None
    noise: float | None = None
    order: Sequence[int] | None = None
    focus: Focus | None = None

    def __post_init__(self) -> None:
        grid, meter = self.tensor.grid, self.tensor.meter
        self.start = self.start and restated(self.start, grid.domain)
        order: Sequence[int] = range(len(grid.shape))
        self._reorder_ranks: list[int] = []
        if grid.adaptive_axes and (self.ranks is None or isinstance(self.ranks, Real)):
            order = self.start.order if self.start else self.order or order
            self._reorder_ranks = list(REORDER_RANKS)
        shape = [limits.RANK if k in grid.adaptive_axes else grid.shape[k] for k in order]
        self._max_ranks = bond_ranks(limits.RANK if self.ranks is None else self.ranks, shape)
        weight = self.focus.weight if self.focus else None
        self.interpolant = Interpolant(self.tensor, self.rng, order, self._max_ranks, weight, self.start)
        self._check_count = min(CHECKS // 2 if self.checks else CHECKS, max(meter.budget // 12, 1))
        self.reserve = min(max(self._check_count, meter.budget // 25), MOST_CHECKS)  # for the last checks
        self._rank_limit = self._first_rank_limit()
        self._grid_noise = GridNoise(self.tensor, self.rng)
        self.error = math.inf
        self.confirmed: Holdout | None = None  # fresh checks on which `best` met the goal
        self._last_checks: Holdout | None = None
        limits.require_memory("this cross", self.plan().memory)

    def _cost(self, limit: int) -> float:
        """About the evaluations needed to reach the rank `limit`, checks included."""
        grid = self.tensor.grid
        cost = (
            self.interpolant.cost(limit) + 2 * self._check_count + FIRST_AXIS_COST * len(grid.adaptive_axes)
        )
        return min(cost, grid.entries) + self._check_count * (
            grid.domain.any_continuous and not grid.adaptive_axes
        )

    def _first_rank_limit(self) -> int:
        budget = self.tensor.meter.left
        first = max(FIRST_RANK, max(self.start.ranks) + 1) if self.start else FIRST_RANK
        for limit in range(first, 0, -1) if self.ranks is None else [max(self._max_ranks)]:
            if self._cost(limit) <= budget:
                return limit
        raise InputError(
            f"a budget of {budget:,} is too small: a cross of rank {limit} on this grid takes about"
            f" {self._cost(limit):,.0f} evaluations. Raise the budget, or use fit, which works with any",
            "budget",
        )

    def plan(self) -> Plan:
        cost = self._cost(self._rank_limit)
        # On adaptive axes, indices are wider, and one batch holds the first fibers of all axes.
        bytes_per_index = 16 if self.tensor.grid.adaptive_axes else 1
        return Plan(int(cost), cost * (150 + bytes_per_index * len(self.tensor.shape)), exact=False)

    @property
    def target(self) -> float:
        """The requested root mean square error."""
        return self.tolerance.error(self.survey.size, self.survey.spread)

    @property
    def _goal(self) -> float:
        """The target, or the error that floating point allows if that is larger."""
        return max(self.target, PRECISION * self.survey.size / 10)

    @property
    def _left(self) -> int:
        meter = self.tensor.meter
        return meter.left if meter.limited else DEFAULT_BUDGET - meter.spent

    def step(self, error: float) -> Step:
        model = self.best.model
        return Step(self.tensor.meter.spent, max(model.ranks), holdout_error=error, model=model)

    def refine(self, reserve: int = 0) -> Steps:
        """Run the passes, leaving `reserve` evaluations for the final checks."""
        self._reserve = reserve
        self.survey = Survey(self.tensor, self.rng, self._check_count, self.focus, self.checks)
        self.best = Candidate.of(self.tensor.grid, self.start) if self.start else self._constant_candidate()
        try:
            with self.tensor.meter.keeping(reserve):
                stop = yield from self._refine()
        except BudgetSpent:
            stop = Stop("budget", STOPS["budget"])
        self.tensor.ignore_dead_nodes()
        if not self.confirmed:
            self.error = self.survey.checks.error(self.best)
        return stop

    def last_checks(self) -> Holdout:
        """Values that did not steer the cross, on which to measure the error of `best`."""
        self._last_checks = self.confirmed or self._last_checks or self.survey.fresh_checks(self.best)
        return self._last_checks

    def _constant_candidate(self) -> Candidate:
        grid = self.tensor.grid
        constant = TensorTrain.constant(grid.shape, float(self.survey.checks.values.mean()))
        return Candidate(grid, constant, grid.model(constant) if grid.adaptive_axes else None)

    def _refine(self) -> Steps:
        survey, adaptive = self.survey, bool(self.tensor.grid.adaptive_axes)
        hints = Hints.of(survey.first_hints(self.pivots))
        if not survey.largest_deviation:
            return self._stop_as_constant()
        error = survey.spread
        if self.start:
            survey.follow(self.best)
            if stop := self._finished(self.best)[0]:
                return stop
            error = min(error, survey.checks.error(self.best))
        if adaptive and self.noise is None:
            self.noise = rounding_noise(survey.checks.values)
            self._measure_noise(hints.certain[-1:])
        history: list[Pass] = []
        tolerance = self._tolerance_at(progress.AIM * error)
        while True:
            accuracy = self._accuracy(tolerance)
            candidate = self.interpolant.run(accuracy, self._rank_limit, hints, survey.pool, self._left)
            survey.follow(candidate)
            first_error = self._accept(candidate, first=not history and not self.start)
            stop, missed = self._finished(candidate)
            if stop:
                return stop
            error, rank = survey.checks.error(candidate), max(candidate.values.ranks)
            if error > first_error:
                # New checks show that the earlier ones underestimated the error.
                history = [each._replace(error=max(each.error, error)) for each in history]
            history.append(Pass(error, rank, self.interpolant.capped, tolerance, self.tensor.meter.spent))
            yield self.step(self.error)
            reason = self._reason_to_give_up(history, unresolved=bool(len(missed)))
            if reason == "precision" and not self._confirm_precision():
                history = [each._replace(error=max(each.error, self.error)) for each in history]
            elif reason:
                return Stop(reason, STOPS[reason])
            self._reorder(candidate, error)
            hints = Hints.of(missed)
            if len(missed) and not history[-1].capped:
                continue
            if self.interpolant.axes_unresolved:
                # Noise may be larger elsewhere than where it was first measured.
                self._measure_noise(survey.highest(candidate))
                tolerance = max(tolerance, self._noise_floor)
            elif not history[-1].capped:
                # The probes found no error but the checks did: tighten the tolerance, and hint at them.
                tolerance, hints = self._lowered_tolerance(history), survey.hints(candidate, history)
            if history[-1].capped:
                if not self._raise_rank_limit():
                    return Stop("budget", STOPS["budget"])
                tolerance = min(self._tolerance_at(progress.next_error(history)), tolerance)
            hints = hints._replace(
                certain=np.vstack([hints.certain, survey.unmatched(candidate, self._goal)])
            )

    def _accuracy(self, tolerance: float) -> Accuracy:
        peak = self.survey.largest if self.survey.concentrated else 0.0
        # Rounding errors are relative, so unlike noise they do not hide the low tails of a peak.
        noise = self.noise if self.noise and self.noise > ROUNDING_LEVEL * peak else 0.0
        return Accuracy(tolerance, min(self._tolerance_at(0.0), tolerance), peak, NOISE_FLOOR * noise)

    def _measure_noise(self, near: Array) -> None:
        self.noise = max(self.noise or 0.0, noise_on_lines(self.tensor, near, self.rng))

    @property
    def _noise_floor(self) -> float:
        return NOISE_FLOOR * (self.noise or 0.0) if self.tensor.grid.adaptive_axes else 0.0

    def _tolerance_at(self, error: float) -> float:
        """The pivoting tolerance for each bond and axis, in a pass that aims at this total error."""
        aim = max(error if self.tensor.grid.adaptive_axes else 0.0, self._goal)
        share = self.survey.pointwise(aim) / 2 / math.sqrt(len(self.tensor.shape))
        return max(share, self._noise_floor, EPSILON * self.survey.largest / 16)

    def _lowered_tolerance(self, history: list[Pass]) -> float:
        """The next pass's tolerance: low enough for the goal, if the budget allows."""
        last = history[-1]
        enough = MARGIN * self._goal / max(last.error, self._goal)
        affordable = 10 ** -progress.digits_to_ask(history, self._left)
        # An error far above the tolerance comes from places that probes miss; going lower cannot help.
        lowest = max(self._noise_floor, self._tolerance_at(0.0) / 100)
        return max(last.tolerance * max(enough, affordable), lowest)

    def _raise_rank_limit(self) -> bool:
        """Double the limit (near the noise, add 2) as far as the budget allows; else False."""
        if self._rank_limit >= max(self._max_ranks):
            self.interpolant.passes.turn()
            return True
        cautious = progress.near_noise(self.error, self.survey.spread, self.noise)
        for limit in range(
            min(self._rank_limit + (2 if cautious else self._rank_limit), limits.RANK), self._rank_limit, -1
        ):
            if self._cost(limit) - self._cost(self._rank_limit) <= self._left:
                self._rank_limit = limit
                return True
        return False

    def _stop_as_constant(self) -> Stop:
        self.best, value = self._constant_candidate(), float(self.survey.checks.values[0])
        if self.survey.checks.exhaustive:
            return Stop("tolerance", f"The function is {value:g} at every entry.")
        return Stop(
            "constant" if value else "zero",
            f"The function was {value:g} at all {self.tensor.meter.spent:,} points tried, and so is the"
            " model. If it differs in a small region, give a point of that region in pivots.",
        )

    def _accept(self, candidate: Candidate, first: bool) -> float:
        """Keep the candidate if it is the best so far, and return its error."""
        error = self.survey.checks.error(candidate)
        self.error = math.inf if first else self.survey.checks.error(self.best)
        if error <= max(self.error, self._goal):
            self.best, self.error = candidate, error
        return error

    def _meets_goal(self, checks: Holdout, candidate: Candidate) -> bool:
        value, standard_error = checks.estimate(candidate)
        return value + 2 * standard_error <= self._goal

    def _finished(self, candidate: Candidate) -> tuple[Stop | None, Array]:
        """A stop if fresh checks confirm the goal, and the entries of any features that the model lacks."""
        survey, missed = self.survey, self.survey.checks.indices[:0]
        if not self._meets_goal(survey.checks, candidate):
            return None, missed
        if survey.detect_concentration(candidate) and not self._meets_goal(survey.checks, candidate):
            return None, missed
        if len(missed := survey.missed_features(candidate, self._goal)):
            return None, missed
        if self.ranks is None and candidate.from_pass:
            candidate = self._rounded(candidate)
        with self.tensor.meter.keeping(-self._reserve):
            checks = survey.fresh_checks(candidate)
        if not self._meets_goal(checks, candidate):
            survey.checks = checks
            return None, missed
        self.best, self.confirmed, self.error = candidate, checks, checks.error(candidate)
        where = "every entry" if checks.exhaustive else f"{len(checks.values):,} fresh points"
        if self.error <= self.target:
            return Stop("tolerance", f"The tolerance was reached, as checked on {where}."), missed
        return Stop("precision", f"Machine precision was reached, as checked on {where}."), missed

    def _confirm_precision(self) -> bool:
        """Whether fresh checks also find only rounding errors. If not, they steer the next passes."""
        with self.tensor.meter.keeping(-self._reserve):
            checks = self.survey.fresh_checks(self.best)
        if (error := checks.error(self.best)) < ROUNDING_LEVEL * self.survey.size:
            self._last_checks = checks
            return True
        self.survey.checks, self.error = checks, error
        return False

    def _rounded(self, candidate: Candidate) -> Candidate:
        """The candidate at lower ranks, if it then still meets the goal."""
        values = candidate.values.round(0.1 * self.target / (self.survey.size or 1.0))
        if values.ranks == candidate.values.ranks:
            return candidate
        rounded = self.interpolant.candidate(values)
        return rounded if self._meets_goal(self.survey.checks, rounded) else candidate

    def _reason_to_give_up(self, history: list[Pass], unresolved: bool) -> str | None:
        """A key of `STOPS`, or None to continue."""
        adaptive, last = bool(self.tensor.grid.adaptive_axes), history[-1]
        at_ranks = last.capped and self._rank_limit >= max(self._max_ranks)
        if unresolved:
            return "unresolved" if len(history) > (2 if at_ranks else 4 * progress.PATIENCE) else None
        if at_ranks:
            return None if progress.gained(history, 1) and (adaptive or len(history) < 4) else "ranks"
        if progress.at_rounding(history, self.survey.size):
            return "precision"
        if not adaptive:
            self.noise = self._grid_noise.level(self.interpolant.passes.fibers, self.survey.checks, history)
        at_floor = last.tolerance <= self._noise_floor if adaptive else last.capped
        if at_floor and progress.at_noise(history, self.survey.spread, self.noise):
            return "noise"
        if self._left <= 0 or (progress.stuck(history) and self.interpolant.axes_unresolved):
            return "budget"
        return "stalled" if progress.stuck(history) else None

    def _reorder(self, candidate: Candidate, error: float) -> None:
        """Move interacting variables together to lower the ranks. That discards the pivots: do it early."""
        due = self._reorder_ranks and max(candidate.values.ranks) >= self._reorder_ranks[0]
        if due and error > 2 * self._goal and self._left > 5 * self.tensor.meter.spent:
            self.interpolant.reorder(candidate.model, error / 4, self.survey.pool)
            del self._reorder_ranks[0]
