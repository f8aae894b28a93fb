"""Cross-validation: fits that each leave out one fold, and then a fit of all values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from ttfit.regression.committee import Committee
from ttfit.regression.ensemble import has_trains
from ttfit.regression.kernel.learner import KernelLearner
from ttfit.regression.learner import Effort, WarmStart
from ttfit.regression.observations import Observations
from ttfit.regression.state import FitState
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.validation.final import Validated, final_model
from ttfit.validation.held_out import HeldOut
from ttfit.validation.stacking import stacked

FOLDS = 10
# The folds after the first may together be fitted to about this many values.
MOST_REFITTED = 3_000
# Up to this size, more folds and the kernels are cheap, and they matter most.
SMALL_SAMPLE = 2_000
# Beyond FEW_VALUES, kernels only help if the series uses at least FLEXIBLE degrees of freedom per value.
FEW_VALUES, FLEXIBLE = 400, 0.04
# Kernels are dropped if they have this many times the series' error on at least this many held-out groups.
OUTDONE, LEAST_TO_COMPARE = 2.0, 20
# A kernel cannot learn the scales of more variables than this from the values that it can afford.
MOST_VARIABLES = 100
# The share of the first fit's effort that each further fold gets.
FOLD_EFFORT = 0.05
# By luck alone, one search may beat another's score by LUCK + LUCK_PER_DOF × degrees of freedom per value.
LUCK, LUCK_PER_DOF = 0.3, 12.0
# Errors have heavy tails, so the logarithm of a mean of m squares may be too low by this much over √m.
# With fewer squares than the second number, it may be off by far more.
SCORE_MARGIN, LEAST_FOR_BOUND = 12.0, 30
# The fit of all values is skipped if fold 0 holds less than this share of them.
LEAST_ADDED = 0.03
# The significance level at which far residuals count as crowded among the held-out rows.
OVERFIT_CHANCE = 0.02


def effort_for(count: int, dimensions: int) -> float:
    """The work that a search may spend on this many values. Most finish well short of it."""
    return 3.5 * (min(max(count, 50), 60_000) / 3_000) ** 0.5 * max(1.0, dimensions / 14) + 1e-5 * count


class _FirstFold(NamedTuple):
    """The fit without fold 0, which gets the most effort, and what it shows about the learners."""

    series: FitState
    committee: Committee
    held: HeldOut
    kernels: list[KernelLearner]  # those worth fitting to the other folds
    # Whether the series has the lowest leave-one-out error. That estimate is optimistic for the series, so
    # if a kernel's is lower even so, the series gets no more effort.
    series_leads: bool


@dataclass(frozen=True)
class Validation:
    """A fold of -1 is never held out. `probes` are points like those at which the model will be used."""

    observations: Observations
    folds: Array
    probes: Array
    keep_outliers: bool
    runs: bool = False  # whether rows come in runs, which are held out whole
    measured: bool = False  # measurements are expensive, so a kernel is worth fitting to twice as many

    @property
    def _small(self) -> bool:
        return len(self.observations) <= SMALL_SAMPLE

    @property
    def _usable_folds(self) -> Array:
        """If all rows are in fold 0, none can be held out."""
        return self.folds if self.folds.any() else self.folds - 1

    def held_out(self, committee: Committee, rows: Array) -> HeldOut:
        """The committee's predictions of these rows (a mask). Outliers count unless the caller drops them."""
        # Outliers are judged among these rows and the latest ones, since a few rows alone show no gap.
        judged = rows | (np.arange(len(rows)) >= len(rows) - SMALL_SAMPLE)
        outliers = _held_out_outliers(
            committee.state.weighed(self.observations[judged]).outliers, rows[judged]
        )
        counted = self.keep_outliers | ~outliers
        observations = self.observations[rows][counted]
        shift = committee.shift.coefficients[0] * committee.state.scale
        return HeldOut(
            observations.points.T,
            observations.values,
            committee.predictions(observations.points) + shift,
            committee.deviations(observations.points),
            observations.weights * observations.importance,
            observations.groups,
            outliers[counted],
            np.full(len(observations), shift),
        )

    def _committee(
        self,
        state: FitState,
        rows: Array | slice,
        kernels: Sequence[KernelLearner],
        near: Committee | None = None,
    ) -> Committee:
        """The kernels' search for parameters starts from those of `near`."""
        state = replace(state, warm=replace(state.warm, kernels=near.state.warm.kernels if near else {}))
        return Committee.around(state, self.observations[rows], self.keep_outliers, kernels)

    def run(self, origin: FitState, earlier: FitState, allowed: float, explore: bool) -> Validated:
        """Fit without fold 0, without further folds while that is cheap and needed, and then with all values.

        The first fit continues from `earlier`, which must not have seen fold 0. Further folds start from
        `origin`, which must not have seen any of the values.
        """
        observations, folds = self.observations, self._usable_folds
        first = self._first_fold(earlier.refitted(observations[folds != 0], Effort(allowed, explore)))
        series = first.series
        if explore:
            origin = replace(origin, scale=series.scale, warm=WarmStart(series.warm.order))
        of_folds, held = [first.committee], first.held
        for fold in range(1, min(FOLDS, 1 + MOST_REFITTED // len(observations)) if self._small else 0):
            if not 0 < np.count_nonzero(folds == fold) < len(folds) or stacked(held).held.settled:
                break
            other = self._further_series(first, origin, observations[folds != fold], allowed, explore)
            if other is None:
                break
            of_folds.append(self._committee(other, folds != fold, first.kernels, first.committee))
            held += self.held_out(of_folds[-1], folds == fold)
        if np.mean(folds == 0) < LEAST_ADDED and not self._small:
            last = first.committee._replace(state=replace(series, weighting=series.weighed(observations)))
        else:
            effort = Effort(allowed / 2, explore and self._small and first.series_leads)
            series = series.refitted(observations, effort)
            last = self._committee(series, slice(None), first.kernels, first.committee)
        return self._final(last, of_folds, held)

    def _first_fold(self, series: FitState) -> _FirstFold:
        """Check the series that was fitted without fold 0, and decide whether kernels are worth fitting."""
        kernels, in_fold = self._kernels(series), self._usable_folds == 0
        committee = self._committee(series, ~in_fold, kernels)
        held = self.held_out(committee, in_fold)
        if not kernels:
            return _FirstFold(series, committee, held, [], series_leads=True)
        left_out = np.array([rms(row) for row in committee.leave_one_out()])
        if len(np.unique(held.groups)) >= LEAST_TO_COMPARE and self._kernels_lose(held, left_out):
            return _FirstFold(series, committee, held.of_members(slice(2)), [], series_leads=True)
        return _FirstFold(series, committee, held, kernels, series_leads=left_out[0] <= left_out.min())

    def _further_series(
        self, first: _FirstFold, origin: FitState, rest: Observations, allowed: float, explore: bool
    ) -> FitState | None:
        """The series for a further fold, fitted to the `rest`. None if it would misrepresent the first."""
        series = first.series
        # Without any effort only the polynomial is fitted, which is enough if the first fit is one too.
        beyond_polynomial = has_trains(first.committee.members[0]) or series.warm.indices
        work = allowed * FOLD_EFFORT if first.series_leads and beyond_polynomial else 0.0
        other = origin.refitted(rest, Effort(work, explore))
        if self.runs or not first.series_leads:  # scores say nothing about new runs, or about the kernels
            return other
        # This short search may miss a structure that the first fit found. If the first's lead in score is
        # too large to be luck, this fold continues from it.
        if other.score > series.score + LUCK + LUCK_PER_DOF * series.dof / len(rest):
            return series.refitted(rest, Effort(work, explore=False))
        # The first fit may be far better, yet so flexible that a continuation would still fit this fold's
        # values. Further folds would then only measure a worse model than the one that is returned.
        if other.score > _score_bound(first.held, self.observations.values, series.scale):
            return None
        return other

    def _kernels(self, series: FitState) -> list[KernelLearner]:
        count = len(self.observations)
        if len(series.domain) > MOST_VARIABLES:
            return []
        if count > FEW_VALUES and series.dof < FLEXIBLE * count and not self.runs:
            return []
        if self._small:
            return [KernelLearner(smooth=True), KernelLearner(smooth=False)]
        return [KernelLearner(smooth=False)] if self.measured and count <= 2 * SMALL_SAMPLE else []

    def _kernels_lose(self, held: HeldOut, left_out: Array) -> bool:
        """Whether more work on the kernels would be wasted.

        `left_out` are the members' leave-one-out errors.
        """
        if not self._small:
            return not stacked(held).weights[2:].any()
        errors = np.array([list(map(rms, held.shape_residuals)), left_out])
        return bool((errors[:, 2:] > OUTDONE * errors[:, :1]).all()) and not self.runs

    def continued(self, checked: Committee, held: HeldOut, allowed: float) -> Validated:
        """The fit of all values, continued from a series that the `held` values have already checked."""
        last = checked.state.refitted(self.observations, Effort(allowed / 2, explore=False))
        return self._final(self._committee(last, slice(None), []), [checked], held)

    def _final(self, last: Committee, of_folds: list[Committee], held: HeldOut) -> Validated:
        average = self._small and not self.runs
        return final_model(last, of_folds, held, self.probes, runs=self.runs, average=average)


def _score_bound(held: HeldOut, values: Array, scale: float) -> float:
    """An upper confidence bound on the series' score, from its held-out error.

    Held-out values that vary much less than all `values` have missed a rare feature, and give no bound.
    """
    count = len(np.unique(held.groups))
    if count < LEAST_FOR_BOUND or deviation(held.observed) < deviation(values) / 2:
        return np.inf
    return 2 * math.log(rms(held.residuals[0]) / scale + 1e-300) + SCORE_MARGIN / math.sqrt(count)


def _held_out_outliers(far: Array, held: Array) -> Array:
    """Which of the `held` rows are outliers, given the rows whose residuals are `far` (both are masks).

    Outliers strike fitted and held-out rows alike. If the far ones crowd among the held-out rows, the model
    is overfitted, and they are its own errors.
    """
    chance = bdtrc(int(np.sum(far & held)) - 1, int(far.sum()), held.mean()) if far.any() else 1.0
    return far[held] & (chance > OVERFIT_CHANCE)
