"""Points that are being evaluated together, and the attempts made at them."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ttfit.model.layout import Results
from ttfit.tensor.linalg import Array


class Attempt(NamedTuple):
    """One call of the simulator, on these rows of a batch."""

    rows: Array
    values: Array  # NaN where it failed
    seconds: float
    error: str
    retried: Array  # which of the rows are to be tried again
    outputs: list[Results] | None = None  # for each row, if the simulator has several
    gaps: str | None = None  # the reason why some of those outputs are missing


class Batch:
    """At most `allowance` points are handed to the simulator. `commit` gets the attempts as they end."""

    def __init__(
        self, points: Array, retries: Array, allowance: int, commit: Callable[[list[Attempt]], object]
    ) -> None:
        self.points, self.retries, self.allowance, self.commit = points, retries, allowance, commit
        self.values = np.full(len(points), np.nan)
        self.failures = np.zeros(len(points), dtype=int)
        self.settled = np.zeros(len(points), dtype=bool)  # has a value, or has failed for good
        self.outputs: dict[int, Results] = {}
        self.calls = 0
        self.again: deque[Array] = deque()  # the rows of calls that wait for a retry
        self._next = 0

    @property
    def remaining(self) -> bool:
        return self.calls < self.allowance and (bool(self.again) or self._next < len(self.values))

    def take(self, size: int) -> Array:
        """The rows of the next call. Retries go first."""
        affordable = self.allowance - self.calls
        if self.again:
            rows = self.again.popleft()[:affordable]
        else:
            start, self._next = self._next, min(self._next + min(size, affordable), len(self.values))
            rows = np.arange(start, self._next)
        self.calls += len(rows)
        return rows
