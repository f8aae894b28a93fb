"""Finding the table in a file: its separator, its header below any title, and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.files import read_text
from ttfit.model.names import plain, tidy
from ttfit.tables.cells import read_cell
from ttfit.tables.column import Column
from ttfit.tables.delimited import parsed
from ttfit.tables.width import require_few_columns, require_few_inputs
from ttfit.tables.workbook import WORKBOOKS, as_text, chosen_sheet, typed_number
from ttfit.tensor.linalg import Array

SEPARATORS = "\t;|, "
SAMPLED_LINES = 200
SAMPLED_CHARACTERS = 2**22
# Whether a row holds data or names is judged by at most this many of its cells.
JUDGED_COLUMNS = 500
# A line that opens or closes a block of code in Markdown.
FENCE = r"(?:`{3,}|~{3,}) ?\w*"


class Cells(NamedTuple):
    header: list[str] | None
    columns: list[Column]  # without spaces around their cells
    lines: Array  # each row's line in the file, from 1
    typed: list[Array] | None = None  # in a workbook, the cells that are typed as numbers; NaN for the others
    separator: str | None = None
    encoding: str | None = None


def read_cells(
    path: Path, wanted: Sequence[str], sheet: str | None, encoding: str | None, other_columns: int | None
) -> Cells:
    """The file's header and cells. The arguments are those of `Table`."""
    typed = separator = None
    if path.suffix.lower() in WORKBOOKS:
        read_rows = chosen_sheet(path, wanted, sheet)
        rows = [list(map(as_text, row)) for row in read_rows(SAMPLED_LINES)]
        header, first = _find_header(rows, wanted)
        require_few_inputs(path, rows[first:], other_columns)
        cells = list(zip(*read_rows(None)[first:]))
        columns = [Column([as_text(value).strip() for value in values]) for values in cells]
        typed = [np.array(list(map(typed_number, values))) for values in cells]
    else:
        text, encoding = read_text(path, limits.TABLE_BYTES, encoding)
        text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        separator, rows, starts = _sampled_rows(text, path)
        require_few_columns(path, _usual_width(rows))
        header, row = _find_header(rows, wanted)
        require_few_inputs(path, rows[row:], other_columns)
        first = starts[row]
        columns = parsed(text, path, separator, first, max(len(header or ()), _usual_width(rows[row:])))
    if not columns:
        raise InputError(f"{path} holds no rows of data")
    lines = first + 1 + np.arange(len(columns[0]))
    return _tidied(path, Cells(header, columns, lines, typed, separator, encoding))


