"""Sums, products and slices of functional trains, and the same function on other axes or in another order.

Each result has the class of the first argument. `Model` adds the error bars to it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.model.axis import Axis
from ttfit.model.basis import Basis, Nodal, Polynomials, gauss_points, quadrature
from ttfit.model.domain import Domain
from ttfit.model.functional import FunctionalTrain
from ttfit.model.pieces import Pieces
from ttfit.tensor import gauge
from ttfit.tensor.linalg import EPSILON, Array
from ttfit.tensor.threads import serial_blas
from ttfit.tensor.train import TensorTrain

Function = TypeVar("Function", bound=FunctionalTrain)

# Results are rounded to this relative accuracy, which drops the ranks that hold only rounding errors.
ROUNDING = 32 * EPSILON
# A core that changes between a linear and a logarithmic scale is cut into pieces that span at most a factor
# of two, and its degree rises by this much.
SPARE_DEGREES = 20
# A core that changes its distribution gains the same degrees, and is cut into this many pieces.
DISTRIBUTION_PIECES = 8


def add_constant(model: Function, constant: float) -> Function:
    one = TensorTrain(ones(basis)[None, :, None] for basis in model.bases)
    return model.with_train(_rounded(model.train + one * constant, model, model.bases))


def add(model: Function, other: FunctionalTrain) -> Function:
    return _combined(model, other, TensorTrain.__add__, max)


def multiply(model: Function, other: FunctionalTrain) -> Function:
    ranks = max(model.ranks) * max(other.ranks)
    limits.require_memory("this product", 32.0 * ranks**2 * (max(model.train.shape) + max(other.train.shape)))
    return _combined(model, other, TensorTrain.__mul__, sum)


def given(model: Function, values: Mapping[str, Any]) -> Function:
    if not isinstance(values, Mapping):
        raise InputError(f"give the variables to fix as a dict from names to values, not {values!r:.60}")
    matrices = {}
    for k, value in zip(model.axes.positions(list(values)), values.values()):
        unit = model.axes[k].to_unit(np.array([model.axes.coordinate(k, value)]))
        matrices[k] = model.pieces[model.order.index(k)].at(unit)[:, 0]
    return _contracted(model, matrices)


def averaged(model: Function, names: Sequence[str]) -> Function:
    rules, matrices = model.rules(), {}
    for k in model.axes.positions(names):
        if (factor := model.axes.copula) is not None and np.count_nonzero(factor @ factor[k]) > 1:
            raise InputError(
                f"{model.axes.names[k]} is correlated with another input, so it cannot be averaged alone"
            )
        points, weights = rules[position := model.order.index(k)]
        matrices[k] = weights @ model.pieces[position].at(points)
    return _contracted(model, matrices)


@serial_blas()
def reordered(model: Function, order: Sequence[int], rtol: float = ROUNDING) -> Function:
    """The same function with its cores in another order, by exchanging neighbours. Ranks may grow."""
    if tuple(order) == model.order:
        return model
    current, bases, train = list(model.order), list(model.bases), model.train
    if model.axes.uncertain:  # see `_rounded`
        train = TensorTrain(Orthonormal(model.axes, current, bases).forward(train.cores))
    for place, k in enumerate(order):
        for position in range(current.index(k) - 1, place - 1, -1):
            train = train.swapped(position, rtol)
            current.insert(position, current.pop(position + 1))
            bases.insert(position, bases.pop(position + 1))
    if model.axes.uncertain:
        train = TensorTrain(Orthonormal(model.axes, current, bases).backward(train.cores))
    return type(model)(train, model.axes, bases, order=current)


def restated(model: Function, axes: Domain) -> Function:
    """The same function on other axes, matched by name or else by position. It may extrapolate."""
    if len(axes) != len(model.axes):
        raise InputError(f"the model has {len(model.axes)} variables, not {len(axes)}")
    order = list(model.order)
    names, old_names = axes.names, model.axes.names
    if sorted(names) == sorted(old_names):
        order = axes.positions(old_names[k] for k in order)
    bases, cores = list(model.bases), model.train.cores
    for position, (k, new) in enumerate(zip(model.order, order)):
        old, axis = model.axes[k], axes[new]
        if old is not axis and {**old.as_dict(), "name": None} != {**axis.as_dict(), "name": None}:
            bases[position], cores[position] = _restated_core(model.pieces[position], old, axis, names[new])
    return type(model)(TensorTrain(cores), axes, bases, order=order)


def on_the_axes_of(model: FunctionalTrain, other: Function) -> Function:
    """`other` with the axes and the order of `model`, over which it must be defined."""
    result = restated(other, model.axes)
    for k, own, (low, high) in zip(result.order, other.order, other.axes.limits().T[list(other.order)]):
        axis = model.axes[k]
        if not axis.categorical and not low <= axis.bounds[0] <= axis.bounds[1] <= high:
            raise InputError(
                f"{model.axes.names[k]} is {axis.describe()} in the first model,"
                f" but only {other.axes[own].describe()} in the second"
            )
    return reordered(result, model.order)


def interpolated(values: Array, basis: Polynomials) -> Array:
    """The core of coefficients with these values (r, size, r') at the basis's Gauss points."""
    count = basis.degree + 1
    local, weights = gauss_points(np.array([-1.0, 1.0]), count)
    transform = (2 * np.arange(count)[:, None] + 1) * Polynomials(basis.degree).design(local).T * weights
    return _blockwise(transform, values)


def _restated_core(pieces: Pieces, old: Axis, axis: Axis, name: str) -> tuple[Basis, Array]:
    if old.categorical or axis.categorical:
        levels: list[Any] = list(old.values or ())
        if old.categorical != axis.categorical or not set(axis.values or ()) <= set(levels):
            raise InputError(f"{name} has other categories than the model's {old.describe()}")
        places = np.array([levels.index(level) for level in axis.values or ()], dtype=float)
        return Nodal(axis), pieces.at(old.to_unit(places))
    if old.scale == "log" and axis.bounds[0] <= 0:
        raise InputError(f"the model is logarithmic in {name}, so it has no values at {axis.bounds[0]:g}")

    def values_at(units: Array) -> Array:
        return pieces.continued(old.to_unit(axis.from_unit(units)))

    if not axis.continuous:
        return Nodal(axis), values_at(axis.to_unit(axis.nodes))
    cuts, degree = old.from_unit(pieces.breaks), pieces.table.shape[2] - 1
    if old.distribution != axis.distribution:
        cuts = np.r_[cuts, axis.from_unit(np.linspace(-1, 1, DISTRIBUTION_PIECES + 1))]
        degree += SPARE_DEGREES
    elif old.scale != axis.scale:
        low, high = axis.bounds
        cuts = np.r_[cuts, np.geomspace(low, high, math.ceil(math.log2(high / low)) + 1)]
        degree += SPARE_DEGREES + degree * (high > 2 * low)
    knots = np.unique(axis.to_unit(cuts[(cuts > axis.bounds[0]) & (cuts < axis.bounds[1])]))
    basis = Polynomials(degree, tuple(knots[np.abs(knots) < 1 - 1e-12].tolist()))
    return basis, interpolated(values_at(gauss_points(basis.breaks, degree + 1)[0]), basis)


@serial_blas()
def _combined(
    model: Function,
    other: FunctionalTrain,
    operation: Callable[[TensorTrain, TensorTrain], TensorTrain],
    degree_of: Callable[[list[int]], int],
) -> Function:
    """Apply the operation to the values at points that determine the result: Gauss points or nodes."""
    if other.axes.named and model.axes.named and sorted(other.axes.names) != sorted(model.axes.names):
        raise InputError(f"the models have different variables, {model.axes.names} and {other.axes.names}")
    other = on_the_axes_of(model, other)
    bases, points = common_bases([model, other], degree_of)
    values = operation(model.sampled(points), other.sampled(points))
    if model.axes.uncertain:
        train = _rounded(from_values(values, bases), model, bases)
    else:
        train = from_values(values.round(ROUNDING), bases)
    return model.with_train(train, bases)


def common_bases(
    models: Sequence[FunctionalTrain], degree_of: Callable[[list[int]], int]
) -> tuple[list[Basis], list[Array]]:
    """For models with the same axes and order: bases that hold a result, and the points that determine it."""
    bases: list[Basis] = []
    points = []
    for position, k in enumerate(models[0].order):
        axis, cores = models[0].axes[k], [model.pieces[position] for model in models]
        if axis.categorical or all(isinstance(model.bases[position], Nodal) for model in models):
            bases.append(Nodal(axis))
            points.append(axis.to_unit(axis.nodes))
        else:
            breaks = np.unique(np.concatenate([pieces.breaks for pieces in cores]))
            degree = degree_of([pieces.table.shape[2] - 1 for pieces in cores])
            bases.append(Polynomials(degree, tuple(breaks[1:-1].tolist())))
            points.append(gauss_points(breaks, degree + 1)[0])
    return bases, points


def from_values(values: TensorTrain, bases: Sequence[Basis]) -> TensorTrain:
    """The coefficients, from the values at the points of `common_bases`."""
    return TensorTrain(
        core if isinstance(basis, Nodal) else interpolated(core, basis)
        for core, basis in zip(values.cores, bases)
    )


class Orthonormal:
    """The change to bases that are orthonormal under the axes' measures.

    In those, the norm of the coefficients is the function's root mean square. Each change is block diagonal,
    with one block for each piece or node.
    """

    def __init__(self, axes: Domain, order: Sequence[int], bases: Sequence[Basis]) -> None:
        self._blocks = [_orthonormal_blocks(axes[k], basis) for k, basis in zip(order, bases)]

    def forward(self, cores: Sequence[Array]) -> list[Array]:
        return list(map(_blockwise, self._blocks, cores))

    def backward(self, cores: Sequence[Array]) -> list[Array]:
        return list(map(_blockwise, map(np.linalg.inv, self._blocks), cores))


def _orthonormal_blocks(axis: Axis, basis: Basis) -> Array:
    if isinstance(basis, Nodal):
        return np.full((1, 1, 1), 1 / math.sqrt(basis.size))
    count = basis.degree + 1
    if axis.distribution:
        points, weights = quadrature(axis, basis.breaks, basis.degree)
    else:
        points, weights = gauss_points(basis.breaks, count)
    local = 2 * (points.reshape(-1, count) - basis.breaks[:-1, None]) / np.diff(basis.breaks)[:, None] - 1
    return (np.sqrt(weights)[:, None] * Polynomials(basis.degree).design(local.ravel())).reshape(
        -1, count, count
    )


def _blockwise(blocks: Array, core: Array) -> Array:
    """The core with a block-diagonal matrix applied to its middle index. One block may stand for all."""
    return (blocks @ core.reshape(len(core), -1, blocks.shape[-1], core.shape[2])).reshape(core.shape)


def _rounded(train: TensorTrain, model: FunctionalTrain, bases: Sequence[Basis]) -> TensorTrain:
    if not model.axes.uncertain:
        return train.round(ROUNDING)
    # A polynomial may be huge far in the tails of a distribution. Rounding relative to those values would
    # ruin it where the probability is, so the rounding is done in orthonormal bases.
    change = Orthonormal(model.axes, model.order, bases)
    return TensorTrain(change.backward(TensorTrain(change.forward(train.cores)).round(ROUNDING).cores))


def _contracted(model: Function, matrices: dict[int, Array]) -> Function:
    """The function of the other variables, when the cores of some are replaced by these matrices."""
    kept = [k for k in range(len(model.axes)) if k not in matrices]
    if not kept:
        raise InputError("no variable would be left; call the model for a value, or use mean() for its mean")
    cores, bases, carried = [], [], np.ones((1, 1))
    for k, core, basis in zip(model.order, model.train.cores, model.bases):
        if k in matrices:
            carried = carried @ matrices[k]
        else:
            cores.append(gauge.from_left(carried, core))
            bases.append(basis)
            carried = np.eye(core.shape[2])
    cores[-1] = cores[-1] @ carried
    order = [kept.index(k) for k in model.order if k in kept]
    return type(model)(TensorTrain(cores), model.axes.reordered(kept), bases, order=order)


def ones(basis: Basis) -> Array:
    """The coefficients of the constant one."""
    return 1.0 * (np.arange(basis.size) % (basis.degree + 1 if isinstance(basis, Polynomials) else 1) == 0)
