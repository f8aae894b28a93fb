"""Local minimisation in the unit cube under inequalities, by the augmented Lagrangian method.

Each round minimises f(x) + Σ max(λ − ρ c(x), 0)² / 2ρ by L-BFGS-B, and then sets λ to max(λ − ρ c(x), 0). The
penalty ρ grows while the violation falls too slowly (Nocedal and Wright, Numerical Optimization, chapter 17).
Unlike sequential quadratic programming it solves no dense system, so it suits thousands of variables.
"""

from collections.abc import Callable

import numpy as np

from ttfit.tensor.linalg import Array

ROUNDS, STEPS_PER_ROUND = 15, 150
FIRST_PENALTY = 10.0
# The step of the constraints' forward differences.
STEP = 1e-8
# The rounds end once the constraints and their multipliers agree to this.
TOLERANCE = 1e-10
# A constraint that gives NaN counts as broken by this much, which a line search can back away from.
UNDEFINED = -1e3


def constrained_minimum(
    objective: Callable[[Array], tuple[float, Array]], margins: Callable[[Array], Array], start: Array
) -> Array:
    """A local minimum (d,) near `start`, at which no margin is negative.

    `objective` gives a point's value and gradient. `margins` takes points (m, d) and gives (constraints, m).
    Both should vary by about one.
    """
    from scipy.optimize import minimize

    def defined(points: Array) -> Array:
        return np.maximum(margins(points), UNDEFINED)

    def merit(x: Array) -> tuple[float, Array]:
        (value, gradient), here = objective(x), defined(x[None])
        forces = np.maximum(multipliers - penalty * here[:, 0], 0)
        if forces.any():
            steps = np.where(x < 0.5, STEP, -STEP)
            gradient = gradient - forces @ (defined(x + np.diag(steps)) - here) / steps
        return value + forces @ forces / (2 * penalty), gradient

    x, penalty, error = start, FIRST_PENALTY, np.inf
    multipliers = np.zeros(len(margins(start[None])))
    options = {"maxfun": STEPS_PER_ROUND, "ftol": 1e-15, "gtol": TOLERANCE}
    for _ in range(ROUNDS):
        x = minimize(merit, x, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * len(x), options=options).x
        change = np.minimum(defined(x[None])[:, 0], multipliers / penalty)
        multipliers, before, error = multipliers - penalty * change, error, float(np.abs(change).max())
        if error < TOLERANCE:
            break
        if error > before / 10:
            penalty *= 10
    return x
