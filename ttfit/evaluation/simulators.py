"""The kinds of function that users bring: a Python callable, a Python file or module, and a program.

Each has `run(points)`, which returns a number for each point or `Several`, or raises. Worker processes import
this module, so it imports nothing heavy. Points come as an array for a vectorised function, else as lists.
"""

import csv
import errno
import importlib
import importlib.util
import io
import math
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ttfit import limits
from ttfit.errors import InputError, suggestion
from ttfit.evaluation import deck
from ttfit.evaluation.deck import parse_number
from ttfit.evaluation.returned import Failure, Several, of_point, of_points

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_OUTPUT_TAIL = 2**16
_START_ADVICE: dict[int | None, str] = {
    errno.EACCES: ". Make it executable with chmod +x, or begin the command with its interpreter",
    errno.ENOEXEC: ". Give the script a #! line, or begin the command with its interpreter",
}


@dataclass(frozen=True)
class PythonFunction:
    function: Callable[..., Any]
    vectorized: bool = True
    names: Sequence[str] | None = None  # set if the axes have names

    def __str__(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        """Use cloudpickle, so that lambdas and closures can be sent to other processes."""
        import cloudpickle

        try:
            return _unpickled, (cloudpickle.dumps(self.function), self.vectorized, self.names)
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{self} cannot be sent to another process ({error}); leave out workers and timeout,"
                " or create that object inside the function"
            ) from error

    def run(self, points: Any) -> Any:
        import numpy as np

        if self.vectorized:
            return of_points(
                self.function(points), len(points), f"{self}, given points of shape {points.shape},"
            )
        (point,) = points
        if self.names is not None:
            value = self.function(**dict(zip(self.names, point)))
        else:
            value = self.function(np.array(point, dtype=_vector_type(point)))
        # A power of a negative number, or a word such as "diverged", is this point's failure.
        if isinstance(value, complex | str) and parse_number(str(value)) is None:
            raise Failure(f"{self} must return a real number, not {value!r:.80}")
        return of_point(value, f"{self}, given one point,")


def _vector_type(point: Sequence[Any]) -> type:
    """The dtype for one point. Mixed numbers become floats, since NumPy's functions refuse objects."""
    kinds = set(map(type, point))
    return object if str in kinds else int if kinds == {int} else float


def _unpickled(function: bytes, vectorized: bool, names: Sequence[str] | None) -> PythonFunction:
    return PythonFunction(pickle.loads(function), vectorized, names)


@dataclass(frozen=True)
class PythonSource:
    """`file.py:name` or `package.module:name`, imported in the process that evaluates it."""

    target: str
    folder: Path
    vectorized: bool = True
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not self.module or not self.target.rpartition(":")[2].isidentifier():
            raise InputError(f"write python as file.py:name or package.module:name, not {self.target!r}")
        if self.file and not self.file.is_file():
            raise InputError(f"{self.file}: no such file")

    def __str__(self) -> str:
        return self.target

    @property
    def module(self) -> str:
        return self.target.rpartition(":")[0]

    @property
    def file(self) -> Path | None:
        return self.folder / self.module if self.module.endswith(".py") else None

    def function(self) -> Callable[..., Any]:
        """The imported function. Importing it also makes `folder` the working directory."""
        return _imported(self)

    def prepare(self) -> None:
        _imported(self)

    def run(self, points: Any) -> Any:
        return PythonFunction(_imported(self), self.vectorized, self.names).run(points)


@cache
def _imported(source: PythonSource) -> Callable[..., Any]:
    os.chdir(source.folder)
    sys.path.insert(0, str(source.file.parent if source.file else source.folder))
    # Python reuses bytecode if the source's size and time in seconds match, which a quick edit may keep.
    sys.dont_write_bytecode = True
    try:
        if source.file:
            spec = importlib.util.spec_from_file_location(source.file.stem, source.file)
            assert spec is not None and spec.loader is not None
            module = sys.modules.setdefault(source.file.stem, importlib.util.module_from_spec(spec))
            if module.__spec__ is not spec:
                module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(source.module)
    except Exception as error:
        raise InputError(f"importing {source.module} failed: {type(error).__name__}: {error}") from error
    name = source.target.rpartition(":")[2]
    if not callable(function := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source.module} has no function {name!r}; {suggestion(name, known)}")
    return function


