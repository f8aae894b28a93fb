"""Refusing a table that is too wide from its first rows, before time is spent on the rest."""

from pathlib import Path

import numpy as np

from ttfit import limits
from ttfit.errors import InputError
from ttfit.tables.cells import read_cell
from ttfit.tables.selection import follows_labels
from ttfit.tensor.linalg import Array

# So many columns of text are tried as the names that other columns describe.
LABEL_COLUMNS = 20


def require_few_columns(path: Path, count: int) -> None:
    if count > limits.TABLE_COLUMNS:
        raise InputError(
            f"{path} has more than the limit of {limits.TABLE_COLUMNS:,} columns. Remove some, or transpose"
            " the table if its rows are the variables"
        )


def require_few_inputs(path: Path, rows: list[list[str]], other_columns: int | None) -> None:
    """Count the columns that vary in these rows, less those that `select` would leave out later.

    `other_columns` is the number of targets and other columns that are no inputs. None skips the check.
    """
    width = max(map(len, rows), default=0)
    if other_columns is None or width - other_columns <= limits.VARIABLES:
        return
    cells = np.array([row for row in rows if len(row) == width and any(row)], dtype=object).reshape(-1, width)
    counted = (cells != cells[:1]).any(axis=0)
    texts = [k for k in np.flatnonzero(counted) if not read_cell(cells[0, k] or "0").numeric]
    for k in texts[:LABEL_COLUMNS]:
        if 2 * len(set(cells[:, k])) <= len(cells):
            counted &= ~follows_labels(cells[:, k], cells) | (np.arange(width) == k)
        else:
            counted[k] = False  # such as remarks and dates
    if sum(not _counts_rows(column) for column in cells.T[counted]) - other_columns > limits.VARIABLES:
        raise InputError(
            f"{path} has {width - other_columns:,} input columns, and the limit is {limits.VARIABLES:,}"
            " variables. Name those to use with --inputs"
        )


def _counts_rows(column: Array) -> bool:
    first, last = column[0].strip(), column[-1].strip()
    return first.isdecimal() and last.isdecimal() and float(last) - float(first) == len(column) - 1
