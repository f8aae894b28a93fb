"""A table of measurements, with its columns as numbers or categories. An ambiguous cell is an error."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ttfit.errors import InputError, suggestion
from ttfit.model.names import NameIndex, find_name, tidy
from ttfit.tables.cells import (
    SIMPLE,
    Reading,
    digit_pattern,
    is_missing,
    marks_shown,
    may_be_thousands,
    read_cell,
)
from ttfit.tables.gaps import empty_cells, is_a_state, placeholder
from ttfit.tables.kinds import KINDS
from ttfit.tables.layout import read_cells
from ttfit.tables.selection import Selection, select
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import parallel_map

AMBIGUOUS = "is ambiguous: give the decimal mark with --decimal . or --decimal ,"
NAMED_LINES = 5
# Programs write the largest float where they mean infinity.
INFINITE = 1e300
# The labels of the rows of statistics with which spreadsheets end.
STATISTIC = (
    r"(?i)(mean|average|avg|median|(grand )?total|sum|count|min(imum)?|max(imum)?"
    r"|sd|std|st(d|andard)?\.? ?dev(iation)?)[.:]?"
)


class Table:
    """The cells of a file, which are read as numbers or categories on request.

    `wanted` are names that help to find the header. If all columns but `other_columns` are to be inputs, a
    table with too many is refused from its first rows. `notes` lists the choices made while reading.
    """

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str] = (),
        sheet: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        other_columns: int | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}")
        self.path, self._decimal = path, decimal
        cells = read_cells(path, wanted, sheet, encoding, other_columns)
        self.header, self.columns, self._lines, self._typed, self._separator = cells[:5]
        self.names = [name or f"x{k + 1}" for k, name in enumerate(self.header or [""] * len(self.columns))]
        self._index = NameIndex(self.names)
        self._letters_known = encoding is not None or (cells.encoding or "utf").lower().startswith(
            ("utf", "ascii")
        )
        self.notes: list[str] = []
        if not self._letters_known:
            self.notes.append(f"the file is read as {cells.encoding}; if letters look wrong, give --encoding")

    def column(self, name: str) -> int:
        """The position of a column given by its name, or by its number from 1."""
        try:
            position = self._index.find(name)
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
        """Drop all rows but those that a mask marks."""
        self.columns, self._lines = [column[rows] for column in self.columns], self._lines[rows]
        self._typed = self._typed and [numbers[rows] for numbers in self._typed]

    def drop_remarks(self) -> None:
        """Leave out rows of one cell in a table of several columns, such as a program's "Finished"."""
        if len(self.columns) > 1:
            alone = np.flatnonzero(~np.any([column.filled() for column in self.columns[1:]], axis=0))
            cells = zip(alone, self.columns[0][alone].tolist())
            remarks = [row for row, cell in cells if not (read_cell(cell).numeric or is_missing(cell))]
            if len(remarks) < len(self._lines):
                self.keep(~np.isin(np.arange(len(self._lines)), remarks))

    def drop_statistics(self) -> None:
        """Leave out the last rows if their first cells are labels such as "Mean" or "Total"."""
        first = self.columns[0]
        labelled = first.matches(STATISTIC)
        rows = np.logical_and.accumulate(labelled[::-1])[::-1]
        if not rows.any() or rows.all() or labelled[~rows].any():
            return
        # Among categories, "max" may be one more, unless its row lacks a cell that all the others have.
        names_rows = len(first[~rows].distinct()[0]) == np.count_nonzero(~rows)
        filled = (column.filled() for column in self.columns)
        if names_rows or self.is_numeric(0) or any(f[~rows].all() and not f[rows].any() for f in filled):
            self.notes.append(f"left out as statistics of the rows above: {self.places(rows)}")
            self.keep(~rows)

    def places(self, rows: Array) -> str:
        """The lines of the rows that a mask marks, in words."""
        lines = self._lines[rows]
        more = f" and {len(lines) - NAMED_LINES:,} more" if len(lines) > NAMED_LINES else ""
        return f"{'lines' if len(lines) > 1 else 'line'} {', '.join(map(str, lines[:NAMED_LINES]))}{more}"

    def _written(self, k: int) -> Array:
        """A mask of the cells that must be parsed: all but a workbook's typed numbers."""
        return np.isnan(self._typed[k]) if self._typed else np.full(len(self._lines), True)

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks for which a sample of the whole table gives evidence."""
        count = max(20_000 // len(self.columns), 4)
        samples = (column[self._written(k)].sample(count) for k, column in enumerate(self.columns))
        return marks_shown(
            map(read_cell, {digit_pattern(cell) for sample in samples for cell in sample.tolist()})
        )

    def is_numeric(self, k: int) -> bool:
        """Whether most of the column's cells that are not missing are numbers."""
        sample = self.columns[k].sample(500)
        if sample.matches(SIMPLE["."]).all():  # the usual case, decided quickly
            return True
        cells = [cell for cell in sample.tolist() if not is_missing(cell)]
        numbers = sum(read_cell(re.sub(r"(?<=\d)\s+\S+$", "", cell)).numeric for cell in cells)
        if all(re.fullmatch(r"\d+[A-Za-z]\d+", cell) for cell in cells):
            return 0 < numbers == len(cells)  # among 1A1 and 1D1, 1E1 is a label too
        return 2 * numbers > len(cells)

    def numbers(self, k: int, words_are_missing: bool = False, advice: str = "") -> Array:
        """The column as floats, NaN where missing. Any other text is an error that names its line."""
        written = self._written(k)
        column, values = self.columns[k][written], np.empty(np.count_nonzero(written))
        # Plain numbers with the table's usual mark are parsed in bulk, and the other cells one by one. If
        # those prove that this column uses the other mark, a second pass parses every cell one by one.
        usual = {self._decimal} if self._decimal else self._marks
        mark = "," if usual == {","} else "."
        for simple in (column.matches(SIMPLE[mark]) & (len(usual) < 2), np.zeros(len(column), dtype=bool)):
            cells, positions = column[~simple].distinct()
            readings = [
                Reading(math.nan, math.nan)
                if is_missing(cell) or (words_are_missing and not any(map(str.isdigit, cell)))
                else read_cell(cell)
                for cell in cells
            ]
            marks = {self._decimal} if self._decimal else marks_shown(readings)
            if marks <= {mark}:
                break
        values[simple] = column[simple].floats(mark)
        numbers = [
            reading.using(marks or usual or ("." if "," not in cell else ".,"))
            for cell, reading in zip(cells, readings)
        ]
        if None in numbers:
            bad = numbers.index(None)
            problem = f"is not a number{advice}" if None in readings[bad] else AMBIGUOUS
            raise self._refusal(k, np.flatnonzero(written)[~simple][np.argmax(positions == bad)], problem)
        values[~simple] = np.array(numbers, dtype=float)[positions]
        result = self._typed[k].copy() if self._typed else np.empty(len(written))
        result[written] = values
        result[np.abs(result) >= INFINITE] = np.nan
        if not (marks or usual):
            self._refuse_thousands(k, result)
        return result

    def _refuse_thousands(self, k: int, values: Array) -> None:
        """With no evidence of the decimal mark, 1.200 may be 1200 among semicolons, or beside an 870."""
        pointed = self.columns[k].matches(r".*\..*") & self._written(k) & np.isfinite(values)
        if pointed.any() and all(map(may_be_thousands, self.columns[k][pointed].sample(500).tolist())):
            plain = np.abs(values[~pointed & np.isfinite(values)])
            if self._separator == ";" or (len(plain) and np.median(plain) > np.abs(values[pointed]).max()):
                raise self._refusal(k, int(np.argmax(pointed)), AMBIGUOUS)

    def _refusal(self, k: int, row: int, problem: str) -> InputError:
        (cell,) = self.columns[k][row : row + 1].tolist()
        return InputError(
            f"{self.path}, line {self._lines[row]}: {cell!r} in column {self.names[k]!r} {problem}"
        )

    def read(self, categorical: Mapping[int, bool]) -> list[Array]:
        """The columns at the positions in `categorical`, as texts where it is true and else as numbers."""

        def read_one(k: int) -> Array:
            advice = f"; if it is a category, say --column '{self.names[k]}=category'"
            return self.texts(k) if categorical[k] else self.numbers(k, advice=advice)

        return parallel_map(read_one, categorical, len(self._lines) > 10_000)

    def texts(self, k: int) -> Array:
        """The column as categories. Words that differ only in spaces or letter case are one."""
        cells, positions = self.columns[k].distinct()
        usual: dict[str, str] = {}
        for position in np.argsort(-np.bincount(positions), kind="stable"):
            text = tidy(cells[position])
            foldable = _is_words(text) and (self._letters_known or text.isascii())
            cells[position] = usual.setdefault(text.casefold() if foldable else text, text)
            if cells[position] != text:
                self.notes.append(f"in {self.names[k]}, {text!r} is taken as {cells[position]!r}")
        return np.array(cells, dtype=object)[positions]


