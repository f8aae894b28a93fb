"""Functions without noise, where a cross reaches digits that regression cannot.

Each continuous axis offers a fine Chebyshev grid in Leja order, of which any first n points interpolate
well. An axis takes more of them while the last coefficients of its polynomials still matter.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from ttfit.model.basis import Basis, Nodal, Polynomials, chebyshev_points
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.solvers.cross_pass import CrossPasses
from ttfit.solvers.grid import Grid, Meter, Tensor
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array, rms
from ttfit.tensor.train import TensorTrain, along, bond_ranks

FINE_NODES = 513
MOST_NODES = 96
MOST_RANK = 128


class NotSmooth(Exception):
    """Polynomials do not converge along some axis."""


def noise_probe(domain: Domain, rng: np.random.Generator) -> tuple[Array, tuple[int, ...]]:
    """A few points whose values show the noise: a short line, or on a grid a small block. Also their shape."""
    continuous = np.array([axis.continuous for axis in domain])
    if continuous.any():
        steps = np.arange(10)[:, None] * rng.uniform(5e-4, 1e-3, len(domain)) * continuous
        return domain.quantiles(np.where(continuous, 0.1 + 0.8 * rng.random(len(domain)), rng.random(len(domain))) + steps), (10,)
    grid = Grid(domain)
    indices, shape = grid.random_indices(rng, 1), []
    for k in np.argsort(grid.shape, kind="stable")[-2:]:
        shape.append(min(grid.shape[k], 8))
        indices = along(indices, k, np.arange(shape[-1]) + (grid.shape[k] - shape[-1]) // 2)
    return grid.coordinates(indices), tuple(shape)


def probed_noise(values: Array) -> float:
    """An upper estimate of the noise from the probe's values; infinite if they cannot tell."""
    # Repeated values mean rounding, which a short line cannot measure.
    if not np.isfinite(values).all() or len(values) < 4 or len(np.unique(values)) < len(values):
        return math.inf
    if values.ndim == 1:
        return rms(np.diff(values, 6)) / math.sqrt(math.comb(12, 6))
    return float(np.linalg.svd(values, compute_uv=False)[-2])


@cache
def _leja_order() -> Array:
    points = chebyshev_points(FINE_NODES)
    order, distances = [FINE_NODES // 2], np.ones(FINE_NODES)
    while len(order) < MOST_NODES:
        distances *= np.abs(points - points[order[-1]])
        distances /= distances.max()
        order.append(int(distances.argmax()))
    return np.array(order)


@cache
def _to_coefficients(count: int) -> Array:
    """From values at the first Leja points to Legendre coefficients."""
    return np.linalg.inv(Polynomials(count - 1).design(chebyshev_points(FINE_NODES)[_leja_order()[:count]]))


def _nodes_wanted(sizes: Array, tolerance: float) -> int:
    """How many nodes make the last coefficients negligible, from their sizes and their rate of decay."""
    count = len(sizes)
    tail = float(sizes[-2:].max())
    if tail <= max(tolerance, 3e-16 * count * float(sizes.max())):
        return count
    if count == MOST_NODES:
        raise NotSmooth
    rate = math.log(max(float(sizes[count // 2 - 1 :].max()) / tail, 1.0)) / (count - count // 2)
    more = math.ceil(math.log(tail / max(tolerance, 1e-15 * sizes.max())) / max(rate, 0.05))
    return min(count + min(max(more, 1), count // 2 + 1), MOST_NODES)


class Interpolation:
    def __init__(self, meter: Meter, domain: Domain, order: list[int], rng: np.random.Generator) -> None:
        self._domain, self._order, self._back = domain, order, np.argsort(order)
        self._grid = Grid(domain.reordered(order), continuous_nodes=FINE_NODES)
        self._tensor = Tensor(Meter(lambda points: meter(points[:, self._back])), self._grid)
        self._passes = CrossPasses(self._tensor, rng)
        self._anchor = self._grid.random_indices(rng, 1)
        self._counts = {k: 4 for k, axis in enumerate(self._grid.domain) if axis.continuous}
        self._limit = 8

    def evaluated(self) -> tuple[Array, Array]:
        indices, values = self._tensor.remembered()
        return self._grid.coordinates(indices)[:, self._back], values

    def models(self, tolerance: float, hints: Array) -> Iterator[Model]:
        """Ever better models, until axes and ranks meet `tolerance`. `hints` are points that they must fit."""
        tolerance /= math.sqrt(len(self._order))
        for k in self._counts:
            self._resolve_anchor(k, tolerance)
        columns = zip(self._grid.nodes, hints[:, self._order].T)
        entries = np.stack([np.minimum(np.searchsorted(nodes, x), len(nodes) - 1) for nodes, x in columns], axis=1)
        while True:
            nodes = [_leja_order()[: self._counts[k]] if k in self._counts else np.arange(n) for k, n in enumerate(self._grid.shape)]
            values = self._passes.run(tolerance, bond_ranks(self._limit, list(map(len, nodes))), entries, nodes)
            train = values.mapped([_to_coefficients(self._counts[k]) if k in self._counts else None for k in range(len(nodes))])
            bases: list[Basis] = [
                Polynomials(self._counts[k] - 1) if k in self._counts else Nodal(self._domain[axis]) for k, axis in enumerate(self._order)
            ]
            yield Model(train, self._domain, bases, order=self._order)
            entries, before = entries[:0], dict(self._counts)
            for k, sizes in self._coefficient_sizes(train):
                self._counts[k] = _nodes_wanted(sizes, 2 * tolerance)
            if self._passes.capped and self._limit < MOST_RANK:
                self._limit *= 2
            elif self._counts == before:
                return

    def _resolve_anchor(self, k: int, tolerance: float) -> None:
        """One fiber tells, for little, about how many nodes an axis needs."""
        while True:
            count = self._counts[k]
            values = self._tensor(along(self._anchor, k, _leja_order()[:count]))
            if np.isnan(values).any():
                return
            self._counts[k] = _nodes_wanted(np.abs(_to_coefficients(count) @ values) / np.sqrt(2 * np.arange(count) + 1), tolerance)
            if self._counts[k] == count:
                return

    def _coefficient_sizes(self, train: TensorTrain) -> Iterator[tuple[int, Array]]:
        """For each continuous axis, the root mean square of the function's part of each degree."""
        norms = [2 * np.arange(n) + 1.0 if k in self._counts else np.full(n, float(n)) for k, n in enumerate(train.shape)]
        cores, exponent = gauge.right_orthogonal([core / np.sqrt(norm)[:, None] for core, norm in zip(train.cores, norms)])
        for k, centre in enumerate(gauge.centres(cores)):
            if k in self._counts:
                yield k, np.ldexp(np.sqrt((centre**2).sum((0, 2))), exponent)
