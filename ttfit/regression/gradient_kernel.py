"""Ridge regression on values and gradients over all products of features: a Gaussian process, as a train.

Each value or partial derivative is a rank-one functional, with a row of features or of their slopes on every
axis. So the kernel matrix is the entrywise product of one Gram matrix per axis, and the solution is a sum of
rank-one trains. Unlike alternating least squares on few points, it has no local minima.
"""

import itertools
import math
from functools import reduce

import numpy as np
import scipy.linalg

from ttfit.regression.gradients import Samples
from ttfit.tensor.linalg import Array
from ttfit.tensor.sweeps import Sides

# The prior's candidates: how strongly variables interact, how fast degrees fade, and the noise's variance.
INTERACTIONS = (0.3, 1.0)
FADINGS = (0.4, 1.0)
NOISES = (1e-9, 1e-6, 1e-3, 1e-1)


def kernel_train(samples: Samples, most_rank: int) -> list[Array]:
    """The cores of the posterior mean, under the candidate prior of the greatest marginal likelihood."""
    assert samples.gradients is not None
    d, size = len(samples.features), samples.features[0].shape[1]
    observed = np.r_[samples.values, samples.gradients.T.ravel()]
    rows = [
        np.concatenate([samples.slopes[k] if j == k else samples.features[k] for j in range(-1, d)])
        for k in range(d)
    ]
    found = []
    for interaction, fading in itertools.product(INTERACTIONS, FADINGS):
        prior = np.r_[1, interaction * fading ** np.arange(size - 1)] ** 2
        kernel = reduce(np.multiply, ((own * prior) @ own.T for own in rows))
        for noise in NOISES:
            factor = np.linalg.cholesky(kernel + noise * kernel.diagonal().mean() * np.eye(len(kernel)))
            amounts = scipy.linalg.cho_solve((factor, True), observed)
            cost = len(kernel) * np.log(amounts @ observed) + 2 * np.log(factor.diagonal()).sum()
            found.append((cost, amounts, prior))
    _, amounts, prior = min(found, key=lambda entry: entry[0])
    return _compressed(amounts, [own * prior for own in rows], most_rank)


class _Grams:
    """For `Sides`: the entrywise product of the factors' Gram matrices. Only about 2√d of them are kept."""

    def __init__(self, dimensions: int) -> None:
        self.stride = math.isqrt(dimensions)

    def edge(self) -> float:
        return 1.0

    def advance(self, side: Array, k: int, core: Array, forward: bool) -> Array:
        return side * (core[:, :, 0].T @ core[:, :, 0])


def _compressed(amounts: Array, factors: list[Array], most_rank: int) -> list[Array]:
    """TT-SVD of Σ_i amounts[i]·⊗_k factors[k][i], through the Gram matrices of its right parts."""
    cores, carried = [], amounts[None]
    rights = Sides(_Grams(len(factors)), [factor[None] for factor in factors], forward=False)
    for k, factor in enumerate(factors[:-1]):
        unfolding = (carried[:, None] * factor.T).reshape(-1, len(amounts))
        values, vectors = np.linalg.eigh(unfolding @ rights.at(k) @ unfolding.T)
        kept = vectors[:, values >= 1e-14 * values[-1]][:, -most_rank:]
        cores.append(kept.reshape(len(carried), -1, kept.shape[1]))
        carried = kept.T @ unfolding
    return [*cores, (carried @ factors[-1])[:, :, None]]
