"""Reading users' files within a size limit, and writing files atomically and safely for spreadsheets."""

import csv
import io
import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ttfit.errors import InputError, TTFitError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# The encodings that are detected. A table has too few words to tell other code pages apart. The last resort,
# Latin-1, maps each byte to its own letter, so different labels stay different whatever the true encoding.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "latin-1")


@contextmanager
def replacing(path: str | Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A stream whose content takes the place of `path` once it is complete."""
    path = Path(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "wb") if binary else open(draft, "w", encoding="utf-8", newline="") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise TTFitError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


def write_text(path: str | Path, text: str) -> None:
    """Replace the file with this text, in one step."""
    with replacing(path) as stream:
        stream.write(text)


def read_text(path: Path, most_bytes: int, encoding: str | None = None) -> tuple[str, str]:
    """The text of a user's file, and its encoding: the one given, or else the likeliest of `ENCODINGS`."""
    import chardet

    content = read_bytes(path, most_bytes)
    detection = {
        "include_encodings": ENCODINGS,
        "no_match_encoding": "latin-1",
        # The first non-ASCII byte may come late. If there is none, the beginning of the file is enough.
        "max_bytes": 2**16 if content.isascii() else len(content) + 1,
    }
    encoding = encoding or chardet.detect(content, **detection)["encoding"]  # type: ignore[arg-type]
    if encoding is None:
        raise InputError(f"{path} is not a text file")
    try:
        text = content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding; try one such as utf-8 or cp1250") from None
    except UnicodeError as error:
        raise InputError(f"{path} cannot be read as {encoding}: {error}") from None
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    return text, encoding


def read_bytes(path: Path, most_bytes: int) -> bytes:
    """The content of a user's file, or an InputError if it is unreadable or larger than `most_bytes`."""
    try:
        with open(path, "rb") as stream:
            # The size of a pipe or a device is not known until it has been read.
            too_large = os.fstat(stream.fileno()).st_size > most_bytes
            content = b"" if too_large else stream.read(None if path.is_file() else most_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if too_large or len(content) > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes:,} bytes")
    return content


def inert(cell: Any) -> Any:
    """The cell, with an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or not cell.startswith(FORMULA_STARTS):
        return cell
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return "'" + cell
    return cell


def write_csv(stream: IO[str], header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV in which no text can run as a formula."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)


def csv_cell(text: str) -> str:
    """The text as `write_csv` puts it between two commas."""
    write_csv(line := io.StringIO(), [text, ""], [])
    return line.getvalue().removesuffix(",\n")


def strict_json(content: Any) -> str:
    """JSON in which numbers that are not finite become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(value) for key, value in item.items()}
        if isinstance(item, list | tuple):
            return [finite(value) for value in item]
        if hasattr(item, "tolist"):
            return finite(item.tolist())
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(content), indent=2, allow_nan=False) + "\n"
