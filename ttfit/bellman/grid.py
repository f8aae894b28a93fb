"""Dynamic programming on a grid, for up to four states. It finds global optima, also with kinks in the value.

Interpolating the value linearly at each successor state turns the plant into a Markov chain on the nodes
(Kushner and Dupuis, "Numerical Methods for Stochastic Control Problems in Continuous Time"). Linear
interpolation is monotone, so value iteration converges. With polynomials or a cross it can diverge, because
the minimum over controls selects every error that is too low.

The chain is solved by modified policy iteration on up to three grids, each finer than the last. The tables of
values and controls are then compressed to trains by TT-SVD.
"""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.ndimage import map_coordinates

from ttfit.bellman.backup import MOST_LEVELS, levels_of
from ttfit.bellman.feedback import Candidate, Policy, Value
from ttfit.bellman.plant import Plant
from ttfit.bellman.regulator import Regulator
from ttfit.bellman.simulation import NEAR, trajectory
from ttfit.bellman.state_grid import StateGrid
from ttfit.tensor.linalg import Array, deviation, rms
from ttfit.tensor.threads import chunks

# For each number of states, the nodes along an axis of the finest grid.
FINEST = {1: 1_025, 2: 401, 3: 65, 4: 25}
# Memory limits the transitions (nodes × controls × disturbances) and the entries of a finite horizon's table.
MOST_TRANSITIONS = 12_000_000
MOST_ENTRIES = 4_000_000
LEAST_NODES = 9
# If runs leave the box along an axis, the grid extends after them by at most this many half-widths.
MARGIN = 4.0
# Runs spend most steps near the steady state, so cells there are only this share of the mean width.
FOCUS = 0.4
SWEEPS_PER_POLICY = 24
MOST_POLICIES = 60
# With three or four states, values are recomputed from runs of this many steps.
SIMULATED_STEPS = 12
# The error allowed in iteration and in compression, relative to the values' standard deviation.
ACCURACY = 1e-3


def _levels(plant: Plant) -> list[Array]:
    """For each control, the values that every node tries."""
    count = 3 if len(plant.controls) > 2 else 5 if len(plant.controls) + len(plant.states) > 3 else 11
    return [
        np.linspace(*axis.bounds, count) if axis.continuous else levels_of(axis.nodes, MOST_LEVELS)
        for axis in plant.controls
    ]


def sizes(plant: Plant, allowance: float) -> list[int]:
    """The nodes along an axis for each grid in turn. Empty if memory or `allowance` permit no useful grid."""
    d, levels = len(plant.states), _levels(plant)
    each = (math.prod(map(len, levels)) + 1 + 4 * len(levels)) * len(plant.disturbances.weights)
    nodes = min(min(MOST_TRANSITIONS, allowance / 4) / each, MOST_ENTRIES / (plant.horizon or 1))
    finest = min(FINEST.get(d, 0), int(nodes ** (1 / d)))
    ratio = 2.0 if d <= 2 else 1.4
    return [size for size in (round(finest / ratio**k) for k in (2, 1, 0)) if size >= LEAST_NODES]


def grid_candidates(
    regulator: Regulator, allowance: Callable[[], float], rng: np.random.Generator
) -> Iterator[Candidate]:
    plant, candidate = regulator.plant, regulator.candidate()
    for level, size in enumerate(sizes(plant, allowance())):
        grid = StateGrid(plant, _nodes(regulator, candidate.policy, size, rng))
        actions = _actions(regulator, candidate.policy, grid, level)
        places, costs = _transitions(grid, actions)
        if plant.horizon:
            values, choices = _backwards(grid, places, costs)
        else:
            start = grid.table_of(candidate.value.model) if level else np.zeros(len(costs))
            values, choices = _stationary(grid, places, costs, start, _pinned(regulator, grid.points))
        controls, name = (
            _chosen(regulator, grid, actions, choices),
            f"grid of {' × '.join(map(str, grid.shape))}",
        )
        yield (candidate := _compressed(regulator, grid, name, values, controls))
        if len(grid.nodes) > 2 and plant.smooth and not (plant.horizon or plant.noisy):
            values = _simulated_values(grid, controls[0], values[0], _pinned(regulator, grid.points))
            grid.sweep(places, costs, values[0], np.empty(len(costs)), choices[0])
            controls = _chosen(regulator, grid, actions, choices)
            yield _compressed(regulator, grid, f"{name}, with simulated values", values, controls)


