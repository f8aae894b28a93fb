"""`ttfit.control`: running the search, then measuring its result on new starts."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.bellman.judge import Judge
from ttfit.bellman.problem import Counter, Problem
from ttfit.bellman.search import JUDGED_RUNS, Search, Trial, affordable
from ttfit.bellman.simulation import trajectory
from ttfit.bellman.solution import Iteration, Solution
from ttfit.errors import InputError, PoorFitWarning
from ttfit.meter import BudgetSpent
from ttfit.model.domain import AxesLike
from ttfit.tensor.seeds import generator
from ttfit.tensor.threads import serial_blas

# A policy is poor if a larger share of runs miss the target, or if the value has a larger relative error.
MOST_MISSED = 0.01
MOST_VALUE_ERROR = 0.2
# This share of a budget is kept for the final simulation, which has four times the runs of the others.
RESERVE = 0.3
EXAMPLES, EXAMPLE_STEPS = 4, 400
ENDINGS = {
    "exact": "Bellman's equation holds to rounding error.",
    "finished": "Further iterations no longer improve the policy.",
    "budget": "The budget is spent.",
    "interrupted": "Interrupted; this is the best policy so far.",
}


def control(
    step: Callable[..., Any],
    cost: Callable[..., Any],
    states: AxesLike,
    controls: AxesLike,
    *,
    discount: float = 1.0,
    horizon: int | None = None,
    final_cost: Callable[..., Any] | None = None,
    target: Any = None,
    starts: Any = None,
    disturbances: Any = None,
    dt: float | None = None,
    budget: int | None = None,
    seed: int | None = 0,
    callback: Callable[[Iteration], object] | None = None,
) -> Solution:
    """Find the feedback policy that minimises the mean of Σ_t discountᵗ·cost(x_t, u_t), and its value
    function.

    Parameters
    ----------
    step : callable
        ``step(x, u)`` gives the next states (m, d) for states x (m, d) and controls u (m, c). With
        `disturbances` it is ``step(x, u, w)``. It must be fast, since it is given millions of rows.
    cost : callable
        ``cost(x, u)`` gives the costs (m,) of those steps. An infinite cost forbids a step.
    states : list or dict of axes
        The d ranges in which the policy must be good; runs may leave them. Mark angles as ``periodic``.
    controls : list or dict of axes
        For each of the c controls, a range or a list of allowed numbers.
    discount : float, optional
        The discount factor of one step, in (0, 1]. It is per step also with `dt`.
    horizon : int, optional
        The number of steps. By default the horizon is infinite.
    final_cost : callable, optional
        ``final_cost(x)`` gives the costs (m,) of the states at the horizon.
    target : array_like, shape (d,), optional
        A state that can be held at no cost. A policy that does not reach it is reported as poor.
    starts : array_like, shape (n, d), optional
        The initial states that matter most. Fits concentrate on them, and costs are reported from them.
    disturbances : list or dict of axes or of SciPy's frozen distributions, optional
        Independent random inputs, drawn anew in each step and passed as w (m, q). They need a discount or a
        horizon.
    dt : float, optional
        If given, `step` returns time derivatives and `cost` a rate. Controls and disturbances are held
        constant for this long.
    budget : int, optional
        The most rows that `step` may be given in all. By default there is no limit.
    seed : int or None, optional
        The seed of all random choices.
    callback : callable, optional
        Called with an `Iteration` after each proposed policy has been simulated.

    Returns
    -------
    Solution
        The ``policy`` and the ``value`` function, with their cost and errors as measured by simulation.

    Warns
    -----
    PoorFitWarning
        If runs diverge or miss the target, or the value function is far from the simulated costs.

    Notes
    -----
    The solver starts from the linear-quadratic regulator. For up to four states it then uses dynamic
    programming on a grid [1]_. For three or more it fits trains to optimal open-loop runs [2]_, which finds
    local optima. docs/control.md has the details.

    References
    ----------
    .. [1] H. J. Kushner and P. Dupuis, "Numerical Methods for Stochastic Control Problems in Continuous
       Time", 2nd edition, Springer, 2001.
    .. [2] W. Li and E. Todorov, "Iterative linear quadratic regulator design for nonlinear biological
       movement systems", ICINCO, 2004.
    """
    problem = Problem(
        step, cost, states, controls, discount, horizon, final_cost, target, starts, disturbances, dt
    )
    solver = Solver(problem, budget, seed)
    solution = solver.concluded(solver.run(callback))
    if solution.poor:
        warnings.warn(solution.stop, PoorFitWarning, stacklevel=2)
    return solution


class Solver:
    """Checks the problem when it is made. `run` then searches, and `concluded` measures the result."""

    def __init__(self, problem: Problem, budget: int | None, seed: int | None) -> None:
        self._budget = math.inf if budget is None else limits.whole_number("budget", budget, 1, 10**15)
        self._counter, self._rng, self._began = Counter(), generator(seed), time.perf_counter()
        self._counter.limit = (1 - RESERVE) * self._budget
        self.history: list[Iteration] = []
        try:
            with np.errstate(all="ignore"), serial_blas():
                self.plant = problem.plant(self._counter, self._rng)
        except BudgetSpent:
            raise self._too_small() from None

    def _too_small(self) -> InputError:
        return InputError(
            f"a budget of {self._budget:,} is too small to simulate a policy; it counts rows passed to step,"
            " and a solution usually takes millions",
            "budget",
        )

    def run(self, callback: Callable[[Iteration], object] | None = None) -> str:
        """Search, and return the reason for stopping."""
        try:
            with np.errstate(all="ignore"), serial_blas():
                self._search = Search(self.plant, self._counter.left, self._rng)
                for trial in self._search.trials():
                    self.history.append(self._iteration(trial))
                    if callback:
                        callback(self.history[-1])
        except BudgetSpent:
            if not self.history:
                raise self._too_small() from None
            return "budget"
        return "exact" if self._search.exact else "finished"

    def _iteration(self, trial: Trial) -> Iteration:
        (method, value, policy), score, judge = trial.candidate, trial.score, self._search.judge
        residual, cost = judge.residual(value, policy), judge.cost(score)[0]
        return Iteration(
            evaluations=self._counter.spent,
            seconds=time.perf_counter() - self._began,
            max_rank=max(value.max_rank, policy.max_rank),
            method=method,
            cost=cost,
            baseline_cost=self.history[0].cost if self.history else cost,
            residual=residual,
            value_error=judge.value_error(value, score),
            failed=float(np.mean(score.diverged + score.missed)),
            kept=trial.kept,
        )

    def concluded(self, reason: str) -> Solution:
        """The best value and policy, scored on new starts: the scores that selected them are biased low."""
        search, self._counter.limit = self._search, self._budget
        (method, value, policy), baseline = search.best, search.baseline
        judge = Judge.drawn(
            self.plant, affordable(self.plant, 4 * self._counter.left(), 4 * JUDGED_RUNS), value, self._rng
        )
        try:
            with np.errstate(all="ignore"), serial_blas():
                score = judge.score(policy)
                baseline_cost = judge.cost(
                    score if policy is baseline.policy else judge.score(baseline.policy)
                )[0]
                (cost, cost_error), value_error = judge.cost(score), judge.value_error(value, score)
                residual, steps = judge.residual(value, policy), min(self.plant.steps, EXAMPLE_STEPS)
                examples = trajectory(self.plant, policy.at, judge.examples(EXAMPLES), steps, self._rng)
        except BudgetSpent:
            raise self._too_small() from None
        self._counter.limit = math.inf
        diverged, missed, faults = float(score.diverged.mean()), float(score.missed.mean()), []
        if diverged:
            faults.append(f"{_share(diverged)} of its runs diverge, or their cost keeps growing")
        if missed > MOST_MISSED or score.missed[: judge.given].any():
            faults.append(f"{_share(missed)} of its runs do not reach the target")
        if not faults and value_error > MOST_VALUE_ERROR:
            faults.append(
                f"its simulated costs differ from the value function by {_share(value_error)},"
                " so it may be far from optimal"
            )
        return Solution(
            value=value,
            policy=policy,
            method=method,
            cost=cost,
            cost_error=cost_error,
            baseline=baseline.method,
            baseline_cost=baseline_cost,
            residual=residual,
            value_error=value_error,
            diverged=diverged,
            missed=missed,
            poor=bool(faults),
            stop=ENDINGS[reason] + (f" The policy is poor: {', and '.join(faults)}." if faults else ""),
            reason=reason,
            evaluations=self._counter.spent,
            seconds=time.perf_counter() - self._began,
            history=tuple(self.history),
            examples=examples,
            rest=self.plant.states.snapped(search.regulator.x[None])[0],
            plant=self.plant,
        )


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"
