"""From a user's functions and arguments to a checked `Plant`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ttfit import limits
from ttfit.bellman.disturbances import Disturbances
from ttfit.bellman.feedback import TIME
from ttfit.bellman.integrator import integrated
from ttfit.bellman.plant import Plant
from ttfit.errors import InputError, TTFitError
from ttfit.meter import BudgetSpent
from ttfit.model.domain import AxesLike, Domain
from ttfit.tensor.linalg import Array
from ttfit.tensor.train import real_array


class Counter:
    """Counts the rows passed to `step`, and raises `BudgetSpent` rather than exceed `limit`."""

    def __init__(self) -> None:
        self.spent, self.limit = 0, math.inf

    def left(self) -> float:
        return self.limit - self.spent

    def charge(self, rows: int) -> None:
        if rows > self.left():
            raise BudgetSpent
        self.spent += rows


@contextmanager
def _about(key: str) -> Iterator[None]:
    """Name the argument `key` in any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}", key) from None


def _called(name: str, function: Callable[..., Any], shape: tuple[int, ...], *arguments: Array) -> Array:
    """The checked result of a user's function. It gets copies, in case it changes its arguments."""
    try:
        returned = function(*(np.array(argument) for argument in arguments))
    except Exception as error:
        shapes = ", ".join(str(argument.shape) for argument in arguments)
        raise TTFitError(
            f"{name} failed on arrays of shape {shapes}: {type(error).__name__}: {error}."
            " It must take many states at once, one per row"
        ) from error
    result = real_array(returned, f"the result of {name}")
    if result.shape != shape and not (result.ndim <= 2 and result.size == math.prod(shape) == shape[0]):
        raise InputError(
            f"{name} returned shape {result.shape} for {shape[0]:,} states; expected {shape}", name
        )
    return result.reshape(shape)


def _axes(given: AxesLike, key: str, most: int) -> Domain:
    with _about(key):
        axes = Domain(given)
        limits.whole_number("the number of axes", len(axes), 1, most)
        for axis in axes:
            if axis.categorical or axis.may_be_empty:
                raise InputError("every axis must be numeric; number the categories instead")
            if axis.bounds[0] == axis.bounds[1]:
                raise InputError("every axis needs at least two values; put a constant into step instead")
        return axes


def _states(states: Domain, given: Any, key: str) -> Array | None:
    if given is None:
        return None
    with _about(key):
        points = states.encode(given)
        if not len(points) or not np.isfinite(points).all():
            raise InputError("give one or more finite states")
        return points


def _positive(name: str, value: Any, most: float, rule: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= most:
        raise InputError(f"{name} must be a number {rule}, not {value!r}", name)
    return float(value)


@dataclass(frozen=True)
class Problem:
    """The arguments of `ttfit.control` that define the problem, before they are checked."""

    step: Callable[..., Any]
    cost: Callable[..., Any]
    states: AxesLike
    controls: AxesLike
    discount: Any = 1.0
    horizon: Any = None
    final_cost: Any = None
    target: Any = None
    starts: Any = None
    disturbances: Any = None
    dt: Any = None

    def plant(self, counter: Counter, rng: np.random.Generator) -> Plant:
        """The checked problem. Its steps are charged to `counter`."""
        for name in ("step", "cost") if self.final_cost is None else ("step", "cost", "final_cost"):
            if not callable(function := getattr(self, name)):
                raise InputError(f"{name} must be a function, not {function!r:.60}", name)
        states = _axes(self.states, "states", limits.STATES)
        controls = _axes(self.controls, "controls", limits.CONTROLS)
        noise = Disturbances.of(() if self.disturbances is None else self.disturbances)
        discount = _positive("discount", self.discount, 1, "above 0 and at most 1")
        horizon = self._checked_horizon(states)
        if noise.quantiles and discount == 1 and not horizon:
            raise InputError(
                "with disturbances the total cost is infinite; give a discount or a horizon", "disturbances"
            )

        def move(x: Array, u: Array, w: Array) -> tuple[Array, Array]:
            counter.charge(len(x))
            following = _called("step", self.step, x.shape, *((x, u, w) if noise.quantiles else (x, u)))
            return following, _called("cost", self.cost, (len(x),), x, u)

        plant = Plant(
            move=move,
            states=states,
            controls=Domain({axis.name or f"u{k + 1}": axis for k, axis in enumerate(controls)}),
            disturbances=noise,
            discount=discount,
            horizon=horizon,
            final_cost=self._final_cost,
            target=self._checked_target(states),
            starts=_states(states, self.starts, "starts"),
        )
        return (
            plant if self.dt is None else integrated(plant, _positive("dt", self.dt, 1e300, "above 0"), rng)
        )

    def _checked_horizon(self, states: Domain) -> int | None:
        if self.horizon is None:
            if self.final_cost is not None:
                raise InputError("final_cost needs a horizon", "final_cost")
            return None
        if TIME in states.names:
            raise InputError(f"with a horizon, the name {TIME!r} is taken; rename that state", "states")
        return limits.whole_number("horizon", self.horizon, 1, limits.HORIZON)

    def _checked_target(self, states: Domain) -> Array | None:
        if (target := _states(states, self.target, "target")) is None:
            return None
        if len(target) > 1 or not states.holds(target).all():
            raise InputError("target must be one state, within the states' ranges", "target")
        return target[0]

    def _final_cost(self, x: Array) -> Array:
        if self.final_cost is None:
            return np.zeros(len(x))
        return _called("final_cost", self.final_cost, (len(x),), x)
