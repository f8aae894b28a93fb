"""Cross-validation: fits that each leave out one fold, a fit of all values, and the model made from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from ttfit.regression.als.ridge import RidgeTrain
from ttfit.regression.committee import Committee
from ttfit.regression.ensemble import Ensemble, has_trains, parts
from ttfit.regression.kernel.learner import KernelLearner
from ttfit.regression.learner import Effort, Surrogate, WarmStart
from ttfit.regression.observations import Observations
from ttfit.regression.state import FitState
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.validation.held_out import HeldOut
from ttfit.validation.stacking import stacked

FOLDS = 10
# Further folds may refit about this many values in all.
MOST_REFITTED = 3_000
# Up to this size, more folds and the kernels are cheap, and they matter most.
SMALL_SAMPLE = 2_000
# Beyond FEW_VALUES, kernels only help if the series needs at least SCARCE degrees of freedom per value.
FEW_VALUES, SCARCE = 400, 0.04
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
SCORE_MARGIN, LEAST_TO_PROVE = 12.0, 30
# A fit whose score is worse by less than this is worth averaging in.
COMPARABLE = 1.0
# Trains in another order are written out to be averaged, if they have at most this many coefficients.
MOST_AVERAGED = 1_000_000
# A last fit is skipped if it would add less than this share of the values.
LEAST_ADDED = 0.03
# A fit is discarded if it differs from the others, between the points, by this many held-out errors.
MOST_DISAGREEMENT = 2.0
# The significance level at which far residuals count as crowded among the held-out rows.
OVERFIT_CHANCE = 0.02


def effort_for(count: int, dimensions: int) -> float:
    """The work that a search may spend on this many values. Most finish well short of it."""
    return 3.5 * (min(max(count, 50), 60_000) / 3_000) ** 0.5 * max(1.0, dimensions / 14) + 1e-5 * count


class Validated(NamedTuple):
    state: FitState  # its surrogate is the weighted mean of all learners
    series: FitState  # the fit of all values, for a later fit to continue from
    held: HeldOut


@dataclass(frozen=True)
class Validation:
    """A fold of -1 is never held out. `probes` are points like those at which the model will be used."""

    observations: Observations
    folds: Array
    probes: Array
    keep_outliers: bool
    runs: bool = False
    measured: bool = False  # measurements are expensive, so a kernel is worth fitting to twice as many

    @property
    def _small(self) -> bool:
        return len(self.observations) <= SMALL_SAMPLE

    def held_out(self, committee: Committee, rows: Array) -> HeldOut:
        """The committee's predictions of these rows (a mask). Outliers count unless the caller drops them."""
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
        observations, folds = self.observations, self.folds if self.folds.any() else self.folds - 1
        first = earlier.refitted(observations[folds != 0], Effort(allowed, explore))
        kernels = self._kernels(first)
        checked = [self._committee(first, folds != 0, kernels)]
        held = self.held_out(checked[0], folds == 0)
        left_out = np.array([rms(row) for row in checked[0].leave_one_out()] if kernels else [0.0])
        if kernels and len(np.unique(held.groups)) >= LEAST_TO_COMPARE and self._kernels_lose(held, left_out):
            kernels, held, left_out = [], held.of_members(slice(2)), np.zeros(1)
        # The series' leave-one-out error is optimistic. If a kernel's is lower even so, the series gets no
        # more effort.
        series_leads = left_out[0] <= left_out.min()
        fold_effort = allowed * FOLD_EFFORT if series_leads and has_trains(checked[0].members[0]) else 0.0
        proven_score = (
            _proven_score(held, observations.values, first.scale)
            if series_leads and not self.runs
            else np.inf
        )
        if explore:
            origin = replace(origin, scale=first.scale, warm=WarmStart(first.warm.order))
        for fold in range(1, min(FOLDS, 1 + MOST_REFITTED // len(observations)) if self._small else 0):
            if not 0 < np.count_nonzero(folds == fold) < len(folds) or stacked(held).held.settled:
                break
            rest = observations[folds != fold]
            other = origin.refitted(rest, Effort(fold_effort, explore))
            # This short search may miss a structure that the first fit found. If the first's lead in score is
            # too large to be luck, this fold continues from it. Scores say nothing about new runs.
            missed = other.score > first.score + LUCK + LUCK_PER_DOF * first.dof / len(rest)
            if missed and series_leads and not self.runs:
                other = first.refitted(rest, Effort(fold_effort, explore=False))
            elif other.score > proven_score:
                # The first fit is far better, but too flexible to forget this fold's values if it continued.
                # Further folds would only measure a worse model than the one that is returned.
                break
            checked.append(self._committee(other, folds != fold, kernels, checked[0]))
            held += self.held_out(checked[-1], folds == fold)
        if np.mean(folds == 0) < LEAST_ADDED and not self._small:
            weighed = replace(first, weighting=first.weighed(observations))
            return self.concluded(checked[0]._replace(state=weighed), checked, held)
        last = first.refitted(observations, Effort(allowed / 2, explore and self._small and series_leads))
        return self.concluded(self._committee(last, slice(None), kernels, checked[0]), checked, held)

    def _kernels(self, series: FitState) -> list[KernelLearner]:
        count = len(self.observations)
        if len(series.domain) > MOST_VARIABLES:
            return []
        if count > FEW_VALUES and series.dof < SCARCE * count and not self.runs:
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
        return self.concluded(self._committee(last, slice(None), []), [checked], held)

    def concluded(self, last: Committee, checked: list[Committee], held: HeldOut) -> Validated:
        """The final model.

        `held` are the `checked` committees' predictions; `last` was fitted to all values.
        """
        weights, mixed = stacked(held, last.leave_one_out() if self.runs else None)
        fits = [last, *checked]
        values = np.array([fit.state.predict(self.probes) for fit in fits])
        distances = [rms(row) for row in values - np.median(values[1:], axis=0)]
        limit = MOST_DISAGREEMENT * rms(held.shape_residuals[0])
        agreeing = [fit for fit, distance in zip(fits, distances) if not distance > limit] or [last]
        base = last if _compatible(last, agreeing[0]) else agreeing[0]
        series = _mean_series(agreeing) if self._small and not self.runs else agreeing[0].members[0]
        base = base._replace(members=[series, *base.members[1 : len(weights)]])
        # The kernels may leave far less error than the series, and rounding must then be finer.
        error = float(np.fmin(base.state.model_error, rms(mixed.shape_residuals) / base.state.scale / 2))
        return Validated(
            replace(base.mean(weights), warm=agreeing[0].state.warm, model_error=error), last.state, mixed
        )


def _proven_score(held: HeldOut, values: Array, scale: float) -> float:
    """An upper confidence bound on the series' score, from its held-out error.

    Held-out values that vary much less than all `values` have missed a rare feature, and prove nothing.
    """
    if len(held) < LEAST_TO_PROVE or deviation(held.observed) < deviation(values) / 2:
        return np.inf
    return 2 * math.log(rms(held.residuals[0]) / scale + 1e-300) + SCORE_MARGIN / math.sqrt(len(held))


def _held_out_outliers(far: Array, held: Array) -> Array:
    """Which of the `held` rows are outliers, given the rows whose residuals are `far` (both are masks).

    Outliers strike fitted and held-out rows alike. If the far ones crowd among the held-out rows, the model
    is overfitted, and they are its own errors.
    """
    chance = bdtrc(int(np.sum(far & held)) - 1, int(far.sum()), held.mean()) if far.any() else 1.0
    return far[held] & (chance > OVERFIT_CHANCE)


def _compatible(one: Committee, other: Committee) -> bool:
    """Whether their members can be added up as trains."""
    return one.state.scale == other.state.scale and all(
        a.knots == b.knots for a, b in zip(one.state.features, other.state.features)
    )


def _mean_series(fits: list[Committee]) -> Surrogate:
    """The mean of the folds' series. On few values a search's choices vary, so the mean beats each one."""
    base, order = fits[0], fits[0].state.warm.order
    series = [base.members[0]] + [
        fit.members[0]
        for fit in fits[1:]
        if _compatible(base, fit)
        and fit.state.score < base.state.score + COMPARABLE
        and all(
            part.follows(order) or part.size <= MOST_AVERAGED
            for part in parts(fit.members[0])
            if isinstance(part, RidgeTrain)
        )
    ]
    return Ensemble(series, np.full(len(series), 1 / len(series)))
