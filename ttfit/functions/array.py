"""A dense array in a .npy file, as a function of its indices."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ttfit.errors import InputError
from ttfit.model.axis import Axis
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array


class DenseArray:
    """The file is mapped, not read, so a cross touches only the entries that it needs."""

    def __init__(self, path: Path, domain: Domain | None = None, listed: Sequence[Any] = ()) -> None:
        """`listed` has the `values` of each axis in the array's order, because an `Axis` sorts them."""
        self._path, self._listed = path.resolve(), listed
        try:
            self._array = np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError, SyntaxError, TokenError) as error:
            raise InputError(f"{path} is not a readable .npy array of numbers: {error}") from error
        shape = self._array.shape
        if self._array.dtype.kind not in "fiub" or not shape or not self._array.size:
            raise InputError(f"{path} must hold real numbers, not {self._array.dtype} of shape {shape}")
        self.axes = domain or Domain(Axis(range=(0, size - 1), points=size) for size in shape)
        if (nodes := tuple(len(axis.nodes) for axis in self.axes)) != shape:
            raise InputError(f"{path} has shape {shape}, but the grid has {nodes} nodes", "grid")
        self._places = [
            np.argsort(values) if values and not axis.categorical else np.arange(size)
            for axis, size, values in zip_longest(self.axes, shape, listed)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers map the file themselves."""
        return DenseArray, (self._path, self.axes, self._listed)

    def __call__(self, points: Array) -> Array:
        indices = [
            places[np.searchsorted(axis.nodes, column)]
            for axis, places, column in zip(self.axes, self._places, self.axes.encode(points).T)
        ]
        values = np.asarray(self._array[tuple(indices)], dtype=float)
        return np.where(np.isfinite(values), values, np.nan)
