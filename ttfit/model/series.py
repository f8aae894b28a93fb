"""Many outputs in one train, whose first core runs over the outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ttfit.model import algebra
from ttfit.model.axis import Axis
from ttfit.model.basis import Nodal
from ttfit.model.domain import Domain
from ttfit.model.functional import centred
from ttfit.model.model import Model
from ttfit.model.pieces import Chain, Pieces
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array, qr
from ttfit.tensor.threads import serial_blas
from ttfit.tensor.train import TensorTrain


@dataclass(frozen=True)
class Series:
    """The entries of one long output. The first variable of the model `joint` is the number of the entry.

    The standard errors of entry j are those of the model `typical` times `factors[j]`. That factor is NaN
    for an entry that has no model.
    """

    joint: Model
    typical: Model
    factors: Array

    @cached_property
    def loadings(self) -> Array:
        """The first core, as (entries, r). Entry j is loadings[j] @ features."""
        return self.joint.train.cores[0][0] + np.where(np.isnan(self.factors), np.nan, 0.0)[:, None]

    def features(self, coordinates: Array, clip: bool = True) -> Array:
        """The product of all other cores at encoded points, as (r, m)."""

        def products(points: Array, clip: bool, first_row: int) -> Array:
            return self._chain.products(self.typical.axes.confined_units(points, clip, first_row)[0])

        return self._chain.in_batches(products, coordinates, clip)

    @cached_property
    def _pieces(self) -> list[Pieces]:
        return [basis.pieces(core) for basis, core in zip(self.joint.bases[1:], self.joint.train.cores[1:])]

    @cached_property
    def _chain(self) -> Chain:
        """The cores of the inputs, from the last to the first."""
        return Chain([core.mirrored for core in self._pieces[::-1]], [k - 1 for k in self.joint.order[:0:-1]])

    def store(self, prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
        """Add the arrays to those of a model file, under names with this prefix. Return the metadata."""
        arrays[f"{prefix}factors"] = self.factors
        return {key: getattr(self, key).store(f"{prefix}{key}_", arrays) for key in ("joint", "typical")}

    @serial_blas()
    def evaluate(self, coordinates: Array, *, clip: bool = True) -> Array:
        """The values (m, entries) at encoded points."""
        return (self.loadings @ self.features(coordinates, clip)).T

    def error_bars(self, coordinates: Array, *, clip: bool = True) -> Array:
        return np.outer(self.typical.error_bars(coordinates, clip=clip), self.factors)

    def centred(self) -> tuple[Array, Array, list[Array], list[Array]]:
        """`functional.centred` for the entries, followed by the quadrature weights."""
        points, weights = zip(*self.combination(np.zeros(self.joint.ranks[1])).rules())
        means, first, cores = centred(list(map(Pieces.at, self._pieces, points)), weights)
        return self.loadings @ means, self.loadings @ first, cores, list(weights)

    @serial_blas()
    def moments(self) -> Array:
        """The mean and the variance of each entry, as (entries, 2)."""
        if (points := self.typical.population) is None:
            means, deviations = self.centred()[:2]
        else:
            sample = self.features(points)
            centre = sample.mean(axis=1)
            means = self.loadings @ centre
            deviations = self.loadings @ qr(sample.T - centre)[1].T / len(points) ** 0.5
        return np.c_[means, np.sum(deviations**2, axis=1)]

    @serial_blas()
    def linear(self, answer: Callable[[Model], Any]) -> Array:
        """`answer` for each entry, from its results for the r features. It must be linear in the model."""
        answers = [answer(self.combination(row)) for row in np.eye(self.joint.ranks[1])]
        return np.tensordot(self.loadings, np.array(answers), 1)

    def combination(self, weights: Array) -> Model:
        """The model of weights @ features, without error bars."""
        _, second, *rest = self.joint.train.cores
        train = TensorTrain([gauge.from_left(weights[None], second), *rest])
        return Model(
            train, self.typical.axes, self.joint.bases[1:], order=[k - 1 for k in self.joint.order[1:]]
        )

    def output(self, j: int) -> Model | None:
        """The model of entry j, if it has one."""
        if np.isnan(factor := float(self.factors[j])):
            return None
        log_std, support = self.typical.log_std, self.typical.support
        return self.combination(self.loadings[j]).annotated(
            None if log_std is None else log_std + float(np.log(max(factor, 1e-300))),
            {},
            support and replace(support, spread=support.spread * factor),
        )


def joined(components: Sequence[Model], loadings: Array, means: Array, tolerance: float) -> Model:
    """The joint model of means[j] + Σₖ componentsₖ · loadings[k, j].

    It is rounded so that the components change by about `tolerance` in total, in the root mean square.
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
    name = "#" * (1 + max(map(len, leader.axes.names)))  # a name that no input has
    numbers = Axis(values=range(len(means)), name=name)
    axes = Domain([numbers, *leader.axes.reordered(range(len(leader.axes)))])
    return Model(train, axes, [Nodal(numbers), *bases], order=[0, *(k + 1 for k in leader.order)])
