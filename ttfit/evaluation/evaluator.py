"""The evaluation layer. A solver sees a plain function of coordinates, which gives NaN where it fails.

Stored values are served once `recheck.py` has confirmed them, `dispatch.py` evaluates the other points, and
each result is stored as it arrives. Values are returned in the order in which they were asked for, so workers
do not change a model. A stored point is charged to the budget at its original cost, retries included, so a
rerun stops at the same point as the first run.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from itertools import compress, repeat
from numbers import Real
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from ttfit import limits
from ttfit.errors import EvaluationWarning, InputError, TTFitError, suggestion
from ttfit.evaluation.batch import Attempt, Batch
from ttfit.evaluation.dispatch import Counts, Dispatcher
from ttfit.evaluation.identity import fingerprint, simulator_files
from ttfit.evaluation.pool import Pool
from ttfit.evaluation.recheck import SAMPLED_POINTS, Recheck, Unverifiable
from ttfit.evaluation.simulators import Command, PythonFunction, PythonSource, Simulator
from ttfit.evaluation.store import Ledger, Row, Store
from ttfit.evaluation.watch import ScratchFiles, SimulatorFiles
from ttfit.meter import Answer, Costly
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks

RETRIES = 2
# Marks a point that the store lacks. A stored value is finite, or NaN for a failure.
UNKNOWN = math.inf


class EvaluationOptions(TypedDict, total=False):
    vectorized: bool
    workers: int
    executor: Executor | None
    store: str | Path | None
    recheck: bool
    timeout: float | None
    retries: int | None
    version: object


class Evaluator(Costly):
    """A context manager. The constructor checks the arguments, and entering it opens the store."""

    def __init__(
        self,
        function: Callable[..., Any] | Simulator,
        domain: Domain,
        *,
        vectorized: bool = True,
        workers: int = 1,
        executor: Executor | None = None,
        store: str | Path | None = None,
        recheck: bool = True,
        timeout: float | None = None,
        retries: int | None = None,
        version: object = None,
        **unknown: object,
    ) -> None:
        for name in unknown:
            raise InputError(
                f"unknown keyword {name!r}; {suggestion(name, EvaluationOptions.__annotations__)}"
            )
        self.simulator = _as_simulator(function, domain, vectorized)
        if timeout is not None and not (isinstance(timeout, Real) and 0 < float(timeout) < 1e6):
            raise InputError(f"timeout must be a positive number of seconds below a million, not {timeout!r}")
        workers = limits.whole_number("workers", workers, 1, limits.WORKERS)
        self.stored = store is not None
        self._pool = Pool(self.simulator, workers, executor, timeout, self.stored)
        # A plain function in this process would only fail again, so by default it is not retried.
        usual = 0 if self._pool.direct else RETRIES
        self._retries = limits.whole_number("retries", usual if retries is None else retries, 0, 100)
        self._domain, self._version, self._recheck = domain, version, recheck
        self._path = None if store is None else Path(store)
        self._store: Store | None = None
        self._ledger: Ledger | None = None
        self._failed_before: set[bytes] = set()  # stored failures that get another attempt in this run
        self._paid_in_check: set[bytes] = set()  # points that got their first value during the check
        self.counts = Counts()
        self.most_calls = limits.EVALUATIONS  # a budget for callers that have no Meter
        self.notes: list[str] = []
        self.on_note: Callable[[str], None] = lambda note: warnings.warn(note, EvaluationWarning, 2)
        self._files = SimulatorFiles(simulator_files(self.simulator))
        folder = Path(getattr(self.simulator, "folder", "")).absolute()
        shared = self._pool.capacity > 1 and not getattr(self.simulator, "own_folders", False)
        scratch = ScratchFiles(folder if shared else None, self._path)
        self._dispatcher = Dispatcher(
            self.simulator, self._pool, self._files, scratch, self._note, always_retry=retries is not None
        )
        # For each category, how often it failed and how often it gave a value.
        self._tallies = {
            k: np.zeros((2, len(axis.nodes))) for k, axis in enumerate(domain) if axis.categorical
        }

    def __enter__(self) -> "Evaluator":
        if self._path is not None:
            self._store = Store(self._path)
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        if self._store:
            self._store.close()

    @property
    def last_error(self) -> str | None:
        stored = self._ledger.last_error if self._ledger and self.counts.failed else None
        return self._dispatcher.last_error or stored

    def _note(self, note: str) -> None:
        self.notes.append(note)
        self.on_note(note)

    def dead_categories(self) -> dict[int, Array]:
        """For the axes that have any, a mask of the categories that were tried and never gave a value."""
        dead = {k: (failures > 0) & (values == 0) for k, (failures, values) in self._tallies.items()}
        return {k: mask for k, mask in dead.items() if mask.any()}

    def within(self, coordinates: Array, allowance: int) -> Answer:
        """The values at coordinates (m, d), for at most `allowance` calls of the budget."""
        if self._store is None:
            batch = self._run(coordinates, self._retries, allowance, self._count)
            outputs = list(map(batch.outputs.get, range(len(coordinates)))) if batch.outputs else None
            answer = Answer(batch.values, batch.settled, batch.calls, outputs)
        else:
            answer = self._served(coordinates, allowance)
        for k, tally in self._tallies.items():
            outcomes = np.isfinite(answer.values).astype(int), coordinates[:, k].astype(int)
            np.add.at(tally, outcomes, answer.answered)
        return answer

    def _run(
        self, coordinates: Array, retries: Any, allowance: int, commit: Callable[[list[Attempt]], object]
    ) -> Batch:
        points = self._domain.arguments(coordinates, one_by_one=not self.simulator.vectorized)
        affordable = min(allowance, self.most_calls - self.counts.calls)
        batch = Batch(points, np.broadcast_to(retries, len(points)), affordable, commit)
        try:
            self._dispatcher.run(batch)
        finally:
            self.counts.calls = self._dispatcher.calls
        return batch

    def _count(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            self.counts.new += int(np.count_nonzero(~attempt.retried))
            self.counts.failed += int(np.count_nonzero(np.isnan(attempt.values) & ~attempt.retried))

    def _served(self, coordinates: Array, allowance: int) -> Answer:
        """Stored values where there are any, and new evaluations for the rest."""
        ledger = self._ledger = self._ledger or self._open_ledger(coordinates, allowance)
        ledger.refresh()
        keys, known = ledger.keys(coordinates), ledger.known

        def looked_up(keys: Sequence[bytes]) -> Array:
            return np.fromiter(map(known.get, keys, repeat(UNKNOWN)), float, len(keys))

        values = looked_up(keys)
        unsettled = np.flatnonzero(~np.isfinite(values)).tolist()
        rows = [row for row in unsettled if values[row] == UNKNOWN or keys[row] in self._failed_before]
        new = {keys[row]: row for row in rows}
        charged = ledger.extra_calls.keys() & keys if ledger.extra_calls else ()
        cost = len(keys) - len(new) + sum(ledger.extra_calls[key] for key in charged)
        self._count_stored(keys, len(keys) - len(rows), failures=len(unsettled) - len(rows))
        points = coordinates[list(new.values())]

        def commit(attempts: list[Attempt]) -> None:
            ledger.add([row for attempt in attempts for row in _rows(ledger, points, attempt)])
            self._count(attempts)

        retries = [0 if key in self._failed_before else self._retries for key in new]
        batch = self._run(points, retries, allowance - cost, commit)
        self._failed_before.difference_update(new)
        known.update(compress(zip(new, batch.values.tolist()), batch.settled.tolist()))
        values[rows] = looked_up([keys[row] for row in rows])
        answered = values != UNKNOWN
        if batch.outputs:
            ledger.refresh()
        outputs = list(map(ledger.outputs.get, keys)) if ledger.outputs else None
        return Answer(
            np.where(answered, values, np.nan), answered, min(cost + batch.calls, allowance), outputs
        )

    def _count_stored(self, keys: Sequence[bytes], stored: int, failures: int) -> None:
        """Count the `stored` points among the keys as reused, but as new if the check evaluated them."""
        paid = self._paid_in_check.intersection(keys) if self._paid_in_check else set()
        self._paid_in_check -= paid
        self.counts.new += len(paid)
        self.counts.reused += stored - len(paid)
        self.counts.failed += failures
        self._dispatcher.resumed |= failures < stored

    def _open_ledger(self, coordinates: Array, allowance: int) -> Ledger:
        """The part of the store that holds this simulator's values. `coordinates` are the first request."""
        store, domain, name = self._store, self._domain, str(self.simulator)
        assert store is not None
        identity = fingerprint(self.simulator, domain.names, self._version, self._files.hashes)
        ledgers = store.ledgers(identity, name, domain)
        checks: list[Row] = []

        def evaluate(points: Array) -> Array:
            def keep(attempts: list[Attempt]) -> None:
                checks.extend(row for attempt in attempts for row in _rows(ledgers[0], points, attempt))

            return self._run(points, 0, allowance - self.counts.calls, keep).values

        ledger = ledgers[0]
        if self._recheck:
            recheck = Recheck(evaluate, domain, ledger.keys(coordinates[:SAMPLED_POINTS]))
            try:
                found = recheck.matching(ledgers)
            except Unverifiable:
                raise TTFitError(
                    f"{name} now fails at points where {store.path} has values, so those cannot be checked."
                    f" To use them anyway, set recheck to false. The last failure:\n{self.last_error}"
                ) from None
            ledger = found or store.new_ledger(identity, name, domain)
            if found is None and checks:
                self._note(
                    f"{name} no longer gives the values in the store. They stay in the file, and this run"
                    " starts afresh"
                )
            elif found and recheck.failures_have_passed(found):
                if found.has_values:
                    self._failed_before = {key for key, value in found.known.items() if math.isnan(value)}
                else:  # the simulator had never worked, so the budget is not charged for those attempts
                    ledger = store.new_ledger(identity, name, domain)
        if not checks and not ledger.known and store.has_values():
            self._note("the store's values come from another simulator or version, and are not used")
        store.link(identity, ledger)
        self._commit_checks(ledger, checks, coordinates)
        return ledger

    def _commit_checks(self, ledger: Ledger, checks: list[Row], coordinates: Array) -> None:
        """Store the evaluations of the check, and settle what they cost the budget.

        A stored point costs the budget one call although it needs none, which pays for one call of the check.
        Calls beyond those are charged to the run's first point, so that a rerun is charged the same.
        """
        keys = ledger.keys_of([row.point for row in checks])
        self._failed_before.difference_update(keys)
        self._paid_in_check = {
            key
            for key, row in zip(keys, checks)
            if row.value is not None and math.isnan(ledger.known.get(key, math.nan))
        }
        saved: set[bytes] = set()
        for part in chunks(len(coordinates), SAMPLED_POINTS):
            if len(saved) < len(checks):
                wanted = set(ledger.keys(coordinates[part])) - self._failed_before
                saved |= {key for key in wanted if key in ledger.known or key in self._paid_in_check}
        (first,) = ledger.points(coordinates[:1])
        ledger.add(
            [row._replace(charged_to=None if k < len(saved) else first) for k, row in enumerate(checks)]
        )


def _rows(ledger: Ledger, coordinates: Array, attempt: Attempt) -> list[Row]:
    """The store's rows for one call, whose duration is shared equally among its points."""
    seconds = attempt.seconds / len(attempt.rows)
    results = zip(
        ledger.points(coordinates[attempt.rows]),
        attempt.values.tolist(),
        attempt.retried.tolist(),
        attempt.outputs or repeat(None),
    )
    return [
        Row(point, None, seconds, attempt.error, point if retried else None)
        if math.isnan(value)
        else Row(point, value, seconds, attempt.gaps if outputs else None, None, outputs)
        for point, value, retried, outputs in results
    ]


def _as_simulator(function: Any, domain: Domain, vectorized: bool) -> Simulator:
    names = tuple(domain.names) if domain.named else None
    if isinstance(function, Command):
        return function.taking(domain.names)
    if isinstance(function, PythonSource):
        return PythonSource(function.target, function.folder.resolve(), vectorized, names)
    if not callable(function):
        raise InputError(f"the function must be callable, not {function!r:.80}")
    return PythonFunction(function, vectorized, names)
