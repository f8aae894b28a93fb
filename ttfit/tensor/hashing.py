"""A 64-bit hash of each row of an array of numbers."""

import numpy as np

from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks, parallel_map


def row_hashes(points: Array, key: int = 0) -> Array:
    points, hashes = np.asarray(points, dtype=float), np.empty(len(points), np.uint64)

    def fill(part: slice) -> None:
        state = np.full(part.stop - part.start, key, np.uint64)
        # Adding zero turns -0.0 into 0.0.
        for bits in np.add(points[part].T, 0.0, order="C").view(np.uint64):
            # The SplitMix64 finaliser, which spreads every input bit over the whole word.
            state = (state ^ bits) + np.uint64(0x9E3779B97F4A7C15)
            state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
            state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
            state ^= state >> 31
        hashes[part] = state

    parallel_map(fill, chunks(len(points), 32_768))
    return hashes


def row_groups(points: Array) -> Array:
    """A label 0, 1, ... for each row, which is the same for equal rows."""
    return np.unique(row_hashes(points), return_inverse=True)[1]


def distinct_rows(points: Array) -> Array:
    """The positions of the first occurrence of each distinct row, in increasing order."""
    return np.sort(np.unique(row_hashes(points), return_index=True)[1])
