"""A checked control problem: one function that gives a step and its cost, and the axes of its arguments."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ttfit.bellman.disturbances import Disturbances
from ttfit.model.axis import Axis
from ttfit.model.domain import Domain
from ttfit.tensor.linalg import Array

Move = Callable[[Array, Array, Array], tuple[Array, Array]]
"""From states (m, d), controls (m, c) and disturbances (m, q) to the next states and the step's costs."""

# A state this many half-widths from the box has diverged.
ESCAPE = 1e6
# With an infinite horizon, runs are simulated until the discount factor has fallen to NEGLIGIBLE_WEIGHT.
# Without a discount they last MOST_STEPS steps.
NEGLIGIBLE_WEIGHT = 1e-5
MOST_STEPS = 4_000


@dataclass(frozen=True, eq=False)
class Plant:
    """Minimise the mean of Σ_t discountᵗ·cost(x_t, u_t) over `horizon` steps, or over all if that is None."""

    move: Move
    states: Domain
    controls: Domain
    disturbances: Disturbances
    discount: float
    horizon: int | None
    final_cost: Callable[[Array], Array]
    target: Array | None
    starts: Array | None

    @cached_property
    def box(self) -> Array:
        """The states' bounds, as (2, d)."""
        return np.array([axis.bounds for axis in self.states]).T

    @cached_property
    def limits(self) -> Array:
        """The controls' bounds, as (2, c)."""
        return np.array([axis.bounds for axis in self.controls]).T

    @cached_property
    def centre(self) -> Array:
        return self.box.mean(axis=0)

    @cached_property
    def scale(self) -> Array:
        """The half-widths of the box, in which distances between states are measured."""
        return (self.box[1] - self.box[0]) / 2

    @cached_property
    def control_scale(self) -> Array:
        return (self.limits[1] - self.limits[0]) / 2

    @property
    def noisy(self) -> bool:
        return len(self.disturbances.weights) > 1

    @property
    def smooth(self) -> bool:
        """Whether states and controls can all be varied by small amounts."""
        return all(axis.continuous for axis in (*self.states, *self.controls))

    @property
    def steps(self) -> int:
        """How long a run is simulated."""
        if self.horizon or self.discount == 1:
            return self.horizon or MOST_STEPS
        return min(math.ceil(math.log(NEGLIGIBLE_WEIGHT) / math.log(self.discount)), 5 * MOST_STEPS)

    def advance(self, x: Array, u: Array, w: Array | None = None) -> tuple[Array, Array]:
        """The next states and the costs of one step, under the typical disturbance unless `w` is given.

        A step that gives NaN or diverges costs infinity and leaves its state unchanged.
        """
        w = self.disturbances.typical if w is None else w
        following, cost = self.move(x, u, np.broadcast_to(w, (len(x), w.shape[-1])))
        following = self.states.wrapped(following)
        valid = (np.abs(following - self.centre) < ESCAPE * self.scale).all(axis=1) & np.isfinite(cost)
        if valid.all():
            return following, cost
        return np.where(valid[:, None], following, x), np.where(valid, cost, np.inf)

    def offset(self, x: Array, origin: Array) -> Array:
        """x − origin in half-widths, the short way round on periodic axes."""
        offset = (x - origin) / self.scale
        for k in self.states.periodic:
            offset[..., k] -= 2 * np.round(offset[..., k] / 2)
        return offset

    def shifted(self, x: Array, u: Array, offsets: Array) -> tuple[Array, Array]:
        """The step from x (m, d) and u (m, c) moved by `offsets` (m, n, d + c), in half-widths."""
        (count, each, _), d = offsets.shape, len(self.states)
        states = self.states.wrapped(x[:, None] + offsets[..., :d] * self.scale)
        controls = u[:, None] + offsets[..., d:] * self.control_scale
        following, cost = self.advance(states.reshape(count * each, -1), controls.reshape(count * each, -1))
        return following.reshape(count, each, d), cost.reshape(count, each)

    def without_noise(self) -> "Plant":
        """The same plant with the disturbances held at their typical value."""
        return replace(self, disturbances=self.disturbances.fixed_at_typical())

    def relaxed(self) -> "Plant":
        """The plant with each discrete control made continuous.

        Steps and costs are interpolated between the control's least, middle and greatest value, so the
        user's functions see only values that were listed.
        """
        levels = {
            k: np.unique(axis.nodes[[0, len(axis.nodes) // 2, -1]])
            for k, axis in enumerate(self.controls)
            if not axis.continuous
        }

        def move(x: Array, u: Array, w: Array) -> tuple[Array, Array]:
            change, total = np.zeros(x.shape), np.zeros(len(x))
            for chosen in itertools.product(*levels.values()):
                listed, weight = u.copy(), np.ones(len(x))
                for (k, nodes), level in zip(levels.items(), chosen):
                    listed[:, k], others = level, nodes[nodes != level]
                    weight *= np.prod((u[:, [k]] - others) / (level - others), axis=1)
                following, cost = self.move(x, listed, w)
                change += weight[:, None] * self.offset(following, x) * self.scale
                total += weight * cost
            return x + change, total

        ranges = Domain(Axis(range=axis.bounds, name=axis.name) for axis in self.controls)
        return replace(self, move=move, controls=ranges) if levels else self
