"""The functional tensor train: the function itself, without what a fit knows about its accuracy."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from ttfit.errors import InputError
from ttfit.model.basis import Basis, Nodal, gauss_points, quadrature
from ttfit.model.domain import AxesLike, Domain
from ttfit.model.pieces import Chain, Pieces
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain

# On a logarithmic axis, the Gauss rule needs this many more points to integrate the exponential Jacobian.
LOG_JACOBIAN_POINTS = 48


class FunctionalTrain:
    """f(x) = W₁(x_order[0]) ⋯ W_d(x_order[d−1]), where W_k(x) = Σ_j train.cores[k][:, j, :]·bases[k]_j(x).

    This is the base class of `Model`, which documents the arguments.
    """

    def __init__(
        self,
        train: TensorTrain,
        axes: AxesLike,
        bases: Sequence[Basis] | None = None,
        *,
        order: Sequence[int] | None = None,
    ) -> None:
        self.train = train
        self.axes = axes if isinstance(axes, Domain) else Domain(axes)
        self.order = tuple(range(len(self.axes)) if order is None else map(int, order))
        if sorted(self.order) != list(range(len(self.axes))):
            raise InputError(f"order must be a permutation of the {len(self.axes)} axes")
        self.bases = tuple(bases or [Nodal(self.axes[k]) for k in self.order])
        sizes = tuple(basis.size for basis in self.bases)
        if sizes != train.shape or len(sizes) != len(self.axes):
            raise InputError(f"the train has shape {train.shape}, but the axes' bases have sizes {sizes}")

    @property
    def ranks(self) -> tuple[int, ...]:
        """The d + 1 ranks of the train, with 1 at both ends."""
        return self.train.ranks

    def with_train(self, train: TensorTrain, bases: Sequence[Basis] | None = None) -> Self:
        """Another function on the same axes and in the same order, by default in the same bases."""
        return type(self)(train, self.axes, bases or self.bases, order=self.order)

    @cached_property
    def pieces(self) -> list[Pieces]:
        """Each core as a matrix of piecewise polynomials, in the train's order."""
        return [basis.pieces(core) for basis, core in zip(self.bases, self.train.cores)]

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self.pieces, self.order)

    def evaluate(self, coordinates: Array, *, clip: bool = True, gradient: bool = False) -> Array:
        """Values (m,) or gradients (m, d) at encoded points (m, d); see `Domain.encode`.

        Points outside the bounds are moved to the nearest bound, or raise an error if `clip` is false.
        """
        if gradient:
            return self._chain.in_batches(self._gradients, coordinates, clip, keeps_states=True).T
        return self._chain.in_batches(self._values, coordinates, clip)[0]

    def _values(self, coordinates: Array, clip: bool, first_row: int) -> Array:
        return self._chain.products(self.axes.confined_units(coordinates, clip, first_row)[0])

    def _gradients(self, coordinates: Array, clip: bool, first_row: int) -> Array:
        return self._chain.gradients(*self.axes.confined_units(coordinates, clip, first_row, True))

    def sampled(self, units: Sequence[Array]) -> TensorTrain:
        """The values on a product grid of unit coordinates. Grid and result are in the train's order."""
        return TensorTrain(pieces.at(unit) for pieces, unit in zip(self.pieces, units))

    def rules(self) -> list[tuple[Array, Array]]:
        """For each core, the points and weights of a quadrature rule that averages its squares exactly."""
        return [
            quadrature(self.axes[k], pieces.breaks, pieces.degree)
            for k, pieces in zip(self.order, self.pieces)
        ]

    def weighted(self) -> tuple[TensorTrain, list[Array]]:
        """The values at the quadrature points of `rules`, and the weights along each axis."""
        rules = self.rules()
        return self.sampled([points for points, _ in rules]), [weights for _, weights in rules]

    def integrated_cores(self) -> list[Array]:
        """The integral of each core over its variable, as (r, 1, r')."""
        cores = []
        for k, pieces in zip(self.order, self.pieces):
            axis = self.axes[k]
            if axis.categorical or axis.bounds[0] == axis.bounds[1]:
                points, weights = axis.to_unit(axis.nodes), np.ones(len(axis.nodes))
            elif axis.distribution:
                points, weights = quadrature(axis, pieces.breaks, pieces.degree)
            else:
                spare = LOG_JACOBIAN_POINTS if axis.scale == "log" else 0
                points, weights = gauss_points(pieces.breaks, pieces.degree + 1 + spare)
                weights = 2 * weights / axis.unit_slope(axis.from_unit(points))
            cores.append(weights[None] @ pieces.at(points))
        return cores

    def store_cores(self, prefix: str, arrays: dict[str, Array]) -> dict[str, Any]:
        """Add the cores to a model file's `arrays` as prefix_0, prefix_1, ..., and return their metadata."""
        arrays.update({f"{prefix}_{k}": core for k, core in enumerate(self.train.cores)})
        return {"order": self.order, "bases": [basis.as_dict() for basis in self.bases]}


def centred(values: Sequence[Array], weights: Sequence[Array]) -> tuple[Array, Array, list[Array]]:
    """Split c functions into their means and orthonormal deviations from them.

    `values` are cores at quadrature points, of which the first has the shape (c, n, r). Returns the means
    (c,), a matrix (c, r₀), and right-orthogonal cores that include the square roots of the weights. The
    matrix times the product of those cores is the weighted deviation of each function from its mean.
    """
    count, means = len(values[0]), np.ones(1)
    for core, own in zip(values[::-1], weights[::-1]):
        means = own @ core @ means
    functions = TensorTrain([np.eye(count)[None], *values])
    constants = TensorTrain([means[None, :, None], *(np.ones((1, len(own), 1)) for own in weights)])
    # Subtracting first, and rounding, keeps a variance from being a small difference of large sums.
    deviations = (functions - constants).weighted([np.ones(count), *weights]).round()
    first, *cores = gauge.centred_first(deviations.cores)
    return means, first[0], cores
