"""Optimal open-loop runs from many starts at once, by iLQR (iterative linear-quadratic regulation).

The backward pass expands Q(z) = cost(z) + γ·V(step(z)) to second order around a run, and minimises over the
control within its bounds. The forward pass applies the resulting changes and feedback gains, with a line
search. See Li and Todorov, "Iterative linear quadratic regulator design for nonlinear biological movement
systems" (2004).

Gradients are exact, so a run that no longer changes is a local optimum, and its costates are gradients of the
value at no extra cost. The curvature affects only the rate of convergence, so one convex Hessian of the cost
serves for all steps.
"""

from typing import NamedTuple

import numpy as np

from ttfit.bellman.derivatives import FORWARD_STEP, bounded_step, convex, expansion, jacobians, step_expansion
from ttfit.bellman.plant import Plant
from ttfit.bellman.regulator import Regulator
from ttfit.bellman.simulation import Feedback, trajectory
from ttfit.tensor.linalg import Array

MOST_PASSES = 30
STEP_LENGTHS = (1.0, 0.4, 0.15, 0.04, 0.01)
# A run has converged when a pass predicts a saving below this share of a typical run's cost.
GAIN = 1e-4


class Paths(NamedTuple):
    """States (m, T + 1, d), controls (m, T, c), and the cost that remains (m, T + 1)."""

    states: Array
    controls: Array
    values: Array

    def rows(self, rows: Array) -> "Paths":
        return Paths(*(part[rows] for part in self))

    def put(self, rows: Array, other: "Paths") -> None:
        for mine, theirs in zip(self, other):
            mine[rows] = theirs


class Sensitivities(NamedTuple):
    """What a backward pass finds at each step (m, T, ...), in half-widths."""

    costates: Array
    changes: Array  # of the controls
    gains: Array  # of the controls for an offset of the state
    excess: Array  # how far beyond its bound a control would go
    predicted_saving: Array  # (m,) of the total cost, if the changes are applied


class Optimiser:
    """iLQR for a plant without noise and with continuous controls.

    With an infinite horizon, the regulator's value stands for the cost after a run's last step.
    """

    def __init__(self, plant: Plant, regulator: Regulator, rng: np.random.Generator) -> None:
        self.plant, self.regulator, self._rng = plant, regulator, rng
        x = np.r_[regulator.x[None], plant.states.sample(rng, 7)]
        self._hessian = convex(
            np.mean([step_expansion(plant, row, regulator.u).hessian[..., -1] for row in x], 0)
        )
        self._tail = plant.final_cost if plant.horizon else regulator.value
        self._tail_hessian = convex(
            expansion(lambda z: self._tail(x[0] + z * plant.scale)[:, None], x.shape[1])[2][..., 0]
        )

    def followed(self, policy: Feedback, x: Array, steps: int, first: int = 0) -> Paths:
        """The runs of `policy` from states x at time `first`."""
        run = trajectory(self.plant, policy, x, steps, self._rng, first)
        values = np.column_stack([run.costs, self._tail(run.states[:, -1])])
        for t in reversed(range(steps)):
            values[:, t] += self.plant.discount * values[:, t + 1]
        return Paths(run.states, run.controls, np.nan_to_num(values, nan=np.inf, posinf=np.inf))

    def optimised(self, paths: Paths) -> tuple[Paths, Sensitivities]:
        """The runs improved until they are local optima. Their costs must be finite."""
        found, active = self._backward(paths), np.arange(len(paths.values))
        for _ in range(MOST_PASSES):
            totals = paths.values[:, 0]
            size = np.median(np.abs(totals - self._tail(self.regulator.x[None])))
            waiting, improved = active[found.predicted_saving[active] > GAIN * size], []
            for length in STEP_LENGTHS:
                if len(waiting):
                    trial = self._forward(
                        paths.rows(waiting), length * found.changes[waiting], found.gains[waiting]
                    )
                    better = (
                        trial.values[:, 0] < totals[waiting] - 0.1 * length * found.predicted_saving[waiting]
                    )
                    paths.put(waiting[better], trial.rows(better))
                    improved += waiting[better].tolist()
                    waiting = waiting[~better]
            if not len(active := np.array(improved, dtype=int)):
                break
            for mine, new in zip(found, self._backward(paths.rows(active))):
                mine[active] = new
        return paths, found

    def _forward(self, paths: Paths, changes: Array, gains: Array) -> Paths:
        plant = self.plant

        def corrected(x: Array, t: int) -> Array:
            change = changes[:, t] + np.einsum("mcd,md->mc", gains[:, t], plant.offset(x, paths.states[:, t]))
            return np.clip(paths.controls[:, t] + change * plant.control_scale, *plant.limits)

        return self.followed(corrected, paths.states[:, 0], changes.shape[1])

    def _backward(self, paths: Paths) -> Sensitivities:
        plant, (count, steps, c), d = self.plant, paths.controls.shape, paths.states.shape[2]
        shapes = (steps, d), (steps, c), (steps, c, d), (steps, c), ()
        found = Sensitivities(*(np.zeros((count, *shape)) for shape in shapes))
        nudged = paths.states[:, -1, None] + FORWARD_STEP * np.diag(plant.scale)
        costate = (self._tail(nudged.reshape(-1, d)).reshape(count, d) - paths.values[:, -1:]) / FORWARD_STEP
        curvature = np.broadcast_to(self._tail_hessian, (count, d, d))
        for t in reversed(range(steps)):
            u = paths.controls[:, t]
            moves, slope = jacobians(plant, paths.states[:, t], u)
            gradient = slope + plant.discount * np.einsum("mnd,md->mn", moves, costate)
            hessian = self._hessian + plant.discount * (moves @ curvature @ moves.transpose(0, 2, 1))
            room = (plant.limits[:, None] - u) / plant.control_scale
            change, gain, found.excess[:, t] = bounded_step(
                hessian[:, d:, d:], gradient[:, d:], hessian[:, d:, :d], room
            )
            left = gradient[:, d:] + np.einsum("mcb,mb->mc", hessian[:, d:, d:], change)
            costate = (
                gradient[:, :d]
                + np.einsum("mc,mcd->md", change, hessian[:, d:, :d])
                + np.einsum("mc,mcd->md", left, gain)
            )
            curvature = hessian[:, :d, :d] + hessian[:, :d, d:] @ gain
            curvature = (curvature + curvature.transpose(0, 2, 1)) / 2
            found.costates[:, t], found.changes[:, t], found.gains[:, t] = costate, change, gain
            found.predicted_saving[:] = (
                plant.discount * found.predicted_saving - ((gradient[:, d:] + left) * change).sum(axis=1) / 2
            )
        return Sensitivities(*(np.nan_to_num(part, copy=False, posinf=0, neginf=0) for part in found))
