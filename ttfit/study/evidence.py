"""The values of a function so far, and the model fitted to them. Every automatic fit uses this class."""

import math
from dataclasses import replace

import numpy as np

from ttfit.errors import InputError
from ttfit.model.domain import Domain
from ttfit.model.integral import uniform_integral_error
from ttfit.model.model import Model
from ttfit.model.support import Rows, Support
from ttfit.regression.committee import Committee
from ttfit.regression.learner import Effort
from ttfit.regression.observations import Observations
from ttfit.regression.saved import resumed, saved
from ttfit.regression.state import FitState
from ttfit.results import Step, Stop
from ttfit.study import verdict
from ttfit.tensor.linalg import Array, rms
from ttfit.validation.claims import claims
from ttfit.validation.failures import failure_odds
from ttfit.validation.final import Validated
from ttfit.validation.folds import Validation, effort_for
from ttfit.validation.held_out import HeldOut


class Evidence:
    """Values with their folds, and a `state` that is fitted to all but fold 0. Points are coordinates."""

    def __init__(
        self,
        domain: Domain,
        rng: np.random.Generator,
        outliers: str = "keep",
        start: Model | None = None,
        ignored: tuple[int, ...] = (),
    ) -> None:
        if outliers not in ("keep", "drop"):
            raise InputError(f"outliers must be 'keep' or 'drop', not {outliers!r}")
        self.domain, self._rng, self.keep_outliers = domain, rng, outliers == "keep"
        blank = FitState.blank(domain, ignored)
        self._origin = self.state = blank if start is None else resumed(start, blank)
        self.explore = start is None
        self.failed, nothing = np.empty((0, len(domain))), np.empty(0, dtype=int)
        self.set_values(Observations.independent(self.failed, np.empty(0)), nothing, nothing)
        self.failure_odds: Model | None = None
        # The caller may set these: the rows' support, whether they come in runs or were measured, and the
        # noise.
        self.rows: Rows | None = None
        self.runs = self.measured = False
        self.noise: float | None = None

    def __len__(self) -> int:
        return len(self.observations)

    def add(
        self, points: Array, values: Array, folds: Array, importance: Array, twins: Array | None = None
    ) -> None:
        """A value that is not finite is a failure. The other columns are those of a `Batch`."""
        good = np.isfinite(values)
        new = replace(Observations.independent(points[good], values[good]), importance=importance[good])
        if twins is not None:
            new = replace(new, groups=np.cumsum(~twins)[good])
        everything = self.observations + new
        self.set_values(everything, np.r_[self.folds, folds[good]], np.arange(len(everything)))
        self.failed = np.vstack([self.failed, points[~good]])

    def set_values(self, observations: Observations, folds: Array, repeats: Array) -> None:
        """Replace all values. Rows at the same point share a number in `repeats`."""
        self.observations, self.folds, self._repeats = observations, folds, repeats

    def _validation(self, probes: Array) -> Validation:
        return Validation(self.observations, self.folds, probes, self.keep_outliers, self.runs, self.measured)

    def check(self, rows: Array) -> HeldOut:
        """How the present state predicts rows (a mask) that it has not seen."""
        return self._validation(self.failed).held_out(self._committee, rows)

    def update(self, share: float = 1 / 3) -> tuple[Step, HeldOut]:
        """A quick fit, with this share of the usual effort, and its check on fold 0."""
        fitted, allowed = self.observations[self.folds != 0], effort_for(len(self), len(self.domain)) * share
        self.state = self.state.refitted(fitted, Effort(allowed, self.explore))
        self._committee = Committee.around(self.state, fitted, self.keep_outliers)
        self.failure_odds = failure_odds(self.domain, self.observations.points, self.failed)
        held = self.check(self.folds == 0)
        series = self._committee.mean(np.array([1.0, 0]))
        counted = fitted[self.keep_outliers | (self._committee.data.weights > 0)]
        model, train_error = series.model(), counted.error(series.predict(counted.points))
        error = held.of_members(0).error.value if len(held) else None
        return Step(len(self), max(model.ranks), train_error, error, model=model), held

    def _probes(self) -> Array:
        """Random points like those at which the model will be used."""
        count = min(300 + 100 * len(self.domain), 2_000)
        if self.rows:
            return self.rows.between(self._rng, count)
        points = self.domain.sample(self._rng, count)
        works = self.failure_odds.evaluate(points) <= 0 if self.failure_odds else np.ones(count, bool)
        return points[works] if works.sum() > 50 else self.observations.points[:count]

    def conclude(self, unit: str, share: float = 1.0, confirmed: HeldOut | None = None) -> tuple[Step, Stop]:
        """The final model, its errors and the advice. `share` scales the effort.

        If the state has already been `confirmed` on held-out values, no further folds are fitted.
        """
        self.failure_odds = failure_odds(self.domain, self.observations.points, self.failed)
        validation = self._validation(self._probes())
        allowed = effort_for(len(self), len(self.domain)) * share
        if confirmed is None:
            result = validation.run(self._origin, self.state, allowed, self.explore)
        else:
            result = validation.continued(self._committee, confirmed, allowed)
        return self._described(validation, result, unit)

    def _described(self, validation: Validation, result: Validated, unit: str) -> tuple[Step, Stop]:
        found = claims(validation, result, self._repeats, self.noise, self._rng)
        held = result.held
        self.counted = self.keep_outliers | ~found.outliers
        sample = self.observations[self.counted]
        spread = sample.error(np.average(sample.values, weights=sample.weights * sample.importance))
        reason, sentence = verdict.verdict(found, len(held), rms(held.observed), unit)
        if found.error is not None and np.ptp(self.observations.values) == 0:
            reason, sentence = verdict.on_constant(self.observations.values[0])
        assert result.series.weighting is not None
        noise, kind = found.noise, "growing" if result.series.weighting.growth else "constant"
        if reason == "precision" or self.noise is not None:
            noise, kind = self.noise or 0.0, "none"
        support = Support(self.domain, spread, self.rows, self.failure_odds)
        model = found.model.annotated(
            found.model.log_std, {"noise_model": kind, **saved(result.series)}, support
        )
        groups = len(np.unique(sample.groups))
        notes = [
            verdict.on_uncertainty(found, len(np.unique(held.groups))) if reason != "precision" else "",
            verdict.on_outliers(found, self.keep_outliers),
        ]
        stop = Stop(
            reason,
            sentence,
            held_out=(held.observed, held.predicted),
            spread=spread,
            # Least squares leaves the mean of the fitted values right, so all of them count here.
            residual=uniform_integral_error(
                self.domain, math.nan if found.error is None else found.error, groups
            ),
            note=" ".join(filter(None, notes)),
            outliers=self.domain.decode(self.observations.points[found.outliers]),
        )
        step = Step(len(self), max(model.ranks), found.train_error, found.error, noise=noise, model=model)
        return step, stop
