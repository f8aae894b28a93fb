"""The value function and the policy, as models of the state.

With a finite horizon each model has one more variable, the last: the number of steps taken so far.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ttfit.errors import InputError
from ttfit.model.axis import Axis
from ttfit.model.domain import Domain
from ttfit.model.file import as_model
from ttfit.model.model import Model
from ttfit.tensor.linalg import Array

TIME = "step"

Formula = Callable[[Array, int], Array]
"""From states (m, d) and the number of steps taken to outputs (m, n)."""


def model_axes(states: Domain, bounds: Array, horizon: int | None) -> Domain:
    """The axes of models that reach to `bounds` (2, d), beyond the states' own ranges."""
    axes = [
        Axis(range=axis.bounds if axis.periodic else ends, periodic=axis.periodic, name=name)
        for axis, name, ends in zip(states, states.names, bounds.T)
    ]
    return Domain([*axes, Axis(range=(0, max(horizon - 1, 1)), name=TIME)] if horizon else axes)


def with_time(x: Array, t: Any, horizon: int | None) -> Array:
    """The arguments of the models at states x (m, d) after t steps."""
    return np.column_stack([x, np.broadcast_to(t, len(x))]) if horizon else x


def _by_steps(formula: Formula, x: Array, t: Any, steps: int) -> Array:
    """The formula's outputs, where `t` may differ from row to row. Like the models, it clips `t`."""
    if not np.ndim(t):
        return formula(x, min(round(float(t)), steps - 1))
    times, out = np.broadcast_to(t, len(x)), formula(x, 0)
    for time in np.unique(times):
        out[times == time] = _by_steps(formula, x[times == time], time, steps)
    return out


class _StateFunction:
    """Several models of the state. Beyond the ends of their axes they are constant.

    A `formula` gives the same outputs as the models with less work, as the regulator's matrices do.
    """

    def __init__(
        self, models: Sequence[Model], states: Domain, horizon: int | None, formula: Formula | None = None
    ) -> None:
        self.models, self.states, self.horizon, self._formula = tuple(models), states, horizon, formula
        self._bounds = np.array([axis.bounds for axis in self.models[0].axes]).T[:, : len(states)]

    @property
    def max_rank(self) -> int:
        """The largest rank of any of the trains."""
        return max(max(model.ranks) for model in self.models)

    def _outputs(self, x: Array, t: Any) -> Array:
        """The outputs (m, number of models)."""
        x = np.minimum(np.maximum(self.states.wrapped(x), self._bounds[0]), self._bounds[1])
        if self._formula:
            return _by_steps(self._formula, x, t if self.horizon else 0, self.horizon or 1)
        points, out = with_time(x, t, self.horizon), np.empty((len(x), len(self.models)))
        for k, model in enumerate(self.models):
            out[:, k] = model.evaluate(points)
        return out

    def _checked(self, x: Any, t: Any) -> Array:
        states = self.states.encode(x)
        if not np.isfinite(states).all():
            raise InputError("x holds NaN or infinite states")
        if self.horizon and not 0 <= np.min(t) <= np.max(t) < self.horizon:
            raise InputError(f"t must count the steps taken, from 0 to {self.horizon - 1}")
        return states


class Value(_StateFunction):
    """The value function: the least total cost from a state onwards. Call it as ``value(x)``.

    Attributes
    ----------
    model : Model
        Its train. The axes reach beyond the states' ranges, and with a horizon end with ``step``.
    """

    @property
    def model(self) -> Model:
        return self.models[0]

    def __call__(self, x: Any, t: Any = 0) -> Array:
        """The value at the given states.

        Parameters
        ----------
        x : array_like, shape (m, d) or (d,), or a mapping from the states' names to arrays
            States. They may lie outside the states' ranges, where the value is less accurate.
        t : int or array_like of shape (m,), optional
            With a finite horizon, the number of steps already taken.

        Returns
        -------
        ndarray, shape (m,)
        """
        return self.at(self._checked(x, t), t)

    def at(self, x: Array, t: Any = 0) -> Array:
        """As a call, for an array (m, d) of floats that is not checked."""
        return self._outputs(x, t)[:, 0]


class Policy(_StateFunction):
    """A feedback policy: the control to apply in each state. Call it as ``policy(x)``.

    It comes from `ttfit.control` as ``solution.policy``, or from `Policy.load`.

    Attributes
    ----------
    models : tuple of Model
        One train for each control. A call moves their outputs to the nearest allowed values.
    states, controls : Domain
        The axes of the problem.
    horizon : int or None
        The number of steps, if it is finite.
    """

    def __init__(
        self,
        models: Sequence[Model],
        states: Domain,
        horizon: int | None,
        controls: Domain,
        formula: Formula | None = None,
    ) -> None:
        super().__init__(models, states, horizon, formula)
        self.controls = controls
        self._low, self._high = np.array([axis.bounds for axis in controls]).T
        self._discrete = not all(axis.continuous for axis in controls)

    def __call__(self, x: Any, t: Any = 0) -> Array:
        """The controls to apply in the given states.

        Parameters
        ----------
        x : array_like, shape (m, d) or (d,), or a mapping from the states' names to arrays
            States. They may lie outside the states' ranges.
        t : int or array_like of shape (m,), optional
            With a finite horizon, the number of steps already taken.

        Returns
        -------
        ndarray, shape (m, c)
            Controls within their bounds; a discrete control takes one of its listed values.
        """
        return self.at(self._checked(x, t), t)

    def at(self, x: Array, t: Any = 0) -> Array:
        """As a call, for an array (m, d) of floats that is not checked."""
        return self.allowed(self._outputs(x, t))

    def allowed(self, u: Array) -> Array:
        """The allowed controls that are nearest to u (m, c)."""
        return (
            self.controls.snapped(u) if self._discrete else np.minimum(np.maximum(u, self._low), self._high)
        )

    @classmethod
    def load(cls, folder: str | Path) -> "Policy":
        """Read a saved policy. The code of the plant is not needed.

        Parameters
        ----------
        folder : str or Path
            A folder that ``ttfit control`` or `Solution.save` wrote.

        Returns
        -------
        Policy
        """
        first = as_model(Path(folder) / policy_file(0))
        if "control" not in first.record:
            raise InputError(f"{Path(folder) / policy_file(0)} is a model, but not of a policy")
        controls = Domain(first.record["controls"])
        models = [first, *(as_model(Path(folder) / policy_file(k)) for k in range(1, len(controls)))]
        if any(model.axes != first.axes for model in models):
            raise InputError(f"the policies in {folder} come from different runs")
        return cls(models, Domain(first.record["states"]), first.record["horizon"], controls)


def policy_file(control: int) -> str:
    return f"policy{control + 1}.npz"


def as_solved(model: Model, points: Array, outputs: Array) -> tuple[Array, Array]:
    """For a saved value or policy: `outputs` moved to allowed controls, and which points are outside."""
    states, record = Domain(model.record["states"]), model.record
    if "control" in record:
        outputs = Domain([record["controls"][record["control"]]]).snapped(outputs[:, None])[:, 0]
    return outputs, states.outside(points[:, : len(states)]).any(axis=1) | model.unsupported(points)


class Candidate(NamedTuple):
    """A value function and a policy that one iteration of a method proposes."""

    method: str
    value: Value
    policy: Policy
