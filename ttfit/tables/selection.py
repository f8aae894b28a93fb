"""Finding the columns of a table that should not be inputs, from their content. A doubtful one is kept."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, islice

import numpy as np

from ttfit.tables.counters import is_count, is_counter
from ttfit.tables.kinds import too_varied
from ttfit.tensor.linalg import Array

# Two columns must agree on this many rows before one counts as a recoding of the other.
LEAST_ROWS = 8
# A text that occurs this often is a category, however empty the rest of its column is.
LEAST_OCCURRENCES = 3
# Holding out whole batches needs at least so many.
LEAST_BATCHES = 5
# If a label determines more numeric columns than this, they are its descriptors (such as a molecule's), and
# the label is kept. Fewer are settings of a batch, and they are kept instead.
MOST_SETTINGS = 3
# A serial number must have at least this many values. Fewer may well count something real, such as layers.
LEAST_PLACES = 12
# Rounding may blur a change of units by at most this share of a column's range.
MOST_ROUNDING = 0.02
# These bound the time that a large table takes: the rows that screen pairs of columns for a linear relation,
# those that screen for columns that follow a label, and the pairs of category columns that are tried.
SCREENED_ROWS = 2_000
HEAD_ROWS = 64
MOST_PAIRS = 200
DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(19|20)\d\d")


@dataclass
class Selection:
    reasons: dict[int, str] = field(default_factory=dict)  # for each column that is left out
    batches: int | None = None  # the column, if any, that says which rows were measured together


def select(
    columns: Mapping[int, Array],
    names: list[str],
    target: Array,
    fixed: Collection[int],
    unnamed: Collection[int],
) -> Selection:
    """`columns` hold floats or texts, by position. Those in `fixed` are kept, and at least one always is."""
    selection, kept = Selection(), dict(columns)
    codes = {k: _codes(column) for k, column in columns.items() if _may_be_labels(column)}

    def leave_out(k: int, reason: str) -> bool:
        if allowed := k in kept and k not in fixed and len(kept) > 1:
            selection.reasons[k] = reason
            del kept[k]
        return allowed

    for k, column in columns.items():
        if reason := _uninformative(column, codes.get(k)):
            leave_out(k, reason)
    for k, original in _in_other_units(kept):
        if original in kept:
            leave_out(k, f"it is {names[original]} in other units")
    # Of two columns that match one to one, text is kept rather than its numeric code.
    originals: dict[bytes, int] = {}
    for k in sorted(kept.keys() & codes.keys(), key=lambda k: (kept[k].dtype != object, k not in fixed, k)):
        if _repeats(codes[k]) and (original := originals.setdefault(codes[k].tobytes(), k)) != k:
            leave_out(k, f"it is {names[original]} under other labels")
    numeric = np.array([k for k, column in kept.items() if column.dtype != object], dtype=int)
    heads = (
        np.array([kept[k][:HEAD_ROWS] for k in numeric]).reshape(len(numeric), min(len(target), HEAD_ROWS)).T
    )
    for k in sorted(kept.keys() & codes.keys(), key=lambda k: -codes[k].max()):
        # The first rows rule out most numeric columns at once, which matters in a wide table.
        candidates = numeric[follows_labels(codes[k][:HEAD_ROWS], heads)].tolist()
        if k not in kept or not (settings := _settings_of(k, codes[k], kept, candidates)):
            continue
        numbered = len({re.sub(r"\d+", "0", str(label)) for label in set(kept[k].tolist())}) == 1
        if len(settings) > MOST_SETTINGS and not numbered:
            for other in settings:
                leave_out(other, f"it is one of many properties of {names[k]}")
        elif leave_out(k, f"it only labels the values of {' and '.join(names[other] for other in settings)}"):
            # Labels that are numbered (B1, B2, or dates), or whose rows stand together, name batches.
            batches = codes[k].max() + 1 >= LEAST_BATCHES and (numbered or (np.diff(codes[k]) >= 0).all())
            if batches and selection.batches is None:
                selection.batches = k
    for k in sorted(kept.keys() & codes.keys()):
        if _holds_dates(kept[k]):
            leave_out(k, "it holds dates")
        elif pair := _numbered_pair(k, codes, kept):
            leave_out(k, f"it only numbers the combinations of {names[pair[0]]} and {names[pair[1]]}")
    for k in [k for k, column in kept.items() if is_count(column)]:
        others = [column for other, column in kept.items() if other != k]
        if is_counter(kept[k], others, target, first=k == 0, named=k not in unnamed):
            leave_out(k, "it counts the rows")
    return selection


def _uninformative(column: Array, codes: Array | None) -> str | None:
    """Why the column can explain nothing, if that is so."""
    if column.dtype != object:
        missing = np.isnan(column)
        if missing.all():
            return "it is empty"
        constant = np.ptp(column[~missing]) == 0 and missing.sum() < LEAST_OCCURRENCES
        return "it is constant" if constant else None
    assert codes is not None
    counts = np.bincount(codes[column != ""])
    counts = counts[counts > 0]
    if not len(counts):
        return "it is empty"
    if counts.max() == len(column):
        return "it is constant"
    if 2 * counts.sum() < len(column) and counts.max() < LEAST_OCCURRENCES:
        return "it holds only a few remarks"
    if too_varied(len(counts), len(column)) or len(counts) == len(column):
        return "nearly every row has its own text"
    return None


def _holds_dates(column: Array) -> bool:
    """Whether most cells begin with a date. As categories, dates would rule out any later run."""
    head = [cell for cell in column[:HEAD_ROWS].tolist() if cell] if column.dtype == object else []
    return 2 * sum(bool(DATE.match(cell)) for cell in head) > len(head)


def _may_be_labels(column: Array) -> bool:
    """Whether the column is text, or whole numbers that cover a range from 0 or 1 without a gap."""
    if column.dtype == object:
        return True
    numbers = column[np.isfinite(column)]
    if not len(numbers) or numbers.min() not in (0, 1) or (numbers != np.floor(numbers)).any():
        return False
    return len(np.unique(numbers)) == np.ptp(numbers) + 1


def _codes(column: Array) -> Array:
    """The values numbered in the order in which they first occur, so that recodings get equal codes."""
    items = (column if column.dtype == object else np.nan_to_num(column, nan=np.inf)).tolist()
    numbers = {item: number for number, item in enumerate(dict.fromkeys(items))}
    return np.fromiter(map(numbers.__getitem__, items), int, len(items))


def _repeats(codes: Array) -> bool:
    """Whether the labels recur enough for their agreement with another column to be no accident."""
    return len(codes) >= max(LEAST_ROWS, 2 * (codes.max() + 1))


def follows_labels(labels: Array, matrix: Array) -> Array:
    """For each column of the matrix (m, n), whether it is constant among the rows that share a label."""
    _, first_rows, positions = np.unique(labels, return_index=True, return_inverse=True)
    return (matrix[first_rows[positions]] == matrix).all(axis=0)


def _settings_of(k: int, codes: Array, columns: Mapping[int, Array], candidates: list[int]) -> list[int]:
    """The numeric columns that are constant within each label of column k, if together they identify it."""
    candidates = [other for other in candidates if other != k and other in columns]
    if not candidates or not _repeats(codes):
        return []
    first_rows, settings = np.unique(codes, return_index=True)[1], {}
    for other in candidates:
        levels = columns[other][first_rows]
        if np.array_equal(levels[codes], columns[other]):
            settings[other] = levels
    if not settings or len(np.unique(np.column_stack(list(settings.values())), axis=0)) < len(first_rows):
        return []
    if columns[k].dtype != object:
        # Numbers are labels only if there are many, and the settings do not rise or fall with them.
        steps = np.diff(np.array(list(settings.values()))[:, np.argsort(columns[k][first_rows])])
        if len(first_rows) < LEAST_BATCHES or ((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)).all():
            return []
    return list(settings)


def _numbered_pair(
    k: int, codes: Mapping[int, Array], columns: Mapping[int, Array]
) -> tuple[int, int] | None:
    """Two category columns that determine the serial number in column k, as row and column do a well's."""
    if columns[k].dtype == object or codes[k].max() + 1 < LEAST_PLACES:
        return None
    categories = [other for other, column in columns.items() if column.dtype == object]
    for first, second in islice(combinations(categories, 2), MOST_PAIRS):
        both = codes[first] * (codes[second].max() + 1) + codes[second]
        _, first_rows, pairs = np.unique(both, return_index=True, return_inverse=True)
        if _repeats(pairs) and np.array_equal(codes[k][first_rows][pairs], codes[k]):
            return first, second
    return None


