import numpy as np
import pytest
from scipy import stats

import ttfit
from tests.conftest import Counting, rms

TIMES = np.linspace(0, 1, 200)
POINTS = np.random.default_rng(1).uniform(0, 1, (500, 2))


def test_a_long_output_shares_a_train_and_has_closed_form_answers(tmp_path):
    def line(x):
        return 3 + np.outer(x[:, 0], TIMES) + np.outer(x[:, 1], 1 - TIMES)

    function = Counting(line)
    ttfit.fit(function, [stats.norm()] * 2, budget=30).model.save(tmp_path / "m.npz")
    model, variance = ttfit.load(tmp_path / "m.npz"), TIMES**2 + (1 - TIMES) ** 2
    assert len(function.points) == 30 and max(model.ranks) <= 4
    assert np.allclose(model(POINTS), line(POINTS), atol=1e-6)
    assert np.allclose(model[7](POINTS), model(POINTS)[:, 7])
    assert np.allclose(model[7].std(POINTS), model.std(POINTS)[:, 7], rtol=1e-6, atol=0)
    assert np.allclose(model.gradient(POINTS[:3])[1], np.c_[TIMES, 1 - TIMES], atol=1e-6)
    assert np.allclose([model.mean(), model.variance()], [3 + 0 * TIMES, variance], atol=1e-6)
    assert np.allclose(ttfit.sobol(model).first[:, 0], TIMES**2 / variance, atol=1e-6)
    assert np.allclose(ttfit.quantile(model, [0.5, 0.95])[:, 1], 3 + 1.64485 * np.sqrt(variance), atol=5e-3)
    effect = ttfit.main_effects(model)[0]
    assert np.allclose(effect.mean, 3 + np.outer(TIMES, effect.x), atol=1e-6)
    with pytest.raises(ttfit.InputError, match="one real output"):
        ttfit.minimize(model)


def test_decay_is_fitted_by_its_logarithm():
    def decay(x):
        return TIMES[::10] * np.exp(x[:, :1] - np.outer(x[:, 1] + x[:, 2], 8 * TIMES[::10]))

    x = np.random.default_rng(2).random((500, 3))
    fit = ttfit.fit(decay, [(0, 1)] * 3, budget=30)
    assert (np.std(fit.model(x) - decay(x), axis=0) <= 0.01 * decay(x).std(axis=0)).all()
    assert np.allclose(fit.model[4](x), fit.model(x)[:, 4])


def test_each_entry_of_a_noisy_series_with_gaps_has_its_own_error():
    rng, levels = np.random.default_rng(0), np.geomspace(0.003, 0.1, 20)

    def truth(x):
        return np.outer(x.sum(axis=1), 1 + TIMES[:20])

    x = rng.random((80, 2))
    y = truth(x) + levels * rng.normal(size=(80, 20))
    y[:15, 3], y[:, 5] = np.nan, np.nan
    fit, others = ttfit.fit_data(x, y, axes=[(0, 1)] * 2), np.arange(20) != 5
    errors = (fit.model(POINTS) - truth(POINTS))[:, others]
    ratios = fit.holdout_error[others] / np.hypot(np.sqrt((errors**2).mean(axis=0)), levels[others])
    assert 0.6 < ratios.min() < ratios.max() < 2
    assert np.mean(np.abs(errors) < 2 * fit.model.std(POINTS)[:, others]) > 0.7
    assert np.isnan(fit.model(POINTS)[:, 5]).all()


@pytest.mark.parametrize(("solver", "budget"), [(ttfit.fit, 30), (ttfit.cross, 4_000)])
def test_named_complex_and_failed_outputs_keep_their_form(solver, budget):
    def outputs(x):
        return {"sum": x.sum(axis=1), "z": x[:, 0] * (1 + 2j * x[:, 1]), "never": x[:, 0] * np.nan}

    function = Counting(outputs)
    fit = solver(function, [(0, 1)] * 2, budget=budget)
    assert fit.evaluations == len(function.points) <= budget
    found, truth = fit.model(POINTS), outputs(POINTS)
    assert all(np.allclose(found[name], truth[name], atol=1e-6, equal_nan=True) for name in truth)
    assert np.allclose(fit.model["z"](POINTS), truth["z"], atol=1e-6)
    assert fit.integral.value["z"] == pytest.approx(0.5 + 0.5j) and fit.holdout_error["sum"] < 1e-6
    assert ttfit.sobol(fit).first["z"] == pytest.approx([6 / 10, 3 / 10])
    assert "no model of never" in fit.stop and fit.poor and fit.history[-1].holdout_error is None
    with pytest.raises(ttfit.InputError, match="never had a value"):
        fit.model["never"]


def test_cross_reaches_its_tolerance_on_a_long_output():
    def wave(x):
        return np.sin(x.sum(axis=1, keepdims=True) + TIMES)

    fit = ttfit.cross(wave, [(0, 1)] * 2, rtol=1e-8)
    assert not fit.missed and rms(fit.model(POINTS) - wave(POINTS)) < 1e-8


def test_a_goal_refuses_several_outputs():
    with pytest.raises(ttfit.InputError, match="several outputs"):
        ttfit.fit(lambda x: x, [(0, 1)] * 2, budget=20, goal="minimize")


def test_a_table_with_two_targets_keeps_the_rows_that_lack_one(command, write):
    rows = [f"{a},{b},{'' if k < 5 else a + b},{a - b}\n" for k, (a, b) in enumerate(POINTS[:25])]
    write("runs.csv", "a,b,<gain>,loss\n" + "".join(rows))
    summary = command("fit", "runs.csv", "--target", "<gain>,loss", "--json").json
    assert summary["evaluations"] == 25 and [axis["name"] for axis in summary["axes"]] == ["a", "b"]
    path = "results/runs/fit/model.npz"
    assert ttfit.load(path)([0.5, 0.3]) == pytest.approx({"<gain>": 0.8, "loss": 0.2})
    found = command("analyze", path, "--output", "<gain>", "--above", 1.2, "--json").json
    assert found["target"] == "<gain>" and 0.2 < found["probability"]["value"] < 0.45
