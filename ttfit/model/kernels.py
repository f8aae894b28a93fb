"""The compiled loop of `UnitMap`. The notes at the top of `tensor/kernels.py` hold here too."""

import numpy as np

from ttfit.tensor.kernels import compiled
from ttfit.tensor.linalg import Array


@compiled
def to_units(coordinates: Array, axes: Array, tables: Array, units: Array, slopes: Array) -> bool:
    """Fill `units` (d, m) from `coordinates` (m, d), and `slopes` (d, m) with du/dx unless it is empty.

    Returns whether all points were within bounds. `UnitMap` describes `axes` and `tables`.
    """
    inside, with_slopes = True, len(slopes) > 0
    for k in range(len(axes)):
        low, high, centre, scale = axes[k, 0], axes[k, 1], axes[k, 2], axes[k, 3]
        logarithmic, first, last = axes[k, 4] > 0, int(axes[k, 5]), int(axes[k, 6]) - 1
        for p in range(len(coordinates)):
            x = coordinates[p, k]
            inside &= (x >= low) & (x <= high)
            if last >= first:
                piece, end = first, last + 1
                while end - piece > 1:
                    middle = (piece + end) // 2
                    piece, end = (middle, end) if tables[middle, 0] <= x else (piece, middle)
                local, unit, slope = (x - tables[piece, 0]) / tables[piece, 1] - 1, 0.0, 0.0
                for term in range(tables.shape[1] - 1, 1, -1):
                    unit, slope = unit * local + tables[piece, term], slope * local + unit
                slope /= tables[piece, 1]
            elif logarithmic:
                unit, slope = (np.log(x) - centre) * scale, scale / x
            else:
                unit, slope = (x - centre) * scale, scale
            units[k, p] = unit
            if with_slopes:
                slopes[k, p] = slope
    return inside
