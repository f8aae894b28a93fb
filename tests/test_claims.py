"""What a fit says of itself, against fresh values."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ttfit
from tests.conftest import cube, fresh_error, noisy, rms
from ttfit.functions.noise import shares
from ttfit.model.domain import Domain
from ttfit.study.importance import cell_volumes
from ttfit.validation.groups import find_groups


def unit_cube(dimensions):
    return [(0, 1)] * dimensions


def smooth(x):
    return np.sin(4 * x[:, 0] + 2 * x[:, 1]) + np.cos(3 * x[:, 2] * x[:, -1])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("chance", "size"), [(0.1, 1), (0.15, 1_000)])
def test_rare_events_count_towards_the_mean_and_the_error(rng, chance, size):
    x, y = rng.random((300, 2)), size * rng.uniform(0.5, 1.5, 300) * (rng.random(300) < chance)
    fit = ttfit.fit_data(x, y, rtol=1e-3)
    assert fit.model.mean() == pytest.approx(y.mean(), rel=0.1) and fit.poor and fit.missed
    assert fit.holdout_error == pytest.approx(y.std(), rel=0.25)


def test_outliers_are_kept_and_named_unless_dropped(rng):
    x, spikes = rng.random((3_000, 3)), rng.random(3_000) < 0.01
    y = smooth(x) + 0.05 * rng.normal(size=3_000) + 100 * spikes
    kept, dropped = (ttfit.fit_data(x, y, outliers=choice) for choice in ("keep", "drop"))
    assert sorted(map(tuple, kept.outliers)) == sorted(map(tuple, x[spikes])) and "Outliers kept" in kept.stop
    assert 8 < kept.holdout_error < 16 and "other values would be about 0.0" in kept.stop
    assert np.mean(np.abs(kept.model(x) - smooth(x) - 100 * spikes.mean()) < 1.96 * kept.model.std(x)) > 0.95
    assert dropped.holdout_error == pytest.approx(0.05, rel=0.2) and rms(dropped.model(x) - smooth(x)) < 0.01
    with pytest.raises(ttfit.InputError, match="'keep' or 'drop'"):
        ttfit.fit_data(x, y, outliers="ignore")


@pytest.mark.parametrize("seed", [1, 2])
def test_a_small_corner_of_ones_gets_a_true_claim(seed):
    def function(x):
        return 1.0 * (x.sum(1) > 3.2)

    fit = ttfit.fit(function, unit_cube(4), budget=500, seed=seed)
    assert fresh_error(fit, function) < min(2 * fit.holdout_error, 0.13)
    assert ttfit.minimize(fit.model).value > -0.5 and ttfit.maximize(fit.model).value < 2


def test_many_categories_are_not_taken_for_outliers(rng):
    levels = dict(zip(map(str, range(200)), rng.normal(size=200)))

    def truth(x):
        return np.array([levels[name] for name in x[:, 0]]) + x[:, 1].astype(float)

    fit = ttfit.fit(lambda x: truth(x) + 0.05 * rng.normal(size=len(x)), [list(levels), (0, 1)], budget=600)
    x = fit.model.axes.decode(fit.model.axes.sample(rng, 4_000))
    assert not len(fit.outliers) and rms(fit.model(x) - truth(x)) < 1.5 * fit.holdout_error


@pytest.mark.parametrize("seed", [0, 1])
def test_thirty_values_give_a_fair_claim_or_an_admission(seed):
    function = ttfit.builtin("ishigami")
    fit = ttfit.fit(function, function.axes, budget=30, seed=seed)
    assert fresh_error(fit, function) < 2 * fit.holdout_error and "rests on few values" in fit.stop


def runs(rng, count):
    x = np.repeat(rng.random((count, 5)), 6, axis=0)
    x[:, -1] = np.tile(np.linspace(0, 1, 6), count)
    return x, np.exp(-(0.5 + 2 * x[:, 0] * x[:, 1]) * x[:, -1]) * (1 + np.sin(3 * x[:, 2])) + x[:, 3] ** 2


@pytest.mark.parametrize("labelled", [False, True])
def test_the_error_of_a_table_of_runs_is_that_on_new_runs(rng, labelled):
    (x, y), (new_x, new_y) = runs(rng, 12), runs(rng, 200)
    frame = pd.DataFrame(x, columns=list("abcdt")).assign(y=y)
    if labelled:
        frame["run"] = [f"run {row // 6}" for row in range(72)]
    fit = ttfit.fit_data(frame, "y", groups="run" if labelled else None)
    assert 0.25 < rms(fit.model(new_x, outside="clip") - new_y) / fit.holdout_error < 2
    assert labelled or "12 runs, within which a, b, c, d" in fit.stop


def test_near_repeats_are_held_out_together_and_give_the_noise(rng):
    x = np.repeat(rng.random((40, 6)), 5, axis=0) + 1e-6 * rng.normal(size=(200, 6))
    fit, new = ttfit.fit_data(x, smooth(x) + 0.005 * rng.normal(size=200)), rng.random((2_000, 6))
    assert rms(fit.model(new, outside="clip") - smooth(new)) < 2 * fit.holdout_error
    assert fit.noise == pytest.approx(0.005, rel=0.2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 6), min_size=2, max_size=4), st.integers(0, 99))
def test_crossed_or_independent_columns_form_no_groups(shape, seed):
    rng = np.random.default_rng(seed)
    crossed = rng.permutation(np.indices(shape).reshape(len(shape), -1).T).astype(float)
    for x in (crossed, 5 * rng.random((150, len(shape) + 1))):
        groups = find_groups(Domain([(0, 5)] * x.shape[1]), x, list(range(x.shape[1])))
        assert len(set(groups.numbers)) == len(x)


def test_repeats_separate_the_models_own_error_from_the_noise(rng):
    x = np.repeat(rng.random((300, 3)), 3, axis=0)
    fit = ttfit.fit_data(x, 10 * smooth(x) + 4 * 12**0.5 * shares(x, 0) + 5 * rng.normal(size=900))
    assert fit.noise == pytest.approx(5, rel=0.1)
    new = rng.random((3_000, 3))
    own = np.hypot(rms(fit.model(new, outside="clip") - 10 * smooth(new) - 2 * 12**0.5), 4)
    assert float(re.search(r"model's error is about (\d+(\.\d)?)", fit.stop)[1]) == pytest.approx(
        own, rel=0.3
    )


def test_error_bars_are_wide_between_two_levels_and_fair_at_them():
    corners = np.indices([2] * 5).reshape(5, -1).T * 2.0 - 1
    model = ttfit.fit_data(corners, corners @ np.arange(1, 6) + 2 * (corners**2).sum(1)).model
    assert model.std(np.zeros(5))[0] > 5 and model.std(corners).max() < 1e-9
    twice = ttfit.fit_data([0, 0, 1, 1], [10, 15, 60, 55]).model
    assert 2 < twice.std([0])[0] < 5


def test_tiny_and_constant_tables_claim_nothing_absurd(rng):
    x = rng.random((24, 2))
    assert ttfit.fit_data(x, np.zeros(24)).reason == "zero"
    assert ttfit.fit_data(x[:2], [1, 2]).model.std(x[:2]).max() < 10


def test_a_jump_does_not_keep_a_fit_from_stopping_at_its_tolerance():
    def function(x):
        return x[:, 1] + (x[:, 0] > 0.37)

    fit = ttfit.fit(noisy(function, gaussian=0.01), unit_cube(2), budget=100_000, atol=0.1)
    assert fit.reason == "tolerance" and fit.evaluations < 5_000 and fresh_error(fit, function) < 0.1


def test_a_jump_is_not_called_exact():
    def function(x):
        return x[:, 1] + (x[:, 0] > 0.37)

    x = np.random.default_rng(0).random((200, 2))
    fit = ttfit.fit_data(x, function(x), axes=unit_cube(2))
    assert fit.reason == "data" and fresh_error(fit, function) < 3 * fit.holdout_error < 0.5


def test_the_warning_of_a_poor_fit_points_at_the_caller():
    with pytest.warns(ttfit.PoorFitWarning, match="poor") as caught:
        ttfit.fit(noisy(lambda x: 0 * x[:, 0], gaussian=1), cube(2), budget=20)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("levels", "noise"), [(2, 0), (30, 0.1)])
def test_repeats_of_categories_predict_each_other(rng, levels, noise):
    means, rows = rng.normal(size=levels), np.arange(6 * levels) % levels
    fit = ttfit.fit_data(
        {"kind": rows.astype(str)},
        means[rows] + noise * rng.normal(size=len(rows)),
        axes={"kind": "category"},
    )
    assert rms(fit.model({"kind": rows.astype(str)}) - means[rows]) < 0.6 * noise + 1e-6 and not fit.poor


def test_a_table_is_tame_between_levels_that_lie_close_together(rng):
    levels = np.r_[rng.random(12), 0.5 + 1e-4 * np.arange(3)]
    x = np.c_[np.repeat(levels, 12), rng.random(180)]
    model = ttfit.fit_data(x, np.repeat(rng.normal(size=15), 12) + x[:, 1], groups=np.arange(180)).model
    assert np.abs(model(rng.random((2_000, 2)), outside="clip")).max() < 8


def test_detail_that_the_model_lacks_is_not_called_noise():
    def function(x):
        return np.abs(x.sum(1)) + 1.0 * (x[:, 0] > x[:, 1])

    fit = ttfit.fit(noisy(function, gaussian=0.02), cube(3), budget=2_100)
    x = fit.model.axes.sample(np.random.default_rng(0), 3_000)
    assert np.mean(np.abs(fit.model(x) - function(x)) < 1.96 * fit.model.std(x)) > 0.85


def test_folds_that_miss_what_the_model_found_do_not_inflate_the_claim():
    def wave(x):
        return np.sin(x.sum(axis=1) / 3) + 0.1 * x[:, 0] * x[:, 1]

    fit = ttfit.fit(wave, [stats.norm()] * 6, budget=400)
    new = np.random.default_rng(5).normal(size=(20_000, 6))
    assert 0.4 < fit.holdout_error / rms(fit.model(new, outside="clip") - wave(new)) < 4


def test_cell_volumes_give_points_in_the_tails_their_probability():
    points = np.array([[-3.0], [-1], [0], [0], [1], [3]])
    volumes = cell_volumes(Domain([stats.norm()]), points, np.random.default_rng(0))
    exact = np.diff(stats.norm.cdf([-np.inf, -2, -0.5, 0, 0.5, 2, np.inf]))
    np.testing.assert_allclose(volumes / volumes.sum(), exact, atol=0.025)


def test_cell_volumes_do_not_favour_the_centre_in_many_variables():
    points = np.random.default_rng(1).normal(size=(300, 30))
    volumes = cell_volumes(Domain([stats.norm()] * 30), points, np.random.default_rng(0))
    assert abs(np.average((points**2).mean(axis=1), weights=volumes) - 1) < 0.03
