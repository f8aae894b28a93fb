"""Alternating least squares: the order of the work, whatever the samples are."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array


class Problem(Protocol):
    """Samples that can summarise the cores on either side of one core, and solve for that core."""

    def edge(self) -> Any: ...

    def advance(self, side: Any, k: int, core: Array, forward: bool) -> Any: ...

    def solve(self, k: int, left: Any, right: Any, core: Array) -> Array: ...

    def centred(self, cores: Sequence[Array]) -> list[Array]: ...

    def split(self, core: Array) -> tuple[Array, Array]: ...


def right_sides(problem: Problem, cores: Sequence[Array]) -> list[Any]:
    """For each core, the summary of the cores after it."""
    sides = [problem.edge()]
    for k in range(len(cores) - 1, 0, -1):
        sides.append(problem.advance(sides[-1], k, cores[k].transpose(2, 1, 0), False))
    return sides[::-1]


def sweeps(problem: Problem, start: Sequence[Array]) -> Iterator[list[Array]]:
    """The cores after each sweep, there and back. The core being solved is the only non-orthogonal one."""
    cores = problem.centred(start)
    last = len(cores) - 1
    lefts, rights = [problem.edge()] + [None] * last, right_sides(problem, cores)
    cores[0] = problem.solve(0, lefts[0], rights[0], cores[0])
    while True:
        for k in range(last):
            cores[k], rest = problem.split(cores[k])
            lefts[k + 1], rights[k] = problem.advance(lefts[k], k, cores[k], True), None
            cores[k + 1] = problem.solve(
                k + 1, lefts[k + 1], rights[k + 1], gauge.from_left(rest, cores[k + 1])
            )
        for k in range(last, 0, -1):
            mirror, rest = problem.split(cores[k].transpose(2, 1, 0))
            cores[k] = mirror.transpose(2, 1, 0)
            rights[k - 1], lefts[k] = problem.advance(rights[k], k, mirror, False), None
            cores[k - 1] = problem.solve(k - 1, lefts[k - 1], rights[k - 1], cores[k - 1] @ rest.T)
        yield list(cores)
