"""A table of measurements: its columns as numbers or categories, never guessed where that is ambiguous."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from pathlib import Path

import numpy as np

from ttfit.auto.columns import KINDS, too_varied
from ttfit.errors import InputError, suggestion
from ttfit.model.domain import find_name, plain
from ttfit.sources.cells import is_missing, marks_shown, read_cell
from ttfit.sources.layout import read_cells
from ttfit.tensor.linalg import Array

ROW_LABELS = {"", "#", "id", "index", "no", "no.", "nr", "row", "run", "sample", "unnamed: 0"}


class Table:
    def __init__(
        self, path: Path, wanted: Sequence[str] = (), sheet: str | None = None, decimal: str | None = None
    ) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}")
        self.path, self._decimal = path, decimal
        self.header, self.cells, self._lines = read_cells(path, wanted, sheet)
        self.names = [name or f"x{k + 1}" for k, name in enumerate(self.header or [""] * self.cells.shape[1])]

    def column(self, name: str) -> int:
        """The position of a column given by its name, or by its number from 1."""
        try:
            position = find_name(name, self.names)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        if position is not None:
            return position
        if name.strip().isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        advice = (
            suggestion(name, self.names)
            if self.header
            else f"it has no header, so give a number from 1 to {len(self.names)}"
        )
        raise InputError(f"{self.path} has no column {name!r}; {advice}")

    def keep(self, rows: Array) -> None:
        if not rows.all():
            self.cells, self._lines = self.cells[rows], self._lines[rows]

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table as a whole shows."""
        stride = max(self.cells.size // 20_000, 1)
        return marks_shown(map(read_cell, set(self.cells[::stride].ravel().tolist())))

    def is_numeric(self, k: int) -> bool:
        """Whether most of the column's cells that are not missing are numbers."""
        cells = [cell for cell in self.cells[:: max(len(self.cells) // 500, 1), k] if not is_missing(cell)]
        return 2 * sum(read_cell(re.sub(r"(?<=\d)\s+\S+$", "", cell)).numeric for cell in cells) > len(cells)

    def numbers(self, k: int, words_are_missing: bool = False) -> Array:
        """The column as floats, NaN where missing. Any other text is an error that names its line."""
        cells = self.cells[:, k].tolist()
        # float() also takes 1_000, and would take a German 1.234 for a fraction.
        with suppress(ValueError):
            values = np.array(cells, dtype=float)
            if (
                self._decimal != ","
                and "_" not in "".join(cells)
                and (self._decimal or "," not in self._marks)
            ):
                return np.where(np.isfinite(values), values, np.nan)
        known: dict[str, float | None] = {}
        readings = {}
        for cell in set(cells):
            if is_missing(cell) or (words_are_missing and not any(map(str.isdigit, cell))):
                known[cell] = np.nan
            else:
                readings[cell] = read_cell(cell)
        own = marks_shown(readings.values())
        marks = {self._decimal} if self._decimal else own or self._marks
        for cell, reading in readings.items():
            choices = {reading.using(mark) for mark in marks or ("." if "," not in cell else ".,")} - {None}
            if len(choices) == 1:
                known[cell] = choices.pop()
        if len(known) < len(set(cells)):
            row, cell = next((row, cell) for row, cell in enumerate(cells) if cell not in known)
            problem = (
                "is ambiguous: say which the decimal mark is, with --decimal . or --decimal ,"
                if None not in readings[cell]
                else "is not a number"
                + (
                    ""
                    if words_are_missing
                    else f"; if it is a category, say --column '{self.names[k]}=category'"
                )
            )
            raise InputError(
                f"{self.path}, line {self._lines[row]}: {cell.strip()!r}"
                f" in column {self.names[k]!r} {problem}"
            )
        return np.array([known[cell] for cell in cells], dtype=float)

    def texts(self, k: int) -> Array:
        """The column as categories. Words that differ only in spaces or letter case are one."""
        cells = self.cells[:, k].tolist()
        usual: dict[str, str] = {}
        spelling = {}
        for cell, _ in Counter(cells).most_common():
            text = " ".join(cell.split())
            # Case tells symbols and formulas apart: Co and CO, c1ccccc1 and C1CCCCC1.
            is_words = len(text) > 2 and re.fullmatch(r"[^\W\d]{2,}[\w .-]*", text)
            spelling[cell] = usual.setdefault(plain(text) if is_words else text, text)
        return np.array([spelling[cell] for cell in cells], dtype=object)


@dataclass(frozen=True)
class Measurements:
    columns: dict[str, Array]
    kinds: dict[str, str]
    target: str
    values: Array
    failed: int  # rows left out for want of a target
    notes: list[str]


def measurements(
    table: Table, target: str, inputs: Sequence[str] | None, kinds: Mapping[str, str]
) -> Measurements:
    """The target and the inputs. Without `inputs`, all other columns but row labels and repeats."""
    position = table.column(target)
    values = table.numbers(position, words_are_missing=True)
    if not (present := np.isfinite(values)).any():
        raise InputError(f"{table.path}: the target column {table.names[position]!r} holds no numbers")
    table.keep(present)
    kind_of = {table.column(name): kind for name, kind in kinds.items()}
    for name, kind in kinds.items():
        if kind not in (*KINDS, "ignore"):
            raise InputError(f"{name} cannot be of the kind {kind!r}; {suggestion(kind, (*KINDS, 'ignore'))}")
    chosen = (
        [table.column(name) for name in inputs]
        if inputs
        else [k for k in range(len(table.names)) if k != position]
    )
    chosen = [k for k in chosen if kind_of.get(k) != "ignore"]
    if position in chosen:
        raise InputError(f"{table.names[position]!r} cannot be both an input and the target")
    names = [table.names[k] for k in chosen]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{table.path}: two input columns are named {repeated[0]!r}")
    columns, told = {}, set(kind_of)
    for k in chosen:
        kind = kind_of.get(k, "auto")
        numeric = kind != "category" and (kind != "auto" or table.is_numeric(k))
        columns[k] = table.numbers(k) if numeric else table.texts(k)
        kind_of[k] = kind if numeric else "category"
    notes: list[str] = []
    # Repeats of one column go first, so that few pairs of columns remain to be tried.
    for together in () if inputs else (1, 2):
        for k in list(columns)[::-1]:
            if k not in told and (reason := _needless(table, k, columns, together)):
                notes.insert(0, f"{table.names[k]} is not an input: {reason}")
                del columns[k]
    if not columns:
        raise InputError(f"{table.path} has no column to use as an input")
    return Measurements(
        {table.names[k]: column for k, column in columns.items()},
        {table.names[k]: kind_of[k] for k in columns},
        table.names[position],
        values[present],
        int((~present).sum()),
        notes,
    )


def _needless(table: Table, k: int, columns: dict[int, Array], together: int) -> str | None:
    """Why column k says nothing new. `together` is how many category columns may jointly determine it."""
    column = columns[k]
    if not any(map(str.strip, table.cells[:, k])):
        return "it is empty"
    if table.header and plain(table.header[k]) in ROW_LABELS and len(set(column.tolist())) == len(column):
        return "it labels the rows"
    if column.dtype == object and np.mean(column == "") > 0.8:
        return "it holds only a few remarks"
    if column.dtype == object and too_varied(len(set(column)), len(column)):
        return "nearly every row has its own text"
    others = [other for other, labels in columns.items() if other != k and labels.dtype == object]
    for group in islice(combinations(others, together), 200):
        if _decides(zip(*(columns[other] for other in group)), table.cells[:, k]):
            return f"it follows from {' and '.join(table.names[other] for other in group)}"
    return None


def _decides(labels: Iterable[object], cells: Array) -> bool:
    """Whether each label, met several times, always comes with the same cell."""
    seen: dict[object, str] = {}
    agree = all(seen.setdefault(label, cell) == cell for label, cell in zip(labels, cells))
    return agree and 4 * len(seen) <= len(cells) and len(set(seen.values())) > 1
