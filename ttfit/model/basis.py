"""The functions of one unit coordinate that a core's middle index runs over.

Every basis is piecewise polynomial. `pieces` rewrites a core in Legendre polynomials on each piece, and
that is the only form that evaluation, differentiation and integration need to know.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from ttfit.errors import InputError
from ttfit.model.axis import Axis
from ttfit.tensor.linalg import Array
from ttfit.tensor.padding import padded

# Up to this many entries a matrix, a compiled loop beats BLAS.
SMALL_MATRIX = 36


@dataclass(frozen=True, eq=False)
class Pieces:
    """A matrix function of u: table[a, b, q, i] multiplies Legendre polynomial q on piece i."""

    breaks: Array
    table: Array

    def at(self, unit: Array) -> Array:
        """The matrices at m points, as (r, m, r')."""
        piece, polynomials = _locate(self.breaks, self.table.shape[2] - 1, unit)
        return np.einsum("abqm,mq->amb", self.table[..., piece], polynomials)

    @cached_property
    def mirrored(self) -> "Pieces":
        return Pieces(self.breaks, self.table.transpose(1, 0, 2, 3).copy())

    @cached_property
    def derivative(self) -> "Pieces":
        return Pieces(
            self.breaks, np.ascontiguousarray(legendre.legder(self.table, axis=2) * 2 / np.diff(self.breaks))
        )

    @cached_property
    def _matrices(self) -> Array:
        """For each piece, (r·terms, r')."""
        return padded(self.table.transpose(3, 0, 2, 1).reshape(self.table.shape[3], -1, self.table.shape[1]))

    def apply(self, state: Array, unit: Array) -> Array:
        """The columns of `state` (r, m) times the matrices at m points, as (r', m)."""
        from ttfit.tensor import kernels

        rank, next_rank, terms, count = self.table.shape
        out = np.empty((next_rank, len(unit)))
        if rank * next_rank <= (SMALL_MATRIX if count > 1 else 4 * SMALL_MATRIX):
            kernels.through_pieces(np.ascontiguousarray(state), self.table, self.breaks, unit, out)
            return out
        piece, polynomials = _locate(self.breaks, terms - 1, unit)
        lifted = np.einsum("ma,mq->maq", state.T, polynomials, order="C").reshape(len(unit), -1)
        out = np.empty((len(unit), self._matrices.shape[2]))
        kernels.carry(lifted, self._matrices, piece.astype(np.int32), out)
        return out[:, :next_rank].T


@dataclass(frozen=True)
class Polynomials:
    """Legendre polynomials up to `degree` on each piece between `knots`, piece after piece."""

    degree: int
    knots: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return (self.degree + 1) * (len(self.knots) + 1)

    @property
    def breaks(self) -> Array:
        return np.array([-1.0, *self.knots, 1.0])

    def pieces(self, core: Array) -> Pieces:
        table = core.reshape(len(core), -1, self.degree + 1, core.shape[2]).transpose(0, 3, 2, 1)
        return Pieces(self.breaks, table.copy())

    def design(self, unit: Array) -> Array:
        """The basis functions at m points, as (m, size)."""
        piece, polynomials = _locate(self.breaks, self.degree, unit)
        if not self.knots:
            return polynomials
        design = np.zeros((len(unit), len(self.knots) + 1, self.degree + 1))
        design[np.arange(len(unit)), piece] = polynomials
        return design.reshape(len(unit), -1)

    def as_dict(self) -> dict[str, Any]:
        return {"kind": "legendre", "degree": self.degree, "knots": list(self.knots)}


@dataclass(frozen=True)
class Nodal:
    """One coefficient a node: the value there. Between numeric nodes, the not-a-knot cubic spline."""

    axis: Axis

    @property
    def size(self) -> int:
        return len(self.axis.nodes)

    def pieces(self, core: Array) -> Pieces:
        nodes = self.axis.to_unit(self.axis.nodes)
        if self.axis.categorical or self.size == 1:
            return Polynomials(0, tuple((nodes[1:] + nodes[:-1]) / 2)).pieces(core)
        from scipy.interpolate import CubicSpline

        # Rewrite each cubic from powers of (u - left end) by its values at four points of the piece.
        local = np.linspace(-1, 1, 4)
        offsets = np.diff(nodes)[:, None] * (local + 1) / 2
        powers = offsets[:, :, None] ** np.arange(3, -1, -1)
        change = np.linalg.inv(legendre.legvander(local, 3)) @ powers
        cubics = CubicSpline(nodes, core.transpose(1, 0, 2)).c
        return Pieces(nodes, np.ascontiguousarray(np.einsum("iqs,siab->abqi", change, cubics)))

    def as_dict(self) -> dict[str, Any]:
        return {"kind": "nodal"}


Basis = Polynomials | Nodal


def basis_from_dict(description: dict[str, Any], axis: Axis) -> Basis:
    if description["kind"] == "nodal" and not axis.continuous:
        return Nodal(axis)
    basis = Polynomials(description["degree"], tuple(map(float, description["knots"])))
    if not isinstance(basis.degree, int) or basis.degree < 0 or not (np.diff(basis.breaks) > 0).all():
        raise InputError(f"{description} is no basis")
    return basis


def gauss_points(breaks: Array, count: int) -> tuple[Array, Array]:
    """Points and weights, summing to one, that average degree 2·count − 1 exactly on each piece."""
    local, weights = legendre.leggauss(count)
    halves = np.diff(breaks)[:, None] / 2
    return (breaks[:-1, None] + halves * (local + 1)).ravel(), (halves * weights / 2).ravel()


def quadrature(axis: Axis, breaks: Array, degree: int) -> tuple[Array, Array]:
    """Unit points and weights of the axis's measure, exact for products of two functions of `degree`."""
    if axis.continuous:
        return gauss_points(breaks, degree + 1)
    return axis.to_unit(axis.nodes), np.full(len(axis.nodes), 1 / len(axis.nodes))


def chebyshev_points(count: int) -> Array:
    """Increasing Chebyshev extrema. Those of 2^k + 1 points include the ones of every smaller k."""
    return np.sin(np.pi * np.linspace(-0.5, 0.5, count)) if count > 1 else np.zeros(1)


def _locate(breaks: Array, degree: int, unit: Array) -> tuple[Array, Array]:
    piece = np.searchsorted(breaks[1:-1], unit, side="right")
    local = 2 * (unit - breaks[piece]) / np.diff(breaks)[piece] - 1
    return piece, legendre.legvander(local, degree)
