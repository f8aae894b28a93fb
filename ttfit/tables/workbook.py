"""The sheet of a workbook that holds the table."""

import datetime
import io
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.files import read_bytes
from ttfit.model.names import plain

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def workbook_rows(path: Path, wanted: Sequence[str], sheet: str | None) -> list[list[Any]]:
    """The cells with their own types. A hidden sheet is read only if it is asked for."""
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
        sheets = {name: _rows(workbook, name) for name in names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a workbook, or is damaged: {error}") from error
    sought = set(map(plain, wanted))
    matches = {
        name: max(len(sought & set(map(plain, row))) for row in rows[:20])
        for name, rows in sheets.items()
        if len(rows) > 1
    }
    choices = [name for name, count in matches.items() if count == max(matches.values())]
    if len(choices) != 1:
        raise InputError(
            f"{path} has tables on the sheets {choices}; choose one with --sheet"
            if choices
            else f"{path} holds no rows of data"
        )
    return sheets[choices[0]]


def _rows(workbook: Any, name: str) -> list[list[Any]]:
    """A merged cell fills its range, unless it is text across one row: a title or a footnote."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in ods files
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    rows = sheet.to_python(skip_empty_area=False)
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
    number = typed_number(value)
    return str(value) if math.isnan(number) else repr(number).removesuffix(".0")
