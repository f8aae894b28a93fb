"""`ttfit predict`: a table with a model's predictions added."""

import copy
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ttfit.app.terminal import say
from ttfit.bellman.feedback import as_solved
from ttfit.errors import InputError
from ttfit.evaluation.identity import content_hash
from ttfit.files import write_csv
from ttfit.model.axis import Axis
from ttfit.model.domain import Domain
from ttfit.model.file import load_any
from ttfit.model.model import Model
from ttfit.model.names import find_name
from ttfit.model.outputs import Outputs
from ttfit.tables.column import Column, joined_lines
from ttfit.tables.table import Table, target_values
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import MOST_PIECES, chunks, parallel_map

# Rows are written in parts of about so many predictions.
PART = 16_384


def predict(model_file: Path, table_file: Path, **given: Any) -> None:
    """`given` are the options for reading the table. The one that was fitted is read as it was then."""
    model = load_any(model_file)
    prefixes = [f"{label} " for label in model.layout.labels] if isinstance(model, Outputs) else [""]
    added = [*(prefix + word for prefix in prefixes for word in ("prediction", "std")), "outside"]
    options, fitted = {key: value for key, value in given.items() if value}, model.record.get("read_with")
    if fitted and table_file.is_file() and fitted["hash"] == content_hash(table_file).hex():
        options = fitted["options"] | options
    table = Table(table_file, [*model.axes.names, str(model.record.get("target", ""))], **options)
    for note in table.notes:
        say(f"ttfit: {note}")
    positions = _positions(model, table)
    inputs = _inputs(model, table, positions)
    coordinates = model.axes.wrapped(np.column_stack([column for column, _ in inputs]))
    numbers = {k: values for k, (_, values) in zip(positions, inputs) if values is not None}
    for k in set(range(len(table.names))) - set(positions):
        with suppress(InputError):
            numbers |= {k: table.numbers(k)} if table.is_numeric(k) else {}
    complete, outside = np.zeros((2, len(coordinates)), dtype=bool)

    def lines(part: slice) -> bytes:
        complete[part] = whole = ~np.isnan(coordinates[part]).any(axis=1)
        points, results = (
            coordinates[part][whole],
            np.full((2 * len(prefixes), part.stop - part.start), np.nan),
        )
        outside[part][whole] = model.unsupported(points)
        results[::2, whole] = model.evaluate(points).T
        if isinstance(model, Model) and "states" in model.record:
            results[0, whole], outside[part][whole] = as_solved(model, points, results[0, whole])
        if isinstance(model, Outputs) or model.log_std is not None:
            results[1::2, whole] = model.error_bars(points).T
        echoed = [
            _echoed(column[part], numbers[k][part] if k in numbers else None)
            for k, column in enumerate(table.columns)
        ]
        return joined_lines([*echoed, Column.of_numbers(np.vstack([results, outside[part]]).T)])

    write_csv(
        sys.stdout, [*(f"{name} (input)" if name in added else name for name in table.names), *added], []
    )
    sys.stdout.flush()
    parts = chunks(len(coordinates), max(PART // len(prefixes), 256))
    for batch in chunks(len(parts), 2 * MOST_PIECES):
        sys.stdout.buffer.writelines(parallel_map(lines, parts[batch]))
    if missing := int((~complete).sum()):
        say(f"ttfit: {missing:,} rows lack an input, and have no prediction")
    if flagged := int(outside.sum()):
        say(
            f"ttfit: {flagged:,} rows are flagged as outside. They lie beyond the model's domain, and were"
            " clipped to it, or where it has seen no values"
        )
    if model.record.get("poor"):
        say("ttfit: this model is poor; it explained little of the values that it was fitted to")


def _inputs(model: Model | Outputs, table: Table, positions: list[int]) -> list[tuple[Array, Array | None]]:
    """For each axis, its coordinates, and its column's numbers if it holds numbers."""

    def read(source: Table) -> list[tuple[Array, Array | None]]:
        pairs = zip(model.axes, model.axes.names, positions)
        return parallel_map(lambda pair: _input(source, *pair), pairs, len(source.columns[0]) > 10_000)

    try:
        return read(table)
    except InputError:
        # The fit passed over rows without a target, such as totals, so what they hold is no error here.
        if (target := find_name(str(model.record.get("target")), table.names)) is None:
            raise
        measured, part = np.isfinite(target_values(table, target)), copy.copy(table)
        if not measured.any():
            raise
        part.keep(measured)
        coordinates = np.full((len(positions), len(measured)), np.nan)
        coordinates[:, measured] = [column for column, _ in read(part)]
        say(f"ttfit: rows without {table.names[target]} are skipped, as some cannot be read as inputs")
        return [(column, None) for column in coordinates]


def _input(table: Table, axis: Axis, name: str, k: int) -> tuple[Array, Array | None]:
    numbers = None
    if axis.categorical:
        column = table.texts(k)
    elif table.columns[k].matches("(?i)true|false|").all():  # a data frame's booleans are fitted as 0 and 1
        column = np.where(table.columns[k].filled(), table.columns[k].matches("(?i)true"), np.nan)
    else:
        column = numbers = table.numbers(k)
    return Domain({name: axis}).encode({name: column})[:, 0], numbers


def _positions(model: Model | Outputs, table: Table) -> list[int]:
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


def _echoed(column: Column, numbers: Array | None) -> Column:
    """Plain numbers as they came; other numbers in plain form; text quoted, and safe for a spreadsheet."""
    if numbers is not None:
        with suppress(ValueError):
            if np.array_equal(column.floats(), numbers):
                return column
        missing = np.isnan(numbers)
        return Column.of_numbers(numbers).replaced(missing, _echoed(column[missing], None))
    return Column.of_texts(*column.distinct())
