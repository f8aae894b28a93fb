"""Numbers as people write them in a table's cells."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MISSING = {"", "na", "n/a", "n.a.", "nan", "null", "none", "missing", "failed", "-", "--", "—", "–", "?", "."}

# For each decimal mark, a pattern for plain numbers: no thousands separators, units or other signs.
SIMPLE = {mark: rf"-?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d{{1,4}})?" for mark in ".,"}

_NUMBER = re.compile(
    r"(?P<sign>[-+−]?)\s*(?P<currency>[$€£]?)\s*(?P<digits>\d[\d.,]*(?:['’\s]\d{3}[\d.,]*)*|[.,]\d+)"
    r"(?:[eEdD](?P<exponent>[-+−]?\d+))?\s*(?P<suffix>[%$€£]?)"
)
_DURATION = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
# A label such as 1D1, a well on a plate. A Fortran number would have a point, or a sign after the letter.
_LABEL = re.compile(r"\d+[dD]\d+")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:\{mark}\d{{2,3}})*\{mark}\d{{3}}") for mark in ".,"}
_ONES = str.maketrans("23456789", "1" * 8)
_OTHER = {".": ",", ",": "."}


class Reading(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma; None where it cannot be."""

    point: float | None
    comma: float | None

    @property
    def numeric(self) -> bool:
        return self != (None, None)

    def using(self, marks: Iterable[str]) -> float | None:
        """The value, if reading the cell with each of these decimal marks gives exactly one."""
        choices = {self.point if mark == "." else self.comma for mark in marks} - {None}
        return choices.pop() if len(choices) == 1 else None


def read_cell(text: str) -> Reading:
    """Read a number with any thousands separators, currency sign or percent sign, or a duration h:mm:ss."""
    text = text.strip()
    if match := _DURATION.fullmatch(text):
        seconds = 3_600 * float(match[1]) + 60 * int(match[2]) + float(match[3].replace(",", "."))
        return Reading(seconds, seconds)
    if not (match := _NUMBER.fullmatch(text)) or _LABEL.fullmatch(text):
        return Reading(None, None)
    digits = re.sub(r"['’\s]", "", match["digits"])

    def value(mark: str) -> float | None:
        whole, _, fraction = digits.partition(mark)
        other = _OTHER[mark]
        if other in fraction or mark in fraction or (other in whole and not _GROUPED[other].fullmatch(whole)):
            return None
        plain = f"{match['sign']}{whole.replace(other, '')}.{fraction}e{match['exponent'] or 0}"
        return float(plain.replace("−", "-")) / (100 if match["suffix"] == "%" else 1)

    return Reading(value("."), value(","))


def digit_pattern(text: str) -> str:
    """The cell with 1 for each digit but 0. Many cells share a pattern, which shows the same decimal mark."""
    return text.translate(_ONES)


def is_missing(text: str) -> bool:
    """Whether the cell is empty, a word such as NA, infinite, or a spreadsheet's error such as #DIV/0!."""
    text = text.strip().casefold()
    return (
        text in MISSING
        or text.lstrip("+-") in ("inf", "infinity", "nan")
        or bool(re.fullmatch(r"#.+[!?]|#n/a", text))
    )


def marks_shown(readings: Iterable[Reading]) -> set[str]:
    """The decimal marks for which there is evidence: some cell is a number with that mark alone."""
    return {
        "." if point is not None else "," for point, comma in readings if (point is None) != (comma is None)
    }


def may_be_thousands(text: str) -> bool:
    """Whether the cell looks like 1.200, which is 1200 where the decimal mark is a comma."""
    return "." in text and None not in (reading := read_cell(text)) and reading.point != reading.comma
