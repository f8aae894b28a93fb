"""Input decks: filling in a program's templates in a new folder, and reading its outputs afterwards."""

import math
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.evaluation.returned import Failure, Several, of_point
from ttfit.files import read_bytes

SCRIPT_SUFFIXES = (".py", ".sh", ".r", ".jl", ".m", ".pl", ".exe")
# Fortran writes 1.0D+03, and drops the letter when the exponent has three digits.
_FORTRAN = re.compile(r"([+-]?\d*\.\d*|[+-]?\d+(?=[dD]))(?:[dD]([+-]?\d+)|([+-]\d{3}))")


def parse_number(text: str) -> float | None:
    """The number in Python's or Fortran's notation, or None."""
    if fortran := _FORTRAN.fullmatch(text):
        text = f"{fortran[1]}e{fortran[2] or fortran[3]}"
    try:
        return float(text)
    except ValueError:
        return None


@dataclass(frozen=True)
class Source:
    """Where one output is found, in `file` or else in standard output: by a `pattern`, or in a `column`."""

    pattern: str | None = None
    file: str | None = None
    column: str | int | None = None
    decimal: str = "."

    @classmethod
    def of(cls, name: str, given: Any) -> "Source":
        """The checked source of the output `name`, from the mapping that the user wrote."""
        if isinstance(given, Source):
            return given
        if not (isinstance(name, str) and name and isinstance(given, Mapping)):
            raise InputError(
                f"an output needs a name and a mapping such as {{pattern: ...}}, not {name!r}: {given!r:.60}"
            )
        known = [field.name for field in fields(cls)]
        for key in given.keys() - set(known):
            raise InputError(f"the output {name} has no key {key!r}; {suggestion(str(key), known)}")
        source = cls(**given)
        if (source.pattern is None) == (source.column is None) or (
            source.pattern is None and not source.file
        ):
            raise InputError(f"the output {name} needs either a pattern, or a file and a column")
        if source.decimal not in (".", ","):
            raise InputError(f"the decimal mark of {name} must be '.' or ',', not {source.decimal!r}")
        if source.file is not None:
            _require_inside(source.file, f"the file of {name}")
        try:
            if source.pattern is not None and re.compile(source.pattern).groups != 1:
                raise InputError(f"the pattern of {name} needs one pair of parentheses, around the number")
        except (re.error, TypeError) as error:
            raise InputError(f"the pattern of {name} is no regular expression: {error}") from None
        return source


class Reader:
    """The outputs of one run. Each file is read once, however many outputs come from it."""

    def __init__(self, sources: Mapping[str, Source], folder: Path, printed: bytes) -> None:
        self._sources, self._folder, self._printed = sources, folder, printed
        self._texts: dict[str | None, str] = {}
        self._tables: dict[tuple[str | None, str], Any] = {}

    def results(self) -> Any:
        """All outputs, with NaN for those that cannot be read. A single number is a plain value."""
        found, problems = {}, []
        for name, source in self._sources.items():
            try:
                found[name] = self._column(source) if source.pattern is None else self._last_match(source)
            except InputError as error:
                found[name] = math.nan
                problems.append(f"{name}: {error}")
        if len(problems) == len(self._sources):
            raise Failure("\n".join(problems))
        several = of_point(found, "the program")
        (arrays,) = several.rows
        if len(arrays) == 1 and (only := next(iter(arrays.values()))).ndim == 0:
            return [float(only)]
        for name, values in arrays.items():
            if values.ndim and not all(map(math.isfinite, values.tolist())):
                problems.append(f"{name}: some rows hold no finite number")
        return Several(several.rows, "\n".join(problems) or None)

    def _last_match(self, source: Source) -> float:
        if (file := source.file) not in self._texts:
            content = read_bytes(self._folder / file, limits.TABLE_BYTES) if file else self._printed
            self._texts[file] = content.decode(errors="replace")
        if not (matches := re.findall(str(source.pattern), self._texts[file], re.MULTILINE)):
            raise InputError(f"nothing in {file or 'the standard output'} matches {source.pattern}")
        number = parse_number(matches[-1].strip().replace(source.decimal, "."))
        if number is None or not math.isfinite(number):
            raise InputError(f"{matches[-1]!r:.60} is not a finite number")
        return number

    def _column(self, source: Source) -> Any:
        """An array, or a number if the table has one row."""
        from ttfit.tables.table import Table

        if (key := (source.file, source.decimal)) not in self._tables:
            wanted = [
                str(one.column)
                for one in self._sources.values()
                if one.file == source.file and not one.pattern
            ]
            self._tables[key] = Table(self._folder / str(source.file), wanted, decimal=source.decimal)
            self._tables[key].drop_remarks()
        table = self._tables[key]
        return table.numbers(table.column(str(source.column)), words_are_missing=True).squeeze()


def _require_inside(name: str, what: str) -> None:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"{what} must be a relative path without '..', not {name!r}")


def filled_names(folder: Path, templates: Sequence[str], names: Sequence[str]) -> set[str]:
    """The names that occur as {name} in the templates. This also checks the templates' number and size."""
    limits.whole_number("the number of templates", len(templates), 0, limits.TEMPLATES)
    found, placeholders = set(), _placeholders(names)
    for template in templates:
        _require_inside(template, "a template")
        found |= {
            match[1] for match in placeholders.finditer(read_bytes(folder / template, limits.TEMPLATE_BYTES))
        }
    return {name.decode() for name in found}


def _placeholders(names: Sequence[str]) -> re.Pattern[bytes]:
    return re.compile(rb"\{(%b)\}" % b"|".join(re.escape(name.encode()) for name in names))


def prepared(home: Path, runs: Path | None, templates: Sequence[str], texts: Mapping[str, str]) -> Path:
    """A new folder in `runs` with the templates of `home`, filled in. All their other bytes stay."""
    if runs:
        runs.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="ttfit-", dir=runs))
    placeholders = _placeholders(list(texts))
    values = {name.encode(): text.encode() for name, text in texts.items()}
    for template in templates:
        content = read_bytes(home / template, limits.TEMPLATE_BYTES)
        (folder / template).parent.mkdir(parents=True, exist_ok=True)
        (folder / template).write_bytes(placeholders.sub(lambda match: values[match[1]], content))
        (folder / template).chmod((home / template).stat().st_mode | 0o200)
    return folder


def relocated(arguments: Sequence[str], home: Path, folder: Path, results: Sequence[str]) -> list[str]:
    """The command's words for a run in `folder` instead of `home`.

    Programs and scripts are run from `home`. Other files that the command names are copied, except those in
    `results`: an old copy of one could be mistaken for this run's output.
    """
    words = list(arguments)
    for k, word in enumerate(arguments):
        name = word.partition("=")[2] if word.startswith("-") else word
        path = Path(name)
        if (
            not names_file(home, name)
            or path.is_absolute()
            or path in map(Path, results)
            or (k == 0 and "/" not in word)
        ):
            continue
        if ".." in path.parts or (
            not (folder / path).exists() and (k == 0 or path.suffix.lower() in SCRIPT_SUFFIXES)
        ):
            words[k] = word.removesuffix(name) + str(home / path)
        elif not (folder / path).exists():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(home / path, folder / path)
    return words


def names_file(folder: Path, text: str) -> bool:
    """Whether a word of a command is the name of a file. The system refuses to look up very long ones."""
    return len(text) < 1_000 and len(Path(text).name) < 200 and (folder / text).is_file()
