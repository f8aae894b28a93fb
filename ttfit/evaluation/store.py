"""The evaluation store: an append-only SQLite file of every result and every failure.

It uses the rollback journal, because SQLite's write-ahead log does not work on the network file systems
of clusters. A point is its coordinates as little-endian doubles; a category's coordinate there is a hash
of its name, listed in `labels`, so reordering or adding categories keeps old values. `extra_calls` marks the
attempts that cost the budget more than one call a point, and names the point that each is charged to. If a
simulator has several outputs, they are in `outputs`, and `value` is a checksum of them.
"""

import hashlib
import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ttfit.errors import InputError, TTFitError
from ttfit.evaluation.identity import CALLABLE
from ttfit.evaluation.stored_outputs import read_outputs, to_npy
from ttfit.model.domain import Domain
from ttfit.model.layout import Results
from ttfit.tensor.linalg import Array

STORE_NAME = "evaluations.sqlite"
APPLICATION_ID = int.from_bytes(b"ttft")
VERSION = 2
LOCK_WAIT_SECONDS = 120
# Exponentials differ in their last bits between processors, so keys ignore these on logarithmic axes
# and on those with a distribution.
IGNORED_BITS = 14

_SCHEMA = (
    "CREATE TABLE simulators (id INTEGER PRIMARY KEY, description TEXT NOT NULL, axes TEXT NOT NULL)",
    "CREATE TABLE fingerprints (fingerprint TEXT PRIMARY KEY, simulator INTEGER NOT NULL)",
    "CREATE TABLE labels (code REAL PRIMARY KEY, label TEXT NOT NULL)",
    "CREATE TABLE evaluations (id INTEGER PRIMARY KEY, simulator INTEGER NOT NULL, point BLOB NOT NULL,"
    " value REAL, seconds REAL NOT NULL, error TEXT)",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
# These only add, and run in one transaction, so an interrupted migration leaves version 1 as it was.
_SINCE_VERSION_1 = (
    "CREATE TABLE IF NOT EXISTS extra_calls (evaluation INTEGER PRIMARY KEY, point BLOB NOT NULL)",
    "CREATE TABLE outputs (evaluation INTEGER NOT NULL, name TEXT NOT NULL, content BLOB NOT NULL)",
    "CREATE INDEX outputs_by_evaluation ON outputs (evaluation)",
    f"PRAGMA user_version = {VERSION}",
)


class Row(NamedTuple):
    """One attempt at one point."""

    point: bytes
    value: float | None
    seconds: float
    error: str | None
    charged_to: bytes | None  # the point whose cost it adds to; its own, for a failure that is retried
    outputs: Results | None = None


class Store:
    """An open store file. Every SQLite error becomes a message that says what to do."""

    def __init__(self, path: str | Path, create: bool = True) -> None:
        self.path = Path(path)
        if not create and not self.path.is_file():
            raise InputError(f"{self.path}: no such file")
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self.path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
        try:
            self._open(create)
        except BaseException:
            self._database.close()
            raise

    def _open(self, create: bool) -> None:
        with self.transaction("IMMEDIATE" if create else "DEFERRED") as database:
            if create and not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                for statement in _SCHEMA:
                    database.execute(statement)
            if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise InputError(f"{self.path} is not a ttfit store; it was left as it is")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise InputError(
                    f"{self.path} has format version {version}, and this ttfit reads {VERSION}; upgrade ttfit"
                )
            if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(verdict.split()))
            for statement in _SINCE_VERSION_1 if create and version < VERSION else ():
                database.execute(statement)
        with self._explained():
            self._database.execute("PRAGMA journal_mode = PERSIST")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise TTFitError(
                f"cannot use the store {self.path}: {error}. {_likely_cause(error)}"
                " The stored values are safe; run the same command again to resume"
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"the store {self.path} is damaged ({error}) and was left as it is. Move it aside to start"
                " afresh; the `.recover` command of the sqlite3 shell can salvage its rows"
            ) from error

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._explained(), self._database:
            self._database.execute(f"BEGIN {kind}")
            yield self._database

    def close(self) -> None:
        try:
            self._database.execute("PRAGMA busy_timeout = 0")
            self._database.execute("PRAGMA journal_mode = DELETE")  # removes the idle journal
        except sqlite3.Error:
            pass  # another run still uses it, or the failure is already reported
        self._database.close()

    def ledgers(self, fingerprint: str, description: str, domain: Domain) -> list["Ledger"]:
        """The parts of the store that may be this simulator's, the most recently used first; at least one.

        One fingerprint has several if the simulator changed in a way that only `recheck.py` noticed.
        """
        labels = [(_code(str(v)), v) for axis in domain if axis.categorical for v in axis.values or ()]
        with self.transaction() as database:
            database.executemany("INSERT OR IGNORE INTO labels VALUES (?, ?)", labels)
            query = "SELECT simulator FROM fingerprints WHERE fingerprint GLOB ?"
            found = {number for (number,) in database.execute(query, [f"{fingerprint}*"])}
            if fingerprint.startswith(CALLABLE):
                unclaimed = f"SELECT id FROM simulators WHERE description = ? AND axes = ? EXCEPT {query}"
                arguments = [description, _axes(domain), f"{CALLABLE}*"]
                found |= {number for (number,) in database.execute(unclaimed, arguments)}
            found = found or {_new_simulator(database, fingerprint, description, domain)}
        ledgers = [Ledger(self, number, domain) for number in found]
        return sorted(ledgers, key=lambda ledger: (ledger.last_row, ledger.number), reverse=True)

    def new_ledger(self, fingerprint: str, description: str, domain: Domain) -> "Ledger":
        with self.transaction() as database:
            number = _new_simulator(database, fingerprint, description, domain)
        return Ledger(self, number, domain)

    def link(self, fingerprint: str, ledger: "Ledger") -> None:
        """Record that the ledger belongs to this fingerprint."""
        with self.transaction() as database:
            _link(database, fingerprint, ledger.number)

    def has_values(self) -> bool:
        with self.transaction("DEFERRED") as database:
            return bool(database.execute("SELECT 1 FROM evaluations WHERE value NOT NULL").fetchone())

    def axes(self) -> dict[int, list[tuple[str, bool]]]:
        """For each simulator's number, the names of its axes and whether they are categorical."""
        with self.transaction("DEFERRED") as database:
            return {
                key: json.loads(text) for key, text in database.execute("SELECT id, axes FROM simulators")
            }

    def labels(self) -> dict[float, str]:
        """The categories, by the numbers that stand for them in stored points."""
        with self.transaction("DEFERRED") as database:
            return dict(database.execute("SELECT code, label FROM labels"))

    def outputs(self) -> tuple[int, dict[int, Results]]:
        """The id of the last attempt, and up to there the several outputs of those that have them, by id."""
        with self.transaction("DEFERRED") as database:
            return _last_id(database), {
                number: found for number, (_, found) in read_outputs(database).items()
            }

    def attempts(self, after: int, last: int, count: int) -> list[tuple[Any, ...]]:
        """Up to `count` rows of (id, simulator, point, value, seconds, error), with ids in (after, last]."""
        with self.transaction("DEFERRED") as database:
            query = "SELECT * FROM evaluations WHERE id > ? AND id <= ? ORDER BY id LIMIT ?"
            return database.execute(query, [after, last, count]).fetchall()


