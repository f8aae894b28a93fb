"""The linear-quadratic regulator at the best steady state: the baseline, and where the other methods start.

With γ the discount, a steady state (x, u) and its costate λ = ∇V(x) solve

    step(x, u) = x,    ∇H = (λ, 0),    where H = cost + γ·λᵀstep.

Near it, V = cost/(1 − γ) + λᵀξ + ½ξᵀPξ. P solves Riccati's equation for the Jacobian (A, B) of the step and
the Hessian of H. Disturbances of covariance Σ add ½γ·tr(PΣ) to each step. A finite horizon runs the same
recursion backwards from the final cost. If the plant is linear, the cost quadratic and no bound is met, all
this is exact.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.optimize

from ttfit.bellman.derivatives import Expansion, convex, expansion, step_expansion
from ttfit.bellman.feedback import Candidate, Policy, Value
from ttfit.bellman.plant import Plant
from ttfit.bellman.quadratic import quadratic_model
from ttfit.errors import InputError
from ttfit.tensor.linalg import Array

PROBES = 1_024
NEWTON_STEPS = 25
# A control holds the target if a step then moves it by less than HELD_DRIFT half-widths, and does so for free
# if it costs less than FREE_SHARE of a typical step.
HELD_DRIFT, FREE_SHARE = 1e-3, 1e-6
# Each discrete control that is made continuous triples the work of a step, so at most this many are.
MOST_RELAXED = 3


@dataclass(frozen=True, eq=False)
class Regulator:
    """With ξ the offset from `x`: V = [1, ξ]ᵀ·forms[t]·[1, ξ], and the control is laws[t]·[1, ξ]."""

    plant: Plant
    name: str
    x: Array
    u: Array
    forms: Array
    laws: Array

    @property
    def steady(self) -> bool:
        """Whether it stabilises the steady state `x` by feedback, over an infinite horizon."""
        return not self.plant.horizon and bool(self.laws[0, :, 1:].any())

    def _lifted(self, x: Array) -> Array:
        return np.column_stack([np.ones(len(x)), self.plant.offset(x, self.x)])

    def control(self, x: Array, t: int = 0) -> Array:
        law = self.laws[t if self.plant.horizon else 0]
        return np.clip(self._lifted(x) @ law.T, *self.plant.limits)

    def value(self, x: Array, t: int = 0) -> Array:
        lifted = self._lifted(x)
        return np.einsum("mi,mi->m", lifted @ self.forms[t], lifted)

    def _value_column(self, x: Array, t: int) -> Array:
        return self.value(x, t)[:, None]

    def candidate(self, order: Sequence[int] | None = None) -> Candidate:
        """The regulator as trains, with the states in this order."""
        plant, order = self.plant, order or range(len(self.x))
        value = quadratic_model(plant, self.x, self.forms, order)
        models = [quadratic_model(plant, self.x, self.laws[:, [k]], order) for k in range(len(self.u))]
        return Candidate(
            self.name,
            Value([value], plant.states, plant.horizon, self._value_column),
            Policy(models, plant.states, plant.horizon, plant.controls, self.control),
        )


def differentiable(plant: Plant) -> bool:
    """Whether the states are continuous, and few enough controls are discrete for `Plant.relaxed`."""
    discrete = sum(not axis.continuous for axis in plant.controls)
    return all(axis.continuous for axis in plant.states) and discrete <= MOST_RELAXED


def regulator_of(plant: Plant, rng: np.random.Generator) -> Regulator:
    """The regulator, or where the plant has none, the constant control that costs least."""
    middle = plant.centre if plant.target is None else plant.target
    x = np.r_[plant.states.snapped(middle[None]), plant.states.sample(rng, PROBES)]
    u = np.r_[plant.controls.snapped(plant.limits.mean(axis=0)[None]), plant.controls.sample(rng, PROBES)]
    costs = plant.advance(x, u)[1]
    if not np.isfinite(costs).any():
        raise InputError(
            f"step or cost gave NaN or infinity at all of {len(x):,} states and controls", "step"
        )
    usual, cheapest = np.median(np.abs(costs[np.isfinite(costs)])), costs.argmin()
    rest = x[0 if plant.target is not None else cheapest]
    held = u[plant.advance(np.tile(rest, (len(u), 1)), u)[1].argmin()]
    if differentiable(plant):
        relaxed, guesses = plant.relaxed(), [(x[0], u[0]), (rest, held)]
        if plant.target is not None:
            guesses = [(rest, held := _holding(relaxed, held, usual))]
        found = [steady for guess in guesses if (steady := _steady_state(relaxed, *guess))]
        found.sort(key=lambda steady: round(steady[2].value[-1] / (usual or 1), 9))
        if plant.horizon:
            found.append((rest, held, step_expansion(relaxed, rest, held), np.zeros(len(rest))))
        for state, control, local, costate in found:
            with suppress(np.linalg.LinAlgError, ValueError):
                forms, laws = _riccati(relaxed, state, control, local, costate)
                if np.isfinite(forms).all() and np.isfinite(laws).all() and forms.any():
                    return Regulator(plant, "linear regulator", state, control, forms, laws)
    count, d = plant.horizon or 1, len(rest)
    laws = np.zeros((count, len(held), d + 1))
    laws[:, :, 0] = held
    return Regulator(plant, "constant control", rest, held, np.zeros((count, d + 1, d + 1)), laws)


def _holding(plant: Plant, guess: Array, usual_cost: float) -> Array:
    """The cheapest control that keeps the plant at the target."""
    target = plant.target
    assert target is not None

    def drift(u: Array, cost_weight: float) -> Array:
        following, cost = plant.advance(target[None], u[None])
        price = np.sqrt(min(abs(cost[0]) / (usual_cost or 1), 1e6))
        return np.r_[plant.offset(following[0], target), cost_weight * price]

    for weight in (1e-3, 0.0):
        guess = scipy.optimize.least_squares(
            drift, guess, bounds=plant.limits, x_scale=plant.control_scale, gtol=1e-15, args=(weight,)
        ).x
    *moved, price = np.abs(drift(guess, 1.0))
    if max(moved) > HELD_DRIFT and not plant.horizon:
        raise InputError("no control within the bounds holds the target: a step moves away from it", "target")
    if price**2 > FREE_SHARE and plant.discount == 1 and not plant.horizon:
        raise InputError(
            f"holding the target costs {price**2 * (usual_cost or 1):.3g} a step, so every total is infinite;"
            " subtract that from the cost, or give a discount",
            "target",
        )
    return guess


def _steady_state(plant: Plant, x: Array, u: Array) -> tuple[Array, Array, Expansion, Array] | None:
    """By Newton's method from (x, u): the state, the control, the step's expansion there, and the costate."""
    d, n, costate = len(x), len(x) + len(u), np.zeros(len(x))
    for _ in range(NEWTON_STEPS):
        local = step_expansion(plant, x, u)
        if not np.isfinite(local.hessian).all():
            return None
        moves, hessian = local.gradient[:, :d], local.hessian @ np.r_[plant.discount * costate, 1]
        size, keep = np.abs(hessian).max() or 1.0, np.eye(n, d)
        system = np.block(
            [[hessian / size, plant.discount * moves - keep], [(moves - keep).T, np.zeros((d, d))]]
        )
        solution = np.linalg.lstsq(system, -np.r_[local.gradient[:, d] / size, local.value[:d]], rcond=1e-13)[
            0
        ]
        change, costate = solution[:n], size * solution[n:]
        if np.abs(change).max() < 1e-7:
            return x, u, local, costate
        change /= max(2 * np.abs(change).max(), 1)
        x = plant.states.wrapped(x + change[:d] * plant.scale)
        u = np.clip(u + change[d:] * plant.control_scale, *plant.limits)
    return None


def _riccati(plant: Plant, x: Array, u: Array, local: Expansion, costate: Array) -> tuple[Array, Array]:
    """The forms and the laws of a `Regulator`."""
    d, discount, noise = len(x), plant.discount, plant.disturbances
    moves = local.gradient[:, :d].T
    hessian = local.hessian @ np.r_[discount * costate, 1]
    states, controls = (np.tile(part, (len(noise.weights), 1)) for part in (x, u))
    scatter = plant.offset(plant.advance(states, controls, noise.points)[0], x) - local.value[:d]
    covariance = (scatter.T * noise.weights) @ scatter
    # Both act on [1, ξ, υ], with υ the control's offset.
    stage = _form(local.value[d], local.gradient[:, d], hessian)
    dynamics = np.r_[np.eye(1, len(stage)), np.column_stack([local.value[:d], moves])]

    def earlier(form: Array) -> tuple[Array, Array]:
        both = stage + discount * dynamics.T @ form @ dynamics
        both[0, 0] += discount * np.vdot(form[1:, 1:], covariance)
        gain = -np.linalg.solve(convex(both[d + 1 :, d + 1 :]), both[d + 1 :, : d + 1])
        closed = np.r_[np.eye(d + 1), gain]
        law = plant.control_scale[:, None] * gain + np.outer(u, np.eye(1, d + 1))
        return closed.T @ ((both + both.T) / 2) @ closed, law

    if plant.horizon:
        final = expansion(lambda z: plant.final_cost(plant.states.wrapped(x + z * plant.scale))[:, None], d)
        stages = [earlier(_form(final.value[0], final.gradient[:, 0], final.hessian[:, :, 0]))]
        while len(stages) < plant.horizon:
            stages.append(earlier(stages[-1][0]))
        return np.array([form for form, _ in stages[::-1]]), np.array([law for _, law in stages[::-1]])
    a, b = np.hsplit(np.sqrt(discount) * moves, [d])
    curvature = scipy.linalg.solve_discrete_are(a, b, hessian[:d, :d], hessian[d:, d:], s=hessian[:d, d:])
    rate = local.value[d] + discount * np.vdot(curvature, covariance) / 2
    form = _form(rate / (1 - discount) if discount < 1 else 0.0, costate, curvature)
    law = earlier(form)[1]
    law[:, 0] = u
    return form[None], law[None]


def _form(value: float, gradient: Array, hessian: Array) -> Array:
    return np.block([[2 * value, gradient], [gradient[:, None], hessian]]) / 2
