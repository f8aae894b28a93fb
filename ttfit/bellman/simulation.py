"""Running a policy in closed loop."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ttfit.bellman.plant import Plant
from ttfit.tensor.linalg import Array

Feedback = Callable[[Array, int], Array]
"""From states (m, d) and the number of steps taken to controls (m, c)."""

# A state that moves by less than this many half-widths in a step is at rest.
REST = 1e-7
# A run counts as diverged if its last step's cost, continued for a tenth of the run's length, would add this
# share to its total.
UNSETTLED_SHARE = 0.05
# A run has reached the target if it ends within this many half-widths of it.
NEAR = 0.1
# Disturbances are drawn for this many steps at once.
DRAWN_STEPS = 32


class Trajectory(NamedTuple):
    """Runs in closed loop. From a single initial state, the leading dimension m is absent.

    Attributes
    ----------
    states : ndarray, shape (m, steps + 1, d)
        The initial state, and the state after each step.
    controls : ndarray, shape (m, steps, c)
        The control applied in each step.
    costs : ndarray, shape (m, steps)
        The cost of each step, without the discount. It is infinite where a step failed or diverged.
    cost : ndarray, shape (m,)
        The discounted total. It includes the final cost if the run reaches the horizon.
    """

    states: Array
    controls: Array
    costs: Array
    cost: Array


class Runs(NamedTuple):
    """For each start, the total cost, and whether the run diverged and whether it ended off the target."""

    costs: Array
    diverged: Array
    missed: Array


def _draws(plant: Plant, rng: np.random.Generator, count: int) -> Iterator[Array]:
    while True:
        yield from plant.disturbances.draws(rng, DRAWN_STEPS, count)


def trajectory(
    plant: Plant, policy: Feedback, x: Array, steps: int, rng: np.random.Generator, first: int = 0
) -> Trajectory:
    """The runs from states (m, d) at time `first`. The total has the final cost if they reach the horizon."""
    states, controls, costs = [x], [], []
    for t, w in zip(range(first, first + steps), _draws(plant, rng, len(x))):
        controls.append(policy(x, t))
        x, cost = plant.advance(x, controls[-1], w)
        states.append(x)
        costs.append(cost)
    total = plant.discount ** np.arange(steps) @ np.array(costs)
    if first + steps == plant.horizon:
        total += plant.discount**steps * plant.final_cost(x)
    return Trajectory(np.stack(states, axis=1), np.stack(controls, axis=1), np.stack(costs, axis=1), total)


def runs(plant: Plant, policy: Feedback, x: Array, rng: np.random.Generator, first: int = 0) -> Runs:
    """The outcomes of complete runs from states (m, d) at time `first`. A run at rest is extrapolated."""
    steps = plant.steps - first
    weights = plant.discount ** np.arange(steps + 1.0)
    remaining = np.cumsum(weights[::-1])[::-1] - weights[-1]
    may_rest = not (plant.horizon or plant.noisy)
    x, active = x.copy(), np.arange(len(x))
    totals, last = np.zeros(len(x)), np.zeros(len(x))
    for t, w in zip(range(steps), _draws(plant, rng, len(x))):
        now = x[active]
        following, cost = plant.advance(now, policy(now, first + t), w[active])
        resting = may_rest & (np.abs(following - now) < REST * plant.scale).all(axis=1)
        totals[active] += np.where(resting, remaining[t], weights[t]) * cost
        x[active], last[active] = following, np.abs(cost)
        active = active[~resting & np.isfinite(cost)]
        if not len(active):
            break
    if plant.horizon:
        totals += weights[-1] * plant.final_cost(x)
    finite = np.isfinite(totals)
    typical = np.median(np.abs(totals[finite])) if finite.any() else 0.0
    growth = 0.0 if plant.horizon else weights[-1] * last * steps / 10
    diverged = ~finite | (growth > UNSETTLED_SHARE * np.maximum(np.abs(totals), typical))
    missed = np.zeros(len(x), dtype=bool)
    if plant.target is not None:
        # A run whose steps cost nothing is as close to the target as the cost requires.
        missed = (np.abs(plant.offset(x, plant.target)) > NEAR).any(axis=1) & (last > 1e-9 * typical)
    return Runs(np.where(finite, totals, np.inf), diverged, missed & ~diverged)
