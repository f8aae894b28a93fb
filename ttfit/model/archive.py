"""The container of a model file: an .npz of arrays, with metadata as JSON in the entry `meta`.

Models describe their own contents when they are saved, and `file.py` rebuilds them.
"""

from pathlib import Path
from typing import Any

import numpy as np

from ttfit.files import replacing, strict_json

FORMAT = "ttfit-model"
VERSION = 2


def write_archive(path: str | Path, fields: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write the file atomically."""
    meta = {"format": FORMAT, "version": VERSION, **fields}
    with replacing(path, binary=True) as stream:
        np.savez(stream, meta=np.array(strict_json(meta).encode()), allow_pickle=False, **arrays)
