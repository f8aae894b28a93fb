"""The integral of a function, from its model and from fresh residuals."""

import math
from typing import NamedTuple

import numpy as np

from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.tensor.linalg import EPSILON, Array, deviation, rms
from ttfit.tensor.train import TensorTrain

# Residuals have heavy tails, so a sample's own standard error is often too small. It is multiplied by this.
HEAVY_TAILS = 2.0
# This share of the Monte Carlo correction is added to its error, for the places where no point fell.
UNSEEN_SHARE = 0.1
# The random points that measure how much of the box lies outside the support.
SUPPORT_POINTS = 2_000


class Integral(NamedTuple):
    """An estimate of an integral, `value`, with its `standard_error`."""

    value: float
    standard_error: float


def residual_integral(domain: Domain, points: Array, residuals: Array, exhaustive: bool = False) -> Integral:
    """Monte Carlo for the integral of function minus model.

    `points` (m, d) follow the axes' measures, or else `residuals` (m,) include their importance weights.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        terms = residuals * domain.volume_weights(points)
        mean, scatter = float(terms.mean()), 0.0 if exhaustive else deviation(terms) / math.sqrt(len(terms))
    return Integral(mean, math.hypot(HEAVY_TAILS * scatter, UNSEEN_SHARE * mean))


def held_out_integral(domain: Domain, residuals: Array) -> Integral:
    """The uncertainty alone, for residuals whose points are unknown or were included in a later fit."""
    return uniform_integral_error(domain, rms(residuals), len(residuals), float(residuals.mean()))


def uniform_integral_error(domain: Domain, error: float, count: int, bias: float = 0.0) -> Integral:
    """The uncertainty of the integral from `count` independent values that each have this error."""
    stretches = [axis.length_weights(axis.quantile((np.arange(256) + 0.5) / 256)) for axis in domain]
    volume = math.prod(float(stretch.mean()) for stretch in stretches)
    unevenness = math.prod(rms(stretch) / float(stretch.mean()) for stretch in stretches)
    return Integral(0.0, volume * math.hypot(bias, unevenness * error / math.sqrt(count)))


def integral(model: Model, residual: Integral) -> Integral:
    """The model's integral plus that of its residual.

    The standard error also counts rounding, interpolation between a grid's nodes, and extrapolation.
    """
    if model.axes.copula is None:
        value, sampling = model.integral(), 0.0
    else:
        points = model.axes.even_sample()
        value, sampling = residual_integral(model.axes, points, model.evaluate(points))
    if not math.isfinite(value):
        return Integral(value, math.inf)
    volume = math.prod(float(axis.length_weights(axis.quantile(np.full(1, 0.5)))[0]) for axis in model.axes)
    # A concentrated function's root mean square says nothing about its integral.
    rounding = 8 * EPSILON * len(model.axes) * min(volume * model.rms(), 1e3 * abs(value) or math.inf)
    parts = [residual.standard_error, rounding, _between_nodes(model, value), sampling]
    if unsupported := _extrapolated(model):
        parts.append(volume * unsupported)
    return Integral(value + residual.value, math.hypot(*parts))


def _extrapolated(model: Model) -> float:
    """The error of the mean that may come from the part of the box outside the model's support."""
    if not model.support:
        return 0.0
    share = float(model.unsupported(model.axes.sample(np.random.default_rng(0), SUPPORT_POINTS)).mean())
    return share * math.sqrt(model.variance())


def _between_nodes(model: Model, value: float) -> float:
    """The error of interpolating between nodes, judged by how much cruder rules change the integral.

    The trapezoidal rule gives the tighter bound for peaks, and splines on half the nodes do otherwise.
    """
    from scipy.interpolate import CubicSpline

    if not any(axis.interpolated for axis in model.axes):
        return 0.0
    by_trapezoids, by_halves = model.integrated_cores(), model.integrated_cores()
    for position, k in enumerate(model.order):
        if (axis := model.axes[k]).interpolated:
            values = model.pieces[position].at(axis.to_unit(axis.nodes))
            by_trapezoids[position] = axis.trapezoid_weights[None] @ values
            kept = np.unique(np.r_[: len(axis.nodes) : 2, len(axis.nodes) - 1])
            by_halves[position] = CubicSpline(axis.nodes[kept], values[:, kept], 1).integrate(*axis.bounds)[
                :, None
            ]
    return min(abs(TensorTrain(by_trapezoids).sum() - value), abs(TensorTrain(by_halves).sum() - value) / 3)
