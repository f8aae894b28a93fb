"""Extremes under constraints, against closed forms."""

import numpy as np
import pytest

import ttfit
from ttfit.model.basis import Polynomials


def weighted_squares(weights):
    """The exact model of Σ wₖ xₖ² on [−1, 1]^d. In Legendre polynomials, x² is (P₀ + 2 P₂) / 3."""
    cores = np.zeros((len(weights), 2, 3, 2))
    cores[:, 0, 0, 0] = cores[:, 1, 0, 1] = 1
    cores[:, 0, :, 1] = np.outer(weights, [1 / 3, 0, 2 / 3])
    train = ttfit.TensorTrain([cores[0, :1], *cores[1:-1], cores[-1, :, :, 1:]])
    return ttfit.Model(train, [(-1, 1)] * len(weights), [Polynomials(2)] * len(weights))


@pytest.mark.parametrize("dimensions", [4, 200])
def test_minima_on_a_plane_and_outside_a_ball(dimensions):
    weights = np.random.default_rng(dimensions).uniform(0.5, 2, dimensions)
    model = weighted_squares(weights)
    on_plane = ttfit.minimize(model, subject_to=[lambda x: x.mean(axis=1) - 0.3])
    assert on_plane.value == pytest.approx((0.3 * dimensions) ** 2 / (1 / weights).sum(), rel=1e-6)
    outside_ball = ttfit.minimize(model, subject_to=[lambda x: (x**2).sum(axis=1) - 0.8])
    assert outside_ball.value == pytest.approx(0.8 * weights.min(), rel=1e-5)