def _chosen(regulator: Regulator, grid: StateGrid, actions: Array, choices: Array) -> Array:
    """The chosen controls (steps, nodes, c).

    Next to the steady state the regulator is used, since linear interpolation cannot resolve the value's
    minimum.
    """
    controls, near = actions[np.arange(len(actions)), choices], np.ones(len(actions), dtype=bool)
    if regulator.steady and regulator.plant.smooth:
        for column in np.abs(regulator.plant.offset(grid.points, regulator.x)).T:
            near &= column <= np.unique(column.round(9))[1] + 1e-8
        controls[0, near] = regulator.control(grid.points[near])
    return controls


def _compression_weights(regulator: Regulator, grid: StateGrid) -> list[Array]:
    """For each axis, weights that favour the steady state, where an error can keep runs from settling."""
    weights = []
    for k, nodes in enumerate(grid.nodes):
        line = np.tile(regulator.x, (len(nodes), 1))
        line[:, k] = nodes
        distances = np.abs(grid.plant.offset(line, regulator.x)[:, k]) if regulator.steady else 0 * nodes
        own = 1 / np.sqrt(distances + NEAR)
        weights.append(own / rms(own))
    return weights


def _compressed(
    regulator: Regulator, grid: StateGrid, name: str, values: Array, controls: Array
) -> Candidate:
    plant, weights = grid.plant, _compression_weights(regulator, grid)
    models = [
        grid.model(controls[..., k], weights, ACCURACY, stepped=not axis.continuous)
        for k, axis in enumerate(plant.controls)
    ]
    if regulator.steady and plant.smooth:
        # Compression must not move the steady state.
        models = [
            model + (u - model(regulator.x, outside="clip")[0]) for model, u in zip(models, regulator.u)
        ]
    value = Value([grid.model(values, weights, ACCURACY / 10)], plant.states, plant.horizon)
    return Candidate(name, value, Policy(models, plant.states, plant.horizon, plant.controls))


