import numpy as np
import pytest

import ttfit
from tests.conftest import fresh_error
from ttfit.model.domain import Domain

AXES = [(-1, 1), (0, 2), ttfit.Axis(range=(1, 100), scale="log"), (-1, 1), (-1, 1)]


def f(x):
    return np.exp(x[:, 0]) * (1 + x[:, 1]) + np.log(x[:, 2]) * x[:, 3] + x[:, 4] ** 2


def gradient(x):
    grow = np.exp(x[:, 0])
    return np.column_stack([grow * (1 + x[:, 1]), grow, x[:, 3] / x[:, 2], np.log(x[:, 2]), 2 * x[:, 4]])


@pytest.fixture
def x():
    return Domain(AXES).sample(np.random.default_rng(0), 25)


def test_gradients_make_few_rows_enough(x):
    fit = ttfit.fit_data(x, f(x), axes=AXES, gradients=gradient(x))
    assert fit.reason == "data"
    assert fit.holdout_error < fit.history[0].holdout_error / 2
    assert fresh_error(fit, f) < 3 * fit.holdout_error


def test_wrong_gradients_do_no_harm(x):
    fit = ttfit.fit_data(x, f(x), axes=AXES, gradients=-gradient(x))
    assert "did not improve" in fit.stop and len(fit.history) == 1


def test_gradients_must_match_the_points(x):
    with pytest.raises(ttfit.InputError, match=r"expected \(25, 5\)"):
        ttfit.fit_data(x, f(x), axes=AXES, gradients=gradient(x).T)
