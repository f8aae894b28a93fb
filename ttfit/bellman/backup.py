"""Bellman's operator at single states: (TV)(x) = min over u of E[cost(x, u) + discount·V(step(x, u, w))].

The minimum is found by coordinate descent over the controls. A discrete control tries each of its values. A
continuous one takes parabolic steps of shrinking length, and so stays near the policy's control. That is
deliberate: a global search would mostly find the places where the fitted V is too low.
"""

from typing import Any

import numpy as np

from ttfit.bellman.feedback import Value
from ttfit.bellman.plant import Plant
from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import chunks

# The spacings of the three points of each parabola, in half-widths of the control.
STEPS = (1 / 4, 1 / 16, 1 / 256)
# A discrete control with more values than this tries only this many, evenly spread.
MOST_LEVELS = 64
# Quadrature points share a call of the plant, up to about this many rows.
BATCH = 2_048


def lookahead(plant: Plant, value: Value, x: Array, u: Array, t: Any = 0) -> Array:
    """Q(x, u): the expected cost of applying u (m, c) in x (m, d), with `value` for all later steps."""
    total, rule = np.zeros(len(x)), plant.disturbances
    for part in chunks(len(rule.weights), max(BATCH // max(len(x), 1), 1)):
        count = part.stop - part.start
        w, after = rule.points[part].repeat(len(x), axis=0), (np.tile(t, count) if np.ndim(t) else t) + 1
        following, cost = plant.advance(np.tile(x, (count, 1)), np.tile(u, (count, 1)), w)
        later = value.at(following, after)
        if plant.horizon and np.any(ended := after == plant.horizon):
            later = np.where(ended, plant.final_cost(following), later)
        total += rule.weights[part] @ (cost + plant.discount * later).reshape(count, -1)
    return total


def backup(plant: Plant, value: Value, x: Array, u: Array, t: Any = 0) -> tuple[Array, Array]:
    """The best controls (m, c) that a search from `u` finds, and their lookahead (m,), which is TV."""
    u, least = u.copy(), lookahead(plant, value, x, u, t)

    def attempt(k: int, column: Any) -> Array:
        trial = u.copy()
        trial[:, k] = column
        cost = lookahead(plant, value, x, trial, t)
        better = cost < least
        u[better], least[better] = trial[better], cost[better]
        return cost

    for step in STEPS if plant.controls.any_continuous or len(plant.controls) > 1 else STEPS[:1]:
        for k, axis in enumerate(plant.controls):
            if not axis.continuous:
                for level in levels_of(axis.nodes, MOST_LEVELS):
                    attempt(k, level)
                continue
            (low, high), h = axis.bounds, step * plant.control_scale[k]
            centre = np.clip(u[:, k], low + h, high - h)
            below, middle, above = (attempt(k, np.clip(centre + side * h, low, high)) for side in (-1, 0, 1))
            shift = np.nan_to_num((below - above) / (2 * np.maximum(below - 2 * middle + above, 1e-300)))
            attempt(k, np.clip(centre + h * np.clip(shift, -4, 4), low, high))
    return u, least


def levels_of(nodes: Array, most: int) -> Array:
    """All the nodes, or `most` of them evenly spread from the first to the last."""
    return nodes[np.unique(np.linspace(0, len(nodes) - 1, min(most, len(nodes))).round().astype(int))]
