"""A cheap fingerprint of a simulator. It detects edits to its files; `recheck.py` finds other changes."""

import ast
import hashlib
import importlib.machinery
import inspect
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ttfit.evaluation.deck import names_file
from ttfit.evaluation.simulators import Command, PythonFunction, PythonSource, Simulator

# Starts the fingerprint of a plain callable. Stores of release 0.2.0 have fingerprints without it, which
# cannot be recomputed, so `Store.ledgers` matches those by name and axes.
CALLABLE = "callable:"


def fingerprint(
    simulator: Simulator, names: Sequence[str], version: object, hashes: Mapping[Path, bytes]
) -> str:
    """A hash of all that identifies the simulator. `hashes` has the content hash of its `simulator_files`."""
    digest = hashlib.sha256(repr((list(names), None if version is None else str(version))).encode())
    if isinstance(simulator, PythonFunction):
        digest.update(repr((str(simulator), _definition(simulator.function))).encode())
        return CALLABLE + digest.hexdigest()
    digest.update((repr(simulator.words) if isinstance(simulator, Command) else simulator.target).encode())
    if isinstance(simulator, Command) and simulator.outputs:
        digest.update(repr(simulator.outputs).encode())
    for file in simulator_files(simulator):
        digest.update(hashes.get(file, b""))
    return digest.hexdigest()


def simulator_files(simulator: Simulator) -> list[Path]:
    """The files whose content decides the simulator's values, as far as they can be found."""
    if isinstance(simulator, PythonFunction):
        return []
    return list(_command_files(simulator) if isinstance(simulator, Command) else _source_files(simulator))


def content_hash(file: Path) -> bytes:
    """The file's SHA-256; empty if it cannot be read, like a program with only execute permission."""
    try:
        with open(file, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    except OSError:
        return b""


def _definition(function: Callable[..., Any]) -> str:
    """The text of a `def`, without comments. Empty for a lambda, whose source is its whole line."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError, ValueError):
        return ""
    return "" if getattr(function, "__name__", "") == "<lambda>" else ast.unparse(tree)


def _source_files(source: PythonSource) -> Iterator[Path]:
    if source.file:
        return _with_imports([source.file], [source.file.parent])
    return _module_files(source.module, source.folder)


def _module_files(module: str, folder: Path) -> Iterator[Path]:
    """A module's file, wherever it is installed, and what it imports from its package or from `folder`."""
    for root in (folder, *map(Path, sys.path)):
        if files := _resolve(module, root):
            return _with_imports(
                files, [folder, root], within=None if root == folder else module.split(".")[0]
            )
    return iter(())


def _command_files(command: Command) -> Iterator[Path]:
    words = command.words
    yield from (command.folder / template for template in command.templates)
    if "/" not in words[0] and (program := shutil.which(words[0])):
        yield Path(program)
    for before, word in zip(["", *words], words):
        if before == "-m" and all(map(str.isidentifier, word.split("."))):
            yield from _module_files(f"{word}.__main__", command.folder)
        # A file may be a word, the value of --option=, or part of a line for a shell.
        for text in dict.fromkeys([word, word.partition("=")[2], *word.split()]):
            if names_file(command.folder, text) and text not in command.result_files:
                file = command.folder / text
                yield from _with_imports([file], [file.parent])


def _resolve(module: str, root: Path) -> list[Path]:
    """The files under `root` that importing a dotted name would run."""
    files, path = [], [str(root)]
    for part in filter(None, module.split(".")):
        spec = importlib.machinery.PathFinder.find_spec(part, path)
        if spec is None:
            break
        files += [Path(spec.origin)] if spec.origin else []
        path = [str(Path(path[0]) / part)]
    return files


def _with_imports(files: list[Path], roots: list[Path], within: str | None = None) -> Iterator[Path]:
    """The files, and those under `roots` that they import, even inside a function."""
    seen = dict.fromkeys(files)
    pending = list(files)
    while pending:
        yield (file := pending.pop())
        try:
            tree = ast.parse(file.read_bytes() if file.suffix == ".py" else "")
        except (SyntaxError, ValueError):
            continue  # the first evaluation reports the error
        for node in ast.walk(tree):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                name = f"{package}.{alias.name}".strip(".")
                places = roots if within in (None, name.split(".")[0]) else roots[:1]
                for root in file.resolve().parents[level - 1 : level] if level else places:
                    new = [found for found in _resolve(name, root) if found not in seen]
                    seen.update(dict.fromkeys(new))
                    pending += new
