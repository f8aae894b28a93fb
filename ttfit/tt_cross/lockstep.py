"""Running many sequential searches side by side, so that the function is called on large batches.

A task is a generator that yields indices (m, d) and is sent the tensor's entries there.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from ttfit.tensor.linalg import Array

Result = TypeVar("Result")
Task = Generator[Array, Array, Result]


def together(tasks: Sequence[Task[Result]]) -> Task[list[Result]]:
    """One task that requests, at each step, the entries that all unfinished `tasks` want."""
    results: list[Any] = [None] * len(tasks)
    answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while True:
        requests = {}
        for position, answer in answers.items():
            try:
                requests[position] = tasks[position].send(answer)
            except StopIteration as end:
                results[position] = end.value
        if not requests:
            return results
        values = yield np.vstack(list(requests.values()))
        ends = np.cumsum([len(request) for request in requests.values()])
        answers = dict(zip(requests, np.split(values, ends[:-1])))


def completed(task: Task[Result], entries: Callable[[Array], Array]) -> Result:
    """Run a task to its end, answering its requests with `entries`."""
    try:
        request = next(task)
        while True:
            request = task.send(entries(request))
    except StopIteration as end:
        return end.value