def _tidied(path: Path, cells: Cells) -> Cells:
    """The cells without empty rows, comments, fences, repeated headers and unnamed empty columns."""
    header, columns, lines = cells.header, cells.columns, cells.lines
    names = [name.strip() for name in [*(header or ()), *[""] * len(columns)][: len(columns)]]
    filled = np.array([column.filled() for column in columns])
    kept = filled.max(axis=0)
    marked = np.flatnonzero(columns[0].starts_with("#"))
    kept[marked] = columns[0][marked].matches(r"(?s)#[\pL\pN].*") & filled[-1, marked]
    repeats = np.flatnonzero(columns[0].starts_with(names[0]) & (header is not None))
    for column, name in zip(columns, names):
        repeats = repeats[[cell == name for cell in column[repeats].tolist()]]
    kept[repeats] = False
    alone = np.flatnonzero(filled[0] & ~filled[1:].any(axis=0))
    kept[alone] &= ~columns[0][alone].matches(FENCE)
    for row in np.flatnonzero(kept & ~filled[-1] & (cells.separator == " ")):
        raise InputError(
            f"{path}, line {lines[row]}: {filled[:, row].sum()} values where {len(columns)} are expected"
        )
    used = [k for k, name in enumerate(names) if name or (filled[k] & kept).any()]
    if not kept.any():
        raise InputError(f"{path} holds no rows of data")
    return cells._replace(
        header=None if header is None else [tidy(names[k]) for k in used],
        columns=[columns[k][kept] for k in used],
        lines=lines[kept],
        typed=cells.typed and [cells.typed[k][kept] for k in used],
    )


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The most common number of cells in a row."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)) and not row[0].startswith("#"))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _sampled_rows(text: str, path: Path) -> tuple[str, list[list[str]], list[int]]:
    """The separator, the first rows, and the line at which each row starts, from 0, with one for the end."""
    lines = list(islice(io.StringIO(text[:SAMPLED_CHARACTERS]), SAMPLED_LINES))
    if lines and re.fullmatch(r'"?sep=."?\s*', lines[0], re.IGNORECASE):
        lines[0] = "\n"
    candidates = []
    for separator in SEPARATORS:
        source = [line.replace("\t", " ").strip() + "\n" for line in lines] if separator == " " else lines
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
        rows, starts = [], [0]
        try:
            for row in reader:
                rows.append(row)
                starts.append(reader.line_num)
        except csv.Error as error:  # with the wrong separator, a long line is one oversized cell
            problem = f"{path}, line {reader.line_num}: {error}"
            continue
        width = _usual_width(rows)
        regular = [row for row in rows if len(row) == width]
        cells = [cell for row in regular[-20:] for cell in row[:50] if cell.strip()]
        # The right separator gives rows of one width, and cells that are numbers rather than scraps.
        numeric = sum(read_cell(cell).numeric for cell in cells) / max(len(cells), 1)
        candidates.append(((width > 1) * len(regular) * (1 + numeric), separator, rows, starts))
    if not candidates:
        raise InputError(problem)
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _find_header(rows: list[list[str]], wanted: Sequence[str]) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the position of the first row of data."""
    width = _usual_width(rows)
    filled = [
        position
        for position, row in enumerate(rows)
        if not re.fullmatch(f"(?:{FENCE})?", "".join(row).strip())
    ]
    if not filled:
        return None, 0
    sizes = {position: sum(map(bool, map(str.strip, rows[position]))) for position in filled}
    # The last rows are surely data, so they show which columns are numeric and how many cells a row fills.
    late = [rows[position] for position in filled[len(filled) // 2 :][-20:] if len(rows[position]) == width]
    numeric = [
        k
        for k in range(min(width, JUDGED_COLUMNS))
        if 2 * sum(read_cell(row[k]).numeric for row in late) > len(late)
    ]
    usual = max(sum(bool(cell.strip()) for cell in row) for row in late or [rows[filled[-1]]])

    def is_data(position: int) -> bool:
        row = rows[position]
        numbers = sum(read_cell(row[k]).numeric for k in numeric if k < len(row))
        return (
            2 * numbers >= len(numeric)
            and 2 * sizes[position] > usual
            and not row[0].lstrip().startswith("# ")
        )

    def cleaned(position: int) -> list[str]:
        """The row without a leading comment sign, as in NumPy's header `# a b c`."""
        row = rows[position]
        return (
            row[1:]
            if row[0] == "#" and len(row) > width
            else [re.sub(r"^\s*#\s*(?=\S)", "", row[0]), *row[1:]]
        )

    names = {plain(name) for name in wanted if not read_cell(name).numeric}
    wide = [position for position in filled if 2 * sizes[position] > usual]
    named = [position for position in wide if _holds_a_name(cleaned(position), names)]
    first = next((p for p in filled if numeric and is_data(p) and p not in named), None)
    above = [position for position in wide if first is None or position < first]
    if not above:
        # A data frame saved without names numbers its columns from zero.
        counted = first is not None and width > 2 and rows[first] == list(map(str, range(width)))
        return None, (first or 0) + counted
    fitting = [position for position in above if len(cleaned(position)) == width] or above
    choice = [position for position in fitting if position in named] or fitting
    # Of a title, a header and a row of units, the header has the most different cells.
    best = max(
        choice if first is not None else choice[:1],
        key=lambda p: (len(set(cleaned(p)) - {""}), -_is_units(rows[p]), p),
    )
    below = [
        position for position in above if position > best and _is_units(rows[position]) and first is not None
    ]
    return cleaned(best), max([best, *below]) + 1


def _holds_a_name(row: list[str], names: set[str]) -> bool:
    """Whether a cell is one of the names, which are in the form that `plain` gives."""
    whole = plain(" ".join(row))  # one call rules out most rows, however wide they are
    return any(name in whole for name in names) and not names.isdisjoint(map(plain, row))


def _is_units(row: list[str]) -> bool:
    """Whether a row under the header holds no numbers, only brackets, dashes or short words such as units."""
    cells = [cell.strip() for cell in row if cell.strip()]
    return all(
        re.fullmatch(r"[\[(].*[\])]|[-=:_]+|.{1,6}", cell) and not read_cell(cell).numeric for cell in cells
    )
