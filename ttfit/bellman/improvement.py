"""Policy improvement: fitting a policy to the minimisers of Bellman's operator, and to their derivatives.

With Q(x, u) the lookahead, a minimiser u(x) has ∂Q/∂u = 0, so du/dx = −Q_uu⁻¹·Q_ux. Each labelled state thus
gives the fit d + 1 numbers instead of one.
"""

import numpy as np

from ttfit.bellman import places
from ttfit.bellman.backup import backup, lookahead
from ttfit.bellman.derivatives import CENTRAL_STEP, bounded_step
from ttfit.bellman.feedback import Candidate, Policy, Value, with_time
from ttfit.bellman.fitting import GRADIENT_WEIGHT, Labels, Learner
from ttfit.bellman.plant import Plant
from ttfit.tensor.linalg import Array

METHOD = "policy improvement"


def improved(
    learner: Learner, value: Value, policy: Policy, count: int, rng: np.random.Generator
) -> Candidate:
    """The policy fitted to the minimisers at `count` states, searched from the controls of `policy`."""
    plant = learner.plant
    (x, weights), t = places.mixed(plant, policy, count, 0, rng), rng.integers(plant.horizon or 1, size=count)
    u = backup(plant, value, x, policy.at(x, t), t)[0]
    gains, excess, trust = np.zeros((*u.shape, x.shape[1])), np.zeros(u.shape), np.zeros(count)
    if plant.smooth:
        gains, excess, trust = _derivatives(plant, value, x, u, t)
    labels = Labels.plain(with_time(x, t, plant.horizon), u[:, 0], weights, x.shape[1])
    labels = labels._replace(gradient_weights=GRADIENT_WEIGHT * weights * trust)
    return Candidate(METHOD, value, learner.policy(METHOD, labels.of_controls(plant, u, gains, excess)))


def evaluations_per_state(plant: Plant) -> int:
    """About the evaluations that `improved` spends on each state."""
    c = len(plant.controls)
    return len(plant.disturbances.weights) * (c + 1) * (len(plant.states) + c + 12) + places.SETTLING_STEPS


def _derivatives(plant: Plant, value: Value, x: Array, u: Array, t: Array) -> tuple[Array, Array, Array]:
    """The gains du/dx (m, c, d), the excess (m, c) over the bounds, and a weight (m,) for the gains."""
    d, n = x.shape[1], x.shape[1] + u.shape[1]
    signs = np.c_[np.ones(x.shape), np.where(u > plant.limits.mean(axis=0), -1, 1)]
    nudges = np.r_[np.zeros((1, n)), CENTRAL_STEP * np.diag(np.r_[plant.scale, plant.control_scale])]

    def nudged(nudge: Array) -> Array:
        z = np.c_[x, u] + signs * nudge
        return lookahead(plant, value, plant.states.wrapped(z[:, :d]), z[:, d:], t)

    table = np.array(
        [[nudged(first + second) for second in nudges] for first in nudges[[0, *range(d + 1, n + 1)]]]
    )
    slopes = (table[1:] - table[0]).transpose(2, 0, 1) * signs[:, d:, None] / CENTRAL_STEP
    slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
    curvature = (slopes[:, :, 1:] - slopes[:, :, :1]) * signs[:, None] / CENTRAL_STEP
    convex = np.linalg.eigvalsh(curvature[:, :, d:])[:, 0] > 0
    curvature[~convex], slopes[~convex] = np.eye(n)[d:], 0
    room = (plant.limits[:, None] - u) / plant.control_scale
    _, gains, excess = bounded_step(curvature[:, :, d:], slopes[:, :, 0], curvature[:, :, :d], room)
    # Where Q is nearly flat in u, the gains are large but hardly affect the cost, so they get less weight.
    sizes = (gains**2).sum(axis=(1, 2))
    return gains, excess, convex / np.maximum(sizes / (np.quantile(sizes, 0.9) or 1), 1)
