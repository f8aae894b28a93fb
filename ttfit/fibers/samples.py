"""Fibers of a tensor: lines of values along one axis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ttfit.errors import InputError
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks, parallel_map
from ttfit.tensor.train import real_array


class Fibers:
    """Values of a tensor on fibers, for `als`. A fiber is the line of entries along one axis.

    Parameters
    ----------
    indices : sequence of d integer arrays
        `indices[k]` has the shape (m_k, d). Each row is the index of an entry on one fiber along axis k, and
        its column k is ignored. m_k may be zero.
    values : sequence of d arrays
        `values[k]` has the shape (m_k, n_k), where n_k is the length of axis k. NaN marks a missing value.

    Attributes
    ----------
    shape : tuple of int
        The shape (n_1, ..., n_d) of the tensor.

    Notes
    -----
    The arrays are the transposes of V_n and F_n in Tichavský and Straka, "Tensor Train Approximation of
    Multivariate Functions". The sum of two `Fibers` holds the fibers of both.
    """

    def __init__(self, indices: Sequence[ArrayLike], values: Sequence[ArrayLike]) -> None:
        self.values = [real_array(block, "the fibers' values") for block in values]
        if len(indices) != len(values) or not self.values or any(block.ndim != 2 for block in self.values):
            raise InputError("fibers need, for each axis, indices of shape (m, d) and values of shape (m, n)")
        self.shape = tuple(block.shape[1] for block in self.values)
        self.indices = parallel_map(
            lambda axis: self._checked(indices[axis], axis), range(len(values)), self.large
        )

    @property
    def large(self) -> bool:
        """Whether work on these fibers is worth sharing among threads."""
        return sum(block.size + len(block) * len(self.shape) for block in self.values) > 50_000 * len(
            self.shape
        )

    def _checked(self, indices: ArrayLike, axis: int) -> Array:
        given, shape = np.asarray(indices), (len(self.values[axis]), len(self.shape))
        if shape[0] and (given.shape != shape or given.dtype.kind not in "iu"):
            raise InputError(
                f"the indices of the fibers along axis {axis} must be integers of shape"
                f" {shape}, not {given.dtype} of shape {given.shape}"
            )
        if not shape[0]:
            return np.empty(shape, np.int32)
        if np.delete((given.min(axis=0) < 0) | (given.max(axis=0) >= self.shape), axis).any():
            raise InputError(f"a fiber along axis {axis} lies outside the shape {self.shape}")
        through = given.astype(np.int32)
        through[:, axis] = 0
        return through

    def __add__(self, other: "Fibers") -> "Fibers":
        return Fibers(
            parallel_map(np.vstack, zip(self.indices, other.indices), other.large),
            parallel_map(np.vstack, zip(self.values, other.values), other.large),
        )

    def counted_once(self) -> Array:
        """A mask of all values, axis after axis. It omits missing values, and repeats of an entry."""
        rng = np.random.default_rng(0)
        codes = [rng.integers(2**64, size=size, dtype=np.uint64) for size in self.shape]
        table, offsets = np.concatenate(codes), np.cumsum([0, *self.shape[:-1]])
        starts = np.cumsum([0, *(block.size for block in self.values)])
        hashes, counts = np.empty(starts[-1], np.uint64), np.empty(starts[-1], bool)

        def fill(k: int) -> None:
            part, shape = slice(starts[k], starts[k + 1]), self.values[k].shape
            first = table[self.indices[k] + offsets].sum(axis=1)[:, None]
            np.add(first, codes[k] - codes[k][:1], out=hashes[part].reshape(shape))
            np.isfinite(self.values[k], out=counts[part].reshape(shape))

        parallel_map(fill, range(len(codes)), self.large)
        ordered = np.sort(hashes)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeated):
            # A table of high bits finds the few repeats without sorting everything again.
            marked = np.zeros(2**20, dtype=bool)
            marked[repeated >> 44] = True
            found = parallel_map(
                lambda part: marked[(hashes[part] >> 44).view(np.int64)], chunks(len(hashes), 2**17)
            )
            suspects = np.flatnonzero(np.concatenate(found) & counts)
            counts[suspects] = False
            counts[suspects[np.unique(hashes[suspects], return_index=True)[1]]] = True
        return counts
