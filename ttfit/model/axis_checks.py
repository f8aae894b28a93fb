"""Checks of the arguments of an `Axis`. Each returns its argument in a hashable, standard form."""

import math
from numbers import Real
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError


def checked_correlation(given: Any) -> tuple[tuple[str, float], ...]:
    try:
        pairs = tuple((str(name), float(value)) for name, value in dict(given).items())
    except (TypeError, ValueError):
        raise InputError(
            f"an axis's correlation must be a dict from names to numbers, not {given!r:.60}"
        ) from None
    for name, value in pairs:
        if not -1 < value < 1:
            raise InputError(
                f"the correlation with {name} must lie between -1 and 1, not {value:g}", "correlation"
            )
    return pairs


def checked_integer_range(given: Any) -> tuple[float, float]:
    low, high = checked_range(given, 1)
    if not (low.is_integer() and high.is_integer()):
        raise InputError(f"the range of an integer axis must be whole numbers, not [{low:g}, {high:g}]")
    limits.whole_number("the number of integers in the range", high - low + 1, 1, limits.NODES)
    return low, high


def checked_range(given: Any, points: int | None) -> tuple[float, float]:
    try:
        low, high = map(float, given)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"range must be two numbers, [low, high], not {given!r}") from None
    if not math.isfinite(high - low):
        raise InputError(f"range must be finite, not [{low:g}, {high:g}]")
    if low > high:
        raise InputError(f"range [{low:g}, {high:g}] is reversed; write [{high:g}, {low:g}]")
    if high - low <= 4 * (points or 2) * math.ulp(max(abs(low), abs(high))) and points != 1:
        raise InputError(f"range [{low:g}, {high:g}] is empty; for a fixed value write values: [{low:g}]")
    return low, high


def checked_values(given: Any) -> tuple[Any, ...]:
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise InputError(f"values must be a list, not {given!r}")
    numeric = all(isinstance(value, Real) and not isinstance(value, bool) for value in given)
    limits.whole_number("the number of values", len(given), 1, limits.NODES if numeric else limits.CATEGORIES)
    levels: list[Any] = sorted(map(float, given)) if numeric else list(map(str, given))
    if numeric and not np.isfinite(levels).all():
        raise InputError("values must be finite")
    if len(set(levels)) < len(levels):
        raise InputError("values must all differ")
    return tuple(levels)
