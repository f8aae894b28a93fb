"""The numbers that a fit reports about itself. All are in the function's units."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttfit.estimate import Estimate
from ttfit.model.model import Model
from ttfit.regression.state import FitState
from ttfit.tensor.linalg import Array, rms
from ttfit.validation.error_bars import error_bars, tail_probes
from ttfit.validation.final import Validated
from ttfit.validation.folds import Validation
from ttfit.validation.held_out import HeldOut

# Posterior variances ignore that terms and ranks were selected. On generated problems, that makes them too
# small by about this factor.
UNDERSTATEMENT = 1.4
# The posterior shows only roughly where errors are large, so this share of their variance is made uniform.
EVEN_SHARE = 0.3
# A posterior that is overconfident by more than this factor says little about places that were not checked.
MOST_FACTOR = 4.0
# The residuals measure the noise only if the model leaves at least this share of the degrees of freedom.
LEAST_SPARE = 0.25
# The fewest degrees of freedom with which repeats measure the noise, and the fewest close pairs to bound it.
LEAST_REPEATS, LEAST_PAIRS = 10, 4


class Claims(NamedTuple):
    model: Model  # with its error bars
    train_error: float
    error: float | None  # on new values, noise included; None if no value could be held out
    uncertainty: float  # the standard error of `error`
    noise: float | None
    own_error: float  # against the noise-free function
    outliers: Array  # a mask of the observations
    error_without_outliers: float


def claims(
    validation: Validation, result: Validated, repeats: Array, noise: float | None, rng: np.random.Generator
) -> Claims:
    """Rows at the same point share a number in `repeats`. `noise` is its standard deviation, if known."""
    observations, probes, state, held = validation.observations, validation.probes, result.state, result.held
    assert result.series.weighting is not None
    model, outliers = state.model(), result.series.weighting.outliers
    counted = validation.keep_outliers | ~outliers
    sample, fitted = observations[counted], model.evaluate(observations.points[counted])
    train_error, spare = sample.error(fitted), 1 - state.dof / len(sample)
    if noise is None:
        misfits = (sample.values - fitted) * np.sqrt(sample.weights)
        noise = _repeat_noise(misfits, repeats[counted], rms(fitted))
    error, uncertainty = _held_out_error(held, model, train_error, state.scale)
    rounding = rms(model.evaluate(probes) - state.predict(probes))
    error = math.hypot(max(error, noise or 0.0), rounding)
    if noise is None and spare > LEAST_SPARE:
        noise = min(train_error / math.sqrt(spare), error)
        if not validation.measured and not outliers[counted].any():
            noise = _bounded_by_close_pairs(noise, sample.values - fitted, sample.groups)
    log_std, error, own_error = _with_posterior(validation, result, error, noise or 0.0, rng)
    error = math.hypot(error, misplaced_jumps(model, state, observations.points, probes))
    return Claims(
        model=model.annotated(log_std, {}),
        train_error=train_error,
        error=error if len(held) else None,
        uncertainty=uncertainty,
        noise=noise,
        own_error=own_error,
        outliers=outliers,
        error_without_outliers=rms(held.shape_residuals[~held.outliers]),
    )


def _with_posterior(
    validation: Validation, result: Validated, error: float, noise: float, rng: np.random.Generator
) -> tuple[Model, float, float]:
    """The log error bars, the reported error, and the part of that error that is not noise.

    The `error` is raised if the posterior variance is higher over the domain than at the held-out points.
    """
    probes, state, scale = validation.probes, result.state, result.state.scale
    usual = np.vstack([probes, validation.observations.points[: len(probes) // 2]])
    points = np.vstack([usual, tail_probes(state.domain, rng, len(probes))])
    posterior, expected = state.variance(points), _expected_variance(result.held, scale)
    # Like the variances, this is a square in the state's scale.
    beyond_noise = max((error / scale) ** 2 - (noise / scale) ** 2, 0.0)
    factor = max(UNDERSTATEMENT, beyond_noise / expected)
    # The model may be less sure where it will be used than where it was checked, as with a goal.
    unchecked = max(float(posterior[: len(probes)].mean()) - expected, 0.0) * min(factor, MOST_FACTOR)
    error, beyond_noise = math.hypot(error, scale * math.sqrt(unchecked)), beyond_noise + unchecked
    even = max(factor * float(np.median(posterior[: len(usual)])), beyond_noise)
    variances = (1 - EVEN_SHARE) * factor * posterior + EVEN_SHARE * even
    # The factor was measured on the folds' fits. With few values, the final posterior may be far wider than
    # theirs.
    variances *= min(1.0, MOST_FACTOR * (error / scale) ** 2 / (variances[: len(usual)].mean() + 1e-300))
    # If the held-out error is nearly all noise, the model's error must come from the posterior instead.
    own = variances[: len(probes)].mean() / UNDERSTATEMENT
    own_error = scale * math.sqrt(beyond_noise if 3 * beyond_noise > own else own)
    return error_bars(state, points, variances, rng), error, min(own_error, error)


def _held_out_error(held: HeldOut, model: Model, train_error: float, scale: float) -> Estimate:
    """The held-out error, corrected for how much easier or harder than all rows the held-out ones are.

    It is the training error on all rows, plus the held-out rows' excess over their own training error.
    A rare feature thus counts even if no held-out value fell on it.
    """
    if not len(held):
        return Estimate(scale, 0.0)
    value, standard_error = held.error
    fitted = rms(replace(held, predicted=model.evaluate(held.points.T)).residuals)
    optimism = math.sqrt(max(value - fitted, 0.0)) * math.sqrt(value + fitted)
    return Estimate(math.hypot(train_error, optimism), standard_error)


def _expected_variance(held: HeldOut, scale: float) -> float:
    """The mean posterior variance of the held-out predictions."""
    return (
        float(np.average((held.std / scale) ** 2, weights=held.weights)) + 1e-300 if len(held) else math.inf
    )


def _repeat_noise(misfits: Array, repeats: Array, size: float) -> float | None:
    """The scatter among values at the same point, if there are enough. Exact copies of a row say nothing."""
    repeats = np.unique(repeats, return_inverse=True)[1]
    counts = np.bincount(repeats)
    deviations = misfits - (np.bincount(repeats, misfits) / counts)[repeats]
    dof = int((counts - 1)[np.bincount(repeats, np.abs(deviations)) > 1e-12 * size].sum())
    enough = dof >= min(LEAST_REPEATS, len(misfits) / 2)
    return rms(deviations) * math.sqrt(len(misfits) / dof) if enough else None


def _bounded_by_close_pairs(noise: float, misfits: Array, groups: Array) -> float:
    """The noise, or the scatter within pairs of close points if that is significantly smaller."""
    differences = np.diff(misfits)[np.diff(groups) == 0]
    if len(differences) < LEAST_PAIRS:
        return noise
    scatter = rms(differences) / math.sqrt(2)
    return scatter if scatter * math.exp(2.5 / math.sqrt(len(differences))) < noise else noise


def misplaced_jumps(model: Model, state: FitState, points: Array, probes: Array) -> float:
    """The error from not knowing where a jump lies between two points.

    Held-out values seldom hit that gap.
    """
    errors = []
    for k, features in enumerate(state.features):
        axis = features.axis
        for position, _ in (knot for knot in features.knots if knot.jump and axis.continuous):
            offsets = axis.to_unit(points[:, k]) - position
            gap = offsets[offsets >= 0].min(initial=2) - offsets[offsets < 0].max(initial=-2)
            sides = np.stack([probes, probes])
            sides[:, :, k] = axis.from_unit(position + np.array([[-1e-12], [1e-12]]))
            # On average it is misplaced by a quarter of the gap, on an axis of length two.
            errors.append(rms(model.evaluate(sides[1]) - model.evaluate(sides[0])) * math.sqrt(gap / 8))
    return math.hypot(*errors)