@dataclass(frozen=True)
class Command:
    """An external program, to be given to a solver in place of a Python function.

    The program runs without a shell, once for each point. Unless `outputs` is given, its result is the last
    non-empty line that it prints.

    Parameters
    ----------
    line : str or sequence of str
        The command line, or its words. Each ``{name}`` is replaced by the value of that axis. Write ``{{``
        and ``}}`` for braces.
    folder : path, optional
        The working directory, to which other paths are relative. The default is the current one.
    batch : int, optional
        Pass up to this many points to each run, as CSV with a header on standard input. The program must end
        its output with one line for each point. It cannot be combined with `templates` or `outputs`.
    names : sequence of str, optional
        The names of the axes. The solver sets them.
    templates : sequence of str, optional
        Input files in `folder`. Each evaluation gets copies in which ``{name}`` is filled in.
    outputs : mapping, optional
        For each output's name, where to find it: ``{"pattern": regex}`` for the one group of the last match
        in standard output, the same with ``"file"`` for a match in that file, or ``{"file": name, "column":
        name}`` for a column of a table. Add ``"decimal": ","`` for a decimal comma.
    runs : path, optional
        With templates or result files, each evaluation runs in a new folder in `runs`, which is kept if it
        fails. The default is the system's temporary folder.
    """

    line: str | Sequence[str]
    folder: Path = field(default_factory=Path.cwd)
    batch: int | None = None
    names: Sequence[str] = ()
    templates: Sequence[str] = ()
    outputs: Mapping[str, Any] = field(default_factory=dict)
    runs: Path | None = None
    vectorized = False

    def __post_init__(self) -> None:
        if self.batch not in (None, False, True):
            limits.whole_number("batch", self.batch, 1, limits.EVALUATIONS)
        if self.batch and (self.templates or self.outputs):
            raise InputError("a batch command takes neither templates nor outputs")
        limits.whole_number("the number of outputs", len(self.outputs), 0, limits.OUTPUTS)
        templates = [self.templates] if isinstance(self.templates, str | Path) else self.templates
        object.__setattr__(self, "templates", tuple(map(str, templates)))
        object.__setattr__(
            self, "outputs", {key: deck.Source.of(key, one) for key, one in self.outputs.items()}
        )

    def __str__(self) -> str:
        return self.line if isinstance(self.line, str) else shlex.join(self.line)

    @cached_property
    def words(self) -> list[str]:
        try:
            words = shlex.split(self.line) if isinstance(self.line, str) else list(self.line)
        except ValueError as error:
            raise InputError(f"the command cannot be split into words: {error}") from error
        if not words:
            raise InputError("the command is empty")
        return words

    def taking(self, names: Sequence[str]) -> "Command":
        """The command for axes with these names. Each placeholder must be a name, and each name be used."""
        used = [
            match[1] for word in self.words for match in _PLACEHOLDER.finditer(word) if match[1] is not None
        ]
        for name in used:
            if self.batch:
                raise InputError(
                    f"a batch command reads its points from standard input, so {{{name}}} has no value"
                )
            if name not in names:
                raise InputError(
                    f"no axis is named {name!r}; {suggestion(name, names)} (write {{{{ for a brace)"
                )
        used += deck.filled_names(Path(self.folder), self.templates, names)
        if not self.batch and (unused := [name for name in names if name not in used]):
            raise InputError(
                f"the command never receives {unused[0]!r}; add {{{unused[0]}}} to it"
                + " or to a template" * bool(self.templates)
            )
        runs = None if self.runs is None else Path(self.runs).resolve()
        return replace(self, names=tuple(names), folder=Path(self.folder).resolve(), runs=runs)

    def arguments(self, point: Sequence[Any]) -> list[str]:
        """The command's words with the point's values filled in."""
        texts = dict(zip(self.names, map(as_text, point)))
        return [
            _PLACEHOLDER.sub(lambda m: m[0][0] if m[1] is None else texts[m[1]], word) for word in self.words
        ]

    @property
    def own_folders(self) -> bool:
        """Whether each evaluation runs in a new folder."""
        return bool(self.templates or self.result_files)

    @property
    def result_files(self) -> list[str]:
        return [source.file for source in self.outputs.values() if source.file]

    def run(self, points: Sequence[Sequence[Any]]) -> Any:
        arguments = self.arguments(points[0])
        if not self.own_folders:
            return self._run_in(self.folder, arguments, points)
        texts = dict(zip(self.names, map(as_text, points[0])))
        folder = deck.prepared(self.folder, self.runs, self.templates, texts)
        # A worker adds this line to any failure, even to a timeout.
        print(f"its files are kept in {folder}", file=sys.stderr, flush=True)
        result = self._run_in(
            folder, deck.relocated(arguments, self.folder, folder, self.result_files), points
        )
        if result.error is None if isinstance(result, Several) else math.isfinite(result[0]):
            shutil.rmtree(folder, ignore_errors=True)
        return result

    def _run_in(self, folder: Path, arguments: list[str], points: Sequence[Sequence[Any]]) -> Any:
        table = io.StringIO()
        if self.batch:
            csv.writer(table, lineterminator="\n").writerows([self.names, *(map(as_text, p) for p in points)])
        # A file, unlike a pipe, needs no memory and is not held open by a child left in the background.
        with tempfile.TemporaryFile() as output:
            try:
                status = subprocess.run(arguments, cwd=folder, input=table.getvalue().encode(), stdout=output)
            except OSError as error:
                advice = _START_ADVICE.get(error.errno, "")
                raise Failure(f"{shlex.join(arguments)} could not start: {error.strerror}{advice}") from None
            tail = _OUTPUT_TAIL + 256 * len(points)
            output.seek(max(output.seek(0, os.SEEK_END) - (limits.TABLE_BYTES if self.outputs else tail), 0))
            content = output.read()
        lines = [
            line.strip() for line in content[-tail:].decode(errors="replace").splitlines() if line.strip()
        ]
        printed = "\n".join(lines[-5:])[-500:]
        if status.returncode:
            raise Failure(f"{shlex.join(arguments)} ended with status {status.returncode}\n{printed}".strip())
        if self.outputs:
            return deck.Reader(self.outputs, folder, content).results()
        values = [parse_number(line) for line in lines[-len(points) - bool(self.batch) :]]
        if self.batch and len(values) > len(points) and values.pop(0) is not None:
            raise Failure(
                f"{shlex.join(arguments)} printed more numbers than the {len(points)} points it was given"
            )
        if len(values) < len(points) or None in values:
            raise Failure(
                f"{shlex.join(arguments)} did not end its output with one number for each point:\n{printed}"
            )
        return [value for value in values if value is not None]


Simulator = PythonFunction | PythonSource | Command


def as_text(value: Any) -> str:
    """A category as it is, or a number in full precision. A whole number has no ".0", so int() reads it."""
    return value if isinstance(value, str) else repr(float(value)).removesuffix(".0")