def _is_words(text: str) -> bool:
    """Whether letter case may be ignored. In symbols it matters: Co and CO, mPa and MPa, or in SMILES."""
    ordinary = all(
        word.islower() or word.isupper() or word.istitle() for word in re.findall(r"[^\W\d_]+", text)
    )
    return ordinary and len(text) > 2 and bool(re.fullmatch(r"[^\W\d]{2,}[\w .-]*", text))


@dataclass(frozen=True)
class Measurements:
    """The part of a table that is fitted. `columns` and `kinds` are those of the inputs, by name."""

    columns: dict[str, Array]
    kinds: dict[str, str]
    target: str  # several are joined by commas
    values: Any  # (m,), or for several targets a dict of those
    failed: int  # the number of rows that were left out because they have no target
    notes: list[str]
    groups: Array | None  # equal for rows that were measured together


def target_values(table: Table, k: int) -> Array:
    """The target column, with NaN for a word and for a number such as -999."""
    values = table.numbers(k, words_are_missing=True)
    if (stand_in := placeholder(values, conventional_only=True)) is not None:
        table.notes.append(f"in {table.names[k]}, {stand_in:g} is taken to mean that there is no value")
        values[values == stand_in] = np.nan
    return values


def measurements(
    table: Table,
    target: str,
    inputs: Sequence[str] | None,
    kinds: Mapping[str, str],
    groups: str | None = None,
) -> Measurements:
    """The targets and the inputs. Without `inputs`, all other columns but those that `select` leaves out."""
    table.drop_statistics()
    names, one = table.names, find_name(target, table.names) is not None
    targets = {k: target_values(table, k) for k in map(table.column, [target] if one else target.split(","))}
    for k, values in targets.items():
        if not np.isfinite(values).any():
            raise InputError(f"{table.path}: the target column {names[k]!r} holds no numbers")
    present, target = np.isfinite(list(targets.values())).sum(axis=0) > 0, ",".join(names[k] for k in targets)
    outputs = {names[k]: values[present] for k, values in targets.items()}
    first = next(iter(outputs.values()))
    if not present.all():
        table.notes.append(f"left out because {target} has no value: {table.places(~present)}")
    table.keep(present)
    kind_of = {table.column(name): kind for name, kind in kinds.items()}
    for name, kind in kinds.items():
        if kind not in (*KINDS, "ignore"):
            raise InputError(f"{name} cannot be of the kind {kind!r}; {suggestion(kind, (*KINDS, 'ignore'))}")
    grouping = None if groups is None else table.column(groups)
    chosen = (
        [table.column(name) for name in inputs]
        if inputs
        else [k for k in range(len(names)) if k not in targets and (k != grouping or k in kind_of)]
    )
    chosen = [k for k in chosen if kind_of.get(k) != "ignore"]
    for position in (k for k in targets if k in (*chosen, grouping)):
        raise InputError(f"{names[position]!r} is the target, so it cannot be an input or give the groups")
    if repeated := [name for name, count in Counter(names[k] for k in chosen).items() if count > 1]:
        raise InputError(f"{table.path}: two input columns are named {repeated[0]!r}")
    if not chosen:
        raise InputError(f"{table.path} has no column to use as an input")
    declared = set(kind_of)
    for k in set(chosen) - {k for k in declared if kind_of[k] != "auto"}:
        kind_of[k] = "auto" if table.is_numeric(k) else "category"
    columns = dict(zip(chosen, table.read({k: kind_of[k] == "category" for k in chosen})))
    unnamed = [k for k, name in enumerate(table.header or ()) if not name]
    filled = np.where(np.isfinite(first), first, np.nanmedian(first))
    selection = Selection() if inputs else select(columns, names, filled, declared, unnamed)
    notes = [f"{names[k]} is not an input: {reason}" for k, reason in sorted(selection.reasons.items())]
    columns = {k: column for k, column in columns.items() if k not in selection.reasons}
    if (grouping := selection.batches if grouping is None else grouping) is not None:
        notes.append(f"rows with the same {names[grouping]} are held out together")
    for k, column in columns.items():
        if column.dtype != object:
            notes += _close_gaps(table, k, column, find_placeholder=kind_of[k] == "auto")
    return Measurements(
        {names[k]: column for k, column in columns.items()},
        {names[k]: kind_of[k] for k in columns},
        target,
        outputs if len(outputs) > 1 else first,
        int((~present).sum()),
        sorted(table.notes) + notes,
        None if grouping is None else table.texts(grouping),
    )


def _close_gaps(table: Table, k: int, column: Array, find_placeholder: bool) -> list[str]:
    """A note on the rows where this input has no value. A rare placeholder is overwritten with NaN."""
    stand_in = placeholder(column) if find_placeholder else None
    if not (empty := empty_cells(column, stand_in)).any():
        return []
    said = f"{table.names[k]} is empty" if stand_in is None else f"{table.names[k]} is {stand_in:g} or empty"
    if is_a_state(empty):
        return [f"{said} in {empty.sum():,} rows, which is modelled as a state of its own"]
    column[empty] = np.nan
    return [f"left out because {said}: {table.places(empty)}"]
