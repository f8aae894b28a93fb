"""A model gives the same results and errors for one point as for many, and both match NumPy and SciPy."""

import numpy as np
import pytest
from numpy.polynomial import legendre
from scipy import stats

import ttfit
from tests.conftest import random_train
from ttfit.model.basis import Nodal, Polynomials

AXES = {
    "size": ttfit.Axis(range=(1, 100), scale="log"),
    "alloy": ["steel", "brass"],
    "angle": ttfit.Axis(range=(0, 360), periodic=True),
    "load": stats.gumbel_r(5, 2),
}


def mixed_model(rank):
    bases = [Polynomials(4), Nodal(ttfit.Axis(values=AXES["alloy"])), Polynomials(2, (0.0,)), Polynomials(3)]
    return ttfit.Model(random_train(np.random.default_rng(0), [5, 2, 6, 4], rank), AXES, bases)


def by_hand(model, size, alloy, angle, load):
    first, second, third, fourth = (core.transpose(1, 0, 2) for core in model.train.cores)
    half, degrees = divmod(angle % 360, 180)
    product = legendre.legval(np.log10(size) - 1, first) @ second[AXES["alloy"].index(alloy)]
    product = product @ legendre.legval(degrees / 90 - 1, third[3 * int(half) :][:3])
    return (product @ legendre.legval(stats.norm.ppf(AXES["load"].cdf(load)) / 6, fourth)).item()


@pytest.mark.parametrize("rank", [2, 12])
def test_one_point_and_many_match_a_product_of_legendre_series(rank):
    model = mixed_model(rank)
    x = model.axes.decode(model.axes.sample(np.random.default_rng(1), 3_000))
    x[::2, 2] -= 720
    values, gradients = model(x), model.gradient(x)
    for point, value, gradient in zip(x[:6], values, gradients):
        assert value == pytest.approx(by_hand(model, *point), rel=1e-10)
        for form in (point.tolist(), point, point[None], dict(zip(AXES, point))):
            assert model(form) == pytest.approx([value], rel=1e-11)
            assert model.gradient(form)[0] == pytest.approx(gradient, rel=1e-9)
        for k in (0, 2, 3):
            above, below = point.copy(), point.copy()
            above[k], below[k] = point[k] + 1e-5, point[k] - 1e-5
            difference = (by_hand(model, *above) - by_hand(model, *below)) / 2e-5
            assert gradient[k] == pytest.approx(difference, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ([0.5, "steel", 10, 5], "size = 0.5 in row 0 is outside"),
        ([2, "steel", np.inf, 5], "angle = inf"),
        ([2, "steel", 10, None], "load is NaN"),
        ([2, "stel", 10, 5], "did you mean 'steel'"),
        (["big", "steel", 10, 5], "size must hold numbers"),
        ([10**400, "steel", 10, 5], "size must hold numbers"),
        ([2, ["steel"], 10, 5], "alloy must hold names"),
        ([2, "steel", 10], "shape"),
    ],
)
def test_one_bad_point_is_named(point, message):
    with pytest.raises(ttfit.InputError, match=message):
        mixed_model(2)(point)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.lognorm(2),
        stats.gamma(0.1),
        stats.gamma(0.01),
        stats.t(3),
        stats.laplace(1e6),
        stats.beta(0.5, 40),
    ],
    ids=lambda distribution: f"{distribution.dist.name}{distribution.args}",
)
def test_interpolated_normal_scores_match_scipy(distribution):
    score = ttfit.Model(ttfit.TensorTrain([[[[0.0], [6.0]]]]), [distribution], [Polynomials(1)])
    x = distribution.ppf(stats.norm.cdf(np.linspace(-3, 5.9, 500)))
    expected = np.where(
        x < distribution.median(), stats.norm.ppf(distribution.cdf(x)), stats.norm.isf(distribution.sf(x))
    )
    assert score(x) == pytest.approx(expected, abs=1e-9)
    assert score.gradient(x)[:, 0] == pytest.approx(distribution.pdf(x) / stats.norm.pdf(expected), rel=1e-6)
