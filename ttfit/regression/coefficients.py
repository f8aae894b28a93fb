"""Trains of the features' coefficients. The features are orthonormal, so norms are those of the functions."""

from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np

from ttfit.model.basis import quadrature
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.regression.features import MOST_DEGREE, Features
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain


def resized(core: Array, size: int) -> Array:
    """The core with features cut off or with zeros for new ones."""
    result = np.zeros((len(core), size, core.shape[2]))
    result[:, : core.shape[1]] = core[:, :size]
    return result


def embedded(train: TensorTrain, axes: Collection[int], order: Sequence[int]) -> TensorTrain:
    """A train of some `axes` as one of all the axes in `order`. It is constant along the others."""
    own, cores, rank = iter(train.cores), [], 1
    for axis in order:
        cores.append(next(own) if axis in axes else np.eye(rank)[:, None])
        rank = cores[-1].shape[2]
    return TensorTrain(cores)


def summed(trains: Sequence[TensorTrain]) -> TensorTrain:
    sizes = np.max([train.shape for train in trains], axis=0)
    padded = [TensorTrain(map(resized, train.cores, sizes)) for train in trains]
    # Rounding on the way keeps the sum of many trains small.
    return reduce(lambda total, train: (total.round() if max(total.ranks) > 32 else total) + train, padded)


def simplified(train: TensorTrain, tolerance: float) -> TensorTrain:
    """The train without ranks and trailing features whose loss changes it by about `tolerance` in all."""
    cores = gauge.centred_first(train.round(atol=tolerance).cores)
    kept = []
    for core, centre in zip(cores, gauge.centres(cores)):
        tails = np.sqrt(np.cumsum((centre**2).sum((0, 2))[::-1]))
        kept.append(core[:, : max(1, np.count_nonzero(tails > tolerance / np.sqrt(len(cores))))])
    return TensorTrain(kept)


def model_from_features(
    train: TensorTrain, features: Sequence[Features], order: Sequence[int], domain: Domain
) -> Model:
    bases, changes = zip(*(features[axis].interpolated(size) for axis, size in zip(order, train.shape)))
    return Model(train.mapped(changes), domain, bases, order=order)


def projected(model: Model, features: Sequence[Features]) -> TensorTrain:
    """The model's coefficients in features whose axes may reach further than its own."""
    units, projections = [], []
    for k, pieces in zip(model.order, model.pieces):
        axis, own = features[k].axis, model.axes[k]
        unit, weights = quadrature(
            axis, np.union1d(pieces.breaks, [knot.position for knot in features[k].knots]), MOST_DEGREE
        )
        units.append(own.to_unit(np.clip(axis.from_unit(unit), *own.bounds)))
        projections.append(features[k].at(unit, features[k].size) * weights)
    return model.sampled(units).mapped(projections)
