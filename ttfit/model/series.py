"""Many outputs in one train, whose first core runs over the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ttfit.model import algebra
from ttfit.model.axis import Axis
from ttfit.model.basis import Nodal
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.model.pieces import Chain
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array, qr
from ttfit.tensor.train import TensorTrain


@dataclass(frozen=True)
class Series:
    """`joint` has the output's number as a first variable.

    The error bars of output j are those of `typical` times `factors[j]`, which is NaN if it has no model.
    """

    joint: Model
    typical: Model
    factors: Array

    @property
    def loadings(self) -> Array:
        """The first core, as (outputs, r)."""
        return self.joint.train.cores[0][0] + np.where(np.isnan(self.factors), np.nan, 0.0)[:, None]

    def features(self, coordinates: Array, clip: bool = True) -> Array:
        """The product of all other cores at encoded points, as (r, m)."""

        def products(points: Array, clip: bool, first_row: int) -> Array:
            return self._chain.products(self.typical.axes.confined_units(points, clip, first_row)[0])

        return self._chain.in_batches(products, coordinates, clip)

    @cached_property
    def _chain(self) -> Chain:
        """The cores of the inputs, from the last to the first."""
        pairs = zip(self.joint.bases[:0:-1], self.joint.train.cores[:0:-1])
        cores = [basis.pieces(core).mirrored for basis, core in pairs]
        return Chain(cores, [k - 1 for k in self.joint.order[:0:-1]])

    def store(self, prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
        """Add the arrays to those of a model file, under names with this prefix. Return the metadata."""
        arrays[f"{prefix}factors"] = self.factors
        return {key: getattr(self, key).store(f"{prefix}{key}_", arrays) for key in ("joint", "typical")}

    def evaluate(self, coordinates: Array, *, clip: bool = True) -> Array:
        """As (m, outputs)."""
        return (self.loadings @ self.features(coordinates, clip)).T

    def error_bars(self, coordinates: Array, *, clip: bool = True) -> Array:
        return np.outer(self.typical.error_bars(coordinates, clip=clip), self.factors)

    def moments(self) -> Array:
        """Means and variances (outputs, 2). An average over points needs them only once."""
        if (points := self.typical.population) is None:
            models = map(self.output, range(len(self.factors)))
            return np.array([(one.mean(), one.variance()) if one else (np.nan, np.nan) for one in models])
        sample, loadings = self.features(points), self.loadings
        centre = sample.mean(axis=1)
        root = qr(sample.T - centre)[1]
        return np.c_[loadings @ centre, np.sum((loadings @ root.T) ** 2, axis=1) / len(points)]

    def output(self, j: int) -> Model | None:
        if np.isnan(factor := float(self.factors[j])):
            return None
        first, second, *rest = self.joint.train.cores
        log_std, support = self.typical.log_std, self.typical.support
        return Model(
            TensorTrain([gauge.from_left(first[:, j], second), *rest]),
            self.typical.axes,
            self.joint.bases[1:],
            order=[k - 1 for k in self.joint.order[1:]],
            log_std=None if log_std is None else log_std + float(np.log(max(factor, 1e-300))),
            support=support and replace(support, spread=support.spread * factor),
        )


def joined(components: Sequence[Model], loadings: Array, means: Array, tolerance: float) -> Model:
    """The joint model of means[j] + Σₖ componentsₖ · loadings[k, j].

    Rounding changes the components by about `tolerance` in all, in the root mean square.
    """
    leader, count = max(components, key=lambda model: max(model.ranks)), len(components)
    share = tolerance / (count * len(leader.axes)) ** 0.5
    aligned = [algebra.reordered(model, leader.order, share / (model.rms() or 1.0)) for model in components]
    bases, points = algebra.common_bases(aligned, max)
    changes = algebra.Orthonormal(leader.axes, leader.order, bases)
    terms = [
        TensorTrain(
            [row[None, :, None], *changes.forward(algebra.from_values(model.sampled(points), bases).cores)]
        )
        for row, model in zip(np.eye(count), aligned)
    ]
    total = terms[0]
    for term in terms[1:]:
        total = (total + term).round(atol=tolerance / count**0.5)
    constant = TensorTrain(vector[None, :, None] for vector in [means, *map(algebra.ones, bases)])
    first, *rest = total.cores
    train = TensorTrain([loadings.T @ first, *changes.backward(rest)]) + constant
    name = "#" * (1 + max(map(len, leader.axes.names)))  # unlike any input's
    numbers = Axis(values=range(len(means)), name=name)
    axes = Domain([numbers, *leader.axes.reordered(range(len(leader.axes)))])
    return Model(train, axes, [Nodal(numbers), *bases], order=[0, *(k + 1 for k in leader.order)])