class Ledger:
    """One simulator's results. `known` maps a point's key to its value, or to NaN if it failed for good."""

    def __init__(self, store: Store, number: int, domain: Domain) -> None:
        self._store, self.number, self._width = store, number, len(domain)
        self.known: dict[bytes, float] = {}
        self.outputs: dict[bytes, Results] = {}
        self.extra_calls: Counter[bytes] = Counter()
        self.attempts = self.last_row = 0
        self.last_error: str | None = None
        self._rounded = [k for k, axis in enumerate(domain) if axis.scale == "log" or axis.distribution]
        self._exact: dict[bytes, bytes] = {}  # the stored point, where it differs from its key
        self._codes = {
            k: np.array([_code(str(value)) for value in axis.values or ()])
            for k, axis in enumerate(domain)
            if axis.categorical
        }
        self.refresh()

    @property
    def has_values(self) -> bool:
        return not all(map(math.isnan, self.known.values()))

    def points(self, coordinates: Array) -> list[bytes]:
        """The points as they are stored."""
        points = np.ascontiguousarray(coordinates + 0.0, dtype="<f8")
        for k, codes in self._codes.items():
            points[:, k] = codes[coordinates[:, k].astype(int)]
        return _as_bytes(points)

    def keys(self, coordinates: Array) -> Sequence[bytes]:
        return self.keys_of(self.points(coordinates))

    def keys_of(self, points: Sequence[bytes]) -> Sequence[bytes]:
        """The keys of stored points: the points themselves, but rounded on some axes (see IGNORED_BITS)."""
        if not self._rounded:
            return points
        bits = np.frombuffer(b"".join(points), "<i8").reshape(-1, self._width).copy()
        bits[:, self._rounded] = (bits[:, self._rounded] + 2 ** (IGNORED_BITS - 1)) >> IGNORED_BITS
        return _as_bytes(bits)

    def coordinates(self, keys: Sequence[bytes]) -> Array:
        """The coordinates of stored points, with NaN for a category that the axes no longer have."""
        content = b"".join(self._exact.get(key, key) for key in keys)
        points = np.frombuffer(content, "<f8").reshape(-1, self._width).astype(float)
        for k, codes in self._codes.items():
            positions = {code: position for position, code in enumerate(codes.tolist())}
            points[:, k] = [positions.get(code, math.nan) for code in points[:, k].tolist()]
        return points

    def refresh(self) -> None:
        """Read what was added since the last call, by this run or by another."""
        new, scope = "id > ? AND +simulator = ?", [self.last_row, self.number]
        # A failure that was tried again is charged to its own point, and does not count as the result.
        retried = "EXISTS (SELECT 1 FROM extra_calls x WHERE evaluation = id AND x.point = e.point)"
        with self._store.transaction("DEFERRED") as database:
            count, last = database.execute(
                f"SELECT count(*), max(id) FROM evaluations WHERE {new}", scope
            ).fetchone()
            if not count:
                return
            results = f"FROM evaluations e WHERE {new} AND (value NOT NULL OR NOT {retried})"
            cursor = database.execute(f"SELECT point, value {results} ORDER BY id", scope)
            failures = sum(map(self._learn, iter(lambda: cursor.fetchmany(10_000), [])))
            if failures:
                query = f"SELECT error {results} AND value IS NULL ORDER BY id DESC"
                (self.last_error,) = database.execute(query, scope).fetchone()
            query = f"SELECT x.point FROM extra_calls x CROSS JOIN evaluations ON evaluation = id WHERE {new}"
            self.extra_calls.update(self.keys_of([point for (point,) in database.execute(query, scope)]))
            several = read_outputs(database, *scope).values()
        for key, (_, outputs) in zip(self.keys_of([point for point, _ in several]), several):
            self.outputs.setdefault(key, outputs)
        self.attempts, self.last_row = self.attempts + count, last

    def _learn(self, rows: list[tuple[bytes, float | None]]) -> int:
        """Add (point, value) rows to `known`, where a point keeps its first value. Returns the failures."""
        points, values = zip(*rows)
        keys, known = self.keys_of(points), self.known
        if self._rounded:
            self._exact |= {
                key: point for key, point in zip(keys[::-1], points[::-1]) if key not in self._exact
            }
        for key, value in zip(keys, values):
            if key not in known or math.isnan(known[key]):
                known[key] = math.nan if value is None else value
        return values.count(None)

    def add(self, rows: Sequence[Row]) -> None:
        """Commit these attempts in one transaction."""
        with self._store.transaction() as database:
            last = _last_id(database)
            database.executemany(
                f"INSERT INTO evaluations VALUES (NULL, {self.number:d}, ?, ?, ?, ?)",
                (row[:4] for row in rows),
            )
            for table in ("extra_calls", "outputs"):  # leftovers of rows that were deleted by hand
                database.execute(f"DELETE FROM {table} WHERE evaluation > ?", [last])
            database.executemany(
                "INSERT INTO outputs VALUES (?, ?, ?)",
                (
                    (k, name, to_npy(value))
                    for k, row in enumerate(rows, last + 1)
                    for name, value in (row.outputs or {}).items()
                ),
            )
            charged = [(k, row.charged_to) for k, row in enumerate(rows, last + 1) if row.charged_to]
            database.executemany("INSERT INTO extra_calls VALUES (?, ?)", charged)


