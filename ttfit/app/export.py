"""`ttfit export`: every attempt in the evaluation store, as CSV."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ttfit.app.progress import Progress
from ttfit.evaluation.store import STORE_NAME, Store
from ttfit.files import write_csv
from ttfit.model.layout import Layout
from ttfit.tables.column import Column, joined_lines
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks, parallel_map

# Rows are formatted in blocks of about this many numbers, and read a few blocks at a time. The store is not
# locked in between, so a slow reader of the CSV does not hold up a running job.
BLOCK_NUMBERS = 2**16
BLOCKS_AT_ONCE = 4


def export(path: Path) -> None:
    """Print the simulator's number, the point, the value or outputs, the duration and any error."""
    store = Store(path / STORE_NAME if path.is_dir() else path, create=False)
    with closing(store), Progress("export", quiet=sys.stdout.isatty()) as progress:
        last, outputs = store.outputs()
        axes, labels = store.axes(), store.labels()
        layout = Layout.of(list(outputs.values())) if outputs else Layout()
        # Simulators in one store may have different axes. Each name gets one column.
        names = list(dict.fromkeys(name for listed in axes.values() for name, _ in listed))
        header = ["simulator", *names, "value", *layout.labels, "seconds", "error"]
        write_csv(sys.stdout, header, [])
        sys.stdout.flush()

        def lines(rows: list[tuple[Any, ...]]) -> bytes:
            ids, simulators, points, values, seconds, errors = zip(*rows)
            numbers, results = np.array(simulators), np.array(values, dtype=float)
            if layout:
                several = list(map(outputs.get, ids))
                results[[found is not None for found in several]] = np.nan  # it is only their checksum
                results = np.column_stack([results, layout.matrix(several)])
            return joined_lines(
                [
                    _repeated(numbers),
                    *_coordinates(numbers, points, axes, names, labels),
                    Column.of_numbers(results, point_zero=True),
                    _repeated(np.array(seconds), point_zero=True),
                    _texts(errors),
                ]
            )

        after, size = 0, max(BLOCK_NUMBERS // len(header), 1)
        while rows := store.attempts(after, last, size * BLOCKS_AT_ONCE):
            sys.stdout.buffer.writelines(
                parallel_map(lines, [rows[part] for part in chunks(len(rows), size)])
            )
            after = rows[-1][0]
            progress.doing(f"row {after:,} of {last:,}")


def _coordinates(
    simulators: Array,
    points: Any,
    axes: dict[int, list[tuple[str, bool]]],
    names: list[str],
    labels: dict[float, str],
) -> list[Column]:
    """A column for each name, empty in the rows of simulators that have no such axis."""
    matrix, places = np.full((len(points), len(names)), np.nan), {name: k for k, name in enumerate(names)}
    categorical = np.zeros(matrix.shape, dtype=bool)
    starts = np.flatnonzero(np.diff(simulators, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(points)]):
        own_names, kinds = zip(*axes[simulators[start]])
        own = [places[name] for name in own_names]
        matrix[start:end, own] = np.frombuffer(b"".join(points[start:end]), "<f8").reshape(-1, len(own))
        categorical[start:end, own] = kinds
    if not categorical.any():
        return [Column.of_numbers(matrix, point_zero=True)]
    columns = []
    for numbers, coded in zip(matrix.T, categorical.T):
        column = Column.of_numbers(np.where(coded, np.nan, numbers), point_zero=True)
        if coded.any():
            codes, positions = np.unique(numbers[coded], return_inverse=True)
            texts = [labels.get(code, repr(code)) for code in codes.tolist()]
            column = column.replaced(coded, Column.of_texts(texts, positions))
        columns.append(column)
    return columns


def _repeated(numbers: Array, point_zero: bool = False) -> Column:
    """A column in which many rows have the same number, which is then formatted only once."""
    distinct, positions = np.unique(numbers, return_inverse=True)
    return Column.of_numbers(distinct, point_zero)[positions]


def _texts(texts: Any) -> Column:
    """A column of texts, empty for None."""
    places = {text: k for k, text in enumerate(dict.fromkeys(texts))}
    return Column.of_texts([text or "" for text in places], np.fromiter(map(places.get, texts), int))
