"""`ttfit.cross` as a job: the passes, then the final error and integral from fresh values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ttfit.model.basis import Polynomials
from ttfit.model.integral import held_out_integral, residual_integral
from ttfit.model.model import Model
from ttfit.results import Plan, Steps, Stop
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.train import TensorTrain
from ttfit.tt_cross.candidate import Candidate
from ttfit.tt_cross.checks import between_nodes, held_between_nodes
from ttfit.tt_cross.controller import Cross
from ttfit.tt_cross.progress import NOISE_GAIN

Regression = Callable[[Array, Array], Model]
"""From coordinates (m, d) and noisy values (m,) to a model."""

# Regression is tried only above this relative error, and takes at most this many values.
SLIGHT_NOISE = 1e-3
REGRESSION_ROWS = 3_000


@dataclass
class CrossJob:
    """If noise limits a cross on continuous axes, `regression` gets the chance to average it out."""

    cross: Cross
    regression: Regression

    def plan(self) -> Plan:
        return self.cross.plan()

    def steps(self) -> Steps:
        grid, meter = self.cross.tensor.grid, self.cross.tensor.meter
        between = self.cross.reserve // 2 if grid.domain.any_continuous and not grid.adaptive_axes else 0
        with meter.keeping(between):
            stop = yield from self.cross.refine(self.cross.reserve - between)
        if self._limited_by_noise() and self._replace_by_regression():
            stop = Stop(
                "noise",
                "The function is noisy, so the model was fitted to the values by least squares."
                " fit is made for noise, and uses its whole budget to average it out.",
            )
        return (yield from verdict(self.cross, stop, between))

    def _limited_by_noise(self) -> bool:
        cross = self.cross
        if cross.confirmed or cross.ranks is not None or not cross.tensor.grid.adaptive_axes:
            return False
        if cross.survey.concentrated:  # random points would miss the peak
            return False
        return SLIGHT_NOISE * cross.survey.spread < cross.error < NOISE_GAIN * (cross.noise or 0.0)

    def _replace_by_regression(self) -> bool:
        """Fit the values so far and as many new random ones. Returns whether that beat the interpolant."""
        cross, tensor = self.cross, self.cross.tensor
        checks, meter = cross.survey.checks, tensor.meter
        count = max(min(meter.spent, REGRESSION_ROWS, meter.left - cross.reserve), 0)
        with meter.keeping(cross.reserve):
            tensor(tensor.grid.indices(tensor.grid.domain.sample(cross.rng, count)))
        indices, values = tensor.remembered()
        # The checks stay out of the fit, to compare the two models. The newest values are the random ones.
        held_out = {row.tobytes() for row in checks.indices}
        usable = np.isfinite(values) & [row.tobytes() not in held_out for row in indices]
        rows = np.flatnonzero(usable)[-REGRESSION_ROWS:]
        model = self.regression(tensor.grid.coordinates(indices[rows]), values[rows])
        candidate = Candidate.of(tensor.grid, model)
        if better := checks.error(candidate) < checks.error(cross.best):
            cross.best = candidate
        return better


def _error_on_narrow_pieces(model: Model, checks: int) -> float:
    """The error of the integral on pieces too narrow for random checks to hit, as beside a singularity.

    As in adaptive quadrature, the last two Legendre coefficients of a piece estimate its error. Moving them
    to the place of the constant term lets the model integrate them.
    """
    errors = []
    for position, (basis, core) in enumerate(zip(model.bases, model.train.cores)):
        if not isinstance(basis, Polynomials) or not (narrow := np.diff(basis.breaks) / 2 * checks < 1).any():
            continue
        table, cores = core.reshape(len(core), len(narrow), -1, core.shape[2]), list(model.train.cores)
        tails = np.zeros((2, *table.shape))
        for piece in np.flatnonzero(narrow):
            degrees = np.flatnonzero(table[:, piece].any(axis=(0, 2)))
            for tail, degree in zip(tails, degrees[degrees > 2][::-1]):
                tail[:, piece, 0] = table[:, piece, degree]
        for tail in tails:
            cores[position] = tail.reshape(core.shape)
            errors.append(Model(TensorTrain(cores), model.axes, model.bases, order=model.order).integral())
    return sum(map(abs, errors))


def verdict(cross: Cross, stop: Stop, between: int = 0) -> Steps:
    """Yield the last step and return the stop. A fixed degree is checked at `between` off-grid points."""
    survey, tensor, model = cross.survey, cross.tensor, cross.best.model
    with tensor.meter.keeping(between):
        checks = cross.last_checks()
    size, finished = checks.rms(), cross.best if tensor.grid.degree is None else tensor.grid.values(model)
    pairs, error = checks.pairs(finished), checks.error(finished)
    residuals = checks.weights * (pairs[0] - pairs[1])
    residual = residual_integral(
        model.axes, tensor.grid.coordinates(checks.indices), residuals, checks.exhaustive
    )
    unchecked = _error_on_narrow_pieces(model, len(residuals))
    residual = residual._replace(standard_error=math.hypot(residual.standard_error, unchecked))
    if off_nodes := between_nodes(tensor, model, cross.rng, min(between, survey.fresh_count())):
        pairs, error = off_nodes, max(rms(off_nodes[0] - off_nodes[1]), error * survey.concentrated)
    stop = held_between_nodes(stop, error, cross.tolerance.error(size, checks.spread), size)
    if error < checks.unseen_error:
        error = checks.unseen_error
        unseen = held_out_integral(model.axes, np.r_[np.ptp(checks.values), np.zeros(len(residuals))])
        residual = residual._replace(standard_error=max(residual.standard_error, unseen.standard_error))
        if error > cross.target:
            stop = Stop(
                "unresolved",
                f"The model matches {len(pairs[0]):,} fresh points, but the function is piecewise constant"
                " and may differ on a small region that they missed. The reported error allows for that.",
            )
    noise = {"noise": cross.noise, "tolerance": 0.0, "precision": 0.0}.get(stop.reason)
    yield replace(cross.step(error), noise=noise)
    stop = cross.tolerance.judged(stop, error, size)
    return stop._replace(held_out=pairs, spread=checks.spread, residual=None if off_nodes else residual)
