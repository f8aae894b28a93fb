"""Sobol indices and main effects, from the cores.

Inputs are independent, each with its axis's own measure. Split each core into its mean and the centred
rest, G = M + C. The ANOVA term of a set of variables is the train with C on that set and M elsewhere, so
its variance is a short contraction. Averages over only some points of the box are in `on_points.py`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ttfit.analysis.conditional import conditional_indices
from ttfit.analysis.on_points import OnPoints
from ttfit.model.file import as_model_or_outputs
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs
from ttfit.tensor.gauge import multiplied_out
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import serial_blas

MEASURE = (
    "independent inputs: uniform on each interval (in the logarithm on a logarithmic one), with equal weight"
    " on each node of a grid and on each category"
)
ON_ROWS = (
    "inputs like the measured rows, whose columns depend on each other; variables that move together share"
    " their effects, so first-order indices may sum to more than one"
)
WHERE_IT_WORKS = "inputs as the axes give them, over the part of the box where the function does not fail"
UNCERTAIN = "independent inputs, each with its distribution, or uniform where it has none"
CORRELATED = (
    "correlated inputs: a first-order index includes what a variable shares with those correlated with it,"
    " and a total index leaves that out, so it may be the smaller"
)
CURVE_POINTS = 101


@dataclass(frozen=True)
class Sobol:
    """Shares of the variance, in the caller's order of variables. All are zero for a constant model."""

    names: list[str]
    first: Array  # (d,): each variable alone
    total: Array  # (d,): with all its interactions
    pairs: Array  # (d, d): each pair's interaction alone; symmetric, with a zero diagonal
    measure: str = MEASURE


class Effect(NamedTuple):
    """The mean of the model with one variable fixed at each of `x`."""

    name: str
    x: Array
    mean: Array


@serial_blas()
def sobol(model: Model | Outputs) -> Sobol:
    """With several outputs, each array of indices has their form, as the model's `mean` has."""
    if isinstance(model := as_model_or_outputs(model), Outputs):
        return _sobol_of_outputs(model)
    if measure_of(model) == CORRELATED:
        first, total, pairs = (indices[0] for indices in conditional_indices(model))
        return Sobol(model.axes.names, first, total, pairs, CORRELATED)
    if model.population is not None:
        return Sobol(model.axes.names, *OnPoints(model, model.population).indices(), measure_of(model))
    size = len(model.axes)
    first, total, pairs = np.zeros(size), np.zeros(size), np.zeros((size, size))
    values, weights = model.weighted()
    roots, mean = [np.sqrt(w)[:, None] for w in weights], model.mean()
    # Centred, orthogonalised and of unit variance, so that no index is a small difference of large sums.
    scaled = (values - mean).weighted(weights)
    if (deviation := scaled.norm()) > 1e-14 * abs(mean):
        _fill((scaled / deviation).round().cores, roots, first, total, pairs)
    back = np.argsort(model.order)
    return Sobol(
        model.axes.names, first[back], total[back], (pairs + pairs.T)[np.ix_(back, back)], measure_of(model)
    )


def _sobol_of_outputs(model: Outputs) -> Sobol:
    def table(one: Model) -> Array:
        indices = sobol(one)
        return np.vstack([indices.first, indices.total, indices.pairs])

    if (measure := measure_of(model.representatives[0])) == CORRELATED:
        first, total, pairs = conditional_indices(model)
        tables = np.concatenate([first[:, None], total[:, None], pairs], axis=1)
    else:
        tables = model.each(table)
    for output, place in zip(model.layout, model.layout.places):
        if output.complex:  # its parts count by their variances
            variances = model.moments[place, 1].reshape(2, -1)
            tables[place] *= (variances / np.maximum(variances.sum(axis=0), 1e-300)).reshape(-1, 1, 1)
    first, total, pairs = (model.layout.formed(tables[:, rows], np.add) for rows in (0, 1, slice(2, None)))
    return Sobol(model.axes.names, first, total, pairs, measure)


def measure_of(model: Model) -> str:
    """What the model's averages assume of its inputs."""
    if model.support and model.support.population is not None:
        return ON_ROWS if model.support.rows else WHERE_IT_WORKS
    return CORRELATED if model.axes.copula is not None else UNCERTAIN if model.axes.uncertain else MEASURE


