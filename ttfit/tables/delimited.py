"""Splitting text into cells, once its separator and its first row of data are known."""

import csv
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ttfit.errors import InputError
from ttfit.tables.column import TEXT, Column
from ttfit.tensor.threads import parallel_map

# A sentinel row of these is appended. If it is missing after parsing, a quotation mark was never closed.
END = "\0"
QUOTED = '(?:"[^"]*+")++'
LONGEST_ROW = 2**23


def parsed(text: str, path: Path, separator: str, skipped: int, width: int) -> list[Column]:
    """The `width` columns of the lines below the first `skipped`. Short lines are padded with empty cells."""
    body = "".join(text.split("\n", skipped)[skipped:])
    if not body or body.isspace():
        return []
    content, quoted = _regular(body, separator).encode(), '"' in body
    del body
    if quoted:
        content += b"\n" * (not content.endswith(b"\n")) + separator.join(END * width).encode()
    names, ragged = list(map(str, range(width))), {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            # Arrow reports the number of a ragged row only when it reads on one thread.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=LONGEST_ROW),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
        if quoted and not (len(table) and table[0][-1].as_py() == END):
            raise csv.Error
        rows = [next(csv.reader([line], delimiter=separator)) for line in ragged.values()]
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(f"{path}: a quotation mark is never closed, or a row is far too long") from error
    for number, row in zip(ragged, rows):
        if any(map(str.strip, row[width:])):
            raise InputError(
                f"{path}, line {skipped + number + 1}: {len(row)} values where {width} are expected"
            )
    waiting = dict(enumerate(table[: len(table) - quoted].columns))
    del table, content  # lets each raw column be freed once it is stripped
    columns = parallel_map(lambda k: Column.stripped(waiting.pop(k)), range(width), len(waiting[0]) > 10_000)
    if not ragged:
        return columns
    # Put the ragged rows back in their places.
    odd = np.isin(np.arange(len(columns[0]) + len(rows)), list(ragged))
    order = np.argsort(np.argsort(odd, kind="stable"))
    return [
        (column + Column([row[k].strip() if k < len(row) else "" for row in rows]))[order]
        for k, column in enumerate(columns)
    ]


def _regular(body: str, separator: str) -> str:
    """The text with one separator between cells, and no space before a cell's opening quotation mark."""
    if separator != " ":
        # The search for one character is much faster than that for two.
        return (
            re.sub(f"(?<![^{separator}\n]) *+({QUOTED})", r"\1", body)
            if '"' in body and ' "' in body
            else body
        )
    body = re.sub(r"(?m)^[ \t]*#.*$", "", body) if "#" in body else body
    parts = re.split(rf"(?<!\S)({QUOTED})", body) if '"' in body else [body]
    parts[::2] = map(_single_spaced, parts[::2])
    return "".join(parts).strip(" ")


def _single_spaced(text: str) -> str:
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n")
