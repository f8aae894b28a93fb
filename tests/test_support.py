"""Models know where they can be trusted, and answers stay there."""

import numpy as np
import pandas as pd
import pytest

import ttfit
from tests.conftest import ROOT, Counting, noisy, rms


@pytest.fixture(scope="module")
def mixture():
    shares = 100 * np.random.default_rng(0).dirichlet([2, 1, 1, 3], 200)
    y = shares[:, 0] * shares[:, 1] / 50 + shares[:, 2] + np.random.default_rng(1).normal(size=200)
    return shares, y, ttfit.fit_data(shares, y).model


def test_shares_that_do_not_sum_are_outside_and_unsure(mixture, tmp_path):
    mixture[2].save(tmp_path / "model.npz")
    model, new = (
        ttfit.load(tmp_path / "model.npz"),
        100 * np.random.default_rng(2).dirichlet([2, 1, 1, 3], 500),
    )
    assert model.outside(new).mean() < 0.1 and model.outside([[40, 40, 40, 40], [25, 25, 25, 1e3]]).all()
    assert model.std([40, 40, 40, 40])[0] > 10 * np.median(model.std(new, outside="clip"))


def test_answers_describe_the_measured_rows(mixture):
    shares, y, model = mixture
    assert model.mean() == pytest.approx(y.mean(), rel=0.01)
    assert model.variance() == pytest.approx(y.var(), rel=0.05)
    for extreme, measured in ((ttfit.minimize(model), y.min()), (ttfit.maximize(model), y.max())):
        assert extreme.x.sum() == pytest.approx(100) and abs(extreme.value - measured) < 4 and extreme.std < 3
    assert all(y.min() - 3 < e.mean.min() and e.mean.max() < y.max() + 3 for e in ttfit.main_effects(model))
    assert ttfit.sobol(model).first[2] == pytest.approx(np.corrcoef(shares[:, 2], y)[0, 1] ** 2, abs=0.06)


@pytest.mark.parametrize(("rows", "dimensions"), [(15, 2), (40, 10), (300, 2), (300, 6), (3_000, 3)])
def test_independent_columns_keep_the_whole_box(rows, dimensions):
    x = np.random.default_rng(rows).random((rows, dimensions))
    model = ttfit.fit_data(x, x[:, 0] + 2 * x[:, 1], axes=[(0, 1)] * dimensions).model
    assert model.mean() == pytest.approx(1.5) and ttfit.sobol(model).first[:2] == pytest.approx([0.2, 0.8])


def test_one_temperature_in_two_units_is_one_variable():
    frame = pd.DataFrame(np.random.default_rng(0).uniform(20, 80, (150, 2)), columns=["C", "time"])
    frame["F"] = (1.8 * frame.C + 32).round(1)
    fit = ttfit.fit_data(frame, frame.C + frame.time)
    assert ttfit.sobol(fit.model).first == pytest.approx([0.5, 0.5, 0], abs=0.1) and "F is C" in fit.stop


def test_sampling_and_extremes_avoid_a_failing_region(tmp_path):
    def truth(x):
        return x[:, 1] ** 2 - x[:, 0]

    function = Counting(lambda x: np.where(x[:, 0] > 0.6, np.nan, noisy(truth, gaussian=0.01)(x)))
    fit = ttfit.fit(function, [(0, 1)] * 2, budget=1_500)
    fit.model.save(tmp_path / "model.npz")
    model = ttfit.load(tmp_path / "model.npz")
    assert fit.failed_evaluations < 200 and model.outside([[0.55, 0.5], [0.65, 0.5]]).tolist() == [
        False,
        True,
    ]
    assert ttfit.minimize(model).value == pytest.approx(-0.6, abs=0.015)
    assert model.mean() == pytest.approx(1 / 3 - 0.3, abs=0.01) and model.std([0.9, 0.5])[0] > 0.2
    variances = np.array([0.36 / 12, 4 / 45])
    assert ttfit.sobol(model).total == pytest.approx(variances / variances.sum(), abs=0.05)


def test_scattered_failures_leave_the_box_whole():
    rng = np.random.default_rng(0)
    fit = ttfit.fit(lambda x: np.where(rng.random(len(x)) < 0.25, np.nan, x.sum(1)), [(0, 1)] * 3, budget=400)
    assert not fit.model.outside(rng.random((2_000, 3))).any() and fit.model.mean() == pytest.approx(1.5)


@pytest.mark.parametrize("axis", [ttfit.Axis(values=[1, 2, 3, 4, 5]), ttfit.Axis(range=(1, 5), integer=True)])
def test_extremes_keep_to_listed_values(axis):
    model = ttfit.fit(lambda x: (x[:, 0] - 2.4) ** 2 + x[:, 1], [axis, (0, 1)], budget=60).model
    x, value = ttfit.minimize(model)
    assert x.tolist() == [2, 0] and value == pytest.approx(0.16)


def test_beyond_the_box_the_model_is_flat_and_unsure():
    model = ttfit.fit(lambda x: x[:, 0] ** 2 + x[:, 1], [(0, 1)] * 2, budget=40).model
    assert model.gradient([2, 0.5], outside="clip")[0] == pytest.approx([0, 1])
    assert model.std([2, 0.5], outside="clip")[0] > 0.5 > 1e6 * rms(model.std([1, 0.5]))


@pytest.fixture(scope="module")
def bowl():
    axes = {"a": (-1, 1), "b": (-1, 1), "alloy": ["brass", "steel"]}
    return ttfit.cross(lambda a, b, alloy: a**2 + 2 * b**2 + (alloy == "steel"), axes, vectorized=False).model


def test_extremes_with_fixed_values_and_bounds(bowl):
    x, value = ttfit.minimize(bowl, fixed={"Alloy": "steel"}, bounds={"a": (0.5, 7)})
    assert x[2] == "steel" and value == pytest.approx(1.25)
    assert ttfit.maximize(bowl, fixed={"b": 0.5}).value == pytest.approx(2.5)


@pytest.mark.parametrize("equation", [False, True])
def test_extremes_under_constraints(bowl, equation):
    constraints = [lambda x: x[:, 0] + x[:, 1] - 0.9, lambda x: 0.9 - x[:, 0] - x[:, 1]][: 1 + equation]
    x, value = ttfit.minimize(bowl, subject_to=constraints)
    assert x[:2].tolist() == pytest.approx([0.6, 0.3], abs=1e-4) and value == pytest.approx(0.54, abs=1e-6)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"fixed": {"c": 1}}, "no variable is named 'c'"),
        ({"fixed": {"a": 3}}, "outside"),
        ({"bounds": {"a": (2, 3)}}, "no value from 2 to 3"),
        ({"bounds": {"alloy": (0, 1)}}, "categories"),
        ({"subject_to": [lambda x: -np.ones(len(x))]}, "no point was found"),
        ({"subject_to": [lambda x: 1.0]}, "shape"),
    ],
)
def test_impossible_conditions_are_named(bowl, conditions, message):
    with pytest.raises(ttfit.InputError, match=message):
        ttfit.minimize(bowl, **conditions)


def test_a_model_of_format_2_opens_with_its_support():
    model = ttfit.load(ROOT / "tests/formats/model-2.npz")
    assert model([0.3, 0.3, 0.4]) == pytest.approx(0.9)
    assert model.outside([[0.3, 0.3, 0.4], [0.5, 0.5, 0.5]]).tolist() == [False, True]
