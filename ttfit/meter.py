"""Holding a function to its budget."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ttfit import limits
from ttfit.errors import InputError, TTFitError
from ttfit.model.layout import Results
from ttfit.results import Function
from ttfit.tensor.linalg import Array


class BudgetSpent(TTFitError):
    """The next batch of evaluations would exceed the budget."""


class Answer(NamedTuple):
    values: Array
    answered: Array  # False where the allowance ran out first; the value is NaN there, but nothing failed
    cost: int
    outputs: list[Results | None] | None = None  # if there are several, which `values` then only summarise


class SeveralOutputs(InputError):
    """A solver for one output met more. It holds their values, so that another solver can use them."""

    def __init__(self, coordinates: Array, answer: Answer) -> None:
        super().__init__(
            "the function returned several outputs, or complex ones. Only cross, eval, and fit without a goal"
            " take those; for anything else, return one real number per point"
        )
        self.coordinates, self.answer = coordinates, answer


class Costly(ABC):
    """A function that may need more than one call for a point, as it does to retry a failure."""

    @abstractmethod
    def within(self, coordinates: Array, allowance: int) -> Answer:
        """The values that at most `allowance` calls give."""

    def __call__(self, coordinates: Array) -> Array:
        if (answer := self.within(coordinates, limits.EVALUATIONS)).outputs:
            raise SeveralOutputs(coordinates, answer)
        return answer.values


class Meter:
    """A function that counts its evaluations and refuses to exceed a budget."""

    def __init__(self, function: Function, budget: int | None = None) -> None:
        self._function = function
        self.budget, self.limited = limits.EVALUATIONS, budget is not None
        if budget is not None:
            self.budget = limits.whole_number("budget", budget, 1, limits.EVALUATIONS)
        self.spent = 0

    @property
    def left(self) -> int:
        return self.budget - self.spent

    @contextmanager
    def keeping(self, count: int) -> Iterator[None]:
        """Hold back some of the budget for later."""
        self.budget -= count
        try:
            yield
        finally:
            self.budget += count

    def __call__(self, coordinates: Array) -> Array:
        return self.answer(coordinates).values

    def answer(self, coordinates: Array, several: bool = False) -> Answer:
        """The values, and which points were not evaluated because retries used up the budget."""
        count = len(coordinates)
        if count > self.left:
            raise BudgetSpent(f"the budget of {self.budget:,} is too small, once retries are counted")
        if count and isinstance(self._function, Costly):
            answer = self._function.within(coordinates, self.left)
        else:
            answer = Answer(
                self._function(coordinates) if count else np.empty(0), np.full(count, True), count
            )
        self.spent += answer.cost
        if answer.outputs and not several:
            raise SeveralOutputs(coordinates, answer)
        return answer
