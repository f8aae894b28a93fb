"""Fibers of a tensor, and their normal equations for one core (section III and Appendix A of the paper).

Fibers are never flattened into rows. At a bond, a fiber whose free axis is still ahead is one vector l,
the product of the cores passed. Once its axis is behind, it has a vector l_i for each node i, but least
squares needs only their *moment* Σ w_i y_i l_i and their *Gram* matrix Σ w_i l_i l_iᵀ. Both pass through a
core G as a vector does: the moment by G, the packed Gram by the map S ↦ GᵀSG. For core k, a fiber then
adds (left Gram) ⊗ (right Gram) to the block of its node on axis k, and nothing to any other block.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ttfit.errors import InputError
from ttfit.tensor import gauge
from ttfit.tensor.groups import Groups
from ttfit.tensor.linalg import Array, rms, solve_positive
from ttfit.tensor.threads import spread
from ttfit.tensor.train import bond_ranks, parameter_count, real_array

# Pulls a core towards its current value just enough to leave alone what no fiber determines.
PROXIMAL = 1e-11


class Fibers:
    """For each axis k: `indices[k]` (m_k, d), whose column k is ignored, and `values[k]` (m_k, n_k).

    These are the transposes of the paper's V_n and F_n. NaN marks a missing value; m_k may be zero.
    """

    def __init__(self, indices: Sequence[ArrayLike], values: Sequence[ArrayLike]) -> None:
        self.values = [real_array(block, "the fibers' values") for block in values]
        if len(indices) != len(values) or not self.values or any(block.ndim != 2 for block in self.values):
            raise InputError("fibers need, for each axis, indices of shape (m, d) and values of shape (m, n)")
        self.shape = tuple(block.shape[1] for block in self.values)
        self.indices = []
        for axis, (given, block) in enumerate(zip(map(np.asarray, indices), self.values)):
            if len(block) and (given.shape != (len(block), len(values)) or given.dtype.kind not in "iu"):
                raise InputError(
                    f"the indices of the fibers along axis {axis} must be integers of shape"
                    f" {(len(block), len(values))}, not {given.dtype} of shape {given.shape}"
                )
            through = given.astype(np.int64).reshape(len(block), len(values))
            through[:, axis] = 0
            if ((through < 0) | (through >= self.shape)).any():
                raise InputError(f"a fiber along axis {axis} lies outside the shape {self.shape}")
            self.indices.append(through)

    def __add__(self, other: "Fibers") -> "Fibers":
        return Fibers(
            [np.vstack(pair) for pair in zip(self.indices, other.indices)],
            [np.vstack(pair) for pair in zip(self.values, other.values)],
        )

    def counted_once(self) -> list[Array]:
        """Which values count: the finite ones, and of an entry that fibers share only the first."""
        rng = np.random.default_rng(0)
        codes = [rng.integers(2**64, size=size, dtype=np.uint64) for size in self.shape]
        table, offsets = np.concatenate(codes), np.cumsum([0, *self.shape[:-1]])
        hashes = np.concatenate(
            [
                (table[through + offsets].sum(axis=1)[:, None] + (code - code[:1])).ravel()
                for through, code in zip(self.indices, codes)
            ]
        )
        counts = np.concatenate([np.isfinite(block).ravel() for block in self.values])
        ordered = np.sort(hashes)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeated):
            # A table of low bits finds the few repeats without sorting everything again.
            marked = np.zeros(2**22, dtype=bool)
            marked[repeated & np.uint64(2**22 - 1)] = True
            suspects = np.flatnonzero(marked[hashes & np.uint64(2**22 - 1)] & counts)
            counts[suspects] = False
            counts[suspects[np.unique(hashes[suspects], return_index=True)[1]]] = True
        parts = np.split(counts, np.cumsum([block.size for block in self.values])[:-1])
        return [part.reshape(block.shape) for part, block in zip(parts, self.values)]


class Side(NamedTuple):
    """What the cores on one side of a bond make of each fiber."""

    vectors: Array  # (fibers, r): l, or the moment
    grams: Array  # (fibers, r(r + 1)/2): set only for fibers whose axis is on this side


class FiberProblem:
    """Least squares on fibers, in units of `scale`. All fibers share one numbering, axis after axis."""

    def __init__(self, fibers: Fibers, subspaces: Sequence[Array | None]) -> None:
        self.subspaces, self.shape = subspaces, fibers.shape
        self.weights = [counts.astype(float) for counts in fibers.counted_once()]
        self.count = int(sum(weights.sum() for weights in self.weights))
        if not self.count:
            raise InputError("the fibers hold no finite value")
        values = [np.where(weights > 0, block, 0.0) for weights, block in zip(self.weights, fibers.values)]
        self.scale = max(float(np.abs(block).max(initial=0)) for block in values) or 1.0
        self.values = [block / self.scale for block in values]
        self.nodes = np.vstack(fibers.indices).T.copy()
        starts = np.cumsum([0, *map(len, values)])
        self.own = [slice(start, stop) for start, stop in pairwise(starts)]
        self.before = [
            Groups.of(n[: own.start], size) for n, own, size in zip(self.nodes, self.own, self.shape)
        ]
        self.after = [
            Groups.of(n[own.stop :], size, own.stop) for n, own, size in zip(self.nodes, self.own, self.shape)
        ]
        self.uncounted = []
        for weights, size in zip(self.weights, self.shape):
            rows, nodes = np.nonzero(weights == 0)
            order, bounds = Groups.of(nodes, size)
            self.uncounted.append(Groups(rows[order], bounds))

    centred = staticmethod(gauge.centred_on_average)

    @staticmethod
    def split(core: Array) -> tuple[Array, Array]:
        orthogonal, rest = gauge.split(core)
        return orthogonal * core.shape[1] ** 0.5, rest / core.shape[1] ** 0.5

    def edge(self) -> Side:
        return Side(np.ones((self.nodes.shape[1], 1)), np.ones((self.nodes.shape[1], 1)))

    def advance(self, side: Side, k: int, core: Array, forward: bool) -> Side:
        """The side after passing core k, which comes mirrored if the sweep runs backwards."""
        from ttfit.tensor import kernels

        slices = core.transpose(1, 0, 2).copy()
        rank, own = core.shape[2], self.own[k]
        new = Side(np.empty((len(side.vectors), rank)), np.empty((len(side.vectors), _packed(rank))))

        def carry_grams() -> None:
            squares = np.empty((len(slices), _packed(len(core)), _packed(rank)))
            kernels.square_matrices(slices, squares)
            kernels.carry(side.grams, squares, *(self.before if forward else self.after)[k], new.grams)

        def carry_vectors() -> None:
            for groups in (self.before[k], self.after[k]):
                kernels.carry(side.vectors, slices, *groups, new.vectors)
            opened = (side.vectors[own] @ core.reshape(len(core), -1)).reshape(-1, *core.shape[1:])
            new.vectors[own] = (self.values[k][:, None] @ opened)[:, 0]
            grams = (opened * self.weights[k][:, :, None]).transpose(0, 2, 1) @ opened
            new.grams[own] = grams[:, *_lower(rank)]

        spread(lambda task: task(), (carry_grams, carry_vectors), self._heavy(core))
        return new

    def _heavy(self, core: Array) -> bool:
        return self.nodes.shape[1] * _packed(len(core)) * _packed(core.shape[2]) > 5e6

    def _blocks(self, k: int, left: Side, right: Side, heavy: bool = False) -> Array:
        """Σ left ⊗ right for each node of axis k, from sides whose vectors are squared like the Grams."""
        from ttfit.tensor import kernels

        def gathered(terms: tuple[Array, Array, Groups]) -> Array:
            total = np.zeros((self.shape[k], left.grams.shape[1], right.grams.shape[1]))
            kernels.collect(terms[0], terms[1], *terms[2], total)
            return total

        halves = [(left.grams, right.vectors, self.before[k]), (left.vectors, right.grams, self.after[k])]
        blocks, others = spread(gathered, halves, heavy)
        blocks += others
        # Fibers along k add the same to every node, but for the values that do not count.
        lefts, rights = left.vectors[self.own[k]], right.vectors[self.own[k]]
        blocks += lefts.T @ rights
        kernels.collect(-lefts, rights, *self.uncounted[k], blocks)
        return blocks

    def marginals(self, k: int, left: Side, right: Side) -> tuple[Array, Array]:
        """Each node's block traced over its right index, (n, r, r), and over its left, (n, r', r')."""
        rank, next_rank = left.vectors.shape[1], right.vectors.shape[1]

        def traced(side: Side, size: int, rows: slice) -> Side:
            diagonal = _unpacking(size, 1).diagonal()
            traces = np.empty((len(side.grams), 1))
            traces[rows, 0] = side.grams[rows, diagonal].sum(axis=1)
            return Side(np.einsum("fa,fa->f", side.vectors, side.vectors)[:, None].copy(), traces)

        lefts = self._blocks(k, _squared(left), traced(right, next_rank, slice(self.own[k].stop, None)))
        rights = self._blocks(k, traced(left, rank, slice(self.own[k].start)), _squared(right))
        return lefts[:, _unpacking(rank, 1), 0], rights[:, 0, _unpacking(next_rank, 1)]

    def solve(self, k: int, left: Side, right: Side, core: Array) -> Array:
        """The core that fits best while the others stay fixed."""
        from ttfit.tensor import kernels

        (rank, size, next_rank), own = core.shape, self.own[k]
        moments = self.values[k].T @ outer_rows(left.vectors[own], right.vectors[own])
        moments = moments.reshape(size, rank, next_rank)
        for groups in (self.before[k], self.after[k]):
            kernels.collect(left.vectors, right.vectors, *groups, moments)
        current, space = core.transpose(1, 0, 2).reshape(size, -1), self.subspaces[k]
        packed = self._blocks(k, _squared(left), _squared(right), self._heavy(core))
        pull = _proximal_weight(packed)
        targets = moments.reshape(size, -1) + pull * current
        if space is None:

            def solve_node(i: int) -> Array:
                return solve_positive(_unpacked(packed[i], rank, next_rank, pull), targets[i])

            solution = np.array(spread(solve_node, range(size), rank * next_rank > 100))
        else:
            matrix = _coupled(packed, space, rank, next_rank, pull)
            solution = space @ solve_positive(matrix, (space.T @ targets).ravel()).reshape(space.shape[1], -1)
        return solution.reshape(size, rank, next_rank).transpose(1, 0, 2)

    def vectors(self, cores: Sequence[Array], forward: bool) -> list[Array]:
        """For each core, the product l of the cores that a sweep meets first, for fibers still ahead."""
        from ttfit.tensor import kernels

        result = [np.ones((self.nodes.shape[1], 1))]
        for k in range(len(cores) - 1) if forward else range(len(cores) - 1, 0, -1):
            slices = cores[k].transpose((1, 0, 2) if forward else (1, 2, 0)).copy()
            result.append(np.empty((self.nodes.shape[1], slices.shape[2])))
            kernels.carry(result[-2], slices, *(self.after if forward else self.before)[k], result[-1])
        return result if forward else result[::-1]

    def residuals(self, cores: Sequence[Array]) -> list[Array]:
        lefts, rights = self.vectors(cores, True), self.vectors(cores, False)
        return [
            weights * (values - outer_rows(left[own], right[own]) @ as_matrix(core))
            for core, left, right, own, weights, values in zip(
                cores, lefts, rights, self.own, self.weights, self.values
            )
        ]

    def untouched_nodes(self) -> int:
        """How many nodes have their own parameters and no value to set them."""
        return sum(
            int(np.sum(np.diff(before.bounds + after.bounds) + weights.sum(axis=0) == 0))
            for before, after, weights, space in zip(self.before, self.after, self.weights, self.subspaces)
            if space is None
        )

    def parameters(self, cores: Sequence[Array]) -> int:
        sizes = [size if space is None else space.shape[1] for size, space in zip(self.shape, self.subspaces)]
        return parameter_count(bond_ranks([core.shape[2] for core in cores[:-1]], sizes), sizes)

    def error(self, cores: Sequence[Array]) -> float:
        """The root mean square residual, in units of `scale`."""
        residuals = np.concatenate([block.ravel() for block in self.residuals(cores)])
        return rms(residuals) * float(np.sqrt(len(residuals) / self.count))


