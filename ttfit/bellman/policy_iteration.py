"""Fitted policy iteration, for what open-loop runs cannot handle: disturbances and discrete choices.

The value is fitted to the simulated costs of the policy, and the policy to the controls that minimise
Bellman's operator. With disturbances, simulated costs scatter widely, so the last value V serves as a control
variate. Let δ(x) = E[cost + γ·V(next)] − V(x), computed by quadrature. The policy's cost is then V(x₀) + E
Σ_t γᵗ·δ(x_t), and only the small δ are sampled.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ttfit.bellman import improvement, places
from ttfit.bellman.backup import lookahead
from ttfit.bellman.feedback import Candidate, Policy, Value, with_time
from ttfit.bellman.fitting import Labels, Learner, joined
from ttfit.bellman.plant import Plant
from ttfit.bellman.simulation import runs, trajectory
from ttfit.tensor.linalg import Array

MOST_ROUNDS = 8
STATES = 4_096
NUDGE = 1e-4


def policy_iteration(
    learner: Learner, best: Callable[[], Candidate], allowance: Callable[[], float], rng: np.random.Generator
) -> Iterator[list[Candidate]]:
    """The candidate of each round. A round evaluates the best policy so far, which need not be the last."""
    plant, value = learner.plant, best().value
    first_steps = places.first_steps(plant)
    for _ in range(MOST_ROUNDS):
        policy = best().policy
        per_run = 2 * places.SETTLING_STEPS * len(plant.disturbances.weights) if plant.noisy else plant.steps
        each = 1 + len(plant.states) if plant.smooth else 1
        count, parts = int(np.clip(allowance() / 4 / per_run / each, 64, STATES // min(each, 4))), []
        for first in first_steps:
            x, weights = places.mixed(plant, policy, count // len(first_steps), first, rng)
            parts.append(_labelled(plant, value, policy, x, weights, first, int(rng.integers(2**63))))
        if len((labels := joined(parts)).values) < 32:
            return
        value = learner.value(labels)
        count = int(
            np.clip(
                allowance() / 4 / improvement.evaluations_per_state(plant),
                64,
                STATES // (2 if plant.smooth else 1),
            )
        )
        yield [improvement.improved(learner, value, policy, count, rng)]


def _labelled(
    plant: Plant, value: Value, policy: Policy, x: Array, weights: Array, first: int, seed: int
) -> Labels:
    """Labels of the policy's costs. For a smooth plant, also gradients, by common random numbers."""

    def costs(nudge: Array | float) -> Array:
        return _costs(
            plant, value, policy, plant.states.wrapped(x + nudge), first, np.random.default_rng(seed)
        )

    labels = Labels.plain(with_time(x, first, plant.horizon), costs(0.0), weights, x.shape[1])
    if plant.smooth:
        changes = np.array([costs(nudge) for nudge in NUDGE * np.diag(plant.scale)]) - labels.values
        labels = labels._replace(gradients=changes.T / NUDGE, gradient_weights=weights)
    return labels.rows(np.isfinite(labels.values + labels.gradients.sum(axis=1)))


def _costs(
    plant: Plant, value: Value, policy: Policy, x: Array, first: int, rng: np.random.Generator
) -> Array:
    """The policy's total cost from each state. With disturbances, late δ are replaced by their last mean."""
    if not plant.noisy:
        return runs(plant, policy.at, x, rng, first).costs
    left = plant.steps - first
    steps, total = min(places.SETTLING_STEPS, left), value.at(x, first)
    run = trajectory(plant, policy.at, x, steps, rng, first)
    for t in range(steps):
        state = run.states[:, t]
        errors = lookahead(plant, value, state, run.controls[:, t], first + t) - value.at(state, first + t)
        total += plant.discount**t * errors
    finite = errors[np.isfinite(errors)]
    return total + (plant.discount ** np.arange(steps, left)).sum() * finite.sum() / max(len(finite), 1)
