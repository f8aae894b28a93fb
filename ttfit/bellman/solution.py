"""What `ttfit.control` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.bellman.feedback import Policy, Value, policy_file
from ttfit.bellman.plant import Plant
from ttfit.bellman.simulation import Trajectory, trajectory
from ttfit.errors import InputError
from ttfit.tensor.linalg import Array

VALUE_FILE = "value.npz"
MOST_SIMULATED_STEPS = 10**7


@dataclass(frozen=True)
class Iteration:
    """One row of `Solution.history`: how a proposed value function and policy did in simulation.

    All rows use the same starts, which no fit has used.

    Attributes
    ----------
    evaluations : int
        The rows passed to ``step`` so far.
    seconds : float
        The time since the solver started.
    max_rank : int
        The largest rank of the proposed trains.
    method : str
        The method that made the proposal.
    cost, baseline_cost, residual, value_error : float
        As in `Solution`.
    failed : float
        The share of runs that diverged or missed the target.
    kept : bool
        Whether this policy was the best so far.
    """

    evaluations: int
    seconds: float
    max_rank: int
    method: str
    cost: float
    baseline_cost: float
    residual: float
    value_error: float
    failed: float
    kept: bool


@dataclass(frozen=True)
class Solution:
    """The result of `ttfit.control`: a value function, a policy, and how well they did.

    All figures come from a final simulation, whose random starts played no part in choosing the policy.

    Attributes
    ----------
    value : Value
        ``value(x)`` is the least total cost (m,) from states x (m, d).
    policy : Policy
        ``policy(x)`` gives the controls (m, c) to apply in states x (m, d).
    method : str
        The method that found the policy.
    cost, cost_error : float
        The policy's mean total cost in closed loop, and its standard error. The mean is over ``starts`` if
        those were given, and otherwise over the box of the states' ranges.
    baseline : str
        The simple policy for comparison: "linear regulator" or "constant control".
    baseline_cost : float
        Its mean cost from the same starts.
    residual : float
        The root mean square of the Bellman residual V − TV, in the units of the cost.
    value_error : float
        The root mean square of (value − simulated cost), relative to that of the cost.
    diverged : float
        The share of runs whose cost was infinite or kept growing.
    missed : float
        The share of runs that ended away from the target.
    poor : bool
        Whether `diverged`, `missed` or `value_error` is too large. `stop` says which.
    stop : str
        Why the solver ended, in words.
    reason : str
        The same for programs: "exact", "finished", "budget" or "interrupted".
    evaluations : int
        The rows passed to ``step``.
    seconds : float
        The time taken.
    history : tuple of Iteration
        One row for each proposal.
    examples : Trajectory
        A few runs from the starts of the final simulation.
    rest : ndarray, shape (d,)
        The steady state. The report's plots are slices through it.
    plant : Plant
        The checked problem.
    """

    value: Value = field(repr=False)
    policy: Policy = field(repr=False)
    method: str
    cost: float
    cost_error: float
    baseline: str
    baseline_cost: float
    residual: float
    value_error: float
    diverged: float
    missed: float
    poor: bool
    stop: str
    reason: str
    evaluations: int
    seconds: float
    history: tuple[Iteration, ...] = field(repr=False)
    examples: Trajectory = field(repr=False)
    rest: Array = field(repr=False)
    plant: Plant = field(repr=False)

    def simulate(self, x0: Any, steps: int | None = None, seed: int | None = 0) -> Trajectory:
        """Run the policy in closed loop.

        Parameters
        ----------
        x0 : array_like, shape (d,) or (m, d), or a mapping from the states' names to values
            One initial state, or several.
        steps : int, optional
            The number of steps. The default is the horizon, or 200 if there is none.
        seed : int or None, optional
            The seed of the disturbances.

        Returns
        -------
        Trajectory
            The ``states``, ``controls``, each step's ``costs`` and the discounted total ``cost``.
        """
        plant, x = self.plant, self.plant.states.encode(x0)
        if not np.isfinite(x).all():
            raise InputError("x0 holds NaN or infinite states")
        steps = (plant.horizon or 200) if steps is None else steps
        steps = limits.whole_number("steps", steps, 1, plant.horizon or MOST_SIMULATED_STEPS)
        limits.require_memory("this simulation", 32.0 * steps * x.size)
        with np.errstate(all="ignore"):
            run = trajectory(plant, self.policy.at, x, steps, np.random.default_rng(seed))
        single = len(x) == 1 and (hasattr(x0, "keys") or np.ndim(x0) < 2)
        return Trajectory(*(part[0] for part in run)) if single else run

    def save(self, folder: str | Path) -> None:
        """Write the value function and the policy as model files.

        Parameters
        ----------
        folder : str or Path
            Receives ``value.npz``, and ``policy1.npz``, ``policy2.npz``, … for the controls. `Policy.load`
            reads the policy back.
        """
        states, controls = self.plant.states, self.plant.controls
        shared = {
            "states": [{**axis.as_dict(), "name": name} for axis, name in zip(states, states.names)],
            "controls": [axis.as_dict() for axis in controls],
            "horizon": self.plant.horizon,
            **{key: getattr(self, key) for key in ("stop", "reason", "poor")},
        }
        self.value.model.annotated(None, shared | {"target": "value"}).save(Path(folder) / VALUE_FILE)
        for k, (model, name) in enumerate(zip(self.policy.models, controls.names)):
            model.annotated(None, shared | {"target": name, "control": k}).save(Path(folder) / policy_file(k))
