"""The sheet of a workbook that holds the table."""

import datetime
import io
import math
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.files import read_bytes
from ttfit.model.names import plain
from ttfit.tables.width import require_few_columns

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# A sheet's header is sought in this many rows.
HEADER_ROWS = 20
Rows = list[list[Any]]


def chosen_sheet(path: Path, wanted: Sequence[str], sheet: str | None) -> Callable[[int | None], Rows]:
    """A function that gives the first so many rows of the table's sheet, or all of them for None.

    Without `sheet`, it is the visible sheet whose first rows hold most of the `wanted` names.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    content = io.BytesIO(read_bytes(path, limits.TABLE_BYTES))
    try:
        if (
            zipfile.is_zipfile(content)
            and sum(m.file_size for m in zipfile.ZipFile(content).infolist()) > limits.TABLE_BYTES
        ):
            raise InputError(f"{path} unpacks to more than the limit of {limits.TABLE_BYTES:,} bytes")
        content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        names = [
            entry.name
            for entry in workbook.sheets_metadata
            if (
                entry.visible == SheetVisibleEnum.Visible
                if sheet is None
                else plain(entry.name) == plain(sheet)
            )
        ]
        if not names:
            raise InputError(
                f"{path} has no sheet {sheet!r}; {suggestion(sheet or '', workbook.sheet_names)}"
            )
        sheets = {name: _loaded(workbook, name) for name in names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a workbook, or is damaged: {error}") from error
    sought = set(map(plain, wanted))
    matches = {
        name: max(len(sought & set(map(plain, row))) for row in rows)
        for name, loaded in sheets.items()
        if len(rows := _rows(*loaded, HEADER_ROWS)) > 1
    }
    choices = [name for name, count in matches.items() if count == max(matches.values())]
    if len(choices) != 1:
        raise InputError(
            f"{path} has tables on the sheets {choices}; choose one with --sheet"
            if choices
            else f"{path} holds no rows of data"
        )
    cells, merged = sheets[choices[0]]
    require_few_columns(path, cells.end[1] + 1)
    return partial(_rows, cells, merged)


def _loaded(workbook: Any, name: str) -> tuple[Any, list[Any]]:
    """A sheet, and the ranges of its merged cells."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        return sheet, sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in ods files
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []


def _rows(sheet: Any, merged: list[Any], count: int | None) -> Rows:
    """Typed cells. A merged cell fills its range, unless it is text across one row: a title or a footnote."""
    rows = sheet.to_python(skip_empty_area=False, nrows=count)
    for (top, left), (bottom, right) in merged:
        for value in rows[top][left : left + 1] if top < len(rows) else ():
            for row in rows[top : bottom + 1] if bottom > top or not isinstance(value, str) else ():
                row[left : right + 1] = [value] * len(row[left : right + 1])
    return rows


def typed_number(value: object) -> float:
    """The number in a cell that is typed as one, with durations in seconds; else NaN."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else math.nan


def as_text(value: object) -> str:
    """A cell as it would be written in a text file."""
    if type(value) is float:  # the usual case, taken quickly
        return repr(value).removesuffix(".0")
    number = typed_number(value)
    return str(value) if math.isnan(number) else repr(number).removesuffix(".0")
