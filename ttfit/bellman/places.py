"""Choosing the states at which fits get data.

Points cannot fill a box of many states, so they are taken from the starts and from where runs go.
"""

import numpy as np

from ttfit.bellman.feedback import Policy
from ttfit.bellman.plant import Plant
from ttfit.bellman.simulation import trajectory
from ttfit.tensor.linalg import Array

# Runs also start up to this many half-widths around the given starts.
NEIGHBOURHOOD = 0.3
# If the user gave starts, a run from elsewhere in the box has this weight in a fit.
BOX_WEIGHT = 0.03
# No run is started from a visited state that lies this many half-widths from the centre.
STRAYED = 3.0
# After this many steps, a run depends little on its start.
SETTLING_STEPS = 24


def starts(plant: Plant, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Initial states and their weights: uniform in the box, or half of them near the user's starts if any."""
    x, weights = plant.states.sample(rng, count), np.ones(count)
    if plant.starts is not None:
        near = rng.permutation(count)[: count // 2]
        spread = NEIGHBOURHOOD * rng.random((len(near), 1)) * [axis.continuous for axis in plant.states]
        centres = plant.starts[rng.integers(len(plant.starts), size=len(near))]
        x[near] = plant.states.wrapped(centres + spread * (x[near] - plant.centre))
        weights[np.setdiff1d(range(count), near)] = BOX_WEIGHT
    return x, weights


def towards_costly_corners(plant: Plant, form: Array, x: Array, rng: np.random.Generator) -> Array:
    """States moved part of the way to random corners of the box, mostly where the quadratic `form` is large.

    In many dimensions, uniform states have little extent along any one direction. They would never show the
    plant's slow and unstable modes at full size, such as the smooth profiles of a discretised field.
    """
    values, vectors = np.linalg.eigh(form[1:, 1:])
    directions = (rng.normal(size=x.shape) * np.sqrt(np.abs(values))) @ vectors.T
    return x + rng.random((len(x), 1)) * (np.where(directions > 0, plant.box[1], plant.box[0]) - x)


def visited(
    plant: Plant, policy: Policy, x: Array, steps: int, first: int, rng: np.random.Generator
) -> Array:
    """For each start, a random state that the policy's run visits within `steps` steps."""
    states = trajectory(plant, policy.at, x, steps, rng, first).states
    there = states[np.arange(len(x)), np.ceil(steps * rng.random(len(x)) ** 2).astype(int)]
    return np.where(distance(plant, there)[:, None] < STRAYED, there, x)


def mixed(
    plant: Plant, policy: Policy, count: int, first: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """States and their weights: half are starts, and half are visited by the policy from such starts."""
    x, weights = starts(plant, count, rng)
    x[::2] = visited(plant, policy, x[::2], min(plant.steps - first, 2 * SETTLING_STEPS), first, rng)
    return x, weights


def distance(plant: Plant, x: Array) -> Array:
    """The distance from the centre of the box in the maximum norm: 1 on the box's faces."""
    return np.abs(plant.offset(x, plant.centre)).max(axis=1)


def first_steps(plant: Plant) -> list[int]:
    """The times at which runs begin. With a horizon, the policy must be good in the box at all times."""
    return sorted({plant.horizon * k // 4 for k in range(4)} | {plant.horizon - 1}) if plant.horizon else [0]
