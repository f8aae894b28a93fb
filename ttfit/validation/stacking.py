"""Stacking: the weights of a committee's members, chosen from their held-out residuals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttfit.regression.ensemble import mixed_variance, pruned
from ttfit.tensor.linalg import Array, rms
from ttfit.validation.held_out import HeldOut

RESAMPLES = 40
# A copy of all values, with the total weight of this many, is added to each resample to steady tiny samples.
PRIOR_VALUES = 1.0
# Where rows come in runs, errors within a measured run are scaled up by at most this factor, to the size of
# errors on a new run.
MOST_WITHIN = 10.0


class Stack(NamedTuple):
    weights: Array
    held: HeldOut  # each value is predicted with weights that were chosen without it (out of bag)


def stacked(held: HeldOut, within_runs: Array | None = None) -> Stack:
    """The mean of the best weights on resamples of the groups, which is steadier than the best on all.

    `within_runs` are the members' leave-one-out residuals, if whole runs were held out.
    """
    # Outliers would drown the differences between the members, and are equally far from them all.
    residuals = held.shape_residuals
    members = len(residuals)
    sizes = np.array([rms(row) for row in residuals]) if len(held) else np.ones(members)
    sizes = np.maximum(sizes, 1e-100 * sizes.max()) if sizes.any() else np.ones(members)
    scaled = residuals / sizes[:, None]
    fixed = np.zeros((members, members))
    if within_runs is not None:
        boost = min(sizes.min() / (min(map(rms, within_runs)) + 1e-300), MOST_WITHIN)
        within = boost * within_runs / sizes[:, None]
        fixed = within @ within.T / within.shape[1]
    groups = np.unique(held.groups, return_inverse=True)[1]
    count = groups.max(initial=0) + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)[:, groups]
    choices = np.array(
        [
            _best_weights((scaled * row) @ scaled.T / max(row.sum(), 1) + fixed, sizes)
            for row in draws + PRIOR_VALUES / count
        ]
    )
    weights = pruned(choices.mean(axis=0))
    # A value is predicted with the weights of the resamples that lack it.
    absent = (draws == 0) + 1e-9
    out_of_bag = pruned(choices.T @ absent / absent.sum(axis=0))
    unit = rms(held.observed) or 1.0
    std = unit * np.sqrt(mixed_variance(weights, held.predicted / unit, (held.std / unit) ** 2))
    predicted = np.einsum("im,im->m", out_of_bag, held.predicted)
    return Stack(weights, replace(held, predicted=predicted, std=std))


def _best_weights(gram: Array, sizes: Array) -> Array:
    """The weights, positive and summing to one, that minimise the error. `gram` is of residuals over `sizes`.

    There are few members, so every subset is tried: on it, the best weights solve a linear system.
    """
    members = len(sizes)
    subsets = (np.arange(1, 2**members)[:, None] >> np.arange(members)) & 1
    systems = gram * subsets[:, None] * subsets[:, :, None] + np.eye(members) * (1 + 1e-9 - subsets[:, None])
    sides = subsets * sizes.min() / sizes
    solutions = np.linalg.solve(systems, sides[..., None])[..., 0]
    precisions = np.where((solutions >= 0).all(axis=1), (solutions * sides).sum(axis=1), -1)
    weights = solutions[precisions.argmax()] * sides[precisions.argmax()]
    return weights / weights.sum()
