"""The order in which the methods run. Each proposes values and policies, and simulation picks the best.

1. The linear-quadratic regulator. If it solves Bellman's equation, the search ends.
2. Independent or weakly coupled parts, each solved by a search of its own.
3. Dynamic programming on a grid, for up to four states. With three or four, step 4 may come first.
4. Fits to optimal open-loop runs, if the plant is differentiable.
5. Fitted policy iteration, if there are disturbances or discrete axes.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ttfit.bellman.feedback import Candidate
from ttfit.bellman.fitting import Learner
from ttfit.bellman.grid import grid_candidates, sizes
from ttfit.bellman.judge import Judge, Score
from ttfit.bellman.optimal_runs import optimal_runs
from ttfit.bellman.parts import Part, assembled, parts_of
from ttfit.bellman.plant import Plant
from ttfit.bellman.policy_iteration import policy_iteration
from ttfit.bellman.regulator import differentiable, regulator_of

JUDGED_RUNS = 256
# With disturbances, runs shorter than this are simulated in greater numbers.
SHORT_RUN = 256
# A method ends after PATIENCE rounds that lower neither the cost nor the value's error by these shares.
COST_GAIN = 0.01
VALUE_GAIN = 0.2
PATIENCE = 2
# The search ends when the value fitted to optimal runs predicts the policy's cost to this relative error.
ACCURATE = 3e-3
# With at most this many states, no fit can improve on the grid.
GRID_ONLY = 2
# With more, optimal runs come first if the regulator's value has an error below MILD. They continue if their
# first value's is below PROMISING, and the grid is skipped if the last one's is below BEYOND_GRID.
MILD, PROMISING, BEYOND_GRID = 0.75, 0.05, 0.01

Rounds = Iterator[list[Candidate]]
"""A method's proposals, round by round."""


class Trial(NamedTuple):
    candidate: Candidate
    score: Score
    kept: bool


class Search:
    """`best` is the best candidate so far. `allowance` gives the number of evaluations that remain."""

    def __init__(self, plant: Plant, allowance: Callable[[], float], rng: np.random.Generator) -> None:
        self.plant, self._allowance, self._rng = plant, allowance, rng
        self.regulator = regulator_of(plant, rng)
        self.baseline = self.best = self.regulator.candidate()
        self.judge = Judge.drawn(plant, affordable(plant, allowance(), JUDGED_RUNS), self.best.value, rng)
        self.score = self.judge.score(self.best.policy)
        self.misfit = self.judge.misfit(self.best.value, self.score)
        self.exact = False

    def trials(self) -> Iterator[Trial]:
        plant, rng = self.plant, self._rng
        yield Trial(self.baseline, self.score, True)
        self.exact = not self.score.diverged.any() and self.judge.exact(self.best.value, self.best.policy)
        if self.exact:
            return
        parts, independent = parts_of(self.regulator, rng)
        yield from self._by_parts(parts)
        if independent:
            return
        gridded = bool(sizes(plant, self._allowance()))
        if gridded and len(plant.states) > GRID_ONLY and self._mildly_nonlinear():
            # Such a grid is slow and coarse. It is not needed if a smooth fit matches the optimal runs.
            yield from self._while_promising(self._rounds(optimal_runs, Learner(self.regulator)))
            if self._within(BEYOND_GRID):
                return
        yield from map(self._tried, grid_candidates(self.regulator, self._allowance, rng))
        if gridded and len(plant.states) <= GRID_ONLY:
            return
        learner = Learner(self.regulator)
        if differentiable(plant):
            yield from self._while_gaining(self._rounds(optimal_runs, learner), 1 if gridded else PATIENCE)
        if plant.noisy or not plant.smooth:
            yield from self._while_gaining(self._rounds(policy_iteration, learner))

    def _by_parts(self, parts: list[Part]) -> Iterator[Trial]:
        """Solve each part with an equal share of what is left, and try the whole after each."""
        searches = [
            Search(part.plant, partial(self._share_of_allowance, len(parts) - k), self._rng)
            for k, part in enumerate(parts)
        ]
        for search in searches:
            for _ in search.trials():
                pass
            yield self._tried(assembled(self.plant, parts, [own.best for own in searches]))

    def _share_of_allowance(self, shares: int) -> float:
        return self._allowance() / shares

    def _rounds(self, method: Callable[..., Rounds], learner: Learner) -> Rounds:
        return method(learner, lambda: self.best, self._allowance, self._rng)

    def _while_gaining(self, rounds: Rounds, patience: int = PATIENCE) -> Iterator[Trial]:
        stalls = 0
        for candidates in rounds:
            score, error = self.score, max(self.misfit, 0)
            yield from map(self._tried, candidates)
            closer = max(self.misfit, 0) < (1 - VALUE_GAIN) * error
            gaining = closer or self.judge.gain(self.score, score) > COST_GAIN
            stalls = 0 if gaining else stalls + 1
            # With disturbances or discrete controls, optimal runs solve an easier problem and prove nothing.
            if stalls == patience or (not self.plant.noisy and self.plant.smooth and self._accurate(stalls)):
                return

    def _while_promising(self, rounds: Rounds) -> Iterator[Trial]:
        yield from map(self._tried, next(rounds, []))
        if self._within(PROMISING) and not self._within(ACCURATE):
            yield from self._while_gaining(rounds)

    def _mildly_nonlinear(self) -> bool:
        return self.plant.smooth and not self.plant.noisy and self._within(MILD)

    def _within(self, error: float) -> bool:
        """Whether no run fails, and the value predicts the policy's costs to this relative error."""
        return self._no_failures() and self.misfit < error

    def _no_failures(self) -> bool:
        return not (self.score.diverged + self.score.missed).any()

    def _accurate(self, stalls: int) -> bool:
        """Whether the policy costs what optimal runs do: at all starts, or after a stall at the user's."""
        error = self.judge.value_error(self.best.value, self.score) if stalls else self.misfit
        return self._no_failures() and error < ACCURATE

    def _tried(self, candidate: Candidate) -> Trial:
        """Keep the cheaper policy, and the value that predicts that policy's costs better."""
        judge = self.judge
        score = judge.score(candidate.policy)
        kept = judge.gain(score, self.score) > 0
        best, self.score = (candidate, score) if kept else (self.best, self.score)
        errors = {value: judge.misfit(value, self.score) for value in (candidate.value, self.best.value)}
        value = min(errors, key=errors.__getitem__)
        self.best, self.misfit = best._replace(value=value), errors[value]
        return Trial(candidate, score, kept)


def affordable(plant: Plant, allowance: float, wanted: int) -> int:
    """How many runs a judge may have, if scoring one policy may take a twentieth of the allowance."""
    if plant.noisy:
        # Scatter hides small differences between policies, and short runs are cheap.
        wanted *= int(np.clip(SHORT_RUN // plant.steps, 1, 16))
    each = plant.steps * (2 if plant.noisy else 1) * (1 if plant.starts is None else 2)
    return int(np.clip(allowance / 20 / each, 8, wanted))
