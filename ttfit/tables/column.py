"""A column of text cells. It is an Arrow array, so that a million cells cost little time and memory."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ttfit.files import csv_cell
from ttfit.tensor.linalg import Array

TEXT = pa.large_string()


class Column:
    def __init__(self, cells: pa.Array | list[str]) -> None:
        self.cells = _texts_to_arrow(cells) if isinstance(cells, list) else cells

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: Array | slice) -> "Column":
        """The cells that a slice, an array of row numbers or a mask selects."""
        if isinstance(rows, slice):
            return Column(self.cells[rows])
        if rows.dtype == bool and rows.all():
            return self
        return Column(self.cells.take(_to_arrow(np.flatnonzero(rows) if rows.dtype == bool else rows)))

    def __add__(self, other: "Column") -> "Column":
        return Column(pa.concat_arrays([self.cells, other.cells]))

    def tolist(self) -> list[str]:
        return self.cells.to_pylist()

    @classmethod
    def stripped(cls, cells: pa.ChunkedArray) -> "Column":
        return cls(pc.utf8_trim_whitespace(cells).combine_chunks())

    def sample(self, count: int) -> "Column":
        """About `count` cells, evenly spaced over the column."""
        return self[np.arange(0, len(self), max(len(self) // count, 1))]

    def filled(self) -> Array:
        return _to_numpy(pc.binary_length(self.cells)) > 0

    def starts_with(self, text: str) -> Array:
        return _to_numpy(pc.starts_with(self.cells, text))

    def matches(self, pattern: str) -> Array:
        """Which cells match as a whole, in the syntax of RE2."""
        return _to_numpy(pc.match_substring_regex(self.cells, f"^(?:{pattern})$"))

    def distinct(self) -> tuple[list[str], Array]:
        """The distinct cells in order of appearance, and for each row the index of its cell."""
        encoded = self.cells.dictionary_encode()
        return encoded.dictionary.to_pylist(), _to_numpy(encoded.indices)

    def floats(self, mark: str = ".") -> Array:
        """The cells as plain numbers with this decimal mark; a ValueError if one is not."""
        cells = self.cells if mark == "." else pc.replace_substring(self.cells, mark, ".")
        return _to_numpy(cells.cast(pa.float64()))

    def replaced(self, rows: Array, others: "Column") -> "Column":
        """The column with `others` in the rows that a mask marks."""
        order = np.arange(len(self))
        order[rows] = len(self) + np.arange(len(others))
        return (self + others)[order]

    @classmethod
    def of_numbers(cls, values: Array, point_zero: bool = False) -> "Column":
        """The shortest text that reads back as each number; empty for NaN. `point_zero` writes 1 as 1.0.

        For a matrix (m, n), each cell holds a whole row, with commas between the numbers.
        """
        flat = np.ascontiguousarray(values, dtype=float).ravel()
        known = np.packbits(~np.isnan(flat), bitorder="little")
        numbers = pa.Array.from_buffers(pa.float64(), len(flat), [pa.py_buffer(known), pa.py_buffer(flat)])
        column = cls(
            pc.coalesce(numbers.cast(TEXT), _text("")) if np.isnan(flat).any() else numbers.cast(TEXT)
        )
        if point_zero and (whole := flat == np.floor(flat)).any():
            texts, positions = column[whole].distinct()
            completed = [text + ".0" if text[-1].isdigit() and "e" not in text else text for text in texts]
            column = column.replaced(whole, cls(completed)[positions])
        if values.ndim == 1 or values.shape[1] == 1:
            return column
        return cls(_joined(column.cells, np.arange(len(values) + 1) * values.shape[1], ","))

    @classmethod
    def of_texts(cls, texts: Sequence[str], positions: Array) -> "Column":
        """The texts at these positions as CSV cells: quoted where needed, and safe for a spreadsheet."""
        return cls([csv_cell(text) for text in texts])[positions]


def joined_lines(columns: list[Column]) -> bytes:
    """A line for each row, with commas between its cells."""
    lines = pc.binary_join_element_wise(*(column.cells for column in columns), _text(","))
    return _joined(lines, np.array([0, len(lines)]), "\n")[0].as_buffer().to_pybytes() + b"\n"


def _joined(cells: pa.Array, offsets: Array, separator: str) -> pa.Array:
    """The cells between each offset and the next, as one text."""
    return pc.binary_join(pa.LargeListArray.from_arrays(_to_arrow(offsets), cells), _text(separator))


# Arrow's own conversions import pandas wherever it is installed, which takes longer than a small fit.
def _to_numpy(array: pa.Array) -> Array:
    if array.type == pa.bool_():
        return _to_numpy(array.cast(pa.uint8())).astype(bool)
    return np.from_dlpack(array) if len(array) else np.empty(0, str(array.type))


def _to_arrow(rows: Array) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows.astype(np.int64))])


def _texts_to_arrow(texts: list[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.Array.from_buffers(
        TEXT, len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def _text(text: str) -> pa.Scalar:
    return _texts_to_arrow([text])[0]
