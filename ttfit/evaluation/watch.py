"""Watching files during a run: those that make up a simulator, and those that its evaluations write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ttfit.errors import TTFitError
from ttfit.evaluation.deck import SCRIPT_SUFFIXES
from ttfit.evaluation.identity import content_hash

# A file that is written during this many calls in a row, from the first on, is the program's own output.
OUTPUT_CALLS = 2
# Bounds on the search for scratch files, so that a large folder does not slow the run.
SCANNED_FILES = 5_000
SCANNED_DEPTH = 3
COMPARED_BYTES = 2**16

Stamp = tuple[int, int, int, int] | None


def _stamp(file: str | Path) -> Stamp:
    """A value that changes with every write, even one that restores the content and modification time."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class SimulatorFiles:
    """The simulator's own files. A result counts only if none of them was written while it was computed."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._stamps = {file: _stamp(file) for file in files}
        self.hashes = {file: content_hash(file) for file in files}
        self._maybe_outputs = {file for file in files if file.suffix.lower() not in SCRIPT_SUFFIXES}
        self._altered: list[Path] = []  # differ from the start, and are not yet known to be outputs
        self._spoiled_rounds = 0

    def _written(self) -> list[Path]:
        return [file for file, stamp in self._stamps.items() if _stamp(file) != stamp]

    def disturbed(self) -> Path | None:
        """A file that was written or that differs from the start of the run, if there is one."""
        return next(iter(self._written() + self._altered), None)

    def spoil_results(self) -> Path | None:
        """Called as results arrive: the file that makes them unusable, if there is one."""
        if (file := self.disturbed()) is None:
            self._maybe_outputs, self._spoiled_rounds = set(), 0
        return file

    def review(self) -> None:
        """Between calls: raise if the simulator was edited, and else accept its files as they are now."""
        written = self._written()
        self._maybe_outputs &= set(written)
        self._spoiled_rounds += 1
        self._stamps |= {file: _stamp(file) for file in written}
        self._altered = [file for file in written + self._altered if content_hash(file) != self.hashes[file]]
        edited = [file for file in self._altered if file not in self._maybe_outputs]
        if edited or self._spoiled_rounds > 2 * OUTPUT_CALLS:
            raise TTFitError(
                f"{(edited or written)[0]} changed during the run, which would mix the values of two"
                " simulators. Change it back to keep the values so far, or run again to start afresh with"
                " the new version"
            )
        if self._spoiled_rounds == OUTPUT_CALLS:
            self._stamps = {file: s for file, s in self._stamps.items() if file not in self._maybe_outputs}
            self._altered = []


class ScratchFiles:
    """Finds out whether evaluations may run at once, by watching the folder while the first runs alone.

    If that call writes files, the second one runs alone too. If both write the same file, other than by
    appending, parallel calls would overwrite each other's, so all calls then run one at a time.
    """

    def __init__(self, folder: Path | None, store: Path | None) -> None:
        """`folder` is None where calls never run at once."""
        self._folder, self._store = folder, store and str(store.absolute())
        self.observing = self.one_at_a_time = folder is not None
        self._before: dict[str, Stamp] = {}
        self._written: set[str] = set()
        self._first_call: dict[str, bytes] = {}

    def begin_call(self) -> None:
        if self.observing:
            self._before, self._written = self._scan(), set()

    def look(self) -> None:
        """Note the files written so far. Polling during the call catches those that it deletes again."""
        if self.observing:
            self._written |= {file for file, stamp in self._scan().items() if stamp != self._before.get(file)}

    def end_call(self) -> str | None:
        """The file that rules out parallel calls, at the moment when one is found."""
        if not self.observing:
            return None
        self.look()
        if self._written and not self._first_call:
            self._first_call = {file: _beginning(file) for file in self._written}
            return None
        shared = [file for file in sorted(self._written & set(self._first_call)) if not self._appended(file)]
        self.observing, self.one_at_a_time = False, bool(shared)
        return next(iter(shared), None)

    def _appended(self, file: str) -> bool:
        before, after = self._before.get(file), _stamp(file)
        grew = before is not None and after is not None and after[2] > before[2] > 0
        return grew and _beginning(file).startswith(self._first_call[file])

    def _scan(self) -> dict[str, Stamp]:
        return {file: _stamp(file) for file in islice(self._files(), SCANNED_FILES)}

    def _files(self) -> Iterator[str]:
        folders = [str(self._folder)]
        for _ in range(SCANNED_DEPTH):
            entries = (entry for folder in folders for entry in _entries(folder))
            folders = []
            for entry in entries:
                if not entry.is_dir():
                    if not (self._store and entry.path.startswith(self._store)):
                        yield entry.path
                elif not entry.name.startswith((".", "__pycache__")):
                    folders.append(entry.path)


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def _beginning(file: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(file):  # opening a named pipe would block
            with open(file, "rb") as stream:
                return stream.read(COMPARED_BYTES)
    return b""
