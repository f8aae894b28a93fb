"""The final model: the fit of all values, checked against the folds' fits and averaged with them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttfit.regression.als.ridge import RidgeTrain
from ttfit.regression.committee import Committee
from ttfit.regression.ensemble import Ensemble, parts
from ttfit.regression.learner import Surrogate
from ttfit.regression.state import FitState
from ttfit.tensor.linalg import Array, rms
from ttfit.validation.held_out import HeldOut
from ttfit.validation.stacking import stacked

# A fold's series joins the average if its score is worse than the first series' by less than this.
COMPARABLE = 1.0
# A train in another order must be expanded to a dense array to be averaged, of at most this many entries.
MOST_AVERAGED = 1_000_000
# A series is discarded if it differs from the folds' median, at the probes, by this many held-out errors.
MOST_DISAGREEMENT = 2.0


class Validated(NamedTuple):
    state: FitState  # its surrogate is the weighted mean of all learners
    series: FitState  # the fit of all values, for a later fit to continue from
    held: HeldOut


def final_model(
    last: Committee, of_folds: list[Committee], held: HeldOut, probes: Array, *, runs: bool, average: bool
) -> Validated:
    """`last` was fitted to all values, and `held` are the predictions of the committees `of_folds`.

    `runs` says that whole runs were held out. With `average`, the series is the mean of all fits that agree.
    """
    weights, mixed = stacked(held, last.leave_one_out() if runs else None)
    agreeing = _agreeing(last, of_folds, probes, MOST_DISAGREEMENT * rms(held.shape_residuals[0]))
    base = last if _compatible(last, agreeing[0]) else agreeing[0]
    series = _mean_series(agreeing) if average else agreeing[0].members[0]
    base = base._replace(members=[series, *base.members[1 : len(weights)]])
    # The kernels may leave far less error than the series, and rounding must then be finer.
    error = float(np.fmin(base.state.model_error, rms(mixed.shape_residuals) / base.state.scale / 2))
    return Validated(
        replace(base.mean(weights), warm=agreeing[0].state.warm, model_error=error), last.state, mixed
    )


def _agreeing(last: Committee, of_folds: list[Committee], probes: Array, limit: float) -> list[Committee]:
    """The fits whose series are within `limit` of the folds' median; only `last`, if there are none."""
    fits = [last, *of_folds]
    values = np.array([fit.state.predict(probes) for fit in fits])
    distances = [rms(row) for row in values - np.median(values[1:], axis=0)]
    return [fit for fit, distance in zip(fits, distances) if not distance > limit] or [last]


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