def _nodes(regulator: Regulator, policy: Policy, size: int, rng: np.random.Generator) -> list[Array]:
    """Nodes that include the steady state, lie closer near it, and cover the runs of the last policy."""
    plant = regulator.plant
    corners = np.array(list(itertools.product(*plant.box.T)))
    x = np.r_[
        plant.states.sample(rng, 256), corners, corners if plant.starts is None else plant.starts[:1_024]
    ]
    visited = trajectory(plant, policy.at, x, min(plant.steps, 128), rng).states
    ends = np.clip(
        [visited.min(axis=(0, 1)), visited.max(axis=(0, 1))],
        np.minimum(plant.box[0] - MARGIN * plant.scale, x.min(axis=0)),
        np.maximum(plant.box[1] + MARGIN * plant.scale, x.max(axis=0)),
    )
    result = []
    for axis, rest, (least, most), half in zip(plant.states, regulator.x, ends.T, plant.scale):
        low, high = axis.bounds
        if not axis.continuous:
            result.append(levels_of(axis.nodes, size))
            continue
        rest = min(max(rest, low), high)
        shares = np.linspace(-1, 1, size | 1)
        shares *= FOCUS + (1 - FOCUS) * np.abs(shares) ** 0.5
        if axis.periodic:
            inner = low + (rest + half * shares[1:] - low) % (2 * half)
        else:
            inner = rest + max(high - rest, rest - low) * shares
        gap = 0.1 * FOCUS * half / size
        nodes = [low, *np.sort(inner[(inner > low + gap) & (inner < high - gap)]), high]
        # Beyond the box, cells widen with the distance.
        outer = np.linspace(0, 1, size // 8 + 2)[1:] ** 1.5
        below = low - 1.25 * (low - least) * outer[::-1] if least < low - gap else []
        above = high + 1.25 * (most - high) * outer if most > high + gap else []
        result.append(np.r_[below, nodes, above])
    return result


def _actions(regulator: Regulator, policy: Policy, grid: StateGrid, level: int) -> Array:
    """The controls (m, a, c) to try: a coarse set for all nodes, and a finer one around the last policy's."""
    plant, levels = regulator.plant, _levels(regulator.plant)
    shared = np.array(list(itertools.product(*levels)))
    last = policy.allowed(np.column_stack([grid.table_of(model) for model in policy.models]))
    trials = [last]
    for k in (k for k, axis in enumerate(plant.controls) if axis.continuous):
        spacing = (levels[k][1] - levels[k][0]) / 2.5 ** (level + 1)
        for change in (spacing, 0.25 / (level + 1) * (last[:, k] - regulator.u[k])):
            for sign in (-1, 1):
                trials.append(last.copy())
                trials[-1][:, k] = np.clip(last[:, k] + sign * change, *plant.limits[:, k])
    return np.concatenate(
        [np.stack(trials, axis=1), np.broadcast_to(shared, (len(last), *shared.shape))], axis=1
    )


def _transitions(grid: StateGrid, actions: Array) -> tuple[Array, Array]:
    """The successors' places (nodes, controls, disturbances, d), and the mean costs (nodes, controls)."""
    plant, (count, each, _) = grid.plant, actions.shape
    noise = plant.disturbances
    places = np.empty((count, each, len(noise.weights), len(grid.nodes)), np.float32)
    costs = np.zeros((count, each))
    for part in chunks(count, max(16_384 // each, 1)):
        x, u = np.repeat(grid.points[part], each, axis=0), actions[part].reshape(-1, actions.shape[2])
        for k, (w, weight) in enumerate(zip(noise.points, noise.weights)):
            following, cost = plant.advance(x, u, w)
            places[part, :, k] = grid.places(following).reshape(-1, each, x.shape[1])
            costs[part] += weight * cost.reshape(-1, each)
    return places, _finite(costs, plant.steps / 10 + 1)


def _finite(costs: Array, factor: float) -> Array:
    """Infinite costs become `factor` times the largest finite one, or interpolation would spread them."""
    finite = np.isfinite(costs)
    return np.where(finite, costs, factor * np.abs(costs).max(where=finite, initial=0.0))


def _pinned(regulator: Regulator, x: Array) -> Array:
    """The nodes where the value is fixed at zero. Without a discount it is defined only up to a constant."""
    plant = regulator.plant
    return np.flatnonzero((np.abs(plant.offset(x, regulator.x)) < 1e-4).all(axis=1) & (plant.discount == 1))


def _backwards(grid: StateGrid, places: Array, costs: Array) -> tuple[Array, Array]:
    """The values and the choices (steps, nodes) for a finite horizon, by backward induction."""
    plant = grid.plant
    values, choices = np.zeros((plant.steps + 1, len(costs))), np.zeros((plant.steps, len(costs)), np.int64)
    values[-1] = _finite(plant.final_cost(grid.points), 10)
    for t in reversed(range(plant.steps)):
        grid.sweep(places, costs, values[t + 1], values[t], choices[t])
    return values[:-1], choices


def _stationary(
    grid: StateGrid, places: Array, costs: Array, values: Array, pinned: Array, steps: int = 1
) -> tuple[Array, Array]:
    """The values and the choices (1, nodes) for an infinite horizon. One transition takes `steps` steps."""
    nodes, values = np.arange(len(costs)), values.copy()
    places[pinned], costs[pinned], values[pinned] = grid.places(grid.points[pinned])[:, None, None], 0, 0
    choices, unused = np.zeros((2, len(costs)), np.int64)
    # Grids of more states are coarser. Iterating far below the error of their interpolation gains nothing.
    coarseness = 10 ** max(len(grid.nodes) - 2, 0) if steps == 1 else 1
    for _ in range(max(MOST_POLICIES // steps, 1)):
        change = grid.sweep(places, costs, values, values, choices, steps=steps)
        changes_to_come = change * min(grid.plant.steps / 10, 100) / steps
        if changes_to_come <= coarseness * ACCURACY * deviation(values[grid.inside]):
            break
        chosen = places[nodes, choices][:, None].copy(), costs[nodes, choices][:, None].copy()
        for sweep in range(SWEEPS_PER_POLICY):
            grid.sweep(*chosen, values, values, unused, sweep % 2 == 0, steps)
    return values[None], choices[None]


def _simulated_values(grid: StateGrid, controls: Array, values: Array, pinned: Array) -> Array:
    """The cost (1, nodes) of the controls (nodes, c), from short runs. `values` is a first guess.

    Each interpolation acts like a random disturbance of the state, which on a coarse grid greatly
    overestimates the cost of an unstable plant. These runs interpolate the value only at their ends, and the
    leading error of that is subtracted (defect correction).
    """
    plant, tables = grid.plant, [column.reshape(grid.shape) for column in controls.T]
    places, costs = np.empty((len(values), 1, 1, len(grid.nodes)), np.float32), np.zeros((len(values), 1))
    for part in chunks(len(values), 8_192):
        x, u = grid.points[part], controls[part]
        for t in range(SIMULATED_STEPS):
            x, cost = plant.advance(x, u)
            costs[part, 0] += plant.discount**t * cost
            where = grid.places(x)
            u = np.column_stack(
                [map_coordinates(table, where.T, order=1, mode="nearest") for table in tables]
            )
            u = np.clip(u, *plant.limits)
        places[part, 0, 0] = where
    costs = _finite(costs, plant.steps / 10 + 1)
    values = _stationary(grid, places, costs, values, pinned, SIMULATED_STEPS)[0]
    excess = plant.discount**SIMULATED_STEPS * grid.interpolation_error(values[0], places[:, 0, 0])
    return _stationary(grid, places, costs - excess[:, None], values[0], pinned, SIMULATED_STEPS)[0]
