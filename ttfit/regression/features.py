"""The functions of one axis that a fit may use: orthonormal under the axis's measure, simplest first.

Because they are orthonormal, a train of their coefficients has the same norm and singular values as the
function, and a coefficient can be compared directly with the noise. Feature 0 is the constant.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ttfit.model.axis import Axis
from ttfit.model.basis import Basis, Nodal, Polynomials, gauss_points, quadrature
from ttfit.regression.core_equations import CoreBasis
from ttfit.regression.harmonics import harmonics
from ttfit.tensor.linalg import Array, qr

MOST_DEGREE = 48
# A grid of at most this many nodes gets a complete basis, so that any values at its nodes can be fitted.
COMPLETE_NODES = 128
# A spline overshoots if it may reach this many times its largest value at a node.
OVERSHOOT = 2.0
# A function of a continuous axis is projected on the features from its values at this many nodes.
PROJECTION_NODES = 64


class Knot(NamedTuple):
    position: float  # in unit coordinates
    jump: bool  # else the function is continuous there, with a kink


class Features:
    def __init__(self, axis: Axis, knots: Sequence[Knot] = (), ignored: bool = False) -> None:
        """An `ignored` axis has only the constant."""
        self.axis, self.knots = axis, tuple(knots)
        self.unordered = axis.categorical
        self._core_bases: dict[int, CoreBasis] = {}
        if axis.categorical or (not axis.continuous and len(axis.nodes) <= COMPLETE_NODES):
            self.size = len(axis.nodes)
        else:
            self.size = MOST_DEGREE + 1
        if ignored:
            self.size = 1
        if knots:
            self.size = min(self.size, self._spline_terms.shape[1])

    def at(self, unit: Array, count: int) -> Array:
        """The first `count` features at unit coordinates, as (count, m)."""
        return self.core_basis(count).row.apply(np.ones((1, len(unit))), np.ascontiguousarray(unit))

    def core_basis(self, count: int) -> CoreBasis:
        if count not in self._core_bases:
            basis, change = self.in_basis(count)
            self._core_bases[count] = CoreBasis(basis.steps if isinstance(basis, Nodal) else basis, change)
        return self._core_bases[count]

    def in_basis(self, count: int) -> tuple[Basis, Array]:
        """A basis that holds the first `count` features, and their coefficients (size, count) in it."""
        if self.knots:
            return self._spline_basis, self._spline_terms[:, :count]
        if self.axis.periodic:
            return harmonics(count)
        if self.axis.distribution:
            return Polynomials(count - 1), _orthonormal_polynomials(self.axis)[:count, :count]
        if self.axis.continuous:
            return Polynomials(count - 1), np.diag(np.sqrt(2 * np.arange(count) + 1.0))
        values = self._at_nodes[:count].T
        if not self.unordered and count <= MOST_DEGREE + 1:
            design = Polynomials(count - 1).design(self.axis.to_unit(self.axis.nodes))
            # A polynomial that is small at the nodes but large between them makes this ill-conditioned.
            if (
                np.linalg.svd(design * np.sqrt((2 * np.arange(count) + 1) / len(design)), compute_uv=False)[
                    -1
                ]
                > 0.5
            ):
                return Polynomials(count - 1), np.linalg.lstsq(design, values)[0]
        return Nodal(self.axis), values

    def interpolated(self, count: int) -> tuple[Basis, Array]:
        """`in_basis`, valid between nodes too. A feature whose spline overshoots is made piecewise linear.

        Splines do that where uneven nodes lie close together, as the settings in a table may.
        """
        basis, values = self.in_basis(count)
        if not isinstance(basis, Nodal) or self.unordered or len(values) < 3:
            return basis, values
        splines = basis.pieces(values[None])
        table = splines.table[0].copy()
        wild = np.abs(table).sum(axis=1).max(axis=1) > OVERSHOOT * np.abs(values).max(axis=0)
        if not wild.any():
            return basis, values
        ends = np.array([values[:-1, wild].T, values[1:, wild].T])
        table[wild] = np.einsum("qe,efi->fqi", [[0.5, 0.5], [-0.5, 0.5], [0, 0], [0, 0]], ends)
        return Polynomials(3, tuple(splines.breaks[1:-1])), table.transpose(2, 1, 0).reshape(-1, count)

    @cached_property
    def _at_nodes(self) -> Array:
        """Polynomials orthonormal on the nodes, by the Arnoldi process; on categories, cosine contrasts."""
        unit = self.axis.to_unit(self.axis.nodes)
        if self.unordered:
            values = np.sqrt(2) * np.cos(
                np.pi * np.outer(range(self.size), np.arange(len(unit)) + 0.5) / len(unit)
            )
            values[0] = 1
            return values
        values = np.ones((self.size, len(unit)))
        for j in range(1, self.size):
            new = unit * values[j - 1]
            for _ in range(2):
                new -= (values[:j] @ new / len(unit)) @ values[:j]
            values[j] = new / np.sqrt(np.mean(new**2))
        return values

    @cached_property
    def _spline_basis(self) -> Polynomials:
        return Polynomials(8, tuple(sorted(knot.position for knot in self.knots)))

    @cached_property
    def _spline_terms(self) -> Array:
        """Polynomials and, at each knot, truncated powers, degree by degree, made orthonormal."""
        basis = self._spline_basis
        unit = gauss_points(basis.breaks, basis.degree + 1)[0]
        terms = np.linalg.solve(basis.design(unit), spline_terms(unit, self.knots, basis.degree, 3))
        points, weights = quadrature(self.axis, basis.breaks, basis.degree)
        values = np.sqrt(weights)[:, None] * (basis.design(points) @ terms)
        kept: list[int] = []
        for j in range(terms.shape[1]):
            triangle = qr(values[:, [*kept, j]])[1]
            if len(kept) < len(values) and abs(triangle[-1, -1]) > 1e-6 * np.linalg.norm(values[:, j]):
                kept.append(j)
        triangle = qr(values[:, kept])[1]
        return terms[:, kept] @ np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])


@lru_cache(maxsize=256)
def _orthonormal_polynomials(axis: Axis) -> Array:
    """Columns of Legendre coefficients, by increasing degree, for an axis with a distribution."""
    basis = Polynomials(MOST_DEGREE)
    points, weights = quadrature(axis, basis.breaks, MOST_DEGREE)
    triangle = qr(np.sqrt(weights)[:, None] * basis.design(points))[1]
    return np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])


def spline_terms(unit: Array, knots: Sequence[Knot], degree: int, knot_degree: int) -> Array:
    """Columns: the polynomials up to `degree`, each followed by the knots' truncated powers of its degree."""
    polynomials = Polynomials(degree).design(unit)
    columns = []
    for power in range(degree + 1):
        columns.append(polynomials[:, power])
        for position, jump in knots:
            if (power or jump) and power <= knot_degree:
                columns.append((unit >= position) * (unit - position) ** power)
    return np.stack(columns, axis=1)


@lru_cache(maxsize=256)
def projection(features: Features) -> tuple[Array, Array]:
    """Unit points, and the least-squares map from values there to coefficients of the features."""
    axis = features.axis
    if axis.continuous:
        breaks = np.array([-1.0, *sorted(knot.position for knot in features.knots), 1.0])
        nodes, weights = quadrature(axis, breaks, max(PROJECTION_NODES // (len(breaks) - 1), 16) - 1)
    else:
        nodes = axis.to_unit(
            axis.nodes[:: max(len(axis.nodes) // max(4 * PROJECTION_NODES, features.size), 1)]
        )
        weights = np.ones(len(nodes))
    root = np.sqrt(weights)
    return nodes, np.linalg.pinv((features.at(nodes, features.size) * root).T) * root
