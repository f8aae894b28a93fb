"""An hp-adaptive mesh on one continuous axis: the pieces and degrees that resolve a few fibers.

Each piece is sampled at the first points of a Leja sequence. Those are nested, so raising the degree reuses
every value. A piece gets more points while its last Legendre coefficients exceed the tolerance. If they decay
slowly it is cut instead: at a jump or a kink if there is one, or else at a narrow feature.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ttfit.model.basis import Polynomials
from ttfit.tensor.linalg import EPSILON, Array
from ttfit.tensor.train import along
from ttfit.tt_cross.edges import find_edge, roughest
from ttfit.tt_cross.grid import Grid
from ttfit.tt_cross.lockstep import Task, together
from ttfit.tt_cross.pivoting import Accuracy, Skeleton, magnitude

FIRST_NODES = 5
# A piece is searched for an edge when it has this many nodes, and again whenever they have doubled.
SEARCH_NODES = 12
# A kink is ignored if a polynomial of up to about this degree is accurate enough across it.
KINK_NODES = 200
# All fibers are evaluated at this many first nodes of a piece, to find the rank of their high degrees.
SHARED_NODES = 16
NODES_PER_FIBER = 3
# A model pads all pieces to one degree, so a mesh of many pieces is limited to a low degree.
MOST_NODES, MOST_COEFFICIENTS, USUAL_NODES = 1_024, 4_096, 24
NARROWEST = 1e-9
# An edge becomes a knot if a neighbouring fiber, this share of each axis away, has it at the same position.
NEIGHBOUR = 0.02
# A feature at the end of a piece is cut off with this share of it, which grades the mesh geometrically.
GRADING = 0.15


@cache
def _leja(count: int) -> Array:
    """Leja points among Chebyshev roots. They avoid the ends, where a fiber may jump or be infinite."""
    candidates = np.cos(np.pi * (np.arange(4 * MOST_NODES + 1) + 0.5) / (4 * MOST_NODES + 1))
    points, distances = [candidates[2 * MOST_NODES]], np.ones(len(candidates))
    while len(points) < count:
        distances *= np.abs(candidates - points[-1])
        distances /= distances.max()
        points.append(candidates[distances.argmax()])
    return np.array(points)


def _points(count: int) -> Array:
    return _leja(64 if count <= 64 else MOST_NODES)[:count]


@lru_cache(maxsize=48)
def _to_legendre(count: int) -> tuple[Array, Array]:
    from scipy.linalg import lu_factor

    return lu_factor(Polynomials(count - 1).design(_points(count)))


def legendre_coefficients(values: Array) -> Array:
    """From values (count, m) at the first Leja points. Where some failed, low degrees are preferred."""
    from scipy.linalg import lu_solve

    count, failed = len(values), np.isnan(values)
    coefficients = lu_solve(_to_legendre(count), np.where(failed, 0.0, values), check_finite=False)
    for column in np.flatnonzero(failed.any(axis=0)):
        decay, good = 0.6 ** np.arange(count), ~failed[:, column]
        design = Polynomials(count - 1).design(_points(count)[good]) * decay
        coefficients[:, column] = decay * np.linalg.lstsq(design, values[good, column], rcond=1e-14)[0]
    return coefficients


class Piece(NamedTuple):
    low: float
    high: float
    nodes: Array  # the grid's indices of its Leja points
    searched: int = 0  # how many it had when it was last searched for an edge
    oblique: bool = False  # it has an edge that moves from fiber to fiber, which no knot can follow

    def positions(self, count: int) -> Array:
        return self.low + (self.high - self.low) * (_points(count) + 1) / 2


class OffNodeValues(NamedTuple):
    """The fibers' values (w, m) at positions between the nodes. They reveal features that the nodes miss."""

    positions: Array
    values: Array

    def on(self, piece: Piece) -> "OffNodeValues":
        inside = (piece.low <= self.positions) & (self.positions <= piece.high)
        return OffNodeValues(self.positions[inside], self.values[inside])

    def residuals(self, piece: Piece, coefficients: Array) -> Array:
        local = 2 * (self.positions - piece.low) / (piece.high - piece.low) - 1
        return np.nan_to_num(self.values - Polynomials(len(coefficients) - 1).design(local) @ coefficients)


