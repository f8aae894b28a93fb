"""The bases: the functions of one unit coordinate over which the middle index of a core runs.

Every basis is piecewise polynomial. Its method `pieces` rewrites a core in Legendre polynomials on each
piece, which is the only form that evaluation, differentiation and integration need to know.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from ttfit import limits
from ttfit.errors import InputError
from ttfit.model.axis import Axis
from ttfit.model.pieces import Pieces, legendre_on_pieces
from ttfit.tensor.linalg import Array

# The fine rule for a distribution has SCORE_PANELS panels on each piece. Each panel has SPARE_POINTS more
# points than the Gauss rule that is derived from it.
SCORE_PANELS, SPARE_POINTS = 12, 10


@dataclass(frozen=True)
class Polynomials:
    """Legendre polynomials up to `degree` on each piece between `knots`, piece after piece."""

    degree: int
    knots: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return (self.degree + 1) * (len(self.knots) + 1)

    @cached_property
    def breaks(self) -> Array:
        return np.array([-1.0, *self.knots, 1.0])

    def pieces(self, core: Array) -> Pieces:
        table = core.reshape(len(core), -1, self.degree + 1, core.shape[2]).transpose(0, 3, 2, 1)
        return Pieces(self.breaks, table.copy())

    def design(self, unit: Array) -> Array:
        """The basis functions at m points, as (m, size)."""
        piece, polynomials = legendre_on_pieces(self.breaks, self.degree, unit)
        if not self.knots:
            return polynomials
        design = np.zeros((len(unit), len(self.knots) + 1, self.degree + 1))
        design[np.arange(len(unit)), piece] = polynomials
        return design.reshape(len(unit), -1)

    def as_dict(self) -> dict[str, Any]:
        return {"kind": "legendre", "degree": self.degree, "knots": list(self.knots)}


@dataclass(frozen=True)
class Nodal:
    """The coefficients are the values at the nodes. Numeric nodes are joined by a not-a-knot spline."""

    axis: Axis

    @property
    def size(self) -> int:
        return len(self.axis.nodes)

    @property
    def steps(self) -> Polynomials:
        """The piecewise constant basis with one piece around each node."""
        nodes = self.axis.to_unit(self.axis.nodes)
        return Polynomials(0, tuple((nodes[1:] + nodes[:-1]) / 2))

    def pieces(self, core: Array) -> Pieces:
        if self.axis.categorical or self.size == 1:
            return self.steps.pieces(core)
        from scipy.interpolate import CubicSpline

        nodes = self.axis.to_unit(self.axis.nodes)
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
        raise InputError(f"{description} is not a valid basis")
    return basis


_gauss_rule = lru_cache(maxsize=128)(legendre.leggauss)


def gauss_points(breaks: Array, count: int) -> tuple[Array, Array]:
    """The Gauss-Legendre rule with `count` points on each piece. The weights sum to one over [−1, 1]."""
    local, weights = _gauss_rule(count)
    halves = np.diff(breaks)[:, None] / 2
    return (breaks[:-1, None] + halves * (local + 1)).ravel(), (halves * weights / 2).ravel()


def quadrature(axis: Axis, breaks: Array, degree: int) -> tuple[Array, Array]:
    """Unit points and weights that average products of two polynomials of `degree` exactly on this axis."""
    if axis.distribution:
        return _distribution_rule(axis, tuple(breaks.tolist()), degree + 1)
    if axis.continuous:
        return gauss_points(breaks, degree + 1)
    return axis.to_unit(axis.nodes), np.full(len(axis.nodes), 1 / len(axis.nodes))


@lru_cache(maxsize=4 * limits.VARIABLES)
def _distribution_rule(axis: Axis, breaks: tuple[float, ...], count: int) -> tuple[Array, Array]:
    """The distribution's Gauss rule on each piece, by the Lanczos process on a fine rule in normal scores."""
    from scipy.linalg import eigh_tridiagonal

    cuts, points, weights = axis.distribution.scores(axis.from_unit(np.array(breaks))), [], []
    for low, high in pairwise(cuts):
        scores, masses = gauss_points(np.linspace(low, high + 1e-9, SCORE_PANELS + 1), count + SPARE_POINTS)
        masses = masses * np.exp(-(scores**2) / 2)
        unit = axis.to_unit(axis.at_scores(scores))
        vectors, diagonal, beside = np.sqrt(masses / masses.sum())[None], [], []
        for _ in range(count):
            new = unit * vectors[-1]
            diagonal.append(new @ vectors[-1])
            for _ in range(2):
                new -= (vectors @ new) @ vectors
            beside.append(np.linalg.norm(new))
            vectors = np.vstack([vectors, new / (beside[-1] or 1.0)])
        nodes, eigenvectors = eigh_tridiagonal(np.array(diagonal), np.array(beside[:-1]))
        points.append(np.clip(nodes, unit[0], unit[-1]))
        weights.append(masses.sum() * eigenvectors[0] ** 2)
    return np.concatenate(points), np.concatenate(weights) / np.sum(weights)


def chebyshev_points(count: int) -> Array:
    """Increasing Chebyshev extrema. Those of 2^k + 1 points include the ones of every smaller k."""
    return np.sin(np.pi * np.linspace(-0.5, 0.5, count)) if count > 1 else np.zeros(1)
