"""Where evaluations run: in this process, in local worker processes, or on the caller's executor."""

import logging
import queue
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from ttfit.errors import InputError, TTFitError
from ttfit.evaluation.simulators import PythonFunction, Simulator
from ttfit.evaluation.worker import Outcome, Worker, attempt, attempt_isolated, failed
from ttfit.tensor.threads import callers_blas

# Tasks handed to an executor at once; it may have any number of workers.
EXECUTOR_TASKS = 4_096


class Pool:
    """`submit(points)` gives a future outcome; at most `capacity` should be pending."""

    def __init__(
        self,
        simulator: Simulator,
        workers: int,
        executor: Executor | None,
        timeout: float | None,
        stored: bool,
    ) -> None:
        self._simulator, self._executor, self._timeout = simulator, executor, timeout
        self._isolated = timeout is not None or not isinstance(simulator, PythonFunction)
        self.inline = executor is None and workers == 1 and not self._isolated
        self.direct = self.inline and not stored  # nothing is saved, so calls need not be short
        self.workers = workers
        self.capacity = workers if executor is None else EXECUTOR_TASKS
        self._workers = (
            [] if self.inline or executor else [Worker(simulator, timeout) for _ in range(workers)]
        )
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(workers)

    def submit(self, points: Any) -> Future[Outcome]:
        points = points if self._simulator.vectorized else points.tolist()
        if self.inline:
            future: Future[Outcome] = Future()
            with callers_blas():
                future.set_result(attempt(self._simulator, points))
            return future
        if self._executor is None:
            return self._threads.submit(self._on_worker, points)
        try:
            if self._isolated:
                return self._executor.submit(attempt_isolated, self._simulator, self._timeout, points)
            return self._executor.submit(attempt, self._simulator, points)
        except InputError:
            raise
        except Exception as error:  # executors share no type of error; Dask's is a plain Exception
            raise _executor_lost(error) from error

    def start_workers(self, count: int) -> None:
        """Start up to `count` of the local processes now, in the order in which they will be used."""
        for worker in self._workers[::-1][:count]:
            worker.start_early()

    def has_no_workers(self) -> bool:
        """Whether the executor is Dask's, and its cluster is empty."""
        with suppress(Exception):  # another executor, or a lost scheduler, which the futures report
            return not self._executor._client.nthreads()  # type: ignore[union-attr]
        return False

    def restart(self) -> None:
        """Have idle workers import the simulator anew."""
        for worker in self._workers:
            worker.kill()
            worker.discard()

    def _on_worker(self, points: Any) -> Outcome:
        worker = self._idle.get()
        try:
            return worker.evaluate(points)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.kill(for_good=True)
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()


def outcome_of(future: Future[Outcome], count: int) -> Outcome:
    """The result of a call on `count` points. It holds the simulator's errors, so an exception is fatal."""
    try:
        return future.result()
    except TTFitError:
        raise
    except (Exception, CancelledError) as error:
        if type(error).__name__ == "KilledWorker":  # Dask's word for a task that crashes every worker
            return failed(range(count), 0.0, f"the process that evaluated it crashed: {error}")
        raise _executor_lost(error) from error


def _executor_lost(error: BaseException) -> TTFitError:
    cause = (
        "it cancelled the work" if isinstance(error, CancelledError) else f"{type(error).__name__}: {error}"
    )
    return TTFitError(
        f"the executor broke down, or lost its scheduler ({cause}). No point is recorded as failed."
        " With a store, run the same command again to resume"
    )


@contextmanager
def dask_executor(address: str, timeout: float = 15) -> Iterator[Executor]:
    """An executor on the Dask scheduler at `address`, for the duration of the context."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("Dask is not installed; install ttfit with its extra [dask]") from error
    # Dask logs a lost scheduler as a traceback; ttfit says it in a sentence.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=timeout, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address!r} is not a Dask address: {error}") from error
    except OSError as error:
        raise TTFitError(f"no Dask scheduler answers at {address}") from error
    with client:
        # Pure tasks with equal arguments are merged, which would answer a retry with the old failure.
        yield client.get_executor(pure=False)
