"""Products of features, one of each of a few axes, and their values at the data's points."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ttfit.regression.data import Data
from ttfit.regression.learner import Term
from ttfit.tensor.linalg import Array
from ttfit.tensor.padding import Packed
from ttfit.tensor.threads import chunks, parallel_map, portions, totals


class TermRows:
    """The terms' values, one row per term. They are made for a run of points at a time, and never kept."""

    def __init__(self, data: Data, terms: Sequence[Term]) -> None:
        counts = {axis: feature + 1 for axis, feature in sorted({pair for term in terms for pair in term})}
        counts = counts or {0: 1}
        self._units = data.units if len(counts) == len(data.units) else data.units[list(counts)]
        self._counts = list(counts.values())
        bases = [data.features[axis].core_basis(count) for axis, count in counts.items()]
        self._tables = Packed.of([basis.row.matrices[:, :, 0] for basis in bases])
        self._breaks = np.concatenate([basis.row.breaks for basis in bases])
        self._ends = np.cumsum([0, *(len(basis.row.breaks) for basis in bases)])
        offsets = dict(zip(counts, accumulate(self._counts, initial=0)))
        width = max(max(map(len, terms)), 1)
        self._factors = np.array(
            [
                [offsets[axis] + feature for axis, feature in term] + [-1] * (width - len(term))
                for term in terms
            ]
        )

    def at(self, part: slice, scales: Array | None = None) -> Array:
        """The rows at these points, each point's column times its scale."""
        from ttfit.tensor import piece_kernels

        size = part.stop - part.start
        features, rows = np.empty((sum(self._counts), size)), np.empty((len(self._factors), size))
        piece_kernels.feature_rows(self._units, part.start, *self._tables, self._breaks, self._ends, features)
        piece_kernels.term_rows(
            features, self._factors, np.ones(size) if scales is None else scales[part], rows
        )
        return rows

    def runs(self, points: slice, columns: int = 1) -> list[slice]:
        """Runs of the points that are short enough for their rows to stay in the cache."""
        size = max(2**17 // (len(self._factors) + sum(self._counts)), 128, min(2 * columns, 2_048))
        return [
            slice(points.start + run.start, points.start + run.stop)
            for run in chunks(points.stop - points.start, size)
        ]

    def _pieces(self, count: int, columns: int, overhead: float) -> list[slice]:
        seconds = count * (1e-9 * sum(self._counts) + len(self._factors) * (1e-9 + 3e-11 * columns))
        return portions(count, seconds, overhead)

    def each(self, task: Callable[[Array], Array], columns: int = 1) -> Array:
        """A number for each point, from a task that multiplies the rows by about this many `columns`."""
        out = np.empty(self._units.shape[1])

        def fill(points: slice) -> None:
            for run in self.runs(points, columns):
                out[run] = task(self.at(run))

        parallel_map(fill, self._pieces(len(out), columns, 0.0))
        return out

    def summed(self, task: Callable[[slice], Any], columns: int, most: int | None = None) -> list[Any]:
        """The totals of what `task` returns for runs of the points, or of the first `most`."""
        pieces = self._pieces(len(self._units[0, :most]), columns, 2e-9 * len(self._factors) * columns)
        return totals(parallel_map(lambda points: totals(map(task, self.runs(points, columns))), pieces))