def _in_other_units(columns: Mapping[int, Array]) -> Iterator[tuple[int, int]]:
    """Pairs of a numeric column and an earlier one that is a linear function of it, up to rounding."""
    numeric = [k for k, column in columns.items() if column.dtype != object]
    if len(numeric) < 2:
        return iter(())
    stride = max(len(columns[numeric[0]]) // SCREENED_ROWS, 1)
    sample = np.ma.masked_invalid([columns[k][::stride] for k in numeric])
    sample = sample / np.maximum(np.abs(sample).max(axis=1, keepdims=True), 1e-300)
    centred = (sample - sample.mean(axis=1, keepdims=True)).filled(0)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)
    close = np.tril(np.abs(centred @ centred.T) > 1 - MOST_ROUNDING, -1)
    pairs = [(numeric[row], numeric[other]) for row, other in np.argwhere(close)]
    return (
        (k, other)
        for k, other in pairs
        if {k, other} <= columns.keys() and _linear(columns[other], columns[k])
    )


def _linear(x: Array, y: Array) -> bool:
    """Whether y is a linear function of x, up to the rounding of both."""
    present = np.isfinite(x)
    if not np.array_equal(present, np.isfinite(y)) or present.sum() < LEAST_ROWS:
        return False
    x, y = x[present], y[present]
    rounding = _last_digit(x) / np.ptp(x) + _last_digit(y) / np.ptp(y)
    x, y = (x - x.mean()) / np.ptp(x), (y - y.mean()) / np.ptp(y)
    return bool(np.abs(y - x * (x @ y) / (x @ x)).max() <= min(rounding, MOST_ROUNDING) + 1e-9)


def _last_digit(values: Array) -> float:
    """The place value of the last decimal written, such as 0.01, judged by the largest values."""
    largest = values[np.argsort(np.abs(values))[-20:]]
    return 10.0 ** -max(len(np.format_float_positional(value).partition(".")[2]) for value in largest)
