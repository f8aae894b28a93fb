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
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_lock = threading.Lock()
_holders = 0
_allowed: list[int] = []
_local = threading.local()


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (SciPy brings a second BLAS, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _hold(change: int) -> None:
    global _holders
    with _lock:
        if _holders == 0:
            _allowed[:] = [library.num_threads for library in _libraries()]
        _holders += change
        for library, threads in zip(_libraries(), _allowed):
            if threads > 1:
                library.set_num_threads(1 if _holders else threads)


@contextmanager
def serial_blas() -> Iterator[None]:
    _hold(1)
    try:
        yield
    finally:
        _hold(-1)


@contextmanager
def callers_blas() -> Iterator[None]:
    """Give BLAS its threads back while a user's function runs inside `serial_blas`."""
    held = min(_holders, 1)
    _hold(-held)
    try:
        yield
    finally:
        _hold(held)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(threads, initializer=lambda: setattr(_local, "pooled", True))


def spread(task: Callable[[Item], Result], items: Iterable[Item], worthwhile: bool = True) -> list[Result]:
    """`task` on each item, in order; on several threads if that is `worthwhile`."""
    items = list(items)
    if len(items) > 1 and worthwhile and not hasattr(_local, "pooled"):
        with serial_blas():
            threads = max(_allowed, default=os.cpu_count() or 1)
            if threads > 1:
                return list(_pool(threads, os.getpid()).map(task, items))
    return [task(item) for item in items]


def totals(results: Iterable[Iterable[Any]]) -> list[Any]:
    """The sums of the pieces' first results, of their second ones, and so on, always in the same order."""
    return [sum(column[1:], column[0]) for column in zip(*results)]


def chunks(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
