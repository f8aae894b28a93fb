"""An approximate inverse of JᵀJ for the conjugate gradients of `gauss_newton.py`, in that module's notation.

An entry with node i on axis k has the derivative e_i ⊗ p with respect to D_k, where p = l ⊗ r. M is the block
diagonal of JᵀJ, with the block Σ p pᵀ for each node of each core. A large block is approximated by the
Kronecker product of its two partial traces.

M is enough for random fibers. But the fibers of a cross lie where l and r are largest, and they share most of
their nodes. So they couple all cores, and give M⁻¹JᵀJ eigenvalues that are hundreds of times larger than the
others. A few hundred of their entries span most of those directions. The rows A of J at such a sample are
added by the Woodbury identity: (M + AᵀA)⁻¹ = M⁻¹ − M⁻¹Aᵀ (I + A M⁻¹Aᵀ)⁻¹ A M⁻¹.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ttfit.fibers.problem import FiberProblem, block_unpacking, outer_rows, shifted
from ttfit.tensor.linalg import Array, invert_positive
from ttfit.tensor.sweeps import Sides
from ttfit.tensor.symmetric import unpacking

# The sample has this many entries for each unit of the train's summed ranks, and at most MOST_SAMPLED.
SAMPLED_PER_RANK, MOST_SAMPLED = 3, 800
# Blocks up to this size are inverted exactly.
EXACT_BLOCK = 64
# Keeps the preconditioner from magnifying directions and nodes that few fibers determine.
DAMPING = 1e-3


class _ExactBlocks:
    """M⁻¹ for one core, from the packed blocks of `FiberProblem.equations`."""

    def __init__(self, packed: Array, rank: int, next_rank: int) -> None:
        blocks = packed.reshape(len(packed), -1)[:, block_unpacking(rank, next_rank)]
        self._inverses = np.linalg.inv(shifted(blocks, _floor(blocks) / (rank * next_rank)))

    def solve(self, matrices: Array, nodes: Array | slice) -> Array:
        """Apply the inverse block of each node to its matrix (r, r')."""
        return (self._inverses[nodes] @ matrices.reshape(len(matrices), -1, 1)).reshape(matrices.shape)


class _KroneckerBlocks:
    """The same as `_ExactBlocks`, with each block approximated by a Kronecker product."""

    def __init__(self, packed: Array, rank: int, next_rank: int) -> None:
        rows, columns = unpacking(rank), unpacking(next_rank)
        left = packed[:, :, columns.diagonal()].sum(axis=2)[:, rows]
        right = packed[:, rows.diagonal()].sum(axis=1)[:, columns]
        floor, traces = _floor(left), np.einsum("iaa->i", left)[:, None, None]
        self._left = np.linalg.inv(shifted(left, floor / rank)) * (traces + floor)
        self._right = np.linalg.inv(shifted(right, floor / next_rank))

    def solve(self, matrices: Array, nodes: Array | slice) -> Array:
        return self._left[nodes] @ matrices @ self._right[nodes]


def _floor(blocks: Array) -> float:
    return DAMPING * float(np.einsum("iaa->i", blocks).mean()) or 1.0


class _CoreInverse:
    """M⁻¹ for one core, within the subspace `space` of functions of its nodes if there is one."""

    def __init__(self, rank: int, next_rank: int, packed: Array, space: Array | None) -> None:
        self._shape, self._space = (rank, next_rank), space
        if space is not None:  # with one block for all nodes, M commutes with the projection on the subspace
            packed = np.broadcast_to(packed.mean(axis=0), packed.shape)
        kind = _ExactBlocks if rank * next_rank <= EXACT_BLOCK else _KroneckerBlocks
        self._blocks = kind(packed, rank, next_rank)

    def __call__(self, gradient: Array) -> Array:
        """M⁻¹·gradient, both in the core's shape (r, n, r')."""
        if self._space is not None:
            gradient = self._space @ (self._space.T @ gradient)
        return self._blocks.solve(gradient.transpose(1, 0, 2), slice(None)).transpose(1, 0, 2)

    def between(self, nodes: Array, pairs: Array) -> Array:
        """A M⁻¹ Aᵀ for the rows e_nodes[s] ⊗ pairs[s]."""
        products = self._blocks.solve(pairs.reshape(-1, *self._shape), nodes).reshape(pairs.shape) @ pairs.T
        products *= (
            nodes[:, None] == nodes if self._space is None else self._space[nodes] @ self._space[nodes].T
        )
        return products


class Preconditioner:
    """For the train with left-orthogonal cores `u` and right-orthogonal cores `v`."""

    def __init__(self, problem: FiberProblem, u: Sequence[Array], v: Sequence[Array]) -> None:
        self._shapes = [core.shape for core in u]
        self._starts = np.cumsum([0, *(core.size for core in u)]).tolist()
        lefts, rights = Sides(problem, u, True), Sides(problem, v, False)
        self._cores = []
        self.leverage = 0.0  # the largest mean square of an entry of p
        for k, space in enumerate(problem.subspaces):
            packed = problem.equations(k, lefts.at(k), rights.at(k))[0]
            self._cores.append(_CoreInverse(len(u[k]), u[k].shape[2], packed, space))
            self.leverage = max(self.leverage, packed.sum(axis=0).max() / problem.count)
        size = min(SAMPLED_PER_RANK * sum(map(len, u)), MOST_SAMPLED)
        nodes, weight = problem.cross_sample(size)
        self._rows = None
        if nodes.size:
            pairs = [weight**0.5 * pair for pair in _pairs(u, v, nodes)]
            capacitance = np.eye(nodes.shape[1])
            for core, own_nodes, own_pairs in zip(self._cores, nodes, pairs):
                capacitance += core.between(own_nodes, own_pairs)
            self._rows = self._sparse_rows(nodes, pairs)
            self._capacitance_inverse = invert_positive(capacitance)

    def _sparse_rows(self, nodes: Array, pairs: list[Array]) -> sparse.csr_array:
        """A, whose columns follow the flat vector of all D_k."""
        columns = [
            start
            + (np.arange(rank)[:, None] * size * next_rank + np.arange(next_rank)).ravel()
            + next_rank * own_nodes[:, None]
            for start, (rank, size, next_rank), own_nodes in zip(self._starts, self._shapes, nodes)
        ]
        entries = np.hstack(pairs)
        bounds = np.arange(len(entries) + 1) * entries.shape[1]
        return sparse.csr_array(
            (entries.ravel(), np.hstack(columns).ravel(), bounds), (len(entries), self._starts[-1])
        )

    def _by_core(self, gradient: Array) -> Array:
        result = np.empty_like(gradient)
        for core, shape, start, stop in zip(self._cores, self._shapes, self._starts, self._starts[1:]):
            result[start:stop].reshape(shape)[:] = core(gradient[start:stop].reshape(shape))
        return result

    def __call__(self, gradient: Array) -> Array:
        """The approximate solution of JᵀJ·change = gradient."""
        change = self._by_core(gradient)
        if self._rows is not None:
            change -= self._by_core(self._capacitance_inverse @ (self._rows @ change) @ self._rows)
        return change


def _pairs(u: Sequence[Array], v: Sequence[Array], nodes: Array) -> list[Array]:
    """For each core, l ⊗ r at the entries with these nodes (d, m), as (m, r·r')."""
    lefts, rights = [np.ones((nodes.shape[1], 1))], [np.ones((nodes.shape[1], 1))]
    for k in range(len(u) - 1):
        lefts.append(np.einsum("fa,afb->fb", lefts[-1], u[k][:, nodes[k]]))
        rights.append(np.einsum("fb,afb->fa", rights[-1], v[-1 - k][:, nodes[-1 - k]]))
    return list(map(outer_rows, lefts, rights[::-1]))
