"""Handing a batch to the workers: the size of each call, how many run at once, and what is retried."""

import queue
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

import numpy as np

from ttfit.errors import TTFitError
from ttfit.evaluation.batch import Attempt, Batch
from ttfit.evaluation.pool import Pool, outcome_of
from ttfit.evaluation.simulators import Command, Simulator
from ttfit.evaluation.watch import ScratchFiles, SimulatorFiles
from ttfit.evaluation.worker import NOT_FINITE, Outcome
from ttfit.model.layout import Results
from ttfit.tensor.linalg import Array

# The run stops if this many points have failed for good and none has succeeded.
FIRST_FAILURES = 10
# The user is told once a program has run this often without ever giving one of its declared outputs.
UNREAD_RUNS = 3
# Retries cost budget, so by default they stop once they have not helped this many points in a row.
FUTILE_RETRIES = 4
# Calls of a vectorised function are sized to last about this long, which is the most that a kill can lose.
CALL_SECONDS = 0.5
# One bad point can make a whole vectorised call raise, which wastes its other points. So calls start with
# FIRST_CALL points, or WASTED_SHARE of the budget, and grow as they succeed. Once a call has been lost, they
# are sized so that such losses cost about WASTED_SHARE of the evaluations.
FIRST_CALL = 8
WASTED_SHARE = 0.04
# While waiting for results: how often to check that a cluster has workers, and how often to scan for scratch
# files during a call that runs alone.
CLUSTER_POLL_SECONDS = 5.0
SCRATCH_POLL_SECONDS = 0.002

Pending = dict[Future[Outcome], Array]


@dataclass
class Counts:
    calls: int = 0  # points handed to the simulator in this run: retries and checks of the store too
    new: int = 0  # points that got their value, or failed for good, in this run
    reused: int = 0
    failed: int = 0


