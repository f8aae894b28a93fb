"""Threads.

BLAS threads slow the small products that trains are made of, and change their rounding. So ttfit holds
BLAS to one thread while it computes, and spreads fixed pieces of work over as many threads of its own as
BLAS was allowed. Results do not depend on that number.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache, partial, reduce
from operator import iadd
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# A piece of work is worth handing to another thread if it takes at least this many seconds.
LEAST_PIECE = 1.5e-4
MOST_PIECES = 8


@cache
def _libraries(per_thread: bool) -> list[Any]:
    """The BLAS libraries whose limit holds for one thread, or else those where it holds for the process."""
    import scipy.linalg  # noqa: F401  (SciPy brings a second BLAS, which must be loaded to be found)

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if _limits_one_thread(library) == per_thread]


def _limits_one_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


class _Limit:
    """Keeps some BLAS libraries at one thread for as long as it has any holders."""

    def __init__(self, per_thread: bool) -> None:
        self._per_thread, self._lock = per_thread, threading.Lock()
        self.holders = 0
        self.allowed: list[int] = []

    def hold(self, change: int) -> None:
        libraries = _libraries(self._per_thread)
        with self._lock:
            if self.holders == 0:
                self.allowed = [library.num_threads for library in libraries]
            before, self.holders = self.holders, self.holders + change
            for library, threads in zip(libraries, self.allowed):
                if threads > 1 and bool(before) != bool(self.holders):
                    library.set_num_threads(1 if self.holders else threads)
                    if library.internal_api == "openblas":
                        library.clear_controlling_thread()  # or no other thread could set a limit


class _ThreadsLimit(_Limit, threading.local):
    """A `_Limit` with separate state in each thread."""


_of_process, _of_thread = _Limit(per_thread=False), _ThreadsLimit(per_thread=True)


def _hold(change: int) -> None:
    _of_process.hold(change)
    _of_thread.hold(change)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. It may be nested, and serves as a decorator too."""
    _hold(1)
    try:
        yield
    finally:
        _hold(-1)


@contextmanager
def callers_blas() -> Iterator[None]:
    """Give BLAS its threads back while a user's function runs inside `serial_blas`."""
    held = min(_of_thread.holders, 1)
    _hold(-held)
    try:
        yield
    finally:
        _hold(held)


def _thread_count() -> int:
    """The threads that BLAS was allowed. For Apple's Accelerate, they are read from the environment."""
    if allowed := _of_process.allowed + _of_thread.allowed:
        return max(allowed)
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(asked) if asked.isdecimal() else os.cpu_count() or 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(threads)


def parallel_map(
    task: Callable[[Item], Result], items: Iterable[Item], worthwhile: bool = True
) -> list[Result]:
    """The results of `task` on the items, in order. It uses threads if `worthwhile`, and may be nested."""
    items = list(items)
    if len(items) > 1 and worthwhile:
        with serial_blas():
            if (threads := _thread_count()) > 1:
                return _shared(task, items, threads)
    return [task(item) for item in items]


def _shared(task: Callable[[Item], Result], items: list[Item], threads: int) -> list[Result]:
    """The caller works too, and waits only for helpers that have begun, so nesting cannot deadlock."""
    waiting = [(number, partial(task, item)) for number, item in enumerate(items)][::-1]
    results: dict[int, Result] = {}
    errors: dict[int, Exception] = {}

    @serial_blas()  # some libraries keep a limit for each thread
    def work() -> None:
        while not errors:
            try:
                number, call = waiting.pop()
            except IndexError:
                return
            try:
                results[number] = call()
            except Exception as error:
                errors[number] = error

    pool = _pool(threads - 1, os.getpid())
    helpers = [pool.submit(copy_context().run, work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]
    # A cancelled helper stays in a busy pool's queue, and must not keep the results alive there.
    return [results.pop(number) for number in range(len(items))]


def piece_count(seconds: float, overhead: float = 0.0) -> int:
    """The number of pieces for work of about `seconds`, if each piece costs `overhead` seconds more."""
    count = 1 + (seconds > 2 * LEAST_PIECE + 2 * overhead)
    while count < MOST_PIECES and seconds > 80 * count * (LEAST_PIECE + overhead):
        count *= 2
    return count


def share(rows: slice, number: int, count: int) -> slice:
    """Part `number` of the rows, when they are cut into `count` equal parts."""
    size = rows.stop - rows.start
    return slice(rows.start + size * number // count, rows.start + size * (number + 1) // count)


def portions(rows: int, seconds: float, overhead: float = 0.0) -> list[slice]:
    """Slices that cut range(rows) into `piece_count` equal parts."""
    count = piece_count(seconds, overhead)
    return [share(slice(0, rows), number, count) for number in range(count)]


def totals(results: Iterable[Iterable[Any]]) -> list[Any]:
    """Add up tuples of results position by position, in a fixed order and in place."""
    return list(reduce(lambda sums, terms: list(map(iadd, sums, terms)), results))


def chunks(count: int, size: int) -> list[slice]:
    """Slices that cut range(count) into parts of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
