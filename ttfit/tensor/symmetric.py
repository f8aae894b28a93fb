"""Symmetric matrices packed as their lower triangles, row by row."""

from functools import cache

import numpy as np

from ttfit.tensor.linalg import Array


def packed_size(rank: int) -> int:
    return rank * (rank + 1) // 2


@cache
def lower(rank: int) -> tuple[Array, ...]:
    """The row and the column of each packed entry."""
    return np.tril_indices(rank)


@cache
def unpacking(rank: int) -> Array:
    """For entry (a, c) of the matrix, its position in the packed form."""
    high, low = np.maximum.outer(range(rank), range(rank)), np.minimum.outer(range(rank), range(rank))
    return high * (high + 1) // 2 + low
