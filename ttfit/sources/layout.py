"""Finding the table in a file: its separator, its header below any title, and its rows."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.files import read_bytes, read_text
from ttfit.model.domain import plain
from ttfit.sources.cells import as_cell, read_cell
from ttfit.tensor.linalg import Array

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SEPARATORS = "\t;|, "
SAMPLED_LINES = 200


class Cells(NamedTuple):
    header: list[str] | None
    body: Array  # (rows, columns) of text
    lines: Array  # each row's line in the file, from 1


def read_cells(path: Path, wanted: Sequence[str], sheet: str | None) -> Cells:
    """`wanted` are names that the header is expected to hold."""
    spaced = False
    if path.suffix.lower() in WORKBOOKS:
        rows = _workbook_rows(path, wanted, sheet)
        header, first = _find_header(rows[:SAMPLED_LINES], wanted)
        body = np.array(rows[first:], dtype=object).reshape(len(rows) - first, len(rows[0]))
    else:
        text = read_text(path, limits.TABLE_BYTES).replace("\r\n", "\n").replace("\r", "\n")
        separator, rows, starts = _sampled_rows(text, path)
        spaced = separator == " "
        header, row = _find_header(rows, wanted)
        first = starts[row]
        body = _parsed(text, path, separator, first, max(len(header or ()), _usual_width(rows[row:])))
    return _tidied(path, header, body, first + 1 + np.arange(len(body)), spaced)


def _tidied(path: Path, header: list[str] | None, body: Array, lines: Array, spaced: bool) -> Cells:
    names = [*(header or ()), *[""] * body.shape[1]][: body.shape[1]]
    # Only rows with an odd first or last cell can be empty, comments, repeats of the header, or short.
    odd = [
        row
        for row, (first, last) in enumerate(zip(body[:, 0].tolist(), body[:, -1].tolist()))
        if not last or first.strip() in ("", names[0].strip()) or first[0] == "#"
    ]
    kept = np.ones(len(body), dtype=bool)
    for row in odd:
        cells = [cell.strip() for cell in body[row]]
        comment = cells[0].startswith("#") and not (cells[0][1:2].isalnum() and cells[-1])
        kept[row] = any(cells) and not comment and cells != [name.strip() for name in names]
        if kept[row] and spaced and not cells[-1]:
            raise InputError(
                f"{path}, line {lines[row]}: {sum(map(bool, cells))} values where {len(cells)} are expected"
            )
    body, lines = (body, lines) if kept.all() else (body[kept], lines[kept])
    used = [k for k, name in enumerate(names) if name.strip() or any(map(str.strip, body[:, k]))]
    if not len(body) or not used:
        raise InputError(f"{path} holds no rows of data")
    header = None if header is None else [" ".join(names[k].split()) for k in used]
    return Cells(header, body[:, used] if len(used) < len(names) else body, lines)


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)) and not row[0].startswith("#"))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _sampled_rows(text: str, path: Path) -> tuple[str, list[list[str]], list[int]]:
    """The separator, the first rows, and the number of lines above each row and below the last."""
    lines = list(islice(io.StringIO(text[: 2**22]), SAMPLED_LINES))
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
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from error
        width = _usual_width(rows)
        regular = [row for row in rows if len(row) == width]
        cells = [cell for row in regular[-20:] for cell in row[:50] if cell.strip()]
        # The right separator gives rows of one width, and cells that are numbers rather than scraps.
        numeric = sum(read_cell(cell).numeric for cell in cells) / max(len(cells), 1)
        candidates.append(((width > 1) * len(regular) * (1 + numeric), separator, rows, starts))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _find_header(rows: list[list[str]], wanted: Sequence[str]) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the position of the first row of data."""
    width = _usual_width(rows)
    limits.whole_number("the number of columns", max(width, 1), 1, limits.TABLE_COLUMNS)
    filled = [position for position, row in enumerate(rows) if any(map(str.strip, row))]
    if not filled:
        return None, 0
    sizes = {position: sum(bool(cell.strip()) for cell in rows[position]) for position in filled}
    late = [rows[position] for position in filled[len(filled) // 2 :][-20:] if len(rows[position]) == width]
    numeric = [k for k in range(width) if 2 * sum(read_cell(row[k]).numeric for row in late) > len(late)]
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
        row = rows[position]
        return (
            row[1:]
            if row[0] == "#" and len(row) > width
            else [re.sub(r"^\s*#\s*(?=\S)", "", row[0]), *row[1:]]
        )

    names = {plain(name) for name in wanted if not read_cell(name).numeric}
    wide = [position for position in filled if 2 * sizes[position] > usual]
    named = [position for position in wide if names & set(map(plain, cleaned(position)))]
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


def _is_units(row: list[str]) -> bool:
    """Whether a row under the header holds no numbers, only brackets, dashes or short words such as units."""
    cells = [cell.strip() for cell in row if cell.strip()]
    return all(
        re.fullmatch(r"[\[(].*[\])]|[-=:_]+|.{1,6}", cell) and not read_cell(cell).numeric for cell in cells
    )


def _parsed(text: str, path: Path, separator: str, skipped: int, width: int) -> Array:
    import pandas as pd

    body = "".join(text.split("\n", skipped)[skipped:])
    if not body.strip():
        raise InputError(f"{path} holds no rows of data")
    if separator == " ":
        body = re.sub(r"(?m)^[ \t]*#.*$", "", body) if "#" in body else body
    try:
        # A first row of full width stops pandas from taking the surplus of a longer one for an index.
        frame = pd.read_csv(
            io.BytesIO((separator.join("x" * (width + 1)) + "\n" + body).encode()),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"in line (\d+), saw (\d+)", str(error))
        if not found:
            raise InputError(f"{path}: a quotation mark is never closed ({error})") from error
        raise InputError(
            f"{path}, line {skipped + int(found[1]) - 1}: {found[2]} values where {width} are expected"
        ) from error
    cells = frame.to_numpy()[1:]
    if surplus := [row for row, cell in enumerate(cells[:, -1].tolist()) if cell.strip()]:
        raise InputError(
            f"{path}, line {skipped + surplus[0] + 1}: {width + 1} values where {width} are expected"
        )
    return cells[:, :-1]


def _workbook_rows(path: Path, wanted: Sequence[str], sheet: str | None) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook

    content = io.BytesIO(read_bytes(path, limits.TABLE_BYTES))
    try:
        if (
            zipfile.is_zipfile(content)
            and sum(m.file_size for m in zipfile.ZipFile(content).infolist()) > limits.TABLE_BYTES
        ):
            raise InputError(f"{path} unpacks to more than the limit of {limits.TABLE_BYTES:,} bytes")
        content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        names = [name for name in workbook.sheet_names if sheet is None or plain(name) == plain(sheet)]
        if not names:
            raise InputError(
                f"{path} has no sheet {sheet!r}; {suggestion(sheet or '', workbook.sheet_names)}"
            )
        sheets = {name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a workbook, or is damaged: {error}") from error
    sheets = {name: rows for name, rows in sheets.items() if len(rows) > 1}
    sought = set(map(plain, wanted))
    matching = [
        name for name, rows in sheets.items() if any(sought & set(map(plain, row)) for row in rows[:20])
    ]
    if len(choices := matching or list(sheets)) != 1:
        raise InputError(
            f"{path} has tables on the sheets {choices}; choose one with --sheet"
            if choices
            else f"{path} holds no rows of data"
        )
    return [list(map(as_cell, row)) for row in sheets[choices[0]]]
