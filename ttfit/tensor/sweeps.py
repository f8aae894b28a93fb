"""The order of the steps in alternating least squares, independent of the kind of samples."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from ttfit.tensor import gauge
from ttfit.tensor.linalg import Array


class Summarised(Protocol):
    """Something whose *side* summarises, for all samples, the cores to the left or to the right of a bond."""

    stride: int  # one side in this many is stored, and the others are recomputed when needed

    def edge(self) -> Any:
        """The side beyond an end of the train."""

    def advance(self, side: Any, k: int, core: Array, forward: bool) -> Any:
        """The side after core k, which is given mirrored if the direction is not `forward`."""


class Problem(Summarised, Protocol):
    """A least-squares problem that can be solved for one core at a time."""

    def solve(self, k: int, left: Any, right: Any, core: Array) -> Array:
        """The best core k while the others stay fixed."""

    def centred(self, cores: Sequence[Array]) -> list[Array]:
        """The same train with all cores but the first right-orthogonal."""

    def split(self, core: Array) -> tuple[Array, Array]:
        """A left-orthogonal core, and the factor for its right neighbour."""


class Sides:
    """The sides in one direction, kept up to date while a sweep moves along `cores` and changes them."""

    def __init__(self, problem: Summarised, cores: Sequence[Array], forward: bool) -> None:
        self._problem, self._cores, self._forward = problem, cores, forward
        self._kept = {0: problem.edge()}  # by the number of cores summarised, in rising order

    def at(self, k: int) -> Any:
        """The side next to core k. Stored sides that include core k are dropped, since it may change."""
        last, stride, kept = len(self._cores) - 1, self._problem.stride, self._kept
        wanted = k if self._forward else last - k
        while (depth := next(reversed(kept))) > wanted:
            del kept[depth]
        for done in range(depth, wanted):
            j = done if self._forward else last - done
            core = self._cores[j] if self._forward else self._cores[j].transpose(2, 1, 0)
            kept[done + 1] = self._problem.advance(kept[done], j, core, self._forward)
            if (done - stride) % stride:
                kept.pop(done - stride, None)
        return kept[wanted]


def sweeps(problem: Problem, start: Sequence[Array]) -> Iterator[list[Array]]:
    """The cores after each sweep, forwards and back. Only the core being solved is not orthogonal."""
    cores = problem.centred(start)
    lefts, rights = Sides(problem, cores, True), Sides(problem, cores, False)

    def solve(k: int, core: Array) -> None:
        cores[k] = problem.solve(k, lefts.at(k), rights.at(k), core)

    solve(0, cores[0])
    while True:
        for k in range(len(cores) - 1):
            cores[k], rest = problem.split(cores[k])
            solve(k + 1, gauge.from_left(rest, cores[k + 1]))
        for k in range(len(cores) - 1, 0, -1):
            mirror, rest = problem.split(cores[k].transpose(2, 1, 0))
            cores[k] = mirror.transpose(2, 1, 0)
            solve(k - 1, cores[k - 1] @ rest.T)
        yield list(cores)
