"""Inferring an axis from each column of a table or a data frame."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.model.axis import Axis
from ttfit.model.domain import AxesLike, Domain, as_numbers
from ttfit.model.names import NameIndex, category_text, find_name
from ttfit.tables.gaps import empty_cells, is_a_state, placeholder
from ttfit.tensor.linalg import Array

# Numbers count as a grid if they take at most this many values, each several times over.
GRID_LEVELS = 64
GRID_REPEATS = 4
# An input that may be empty becomes a grid, with at most this many of its values as nodes.
EMPTY_LEVELS = 1_000
KINDS = ("auto", "continuous", "log", "grid", "category")


def tabulated(x: Any, axes: AxesLike | None) -> tuple[Domain, Array]:
    """A table's axes, and its rows as coordinates. A mapping `axes` gives axes or kinds by name."""
    if axes is not None and not isinstance(axes, Mapping):
        domain = Domain(axes)
        return domain, domain.encode(x)
    named = hasattr(x, "keys")
    if named:
        _require_few(len(x.keys()))
    columns = {str(key): x[key] for key in x} if named else _numbered_columns(x, list(axes or ()))
    chosen, names = {}, list(columns)
    index = NameIndex(names)
    for name, given in (axes or {}).items():
        if (position := index.find(name)) is None:
            raise InputError(f"no column is named {name!r}; {suggestion(name, columns)}")
        chosen[names[position]] = given
    found = {}
    for name, column in columns.items():
        given = chosen.get(name, "auto")
        found[name] = inferred_axis(name, column, given) if isinstance(given, str) else given
        if given == "auto" and not (found[name].categorical or found[name].may_be_empty):
            columns[name] = _without_placeholder(name, column)
    domain = Domain(found if named or axes else found.values())
    return domain, domain.encode(columns)


def _require_few(inputs: int) -> None:
    limits.whole_number("the number of variables", inputs, 1, limits.VARIABLES)


def _without_placeholder(name: str, column: Any) -> Any:
    numbers = as_numbers(np.asarray(column), name)
    if (stand_in := placeholder(numbers)) is None:
        return column
    rows = np.flatnonzero(numbers == stand_in)
    warnings.warn(
        f"{name} is {stand_in:g} in the rows {rows[:10].tolist()}, far from its other values, so they are"
        " left out. To keep them, give its axis",
        stacklevel=5,
    )
    return np.where(numbers == stand_in, np.nan, numbers)


def _numbered_columns(x: Any, names: list[str]) -> dict[str, Array]:
    rows = x if isinstance(x, np.ndarray) else np.asarray(x, dtype=object)
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"x has shape {rows.shape}; expected (m, d)")
    _require_few(rows.shape[1])
    if len(names) != rows.shape[1]:
        names = [f"x{k + 1}" for k in range(rows.shape[1])]
    return dict(zip(names, rows.T))


def split_target(table: Any, target: str) -> tuple[dict[Any, Any], Any]:
    """The other columns by name, and the column named `target`."""
    keys = list(table.keys()) if hasattr(table, "keys") else []
    if (position := find_name(target, keys)) is None:
        raise InputError(f"no column is named {target!r}; {suggestion(target, map(str, keys))}")
    return {key: table[key] for key in keys if key != keys[position]}, table[keys[position]]


def inferred_axis(name: str, column: Any, kind: str = "auto") -> Axis:
    """The axis for a column, of one of the `KINDS`. docs/tables.md gives the rules for "auto"."""
    if kind not in KINDS:
        raise InputError(f"a column cannot be of the kind {kind!r}; {suggestion(kind, KINDS)}")
    values = np.asarray(column)
    if values.ndim != 1 or not len(values) or values.dtype.kind in "cmM":
        raise InputError(
            f"column {name!r} must be a flat list of real numbers or of text, not {values.dtype}"
        )
    if kind == "category" or str(getattr(column, "dtype", "")) == "category":
        return _categories(name, values)
    try:
        numbers = as_numbers(values, name)
    except InputError:
        if kind != "auto":
            raise InputError(f"column {name!r} holds text, so it cannot be {kind}") from None
        return _categories(name, values)
    stand_in = placeholder(numbers) if kind == "auto" else None
    empty = empty_cells(numbers, stand_in)
    levels = np.unique(numbers[np.isfinite(numbers) & ~empty])
    if not len(levels):
        raise InputError(f"column {name!r} holds no number")
    scale = "log" if kind == "log" or (kind == "auto" and _looks_logarithmic(levels)) else "linear"
    if is_a_state(empty):
        spaced = np.unique(
            np.linspace(0, len(levels) - 1, min(len(levels), EMPTY_LEVELS)).round().astype(int)
        )
        return Axis(values=levels[spaced].tolist(), scale=scale, empty=stand_in or True)
    gridded = len(levels) <= min(GRID_LEVELS, len(numbers) / GRID_REPEATS) or len(levels) <= 2
    if kind == "grid" or len(levels) == 1 or (gridded and kind != "continuous"):
        return Axis(values=levels.tolist(), scale=scale)
    return Axis(range=(levels[0], levels[-1]), scale=scale)


def _looks_logarithmic(levels: Array) -> bool:
    """Whether the values are positive, span over a decade, and are clearly more even on a log scale."""
    if len(levels) < 3 or levels[0] <= 0 or levels[-1] < 10 * levels[0]:
        return False

    def unevenness(values: Array) -> float:
        return float(
            np.abs((values - values[0]) / (values[-1] - values[0]) - np.linspace(0, 1, len(values))).mean()
        )

    return unevenness(np.log(levels)) < 0.6 * unevenness(levels)


def too_varied(texts: int, rows: int) -> bool:
    """Whether so many different texts are labels or dates rather than categories."""
    return texts > min(limits.CATEGORIES, max(0.9 * rows, 20))


def _categories(name: str, values: Array) -> Axis:
    levels = sorted({category_text(value) for value in set(values.tolist())})
    if too_varied(len(levels), len(values)):
        raise InputError(
            f"column {name!r} has {len(levels):,} different texts in {len(values):,} rows, too many for"
            " categories; if it labels the rows, leave it out of the inputs"
        )
    return Axis(values=levels)
