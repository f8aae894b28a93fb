"""`ttfit predict`: a table with a model's predictions added."""

import csv
import math
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from ttfit.app.terminal import say
from ttfit.errors import InputError
from ttfit.files import inert
from ttfit.model.domain import find_name
from ttfit.model.file import load
from ttfit.model.model import Model
from ttfit.sources.cells import as_cell
from ttfit.sources.table import Table
from ttfit.tensor.threads import chunks

ADDED = ("prediction", "std", "outside")


def predict(model_file: Path, table_file: Path, sheet: str | None, decimal: str | None) -> None:
    model = load(model_file)
    table = Table(table_file, model.axes.names, sheet, decimal)
    positions = _positions(model, table)
    columns = {
        name: table.texts(k) if axis.categorical else table.numbers(k)
        for name, axis, k in zip(model.axes.names, model.axes, positions)
    }
    coordinates = model.axes.encode(columns)
    complete = ~np.isnan(coordinates).any(axis=1)
    outside = np.logical_and(model.axes.outside(coordinates).any(axis=1), complete)
    results = np.full((2, len(coordinates)), np.nan)
    results[0, complete] = model.evaluate(coordinates[complete])
    if model.log_std is not None:
        results[1, complete] = model.error_bars(coordinates[complete])
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*(inert(f"{name} (input)" if name in ADDED else name) for name in table.names), *ADDED])
    numeric = {k: column for k, column in zip(positions, columns.values()) if column.dtype != object}
    for k in set(range(len(table.names))) - set(positions):
        with suppress(InputError):
            numeric |= {k: table.numbers(k)} if table.is_numeric(k) else {}
    for part in chunks(len(coordinates), 50_000):
        echoed = [
            _echoed(table.cells[part, k].tolist(), numeric[k][part] if k in numeric else None)
            for k in range(len(table.names))
        ]
        added = [[None if math.isnan(value) else value for value in row[part].tolist()] for row in results]
        writer.writerows(zip(*echoed, *added, outside[part].astype(int).tolist()))
    if missing := int((~complete).sum()):
        say(f"ttfit: {missing:,} rows lack an input, and have no prediction")
    if clipped := int(outside.sum()):
        say(f"ttfit: {clipped:,} rows lie outside the model's domain; they were clipped to it and flagged")
    if model.record.get("poor"):
        say("ttfit: this model is poor; it explained little of the values that it was fitted to")


def _positions(model: Model, table: Table) -> list[int]:
    """By name; without a header, by position if that is unambiguous."""
    if table.header is None and None in (find_name(name, table.names) for name in model.axes.names):
        if len(table.names) != len(model.axes):
            raise InputError(
                f"{table.path} has no header and {len(table.names)} columns;"
                f" the model takes {', '.join(model.axes.names)}"
            )
        return list(range(len(model.axes)))
    try:
        return [table.names.index(name) for name in model.axes.match(table.names)]
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from None


def _echoed(cells: list[str], numbers: np.ndarray | None) -> list[str]:
    """Plain numbers as they came; other numbers in plain form; text made safe for a spreadsheet."""
    if numbers is None:
        return [inert(cell.strip()) for cell in cells]
    with suppress(ValueError):
        if np.array_equal(np.array(cells, dtype=float), numbers):
            return cells
    return [as_cell(number) or inert(cell.strip()) for cell, number in zip(cells, numbers.tolist())]
