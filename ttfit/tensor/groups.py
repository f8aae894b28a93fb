"""Rows sorted by a node, which is how the compiled loops turn a gather into matrix products."""

from typing import NamedTuple

import numpy as np

from ttfit.tensor.linalg import Array


class Groups(NamedTuple):
    """Node i has rows[bounds[i]:bounds[i + 1]]."""

    rows: Array
    bounds: Array

    @classmethod
    def of(cls, nodes: Array, size: int, first: int = 0) -> "Groups":
        bounds = np.concatenate([[0], np.cumsum(np.bincount(nodes, minlength=size))])
        return cls(np.argsort(nodes.astype(np.min_scalar_type(size)), kind="stable") + first, bounds)
