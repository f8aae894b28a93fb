"""Text for the terminal: users' text made harmless, and tables whose columns line up."""

import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ttfit.model.domain import Domain

GAP = "  "
# A column of text is not wrapped to fewer characters than this.
NARROWEST_TEXT = 16


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a user's file cannot steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    """Print a message on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def text_width(text: str) -> int:
    """How many columns the text takes up: two for a Chinese character, and none for a combining accent."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrapped(text: str, width: int) -> list[str]:
    """The text as lines of at most `width` columns, broken at spaces where possible."""
    lines = []
    for line in text.split("\n"):
        while text_width(line) > width:
            end = next(k for k in range(len(line)) if text_width(line[: k + 1]) > width)
            space = line.rfind(" ", width // 3, end + 1)
            end = space if space > 0 else max(end, 1)
            lines.append(line[:end])
            line = line[end:].lstrip(" ")
        lines.append(line)
    return lines


def cell(value: Any, digits: int = 4, spread: float = 0.0) -> str:
    """A number to so many significant digits, a category as it is, or a dash for an unknown value.

    A number that is much larger than `spread` gets more digits, so that differences of that size show.
    """
    if isinstance(value, str):
        return value or "(empty)"
    if value is None or math.isnan(value):
        return "–"
    if 0 < spread < abs(value) < math.inf:
        digits = max(digits, math.ceil(min(math.log10(abs(value) / spread), 12)) + 2)
    if 1 <= abs(value) < 1e7:  # 123456 is easier to read than 1.235e+05
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value:.{digits}g}"


def point_cells(axes: "Domain", point: Mapping[str, Any]) -> list[str]:
    """The coordinates of a point, each with enough digits to place it on its axis."""
    return [
        cell(point[name], 5, 0.0 if axis.categorical else axis.bounds[1] - axis.bounds[0])
        for name, axis in zip(axes.names, axes)
    ]


def paragraph(text: str) -> str:
    """The text, wrapped if it goes to a terminal."""
    return "\n".join(wrapped(printable(text), _room()))


def _room() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def facts(rows: Mapping[str, object]) -> str:
    """Names and their values, in two columns."""
    return table([[name, str(value)] for name, value in rows.items()], "<<")


def table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """The rows in aligned columns. `alignments` has < for each column of text and > for each of numbers.

    In a terminal that is too narrow, text is wrapped, and columns that still do not fit continue in a second
    table. Output to a file or a pipe keeps each row on one line.
    """
    cells = [[printable(text).replace("\t", " ") for text in row] for row in rows]
    widths = [max(map(text_width, "\n".join(column).split("\n"))) for column in zip(*cells)]
    room = _room()
    texts = [k for k, alignment in enumerate(alignments) if alignment == "<"]

    def needed(columns: Sequence[int]) -> int:
        return sum(widths[k] + len(GAP) for k in columns) - len(GAP)

    while needed(range(len(widths))) > room and texts:
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= NARROWEST_TEXT:
            break
        widths[widest] -= 1

    blocks = [[0]]  # each repeats the first column, which names the rows
    for k in range(1, len(widths)):
        if len(blocks[-1]) > 1 and needed([*blocks[-1], k]) > room:
            blocks.append([0])
        blocks[-1].append(k)

    def padded(text: str, k: int) -> str:
        padding = " " * (widths[k] - text_width(text))
        return text + padding if alignments[k] == "<" else padding + text

    return "\n\n".join(
        "\n".join(
            GAP.join(map(padded, parts, block)).rstrip()
            for row in cells
            for parts in zip_longest(*(wrapped(row[k], widths[k]) for k in block), fillvalue="")
        )
        for block in blocks
    )
