"""Fitting a squared train to an unnormalised log density, in few evaluations.

The logarithm of a density often has low rank even when the density does not. So the evaluations are spent on
a cross of the logarithm: over the whole box if that is cheap, and otherwise where the mass lies. The square
root of the density is then crossed from that model, which needs no further evaluations.

Between separated modes the logarithm has a kink and therefore high rank. In that case the square root is
crossed directly from the function. Importance weights against the true density choose among the attempts, and
fresh draws measure the chosen one.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ttfit import limits
from ttfit.densities.density import Density
from ttfit.densities.exploring import Cloud, LogDensity, effective_share, explore
from ttfit.densities.square import Square, log_stretch, piecewise_root
from ttfit.errors import InputError, PoorFitWarning, TTFitError
from ttfit.meter import Meter
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.results import Function, Plan, Tolerance, callers_level
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.tensor.threads import serial_blas
from ttfit.tt_cross.controller import Cross
from ttfit.tt_cross.grid import Grid, Tensor

DEFAULT_BUDGET, LEAST_BUDGET_PER_VARIABLE = 100_000, 250
# Once its error is acceptable, a cross continues only while it has spent less than this share of its budget.
POLISHING_SHARE = 0.1
GOOD_SHARE, POOR_SHARE = 0.95, 0.5
# Shares of the budget: for the logarithm over all the axes, for finding the mass, and for the last checks.
WHOLE_SHARE, EXPLORING_SHARE, CHECKS_SHARE = 0.25, 0.2, 0.1
MOST_CHECKS, ATTEMPTS, PIVOTS = 4_000, 4, 6
# Limits on evaluations of the model of the logarithm, which cost only time: for exploring, for the cross of
# the root, and for that cross per evaluation of the budget.
MODEL_EXPLORING, MODEL_CROSS, MODEL_CROSS_PER_BUDGET = 100_000, 1_500_000, 75
# Draws beyond this share of the narrowed box's half-width show that the box cuts off mass.
EDGE = 0.95
# Mass is missing at a point where the true density is this many times the fitted one.
MISSING = 30
# The model of the logarithm is clipped this far above the highest known value, to prevent overflow.
MOST_ABOVE = 50.0
# The cross over the whole box may take this many evaluations, times about d². That suffices only at low rank.
WHOLE_EVALUATIONS = 40


class Aim(NamedTuple):
    """A cross aims at the error `best`, may stop at `enough`, and is abandoned above `hopeless`."""

    best: float
    enough: float
    hopeless: float
    relative: bool


# 1 − effective share is about the squared error of the logarithm, or four times that of the root (relative).
LOGARITHM, ROOT = Aim(0.02, 0.12, 1.0, relative=False), Aim(0.005, 0.04, 0.5, relative=True)


class Trial(NamedTuple):
    """A fitted density, draws from it, the true logarithm at those, and their log importance weights."""

    square: Square
    points: Array
    logs: Array
    log_weights: Array
    missing: float  # the share of the explored mass where the fit has almost none

    @property
    def share(self) -> float:
        return effective_share(self.log_weights) * (1 - self.missing)

    @property
    def log_normalizer(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights)) - math.log(len(self.log_weights))


@dataclass
class DensityFit:
    """`meter` gives the log density in the variables' own units; NaN and −inf mean a density of zero."""

    meter: Meter
    axes: Domain
    rng: np.random.Generator
    pivots: Array

    def __post_init__(self) -> None:
        # A cross evaluates every node of a discrete axis at least once.
        nodes = sum(len(axis.nodes) for axis in self.axes if not axis.continuous)
        least = max(LEAST_BUDGET_PER_VARIABLE * (len(self.axes) + 1), nodes) + 2 * len(self.pivots)
        if self.meter.budget < least:
            advice = "; make axes with many nodes continuous" if 2 * nodes > least else ""
            raise InputError(
                f"a budget of {self.meter.budget:,} is too small: a density of {len(self.axes)} variables"
                f" on these axes needs at least {least:,}{advice}",
                "budget",
            )
        self._checks = min(int(CHECKS_SHARE * self.meter.budget), MOST_CHECKS)
        self._model_budget = min(MODEL_CROSS, MODEL_CROSS_PER_BUDGET * self.meter.budget)
        limits.require_memory("this density", self.plan().memory)

    def plan(self) -> Plan:
        return Plan(self.meter.budget, 2e8 + MODEL_CROSS * (100.0 + 4 * len(self.axes)), exact=False)

    def _logs(self, points: Array) -> Array:
        # Retries may have used up what a stage counted on; points beyond the budget then count as failed.
        values, affordable = np.full(len(points), np.nan), max(self.meter.left, 0)
        values[:affordable] = self.meter(points[:affordable]) if affordable else []
        return values + log_stretch(self.axes, points)

    def _log_density(self, points: Array) -> Array:
        return np.nan_to_num(self._logs(points), nan=-np.inf, neginf=-np.inf)

    @serial_blas()
    def run(self) -> Density:
        self._trials: list[Trial] = []
        self._surrogate: LogDensity | None = None
        self._of_high_rank = False
        with self.meter.keeping(self._checks):
            self._fit()
        if not any(trial.share for trial in self._trials):
            self._tried(self._normal)
        best = max(self._trials, key=lambda trial: trial.share, default=None)
        last = best and self._trial(best.square, self._checks)
        if last is None or not np.isfinite(last.log_weights).any():
            raise TTFitError("the fitted density missed the true one; raise the budget, or give pivots")
        weights = np.exp(last.log_weights - last.log_normalizer)
        error = math.hypot(deviation(weights) / math.sqrt(len(weights)), last.missing)
        stop = (
            f"The effective sample size is {last.share:.1%} of {len(weights):,} fresh draws (100% is exact)."
        )
        if last.missing > 1 - GOOD_SHARE:
            stop += " The fit misses some of the mass that the initial search found."
        if last.share < GOOD_SHARE:
            more = "More evaluations will not raise it" if self._of_high_rank else "More evaluations may help"
            stop += f" {more}; variables that are less correlated would need lower ranks."
        if poor := last.share < POOR_SHARE:
            stop += " The density is poor, and its normaliser is unreliable."
            warnings.warn(stop, PoorFitWarning, stacklevel=callers_level())
        shown = tuple(range(len(self.axes)))
        return Density(
            last.square, shown, last.log_normalizer, error, last.share, self.meter.spent, poor, stop
        )

    def _fit(self) -> None:
        budget = self.meter.budget
        allowance = min(int(WHOLE_SHARE * budget), WHOLE_EVALUATIONS * (len(self.axes) + 2) ** 2)
        whole = self._cross(self._logs, self.axes, allowance, LOGARITHM._replace(enough=0, hopeless=math.inf))
        if whole and (whole.confirmed or not whole.survey.largest_deviation):
            model = whole.best.model
            self._cloud = explore(model.evaluate, self.axes, self.pivots, self.rng, MODEL_EXPLORING)
            if any(self._tried(partial(self._root_of, model, model.evaluate)) for _ in range(2)):
                return
        self._cloud = explore(
            self._log_density, self.axes, self.pivots, self.rng, int(EXPLORING_SHARE * budget)
        )
        directly = self._cloud.has_valleys(self._log_density, self.axes, self.rng, min(budget // 50, 200))
        for _ in range(ATTEMPTS):
            before = len(self._trials)
            if self._tried(self._directly if directly else self._by_logarithm):
                return
            if self._trials and self._spare < budget / 10:
                return
            if len(self._trials) == before or self._trials[-1].share < POOR_SHARE:
                directly = not directly

    def _cross(self, function: Function, box: Domain, budget: int, aim: Aim, **options: Any) -> Cross | None:
        """The finished cross; None if the budget is too small, or the error is hopeless after half of it."""
        meter = Meter(function, max(budget, 1))
        tolerance = Tolerance(rtol=aim.best) if aim.relative else Tolerance(atol=aim.best)
        try:
            cross = Cross(Tensor(meter, Grid(box, adaptive=True)), self.rng, None, tolerance, **options)
        except InputError:
            return None
        for _ in cross.refine():
            error = cross.error / (cross.survey.size if aim.relative else 1)
            if error > aim.hopeless and meter.spent > budget / 2:
                return None
            if error < aim.enough and meter.spent > POLISHING_SHARE * budget:
                break
        return cross

    @property
    def _spare(self) -> int:
        return self.meter.left - self._checks // 4

    def _by_logarithm(self, box: Domain) -> Cross | None:
        if not (cross := self._cross(self._logs, box, self._spare, LOGARITHM, focus=self._cloud.focus(box))):
            return None
        indices, logs = cross.tensor.remembered()
        model = cross.best.model
        return self._root_of(
            model, self._cloud.capped(model, cross.tensor.grid.coordinates(indices), logs), box
        )

    def _root_of(self, model: Model, surrogate: LogDensity, box: Domain) -> Cross | None:
        """The cross of the root from `surrogate`, which is the logarithm's `model` or a capped form of it."""
        self._surrogate, order = surrogate, self._cloud.order(model.evaluate, range(len(box)), self.rng)
        return self._root(surrogate, box, self._model_budget, ROOT._replace(hopeless=math.inf), order=order)

    def _normal(self, box: Domain) -> Cross | None:
        """The last resort: the root of a normal density with the cloud's mean and covariance."""
        radius, top = self._cloud.radius(box), self._cloud.logs.max()
        return self._root(
            lambda at: top - radius(at) ** 2 / 2, box, self._model_budget, ROOT._replace(hopeless=math.inf)
        )

    def _directly(self, box: Domain) -> Cross | None:
        return self._root(self._log_density, box, self._spare, ROOT)

    def _root(
        self, log_density: LogDensity, box: Domain, budget: int, aim: Aim, **options: Any
    ) -> Cross | None:
        top = float(self._cloud.logs.max())

        def root(points: Array) -> Array:
            return np.exp(np.minimum(log_density(points) - top, MOST_ABOVE) / 2)

        return self._cross(root, box, budget, aim, pivots=self._cloud.pivots(box, PIVOTS), **options)

    def _tried(self, root_in: Callable[[Domain], Cross | None]) -> bool:
        """Cross a root in the box that holds the mass, and measure its density. Returns whether to stop."""
        self._surrogate = None
        cross = root_in(box := self._cloud.box(self.axes))
        if cross is None or not cross.best.model.rms():
            return False
        rounding = min(cross.error / (cross.survey.size or 1.0), ROOT.enough)
        square = Square(piecewise_root(cross.best.model, self.axes, rounding))
        self._trials.append(trial := self._trial(square, self._checks // 4))
        if trial.share > 0:
            self._cloud = self._cloud.joined(trial.points, trial.logs, trial.log_weights, self.rng)
        units = box.units(square.sample(self.rng, 10_000)).T
        cut = np.array([own.bounds for own in box]) != np.array([axis.bounds for axis in self.axes])
        at_edge = ((units < -EDGE) & cut[:, 0]) | ((units > EDGE) & cut[:, 1])
        # If the model of the logarithm is right and its root is not, more evaluations cannot help.
        self._of_high_rank = bool(
            self._surrogate and rms(trial.logs - self._surrogate(trial.points)) < LOGARITHM.best
        )
        self._of_high_rank &= bool(np.isfinite(trial.logs).all()) and trial.share < GOOD_SHARE
        return (trial.share >= GOOD_SHARE or self._of_high_rank) and at_edge.any(axis=1).mean() < 1e-3

    def _trial(self, square: Square, count: int) -> Trial:
        """Measure a fitted density on up to `count` draws, and look for explored mass that it lacks."""
        cloud = self._cloud
        points = square.sample(self.rng, max(min(count, self.meter.left - cloud.modes), 1))
        logs = self._log_density(points)
        trial = Trial(square, points, logs, logs - square.log_density(points), 0.0)
        if not np.isfinite(logs).any():
            return trial
        # Explored points that are lower than nearly all draws lie in the tails, and hold little mass.
        high = cloud.logs >= np.quantile(logs[np.isfinite(logs)], 0.05)
        ratios = cloud.logs - trial.log_normalizer - square.log_density(cloud.points)
        missed = high & (ratios > math.log(MISSING))
        # An ascent can stall far out on a ridge of a fitted mode. Only a valley shows a separate one.
        if len(ends := np.flatnonzero(missed[: cloud.modes])):
            draws = Cloud(points[np.isfinite(logs)], logs[np.isfinite(logs)])
            missed[ends] = draws.separated(cloud.points[ends], cloud.logs[ends], self._log_density, self.axes)
        # The mass of a mode that only ascents found is unknown; the share of ascents that ended there
        # estimates it.
        return trial._replace(missing=float(max(missed.mean(), missed[: max(cloud.modes, 1)].mean())))
