"""Finite differences of a plant. Variables are z = (x, u), each in half-widths of its range."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ttfit.bellman.plant import Plant
from ttfit.tensor.linalg import Array

# About the fourth and the second root of machine precision, which balance truncation against rounding.
CENTRAL_STEP = 2e-4
FORWARD_STEP = 1e-7


class Expansion(NamedTuple):
    """A function near a point: values (q,), gradients (n, q) and Hessians (n, n, q)."""

    value: Array
    gradient: Array
    hessian: Array


@cache
def _stencil(n: int) -> Array:
    unit = np.eye(n)
    ways = np.concatenate([unit, *(unit[k] + unit[:k] for k in range(n))])
    return CENTRAL_STEP * np.r_[np.zeros((1, n)), ways, -ways]


def expansion(function: Callable[[Array], Array], n: int) -> Expansion:
    """Second-order central differences at zero of a function from offsets (m, n) to values (m, q)."""
    values = function(_stencil(n))
    plus, minus = np.split(values[1:] - values[0], 2)
    along, (rows, columns) = (plus + minus) / CENTRAL_STEP**2, np.tril_indices(n, -1)
    hessian = np.empty((n, n, values.shape[1]))
    hessian[range(n), range(n)] = along[:n]
    hessian[rows, columns] = hessian[columns, rows] = (along[n:] - along[rows] - along[columns]) / 2
    return Expansion(values[0], (plus - minus)[:n] / (2 * CENTRAL_STEP), hessian)


def step_expansion(plant: Plant, x: Array, u: Array) -> Expansion:
    """The expansion in z of the next state's offset from x, with that of the cost as a last column.

    The differences are taken just inside the controls' bounds, and the result is extrapolated back to u.
    """
    margin = CENTRAL_STEP * plant.control_scale
    inner = np.clip(u, plant.limits[0] + margin, plant.limits[1] - margin)

    def outcome(offsets: Array) -> Array:
        following, cost = plant.shifted(x[None], inner[None], offsets[None])
        return np.column_stack([plant.offset(following[0], x), cost[0]])

    value, gradient, hessian = expansion(outcome, len(x) + len(u))
    back = np.r_[np.zeros(len(x)), (u - inner) / plant.control_scale]
    bend = np.tensordot(back, hessian, 1)
    return Expansion(value + back @ (gradient + bend / 2), gradient + bend, hessian)


def jacobians(plant: Plant, x: Array, u: Array) -> tuple[Array, Array]:
    """The derivatives in z of the next state (m, n, d) and of the cost (m, n), by one-sided differences."""
    d, n = x.shape[1], x.shape[1] + u.shape[1]
    steps = np.full((len(x), n), FORWARD_STEP)
    steps[:, d:][u > plant.limits.mean(axis=0)] *= -1
    offsets = np.zeros((len(x), n + 1, n))
    offsets[:, range(1, n + 1), range(n)] = steps
    following, cost = plant.shifted(x, u, offsets)
    moves = plant.offset(following[:, 1:], following[:, :1]) / steps[:, :, None]
    return moves, np.nan_to_num((cost[:, 1:] - cost[:, :1]) / steps, posinf=0, neginf=0)


def convex(hessian: Array) -> Array:
    """The symmetric matrix with its eigenvalues replaced by their magnitudes, and kept above zero."""
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian, posinf=0, neginf=0))
    return (vectors * (np.abs(values) + 1e-12 * np.abs(values).max() + 1e-100)) @ vectors.T


def bounded_step(hessian: Array, gradient: Array, coupling: Array, room: Array) -> tuple[Array, Array, Array]:
    """Newton's step (m, c) for the controls, kept within the bounds `room` (2, m, c).

    `coupling` (m, c, d) is the mixed derivative in control and state. Also returns the feedback gain (m, c,
    d), which is zero for a control at its bound, and by how much the unconstrained step exceeds the bounds
    (m, c).
    """
    identity = np.eye(gradient.shape[1])
    diagonal = np.einsum("mcc->mc", hessian)
    hessian = (
        np.nan_to_num(hessian)
        + (1e-10 * np.nan_to_num(diagonal).max(axis=1) + 1e-100)[:, None, None] * identity
    )
    free = -np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
    bounded = np.clip(free, *room)
    held = (bounded != free)[:, :, None]
    right = np.concatenate(
        [np.where(held, bounded[:, :, None], -gradient[:, :, None]), -coupling * ~held], axis=2
    )
    solution = np.linalg.solve(np.where(held, identity, hessian), right)
    return np.clip(solution[:, :, 0], *room), solution[:, :, 1:], free - bounded