def outer_rows(left: Array, right: Array) -> Array:
    return np.einsum("fa,fb->fab", left, right).reshape(len(left), left.shape[1] * right.shape[1])


def as_matrix(core: Array) -> Array:
    """A core as (r·r', n)."""
    return core.transpose(0, 2, 1).reshape(-1, core.shape[1])


def _proximal_weight(packed: Array) -> float:
    return PROXIMAL * float(np.abs(packed[:, [0, -1]][:, :, [0, -1]]).max()) or 1.0


def _unpacked(packed: Array, rank: int, next_rank: int, shift: float) -> Array:
    """One packed block as a square matrix, plus `shift` times the identity."""
    matrix = packed.take(_unpacking(rank, next_rank))
    matrix.flat[:: len(matrix) + 1] += shift
    return matrix


def _coupled(packed: Array, space: Array, rank: int, next_rank: int, shift: float) -> Array:
    """Σ_i φ_i φ_iᵀ ⊗ block_i, the normal matrix for a core's coefficients in `space`, plus a shift."""
    terms, size = space.shape[1], rank * next_rank
    mixed = outer_rows(space, space).T @ packed.reshape(len(packed), -1)
    matrix = mixed[:, _unpacking(rank, next_rank)].reshape(terms, terms, size, size)
    return matrix.transpose(0, 2, 1, 3).reshape(terms * size, -1) + shift * np.eye(terms * size)


def _packed(rank: int) -> int:
    return rank * (rank + 1) // 2


@cache
def _lower(rank: int) -> tuple[Array, ...]:
    return np.tril_indices(rank)


@cache
def _unpacking(rank: int, next_rank: int) -> Array:
    """For entry ((a, b), (c, e)) of a block, the flat position of the pairs {a, c} and {b, e}."""

    def pairs(size: int) -> Array:
        high, low = np.maximum.outer(range(size), range(size)), np.minimum.outer(range(size), range(size))
        return high * (high + 1) // 2 + low

    positions = pairs(rank)[:, None, :, None] * _packed(next_rank) + pairs(next_rank)[None, :, None, :]
    return positions.reshape(rank * next_rank, -1)


def _squared(side: Side) -> Side:
    from ttfit.tensor import kernels

    squares = np.empty_like(side.grams)
    kernels.square_rows(side.vectors, squares)
    return Side(squares, side.grams)
