"""The normal equations of fibers for one core (section III and Appendix A of the paper).

Fibers are never flattened into rows. At a bond, a fiber whose free axis is still ahead is one vector l,
the product of the cores passed. Once its axis is behind, it has a vector l_i for each node i, but least
squares needs only their *moment* Σ w_i y_i l_i and their *Gram* matrix Σ w_i l_i l_iᵀ. Both pass through a
core G as a vector does: the moment by G, the packed Gram by the map S ↦ GᵀSG. For core k, a fiber then
adds (left Gram) ⊗ (right Gram) to the block of its node on axis k, and nothing to any other block.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ttfit.errors import InputError
from ttfit.fibers.samples import Fibers
from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array, solve_positive
from ttfit.tensor.padding import Packed, by_node, padded_width
from ttfit.tensor.symmetric import lower, packed_size, unpacking
from ttfit.tensor.threads import chunks, parallel_map, piece_count, share, totals
from ttfit.tensor.train import bond_ranks, parameter_count

# The weight of a penalty on changing a core. It keeps the parts that no fiber determines as they are.
PROXIMAL = 1e-11
# Blocks up to this size are solved in one call, which costs more arithmetic but less Python.
BATCHED = 36


class Side(NamedTuple):
    """The products of the cores on one side of a bond, for each fiber. Rows are padded."""

    rank: int
    vectors: Array  # (fibers, r): l, or the moment
    grams: Array  # r(r + 1)/2 numbers for each fiber whose axis is on this side
    first: int  # the number of the fiber in row 0 of `grams`

    def grams_of(self, rows: slice) -> Array:
        return self.grams[rows.start - self.first : rows.stop - self.first]

    def squares_of(self, rows: slice) -> Array:
        """The packed l lᵀ, which is the Gram matrix of a fiber whose axis is still ahead."""
        from ttfit.tensor import kernels

        squares = np.empty((rows.stop - rows.start, self.grams.shape[1]))
        kernels.square_rows(self.vectors[rows], self.rank, squares)
        return squares


class FiberProblem:
    """Least squares on fibers, with values divided by `scale`. Fibers are numbered axis after axis."""

    def __init__(
        self, fibers: Fibers, subspaces: Sequence[Array | None], from_cross: Sequence[int] = ()
    ) -> None:
        """Along axis k, the first from_cross[k] fibers are those of a cross, and the others are random."""
        self._from_cross = from_cross
        self.subspaces, self.shape = subspaces, fibers.shape
        self._all_counted = fibers.counted_once()
        self.count = int(np.count_nonzero(self._all_counted))
        if not self.count:
            raise InputError("the fibers hold no finite value")
        starts = np.cumsum([0, *map(len, fibers.values)]).tolist()
        self.own = [slice(start, stop) for start, stop in pairwise(starts)]
        self.nodes = np.empty((len(self.shape), starts[-1]), np.int32)
        self.stride = stride_for(starts[-1], len(self.shape))
        self._all_values = np.zeros(len(self._all_counted))
        self._offsets = np.cumsum([0, *(block.size for block in fibers.values)])
        self.values, self.counted = self._by_axis(self._all_values), self._by_axis(self._all_counted)

        def fill(k: int) -> tuple[float, Any]:
            self.nodes[:, self.own[k]] = fibers.indices[k].T
            np.copyto(self.values[k], fibers.values[k], where=self.counted[k])
            return float(np.abs(self.values[k]).max(initial=0)), ~self.counted[k].all(axis=1)

        sizes, self._partial = zip(*parallel_map(fill, range(len(self.shape)), fibers.large))
        self.scale = max(sizes) or 1.0
        self._all_values /= self.scale

    def _by_axis(self, flat: Array) -> list[Array]:
        return [part.reshape(-1, n) for part, n in zip(np.split(flat, self._offsets[1:-1]), self.shape)]

    centred = staticmethod(gauge.centred_on_average)

    @staticmethod
    def split(core: Array) -> tuple[Array, Array]:
        orthogonal, rest = gauge.split(core)
        return orthogonal * core.shape[1] ** 0.5, rest / core.shape[1] ** 0.5

    def edge(self) -> Side:
        ones = np.zeros((self.nodes.shape[1], padded_width(1)))
        ones[:, 0] = 1
        return Side(1, ones, ones, 0)

    def _around(self, k: int) -> tuple[slice, slice, slice]:
        """The fibers whose axis is before k, is k, and is after k."""
        return slice(0, self.own[k].start), self.own[k], slice(self.own[k].stop, self.nodes.shape[1])

    def _seconds(self, k: int, rank: int, next_rank: int) -> float:
        """An estimate of the time that it takes to carry all fibers through core k."""
        per_fiber = (
            1e-8 + 4e-10 * (rank**2 + next_rank**2) + 4e-11 * packed_size(rank) * packed_size(next_rank)
        )
        return self.nodes.shape[1] * per_fiber + self.values[k].size * (3e-10 + 6e-11 * rank * next_rank)

    def advance(self, side: Side, k: int, core: Array, forward: bool) -> Side:
        """The side after passing core k, which comes mirrored if the sweep runs backwards."""
        from ttfit.tensor import kernels

        (rank, size, next_rank), nodes = core.shape, self.nodes[k]
        behind, own, ahead = self._around(k)[:: 1 if forward else -1]
        first, end = min(behind.start, own.start), max(behind.stop, own.stop)
        vectors = np.empty((len(nodes), padded_width(next_rank)))
        new = Side(next_rank, vectors, np.empty((end - first, padded_width(packed_size(next_rank)))), first)
        slices, squares = by_node(core), np.zeros((size, packed_size(rank), new.grams.shape[1]))
        kernels.square_matrices(slices, next_rank, squares)
        whole_square = squares.sum(axis=0)
        count = piece_count(self._seconds(k, rank, next_rank))

        def carry(number: int) -> None:
            for rows in (share(ahead, number, count), share(behind, number, count)):
                kernels.carry(side.vectors[rows], slices, nodes[rows], new.vectors[rows])
            kernels.carry(side.grams_of(rows), squares, nodes[rows], new.grams_of(rows))
            rows, local = (share(part, number, count) for part in (own, slice(0, own.stop - own.start)))
            entering = side.vectors[rows, :rank]
            summed = (self.values[k][local] @ slices.reshape(size, -1)).reshape(-1, *slices.shape[1:])
            np.einsum("fa,fab->fb", entering, summed, out=new.vectors[rows])
            np.matmul(side.squares_of(rows)[:, : packed_size(rank)], whole_square, out=new.grams_of(rows))
            if len(partial := np.flatnonzero(self._partial[k][local])):
                opened = (entering[partial] @ core.reshape(rank, -1)).reshape(-1, size, next_rank)
                grams = (opened * self.counted[k][local][partial, :, None]).transpose(0, 2, 1) @ opened
                new.grams_of(rows)[partial, : packed_size(next_rank)] = grams[:, *lower(next_rank)]

        parallel_map(carry, range(count))
        return new

    def equations(self, k: int, left: Side, right: Side) -> tuple[Array, Array]:
        """For each node of axis k: the packed block Σ left Gram ⊗ right Gram, and the moments (r, r')."""
        from ttfit.tensor import kernels

        size, nodes, (before, own, after) = self.shape[k], self.nodes[k], self._around(k)
        shape = (size, packed_size(left.rank), right.grams.shape[1])
        count = piece_count(self._seconds(k, left.rank, right.rank), 2e-9 * float(np.prod(shape)))

        def collect(number: int) -> tuple[Array, Array]:
            blocks, moments = np.empty(shape), np.zeros((size, left.rank, right.vectors.shape[1]))
            rows, local = (share(part, number, count) for part in (own, slice(0, own.stop - own.start)))
            # Fibers along k add the same to every node, but for the values that do not count.
            lefts, rights = left.squares_of(rows), right.squares_of(rows)
            blocks[:] = lefts[:, : shape[1]].T @ rights
            partial = np.flatnonzero(self._partial[k][local])
            fibers, missing = np.nonzero(~self.counted[k][local][partial])
            for part in chunks(len(fibers), 4_096):
                chosen = partial[fibers[part]]
                kernels.collect(-lefts[chosen], rights[chosen], missing[part].astype(np.int32), blocks)
            pairs = outer_rows(left.vectors[rows, : left.rank], right.vectors[rows, : right.rank])
            moments[:, :, : right.rank] = (self.values[k][local].T @ pairs).reshape(size, left.rank, -1)
            rows = share(before, number, count)
            kernels.collect(left.grams_of(rows), right.squares_of(rows), nodes[rows], blocks)
            kernels.collect(left.vectors[rows], right.vectors[rows], nodes[rows], moments)
            rows = share(after, number, count)
            kernels.collect(left.squares_of(rows), right.grams_of(rows), nodes[rows], blocks)
            kernels.collect(left.vectors[rows], right.vectors[rows], nodes[rows], moments)
            return blocks, moments

        blocks, moments = totals(parallel_map(collect, range(count)))
        return blocks, moments[:, :, : right.rank]

    def cross_sample(self, most: int) -> tuple[Array, float]:
        """The nodes (d, m) of some entries on the cross's fibers, and how many entries each stands for."""
        entries = np.concatenate(
            [np.empty(0, int)]
            + [
                offset + np.flatnonzero(counted[:count])
                for offset, counted, count in zip(self._offsets, self.counted, self._from_cross)
            ]
        )
        chosen = np.random.default_rng(0).permutation(entries)[:most]
        axes = np.searchsorted(self._offsets, chosen, side="right") - 1
        fibers, along = np.divmod(chosen - self._offsets[axes], np.take(self.shape, axes))
        nodes = self.nodes[:, np.take([rows.start for rows in self.own], axes) + fibers]
        nodes[axes, np.arange(len(chosen))] = along
        return nodes, len(entries) / max(len(chosen), 1)

    def solve(self, k: int, left: Side, right: Side, core: Array) -> Array:
        """The core that fits best while the others stay fixed."""
        (rank, size, next_rank), space = core.shape, self.subspaces[k]
        blocks, moments = self.equations(k, left, right)
        corners = blocks[:, [0, -1]][:, :, [0, packed_size(next_rank) - 1]]
        pull = PROXIMAL * float(np.abs(corners).max()) or 1.0
        targets = (moments + pull * core.transpose(1, 0, 2)).reshape(size, -1)
        blocks, places = blocks.reshape(size, -1), block_unpacking(rank, next_rank)
        if space is not None:
            # Σ_i φ_i φ_iᵀ ⊗ block_i is the normal matrix for the coefficients in `space`.
            terms = space.shape[1]
            matrix = (outer_rows(space, space).T @ blocks)[:, places].reshape(terms, terms, *places.shape)
            matrix = shifted(matrix.transpose(0, 2, 1, 3).reshape(terms * len(places), -1), pull)
            solution = space @ solve_positive(matrix, (space.T @ targets).ravel()).reshape(terms, -1)
        elif len(places) <= BATCHED:
            solution = np.linalg.solve(shifted(blocks[:, places], pull), targets[:, :, None])
        else:

            def solve_node(i: int) -> Array:
                return solve_positive(shifted(blocks[i].take(places), pull), targets[i])

            solution = np.array(parallel_map(solve_node, range(size), len(places) > 100))
        return solution.reshape(size, rank, next_rank).transpose(1, 0, 2)

    def tiles(self, ranks: Sequence[int], copies: int) -> list[Array]:
        """Tiles for `kernels.fiber_pass`, grouped into tasks for threads. A state has `copies` vectors."""
        width = copies * max(ranks)
        # At low ranks a tile stays in cache; at high ranks it gives BLAS enough rows for each node.
        most = max(2**17 // (len(ranks) * width), 256) if width <= 24 else 2_048
        tiles = np.array(
            [
                (k, rows.start + part.start, rows.start + part.stop, self._offsets[k] + part.start * size)
                for k, (rows, size) in enumerate(zip(self.own, self.shape))
                for part in chunks(rows.stop - rows.start, max(min(most, 2**16 // size), 8))
            ]
        )
        squares = np.multiply(ranks[1:], ranks[:-1])
        per_fiber = 3e-9 * len(ranks) + 1e-10 * squares.sum() + self.shape * (5e-10 + 5e-11 * squares)
        seconds = copies**2 * per_fiber[tiles[:, 0]] * (tiles[:, 2] - tiles[:, 1])
        count = piece_count(seconds.sum(), 1e-8 * float(squares @ self.shape))
        owners = ((np.cumsum(seconds) - seconds / 2) / seconds.sum() * count).astype(int)
        return [tiles[owners == owner] for owner in np.unique(owners)]

    def run(self, train: Packed, ranks: Sequence[int], tiles: Array, minus: float, sums: Packed) -> float:
        """`kernels.fiber_pass` on these fibers."""
        from ttfit.tensor import kernels

        return kernels.fiber_pass(
            *train, np.array(ranks), tiles, self.nodes, self._all_values, self._all_counted, minus, *sums
        )

    def loss(self, cores: Sequence[Array]) -> float:
        """The sum of the squared residuals, in units of `scale`."""
        mirrors = [core.transpose(2, 1, 0) for core in cores]
        train = Packed.of([*map(by_node, [*cores, *mirrors]), *(as_matrix(core)[None] for core in cores)])
        ranks, no_sums = [1, *(core.shape[2] for core in cores)], Packed(np.empty(0), train.layout)
        return sum(
            parallel_map(lambda tiles: self.run(train, ranks, tiles, 1.0, no_sums), self.tiles(ranks, 1))
        )

    def untouched_nodes(self) -> int:
        """How many nodes have their own parameters and no value to set them."""
        count = 0
        for k, space in enumerate(self.subspaces):
            untouched = np.flatnonzero(~self.counted[k].any(axis=0))
            if space is None and len(untouched):
                count += len(np.setdiff1d(untouched, np.delete(self.nodes[k], self.own[k])))
        return count

    def parameters(self, cores: Sequence[Array]) -> int:
        """The number of free parameters of a train with the ranks of these cores."""
        sizes = [size if space is None else space.shape[1] for size, space in zip(self.shape, self.subspaces)]
        return parameter_count(bond_ranks([core.shape[2] for core in cores[:-1]], sizes), sizes)


def stride_for(fibers: int, dimensions: int) -> int:
    """Sides at all d bonds would take far more memory than the fibers, so large jobs store about √d."""
    return math.isqrt(dimensions) if fibers * dimensions > 4_000_000 else 1


def outer_rows(left: Array, right: Array) -> Array:
    return np.einsum("fa,fb->fab", left, right).reshape(len(left), left.shape[1] * right.shape[1])


def as_matrix(core: Array) -> Array:
    """A core as (r·r', n)."""
    return core.transpose(0, 2, 1).reshape(-1, core.shape[1])


def shifted(matrices: Array, shift: float) -> Array:
    """The matrices themselves, with `shift` added to their diagonals."""
    np.einsum("...ii->...i", matrices)[...] += shift
    return matrices


@lru_cache(maxsize=32)
def block_unpacking(rank: int, next_rank: int) -> Array:
    """For entry ((a, b), (c, e)) of a block, the flat position of the pairs {a, c} and {b, e}."""
    rows = unpacking(rank)[:, None, :, None] * padded_width(packed_size(next_rank))
    return (rows + unpacking(next_rank)[None, :, None, :]).reshape(rank * next_rank, -1)