class Dispatcher:
    """Runs batches on a pool. It remembers durations and failures from one batch to the next."""

    def __init__(
        self,
        simulator: Simulator,
        pool: Pool,
        files: SimulatorFiles,
        scratch: ScratchFiles,
        notify: Callable[[str], None],
        always_retry: bool,
    ) -> None:
        self._simulator, self._pool, self._files, self._scratch = simulator, pool, files, scratch
        self._notify, self._always_retry = notify, always_retry
        self.calls = 0
        self.last_error: str | None = None
        self.resumed = False  # stored values show that the simulator has worked
        self._successes = self._lost_calls = self._first_failures = self._futile = 0
        self._timely_size = 2  # the number of points that take about CALL_SECONDS
        self._cluster_is_empty = False
        self._unread = set(simulator.outputs if isinstance(simulator, Command) else ())

    def run(self, batch: Batch) -> None:
        """Evaluate until every point is settled or the allowance is spent."""
        pending: Pending = {}
        finished: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()
        if self._scratch.observing:  # the other workers can start up while the first call runs alone
            self._pool.start_workers(min(len(batch.points), batch.allowance))
        try:
            while pending or batch.remaining:
                if (disturbed := self._files.disturbed()) and not pending:
                    self._files.review()
                    self._pool.restart()
                    disturbed = None
                while batch.remaining and len(pending) < self._capacity() and not disturbed:
                    rows = batch.take(self._call_size(batch))
                    self._scratch.begin_call()
                    future = self._pool.submit(batch.points[rows])
                    self.calls += len(rows)
                    pending[future] = rows
                    future.add_done_callback(finished.put)
                self._settle(batch, self._arrivals(finished), pending)
                if shared := self._scratch.end_call():
                    self._notify(
                        f"every evaluation rewrites {shared}, so they run one at a time. To run them in"
                        " parallel, give such files unique names or a temporary folder each"
                    )
                # A vectorised function in this process is cheap, so try its whole batch before giving up.
                cheap = self._pool.direct and self._simulator.vectorized and not self._lost_calls
                hopeless = not self._successes and self._first_failures >= FIRST_FAILURES
                if hopeless and not (cheap and batch.remaining):
                    raise TTFitError(
                        f"the first {FIRST_FAILURES} evaluations of {self._simulator} all failed."
                        f" The last:\n{self.last_error}"
                    )
        except (KeyboardInterrupt, TTFitError):
            with suppress(TTFitError):
                self._settle(batch, [future for future in pending if future.done()], pending)
            raise
        finally:
            for future in pending:
                with suppress(Exception):  # a client that lost its scheduler cannot even cancel
                    future.cancel()

    def _capacity(self) -> int:
        """How many calls may be pending."""
        if self._scratch.one_at_a_time:
            return 1
        # Submit few calls until some have succeeded, in case all of them fail.
        return min(self._pool.capacity, max(self._pool.workers, 32) + self._successes)

    def _call_size(self, batch: Batch) -> int:
        """How many points the next call gets."""
        share = -(-len(batch.points) // min(self._pool.capacity, max(self._pool.workers, 16)))
        if isinstance(self._simulator, Command):
            size = min(self._simulator.batch or 1, share)
        elif not self._simulator.vectorized:
            return 1
        else:
            at_stake = max(self._successes, int(WASTED_SHARE * batch.allowance))
            size = max(FIRST_CALL, at_stake // min(self._pool.capacity, 16))
            if not self._pool.direct:
                size = min(size, self._timely_size, max(share, 64 * (self._timely_size > 4_096)))
            # A function that was written for one point would accept a square array, and return nonsense.
            if not self._successes and size == batch.points.shape[1]:
                size -= 1
        if self._lost_calls:
            size = min(size, int(WASTED_SHARE * self._successes / self._lost_calls))
        return max(size, 1)

    def _arrivals(self, finished: queue.SimpleQueue[Future[Outcome]]) -> list[Future[Outcome]]:
        """Wait for a result, and take those that came with it."""
        wait = SCRATCH_POLL_SECONDS if self._scratch.observing else CLUSTER_POLL_SECONDS
        while True:
            with suppress(queue.Empty):
                return [finished.get(timeout=wait), *(finished.get() for _ in range(finished.qsize()))]
            self._scratch.look()
            wait = min(1.02 * wait, CLUSTER_POLL_SECONDS)
            was_empty, self._cluster_is_empty = self._cluster_is_empty, self._pool.has_no_workers()
            if self._cluster_is_empty and not was_empty:
                self._notify(
                    "the Dask cluster has no workers; waiting for some. Ctrl-C loses no stored value"
                )

    def _settle(self, batch: Batch, arrived: list[Future[Outcome]], pending: Pending) -> None:
        """Commit the results that arrived. Then raise any error of the executor, which is not stored."""
        attempts, fault, disturbed = [], None, self._files.spoil_results()
        for future in arrived:
            rows = pending.pop(future)
            try:
                outcome = outcome_of(future, len(rows))
            except TTFitError as error:
                fault = error
                continue
            if disturbed:
                batch.again.append(rows)
                error_text = f"not used: {disturbed} was written to during the evaluation"
                lost = np.full(len(rows), np.nan)
                attempts.append(Attempt(rows, lost, outcome.seconds, error_text, np.isnan(lost)))
            else:
                attempts.append(self._judged(batch, rows, outcome))
        batch.commit(attempts)
        if fault:
            raise fault

    def _judged(self, batch: Batch, rows: Array, outcome: Outcome) -> Attempt:
        """Enter a call's values in the batch, and queue its failures for a retry where they get one."""
        values = np.asarray(outcome.values, dtype=float)
        good = np.isfinite(values)
        retried, error = np.zeros(len(rows), dtype=bool), outcome.error or NOT_FINITE
        if successes := int(np.count_nonzero(good)):
            batch.values[rows[good]] = values[good]
            batch.outputs.update(compress(zip(rows.tolist(), outcome.outputs or ()), good))
            self._successes += successes
            affordable = int(CALL_SECONDS * len(rows) / max(outcome.seconds, 1e-9))
            self._timely_size = max(1, min(affordable, max(self._timely_size, 8 * len(rows)), 2**16))
            if self._futile and batch.failures[rows[good]].any():
                self._futile = 0
        if successes < len(rows):
            self.last_error, values = error, np.where(good, values, np.nan)
            if len(rows) > 1 and not successes and not error.startswith(NOT_FINITE):
                # One point may have brought down the whole call: find out by trying each alone.
                self._lost_calls += 1
                retried[:] = True
                batch.again.extendleft(rows[::-1, None])
            else:
                retried[~good] = self._retry(batch, rows[~good], error)
        batch.settled[rows] = ~retried
        if outcome.outputs and outcome.error:
            self.last_error = outcome.error
        if self._unread and outcome.outputs and successes:
            self._report_unread(outcome.outputs[0])
        return Attempt(rows, values, outcome.seconds, error, retried, outcome.outputs, outcome.error)

    def _report_unread(self, outputs: Results) -> None:
        """Report a program's outputs that are never found, before a wrong pattern wastes the budget."""
        self._unread -= {name for name, values in outputs.items() if np.isfinite(values).any()}
        if self._unread and self._successes == UNREAD_RUNS:
            self._notify(
                f"none of the first {UNREAD_RUNS} runs gave a value for {', '.join(sorted(self._unread))}."
                " If `outputs` has a mistake, stop now with Ctrl-C, because all runs must be repeated once"
                f" it is corrected. The last run:\n{self.last_error}"
            )

    def _retry(self, batch: Batch, rows: Array, error: str) -> Array:
        """Queue the failed rows that get another attempt, and say which those are."""
        batch.failures[rows] += 1
        again = batch.failures[rows] <= batch.retries[rows]
        if not self._always_retry:
            first = again & (batch.failures[rows] == 1)
            again &= ~first | (self._futile + np.cumsum(first) <= FUTILE_RETRIES)
            self._futile += int((again & first).sum())
        if again.any():
            batch.again.appendleft(rows[again])
        # A resumed run may begin inside a region where the function is undefined.
        if not (self.resumed and error.startswith(NOT_FINITE)):
            self._first_failures += int((~again).sum())
        return again
