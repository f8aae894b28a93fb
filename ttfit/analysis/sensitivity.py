"""Sobol indices and main effects, from the cores.

Inputs are independent, each with its axis's own measure. Split each core into its mean and the centred
rest, G = M + C. The ANOVA term of a set of variables is the train with C on that set and M elsewhere, so
its variance is a short contraction. Averages over only some points of the box are in `on_points.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ttfit.analysis.conditional import conditional_indices
from ttfit.analysis.on_points import OnPoints
from ttfit.model import algebra
from ttfit.model.file import as_model_or_outputs
from ttfit.model.functional import centred
from ttfit.model.model import Model
from ttfit.model.outputs import Outputs
from ttfit.model.series import Series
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
    """Sobol' sensitivity indices: shares of the variance. They are all zero for a constant model.

    Attributes
    ----------
    names : list of str
        The d variables, in the order of the model's axes.
    first : ndarray of shape (d,)
        The first-order indices: the share that each variable explains alone.
    total : ndarray of shape (d,)
        The total indices: the share of each variable with all its interactions.
    pairs : ndarray of shape (d, d)
        The second-order indices: the share of each pair's interaction alone. The diagonal is zero.
    measure : str
        A sentence that states the distribution of the inputs.
    """

    names: list[str]
    first: Array
    total: Array
    pairs: Array
    measure: str = MEASURE


class Effect(NamedTuple):
    """The main effect of the variable `name`: the model's `mean` with that variable fixed at each `x`."""

    name: str
    x: Array
    mean: Array


@serial_blas()
def sobol(model: Model | Outputs) -> Sobol:
    """The Sobol' sensitivity indices of a model, for inputs distributed as `Model.mean` describes.

    For independent inputs they are computed exactly from the cores. Otherwise they are estimated on a fixed
    sample, and second-order indices are given only for the most influential variables.

    Parameters
    ----------
    model : Model, Outputs, Fit or path
        The model.

    Returns
    -------
    Sobol
        The indices `first`, `total` and `pairs`. With several outputs, each of them has the form of
        `model.mean()`; a vector's entries run along the first axis.

    References
    ----------
    I. M. Sobol', "Global sensitivity indices for nonlinear mathematical models and their Monte Carlo
    estimates", Mathematics and Computers in Simulation 55 (2001).
    """
    model = as_model_or_outputs(model)
    measure = measure_of(model if isinstance(model, Model) else model.representatives[0])
    # A table has the first-order indices in row 0, the total ones in row 1, and the pairs below.
    if measure == CORRELATED:
        first, total, pairs = conditional_indices(model)
        tables = np.concatenate([first[:, None], total[:, None], pairs], axis=1)
    else:
        tables = _table(model)[None] if isinstance(model, Model) else model.each(_table, _series_tables)
    if isinstance(model, Model):
        return Sobol(model.axes.names, tables[0, 0], tables[0, 1], tables[0, 2:], measure)
    for output, place in zip(model.layout, model.layout.places):
        if output.complex:  # the real and the imaginary part are weighted by their variances
            variances = model.moments[place, 1].reshape(2, -1)
            tables[place] *= (variances / np.maximum(variances.sum(axis=0), 1e-300)).reshape(-1, 1, 1)
    first, total, pairs = (model.layout.formed(tables[:, rows], np.add) for rows in (0, 1, slice(2, None)))
    return Sobol(model.axes.names, first, total, pairs, measure)


def _table(model: Model) -> Array:
    if model.population is not None:
        return np.vstack(OnPoints(model, model.population).indices())
    values, weights = model.weighted()
    return _exact_tables(*centred(values.cores, weights), weights, model.order)[0]


def _series_tables(series: Series) -> Array:
    size = len(series.typical.axes)
    if series.typical.population is None:
        return _exact_tables(*series.centred(), [k - 1 for k in series.joint.order[1:]])
    entries = map(series.output, range(len(series.factors)))
    return np.array([_table(entry) if entry else np.full((size + 2, size), np.nan) for entry in entries])


def measure_of(model: Model) -> str:
    """A sentence that states the distribution of the inputs in the model's averages."""
    if model.support and model.support.population is not None:
        return ON_ROWS if model.support.rows else WHERE_IT_WORKS
    return CORRELATED if model.axes.copula is not None else UNCERTAIN if model.axes.uncertain else MEASURE


