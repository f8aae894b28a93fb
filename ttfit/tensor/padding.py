"""Arrays as the compiled loops take them: rows filled with zeros to a whole number of vector registers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ttfit.tensor.linalg import Array

LANES = 4
CACHE_LINE = 64  # bytes
# Packed arrays start at multiples of this many numbers, which fill a cache line in single precision.
ALIGNMENT = 16


def padded_width(width: int, multiple: int = LANES) -> int:
    """The width rounded up to LANES or 2·LANES, or beyond that to a multiple of `multiple`."""
    step = LANES if width <= 2 * LANES else multiple
    return -(-width // step) * step


def by_node(core: Array, multiple: int = LANES) -> Array:
    """A core (r, n, r') as n matrices whose rows are padded with zeros."""
    rank, size, next_rank = core.shape
    matrices = np.zeros((size, rank, padded_width(next_rank, multiple)))
    matrices[..., :next_rank] = core.transpose(1, 0, 2)
    return matrices


def aligned_zeros(size: int, dtype: DTypeLike = float) -> Array:
    """A flat array that starts on a cache line. Vectors that straddle two lines load more slowly."""
    memory = np.zeros(size + CACHE_LINE, dtype)
    return memory[-memory.ctypes.data % CACHE_LINE // memory.itemsize :][:size]


class Packed(NamedTuple):
    """Three-way arrays of any shapes in one table. Row j of `layout` is the offset and shape of array j."""

    table: Array
    layout: Array

    @classmethod
    def of(cls, arrays: Sequence[Array]) -> "Packed":
        offsets = np.cumsum([0, *(-(-array.size // ALIGNMENT) * ALIGNMENT for array in arrays)])
        table = aligned_zeros(offsets[-1])
        for array, offset in zip(arrays, offsets.tolist()):
            table[offset : offset + array.size] = array.ravel()
        return cls(table, np.column_stack([offsets[:-1], [array.shape for array in arrays]]))

    def copied(self, dtype: DTypeLike) -> "Packed":
        """A copy whose numbers have this type."""
        table = aligned_zeros(len(self.table), dtype)
        table[:] = self.table
        return Packed(table, self.layout)

    def positions(self, j: int) -> Array:
        """Where in the table each entry of array j lies."""
        offset, *shape = self.layout[j]
        return offset + np.arange(np.prod(shape)).reshape(shape)
