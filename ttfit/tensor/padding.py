"""Arrays as the compiled loops take them: rows filled with zeros to a whole number of vector registers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttfit.tensor.linalg import Array

LANES = 4


def padded_width(width: int) -> int:
    return -(-width // LANES) * LANES


def padded(array: Array) -> Array:
    result = np.zeros((*array.shape[:-1], padded_width(array.shape[-1])))
    result[..., : array.shape[-1]] = array
    return result


def by_node(core: Array) -> Array:
    """A core (r, n, r') as n padded matrices."""
    return padded(core.transpose(1, 0, 2))


class Packed(NamedTuple):
    """Three-way arrays of any shapes in one table. Row j of `layout` is the offset and shape of array j."""

    table: Array
    layout: Array

    @classmethod
    def of(cls, arrays: Sequence[Array]) -> "Packed":
        offsets = np.cumsum([0, *(array.size for array in arrays[:-1])])
        table = np.concatenate([array.ravel() for array in arrays])
        return cls(table, np.column_stack([offsets, [array.shape for array in arrays]]))

    def positions(self, j: int) -> Array:
        """Where in the table each entry of array j lies."""
        offset, *shape = self.layout[j]
        return offset + np.arange(np.prod(shape)).reshape(shape)
