"""Reading what a simulator returns: a number for each point, or several outputs. NumPy loads on first use."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ttfit import limits
from ttfit.errors import InputError

# The weights in `Several.checksums` are fractional parts of multiples of this number, so no two are equal.
GOLDEN = (math.sqrt(5) - 1) / 2


class Failure(Exception):
    """An evaluation failed in a way that its message fully describes."""


class Several(NamedTuple):
    """For each point its outputs by name, and why some are missing."""

    rows: list[dict[str, Any]]
    error: str | None = None

    def checksums(self) -> list[float]:
        """Each point's weighted mean of its outputs, for the store's check. NaN if all failed."""
        import numpy as np

        checksums = []
        for row in self.rows:
            values = np.concatenate([np.empty(0), *map(np.ravel, row.values())])
            terms = (values.real + GOLDEN * values.imag) * (1 + np.arange(len(values)) * GOLDEN % 1)
            finite = terms[np.isfinite(terms)]
            checksums.append(float(finite.mean()) if len(finite) else math.nan)
        return checksums


def of_points(result: Any, count: int, who: str) -> Any:
    """What a vectorised function returned: values (count,), or `Several`."""
    named = _named(result, who)
    for name, values in named.items():
        if (values.ndim not in (1, 2) or len(values) != count) and (count, values.shape) != (1, ()):
            raise InputError(
                f"{who} returned shape {values.shape}{f' for {name}' * bool(name)};"
                f" expected shape ({count},) or ({count}, outputs). If it takes one point at a time,"
                " set vectorized to false"
            )
    if list(named) == [""] and named[""].size == count and named[""].dtype == float:
        return named[""].reshape(count)
    arrays = {name: values.reshape(count) if values.ndim == 0 else values for name, values in named.items()}
    return _within_limit(
        Several([{name: values[k, ...] for name, values in arrays.items()} for k in range(count)])
    )


def of_point(result: Any, who: str) -> Any:
    """What a function of one point returned: values (1,), or `Several`."""
    named = _named(math.nan if result is None else result, who)
    if list(named) == [""] and named[""].size == 1 and named[""].dtype == float:
        return named[""].reshape(1)
    for values in named.values():
        if values.ndim > 1:
            raise InputError(f"{who} returned shape {values.shape}; an output is a number or a flat array")
    return _within_limit(Several([named]))


def _within_limit(several: Several) -> Several:
    for row in several.rows[:1]:
        limits.whole_number(
            "the number of outputs", sum(value.size for value in row.values()), 1, limits.OUTPUTS
        )
    return several


def _named(result: Any, who: str) -> dict[str, Any]:
    """The result as arrays by name, with "" for a bare array. In a dict, None is an output that failed."""
    if not (isinstance(result, Mapping) or hasattr(result, "columns")):
        return {"": _array(result, who)}
    if not all(isinstance(name, str) and name for name in result):
        raise InputError(f"{who} must name its outputs by text, not {list(result)!r:.80}")
    if not (named := {name: _array(result[name], who) for name in result if result[name] is not None}):
        raise Failure(f"{who} returned no output")
    return named


def _array(result: Any, who: str) -> Any:
    import numpy as np

    try:
        if result is None:
            raise TypeError
        kind = complex if np.iscomplexobj(result) else float
        return (
            np.ma.filled(result.astype(kind), np.nan) if np.ma.isMA(result) else np.array(result, dtype=kind)
        )
    except (TypeError, ValueError):
        raise InputError(f"{who} must return numbers, not {result!r:.80}") from None