def _last_id(database: sqlite3.Connection) -> int:
    return database.execute("SELECT coalesce(max(id), 0) FROM evaluations").fetchone()[0]


def _as_bytes(rows: Array) -> list[bytes]:
    return rows.view(f"V{8 * rows.shape[1]}").ravel().tolist()


def _axes(domain: Domain) -> str:
    return json.dumps([[name, axis.categorical] for name, axis in zip(domain.names, domain)])


def _new_simulator(database: sqlite3.Connection, fingerprint: str, description: str, domain: Domain) -> int:
    number = database.execute(
        "INSERT INTO simulators VALUES (NULL, ?, ?)", [description, _axes(domain)]
    ).lastrowid
    assert number is not None
    _link(database, fingerprint, number)
    return number


def _link(database: sqlite3.Connection, fingerprint: str, number: int) -> None:
    database.execute("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", [f"{fingerprint}/{number}", number])


def _likely_cause(error: Exception) -> str:
    code = getattr(error, "sqlite_errorname", "")
    if "LOCK" in code or code.startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL")):
        return (
            "Another program has locked it, or its file system has no locks; if so, put the results on"
            " another one."
        )
    return "Is the disk full or read-only?"


def _code(label: str) -> float:
    """The number that stands for a category: 53 bits of a hash, which a double holds exactly."""
    return float(int.from_bytes(hashlib.sha256(label.encode()).digest()[:8]) >> 11)