def _fill(cores: list[Array], roots: list[Array], first: Array, total: Array, pairs: Array) -> None:
    means = [(core * root).sum(axis=1) for core, root in zip(cores, roots)]
    centred = [core - mean[:, None] * root for core, mean, root in zip(cores, means, roots)]
    lefts, rights = _mean_sides(means)
    left_grams, right_grams = [np.ones((1, 1))], [np.ones((1, 1))]
    for head, tail in zip(cores[:-1], cores[:0:-1]):
        left_grams.append(_carried(left_grams[-1], head))
        right_grams.insert(0, _carried(right_grams[0], tail.transpose(2, 1, 0)))
    open_grams = np.empty((0, 1, 1))  # for each earlier variable: it centred, the others at their means
    for k, core in enumerate(centred):
        closing = core @ rights[k]
        pairs[:k, k] = np.einsum("iab,ab->i", open_grams, closing @ closing.T)
        first[k] = np.sum((lefts[k] @ closing) ** 2)
        total[k] = np.vdot(_carried(left_grams[k], core), right_grams[k])
        opening = _carried(np.outer(lefts[k], lefts[k]), core)
        open_grams = np.concatenate([means[k].T @ open_grams @ means[k], opening[None]])
    np.maximum(pairs, 0, out=pairs)
    np.maximum(total, first, out=total)


def _carried(gram: Array, core: Array) -> Array:
    return np.tensordot(np.tensordot(gram, core, 1), core, ((0, 1), (0, 1)))


def _mean_sides(means: list[Array]) -> tuple[list[Array], list[Array]]:
    lefts, rights = [np.ones(1)], [np.ones(1)]
    for head, tail in zip(means[:-1], means[:0:-1]):
        lefts.append(lefts[-1] @ head)
        rights.insert(0, tail @ rights[0])
    return lefts, rights


def _mean_cores(model: Model) -> list[Array]:
    values, weights = model.weighted()
    return [w @ core for core, w in zip(values.cores, weights)]


def curve_points(model: Model, k: int, count: int = CURVE_POINTS) -> Array:
    """Coordinates along axis k at which to draw."""
    axis = model.axes[k]
    if axis.categorical or len(axis.nodes) == 1:
        return axis.nodes
    reached = np.array([-1.0, 1.0]) if model.population is None else axis.to_unit(model.population[:, k])
    if axis.distribution:
        reached = np.clip(reached, *axis.to_unit(np.array(axis.likely)))
    return axis.from_unit(np.linspace(reached.min(), reached.max(), count))


def _curves(model: Model, units: list[Array]) -> list[Array]:
    """For each core, the model's mean over all other variables at these unit points."""
    sides = _mean_sides(_mean_cores(model))
    return [left @ (core @ right) for core, left, right in zip(model.sampled(units).cores, *sides)]


@serial_blas()
def main_effects(model: Model | Outputs) -> list[Effect]:
    """For each variable, the model's mean over all the others. With several outputs, it has their form."""
    model = as_model_or_outputs(model)
    first = model.representatives[0] if isinstance(model, Outputs) else model
    points = [curve_points(first, k) for k in range(len(model.axes))]
    if isinstance(model, Outputs):
        curves = model.each(lambda one: np.concatenate(_effect_curves(one, points)))
        ends = np.cumsum([len(at) for at in points])[:-1]
        means = [model.layout.formed(part) for part in np.split(curves, ends, axis=1)]
    else:
        means = _effect_curves(model, points)
    return [
        Effect(name, np.array(axis.values) if axis.categorical else at, mean)
        for name, axis, at, mean in zip(model.axes.names, model.axes, points, means)
    ]


def _effect_curves(model: Model, points: list[Array]) -> list[Array]:
    if model.population is None:
        units = [model.axes[k].to_unit(points[k]) for k in model.order]
        curves = dict(zip(model.order, _curves(model, units)))
    else:
        on_points = OnPoints(model, model.population)
        curves = {k: on_points.effect(k, at) for k, at in enumerate(points)}
    return [curves[k] for k in range(len(points))]


@serial_blas()
def pair_effect(model: Model, first: int, second: int, count: int = 41) -> Array:
    """The model's mean over all other variables, on the `curve_points` of two."""
    if model.population is not None:
        at = curve_points(model, first, count), curve_points(model, second, count)
        return OnPoints(model, model.population).pair_effect(first, second, *at)
    cores = [
        pieces.at(model.axes[k].to_unit(curve_points(model, k, count)))
        if k in (first, second)
        else mean[:, None]
        for k, pieces, mean in zip(model.order, model.pieces, _mean_cores(model))
    ]
    early, late = sorted((first, second), key=model.order.index)
    table = multiplied_out(cores).reshape(len(curve_points(model, early, count)), -1)
    return table if late == second else table.T


@serial_blas()
def linear_misfit(model: Model) -> float:
    """The root mean square error of the best linear approximation, with a constant for each category."""
    if model.population is not None:
        return OnPoints(model, model.population).linear_misfit()
    explained: Any = 0.0
    mean, rules = model.mean(), model.rules()
    for k, (points, w), curve in zip(model.order, rules, _curves(model, [u for u, _ in rules])):
        centred, unit = curve - mean, points - w @ points
        explained += (
            w @ centred**2
            if model.axes[k].categorical
            else (w @ (centred * unit)) ** 2 / (w @ unit**2 or 1.0)
        )
    return float(np.sqrt(max(model.variance() - explained, 0.0)))