def _exact_tables(
    means: Array, deviations: Array, cores: list[Array], weights: list[Array], order: Sequence[int]
) -> Array:
    """The tables (q, d + 2, d) of q functions, from the results of `functional.centred`."""
    sizes = np.hypot.reduce(deviations, axis=1, initial=0.0)
    units = deviations / np.where(sizes > 1e-14 * np.abs(means), sizes, np.inf)[:, None]
    # Every partial variance is linear in the outer product of a function's row with itself. So for many
    # functions, it is cheaper to compute them for a basis of those matrices.
    grams, rank = units[:, :, None] * units[:, None, :], units.shape[1]
    if len(grams) <= rank**2:
        tables = _partial_variances(grams, cores, weights)
    else:
        of_basis = _partial_variances(np.eye(rank**2).reshape(-1, rank, rank), cores, weights)
        tables = np.tensordot(grams.reshape(len(grams), -1), of_basis, 1)
    np.maximum(tables, 0, out=tables)
    np.maximum(tables[:, 1], tables[:, 0], out=tables[:, 1])
    back = np.argsort(order)
    return tables[:, np.r_[0, 1, 2 + back][:, None], back]


def _partial_variances(grams: Array, cores: list[Array], weights: list[Array]) -> Array:
    """Tables in the train's order, for right-orthogonal cores with each of `grams` to their left."""
    roots = [np.sqrt(own)[:, None] for own in weights]
    means = [(core * root).sum(axis=1) for core, root in zip(cores, roots)]
    tables = np.zeros((len(grams), len(cores) + 2, len(cores)))
    # The Gram matrices of the cores passed: of all of them whole, and of all of them averaged.
    whole = averaged = grams
    opened = np.empty((0, *grams.shape))  # for each variable passed: that one centred, the others averaged
    for k, (core, mean, root, right) in enumerate(zip(cores, means, roots, _right_means(means))):
        rest = core - mean[:, None] * root
        closing, flat = rest @ right, rest.reshape(len(rest), -1)
        tables[:, 0, k] = np.tensordot(averaged, closing @ closing.T)
        tables[:, 1, k] = np.tensordot(whole, flat @ flat.T)
        tables[:, 2 : 2 + k, k] = tables[:, 2 + k, :k] = np.tensordot(opened, closing @ closing.T).T
        opened = np.concatenate([mean.T @ opened @ mean, _carried(averaged, rest)[None]])
        whole, averaged = _carried(whole, core), mean.T @ averaged @ mean
    return tables


def _carried(grams: Array, core: Array) -> Array:
    """Σ_i G_iᵀ S G_i for each matrix S of `grams`."""
    return np.tensordot(np.tensordot(grams, core, 1), core, ((1, 2), (0, 1))).transpose(0, 2, 1)


def _right_means(means: list[Array]) -> list[Array]:
    """For each core, the product of the mean matrices to its right."""
    return list(accumulate(means[:0:-1], lambda right, mean: mean @ right, initial=np.ones(1)))[::-1]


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
    values, weights = model.weighted()
    means = [own @ core for core, own in zip(values.cores, weights)]
    sides = zip(accumulate(means, np.matmul, initial=np.ones(1)), _right_means(means))
    return [left @ (core @ right) for core, (left, right) in zip(model.sampled(units).cores, sides)]


@serial_blas()
def main_effects(model: Model | Outputs) -> list[Effect]:
    """The main effect of each variable: the mean of the model over all other variables, as a curve.

    Parameters
    ----------
    model : Model, Outputs, Fit or path
        The model. Its inputs are distributed as `Model.mean` describes.

    Returns
    -------
    list of Effect
        For each variable, the named tuple (name, x, mean). `x` holds 101 values across the axis, or its
        categories, and `mean` has the same shape. With several outputs, `mean` has such a curve for each, in
        the form of `model.mean()`.
    """
    model = as_model_or_outputs(model)
    first = model.representatives[0] if isinstance(model, Outputs) else model
    points = [curve_points(first, k) for k in range(len(model.axes))]
    if isinstance(model, Outputs):
        exact = all(one.population is None for one in model.representatives)  # only then are they linear
        for_outputs = model.linear if exact else model.each
        curves = for_outputs(lambda one: np.concatenate(_effect_curves(one, points)))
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
    """The model's mean over all other variables, with rows and columns at the `curve_points` of two."""
    at = {k: curve_points(model, k, count) for k in (first, second)}
    if model.population is not None:
        return OnPoints(model, model.population).pair_effect(first, second, at[first], at[second])
    others = [name for k, name in enumerate(model.axes.names) if k not in at]
    pair, kept = algebra.averaged(model, others), sorted(at)
    variables = [kept[k] for k in pair.order]
    table = pair.sampled([model.axes[k].to_unit(at[k]) for k in variables]).full()
    return table if variables[0] == first else table.T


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
