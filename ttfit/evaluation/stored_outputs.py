"""The store's table of several outputs, which holds each number or array in the .npy format."""

import io
import sqlite3
from functools import lru_cache
from typing import Any

import numpy as np

from ttfit.model.layout import Results
from ttfit.tensor.linalg import Array


def to_npy(array: Array) -> bytes:
    """The array as the content of a .npy file."""
    np.save(stream := io.BytesIO(), array, allow_pickle=False)
    return stream.getvalue()


def _from_npy(content: bytes) -> Array:
    """Like np.load, but much faster, because each distinct header is parsed only once."""
    start = content.index(b"\n", 10) + 1
    shape, dtype = _npy_header(content[:start])
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


@lru_cache
def _npy_header(header: bytes) -> tuple[tuple[int, ...], np.dtype]:
    np.lib.format.read_magic(stream := io.BytesIO(header))
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return shape, dtype


def read_outputs(
    database: sqlite3.Connection, after: int = 0, simulator: int | None = None
) -> dict[int, tuple[bytes, Results]]:
    """The point and the outputs of each attempt that has several, by its id."""
    found: dict[int, Any] = {}
    if (
        database.execute("PRAGMA user_version").fetchone()[0] == 1
    ):  # it is only being read, so was not migrated
        return found
    for number, point, name, content in database.execute(
        "SELECT id, point, name, content FROM outputs CROSS JOIN evaluations ON id = evaluation"
        " WHERE evaluation > ? AND simulator = coalesce(?, simulator) ORDER BY evaluation, outputs.rowid",
        [after, simulator],
    ):
        try:
            found.setdefault(number, (point, {}))[1][name] = _from_npy(content)
        except ValueError as error:
            raise sqlite3.DatabaseError(f"the output {name} of row {number} cannot be read") from error
    return found
