"""One pass of TT-cross (section II-C of Tichavský and Straka's paper).

At bond k, consider the matrix M whose rows are the previous bond's pivot rows, each extended by every node of
axis k, and whose columns are all values of the remaining axes. With pivot rows I and columns J, core k is
M[:, J] M[I, J]⁻¹, and I goes on to the next bond.

Columns are drawn from the whole grid rather than from the next bond's pivots, so a single pass finds
interactions between distant variables. A later pass starts from the previous pivots, so raising a rank only
costs the new fibers.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain, along, bond_ranks
from ttfit.tt_cross.grid import Tensor
from ttfit.tt_cross.pivoting import BATCH, PROBES, Accuracy, Elimination, Pivots, fit_rows, pool_size


class Hints(NamedTuple):
    """Entries (m, d) for a pass: the columns through `certain` ones are evaluated, and the others probed."""

    certain: Array
    suspected: Array

    @classmethod
    def of(cls, certain: Array) -> "Hints":
        return cls(certain, certain[:0])


class Pool:
    """Random entries to probe. A longer list starts with the shorter one, whose probes are cached."""

    def __init__(self, draw: Callable[[int], Array]) -> None:
        self._draw = draw
        self._points = draw(32)

    def __call__(self, count: int) -> Array:
        while len(self._points) < count:
            self._points = np.vstack([self._points, self._draw(len(self._points))])
        return self._points[:count]


class CrossPasses:
    """The pivots of a cross. Trains come out with their axes in `order`, whichever way a pass ran."""

    def __init__(self, tensor: Tensor, rng: np.random.Generator, order: Sequence[int]) -> None:
        self._tensor, self._rng = tensor, rng
        self._path = list(order)
        self._backwards = False
        self._none = np.empty((0, len(order)), dtype=np.int64)
        self._pivots = [Pivots(self._none, self._none)] * (len(order) - 1)
        self._probes = Pool(lambda count: rng.random((count, len(order), PROBES)))
        self.capped = False
        self.fibers: list[list[Array]] = [[] for _ in order]

    def turn(self) -> None:
        """Reverse the direction of later passes, so that maxvol chooses the columns as well as the rows."""
        self._path.reverse()
        self._backwards = not self._backwards
        self._pivots = [Pivots(self._none, pivots.rows) for pivots in reversed(self._pivots)]

    def run(
        self,
        accuracy: Accuracy,
        ranks: Sequence[int],
        hints: Hints,
        pool: Pool,
        nodes: Sequence[Array],
        weights: Sequence[Array],
    ) -> TensorTrain:
        """A train of at most `ranks` on `nodes`, whose errors count by `weights`, taking `hints` into
        account.
        """
        ranks = ranks[::-1] if self._backwards else ranks
        possible = bond_ranks(None, [len(nodes[axis]) for axis in self._path])
        ranks = list(map(min, ranks, possible))
        prefixes, prefix_weights = np.zeros((1, len(nodes)), dtype=np.int64), np.ones(1)
        row_axes = np.zeros(len(nodes), dtype=bool)
        suspects_probes = self._rng.random((len(hints.suspected), PROBES))
        cores, self.capped, gained = [], False, self._none
        for bond, axis in enumerate(self._path[:-1]):
            row_axes[axis] = True
            rows, known = along(prefixes, axis, nodes[axis]), self._pivots[bond]
            most = min(ranks[bond + 1], len(rows))
            row_weights = np.outer(prefix_weights, weights[axis]).ravel()
            if bond == 0 and axis in self._tensor.grid.adaptive_axes and len(rows) <= most:
                # At the end of the train, an adaptive axis's nodes are already the pivots of its bond.
                cores.append(np.eye(len(rows))[None])
                prefixes, prefix_weights = rows, row_weights
                self._pivots[bond] = Pivots(prefixes, self._none)
                continue
            # Columns new to the previous bond are likely to serve here too, and taking them at once saves
            # calls. Probes choose better columns, so room is left for one of theirs, or for all if the rank
            # grows slowly.
            room = min(most - len(known.columns) - 1, BATCH // len(rows) + 1)
            if known.settled or most < 2 * len(known.columns):
                room = 0
            likely = np.concatenate([hints.certain, gained[: max(room - len(hints.certain), 0)]])
            columns = np.concatenate([hints.suspected, pool(pool_size(most))])
            probes = np.concatenate([suspects_probes, self._probes(pool_size(most))[:, bond]])
            elimination = Elimination(self._tensor, rows, row_axes, row_weights, known)
            found = elimination.run(likely, columns, probes, accuracy, most)
            cores.append(found.coefficients.reshape(len(prefixes), len(nodes[axis]), -1))
            self.fibers[axis].append(
                np.where(row_axes, prefixes[:, None], found.columns).reshape(-1, len(nodes))
            )
            prefixes, prefix_weights = rows[found.chosen], row_weights[found.chosen]
            seen = {column.tobytes() for column in (*known.columns, *hints.certain)}
            gained = found.columns[[column.tobytes() not in seen for column in found.columns]]
            self._pivots[bond] = Pivots(prefixes, found.columns, not found.capped)
            self.capped |= found.capped and most < possible[bond + 1]
        cores.append(self._last_core(cores, prefixes, nodes))
        return TensorTrain(gauge.mirrored(cores) if self._backwards else cores)

    def _last_core(self, cores: list[Array], prefixes: Array, nodes: Sequence[Array]) -> Array:
        axis = self._path[-1]
        self.fibers[axis].append(prefixes)
        values = self._tensor(along(prefixes, axis, nodes[axis])).reshape(len(prefixes), -1).copy()
        broken = np.flatnonzero(np.isnan(values).any(axis=0))
        if len(broken):
            # Values at other prefixes are known combinations of those at the pivots; solve for failed ones.
            others = np.zeros((pool_size(len(prefixes)), len(nodes)), dtype=np.int64)
            weights = np.ones((len(others), 1))
            for k, core in zip(self._path, cores):
                picks = self._rng.integers(len(nodes[k]), size=len(others))
                others[:, k], weights = nodes[k][picks], np.einsum("ma,amb->mb", weights, core[:, picks])
            extra = self._tensor(along(others, axis, nodes[axis][broken])).reshape(len(others), -1)
            design = np.vstack([np.eye(len(prefixes)), weights])
            values[:, broken] = fit_rows(design, np.vstack([values[:, broken], extra]).T).T
        return values[:, :, None]


def pass_cost(ranks: Sequence[int], shape: Sequence[int]) -> int:
    """About how many evaluations a first pass takes to reach `ranks`."""
    fibers = sum(a * n * b for a, n, b in zip(ranks, shape, ranks[1:]))
    return fibers + sum(pool_size(rank) * (rank + PROBES) for rank in ranks[1:-1])
