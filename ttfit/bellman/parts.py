"""Splitting a plant into independent parts, whatever the order of its variables.

If the dynamics never couple two groups of states and controls, and the cost is a sum over the groups, then
the value is the sum of the groups' values. Each part is solved alone, and the trains are joined end to end.
If the coupling is only weak and each part is small enough for a grid, the same construction gives a
candidate.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from ttfit.bellman.feedback import Candidate, Policy, Value
from ttfit.bellman.grid import FINEST
from ttfit.bellman.plant import Plant
from ttfit.bellman.regulator import Regulator
from ttfit.model.basis import Polynomials
from ttfit.model.domain import Domain
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import TensorTrain

PROBES = 32
# A relative effect below this is rounding.
NO_EFFECT = 1e-10
# A coupling is weak if it moves a state by less than WEAK_EFFECT times what the weakest control does, and its
# term in the cost is less than WEAK_SHARE of the cost.
WEAK_EFFECT = 0.5
WEAK_SHARE = 0.05


class Part(NamedTuple):
    states: list[int]
    controls: list[int]
    plant: Plant


def parts_of(regulator: Regulator, rng: np.random.Generator) -> tuple[list[Part], bool]:
    """The parts (none if the plant does not split), and whether they are exactly independent."""
    plant, d = regulator.plant, len(regulator.x)
    if len(plant.controls) < 2:
        return [], False
    effects, shares = _links(plant, rng)
    groups = _groups(~((effects <= NO_EFFECT) & (shares <= NO_EFFECT)), d)
    if not (independent := bool(groups)) and d not in FINEST:
        groups = _groups(
            ~((effects <= WEAK_EFFECT * effects[d:].max(axis=1).min()) & (shares <= WEAK_SHARE)), d
        )
        groups = groups if all(len(states) in FINEST for states, _ in groups) else []
    return [Part(x, u, _alone(regulator, x, u, 1 - 1 / len(groups))) for x, u in groups], independent


def _groups(links: Array, d: int) -> list[list[list[int]]]:
    """Each group's states and controls, if there are several. Groups lacking either join the first."""
    count, labels = connected_components(links, directed=False)
    steered = [label for label in range(count) if label in labels[:d] and label in labels[d:]]
    if len(steered) < 2:
        return []
    labels[~np.isin(labels, steered)] = steered[0]
    return [[np.flatnonzero(own == label).tolist() for own in np.split(labels, [d])] for label in steered]


def _links(plant: Plant, rng: np.random.Generator) -> tuple[Array, Array]:
    """For each pair of variables: how much one moves the other, and the relative size of their joint cost."""
    d, w = len(plant.states), plant.disturbances.draws(rng, 1, PROBES)[0]
    base, other = (
        np.c_[plant.states.sample(rng, PROBES), plant.controls.sample(rng, PROBES)] for _ in range(2)
    )
    n = base.shape[1]

    def outcomes(changed: Array) -> tuple[Array, Array]:
        z = np.where(changed[:, None], other, base).reshape(-1, n)
        following, cost = plant.advance(z[:, :d], z[:, d:], np.tile(w, (len(changed), 1)))
        costs = np.stack([cost, plant.final_cost(z[:, :d])], axis=1)
        return following.reshape(-1, PROBES, d), costs.reshape(len(changed), -1)

    each, (effects, shares) = np.eye(n, dtype=bool), np.zeros((2, n, n))
    (following, cost), (moved, costs) = outcomes(np.zeros((1, n), dtype=bool)), outcomes(each)
    effects[:, :d] = np.abs(plant.offset(moved, following)).mean(axis=1)
    for k in range(1, n):
        mixed = outcomes(each[k] | each[:k])[1] - costs[k] - costs[:k] + cost
        shares[k, :k] = np.abs(mixed).mean(axis=1) / (np.abs(cost).mean() or 1)
    return effects, shares


def _alone(regulator: Regulator, states: list[int], controls: list[int], share: float) -> Plant:
    """One part as a plant, with the others at the steady state. They bear `share` of the cost there."""
    plant, rest = regulator.plant, regulator.x[None]
    held = plant.controls.snapped(regulator.u[None])
    others, final_others = share * plant.advance(rest, held)[1], share * plant.final_cost(rest)

    def whole(own: Array, around: Array, columns: list[int]) -> Array:
        rows = around.repeat(len(own), axis=0)
        rows[:, columns] = own
        return rows

    def move(x: Array, u: Array, w: Array) -> tuple[Array, Array]:
        following, cost = plant.move(whole(x, rest, states), whole(u, held, controls), w)
        return following[:, states], cost - others

    return replace(
        plant,
        move=move,
        states=plant.states.reordered(states),
        controls=plant.controls.reordered(controls),
        final_cost=lambda x: plant.final_cost(whole(x, rest, states)) - final_others,
        target=None if plant.target is None else plant.target[states],
        starts=None if plant.starts is None else plant.starts[:, states],
    )


def assembled(plant: Plant, parts: Sequence[Part], solved: Sequence[Candidate]) -> Candidate:
    """The value and the policy of the whole from those of its parts."""
    values = [candidate.value.model for candidate in solved]
    laid = _Layout(plant, parts, values)
    value = reduce(add, (laid.widened(model, k) for k, model in enumerate(values)))
    policies = {}
    for k, (part, candidate) in enumerate(zip(parts, solved)):
        for control, model in zip(part.controls, candidate.policy.models):
            policies[control] = k, model
    firsts = [candidate.policy.models[0] for candidate in solved]
    laid = _Layout(plant, parts, firsts)
    models = [laid.widened(policies[control][1], policies[control][0]) for control in sorted(policies)]
    return Candidate(
        f"{len(parts)} parts",
        Value([value], plant.states, plant.horizon),
        Policy(models, plant.states, plant.horizon, plant.controls),
    )


class _Layout:
    """The axes and the order of the parts' models, joined end to end. Their shared time axis stays first."""

    def __init__(self, plant: Plant, parts: Sequence[Part], models: Sequence[Model]) -> None:
        d, self._timed = len(plant.states), int(plant.horizon is not None)
        axes = {
            k: axis for part, model in zip(parts, models) for k, axis in zip([*part.states, d], model.axes)
        }
        self._axes = Domain(axes[k] for k in sorted(axes))
        self._orders = [
            [part.states[k] for k in model.order[self._timed :]] for part, model in zip(parts, models)
        ]
        self._order = [d] * self._timed + [k for order in self._orders for k in order]

    def widened(self, model: Model, part: int) -> Model:
        """A part's model as one of all the variables."""
        cores, bases, timed = model.train.cores, list(model.bases), self._timed
        before, after = (sum(map(len, orders)) for orders in (self._orders[:part], self._orders[part + 1 :]))
        cores[timed:timed] = [np.eye(len(cores[timed]))[:, None]] * before
        bases[timed:timed] = [Polynomials(0)] * before
        train = TensorTrain(cores + [np.ones((1, 1, 1))] * after)
        return Model(train, self._axes, bases + [Polynomials(0)] * after, order=self._order)
