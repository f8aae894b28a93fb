"""A step of a differential equation, with the control and the disturbance held during it.

Write x′ = Lx + N(x), where L is the Jacobian at one reference state. The exponential Runge–Kutta method of
Cox and Matthews (ETDRK4) treats Lx exactly, so the stiffness of a discretised diffusion does not shorten its
steps. With L = 0 it is the classical fourth-order method. The cost is integrated by Simpson's rule.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg

from ttfit.bellman.plant import Move, Plant
from ttfit.errors import InputError
from ttfit.tensor.linalg import Array, rms

# Substeps are doubled until that changes states (in half-widths) and costs (relatively) by less than this.
ACCURACY = 1e-3
MOST_SUBSTEPS = 64
PROBES = 64


def integrated(plant: Plant, dt: float, rng: np.random.Generator) -> Plant:
    """The plant in steps of `dt`, from one whose `move` gives time derivatives and the rate of cost."""
    d, reference = len(plant.states), plant.centre if plant.target is None else plant.target

    def rates(x: Array, u: Array, w: Array) -> tuple[Array, Array]:
        return plant.move(plant.states.wrapped(x), u, w)

    def typical(count: int) -> Array:
        return np.tile(plant.disturbances.typical, (count, 1))

    nudges = 1e-5 * np.diag(plant.scale)
    middle = plant.controls.snapped(np.tile(plant.limits.mean(axis=0), (2 * d, 1)))
    slopes = rates(reference + np.r_[nudges, -nudges], middle, typical(2 * d))[0]
    linear = np.nan_to_num((slopes[:d] - slopes[d:]) / (2e-5 * plant.scale[:, None]), posinf=0, neginf=0)

    x, u = plant.states.sample(rng, PROBES), plant.controls.sample(rng, PROBES)
    substeps = 1
    while substeps <= MOST_SUBSTEPS:
        coarse, fine = (_stepper(rates, linear, reference, dt, n) for n in (substeps, 2 * substeps))
        # The second step is compared, since the first also holds the fast transients of a random state.
        settled = fine(x, u, typical(PROBES))[0]
        (rough, rough_cost), (exact, cost) = (move(settled, u, typical(PROBES)) for move in (coarse, fine))
        errors = np.maximum(
            np.abs((rough - exact) / plant.scale).max(axis=1), np.abs(rough_cost - cost) / (rms(cost) or 1)
        )
        if np.mean(errors < ACCURACY) >= 0.9:
            return replace(plant, move=coarse)
        substeps *= 2
    raise InputError(
        f"dt = {dt:g} is too long to integrate accurately in {MOST_SUBSTEPS} substeps; make it smaller", "dt"
    )


def _stepper(rates: Move, linear: Array, reference: Array, dt: float, substeps: int) -> Move:
    """The move over `dt` by ETDRK4. `linear` is Lᵀ, since states are rows."""
    h = dt / substeps
    half, half_gain, *_ = _phi_functions(h / 2 * linear)
    whole, first, second, third = _phi_functions(h * linear)
    half_gain = h / 2 * half_gain
    gains = h * (first - 3 * second + 4 * third), h * (2 * second - 4 * third), h * (4 * third - second)

    def move(x: Array, u: Array, w: Array) -> tuple[Array, Array]:
        def remainder(y: Array) -> tuple[Array, Array]:
            slope, rate = rates(reference + y, u, w)
            return slope - y @ linear, rate

        y, total = x - reference, np.zeros(len(x))
        for _ in range(substeps):
            (at_start, rate), midway = remainder(y), y @ half
            at_a, rate_a = remainder(a := midway + at_start @ half_gain)
            at_b, rate_b = remainder(midway + at_a @ half_gain)
            at_c, rate_c = remainder(a @ half + (2 * at_b - at_start) @ half_gain)
            y = y @ whole + at_start @ gains[0] + (at_a + at_b) @ gains[1] + at_c @ gains[2]
            total += h / 6 * (rate + 2 * rate_a + 2 * rate_b + rate_c)
        return reference + y, total

    return move


def _phi_functions(matrix: Array) -> list[Array]:
    """exp(A) and φ_k(A) = Σ_j Aʲ/(j + k)! for k = 1, 2, 3, from the exponential of one block matrix."""
    d = len(matrix)
    block = np.eye(4 * d, k=d)
    block[:d, :d] = matrix
    return np.hsplit(scipy.linalg.expm(block)[:d], 4)