class Mesh:
    """The `pieces` of one axis, in unit coordinates. A column is an entry that a fiber passes through."""

    def __init__(self, grid: Grid, axis: int, knots: tuple[float, ...] = ()) -> None:
        self._grid, self._axis = grid, axis
        self.pieces = self._cut(-1.0, *knots, 1.0)

    @property
    def nodes(self) -> Array:
        return np.concatenate([piece.nodes for piece in self.pieces])

    @property
    def first_nodes(self) -> Array:
        return np.concatenate([piece.nodes[:FIRST_NODES] for piece in self.pieces])

    @property
    def basis(self) -> Polynomials:
        degree = max(len(piece.nodes) for piece in self.pieces) - 1
        return Polynomials(degree, tuple(piece.low for piece in self.pieces[1:]))

    def coefficients(self, values: Array) -> Array:
        """In `basis`, of the functions with these values (nodes, m)."""
        table = np.zeros((len(self.pieces), self.basis.degree + 1, values.shape[1]))
        ends = np.cumsum([len(piece.nodes) for piece in self.pieces])
        for part, block in zip(table, np.split(values, ends[:-1])):
            part[: len(block)] = legendre_coefficients(block)
        return table.reshape(-1, values.shape[1])

    def at(self, coefficients: Array, positions: Array) -> Array:
        return self.basis.pieces(coefficients[None]).at(positions)[0]

    def double_oblique_pieces(self) -> None:
        """Give more nodes to the pieces that `resolve` limits by the number of fibers."""
        self.pieces = [
            self._grown(piece, max(min(2 * len(piece.nodes), self._most_nodes), len(piece.nodes)))
            if piece.oblique
            else piece
            for piece in self.pieces
        ]

    @property
    def _most_nodes(self) -> int:
        return max(MOST_NODES // len(self.pieces), USUAL_NODES)

    def fibers(self, columns: Array, nodes: Array) -> Task[Array]:
        """Values (nodes, columns)."""
        values = yield along(columns, self._axis, nodes)
        return values.reshape(len(columns), len(nodes)).T

    def resolve(
        self, columns: Array, tests: OffNodeValues, accuracy: Accuracy, may_spend: Callable[[], bool]
    ) -> Task[Array]:
        """Refine until the fibers through `columns` are resolved. Returns their values at the nodes."""
        while True:
            tasks = [self._values(piece, columns, tests.on(piece), accuracy) for piece in self.pieces]
            blocks = yield from together(tasks)
            if not may_spend():
                return np.vstack(blocks)
            steps = [
                self._refined(piece, block, columns, tests.on(piece), accuracy)
                for piece, block in zip(self.pieces, blocks)
            ]
            pieces = [piece for parts in (yield from together(steps)) for piece in parts]
            counts = [len(piece.nodes) for piece in pieces]
            if len(counts) * max(counts) > MOST_COEFFICIENTS:
                return np.vstack(blocks)
            self.pieces = pieces
            if counts == list(map(len, blocks)):
                return np.vstack(blocks)

    def _values(self, piece: Piece, columns: Array, tests: OffNodeValues, accuracy: Accuracy) -> Task[Array]:
        """The fibers at a piece's nodes.

        Their high-degree parts often have lower rank than the fibers themselves, as in a sum of functions of
        one variable. Then only a few fibers are evaluated at all nodes. Each other fiber is a combination of
        those, plus a polynomial of low degree.
        """
        count = len(piece.nodes)
        first = max(SHARED_NODES, count // 8)
        if len(columns) == 1 or count < 1.5 * first:
            return (yield from self.fibers(columns, piece.nodes))
        coarse = yield from self.fibers(columns, piece.nodes[:first])
        coefficients = legendre_coefficients(coarse)
        detail = np.vstack([coefficients[first // 2 :], tests.residuals(piece, coefficients)])
        factors = accuracy.scale_factors(coarse)
        detail, skeleton = detail * factors, Skeleton(np.ones(len(columns)))
        negligible = min(accuracy.tolerance / 8, np.abs(detail).max() / 1_000)
        skeleton.eliminate(
            detail.T, max(negligible, 64 * EPSILON * magnitude(coarse * factors).max()), len(columns)
        )
        if not 0 < len(skeleton.rows) < min(len(columns), len(detail) - 2) or np.isnan(coarse).any():
            return (yield from self.fibers(columns, piece.nodes))
        leading = yield from self.fibers(columns[skeleton.rows], piece.nodes)
        if np.isnan(leading).any():
            return (yield from self.fibers(columns, piece.nodes))
        combined = leading * factors[skeleton.rows] @ skeleton.coefficients.T / factors
        rest = legendre_coefficients(coarse - combined[:first])[: first // 2]
        return combined + Polynomials(len(rest) - 1).design(_points(count)) @ rest

    def _refined(
        self, piece: Piece, values: Array, columns: Array, tests: OffNodeValues, accuracy: Accuracy
    ) -> Task[list[Piece]]:
        """The piece unchanged if its `values` are resolved; otherwise with more nodes, or cut in two."""
        count, width = len(values), piece.high - piece.low
        scale = float(np.fmax(np.abs(values), 0).max()) or 1.0
        coefficients = legendre_coefficients(values)
        parts = (coefficients / scale) ** 2 / (2 * np.arange(count)[:, None] + 1)
        sizes, last = scale * np.sqrt(parts.mean(axis=1)), max(2, count // 16)
        tail = float(sizes[-last:].max())
        allowed = max(accuracy.tolerance / math.sqrt(width / 2), 2 * EPSILON * scale)
        final = max(allowed * accuracy.final / accuracy.tolerance, 2 * EPSILON * scale)
        residuals = np.abs(tests.residuals(piece, coefficients)).max(axis=1)
        largest_residual = float(residuals.max(initial=0))
        if max(tail, largest_residual / math.sqrt(count) / 4) <= allowed or width < NARROWEST:
            return [piece]
        # Extrapolate the coefficients' decay to the number of nodes that would meet the tolerance.
        rate = math.log(max(float(sizes[count // 2 - 1 :].max()) / max(tail, allowed), 1.0)) / (count / 2)
        more = max(math.ceil(math.log(max(tail / allowed, 2.0)) / max(rate, 1e-3)), 2)
        most = self._most_nodes
        if piece.oblique:
            # Each fiber has its own edge, so more nodes than fibers gain little.
            return [self._grown(piece, max(count, min(NODES_PER_FIBER * len(columns), most)))]
        if count >= SEARCH_NODES and largest_residual > 100 * max(tail, allowed):
            return self._cut_near(piece, tests.positions[residuals.argmax()])
        # At a kink the coefficients fall as 1/count², which can still be cheaper than locating the kink.
        slow = more > count / 2 and count * math.sqrt(tail / final) > max(KINK_NODES, 3 * count)
        if count >= most or (slow and count >= max(SEARCH_NODES, 2 * piece.searched)):
            worst = int(parts[-last:].sum(axis=0).argmax())
            if cut := (yield from self._cut_at_feature(piece, values[:, worst], columns[[worst]], accuracy)):
                return cut
            if count >= most:
                return self._cut(piece.low, piece.low + width / 2, piece.high)
            piece = piece._replace(searched=count)
        return [self._grown(piece, min(count + min(more, count // (2 if count < 100 else 5) + 1), most))]

    def _cut_at_feature(
        self, piece: Piece, values: Array, column: Array, accuracy: Accuracy
    ) -> Task[list[Piece]]:
        """The piece cut at an edge or a narrow feature of one fiber; nothing if it has neither."""
        good = np.isfinite(values)
        if good.sum() < SEARCH_NODES // 2:
            return []

        def fiber(positions: Array, through: Array = column) -> Task[Array]:
            return (yield from self.fibers(through, self._grid.add_nodes(self._axis, positions)))[:, 0]

        start = roughest(piece.positions(len(values))[good], values[good])
        edge = yield from find_edge(fiber, piece.low, piece.high, start, accuracy.final / 2)
        if edge and min(edge.position - piece.low, piece.high - edge.position) > start.spacing / 20:
            beside = self._beside(column)
            shared = yield from edge.is_on(partial(fiber, through=beside))
            # A flat neighbour (say, beyond a jump in another variable) is no evidence against a knot.
            if (
                shared
                or not np.ptp((yield from self.fibers(beside, piece.nodes))) > np.ptp(values[good]) / 100
            ):
                return self._cut(piece.low, edge.position, piece.high)
            return [piece._replace(oblique=True)]
        return self._cut_near(piece, start.position) if start.localised else []

    def _beside(self, column: Array) -> Array:
        """A fiber near this one, moved by uneven steps along the other adaptive axes."""
        moved, shares = column.copy(), self._grid.shares(column)
        for k in self._grid.adaptive_axes:
            step = NEIGHBOUR * (1 + k * math.sqrt(2) % 1)
            moved[:, k] = self._grid.index_at(k, shares[:, k] + np.where(shares[:, k] > 0.5, -step, step))
        return moved

    def _cut_near(self, piece: Piece, position: float) -> list[Piece]:
        margin = GRADING * (piece.high - piece.low)
        return self._cut(piece.low, min(max(position, piece.low + margin), piece.high - margin), piece.high)

    def _cut(self, *breaks: float) -> list[Piece]:
        return [self._grown(Piece(*ends, np.empty(0, np.int64)), FIRST_NODES) for ends in pairwise(breaks)]

    def _grown(self, piece: Piece, count: int) -> Piece:
        new = self._grid.add_nodes(self._axis, piece.positions(count)[len(piece.nodes) :])
        return piece._replace(nodes=np.concatenate([piece.nodes, new]))
