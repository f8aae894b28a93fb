"""Cores as matrices of piecewise polynomials: the one form in which they are evaluated and fitted."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np
from numpy.polynomial import legendre

from ttfit.tensor.linalg import Array
from ttfit.tensor.symmetric import packed_size
from ttfit.tensor.threads import chunks, parallel_map, piece_count, portions, serial_blas, totals

# `Pieces.at` copies the coefficients for each point, in batches of at most this many numbers.
GATHERED_ENTRIES = 2**17
# Extrapolation uses at most this many terms of a series.
CONTINUED_TERMS = 24
# Below this much work, BLAS starts no threads, so it need not be held to one.
NEGLIGIBLE_SECONDS = 1e-5


@dataclass(frozen=True, eq=False)
class Pieces:
    """A matrix function of u: table[a, b, q, i] multiplies Legendre polynomial q on piece i."""

    breaks: Array
    table: Array

    @property
    def degree(self) -> int:
        return self.table.shape[2] - 1

    @property
    def seconds_per_point(self) -> float:
        """An estimate of the cost of `apply`, by which work is shared among threads."""
        rank, next_rank, terms, _ = self.table.shape
        return 3e-9 + 3e-10 * rank * terms + 4e-11 * rank * next_rank * terms

    def at(self, unit: Array) -> Array:
        """The matrices at m points, as (r, m, r')."""
        piece, polynomials = legendre_on_pieces(self.breaks, self.degree, unit)
        out, size = np.empty((len(self.table), len(unit), self.table.shape[1])), self.table[..., 0].size
        if size * len(unit) <= GATHERED_ENTRIES / 16 * self.table.shape[3]:
            for part in chunks(len(unit), max(GATHERED_ENTRIES // size, 1)):
                out[:, part] = np.einsum("abqm,mq->amb", self.table[..., piece[part]], polynomials[part])
            return out
        # Each piece has enough work for a matrix product.
        order = np.argsort(piece, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(piece[order])) + 1):
            out[:, rows] = polynomials[rows] @ self.table[..., piece[rows[0]]].transpose(0, 2, 1).copy()
        return out

    def continued(self, unit: Array) -> Array:
        """`at`, extrapolated beyond [−1, 1]. There, each series is cut off at its smallest term,
        because the later terms would magnify the errors of their coefficients.
        """
        values = self.at(np.clip(unit, -1, 1))
        for piece, beyond in ((0, unit < -1 - 1e-12), (-1, unit > 1 + 1e-12)):
            if beyond.any():
                table, degree = self.table[..., piece], min(self.degree, CONTINUED_TERMS - 1)
                polynomials = legendre_on_pieces(self.breaks, degree, unit[beyond])[1]
                terms = np.abs(table).max(axis=(0, 1))[: degree + 1] * np.abs(polynomials).max(axis=0)
                # Terms are compared in pairs, because every second term of a symmetric function is zero.
                pairs = np.maximum(terms[1:], np.r_[terms[2:], terms[-1:]][: len(terms) - 1])
                count = len(terms) if len(terms) <= 4 else 2 + int(pairs.argmin())
                values[:, beyond] = np.einsum("abq,mq->amb", table[:, :, :count], polynomials[:, :count])
        return values

    @cached_property
    def mirrored(self) -> "Pieces":
        """The transposed matrices, for a product that runs from right to left."""
        return Pieces(self.breaks, self.table.transpose(1, 0, 2, 3).copy())

    @cached_property
    def derivative(self) -> "Pieces":
        return Pieces(
            self.breaks, np.ascontiguousarray(legendre.legder(self.table, axis=2) * 2 / np.diff(self.breaks))
        )

    @cached_property
    def matrices(self) -> Array:
        """The table as the compiled loops read it: (pieces, r', r, terms)."""
        return self.table.transpose(3, 1, 0, 2).copy()

    def apply(self, state: Array, unit: Array) -> Array:
        """Each column of `state` (r, m) times the matrix at its point, as (r', m)."""
        from ttfit.tensor.piece_kernels import apply_core

        state, unit = np.ascontiguousarray(state), np.ascontiguousarray(unit)
        out = np.empty((self.table.shape[1], len(unit)))
        parallel_map(
            lambda part: apply_core(state, self.matrices, self.breaks, unit[part], part.start, out),
            portions(len(unit), len(unit) * self.seconds_per_point),
        )
        return out

    def moments(self, left: Array, right: Array, unit: Array, targets: Array) -> tuple[Array, Array, float]:
        """The sums for a core's normal equations, and the loss; see `piece_kernels.core_moments`."""
        from ttfit.tensor import piece_kernels

        rank, next_rank, terms, pieces = self.table.shape
        sizes = [packed_size(rank), packed_size(next_rank), 2 * terms - 1]
        # The two short factors are multiplied out, and BLAS takes the long one.
        last, entries = sizes.index(max(sizes)), math.prod(sizes)
        per_point = 1e-8 + 1e-9 * rank * terms + entries * (5e-11 + 5e-10 / sizes[last])
        parts = portions(len(unit), len(unit) * per_point, 2e-9 * pieces * entries)

        def summed(part: slice) -> tuple[Array, Array, float]:
            blocks = np.zeros((pieces, entries // sizes[last], sizes[last]))
            pulls = np.zeros((pieces, rank * terms, next_rank))
            loss = piece_kernels.core_moments(
                left, right, targets, self.matrices, self.breaks, unit[part], part.start, last, blocks, pulls
            )
            return blocks, pulls, loss

        blocks, pulls, loss = totals(parallel_map(summed, parts))
        rotated = blocks.reshape(pieces, *(sizes[(last + way) % 3] for way in (1, 2, 3)))
        return rotated.transpose(0, *(1 + (way - last - 1) % 3 for way in range(3))), pulls, loss


class Chain:
    """Cores packed for a compiled loop over all of them, so that a call costs little even for one point.

    Core k reads row `rows[k]` of the unit coordinates. A packed table holds each core's `matrices` followed
    by its breaks. Row k of its layout is (offset in the table, *matrices.shape, rows[k]).
    """

    def __init__(self, cores: Sequence[Pieces], rows: Iterable[int]) -> None:
        self._cores, self._rows = cores, list(rows)
        self._seconds_per_point = sum(core.seconds_per_point for core in cores)
        self._state_size = sum(core.table.shape[1] for core in cores)

    def _pack(self, cores: Sequence[Pieces]) -> tuple[Array, Array]:
        tables, layout, offset = [], [], 0
        for core, row in zip(cores, cycle(self._rows)):
            matrices = core.table.transpose(3, 1, 0, 2)
            tables += [matrices.ravel(), core.breaks]
            layout.append((offset, *matrices.shape, row))
            offset += matrices.size + len(core.breaks)
        return np.concatenate(tables), np.array(layout)

    @cached_property
    def _for_products(self) -> tuple[Array, Array]:
        return self._pack(self._cores)

    @cached_property
    def _for_gradients(self) -> tuple[Array, Array]:
        cores = self._cores
        return self._pack([*cores, *(core.mirrored for core in cores), *(core.derivative for core in cores)])

    def products(self, units: Array) -> Array:
        """The product of all cores at unit coordinates (d, m), as (last rank, m)."""
        import ttfit.tensor.piece_kernels as kernels  # this form of import is the fastest to repeat

        return kernels.chain_products(*self._for_products, units)

    def gradients(self, units: Array, unit_slopes: Array) -> Array:
        """The derivatives (d, m) of that product by the chain rule. They overwrite `unit_slopes`."""
        import ttfit.tensor.piece_kernels as kernels

        kernels.chain_gradients(*self._for_gradients, units, unit_slopes)
        return unit_slopes

    def in_batches(
        self, task: Callable[[Array, bool, int], Array], points: Array, clip: bool, keeps_states: bool = False
    ) -> Array:
        """Run task(some points, clip, their first row) on all points, and join its columns."""
        seconds = len(points) * self._seconds_per_point
        if seconds < NEGLIGIBLE_SECONDS or not len(points):
            return task(points, clip, 0)
        # A batch should stay in cache, and still give BLAS enough points on each piece.
        numbers = self._state_size if keeps_states else len(self._cores)
        size = min(max(2**20 // numbers, 256), 4_096, -(-len(points) // piece_count(seconds)))
        with serial_blas():
            return np.hstack(
                parallel_map(lambda part: task(points[part], clip, part.start), chunks(len(points), size))
            )


def legendre_on_pieces(breaks: Array, degree: int, unit: Array) -> tuple[Array, Array]:
    """Each point's piece, and the Legendre polynomials (m, degree + 1) of that piece at the point."""
    from ttfit.tensor import piece_kernels

    piece, local = np.empty(len(unit), np.int32), np.empty(len(unit))
    polynomials = np.empty((degree + 1, len(unit)))
    piece_kernels.locate(breaks, np.array(unit, dtype=float), piece, local)
    piece_kernels.legendre(local, polynomials)
    return piece, polynomials.T
