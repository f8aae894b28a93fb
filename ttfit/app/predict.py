"""`ttfit predict`: a table with a model's predictions added."""

import copy
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ttfit.app.ownership import model_file
from ttfit.app.progress import Progress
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

# Rows are predicted and formatted in blocks of about this many predictions.
BLOCK_PREDICTIONS = 16_384
# With very many outputs a block still has this many rows, since each block has a fixed cost.
LEAST_BLOCK_ROWS = 8


def predict(model_path: Path, table_path: Path, **reading: Any) -> None:
    """Print the table with the model's columns added. `reading` holds the options for reading the table."""
    with Progress("predict", quiet=sys.stdout.isatty()) as progress:
        model = load_any(model_file(model_path))
        progress.doing(f"reading {table_path.name}")
        table = _table(model, table_path, reading)
        incomplete, outside = _write(model, table, progress)
    if incomplete:
        say(f"ttfit: {incomplete:,} rows lack an input, and have no prediction")
    if outside:
        say(
            f"ttfit: {outside:,} rows are flagged as outside. They lie beyond the model's ranges, to which"
            " they were clipped, or in a region where the model has no data"
        )
    if model.record.get("poor"):
        say("ttfit: this model is poor; it explained little of the values that it was fitted to")


def _table(model: Model | Outputs, path: Path, reading: dict[str, Any]) -> Table:
    """The file to which the model was fitted is by default read with the options of that fit."""
    options, fitted = {key: value for key, value in reading.items() if value}, model.record.get("read_with")
    if fitted and path.is_file() and fitted["hash"] == content_hash(path).hex():
        options = fitted["options"] | options
    table = Table(path, [*model.axes.names, str(model.record.get("target", ""))], **options)
    for note in table.notes:
        say(f"ttfit: {note}")
    return table


def _write(model: Model | Outputs, table: Table, progress: Progress) -> tuple[int, int]:
    """Print the CSV, and return how many rows lack an input and how many are outside."""
    prefixes = [f"{label} " for label in model.layout.labels] if isinstance(model, Outputs) else [""]
    added = [*(prefix + word for prefix in prefixes for word in ("prediction", "std")), "outside"]
    positions = _positions(model, table)
    inputs = _inputs(model, table, positions)
    coordinates = model.axes.wrapped(np.column_stack([column for column, _ in inputs]))
    numbers = {k: values for k, (_, values) in zip(positions, inputs) if values is not None}
    for k in set(range(len(table.names))) - set(positions):
        with suppress(InputError):
            numbers |= {k: table.numbers(k)} if table.is_numeric(k) else {}
    complete = np.isnan(coordinates).sum(axis=1) == 0
    outside = np.zeros(len(coordinates), dtype=bool)

    def lines(block: slice) -> bytes:
        known = complete[block]
        points, results = coordinates[block][known], np.full((len(known), len(added)), np.nan)
        values, outside[block][known] = model.evaluate(points), model.unsupported(points)
        if isinstance(model, Model) and "states" in model.record:  # a policy or a value function
            values, outside[block][known] = as_solved(model, points, values)
        results[known, 0:-1:2] = values.reshape(len(points), len(prefixes))
        if isinstance(model, Outputs) or model.log_std is not None:
            results[known, 1:-1:2] = model.error_bars(points).reshape(len(points), len(prefixes))
        results[:, -1] = outside[block]
        echoed = [
            _echoed(column[block], numbers[k][block] if k in numbers else None)
            for k, column in enumerate(table.columns)
        ]
        return joined_lines([*echoed, Column.of_numbers(results)])

    taken = set(added)
    write_csv(
        sys.stdout, [*(f"{name} (input)" if name in taken else name for name in table.names), *added], []
    )
    sys.stdout.flush()
    blocks = chunks(len(coordinates), max(BLOCK_PREDICTIONS // len(prefixes), LEAST_BLOCK_ROWS))
    for batch in chunks(len(blocks), 2 * MOST_PIECES):
        progress.doing(f"row {blocks[batch.start].start + 1:,} of {len(coordinates):,}")
        sys.stdout.buffer.writelines(parallel_map(lines, blocks[batch]))
    return int((~complete).sum()), int(outside.sum())


def _inputs(model: Model | Outputs, table: Table, positions: list[int]) -> list[tuple[Array, Array | None]]:
    """For each axis, its coordinates, and the numbers in its column if that is numeric."""

    def read(source: Table) -> list[tuple[Array, Array | None]]:
        pairs = zip(model.axes, model.axes.names, positions)
        return parallel_map(lambda pair: _input(source, *pair), pairs, len(source.columns[0]) > 10_000)

    try:
        return read(table)
    except InputError:
        # The fit skipped rows without a target, such as totals, so unreadable cells in them are no error.
        if (target := find_name(str(model.record.get("target")), table.names)) is None:
            raise
        measured, part = np.isfinite(target_values(table, target)), copy.copy(table)
        if not measured.any():
            raise
        part.keep(measured)
        coordinates = np.full((len(positions), len(measured)), np.nan)
        coordinates[:, measured] = [column for column, _ in read(part)]
        say(f"ttfit: rows without {table.names[target]} are skipped, because some have unreadable inputs")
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
    """The column of each axis: by name, or without a header by position if that is unambiguous."""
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
    """An input column for the output: numbers with a decimal point, and text made safe for a spreadsheet."""
    if numbers is not None:
        with suppress(ValueError):
            if np.array_equal(column.floats(), numbers):
                return column
        missing = np.isnan(numbers)
        return Column.of_numbers(numbers).replaced(missing, _echoed(column[missing], None))
    return Column.of_texts(*column.distinct())
