"""Running many sequential searches side by side, so that the function is called on large batches.

A task is a generator that yields indices (m, d) and is sent the tensor's entries there.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from ttfit.tensor.linalg import Array

Result = TypeVar("Result")
Task = Generator[Array, Array, Result]

# To bound memory, a batch is sent off once it holds this many indices (points × variables).
LARGEST_BATCH = 2**21


def together(tasks: Sequence[Task[Result]]) -> Task[list[Result]]:
    """One task that requests, at each step, the entries that all unfinished `tasks` want."""
    results: list[Any] = [None] * len(tasks)
    answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while answers:
        waiting, answers, requests, size = answers, {}, {}, 0
        for count, (position, answer) in enumerate(waiting.items(), 1):
            try:
                requests[position] = tasks[position].send(answer)
                size += requests[position].size
            except StopIteration as end:
                results[position] = end.value
            if requests and (size > LARGEST_BATCH or count == len(waiting)):
                values = yield np.vstack(list(requests.values()))
                ends = np.cumsum([len(request) for request in requests.values()])
                answers.update(zip(requests, np.split(values, ends[:-1])))
                requests, size = {}, 0
    return results


def completed(task: Task[Result], entries: Callable[[Array], Array]) -> Result:
    """Run a task to its end, answering its requests with `entries`."""
    try:
        request = next(task)
        while True:
            request = task.send(entries(request))
    except StopIteration as end:
        return end.value
