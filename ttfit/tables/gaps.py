"""Cells of a numeric column that hold no value: empty ones, and those with a placeholder such as -999."""

import re

import numpy as np

from ttfit.tensor.linalg import Array

# An input that is empty in at least this share of the rows, and this many, is taken to be empty on purpose.
STATE_SHARE = 0.1
STATE_ROWS = 4
# How far beyond the other values a placeholder must lie, in multiples of their range: NINES_GAP for a number
# made of nines, and LONE_GAP for any other. The latter also needs LEAST_LEVELS distinct other values.
NINES_GAP = 3
LONE_GAP = 100
LEAST_LEVELS = 10


def is_a_state(empty: Array) -> bool:
    """Whether so many rows are `empty` that "empty" is modelled as one more value of the input."""
    return bool(empty.sum() >= max(STATE_ROWS, STATE_SHARE * len(empty)))


def empty_cells(numbers: Array, stand_in: float | None) -> Array:
    """A mask of the cells that are NaN or hold the placeholder."""
    return np.isnan(numbers) if stand_in is None else np.isnan(numbers) | (numbers == stand_in)


def placeholder(numbers: Array, conventional_only: bool = False) -> float | None:
    """The column's smallest or largest number if it means "no value", else None.

    A number made of nines, such as -999, counts if it is far from the rest. Unless `conventional_only`, so
    does any number that is so far off that the rest would shrink to a point on the axis.
    """
    finite = numbers[np.isfinite(numbers)]
    for value in (finite.min(), finite.max()) if len(finite) else ():
        if not len(rest := finite[finite != value]):
            continue
        low, high = rest.min(), rest.max()
        if not (width := high - low):
            continue
        gap = max(low - value, value - high)
        if re.fullmatch(r"-9{2,}\.9*|9{3,}\.9*", np.format_float_positional(value)):
            if gap > NINES_GAP * width or (value < 0 <= low and gap > width / NINES_GAP):
                return float(value)
        elif not conventional_only and gap > LONE_GAP * width and not is_a_state(numbers == value):
            spans_decades = finite.min() > 0 and np.ptp(np.log(finite)) < NINES_GAP * np.ptp(np.log(rest))
            if not spans_decades and len(np.unique(rest)) >= LEAST_LEVELS:
                return float(value)
    return None
